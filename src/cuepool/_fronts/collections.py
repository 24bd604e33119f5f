"""`map`, `map_settled` and `each`: what becomes of the outcomes of a feed."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from .._engine.engine import Engine
from .._engine.group import Terms
from .._engine.job import CANCELLED, FAILED, SUCCEEDED, Job
from .._values.context import MapTaskContext
from .._values.errors import PoolError, chained
from .._values.outcomes import Cancelled, Fulfilled, Rejected
from .._values.signal import AbortSignal
from .call import Call
from .feed import Feed, Recipe
from .outlet import Claim, Consumable, Outlet
from .sources import Source, open_source

T_co = TypeVar("T_co", covariant=True)

_blank = object.__new__


class Order:
    """A collection call, checked and not yet started."""

    __slots__ = ("engine", "items", "progress", "recipe", "settled", "terms")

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
        is_sequence = not self.source.runs_user_code or isinstance(items, Sequence)
        self.sequence = items if is_sequence else None  # type: ignore[misc]
        self.elastic = is_sequence and self.buffer is None and bool(self.key or self.retry)
        if order.progress:
            from .._watching.progress import ProgressBar

            call.progress = ProgressBar(call, order.progress, items, self._count_done)

    def _count_done(self) -> int:
        return self.read - len(self.live) - self.dropped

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


def _fulfilled(index: int, item: Any, value: Any) -> Fulfilled[Any, Any]:
    """`Fulfilled(...)` at half the cost: a call of __init__ leaves the interpreter's loop."""
    record: Fulfilled[Any, Any] = _blank(Fulfilled)
    record.index = index
    record.item = item
    record.value = value
    return record


def _record(job: Job) -> Any:
    if job.state == SUCCEEDED:
        return _fulfilled(job.index, job.item, job.value)
    kind: Callable[..., Any] = Rejected if job.state == FAILED else Cancelled
    return kind(job.index, job.item, job.value)


class _Map(_Collection):
    __slots__ = ("results", "sequence")

    def __init__(self, call: Call, order: Order) -> None:
        super().__init__(call, order)
        self.results: list[Any] = []
        self.relays = self.express

    @property
    def delays_drain(self) -> bool:
        return self.reading

    def relay(self, job: Job, value: Any) -> bool:
        index, item = job.index, job.item
        if not self.refill(job, 0):
            return False
        self.engine.succeeded += 1
        if not self.fail_fast:
            value = _fulfilled(index, item, value)
        try:
            self.results[index] = value
        except IndexError:
            self._store(index, value)
        return True

    def _store(self, index: int, value: Any) -> None:
        """Grow `results` in steps, since items end in any order."""
        self.results += [None] * (index + index // 8 + 64 - len(self.results))
        self.results[index] = value

    def settled(self, job: Job) -> None:
        del self.live[job]
        self.open -= 1
        if job.state != SUCCEEDED:
            self.failed += job.state == FAILED
            self.dropped += job.state == CANCELLED
            if self.fail_fast:
                self.job_failed(job)
                return
        if not self.abandoned:
            value = job.value if self.fail_fast else _record(job)
            job.value = None  # an error's frames may refer to the job
            try:
                self.results[job.index] = value
            except IndexError:
                self._store(job.index, value)

    def proceed(self) -> None:
        if self.reading:
            self.fill()
        elif not (self.live and self.exhausted and self.stopped is None and self.error is None):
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
    try:
        feed.start()
        feed.fill_first()
        while not feed.is_over:
            await call.wait()
        return feed.collect()
    finally:
        if call.stop():
            await call.clean_up()


class _EachFeed(_Collection, Outlet):
    __slots__ = ("_unread", "sequence")

    def __init__(self, call: Call, order: Order) -> None:
        super().__init__(call, order)
        self._unread: Iterator[Any] | None = None

    def settled(self, job: Job) -> None:
        del self.live[job]
        if job.state != SUCCEEDED:
            self.failed += job.state == FAILED
            self.dropped += job.state == CANCELLED
            if self.fail_fast:
                self.job_failed(job)
                return
        if not self.abandoned:
            self.out.append(job)

    def pull(self) -> Any:
        job = self.next_result()
        if job is not None:
            if job.state == SUCCEEDED:
                record = _fulfilled(job.index, job.item, job.value)
            else:
                record = _record(job)
            self.replace(job)
            return record
        if self.is_over and not self.closed:
            self._unread = self._unread or self.unread()
            for unread in self._unread:
                return unread
        return self.nothing()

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
