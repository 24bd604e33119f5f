"""Where jobs wait for a budget, on one timer.

A job that waits for its key's budget is set aside, so it is in nobody's way. One that waits for
the pool's stays at the head of the line, so that small costs cannot starve a large one.
"""

from __future__ import annotations

import asyncio
from collections.abc import Hashable
from contextvars import Context
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import TYPE_CHECKING

from ..job import Job
from .budget import Budget
from .meter import EPSILON

if TYPE_CHECKING:
    from ..engine import Engine

_TIMER_RESOLUTION = 0.001


class WaitingRoom:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._set_aside: list[tuple[float, int, Hashable, Budget]] = []
        self._serial = count().__next__  # keys need not be comparable
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = inf
        self._clock_offset = 0.0

    def now(self) -> float:
        """The loop's time, carried on from any loop before it."""
        return self._engine.loop.time() + self._clock_offset

    def change_loop(self, previous: asyncio.AbstractEventLoop) -> None:
        self._clock_offset += previous.time() - self._engine.loop.time()
        self.close()

    def keep_at_head(self, job: Job, until: float) -> None:
        self._engine.queue.line_up(job)
        self._wake_at(until)

    def set_aside(self, job: Job, budget: Budget, until: float) -> None:
        assert job.lane is not None
        job.lane.offered = None
        if until < budget.wakes_at:
            budget.wakes_at = until
            heappush(self._set_aside, (until, self._serial(), job.key, budget))
        self._wake_at(until)

    def look_again(self, key: Hashable) -> None:
        self._offer(key)
        self._engine.advance()

    def offer_all(self) -> None:
        """Let every key that was set aside be looked at again."""
        self._offer_due(inf)

    def close(self) -> None:
        """Nothing is waiting."""
        self.offer_all()
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._timer_at = None, inf

    def _wake_at(self, at: float, margin: float = 0.0) -> None:
        if at < self._timer_at:
            if self._timer is not None:
                self._timer.cancel()
            self._timer_at = at
            when = at + margin - self._clock_offset
            self._timer = self._engine.loop.call_at(when, self._ring, context=Context())

    def _ring(self) -> None:
        now, due = self.now(), self._timer_at
        self._timer, self._timer_at = None, inf
        if now + EPSILON < due:
            # uvloop rounds to the nearest millisecond. Asking for the rest would spin.
            self._wake_at(due, margin=_TIMER_RESOLUTION)
            return
        self._offer_due(now + EPSILON)
        if self._set_aside:
            self._wake_at(self._set_aside[0][0])
        self._engine.advance()

    def _offer_due(self, now: float) -> None:
        while self._set_aside and self._set_aside[0][0] <= now:
            _, _, key, budget = heappop(self._set_aside)
            budget.wakes_at = inf
            self._offer(key)

    def _offer(self, key: Hashable) -> None:
        if lane := self._engine.queue.lanes.get(key):
            self._engine.queue.offer(lane)
