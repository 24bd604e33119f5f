"""The task pool: its options, and the methods that wait for it and control it."""

from __future__ import annotations

import asyncio
from asyncio import _get_running_loop
from collections.abc import Callable, Coroutine, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Self

from .._engine.engine import Engine
from .._engine.group import Terms
from .._values import checks
from .._values.checks import Duration
from .._values.errors import PoolError
from .._values.overload import DEFAULT_MAX_HOLD, Overloaded
from .._values.signal import AbortSignal
from .call import DEFAULT_GRACE
from .collection_methods import CollectionMethods
from .limits import check_overload, check_per_key, set_limits
from .options import check_hooks, check_terms
from .signatures import ExecutorOption, RetryOption
from .task_methods import TaskMethods
from .tasks import Tasks

if TYPE_CHECKING:
    from .._values.hooks import Hooks
    from .._values.rate import Adaptive, KeyRates, Rates
    from .._values.stats import PoolStats


class Pool(TaskMethods, CollectionMethods):
    """Runs at most `concurrency` tasks at once, and at most `per_key_concurrency` of each key."""

    def __init__(
        self,
        concurrency: int | Adaptive,
        *,
        per_key_concurrency: int | Callable[[Any], int] = 1,
        timeout: Duration | None = None,
        retry: RetryOption = None,
        hooks: Hooks | Sequence[Hooks] | None = None,
        grace: Duration = DEFAULT_GRACE,
        rate: Rates = None,
        per_key_rate: KeyRates = None,
        overload: Callable[[Exception], Overloaded | None] | None = None,
        max_hold: Duration = DEFAULT_MAX_HOLD,
        executor: ExecutorOption = None,
    ) -> None:
        per_key = check_per_key(per_key_concurrency)
        self._engine = engine = Engine(1, per_key, checks.duration("grace", grace))
        self._terms = check_terms(engine, Terms(), timeout, retry, executor, None)
        self._entered = False
        set_limits(
            engine,
            concurrency,
            ...,
            ... if rate is None else rate,
            ... if per_key_rate is None else per_key_rate,
        )
        if overload is not None or max_hold is not DEFAULT_MAX_HOLD:
            pacer = engine.need_pacer()
            pacer.overload = check_overload(overload)
            pacer.max_hold = checks.duration("max_hold", max_hold)
        if hooks is not None and (listed := check_hooks(hooks)):
            from .._engine.observers import Audience

            engine.audience = Audience(engine, listed)
        self._tasks = Tasks(engine, self._terms)
        self._last_options = (..., ..., ..., None, self._tasks)

    def drain(self, *, signal: AbortSignal | None = None) -> Coroutine[Any, Any, None]:
        """Wait until nothing is queued, running or retrying, and no `map` has input left."""
        return self._wait(None, checks.signal(signal))

    def wait_for_size_below(
        self, limit: int, *, signal: AbortSignal | None = None
    ) -> Coroutine[Any, Any, None]:
        """Wait until fewer than `limit` tasks are queued."""
        return self._wait(checks.count("limit", limit), checks.signal(signal))

    async def _wait(self, limit: int | None, signal: AbortSignal | None) -> None:
        if signal is not None:
            signal.raise_if_aborted()
        self._engine.bind()
        waits = self._engine.waits
        await (waits.drain(signal) if limit is None else waits.size_below(limit, signal))

    def clear_queue(self, reason: object = None) -> int:
        """Cancel the queued tasks and return how many. Running and retrying ones go on."""
        return self._engine.clear_queue(reason) if self._engine.check_thread() else 0

    def cancel(self, reason: object = None) -> None:
        """Cancel every task and stop every collection and stream. The pool stays usable."""
        if self._engine.check_thread():
            self._engine.cancel_everything(reason)

    def pause(self) -> None:
        """Start nothing until `resume`. Running tasks go on."""
        self._set_paused(True)

    def resume(self) -> None:
        self._set_paused(False)

    def _set_paused(self, paused: bool) -> None:
        engine = self._engine
        busy = engine.check_thread()
        engine.set_limit(engine.concurrency, paused=paused)
        if busy:
            engine.advance(*engine.feeds)

    def resize(
        self,
        *,
        concurrency: int | Adaptive | None = None,
        per_key_concurrency: int | Callable[[Any], int] | None = None,
        rate: Rates | EllipsisType = ...,
        per_key_rate: KeyRates | EllipsisType = ...,
    ) -> None:
        """Change the limits that are given. Nothing is stopped; `rate=None` lifts the rate."""
        engine = self._engine
        busy = engine.check_thread()
        set_limits(
            engine,
            ... if concurrency is None else concurrency,
            ... if per_key_concurrency is None else per_key_concurrency,
            rate,
            per_key_rate,
        )
        if busy:
            engine.advance(*engine.feeds)

    def stats(self) -> PoolStats:
        from .._values.stats import KeyStats, PoolStats

        engine = self._engine
        engine.is_busy()
        if engine.pacer is not None and engine.loop is _get_running_loop() is not None:
            engine.pacer.keys.sweep(engine.pacer.now())
        lanes = list(engine.queue.lanes.values())
        return PoolStats(
            queued=engine.queued,
            running=engine.running,
            retrying=engine.retrying,
            succeeded=engine.succeeded,
            failed=engine.failed,
            cancelled=engine.cancelled,
            completed=engine.succeeded + engine.failed + engine.cancelled,
            retried=engine.retried,
            concurrency=engine.concurrency,
            per_key_concurrency=engine.queue.per_key,
            keys=tuple(KeyStats(it.key, it.queued, it.running, it.retrying) for it in lanes),
        )

    async def __aenter__(self) -> Self:
        if self._entered:
            raise PoolError(
                "this pool is already inside an `async with` block, which owns all its tasks: "
                "share a pool without `async with`, or make one for each block"
            )
        self._engine.bind()
        self._entered = True
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None:
                try:
                    self.resume()
                    await self.drain()
                except asyncio.CancelledError as cancel:
                    await self._cancel_and_drain(cancel)
                    raise
            elif not isinstance(error, GeneratorExit) or _get_running_loop():
                await self._cancel_and_drain(error)
        finally:
            self._entered = False
            self._engine.close_runners()

    async def _cancel_and_drain(self, reason: BaseException) -> None:
        self.cancel(reason)
        self.resume()
        await self.drain()

    def __repr__(self) -> str:
        engine = self._engine
        return (
            f"<Pool concurrency={engine.concurrency} running={engine.running} "
            f"queued={engine.queued} retrying={engine.retrying}>"
        )


class PoolFront:
    """Another front on a pool, which only that front's streams can use."""

    _pool: Pool
