"""The one feeder: reads a source into jobs, no further ahead than its window."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from typing import Any, NamedTuple

from .._engine.group import Group, Terms
from .._engine.interruption import Delivery
from .._engine.isolation import snapshot
from .._engine.job import FAILED, PRIORITY_STEP, Job
from .._engine.scheduler import Engine
from .._engine.worker import Worker
from .._values import checks
from .._values.errors import PoolCancelledError, raisable
from .._values.signal import listen, unlisten
from .call import Call
from .sources import END, WAIT, Gap, Source

# How far a sequence is read beyond the window to find work for an idle slot.
_MOST_WAITING_FOR_KEYS = 50_000
_MOST_IN_BACKOFF_PER_SLOT = 4


class Recipe(NamedTuple):
    """What to do with each item."""

    fn: Callable[..., Any]
    wants_ctx: bool
    key: Callable[..., Any] | None
    key_wants_index: bool
    cost: Callable[[Any], Any] | None
    priority: Callable[[Any], Any] | None
    buffer: int | None


class Feed(Group):
    """`open` counts the items that take up the window. A subclass lowers it as it lets them go.

    A feed ends in up to three ways at once. `error` is raised in the end. `stopped` says that a
    cancel or `clear_queue` ended the reading. `abandoned` says that nobody waits for its jobs.
    """

    __slots__ = (
        "_abandon",
        "_filling",
        "_reader_context",
        "_resting",
        "_source_closed",
        "_woken",
        "abandoned",
        "buffer",
        "call",
        "cancelled",
        "closed",
        "context",
        "elastic",
        "error",
        "exhausted",
        "fail_fast",
        "failed",
        "key",
        "line",
        "lost",
        "open",
        "read",
        "reading",
        "recipe",
        "source",
        "stopped",
        "tracked",
        "weighed",
    )

    def __init__(
        self, call: Call, engine: Engine, terms: Terms, recipe: Recipe, source: Source
    ) -> None:
        engine.bind()
        super().__init__(engine, terms)
        self.call = call
        self.recipe = recipe
        self.source = source
        self.fn, self.key, self.buffer = recipe.fn, recipe.key, recipe.buffer
        self.weighed = recipe.cost is not None or recipe.priority is not None
        self.context = snapshot()
        # The source and `key` run from whichever worker has just finished, but not in its context.
        self._reader_context = copy_context()
        self.read = self.open = self.failed = 0
        self.reading = True
        self.exhausted = self.abandoned = self.lost = self.elastic = self.tracked = False
        self.fail_fast = self.cancelled = self.closed = False
        self._filling = self._woken = self._resting = self._source_closed = False
        self.line: deque[Job] | None = None  # every open job in input order, if that matters
        self.error: BaseException | None = None
        self.stopped: tuple[object] | None = None
        self._abandon: tuple[object, Delivery] | None = None
        if recipe.cost is not None:
            engine.need_pacer()
        self.plain = not (
            recipe.wants_ctx
            or self.timeout is not None
            or self.runner
            or engine.audience
            or engine.pacer
        )
        source.connect(self)

    def start(self) -> None:
        self.call.groups.append(self)
        self.call.busy.add(self)
        self.engine.feeds[self] = None
        if self.signal is not None:
            listen(self.signal, self.request_stop)

    def launch(self, worker: Worker, job: Job) -> Any:
        ctx = worker.new_context() if self.recipe.wants_ctx else None
        return self.invoke(worker, self.fn, (job.item,), ctx)

    def item_of(self, job: Job) -> Any:
        return job.item

    def describe(self, job: Job) -> str:
        return f"item {job.index}"

    # Reading

    @property
    def window(self) -> int:
        return self.buffer or self.engine.concurrency

    def room(self) -> float:
        return self.window - self.open

    def fill(self) -> None:
        if self._filling:
            self._woken = True
        elif self.reading and not self._resting:
            self._filling = True
            try:
                self._reader_context.run(self._read)
            finally:
                self._filling = False
            if not self.reading:
                self.proceed()

    wake = fill

    def _read(self) -> None:
        engine = self.engine
        burst = 0
        while self.reading and self.stop_request is None:
            if self.open >= (self.buffer or engine.concurrency) and not (
                self.elastic and (self.queued or self.retrying) and self.may_read_ahead()
            ):
                break
            burst += 1
            if not burst & 31 and self._rest_if_late():
                break
            try:
                item = self.source.pull()
            except BaseException as error:
                self.input_raised(error)
                break
            if type(item) is Gap:
                if item is END:
                    self.reading = self.relays = False
                    self.exhausted = True
                elif item is not WAIT:
                    self.hold_place(item)
                elif self._woken:
                    self._woken = False
                else:
                    break
                continue
            if not self.reading:
                break
            job = Job(self, item, self.context)
            job.index = self.read
            self.read += 1
            self.open += 1
            self.live[job] = None
            if self.line is not None:
                self.line.append(job)
            if self.tracked:
                job.record = self.call.record
            if self.key is None and not self.weighed:
                engine.submit(job)
            elif not self._submit_labelled(job) and self._rest_if_late():
                break
        if self.weighed:
            engine.dispatch()
        if engine.lookout is None and self.reading:
            engine.post_lookout()

    def read_one(self) -> Any:
        """The next item of a plain iterable, outside the window's count, or `END`."""
        self._filling = True
        try:
            item = self._reader_context.run(self.source.pull)
        except BaseException as error:
            self.input_raised(error)
            return END
        finally:
            self._filling = False
        if item is END:
            self.reading = self.relays = False
            self.exhausted = True
        return item if self.reading else END

    def _submit_labelled(self, job: Job) -> bool:
        recipe = self.recipe
        item = job.item
        try:
            if self.key is not None:
                wants_index = recipe.key_wants_index
                job.key = self.key(item, index=job.index) if wants_index else self.key(item)
            if self.weighed:
                if recipe.cost is not None:
                    job.bill = checks.cost(recipe.cost(item))
                if recipe.priority is not None:
                    priority = checks.integer("the result of priority", recipe.priority(item))
                    job.rank -= priority * PRIORITY_STEP
        except BaseException as error:
            self.engine.reject(job, error)
            if isinstance(error, KeyboardInterrupt | SystemExit):
                raise
            return False
        # With priorities, all that fits the window competes for the free slots.
        self.engine.submit(job, start=recipe.priority is None)
        return job.state != FAILED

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
            self.engine.loop.call_soon(self._read_on)
        return self._resting

    def _read_on(self) -> None:
        self._resting = False
        self.fill()

    def hold_place(self, gap: Gap) -> None:
        """Take in a record error from an earlier stage."""
        raise NotImplementedError

    # Ending. These only take note; `proceed` acts.

    @property
    def delays_drain(self) -> bool:
        return False

    @property
    def has_read_all(self) -> bool:
        return self.exhausted

    def input_raised(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt | SystemExit):
            self.fail(PoolCancelledError(error))
            self.engine.loop.call_soon(self.proceed)
            raise error
        self.fail(raisable(error))

    def fail(self, error: BaseException) -> None:
        self.reading = self.relays = False
        if self.error is None and not self.abandoned:
            self.error = error
        if self.fail_fast:
            self.abandon(error, "soon")

    def job_failed(self, job: Job) -> None:
        """For a fail-fast collection, a job did not succeed."""
        if job.state == FAILED:
            self.fail(job.value)
        elif self.stopped is not None:
            self.lost = True
        else:
            self.fail(PoolCancelledError(job.value))
        job.value = None

    def abandon(self, reason: object, delivery: Delivery = "now") -> None:
        self.reading = self.relays = False
        if not self.abandoned:
            self.abandoned = True
            self._abandon = (reason, delivery)

    def cut_short(self, reason: object) -> None:
        self.reading = self.relays = False
        if self.stopped is None:
            self.stopped = (reason,)

    def interrupted(self, reason: object) -> None:
        """The pool's `cancel`, a signal, or the caller's cancellation."""
        if self.cancelled:
            return
        self.cancelled = True
        self.cut_short(reason)
        if not self.fail_fast:
            self._abandon = (reason, "now")
        elif self.live or not self.has_read_all:
            self.lost = True
            self.abandon(reason)

    def stop(self, reason: object) -> None:
        self.interrupted(reason)
        self.proceed()

    def close(self, reason: object) -> None:
        if not self.closed:
            self.closed = True
            self.abandon(reason)
            self.error = None
            if self.signal is not None:
                unlisten(self.signal, self.request_stop)
            engine = self.engine
            engine.feeds.pop(self, None)
            engine.hungry.pop(self, None)
            engine.advance(self)

    def wind_up(self) -> None:
        """Act on the end of reading: cancel what is to be cancelled, and close the source."""
        if self._filling:
            return
        reason = None
        if self._abandon is not None:
            (reason, delivery), self._abandon = self._abandon, None
            if self.live:
                self.engine.cancel(list(self.live), reason, delivery)
        if not self._source_closed and (self.closed or not self.exhausted):
            self._source_closed = True
            self._reader_context.run(self.source.close, reason)
        if not self.live:
            self.call.release(self)

    @property
    def is_over(self) -> bool:
        return self.abandoned or not (self.reading or self.live)

    def raise_ending(self) -> None:
        """Raise what a feed that is over ends with, if anything."""
        if self.error is not None:
            try:
                raise self.error
            finally:
                self.error = None
        if self.stopped is not None and (self.lost or not self.has_read_all):
            raise PoolCancelledError(self.stopped[0])
