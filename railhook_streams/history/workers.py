"""Asks Kafka whether any worker runs. Without one history is silent, which would look like health."""

import math
import time

from confluent_kafka import KafkaException

from railhook_streams.kafka.clients import new_admin
from railhook_streams.settings import Settings

FRESH_S = 5.0
TIMEOUT_S = 2.0


class Workers:
    def __init__(self, settings: Settings) -> None:
        self._admin, self._group = new_admin(settings), settings.topic_prefix
        self._asked_at = -math.inf
        self._count: int | None = None

    def count(self) -> int | None:
        """Blocks. None if Kafka will not say."""
        if time.monotonic() - self._asked_at > FRESH_S:
            self._asked_at = time.monotonic()
            try:
                answers = self._admin.describe_consumer_groups([self._group], request_timeout=TIMEOUT_S)
                self._count = len(answers[self._group].result().members)
            except KafkaException:
                self._count = None
        return self._count
