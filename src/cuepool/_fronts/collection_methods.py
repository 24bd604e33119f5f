"""The pool's methods that take a collection of items."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from types import EllipsisType
from typing import Any, Literal, TypeVar, Unpack, overload

from .._engine.group import Terms
from .._values import checks
from .._values.checks import Cost, Duration, TaskKey
from .._values.outcomes import Fulfilled, Settled
from .._values.signal import AbortSignal
from .collection import Order
from .each import Each
from .mapping import run_map
from .options import (
    Inheriting,
    check_progress,
    check_recipe,
    refuse_swapped,
)
from .signatures import (
    ExecutorOption,
    ItemFunction,
    Items,
    MapOptions,
    RetryOption,
)

T = TypeVar("T")
R = TypeVar("R")


class CollectionMethods(Inheriting):
    @overload
    def map(
        self,
        fn: Callable[[T], Awaitable[R]],
        items: Items[T],
        **options: Unpack[MapOptions[T]],
    ) -> Coroutine[Any, Any, list[R]]: ...
    @overload
    def map(
        self,
        fn: ItemFunction[T, Awaitable[R]],
        items: Items[T],
        **options: Unpack[MapOptions[T]],
    ) -> Coroutine[Any, Any, list[R]]: ...
    @overload
    def map(
        self,
        fn: Callable[[T], R],
        items: Items[T],
        **options: Unpack[MapOptions[T]],
    ) -> Coroutine[Any, Any, list[R]]: ...
    @overload
    def map(
        self,
        fn: ItemFunction[T, R],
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
        fn: Callable[[T], Awaitable[R]],
        items: Items[T],
        **options: Unpack[MapOptions[T]],
    ) -> Coroutine[Any, Any, list[Settled[T, R]]]: ...
    @overload
    def map_settled(
        self,
        fn: ItemFunction[T, Awaitable[R]],
        items: Items[T],
        **options: Unpack[MapOptions[T]],
    ) -> Coroutine[Any, Any, list[Settled[T, R]]]: ...
    @overload
    def map_settled(
        self,
        fn: Callable[[T], R],
        items: Items[T],
        **options: Unpack[MapOptions[T]],
    ) -> Coroutine[Any, Any, list[Settled[T, R]]]: ...
    @overload
    def map_settled(
        self,
        fn: ItemFunction[T, R],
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
