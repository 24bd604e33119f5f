# Written by tools/stubs.py: change that, and run `make stubs`.
# mypy: disable-error-code="override, overload-overlap"
# pyright: reportIncompatibleMethodOverride=false, reportOverlappingOverload=false

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, Self, TypeGuard, Unpack, overload

from typing_extensions import TypeVar, TypeVarTuple

from .. import (
    AbortSignal,
    Adaptive,
    Batch,
    Duration,
    Failure,
    Fulfilled,
    HttpOptions,
    ItemFunction,
    Items,
    MapAsyncOptions,
    MapOptions,
    Pipeline,
    PoolStats,
    RecordFunction,
    Settled,
    SlotOptions,
    TaskContext,
    TaskFunction,
    TaskKey,
    TaskOptions,
    UnaryTaskFunction,
    WrapOptions,
    _EmptyPipeline,
)
from .._fronts.options import ResizeOptions
from ._affinity import thread_bound as thread_bound
from ._handle import TaskHandle as TaskHandle
from ._iteration import Each as Each
from ._pool import Pool as _Pool
from ._stream import Stream as _Stream

__all__ = ["Each", "Pool", "Stream", "TaskHandle", "merge", "stream", "thread_bound"]

_T = TypeVar("_T")
_R = TypeVar("_R")
_In = TypeVar("_In", contravariant=True)
_Out = TypeVar("_Out", covariant=True)
_Args = TypeVarTuple("_Args")
_P = ParamSpec("_P")

class _ContextFirst(Protocol[_P, _Out]):
    def __call__(self, ctx: TaskContext, *args: _P.args, **kwargs: _P.kwargs) -> _Out: ...

class _ContextSecond(Protocol[_In, _P, _Out]):
    def __call__(
        self, first: _In, /, ctx: TaskContext, *args: _P.args, **kwargs: _P.kwargs
    ) -> _Out: ...

class _Decorator:
    @overload
    def __call__(self, fn: _ContextFirst[_P, _R], /) -> Callable[_P, _R]: ...
    @overload
    def __call__(self, fn: _ContextSecond[_T, _P, _R], /) -> Callable[Concatenate[_T, _P], _R]: ...
    @overload
    def __call__(self, fn: Callable[_P, _R], /) -> Callable[_P, _R]: ...

class Pool(_Pool):
    """`cuepool.Pool` for code without `async`. Any thread can use it, even one in a notebook.

    Plain functions run on threads, unless you give another `executor`. Leaving `with pool:` waits
    for the tasks, and after an exception cancels them first. An `add` with an option other than
    `key`, or on a pool with a queue bound, costs a trip between two threads.

    Blocking pools share one event loop on a background thread. Async functions, hooks and the
    functions that options take run there, so they must be quick. They may call `add` or `cancel`,
    but a call that waits raises `PoolDeadlockError` there. After gevent's `patch_all()` there are
    no real threads, and the first call raises `PoolError`.

    Ctrl-C during a call or a `with` block cancels all the pool's tasks. Running calls get `grace`
    to end, and `KeyboardInterrupt` is raised whether they have or not. The pool stays usable. If
    the interrupt lands just as a `slot` block ends, the slot comes free only once nothing refers to
    it, the traceback included.

    When the program ends, added tasks finish, with their retries and the tasks that they add, even
    if they are paused. To drop them, call `cancel` first. Open streams and the calls of daemon
    threads are then cancelled, and the program waits for calls that still run on a thread. Ctrl-C
    during these waits cancels everything. Python 3.12.0 to 3.12.2 start no thread once the script
    has ended, so use `with` or `drain` there. From Python 3.13, in a child of `multiprocessing` it
    takes a second Ctrl-C to stop tasks outside a call or a `with` block.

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
        from cuepool import blocking

        with blocking.Pool(8, retry=2, timeout=30) as pool:
            assert pool.map(len, ["cue", "pool"]) == [3, 4]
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
    ) -> _R:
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
        """
    @overload
    def run(
        self,
        fn: Callable[[*_Args, TaskContext], Awaitable[_R]],
        *args: *_Args,
        **options: Unpack[TaskOptions],
    ) -> _R: ...
    @overload
    def run(
        self, fn: UnaryTaskFunction[_T, Awaitable[_R]], arg: _T, /, **options: Unpack[TaskOptions]
    ) -> _R: ...
    @overload
    def run(
        self, fn: TaskFunction[*_Args, Awaitable[_R]], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> _R: ...
    @overload
    def run(
        self, fn: Callable[[*_Args], _R], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> _R: ...
    @overload
    def run(
        self, fn: Callable[[*_Args, TaskContext], _R], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> _R: ...
    @overload
    def run(
        self, fn: UnaryTaskFunction[_T, _R], arg: _T, /, **options: Unpack[TaskOptions]
    ) -> _R: ...
    @overload
    def run(
        self, fn: TaskFunction[*_Args, _R], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> _R: ...
    @overload
    def map(
        self,
        fn: Callable[[_T], Awaitable[_R]],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> list[_R]:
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
        """
    @overload
    def map(
        self,
        fn: ItemFunction[_T, Awaitable[_R]],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> list[_R]: ...
    @overload
    def map(
        self,
        fn: Callable[[_T], _R],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> list[_R]: ...
    @overload
    def map(
        self,
        fn: ItemFunction[_T, _R],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> list[_R]: ...
    @overload
    def map(
        self,
        fn: Callable[[list[_T]], Awaitable[Iterable[_R]]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> list[_R]: ...
    @overload
    def map(
        self,
        fn: ItemFunction[list[_T], Awaitable[Iterable[_R]]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> list[_R]: ...
    @overload
    def map(
        self,
        fn: Callable[[list[_T]], Iterable[_R]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> list[_R]: ...
    @overload
    def map(
        self,
        fn: ItemFunction[list[_T], Iterable[_R]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> list[_R]: ...
    @overload
    def map(
        self,
        fn: Callable[[list[_T]], Awaitable[None] | None],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> list[None]: ...
    @overload
    def map(
        self,
        fn: ItemFunction[list[_T], Awaitable[None] | None],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> list[None]: ...
    @overload
    def map_settled(
        self,
        fn: Callable[[_T], Awaitable[_R]],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> list[Settled[_T, _R]]:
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
        """
    @overload
    def map_settled(
        self,
        fn: ItemFunction[_T, Awaitable[_R]],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> list[Settled[_T, _R]]: ...
    @overload
    def map_settled(
        self,
        fn: Callable[[_T], _R],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> list[Settled[_T, _R]]: ...
    @overload
    def map_settled(
        self,
        fn: ItemFunction[_T, _R],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> list[Settled[_T, _R]]: ...
    @overload
    def map_settled(
        self,
        fn: Callable[[list[_T]], Awaitable[Iterable[_R]]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> list[Settled[_T, _R]]: ...
    @overload
    def map_settled(
        self,
        fn: ItemFunction[list[_T], Awaitable[Iterable[_R]]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> list[Settled[_T, _R]]: ...
    @overload
    def map_settled(
        self,
        fn: Callable[[list[_T]], Iterable[_R]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> list[Settled[_T, _R]]: ...
    @overload
    def map_settled(
        self,
        fn: ItemFunction[list[_T], Iterable[_R]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> list[Settled[_T, _R]]: ...
    @overload
    def map_settled(
        self,
        fn: Callable[[list[_T]], Awaitable[None] | None],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> list[Settled[_T, None]]: ...
    @overload
    def map_settled(
        self,
        fn: ItemFunction[list[_T], Awaitable[None] | None],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> list[Settled[_T, None]]: ...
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
        self, fn: _ContextFirst[_P, _R], /, **options: Unpack[WrapOptions]
    ) -> Callable[_P, _R]:
        """Decorate a function, so that each call obeys the pool's limits, retries and timeout.

        It works as `cuepool.Pool.wrap` does, with a thread in place of a task, and takes the
        options of `Pool.run`. An `async def` is refused.

        - Every attempt runs on the caller's thread, unless you give `wrap` its own `executor`. So
          do `key`, `cost` and `priority`.
        - Nothing can interrupt that thread, so a timeout, a deadline or a cancel only aborts
          `ctx.signal`. The error or the retry follows once the code has ended.
        - A wrapped call borrows the slot of a task, wrapped call, block or open generator on its
          own thread and in its own context. A thread that it starts borrows nothing.
        - A wrapped generator is retried and timed as an async one is. It holds its slot until it is
          exhausted, closed or dropped. If a pool's task fails with one half read, the generator is
          closed on that task's thread.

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
            from cuepool import blocking

            pool = blocking.Pool(25, retry=2)


            @pool.wrap
            def price(item):
                return f"{item} costs 5"


            assert price("tea") == "tea costs 5"
            ```
        """
    @overload
    def wrap(
        self, fn: _ContextSecond[_T, _P, _R], /, **options: Unpack[WrapOptions]
    ) -> Callable[Concatenate[_T, _P], _R]: ...
    @overload
    def wrap(self, fn: Callable[_P, _R], /, **options: Unpack[WrapOptions]) -> Callable[_P, _R]: ...
    @overload
    def wrap(self, **options: Unpack[WrapOptions]) -> _Decorator: ...
    def close(self, timeout: Duration | None = None) -> list[TaskHandle[Any]]:
        """Refuse new work, let the rest finish, and cancel what is left after `timeout`.

        It resumes a paused pool, and stops collections from reading. After cancelling, it waits up
        to `grace`. The pool stays closed until its `with` block is next entered.

        Args:
            timeout: The most seconds to wait for the work. By default there is no limit.

        Returns:
            The handles of the added tasks that it cancelled.
        """
    @classmethod
    def for_http(cls, concurrency: int | Adaptive, **options: Unpack[HttpOptions]) -> Self:
        """Make a pool that retries transient errors, obeys `Retry-After` and waits out outages.

        It takes the options of `Pool`. Three of them have other defaults, which yours replace:

        ```text
        overload=http_overload
        breaker=Breaker(when=http_transient, stop_on=http_denied)
        retry=Retry(attempts=6, backoff="exponential", min_delay=0.5, max_delay=60, jitter=True,
                    retry_if=http_transient)
        ```

        A task need not call `raise_for_status()`. If its whole result is a response of httpx,
        requests, aiohttp or urllib3 that is transient, an overload or denied, the pool counts that
        as the error. A response that is dropped for a retry is closed. When no attempt is left, the
        caller gets the last response, so check its status. A journal does not keep it as done.

        Args:
            idempotent: Whether calls are safe to repeat. With `False`, a call is repeated only if
                the service cannot have acted on it: no connection was made, or the answer was a 408
                or an overload. That overrides `retry`, and holds during an outage too. With `True`,
                every transient error is retried. The default, `None`, is like `True` but for a
                returned response to a POST or a PATCH, and the errors of Stripe's client.

        Raises:
            PoolValidationError: If an option has a bad value.
        """
    def slot(self, **options: Unpack[SlotOptions]) -> AbstractContextManager[TaskContext, None]:
        """Hold a slot for the length of a block, which gets a `TaskContext`.

        Its options mean what the options of `Pool.run` do, and entering it raises what `run` does.
        Hooks, holds, the breaker and `Adaptive` see how the block ends. The block is neither
        retried nor interrupted: a cancel only aborts `ctx.signal`, and a deadline covers only the
        wait for the slot.
        """
    def drain(self, *, signal: AbortSignal | None = None) -> None:
        """Wait until nothing is queued, running or retrying, and no `map` has input left.

        That includes `map_settled`. It also waits for interrupted code, however long that takes.

        Args:
            signal: An `AbortSignal` that ends the wait, and cancels no task. By default there is
                none.

        Raises:
            PoolCancelledError: If the signal aborts.
            PoolDeadlockError: If the wait could never end, as in one of the pool's own tasks.
        """
    def wait_for_size_below(self, limit: int, *, signal: AbortSignal | None = None) -> None:
        """Wait until fewer than `limit` tasks are queued or retrying.

        Call it before each `add`, so that a producer does not run ahead of the pool.

        Args:
            limit: The number of waiting tasks to get below, at least 1.
            signal: An `AbortSignal` that ends the wait, and cancels no task. By default there is
                none.

        Raises:
            PoolCancelledError: If the signal aborts.
            PoolDeadlockError: If the caller is a task of a pool, and the wait could never end.
        """
    def clear_queue(self, reason: object = None, *, key: TaskKey = None) -> int:
        """Cancel the tasks that have not started, and return how many there were.

        Running and retrying tasks go on. Without `key`, collections and streams stop reading.

        Args:
            reason: Becomes the `reason` of each `PoolCancelledError`. By default `None`.
            key: Cancel only this key's queued tasks. By default, those of every key.
        """
    def cancel(self, reason: object = None, *, key: TaskKey = None) -> None:
        """Cancel every task, and stop every collection and stream. The pool stays usable.

        A queued or retrying task is cancelled at once. A running task has `ctx.signal` aborted and
        its coroutine cancelled once, and keeps its slot and key until its code has ended.

        It counts as cancelled if it lets the cancellation out, or raises `PoolCancelledError`. If
        it returns, it has succeeded. If it raises another error, it has failed, with no retry. A
        cancel that coincides with a timeout, or comes during its clean-up, wins.

        Before a cancelled `run`, a failed `map`, an `each` or a stream raises or closes, it waits
        up to `grace` for the code that it interrupted. Cancelling the caller again ends that wait.

        Args:
            reason: Becomes the `reason` of each `PoolCancelledError` and `ctx.signal`. By default
                `None`.
            key: Cancel only this key's tasks. By default, everything.
        """
    def pause(self, *, key: TaskKey = None) -> None:
        """Start no task or retry until `resume`. Running tasks go on.

        Args:
            key: Pause only this key. By default, the whole pool.
        """
    def resume(self, *, key: TaskKey = None) -> None:
        """Undo `pause`.

        Args:
            key: Resume only this key. By default, the pool and every paused key.
        """
    def clear_holds(self, *, key: TaskKey = None) -> None:
        """Lift overload holds and close breakers, as after you have replaced a revoked API key.

        Args:
            key: Clear only this key's. By default, the pool's and every key's.
        """
    def resize(self, **options: Unpack[ResizeOptions]) -> None:
        """Change the limits that are given, while work goes on. No running task is stopped.

        Args:
            concurrency: As for `Pool`. By default it stays as it is.
            per_key_concurrency: As for `Pool`. By default it stays as it is.
            rate: As for `Pool`, where `None` lifts it. By default it stays as it is. A new rate
                takes over the history of an old one in the same unit, as far back as the old `per`.
            per_key_rate: The same for each key. By default it stays as it is.

        Raises:
            PoolValidationError: If a limit has a bad value. Nothing is changed then.
        """
    def stats(self, keys: bool = True) -> PoolStats:
        """Return a `PoolStats`: the counts, the limits, and what holds work back at this moment.

        Args:
            keys: Whether to list the keys too. By default `True`. With `False` the call takes
                constant time, which suits a health check.
        """

class Stream(_Stream[_Out]):
    """`cuepool.Stream` for code without `async`. Read it with `for`, `to_list` or `drain`.

    Plain functions in `map_async` run on threads, unless you give another `executor`, and `pool=`
    takes a blocking pool. Plain functions in the other operators run on the calling thread, so a
    `sqlite3` connection can take the results in `tap`. Each record through one of them costs a trip
    between two threads, so `batch` very many small ones first.

    While the body of your `for` loop runs, tasks go on and plain operators wait. A `break` cancels
    the tasks, and waits up to `grace` for them.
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
    def to_list(self, *, progress: bool | str = False, total: int | None = None) -> list[_Out]:
        """Run the stream, and return its values as a list.

        Args:
            progress: `True` or a label, for a progress bar. By default `False`. The bar counts the
                records that reach the end or that `errors` drops. After an operator that changes
                their number, such as `filter` or `batch`, it counts the values that come out.
            total: The number that the bar counts to. By default the source's length, if it has one
                and no operator changes the number.

        Raises:
            PoolCancelledError: If the stream is cancelled, or closed while this call runs.
            PoolError: If the stream has been read before.
        """
    def drain(self, *, progress: bool | str = False, total: int | None = None) -> None:
        """Run the stream for its effects, and discard its values.

        It takes the options of `Stream.to_list`, and raises what that does.
        """

def stream(source: Items[_T]) -> Stream[_T]:
    """Start a blocking `Stream`: a chain of stages over input that is large or never ends.

    Args:
        source: An iterable, an async iterable or another stream. It is read lazily, on the thread
            that `thread_bound` describes.

    Raises:
        PoolValidationError: If `source` is not iterable.

    Example:
        ```python
        from cuepool import blocking

        lengths = blocking.stream(["cue", "pool"]).map_async(len, concurrency=8)
        assert lengths.to_list() == [3, 4]
        ```
    """

def merge(*sources: Items[_T]) -> Stream[_T]:
    """Start a blocking `Stream` of the values of several sources, as they arrive.

    Args:
        *sources: Iterables, async iterables or streams.

    Raises:
        PoolValidationError: If a source is not iterable.
    """
