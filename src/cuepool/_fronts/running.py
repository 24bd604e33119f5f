"""`run`: one task, which its caller owns."""

from __future__ import annotations

from typing import Any

from .._engine.engine import Engine
from .._engine.group import Terms
from .._engine.job import FAILED, SUCCEEDED
from .._engine.waits import wake
from .._values.errors import PoolCancelledError
from .call import Call, Waiter
from .tasks import Labels, Tasks


class _Run(Tasks):
    __slots__ = ("call", "waiter")

    waiter: Waiter
    call: Call | None  # made only if the caller leaves first

    def settled(self, job: Any) -> None:
        if self.signal is None:
            self.live.clear()
        else:
            self._forget(job, self.signal)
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
    may_be_nested = bool(engine.crew.workers)
    group = _Run(engine, terms)
    group.call = None
    group.waiter = waiter = Waiter()
    waiter.groups = [group]
    job = group.submit(fn, args, labels, None)
    try:
        if job.state < SUCCEEDED:
            group.live[job] = None
            if may_be_nested and engine.waits.current_job() is not None:
                await engine.waits.wait(waiter, lambda prospects: prospects.can_finish(job))
            else:
                await waiter
        if job.state == SUCCEEDED:
            return job.value
        raise job.value if job.state == FAILED else PoolCancelledError(job.value)
    finally:
        job.value = None
        group.waiter = waiter = None  # type: ignore[assignment]
        if group.live:
            await group.withdraw()
        elif engine.crew.is_winding_down():
            await engine.crew.wind_down()
