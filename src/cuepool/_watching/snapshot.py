"""What a timeline knows. Times are seconds from the first submission."""

from __future__ import annotations

from collections import defaultdict
from heapq import heappop, heappush
from typing import NamedTuple

from .causes import BLOCKED, BUSY_LOOP, KEY, SLOTS, WORKERS, Cause
from .outcome import OUTCOMES
from .tallies import Durations, Leaders, Series

LEVELS = ("running", "queued", "retrying", "concurrency")

_MOST_OF_THE_RUN = 0.7


class PastAttempt(NamedTuple):
    pool: int
    slot: int
    id: str
    key: str | None
    number: int
    waited: float
    began: float
    ended: float
    outcome: str
    error: str | None


class Track:
    """The totals of one pool. They add up, so several pools can share one."""

    def __init__(self, number: int, pool_name: str | None) -> None:
        self.number = number
        self._pool_name = pool_name
        self.pools = 0
        self.end = 0.0
        self.attempts = 0
        self.outcomes = dict.fromkeys(OUTCOMES, 0)  # of tasks, but for "retried"
        self.waiting = Durations()
        self.running = Durations()
        self.keys = Leaders()
        self.errors = Leaders()
        self.series = Series(LEVELS + OUTCOMES)
        self.held: defaultdict[Cause, float] = defaultdict(float)
        self.blocked = 0.0  # seconds that the loop spent on getting the next item
        self.computing = 0.0  # seconds in which the loop's thread was hardly ever idle
        self.slots = 0  # the most that were in use at once
        self._free_slots: list[int] = []

    @property
    def name(self) -> str:
        if self.pools > 1:
            return f"pools {self.number} to {self.number + self.pools - 1:,}"
        return f"pool {self.number}" if self._pool_name is None else f"pool {self._pool_name!r}"

    @property
    def heading(self) -> str:
        return f"P{self.name[1:]}:"  # `capitalize` would change the case of a pool's own name

    @property
    def seconds(self) -> float:
        return sum(self.held.values())

    def take_slot(self) -> int:
        if self._free_slots:
            return heappop(self._free_slots)
        self.slots += 1
        return self.slots

    def free_slot(self, slot: int) -> None:
        heappush(self._free_slots, slot)

    def average(self, level: str) -> float:
        return sum(self.series.columns[level]) / self.seconds

    def causes(self) -> list[tuple[Cause, float]]:
        """What held the run back for at least 2% of its time, largest share first."""
        seconds = self.seconds
        if not seconds:
            return []
        shares = {cause: held / seconds for cause, held in self.held.items()}
        for key in self.keys.top(1):
            # No number of slots would get the run done sooner than its busiest key.
            busy = min(key.amount / key.at_once / seconds, 1.0)
            excess = shares.get(SLOTS, 0.0) - (1 - busy)
            if busy > _MOST_OF_THE_RUN and excess > 0:
                shares[SLOTS] -= excess
                shares[KEY] = shares.get(KEY, 0.0) + excess
        if (blocked := self.blocked / seconds) > _MOST_OF_THE_RUN:
            # Tasks only seem slow, and slots full, while the input blocks the loop.
            shares = {cause: share * (1 - blocked) for cause, share in shares.items()}
            shares[BLOCKED] = blocked
        elif self.computing / seconds > _MOST_OF_THE_RUN:
            shares[BUSY_LOOP] = shares.pop(SLOTS, 0.0) + shares.pop(WORKERS, 0.0)
        return sorted((it for it in shares.items() if it[1] >= 0.02), key=lambda it: -it[1])


class Snapshot(NamedTuple):
    """A copy, which outputs can read while the run goes on."""

    tracks: list[Track]
    attempts: list[PastAttempt]  # the latest, and those still running
    dropped: int
