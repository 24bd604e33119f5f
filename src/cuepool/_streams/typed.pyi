# The types of the operators in operators.py. Python cannot say "this class, with another element
# type", so each kind of chain lists them. Functions with and without `ctx` get an overload each,
# since mypy infers neither results nor lambdas through a union of the two.

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Generic, Self, TypeAlias, TypeGuard, Unpack, overload

from typing_extensions import TypeVar

from .._fronts.signatures import Items
from .._values.checks import Duration
from .._values.signal import AbortSignal
from .failure import Failure
from .signatures import MapAsyncOptions, RecordFunction
from .stream import Pipeline, Stream

R = TypeVar("R")
In = TypeVar("In", contravariant=True)
Out = TypeVar("Out", covariant=True)
First = TypeVar("First", default=Any)

_Fields: TypeAlias = Mapping[str, Any] | Awaitable[Mapping[str, Any]]

class _SameElements:
    @overload
    def errors(self, handler: Callable[[Failure], object]) -> Self: ...
    @overload
    def errors(self, handler: RecordFunction[Failure, object]) -> Self: ...
    def take(self, n: int) -> Self: ...
    def take_until(self, signal: AbortSignal) -> Self: ...

class StreamOperators(_SameElements, Generic[Out]):
    @overload
    def map_async(
        self,
        fn: Callable[[Out], Awaitable[R]],
        **options: Unpack[MapAsyncOptions[Out]],
    ) -> Stream[R]: ...
    @overload
    def map_async(
        self,
        fn: RecordFunction[Out, Awaitable[R]],
        **options: Unpack[MapAsyncOptions[Out]],
    ) -> Stream[R]: ...
    @overload
    def map_async(
        self,
        fn: Callable[[Out], R],
        **options: Unpack[MapAsyncOptions[Out]],
    ) -> Stream[R]: ...
    @overload
    def map_async(
        self,
        fn: RecordFunction[Out, R],
        **options: Unpack[MapAsyncOptions[Out]],
    ) -> Stream[R]: ...
    @overload
    def map(self, fn: Callable[[Out], Awaitable[R]]) -> Stream[R]: ...
    @overload
    def map(self, fn: RecordFunction[Out, Awaitable[R]]) -> Stream[R]: ...
    @overload
    def map(self, fn: Callable[[Out], R]) -> Stream[R]: ...
    @overload
    def map(self, fn: RecordFunction[Out, R]) -> Stream[R]: ...
    @overload
    def flat_map(
        self,
        fn: Callable[[Out], Awaitable[Items[R]]],
    ) -> Stream[R]: ...
    @overload
    def flat_map(
        self,
        fn: RecordFunction[Out, Awaitable[Items[R]]],
    ) -> Stream[R]: ...
    @overload
    def flat_map(self, fn: Callable[[Out], Items[R]]) -> Stream[R]: ...
    @overload
    def flat_map(self, fn: RecordFunction[Out, Items[R]]) -> Stream[R]: ...
    @overload
    def filter(self, fn: Callable[[Out], TypeGuard[R]]) -> Stream[R]: ...
    @overload
    def filter(self, fn: Callable[[Out], object]) -> Stream[Out]: ...
    @overload
    def filter(self, fn: RecordFunction[Out, object]) -> Stream[Out]: ...
    @overload
    def tap(self, fn: Callable[[Out], object]) -> Stream[Out]: ...
    @overload
    def tap(self, fn: RecordFunction[Out, object]) -> Stream[Out]: ...
    @overload
    def with_context(self, fn: Callable[[Out], _Fields]) -> Stream[Out]: ...
    @overload
    def with_context(self, fn: RecordFunction[Out, _Fields]) -> Stream[Out]: ...
    def batch(self, size: int, *, max_wait: Duration | None = None) -> Stream[list[Out]]: ...
    @overload
    def through(self, pipeline: EmptyPipeline) -> Stream[Out]: ...
    @overload
    def through(self, pipeline: Pipeline[Out, R]) -> Stream[R]: ...

class PipelineOperators(_SameElements, Generic[In, Out]):
    @overload
    def map_async(
        self,
        fn: Callable[[Out], Awaitable[R]],
        **options: Unpack[MapAsyncOptions[Out]],
    ) -> Pipeline[In, R]: ...
    @overload
    def map_async(
        self,
        fn: RecordFunction[Out, Awaitable[R]],
        **options: Unpack[MapAsyncOptions[Out]],
    ) -> Pipeline[In, R]: ...
    @overload
    def map_async(
        self,
        fn: Callable[[Out], R],
        **options: Unpack[MapAsyncOptions[Out]],
    ) -> Pipeline[In, R]: ...
    @overload
    def map_async(
        self,
        fn: RecordFunction[Out, R],
        **options: Unpack[MapAsyncOptions[Out]],
    ) -> Pipeline[In, R]: ...
    @overload
    def map(self, fn: Callable[[Out], Awaitable[R]]) -> Pipeline[In, R]: ...
    @overload
    def map(self, fn: RecordFunction[Out, Awaitable[R]]) -> Pipeline[In, R]: ...
    @overload
    def map(self, fn: Callable[[Out], R]) -> Pipeline[In, R]: ...
    @overload
    def map(self, fn: RecordFunction[Out, R]) -> Pipeline[In, R]: ...
    @overload
    def flat_map(
        self,
        fn: Callable[[Out], Awaitable[Items[R]]],
    ) -> Pipeline[In, R]: ...
    @overload
    def flat_map(
        self,
        fn: RecordFunction[Out, Awaitable[Items[R]]],
    ) -> Pipeline[In, R]: ...
    @overload
    def flat_map(self, fn: Callable[[Out], Items[R]]) -> Pipeline[In, R]: ...
    @overload
    def flat_map(self, fn: RecordFunction[Out, Items[R]]) -> Pipeline[In, R]: ...
    @overload
    def filter(self, fn: Callable[[Out], TypeGuard[R]]) -> Pipeline[In, R]: ...
    @overload
    def filter(self, fn: Callable[[Out], object]) -> Pipeline[In, Out]: ...
    @overload
    def filter(self, fn: RecordFunction[Out, object]) -> Pipeline[In, Out]: ...
    @overload
    def tap(self, fn: Callable[[Out], object]) -> Pipeline[In, Out]: ...
    @overload
    def tap(self, fn: RecordFunction[Out, object]) -> Pipeline[In, Out]: ...
    @overload
    def with_context(self, fn: Callable[[Out], _Fields]) -> Pipeline[In, Out]: ...
    @overload
    def with_context(self, fn: RecordFunction[Out, _Fields]) -> Pipeline[In, Out]: ...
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
        fn: Callable[[First], Awaitable[R]],
        **options: Unpack[MapAsyncOptions[First]],
    ) -> Pipeline[First, R]: ...
    @overload
    def map_async(
        self,
        fn: RecordFunction[First, Awaitable[R]],
        **options: Unpack[MapAsyncOptions[First]],
    ) -> Pipeline[First, R]: ...
    @overload
    def map_async(
        self,
        fn: Callable[[First], R],
        **options: Unpack[MapAsyncOptions[First]],
    ) -> Pipeline[First, R]: ...
    @overload
    def map_async(
        self,
        fn: RecordFunction[First, R],
        **options: Unpack[MapAsyncOptions[First]],
    ) -> Pipeline[First, R]: ...
    @overload
    def map(self, fn: Callable[[First], Awaitable[R]]) -> Pipeline[First, R]: ...
    @overload
    def map(self, fn: RecordFunction[First, Awaitable[R]]) -> Pipeline[First, R]: ...
    @overload
    def map(self, fn: Callable[[First], R]) -> Pipeline[First, R]: ...
    @overload
    def map(self, fn: RecordFunction[First, R]) -> Pipeline[First, R]: ...
    @overload
    def flat_map(
        self,
        fn: Callable[[First], Awaitable[Items[R]]],
    ) -> Pipeline[First, R]: ...
    @overload
    def flat_map(
        self,
        fn: RecordFunction[First, Awaitable[Items[R]]],
    ) -> Pipeline[First, R]: ...
    @overload
    def flat_map(self, fn: Callable[[First], Items[R]]) -> Pipeline[First, R]: ...
    @overload
    def flat_map(self, fn: RecordFunction[First, Items[R]]) -> Pipeline[First, R]: ...
    @overload
    def filter(self, fn: Callable[[First], object]) -> Pipeline[First, First]: ...
    @overload
    def filter(self, fn: RecordFunction[First, object]) -> Pipeline[First, First]: ...
    @overload
    def tap(self, fn: Callable[[First], object]) -> Pipeline[First, First]: ...
    @overload
    def tap(self, fn: RecordFunction[First, object]) -> Pipeline[First, First]: ...
    @overload
    def with_context(self, fn: Callable[[First], _Fields]) -> Pipeline[First, First]: ...
    @overload
    def with_context(self, fn: RecordFunction[First, _Fields]) -> Pipeline[First, First]: ...
    def batch(self, size: int, *, max_wait: Duration | None = None) -> Pipeline[Any, list[Any]]: ...
    def through(self, pipeline: Pipeline[First, R]) -> Pipeline[First, R]: ...
