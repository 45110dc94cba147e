"""Finds partitions that committed readers cannot get through, and frees those that a worker blocks.

A lone broker that stops in the middle of a commit can lose the transaction's marker in some of its
partitions. Kafka counts the transaction as finished, so nothing ever times it out. Any later commit to
that partition under the same transactional id supplies a marker.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from functools import partial

import aiokafka
from aiokafka.errors import KafkaError, ProducerFenced
from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from railhook_streams.core.topics import Topics
from railhook_streams.errors import KafkaUnavailable
from railhook_streams.kafka.clients import REQUEST_TIMEOUT_S, aiokafka_security, new_admin
from railhook_streams.kafka.offsets import Offsets, end_offsets
from railhook_streams.kafka.provision import read_layout
from railhook_streams.kafka.worker.threads import Thread
from railhook_streams.kafka.worker.transactions import TRANSACTION_TIMEOUT_S, transactional_id
from railhook_streams.settings import Settings

LOOK_INTERVAL_S = 5.0
STALL_S = 25.0
"""Longer than a worker's transaction can stay open, with the time that the broker takes to notice."""
SHARED_STALL_S = 75.0
"""The same for the topics that anyone produces to, at Kafka's default transaction timeout."""

log = logging.getLogger(__name__)


class Stalls:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._admin = new_admin(settings)
        self._topics = Topics.under(settings.topic_prefix)
        self._thread = Thread("stalls")
        self._since: dict[tuple[tuple[str, int], int], float] = {}
        self._tried: Offsets = {}

    async def watch(self, owned: Callable[[], Iterable[int]]) -> None:
        topics = self._topics
        names = *topics.inputs, topics.changelog, topics.dlq, topics.outcomes
        while True:
            await asyncio.sleep(LOOK_INTERVAL_S)
            try:
                partitions = [(name, partition) for name in names for partition in owned()]
                blocked = await self._thread.call(partial(blocked_offsets, self._admin, partitions))
                if stalled := self._newly_stalled(blocked, time.monotonic()):
                    await self._free(stalled)
            except (KafkaUnavailable, KafkaException, KafkaError, TimeoutError):
                self._since = {}  # An outage is no stall, and a failed repair is not repeated at once.
                self._admin = new_admin(self._settings)

    def _newly_stalled(self, blocked: Offsets, now: float) -> Offsets:
        self._since = {place: self._since.get(place, now) for place in blocked.items()}
        shared = self._topics.events, self._topics.publish
        return {
            partition: offset
            for (partition, offset), since in self._since.items()
            if now - since >= (SHARED_STALL_S if partition[0] in shared else STALL_S)
            and self._tried.get(partition) != offset
        }

    async def _free(self, stalled: Offsets) -> None:
        """Nothing says whose transaction it is, so every id is tried. All workers then restore, once."""
        for (topic, partition), offset in stalled.items():
            log.error(
                "%s[%d] has stalled at offset %d, behind a transaction that does not end. If it is a "
                "worker's, it will be ended now. If not, `kafka-transactions describe-producers` names it.",
                *(topic, partition, offset),
            )
        layout = await self._thread.call(partial(read_layout, self._admin, self._settings))
        for number in range(layout.partitions):
            write = partial(write_markers, self._settings, transactional_id(self._settings, number), stalled)
            try:
                await write()
            except ProducerFenced:  # By a worker that this has made restore.
                await write()
        self._tried |= stalled


async def write_markers(settings: Settings, id: str, partitions: Iterable[tuple[str, int]]) -> None:
    """Commits a transaction without records. librdkafka adds a partition to one only by producing to it."""
    producer = aiokafka.AIOKafkaProducer(
        bootstrap_servers=settings.bootstrap_servers.split(","),
        transactional_id=id,
        transaction_timeout_ms=int(TRANSACTION_TIMEOUT_S * 1000),
        **aiokafka_security(settings),
    )
    try:
        async with asyncio.timeout(REQUEST_TIMEOUT_S):
            await producer.start()
            await producer.begin_transaction()
            for partition in partitions:
                producer._txn_manager.maybe_add_partition_to_txn(aiokafka.TopicPartition(*partition))
            await producer.commit_transaction()
    finally:
        await asyncio.wait_for(producer.stop(), REQUEST_TIMEOUT_S)


def blocked_offsets(admin: AdminClient, partitions: list[tuple[str, int]]) -> Offsets:
    """Where each partition with an open transaction stops being readable."""
    if not partitions:
        return {}
    ends = end_offsets(admin, partitions)
    answers = admin.list_offsets(
        {TopicPartition(*partition): OffsetSpec.latest() for partition in partitions},  # type: ignore[no-untyped-call]
        isolation_level=IsolationLevel.READ_COMMITTED,
        request_timeout=REQUEST_TIMEOUT_S,
    )
    stable = {(tp.topic, tp.partition): answer.result().offset for tp, answer in answers.items()}
    return {partition: offset for partition, offset in stable.items() if 0 <= offset < ends[partition]}
