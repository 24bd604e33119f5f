# Written by tools/stubs.py: change that, and run `make stubs`.
# mypy: disable-error-code="override, overload-overlap"
# pyright: reportIncompatibleMethodOverride=false, reportOverlappingOverload=false

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, Self, TypeGuard, Unpack, overload

from typing_extensions import TypeVar, TypeVarTuple

from .. import (
    Batch,
    Duration,
    Failure,
    Fulfilled,
    ItemFunction,
    Items,
    MapAsyncOptions,
    MapOptions,
    Pipeline,
    RecordFunction,
    Settled,
    TaskContext,
    TaskFunction,
    TaskKey,
    TaskOptions,
    UnaryTaskFunction,
    WrapOptions,
    _EmptyPipeline,
)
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
    """`cuepool.Pool` without `await`, for use from any thread. Plain functions run on threads."""
    @overload
    def add(
        self, fn: Callable[[*_Args], Awaitable[_R]], *args: *_Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[_R]:
        """Submit `fn(*args)` and return its handle."""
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
        """Run `fn(*args)` and return its result."""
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
        """Return `fn(item)` for every item, in input order. The first failure cancels the rest."""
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
        """Return a record of how every item ended, in input order."""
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
        """A decorator that puts a function under the pool's limits, on its caller's own thread."""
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

        Returns the handles of the added tasks that it cancelled.
        """

class Stream(_Stream[_Out]):
    """A source and its operators. Nothing runs before `for`, `to_list` or `drain`."""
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
        """Replace each value with `fn(value)`, one at a time."""
    @overload
    def map(self, fn: RecordFunction[_Out, Awaitable[_R]]) -> Stream[_R]: ...
    @overload
    def map(self, fn: Callable[[_Out], _R]) -> Stream[_R]: ...
    @overload
    def map(self, fn: RecordFunction[_Out, _R]) -> Stream[_R]: ...
    @overload
    def flat_map(self, fn: Callable[[_Out], Awaitable[Items[_R]]]) -> Stream[_R]:
        """Replace each value with the items of `fn(value)`, an iterable or an async iterable."""
    @overload
    def flat_map(self, fn: RecordFunction[_Out, Awaitable[Items[_R]]]) -> Stream[_R]: ...
    @overload
    def flat_map(self, fn: Callable[[_Out], Items[_R]]) -> Stream[_R]: ...
    @overload
    def flat_map(self, fn: RecordFunction[_Out, Items[_R]]) -> Stream[_R]: ...
    @overload
    def filter(self, fn: Callable[[_Out], TypeGuard[_R]]) -> Stream[_R]:
        """Keep the values for which `fn(value)` is true."""
    @overload
    def filter(self, fn: Callable[[_Out], object]) -> Stream[_Out]: ...
    @overload
    def filter(self, fn: RecordFunction[_Out, object]) -> Stream[_Out]: ...
    @overload
    def tap(self, fn: Callable[[_Out], object]) -> Stream[_Out]:
        """Call `fn(value)` for its effect, and pass the value on."""
    @overload
    def tap(self, fn: RecordFunction[_Out, object]) -> Stream[_Out]: ...
    @overload
    def with_context(
        self, fn: Callable[[_Out], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]
    ) -> Stream[_Out]:
        """Add the fields of the mapping `fn(value)` to the record's context."""
    @overload
    def with_context(
        self, fn: RecordFunction[_Out, Mapping[str, Any] | Awaitable[Mapping[str, Any]]]
    ) -> Stream[_Out]: ...
    @overload
    def errors(self, handler: Callable[[Failure], object]) -> Self:
        """Give each record error to `handler(failure)`. One that it does not pass on is dropped."""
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
        """Group values into lists of at most `size` and `max_weight`, each of one `key`."""
    @overload
    def take_while(self, fn: Callable[[_Out], object]) -> Stream[_Out]:
        """End at the first value for which `fn(value)` is false, and stop the earlier stages."""
    @overload
    def take_while(self, fn: RecordFunction[_Out, object]) -> Stream[_Out]: ...
    @overload
    def through(self, pipeline: _EmptyPipeline) -> Stream[_Out]:
        """Append the operators of a pipeline."""
    @overload
    def through(self, pipeline: Pipeline[_Out, _R]) -> Stream[_R]: ...

def stream(source: Items[_T]) -> Stream[_T]:
    """Start a chain of operators on an iterable, which is read lazily."""

def merge(*sources: Items[_T]) -> Stream[_T]:
    """A stream of the values of all the sources, as they arrive."""
