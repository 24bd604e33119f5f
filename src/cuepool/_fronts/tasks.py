"""`add` and `run`: single tasks, each with a function of its own."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, Generic, Self, TypeVar

from .._driver.control import closed_error
from .._driver.driver import Driver
from .._driver.reuse import snapshot
from .._driver.submitter import Submitter, log_unseen_error
from .._driver.waits import wake
from .._feed.call import Call
from .._jobs.job import (
    BACKOFF,
    CANCELLED,
    DUE,
    FAILED,
    NEW,
    QUEUED,
    RUNNING,
    SUCCEEDED,
    Job,
    JobOptions,
    Terms,
    Work,
)
from .._values.checks import TaskKey
from .._values.errors import PoolCancelledError
from .._values.signal import listen, unlisten
from .._values.status import TaskStatus

R_co = TypeVar("R_co", covariant=True)

_TASK = Work()
_STATUS = {
    NEW: TaskStatus.QUEUED,
    QUEUED: TaskStatus.QUEUED,
    DUE: TaskStatus.RETRYING,
    BACKOFF: TaskStatus.RETRYING,
    RUNNING: TaskStatus.RUNNING,
    SUCCEEDED: TaskStatus.SUCCEEDED,
    FAILED: TaskStatus.FAILED,
    CANCELLED: TaskStatus.CANCELLED,
}


class SingleJobs(Submitter):
    """Added tasks with the same options. `live` has them only if a signal may have to find them."""

    __slots__ = ()

    is_awaited = False

    def __init__(self, driver: Driver, terms: Terms) -> None:
        Submitter.__init__(self, driver, terms, _TASK)

    def submit(self, job: Job) -> None:
        driver, signal = self.driver, self.signal
        if driver.is_closed and not self.is_nested:
            raise closed_error(driver)
        if signal is not None:
            if signal.aborted:
                self.driver.turn_down(job, CANCELLED, signal.reason)
                return
            self.live[job] = None
            listen(signal, self.request_stop)
        driver.submit(job)
        if driver.limits.bounds is not None and (excess := driver.limits.bounds.excess(job)):
            driver.fail_waiting(*excess)
            driver.end_step(excess[0].group)

    def settled(self, job: Job) -> None:
        if self.live:
            self._forget(job)
        handle = job.handle
        assert handle is not None
        if handle._waiters is not None or job.outcome == FAILED:
            handle._settle()
        # The handle may be kept for long, and must keep no more than the outcome.
        job.fn = job.args = job.context = job.handle = None  # type: ignore[assignment]

    def _forget(self, job: Job) -> None:
        self.live.pop(job, None)
        if self.signal is not None and not self.live:
            unlisten(self.signal, self.request_stop)


class Runs(SingleJobs):
    """Tasks that their callers own. Until the caller leaves, it awaits the job's `future`."""

    __slots__ = ("_leaving",)

    is_awaited = True

    def __init__(self, driver: Driver, terms: Terms) -> None:
        super().__init__(driver, terms)
        self.may_turn_away = True
        self._leaving: dict[Job, Call] = {}  # callers that wait for their task's clean-up

    def stop_request_for(self, job: Job) -> tuple[object] | None:
        # The future shows a cancel a turn before the caller hears of it.
        has_left = not job.outcome if job.future is None else job.future.cancelled()
        return self.stop_request or ((None,) if has_left else None)

    def turns_away(self, job: Job) -> bool:
        request = self.stop_request_for(job)
        if request is not None:
            self.driver.cancel([job], *request)
        return request is not None

    def settled(self, job: Job) -> None:
        if self.live:
            self._forget(job)
        if job.future is not None and not job.future.done():
            job.future.set_result(None)
        elif job.outcome == FAILED:
            log_unseen_error(job)
        if job in self._leaving:
            self._leaving[job].release(job)

    async def result_of(
        self,
        fn: Any,
        args: tuple[Any, ...],
        wants_ctx: bool,
        key_and_options: tuple[TaskKey, JobOptions],
    ) -> Any:
        driver = self.driver
        driver.bind()
        job = Job(self, fn, args, wants_ctx, snapshot(), 0)
        job.key, job.options = key_and_options
        job.future = driver.loop.create_future()
        self.submit(job)
        try:
            if not job.outcome:
                driver.workers.expect_work()
                if not driver.workers.may_deadlock():
                    await job.future
                else:
                    await driver.waits.wait(job.future, lambda them: them.can_finish(job))
            if job.outcome == SUCCEEDED:
                return job.value
            raise job.value if job.outcome == FAILED else PoolCancelledError(job.value)
        finally:
            job.value = job.future = None  # either may hold an error, which refers to this frame
            if not job.outcome:
                await self._withdraw(job)
            elif driver.is_winding_down():
                await driver.wind_down()

    async def _withdraw(self, job: Job) -> None:
        self._leaving[job] = call = Call(self.driver.loop)
        call.groups.append(self)
        call.busy[job] = None
        call.on_stop = partial(self.driver.cancel, [job], None)
        try:
            await call.close()
        finally:
            del self._leaving[job]


class _UnseenError:
    """Reports a failure when the last chance to look at it goes, as asyncio.Task does."""

    __slots__ = ("error", "id", "loop", "seen", "traceback")

    def __init__(self, job: Job, driver: Driver) -> None:
        self.error = job.value
        self.traceback = job.value.__traceback__
        self.id = job.id
        self.loop = driver.loop
        self.seen = isinstance(job.value, KeyboardInterrupt | SystemExit)

    def __del__(self) -> None:
        if not self.seen:
            message = f"cuepool task {self.id} failed, and its exception was never retrieved"
            self.loop.call_exception_handler({"message": message, "exception": self.error})


class TaskHandle(Generic[R_co]):
    """One task of a pool, as `Pool.add` returns it. Await it for the task's result.

    Dropping the handle, or cancelling a wait for it, does not stop the task. If the task fails and
    nobody looks at its error, that goes to the loop's exception handler. Handles work with
    `asyncio.gather` and `asyncio.wait`.

    Example:
        ```python
        from cuepool import Pool

        handle = Pool(2).add(len, "cue")
        print(handle.status, await handle)
        ```
    """

    __slots__ = ("__weakref__", "_failure", "_job", "_waiters")

    def __init__(self, job: Job) -> None:
        self._job = job
        self._waiters: dict[Any, object] | None = None  # futures, each with its callback if any
        self._failure: _UnseenError | None = None

    @property
    def _driver(self) -> Driver:
        group = self._job.group
        assert isinstance(group, SingleJobs)
        return group.driver

    @property
    def id(self) -> str:
        """The `id` that the task was given, or else one such as `task-7`."""
        return self._job.id

    @property
    def key(self) -> TaskKey:
        """The task's key, or `None`."""
        return self._job.key

    @property
    def status(self) -> TaskStatus:
        """Whether the task is queued, running or retrying, or else how it has ended."""
        job = self._job
        if not job.outcome and job.current_attempt is None and job.group.stop_request is not None:
            return TaskStatus.CANCELLED
        return _STATUS[job.outcome or job.state]

    def done(self) -> bool:
        """Whether the task has succeeded, failed or been cancelled."""
        return self.status in (TaskStatus.SUCCEEDED, TaskStatus.FAILED, TaskStatus.CANCELLED)

    def cancel(self, reason: object = None) -> None:
        """Cancel a waiting task at once, or interrupt a running one.

        Args:
            reason: Becomes the `reason` of the `PoolCancelledError` and of `ctx.signal`. By
                default, `None`.
        """
        if self._job.state <= RUNNING:
            self._driver.check_thread()
            self._driver.cancel([self._job], reason)

    # With `done`, these four are what `asyncio.wait` asks of a future.

    def cancelled(self) -> bool:
        """Whether the task has ended as cancelled."""
        return self.status == TaskStatus.CANCELLED

    def exception(self) -> BaseException | None:
        """The task's error, if it has failed. That then counts as retrieved."""
        if self._failure is None:
            return None
        self._failure.seen = True
        return self._failure.error  # type: ignore[no-any-return]

    def add_done_callback(self, callback: Callable[[Self], object]) -> None:
        """Have the loop call a function soon after the task has ended.

        Args:
            callback: A plain function, which gets this handle.
        """
        future = asyncio.get_running_loop().create_future()
        future.add_done_callback(lambda _: callback(self))
        if self._job.outcome:
            wake(future)
        else:
            self._waiters = self._waiters or {}
            self._waiters[future] = callback

    def remove_done_callback(self, callback: Callable[[Self], object]) -> None:
        """Undo `add_done_callback`.

        Args:
            callback: The function that was added.
        """
        for future, its_callback in list((self._waiters or {}).items()):
            if its_callback == callback and self._waiters:
                del self._waiters[future]

    async def result(self) -> R_co:
        """Wait for the task and return its result, as `await handle` does, or raise its error.

        Raises:
            PoolCancelledError: If the task was cancelled.
            PoolDeadlockError: If the caller is a task of a pool, and the wait could never end.
        """
        try:
            return await self
        finally:
            del self

    def __await__(self) -> Generator[Any, None, R_co]:
        job = self._job
        if job.outcome == SUCCEEDED:
            return job.value  # type: ignore[no-any-return]
        try:
            if not job.outcome:
                yield from self._wait().__await__()
            return self._outcome()
        finally:
            del self  # an error refers to this frame, which must not refer back

    async def _wait(self) -> None:
        job, driver = self._job, self._driver
        driver.bind()
        if job.outcome:
            return
        future = driver.loop.create_future()
        waiters = self._waiters = self._waiters or {}
        waiters[future] = None
        held = driver.waits.current_jobs()
        if held and (job in held or job in driver.waits.blocked):
            driver.waits.suspect_cycle()
        try:
            await driver.waits.wait(future, lambda prospects: prospects.can_finish(job))
        finally:
            del waiters[future], future
        if driver.is_winding_down():
            await driver.wind_down()

    def _settle(self) -> None:
        job = self._job
        for future in self._waiters or ():
            wake(future)
        self._waiters = None
        if job.outcome == FAILED:
            # The frames in its traceback may refer to the job, but never to the handle.
            self._failure, job.value = _UnseenError(job, self._driver), None

    def _outcome(self) -> R_co:
        job, failure = self._job, self._failure
        if job.outcome == SUCCEEDED:
            return job.value  # type: ignore[no-any-return]
        if failure is None:
            raise PoolCancelledError(job.value)
        failure.seen = True
        try:
            # Each awaiter gets the task's traceback, not those of the awaiters before it.
            raise BaseException.with_traceback(failure.error, failure.traceback)
        finally:
            del self, failure

    def __repr__(self) -> str:
        return f"<TaskHandle {self.id} {self.status}>"
