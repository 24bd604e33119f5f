"""Ties a pool to an event loop, and follows it through other loops, forks and shutdown."""

from __future__ import annotations

import asyncio
import sys
import time
import weakref
from concurrent.futures import Future
from contextlib import suppress
from typing import cast

from .._jobs.job import (
    CANCELLED,
    RUNNING,
    Runner,
)
from .._values.errors import (
    PoolError,
)
from .._values.forks import on_fork
from .._values.signal import call_from_anywhere
from .attempt import Attempt
from .clock import Clock, Timeouts
from .control import cancel_everything
from .limits import Limits
from .steps import Steps, logger
from .waits import Waits
from .watchdog import SharedSlots
from .workers import ShutdownSentinel, Workers

DEFAULT_GRACE = 1.0

_ELSEWHERE = (
    "this pool is busy on another thread or event loop: make a pool for each loop, "
    "use cuepool.blocking.Pool, or stop it from here with an AbortSignal"
)


class _NoLoop:
    """Where a pool is until its first use, and after a fork."""

    def is_closed(self) -> bool:
        return True

    def time(self) -> float:
        return time.monotonic()


_NO_LOOP = cast(asyncio.AbstractEventLoop, _NoLoop())
_NEVER_USED = Clock(_NO_LOOP)


class Driver(Steps):
    __slots__ = (
        "__weakref__",
        "_dismissed_sentinel",
        "_has_noted_shutdown",
        "_sentinel",
        "runners",
        "shared_slots",
    )

    workers: Workers
    waits: Waits

    def __init__(
        self, concurrency: int = 1, grace: float = DEFAULT_GRACE, name: str | None = None
    ) -> None:
        super().__init__(concurrency, grace, name)
        self.runners: dict[object, Runner] = {}  # the pool's own threads and processes
        self.shared_slots: SharedSlots | None = None
        self._move_to(_NEVER_USED)
        _drivers.add(self)

    def _move_to(self, clock: Clock) -> None:
        """Make all that belongs to one loop."""
        super()._move_to(clock)
        self.timeouts = Timeouts(clock, Attempt.time_out)
        self.workers = Workers(self, self.scheduler.ready)
        self.waits = Waits(self)
        self._sentinel: ShutdownSentinel | None = None
        self._dismissed_sentinel: ShutdownSentinel | None = None
        self._has_noted_shutdown = False

    # Loops and forks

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
            job.current_attempt = None
            with suppress(AssertionError):  # a fork can come in the middle of another thread's step
                self._withdraw(job)
            if not job.outcome:
                job.outcome, job.value = CANCELLED, reason
        self.scheduler.clear()
        for gate in self.scheduler.gates:
            gate.forget_jobs()
        self.feeds.clear()
        self.feeds_waiting_for_room.clear()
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

    def follow_no_waiting(self) -> None:
        unbegun = [it for it in self.workers.jobs() if it.state == RUNNING and it.began is None]
        self.limits.skip_waits(Limits.blocks_that_skip_waits > 0, unbegun, self.clock.now())
        if self.scheduler.has_jobs:
            self.end_step()

    # Shutdown

    def watch_for_shutdown(self) -> None:
        if self._sentinel is None:
            self._sentinel = ShutdownSentinel(self.loop, self._shut_down)
            self.is_watching_for_shutdown = True

    def note_shutdown(self) -> None:
        """All tasks are being cancelled. Say so if a program that ended well leaves work undone."""
        if self._has_noted_shutdown or sys.exception() is not None:
            return
        self._has_noted_shutdown = True
        lost = sum(not job.group.is_awaited and not job.outcome for job in self.jobs())
        if lost:
            logger.warning(
                "the event loop is ending, so %d added tasks are cancelled: "
                "use the pool in `async with`, or await pool.drain() first",
                lost,
            )

    def _shut_down(self) -> None:
        self.note_shutdown()
        cancel_everything(self, "the event loop is shutting down", "never")

    def _clean_up_idle(self) -> None:
        super()._clean_up_idle()
        if self._sentinel is not None and not self.feeds:
            self._sentinel.dismiss()
            self._dismissed_sentinel, self._sentinel = self._sentinel, None
            self.is_watching_for_shutdown = False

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
on_fork(after_in_child=_after_fork)
