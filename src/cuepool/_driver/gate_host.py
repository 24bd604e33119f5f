"""Carries out what gates ask of their pool. They ask in mid-step, so most of it waits a turn."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Protocol

from .._jobs.events import Events
from .._jobs.job import BACKOFF, DUE, QUEUED, Group, Job
from .._scheduler.reasons import job_waits_for
from .._scheduler.scheduler import Scheduler
from .._values.status import WaitReason
from .clock import Clock


class OpenFeed(Protocol):
    """What the driver needs of a feed."""

    @property
    def reads_input(self) -> bool: ...
    @property
    def delays_drain(self) -> bool: ...
    def act_on_news(self) -> None: ...
    def cut_short(self, reason: object) -> None: ...
    def interrupted(self, reason: object) -> None: ...
    def give_up(self, error: Exception) -> None: ...
    def read_ahead(self, count: int) -> None: ...
    def size_window(self) -> None: ...


class _Steps(Protocol):
    clock: Clock
    events: Events
    feeds: dict[OpenFeed, None]
    scheduler: Scheduler
    title: str
    is_closed: bool

    def end_step(self, *groups: Group | OpenFeed) -> None: ...
    def reopen(self, key: Hashable) -> None: ...
    def wake_gates_at(self, when: float) -> None: ...
    def waiting_jobs(self, key: Hashable = None) -> Iterable[Job]: ...
    def retrying_jobs(self, key: Hashable) -> Iterator[Job]: ...
    def fail_waiting(self, job: Job, error: Exception) -> None: ...


class PoolAsHost:
    """The `GateHost` of every gate of one pool."""

    def __init__(self, driver: _Steps) -> None:
        self._driver = driver
        self.scheduler = driver.scheduler
        self.events = driver.events
        self.title = driver.title
        self._to_fail: dict[Hashable, Callable[[], Exception]] = {}

    @property
    def clock(self) -> Clock:
        return self._driver.clock

    @property
    def concurrency(self) -> int:
        return self.scheduler.concurrency

    @property
    def is_closed(self) -> bool:
        return self._driver.is_closed

    def has_work(self, key: Hashable) -> bool:
        return self.scheduler.has_jobs if key is None else key in self.scheduler.lanes

    def has_untried_work(self, key: Hashable, behind: Job) -> bool:
        waiting = self.scheduler if key is None else self.scheduler.lanes[key]
        choice = behind.options.choice
        return waiting.queued > 0 or bool(choice and choice.queued) or behind.group.has_unread_input

    def has_rival(self, job: Job) -> bool:
        return self.scheduler.has_rival(job)

    def startable(self, key: Hashable, skip: int = 0) -> Iterator[Job]:
        return self.scheduler.startable(key, skip)

    def retrying(self, key: Hashable) -> Iterator[Job]:
        return self._driver.retrying_jobs(key)

    def waiting_for(self, job: Job) -> WaitReason | None:
        return job_waits_for(self.scheduler, job, self.clock.now())

    def wake_at(self, when: float) -> None:
        self._driver.wake_gates_at(when)

    def reopen(self) -> None:
        """Ask the gates again now. This is not for the middle of a step."""
        self._driver.end_step()

    def reopen_soon(self, key: Hashable) -> None:
        self._to_fail.pop(key, None)
        if not self.clock.loop.is_closed():
            self.clock.loop.call_soon(self._driver.reopen, key)

    def fail_waiting_soon(self, key: Hashable, make_error: Callable[[], Exception]) -> None:
        self._to_fail[key] = make_error
        self.clock.loop.call_soon(self._fail_waiting, key)

    def _fail_waiting(self, key: Hashable) -> None:
        make_error, driver = self._to_fail.pop(key, None), self._driver
        if make_error is None:
            return
        feeds = list(driver.feeds) if key is None else []
        for feed in feeds:
            feed.give_up(make_error())
        for job in driver.waiting_jobs(key):
            if job.state in (QUEUED, DUE, BACKOFF) and (not job.group.is_nested or job.attempt > 1):
                driver.fail_waiting(job, make_error())
        driver.scheduler.reopen(key)  # for tasks that had other keys to choose from
        driver.end_step(*feeds, *driver.feeds)

    def read_ahead_soon(self, count: int) -> None:
        for feed in self._driver.feeds:
            self.clock.loop.call_soon(feed.read_ahead, count)
