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
    """Runs at most `concurrency` tasks at once, and at most `per_key_concurrency` of each key."""
    @overload
    def add(
        self, fn: Callable[[*_Args], Awaitable[_R]], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[_R]:
        """Submit `fn(*args)` and return its handle. Nothing of `fn` runs inside this call."""
    @overload
    def add(
        self,
        fn: Callable[[*_Args, TaskContext], Awaitable[_R]],
        *args: *_Args,
        **options: Unpack[TaskOptions],
    ) -> TaskHandle[_R]:
        """Submit `fn(*args)` and return its handle. Nothing of `fn` runs inside this call."""
    @overload
    def add(
        self, fn: UnaryTaskFunction[_T, Awaitable[_R]], arg: _T, /, **options: Unpack[TaskOptions]
    ) -> TaskHandle[_R]:
        """Submit `fn(*args)` and return its handle. Nothing of `fn` runs inside this call."""
    @overload
    def add(
        self, fn: TaskFunction[*_Args, Awaitable[_R]], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[_R]:
        """Submit `fn(*args)` and return its handle. Nothing of `fn` runs inside this call."""
    @overload
    def add(
        self, fn: Callable[[*_Args], _R], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[_R]:
        """Submit `fn(*args)` and return its handle. Nothing of `fn` runs inside this call."""
    @overload
    def add(
        self, fn: Callable[[*_Args, TaskContext], _R], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[_R]:
        """Submit `fn(*args)` and return its handle. Nothing of `fn` runs inside this call."""
    @overload
    def add(
        self, fn: UnaryTaskFunction[_T, _R], arg: _T, /, **options: Unpack[TaskOptions]
    ) -> TaskHandle[_R]:
        """Submit `fn(*args)` and return its handle. Nothing of `fn` runs inside this call."""
    @overload
    def add(
        self, fn: TaskFunction[*_Args, _R], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[_R]:
        """Submit `fn(*args)` and return its handle. Nothing of `fn` runs inside this call."""
    @overload
    def run(
        self, fn: Callable[[*_Args], Awaitable[_R]], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, _R]:
        """Run `fn(*args)` and return its result. Cancelling the caller cancels the task."""
    @overload
    def run(
        self,
        fn: Callable[[*_Args, TaskContext], Awaitable[_R]],
        *args: *_Args,
        **options: Unpack[TaskOptions],
    ) -> Coroutine[Any, Any, _R]:
        """Run `fn(*args)` and return its result. Cancelling the caller cancels the task."""
    @overload
    def run(
        self, fn: UnaryTaskFunction[_T, Awaitable[_R]], arg: _T, /, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, _R]:
        """Run `fn(*args)` and return its result. Cancelling the caller cancels the task."""
    @overload
    def run(
        self, fn: TaskFunction[*_Args, Awaitable[_R]], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, _R]:
        """Run `fn(*args)` and return its result. Cancelling the caller cancels the task."""
    @overload
    def run(
        self, fn: Callable[[*_Args], _R], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, _R]:
        """Run `fn(*args)` and return its result. Cancelling the caller cancels the task."""
    @overload
    def run(
        self, fn: Callable[[*_Args, TaskContext], _R], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, _R]:
        """Run `fn(*args)` and return its result. Cancelling the caller cancels the task."""
    @overload
    def run(
        self, fn: UnaryTaskFunction[_T, _R], arg: _T, /, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, _R]:
        """Run `fn(*args)` and return its result. Cancelling the caller cancels the task."""
    @overload
    def run(
        self, fn: TaskFunction[*_Args, _R], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, _R]:
        """Run `fn(*args)` and return its result. Cancelling the caller cancels the task."""
    @overload
    def map(
        self,
        fn: Callable[[_T], Awaitable[_R]],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[_R]]:
        """Return `fn(item)` for every item, in input order. The first failure cancels the rest."""
    @overload
    def map(
        self,
        fn: ItemFunction[_T, Awaitable[_R]],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[_R]]:
        """Return `fn(item)` for every item, in input order. The first failure cancels the rest."""
    @overload
    def map(
        self,
        fn: Callable[[_T], _R],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[_R]]:
        """Return `fn(item)` for every item, in input order. The first failure cancels the rest."""
    @overload
    def map(
        self,
        fn: ItemFunction[_T, _R],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[_R]]:
        """Return `fn(item)` for every item, in input order. The first failure cancels the rest."""
    @overload
    def map(
        self,
        fn: Callable[[list[_T]], Awaitable[Iterable[_R]]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[_R]]:
        """Return `fn(item)` for every item, in input order. The first failure cancels the rest."""
    @overload
    def map(
        self,
        fn: ItemFunction[list[_T], Awaitable[Iterable[_R]]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[_R]]:
        """Return `fn(item)` for every item, in input order. The first failure cancels the rest."""
    @overload
    def map(
        self,
        fn: Callable[[list[_T]], Iterable[_R]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[_R]]:
        """Return `fn(item)` for every item, in input order. The first failure cancels the rest."""
    @overload
    def map(
        self,
        fn: ItemFunction[list[_T], Iterable[_R]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[_R]]:
        """Return `fn(item)` for every item, in input order. The first failure cancels the rest."""
    @overload
    def map(
        self,
        fn: Callable[[list[_T]], Awaitable[None] | None],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[None]]:
        """Return `fn(item)` for every item, in input order. The first failure cancels the rest."""
    @overload
    def map(
        self,
        fn: ItemFunction[list[_T], Awaitable[None] | None],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[None]]:
        """Return `fn(item)` for every item, in input order. The first failure cancels the rest."""
    @overload
    def map_settled(
        self,
        fn: Callable[[_T], Awaitable[_R]],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[Settled[_T, _R]]]:
        """Return a record of how every item ended, in input order."""
    @overload
    def map_settled(
        self,
        fn: ItemFunction[_T, Awaitable[_R]],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[Settled[_T, _R]]]:
        """Return a record of how every item ended, in input order."""
    @overload
    def map_settled(
        self,
        fn: Callable[[_T], _R],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[Settled[_T, _R]]]:
        """Return a record of how every item ended, in input order."""
    @overload
    def map_settled(
        self,
        fn: ItemFunction[_T, _R],
        items: Items[_T],
        *,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[Settled[_T, _R]]]:
        """Return a record of how every item ended, in input order."""
    @overload
    def map_settled(
        self,
        fn: Callable[[list[_T]], Awaitable[Iterable[_R]]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[Settled[_T, _R]]]:
        """Return a record of how every item ended, in input order."""
    @overload
    def map_settled(
        self,
        fn: ItemFunction[list[_T], Awaitable[Iterable[_R]]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[Settled[_T, _R]]]:
        """Return a record of how every item ended, in input order."""
    @overload
    def map_settled(
        self,
        fn: Callable[[list[_T]], Iterable[_R]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[Settled[_T, _R]]]:
        """Return a record of how every item ended, in input order."""
    @overload
    def map_settled(
        self,
        fn: ItemFunction[list[_T], Iterable[_R]],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[Settled[_T, _R]]]:
        """Return a record of how every item ended, in input order."""
    @overload
    def map_settled(
        self,
        fn: Callable[[list[_T]], Awaitable[None] | None],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[Settled[_T, None]]]:
        """Return a record of how every item ended, in input order."""
    @overload
    def map_settled(
        self,
        fn: ItemFunction[list[_T], Awaitable[None] | None],
        items: Items[_T],
        *,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Coroutine[Any, Any, list[Settled[_T, None]]]:
        """Return a record of how every item ended, in input order."""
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
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
    @overload
    def each(
        self,
        fn: ItemFunction[_T, Awaitable[_R]],
        items: Items[_T],
        *,
        settled: Literal[False] = False,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Fulfilled[_T, _R]]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
    @overload
    def each(
        self,
        fn: Callable[[_T], _R],
        items: Items[_T],
        *,
        settled: Literal[False] = False,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Fulfilled[_T, _R]]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
    @overload
    def each(
        self,
        fn: ItemFunction[_T, _R],
        items: Items[_T],
        *,
        settled: Literal[False] = False,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Fulfilled[_T, _R]]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
    @overload
    def each(
        self,
        fn: Callable[[list[_T]], Awaitable[Iterable[_R]]],
        items: Items[_T],
        *,
        settled: Literal[False] = False,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Fulfilled[_T, _R]]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
    @overload
    def each(
        self,
        fn: ItemFunction[list[_T], Awaitable[Iterable[_R]]],
        items: Items[_T],
        *,
        settled: Literal[False] = False,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Fulfilled[_T, _R]]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
    @overload
    def each(
        self,
        fn: Callable[[list[_T]], Iterable[_R]],
        items: Items[_T],
        *,
        settled: Literal[False] = False,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Fulfilled[_T, _R]]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
    @overload
    def each(
        self,
        fn: ItemFunction[list[_T], Iterable[_R]],
        items: Items[_T],
        *,
        settled: Literal[False] = False,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Fulfilled[_T, _R]]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
    @overload
    def each(
        self,
        fn: Callable[[list[_T]], Awaitable[None] | None],
        items: Items[_T],
        *,
        settled: Literal[False] = False,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Fulfilled[_T, None]]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
    @overload
    def each(
        self,
        fn: ItemFunction[list[_T], Awaitable[None] | None],
        items: Items[_T],
        *,
        settled: Literal[False] = False,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Fulfilled[_T, None]]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
    @overload
    def each(
        self,
        fn: Callable[[_T], Awaitable[_R]],
        items: Items[_T],
        *,
        settled: bool,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Settled[_T, _R]]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
    @overload
    def each(
        self,
        fn: ItemFunction[_T, Awaitable[_R]],
        items: Items[_T],
        *,
        settled: bool,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Settled[_T, _R]]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
    @overload
    def each(
        self,
        fn: Callable[[_T], _R],
        items: Items[_T],
        *,
        settled: bool,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Settled[_T, _R]]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
    @overload
    def each(
        self,
        fn: ItemFunction[_T, _R],
        items: Items[_T],
        *,
        settled: bool,
        batch: None = None,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Settled[_T, _R]]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
    @overload
    def each(
        self,
        fn: Callable[[list[_T]], Awaitable[Iterable[_R]]],
        items: Items[_T],
        *,
        settled: bool,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Settled[_T, _R]]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
    @overload
    def each(
        self,
        fn: ItemFunction[list[_T], Awaitable[Iterable[_R]]],
        items: Items[_T],
        *,
        settled: bool,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Settled[_T, _R]]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
    @overload
    def each(
        self,
        fn: Callable[[list[_T]], Iterable[_R]],
        items: Items[_T],
        *,
        settled: bool,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Settled[_T, _R]]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
    @overload
    def each(
        self,
        fn: ItemFunction[list[_T], Iterable[_R]],
        items: Items[_T],
        *,
        settled: bool,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Settled[_T, _R]]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
    @overload
    def each(
        self,
        fn: Callable[[list[_T]], Awaitable[None] | None],
        items: Items[_T],
        *,
        settled: bool,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Settled[_T, None]]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
    @overload
    def each(
        self,
        fn: ItemFunction[list[_T], Awaitable[None] | None],
        items: Items[_T],
        *,
        settled: bool,
        batch: int | Batch,
        **options: Unpack[MapOptions[_T]],
    ) -> Each[Settled[_T, None]]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
    @overload
    def wrap(
        self, fn: _ContextFirst[_P, _Async], /, **options: Unpack[WrapOptions]
    ) -> Callable[_P, _Async]:
        """A decorator that puts a function under the pool's limits, retries and timeout."""
    @overload
    def wrap(
        self, fn: _ContextSecond[_T, _P, _Async], /, **options: Unpack[WrapOptions]
    ) -> Callable[Concatenate[_T, _P], _Async]:
        """A decorator that puts a function under the pool's limits, retries and timeout."""
    @overload
    def wrap(
        self, fn: Callable[_P, _Async], /, **options: Unpack[WrapOptions]
    ) -> Callable[_P, _Async]:
        """A decorator that puts a function under the pool's limits, retries and timeout."""
    @overload
    def wrap(
        self, fn: _ContextFirst[_P, _R], /, **options: Unpack[WrapOptions]
    ) -> Callable[_P, Coroutine[Any, Any, _R]]:
        """A decorator that puts a function under the pool's limits, retries and timeout."""
    @overload
    def wrap(
        self, fn: _ContextSecond[_T, _P, _R], /, **options: Unpack[WrapOptions]
    ) -> Callable[Concatenate[_T, _P], Coroutine[Any, Any, _R]]:
        """A decorator that puts a function under the pool's limits, retries and timeout."""
    @overload
    def wrap(
        self, fn: Callable[_P, _R], /, **options: Unpack[WrapOptions]
    ) -> Callable[_P, Coroutine[Any, Any, _R]]:
        """A decorator that puts a function under the pool's limits, retries and timeout."""
    @overload
    def wrap(self, **options: Unpack[WrapOptions]) -> _Decorator:
        """A decorator that puts a function under the pool's limits, retries and timeout."""
    def close(self, timeout: Duration | None = None) -> Coroutine[Any, Any, list[TaskHandle[Any]]]:
        """Refuse new work, let the rest finish, and cancel what is left after `timeout`.

        Returns the handles of the added tasks that it cancelled."""

class Stream(_Stream[_Out]):
    """A source and its operators. Nothing runs before `async for`, `to_list` or `drain`."""
    @overload
    def map_async(
        self,
        fn: Callable[[_Out], Awaitable[_R]],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Stream[_R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: RecordFunction[_Out, Awaitable[_R]],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Stream[_R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: Callable[[_Out], _R],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Stream[_R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: RecordFunction[_Out, _R],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Stream[_R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: Callable[[list[_Out]], Awaitable[Iterable[_R]]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Stream[_R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: RecordFunction[list[_Out], Awaitable[Iterable[_R]]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Stream[_R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: Callable[[list[_Out]], Iterable[_R]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Stream[_R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: RecordFunction[list[_Out], Iterable[_R]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Stream[_R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: Callable[[list[_Out]], Awaitable[None] | None],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Stream[None]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: RecordFunction[list[_Out], Awaitable[None] | None],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Stream[None]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map(self, fn: Callable[[_Out], Awaitable[_R]]) -> Stream[_R]:
        """Replace each value with `fn(value)`, one at a time."""
    @overload
    def map(self, fn: RecordFunction[_Out, Awaitable[_R]]) -> Stream[_R]:
        """Replace each value with `fn(value)`, one at a time."""
    @overload
    def map(self, fn: Callable[[_Out], _R]) -> Stream[_R]:
        """Replace each value with `fn(value)`, one at a time."""
    @overload
    def map(self, fn: RecordFunction[_Out, _R]) -> Stream[_R]:
        """Replace each value with `fn(value)`, one at a time."""
    @overload
    def flat_map(self, fn: Callable[[_Out], Awaitable[Items[_R]]]) -> Stream[_R]:
        """Replace each value with the items of `fn(value)`, an iterable or an async iterable."""
    @overload
    def flat_map(self, fn: RecordFunction[_Out, Awaitable[Items[_R]]]) -> Stream[_R]:
        """Replace each value with the items of `fn(value)`, an iterable or an async iterable."""
    @overload
    def flat_map(self, fn: Callable[[_Out], Items[_R]]) -> Stream[_R]:
        """Replace each value with the items of `fn(value)`, an iterable or an async iterable."""
    @overload
    def flat_map(self, fn: RecordFunction[_Out, Items[_R]]) -> Stream[_R]:
        """Replace each value with the items of `fn(value)`, an iterable or an async iterable."""
    @overload
    def filter(self, fn: Callable[[_Out], TypeGuard[_R]]) -> Stream[_R]:
        """Keep the values for which `fn(value)` is true."""
    @overload
    def filter(self, fn: Callable[[_Out], object]) -> Stream[_Out]:
        """Keep the values for which `fn(value)` is true."""
    @overload
    def filter(self, fn: RecordFunction[_Out, object]) -> Stream[_Out]:
        """Keep the values for which `fn(value)` is true."""
    @overload
    def tap(self, fn: Callable[[_Out], object]) -> Stream[_Out]:
        """Call `fn(value)` for its effect, and pass the value on."""
    @overload
    def tap(self, fn: RecordFunction[_Out, object]) -> Stream[_Out]:
        """Call `fn(value)` for its effect, and pass the value on."""
    @overload
    def with_context(
        self, fn: Callable[[_Out], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]
    ) -> Stream[_Out]:
        """Add the fields of the mapping `fn(value)` to the record's context."""
    @overload
    def with_context(
        self, fn: RecordFunction[_Out, Mapping[str, Any] | Awaitable[Mapping[str, Any]]]
    ) -> Stream[_Out]:
        """Add the fields of the mapping `fn(value)` to the record's context."""
    @overload
    def errors(self, handler: Callable[[Failure], object]) -> Self:
        """Give each record error to `handler(failure)`. One that it does not pass on is dropped."""
    @overload
    def errors(self, handler: RecordFunction[Failure, object]) -> Self:
        """Give each record error to `handler(failure)`. One that it does not pass on is dropped."""
    def batch(
        self,
        size: int,
        *,
        max_wait: Duration | None = None,
        weight: Callable[[_Out], float] | None = None,
        max_weight: float | None = None,
        key: Callable[[_Out], TaskKey] | None = None,
    ) -> Stream[list[_Out]]:
        """Group values into lists of at most `size` and `max_weight`, each of one `key`."""
    @overload
    def take_while(self, fn: Callable[[_Out], object]) -> Stream[_Out]:
        """End at the first value for which `fn(value)` is false, and stop the earlier stages."""
    @overload
    def take_while(self, fn: RecordFunction[_Out, object]) -> Stream[_Out]:
        """End at the first value for which `fn(value)` is false, and stop the earlier stages."""
    @overload
    def through(self, pipeline: _EmptyPipeline) -> Stream[_Out]:
        """Append the operators of a pipeline."""
    @overload
    def through(self, pipeline: Pipeline[_Out, _R]) -> Stream[_R]:
        """Append the operators of a pipeline."""

def stream(source: Items[_T]) -> Stream[_T]:
    """Start a chain of operators on an iterable or an async iterable, which is read lazily."""

def merge(*sources: Items[_T]) -> Stream[_T]:
    """A stream of the values of all the sources, as they arrive."""

class Pipeline(_Pipeline[_In, _Out]):
    """Operators without a source. It is immutable, and each `through` gets state of its own."""
    @overload
    def map_async(
        self,
        fn: Callable[[_Out], Awaitable[_R]],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Pipeline[_In, _R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: RecordFunction[_Out, Awaitable[_R]],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Pipeline[_In, _R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: Callable[[_Out], _R],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Pipeline[_In, _R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: RecordFunction[_Out, _R],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Pipeline[_In, _R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: Callable[[list[_Out]], Awaitable[Iterable[_R]]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Pipeline[_In, _R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: RecordFunction[list[_Out], Awaitable[Iterable[_R]]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Pipeline[_In, _R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: Callable[[list[_Out]], Iterable[_R]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Pipeline[_In, _R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: RecordFunction[list[_Out], Iterable[_R]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Pipeline[_In, _R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: Callable[[list[_Out]], Awaitable[None] | None],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Pipeline[_In, None]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: RecordFunction[list[_Out], Awaitable[None] | None],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_Out]],
    ) -> Pipeline[_In, None]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map(self, fn: Callable[[_Out], Awaitable[_R]]) -> Pipeline[_In, _R]:
        """Replace each value with `fn(value)`, one at a time."""
    @overload
    def map(self, fn: RecordFunction[_Out, Awaitable[_R]]) -> Pipeline[_In, _R]:
        """Replace each value with `fn(value)`, one at a time."""
    @overload
    def map(self, fn: Callable[[_Out], _R]) -> Pipeline[_In, _R]:
        """Replace each value with `fn(value)`, one at a time."""
    @overload
    def map(self, fn: RecordFunction[_Out, _R]) -> Pipeline[_In, _R]:
        """Replace each value with `fn(value)`, one at a time."""
    @overload
    def flat_map(self, fn: Callable[[_Out], Awaitable[Items[_R]]]) -> Pipeline[_In, _R]:
        """Replace each value with the items of `fn(value)`, an iterable or an async iterable."""
    @overload
    def flat_map(self, fn: RecordFunction[_Out, Awaitable[Items[_R]]]) -> Pipeline[_In, _R]:
        """Replace each value with the items of `fn(value)`, an iterable or an async iterable."""
    @overload
    def flat_map(self, fn: Callable[[_Out], Items[_R]]) -> Pipeline[_In, _R]:
        """Replace each value with the items of `fn(value)`, an iterable or an async iterable."""
    @overload
    def flat_map(self, fn: RecordFunction[_Out, Items[_R]]) -> Pipeline[_In, _R]:
        """Replace each value with the items of `fn(value)`, an iterable or an async iterable."""
    @overload
    def filter(self, fn: Callable[[_Out], TypeGuard[_R]]) -> Pipeline[_In, _R]:
        """Keep the values for which `fn(value)` is true."""
    @overload
    def filter(self, fn: Callable[[_Out], object]) -> Pipeline[_In, _Out]:
        """Keep the values for which `fn(value)` is true."""
    @overload
    def filter(self, fn: RecordFunction[_Out, object]) -> Pipeline[_In, _Out]:
        """Keep the values for which `fn(value)` is true."""
    @overload
    def tap(self, fn: Callable[[_Out], object]) -> Pipeline[_In, _Out]:
        """Call `fn(value)` for its effect, and pass the value on."""
    @overload
    def tap(self, fn: RecordFunction[_Out, object]) -> Pipeline[_In, _Out]:
        """Call `fn(value)` for its effect, and pass the value on."""
    @overload
    def with_context(
        self, fn: Callable[[_Out], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]
    ) -> Pipeline[_In, _Out]:
        """Add the fields of the mapping `fn(value)` to the record's context."""
    @overload
    def with_context(
        self, fn: RecordFunction[_Out, Mapping[str, Any] | Awaitable[Mapping[str, Any]]]
    ) -> Pipeline[_In, _Out]:
        """Add the fields of the mapping `fn(value)` to the record's context."""
    @overload
    def errors(self, handler: Callable[[Failure], object]) -> Self:
        """Give each record error to `handler(failure)`. One that it does not pass on is dropped."""
    @overload
    def errors(self, handler: RecordFunction[Failure, object]) -> Self:
        """Give each record error to `handler(failure)`. One that it does not pass on is dropped."""
    def batch(
        self,
        size: int,
        *,
        max_wait: Duration | None = None,
        weight: Callable[[_Out], float] | None = None,
        max_weight: float | None = None,
        key: Callable[[_Out], TaskKey] | None = None,
    ) -> Pipeline[_In, list[_Out]]:
        """Group values into lists of at most `size` and `max_weight`, each of one `key`."""
    @overload
    def take_while(self, fn: Callable[[_Out], object]) -> Pipeline[_In, _Out]:
        """End at the first value for which `fn(value)` is false, and stop the earlier stages."""
    @overload
    def take_while(self, fn: RecordFunction[_Out, object]) -> Pipeline[_In, _Out]:
        """End at the first value for which `fn(value)` is false, and stop the earlier stages."""
    @overload
    def through(self, pipeline: _EmptyPipeline) -> Pipeline[_In, _Out]:
        """Append the operators of a pipeline."""
    @overload
    def through(self, pipeline: Pipeline[_Out, _R]) -> Pipeline[_In, _R]:
        """Append the operators of a pipeline."""

# A pipeline whose input type its first function will decide.
class _EmptyPipeline(_Pipeline[Any, Any]):
    """Operators without a source. It is immutable, and each `through` gets state of its own."""
    @overload
    def map_async(
        self,
        fn: Callable[[_First], Awaitable[_R]],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_First]],
    ) -> Pipeline[_First, _R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: RecordFunction[_First, Awaitable[_R]],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_First]],
    ) -> Pipeline[_First, _R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: Callable[[_First], _R],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_First]],
    ) -> Pipeline[_First, _R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: RecordFunction[_First, _R],
        *,
        batch: None = None,
        **options: Unpack[MapAsyncOptions[_First]],
    ) -> Pipeline[_First, _R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: Callable[[list[_First]], Awaitable[Iterable[_R]]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_First]],
    ) -> Pipeline[_First, _R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: RecordFunction[list[_First], Awaitable[Iterable[_R]]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_First]],
    ) -> Pipeline[_First, _R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: Callable[[list[_First]], Iterable[_R]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_First]],
    ) -> Pipeline[_First, _R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: RecordFunction[list[_First], Iterable[_R]],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_First]],
    ) -> Pipeline[_First, _R]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: Callable[[list[_First]], Awaitable[None] | None],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_First]],
    ) -> Pipeline[_First, None]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map_async(
        self,
        fn: RecordFunction[list[_First], Awaitable[None] | None],
        *,
        batch: int | Batch,
        **options: Unpack[MapAsyncOptions[_First]],
    ) -> Pipeline[_First, None]:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
    @overload
    def map(self, fn: Callable[[_First], Awaitable[_R]]) -> Pipeline[_First, _R]:
        """Replace each value with `fn(value)`, one at a time."""
    @overload
    def map(self, fn: RecordFunction[_First, Awaitable[_R]]) -> Pipeline[_First, _R]:
        """Replace each value with `fn(value)`, one at a time."""
    @overload
    def map(self, fn: Callable[[_First], _R]) -> Pipeline[_First, _R]:
        """Replace each value with `fn(value)`, one at a time."""
    @overload
    def map(self, fn: RecordFunction[_First, _R]) -> Pipeline[_First, _R]:
        """Replace each value with `fn(value)`, one at a time."""
    @overload
    def flat_map(self, fn: Callable[[_First], Awaitable[Items[_R]]]) -> Pipeline[_First, _R]:
        """Replace each value with the items of `fn(value)`, an iterable or an async iterable."""
    @overload
    def flat_map(self, fn: RecordFunction[_First, Awaitable[Items[_R]]]) -> Pipeline[_First, _R]:
        """Replace each value with the items of `fn(value)`, an iterable or an async iterable."""
    @overload
    def flat_map(self, fn: Callable[[_First], Items[_R]]) -> Pipeline[_First, _R]:
        """Replace each value with the items of `fn(value)`, an iterable or an async iterable."""
    @overload
    def flat_map(self, fn: RecordFunction[_First, Items[_R]]) -> Pipeline[_First, _R]:
        """Replace each value with the items of `fn(value)`, an iterable or an async iterable."""
    @overload
    def filter(self, fn: Callable[[_First], object]) -> Pipeline[_First, _First]:
        """Keep the values for which `fn(value)` is true."""
    @overload
    def filter(self, fn: RecordFunction[_First, object]) -> Pipeline[_First, _First]:
        """Keep the values for which `fn(value)` is true."""
    @overload
    def tap(self, fn: Callable[[_First], object]) -> Pipeline[_First, _First]:
        """Call `fn(value)` for its effect, and pass the value on."""
    @overload
    def tap(self, fn: RecordFunction[_First, object]) -> Pipeline[_First, _First]:
        """Call `fn(value)` for its effect, and pass the value on."""
    @overload
    def with_context(
        self, fn: Callable[[_First], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]
    ) -> Pipeline[_First, _First]:
        """Add the fields of the mapping `fn(value)` to the record's context."""
    @overload
    def with_context(
        self, fn: RecordFunction[_First, Mapping[str, Any] | Awaitable[Mapping[str, Any]]]
    ) -> Pipeline[_First, _First]:
        """Add the fields of the mapping `fn(value)` to the record's context."""
    @overload
    def errors(self, handler: Callable[[Failure], object]) -> Self:
        """Give each record error to `handler(failure)`. One that it does not pass on is dropped."""
    @overload
    def errors(self, handler: RecordFunction[Failure, object]) -> Self:
        """Give each record error to `handler(failure)`. One that it does not pass on is dropped."""
    def batch(
        self,
        size: int,
        *,
        max_wait: Duration | None = None,
        weight: Callable[[_First], float] | None = None,
        max_weight: float | None = None,
        key: Callable[[_First], TaskKey] | None = None,
    ) -> Pipeline[Any, list[Any]]:
        """Group values into lists of at most `size` and `max_weight`, each of one `key`."""
    @overload
    def take_while(self, fn: Callable[[_First], object]) -> Pipeline[_First, _First]:
        """End at the first value for which `fn(value)` is false, and stop the earlier stages."""
    @overload
    def take_while(self, fn: RecordFunction[_First, object]) -> Pipeline[_First, _First]:
        """End at the first value for which `fn(value)` is false, and stop the earlier stages."""
    def through(self, pipeline: Pipeline[_First, _R]) -> Pipeline[_First, _R]:
        """Append the operators of a pipeline."""

def pipeline() -> _EmptyPipeline:
    """Start a reusable chain of operators, for `Stream.through`."""
