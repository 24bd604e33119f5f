"""Single tasks: `add` with its handles, and `run`."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, Generic, TypeAlias, TypeVar

from .._engine.engine import Engine
from .._engine.group import Group, Terms
from .._engine.isolation import snapshot
from .._engine.job import CANCELLED, FAILED, PRIORITY_STEP, RETRYING, SUCCEEDED, Job, next_rank
from .._engine.waits import wake
from .._engine.worker import Worker
from .._values.callables import wants_context
from .._values.checks import TaskKey
from .._values.errors import PoolCancelledError
from .._values.outcomes import TaskStatus
from .._values.signal import listen, unlisten
from .call import Call

R_co = TypeVar("R_co", covariant=True)

# A task's key, id, cost and priority.
Labels: TypeAlias = tuple[TaskKey, str | None, dict[str, float] | None, int]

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
        try:
            raise self.value
        finally:
            del self, unseen  # the error refers to this frame, which must not refer back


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

    def submit(self, fn: Any, args: tuple[Any, ...], labels: Labels | None) -> TaskJob:
        engine, signal = self.engine, self.signal
        job = TaskJob()
        job.group = self
        job.fn = fn
        job.item = args
        job.context = snapshot()
        job.rank = next_rank()
        job.key = job.given_id = job.watch = cost = None
        if labels is not None:
            job.key, job.given_id, cost, priority = labels
            job.rank -= priority * PRIORITY_STEP
            if cost is not None:
                engine.need_pacer()
        if signal is not None:
            if signal.aborted:
                engine.turn_down(job, CANCELLED, signal.reason)
                return job
            self.live[job] = None
            listen(signal, self.request_stop)
        engine.submit(job, cost)
        if len(engine.crew.ready) > engine.crew.coming:
            engine.crew.hire()
        return job

    def launch(self, worker: Worker, job: Any) -> Any:
        fn, args = job.fn, job.item
        del job  # it will hold an error that refers to this frame
        if wants_context(fn, len(args)):
            return self.invoke(worker, fn, args, worker.new_context())
        return self.invoke(worker, fn, args, None) if self.watched or self.runner else fn(*args)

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
        try:
            return await self
        finally:
            del self

    def __await__(self) -> Generator[Any, None, R_co]:
        job = self._job
        if job.state == SUCCEEDED:
            return job.value  # type: ignore[no-any-return]
        if job.state < SUCCEEDED:
            yield from _wait_for(job).__await__()
        try:
            return job.outcome()  # type: ignore[no-any-return]
        finally:
            del self, job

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
        await engine.waits.wait(future, lambda prospects: prospects.can_finish(job))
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


async def run_task(
    engine: Engine, terms: Terms, fn: Any, args: tuple[Any, ...], labels: Labels | None
) -> Any:
    engine.bind()
    group = _Run(engine, terms)
    group.call = call = Call(engine.loop)
    call.outlet = group
    call.groups.append(group)
    job = group.submit(fn, args, labels)
    try:
        if job.state < SUCCEEDED:
            group.live[job] = call.busy[group] = None
            await call.wait()
        return job.outcome()
    finally:
        job.value = None
        if call.stop():
            await call.clean_up()
