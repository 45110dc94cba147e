"""A timer for a task whose next deadline keeps changing."""

import asyncio
import math
from collections.abc import Callable

MIN_SLEEP_S = 0.001


class Alarm:
    """Calls `ring` once, at the earliest of the times that it has been set to."""

    __slots__ = ("_clock", "_due", "_handle", "_ring")

    def __init__(self, clock: Callable[[], float], ring: Callable[[], None]) -> None:
        self._clock = clock
        self._ring = ring
        self._due = math.inf
        self._handle: asyncio.TimerHandle | None = None

    def set(self, due: float) -> None:
        if due < self._due:
            self.cancel()
            self._due = due
            self._handle = asyncio.get_running_loop().call_later(
                max(due - self._clock(), MIN_SLEEP_S), self._fire
            )

    def cancel(self) -> None:
        if self._handle is not None:
            self._handle.cancel()
        self._due, self._handle = math.inf, None

    def _fire(self) -> None:
        self._due, self._handle = math.inf, None
        self._ring()
