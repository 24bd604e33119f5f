"""What `add` returns."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, Generic, TypeVar

from .._engine.job import CANCELLED, FAILED, SUCCEEDED, Job
from .._engine.waits import wake
from .._values.checks import TaskKey
from .._values.errors import PoolCancelledError
from .._values.outcomes import TaskStatus

R_co = TypeVar("R_co", covariant=True)

_STATUS_OF_STATE = (
    TaskStatus.QUEUED,
    TaskStatus.RETRYING,
    TaskStatus.RUNNING,
    TaskStatus.RETRYING,
    TaskStatus.SUCCEEDED,
    TaskStatus.FAILED,
    TaskStatus.CANCELLED,
)


class _Failure:
    """Reports a failure when the last chance to look at it goes, as asyncio.Task does."""

    __slots__ = ("error", "id", "loop", "seen", "traceback")

    def __init__(self, job: Job) -> None:
        self.error = job.value
        self.traceback = job.value.__traceback__
        self.id = job.id
        self.loop = job.group.engine.loop
        self.seen = isinstance(job.value, KeyboardInterrupt | SystemExit)

    def __del__(self) -> None:
        if not self.seen:
            message = f"cuepool task {self.id} failed, and its exception was never retrieved"
            self.loop.call_exception_handler({"message": message, "exception": self.error})


class TaskHandle(Generic[R_co]):
    """One task of a pool. Await it for its result; dropping it does not stop the task."""

    __slots__ = ("__weakref__", "_job", "_watch")

    _job: Job
    _watch: Any  # those who await the task, until it ends; then its failure, if it has one

    @property
    def id(self) -> str:
        return self._job.id

    @property
    def key(self) -> TaskKey:
        return self._job.key

    @property
    def status(self) -> TaskStatus:
        job = self._job
        if job.state < SUCCEEDED and job.worker is None and job.group.stop_request is not None:
            return TaskStatus.CANCELLED
        return _STATUS_OF_STATE[job.state]

    def done(self) -> bool:
        return self.status in _STATUS_OF_STATE[SUCCEEDED:]

    def cancel(self, reason: object = None) -> None:
        """Cancel a waiting task at once, or interrupt a running one."""
        job = self._job
        if job.state < SUCCEEDED or job.worker is not None:
            job.group.engine.check_thread()
            job.group.engine.cancel([job], reason)

    async def result(self) -> R_co:
        """Wait for the task. Raises its error, or `PoolCancelledError` if it was cancelled."""
        try:
            return await self
        finally:
            del self

    def __await__(self) -> Generator[Any, None, R_co]:
        job = self._job
        if job.state == SUCCEEDED:
            return job.value  # type: ignore[no-any-return]
        try:
            if job.state < SUCCEEDED:
                yield from self._wait().__await__()
            return self._outcome()
        finally:
            del self  # an error refers to this frame, which must not refer back

    async def _wait(self) -> None:
        job = self._job
        engine = job.group.engine
        engine.bind()
        if job.state >= SUCCEEDED:
            return
        future = engine.loop.create_future()
        waiters = self._watch = self._watch or {}
        waiters[future] = None
        waiter = engine.waits.current_job()
        if waiter is not None and (job is waiter or job in engine.waits.blocked):
            engine.waits.suspect_cycle()
        try:
            await engine.waits.wait(future, lambda prospects: prospects.can_finish(job))
        finally:
            del waiters[future], future
        if not engine.running:
            await engine.crew.wind_down()

    def _settle(self) -> None:
        job = self._job
        for future in self._watch or ():
            wake(future)
        self._watch = None
        if job.state == FAILED:
            # The frames in its traceback may refer to the job, but never to the handle.
            self._watch, job.value = _Failure(job), None

    def _outcome(self) -> R_co:
        job = self._job
        if job.state == SUCCEEDED:
            return job.value  # type: ignore[no-any-return]
        if job.state == CANCELLED:
            raise PoolCancelledError(job.value)
        failure = self._watch
        failure.seen = True
        try:
            # Each awaiter gets the task's traceback, not those of the awaiters before it.
            raise failure.error.with_traceback(failure.traceback)
        finally:
            del self, failure

    def __repr__(self) -> str:
        return f"<TaskHandle {self.id} {self.status}>"
