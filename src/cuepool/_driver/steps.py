"""Every step in a job's life, on one event loop.

A step first moves the job, with no user code running. Only then come the hooks, the next grants,
and the groups that the step touched. Granting a slot runs nothing either, so whatever a hook or a
group cancels in the same step has not started.
"""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain
from math import inf
from typing import Any, Protocol, TypeAlias

from .._gates.gate import Wait
from .._jobs.events import AttemptFailure, Events
from .._jobs.job import (
    BACKOFF,
    CANCELLED,
    DUE,
    FAILED,
    NO_OPTIONS,
    QUEUED,
    RUNNING,
    SUCCEEDED,
    Delivery,
    Group,
    Job,
    Lane,
)
from .._scheduler.order import OldestFirst
from .._scheduler.reasons import status_of
from .._scheduler.scheduler import Scheduler
from .._values import checks
from .._values.any_of import AnyOf
from .._values.context import CostCorrector
from .._values.errors import (
    BreakerOpenError,
    PoolValidationError,
    SharedStoreError,
    add_note,
    uncancelling,
)
from .._values.signal import call_from_anywhere
from .blocking_calls import BlockingCalls
from .clock import Alarm, Clock, Timeouts
from .gate_host import OpenFeed, PoolAsHost
from .holders import Holdings
from .limits import Limits

logger = logging.getLogger("cuepool")

# Unless something listens, jobs that come within this time share one instant, to save memory.
_SAME_ARRIVAL = 0.001

NamedHook: TypeAlias = tuple[str, Callable[[Any], object]]


class _Workers(Protocol):
    """See `workers.Workers`, which runs these steps and so imports this file."""

    key_borrowers: dict[Lane | None, list[Job]]
    holdings: Holdings

    def start(self) -> None: ...
    def dismiss(self) -> None: ...
    def jobs(self) -> list[Job]: ...


class _Waits(Protocol):
    """See `waits.Waits`."""

    is_active: bool
    drains: dict[asyncio.Future[None], None]

    def wake_satisfied(self) -> None: ...


class Steps:
    """The part of a `Driver` that attempts, workers and executors call."""

    __slots__ = (
        "_backoffs",
        "_blocking_calls",
        "_deadlines",
        "_gate_alarm",
        "_is_calling_hooks",
        "_is_in_burst",
        "_last_arrival",
        "clock",
        "events",
        "feeds",
        "feeds_waiting_for_room",
        "grace",
        "hook_calls",
        "is_closed",
        "is_entered",
        "is_watching_for_shutdown",
        "limits",
        "loop",
        "name",
        "retried",
        "scheduler",
        "timeouts",
        "title",
        "waits",
        "workers",
    )

    # These belong to one loop. `Driver` makes them again when the pool moves to another.
    clock: Clock
    loop: asyncio.AbstractEventLoop
    timeouts: Timeouts[Any]  # of attempts
    workers: _Workers
    waits: _Waits

    def __init__(self, concurrency: int, grace: float, name: str | None) -> None:
        self.name = name
        self.title = "the pool" if name is None else f"pool {name!r}"  # in messages
        self.grace = grace
        self.scheduler = Scheduler(concurrency, OldestFirst())
        self.events = Events()
        self.feeds: dict[OpenFeed, None] = {}  # from their start to their close
        self.feeds_waiting_for_room: dict[OpenFeed, None] = {}
        self.limits = Limits(PoolAsHost(self), self._resize_windows)
        self.hook_calls: deque[tuple[list[NamedHook], object]] = deque()  # each with its event
        self.retried = 0
        self.is_entered = False  # by a `with` block, for which threads and processes stay
        self.is_closed = False  # to new work
        self._blocking_calls = BlockingCalls()

    def _move_to(self, clock: Clock) -> None:
        self.clock, self.loop = clock, clock.loop
        self._deadlines = Timeouts(clock, self._deadline_passed)
        self._last_arrival = -inf
        self._backoffs: dict[Lane | None, dict[Job, asyncio.TimerHandle]] = {}
        self._gate_alarm = Alarm(clock, self._wake_gates)
        self._is_in_burst = self._is_calling_hooks = False
        self.is_watching_for_shutdown = False

    def watch_for_shutdown(self) -> None:
        """Notice from now on if all the loop's tasks are cancelled: a waiting job has no task."""
        raise NotImplementedError

    def note_shutdown(self) -> None:
        raise NotImplementedError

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
        if job.key is not None or self.events.is_heard or job.options is not NO_OPTIONS:
            if job.options.cost is not None:
                self.limits.need_rates()  # which checks its units
            try:
                if type(job.key) is AnyOf:
                    self._check_and_join_choice(job, job.key, now)
                else:
                    for gate in scheduler.gates:
                        gate.check_submission(job, now)
                    if job.key is not None and not job.options.borrows_key:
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
            if not self.is_watching_for_shutdown and job.state == QUEUED:
                self.watch_for_shutdown()
            if self.waits.is_active:
                self.waits.wake_satisfied()

    def _check_and_join_choice(self, job: Job, any_of: AnyOf, now: float) -> None:
        job.options, job.key = job.options.with_any_of(any_of), None  # no key's limits apply yet
        try:
            for gate in self.scheduler.gates:
                gate.check_submission(job, now)
        finally:
            job.key = any_of
        job.lane = job.options.choice = self.scheduler.lane_of(any_of)

    def _announce(self, job: Job, now: float) -> None:
        for tell in self.events.submitted:
            tell(job, now)
        if self.events.stepped and not self._is_in_burst:
            # Submissions share one `stepped` for each burst.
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
        self.end_step(job.group)

    # An attempt ends. Its worker is about to look for the next job, so none is started for that.

    def finish(self, job: Job, outcome: int, value: Any) -> None:
        """End a job whose code has ended, and start the next. Only an overdue job ends elsewhere.

        The next job is its feed's next item, in the same `Job`, or else the first in line.
        """
        group = job.group
        # If nothing could see the slot come free, it passes straight on.
        if group.may_hand_over and outcome == SUCCEEDED and group.hand_over(job, value):
            job.current_attempt = None
            return
        job.current_attempt, job.attempts_made = None, job.attempt
        self.scheduler.move(job, outcome)
        self._report(job, outcome, value)
        if group.refills_after_hooks and outcome == SUCCEEDED:
            self.call_hooks()
            if group.refill(job) and not self.feeds_waiting_for_room:
                return
        self._follow_up(group)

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
        self.end_step(job.group)

    def refuse_retry(self, job: Job, delay: float) -> Exception | None:
        """The error for a job that cannot afford its backoff, as its deadline would pass."""
        now = self.clock.now()
        reason = status_of(self.scheduler, job.key, now).waiting_for if job.group.deadline else None
        try:
            self.scheduler.check_wait(
                job, Wait(reason or "backoff", "job", now + delay, now + delay)
            )
        except Exception as error:
            return error.with_traceback(None)
        return None

    def back_off(self, job: Job, error: BaseException, delay: float) -> None:
        """Keep a failed job's key, and try again after `delay`."""
        job.current_attempt = None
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
        self.end_step(job.group)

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
        self.end_step(job.group)

    def release_overdue(self, job: Job) -> None:
        job.current_attempt = None
        job.group.overdue -= 1
        self.scheduler.move(job, FAILED)
        self.end_step(job.group)

    def _report(self, job: Job, outcome: int, value: Any) -> None:
        """Every outcome passes through here, once, unless its group has taken it by `hand_over`."""
        job.outcome = outcome
        job.value = value
        if self.events.settled:
            now = self.clock.now()
            for tell in self.events.settled:
                tell(job, now)
        job.group.settled(job)

    # After a step

    def end_step(self, *groups: Group | OpenFeed) -> None:
        """Follow up a step that was taken outside a worker, and start one for what is ready."""
        for group in groups or [None]:
            self._follow_up(group)
        if self.scheduler.ready:
            self.workers.start()

    def _follow_up(self, group: Group | OpenFeed | None) -> None:
        """Do all that had to wait until the counts added up again, in this order."""
        scheduler = self.scheduler
        if self.hook_calls:
            self.call_hooks()
        if scheduler.queued or scheduler.retrying:
            self.dispatch()
        if self.feeds_waiting_for_room and self.limits.bounds is not None:
            # Or the feed whose job has ended would take every place again.
            self._wake_feeds_with_room()
        if group is not None and group.reads_input:
            group.act_on_news()
        if (
            not scheduler.running
            or self.feeds_waiting_for_room
            or self.waits.is_active
            or self.events.stepped
        ):
            self.notify_waiters()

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
            self.loop.call_soon(self.end_step, job.group)

    def wake_gates_at(self, when: float) -> None:
        self.scheduler.wakes_at = min(self.scheduler.wakes_at, when)
        self._gate_alarm.set(when)

    def _wake_gates(self, now: float) -> None:
        self.scheduler.wake(now)
        for gate in self.scheduler.gates:
            gate.tick(now)
        self.end_step()
        self._gate_alarm.set(self.scheduler.wakes_at)

    def reopen(self, key: Hashable) -> None:
        """Ask the gates again, for this key too, since an answer may have changed."""
        self.scheduler.reopen(key)
        self.end_step()

    def notify_waiters(self) -> None:
        """Wake blocked feeds and `drain()`, and clean up if idle."""
        if self.feeds_waiting_for_room:
            self._wake_feeds_with_room()
        if not self.scheduler.has_jobs:
            self._clean_up_idle()
        if self.waits.is_active or self.waits.drains:
            self.waits.wake_satisfied()
        for tell in self.events.stepped:
            tell(self.clock.now())

    def _wake_feeds_with_room(self) -> None:
        bounds = self.limits.bounds
        for _ in range(len(self.feeds_waiting_for_room)):
            has_room = self.scheduler.has_idle_slot or (bounds is not None and bounds.has_room)
            if not (has_room and self.feeds_waiting_for_room):
                break
            del self.feeds_waiting_for_room[feed := next(iter(self.feeds_waiting_for_room))]
            feed.act_on_news()

    def _resize_windows(self) -> None:
        for feed in self.feeds:
            feed.size_window()
        self.feeds_waiting_for_room.update(self.feeds)

    def _end_burst(self) -> None:
        self._is_in_burst = False
        for tell in self.events.stepped:
            tell(self.clock.now())

    def _clean_up_idle(self) -> None:
        """An idle pool keeps no timer and no task."""
        self.scheduler.drop_stale_entries()
        self.workers.dismiss()
        self.timeouts.drop_idle_timers()
        if self.scheduler.gates:
            self._deadlines.drop_idle_timers()
            for gate in self.scheduler.gates:
                gate.became_idle()
            self._gate_alarm.cancel()

    # For running attempts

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
        return max(status_of(self.scheduler, key, now).held_for for key in {job.key, None})

    def make_room(self, no_slot_left: bool) -> bool:
        """Jobs that wait for others hold every slot, or a whole key. Add one, if that may be."""
        made = self.limits.make_room() if no_slot_left else self.limits.make_room_in_keys()
        if made:
            self.end_step()
        return made

    # Deadlines

    def need_deadlines(self) -> None:
        self.limits.need_deadlines(lambda: self._deadlines)

    def _deadline_passed(self, job: Job) -> None:
        if job.current_attempt is not None:
            job.current_attempt.expire(lambda: self.limits.deadline_error(job))
        else:
            self.fail_waiting(job, self.limits.deadline_error(job))
            self.end_step(job.group)

    # Ending a job early

    def cancel(self, jobs: Iterable[Job], reason: object, delivery: Delivery = "now") -> None:
        touched: dict[Group, None] = {}
        for job in jobs:
            # A stop that is still on its way came first.
            [why] = job.group.stop_request_for(job) or (reason,)
            if job.current_attempt is not None:
                job.current_attempt.cancel(why, delivery)
            elif job.state <= RUNNING:
                self._withdraw(job)
                self._report(job, CANCELLED, why)
                touched[job.group] = None
        self.end_step(*touched)

    def fail_unstarted(self, job: Job, error: Exception) -> None:
        """Fail a job that has a slot, and can get no task."""
        if job.state == RUNNING:
            self.fail_waiting(job, error)
            self.end_step(job.group)

    def fail_waiting(self, job: Job, error: Exception) -> None:
        """Fail a job that has no attempt under way. The caller then calls `end_step`."""
        self._withdraw(job, FAILED)
        self._report(job, FAILED, error)

    def _withdraw(self, job: Job, outcome: int = CANCELLED) -> None:
        if job.state == RUNNING and job.began is None:
            for tell in self.events.withdrawn:
                tell(job, self.clock.now())
        elif job in self._backoffs.get(job.lane, ()):
            self._stop_backoff(job)
        self.scheduler.move(job, outcome)

    # What the pool holds

    def waiting_jobs(self, key: Hashable = None) -> list[Job]:
        """Those in line or in backoff: all of them, or one key's."""
        if key is None:
            return [*self.scheduler.waiting(), *chain(*self._backoffs.values())]
        lane = self.scheduler.lanes.get(key)
        return [] if lane is None else [*lane.waiting(), *self._backoffs.get(lane, ())]

    def retrying_jobs(self, key: Hashable) -> Iterator[Job]:
        """Those in backoff, and the retries that wait for their key: all of them, or one key's."""
        lanes = self.scheduler.lanes
        for lane in chain([None], lanes.values()) if key is None else [lanes[key]]:
            yield from self._backoffs.get(lane, ())
            if lane is not None:
                yield from lane.due or ()

    def jobs_in_task(self, task: asyncio.Task[Any]) -> list[Job]:
        return self.workers.holdings.of(id(task))

    def jobs(self) -> list[Job]:
        return self.waiting_jobs() + self.workers.jobs()

    @property
    def is_drained(self) -> bool:
        return not self.scheduler.has_jobs and not any(feed.delays_drain for feed in self.feeds)

    @property
    def expects_jobs(self) -> bool:
        return bool(self.feeds) and self.scheduler.has_jobs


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
