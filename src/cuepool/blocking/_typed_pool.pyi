# The overloads of cuepool.Pool, with results in place of coroutines.

from collections.abc import Awaitable, Callable
from typing import Literal, TypeVar, Unpack, overload

from .._engine.engine import Engine
from .._fronts.pool import PoolFront
from .._fronts.signatures import (
    Args,
    ItemFunction,
    Items,
    MapOptions,
    TaskFunction,
    TaskOptions,
    UnaryTaskFunction,
)
from .._values.context import TaskContext
from .._values.outcomes import Fulfilled, Settled
from ._handle import TaskHandle
from ._iteration import Each

T = TypeVar("T")
R = TypeVar("R")

class Submitting(PoolFront):
    _engine: Engine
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
        self, fn: UnaryTaskFunction[T, Awaitable[R]], arg: T, /, **options: Unpack[TaskOptions]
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
        self, fn: UnaryTaskFunction[T, R], arg: T, /, **options: Unpack[TaskOptions]
    ) -> TaskHandle[R]: ...
    @overload
    def add(
        self, fn: TaskFunction[*Args, R], *args: *Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[R]: ...
    @overload
    def run(
        self, fn: Callable[[*Args], Awaitable[R]], *args: *Args, **options: Unpack[TaskOptions]
    ) -> R: ...
    @overload
    def run(
        self,
        fn: Callable[[*Args, TaskContext], Awaitable[R]],
        *args: *Args,
        **options: Unpack[TaskOptions],
    ) -> R: ...
    @overload
    def run(
        self, fn: UnaryTaskFunction[T, Awaitable[R]], arg: T, /, **options: Unpack[TaskOptions]
    ) -> R: ...
    @overload
    def run(
        self, fn: TaskFunction[*Args, Awaitable[R]], *args: *Args, **options: Unpack[TaskOptions]
    ) -> R: ...
    @overload
    def run(self, fn: Callable[[*Args], R], *args: *Args, **options: Unpack[TaskOptions]) -> R: ...
    @overload
    def run(
        self, fn: Callable[[*Args, TaskContext], R], *args: *Args, **options: Unpack[TaskOptions]
    ) -> R: ...
    @overload
    def run(self, fn: UnaryTaskFunction[T, R], arg: T, /, **options: Unpack[TaskOptions]) -> R: ...
    @overload
    def run(
        self, fn: TaskFunction[*Args, R], *args: *Args, **options: Unpack[TaskOptions]
    ) -> R: ...
    @overload
    def map(
        self, fn: Callable[[T], Awaitable[R]], items: Items[T], **options: Unpack[MapOptions[T]]
    ) -> list[R]: ...
    @overload
    def map(
        self, fn: ItemFunction[T, Awaitable[R]], items: Items[T], **options: Unpack[MapOptions[T]]
    ) -> list[R]: ...
    @overload
    def map(
        self, fn: Callable[[T], R], items: Items[T], **options: Unpack[MapOptions[T]]
    ) -> list[R]: ...
    @overload
    def map(
        self, fn: ItemFunction[T, R], items: Items[T], **options: Unpack[MapOptions[T]]
    ) -> list[R]: ...
    @overload
    def map_settled(
        self, fn: Callable[[T], Awaitable[R]], items: Items[T], **options: Unpack[MapOptions[T]]
    ) -> list[Settled[T, R]]: ...
    @overload
    def map_settled(
        self, fn: ItemFunction[T, Awaitable[R]], items: Items[T], **options: Unpack[MapOptions[T]]
    ) -> list[Settled[T, R]]: ...
    @overload
    def map_settled(
        self, fn: Callable[[T], R], items: Items[T], **options: Unpack[MapOptions[T]]
    ) -> list[Settled[T, R]]: ...
    @overload
    def map_settled(
        self, fn: ItemFunction[T, R], items: Items[T], **options: Unpack[MapOptions[T]]
    ) -> list[Settled[T, R]]: ...
    @overload
    def each(
        self,
        fn: Callable[[T], Awaitable[R]],
        items: Items[T],
        *,
        settled: Literal[False] = False,
        **options: Unpack[MapOptions[T]],
    ) -> Each[Fulfilled[T, R]]: ...
    @overload
    def each(
        self,
        fn: ItemFunction[T, Awaitable[R]],
        items: Items[T],
        *,
        settled: Literal[False] = False,
        **options: Unpack[MapOptions[T]],
    ) -> Each[Fulfilled[T, R]]: ...
    @overload
    def each(
        self,
        fn: Callable[[T], R],
        items: Items[T],
        *,
        settled: Literal[False] = False,
        **options: Unpack[MapOptions[T]],
    ) -> Each[Fulfilled[T, R]]: ...
    @overload
    def each(
        self,
        fn: ItemFunction[T, R],
        items: Items[T],
        *,
        settled: Literal[False] = False,
        **options: Unpack[MapOptions[T]],
    ) -> Each[Fulfilled[T, R]]: ...
    @overload
    def each(
        self,
        fn: Callable[[T], Awaitable[R]],
        items: Items[T],
        *,
        settled: bool,
        **options: Unpack[MapOptions[T]],
    ) -> Each[Settled[T, R]]: ...
    @overload
    def each(
        self,
        fn: ItemFunction[T, Awaitable[R]],
        items: Items[T],
        *,
        settled: bool,
        **options: Unpack[MapOptions[T]],
    ) -> Each[Settled[T, R]]: ...
    @overload
    def each(
        self,
        fn: Callable[[T], R],
        items: Items[T],
        *,
        settled: bool,
        **options: Unpack[MapOptions[T]],
    ) -> Each[Settled[T, R]]: ...
    @overload
    def each(
        self,
        fn: ItemFunction[T, R],
        items: Items[T],
        *,
        settled: bool,
        **options: Unpack[MapOptions[T]],
    ) -> Each[Settled[T, R]]: ...
