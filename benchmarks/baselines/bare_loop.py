"""Signed POSTs from memory, with no Kafka and no state: a task for each lane, on uvloop.

Arguments: how many events the receiver has had, and how many to time. Prints the start and the CPU used.
"""

import asyncio
import json
import sys
import time
from collections import defaultdict

import msgspec
import uvloop

from benchmarks.baselines.post import Envelope, new_session, post
from benchmarks.harness.workload import BASE, Workload


def prepare(workload, count):
    lanes = defaultdict(list)
    for endpoint_id, lane, value in workload.take(count):
        event = msgspec.json.decode(value, type=Envelope)
        lanes[lane].append((endpoint_id, event.id, event.type, bytes(event.data)))
    return lanes.values()


async def send_lane(session, requests):
    for request in requests:
        await post(session, *request)


async def main(dealt, count):
    workload = Workload(BASE)
    workload.dealt = dealt
    async with new_session() as session:
        for lanes in (prepare(workload, BASE.lanes), prepare(workload, count)):  # The first lap warms up.
            started, cpu_before = time.time(), time.process_time()
            await asyncio.gather(*(send_lane(session, requests) for requests in lanes))
        print(json.dumps([started, time.process_time() - cpu_before]))


if __name__ == "__main__":
    uvloop.run(main(*map(int, sys.argv[1:])))
