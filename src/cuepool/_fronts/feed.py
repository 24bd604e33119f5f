"""The one feeder: reads a source into jobs, no further ahead than its window."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from .._engine.engine import Engine
from .._engine.group import Terms
from .._engine.isolation import snapshot
from .._engine.job import CANCELLED, FAILED, PRIORITY_STEP, QUEUED, Job, ranks
from .._engine.worker import Worker
from .._values import checks
from .._values.errors import without_first_frame
from .call import Call
from .ending import Ending
from .inputs import AsyncSource, SyncSource
from .sources import END, WAIT, Gap, Source

# How far a sequence is read beyond the window to find work for an idle slot.
_MOST_WAITING_FOR_KEYS = 50_000
_MOST_IN_BACKOFF_PER_SLOT = 4


class Recipe:
    """What to do with each item."""

    __slots__ = ("buffer", "cost", "fn", "key", "key_wants_index", "priority", "wants_ctx")

    fn: Callable[..., Any]
    wants_ctx: bool
    key: Callable[..., Any] | None
    key_wants_index: bool
    cost: Callable[[Any], Any] | None
    priority: Callable[[Any], Any] | None
    buffer: int | None


class Feed(Ending):
    """`open` counts the items that take up the window. A subclass lowers it as it lets them go."""

    __slots__ = (
        "_asked",
        "_is_inert",
        "_resting",
        "_woken",
        "buffer",
        "context",
        "dropped",
        "elastic",
        "failed",
        "key",
        "labelled",
        "line",
        "open",
        "read",
        "recipe",
        "started",
        "tracked",
        "weighed",
        "window",
    )

    express_outlasts_input = False

    def __init__(
        self, call: Call, engine: Engine, terms: Terms, recipe: Recipe, source: Source
    ) -> None:
        if engine.loop is not call.loop:
            engine.bind()
        if recipe.cost is not None:
            engine.need_pacer()
        Ending.__init__(self, call, engine, terms, source)
        self.recipe = recipe
        self.fn, self.key, self.buffer = recipe.fn, recipe.key, recipe.buffer
        self.window = recipe.buffer or engine.concurrency
        self.weighed = recipe.cost is not None or recipe.priority is not None
        self.labelled = self.weighed or self.key is not None
        self.direct = not (recipe.wants_ctx or self.watched) and self.runner is None
        self.context = snapshot()
        # The source and `key` run from whichever worker has just finished, but not in its context.
        self._reader_context = copy_context() if self.labelled or source.runs_user_code else None
        # Reading an item runs no code of the user's.
        self._is_inert = type(source) is SyncSource and self._reader_context is None
        self.read = self.open = 0
        self.failed = self.dropped = 0  # jobs that failed, and that were cancelled
        self.elastic = False  # it may read beyond the window for an idle slot
        self.tracked = False  # its records have contexts
        self.line: deque[Job] | None = None  # every open job in input order, if that matters
        self._asked = False  # the source is fetching an item, for which there was room
        self._resting = False  # until `wake`: the source has nothing yet, or the turn is over
        self.started = self._woken = False
        source.connect(self)

    def launch(self, worker: Worker, job: Job) -> Any:
        ctx = worker.new_context() if self.recipe.wants_ctx else None
        if ctx is self.runner is None:
            worker.begin()
            return self.fn(job.item)
        return self.invoke(worker, self.fn, (job.item,), ctx)

    def item_of(self, job: Job) -> Any:
        return job.item

    def describe(self, job: Job) -> str:
        return f"item {job.index}"

    def room(self) -> float:
        return self.window - self.open

    def fill_first(self) -> None:
        """The first jobs get their workers at once, as tasks of their own would."""
        self.started = True
        self.fill(False)
        if self.reading:
            self.engine.post_lookout()
        self.engine.crew.hire_for_burst()

    def fill(self, tell_crew: bool = True) -> None:
        """Read until the window is full."""
        if self.reading and not (self._filling or self._resting):
            self._filling = True
            try:
                if self._reader_context is None:
                    self._read()
                else:
                    self._reader_context.run(self._read)
            finally:
                self._filling = False
            crew = self.engine.crew
            if not crew.turn_ends and crew.ready and tell_crew:
                crew.open_turn()
            if not self.reading:
                self.proceed()
            elif not (self.express or self.engine.queued):
                self.try_express()

    def try_express(self) -> None:
        """Take the shortcut past the scheduler from now on, if it is open."""
        raise NotImplementedError

    def wake(self) -> None:
        self._woken = self._filling
        self._resting = False
        self.fill()

    def _read(self) -> None:
        engine = self.engine
        burst = 0
        while self.reading and self.stop_request is None:
            if self.open >= self.window and not (
                self._asked
                or (self.elastic and (self.queued or self.retrying) and self.may_read_ahead())
            ):
                break
            burst += 1
            if burst > 32 and self._rest_if_late():
                break
            try:
                item = self.source.pull()
            except BaseException as error:
                self.input_raised(error)
                break
            self._asked = item is WAIT
            if type(item) is Gap:
                if not self._take_gap(item):
                    break
            elif not self._take_item(item, WAIT) and self._rest_if_late():
                break
        if self.weighed:
            engine.dispatch()

    def _take_item(self, item: Any, key: Any) -> bool:
        """Submit a job for `item`, and say whether it was taken in.

        `key` is its key, a gap with the error that `key` raised, or `WAIT` if that is yet to run.
        """
        if self.abandoned:
            return False
        job = Job()
        job.group = self
        job.item = item
        job.context = self.context
        job.rank = next(ranks)
        job.key = None
        job.state = QUEUED  # `key` may make the reader look at it
        job.index = self.read
        self.read += 1
        self.open += 1
        self.live[job] = None
        if self.line is not None:
            self.line.append(job)
        if self.tracked:
            job.record = self.call.record
        cost = None
        if self.labelled and self.reading:
            try:
                cost = self._label(job, key)
            except BaseException as error:
                self.engine.reject(job, without_first_frame(error))
                if isinstance(error, KeyboardInterrupt | SystemExit):
                    raise
                return False
        if self.reading:
            # With priorities, all that fits the window competes for the free slots.
            self.engine.submit(job, cost, not self.weighed)
        else:
            # The call was stopped as the item was read, which the input has given up all the same.
            self.engine.turn_down(job, CANCELLED, self.stopped and self.stopped[0])
        return job.state < FAILED

    def _take_gap(self, gap: Gap) -> bool:
        """Returns whether to pull again."""
        if gap is WAIT:
            woken, self._woken = self._woken, False
            # An earlier stage may well have a result by the next pull. An async input will not.
            self._resting = not woken and type(self.source) is AsyncSource
            return woken
        if gap is END:
            self.reading, self.exhausted = False, True
            if not self.express_outlasts_input:
                self.express = False
            return False
        self.hold_place(gap)
        return True

    def _label(self, job: Job, key: Any) -> dict[str, float] | None:
        """Give the job its key and its priority, and return its cost."""
        recipe = self.recipe
        if type(key) is not Gap:
            job.key = key
        elif key is not WAIT:
            raise key.take_error()
        elif self.key is not None:
            if recipe.key_wants_index:
                job.key = self.key(job.item, index=job.index)
            else:
                job.key = self.key(job.item)
        if recipe.priority is not None:
            priority = checks.integer("the result of priority", recipe.priority(job.item))
            job.rank -= priority * PRIORITY_STEP
        return None if recipe.cost is None else checks.cost(recipe.cost(job.item))

    def may_read_ahead(self) -> bool:
        engine = self.engine
        if self.weighed:
            engine.dispatch()
        if not engine.has_idle_slot:
            engine.hungry[self] = None
            return False
        # With a slot idle, whatever is queued is waiting for its key.
        exempt = min(self.queued, _MOST_WAITING_FOR_KEYS)
        exempt += min(self.retrying, _MOST_IN_BACKOFF_PER_SLOT * engine.concurrency)
        return self.open - exempt < self.window

    def _rest_if_late(self) -> bool:
        if self.engine.crew.is_over():
            self._resting = True
            self.engine.loop.call_soon(self.wake)
        return self._resting

    def hold_place(self, gap: Gap) -> None:
        """Take in a record error from an earlier stage."""
        raise NotImplementedError
