"""The one feed: reads a source into jobs, no further ahead than its window, for a sink."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextvars import copy_context
from functools import partial
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Final, TypeAlias, TypeVar

from .._driver.control import closed_error
from .._driver.driver import Driver
from .._driver.reuse import snapshot
from .._jobs.job import (
    CANCELLED,
    FAILED,
    RUNNING,
    SUCCEEDED,
    UNDECIDED,
    Job,
    JobOptions,
    Terms,
    next_serial,
)
from .._values import checks
from .._values.errors import PoolCancelledError, origin_of, uncancelling, without_first_frame
from .._values.signal import listen
from .call import Call
from .ending import ABANDONED, READING, Ending
from .inputs import AsyncSource, SyncSource
from .rules import Recipe, Rules
from .sinks import ListSink, Sink
from .sources import END, NOTHING, WAIT, Gap, Source

if TYPE_CHECKING:
    from .._scheduler.bounds import Bounds
    from .journaling import Journaling

# What reading is doing, while the feed is READING.
_IDLE: Final = 0
_BUSY: Final = 1  # inside `_read`, which the source or `key` must not enter again
_WOKEN: Final = 2  # the same, and the source has had news meanwhile
_ASLEEP: Final = 3  # until `wake`: the source has nothing yet, or the loop needs its turn

_READS_BEFORE_LOOKING_AT_CLOCK: Final = 32
_MOST_IN_BACKOFF_PER_SLOT: Final = 4

T = TypeVar("T")
Entry: TypeAlias = tuple[Any, Any]  # an item, and its key or a `Gap` with the error of `key`


class Feed(Ending):
    __slots__ = (
        "_context",
        "_events",
        "_fn",
        "_has_async_input",
        "_has_job_options",
        "_in_order",
        "_is_inert",
        "_key",
        "_last_key",
        "_list",
        "_may_wait",
        "_owed",
        "_reading",
        "_runs_inside_job",
        "_scheduler",
        "_seeks_tenants",
        "_shape",
        "_spares",
        "_wants_ctx",
        "_workers",
        "cancelled",
        "failed",
        "open",
        "read",
        "recipe",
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
        rules: Rules[Feed],
        sink: Sink,
    ) -> None:
        driver.bind()
        if driver.is_closed:
            raise closed_error(driver)
        super().__init__(call, driver, terms, source, rules, sink)
        self.recipe = recipe
        self.read = 0  # items taken from the source
        self.open = 0  # those that take up the window
        self.failed = self.cancelled = 0  # jobs

        # Shortcuts to what every item needs.
        self._fn, self._wants_ctx, self._key = recipe.fn, recipe.wants_ctx, recipe.key
        self._shape, self._context = rules.shape, snapshot()
        self._scheduler, self._workers = driver.scheduler, driver.workers
        self._events = events = driver.events
        self._in_order = sink.held if sink.in_input_order else None
        self._list = sink if isinstance(sink, ListSink) else None

        self._has_job_options = recipe.cost is not None or recipe.priority is not None
        if recipe.journal is not None:
            from . import journaling

            self.journal = journaling.Journaling(self, recipe.journal, recipe.fn, rules.sequence)
        # The source and `key` run from whichever worker has just finished, but not in its context.
        if source.runs_user_code or recipe.key or self._has_job_options or self.journal:
            self._source_context = copy_context()
        self._is_inert = type(source) is SyncSource and self._source_context is None  # a list, say
        self._reading: int = _IDLE

        # The window, and the reasons to read beyond it.
        self.size_window()
        self.is_limited = rules.most_calls is not None and rules.most_calls < self.window
        self._owed = 0  # items for probes, or the one that the source is fetching
        self._may_wait = recipe.key is not None or terms.retry is not None
        self._seeks_tenants = recipe.key is not None and driver.limits.is_fair
        self._runs_inside_job = driver.workers.may_be_nested()
        self._last_key: Hashable = None

        # Priorities need the line, and under a bound feeds take turns. A journal and some listeners
        # need to see each job submitted.
        self._may_refill = not (
            self._has_job_options
            or driver.limits.bounds
            or self.journal
            or events.submitted
            or events.stepped
        )
        # A consumer has to take a result first, and an async input has no item at hand.
        self._has_async_input = type(source) is AsyncSource
        refills_at_once = self._may_refill and sink.held is None and not self._has_async_input
        self.may_hand_over = refills_at_once and not events.settled
        self.refills_after_hooks = refills_at_once and bool(events.settled)
        self._spares: list[Job] = []  # jobs that have succeeded, for an async input's next items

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
        self._while_reading(self._read)
        if self.state == READING:
            self.driver.watch_for_shutdown()
        else:
            self._wind_up()
        self._workers.start_for(self.recipe.fn, self.runner)

    def act_on_news(self) -> None:
        if self.state == READING:
            if self._reading == _IDLE and (
                self.open < self.window
                or self.queued
                or self.retrying
                or self._owed > 0
                or self._seeks_tenants
            ):
                self._while_reading(self._read)
            if not self._workers.slice.ends:
                self._workers.expect_work()
        if self.state != READING:
            self._wind_up()

    def wake(self) -> None:
        """The source has news."""
        self._reading = _WOKEN if self._reading in (_BUSY, _WOKEN) else _IDLE
        self.act_on_news()

    def _while_reading(self, read: Callable[[], T]) -> T | None:
        """Call `read` in the source's context. None if reading is busy or asleep."""
        if self._reading != _IDLE:
            return None
        self._reading = _BUSY
        try:
            return read() if self._source_context is None else self._source_context.run(read)
        finally:
            if self._reading != _ASLEEP:
                self._reading = _IDLE

    def _read(self) -> None:
        """Read until the window is full."""
        if self.journal is not None:
            is_wanted = self.state == READING and self.stop_request is None
            if not (is_wanted and self.journal.load(self._yield_if_slice_is_over)):
                return
        reads, bounds, spares = 0, self.driver.limits.bounds, self._spares
        while (
            self.open < self.window
            or self._owed > 0
            or ((self.queued or self.retrying or self._seeks_tenants) and self._may_look_ahead())
        ):
            if bounds is not None and not (self._owed > 0 or self._has_queue_room(bounds)):
                break
            reads += 1
            if reads > _READS_BEFORE_LOOKING_AT_CLOCK and self._yield_if_slice_is_over():
                break
            entry = self._pull()
            if isinstance(entry, Gap):
                if entry is WAIT:
                    break
            elif spares:
                self.refill(spares.pop(), entry)
            elif self._take(entry) and self._yield_if_slice_is_over():
                break  # replayed items never await, so the time slice is checked after each
        if self._has_job_options:
            self.driver.dispatch()

    def _pull(self) -> Entry | Gap:
        """The next item and its key, `NOTHING` to pull again, or `WAIT` if there is none now."""
        if self.state != READING or self.stop_request is not None:
            return WAIT
        try:
            item = self.source.pull()
        except BaseException as error:
            self._input_raised(error)
            return WAIT
        if item is WAIT:
            self._owed = self._owed or 1
            return self._source_is_dry()
        if self._owed:
            self._owed -= 1
        if type(item) is Gap:
            self._take_gap(item)
            return NOTHING
        key = self._key
        if key is None or self.state != READING:
            return item, None
        try:
            found = key(item, index=self.read) if self.recipe.key_wants_index else key(item)
            return item, checks.key(found) if type(found) is CoroutineType else found
        except BaseException as error:
            return item, Gap(without_first_frame(error))

    def _source_is_dry(self) -> Gap:
        if self._reading == _WOKEN:
            self._reading = _BUSY
            return NOTHING
        # An earlier stage may well have a result by the next pull. An async input will not.
        if self._has_async_input:
            self._reading = _ASLEEP
        return WAIT

    def _take_gap(self, gap: Gap) -> None:
        if gap is END:
            self.is_exhausted = True
            self.stop_reading()
        else:
            self.rules.take_record_error(self, gap)

    def _input_raised(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt | SystemExit):
            self.rules.input_failed(self, PoolCancelledError(error))
            self.driver.loop.call_soon(self.act_on_news)
            raise error
        self.rules.input_failed(self, uncancelling(error, "the input"))

    def _yield_if_slice_is_over(self) -> bool:
        if self._workers.slice.is_over():
            self._reading = _ASLEEP
            self.driver.loop.call_soon(self.wake)
        return self._reading == _ASLEEP

    # Making jobs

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
        if (key is not None or self._has_job_options or journal) and not self._set_key_and_options(
            job, key
        ):
            return job.outcome
        if self.state == READING:
            # With priorities, all that fits the window competes for the free slots.
            self.driver.submit(job, not self._has_job_options)
        else:
            # The call was stopped as the item was read, which the input has given up all the same.
            self.driver.turn_down(job, CANCELLED, self.stopped and self.stopped[0])
        return job.outcome

    def refill(self, job: Job, entry: Entry | None = None) -> bool:
        """Start the next item, or `entry`, in the `Job` of one that has succeeded.

        While no job waits, the item needs no `Job` of its own and no place in line. If it is False,
        any item that was read has been submitted in the usual way.
        """
        scheduler, has_slot = self._scheduler, job.state == RUNNING
        if (
            scheduler.queued
            or scheduler.retrying
            or job.history
            or job.attempt > 1
            or not self._may_refill
            or self.open - has_slot >= self.window
        ):
            if entry is not None:
                self._take(entry)
            return False
        now = job.ended if has_slot else None  # the time, if this step has read it already
        if self._is_inert:
            item = self.source.pull()
            if item is END:
                self._take_gap(END)
                return False
            is_routine = True
        else:
            pulled = entry or self._while_reading(self._pull)
            if pulled is None or isinstance(pulled, Gap):
                return False
            item, job.key = pulled
            now = None  # the user's code may have taken long, or have stopped the call
            is_routine = self._may_refill and (
                job.key is None
                or (type(job.key) is not Gap and not callable(self.driver.limits.per_key))
            )
        if self._events.is_heard:
            job.since, job.began, job.ended = now or self.driver.clock.now(), None, None
        if not (is_routine and scheduler.start_next_item(job)):
            if entry is None:
                self._while_reading(partial(self._take, (item, job.key)))
            else:
                self._take(entry)
            return False
        job.args, job.index, job.serial = (item,), self.read, next_serial()
        self.read += 1
        if not has_slot:
            self._enter(job)
        return True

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
        if self._in_order is not None:
            self._in_order.append(job)
        if self.rules.tracks_records:
            job.record = self.call.record

    def _set_key_and_options(self, job: Job, key: Any) -> bool:
        """Give the job its key, priority and cost, or reject it and return False."""
        try:
            if type(key) is Gap:
                raise key.take_error()
            job.key = self._last_key = key
            if self._has_job_options and self.state == READING:
                job.options = _options_of(job.args[0], self.recipe)
            if self.journal is not None:
                self.journal.admit(job)
        except BaseException as error:
            self.driver.reject(job, without_first_frame(error))
            if isinstance(error, KeyboardInterrupt | SystemExit):
                raise
            return False
        return True

    def insert(self, outcome: int, value: Any) -> None:
        """Give a place to something that needs no attempt, and pass it to the sink."""
        self._pass_on(Job(self, self._fn, (), False, self._context, self.read), outcome, value)

    def _pass_on(self, job: Job, outcome: int, value: Any) -> None:
        job.outcome, job.value, job.record = outcome, value, self.call.record
        self.read += 1
        self.open += 1
        if self._in_order is not None:
            self._in_order.append(job)
        self.deliver(job)

    # Beyond the window

    def _has_queue_room(self, bounds: Bounds) -> bool:
        """Where a task would be refused, a feed waits."""
        if self._has_job_options:
            self.driver.dispatch()
        needs_no_room = self._key is None and self._scheduler.has_idle_slot and not self.retrying
        # What fills the queue may be waiting for this feed's own caller, consumer or input.
        may_be_awaited = not self.live and bool(
            self._runs_inside_job or self._scheduler.has_parked_jobs or self._workers.generators
        )
        has_room = needs_no_room or may_be_awaited or bounds.lets_read(self._last_key)
        if not has_room:
            self.driver.feeds_waiting_for_room[self] = None
        return has_room

    def _may_look_ahead(self) -> bool:
        """Whether to read beyond the window, for a slot that would stand idle or for a tenant."""
        most = self.rules.look_ahead(self)
        if not most or self.state != READING or not self._may_wait:
            return False
        driver = self.driver
        if self._has_job_options:
            driver.dispatch()
        bounds = driver.limits.bounds
        is_seeking = self._seeks_tenants and not (bounds is not None and bounds.is_half_full)
        if not (driver.scheduler.has_idle_slot or is_seeking):
            driver.feeds_waiting_for_room[self] = None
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
            self.act_on_news()

    def _outgrow_window(self) -> None:
        if self.sink.held is not None:
            self.is_limited = True  # the window no longer bounds the results that can pile up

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

    def hand_over(self, job: Job, value: Any) -> bool:
        index, args = job.index, job.args
        if self._list is None or not self.refill(job):
            return False
        self._list.put_at(
            index, value if self._shape is None else self._shape(index, args[0], value)
        )
        return True

    def settled(self, job: Job) -> None:
        del self.live[job]
        if self.journal is not None:
            self._store(self.journal, job)
        if job.outcome != SUCCEEDED:
            if job.outcome == FAILED:
                self._note_error(job)
            if not self.rules.keeps(self, job):
                return
        elif self._shape is not None:
            job.value = self._shape(job.index, job.args[0], job.value, False, job.attempt)
        self.deliver(job)

    def _store(self, journal: Journaling, job: Job) -> None:
        http = self.driver.limits.http
        if http is not None and (failed_response := http.error_of(job.value)) is not None:
            journal.store(job, FAILED, failed_response)  # the caller gets it all the same
        error = journal.store(job, job.outcome, job.value)
        if error is not None and job.outcome == SUCCEEDED:
            job.outcome, job.value = FAILED, error  # nobody may count on what is not stored
            self._errors_shown.add(origin_of(error))

    def deliver(self, job: Job) -> None:
        if self.state >= ABANDONED:
            job.value = None
        elif self._list is None:
            self.sink.put(job)
        else:
            self._list.put_at(job.index, job.value)
            job.value = None  # an error's frames may refer to the job
            self.open -= 1
            if self._has_async_input and job.state == SUCCEEDED and not self.queued:
                job.args = ()
                self._spares.append(job)

    def free_place(self, job: Job) -> None:
        """The consumer has taken a job from the sink, so one more item may be read."""
        self.open -= 1
        if self.is_limited:
            self.driver.dispatch()
            self._workers.expect_work()
        elif job.state == SUCCEEDED and self.refill(job):
            if not self._workers.slice.ends:
                self._workers.expect_work()
            return
        self.act_on_news()

    def _leave_pool(self) -> None:
        self.driver.feeds.pop(self, None)
        self.driver.feeds_waiting_for_room.pop(self, None)

    def _wind_up(self) -> None:
        # In the middle of a read, `act_on_news` follows once that is over.
        if self._reading not in (_BUSY, _WOKEN):
            self._spares.clear()
            super()._wind_up()


def _options_of(item: Any, recipe: Recipe) -> JobOptions:
    options = JobOptions()
    if recipe.priority is not None:
        options.priority = checks.integer("the result of priority", recipe.priority(item))
    if recipe.cost is not None:
        options.cost = checks.cost(recipe.cost(item))
    return options
