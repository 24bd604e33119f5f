"""Keeps the deadlines of one worker's attempts, all on one timer."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from math import inf


class Alarm:
    """A later deadline leaves the timer alone, and gets one of its own only when that rings."""

    __slots__ = ("_loop", "_on_due", "_rings_at", "_timer", "deadline")

    def __init__(self, loop: asyncio.AbstractEventLoop, on_due: Callable[[], None]) -> None:
        self._loop = loop
        self._on_due = on_due
        self._timer: asyncio.Handle | None = None
        self._rings_at = self.deadline = inf

    def set(self, timeout: float) -> None:
        self.deadline = deadline = self._loop.time() + timeout
        if deadline < self._rings_at or not timeout:
            self._wind(soon=not timeout)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _wind(self, *, soon: bool = False) -> None:
        self.close()
        loop = self._loop
        self._rings_at = when = self.deadline
        # A timer would come after the next step of an attempt that has only yielded.
        self._timer = loop.call_soon(self._ring) if soon else loop.call_at(when, self._ring)

    def _ring(self) -> None:
        is_due = self.deadline <= max(self._rings_at, self._loop.time())
        self._timer, self._rings_at = None, inf
        if is_due:
            self._on_due()
        elif self.deadline != inf:
            self._wind()
