# The types of the operators in operators.py. Python cannot say "this class, with another element
# type", so each kind of chain lists them.

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Generic, Self, TypeAlias, TypeGuard, Unpack, overload

from typing_extensions import TypeVar

from .._fronts.signatures import Items
from .._values.checks import Duration
from .._values.signal import AbortSignal
from .signatures import FailureHandler, MapAsyncOptions, RecordFunction
from .stream import Pipeline, Stream

R = TypeVar("R")
In = TypeVar("In", contravariant=True)
Out = TypeVar("Out", covariant=True)
First = TypeVar("First", default=Any)

_Fields: TypeAlias = Mapping[str, Any] | Awaitable[Mapping[str, Any]]

class _SameElements:
    def errors(self, handler: FailureHandler) -> Self: ...
    def take(self, n: int) -> Self: ...
    def take_until(self, signal: AbortSignal) -> Self: ...

class StreamOperators(_SameElements, Generic[Out]):
    @overload
    def map_async(
        self,
        fn: Callable[[Out], Awaitable[R]] | RecordFunction[Out, Awaitable[R]],
        **options: Unpack[MapAsyncOptions[Out]],
    ) -> Stream[R]: ...
    @overload
    def map_async(
        self,
        fn: Callable[[Out], R] | RecordFunction[Out, R],
        **options: Unpack[MapAsyncOptions[Out]],
    ) -> Stream[R]: ...
    @overload
    def map(
        self, fn: Callable[[Out], Awaitable[R]] | RecordFunction[Out, Awaitable[R]]
    ) -> Stream[R]: ...
    @overload
    def map(self, fn: Callable[[Out], R] | RecordFunction[Out, R]) -> Stream[R]: ...
    @overload
    def flat_map(
        self,
        fn: Callable[[Out], Awaitable[Items[R]]] | RecordFunction[Out, Awaitable[Items[R]]],
    ) -> Stream[R]: ...
    @overload
    def flat_map(
        self, fn: Callable[[Out], Items[R]] | RecordFunction[Out, Items[R]]
    ) -> Stream[R]: ...
    @overload
    def filter(self, fn: Callable[[Out], TypeGuard[R]]) -> Stream[R]: ...
    @overload
    def filter(self, fn: Callable[[Out], object] | RecordFunction[Out, object]) -> Stream[Out]: ...
    def tap(self, fn: Callable[[Out], object] | RecordFunction[Out, object]) -> Stream[Out]: ...
    def with_context(
        self, fn: Callable[[Out], _Fields] | RecordFunction[Out, _Fields]
    ) -> Stream[Out]: ...
    def batch(self, size: int, *, max_wait: Duration | None = None) -> Stream[list[Out]]: ...
    @overload
    def through(self, pipeline: EmptyPipeline) -> Stream[Out]: ...
    @overload
    def through(self, pipeline: Pipeline[Out, R]) -> Stream[R]: ...

class PipelineOperators(_SameElements, Generic[In, Out]):
    @overload
    def map_async(
        self,
        fn: Callable[[Out], Awaitable[R]] | RecordFunction[Out, Awaitable[R]],
        **options: Unpack[MapAsyncOptions[Out]],
    ) -> Pipeline[In, R]: ...
    @overload
    def map_async(
        self,
        fn: Callable[[Out], R] | RecordFunction[Out, R],
        **options: Unpack[MapAsyncOptions[Out]],
    ) -> Pipeline[In, R]: ...
    @overload
    def map(
        self, fn: Callable[[Out], Awaitable[R]] | RecordFunction[Out, Awaitable[R]]
    ) -> Pipeline[In, R]: ...
    @overload
    def map(self, fn: Callable[[Out], R] | RecordFunction[Out, R]) -> Pipeline[In, R]: ...
    @overload
    def flat_map(
        self,
        fn: Callable[[Out], Awaitable[Items[R]]] | RecordFunction[Out, Awaitable[Items[R]]],
    ) -> Pipeline[In, R]: ...
    @overload
    def flat_map(
        self, fn: Callable[[Out], Items[R]] | RecordFunction[Out, Items[R]]
    ) -> Pipeline[In, R]: ...
    @overload
    def filter(self, fn: Callable[[Out], TypeGuard[R]]) -> Pipeline[In, R]: ...
    @overload
    def filter(
        self, fn: Callable[[Out], object] | RecordFunction[Out, object]
    ) -> Pipeline[In, Out]: ...
    def tap(
        self, fn: Callable[[Out], object] | RecordFunction[Out, object]
    ) -> Pipeline[In, Out]: ...
    def with_context(
        self, fn: Callable[[Out], _Fields] | RecordFunction[Out, _Fields]
    ) -> Pipeline[In, Out]: ...
    def batch(self, size: int, *, max_wait: Duration | None = None) -> Pipeline[In, list[Out]]: ...
    @overload
    def through(self, pipeline: EmptyPipeline) -> Pipeline[In, Out]: ...
    @overload
    def through(self, pipeline: Pipeline[Out, R]) -> Pipeline[In, R]: ...

# A pipeline whose input type its first function will decide.
class EmptyPipeline(_SameElements):
    @overload
    def map_async(
        self,
        fn: Callable[[First], Awaitable[R]] | RecordFunction[First, Awaitable[R]],
        **options: Unpack[MapAsyncOptions[First]],
    ) -> Pipeline[First, R]: ...
    @overload
    def map_async(
        self,
        fn: Callable[[First], R] | RecordFunction[First, R],
        **options: Unpack[MapAsyncOptions[First]],
    ) -> Pipeline[First, R]: ...
    @overload
    def map(
        self, fn: Callable[[First], Awaitable[R]] | RecordFunction[First, Awaitable[R]]
    ) -> Pipeline[First, R]: ...
    @overload
    def map(self, fn: Callable[[First], R] | RecordFunction[First, R]) -> Pipeline[First, R]: ...
    @overload
    def flat_map(
        self,
        fn: Callable[[First], Awaitable[Items[R]]] | RecordFunction[First, Awaitable[Items[R]]],
    ) -> Pipeline[First, R]: ...
    @overload
    def flat_map(
        self, fn: Callable[[First], Items[R]] | RecordFunction[First, Items[R]]
    ) -> Pipeline[First, R]: ...
    def filter(
        self, fn: Callable[[First], object] | RecordFunction[First, object]
    ) -> Pipeline[First, First]: ...
    def tap(
        self, fn: Callable[[First], object] | RecordFunction[First, object]
    ) -> Pipeline[First, First]: ...
    def with_context(
        self, fn: Callable[[First], _Fields] | RecordFunction[First, _Fields]
    ) -> Pipeline[First, First]: ...
    def batch(self, size: int, *, max_wait: Duration | None = None) -> Pipeline[Any, list[Any]]: ...
    def through(self, pipeline: Pipeline[First, R]) -> Pipeline[First, R]: ...
