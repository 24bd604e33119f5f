"""Connects a scheduler to an event loop: every step in a job's life is a method here.

A step first moves the job, with no user code running. Only then come the hooks, the next grants,
and the groups that the step touched. Granting a slot runs nothing either, so whatever a hook or a
group cancels in the same step has not started.
"""

from __future__ import annotations

import asyncio
import logging
import os
import sys
import time
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from itertools import chain
from math import inf
from typing import Any, TypeAlias, cast

from .._gates.gate import Wait
from .._jobs.events import AttemptFailure, Events
from .._jobs.job import (
    BACKOFF,
    CANCELLED,
    DUE,
    FAILED,
    NO_LABELS,
    QUEUED,
    RUNNING,
    SUCCEEDED,
    Delivery,
    Group,
    Job,
    Lane,
    Runner,
)
from .._scheduler.order import OldestFirst
from .._scheduler.scheduler import Scheduler
from .._values import checks
from .._values.any_of import AnyOf
from .._values.context import CostCorrector
from .._values.errors import (
    BreakerOpenError,
    PoolClosedError,
    PoolError,
    PoolValidationError,
    SharedStoreError,
    add_note,
    uncancelling,
)
from .._values.signal import call_from_anywhere
from .attempt import Attempt, BlockingCalls
from .clock import Alarm, Clock, Timeouts
from .gate_host import PoolAsHost, Reader
from .limits import Limits
from .waits import Waits
from .watchdog import SharedSlots
from .workers import ShutdownSentinel, Workers

logger = logging.getLogger("cuepool")

DEFAULT_GRACE = 1.0
# Unless something listens, jobs that come within this time share one instant, to save memory.
_SAME_ARRIVAL = 0.001

CLOSED = "the pool was closed"

_ELSEWHERE = (
    "this pool is busy on another thread or event loop: make a pool for each loop, "
    "use cuepool.blocking.Pool, or stop it from here with an AbortSignal"
)

NamedHook: TypeAlias = tuple[str, Callable[[Any], object]]


class _NoLoop:
    """Where a pool is until its first use, and after a fork."""

    def is_closed(self) -> bool:
        return True

    def time(self) -> float:
        return time.monotonic()


_NO_LOOP = cast(asyncio.AbstractEventLoop, _NoLoop())
_NEVER_USED = Clock(_NO_LOOP)


class Driver:
    def __init__(
        self, concurrency: int = 1, grace: float = DEFAULT_GRACE, name: str | None = None
    ) -> None:
        self.name = name
        self.title = "the pool" if name is None else f"pool {name!r}"  # in messages
        self.grace = grace
        self.scheduler = Scheduler(concurrency, OldestFirst())
        self.events = Events()
        self.feeds: dict[Reader, None] = {}  # from their start to their close
        self.hungry: dict[Reader, None] = {}  # those that would read on if there were room
        self.limits = Limits(PoolAsHost(self), self._resize_windows)
        self.runners: dict[object, Runner] = {}  # the pool's own threads and processes
        self.hook_calls: deque[tuple[list[NamedHook], object]] = deque()  # each with its event
        self.shared_slots: SharedSlots | None = None
        self.retried = 0
        self.is_entered = False  # by a `with` block, for which threads and processes stay
        self.is_closed = False  # to new work
        self._blocking_calls = BlockingCalls()
        self._move_to(_NEVER_USED)
        _drivers.add(self)

    def _move_to(self, clock: Clock) -> None:
        """Make all that belongs to one loop."""
        self.clock = clock
        self.loop = clock.loop
        self.timeouts = Timeouts(clock, Attempt.time_out)
        self._deadlines = Timeouts(clock, self._deadline_passed)
        self._last_arrival = -inf
        self.workers = Workers(self, self.scheduler.ready)
        self.waits = Waits(self)
        self._backoffs: dict[Lane | None, dict[Job, asyncio.TimerHandle]] = {}
        self._gate_alarm = Alarm(clock, self._wake_gates)
        self._sentinel: ShutdownSentinel | None = None
        self._dismissed_sentinel: ShutdownSentinel | None = None
        self._is_in_burst = self._has_noted_shutdown = self._is_calling_hooks = False

    # A job comes in

    def submit(self, job: Job, start: bool = True) -> None:
        """Take in a job. With `start` false it waits in line until the next `dispatch`.

        The caller sees to it that the workers look at what is ready.
        """
        scheduler = self.scheduler
        now = self.clock.now()
        if self.events.is_heard or now - self._last_arrival > _SAME_ARRIVAL:
            self._last_arrival = now
        job.since = self._last_arrival
        if job.key is not None or self.events.is_heard or job.labels is not NO_LABELS:
            if job.labels.cost is not None:
                self.limits.need_rates()  # which checks its units
            try:
                if type(job.key) is AnyOf:
                    self._check_and_join_choice(job, job.key, now)
                else:
                    for gate in scheduler.gates:
                        gate.check(job, now)
                    if job.key is not None and not job.labels.borrows_key:
                        job.lane = scheduler.lanes.get(job.key) or scheduler.lane_of(job.key)
            except Exception as error:
                self.reject(job, error)
                return
            if self.events.submitted or self.events.stepped:
                self._announce(job, now)
        if not start:
            scheduler.move(job, QUEUED)
        elif scheduler.submit(job, now):
            return
        if scheduler.gates:
            self._follow_gates()
        if job.state != RUNNING:
            if self._sentinel is None and job.state == QUEUED:
                self.watch_for_shutdown()
            if self.waits.is_active:
                self.waits.review()

    def _check_and_join_choice(self, job: Job, any_of: AnyOf, now: float) -> None:
        job.labels, job.key = job.labels.with_any_of(any_of), None  # no key's limits apply yet
        try:
            for gate in self.scheduler.gates:
                gate.check(job, now)
        finally:
            job.key = any_of
        job.lane = job.labels.choice = self.scheduler.lane_of(any_of)

    def _announce(self, job: Job, now: float) -> None:
        for tell in self.events.submitted:
            tell(job, now)
        if self.events.stepped and not self._is_in_burst:
            # Taking in a job is no step of its own, so one `stepped` follows each burst of them.
            self._is_in_burst = True
            self.loop.call_soon(self._end_burst)

    def reject(self, job: Job, error: BaseException) -> None:
        """Fail a job that could not be taken in."""
        try:
            checks.key(job.key)
        except PoolValidationError as unhashable:
            job.key, error = None, unhashable
        _give_up_if_hopeless(job, error)
        error = uncancelling(error, "something that it needed")
        add_note(error, f"cuepool: in {job.describe()}, before it started")
        self.turn_down(job, FAILED, error)

    def turn_down(self, job: Job, outcome: int, value: object) -> None:
        """Settle a job without taking it in."""
        job.attempt, job.since = 0, self.clock.now()
        self._announce(job, job.since)
        self.scheduler.move(job, outcome)
        self._report(job, outcome, value)
        self.advance(job.group)

    # An attempt ends. Its worker is about to look for the next job, so none is started for that.

    def finish(self, job: Job, outcome: int, value: Any) -> None:
        """Settle a job whose code has ended."""
        job.running, job.attempts_made = None, job.attempt
        self.scheduler.move(job, outcome)
        self._report(job, outcome, value)
        self._follow_up(job.group)

    def note_failure(self, job: Job, error: BaseException) -> AttemptFailure:
        """Tell the gates, which say whether there may be a retry, and how soon."""
        return self.limits.note_failure(job, error, self.clock.now())

    def judge(self, job: Job, failure: AttemptFailure) -> None:
        """Tell them again, once the retry policy has had its say."""
        for tell in self.events.judged:
            tell(job, failure, self.clock.now())

    def note_blocking(self, job: Job, seconds: float) -> None:
        self._blocking_calls.note(job.fn, seconds, self.scheduler.totals[SUCCEEDED])

    def step_aside(self, job: Job) -> None:
        """Free the slot of a job whose retry policy has to wait for something."""
        self.scheduler.move(job, BACKOFF)
        self.advance(job.group)

    def refuse_retry(self, job: Job, delay: float) -> Exception | None:
        """The error for a job that cannot afford its backoff, as its deadline would pass."""
        now = self.clock.now()
        reason = self.scheduler.status(job.key, now).waiting_for if job.group.deadline else None
        try:
            self.scheduler.check_wait(
                job, Wait(reason or "backoff", "job", now + delay, now + delay)
            )
        except Exception as error:
            return error.with_traceback(None)
        return None

    def back_off(self, job: Job, error: BaseException, delay: float) -> None:
        """Keep a failed job's key, and try again after `delay`."""
        job.running = None
        if job.state == RUNNING:
            self.scheduler.move(job, BACKOFF)
        self.retried += 1
        now = self.clock.now()
        for tell in self.events.retrying:
            tell(job, error, delay, now)
        job.attempts_made = job.attempt
        job.attempt += 1
        job.since, job.began, job.ended = now + delay, None, None
        if delay:
            timer = self.loop.call_later(delay, self._end_backoff, job)
            self._backoffs.setdefault(job.lane, {})[job] = timer
        else:
            self.scheduler.move(job, DUE)
        self.watch_for_shutdown()
        self._follow_up(job.group)

    def _end_backoff(self, job: Job) -> None:
        self._stop_backoff(job)
        self.scheduler.move(job, DUE)
        self.advance(job.group)

    def _stop_backoff(self, job: Job) -> None:
        timers = self._backoffs[job.lane]
        timers.pop(job).cancel()
        if not timers:
            del self._backoffs[job.lane]

    def report_overdue(self, job: Job, error: BaseException) -> None:
        """Report a timeout while the job's code runs on, with its slot and key."""
        self.judge(job, self.note_failure(job, error))
        job.group.overdue += 1
        job.attempts_made = job.attempt
        self._report(job, FAILED, error)
        self.advance(job.group)

    def release_overdue(self, job: Job) -> None:
        job.running = None
        job.group.overdue -= 1
        self.scheduler.move(job, FAILED)
        self.advance(job.group)

    def _report(self, job: Job, outcome: int, value: Any) -> None:
        """Every outcome passes through here, once, unless its group has taken it by `relay`."""
        job.outcome = outcome
        job.value = value
        if self.events.settled:
            now = self.clock.now()
            for tell in self.events.settled:
                tell(job, now)
        job.group.settled(job)

    # After a step

    def advance(self, *groups: Group | Reader) -> None:
        """End a step that no worker is about to follow."""
        for group in groups or [None]:
            self._follow_up(group)
        if self.scheduler.ready:
            self.workers.start()

    def _follow_up(self, group: Group | Reader | None) -> None:
        scheduler = self.scheduler
        if self.hook_calls:
            self.call_hooks()
        if scheduler.queued or scheduler.retrying:
            self.dispatch()
        if self.hungry and self.limits.bounds is not None:
            self._serve_hungry()  # or the feed whose job has ended would take every place again
        if group is not None:
            group.proceed()
        if not scheduler.running or self.hungry or self.waits.is_active or self.events.stepped:
            self.look_around()

    def dispatch(self) -> None:
        """Grant the free slots. The caller sees to it that the workers look at what is ready."""
        scheduler = self.scheduler
        if scheduler.gates:
            scheduler.dispatch(self.clock.now())
            self._follow_gates()
        else:
            scheduler.dispatch(0.0)

    def _follow_gates(self) -> None:
        scheduler = self.scheduler
        self._gate_alarm.set(scheduler.wakes_at)
        while scheduler.refused:
            job, error = scheduler.refused.popleft()
            _give_up_if_hopeless(job, error)
            self._report(job, FAILED, error)
            self.loop.call_soon(self.advance, job.group)

    def wake_gates_at(self, when: float) -> None:
        self.scheduler.wakes_at = min(self.scheduler.wakes_at, when)
        self._gate_alarm.set(when)

    def _wake_gates(self, now: float) -> None:
        self.scheduler.wake(now)
        for gate in self.scheduler.gates:
            gate.tick(now)
        self.advance()
        self._gate_alarm.set(self.scheduler.wakes_at)

    def reopen(self, key: Hashable) -> None:
        """Ask the gates again, for this key too, since an answer may have changed."""
        self.scheduler.reopen(key)
        self.advance()

    def look_around(self) -> None:
        """Serve those for whom the state of the pool as a whole matters."""
        if self.hungry:
            self._serve_hungry()
        if not self.scheduler.has_jobs:
            self._rest()
        if self.waits.is_active or self.waits.drains:
            self.waits.review()
        for tell in self.events.stepped:
            tell(self.clock.now())

    def _serve_hungry(self) -> None:
        bounds = self.limits.bounds
        for _ in range(len(self.hungry)):
            has_room = self.scheduler.has_idle_slot or (bounds is not None and bounds.has_room)
            if not (has_room and self.hungry):
                break
            del self.hungry[feed := next(iter(self.hungry))]
            feed.proceed()

    def _resize_windows(self) -> None:
        for feed in self.feeds:
            feed.size_window()
        self.hungry.update(self.feeds)

    def _end_burst(self) -> None:
        self._is_in_burst = False
        for tell in self.events.stepped:
            tell(self.clock.now())

    def _rest(self) -> None:
        """An idle pool keeps no timer and no task."""
        self.scheduler.rest()
        self.workers.dismiss()
        self.timeouts.drop_idle_timers()
        if self.scheduler.gates:
            self._deadlines.drop_idle_timers()
            for gate in self.scheduler.gates:
                gate.idle()
            self._gate_alarm.cancel()
        if self._sentinel is not None and not self.feeds:
            self._sentinel.dismiss()
            self._dismissed_sentinel, self._sentinel = self._sentinel, None

    def call_hooks(self) -> None:
        """Deliver the events that were made in mid-step, so that a hook may call the pool."""
        if self._is_calling_hooks:
            return
        self._is_calling_hooks = True
        try:
            while self.hook_calls:
                hooks, event = self.hook_calls.popleft()
                for name, hook in hooks:
                    call_safely(name, hook, event)
        finally:
            self._is_calling_hooks = False

    def cost_corrector(self, job: Job) -> CostCorrector | None:
        """What `ctx.set_cost` calls, from any thread and at any later time."""
        loop, key = self.loop, job.key
        for gate in self.scheduler.gates:
            if (bill := gate.bill_of(job)) is not None:
                break
        else:
            return None

        def correct(cost: dict[str, float]) -> None:
            gate.correct(bill, key, cost, self.clock.now())
            if self.scheduler.queued or self.scheduler.retrying:
                self.loop.call_soon(self.reopen, key)

        def correct_from_anywhere(cost: dict[str, float]) -> None:
            cost = checks.cost({unit: it for unit, it in cost.items() if bill.counts(unit)})
            if asyncio._get_running_loop() is loop:
                correct(cost)
            else:
                call_from_anywhere(loop, correct, cost)

        return correct_from_anywhere

    def seconds_held(self, job: Job) -> float:
        """What is left of a hold on the job's key or on the pool."""
        now = self.clock.now()
        return max(self.scheduler.status(key, now).held_for for key in {job.key, None})

    def make_room(self, no_slot_left: bool) -> bool:
        """Jobs that wait for others hold every slot, or a whole key. Add one, if that may be."""
        made = self.limits.make_room() if no_slot_left else self.limits.make_room_in_keys()
        if made:
            self.advance()
        return made

    def follow_no_waiting(self) -> None:
        unbegun = [it for it in self.workers.jobs() if it.state == RUNNING and it.began is None]
        self.limits.skip_waits(Limits.blocks_that_skip_waits > 0, unbegun, self.clock.now())
        if self.scheduler.has_jobs:
            self.advance()

    # Deadlines

    def need_deadlines(self) -> None:
        self.limits.need_deadlines(lambda: self._deadlines)

    def _deadline_passed(self, job: Job) -> None:
        gate = self.limits.deadlines
        assert gate is not None
        if job.running is not None:
            job.running.expire(lambda: gate.error(job))
        else:
            self.fail_waiting(job, gate.error(job))
            self.advance(job.group)

    # Cancelling

    def cancel(self, jobs: Iterable[Job], reason: object, delivery: Delivery = "now") -> None:
        touched: dict[Group, None] = {}
        for job in jobs:
            # A stop that is still on its way came first.
            [why] = job.group.stop_request_for(job) or (reason,)
            if job.running is not None:
                job.running.cancel(why, delivery)
            elif job.state <= RUNNING:
                self._withdraw(job)
                self._report(job, CANCELLED, why)
                touched[job.group] = None
        self.advance(*touched)

    def fail_unstarted(self, job: Job, error: Exception) -> None:
        """Fail a job that has a slot, and can get no task."""
        if job.state == RUNNING:
            self.fail_waiting(job, error)
            self.advance(job.group)

    def fail_waiting(self, job: Job, error: Exception) -> None:
        """Fail a job that has no attempt under way. The caller then calls `advance`."""
        self._withdraw(job, FAILED)
        self._report(job, FAILED, error)

    def _withdraw(self, job: Job, outcome: int = CANCELLED) -> None:
        if job.state == RUNNING and job.began is None:
            for tell in self.events.withdrawn:
                tell(job, self.clock.now())
        elif job in self._backoffs.get(job.lane, ()):
            self._stop_backoff(job)
        self.scheduler.move(job, outcome)

    def waiting_jobs(self, key: Hashable = None) -> list[Job]:
        """Those in line or in backoff: all of them, or one key's."""
        if key is None:
            return [*self.scheduler.waiting(), *chain(*self._backoffs.values())]
        lane = self.scheduler.lanes.get(key)
        return [] if lane is None else [*lane.waiting(), *self._backoffs.get(lane, ())]

    def jobs_in_task(self, task: asyncio.Task[Any]) -> list[Job]:
        return self.workers.holdings.of(id(task))

    def jobs(self) -> list[Job]:
        return self.waiting_jobs() + self.workers.jobs()

    def cancel_everything(self, reason: object, delivery: Delivery = "now") -> None:
        feeds = list(self.feeds)
        for feed in feeds:
            feed.interrupted(reason)
        self.cancel(self.jobs(), reason, delivery)
        self.advance(*feeds)

    def cancel_key(self, key: Hashable, reason: object) -> None:
        lane = self.scheduler.lanes.get(key)
        if lane is None:
            return
        jobs = self.waiting_jobs(key) + lane.running_jobs()
        if len(jobs) < lane.queued + lane.running + lane.retrying:  # some await their retry policy
            jobs += [it for it in self.workers.jobs() if it.lane is lane and it.state == BACKOFF]
        self.cancel([*jobs, *self.workers.key_borrowers.get(lane, ())], reason)

    def clear_queue(self, reason: object, key: Hashable = None) -> int:
        feeds = list(self.feeds) if key is None else []
        for feed in feeds:
            feed.cut_short(reason)
        queued = [job for job in self.waiting_jobs(key) if job.state == QUEUED]
        self.cancel(queued, reason)
        self.advance(*feeds)
        return len(queued)

    def close(self) -> None:
        """Take no new work, and read no more input."""
        self.is_closed = True
        feeds = list(self.feeds)
        for feed in feeds:
            feed.cut_short(CLOSED)
        self.advance(*feeds)

    # The loop

    def bind(self) -> None:
        """Belong to the running loop."""
        loop = asyncio._get_running_loop()
        if loop is self.loop:
            return
        if loop is None:
            raise PoolError(
                "this needs a running event loop in this thread: call it from async code, "
                "or use cuepool.blocking"
            )
        if self.is_busy():
            raise PoolError(_ELSEWHERE)
        has_history = self.events.is_heard and self.clock is not _NEVER_USED
        self._move_to(Clock(loop, self.clock.now() if has_history else None))

    def is_busy(self) -> bool:
        """Whether there is work. What a closed loop has left behind is written off."""
        if not (self.scheduler.has_jobs or self.feeds):
            return False
        if not self.loop.is_closed():
            return True
        self.write_off("the event loop was closed")
        return False

    def write_off(self, reason: str) -> None:
        """Count as cancelled all the work of a loop that will never run again. Nobody is told."""
        for job in self.jobs():
            job.running = None
            with suppress(AssertionError):  # a fork can come in the middle of another thread's step
                self._withdraw(job)
            if not job.outcome:
                job.outcome, job.value = CANCELLED, reason
        self.scheduler.clear()
        for gate in self.scheduler.gates:
            gate.forget_jobs()
        self.feeds.clear()
        self.hungry.clear()
        self.hook_calls.clear()
        self._move_to(self.clock)

    def leave_parent(self) -> None:
        """In the child of a fork: the loop and the work are the parent's."""
        if self.loop is not _NO_LOOP:
            _parents_tasks.append((self.workers, self._sentinel, self.jobs()))
            self.write_off("the process was forked")
            self._move_to(Clock(_NO_LOOP, self.clock.now()))

    def check_thread(self) -> bool:
        """Refuse to touch work that another thread is running. Returns whether there is work."""
        busy = self.is_busy()
        if busy and self.loop.is_running() and asyncio._get_running_loop() is not self.loop:
            raise PoolError(_ELSEWHERE)
        return busy

    def watch_for_shutdown(self) -> None:
        if self._sentinel is None:
            self._sentinel = ShutdownSentinel(self.loop, self._shut_down)

    def note_shutdown(self) -> None:
        """All tasks are being cancelled. Say so if a program that ended well leaves work undone."""
        if self._has_noted_shutdown or sys.exception() is not None:
            return
        self._has_noted_shutdown = True
        lost = sum(not job.group.has_caller and not job.outcome for job in self.jobs())
        if lost:
            logger.warning(
                "the event loop is ending, so %d added tasks are cancelled: "
                "use the pool in `async with`, or await pool.drain() first",
                lost,
            )

    def _shut_down(self) -> None:
        self.note_shutdown()
        self.cancel_everything("the event loop is shutting down", "never")

    @property
    def is_drained(self) -> bool:
        return not self.scheduler.has_jobs and not any(feed.delays_drain for feed in self.feeds)

    @property
    def expects_jobs(self) -> bool:
        return bool(self.feeds) and self.scheduler.has_jobs

    def is_winding_down(self) -> bool:
        """Whether the pool is idle, yet tasks of its own are about to end."""
        if self.scheduler.has_jobs:
            return False
        if self._dismissed_sentinel is not None and self._dismissed_sentinel.done():
            self._dismissed_sentinel = None
        workers = self.workers
        return bool(
            workers.coming or workers.assigned or workers.dismissed or self._dismissed_sentinel
        )

    async def wind_down(self) -> None:
        while self.is_winding_down():
            await asyncio.sleep(0)

    def close_runners(self) -> list[Future[None]]:
        return [end for runner in self.runners.values() for end in runner.close()]

    async def end_workers(self) -> None:
        """Close the runners, and wait for their workers to close what `per_worker` has made."""
        for end in self.close_runners():
            await asyncio.shield(asyncio.wrap_future(end))


def closed_error() -> PoolClosedError:
    return PoolClosedError("this pool is closed: `async with pool` opens it again")


def _give_up_if_hopeless(job: Job, error: BaseException) -> None:
    if isinstance(error, SharedStoreError) or (
        isinstance(error, BreakerOpenError) and error.key is None
    ):
        job.group.give_up(error)


def call_safely(name: str, hook: Callable[..., object], *details: object) -> None:
    try:
        hook(*details)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException:
        logger.exception("the %s hook raised; the task is not affected", name)


def skip_waits(change: int) -> None:
    """A block of `testing.no_waiting` has begun (+1) or ended (-1), on any thread."""
    Limits.blocks_that_skip_waits += change
    for driver in list(_drivers):
        is_elsewhere = asyncio._get_running_loop() is not driver.loop
        if driver.is_busy() and driver.loop.is_running() and is_elsewhere:
            call_from_anywhere(driver.loop, driver.follow_no_waiting)
        else:
            driver.follow_no_waiting()


def _after_fork() -> None:
    for driver in list(_drivers):
        driver.leave_parent()


_drivers: weakref.WeakSet[Driver] = weakref.WeakSet()
_parents_tasks: list[object] = []  # if collected, they would run their clean-up in the child
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
