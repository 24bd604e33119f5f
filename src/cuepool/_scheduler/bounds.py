"""Bounds on how many jobs may wait, and which one has to go when there are more."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from .._jobs.job import QUEUED, Job
from .._values.errors import PoolFullError
from .scheduler import Scheduler


class Bounds:
    def __init__(
        self,
        scheduler: Scheduler,
        title: str,
        most: float,
        most_per_key: float,
        choose: Callable[[Job], Job] | None,
    ) -> None:
        """`choose(newcomer)` gives the task to shed, if that need not be the newcomer."""
        self._scheduler = scheduler
        self._title = title
        self._most = most
        self._most_per_key = most_per_key
        self._choose = choose

    def excess(self, newcomer: Job) -> tuple[Job, PoolFullError] | None:
        """For a task that has just been submitted: the one that must fail to make room."""
        scheduler, lane = self._scheduler, newcomer.lane
        if newcomer.state != QUEUED or newcomer.group.is_nested:
            return None
        if lane is not None and lane.queued + lane.retrying > self._most_per_key:
            return newcomer, _full(
                f"in {self._title}, the task's key", "max_queued_per_key", self._most_per_key
            )
        if scheduler.queued + scheduler.retrying > self._most:
            shed = newcomer if self._choose is None else self._choose(newcomer)
            return shed, _full(self._title, "max_queued", self._most)
        return None

    @property
    def has_room(self) -> bool:
        scheduler = self._scheduler
        waiting = scheduler.queued + scheduler.retrying
        return waiting < self._most or (not waiting and scheduler.running < scheduler.limit)

    @property
    def is_half_full(self) -> bool:
        """A feed that reads ahead for other tenants leaves the rest of the queue to them."""
        return 2 * (self._scheduler.queued + self._scheduler.retrying) >= self._most

    def lets_read(self, last_key: Hashable) -> bool:
        """Whether a feed may read on. It learns an item's key only then, so it goes by the last."""
        lane = self._scheduler.lanes.get(last_key)
        is_full = lane is not None and lane.queued + lane.retrying >= max(self._most_per_key, 1)
        return self.has_room and not is_full


def _full(what: str, option: str, most: float) -> PoolFullError:
    return PoolFullError(f"{what} is full: {option}={most:g} tasks are waiting already")
