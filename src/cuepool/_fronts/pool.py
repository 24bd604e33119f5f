"""The task pool."""

from __future__ import annotations

import asyncio
from asyncio import _get_running_loop
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, overload

from .._engine.engine import Engine
from .._engine.group import Terms
from .._values import checks
from .._values.checks import Cost, Duration, TaskKey
from .._values.context import TaskContext
from .._values.errors import PoolError
from .._values.outcomes import Fulfilled, Settled
from .._values.overload import DEFAULT_MAX_HOLD, Overloaded
from .._values.signal import AbortSignal
from .call import DEFAULT_GRACE
from .collections import Each, Order, run_map
from .limits import check_overload, check_per_key, set_limits
from .options import (
    check_hooks,
    check_progress,
    check_recipe,
    check_terms,
    refuse_swapped,
)
from .signatures import (
    Args,
    ExecutorOption,
    ItemFunction,
    Items,
    MapOptions,
    RetryOption,
    TaskFunction,
    TaskOptions,
)
from .tasks import Labels, TaskHandle, Tasks, run_task

if TYPE_CHECKING:
    from .._values.hooks import Hooks
    from .._values.rate import Adaptive, KeyRates, Rates
    from .._values.stats import PoolStats

T = TypeVar("T")
R = TypeVar("R")


class Pool:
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
        # The options of the last `add`, and their group.
        self._last_options: tuple[Any, ...] = (..., ..., ..., None, Tasks(engine, self._terms))

    @overload
    def add(
        self, fn: Callable[[*Args], Awaitable[R]], *args: *Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[R]: ...
    @overload
    def add(
        self,
        fn: Callable[[*Args, TaskContext], Awaitable[R]],
        *args: *Args,
        **options: Unpack[TaskOptions],
    ) -> TaskHandle[R]: ...
    @overload
    def add(
        self, fn: TaskFunction[*Args, Awaitable[R]], *args: *Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[R]: ...
    @overload
    def add(
        self, fn: Callable[[*Args], R], *args: *Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[R]: ...
    @overload
    def add(
        self, fn: Callable[[*Args, TaskContext], R], *args: *Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[R]: ...
    @overload
    def add(
        self, fn: TaskFunction[*Args, R], *args: *Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[R]: ...
    def add(  # type: ignore[misc]
        self,
        fn: Any,
        *args: Any,
        key: TaskKey = None,
        signal: AbortSignal | None = None,
        timeout: Duration | EllipsisType | None = ...,
        retry: RetryOption | EllipsisType = ...,
        id: str | None = None,
        cost: Cost | None = None,
        priority: int = 0,
        executor: ExecutorOption | EllipsisType = ...,
    ) -> TaskHandle[Any]:
        """Submit `fn(*args)` and return its handle. Nothing of `fn` runs inside this call."""
        if not callable(fn):
            checks.function("fn", fn)
        last = self._last_options
        if timeout is last[0] and retry is last[1] and executor is last[2] and signal is last[3]:
            tasks = last[4]
        else:
            tasks = Tasks(self._engine, self._terms_for(timeout, retry, executor, signal))
            self._last_options = (timeout, retry, executor, signal, tasks)
        labels = _check_labels(key, id, cost, priority)
        loop = _get_running_loop()
        if loop is not self._engine.loop or loop is None:
            self._engine.bind()
        handle: TaskHandle[Any] = TaskHandle()
        handle._job = tasks.submit(fn, args, labels)
        return handle

    @overload
    def run(
        self, fn: Callable[[*Args], Awaitable[R]], *args: *Args, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, R]: ...
    @overload
    def run(
        self,
        fn: Callable[[*Args, TaskContext], Awaitable[R]],
        *args: *Args,
        **options: Unpack[TaskOptions],
    ) -> Coroutine[Any, Any, R]: ...
    @overload
    def run(
        self, fn: TaskFunction[*Args, Awaitable[R]], *args: *Args, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, R]: ...
    @overload
    def run(
        self, fn: Callable[[*Args], R], *args: *Args, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, R]: ...
    @overload
    def run(
        self, fn: Callable[[*Args, TaskContext], R], *args: *Args, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, R]: ...
    @overload
    def run(
        self, fn: TaskFunction[*Args, R], *args: *Args, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, R]: ...
    def run(  # type: ignore[misc]
        self,
        fn: Any,
        *args: Any,
        key: TaskKey = None,
        signal: AbortSignal | None = None,
        timeout: Duration | EllipsisType | None = ...,
        retry: RetryOption | EllipsisType = ...,
        id: str | None = None,
        cost: Cost | None = None,
        priority: int = 0,
        executor: ExecutorOption | EllipsisType = ...,
    ) -> Coroutine[Any, Any, Any]:
        """Run `fn(*args)` and return its result. Cancelling the caller cancels the task."""
        if not callable(fn):
            checks.function("fn", fn)
        terms = self._terms_for(timeout, retry, executor, signal)
        return run_task(self._engine, terms, fn, args, _check_labels(key, id, cost, priority))

    @overload
    def map(
        self,
        fn: Callable[[T], Awaitable[R]] | ItemFunction[T, Awaitable[R]],
        items: Items[T],
        **options: Unpack[MapOptions[T]],
    ) -> Coroutine[Any, Any, list[R]]: ...
    @overload
    def map(
        self,
        fn: Callable[[T], R] | ItemFunction[T, R],
        items: Items[T],
        **options: Unpack[MapOptions[T]],
    ) -> Coroutine[Any, Any, list[R]]: ...
    def map(
        self,
        fn: Any,
        items: Any,
        *,
        key: Callable[..., TaskKey] | None = None,
        signal: AbortSignal | None = None,
        timeout: Duration | EllipsisType | None = ...,
        retry: RetryOption | EllipsisType = ...,
        buffer: int | None = None,
        cost: Callable[[Any], Cost] | None = None,
        priority: Callable[[Any], int] | None = None,
        executor: ExecutorOption | EllipsisType = ...,
        progress: bool | str = False,
    ) -> Coroutine[Any, Any, list[Any]]:
        """Return `fn(item)` for every item, in input order. The first failure cancels the rest."""
        terms = self._terms_for(timeout, retry, executor, signal)
        order = self._order("map", fn, items, terms, key, buffer, cost, priority, progress)
        order.settled = False
        return run_map(order)

    @overload
    def map_settled(
        self,
        fn: Callable[[T], Awaitable[R]] | ItemFunction[T, Awaitable[R]],
        items: Items[T],
        **options: Unpack[MapOptions[T]],
    ) -> Coroutine[Any, Any, list[Settled[T, R]]]: ...
    @overload
    def map_settled(
        self,
        fn: Callable[[T], R] | ItemFunction[T, R],
        items: Items[T],
        **options: Unpack[MapOptions[T]],
    ) -> Coroutine[Any, Any, list[Settled[T, R]]]: ...
    def map_settled(
        self,
        fn: Any,
        items: Any,
        *,
        key: Callable[..., TaskKey] | None = None,
        signal: AbortSignal | None = None,
        timeout: Duration | EllipsisType | None = ...,
        retry: RetryOption | EllipsisType = ...,
        buffer: int | None = None,
        cost: Callable[[Any], Cost] | None = None,
        priority: Callable[[Any], int] | None = None,
        executor: ExecutorOption | EllipsisType = ...,
        progress: bool | str = False,
    ) -> Coroutine[Any, Any, list[Any]]:
        """Return a record of how every item ended, in input order."""
        terms = self._terms_for(timeout, retry, executor, signal)
        order = self._order("map_settled", fn, items, terms, key, buffer, cost, priority, progress)
        order.settled = True
        return run_map(order)

    @overload
    def each(
        self,
        fn: Callable[[T], Awaitable[R]] | ItemFunction[T, Awaitable[R]],
        items: Items[T],
        *,
        settled: Literal[False] = False,
        **options: Unpack[MapOptions[T]],
    ) -> Each[Fulfilled[T, R]]: ...
    @overload
    def each(
        self,
        fn: Callable[[T], R] | ItemFunction[T, R],
        items: Items[T],
        *,
        settled: Literal[False] = False,
        **options: Unpack[MapOptions[T]],
    ) -> Each[Fulfilled[T, R]]: ...
    @overload
    def each(
        self,
        fn: Callable[[T], Awaitable[R]] | ItemFunction[T, Awaitable[R]],
        items: Items[T],
        *,
        settled: bool,
        **options: Unpack[MapOptions[T]],
    ) -> Each[Settled[T, R]]: ...
    @overload
    def each(
        self,
        fn: Callable[[T], R] | ItemFunction[T, R],
        items: Items[T],
        *,
        settled: bool,
        **options: Unpack[MapOptions[T]],
    ) -> Each[Settled[T, R]]: ...
    def each(
        self,
        fn: Any,
        items: Any,
        *,
        settled: bool = False,
        key: Callable[..., TaskKey] | None = None,
        signal: AbortSignal | None = None,
        timeout: Duration | EllipsisType | None = ...,
        retry: RetryOption | EllipsisType = ...,
        buffer: int | None = None,
        cost: Callable[[Any], Cost] | None = None,
        priority: Callable[[Any], int] | None = None,
        executor: ExecutorOption | EllipsisType = ...,
        progress: bool | str = False,
    ) -> Each[Any]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
        terms = self._terms_for(timeout, retry, executor, signal)
        order = self._order("each", fn, items, terms, key, buffer, cost, priority, progress)
        order.settled = checks.flag("settled", settled)
        return Each(order)

    def _order(
        self,
        method: str,
        fn: Any,
        items: Any,
        terms: Terms,
        key: Any,
        buffer: Any,
        cost: Any,
        priority: Any,
        progress: Any,
    ) -> Order:
        if not callable(fn):
            refuse_swapped(method, fn, items)
        order = Order()
        order.engine = self._engine
        order.terms = terms
        order.recipe = check_recipe(fn, key, buffer, cost, priority)
        order.items = items if hasattr(type(items), "__iter__") else checks.items("items", items)
        order.progress = progress is not False and check_progress(progress)
        return order

    def _terms_for(self, timeout: Any, retry: Any, executor: Any, signal: Any) -> Terms:
        if timeout is retry is executor is ... and signal is None:
            return self._terms
        return check_terms(self._engine, self._terms, timeout, retry, executor, signal)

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


_NORMAL = 0


def _check_labels(key: Any, id: Any, cost: Any, priority: Any) -> Labels | None:
    if key is id is cost is None and priority is _NORMAL:
        return None
    if id is not None and not isinstance(id, str):
        raise checks.invalid("id", "a str", id)
    return (
        None if key is None else checks.key(key),
        id,
        None if cost is None else checks.cost(cost),
        0 if priority is _NORMAL else checks.integer("priority", priority),
    )
