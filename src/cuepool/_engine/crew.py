"""Makes sure that every job with a slot has a worker coming, with as few workers as will do."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import Context
from time import perf_counter
from typing import TYPE_CHECKING, Any

from .blockage import Blockage
from .isolation import CAN_START_NOW, Baselines, can_reuse_tasks
from .job import RUNNING, Job
from .turn import SLICE, Turn
from .worker import Worker, new_worker

if TYPE_CHECKING:
    from .engine import Engine

_MOST_HIRES_AT_ONCE = 500


class Crew(Turn):
    """Jobs wait in `ready`, in the order of their slots, for whichever worker is free first.

    When a turn closes, what finishing workers have not taken gets new ones. A worker that
    finds nothing to do ends.
    """

    __slots__ = (
        "_assigned",
        "_baselines",
        "_engine",
        "_gave_time",
        "_reusing",
        "_was_short",
        "blockage",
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
        self.coming = 0  # workers that have yet to look at `ready`
        self._assigned = 0  # workers that were each given one job, and have yet to start it
        self._baselines = Baselines(loop)
        self.overran = False  # a worker used up this turn without suspending
        self.leaving: asyncio.Task[Any] | None = None  # the lookout, once relieved
        self._was_short = self._gave_time = False
        self._reusing = True
        self.blockage = Blockage()

    def hire(self, most: int = _MOST_HIRES_AT_ONCE, now: bool = False) -> None:
        """Give up to `most` ready jobs a worker, and the rest one soon.

        With `now`, which only a callback of the loop may pass, their jobs start in this call.
        """
        ready, loop = self.ready, self.loop
        if not can_reuse_tasks(loop):
            self._hire_for_one_job_each()
            return
        now = now and self._baselines.can_start_now
        while len(ready) > self.coming:
            if not most or self.overran:
                self.expect_work()
                return
            most -= 1
            self.coming += 1
            worker = new_worker(self._engine)
            worker.start(worker.work(ready), loop, self._baselines, self.workers, now)

    def hire_for_burst(self) -> None:
        """Have all that is ready start in the next turn, as tasks of their own would."""
        if CAN_START_NOW and len(self.ready) > 1:
            # Hired in that turn, each worker is needed only if the one before it has suspended.
            if not self._baselines.can_start_now:
                self.hire(1)
            self.loop.call_soon(self.hire, _MOST_HIRES_AT_ONCE, True)
        else:
            self.hire()

    def _hire_for_one_job_each(self) -> None:
        for _ in range(min(len(self.ready), _MOST_HIRES_AT_ONCE)):
            job = self.ready.popleft()
            if job.state == RUNNING:
                jobs = deque([job])
                worker = new_worker(self._engine)
                worker.job = job
                self._assigned += 1
                work = self._do_one_job(worker, jobs, job.context)
                worker.start_single_use(work, self.loop, job.context)
                self.workers[worker.task] = worker
                worker.loss_check = self.watch_for_loss(worker, jobs)
                if job.group.may_recover(job):
                    # Nothing else tells us that asyncio.run is cancelling a factory's task.
                    self._engine.post_lookout()
        self.expect_work()

    async def _do_one_job(self, worker: Worker, jobs: deque[Job], origin: Context) -> None:
        if not hasattr(worker, "task"):
            # An eager task factory: user code must not run inside the submitting call.
            await asyncio.sleep(0)
        worker.task.remove_done_callback(worker.loss_check)  # or it would cost a callback
        del worker.loss_check
        self._assigned -= 1
        self.coming += 1
        await worker.work(jobs, origin)

    def expect_work(self) -> None:
        """Call this after adding to `ready`, unless a worker or `hire` is about to look."""
        if self.ready and not self.turn_ends:
            self.open_turn()

    def expect_burst(self) -> None:
        """Like `expect_work`, for a consumer that frees one place after another."""
        if self.workers:
            self.open_turn()
        else:
            self.hire(1)  # it comes at once, and may well get through all that is ready

    def jobs(self) -> list[Job]:
        """The jobs that have a slot or a worker, oldest first."""
        jobs = (*(worker.job for worker in self.workers.values()), *self.ready)
        return [job for job in dict.fromkeys(jobs) if job and (job.worker or job.state == RUNNING)]

    def is_winding_down(self) -> bool:
        """Whether the engine is idle, yet tasks of its own are about to end."""
        if self.leaving is not None and self.leaving.done():
            self.leaving = None
        if self.coming or self._assigned or self.leaving:
            return not self._engine.has_jobs
        return False

    async def wind_down(self) -> None:
        while self.is_winding_down():
            await asyncio.sleep(0)

    def open_turn(self) -> float:
        was_reusing, self._reusing = self._reusing, can_reuse_tasks(self.loop)
        if was_reusing and not self._reusing:
            for worker in self.workers.values():
                worker.spend()
        return super().open_turn()

    def close_turn(self) -> None:
        self.turn_ends = 0.0
        overran, self.overran = self.overran, False
        short = len(self.ready) - self.coming
        gave_time, self._gave_time = self._gave_time, False
        if short <= 0:
            self._was_short = False
        elif self.coming and not (gave_time or self._was_short):
            # Those who are coming may get through all of it.
            self._gave_time = True
            self.open_turn()
        else:
            # Hiring half puts workers out of step with a consumer that frees a window at a time.
            # Then each finds its next job ready, where all at once would all end and be replaced.
            wanted = 1 if overran else short if self._was_short else (short + 1) // 2
            self._was_short = not overran
            # The next close has to come after these workers' next steps, so it is booked last.
            self.turn_ends = perf_counter() + SLICE
            try:
                self.hire(min(wanted, _MOST_HIRES_AT_ONCE), now=not overran)
            finally:
                self.turn_ends = 0.0
                self._was_short = self._was_short and len(self.ready) > self.coming
                self.expect_work()

    def retire(self, worker: Worker) -> None:
        self.workers.pop(worker.task, None)
        worker.task = None  # type: ignore[assignment]  # they refer to each other
        if self.ready and self.loop.is_running():
            self.hire(1)

    def watch_for_loss(self, worker: Worker, jobs: deque[Job]) -> Callable[[Any], None]:
        """If the worker is cancelled before its first step, so is the job that it was for."""

        def check(task: asyncio.Task[None]) -> None:
            if not worker.has_started:
                worker.has_started = True
                self.coming -= jobs is self.ready
                self._assigned -= jobs is not self.ready
                if jobs:
                    self._engine.cancel([jobs.popleft()], None)
                self.retire(worker)

        worker.task.add_done_callback(check)
        return check
