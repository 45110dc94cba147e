"""A producer that sends the first parts of ever new bodies, and never the rest.

It opens 2,000 sets a second for one endpoint, on the only partition, while 100 other endpoints get
200 events a second. The worker's memory is read after 4,000 sets and after 40,000.
"""

import itertools

from benchmarks.harness.rig import percentile, worker_rig
from benchmarks.harness.sitting import run_alone
from benchmarks.harness.workload import ONE_LANE, Workload, body

RATE = 200
SETS_FOR_EACH_EVENT = 10


def measure(sitting):
    numbers = itertools.count(1)

    def open_sets(producer):
        for number in itertools.islice(numbers, SETS_FOR_EACH_EVENT):
            headers = {"id": f"set-{number}", "type": "file.sent", "position": "1", "total": "2"}
            producer.produce(rig.stack.topics.events, body(0, number), victim.id, headers=headers)

    with worker_rig(sitting.bootstrap, partitions=1) as rig:
        [victim] = rig.add_endpoints(Workload(ONE_LANE, "parts"))
        seconds = sitting.size(2, 0.3)
        rig.warm().latencies_ms(RATE, seconds, open_sets)
        few = sitting.add("Open sets: memory after a tenth of them", rig.memory_mb(), "MB")
        latencies = rig.latencies_ms(RATE, 9 * seconds, open_sets)
        many = sitting.add("Open sets: memory after all", rig.memory_mb(), "MB")
        sitting.add("Open sets: memory with 10x the sets", many / few, "x", at_most=1.5)
        sitting.add("Open sets: other endpoints' p99 meanwhile", percentile(latencies, 0.99), "ms")


if __name__ == "__main__":
    run_alone(measure)
