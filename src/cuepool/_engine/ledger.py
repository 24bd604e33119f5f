"""What each job holds, and the counts that follow from it. Decides nothing and calls nobody."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from .job import DECIDING, FAILED, QUEUED, RETRYING, SUCCEEDED, Job
from .queue import Queue

if TYPE_CHECKING:
    from .group import Group
    from .observers import Audience
    from .pacing.pacer import Pacer


class Ledger:
    __slots__ = (
        "audience",
        "backoff",
        "cancelled",
        "express",
        "failed",
        "pacer",
        "queue",
        "queued",
        "retried",
        "retrying",
        "running",
        "succeeded",
    )

    queue: Queue
    backoff: dict[Job, asyncio.TimerHandle]

    def __init__(self) -> None:
        self.queued = self.running = self.retrying = 0
        self.succeeded = self.failed = self.cancelled = self.retried = 0
        self.express: dict[Group, None] = {}  # the groups that take shortcuts
        self.audience: Audience | None = None
        self.pacer: Pacer | None = None

    @property
    def has_jobs(self) -> bool:
        return bool(self.running or self.queued or self.retrying)

    def end_express(self) -> None:
        """Call this when a job begins to wait or leaves the line, and when the limits change."""
        while self.express:
            self.express.popitem()[0].express = False

    def _settle(self, job: Job, state: int, value: Any) -> None:
        if state == SUCCEEDED:
            self.succeeded += 1
        elif state == FAILED:
            self.failed += 1
        else:
            self.cancelled += 1
        self._report(job, state, value)

    def _report(self, job: Job, state: int, value: Any) -> None:
        job.state = state
        job.value = value
        if self.audience is not None:
            self.audience.settled(job)
        job.group.settled(job)

    def _count_retrying(self, job: Job, change: int) -> None:
        if self.express:
            self.end_express()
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
            if self.express:
                self.end_express()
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
            self.pacer.forget(job)
        job.worker = job.lane = None
        if lane is not None:
            self.queue.release(lane)
