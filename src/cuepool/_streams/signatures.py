"""The types in the operators' signatures."""

from __future__ import annotations

from collections.abc import Callable
from types import EllipsisType
from typing import Protocol, TypeAlias, TypeVar

from .._fronts.pool import Pool, PoolFront
from .._fronts.signatures import ItemOptions
from .._values.context import RecordContext
from .failure import Failure

T = TypeVar("T")
In = TypeVar("In", contravariant=True)
Out = TypeVar("Out", covariant=True)


class RecordFunction(Protocol[In, Out]):
    """An operator's function that declares `ctx`."""

    def __call__(self, value: In, /, *, ctx: RecordContext) -> Out: ...


FailureHandler: TypeAlias = Callable[[Failure], object] | RecordFunction[Failure, object]


class MapAsyncOptions(ItemOptions[T], total=False):
    """The keyword options of `map_async`."""

    concurrency: float | EllipsisType
    ordered: bool
    on_fail: FailureHandler | None
    pool: Pool | PoolFront | None
