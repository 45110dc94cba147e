"""Reads topics as fast as confluent-kafka can, and does nothing with the records."""

import json
import time

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, TopicPartition

from benchmarks.harness.receiver import STALL_S, RunFailed
from railhook_streams.kafka.clients import new_reader
from railhook_streams.kafka.offsets import end_offsets

_FAST = {"fetch.wait.max.ms": 10, "queued.max.messages.kbytes": 65_536}


def ends(stack, topic):
    return end_offsets(stack.admin, [(topic, partition) for partition in range(stack.partitions)])


def seconds_to_read(stack, topic):
    started = time.monotonic()
    reader = new_reader(stack.settings, _FAST)
    _read_to_end(reader, dict.fromkeys(ends(stack, topic), OFFSET_BEGINNING))
    seconds = time.monotonic() - started
    reader.close()
    return seconds


def bytes_since(stack, starts):
    """The size of the batches after `starts`, compressed as the broker stores and serves them."""
    received = []
    statistics = {
        "statistics.interval.ms": 20,
        "stats_cb": lambda text: received.append(json.loads(text)["rx_bytes"]),
        "fetch.wait.max.ms": 100,
    }
    reader = new_reader(stack.settings, _FAST | statistics)
    _read_to_end(reader, starts)
    received.clear()
    while len(received) < 2:
        reader.poll(0.02)
    reader.close()
    return received[-1]


def _read_to_end(reader, starts):
    reader.assign([TopicPartition(*partition, offset) for partition, offset in starts.items()])
    unfinished, moved_at = set(starts), time.monotonic()
    while unfinished:
        if messages := reader.consume(10_000, 0.05):
            moved_at = time.monotonic()
        elif time.monotonic() - moved_at > STALL_S:
            raise RunFailed(f"Reading stalled on {sorted(unfinished)}")
        for message in messages:
            if (error := message.error()) is None:
                message.key(), message.value()
            elif error.code() == KafkaError._PARTITION_EOF:
                unfinished.discard((message.topic(), message.partition()))
            else:
                raise KafkaException(error)
