"""Creates the topics, and checks that they can be relied on."""

import time
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]

from railhook_streams.core.topics import MAX_RECORD_BYTES, Topics
from railhook_streams.errors import KafkaUnavailable, RailhookError
from railhook_streams.kafka.clients import REQUEST_TIMEOUT_S, new_admin
from railhook_streams.settings import Settings

DAY_MS = 86_400_000
TOMBSTONE_RETENTION_MS = 7 * DAY_MS


class Layout(NamedTuple):
    partitions: int
    topic_ids: dict[str, str]


def topic_configs(topics: Topics) -> dict[str, dict[str, str]]:
    sized = {"max.message.bytes": str(MAX_RECORD_BYTES)}
    week = sized | {"cleanup.policy": "delete", "retention.ms": str(7 * DAY_MS)}
    compacted = sized | {
        "cleanup.policy": "compact",
        "delete.retention.ms": str(TOMBSTONE_RETENTION_MS),
        "segment.ms": str(DAY_MS),
    }
    return {
        topics.events: week,
        topics.publish: week,
        topics.retry: week,
        topics.outcomes: week,
        topics.dlq: week | {"retention.ms": "-1"},
        topics.config: compacted,
        topics.changelog: compacted | {"segment.bytes": str(128 * 1024 * 1024)},
    }


def ensure_topics(settings: Settings) -> Layout:
    """What every process calls first. Raises RailhookError if Kafka or the topics cannot be used."""
    admin = new_admin(settings)
    topics = Topics.under(settings.topic_prefix)
    wanted = topic_configs(topics)
    deadline = time.monotonic() + REQUEST_TIMEOUT_S
    found = _describe(admin, settings, list(wanted))
    if missing := [name for name in wanted if name not in found]:
        if not settings.create_topics:
            raise RailhookError(
                f"These topics do not exist, and KAFKA_CREATE_TOPICS is false: {', '.join(missing)}. "
                "`railhook-streams topics plan` prints how to create them."
            )
        partitions = found[topics.events][0] if topics.events in found else settings.num_partitions
        _create(admin, settings, {name: 1 if name == topics.config else partitions for name in missing})
        while len(found := _describe(admin, settings, list(wanted))) < len(wanted):
            if time.monotonic() > deadline:
                raise KafkaUnavailable("Kafka created the topics but does not list them yet.")
            time.sleep(0.05)
    return _layout(topics, found)


def read_layout(admin: AdminClient, settings: Settings) -> Layout:
    topics = Topics.under(settings.topic_prefix)
    names = list(topic_configs(topics))
    found = _describe(admin, settings, names)
    if missing := [name for name in names if name not in found]:
        raise KafkaUnavailable(f"Kafka does not list {', '.join(missing)}.")
    return _layout(topics, found)


def _layout(topics: Topics, found: dict[str, tuple[int, str]]) -> Layout:
    partitions = found[topics.events][0]
    for name, (count, _) in found.items():
        if name == topics.config and count != 1:
            raise RailhookError(
                f"{name} has {count} partitions. It must have 1: use another RAILHOOK_TOPIC_PREFIX."
            )
        if name != topics.config and count != partitions:
            raise RailhookError(
                f"{name} has {count} partitions but {topics.events} has {partitions}. They must match, and "
                "cannot change once in use: delete whichever is wrong if it is empty and start again, "
                "or use another RAILHOOK_TOPIC_PREFIX."
            )
    return Layout(partitions, {name: topic_id for name, (_, topic_id) in found.items()})


def _describe(admin: AdminClient, settings: Settings, names: list[str]) -> dict[str, tuple[int, str]]:
    found = {}
    for name, answer in admin.describe_topics(
        TopicCollection(names), request_timeout=REQUEST_TIMEOUT_S
    ).items():
        try:
            topic = answer.result()
            found[name] = len(topic.partitions), str(topic.topic_id)
        except KafkaException as error:
            if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise KafkaUnavailable(
                    f"Cannot reach Kafka at {settings.bootstrap_servers} (KAFKA_BOOTSTRAP_SERVERS): "
                    f"{error.args[0].str()}"
                ) from None
    return found


def _create(admin: AdminClient, settings: Settings, partitions: dict[str, int]) -> None:
    configs = topic_configs(Topics.under(settings.topic_prefix))
    replicas = settings.replication_factor or -1
    new = [NewTopic(name, count, replicas, config=configs[name]) for name, count in partitions.items()]
    for name, answer in admin.create_topics(new, request_timeout=3 * REQUEST_TIMEOUT_S).items():
        try:
            answer.result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise RailhookError(f"Kafka would not create {name}: {error.args[0].str()}") from None
