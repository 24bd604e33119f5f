"""Slots, and every change of a job's state.

A step first moves jobs and counts, with no user code running. Only then come the hooks, the next
grants, and the groups that the step touched. Granting a slot runs nothing either, so whatever a
hook or a group cancels in the same step has not started.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from .._values import checks
from .._values.errors import PoolError, PoolValidationError, add_note, raisable
from .._values.overload import Overloaded
from .crew import Crew
from .interruption import Delivery
from .job import CANCELLED, DECIDING, FAILED, QUEUED, RETRYING, RUNNING, SUCCEEDED, Job
from .lookout import Lookout
from .queue import Queue
from .waits import Waits

if TYPE_CHECKING:
    from .group import Group, Runner
    from .observers import Audience
    from .pacing.pacer import Pacer


class Engine:
    __slots__ = (
        "__weakref__",
        "audience",
        "backoff",
        "cancelled",
        "concurrency",
        "crew",
        "failed",
        "feeds",
        "grace",
        "hungry",
        "limit",
        "lookout",
        "loop",
        "pacer",
        "paused",
        "queue",
        "queued",
        "retried",
        "retrying",
        "runners",
        "running",
        "succeeded",
        "waits",
    )

    loop: asyncio.AbstractEventLoop
    crew: Crew

    def __init__(self, concurrency: int, per_key: int | Callable[[Any], int], grace: float) -> None:
        self.concurrency = self.limit = concurrency  # `limit` is 0 while paused
        self.paused = False
        self.grace = grace
        self.queued = self.running = self.retrying = 0
        self.succeeded = self.failed = self.cancelled = self.retried = 0
        self.audience: Audience | None = None
        self.pacer: Pacer | None = None
        self.runners: dict[object, Runner] = {}
        self.loop = None  # type: ignore[assignment]
        self._empty(per_key)

    def _empty(self, per_key: int | Callable[[Any], int]) -> None:
        self.queue = Queue(per_key)
        self.waits = Waits(self)
        self.backoff: dict[Job, asyncio.TimerHandle] = {}
        self.feeds: dict[Any, None] = {}  # groups that read input, from start to close
        self.hungry: dict[Group, None] = {}  # feeds that would read on if a slot stood idle
        self.lookout: Lookout | None = None

    # The loop

    @property
    def has_jobs(self) -> bool:
        return bool(self.running or self.queued or self.retrying)

    def bind(self) -> None:
        """Belong to the running loop."""
        loop = asyncio._get_running_loop()
        if loop is None:
            raise PoolError(
                "this needs a running event loop in this thread: call it from async code, "
                "or use cuepool.blocking"
            )
        if loop is self.loop:
            return
        if self.is_busy() and not self.loop.is_closed():
            raise PoolError(_ELSEWHERE)
        self.loop = loop
        self.crew = Crew(self, loop)
        if self.pacer is not None:
            self.pacer.change_loop()

    def is_busy(self) -> bool:
        """Whether there is work. What a closed loop has left behind is written off."""
        if not (self.has_jobs or self.feeds):
            return False
        if not self.loop.is_closed():
            return True
        for job in self.jobs():
            job.worker = job.lane = None
            if job.state < SUCCEEDED:
                job.state, job.value = CANCELLED, "the event loop was closed"
        self.cancelled += self.queued + self.running + self.retrying
        self.queued = self.running = self.retrying = 0
        self._empty(self.queue.per_key)
        return False

    def check_thread(self) -> bool:
        """Refuse to touch work that another thread is running. Returns whether there is work."""
        busy = self.is_busy()
        if busy and self.loop.is_running() and asyncio._get_running_loop() is not self.loop:
            raise PoolError(_ELSEWHERE)
        return busy

    def close_runners(self) -> None:
        for runner in self.runners.values():
            runner.close()

    def post_lookout(self) -> None:
        if self.lookout is None:
            self.lookout = Lookout(self.loop, self._shut_down)

    def _shut_down(self) -> None:
        self.cancel_everything("the event loop is shutting down", "never")

    # Starting

    def submit(self, job: Job, *, start: bool = True) -> None:
        """Take in a job. With `start=False` it waits in line until the next `dispatch`."""
        group = job.group
        lane = None
        if job.key is not None or self.pacer is not None:
            try:
                if self.pacer is not None:
                    self.pacer.price(job)
                if job.key is not None:
                    lane = self.queue.lanes.get(job.key) or self.queue.open_lane(job.key)
            except Exception as error:
                self.reject(job, error)
                return
            job.lane = lane
        if self.audience is not None:
            self.audience.submitted(job)
        queue = self.queue
        if (
            self.running < self.limit
            and not (queue.in_order or queue.early or queue.parked or group.gated)
            and self.pacer is None
            and start
            and (lane is None or (not lane.queued and lane.running + lane.retrying < lane.limit))
        ):
            if lane is not None:
                lane.running += 1
            self.running += 1
            job.state = RUNNING
            crew = self.crew
            crew.ready.append(job)
            if not crew.turn_ends:
                crew.open_turn()
            return
        self.queued += 1
        group.queued += 1
        queue.add(job)
        if self.running < self.limit and start:
            self.dispatch()
        if self.lookout is None and job.state == QUEUED:
            self.post_lookout()
        if self.waits.blocked:
            self.waits.review()

    def reject(self, job: Job, error: BaseException) -> None:
        """Fail a job that was never taken in."""
        try:
            checks.key(job.key)
        except PoolValidationError as unhashable:
            job.key, error = None, unhashable
        error = raisable(error)
        add_note(error, f"cuepool: in {job.group.describe(job)}, before it started")
        self.turn_down(job, FAILED, error)

    def turn_down(self, job: Job, state: int, value: object) -> None:
        """Settle a job without taking it in."""
        if self.audience is not None:
            self.audience.submitted(job)
        self.failed += state == FAILED
        self.cancelled += state == CANCELLED
        self._report(job, state, value)
        self.advance(job.group)

    def dispatch(self) -> None:
        """Grant free slots to the best jobs that may start."""
        queue = self.queue
        while self.running < self.limit:
            job = queue.pop()
            if job is None:
                return
            group = job.group
            if group.gated and not group.may_start(job):
                queue.park(job)
                continue
            if self.pacer is not None and not self.pacer.admit(job):
                if self.pacer.blocks_pool:
                    return
                continue
            lane = job.lane
            if job.state == QUEUED:
                self.queued -= 1
                group.queued -= 1
            else:
                self._count_retrying(job, -1)
            if lane is not None:
                queue.leave_lane(job, lane)
                lane.running += 1
                queue.offer(lane)
            self.running += 1
            job.state = RUNNING
            crew = self.crew
            crew.ready.append(job)
            if not crew.turn_ends:
                crew.open_turn()

    @property
    def has_idle_slot(self) -> bool:
        return self.running < self.limit and not (self.queue.in_order or self.queue.early)

    def set_limit(self, concurrency: int, *, paused: bool) -> None:
        """Change the limit. The caller then calls `advance`."""
        if concurrency > self.concurrency:
            self.hungry.update(self.feeds)
        self.concurrency, self.paused = concurrency, paused
        self.limit = 0 if paused else concurrency

    # Ending

    def finish(self, job: Job, state: int, value: Any) -> None:
        """End a job whose code has ended. Its worker takes the next job, so none is hired."""
        if job.state == RUNNING and job.lane is None:
            self.running -= 1
            job.worker = None
        else:
            self._vacate(job)
        if state == SUCCEEDED:
            self.succeeded += 1
        elif state == FAILED:
            self.failed += 1
        else:
            self.cancelled += 1
        job.state = state
        job.value = value
        group = job.group
        if self.audience is None:
            group.settled(job)
        else:
            self._report(job, state, value)
            self.audience.deliver()
        if self.queued or self.retrying:
            self.dispatch()
        group.proceed()
        if not self.running or self.hungry or self.waits.active or self.audience is not None:
            self._look_around()

    def back_off(self, job: Job, error: BaseException, delay: float) -> None:
        """Keep a failed job's key, and try again after `delay`."""
        if job.state == RUNNING:
            self._give_up_slot(job)
        job.state = RETRYING
        job.worker = None
        self.retried += 1
        if self.audience is not None:
            self.audience.retrying(job, error, delay)
        job.attempt += 1
        if delay:
            self.backoff[job] = self.loop.call_later(delay, self._end_backoff, job)
        else:
            self.queue.add(job)
        self.post_lookout()
        self.advance(job.group, hire=False)

    def _end_backoff(self, job: Job) -> None:
        del self.backoff[job]
        self.queue.add(job)
        self.advance(job.group)

    def step_aside(self, job: Job) -> None:
        """Free the slot of a job whose retry policy has to wait for something."""
        self._give_up_slot(job)
        job.state = DECIDING
        self.advance(job.group)

    def hold_after(self, job: Job, error: BaseException) -> float | None:
        """How long a failure holds back its retry, or None if it rules one out."""
        if self.pacer is None and not isinstance(error, Overloaded):
            return 0.0
        return self.need_pacer().failed(job, error)

    def need_pacer(self) -> Pacer:
        if self.pacer is None:
            from .pacing.pacer import Pacer

            self.pacer = Pacer(self)
            for feed in self.feeds:
                feed.plain = feed.relays = False
        return self.pacer

    def report_overdue(self, job: Job, error: BaseException) -> None:
        """Report a timeout while the job's code runs on, with its slot and key."""
        self.hold_after(job, error)
        job.group.overdue += 1
        self._report(job, FAILED, error)
        self.advance(job.group)

    def release_overdue(self, job: Job) -> None:
        job.group.overdue -= 1
        self._vacate(job)
        self.failed += 1
        self.advance(job.group)

    def cancel(self, jobs: Iterable[Job], reason: object, delivery: Delivery = "now") -> None:
        touched: dict[Group, None] = {}
        for job in jobs:
            if job.worker is not None:
                job.worker.cancel(reason, delivery)
            elif job.state < SUCCEEDED:
                self._vacate(job)
                self.cancelled += 1
                self._report(job, CANCELLED, reason)
                touched[job.group] = None
        self.advance(*touched)

    def fail_waiting(self, job: Job, error: BaseException) -> None:
        """Fail a job that can no longer start. The caller then calls `advance`."""
        self._vacate(job)
        self.failed += 1
        self._report(job, FAILED, error)

    def cancel_everything(self, reason: object, delivery: Delivery = "now") -> None:
        feeds = list(self.feeds)
        for feed in feeds:
            feed.interrupted(reason)
        self.cancel(self.jobs(), reason, delivery)
        self.advance(*feeds)

    def clear_queue(self, reason: object) -> int:
        feeds = list(self.feeds)
        for feed in feeds:
            feed.cut_short(reason)
        queued = [job for job in self.queue.waiting() if job.state == QUEUED]
        self.cancel(queued, reason)
        self.advance(*feeds)
        return len(queued)

    def jobs(self) -> list[Job]:
        return [*self.queue.waiting(), *self.backoff, *self.crew.jobs()]

    def _report(self, job: Job, state: int, value: Any) -> None:
        job.state = state
        job.value = value
        if self.audience is not None:
            self.audience.settled(job)
        job.group.settled(job)

    def _count_retrying(self, job: Job, change: int) -> None:
        self.retrying += change
        job.group.retrying += change
        if job.lane is not None:
            job.lane.retrying += change

    def _give_up_slot(self, job: Job) -> None:
        self.running -= 1
        self._count_retrying(job, +1)
        if job.lane is not None:
            job.lane.running -= 1
            self.queue.offer(job.lane)

    def _vacate(self, job: Job) -> None:
        """Give back whatever the job holds or waits in."""
        state, lane = job.state, job.lane
        if state == QUEUED:
            self.queued -= 1
            job.group.queued -= 1
            self.queue.withdraw(job)
        elif state in (RETRYING, DECIDING):
            self._count_retrying(job, -1)
            if job in self.backoff:
                self.backoff.pop(job).cancel()
            elif state == RETRYING:
                self.queue.withdraw(job)
        else:
            self.running -= 1
            if lane is not None:
                lane.running -= 1
        if self.pacer is not None:
            self.pacer.refund(job)
        job.worker = job.lane = None
        if lane is not None:
            self.queue.offer(lane)

    # After a step

    def advance(self, *groups: Group, hire: bool = True) -> None:
        if self.audience is not None:
            self.audience.deliver()
        self.dispatch()
        for group in groups:
            group.proceed()
        self._look_around()
        if hire and self.crew.ready:
            self.crew.hire()

    def _look_around(self) -> None:
        hungry = self.hungry
        while hungry and self.has_idle_slot:
            feed = next(iter(hungry))
            del hungry[feed]
            feed.proceed()
        if not self.has_jobs:
            self._rest()
        if self.waits.active or self.waits.drains:
            self.waits.review()
        if self.audience is not None:
            self.audience.stepped()

    def _rest(self) -> None:
        self.crew.ready.clear()
        queue = self.queue
        if queue.in_order or queue.early or queue.parked:
            queue.sweep()
            queue.parked.clear()
        if self.pacer is not None:
            self.pacer.rest()
        if self.lookout is not None and not self.feeds:
            self.lookout.relieve()
            self.crew.leaving, self.lookout = self.lookout, None


_ELSEWHERE = (
    "this pool is busy on another thread or event loop: make a pool for each loop, "
    "use cuepool.blocking.Pool, or stop it from here with an AbortSignal"
)
