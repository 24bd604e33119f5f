"""Makes sure that every job with a slot has a worker coming, with as few workers as will do."""

from __future__ import annotations

import asyncio
import warnings
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._values.callables import name_of
from .isolation import can_reuse_tasks
from .job import RUNNING, Job
from .turn import Turn
from .worker import Worker

if TYPE_CHECKING:
    from .scheduler import Engine

_MOST_HIRES_AT_ONCE = 500


class Crew(Turn):
    """Jobs wait in `ready`, in the order of their slots, for whichever worker is free first.

    Whoever adds to `ready` opens the turn. When it closes, what finishing workers have not
    taken gets new ones. A worker that finds nothing to do ends.
    """

    __slots__ = (
        "_engine",
        "_reusing",
        "_slow_calls",
        "_warned",
        "_was_short",
        "coming",
        "leaving",
        "overran",
        "ready",
        "workers",
    )

    def __init__(self, engine: Engine, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop)
        self._engine = engine
        self.ready: deque[Job] = deque()
        self.workers: dict[asyncio.Task[Any] | None, Worker] = {}
        self.coming = 0  # workers that have not had their first step
        self.overran = False  # a worker used up this turn without suspending
        self.leaving: asyncio.Task[Any] | None = None  # the lookout, once relieved
        self._was_short = False
        self._reusing = True
        self._slow_calls = (0, 0.0, 0)
        self._warned: set[str] = set()

    def hire(self, most: int = _MOST_HIRES_AT_ONCE) -> None:
        """Give up to `most` ready jobs a worker now."""
        ready = self.ready
        if can_reuse_tasks(self.loop):
            for _ in range(min(most, len(ready) - self.coming)):
                self._start(ready)
        else:
            for _ in range(min(_MOST_HIRES_AT_ONCE, len(ready))):
                self._start(deque([ready.popleft()]))

    def _start(self, jobs: deque[Job]) -> None:
        worker = Worker(self._engine)
        work = worker.work(jobs)
        # Step into its try block, so that it also hears of a cancel before its first step.
        work.send(None)
        self.coming += 1
        if jobs is self.ready:
            worker.start_reusable(work, self.loop)
        else:
            worker.job = jobs[0]
            worker.start_single_use(work, self.loop, jobs[0].context)
        self.workers[worker.task] = worker

    def jobs(self) -> list[Job]:
        """The jobs that have a slot or a worker, oldest first."""
        jobs = (*(worker.job for worker in self.workers.values()), *self.ready)
        return [job for job in dict.fromkeys(jobs) if job and (job.worker or job.state == RUNNING)]

    async def wind_down(self) -> None:
        """Let the tasks of an idle engine end, so that a call leaves none behind."""
        while not self._engine.has_jobs and (
            self.coming or (self.leaving is not None and not self.leaving.done())
        ):
            await asyncio.sleep(0)

    def open_turn(self) -> float:
        was_reusing, self._reusing = self._reusing, can_reuse_tasks(self.loop)
        if was_reusing and not self._reusing:
            for worker in self.workers.values():
                worker.spent = True
        return super().open_turn()

    def close_turn(self) -> None:
        self.turn_ends = 0.0
        overran, self.overran = self.overran, False
        short = len(self.ready) - self.coming
        if short <= 0 and (self._reusing or not self.ready):
            self._was_short = False
            return
        # Hiring half puts workers out of step with a consumer that frees a window at a time.
        # Then each finds its next job ready, where all at once would all end and be replaced.
        wanted = 1 if overran else short if self._was_short else (short + 1) // 2
        self._was_short = not overran
        self.hire(min(wanted, _MOST_HIRES_AT_ONCE))
        self.open_turn()

    def retire(self, worker: Worker) -> None:
        self.workers.pop(worker.task, None)
        worker.move_out()
        if self.ready and not self.overran and self.loop.is_running():
            self.hire(1)

    def lose(self, worker: Worker, jobs: deque[Job]) -> None:
        """A worker was cancelled from outside before its first step. So is the job it was for."""
        self.coming -= 1
        if jobs:
            self._engine.cancel([jobs.popleft()], None)
        self.retire(worker)

    def note_blocking(self, fn: Callable[..., Any], seconds: float) -> None:
        # A pause of the collector can land in any call, but not in several close together.
        calls, total, when = self._slow_calls
        now = self._engine.succeeded
        calls, total = (calls + 1, total + seconds) if now - when <= 10 else (1, seconds)
        self._slow_calls = calls, total, now
        if calls >= 3 and total >= 0.1 and name_of(fn) not in self._warned:
            self._warned.add(name_of(fn))
            warnings.warn(
                f"{name_of(fn)} keeps blocking the event loop, so nothing else runs beside it: "
                'pass executor="thread", or make it an async function',
                RuntimeWarning,
                stacklevel=1,
            )
