"""The calls that give a blocking pool work. Their options are checked by `cuepool.Pool`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Literal, TypeAlias, TypeVar, Unpack, overload

from .._engine.engine import Engine
from .._fronts.pool import PoolFront
from .._fronts.signatures import Args, ItemFunction, Items, MapOptions, TaskFunction, TaskOptions
from .._values.context import TaskContext
from .._values.outcomes import Fulfilled, Settled
from ._desk import Desk, on_loop
from ._handle import TaskHandle
from ._input import read_by_caller
from ._iteration import Each

T = TypeVar("T")
R = TypeVar("R")

_OnItem: TypeAlias = Callable[[T], R] | ItemFunction[T, R]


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
    def add(self, fn: Any, *args: Any, **options: Any) -> Any:  # type: ignore[misc]
        """Submit `fn(*args)` and return its handle."""
        return TaskHandle(on_loop(self._engine, partial(self._pool.add, fn, *args, **options)))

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
        self, fn: TaskFunction[*Args, Awaitable[R]], *args: *Args, **options: Unpack[TaskOptions]
    ) -> R: ...
    @overload
    def run(self, fn: Callable[[*Args], R], *args: *Args, **options: Unpack[TaskOptions]) -> R: ...
    @overload
    def run(
        self, fn: Callable[[*Args, TaskContext], R], *args: *Args, **options: Unpack[TaskOptions]
    ) -> R: ...
    @overload
    def run(
        self, fn: TaskFunction[*Args, R], *args: *Args, **options: Unpack[TaskOptions]
    ) -> R: ...
    def run(self, fn: Any, *args: Any, **options: Any) -> Any:  # type: ignore[misc]
        """Run `fn(*args)` and return its result."""
        return Desk(self._engine).wait(partial(self._pool.run, fn, *args, **options))

    @overload
    def map(
        self, fn: _OnItem[T, Awaitable[R]], items: Items[T], **options: Unpack[MapOptions[T]]
    ) -> list[R]: ...
    @overload
    def map(
        self, fn: _OnItem[T, R], items: Items[T], **options: Unpack[MapOptions[T]]
    ) -> list[R]: ...
    def map(self, fn: Any, items: Any, **options: Any) -> Any:
        """Return `fn(item)` for every item, in input order. The first failure cancels the rest."""
        return Desk(self._engine).wait(
            partial(self._pool.map, fn, read_by_caller(items), **options)
        )

    @overload
    def map_settled(
        self, fn: _OnItem[T, Awaitable[R]], items: Items[T], **options: Unpack[MapOptions[T]]
    ) -> list[Settled[T, R]]: ...
    @overload
    def map_settled(
        self, fn: _OnItem[T, R], items: Items[T], **options: Unpack[MapOptions[T]]
    ) -> list[Settled[T, R]]: ...
    def map_settled(self, fn: Any, items: Any, **options: Any) -> Any:
        """Return a record of how every item ended, in input order."""
        work = partial(self._pool.map_settled, fn, read_by_caller(items), **options)
        return Desk(self._engine).wait(work)

    @overload
    def each(
        self,
        fn: _OnItem[T, Awaitable[R]],
        items: Items[T],
        *,
        settled: Literal[False] = False,
        **options: Unpack[MapOptions[T]],
    ) -> Each[Fulfilled[T, R]]: ...
    @overload
    def each(
        self,
        fn: _OnItem[T, R],
        items: Items[T],
        *,
        settled: Literal[False] = False,
        **options: Unpack[MapOptions[T]],
    ) -> Each[Fulfilled[T, R]]: ...
    @overload
    def each(
        self,
        fn: _OnItem[T, Awaitable[R]],
        items: Items[T],
        *,
        settled: bool,
        **options: Unpack[MapOptions[T]],
    ) -> Each[Settled[T, R]]: ...
    @overload
    def each(
        self, fn: _OnItem[T, R], items: Items[T], *, settled: bool, **options: Unpack[MapOptions[T]]
    ) -> Each[Settled[T, R]]: ...
    def each(self, fn: Any, items: Any, **options: Any) -> Any:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
        check = partial(self._pool.each, fn, read_by_caller(items), **options)
        return Each(on_loop(self._engine, check), self._engine)
