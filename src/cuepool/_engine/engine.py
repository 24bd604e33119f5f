"""The scheduler as a whole: its settings, the loop that it belongs to, and stopping all of it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._values.errors import PoolError
from .._values.overload import Overloaded
from .crew import Crew
from .interruption import Delivery
from .job import CANCELLED, FAILED, QUEUED, SUCCEEDED, Job
from .lane import Lane
from .lookout import Lookout
from .queue import Queue
from .scheduler import Scheduler
from .waits import Waits

if TYPE_CHECKING:
    from .group import Runner
    from .pacing.pacer import Pacer


_ELSEWHERE = (
    "this pool is busy on another thread or event loop: make a pool for each loop, "
    "use cuepool.blocking.Pool, or stop it from here with an AbortSignal"
)


class Engine(Scheduler):
    __slots__ = ("__weakref__", "concurrency", "grace", "paused", "runners")

    def __init__(self, concurrency: int, per_key: int | Callable[[Any], int], grace: float) -> None:
        super().__init__()
        self.concurrency = self.limit = concurrency
        self.paused = False
        self.grace = grace
        self.runners: dict[object, Runner] = {}
        self.loop = None  # type: ignore[assignment]
        self._empty(per_key)

    def _empty(self, per_key: int | Callable[[Any], int]) -> None:
        self.end_express()
        self.queue = Queue(per_key)
        self.waits = Waits(self)
        self.backoff, self.feeds, self.hungry = {}, {}, {}
        self.lookout = None

    def set_limit(self, concurrency: int, *, paused: bool) -> None:
        """Change the limit. The caller then calls `advance`."""
        if concurrency > self.concurrency:
            self.hungry.update(self.feeds)
        for feed in self.feeds:
            feed.window = feed.buffer or concurrency
        self.end_express()
        self.concurrency, self.paused = concurrency, paused
        self.limit = 0 if paused else concurrency

    def need_pacer(self) -> Pacer:
        if self.pacer is None:
            from .pacing.pacer import Pacer

            self.pacer = Pacer(self)
            for job in self.jobs() if self.has_jobs else ():
                job.group.watched = True
            for feed in self.feeds:
                feed.watched, feed.direct = True, False
            self.end_express()
        return self.pacer

    def hold_after(self, job: Job, error: BaseException) -> float | None:
        """How long a failure holds back its retry, or None if it rules one out."""
        if self.pacer is None and not isinstance(error, Overloaded):
            return 0.0
        return self.need_pacer().failed(job, error)

    def report_overdue(self, job: Job, error: BaseException) -> None:
        """Report a timeout while the job's code runs on, with its slot and key."""
        self.hold_after(job, error)
        job.group.overdue += 1
        self._report(job, FAILED, error)
        self.advance(job.group)

    def keep_key(self, lane: Lane) -> None:
        """Hold a key, with no job, until `release_key`. Safe in mid-step."""
        lane.retrying += 1

    def release_key(self, lane: Lane) -> None:
        lane.retrying -= 1
        self.queue.release(lane)
        self.advance()

    def close_runners(self) -> None:
        for runner in self.runners.values():
            runner.close()

    # The loop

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
        if self.is_busy():
            raise PoolError(_ELSEWHERE)
        previous, self.loop = self.loop, loop
        self.crew = Crew(self, loop)
        if self.pacer is not None and previous is not None:
            self.pacer.change_loop(previous)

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

    def post_lookout(self) -> None:
        if self.lookout is None:
            self.lookout = Lookout(self.loop, self._shut_down)

    def _shut_down(self) -> None:
        self.cancel_everything("the event loop is shutting down", "never")

    # Every job at once

    def jobs(self) -> list[Job]:
        return [*self.queue.waiting(), *self.backoff, *self.crew.jobs()]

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
