"""Single tasks: `add` and `run`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from .._engine.engine import Engine
from .._engine.group import Group, Terms
from .._engine.isolation import snapshot
from .._engine.job import CANCELLED, FAILED, PRIORITY_STEP, SUCCEEDED, Job, next_rank
from .._engine.waits import wake
from .._engine.worker import Worker
from .._values.callables import wants_context
from .._values.checks import TaskKey
from .._values.errors import PoolCancelledError
from .._values.signal import listen, unlisten
from .call import Call, Waiter
from .handle import TaskHandle

# A task's key, id, cost and priority.
Labels: TypeAlias = tuple[TaskKey, str | None, dict[str, float] | None, int]


class TaskJob(Job):
    """A job with a function of its own. Its `item` is the arguments."""

    __slots__ = ("fn", "given_id", "handle")

    fn: Any
    given_id: str | None
    handle: TaskHandle[Any] | None  # until it is settled

    @property
    def id(self) -> str:
        return super().id if self.given_id is None else self.given_id


class Tasks(Group):
    """Added tasks with the same options. `live` is kept only for a signal to find them by."""

    __slots__ = ()

    def submit(
        self, fn: Any, args: tuple[Any, ...], labels: Labels | None, handle: TaskHandle[Any] | None
    ) -> TaskJob:
        engine, signal = self.engine, self.signal
        job = TaskJob()
        job.group = self
        job.fn = fn
        job.item = args
        job.context = snapshot()
        job.rank = next_rank()
        job.key = job.given_id = cost = None
        job.handle = handle
        if handle is not None:
            handle._job = job
            handle._watch = None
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
        if wants_context(fn, len(args)):
            return self.invoke(worker, fn, args, worker.new_context())
        return self.invoke(worker, fn, args, None) if self.watched or self.runner else fn(*args)

    def function_of(self, job: Any) -> Callable[..., Any]:
        return job.fn  # type: ignore[no-any-return]

    def settled(self, job: Any) -> None:
        if self.signal is not None:
            self._forget(job)
        if job.handle._watch is not None or job.state == FAILED:
            job.handle._settle()
        job.fn = job.item = job.context = job.handle = None

    def _forget(self, job: Job) -> None:
        self.live.pop(job, None)
        if self.signal is not None and not self.live:
            unlisten(self.signal, self.request_stop)


class _Run(Tasks):
    """One task whose caller owns it."""

    __slots__ = ("call", "waiter")

    waiter: Waiter
    call: Call | None  # made only if the caller leaves first

    def settled(self, job: Any) -> None:
        self._forget(job)
        if self.call is None:
            wake(self.waiter)
        else:
            self.call.release(self)

    def close(self, reason: object) -> None:
        self.stop(reason)

    async def withdraw(self) -> None:
        self.call = call = Call(self.engine.loop)
        call.outlet = self
        call.groups.append(self)
        call.busy[self] = None
        await call.close()


async def run_task(
    engine: Engine, terms: Terms, fn: Any, args: tuple[Any, ...], labels: Labels | None
) -> Any:
    engine.bind()
    group = _Run(engine, terms)
    group.call = None
    group.waiter = waiter = Waiter(loop=engine.loop)
    waiter.groups = [group]
    job = group.submit(fn, args, labels, None)
    try:
        if job.state < SUCCEEDED:
            group.live[job] = None
            if engine.waits.current_job() is None:
                await waiter
            else:
                await engine.waits.wait(waiter, lambda prospects: prospects.can_finish(job))
        if job.state == SUCCEEDED:
            return job.value
        raise job.value if job.state == FAILED else PoolCancelledError(job.value)
    finally:
        job.value = None
        del group.waiter, waiter
        if group.live:
            await group.withdraw()
        elif engine.crew.is_winding_down():
            await engine.crew.wind_down()
