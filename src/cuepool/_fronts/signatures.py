"""The types in the pool's signatures."""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Iterable
from concurrent.futures import Executor
from types import EllipsisType
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypedDict, TypeVar, TypeVarTuple

from .._values.checks import Cost, Duration, TaskKey
from .._values.context import MapTaskContext, TaskContext
from .._values.retry import Retry
from .._values.signal import AbortSignal

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)
Args = TypeVarTuple("Args")


class _DaskClient(Protocol):
    def get_executor(self) -> Any: ...


ExecutorOption: TypeAlias = Literal["thread", "process"] | Executor | _DaskClient | None
RetryOption: TypeAlias = Retry | int | None
Items: TypeAlias = Iterable[T] | AsyncIterable[T]


class TaskFunction(Protocol[*Args, R_co]):
    """A task's function with a keyword-only `ctx`."""

    def __call__(self, *args: *Args, ctx: TaskContext) -> R_co: ...


class UnaryTaskFunction(Protocol[T_contra, R_co]):
    """`TaskFunction` with one argument, for mypy, which infers no result through `*Args`."""

    def __call__(self, arg: T_contra, /, *, ctx: TaskContext) -> R_co: ...


class ItemFunction(Protocol[T_contra, R_co]):
    """A collection's function that declares `ctx`."""

    def __call__(self, item: T_contra, /, *, ctx: MapTaskContext[T_contra]) -> R_co: ...


class _SharedOptions(TypedDict, total=False):
    signal: AbortSignal | None
    timeout: Duration | EllipsisType | None
    retry: RetryOption | EllipsisType
    executor: ExecutorOption | EllipsisType


class TaskOptions(_SharedOptions, total=False):
    """The keyword options of `add` and `run`."""

    key: TaskKey
    id: str | None
    cost: Cost | None
    priority: int


class ItemOptions(_SharedOptions, Generic[T], total=False):
    key: Callable[[T], TaskKey] | Callable[[T, int], TaskKey] | None
    buffer: int | None
    cost: Callable[[T], Cost] | None
    priority: Callable[[T], int] | None


class MapOptions(ItemOptions[T], total=False):
    """The keyword options of `map`, `map_settled` and `each`."""

    progress: bool | str
