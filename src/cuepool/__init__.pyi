# Written by tools/stubs.py: change that, and run `make stubs`.
# mypy: disable-error-code="override, overload-overlap"
# pyright: reportIncompatibleMethodOverride=false, reportOverlappingOverload=false

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Mapping
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, Self, TypeGuard, Unpack, overload

from typing_extensions import TypeVar, TypeVarTuple

from ._executors.per_worker import per_worker as per_worker
from ._feed.consuming import Results as Results
from ._fronts.collections import Each as Each
from ._fronts.options import ExecutorOption as ExecutorOption
from ._fronts.options import HttpOptions as HttpOptions
from ._fronts.options import ItemFunction as ItemFunction
from ._fronts.options import Items as Items
from ._fronts.options import MapOptions as MapOptions
from ._fronts.options import PoolOptions as PoolOptions
from ._fronts.options import RetryOption as RetryOption
from ._fronts.options import SlotOptions as SlotOptions
from ._fronts.options import TaskFunction as TaskFunction
from ._fronts.options import TaskOptions as TaskOptions
from ._fronts.options import UnaryTaskFunction as UnaryTaskFunction
from ._fronts.options import WrapOptions as WrapOptions
from ._fronts.pool import Pool as _Pool
from ._fronts.tasks import TaskHandle as TaskHandle
from ._journal.journal import Journal as Journal
from ._shared.option import Shared as Shared
from ._streams.failure import Failure as Failure
from ._streams.failure import FailureHandler as FailureHandler
from ._streams.failure import RecordFunction as RecordFunction
from ._streams.map_async import MapAsyncOptions as MapAsyncOptions
from ._streams.operators import Pipeline as _Pipeline
from ._streams.stream import Stream as _Stream
from ._values.any_of import AnyOf as AnyOf
from ._values.batch import Batch as Batch
from ._values.breaker import Breaker as Breaker
from ._values.checks import Cost as Cost
from ._values.checks import Duration as Duration
from ._values.checks import TaskKey as TaskKey
from ._values.context import MapTaskContext as MapTaskContext
from ._values.context import RecordContext as RecordContext
from ._values.context import TaskContext as TaskContext
from ._values.errors import BreakerOpenError as BreakerOpenError
from ._values.errors import FatalError as FatalError
from ._values.errors import MapAsyncTimeoutError as MapAsyncTimeoutError
from ._values.errors import PoolCancelledError as PoolCancelledError
from ._values.errors import PoolClosedError as PoolClosedError
from ._values.errors import PoolDeadlineError as PoolDeadlineError
from ._values.errors import PoolDeadlockError as PoolDeadlockError
from ._values.errors import PoolError as PoolError
from ._values.errors import PoolFullError as PoolFullError
from ._values.errors import PoolTimeoutError as PoolTimeoutError
from ._values.errors import PoolValidationError as PoolValidationError
from ._values.errors import SharedStoreError as SharedStoreError
from ._values.fair import Fair as Fair
from ._values.hooks import BreakerEvent as BreakerEvent
from ._values.hooks import Hooks as Hooks
from ._values.hooks import TaskCancelEvent as TaskCancelEvent
from ._values.hooks import TaskErrorEvent as TaskErrorEvent
from ._values.hooks import TaskRetryEvent as TaskRetryEvent
from ._values.hooks import TaskStartEvent as TaskStartEvent
from ._values.hooks import TaskSuccessEvent as TaskSuccessEvent
from ._values.http import http_denied as http_denied
from ._values.http import http_overload as http_overload
from ._values.http import http_transient as http_transient
from ._values.outcomes import Cancelled as Cancelled
from ._values.outcomes import Fulfilled as Fulfilled
from ._values.outcomes import Rejected as Rejected
from ._values.outcomes import Settled as Settled
from ._values.overload import Overloaded as Overloaded
from ._values.rate import Adaptive as Adaptive
from ._values.rate import KeyRates as KeyRates
from ._values.rate import Rate as Rate
from ._values.rate import Rates as Rates
from ._values.retry import Retry as Retry
from ._values.retry import RetryBackoff as RetryBackoff
from ._values.retry import RetryContext as RetryContext
from ._values.retry import RetryPredicate as RetryPredicate
from ._values.signal import AbortSignal as AbortSignal
from ._values.stats import KeyStats as KeyStats
from ._values.stats import PoolStats as PoolStats
from ._values.status import TaskStatus as TaskStatus
from ._watching.timeline import Timeline as Timeline

__all__ = [
    "AbortSignal",
    "Adaptive",
    "AnyOf",
    "Batch",
    "Breaker",
    "BreakerEvent",
    "BreakerOpenError",
    "Cancelled",
    "Cost",
    "Duration",
    "Each",
    "ExecutorOption",
    "Failure",
    "FailureHandler",
    "Fair",
    "FatalError",
    "Fulfilled",
    "Hooks",
    "HttpOptions",
    "ItemFunction",
    "Items",
    "Journal",
    "KeyRates",
    "KeyStats",
    "MapAsyncOptions",
    "MapAsyncTimeoutError",
    "MapOptions",
    "MapTaskContext",
    "Overloaded",
    "Pipeline",
    "Pool",
    "PoolCancelledError",
    "PoolClosedError",
    "PoolDeadlineError",
    "PoolDeadlockError",
    "PoolError",
    "PoolFullError",
    "PoolOptions",
    "PoolStats",
    "PoolTimeoutError",
    "PoolValidationError",
    "Rate",
    "Rates",
    "RecordContext",
    "RecordFunction",
    "Rejected",
    "Results",
    "Retry",
    "RetryBackoff",
    "RetryContext",
    "RetryOption",
    "RetryPredicate",
    "Settled",
    "Shared",
    "SharedStoreError",
    "SlotOptions",
    "Stream",
    "TaskCancelEvent",
    "TaskContext",
    "TaskErrorEvent",
    "TaskFunction",
    "TaskHandle",
    "TaskKey",
    "TaskOptions",
    "TaskRetryEvent",
    "TaskStartEvent",
    "TaskStatus",
    "TaskSuccessEvent",
    "Timeline",
    "UnaryTaskFunction",
    "WrapOptions",
    "http_denied",
    "http_overload",
    "http_transient",
    "merge",
    "per_worker",
    "pipeline",
    "stream",
]

_T = TypeVar("_T")
_R = TypeVar("_R")
_In = TypeVar("_In", contravariant=True)
_Out = TypeVar("_Out", covariant=True)
_First = TypeVar("_First", default=Any)
_Args = TypeVarTuple("_Args")
_P = ParamSpec("_P")
_Async = TypeVar("_Async", bound=Coroutine[Any, Any, Any] | AsyncIterator[Any])

class _ContextFirst(Protocol[_P, _Out]):
    def __call__(self, ctx: TaskContext, *args: _P.args, **kwargs: _P.kwargs) -> _Out: ...

class _ContextSecond(Protocol[_In, _P, _Out]):
    def __call__(
        self, first: _In, /, ctx: TaskContext, *args: _P.args, **kwargs: _P.kwargs
    ) -> _Out: ...

class _Decorator:
    @overload
    def __call__(self, fn: _ContextFirst[_P, _Async], /) -> Callable[_P, _Async]: ...
    @overload
    def __call__(
        self, fn: _ContextSecond[_T, _P, _Async], /
    ) -> Callable[Concatenate[_T, _P], _Async]: ...
    @overload
    def __call__(self, fn: Callable[_P, _Async], /) -> Callable[_P, _Async]: ...
    @overload
    def __call__(self, fn: _ContextFirst[_P, _R], /) -> Callable[_P, Coroutine[Any, Any, _R]]: ...
    @overload
    def __call__(
        self, fn: _ContextSecond[_T, _P, _R], /
    ) -> Callable[Concatenate[_T, _P], Coroutine[Any, Any, _R]]: ...
    @overload
    def __call__(self, fn: Callable[_P, _R], /) -> Callable[_P, Coroutine[Any, Any, _R]]: ...

class Pool(_Pool):
    """Runs many tasks against something that cannot take them all at once.

    Make one pool for each service or resource, and give it work with `map`, `each`, `add`, `run` or
    `wrap`. For an HTTP service, start from `Pool.for_http`. A task may have a key, such as a host
    or an account, and each key has limits of its own. Of the tasks that may start, the oldest goes
    first, and a retry keeps its task's age. A task that waits holds no slot.

    Leaving `async with pool:` resumes the pool and waits for its tasks. After an exception, it
    cancels them first. The pool stays usable, but can be in only one such block at a time.

    A pool can be made outside an event loop, and moves to another loop when it is idle. Using a
    busy pool from another thread or loop raises `PoolError`. If a loop closes with work left, that
    work counts as cancelled.

    Args:
        concurrency: The most tasks that run at once, or an `Adaptive`, which finds that number.
        name: Names the pool in logs, errors and telemetry. By default it has no name.
        per_key_concurrency: The most tasks of one key that run at once: a count, an `Adaptive`, or
            a function of the key. By default 1, so a key's tasks run one after another, in order.
            An error from the function fails that key's task.
        timeout: The most seconds for one attempt, from its real start. By default there is no
            limit. An attempt that is late is interrupted, and fails with `PoolTimeoutError`
            whatever it then does; another error becomes the cause. With `timeout=0`, only an
            attempt that never suspends succeeds. A call on a thread or in a process that ended in
            time does not time out because the loop was busy.
        retry: A number of further attempts, or a `Retry`. By default a task is tried once. A call
            that is retried must be safe to repeat.
        hooks: A `Hooks`, a `Timeline`, or a list of them. By default there are none.
        grace: The seconds that interrupted code gets to end, by default 1. Code that runs on after
            that is logged. If it was cancelled, a new cancel or its timeout can interrupt it again.
            If it timed out, it fails for good, and counts as running until it ends. A call on a
            thread that has retries left gets as long as those could have taken.
        rate: A `Rate`, or a list of them that all apply. By default there is none.
        per_key_rate: The rates of each key, within the pool's, or a function of the key that
            returns them. By default there are none. A key that waits blocks no other.
        overload: A function that turns a task's error into an `Overloaded` or `None`, as
            `http_overload` does. The caller still gets the original error. By default only a task
            that raises `Overloaded` holds work back.
        max_hold: The longest `retry_after` that the pool waits for, by default 900 seconds. A
            longer one holds nothing, and ends the task with its error.
        breaker: A `Breaker`, which holds work back during an outage. By default there is none.
        deadline: The most seconds for a task's waiting, attempts and backoff together. By default
            there is no limit. It runs from submission, or for an item of a collection or a stream
            from its first start. `PoolDeadlineError` comes as soon as the deadline cannot be met.
        max_queued: The most tasks that may wait, including those in backoff. By default there is no
            limit. Beyond it, `add`, `run`, `wrap` and `slot` raise `PoolFullError`, and collections
            and streams wait. A retry is never refused.
        max_queued_per_key: The same limit for each key. By default there is none.
        fair: With `True`, the keys that have work waiting share the slots' time evenly. A `Fair`
            groups keys into tenants, and weighs them. By default `False`.
        shared: A name or a `Shared`. Pools with the same name share their limits, also across
            processes. By default the limits are this pool's alone.
        executor: Where functions run: `"thread"`, `"process"`, a `concurrent.futures.Executor`, a
            Dask `Client`, or `None` for the event loop. The default is `None`, and in a blocking
            pool `"thread"`.

    Raises:
        PoolValidationError: If an option has a bad value, or needs an extra that is not installed.

    Example:
        ```python
        import asyncio

        from cuepool import Pool, Rate


        async def measure(word):
            await asyncio.sleep(0.01)
            return len(word)


        pool = Pool(8, rate=Rate(100), retry=2, timeout=30)
        assert await pool.map(measure, ["cue", "pool"]) == [3, 4]
        ```
    """
    @overload
    def add(
        self, fn: Callable[[*_Args], Awaitable[_R]], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[_R]:
        """Submit `fn(*args)`, and return its `TaskHandle` without waiting.

        The task belongs to the pool, so it outlives its caller. It takes a free slot at once, but
        nothing of `fn` runs inside this call. It takes the options of `Pool.run`.

        Args:
            fn: A plain or async function. A required parameter `ctx` gets a `TaskContext`.
            *args: Its arguments.

        Raises:
            PoolFullError: If `max_queued` or `max_queued_per_key` leaves no room.
            PoolClosedError: If the pool is closed.
            PoolValidationError: If `fn` or an option has a bad value.
            PoolError: If an async pool is called with no event loop running.

        Example:
            ```python
            from cuepool import Pool

            async with Pool(4) as pool:
                handles = [pool.add(len, word) for word in ["cue", "pool"]]
            assert [await handle for handle in handles] == [3, 4]
            ```
        """
    @overload
    def add(
        self,
        fn: Callable[[*_Args, TaskContext], Awaitable[_R]],
        *args: *_Args,
        **options: Unpack[TaskOptions],
    ) -> TaskHandle[_R]: ...
    @overload
    def add(
        self, fn: UnaryTaskFunction[_T, Awaitable[_R]], arg: _T, /, **options: Unpack[TaskOptions]
    ) -> TaskHandle[_R]: ...
    @overload
    def add(
        self, fn: TaskFunction[*_Args, Awaitable[_R]], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[_R]: ...
    @overload
    def add(
        self, fn: Callable[[*_Args], _R], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[_R]: ...
    @overload
    def add(
        self, fn: Callable[[*_Args, TaskContext], _R], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[_R]: ...
    @overload
    def add(
        self, fn: UnaryTaskFunction[_T, _R], arg: _T, /, **options: Unpack[TaskOptions]
    ) -> TaskHandle[_R]: ...
    @overload
    def add(
        self, fn: TaskFunction[*_Args, _R], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[_R]: ...
    @overload
    def run(
        self, fn: Callable[[*_Args], Awaitable[_R]], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, _R]:
        """Run `fn(*args)` as a task, and return its result or raise its error.

        Cancelling the caller cancels the task, and waits up to `grace` for its code to end.

        Args:
            fn: A plain or async function. A required parameter `ctx` gets a `TaskContext`.
            *args: Its arguments. For keyword arguments, use `functools.partial`.
            key: The task's key, which is any hashable but a function, or an `AnyOf`. By default,
                `None`, it has no key.
            id: Names the task in errors, logs and events. By default it gets a unique `str`.
            cost: What each attempt spends of the rates that have a unit, such as `{"tokens": 500}`.
                By default nothing. A cost that is missing or above a rate's limit fails the task
                with `PoolValidationError`. So does a unit that no rate counts, unless
                `per_key_rate` is a function.
            priority: A higher one starts first. By default 0. It never reorders a key's tasks.
            signal: An `AbortSignal` that cancels the call. By default there is none.
            timeout: Replaces the pool's, which is the default. `None` means no limit.
            retry: Replaces the pool's, which is the default. `None` means one attempt.
            executor: Replaces the pool's, which is the default. `None` means the event loop.
            deadline: Replaces the pool's, which is the default. `None` means no limit.

        Raises:
            PoolTimeoutError: If the last attempt timed out, or the deadline cannot be met.
            PoolCancelledError: If the pool or the signal cancelled the task.
            PoolFullError: If `max_queued` or `max_queued_per_key` leaves no room.
            PoolClosedError: If the pool is closed.
            BreakerOpenError: If a breaker has given up.
            PoolDeadlockError: If the caller holds a slot or a key, and the wait could never end.
            PoolValidationError: If `fn` or an option has a bad value.

        Example:
            ```python
            from cuepool import Pool

            pool = Pool(4)
            assert await pool.run(pow, 2, 10, key="account-7", timeout=5) == 1024
            ```
        """
    @overload
    def run(
        self,
        fn: Callable[[*_Args, TaskContext], Awaitable[_R]],
        *args: *_Args,
        **options: Unpack[TaskOptions],
    ) -> Coroutine[Any, Any, _R]: ...
    @overload
    def run(
        self, fn: UnaryTaskFunction[_T, Awaitable[_R]], arg: _T, /, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, _R]: ...
    @overload
    def run(
        self, fn: TaskFunction[*_Args, Awaitable[_R]], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, _R]: ...
    @overload
    def run(
        self, fn: Callable[[*_Args], _R], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, _R]: ...
    @overload
    def run(
        self, fn: Callable[[*_Args, TaskContext], _R], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, _R]: ...
    @overload
    def run(
        self, fn: UnaryTaskFunction[_T, _R], arg: _T, /, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, _R]: ...
    @overload
    def run(
        self, fn: TaskFunction[*_Args, _R], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, _R]: ...
    @overload
    def map(
        self,
        fn: Callable[[_T], Awaitable[_R]],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[_R]]:
        """Return `fn(item)` for every item, as a list in input order.

        The first task that fails for good ends the call: the others are cancelled, and its error is
        raised. So is an error from the input, or from `key`, `cost` or `priority`. To keep the
        other results, use `Pool.map_settled`. The options of `Pool.run` named `signal`, `timeout`,
        `retry`, `executor` and `deadline` apply to each item's task.

        When a call ends early, it waits up to `grace` for the code that it interrupted, and closes
        a generator that it has started to read. Files and cursors are left open. One task reads and
        closes an async input, so cancel scopes inside it work.

        Args:
            fn: A plain or async function of one item. A required parameter `ctx` gets a
                `MapTaskContext`.
            items: An iterable or an async iterable, which is read as the work goes on.
            key: A function that returns an item's key, or an `AnyOf`. By default items have no key.
                It is called as `key(item)`, or as `key(item, index)` if it has a parameter named
                `index`.
            buffer: The most items that are read and not yet finished. The default follows the
                pool's concurrency, but reads further while a slot would stand idle. That is up to
                four times the concurrency in backoff, and up to 50,000 items that wait for their
                key. For input with no length, the latter is 1,000, or ten times the concurrency if
                that is more.
            cost: A function that returns an item's cost, such as `{"tokens": 500}`. By default
                items have none.
            priority: A function that returns an item's priority. By default all have 0. It orders
                only the items that have been read, so raise `buffer` to look further.
            journal: A path or a `Journal`, where outcomes are kept so that a rerun skips the items
                that are done. By default there is none.
            progress: `True` or a label, for a progress bar. By default `False`. It needs the
                `progress` extra.
            total: The number of items, for the bar. By default the input's length, if it has one.
            batch: A size or a `Batch`. `fn` then gets a list of items, and returns one result for
                each, or `None`. By default `fn` gets one item.

        Raises:
            PoolCancelledError: If a task was cancelled, or the call was, by `Pool.cancel` or its
                signal. After `Pool.clear_queue`, running and retrying tasks finish first, and it is
                raised only if an item was left out.
            BreakerOpenError: If a breaker has given up.
            PoolValidationError: If an argument has a bad value. No input has been read then.

        Example:
            ```python
            from cuepool import Pool


            async def fetch(url):
                return f"page {url}"


            urls = ["a/1", "b/1", "a/2"]
            pages = await Pool(8).map(fetch, urls, key=lambda url: url.split("/")[0])
            assert pages == ["page a/1", "page b/1", "page a/2"]
            ```
        """
    @overload
    def map(
        self,
        fn: ItemFunction[_T, Awaitable[_R]],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[_R]]: ...
    @overload
    def map(
        self,
        fn: Callable[[_T], _R],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[_R]]: ...
    @overload
    def map(
        self,
        fn: ItemFunction[_T, _R],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[_R]]: ...
    @overload
    def map(
        self,
        fn: Callable[[list[_T]], Awaitable[Iterable[_R]]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[_R]]: ...
    @overload
    def map(
        self,
        fn: ItemFunction[list[_T], Awaitable[Iterable[_R]]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[_R]]: ...
    @overload
    def map(
        self,
        fn: Callable[[list[_T]], Iterable[_R]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[_R]]: ...
    @overload
    def map(
        self,
        fn: ItemFunction[list[_T], Iterable[_R]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[_R]]: ...
    @overload
    def map(
        self,
        fn: Callable[[list[_T]], Awaitable[None] | None],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[None]]: ...
    @overload
    def map(
        self,
        fn: ItemFunction[list[_T], Awaitable[None] | None],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[None]]: ...
    @overload
    def map_settled(
        self,
        fn: Callable[[_T], Awaitable[_R]],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[Settled[_T, _R]]]:
        """Return a record of how every item ended, as a list in input order.

        It takes the arguments and options of `Pool.map`, but one item's failure leaves the others
        alone. A record is `Fulfilled`, `Rejected` or `Cancelled`. An error from `key`, `cost` or
        `priority` rejects that item.

        After `Pool.cancel` or an aborted signal, it waits for every started task's real outcome.
        Each unread item of a `Sequence`, an array or a `Series` gets a `Cancelled` record.
        `Pool.clear_queue` does the same, but leaves running and retrying tasks undisturbed.

        Each error below has the records so far in its `results`.

        Raises:
            PoolCancelledError: If the call was stopped before the end of any other kind of input.
            BreakerOpenError: If the pool's breaker has given up.
            PoolError: If the input raised, once the items that were read have finished. Also on a
                pool with a breaker or `Adaptive`, if the first 100 items all failed with one class
                of error that is not transient and has no HTTP status. That error is the cause.

        Example:
            ```python
            from cuepool import Fulfilled, Pool, Rejected

            for record in await Pool(4).map_settled(int, ["1", "two"]):
                match record:
                    case Fulfilled(value=value):
                        assert value == 1
                    case Rejected(item=item, reason=error):
                        assert item == "two" and isinstance(error, ValueError)
            ```
        """
    @overload
    def map_settled(
        self,
        fn: ItemFunction[_T, Awaitable[_R]],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[Settled[_T, _R]]]: ...
    @overload
    def map_settled(
        self,
        fn: Callable[[_T], _R],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[Settled[_T, _R]]]: ...
    @overload
    def map_settled(
        self,
        fn: ItemFunction[_T, _R],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[Settled[_T, _R]]]: ...
    @overload
    def map_settled(
        self,
        fn: Callable[[list[_T]], Awaitable[Iterable[_R]]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[Settled[_T, _R]]]: ...
    @overload
    def map_settled(
        self,
        fn: ItemFunction[list[_T], Awaitable[Iterable[_R]]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[Settled[_T, _R]]]: ...
    @overload
    def map_settled(
        self,
        fn: Callable[[list[_T]], Iterable[_R]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[Settled[_T, _R]]]: ...
    @overload
    def map_settled(
        self,
        fn: ItemFunction[list[_T], Iterable[_R]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[Settled[_T, _R]]]: ...
    @overload
    def map_settled(
        self,
        fn: Callable[[list[_T]], Awaitable[None] | None],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[Settled[_T, None]]]: ...
    @overload
    def map_settled(
        self,
        fn: ItemFunction[list[_T], Awaitable[None] | None],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[Settled[_T, None]]]: ...
    @overload
    def each(
        self,
        fn: Callable[[_T], Awaitable[_R]],
        items: Items[_T],
        *,
        settled: Literal[False] = False,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Fulfilled[_T, _R]]:
        """Yield a record for every item, in the order in which they end.

        Use it for input that is endless or too large for a list. It takes the arguments and options
        of `Pool.map`. It starts at its first read, and can be read once.

        A record counts towards `buffer` until it is handed over, so a slow reader slows the input.
        While the buffer is full, items that were read ahead do not start, unless `drain`,
        `wait_for_size_below` or another call's task of the same key waits for them.

        It raises what `map` does, after it has yielded the results that were already complete.

        Args:
            settled: With `True`, failed and cancelled items are yielded too, as by
                `Pool.map_settled`. An error of the input is then raised as it is, after the last
                record. By default `False`, so every record is `Fulfilled`.

        Example:
            ```python
            from cuepool import Pool

            async with Pool(4).each(len, ["cue", "pool"]) as records:
                lengths = {record.item: record.value async for record in records}
            assert lengths == {"cue": 3, "pool": 4}
            ```
        """
    @overload
    def each(
        self,
        fn: ItemFunction[_T, Awaitable[_R]],
        items: Items[_T],
        *,
        settled: Literal[False] = False,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Fulfilled[_T, _R]]: ...
    @overload
    def each(
        self,
        fn: Callable[[_T], _R],
        items: Items[_T],
        *,
        settled: Literal[False] = False,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Fulfilled[_T, _R]]: ...
    @overload
    def each(
        self,
        fn: ItemFunction[_T, _R],
        items: Items[_T],
        *,
        settled: Literal[False] = False,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Fulfilled[_T, _R]]: ...
    @overload
    def each(
        self,
        fn: Callable[[list[_T]], Awaitable[Iterable[_R]]],
        items: Items[_T],
        *,
        settled: Literal[False] = False,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Fulfilled[_T, _R]]: ...
    @overload
    def each(
        self,
        fn: ItemFunction[list[_T], Awaitable[Iterable[_R]]],
        items: Items[_T],
        *,
        settled: Literal[False] = False,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Fulfilled[_T, _R]]: ...
    @overload
    def each(
        self,
        fn: Callable[[list[_T]], Iterable[_R]],
        items: Items[_T],
        *,
        settled: Literal[False] = False,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Fulfilled[_T, _R]]: ...
    @overload
    def each(
        self,
        fn: ItemFunction[list[_T], Iterable[_R]],
        items: Items[_T],
        *,
        settled: Literal[False] = False,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Fulfilled[_T, _R]]: ...
    @overload
    def each(
        self,
        fn: Callable[[list[_T]], Awaitable[None] | None],
        items: Items[_T],
        *,
        settled: Literal[False] = False,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Fulfilled[_T, None]]: ...
    @overload
    def each(
        self,
        fn: ItemFunction[list[_T], Awaitable[None] | None],
        items: Items[_T],
        *,
        settled: Literal[False] = False,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Fulfilled[_T, None]]: ...
    @overload
    def each(
        self,
        fn: Callable[[_T], Awaitable[_R]],
        items: Items[_T],
        *,
        settled: bool,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Settled[_T, _R]]: ...
    @overload
    def each(
        self,
        fn: ItemFunction[_T, Awaitable[_R]],
        items: Items[_T],
        *,
        settled: bool,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Settled[_T, _R]]: ...
    @overload
    def each(
        self,
        fn: Callable[[_T], _R],
        items: Items[_T],
        *,
        settled: bool,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Settled[_T, _R]]: ...
    @overload
    def each(
        self,
        fn: ItemFunction[_T, _R],
        items: Items[_T],
        *,
        settled: bool,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Settled[_T, _R]]: ...
    @overload
    def each(
        self,
        fn: Callable[[list[_T]], Awaitable[Iterable[_R]]],
        items: Items[_T],
        *,
        settled: bool,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Settled[_T, _R]]: ...
    @overload
    def each(
        self,
        fn: ItemFunction[list[_T], Awaitable[Iterable[_R]]],
        items: Items[_T],
        *,
        settled: bool,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Settled[_T, _R]]: ...
    @overload
    def each(
        self,
        fn: Callable[[list[_T]], Iterable[_R]],
        items: Items[_T],
        *,
        settled: bool,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Settled[_T, _R]]: ...
    @overload
    def each(
        self,
        fn: ItemFunction[list[_T], Iterable[_R]],
        items: Items[_T],
        *,
        settled: bool,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Settled[_T, _R]]: ...
    @overload
    def each(
        self,
        fn: Callable[[list[_T]], Awaitable[None] | None],
        items: Items[_T],
        *,
        settled: bool,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Settled[_T, None]]: ...
    @overload
    def each(
        self,
        fn: ItemFunction[list[_T], Awaitable[None] | None],
        items: Items[_T],
        *,
        settled: bool,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Settled[_T, None]]: ...
    @overload
    def wrap(
        self, fn: _ContextFirst[_P, _Async], /, **options: Unpack[WrapOptions]
    ) -> Callable[_P, _Async]:
        """Decorate a function, so that each call obeys the pool's limits, retries and timeout.

        Use it as `@pool.wrap` or `@pool.wrap(...)`. It takes the options of `Pool.run`, and a call
        raises what `run` does. The function keeps its signature, without `ctx`, and
        `fn.__wrapped__` is the function without the pool. Type checkers see `ctx` leave only if it
        is a `TaskContext`, and the first or second positional parameter.

        - An `async def` runs in its caller's own task, with the caller's context variables. The
          pool's own cancellation becomes `PoolTimeoutError` or `PoolCancelledError` once the code
          has ended. Any other cancellation passes through, and is not retried.
        - A plain function becomes an async one, which runs as a task on the pool's executor. It
          needs a slot of its own, unless it is all that a task does, as in
          `pool.map(wrapped, items)`.
        - An async generator is retried until its first item, and a later error goes to the reader.
          `timeout` bounds each wait for an item, and `deadline` the wait for the first. The
          reader's own time does not count. It holds its slot until it is exhausted, closed or
          dropped, and is closed if the task that reads it fails or is cancelled. If several tasks
          have read it, it stays open until they have all ended. A cancel between two items takes
          effect at the next read.

        Wrapped functions can call each other on a full pool. A wrapped call that a task with a slot
        awaits directly borrows that slot, and the key if it is the same. The inner call counts
        against the rate. An open breaker, a pause, `close`, `max_queued` and the tasks that wait
        for its key do not block it. Its error counts once, and the outer call is not retried once
        the inner retries are used up.

        Child tasks, generators and `slot` need slots of their own. If that leaves no task able to
        go on, one of the waits raises `PoolDeadlockError`. Give such inner work a second pool.

        Args:
            fn: The function. By default, `wrap` returns a decorator.
            key: A function of each call's arguments that returns its key. By default it has none.
            cost: A function of each call's arguments that returns its cost. By default it has none.
            priority: A function of each call's arguments that returns its priority. By default
                every call has 0.

        Raises:
            PoolValidationError: If `fn` or an option has a bad value.

        Example:
            ```python
            from cuepool import Pool

            pool = Pool(25, timeout=2)


            @pool.wrap(key=lambda tenant, item: tenant)
            async def price(tenant, item):
                return f"{item} costs 5"


            assert await price("acme", "tea") == "tea costs 5"
            ```
        """
    @overload
    def wrap(
        self, fn: _ContextSecond[_T, _P, _Async], /, **options: Unpack[WrapOptions]
    ) -> Callable[Concatenate[_T, _P], _Async]: ...
    @overload
    def wrap(
        self, fn: Callable[_P, _Async], /, **options: Unpack[WrapOptions]
    ) -> Callable[_P, _Async]: ...
    @overload
    def wrap(
        self, fn: _ContextFirst[_P, _R], /, **options: Unpack[WrapOptions]
    ) -> Callable[_P, Coroutine[Any, Any, _R]]: ...
    @overload
    def wrap(
        self, fn: _ContextSecond[_T, _P, _R], /, **options: Unpack[WrapOptions]
    ) -> Callable[Concatenate[_T, _P], Coroutine[Any, Any, _R]]: ...
    @overload
    def wrap(
        self, fn: Callable[_P, _R], /, **options: Unpack[WrapOptions]
    ) -> Callable[_P, Coroutine[Any, Any, _R]]: ...
    @overload
    def wrap(self, **options: Unpack[WrapOptions]) -> _Decorator: ...
    def close(self, timeout: Duration | None = None) -> Coroutine[Any, Any, list[TaskHandle[Any]]]:
        """Refuse new work, let the rest finish, and cancel what is left after `timeout`.

        It resumes a paused pool, and stops collections from reading. After cancelling, it waits up
        to `grace`. The pool stays closed until its `with` block is next entered.

        Args:
            timeout: The most seconds to wait for the work. By default there is no limit.

        Returns:
            The handles of the added tasks that it cancelled.
        """

class Stream(_Stream[_Out]):
    """A source and a chain of operators, which `stream` or `merge` starts.

    Each operator checks its arguments and returns a new stream. Nothing runs until `async for`,
    `to_list` or `drain` reads it, which can be done once. Only `map_async` runs several calls at
    once, and isolates each. In the other operators, successive calls share a task and its context
    variables.

    What a function finally raises becomes a record error. It travels in its record's place, takes a
    place in later windows, and skips every operator but `errors`. A stream ends in these ways:

    | cause | records already read | the stream |
    | --- | --- | --- |
    | the source raises | are delivered | raises that error, which `errors` does not see |
    | `take`, `take_while`, `take_until` | finish if past it, or else are cancelled | ends |
    | a record error reaches the end | are cancelled | raises it, with a note of where it arose |
    | a function raises `FatalError` | are cancelled, and waiting results dropped | raises it |
    | a stage's signal or pool cancels | likewise | raises `PoolCancelledError` |
    | `clear_queue` on a stage's pool | are delivered if started | likewise, if any was lost |

    The source is read and closed as by `Pool.map`, even while it is stalled in an `await`. If only
    plain `map`, `filter`, `tap` and `with_context` follow it, the reader's own task does that.
    Interrupted code gets one second to clean up, or the longest `grace` among the stages.

    To leave an `async for` early and wait for that clean-up, use `async with` or `aclose`. A bare
    `break` cancels the records within a few turns of the loop, unless you keep the iterator.
    """
    @overload
    def map_async(
        self,
        fn: Callable[[_Out], Awaitable[_R]],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Stream[_R]:
        """Call `fn` on several records at once, with keys, retries and timeouts.

        The stage holds a window of records. A record has its place there from when it is read until
        its result is handed on, also while it waits for its key, a retry, an earlier record or the
        reader. Nothing else is read ahead, so a slow record stalls an ordered stage.

        The options of `Pool.map` named `key`, `cost`, `priority`, `journal` and `batch`, and the
        options of `Pool.run` named `timeout`, `retry`, `deadline` and `executor`, mean the same
        here. A timeout raises `MapAsyncTimeoutError`.

        Records of one key run in input order, even with `ordered=False`. An error from `key` is
        that record's, and is not retried. After a record error with no `errors` later in the chain,
        no further record of that key starts. If the error arose before this stage, its key is
        unknown, and the stage reads nothing more.

        Args:
            fn: A plain or async function of one value. A required parameter `ctx` gets the
                `RecordContext`.
            concurrency: The most calls at once, and the size of the window: a count or `math.inf`.
                The default is 1, or with `pool` that pool's concurrency.
            buffer: A wider window, for keys that come in runs or a long backoff. By default it is
                `concurrency`, which still bounds the calls at once.
            ordered: With `False`, results are handed on as they finish. By default `True`.
            on_fail: A handler that gets a `Failure` after each failed attempt, in place of `retry`.
                By default there is none.
            pool: A pool whose slots the attempts take, and whose keys, limits, hooks and defaults
                apply. Waiting results hold no slot. By default the stage has limits of its own.
            signal: An `AbortSignal` that stops the whole stream. By default there is none.

        Raises:
            PoolValidationError: If an option has a bad value, or both `on_fail` and `retry` are
                given.

        Example:
            ```python
            from cuepool import stream


            async def fetch(user_id):
                return f"profile {user_id}"


            profiles = stream(range(2)).map_async(fetch, concurrency=8, retry=3, timeout=10)
            assert await profiles.to_list() == ["profile 0", "profile 1"]
            ```
        """
    @overload
    def map_async(
        self,
        fn: RecordFunction[_Out, Awaitable[_R]],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Stream[_R]: ...
    @overload
    def map_async(
        self,
        fn: Callable[[_Out], _R],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Stream[_R]: ...
    @overload
    def map_async(
        self,
        fn: RecordFunction[_Out, _R],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Stream[_R]: ...
    @overload
    def map_async(
        self,
        fn: Callable[[list[_Out]], Awaitable[Iterable[_R]]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Stream[_R]: ...
    @overload
    def map_async(
        self,
        fn: RecordFunction[list[_Out], Awaitable[Iterable[_R]]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Stream[_R]: ...
    @overload
    def map_async(
        self,
        fn: Callable[[list[_Out]], Iterable[_R]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Stream[_R]: ...
    @overload
    def map_async(
        self,
        fn: RecordFunction[list[_Out], Iterable[_R]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Stream[_R]: ...
    @overload
    def map_async(
        self,
        fn: Callable[[list[_Out]], Awaitable[None] | None],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Stream[None]: ...
    @overload
    def map_async(
        self,
        fn: RecordFunction[list[_Out], Awaitable[None] | None],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Stream[None]: ...
    @overload
    def map(self, fn: Callable[[_Out], Awaitable[_R]]) -> Stream[_R]:
        """Replace each value with `fn(value)`, one at a time.

        Args:
            fn: A plain or async function, which may declare `ctx`.
        """
    @overload
    def map(self, fn: RecordFunction[_Out, Awaitable[_R]]) -> Stream[_R]: ...
    @overload
    def map(self, fn: Callable[[_Out], _R]) -> Stream[_R]: ...
    @overload
    def map(self, fn: RecordFunction[_Out, _R]) -> Stream[_R]: ...
    @overload
    def flat_map(self, fn: Callable[[_Out], Awaitable[Items[_R]]]) -> Stream[_R]:
        """Replace each value with the items of `fn(value)`, which are read lazily.

        Args:
            fn: A plain or async function that returns an iterable or an async iterable. It may
                declare `ctx`.
        """
    @overload
    def flat_map(self, fn: RecordFunction[_Out, Awaitable[Items[_R]]]) -> Stream[_R]: ...
    @overload
    def flat_map(self, fn: Callable[[_Out], Items[_R]]) -> Stream[_R]: ...
    @overload
    def flat_map(self, fn: RecordFunction[_Out, Items[_R]]) -> Stream[_R]: ...
    @overload
    def filter(self, fn: Callable[[_Out], TypeGuard[_R]]) -> Stream[_R]:
        """Keep the values for which `fn(value)` is true.

        Args:
            fn: A plain or async function, which may declare `ctx`.
        """
    @overload
    def filter(self, fn: Callable[[_Out], object]) -> Stream[_Out]: ...
    @overload
    def filter(self, fn: RecordFunction[_Out, object]) -> Stream[_Out]: ...
    @overload
    def tap(self, fn: Callable[[_Out], object]) -> Stream[_Out]:
        """Call `fn(value)` for its effect, and pass the value on.

        Args:
            fn: A plain or async function, which may declare `ctx`.
        """
    @overload
    def tap(self, fn: RecordFunction[_Out, object]) -> Stream[_Out]: ...
    @overload
    def with_context(
        self, fn: Callable[[_Out], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]
    ) -> Stream[_Out]:
        """Add fields to each record's `RecordContext`, for later stages to read.

        Args:
            fn: A plain or async function of the value, which returns the fields as a mapping.
        """
    @overload
    def with_context(
        self, fn: RecordFunction[_Out, Mapping[str, Any] | Awaitable[Mapping[str, Any]]]
    ) -> Stream[_Out]: ...
    @overload
    def errors(self, handler: Callable[[Failure], object]) -> Self:
        """Handle the record errors of the earlier stages, as an `except` block would.

        Args:
            handler: A plain or async function that gets each `Failure`. Unless it calls `push` or
                `fail`, the record is dropped.
        """
    @overload
    def errors(self, handler: RecordFunction[Failure, object]) -> Self: ...
    def batch(
        self,
        size: int,
        *,
        max_wait: Duration | None = None,
        weight: Callable[[_Out], float] | None = None,
        max_weight: float | None = None,
        key: Callable[[_Out], TaskKey] | None = None,
    ) -> Stream[list[_Out]]:
        """Group values into lists, for all the later stages.

        A shorter list goes out at the end, and before an error that is not fatal. To call one
        function with lists and go on with single values, use `map_async(fn, batch=...)`. That is
        also the way to keep a journal.

        Args:
            size: The most values in a list.
            max_wait: The seconds after its first value at which a list goes out, full or not. By
                default there is no limit.
            weight: A plain function that gives a value's weight. By default there is none.
            max_weight: The most that a list may weigh. A value that weighs more is a record error.
                It goes together with `weight`, and by default there is no limit.
            key: A plain function of the value. Each list then holds one key, in order. Beyond
                10,000 open lists the oldest goes out, and if an `errors` follows, record errors
                overtake the open lists. By default there are no keys.

        Raises:
            PoolValidationError: If an argument has a bad value.

        Example:
            ```python
            from cuepool import stream

            assert await stream(range(5)).batch(2).to_list() == [[0, 1], [2, 3], [4]]
            ```
        """
    @overload
    def take_while(self, fn: Callable[[_Out], object]) -> Stream[_Out]:
        """End at the first value for which `fn(value)` is false, and stop the earlier stages.

        Args:
            fn: A plain or async function, which may declare `ctx`. The value that fails it is
                dropped.
        """
    @overload
    def take_while(self, fn: RecordFunction[_Out, object]) -> Stream[_Out]: ...
    @overload
    def through(self, pipeline: _EmptyPipeline) -> Stream[_Out]:
        """Append the operators of a pipeline.

        Args:
            pipeline: A `Pipeline`. Each use has its own windows, keys and batches.
        """
    @overload
    def through(self, pipeline: Pipeline[_Out, _R]) -> Stream[_R]: ...

def stream(source: Items[_T]) -> Stream[_T]:
    """Start a `Stream`: a chain of stages over input that is too large for memory, or never ends.

    Each stage holds a bounded number of records, so a slow writer slows the reader.

    Args:
        source: An iterable, an async iterable or another stream. It is read lazily.

    Raises:
        PoolValidationError: If `source` is not iterable.

    Example:
        ```python
        from cuepool import stream

        saved, skipped = [], []
        await (
            stream(["1", "two", "3"])
            .map_async(int, concurrency=8)
            .errors(lambda failure: skipped.append(failure.input))
            .tap(saved.append)
            .drain()
        )
        assert (saved, skipped) == ([1, 3], ["two"])
        ```
    """

def merge(*sources: Items[_T]) -> Stream[_T]:
    """Start a `Stream` of the values of several sources, as they arrive.

    It holds at most one item of each. If a source raises, the error follows what the others had
    read.

    Args:
        *sources: Iterables, async iterables or streams.

    Raises:
        PoolValidationError: If a source is not iterable.

    Example:
        ```python
        from cuepool import merge

        assert sorted(await merge([1, 3], [2]).to_list()) == [1, 2, 3]
        ```
    """

class Pipeline(_Pipeline[_In, _Out]):
    """A reusable chain of operators with no source, which `pipeline` starts.

    It has the operators of `Stream`, and each returns a new pipeline. Each `through` gets its own
    windows, keys and batches, so give a stage a `pool=` to share a limit between them.
    """
    @overload
    def map_async(
        self,
        fn: Callable[[_Out], Awaitable[_R]],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Pipeline[_In, _R]:
        """Call `fn` on several records at once, with keys, retries and timeouts.

        The stage holds a window of records. A record has its place there from when it is read until
        its result is handed on, also while it waits for its key, a retry, an earlier record or the
        reader. Nothing else is read ahead, so a slow record stalls an ordered stage.

        The options of `Pool.map` named `key`, `cost`, `priority`, `journal` and `batch`, and the
        options of `Pool.run` named `timeout`, `retry`, `deadline` and `executor`, mean the same
        here. A timeout raises `MapAsyncTimeoutError`.

        Records of one key run in input order, even with `ordered=False`. An error from `key` is
        that record's, and is not retried. After a record error with no `errors` later in the chain,
        no further record of that key starts. If the error arose before this stage, its key is
        unknown, and the stage reads nothing more.

        Args:
            fn: A plain or async function of one value. A required parameter `ctx` gets the
                `RecordContext`.
            concurrency: The most calls at once, and the size of the window: a count or `math.inf`.
                The default is 1, or with `pool` that pool's concurrency.
            buffer: A wider window, for keys that come in runs or a long backoff. By default it is
                `concurrency`, which still bounds the calls at once.
            ordered: With `False`, results are handed on as they finish. By default `True`.
            on_fail: A handler that gets a `Failure` after each failed attempt, in place of `retry`.
                By default there is none.
            pool: A pool whose slots the attempts take, and whose keys, limits, hooks and defaults
                apply. Waiting results hold no slot. By default the stage has limits of its own.
            signal: An `AbortSignal` that stops the whole stream. By default there is none.

        Raises:
            PoolValidationError: If an option has a bad value, or both `on_fail` and `retry` are
                given.

        Example:
            ```python
            from cuepool import stream


            async def fetch(user_id):
                return f"profile {user_id}"


            profiles = stream(range(2)).map_async(fetch, concurrency=8, retry=3, timeout=10)
            assert await profiles.to_list() == ["profile 0", "profile 1"]
            ```
        """
    @overload
    def map_async(
        self,
        fn: RecordFunction[_Out, Awaitable[_R]],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Pipeline[_In, _R]: ...
    @overload
    def map_async(
        self,
        fn: Callable[[_Out], _R],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Pipeline[_In, _R]: ...
    @overload
    def map_async(
        self,
        fn: RecordFunction[_Out, _R],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Pipeline[_In, _R]: ...
    @overload
    def map_async(
        self,
        fn: Callable[[list[_Out]], Awaitable[Iterable[_R]]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Pipeline[_In, _R]: ...
    @overload
    def map_async(
        self,
        fn: RecordFunction[list[_Out], Awaitable[Iterable[_R]]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Pipeline[_In, _R]: ...
    @overload
    def map_async(
        self,
        fn: Callable[[list[_Out]], Iterable[_R]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Pipeline[_In, _R]: ...
    @overload
    def map_async(
        self,
        fn: RecordFunction[list[_Out], Iterable[_R]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Pipeline[_In, _R]: ...
    @overload
    def map_async(
        self,
        fn: Callable[[list[_Out]], Awaitable[None] | None],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Pipeline[_In, None]: ...
    @overload
    def map_async(
        self,
        fn: RecordFunction[list[_Out], Awaitable[None] | None],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Pipeline[_In, None]: ...
    @overload
    def map(self, fn: Callable[[_Out], Awaitable[_R]]) -> Pipeline[_In, _R]:
        """Replace each value with `fn(value)`, one at a time.

        Args:
            fn: A plain or async function, which may declare `ctx`.
        """
    @overload
    def map(self, fn: RecordFunction[_Out, Awaitable[_R]]) -> Pipeline[_In, _R]: ...
    @overload
    def map(self, fn: Callable[[_Out], _R]) -> Pipeline[_In, _R]: ...
    @overload
    def map(self, fn: RecordFunction[_Out, _R]) -> Pipeline[_In, _R]: ...
    @overload
    def flat_map(self, fn: Callable[[_Out], Awaitable[Items[_R]]]) -> Pipeline[_In, _R]:
        """Replace each value with the items of `fn(value)`, which are read lazily.

        Args:
            fn: A plain or async function that returns an iterable or an async iterable. It may
                declare `ctx`.
        """
    @overload
    def flat_map(self, fn: RecordFunction[_Out, Awaitable[Items[_R]]]) -> Pipeline[_In, _R]: ...
    @overload
    def flat_map(self, fn: Callable[[_Out], Items[_R]]) -> Pipeline[_In, _R]: ...
    @overload
    def flat_map(self, fn: RecordFunction[_Out, Items[_R]]) -> Pipeline[_In, _R]: ...
    @overload
    def filter(self, fn: Callable[[_Out], TypeGuard[_R]]) -> Pipeline[_In, _R]:
        """Keep the values for which `fn(value)` is true.

        Args:
            fn: A plain or async function, which may declare `ctx`.
        """
    @overload
    def filter(self, fn: Callable[[_Out], object]) -> Pipeline[_In, _Out]: ...
    @overload
    def filter(self, fn: RecordFunction[_Out, object]) -> Pipeline[_In, _Out]: ...
    @overload
    def tap(self, fn: Callable[[_Out], object]) -> Pipeline[_In, _Out]:
        """Call `fn(value)` for its effect, and pass the value on.

        Args:
            fn: A plain or async function, which may declare `ctx`.
        """
    @overload
    def tap(self, fn: RecordFunction[_Out, object]) -> Pipeline[_In, _Out]: ...
    @overload
    def with_context(
        self, fn: Callable[[_Out], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]
    ) -> Pipeline[_In, _Out]:
        """Add fields to each record's `RecordContext`, for later stages to read.

        Args:
            fn: A plain or async function of the value, which returns the fields as a mapping.
        """
    @overload
    def with_context(
        self, fn: RecordFunction[_Out, Mapping[str, Any] | Awaitable[Mapping[str, Any]]]
    ) -> Pipeline[_In, _Out]: ...
    @overload
    def errors(self, handler: Callable[[Failure], object]) -> Self:
        """Handle the record errors of the earlier stages, as an `except` block would.

        Args:
            handler: A plain or async function that gets each `Failure`. Unless it calls `push` or
                `fail`, the record is dropped.
        """
    @overload
    def errors(self, handler: RecordFunction[Failure, object]) -> Self: ...
    def batch(
        self,
        size: int,
        *,
        max_wait: Duration | None = None,
        weight: Callable[[_Out], float] | None = None,
        max_weight: float | None = None,
        key: Callable[[_Out], TaskKey] | None = None,
    ) -> Pipeline[_In, list[_Out]]:
        """Group values into lists, for all the later stages.

        A shorter list goes out at the end, and before an error that is not fatal. To call one
        function with lists and go on with single values, use `map_async(fn, batch=...)`. That is
        also the way to keep a journal.

        Args:
            size: The most values in a list.
            max_wait: The seconds after its first value at which a list goes out, full or not. By
                default there is no limit.
            weight: A plain function that gives a value's weight. By default there is none.
            max_weight: The most that a list may weigh. A value that weighs more is a record error.
                It goes together with `weight`, and by default there is no limit.
            key: A plain function of the value. Each list then holds one key, in order. Beyond
                10,000 open lists the oldest goes out, and if an `errors` follows, record errors
                overtake the open lists. By default there are no keys.

        Raises:
            PoolValidationError: If an argument has a bad value.

        Example:
            ```python
            from cuepool import stream

            assert await stream(range(5)).batch(2).to_list() == [[0, 1], [2, 3], [4]]
            ```
        """
    @overload
    def take_while(self, fn: Callable[[_Out], object]) -> Pipeline[_In, _Out]:
        """End at the first value for which `fn(value)` is false, and stop the earlier stages.

        Args:
            fn: A plain or async function, which may declare `ctx`. The value that fails it is
                dropped.
        """
    @overload
    def take_while(self, fn: RecordFunction[_Out, object]) -> Pipeline[_In, _Out]: ...
    @overload
    def through(self, pipeline: _EmptyPipeline) -> Pipeline[_In, _Out]:
        """Append the operators of a pipeline.

        Args:
            pipeline: A `Pipeline`. Each use has its own windows, keys and batches.
        """
    @overload
    def through(self, pipeline: Pipeline[_Out, _R]) -> Pipeline[_In, _R]: ...

# A pipeline whose input type its first function will decide.
class _EmptyPipeline(_Pipeline[Any, Any]):
    """A reusable chain of operators with no source, which `pipeline` starts.

    It has the operators of `Stream`, and each returns a new pipeline. Each `through` gets its own
    windows, keys and batches, so give a stage a `pool=` to share a limit between them.
    """
    @overload
    def map_async(
        self,
        fn: Callable[[_First], Awaitable[_R]],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_First]],
    ) -> Pipeline[_First, _R]:
        """Call `fn` on several records at once, with keys, retries and timeouts.

        The stage holds a window of records. A record has its place there from when it is read until
        its result is handed on, also while it waits for its key, a retry, an earlier record or the
        reader. Nothing else is read ahead, so a slow record stalls an ordered stage.

        The options of `Pool.map` named `key`, `cost`, `priority`, `journal` and `batch`, and the
        options of `Pool.run` named `timeout`, `retry`, `deadline` and `executor`, mean the same
        here. A timeout raises `MapAsyncTimeoutError`.

        Records of one key run in input order, even with `ordered=False`. An error from `key` is
        that record's, and is not retried. After a record error with no `errors` later in the chain,
        no further record of that key starts. If the error arose before this stage, its key is
        unknown, and the stage reads nothing more.

        Args:
            fn: A plain or async function of one value. A required parameter `ctx` gets the
                `RecordContext`.
            concurrency: The most calls at once, and the size of the window: a count or `math.inf`.
                The default is 1, or with `pool` that pool's concurrency.
            buffer: A wider window, for keys that come in runs or a long backoff. By default it is
                `concurrency`, which still bounds the calls at once.
            ordered: With `False`, results are handed on as they finish. By default `True`.
            on_fail: A handler that gets a `Failure` after each failed attempt, in place of `retry`.
                By default there is none.
            pool: A pool whose slots the attempts take, and whose keys, limits, hooks and defaults
                apply. Waiting results hold no slot. By default the stage has limits of its own.
            signal: An `AbortSignal` that stops the whole stream. By default there is none.

        Raises:
            PoolValidationError: If an option has a bad value, or both `on_fail` and `retry` are
                given.

        Example:
            ```python
            from cuepool import stream


            async def fetch(user_id):
                return f"profile {user_id}"


            profiles = stream(range(2)).map_async(fetch, concurrency=8, retry=3, timeout=10)
            assert await profiles.to_list() == ["profile 0", "profile 1"]
            ```
        """
    @overload
    def map_async(
        self,
        fn: RecordFunction[_First, Awaitable[_R]],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_First]],
    ) -> Pipeline[_First, _R]: ...
    @overload
    def map_async(
        self,
        fn: Callable[[_First], _R],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_First]],
    ) -> Pipeline[_First, _R]: ...
    @overload
    def map_async(
        self,
        fn: RecordFunction[_First, _R],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_First]],
    ) -> Pipeline[_First, _R]: ...
    @overload
    def map_async(
        self,
        fn: Callable[[list[_First]], Awaitable[Iterable[_R]]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_First]],
    ) -> Pipeline[_First, _R]: ...
    @overload
    def map_async(
        self,
        fn: RecordFunction[list[_First], Awaitable[Iterable[_R]]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_First]],
    ) -> Pipeline[_First, _R]: ...
    @overload
    def map_async(
        self,
        fn: Callable[[list[_First]], Iterable[_R]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_First]],
    ) -> Pipeline[_First, _R]: ...
    @overload
    def map_async(
        self,
        fn: RecordFunction[list[_First], Iterable[_R]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_First]],
    ) -> Pipeline[_First, _R]: ...
    @overload
    def map_async(
        self,
        fn: Callable[[list[_First]], Awaitable[None] | None],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_First]],
    ) -> Pipeline[_First, None]: ...
    @overload
    def map_async(
        self,
        fn: RecordFunction[list[_First], Awaitable[None] | None],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_First]],
    ) -> Pipeline[_First, None]: ...
    @overload
    def map(self, fn: Callable[[_First], Awaitable[_R]]) -> Pipeline[_First, _R]:
        """Replace each value with `fn(value)`, one at a time.

        Args:
            fn: A plain or async function, which may declare `ctx`.
        """
    @overload
    def map(self, fn: RecordFunction[_First, Awaitable[_R]]) -> Pipeline[_First, _R]: ...
    @overload
    def map(self, fn: Callable[[_First], _R]) -> Pipeline[_First, _R]: ...
    @overload
    def map(self, fn: RecordFunction[_First, _R]) -> Pipeline[_First, _R]: ...
    @overload
    def flat_map(self, fn: Callable[[_First], Awaitable[Items[_R]]]) -> Pipeline[_First, _R]:
        """Replace each value with the items of `fn(value)`, which are read lazily.

        Args:
            fn: A plain or async function that returns an iterable or an async iterable. It may
                declare `ctx`.
        """
    @overload
    def flat_map(
        self, fn: RecordFunction[_First, Awaitable[Items[_R]]]
    ) -> Pipeline[_First, _R]: ...
    @overload
    def flat_map(self, fn: Callable[[_First], Items[_R]]) -> Pipeline[_First, _R]: ...
    @overload
    def flat_map(self, fn: RecordFunction[_First, Items[_R]]) -> Pipeline[_First, _R]: ...
    @overload
    def filter(self, fn: Callable[[_First], object]) -> Pipeline[_First, _First]:
        """Keep the values for which `fn(value)` is true.

        Args:
            fn: A plain or async function, which may declare `ctx`.
        """
    @overload
    def filter(self, fn: RecordFunction[_First, object]) -> Pipeline[_First, _First]: ...
    @overload
    def tap(self, fn: Callable[[_First], object]) -> Pipeline[_First, _First]:
        """Call `fn(value)` for its effect, and pass the value on.

        Args:
            fn: A plain or async function, which may declare `ctx`.
        """
    @overload
    def tap(self, fn: RecordFunction[_First, object]) -> Pipeline[_First, _First]: ...
    @overload
    def with_context(
        self, fn: Callable[[_First], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]
    ) -> Pipeline[_First, _First]:
        """Add fields to each record's `RecordContext`, for later stages to read.

        Args:
            fn: A plain or async function of the value, which returns the fields as a mapping.
        """
    @overload
    def with_context(
        self, fn: RecordFunction[_First, Mapping[str, Any] | Awaitable[Mapping[str, Any]]]
    ) -> Pipeline[_First, _First]: ...
    @overload
    def errors(self, handler: Callable[[Failure], object]) -> Self:
        """Handle the record errors of the earlier stages, as an `except` block would.

        Args:
            handler: A plain or async function that gets each `Failure`. Unless it calls `push` or
                `fail`, the record is dropped.
        """
    @overload
    def errors(self, handler: RecordFunction[Failure, object]) -> Self: ...
    def batch(
        self,
        size: int,
        *,
        max_wait: Duration | None = None,
        weight: Callable[[_First], float] | None = None,
        max_weight: float | None = None,
        key: Callable[[_First], TaskKey] | None = None,
    ) -> Pipeline[Any, list[Any]]:
        """Group values into lists, for all the later stages.

        A shorter list goes out at the end, and before an error that is not fatal. To call one
        function with lists and go on with single values, use `map_async(fn, batch=...)`. That is
        also the way to keep a journal.

        Args:
            size: The most values in a list.
            max_wait: The seconds after its first value at which a list goes out, full or not. By
                default there is no limit.
            weight: A plain function that gives a value's weight. By default there is none.
            max_weight: The most that a list may weigh. A value that weighs more is a record error.
                It goes together with `weight`, and by default there is no limit.
            key: A plain function of the value. Each list then holds one key, in order. Beyond
                10,000 open lists the oldest goes out, and if an `errors` follows, record errors
                overtake the open lists. By default there are no keys.

        Raises:
            PoolValidationError: If an argument has a bad value.

        Example:
            ```python
            from cuepool import stream

            assert await stream(range(5)).batch(2).to_list() == [[0, 1], [2, 3], [4]]
            ```
        """
    @overload
    def take_while(self, fn: Callable[[_First], object]) -> Pipeline[_First, _First]:
        """End at the first value for which `fn(value)` is false, and stop the earlier stages.

        Args:
            fn: A plain or async function, which may declare `ctx`. The value that fails it is
                dropped.
        """
    @overload
    def take_while(self, fn: RecordFunction[_First, object]) -> Pipeline[_First, _First]: ...
    def through(self, pipeline: Pipeline[_First, _R]) -> Pipeline[_First, _R]:
        """Append the operators of a pipeline.

        Args:
            pipeline: A `Pipeline`. Each use has its own windows, keys and batches.
        """

def pipeline() -> _EmptyPipeline:
    """Start a `Pipeline`: a chain of operators that any stream can go `through`.

    pyright needs the pipeline's first function to have annotations.

    Example:
        ```python
        from cuepool import pipeline, stream


        def shout(word: str) -> str:
            return word.upper()


        loud = pipeline().map(shout).batch(2)
        assert await stream("abc").through(loud).to_list() == [["A", "B"], ["C"]]
        ```
    """
