"""The source behind `batch=`: it reads single items, and gives the feed a list of them at a time.

All that is decided for each item is decided here: its key, its cost, and what the journal knows.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from contextvars import Context
from math import inf
from typing import TYPE_CHECKING, Any

from .._jobs.job import Job
from .._values import checks
from .._values.batch import Batch, weight_of
from .._values.context import RecordContext
from .._values.errors import FatalError, without_first_frame
from .._values.signal import AbortSignal
from .batching import OpenBatch, OpenBatches
from .call import Call
from .feed import Feed
from .inputs import SyncSource
from .rules import Recipe
from .sources import END, WAIT, Gap, Source

if TYPE_CHECKING:
    from .journaling import Journaling

_ITEMS_PER_LOOK_AT_CLOCK = 16
_LEAST_HELD_BACK = 1000


class Rows(OpenBatch):
    """The items of one batch, from their reading to their outcomes. `values` are the items."""

    __slots__ = (
        "cost",
        "cost_limits",
        "error",
        "indexes",
        "jobs",
        "outputs",
        "priority",
        "stored",
    )

    def __init__(self, key: Hashable = None) -> None:
        super().__init__(key)
        self.indexes: Any = []  # their places in the input: a list, or a range
        self.cost: dict[str, float] = {}
        self.cost_limits: dict[str, float] = {}
        self.priority: int | None = None
        self.jobs: list[Job] = []  # by which a journal knows the items. They are never submitted.
        self.stored: list[Any] = []  # their results, if these are items to replay
        self.error: Gap | None = None  # of a single item that must not run
        self.outputs: Sequence[Any] = ()  # what the caller gets for each item


class RowSource(Source):
    """`feed` and `journal` are set before the first pull."""

    feed: Feed

    def __init__(self, call: Call, upstream: Source, recipe: Recipe, limits: Batch) -> None:
        self._call = call
        self._upstream = upstream
        self._recipe = recipe
        self._limits = limits
        self._open = OpenBatches(call.loop, limits, Rows, self._emit, self.wake)
        self._to_replay = Rows()
        self._ready: deque[Rows | Gap] = deque()
        self._error: BaseException | None = None  # the input's, which follows what is ready
        self._signal = AbortSignal()
        self._no_context = Context()
        self.journal: Journaling | None = None
        self.read = 0  # items
        self.latest = Rows()  # those of the last pull
        self.in_feed: dict[int, Rows] = {}  # by the index of their job
        per_item = (recipe.key, recipe.cost, recipe.priority, recipe.journal, limits.weight)
        is_plain = all(option is None for option in per_item)
        self._is_inert = is_plain and type(upstream) is SyncSource and not upstream.runs_user_code

    def connect(self, reader: Any) -> None:
        self._upstream.connect(self)

    def wake(self) -> None:
        self.feed.wake()

    def room(self) -> float:
        return self._open.room() + self._open.size * max(self.feed.room() - 1, 0)

    def close(self, reason: object) -> None:
        self._open.stop_timers()
        self.latest = Rows()  # its results need not wait for the collector
        self._upstream.close(reason)

    def dry_up(self) -> None:
        self._upstream.dry_up()

    def left_over(self) -> Iterator[tuple[int, Any]]:
        """The index and item of each that was read, and that the feed stopped too soon to take."""
        for rows in (*self._ready, self._to_replay, *self._open.by_key.values()):
            if isinstance(rows, Rows):
                yield from zip(rows.indexes, rows.values, strict=True)

    def pull(self) -> Any:
        if not self._ready and self._error is None:
            if self._is_inert and not self.feed.rules.tracks_records:
                self._slice()
            else:
                self._fill()
        if not self._ready:
            if self._error is None:
                return WAIT
            try:
                raise self._error
            finally:
                self._error = None
        rows = self._ready.popleft()
        if isinstance(rows, Gap):
            return rows
        self.latest = self.in_feed[self.feed.read] = rows
        if not rows.values:  # it stands for an earlier stage's error
            gap, rows.error = rows.error, None
            self._call.record = rows.members[0] if rows.members else None
            return gap
        items = rows.values[:]  # the function may change its list
        if rows.members:
            self._call.record = RecordContext(items, self._signal, tuple(rows.members))
        return items

    def _slice(self) -> None:
        """Take a whole batch from a list, with no work for each item."""
        assert type(self._upstream) is SyncSource
        rows = Rows()
        rows.values += self._upstream.pull_many(self._open.size)
        rows.indexes = range(self.read, self.read + len(rows.values))
        self.read += len(rows.values)
        self._ready.append(rows if rows.values else END)

    def _fill(self) -> None:
        """Read until a batch is ready, or the input has nothing for now."""
        call, is_ordered = self._call, self.feed.sink.in_input_order
        while not self._ready:
            try:
                item = self._upstream.pull()
            except Exception as error:
                if isinstance(error, FatalError):
                    raise
                self._error = error
                self._close_all()
                return
            if item is WAIT:
                self._emit_replays()
                return
            if item is END:
                self._close_all()
                self._ready.append(END)
                return
            self.read += 1
            if type(item) is Gap:
                self._pass_on(item)
            else:
                self._take(item, self.read - 1)
            if self.feed.is_stopping:  # by the user's code, or by the journal
                return
            if is_ordered and self._open.by_key:
                self._close_overtaken()
            if not (self.read % _ITEMS_PER_LOOK_AT_CLOCK or self._ready) and call.slice.is_over():
                call.loop.call_soon(self.wake)
                return

    def _take(self, item: Any, index: int) -> None:
        recipe, journal, open = self._recipe, self.journal, self._open
        job = key = cost = priority = None
        record = self._call.record if self.feed.rules.tracks_records else None
        try:
            if journal is not None:
                job = Job(self.feed, recipe.fn, (item,), False, self._no_context, index)
                job.record = record
                stored = journal.look_up(job, record if recipe.wants_ctx else None)
                if stored is not None:
                    self._replay(item, index, record, stored[0])
                    return
            if recipe.key is not None:
                given = {"index": index} if recipe.key_wants_index else {}
                key = checks.key(recipe.key(item, **given))
            if journal is not None and job is not None:
                job.key = key
                journal.admit(job)
            if recipe.priority is not None:
                priority = checks.integer("the result of priority", recipe.priority(item))
            weight = weight_of(item, self._limits)
            if recipe.cost is not None:
                cost = checks.cost(recipe.cost(item))
                cost_limits = self._make_room_for(cost, key)
        except (Exception, asyncio.CancelledError) as error:
            rows = self._alone(key)
            rows.error = Gap(without_first_frame(error))
            _append(rows, item, index, record, job)
            return
        # One bad item fails its whole batch, and must not fail the others a second time.
        is_alone = job is not None and job.options.failed_before is not None
        rows = self._alone(key) if is_alone else open.with_room(key, weight)
        _append(rows, item, index, record, job)
        if priority is not None and (rows.priority is None or priority > rows.priority):
            rows.priority = priority
        if cost is not None:
            rows.cost_limits = cost_limits
            for unit, amount in cost.items():
                rows.cost[unit] = rows.cost.get(unit, 0) + amount
        if not is_alone and open.is_full(rows):
            open.close(key)

    def _make_room_for(self, cost: dict[str, float], key: Hashable) -> dict[str, float]:
        """Close the key's batch if it could never start with this cost too. Gives the limits."""
        rows = self._open.by_key.get(key)
        if rows is None:
            return self.feed.driver.limits.most_cost(key, self.feed.driver.clock.now())
        limits = rows.cost_limits
        # An item that names other units is refused by the rates, or not, as it would be alone.
        if cost.keys() != rows.cost.keys() or any(
            rows.cost[unit] + amount > limits.get(unit, inf) for unit, amount in cost.items()
        ):
            self._open.close(key)
        return limits

    def _alone(self, key: Hashable) -> Rows:
        """A batch that is ready at once, though after the earlier items of its key."""
        if key is not None:
            self._open.close(key)
        rows = Rows(key)
        self._emit(rows)
        return rows

    def _replay(self, item: Any, index: int, record: RecordContext | None, value: Any) -> None:
        rows = self._to_replay
        _append(rows, item, index, record, None)
        rows.stored.append(value)
        if record is not None:
            record.replayed = True
        if len(rows.values) == self._open.size:
            self._emit_replays()

    def _pass_on(self, gap: Gap) -> None:
        """An earlier stage's error keeps its place among the items."""
        record = self._call.record
        if self._recipe.key is not None and not self.feed.rules.handles_errors:
            self._close_all()  # the feed reads nothing after it
        rows = self._alone(None)
        rows.error = gap
        rows.indexes.append(self.read - 1)
        if self.feed.rules.tracks_records:
            rows.members.append(record)

    def _close_overtaken(self) -> None:
        """Results wait for every earlier item, so a batch that fills slowly must not stay open."""
        open = self._open
        key, oldest = next(iter(open.by_key.items()))
        if self.read - oldest.indexes[0] > _LEAST_HELD_BACK + 2 * open.size * len(open.by_key):
            open.close(key)

    def _close_all(self) -> None:
        self._emit_replays()
        self._open.close_all()

    def _emit(self, rows: Rows) -> None:
        self._emit_replays()
        self._ready.append(rows)

    def _emit_replays(self) -> None:
        if self._to_replay.values:
            self._ready.append(self._to_replay)
            self._to_replay = Rows()


def _append(
    rows: Rows, item: Any, index: int, record: RecordContext | None, job: Job | None
) -> None:
    rows.values.append(item)
    rows.indexes.append(index)
    if record is not None:
        rows.members.append(record)
    if job is not None:
        rows.jobs.append(job)
