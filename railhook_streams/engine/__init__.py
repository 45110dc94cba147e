"""The runtime of a worker: commit loop, timers and fair dispatch, written against `ports`."""
