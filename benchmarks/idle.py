"""The CPU and memory of a worker that owns 12 partitions, has delivered, and now has nothing to do."""

import time

from benchmarks.harness.rig import worker_rig
from benchmarks.harness.sitting import run_alone


def measure(sitting):
    seconds = sitting.size(10, 3)
    with worker_rig(sitting.bootstrap) as rig:
        rig.warm()
        time.sleep(1)
        before = rig.cpu_s()
        time.sleep(seconds)
        sitting.add("Idle worker: CPU", (rig.cpu_s() - before) / seconds * 100, "% of a core", at_most=2)
        sitting.add("Idle worker: memory", rig.memory_mb(), "MB")


if __name__ == "__main__":
    run_alone(measure)
