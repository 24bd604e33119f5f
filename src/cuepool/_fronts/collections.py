"""`map`, `map_settled` and `each`: a feed over the caller's items, and what its failures mean."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sized
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from .._driver.driver import Driver
from .._feed.call import Call
from .._feed.consuming import Consumable, SingleUse
from .._feed.feed import Feed
from .._feed.inputs import open_source
from .._feed.plain_or_batched import feed_class, outlet_of, results_of
from .._feed.rules import Recipe, Rules
from .._feed.sinks import ListSink, QueueSink, Sink
from .._feed.sources import Source
from .._jobs.job import FAILED, Job, Terms
from .._values import checks
from .._values.context import MapTaskContext
from .._values.errors import (
    BreakerOpenError,
    PoolCancelledError,
    PoolDeadlockError,
    PoolError,
    SharedStoreError,
    chained,
)
from .._values.signal import AbortSignal
from .first_failures import EveryItemFails, FirstFailures
from .options import Progress

T_co = TypeVar("T_co", covariant=True)


class Collection(NamedTuple):
    """A call that is checked and not yet started."""

    driver: Driver
    terms: Terms
    recipe: Recipe
    items: Any
    settled: bool
    progress: Progress | None

    def open(self, call: Call, rules: ItemRules, sink: Sink) -> Feed:
        source = open_source(call, self.items)
        feed = feed_class(self.recipe)(
            call, self.driver, self.terms, self.recipe, source, rules, sink
        )
        if self.progress:
            from .._watching.progress import ProgressBar

            ProgressBar(call, self.progress, self.items, lambda: feed.items_done)
        return feed


class ItemRules(Rules[Feed]):
    """The first failure ends the call, unless it is `settled`: then every item gets a record."""

    def __init__(self, collection: Collection, *, gives_records: bool) -> None:
        items = collection.items
        self._fails_fast = not collection.settled
        self.sequence = items if checks.is_sequence(items) else None
        self._was_interrupted = False
        self._unread: Iterator[Any] | None = None
        if gives_records:
            from .._values.outcomes import Cancelled, Fulfilled, Rejected

            self.shape, self._rejected, self._cancelled = Fulfilled, Rejected, Cancelled
        watches = collection.settled and collection.driver.limits.watches_for_outages
        self._first_failures = FirstFailures() if watches else None
        self._is_sized = isinstance(items, Sized)

    def look_ahead(self, feed: Feed) -> int:
        if feed.recipe.buffer is not None:
            return 0
        # Input that has no length is not in memory yet, so each item read ahead has its price.
        return 50_000 if self._is_sized else max(1000, 10 * feed.window)

    def describe(self, job: Job) -> str:
        return f"item {job.index}"

    def context_of(self, job: Job, signal: AbortSignal) -> MapTaskContext[Any]:
        return MapTaskContext(signal, job.attempt, job.key, job.id, job.index, job.args[0])

    def keeps(self, feed: Feed, job: Job) -> bool:
        has_failed = job.outcome == FAILED
        feed.failed += has_failed
        feed.cancelled += not has_failed
        if self._first_failures is not None:
            self._check_for_bug(feed, job, self._first_failures)
        if not self._fails_fast:
            job.value = (self._rejected if has_failed else self._cancelled)(
                job.index, job.args[0], job.value, job.attempts_made
            )
            return True
        if has_failed:
            self._fail(feed, job.value)
        elif feed.stopped is not None:
            feed.is_short = True
        else:
            self._fail(feed, PoolCancelledError(job.value))
        job.value = None
        return False

    def _check_for_bug(self, feed: Feed, job: Job, first: FirstFailures) -> None:
        has_success = feed.read > len(feed.live) + feed.failed + feed.cancelled
        if has_success or first.differ:
            self._first_failures = None
        elif (error := first.note(job)) is not None:
            self._first_failures = None
            feed.fail(error)

    def input_failed(self, feed: Feed, error: BaseException) -> None:
        self._fail(feed, error)

    def halt(self, feed: Feed, error: BaseException) -> None:
        feed.cancel_jobs(error, "soon")
        self._fail(feed, error)

    def _fail(self, feed: Feed, error: BaseException) -> None:
        feed.fail(error)
        if self._fails_fast:
            feed.abandon(error, "soon")

    def interrupted(self, feed: Feed, reason: object) -> None:
        if self._was_interrupted:
            return
        self._was_interrupted = True
        feed.cut_short(reason)
        if not self._fails_fast:
            feed.cancel_jobs(reason)
        elif feed.live or not self.has_read_all(feed):
            feed.is_short = True
            feed.abandon(reason)

    def has_read_all(self, feed: Feed) -> bool:
        sequence = self.sequence
        return feed.is_exhausted or (sequence is not None and feed.read >= len(sequence))

    def unread(self, feed: Feed) -> Iterator[Any]:
        """For a settled form that ended early, a record for each item that has had no job.

        Those are what was read for a batch, and if it was stopped, the rest of a sequence.
        """
        if self._fails_fast:
            return iter(())
        if self._unread is None:
            reason = feed.error if feed.stopped is None else feed.stopped[0]
            remaining = feed.left_over()
            if feed.stopped is not None and feed.error is None and self.sequence is not None:
                feed.is_exhausted = True
                rest = islice(enumerate(self.sequence), feed.items_read, None)
                remaining = chain(remaining, rest)
            self._unread = (self._cancelled(index, item, reason, 0) for index, item in remaining)
        return self._unread


async def run_map(collection: Collection) -> list[Any]:
    call = Call(asyncio.get_running_loop())
    rules, sink = ItemRules(collection, gives_records=collection.settled), ListSink(call.wake)
    call.outlet = feed = collection.open(call, rules, sink)
    try:
        feed.start()
        while not feed.is_over:
            await call.wait()
        if collection.settled:
            return _all_records(feed, results_of(feed, sink, rules.unread(feed)))
        feed.raise_ending()
        return results_of(feed, sink)
    finally:
        sink.take(0)  # an error refers to this frame, and need not keep the values
        if call.stop():
            await call.clean_up()


def _all_records(feed: Feed, records: list[Any]) -> list[Any]:
    """Return the records if none is missing, and otherwise raise an error that has them."""
    is_own = isinstance(
        feed.error, BreakerOpenError | SharedStoreError | EveryItemFails | PoolDeadlockError
    ) or (feed.journal is not None and feed.error is feed.journal.error)
    if feed.error is not None and not is_own:
        message = f"the input raised after {len(records)} items, whose records are in .results"
        feed.error = chained(PoolError(message), feed.error)
    try:
        feed.raise_ending()
    except PoolError as error:
        error.results = records
        raise
    return records


class Each(Consumable[T_co]):
    """The records of a `Pool.each` call. Read them with `async for`, once.

    If the loop may end early, put it inside `async with`. Leaving that block cancels the call's
    tasks, and waits up to `grace` for them.
    """

    __slots__ = ("_collection",)

    def __init__(self, collection: Collection) -> None:
        super().__init__(SingleUse())
        self._collection = collection

    def _open_outlet(self, call: Call) -> Source:
        rules = ItemRules(self._collection, gives_records=True)
        sink = QueueSink(in_input_order=False)
        feed = self._collection.open(call, rules, sink)
        return outlet_of(feed, sink, lambda: rules.unread(feed))
