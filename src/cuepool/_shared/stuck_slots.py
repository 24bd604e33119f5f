"""Finds out whether every shared slot is held by a task that is waiting for another such slot.

No process can see that alone. So each takes one place for each of its stuck slots, under a second
name in the same store, which has one place fewer than there are slots. A process that is refused a
place knows that all the slots are stuck. A slow task takes no place, so it is never mistaken.
"""

from __future__ import annotations

from contextvars import Context
from hashlib import sha256
from math import inf
from typing import Final

from .._driver.driver import Driver
from .._driver.submitter import Submitter
from .._jobs.job import Job, Terms, Work
from .._scheduler.reasons import status_of
from .gate import SharedGate
from .option import Shared

# Seconds for which a refusal must last. The others give back their places up to a second late.
_CONFIRM_AFTER: Final = 1.5


class _Places(Submitter):
    """Jobs that hold their slots and run nothing."""

    __slots__ = ()

    def __init__(self, shared: Shared, count: int) -> None:
        driver = Driver(count)
        name = f"stuck.{sha256(shared.name.encode()).hexdigest()[:32]}"
        option = Shared(name, shared.store, lease=shared.lease)
        driver.limits.set_shared(SharedGate(option, driver.limits.host, driver.limits))
        super().__init__(driver, Terms(), Work())
        self.runs_in_caller = True

    def hold(self, count: int) -> None:
        self.driver.bind()
        self.driver.cancel(list(self.live)[count:], None)
        for _ in range(count - len(self.live)):
            job = Job(self, int, (), False, Context(), 0)
            self.live[job] = None
            self.driver.submit(job)

    def settled(self, job: Job) -> None:
        del self.live[job]


class StuckSlots:
    """One pool's part in that."""

    def __init__(self, shared: Shared, driver: Driver) -> None:
        self.name = shared.name, shared.store
        self._shared = shared
        self._driver = driver
        self._places: _Places | None = None  # while any slot of this pool is stuck
        self._refused_since = inf

    def is_pool_full(self) -> bool:
        return _waits_for_slots(self._driver)

    def report(self, count: int, now: float) -> bool:
        """So many slots of this pool are stuck. Returns whether all the others' are too."""
        others = self._driver.limits.most_running(None) - 1
        places, self._places = self._places, None
        if count and others:
            places = self._places = places or _Places(self._shared, others)
        if places is not None:
            places.hold(count)
        is_refused = self._places is not None and _waits_for_slots(self._places.driver)
        if not (is_refused or count > others):
            self._refused_since = inf
            return False
        self._refused_since = min(self._refused_since, now)
        if now < self._refused_since + _CONFIRM_AFTER:
            return False
        self._refused_since = inf
        return True


def _waits_for_slots(driver: Driver) -> bool:
    """Whether the store has said that all the slots are taken."""
    return status_of(driver.scheduler, None, driver.clock.now()).shared_wait == "slots"
