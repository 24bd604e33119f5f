"""Carries out what a breaker asks for. It asks in mid-step, so most of that waits for a turn."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from .._gates.breaker import BreakerGate
from .._jobs.job import BACKOFF, DUE, QUEUED
from .._values import checks
from .._values.breaker import Breaker
from .driver import Driver


def connect_breaker(driver: Driver, breaker: object) -> None:
    if not isinstance(breaker, Breaker):
        raise checks.invalid("breaker", "a Breaker()", breaker)
    gate = BreakerGate(breaker, _Effects(driver), lambda: driver.scheduler.concurrency)
    driver.limits.set_breaker(gate)


class _Effects:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._to_fail: dict[Hashable, Callable[[], Exception]] = {}

    def has_work(self, key: Hashable) -> bool:
        scheduler = self._driver.scheduler
        return scheduler.has_jobs if key is None else key in scheduler.lanes

    def reopen_soon(self, key: Hashable) -> None:
        self._to_fail.pop(key, None)
        if self._driver.scheduler.has_jobs:
            self._driver.loop.call_soon(self._driver.reopen, key)

    def fail_waiting_soon(self, key: Hashable, make_error: Callable[[], Exception]) -> None:
        self._to_fail[key] = make_error
        self._driver.loop.call_soon(self._fail_waiting, key)

    def _fail_waiting(self, key: Hashable) -> None:
        make_error, driver = self._to_fail.pop(key, None), self._driver
        if make_error is None:
            return
        feeds = list(driver.feeds) if key is None else []
        for feed in feeds:
            feed.give_up(make_error())
        for job in driver.waiting_jobs(key):
            if job.state in (QUEUED, DUE, BACKOFF) and job.group.slots:
                driver.fail_waiting(job, make_error())
        driver.advance(*feeds, *driver.feeds)

    def read_untried_soon(self) -> None:
        self._driver.read_untried_soon()

    def tick_at(self, when: float) -> None:
        self._driver.wake_gates_at(when)
