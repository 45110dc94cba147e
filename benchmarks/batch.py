"""What `batchSize` buys one ordered lane whose receiver takes 50 ms. Timed as in `throughput`."""

from benchmarks.harness.rig import worker_rig
from benchmarks.harness.sitting import run_alone
from benchmarks.harness.workload import ONE_LANE


def measure(sitting):
    requests = sitting.size(40, 10)
    with (
        worker_rig(sitting.bootstrap, ONE_LANE) as single,
        worker_rig(sitting.bootstrap, ONE_LANE, batch_size=100) as batched,
    ):
        for _ in sitting.rounds(2):
            one = single.warm(delay_s=0.05).drain(requests).rate
            hundred = batched.warm(delay_s=0.05).drain(100 * requests).rate
            sitting.add("One lane, 50 ms receiver: batchSize 1", one, "events/s")
            sitting.add("One lane, 50 ms receiver: batchSize 100", hundred, "events/s")
            sitting.add("One lane, 50 ms receiver: 100 against 1", hundred / one, "x", at_least=50)


if __name__ == "__main__":
    run_alone(measure)
