"""Those who wait on an engine: for it to drain, for its queue to shrink, or for their own jobs."""

from __future__ import annotations

import asyncio
from itertools import islice
from typing import TYPE_CHECKING

from .._values.errors import PoolDeadlockError
from .._values.signal import AbortSignal, call_from_anywhere, listen, unlisten
from .deadlock import CanEnd, Wait, break_deadlock
from .job import Job

if TYPE_CHECKING:
    from .engine import Engine
    from .lane import Lane


def wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class Waits:
    __slots__ = (
        "_checking",
        "_engine",
        "_keyed",
        "_maybe_ring",
        "_woken",
        "active",
        "blocked",
        "drains",
        "sizes",
    )

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.drains: dict[asyncio.Future[None], None] = {}
        self.sizes: dict[int, dict[asyncio.Future[None], None]] = {}  # by limit
        self.blocked: dict[Job, Wait] = {}  # running jobs that await this engine
        self.active = False  # any job's end may matter to someone here
        self._keyed: dict[Job, Lane] = {}  # those of `blocked` that hold a key
        self._woken = 0  # producers told that there is room, who have not yet run
        self._checking = False
        self._maybe_ring = False  # a blocked job has awaited the handle of another

    def current_job(self) -> Job | None:
        worker = self._engine.crew.workers.get(asyncio.current_task())
        return None if worker is None else worker.job

    async def wait(self, future: asyncio.Future[None], can_end: CanEnd) -> None:
        """Await `future`, under watch for deadlock if the caller is one of the engine's jobs."""
        job = self.current_job()
        if job is not None:
            self.blocked[job] = Wait(future, can_end)
            if job.lane is not None:
                self._keyed[job] = job.lane
            self.active = True
            self._engine.end_express()  # the end of any job may now leave a deadlock
            self.review()
        try:
            await future
        finally:
            del future
            if job is not None:
                del self.blocked[job]
                self._keyed.pop(job, None)
                self._maybe_ring = self._maybe_ring and bool(self.blocked)
                self.active = bool(self.sizes or self.blocked)

    @property
    def is_drained(self) -> bool:
        engine = self._engine
        return not engine.has_jobs and not any(feed.delays_drain for feed in engine.feeds)

    async def drain(self, signal: AbortSignal | None) -> None:
        if self.current_job() is not None:
            raise PoolDeadlockError(
                "a task cannot drain its own pool, since it would wait for itself: "
                "await the handles of the tasks that it added, or drain from outside the pool"
            )
        while not self.is_drained:
            await self._wait_among(self.drains, signal, lambda prospects: True)
        await self._engine.crew.wind_down()

    async def size_below(self, limit: int, signal: AbortSignal | None) -> None:
        while self._engine.queued >= limit:
            self.active = True
            waiters = self.sizes.setdefault(limit, {})
            try:
                await self._wait_among(waiters, signal, lambda them: them.stranded() < limit)
            finally:
                if not waiters and self.sizes.get(limit) is waiters:
                    del self.sizes[limit]
                self.active = bool(self.sizes or self.blocked)

    async def _wait_among(
        self, waiters: dict[asyncio.Future[None], None], signal: AbortSignal | None, can_end: CanEnd
    ) -> None:
        engine = self._engine
        future = engine.loop.create_future()

        def interrupt(_reason: object) -> None:
            call_from_anywhere(future.get_loop(), wake, future)

        waiters[future] = None
        if signal is not None:
            listen(signal, interrupt)
        try:
            if engine.queue.parked:
                engine.advance()
            await self.wait(future, can_end)
        finally:
            waiters.pop(future, None)
            if signal is not None:
                unlisten(signal, interrupt)
        if signal is not None:
            signal.raise_if_aborted()

    def review(self) -> None:
        """Wake whoever need not wait any longer."""
        engine = self._engine
        if self.drains and self.is_drained:
            for future in self.drains:
                wake(future)
        for limit, waiters in self.sizes.items():
            # Waking every producer for one free place would cost each of them a turn.
            room = limit - engine.queued - self._woken
            if room > 0 and waiters:
                self._wake_producers(waiters, room)
        if self.blocked and not self._checking:
            self._checking = True
            engine.loop.call_soon(self._check_for_deadlock)

    def _wake_producers(self, waiters: dict[asyncio.Future[None], None], room: int) -> None:
        chosen = list(islice(waiters, room))
        for future in chosen:
            del waiters[future]
            wake(future)
        self._woken += len(chosen)
        self._engine.loop.call_soon(self._producers_have_run, len(chosen))

    def _producers_have_run(self, count: int) -> None:
        self._woken -= count
        self.review()

    def suspect_cycle(self) -> None:
        """A job is about to await a handle, whose job may in turn be awaiting it."""
        self._maybe_ring = True

    def _check_for_deadlock(self) -> None:
        self._checking = False
        engine = self._engine
        if (
            len(self.blocked) >= engine.concurrency
            or self._maybe_ring
            or engine.queue.parked
            or any(lane.queued or lane.due for lane in self._keyed.values())
        ):
            break_deadlock(engine, self.blocked)
