"""`map`, `map_settled` and `each`: what becomes of the outcomes of a feed."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from .._engine.group import Terms
from .._engine.job import FAILED, SUCCEEDED, Job, next_rank
from .._engine.scheduler import Engine
from .._values.context import MapTaskContext
from .._values.errors import PoolError, chained
from .._values.outcomes import Cancelled, Fulfilled, Rejected
from .._values.signal import AbortSignal
from .call import Call
from .feed import Feed, Recipe
from .outlet import Claim, Consumable, Outlet
from .sources import END, Source, SyncSource, open_source

T_co = TypeVar("T_co", covariant=True)


class Order(NamedTuple):
    """A collection call, checked and not yet started."""

    engine: Engine
    terms: Terms
    recipe: Recipe
    items: Any
    settled: bool
    progress: bool | str


class _Collection(Feed):
    __slots__ = ()

    sequence: Sequence[Any] | None

    def __init__(self, call: Call, order: Order) -> None:
        items = order.items
        super().__init__(call, order.engine, order.terms, order.recipe, open_source(call, items))
        self.fail_fast = not order.settled
        is_sequence = type(items) in (list, range, tuple) or isinstance(items, Sequence)
        self.sequence = items if is_sequence else None  # type: ignore[misc]
        self.elastic = is_sequence and self.buffer is None and bool(self.key or self.retry)
        if order.progress:
            from .._watching.progress import ProgressBar

            call.progress = ProgressBar(call, order.progress, items, self._count_done)

    def _count_done(self) -> int:
        return self.read - len(self.live)

    def context_of(self, job: Job, signal: AbortSignal) -> MapTaskContext[Any]:
        return MapTaskContext(signal, job.attempt, job.key, job.id, job.index, job.item)

    @property
    def has_read_all(self) -> bool:
        return self.exhausted or (self.sequence is not None and self.read >= len(self.sequence))

    def unread(self) -> Iterator[Cancelled[Any]]:
        """For a settled form that was stopped, a record for each remaining item of a sequence."""
        if self.fail_fast or self.stopped is None or self.sequence is None or self.error:
            return iter(())
        reason, self.exhausted = self.stopped[0], True
        remaining = islice(enumerate(self.sequence), self.read, None)
        return (Cancelled(index, item, reason) for index, item in remaining)


def _record(job: Job) -> Any:
    kind: Callable[..., Any] = Rejected if job.state == FAILED else Cancelled
    return (Fulfilled if job.state == SUCCEEDED else kind)(job.index, job.item, job.value)


class _Map(_Collection):
    __slots__ = ("results", "sequence")

    def __init__(self, call: Call, order: Order) -> None:
        super().__init__(call, order)
        self.results: list[Any] = []
        engine = self.engine
        self.relays = type(self.source) is SyncSource and not (
            self.key or self.weighed or engine.audience or engine.pacer
        )

    @property
    def delays_drain(self) -> bool:
        return self.reading

    def relay(self, job: Job, value: Any) -> bool:
        engine = self.engine
        if engine.queued or engine.retrying or engine.running > engine.limit:
            return False
        item = self.read_one()
        if item is END:
            return False
        index = job.index
        if not self.fail_fast:
            value = Fulfilled(index, job.item, value)
        try:
            self.results[index] = value
        except IndexError:
            self._store(index, value)
        engine.succeeded += 1
        job.item = item
        job.index = self.read
        job.rank = next_rank()
        job.attempt = 1
        job.worker = None
        self.read += 1
        engine.crew.ready.append(job)
        return True

    def _store(self, index: int, value: Any) -> None:
        results = self.results
        if index >= len(results):
            results += [None] * (index + index // 8 + 64 - len(results))
        results[index] = value

    def settled(self, job: Job) -> None:
        del self.live[job]
        self.open -= 1
        if job.state != SUCCEEDED:
            self.failed += job.state == FAILED
            if self.fail_fast:
                self.job_failed(job)
                return
        if not self.abandoned:
            self._store(job.index, job.value if self.fail_fast else _record(job))

    def proceed(self) -> None:
        if self.reading:
            self.fill()
        else:
            self.wind_up()
            if self.abandoned or not self.live:
                self.call.wake()

    def collect(self) -> list[Any]:
        results, self.results = self.results, []
        del results[self.read :]
        if self.fail_fast:
            self.raise_ending()
            return results
        results += self.unread()
        if self.error is not None:
            message = f"the input raised after {self.read} items, whose records are in .results"
            self.error = chained(PoolError(message), self.error)
        try:
            self.raise_ending()
        except PoolError as error:
            error.results = results
            raise
        return results


async def run_map(order: Order) -> list[Any]:
    call = Call(asyncio.get_running_loop())
    call.outlet = feed = _Map(call, order)
    async with call:
        feed.start()
        feed.fill()
        feed.engine.crew.hire()
        while not feed.is_over:
            await call.wait()
        return feed.collect()


class _EachFeed(_Collection, Outlet):
    __slots__ = ("_unread", "sequence")

    def __init__(self, call: Call, order: Order) -> None:
        super().__init__(call, order)
        self.out = deque()
        self._unread: Iterator[Any] | None = None

    def settled(self, job: Job) -> None:
        del self.live[job]
        if job.state != SUCCEEDED:
            self.failed += job.state == FAILED
            if self.fail_fast:
                self.job_failed(job)
                return
        if not self.abandoned:
            self.out.append(job)

    def pull(self) -> Any:
        job = self.take()
        if job is not None:
            if job.state == SUCCEEDED:
                return Fulfilled(job.index, job.item, job.value)
            return _record(job)
        if self.is_over and not self.closed:
            self._unread = self._unread or self.unread()
            for record in self._unread:
                return record
        return self.nothing()

    def may_read_ahead(self) -> bool:
        allowed = super().may_read_ahead()
        self.gated = self.gated or allowed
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
