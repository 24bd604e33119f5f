"""`each`: a collection that hands its outcomes over as they come."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeVar

from .._engine.job import SUCCEEDED, Job
from .call import Call
from .collection import Collection, Order, record_of
from .consuming import Claim, Consumable
from .outlet import Outlet
from .sources import Source

T_co = TypeVar("T_co", covariant=True)


class _EachFeed(Collection, Outlet):
    __slots__ = ("_unread", "sequence")

    def __init__(self, call: Call, order: Order) -> None:
        super().__init__(call, order)
        self.gives_records = True
        self._unread: Iterator[Any] | None = None

    def settled(self, job: Job) -> None:
        del self.live[job]
        if (job.state == SUCCEEDED or self.keeps_unsuccessful(job)) and not self.abandoned:
            self.out.append(job)

    def pull_unsuccessful(self) -> Any:
        job = self.out.popleft()
        record, job.value = record_of(job), None
        self.free_place(job)
        return record

    def nothing(self) -> Any:
        if not (self.reading or self.closed) and self.is_over:
            self._unread = self._unread or self.unread()
            for unread in self._unread:
                return unread
        return super().nothing()

    def may_read_ahead(self) -> bool:
        allowed = super().may_read_ahead()
        if allowed:
            self.gated, self.express = True, False
        return allowed

    def may_start(self, job: Job | None) -> bool:
        if len(self.out) + self.running < self.window:
            return True
        # The consumer may itself be waiting for these jobs to get out of the way.
        waits = self.engine.waits
        if waits.drains or waits.sizes:
            return True
        return job is not None and job.lane is not None and job.lane.holds_up_others(self)


class Each(Consumable[T_co]):
    """What `Pool.each` returns: use it in `async for`, and in `async with` to leave it cleanly."""

    __slots__ = ("_order",)

    def __init__(self, order: Order) -> None:
        super().__init__(Claim())
        self._order = order

    def _open_outlet(self, call: Call) -> Source:
        feed = _EachFeed(call, self._order)
        feed.start()
        return feed
