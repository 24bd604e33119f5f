"""Single tasks: `add` with its handles, and `run`."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, Generic, TypeVar

from .._engine.group import Group, Terms
from .._engine.job import CANCELLED, FAILED, RETRYING, SUCCEEDED, Job
from .._engine.scheduler import Engine
from .._engine.waits import wait_on, wake
from .._engine.worker import Worker
from .._values.callables import asks_for
from .._values.checks import TaskKey
from .._values.errors import PoolCancelledError
from .._values.outcomes import TaskStatus
from .._values.signal import listen, unlisten
from .call import Call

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


class TaskJob(Job):
    """A job with a function of its own. Its `item` is the arguments."""

    __slots__ = ("fn", "given_id", "watch")

    fn: Any
    given_id: str | None
    watch: Any  # those who await it, until it ends; then its failure, until someone looks

    @property
    def id(self) -> str:
        return super().id if self.given_id is None else self.given_id

    def outcome(self) -> Any:
        if self.state == SUCCEEDED:
            return self.value
        if self.state == CANCELLED:
            raise PoolCancelledError(self.value)
        unseen = self.watch
        if unseen is not None:
            unseen.seen = True
            # Each awaiter gets the task's traceback, not those of the awaiters before it.
            self.value.with_traceback(unseen.traceback)
        raise self.value


class _Failure:
    """Reports a failure when the last chance to look at it goes, as asyncio.Task does."""

    __slots__ = ("error", "id", "loop", "seen", "traceback")

    def __init__(self, job: TaskJob) -> None:
        self.error = job.value
        self.traceback = job.value.__traceback__
        self.id = job.id
        self.loop = job.group.engine.loop
        self.seen = isinstance(job.value, KeyboardInterrupt | SystemExit)

    def __del__(self) -> None:
        if not self.seen:
            message = f"cuepool task {self.id} failed, and its exception was never retrieved"
            self.loop.call_exception_handler({"message": message, "exception": self.error})


class Tasks(Group):
    """Added tasks with the same options. `live` is kept only for a signal to find them by."""

    __slots__ = ()

    def submit(self, job: TaskJob) -> None:
        engine, signal = self.engine, self.signal
        if signal is not None:
            if signal.aborted:
                engine.turn_down(job, CANCELLED, signal.reason)
                return
            self.live[job] = None
            listen(signal, self.request_stop)
        engine.submit(job)
        if len(engine.crew.ready) > engine.crew.coming:
            engine.crew.hire()

    def launch(self, worker: Worker, job: Any) -> Any:
        ctx = worker.new_context() if asks_for(job.fn, "ctx", len(job.item)) else None
        return self.invoke(worker, job.fn, job.item, ctx)

    def function_of(self, job: Any) -> Callable[..., Any]:
        return job.fn  # type: ignore[no-any-return]

    def settled(self, job: Any) -> None:
        job.fn = job.item = job.context = None
        if self.signal is not None:
            self._forget(job)
        if job.watch is not None:
            for future in job.watch:
                wake(future)
        job.watch = _Failure(job) if job.state == FAILED else None

    def _forget(self, job: Job) -> None:
        self.live.pop(job, None)
        if self.signal is not None and not self.live:
            unlisten(self.signal, self.request_stop)


class TaskHandle(Generic[R_co]):
    """One task of a pool. Await it for its result; dropping it does not stop the task."""

    __slots__ = ("__weakref__", "_job")

    _job: TaskJob

    @property
    def id(self) -> str:
        return self._job.id

    @property
    def key(self) -> TaskKey:
        return self._job.key

    @property
    def status(self) -> TaskStatus:
        job = self._job
        if job.state <= RETRYING and job.group.stop_request is not None:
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
        return await self

    def __await__(self) -> Generator[Any, None, R_co]:
        job = self._job
        if job.state == SUCCEEDED:
            return job.value  # type: ignore[no-any-return]
        if job.state < SUCCEEDED:
            yield from _wait_for(job).__await__()
        return job.outcome()  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"<TaskHandle {self.id} {self.status}>"


async def _wait_for(job: TaskJob) -> None:
    engine = job.group.engine
    engine.bind()
    if job.state >= SUCCEEDED:
        return
    future = engine.loop.create_future()
    waiters = job.watch = job.watch or {}
    waiters[future] = None
    waiter = engine.waits.current_job()
    if waiter is not None and (job is waiter or job in engine.waits.blocked):
        engine.waits.suspect_cycle()
    try:
        await wait_on([engine], future, lambda prospects: prospects.can_finish(job))
    finally:
        del waiters[future], future
    if not engine.running:
        await engine.crew.wind_down()


class _Run(Tasks):
    """One task whose caller owns it."""

    __slots__ = ("call",)

    call: Call

    def settled(self, job: Any) -> None:
        self._forget(job)
        self.call.release(self)
        self.call.wake()

    def close(self, reason: object) -> None:
        if self.live:
            self.stop(reason)


async def run_task(engine: Engine, terms: Terms, make_job: Callable[[Group], TaskJob]) -> Any:
    engine.bind()
    group = _Run(engine, terms)
    group.call = call = Call(engine.loop)
    call.outlet = group
    call.groups.append(group)
    call.busy.add(group)
    job = make_job(group)
    group.live[job] = None
    async with call:
        group.submit(job)
        while job.state < SUCCEEDED:
            await call.wait()
        try:
            return job.outcome()
        finally:
            job.value = None
