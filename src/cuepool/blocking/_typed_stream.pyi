# The operators of _streams/typed.pyi, as they return blocking streams.

from collections.abc import Awaitable, Callable
from typing import Generic, TypeGuard, TypeVar, Unpack, overload

from .._fronts.signatures import Items
from .._streams.signatures import MapAsyncOptions, RecordFunction
from .._streams.stream import Pipeline
from .._streams.typed import EmptyPipeline, _Fields, _SameElements
from .._values.checks import Duration
from ._stream import Stream

R = TypeVar("R")
Out = TypeVar("Out", covariant=True)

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
