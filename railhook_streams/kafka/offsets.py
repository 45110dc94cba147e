"""Asks where partitions begin and end."""

import time
from collections.abc import Iterable

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from railhook_streams.errors import KafkaUnavailable
from railhook_streams.kafka.clients import REQUEST_TIMEOUT_S

RETRY_PAUSE_S = 0.1
# A topic that was created a moment ago answers with these too.
_LEADER_IS_MOVING = {
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
}

Offsets = dict[tuple[str, int], int]


def end_offsets(admin: AdminClient, partitions: Iterable[tuple[str, int]]) -> Offsets:
    """The ends as an uncommitted reader sees them, so past any transaction that is still open."""
    return _list_offsets(admin, partitions, OffsetSpec.latest())  # type: ignore[no-untyped-call]


def start_offsets(admin: AdminClient, partitions: Iterable[tuple[str, int]]) -> Offsets:
    return _list_offsets(admin, partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]


def _list_offsets(admin: AdminClient, partitions: Iterable[tuple[str, int]], spec: OffsetSpec) -> Offsets:
    request = {TopicPartition(topic, partition): spec for topic, partition in partitions}
    if not request:
        return {}
    deadline = time.monotonic() + REQUEST_TIMEOUT_S
    while True:
        answers = admin.list_offsets(
            request, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=REQUEST_TIMEOUT_S
        )
        try:
            return {(tp.topic, tp.partition): answer.result().offset for tp, answer in answers.items()}
        except KafkaException as failure:
            error = failure.args[0]
            if error.code() not in _LEADER_IS_MOVING or time.monotonic() > deadline:
                topics = ", ".join(sorted({tp.topic for tp in request}))
                raise KafkaUnavailable(
                    f"Kafka did not give the offsets of {topics}: {error.str()}"
                ) from failure
        time.sleep(RETRY_PAUSE_S)
