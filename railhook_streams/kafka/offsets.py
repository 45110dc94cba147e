"""Asks where partitions begin and end."""

from collections.abc import Iterable

from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from railhook_streams.errors import KafkaUnavailable
from railhook_streams.kafka.clients import REQUEST_TIMEOUT_S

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
    answers = admin.list_offsets(
        request, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=REQUEST_TIMEOUT_S
    )
    try:
        return {(tp.topic, tp.partition): answer.result().offset for tp, answer in answers.items()}
    except KafkaException as error:
        topics = ", ".join(sorted({tp.topic for tp in request}))
        raise KafkaUnavailable(
            f"Kafka did not give the offsets of {topics}: {error.args[0].str()}"
        ) from error
