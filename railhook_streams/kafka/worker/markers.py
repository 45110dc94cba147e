"""Supplies the commit markers that a lone broker loses when it stops in the middle of a commit.

Kafka counts such a transaction as finished, so nothing ever times it out, and committed readers wait at
it for good. The next marker that its transactional id writes to the partition decides it: a commit
frees the records, but an abort hides them.
"""

import asyncio
import time
from collections.abc import Iterable

import aiokafka
from aiokafka.errors import KafkaError
from confluent_kafka.admin import AdminClient

from railhook_streams.errors import KafkaUnavailable
from railhook_streams.kafka.clients import REQUEST_TIMEOUT_S, aiokafka_security
from railhook_streams.kafka.offsets import Offsets, end_offsets, stable_offsets
from railhook_streams.kafka.worker.transactions import TRANSACTION_TIMEOUT_S
from railhook_streams.settings import Settings

SECOND_LOOK_S = 0.25


def blocked_offsets(admin: AdminClient, partitions: list[tuple[str, int]]) -> Offsets:
    """Where each partition with an open transaction stops being readable."""
    ends = end_offsets(admin, partitions)
    stable = stable_offsets(admin, partitions)
    return {partition: offset for partition, offset in stable.items() if offset < ends[partition]}


def standing_still(admin: AdminClient, partitions: list[tuple[str, int]]) -> list[tuple[str, int]]:
    """The partitions whose open transaction is not simply a commit under way."""
    blocked = blocked_offsets(admin, partitions)
    if blocked:
        time.sleep(SECOND_LOOK_S)
    return [partition for partition, _ in blocked.items() & blocked_offsets(admin, list(blocked)).items()]


async def write_markers(settings: Settings, ids: Iterable[str], partitions: list[tuple[str, int]]) -> None:
    """Aborts what each id really has open, then commits a transaction without records under it."""
    results = await asyncio.gather(
        *(_commit_nothing(settings, id, partitions) for id in ids), return_exceptions=True
    )
    for error in filter(None, results):
        if isinstance(error, KafkaError | TimeoutError):
            raise KafkaUnavailable(f"Kafka failed while ending old transactions: {error!r}")
        raise error


async def _commit_nothing(settings: Settings, id: str, partitions: list[tuple[str, int]]) -> None:
    # librdkafka adds a partition to a transaction only by producing to it.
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
