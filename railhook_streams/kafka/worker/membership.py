"""This worker's standing in its consumer group, from inside aiokafka's coordinator."""

import math
import time
from dataclasses import dataclass
from typing import Any

LEASE_SHARE = 0.9
"""Of the session timeout. The rest allows for clocks that run at different rates."""


@dataclass(frozen=True, slots=True)
class Generation:
    number: int
    member_id: str


class Membership:
    def __init__(self, consumer: Any, session_timeout_s: float) -> None:
        self._coordinator = consumer._coordinator
        self._lease_s = session_timeout_s * LEASE_SHARE
        self._confirmed: Generation | None = None
        self._confirmed_at = -math.inf
        self._send_heartbeat = self._coordinator._do_heartbeat
        self._coordinator._do_heartbeat = self.heartbeat  # aiokafka keeps no time of its own.

    @property
    def generation(self) -> Generation:
        return Generation(self._coordinator.generation, self._coordinator.member_id)

    async def heartbeat(self) -> bool:
        generation, sent_at = self.generation, time.monotonic()
        confirmed: bool = await self._send_heartbeat()
        if confirmed and sent_at > self._confirmed_at:
            self._confirmed, self._confirmed_at = generation, sent_at
        return confirmed

    def holds_lease(self, generation: Generation) -> bool:
        """Kafka cannot fence HTTP. But it gives the partitions to nobody else within a session timeout
        of a heartbeat that it confirmed, unless this worker rejoins first."""
        return time.monotonic() - self._confirmed_at < self._lease_s and self._confirmed == generation

    def rejoin(self) -> None:
        self._coordinator.request_rejoin()
