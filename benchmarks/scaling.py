"""The worker's CPU time for a delivery, with ten times the lanes, the endpoints or the backlog.

The base drains 8,000 events in 1,000 lanes of 100 endpoints. Against it run 10,000 lanes of 100
endpoints, 1,000 lanes of 1,000 endpoints, and (once) a drain of 80,000 events. CPU is that of the
whole process, from the thaw until the last delivery is committed.
"""

from benchmarks.harness.rig import worker_rig
from benchmarks.harness.sitting import run_alone
from benchmarks.harness.workload import Shape


def measure(sitting):
    events = sitting.size(8000, 1000)

    def compare(name, rig, count):
        cost = sitting.add(f"CPU a delivery: 10x {name}", rig.drain(count).cpu_us, "µs")
        sitting.add(f"CPU a delivery: 10x {name}, against base", cost / base_cost, "x", at_most=1.3)

    with (
        worker_rig(sitting.bootstrap) as base,
        worker_rig(sitting.bootstrap, Shape(keys=100)) as lanes,
        worker_rig(sitting.bootstrap, Shape(endpoints=1000, keys=1)) as endpoints,
    ):
        for rig in (lanes, endpoints, base):
            rig.warm()
        for _ in sitting.rounds(2):
            base_cost = sitting.add("CPU a delivery: base", base.drain(events).cpu_us, "µs")
            compare("lanes", lanes, events)
            compare("endpoints", endpoints, events)
        compare("backlog", base, 10 * events)


if __name__ == "__main__":
    run_alone(measure)
