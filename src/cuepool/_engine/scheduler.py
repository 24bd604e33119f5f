"""Slots, and the changes of a job's state.

A step first moves jobs and counts, with no user code running. Only then come the hooks, the next
grants, and the groups that the step touched. Granting a slot runs nothing either, so whatever a
hook or a group cancels in the same step has not started.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .._values import checks
from .._values.errors import PoolValidationError, add_note, uncancelling
from .crew import Crew
from .interruption import Delivery
from .job import CANCELLED, DECIDING, FAILED, QUEUED, RETRYING, RUNNING, SUCCEEDED, Job
from .ledger import Ledger
from .lookout import Lookout
from .waits import Waits

if TYPE_CHECKING:
    from .group import Group


class Scheduler(Ledger):
    __slots__ = ("crew", "feeds", "hungry", "limit", "lookout", "loop", "waits")

    loop: asyncio.AbstractEventLoop
    crew: Crew
    waits: Waits
    limit: int  # the concurrency, or 0 while paused
    feeds: dict[Any, None]  # groups that read input, from start to close
    hungry: dict[Group, None]  # feeds that would read on if a slot stood idle
    lookout: Lookout | None

    def post_lookout(self) -> None:
        raise NotImplementedError

    # Starting

    def submit(self, job: Job, cost: dict[str, float] | None = None, start: bool = True) -> None:
        """Take in a job. With `start` false it waits in line until the next `dispatch`.

        The caller sees to it that the crew looks at what is ready.
        """
        job.attempt = 1
        job.worker = job.lane = lane = None
        try:
            if self.pacer is not None:
                job.group.watched = True
                self.pacer.price(job, cost)
            if job.key is not None:
                job.lane = lane = self.queue.lanes.get(job.key) or self.queue.open_lane(job.key)
        except Exception as error:
            self.reject(job, error)
            return
        if self.audience is not None:
            self.audience.submitted(job)
        if (
            self.running < self.limit
            and start
            and self.pacer is None
            and not job.group.gated
            and not ((self.queued or self.retrying) and self.queue.has_entries())
            and (lane is None or lane.running + lane.retrying < lane.limit)
        ):
            if lane is not None:
                lane.running += 1
            self.running += 1
            job.state = RUNNING
            self.crew.ready.append(job)
            return
        if self.express:
            self.end_express()
        job.state = QUEUED
        self.queued += 1
        job.group.queued += 1
        self.queue.add(job)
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
        error = uncancelling(error, "something that it needed")
        add_note(error, f"cuepool: in {job.group.describe(job)}, before it started")
        self.turn_down(job, FAILED, error)

    def turn_down(self, job: Job, state: int, value: object) -> None:
        """Settle a job without taking it in."""
        job.attempt = 0
        job.worker = job.lane = None
        if self.pacer is not None:
            self.pacer.forget(job)
        if self.audience is not None:
            self.audience.submitted(job)
        self._settle(job, state, value)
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
            self.crew.ready.append(job)

    @property
    def has_idle_slot(self) -> bool:
        return self.running < self.limit and not (self.queue.in_order or self.queue.early)

    # Ending

    def succeed(self, job: Job, value: Any) -> None:
        """`finish` a running job that returned, skipping what only pacing and hooks need."""
        if self.pacer is not None or self.audience is not None:
            self.finish(job, SUCCEEDED, value)
            return
        self.running -= 1
        self.succeeded += 1
        job.state = SUCCEEDED
        job.value = value
        job.worker = None
        if job.lane is not None:
            lane, job.lane = job.lane, None
            lane.running -= 1
            self.queue.release(lane)
        group = job.group
        group.settled(job)
        if self.queued or self.retrying:
            self.dispatch()
        group.proceed()
        if not self.running or self.hungry or self.waits.active:
            self.look_around()

    def finish(self, job: Job, state: int, value: Any) -> None:
        """End a job whose code has ended. Its worker takes the next job, so none is hired."""
        self._vacate(job)
        self._settle(job, state, value)
        self.advance(job.group, hire=False)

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

    def release_overdue(self, job: Job) -> None:
        job.group.overdue -= 1
        self._vacate(job)
        self.failed += 1
        self.advance(job.group)

    def cancel(self, jobs: Iterable[Job], reason: object, delivery: Delivery = "now") -> None:
        touched: dict[Group, None] = {}
        for job in jobs:
            # A stop that is still on its way came first.
            [why] = job.group.stop_request or (reason,)
            if job.worker is not None:
                job.worker.cancel(why, delivery)
            elif job.state < SUCCEEDED:
                self._vacate(job)
                self._settle(job, CANCELLED, why)
                touched[job.group] = None
        self.advance(*touched)

    def fail_waiting(self, job: Job, error: BaseException) -> None:
        """Fail a job that can no longer start. The caller then calls `advance`."""
        self._vacate(job)
        self._settle(job, FAILED, error)

    # After a step

    def advance(self, *groups: Group, hire: bool = True) -> None:
        if self.audience is not None:
            self.audience.deliver()
        self.dispatch()
        for group in groups:
            group.proceed()
        self.look_around()
        if hire and self.crew.ready:
            self.crew.hire()

    def look_around(self) -> None:
        while self.hungry and self.has_idle_slot:
            feed = next(iter(self.hungry))
            del self.hungry[feed]
            feed.proceed()
        if not (self.running or self.queued or self.retrying):
            self._rest()
        if self.waits.active or self.waits.drains:
            self.waits.review()
        if self.audience is not None:
            self.audience.stepped()

    def _rest(self) -> None:
        self.crew.ready.clear()
        queue = self.queue
        if queue.has_entries():
            queue.sweep()
            queue.parked.clear()
        if self.pacer is not None:
            self.pacer.rest()
        if self.lookout is not None and not self.feeds:
            self.lookout.relieve()
            self.crew.leaving, self.lookout = self.lookout, None
