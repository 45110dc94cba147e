"""The p99 latency of 100 healthy endpoints at 200 events a second, alone and beside hung endpoints.

A hung endpoint accepts connections and never answers. Each is unordered and starts with 20 events, so
it wants all 16 of its connections; together they then get 100 more events a second. One worker is
measured alone, then with 50, then with 1,000 more.
Each of these phases is shorter than the default request timeout of 30 s.
"""

import itertools
import statistics
import time

from benchmarks.harness.rig import percentile, worker_rig
from benchmarks.harness.sitting import run_alone
from benchmarks.harness.workload import Shape, Workload

RATE = 200
FIRST_EVENTS = 20


def hang(rig, count):
    """Returns what to call after each healthy event."""
    hung, events = Workload(Shape(endpoints=count, keys=1), f"hung-of-{count}"), rig.stack.topics.events
    rig.add_endpoints(hung, "hung", ordering_enabled=False)
    before = rig.receiver.status()["hung"]
    for endpoint_id, _, value in hung.take(count * FIRST_EVENTS):
        rig.stack.produce(endpoint_id, value, flush=False)
    rig.stack.flush()
    _wait_until_all_hang(rig, before)
    turns = itertools.cycle((0, 1))

    def feed(producer):
        for endpoint_id, _, value in hung.take(next(turns)):
            producer.produce(events, value, endpoint_id)

    return feed


def _wait_until_all_hang(rig, before):
    last = before
    for _ in range(20):
        time.sleep(1)
        if before < (now := rig.receiver.status()["hung"]) == last:
            return
        last = now


def measure(sitting):
    def p99s(*alongside):
        seconds = sitting.size(4, 2)
        return [percentile(rig.latencies_ms(RATE, seconds, *alongside), 0.99) for _ in sitting.rounds(5)]

    with worker_rig(sitting.bootstrap) as rig:
        rig.warm().latencies_ms(RATE, 1)  # Not counted: a cold start here would flatter the ratios.
        alone = statistics.median([sitting.add("Isolation: p99 alone", p99, "ms") for p99 in p99s()])
        for count in (50, sitting.size(1000, 200)):
            figure = f"Isolation: p99 beside {count:,} hung endpoints"
            for p99 in p99s(hang(rig, count)):
                sitting.add(figure, p99, "ms")
                sitting.add(f"{figure}, against alone", p99 / alone, "x", at_most=2)
            in_flight = rig.worker.metric("webhook_requests_in_flight")
            sitting.add(f"Isolation: requests held by {count:,} hung endpoints", in_flight, "")


if __name__ == "__main__":
    run_alone(measure)
