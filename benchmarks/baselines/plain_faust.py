"""What a team would write in an afternoon: an agent for each partition that awaits each POST.

It counts each lane in a RocksDB table. It has no retries, and one slow endpoint stops its partition.
"""

import functools
import os

import faust
import mode.loop

from benchmarks.baselines.post import new_session, post_record

mode.loop.use("uvloop")

PREFIX = os.environ["RAILHOOK_TOPIC_PREFIX"]

app = faust.App(
    PREFIX,
    broker=f"kafka://{os.environ['KAFKA_BOOTSTRAP_SERVERS']}",
    store="rocksdb://",
    topic_allow_declare=False,
    topic_disable_leader=True,
    table_standby_replicas=0,
    stream_recovery_delay=0,
    web_enabled=False,
)
events = app.topic(f"{PREFIX}.events", key_serializer="raw", value_serializer="raw")
changelog = app.topic(f"{PREFIX}.changelog", partitions=int(os.environ["KAFKA_NUM_PARTITIONS"]))
numbers = app.Table("numbers", default=int, changelog_topic=changelog, options={"driver": "rocksdict"})
session = functools.cache(new_session)


@app.agent(events, isolated_partitions=True)
async def deliver(stream):
    async for key, value in stream.items():
        await post_record(session(), key, value)
        numbers[key.decode()] += 1


if __name__ == "__main__":
    app.main()
