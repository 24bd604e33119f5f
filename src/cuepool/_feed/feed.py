"""The one feed: reads a source into jobs, no further ahead than its window, for a sink.

    READING -> FINISHING -> ABANDONED -> CLOSED

It is FINISHING once the input has ended, failed or been cut short; its jobs go on. It is ABANDONED
when nobody wants their outcomes any more, and CLOSED when its caller has left. It may skip states,
and never goes back. The methods that change the state only take note, as they are often called in
the middle of a step, and `proceed` acts on it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import copy_context
from functools import partial
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Final, NamedTuple, TypeAlias

from .._driver.driver import Driver, closed_error
from .._driver.reuse import snapshot
from .._driver.submitter import Submitter, log_unseen_error
from .._jobs.job import (
    CANCELLED,
    FAILED,
    SUCCEEDED,
    UNDECIDED,
    Delivery,
    Job,
    Labels,
    Terms,
    Work,
    next_serial,
)
from .._values import checks
from .._values.errors import PoolCancelledError, origin_of, uncancelling, without_first_frame
from .._values.signal import listen, unlisten
from .call import Call
from .inputs import AsyncSource, SyncSource
from .sinks import ListSink, Sink
from .sources import END, WAIT, Gap, Source

if TYPE_CHECKING:
    from .._journal.journal import Journal
    from .._scheduler.bounds import Bounds
    from .._values.batch import Batch
    from .journaling import Journaling

READING: Final = 0
FINISHING: Final = 1
ABANDONED: Final = 2
CLOSED: Final = 3

# What the reader is doing, while the feed is READING.
_IDLE: Final = 0
_BUSY: Final = 1  # inside `_read`, which the source or `key` must not enter again
_WOKEN: Final = 2  # the same, and the source has had news meanwhile
_ASLEEP: Final = 3  # until `wake`: the source has nothing yet, or the loop needs its turn

_READS_BEFORE_LOOKING_AT_CLOCK: Final = 32
_MOST_IN_BACKOFF_PER_SLOT: Final = 4


Entry: TypeAlias = tuple[Any, Any]  # an item, and its key or a `Gap` with the error of `key`


class Recipe(NamedTuple):
    """What to do with each item."""

    fn: Callable[..., Any]
    wants_ctx: bool
    key: Callable[..., Any] | None
    key_wants_index: bool
    cost: Callable[[Any], Any] | None
    priority: Callable[[Any], Any] | None
    buffer: int | None  # the window; None follows the pool's concurrency
    journal: Journal | None
    batch: Batch | None  # if so, `fn` takes a list, and the feed is a `BatchFeed`


class Rules(Work):
    """What differs between a collection and a stage of a stream. One object serves one feed."""

    most_calls: int | None = None  # at once, if that is not up to the pool alone
    sequence: Sequence[Any] | None = None  # the whole input, if it can be read again
    tracks_records = False  # each job carries its record's context
    handles_errors = False  # a later stage may deal with a record error
    stop_halts_call = False  # a requested stop drops even the results that are waiting
    shape: Callable[..., Any] | None = None  # a success, from the fields of `Fulfilled`

    def item_of(self, job: Job) -> Any:
        return job.args[0]

    def look_ahead(self, feed: Feed) -> int:
        """How many items that wait for their key may be read beyond the window."""
        return 0

    def keeps(self, feed: Feed, job: Job) -> bool:
        """Deal with a job that did not succeed. True if its `value` now goes to the sink."""
        raise NotImplementedError

    def interrupted(self, feed: Feed, reason: object) -> None:
        """The pool's `cancel`, a signal, or the caller's cancellation."""
        raise NotImplementedError

    def input_failed(self, feed: Feed, error: BaseException) -> None:
        feed.fail(error)

    def halt(self, feed: Feed, error: BaseException) -> None:
        """End with `error` and cancel the jobs, whatever the call does about their failures."""
        raise NotImplementedError

    def take_record_error(self, feed: Feed, gap: Gap) -> None:
        """An earlier stage has sent an error in place of an item."""
        raise NotImplementedError

    def bars(self, job: Job) -> bool:
        """Whether a job must not start after all. Asked only once `may_turn_away` is set."""
        return False

    def has_read_all(self, feed: Feed) -> bool:
        return feed.is_exhausted

    def cancelling(self, feed: Feed, reason: object) -> None:
        """The feed is about to cancel its jobs."""

    def left(self, feed: Feed) -> None:
        """The feed is closed, and its last job has an outcome."""


class Feed(Submitter):
    __slots__ = (
        "_cancels_due",
        "_context",
        "_errors_shown",
        "_events",
        "_fn",
        "_has_labels",
        "_is_inert",
        "_is_nested",
        "_is_source_closed",
        "_key",
        "_last_key",
        "_line",
        "_list",
        "_may_refill",
        "_may_wait",
        "_owed",
        "_reader",
        "_reader_context",
        "_scheduler",
        "_seeks_tenants",
        "_shape",
        "_spares",
        "_wants_ctx",
        "_workers",
        "call",
        "cancelled",
        "capture",
        "error",
        "failed",
        "is_exhausted",
        "is_short",
        "journal",
        "open",
        "read",
        "recipe",
        "rules",
        "sink",
        "source",
        "state",
        "stopped",
        "undecided",
        "window",
    )

    reads_input = True

    def __init__(
        self,
        call: Call,
        driver: Driver,
        terms: Terms,
        recipe: Recipe,
        source: Source,
        rules: Rules,
        sink: Sink,
    ) -> None:
        driver.bind()
        if driver.is_closed:
            raise closed_error()
        super().__init__(driver, terms, rules)
        self.call, self.recipe, self.rules = call, recipe, rules
        self.source, self.sink = source, sink
        self.state: int = READING
        self.read = 0  # items taken from the source
        self.open = 0  # those that take up the window
        self.failed = self.cancelled = 0  # jobs
        self.capture: object = None  # its function, as an executor has pickled it
        self.undecided = 0  # jobs that have ended, and that the rules have yet to `deliver`

        # Why it ends.
        self.is_exhausted = False  # the input has ended
        self.error: BaseException | None = None  # to be raised in the end
        self.stopped: tuple[object] | None = None  # the reason of a cancel or of `clear_queue`
        self.is_short = False  # that stop took a job with it

        self._fn, self._wants_ctx, self._key = recipe.fn, recipe.wants_ctx, recipe.key
        self._shape = rules.shape
        self._scheduler, self._events, self._workers = (
            driver.scheduler,
            driver.events,
            driver.workers,
        )
        self.size_window()
        self._context = snapshot()
        self._has_labels = recipe.cost is not None or recipe.priority is not None
        # The source and `key` run from whichever worker has just finished, but not in its context.
        runs_user_code = source.runs_user_code or recipe.key is not None or self._has_labels
        self.journal: Journaling | None = None
        if recipe.journal is not None:
            from . import journaling

            self.journal = journaling.Journaling(self, recipe.journal, recipe.fn, rules.sequence)
            runs_user_code = True
        self._reader_context = copy_context() if runs_user_code else None
        self._is_inert = type(source) is SyncSource and not runs_user_code  # a list, say
        self._last_key: Hashable = None
        self._reader: int = _IDLE
        # Items to read whatever the window: for probes, or one that the source is fetching.
        self._owed = 0
        self._seeks_tenants = recipe.key is not None and driver.limits.fair is not None
        self._may_wait = recipe.key is not None or terms.retry is not None
        self._line = sink.held if sink.in_input_order else None
        self._cancels_due: tuple[object, Delivery] | None = None
        self._is_source_closed = False
        self._is_nested = driver.workers.may_be_nested()
        self._errors_shown: set[object] = set()
        self.is_limited = rules.most_calls is not None and rules.most_calls < self.window
        # Priorities need the line, and under a bound feeds take turns. A journal and some listeners
        # need to see each job submitted.
        events, bounds = driver.events, driver.limits.bounds
        self._may_refill = not (
            self._has_labels or bounds or self.journal or events.submitted or events.stepped
        )
        self._list: Any = sink if isinstance(sink, ListSink) else None
        self.may_relay = self._may_refill and self._list is not None and not events.settled
        self._spares: list[Job] = []  # records that have succeeded, and whose places are free

        source.connect(self)
        call.groups.append(self)
        call.busy[self] = None
        driver.feeds[self] = None
        if self.signal is not None:
            listen(self.signal, self.request_stop)

    def size_window(self) -> None:
        self.window = self.recipe.buffer or self._scheduler.concurrency

    def room(self) -> float:
        return self.window - self.open

    @property
    def items_read(self) -> int:
        return self.read

    @property
    def items_done(self) -> int:
        return self.read - len(self.live) - self.cancelled

    def left_over(self) -> Iterator[tuple[int, Any]]:
        """The index and item of each that was read, and that has no job."""
        return iter(())

    # Reading

    def start(self) -> None:
        """Read the first items."""
        self._as_reader(self._read)
        if self.state == READING:
            self.driver.watch_for_shutdown()
        else:
            self._wind_up()
        self._workers.start_for(self.recipe.fn, self.runner)

    def proceed(self) -> None:
        if self.state == READING:
            if self._spares:
                self._refill_spares()
            if self._reader == _IDLE and (
                self.open < self.window
                or self.queued
                or self.retrying
                or self._owed > 0
                or self._seeks_tenants
            ):
                self._as_reader(self._read)
            if not self._workers.slice.ends:
                self._workers.expect_work()
        if self.state != READING:
            self._wind_up()

    def wake(self) -> None:
        """The source has news."""
        self._reader = _WOKEN if self._reader in (_BUSY, _WOKEN) else _IDLE
        self.proceed()

    def _as_reader(self, read: Callable[[], Any]) -> Any:
        """Call `read` in the reader's context. None if the reader is busy or asleep."""
        if self._reader != _IDLE:
            return None
        self._reader = _BUSY
        try:
            return read() if self._reader_context is None else self._reader_context.run(read)
        finally:
            if self._reader != _ASLEEP:
                self._reader = _IDLE

    def _read(self) -> None:
        """Read until the window is full."""
        if self.journal is not None:
            is_wanted = self.state == READING and self.stop_request is None
            if not (is_wanted and self.journal.load(self._rest_if_late)):
                return
        reads, bounds = 0, self.driver.limits.bounds
        while (
            self.open < self.window
            or self._owed > 0
            or ((self.queued or self.retrying or self._seeks_tenants) and self._may_look_ahead())
        ):
            if bounds is not None and not (self._owed > 0 or self._has_queue_room(bounds)):
                break
            reads += 1
            if reads > _READS_BEFORE_LOOKING_AT_CLOCK and self._rest_if_late():
                break
            entry = self._pull()
            # Items that need no attempt never suspend anything, so they count as many.
            if entry is None or (entry and self._take(entry) and self._rest_if_late()):
                break
        if self._has_labels:
            self.driver.dispatch()

    def _pull(self) -> Entry | tuple[()] | None:
        """The next item and its key, () to pull again, or None if there is nothing for now."""
        if self.state != READING or self.stop_request is not None:
            return None
        try:
            item = self.source.pull()
        except BaseException as error:
            self._input_raised(error)
            return None
        if item is WAIT:
            self._owed = max(self._owed, 1)
        elif self._owed > 0:
            self._owed -= 1
        if type(item) is Gap:
            return () if self._take_gap(item) else None
        key = self._key
        if key is None or self.state != READING:
            return item, None
        try:
            found = key(item, index=self.read) if self.recipe.key_wants_index else key(item)
            return item, checks.key(found) if type(found) is CoroutineType else found
        except BaseException as error:
            return item, Gap(without_first_frame(error))

    def _has_queue_room(self, bounds: Bounds) -> bool:
        """Where a task would be refused, a feed waits."""
        if self._has_labels:
            self.driver.dispatch()
        needs_no_room = self._key is None and self._scheduler.has_idle_slot and not self.retrying
        # What fills the queue may be waiting for this feed's own caller, consumer or input.
        may_be_awaited = not self.live and bool(
            self._is_nested or self._scheduler.has_parked_jobs or self._workers.generators
        )
        has_room = needs_no_room or may_be_awaited or bounds.lets_read(self._last_key)
        if not has_room:
            self.driver.hungry[self] = None
        return has_room

    def _rest_if_late(self) -> bool:
        if self._workers.slice.is_over():
            self._reader = _ASLEEP
            self.driver.loop.call_soon(self.wake)
        return self._reader == _ASLEEP

    def _take(self, entry: Entry) -> int:
        """Give an item a place in the window, and submit its job. Returns its outcome so far."""
        if self.state >= ABANDONED:
            return CANCELLED
        item, key = entry
        job = Job(self, self._fn, (item,), self._wants_ctx, self._context, self.read)
        journal = self.journal
        if journal is not None and self.state == READING:
            try:
                given = self.call.record if self._wants_ctx else None
                stored = journal.look_up(job, given)
            except BaseException as error:
                stored, key = None, Gap(without_first_frame(error))
            if stored is not None:
                return self._replay(job, stored[0])
        self.read += 1
        self._enter(job)
        if (key is not None or self._has_labels or journal) and not self._label(job, key):
            return job.outcome
        if self.state == READING:
            # With priorities, all that fits the window competes for the free slots.
            self.driver.submit(job, not self._has_labels)
        else:
            # The call was stopped as the item was read, which the input has given up all the same.
            self.driver.turn_down(job, CANCELLED, self.stopped and self.stopped[0])
        return job.outcome

    def _replay(self, job: Job, value: Any) -> int:
        if self._shape is not None:
            value = self._shape(job.index, job.args[0], value, True, 0)
        if self.rules.tracks_records:
            self.call.record.replayed = True
        self._pass_on(job, SUCCEEDED, value)
        return SUCCEEDED

    def _enter(self, job: Job) -> None:
        job.outcome, job.attempts_made = UNDECIDED, 0
        self.open += 1
        self.live[job] = None
        if self._line is not None:
            self._line.append(job)
        if self.rules.tracks_records:
            job.tag = self.call.record

    def _label(self, job: Job, key: Any) -> bool:
        """Give the job its key, priority and cost, or reject it and return False."""
        try:
            if type(key) is Gap:
                raise key.take_error()
            job.key = self._last_key = key
            if self._has_labels and self.state == READING:
                job.labels = _labels_of(job.args[0], self.recipe)
            if self.journal is not None:
                self.journal.admit(job)
        except BaseException as error:
            self.driver.reject(job, without_first_frame(error))
            if isinstance(error, KeyboardInterrupt | SystemExit):
                raise
            return False
        return True

    # The one fast path: the next item is read into the record of a job that has succeeded.

    def relay(self, job: Job, value: Any) -> bool:
        index, args = job.index, job.args
        if self.open > self.window or not self._refill(job, job.ended):
            return False
        job.running = None
        if self._shape is not None:
            value = self._shape(index, args[0], value)
        self._list.put_at(index, value)
        return True

    def _refill_spares(self) -> None:
        spares = self._spares
        while spares and self._reader == _IDLE:
            job = spares.pop()
            if self.open < self.window and self._refill(job, None):
                self._enter(job)
            elif self._reader == _ASLEEP:
                spares.append(job)  # for when the input has its item
            else:
                spares.clear()

    def _refill(self, job: Job, now: float | None) -> bool:
        """If it is False, an item that was read has been submitted in the usual way.

        `now` is the time, if this step has already read it.
        """
        scheduler = self._scheduler
        if (
            scheduler.queued
            or scheduler.retrying
            or job.attempt > 1
            or job.history
            or not self._may_refill
        ):
            return False
        if self._is_inert and self._reader == _IDLE:
            item = self.source.pull()
            if item is END:
                self._take_gap(END)
                return False
            is_routine = True
        elif entry := self._as_reader(self._pull):
            item, job.key = entry
            is_routine = self._is_routine(job.key)
            now = None  # the user's code may have taken long
        else:
            return False
        if self._events.is_heard:
            job.since, job.began, job.ended = now or self.driver.clock.now(), None, None
        if not (is_routine and scheduler.restart(job, job.since)):
            self._as_reader(partial(self._take, (item, job.key)))
            return False
        job.args = (item,)
        job.index = self.read
        job.serial = next_serial()
        self.read += 1
        return True

    def _is_routine(self, key: Any) -> bool:
        """Whether the user's code has left all as it was, and given a key like any other."""
        return self._may_refill and (
            key is None or (type(key) is not Gap and not callable(self.driver.limits.per_key))
        )

    def insert(self, outcome: int, value: Any) -> None:
        """Give a place to something that needs no attempt, and pass it to the sink."""
        self._pass_on(Job(self, self._fn, (), False, self._context, self.read), outcome, value)

    def _pass_on(self, job: Job, outcome: int, value: Any) -> None:
        job.outcome, job.value, job.tag = outcome, value, self.call.record
        self.read += 1
        self.open += 1
        if self._line is not None:
            self._line.append(job)
        self.deliver(job)

    def _take_gap(self, gap: Gap) -> bool:
        """Returns whether to pull again."""
        if gap is END:
            self.is_exhausted = True
            self.stop_reading()
        elif gap is not WAIT:
            self.rules.take_record_error(self, gap)
        elif self._reader == _WOKEN:
            self._reader = _BUSY
        else:
            # An earlier stage may well have a result by the next pull. An async input will not.
            if type(self.source) is AsyncSource:
                self._reader = _ASLEEP
            return False
        return True

    def _input_raised(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt | SystemExit):
            self.rules.input_failed(self, PoolCancelledError(error))
            self.driver.loop.call_soon(self.proceed)
            raise error
        self.rules.input_failed(self, uncancelling(error, "the input"))

    def _may_look_ahead(self) -> bool:
        """Whether to read beyond the window, for a slot that would stand idle or for a tenant."""
        most = self.rules.look_ahead(self)
        if not most or self.state != READING or not self._may_wait:
            return False
        driver = self.driver
        if self._has_labels:
            driver.dispatch()
        bounds = driver.limits.bounds
        is_seeking = self._seeks_tenants and not (bounds is not None and bounds.is_half_full)
        if not (driver.scheduler.has_idle_slot or is_seeking):
            driver.hungry[self] = None
            return False
        # Whatever is queued is waiting for its key, or for its tenant's turn.
        exempt = min(self.queued, most)
        exempt += min(self.retrying, _MOST_IN_BACKOFF_PER_SLOT * self.window)
        if self.open - exempt >= self.window + is_seeking:
            return False
        self._outgrow_window()
        return True

    def read_ahead(self, count: int) -> None:
        """Read beyond the window until so many items are queued, to test the service with."""
        self._owed = max(self._owed, min(count, self.rules.look_ahead(self)) - self.queued)
        if self.state == READING and self._owed > 0 and self.rules.look_ahead(self):
            self._outgrow_window()
            self.proceed()

    def _outgrow_window(self) -> None:
        if self.sink.held is not None:
            self.is_limited = True  # the window no longer bounds the results that can pile up

    # Starting

    def may_start(self, job: Job | None) -> bool:
        if self.rules.most_calls is not None:
            return self.running < self.rules.most_calls
        if len(self.sink.held or ()) + self.running < self.window:
            return True
        # The consumer may itself be waiting for these jobs to get out of the way.
        waits = self.driver.waits
        if waits.drains or waits.sizes:
            return True
        return job is not None and job.lane is not None and job.lane.holds_up_others(self)

    def turns_away(self, job: Job) -> bool:
        if self.rules.bars(job):
            self.driver.cancel([job], "an earlier record of its key failed")
            return True
        return super().turns_away(job)

    # Outcomes

    def settled(self, job: Job) -> None:
        del self.live[job]
        if self.journal is not None:
            http = self.driver.limits.http
            if http is not None and (failed_response := http.error_of(job.value)) is not None:
                self.journal.record(job, FAILED, failed_response)  # the caller gets it all the same
            error = self.journal.record(job, job.outcome, job.value)
            if error is not None and job.outcome == SUCCEEDED:
                job.outcome, job.value = FAILED, error  # nobody may count on what is not stored
                self._errors_shown.add(origin_of(error))
        if job.outcome != SUCCEEDED:
            if job.outcome == FAILED:
                self._note_error(job)
            if not self.rules.keeps(self, job):
                return
        elif self._shape is not None:
            job.value = self._shape(job.index, job.args[0], job.value, False, job.attempt)
        self.deliver(job)

    def _note_error(self, job: Job) -> None:
        """An error that comes once the call has ended reaches no caller, so log each kind."""
        origin = origin_of(job.value)
        if self.state < ABANDONED:
            self._errors_shown = {origin}
        elif origin not in self._errors_shown:
            self._errors_shown.add(origin)
            log_unseen_error(job)

    def deliver(self, job: Job) -> None:
        if self.state >= ABANDONED:
            job.value = None
            return
        self.sink.put(job)
        if self._list is not None:
            self.open -= 1
            if self._may_refill and job.state == SUCCEEDED and not self.queued:
                job.args = ()
                self._spares.append(job)

    def free_place(self, job: Job) -> None:
        """The consumer has taken a job from the sink, so one more item may be read."""
        self.open -= 1
        if self.is_limited:
            self.driver.dispatch()
            self._workers.expect_work()
        elif job.state == SUCCEEDED and self.open < self.window and self._refill(job, None):
            self._enter(job)
            if not self._workers.slice.ends:
                self._workers.expect_work()
            return
        self.proceed()

    # Ending

    @property
    def is_over(self) -> bool:
        """Whether the sink has had all that it will get."""
        if self.state == FINISHING:
            is_syncing = self.journal is not None and not self.journal.is_closed
            return not (self.live or self.undecided or is_syncing)
        return self.state != READING

    @property
    def has_unread_input(self) -> bool:
        return self.state == READING and not self.rules.has_read_all(self)

    @property
    def is_abandoned(self) -> bool:
        return self.state >= ABANDONED

    @property
    def is_stopping(self) -> bool:
        """Whether something other than the end of its input is ending it."""
        return self.is_abandoned or self.stopped is not None or self.error is not None

    @property
    def delays_drain(self) -> bool:
        """One that has a consumer reads only when that asks, which may be never."""
        return self.state == READING and self.sink.held is None

    def stop_reading(self) -> None:
        self.state, self._may_refill = max(self.state, FINISHING), False

    def fail(self, error: BaseException) -> None:
        """End with `error` when the jobs have. The first error wins."""
        if self.error is None and self.state < ABANDONED:
            self.error = error
        self.stop_reading()

    def give_up(self, error: Exception) -> None:
        self.fail(error)

    def halt(self, error: BaseException) -> None:
        self.rules.halt(self, error)

    def cut_short(self, reason: object) -> None:
        if self.stopped is None:
            self.stopped = self.stop_request or (reason,)
        self.stop_reading()

    def cancel_jobs(self, reason: object, delivery: Delivery = "now") -> None:
        self._cancels_due = reason, delivery

    def abandon(self, reason: object, delivery: Delivery = "now") -> None:
        if self.state < ABANDONED:
            self.state, self._may_refill = ABANDONED, False
            self.cancel_jobs(reason, delivery)

    def interrupted(self, reason: object) -> None:
        self.rules.interrupted(self, reason)

    def request_stop(self, reason: object) -> None:
        if self.rules.stop_halts_call:
            self.call.halted = True
        self._may_refill = False
        super().request_stop(reason)

    def stop(self, reason: object) -> None:
        self.interrupted(reason)
        self.proceed()

    def close(self, reason: object) -> None:
        if self.state == CLOSED:
            return
        self.abandon(reason)
        self.state, self.error = CLOSED, None
        self._spares.clear()
        self.capture = None
        if self.sink.held is not None:
            self.sink.held.clear()
        if self.signal is not None:
            unlisten(self.signal, self.request_stop)
        self.driver.feeds.pop(self, None)
        self.driver.hungry.pop(self, None)
        self._workers.dismiss()  # they hold its caller's variables
        self._wind_up()
        self.driver.look_around()

    def _wind_up(self) -> None:
        """Act on the end of reading: cancel what is to be cancelled, and close the source."""
        if self._reader in (_BUSY, _WOKEN):
            return
        reason = None
        if self._cancels_due is not None:
            (reason, delivery), self._cancels_due = self._cancels_due, None
            self.rules.cancelling(self, reason)
            if self.live:
                self.driver.cancel(list(self.live), reason, delivery)
        if not self._is_source_closed and (self.state == CLOSED or not self.is_exhausted):
            self._is_source_closed = True
            if self._reader_context is None:
                self.source.close(reason)
            else:
                self._reader_context.run(self.source.close, reason)
        if not self.live:
            if self.journal is not None:
                self.journal.close()
            self.call.release(self)
        if self.call.error is not None:
            self.call.stop(self.call.error)
        if self.is_over:
            self.sink.end()
        if self.state == CLOSED and not self.live:
            self.rules.left(self)

    def raise_ending(self) -> None:
        """Raise what a feed that is over ends with, if anything."""
        if self.error is not None:
            try:
                raise self.error
            finally:
                self.error = None
        if self.stopped is not None and (self.is_short or not self.rules.has_read_all(self)):
            raise PoolCancelledError(self.stopped[0])


def _labels_of(item: Any, recipe: Recipe) -> Labels:
    labels = Labels()
    if recipe.priority is not None:
        labels.priority = checks.integer("the result of priority", recipe.priority(item))
    if recipe.cost is not None:
        labels.cost = checks.cost(recipe.cost(item))
    return labels
