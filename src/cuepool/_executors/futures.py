"""Waits on the loop for a call that goes on elsewhere, whoever cancels the wait."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from math import inf
from time import perf_counter
from typing import Any

from .._driver.attempt import Attempt
from .._values.errors import PoolCancelledError
from .._values.signal import call_from_anywhere
from .errors import as_failure


async def outlast(future: Future[Any], on_cancel: Callable[[], object] | None = None) -> None:
    """Wait for `future` through any number of cancels."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    future.add_done_callback(lambda _: call_from_anywhere(loop, done.set))
    await _wait(done, on_cancel)


async def _wait(event: asyncio.Event, on_cancel: Callable[[], object] | None) -> None:
    while not event.is_set():
        try:
            await event.wait()
        except asyncio.CancelledError:
            if on_cancel is not None:
                on_cancel()


def workers_stay(attempt: Attempt) -> Callable[[], bool]:
    """Says, on any thread, whether the pool is inside a `with` block, a collection or a stream."""
    driver_ref, loop = weakref.ref(attempt.driver), attempt.driver.clock.loop

    def stay() -> bool:
        driver = driver_ref()
        return bool(driver and (driver.is_entered or driver.feeds)) and not loop.is_closed()

    return stay


def seconds_held(attempt: Attempt) -> float:
    """A service may have asked for a hold while the job had its slot and waited for a worker."""
    driver = attempt.driver
    return driver.seconds_held(attempt.job) if driver.scheduler.gates else 0.0


class QueuedCall:
    """A call on an executor that has a queue of its own, and cannot stop what it has started.

    Its attempt begins when it leaves that queue, so timeouts and rates count from its real start.
    """

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._loop = attempt.driver.clock.loop
        self._news = asyncio.Event()
        self._has_started = False
        self._began = self._ended = inf
        driver = attempt.driver
        self.is_watched = driver.events.is_heard or driver.limits.overload is not None
        self.start_matters = self.is_watched or attempt.job.group.timeout is not None
        if not self.start_matters:
            self.begin()

    def report_start(self) -> None:
        """From any thread."""
        self._has_started = True
        call_from_anywhere(self._loop, self._news.set)

    def begin(self) -> None:
        """In the attempt's task."""
        if self._began == inf:
            self._began = perf_counter()
            self._attempt.begin()

    async def result(
        self,
        future: Future[Any],
        *,
        withdraw: Callable[[Future[Any]], object] | None,
        on_start: Callable[[], None] | None = None,
    ) -> Any:
        """`on_start` stands in for `begin`, and may be called more than once."""
        attempt, on_start = self._attempt, on_start or self.begin
        future.add_done_callback(self._report_end)
        attempt.unstoppable, attempt.ran_for = True, lambda: self._ended - self._began
        while self._ended == inf:
            await _wait(self._news, withdraw and partial(withdraw, future))
            self._news.clear()
            if self._has_started:
                on_start()
        attempt.unstoppable, attempt.ran_for = False, None
        if future.cancelled():
            raise PoolCancelledError("the executor cancelled the call")
        error = future.exception()
        if error is None or self._has_started:
            on_start()  # a short call's result can overtake the news of its start
        if error is None:
            return future.result()
        try:
            raise as_failure(error)
        finally:
            del error, future

    def _report_end(self, future: object) -> None:
        self._ended = perf_counter()
        call_from_anywhere(self._loop, self._news.set)
