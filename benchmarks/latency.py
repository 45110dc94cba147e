"""Time from produce to receipt at 50, 200 and 500 events a second, evenly spaced, in 1,000 ordered lanes.

The yardstick, taken in each round, is the median round trip of a minimal Kafka transaction: begin,
one record, commit, back to back, with `retry.backoff.ms=1` and Nagle off.
"""

import statistics
import time

from benchmarks.harness.rig import percentile, worker_rig
from benchmarks.harness.sitting import run_alone
from railhook_streams.kafka.clients import new_producer

WARM_UP_S = 45
"""How long the broker's JVM needs to compile what small fetches and transactions run."""
RATES = (50, 200, 500)
TARGET_RATE = 200
MOST_ROUND_TRIPS = {"p50": 5, "p99": 20}


def transaction_ms(stack, count):
    options = {"transactional.id": f"{stack.prefix}.yardstick", "retry.backoff.ms": 1, "linger.ms": 0}
    producer = new_producer(stack.settings, options)
    producer.init_transactions(30)
    times = []
    for _ in range(count):
        started = time.perf_counter()
        producer.begin_transaction()
        producer.produce(stack.topics.dlq, b"{}", partition=0)  # No worker reads this topic.
        producer.commit_transaction(30)
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


def measure(sitting):
    with worker_rig(sitting.bootstrap) as rig:
        rig.warm().latencies_ms(TARGET_RATE, sitting.size(WARM_UP_S, 1))
        for _ in sitting.rounds(5):
            yardstick = transaction_ms(rig.stack, sitting.size(150, 30))
            sitting.add("A minimal transaction's round trip", yardstick, "ms")
            for rate in RATES:
                latencies = rig.latencies_ms(rate, sitting.size(5 if rate == TARGET_RATE else 2.5, 1))
                for name, share in (("p50", 0.5), ("p99", 0.99)):
                    figure = f"Latency at {rate}/s: {name}"
                    ms = sitting.add(figure, percentile(latencies, share), "ms")
                    if rate == TARGET_RATE:
                        most = MOST_ROUND_TRIPS[name]
                        sitting.add(f"{figure} in round trips", ms / yardstick, "x", at_most=most)


if __name__ == "__main__":
    run_alone(measure)
