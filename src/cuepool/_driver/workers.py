"""The worker pool: sees to it that every job with a slot gets a task, with as few as will do.

Jobs wait in `ready`, in the order of their slots, for whichever worker is free first. A worker
that finds nothing to do ends, unless a feed is going to bring more: then it stands by. Workers are
made or woken late: as the loop's turn closes, for the jobs that others have not taken by then.
"""

from __future__ import annotations

import asyncio
import sys
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextvars import Context
from math import inf
from time import perf_counter
from typing import Any

from .._jobs.job import RUNNING, Job, Lane, Runner
from .._values.callables import is_async
from .attempt import Attempt, AttemptHost
from .clock import TimeSlice
from .holders import Holdings, enclosing_jobs, holders
from .reuse import ReusableTask, baseline
from .steps import Steps

_MOST_STARTS_AT_ONCE = 500

# A loop keeps no strong reference to a task that waits, and nobody need keep one to its pool.
_at_work: set[Workers] = set()


class Workers:
    def __init__(self, driver: Steps, ready: deque[Job]) -> None:
        self.driver = driver
        self.loop = driver.clock.loop
        self.ready = ready
        self.slice = TimeSlice(self.loop, self._close_turn)
        # By the id of the task, since a reference to it would keep it from being reused.
        self.by_task: dict[int, Worker] = {}
        self.callers: dict[int, list[Job]] = {}  # likewise: the jobs that run in a caller's task
        self.key_borrowers: dict[Lane | None, list[Job]] = {}  # they are in no lane themselves
        self.holdings = Holdings(self.by_task, self.callers)
        # The jobs of wrapped generators, each with whether it is suspended at a `yield`.
        self.generators: dict[Job, bool] = {}
        self.collected_at = -inf  # when the garbage collector was last run to free those
        self.coming = 0  # workers that have yet to look at `ready`
        self.standing_by: dict[asyncio.Future[bool], Context] = {}  # with their tasks' variables
        self.dismissed = 0  # of those, the ones that have yet to end
        self.assigned: dict[Worker, Job] = {}  # those that have yet to start their one job
        self.unstartable: dict[Job, Exception] = {}  # the task factory has raised for these
        self.overran = False  # a worker used up this turn without suspending
        self._was_short = self._gave_time = False
        _at_work.difference_update([it for it in _at_work.copy() if it.loop.is_closed()])

    def start(self, most: int = _MOST_STARTS_AT_ONCE) -> None:
        """Give up to `most` ready jobs a worker now, and the rest one soon."""
        ready = self.ready
        if self.loop.get_task_factory() is not None:
            for _ in range(min(len(ready), _MOST_STARTS_AT_ONCE)):
                if ready and (job := ready.popleft()).state == RUNNING:
                    self._start_by_factory(job)
        elif not self.overran:
            for _ in range(min(len(ready) - self.coming, most)):
                if not (self.standing_by and self._recall_one()):
                    ReusableWorker(self)
        if len(ready) > self.coming and not self.slice.ends:
            self.open_turn()

    def _recall_one(self) -> bool:
        call, origin = self.standing_by.popitem()
        if call.cancelled() or origin is not self.ready[-1].context:
            self.standing_by[call] = origin
            self.dismiss()
            return False
        call.set_result(True)
        self.coming += 1
        return True

    def dismiss(self) -> None:
        """Let those who stand by end."""
        calls, self.standing_by = self.standing_by, {}
        for call in calls:
            if not call.cancelled():
                call.set_result(False)
                self.dismissed += 1

    def _start_by_factory(self, job: Job) -> None:
        try:
            SingleUseWorker(self, job)
        except Exception as error:
            # Failing it now would start the next job from in here, and so on without end.
            self.unstartable[job] = error
            self.loop.call_soon(self._fail_unstartable, job)

    def _fail_unstartable(self, job: Job) -> None:
        self.driver.fail_unstarted(job, self.unstartable.pop(job))

    def start_for(self, fn: Callable[..., Any], runner: Runner | None) -> None:
        """Have a call's first jobs start in the next turn, as tasks of their own would."""
        # A plain function on the loop does not suspend, so one worker gets through them all.
        self.start(_MOST_STARTS_AT_ONCE if runner is not None or is_async(fn) else 1)

    def expect_work(self) -> None:
        """For jobs that finishing workers are likely to take, such as a feed's next ones."""
        if self.ready and not self.slice.ends:
            if self.by_task:
                self.open_turn()
            else:
                self.start(1)  # it may well get through all that is ready

    def open_turn(self) -> float:
        if self.loop.get_task_factory() is not None:
            for worker in self.by_task.values():
                worker.take_no_more()  # the factory has to make the task of every job from now on
        return self.slice.open()

    def _close_turn(self) -> None:
        overran, self.overran = self.overran, False
        gave_time, self._gave_time = self._gave_time, False
        short = len(self.ready) - self.coming
        if short <= 0:
            self._was_short = False
        elif self.coming and not (gave_time or self._was_short):
            # Those who are coming may get through all of it.
            self._gave_time = True
            self.open_turn()
        else:
            # Starting half puts workers out of step with a consumer that frees a window at a time.
            # Then each finds its next job ready, where all at once would all end and be replaced.
            wanted = 1 if overran else short if self._was_short else (short + 1) // 2
            self.start(min(wanted, _MOST_STARTS_AT_ONCE))
            self._was_short = not overran and len(self.ready) > self.coming

    def check_in(self, task: asyncio.Task[Any], job: Job) -> None:
        """Until `check_out`, the job's attempts run in `task`, which is the current one."""
        self.callers.setdefault(id(task), []).append(job)

    def check_out(self, task: asyncio.Task[Any], job: Job) -> None:
        jobs = self.callers[id(task)]
        jobs.remove(job)
        if not jobs:
            del self.callers[id(task)]

    def note_key_borrower(self, lane: Lane | None, job: Job) -> Callable[[], None]:
        """Returns what to call once the job has ended."""

        def forget() -> None:
            jobs.remove(job)
            if not jobs:
                del self.key_borrowers[lane]

        jobs = self.key_borrowers.setdefault(lane, [])
        jobs.append(job)
        return forget

    def may_be_nested(self) -> bool:
        """Whether the current task is running a job of this pool, or was made by one that is."""
        return any(it is self.holdings and it.of(task_id) for task_id, it in holders.get(()))

    def may_deadlock(self) -> bool:
        """Whether a running job, of any pool, might depend on the current task."""
        # A wrapped generator depends on whoever consumes the results of its items.
        return bool(self.generators or (holders.get(None) and enclosing_jobs()))

    def jobs(self) -> list[Job]:
        """The jobs that have a slot or an attempt under way."""
        under_way: Iterable[Job] = (
            worker.job for worker in self.by_task.values() if worker.job is not None
        )
        about_to_start = (*self.assigned.values(), *self.unstartable, *self.ready)
        in_callers = (job for jobs in self.callers.values() for job in jobs)
        under_way = (
            *under_way,
            *(it for it in in_callers if it.current_attempt or it.state == RUNNING),
        )
        return [*dict.fromkeys(under_way), *(it for it in about_to_start if it.state == RUNNING)]


class Worker(AttemptHost):
    """One asyncio task, as the host of attempts."""

    __slots__ = ("_has_arrived", "_id", "_workers", "attempt")

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._id = 0
        self._has_arrived = False
        self.attempt = Attempt(workers.driver, self)

    @property
    def job(self) -> Job | None:
        attempt = getattr(self, "attempt", None)  # it has none once it has left
        job: Job | None = getattr(attempt, "job", None)
        return job if job is not None and job.current_attempt is attempt else None

    def _enrol(self) -> None:
        self._id = id(self.task)
        self._workers.by_task[self._id] = self
        _at_work.add(self._workers)

    def arrive(self) -> None:
        self._has_arrived = True

    def take_no_more(self) -> None:
        """End after the current job."""

    def leave(self) -> None:
        if isinstance(sys.exception(), KeyboardInterrupt | SystemExit):
            # It stops the loop, so nobody needs to be told of it again.
            self.task.add_done_callback(asyncio.Task.exception)
        workers = self._workers
        del workers.by_task[self._id], self.attempt  # it and the attempt refer to each other
        if not workers.by_task:
            _at_work.discard(workers)
        if workers.ready and workers.loop.is_running():
            workers.dismiss()  # they may be as unfit for what is ready as this one
            workers.start(1)


class ReusableWorker(Worker):
    """Takes one ready job after another, for as long as its task is as good as new."""

    __slots__ = ("_holder", "_origin", "_turn_seen")

    def __init__(self, workers: Workers) -> None:
        super().__init__(workers)
        self._origin: Context | None = None  # the snapshot whose variables its task has
        self._turn_seen = 0.0
        self._holder = ReusableTask(self.attempt.run(), workers.loop, self._on_cancel, baseline())
        self._enrol()
        workers.coming += 1

    @property
    def task(self) -> asyncio.Task[None]:
        return self._holder.task

    def next_job(self) -> Job | None:
        workers = self._workers
        ready = workers.ready
        if ready and self._origin is not None:
            turn_ends = workers.slice.ends or workers.open_turn()
            if turn_ends is not self._turn_seen:
                self._turn_seen = turn_ends  # the loop has just had its turn
            elif perf_counter() > turn_ends:
                workers.overran = True
                return None
            if not self._holder.is_as_new():
                return None
        while ready:
            job = ready.popleft()
            if (job.state != RUNNING or job.group.may_turn_away) and _is_called_off(job):
                continue
            if job.context is not self._origin:
                if self._origin is not None:
                    ready.appendleft(job)
                    return None
                self._origin = job.context
                self._holder.adopt(job.context, workers.holdings)
            return job
        return None

    def stand_by(self) -> Awaitable[bool] | None:
        workers = self._workers
        if workers.ready or self._origin is None or not workers.driver.expects_jobs:
            return None
        return self._wait_for_call(self._origin) if self._holder.is_as_new() else None

    async def _wait_for_call(self, origin: Context) -> bool:
        workers = self._workers
        call: asyncio.Future[bool] = workers.loop.create_future()
        workers.standing_by[call] = origin
        try:
            return await call
        finally:
            if call.cancelled() or not call.done():
                workers.standing_by.pop(call, None)
            elif not call.result():
                workers.dismissed -= 1
            else:
                self.arrive()
                if self.task.cancelling():
                    self._cancel_its_job()

    def take_no_more(self) -> None:
        self._holder.spend()

    def arrive(self) -> None:
        super().arrive()
        self._workers.coming -= 1
        self._turn_seen = self._workers.slice.ends

    def leave(self) -> None:
        try:
            super().leave()
        finally:
            self._holder.release()

    def _on_cancel(self) -> None:
        if not self._workers.loop.is_running():
            self._workers.driver.note_shutdown()
        if not self._has_arrived:
            self._holder.task.add_done_callback(self._check_for_loss)
        elif self.job is not None and not self._workers.loop.is_running():
            # asyncio.run is ending: no retry, and no second cancel during the clean-up.
            self.attempt.cancel(None, "never")

    def _check_for_loss(self, task: object) -> None:
        if not self._has_arrived:
            self.arrive()
            self._cancel_its_job()
            self.leave()

    def _cancel_its_job(self) -> None:
        """If the task is cancelled on its way to a job, so is that job."""
        if self._workers.ready:
            self._workers.driver.cancel([self._workers.ready.popleft()], None)


class SingleUseWorker(Worker):
    """Runs one job, in a task that the loop's task factory makes in the submitter's context."""

    __slots__ = ("_jobs", "_task")

    def __init__(self, workers: Workers, job: Job) -> None:
        super().__init__(workers)
        self._jobs = [job]
        work = self._work()
        try:
            self._task: asyncio.Task[None] = job.context.copy().run(workers.loop.create_task, work)
        except Exception:
            work.close()
            raise
        workers.assigned[self] = job
        self._enrol()
        self.task.add_done_callback(self._check_for_loss)
        if job.group.may_recover(job) or not job.group.is_awaited:
            # Nothing else tells us that asyncio.run is cancelling a factory's task.
            workers.driver.watch_for_shutdown()

    @property
    def task(self) -> asyncio.Task[None]:
        return self._task

    async def _work(self) -> None:
        if not self._id:
            # An eager task factory: user code must not run inside the submitting call.
            await asyncio.sleep(0)
        self.task.remove_done_callback(self._check_for_loss)  # or it would cost a callback
        holders.set([(self._id, self._workers.holdings)])
        await self.attempt.run()

    def next_job(self) -> Job | None:
        job = self._jobs.pop() if self._jobs else None
        return None if job is None or _is_called_off(job) else job

    def arrive(self) -> None:
        super().arrive()
        del self._workers.assigned[self]

    def leave(self) -> None:
        super().leave()
        del self._task  # they refer to each other

    def _check_for_loss(self, task: object) -> None:
        self.arrive()
        self._workers.driver.cancel([self._jobs.pop()], None)
        self.leave()


def _is_called_off(job: Job) -> bool:
    """A job can be cancelled, or its call stopped, while it waits for a worker."""
    return job.state != RUNNING or (job.group.may_turn_away and job.group.turns_away(job))


class ShutdownSentinel(asyncio.Task[Any]):
    """Notices that every task on the loop is being cancelled, as when `asyncio.run` ends.

    A waiting job has no task of its own to be cancelled, and would start once a slot came free.
    No user has a reference to this task, so only a cancel of all tasks reaches it.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, on_shutdown: Callable[[], None]) -> None:
        self._on_shutdown = on_shutdown
        self._dismissed = asyncio.Event()
        super().__init__(self._dismissed.wait(), loop=loop, name="cuepool", context=Context())

    def dismiss(self) -> None:
        self._dismissed.set()

    def cancel(self, msg: Any = None) -> bool:
        if not self._dismissed.is_set():
            self._on_shutdown()
        return super().cancel(msg)
