"""Those who wait on a pool: for it to drain, for its queue to shrink, or for their own jobs."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from functools import cached_property
from itertools import islice

from .._jobs.job import Job, Lane
from .._scheduler.deadlock import CanEnd
from .._values.errors import PoolDeadlockError
from .._values.signal import AbortSignal, call_from_anywhere, listen, unlisten
from .holders import enclosing_jobs, jobs_in
from .watchdog import Watchdog, WatchedPool, WatchedWait, watchdog_of


def wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class Waits:
    def __init__(self, driver: WatchedPool) -> None:
        self._driver = driver
        self._scheduler = driver.scheduler
        self._loop = driver.workers.loop
        self.drains: dict[asyncio.Future[None], None] = {}
        self.sizes: dict[int, dict[asyncio.Future[None], None]] = {}  # by limit
        # This pool's running jobs that await it. A deadlock among these is found with no delay.
        self.blocked: dict[Job, WatchedWait] = {}
        self.is_active = False  # any job's end may matter to someone here
        self._keyed: dict[Job, Lane] = {}  # those of `blocked` that hold a key
        self._woken = 0  # producers told that there is room, who have not yet run
        self._checking = False
        self._maybe_ring = False  # a blocked job has awaited the handle of another

    @property
    def _backlog(self) -> int:
        return self._scheduler.queued + self._scheduler.retrying

    @cached_property
    def _watchdog(self) -> Watchdog:
        return watchdog_of(self._loop)

    def current_jobs(self) -> list[Job]:
        """This pool's jobs that cannot end while the current task waits."""
        return self._driver.workers.holdings.of(id(asyncio.current_task()))

    def wait(self, future: asyncio.Future[None], can_end: CanEnd) -> Awaitable[None]:
        """Await `future`, under watch for deadlock if a running job might depend on it."""
        if self._driver.workers.may_deadlock():
            return self._wait_under_watch(future, can_end)
        return future

    async def _wait_under_watch(self, future: asyncio.Future[None], can_end: CanEnd) -> None:
        task_id = id(asyncio.current_task())
        wait = WatchedWait(
            future, can_end, self._driver, jobs_in(task_id), enclosing_jobs(), task_id
        )
        jobs = [job for job in self.current_jobs() if job not in self.blocked]
        self._watchdog.add(wait)
        for job in jobs:
            self.blocked[job] = wait
            if job.lane is not None:
                self._keyed[job] = job.lane
        if jobs:
            self.is_active = True
            self.wake_satisfied()
        try:
            await future
        finally:
            self._watchdog.remove(future)
            del future, wait
            for job in jobs:
                del self.blocked[job]
                self._keyed.pop(job, None)
                self._maybe_ring = self._maybe_ring and bool(self.blocked)
                self.is_active = bool(self.sizes or self.blocked)

    async def drain(self, signal: AbortSignal | None) -> None:
        if self.current_jobs():
            raise PoolDeadlockError(
                "a task cannot drain its own pool, since it would wait for itself: "
                "await the handles of the tasks that it added, or drain from outside the pool"
            )
        while not self._driver.is_drained:
            await self._wait_among(
                self.drains, signal, lambda them: them.can_drain(self._scheduler)
            )

    async def size_below(self, limit: int, signal: AbortSignal | None) -> None:
        while self._backlog >= limit:
            self.is_active = True
            waiters = self.sizes.setdefault(limit, {})
            try:
                await self._wait_among(
                    waiters, signal, lambda them: them.stranded(self._scheduler) < limit
                )
            finally:
                if not waiters and self.sizes.get(limit) is waiters:
                    del self.sizes[limit]
                self.is_active = bool(self.sizes or self.blocked)

    async def _wait_among(
        self, waiters: dict[asyncio.Future[None], None], signal: AbortSignal | None, can_end: CanEnd
    ) -> None:
        future = self._loop.create_future()

        def interrupt(_reason: object) -> None:
            call_from_anywhere(future.get_loop(), wake, future)

        waiters[future] = None
        if signal is not None:
            listen(signal, interrupt)
        try:
            if self._scheduler.has_parked_jobs:
                self._driver.end_step()
            await self.wait(future, can_end)
        finally:
            waiters.pop(future, None)
            if signal is not None:
                unlisten(signal, interrupt)
        if signal is not None:
            signal.raise_if_aborted()

    def wake_satisfied(self) -> None:
        """Wake whoever need not wait any longer."""
        if self.drains and self._driver.is_drained:
            for future in self.drains:
                wake(future)
        for limit, waiters in self.sizes.items():
            # Waking every producer for one free place would cost each of them a turn.
            room = limit - self._backlog - self._woken
            if room > 0 and waiters:
                self._wake_producers(waiters, room)
        if self.blocked and not self._checking:
            self._checking = True
            self._loop.call_soon(self._check_for_deadlock)

    def _wake_producers(self, waiters: dict[asyncio.Future[None], None], room: int) -> None:
        chosen = list(islice(waiters, room))
        for future in chosen:
            del waiters[future]
            wake(future)
        self._woken += len(chosen)
        self._loop.call_soon(self._producers_have_run, len(chosen))

    def _producers_have_run(self, count: int) -> None:
        self._woken -= count
        self.wake_satisfied()

    def suspect_cycle(self) -> None:
        """A job is about to await a handle, whose job may in turn be awaiting it."""
        self._maybe_ring = True

    def _check_for_deadlock(self) -> None:
        """Fail one wait, if any can never end. Its job's next step brings on another look."""
        self._checking = False
        scheduler = self._scheduler
        if (
            len(self.blocked) >= scheduler.concurrency
            or self._maybe_ring
            or scheduler.has_parked_jobs
            or any(lane.queued or lane.due or lane.choices for lane in self._keyed.values())
        ):
            self._watchdog.check(self.blocked.items())
