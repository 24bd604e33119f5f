"""`batch=`: a feed whose jobs are batches, and whose outcomes are spread over their items.

    input -> RowSource -> BatchFeed -> sink -> `in_input_order` or RowOutlet

The feed, the scheduler and the gates see only batches. The sink gets the `Rows` of each.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat, takewhile
from typing import TYPE_CHECKING, Any

from .._driver.driver import Driver
from .._jobs.job import CANCELLED, FAILED, SUCCEEDED, Job, Terms
from .._values.batch import BatchFunction, results_for
from .._values.context import MapTaskContext, RecordContext
from .._values.errors import PoolError
from .._values.signal import AbortSignal
from .call import Call
from .feed import Feed
from .outlet import Outlet
from .rows import Rows, RowSource
from .rules import Recipe, Rules
from .sinks import QueueSink, Sink
from .sources import NOTHING, Gap, Source

if TYPE_CHECKING:
    from .journaling import Journaling


class BatchFeed(Feed):
    __slots__ = ("_items_done", "_rows")

    def __init__(
        self,
        call: Call,
        driver: Driver,
        terms: Terms,
        recipe: Recipe,
        source: Source,
        rules: Rules[Feed],
        sink: Sink,
    ) -> None:
        assert recipe.batch is not None
        self._rows = rows = RowSource(call, source, recipe, recipe.batch)
        self._items_done = 0
        rows.feed = self
        # The feed asks these about a batch as soon as it has pulled it.
        of_batches = recipe._replace(
            fn=BatchFunction(recipe.fn),
            key=recipe.key and (lambda _: rows.latest.key),
            key_wants_index=False,
            cost=recipe.cost and (lambda _: rows.latest.cost),
            priority=lambda _: _admitted(rows.latest).priority or 0,
            journal=None,
        )
        super().__init__(call, driver, terms, of_batches, rows, rules, sink)
        self.work = _BatchWork(rules, rows)  # type: ignore[assignment]
        if recipe.journal is not None:
            from . import journaling

            rows.journal = journaling.Journaling(self, recipe.journal, recipe.fn, rules.sequence)
            self.journal = _BatchJournal(rows.journal, rows)  # type: ignore[assignment]

    @property
    def items_read(self) -> int:
        return self._rows.read

    @property
    def items_done(self) -> int:
        return self._items_done

    def left_over(self) -> Iterator[tuple[int, Any]]:
        return self._rows.left_over()

    def settled(self, job: Job) -> None:
        count, failed = len(self._rows.in_feed[job.index].values), self.failed
        super().settled(job)
        # The feed counts jobs, and the progress bar adds this to make it items.
        self.call.failed += (self.failed - failed) * (count - 1)

    def deliver(self, job: Job) -> None:
        rows = self._rows.in_feed.pop(job.index)
        if not self.is_abandoned:
            rows.outputs = self._outputs(job, rows)
            rows.values, rows.jobs, rows.stored = [], [], []
            self._items_done += 0 if job.outcome == CANCELLED else len(rows.outputs)
        job.value = rows
        super().deliver(job)

    def _outputs(self, job: Job, rows: Rows) -> Sequence[Any]:
        """For each item, what the feed has made of the outcome of the whole batch."""
        value, items = job.value, rows.values
        if not items:
            return [value]  # an earlier stage's error
        if self.rules.shape is not None:
            if job.outcome == SUCCEEDED:
                fields = value.value, repeat(value.replayed), repeat(value.attempts)
            else:
                fields = repeat(value.reason), repeat(value.attempts)  # type: ignore[assignment]
            return list(map(type(value), rows.indexes, items, *fields))
        if job.outcome == SUCCEEDED:
            if type(value) is list and len(value) == len(items):
                return value
            try:
                return results_for(len(items), value)  # it comes from `on_fail`
            except Exception as error:
                value = Gap(error, items, job.attempt)
        if value is NOTHING:
            return [NOTHING] * len(items)
        reason = value.take_error()
        return [Gap(reason, item, value.attempt) for item in items]


def _admitted(rows: Rows) -> Rows:
    """Raise the error of an item that must not run, for the feed to reject its job with."""
    if rows.error is not None:
        raise rows.error.take_error()
    return rows


class _BatchWork:
    """The rules of a feed, except that a job is known by the place of its first item."""

    def __init__(self, rules: Rules[Feed], source: RowSource) -> None:
        self._rules = rules
        self._in_feed = source.in_feed

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rules, name)

    def describe(self, job: Job) -> str:
        rows = self._in_feed.get(job.index)
        if rows is None:
            return f"batch {job.index}"
        first, count = rows.indexes[0], len(rows.indexes)
        return f"item {first}" if count == 1 else f"the batch of {count} from item {first}"

    def context_of(self, job: Job, signal: AbortSignal) -> Any:
        ctx = self._rules.context_of(job, signal)
        if isinstance(ctx, MapTaskContext) and job.index in self._in_feed:
            ctx.index = self._in_feed[job.index].indexes[0]
        return ctx


class _BatchJournal:
    """What a feed asks about a batch, answered from a journal that knows only its items."""

    def __init__(self, journal: Journaling, source: RowSource) -> None:
        self._journal = journal
        self._in_feed = source.in_feed

    def __getattr__(self, name: str) -> Any:
        return getattr(self._journal, name)

    def look_up(self, job: Job, context: RecordContext | None) -> tuple[Any] | None:
        stored = self._in_feed[job.index].stored
        return (stored,) if stored else None

    def admit(self, job: Job) -> None:
        rows = self._in_feed[job.index]
        if len(rows.jobs) == 1 and (failure := rows.jobs[0].options.failed_before):
            job.options.failed_before = failure

    def store(self, job: Job, outcome: int, value: Any) -> PoolError | None:
        rows = self._in_feed.get(job.index) or Rows()  # `on_fail` may answer after a cancel
        jobs, rows.jobs = rows.jobs, []
        if outcome == SUCCEEDED and jobs and len(value) != len(jobs):
            outcome, value = FAILED, PoolError("on_fail has retried with another number of items")
        values = value if outcome == SUCCEEDED and jobs else [value] * len(jobs)
        for of_item, part in zip(jobs, values, strict=True):
            if (error := self._journal.store(of_item, outcome, part)) is not None:
                return error
        return None


class RowOutlet(Outlet):
    """Gives one item's output at a time. A batch's place is free once its first is taken."""

    __slots__ = ("_due", "_early", "_is_ordered", "_next_index")

    def __init__(
        self, feed: Feed, sink: QueueSink, afterwards: Callable[[], Iterator[Any]] = ().__iter__
    ) -> None:
        super().__init__(feed, sink, afterwards)
        self._is_ordered = sink.in_input_order
        self._due: deque[tuple[Any, RecordContext | None]] = deque()
        self._early: dict[int, tuple[Any, RecordContext | None]] = {}  # behind an earlier item
        self._next_index = 0

    def pull(self) -> Any:
        while True:
            while self._due:
                output, record = self._due.popleft()
                if record is not None:
                    self.feed.call.record = record
                if output is not NOTHING:
                    return output
            rows = super().pull()
            if type(rows) is not Rows:
                return rows
            self._take(rows)

    def preview(self) -> Iterator[Any]:
        return takewhile(lambda it: type(it) is not Gap, (output for output, _ in self._due))

    def close(self, reason: object) -> None:
        self._due.clear()
        self._early.clear()
        super().close(reason)

    def _take(self, rows: Rows) -> None:
        records: Any = rows.members or repeat(None)
        outputs = zip(rows.outputs, records, strict=False)
        if not self._is_ordered or type(rows.indexes) is range:
            self._due += outputs
            return
        early = self._early
        early.update(zip(rows.indexes, outputs, strict=True))
        while self._next_index in early:
            self._due.append(early.pop(self._next_index))
            self._next_index += 1


def in_input_order(batches: list[Rows], records: list[Any]) -> list[Any]:
    """The outputs of all their items, and among them these records of items that had no batch."""
    outputs: list[Any] = []
    for rows in batches:
        outputs += rows.outputs
    outputs += records
    if batches and type(batches[0].indexes) is range:  # then they all are, and in order
        return outputs
    indexes = list(chain.from_iterable(rows.indexes for rows in batches))
    indexes += [record.index for record in records]
    return [outputs[place] for place in sorted(range(len(indexes)), key=indexes.__getitem__)]
