"""How items are grouped into batches, and what a function of a batch may return."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence, ValuesView
from dataclasses import dataclass
from functools import partial
from typing import Any

from . import checks
from .callables import function_of, is_awaitable
from .checks import Duration
from .errors import PoolError, PoolValidationError


@dataclass(frozen=True, slots=True, init=False)
class Batch:
    """The `batch=` option of `map`, `map_settled`, `each` and `map_async`.

    The function gets a list of items. It returns one result for each, in the same order, as a
    list, an array or an iterator, or else `None`. Results, records, progress and a journal are
    still by item. `batch=100` is short for `Batch(100)`.

    A batch is one task: it takes one slot, and is retried, timed out and failed as a whole. Its
    items all have one `key`, its `cost` is the sum of theirs, and its `priority` is their highest.
    It closes before its cost would exceed the limit of a `Rate`. `concurrency` and `buffer` count
    batches, `ctx.index` is that of the first item, and `on_fail` decides for a whole batch. An
    item that failed in an earlier run of a journal gets a batch of its own.

    Args:
        size: The most items in a batch.
        max_wait: How long a batch that is not full waits for more items. With the default, `None`,
            it waits until the input ends.
        weight: A function that gives an item's weight, such as its tokens. The default is `None`.
        max_weight: The most that a batch may weigh. An item that weighs more fails with
            `PoolError`. It goes together with `weight`, and the default is `None`.

    Raises:
        PoolValidationError: An argument is out of range, or only one of the last two is given.

    Example:
        ```python
        from cuepool import Batch, Pool


        async def count_letters(texts):
            return [len(text) for text in texts]


        batch = Batch(100, weight=len, max_weight=8000)
        print(await Pool(4).map(count_letters, ["a", "bb", "ccc"], batch=batch))
        ```
    """

    size: int
    max_wait: float | None
    weight: Callable[[Any], float] | None
    max_weight: float | None

    def __init__(
        self,
        size: int,
        *,
        max_wait: Duration | None = None,
        weight: Callable[[Any], float] | None = None,
        max_weight: float | None = None,
    ) -> None:
        if (weight is None) != (max_weight is None):
            raise PoolValidationError(
                "weight and max_weight go together: pass both, as in weight=len, max_weight=8000"
            )
        if weight is not None:
            rule = "a finite, positive number"
            if not checks.amount("max_weight", max_weight, rule):
                raise checks.invalid("max_weight", rule, max_weight)
            weight = function_of("weight", weight, "value")
        object.__setattr__(self, "size", checks.count("size", size))
        object.__setattr__(self, "max_wait", checks.optional_duration("max_wait", max_wait))
        object.__setattr__(self, "weight", weight)
        object.__setattr__(self, "max_weight", max_weight)


def check_batch(value: object) -> Batch:
    if isinstance(value, Batch):
        return value
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise checks.wrong_type("batch", "a number of items, or a Batch(size, ...)", value)
    return Batch(checks.count("batch", value))


def weight_of(value: object, batch: Batch) -> float:
    """Raises for a value that no batch could hold."""
    if batch.weight is None or batch.max_weight is None:
        return 0
    weight = checks.amount("the result of weight", batch.weight(value))
    if weight > batch.max_weight:
        raise PoolError(
            f"a record weighs {weight:.15g}, and max_weight is {batch.max_weight:.15g}: "
            "split it before it is batched"
        )
    return weight


class BatchFunction(partial[Any]):
    """A function whose results are counted inside its attempt, wherever that runs."""

    def __call__(self, items: list[Any], /, **keywords: Any) -> Any:
        count = len(items)  # before the function can change the list
        result = super().__call__(items, **keywords)
        return _awaited(result, count) if is_awaitable(result) else results_for(count, result)


async def _awaited(result: Awaitable[Any], count: int) -> list[Any]:
    return results_for(count, await result)


def results_for(count: int, result: Any) -> list[Any]:
    """A new list with the result of each of `count` items. Raises if there is not one for each."""
    if result is None:
        return [None] * count
    if not _has_rows(result):
        raise PoolError(
            f"with batch=, the function must return a list with one result for each item, or "
            f"None, and what it returned is of type {type(result).__name__}"
        )
    results = list(result)
    if len(results) != count:
        raise PoolError(
            f"with batch=, the function must return one result for each item, in the same order, "
            f"and it returned {len(results)} for {count}: give None for an item that has no result"
        )
    return results


def _has_rows(result: Any) -> bool:
    """Text, a dict, a DataFrame or a model can be iterated too, but not by the batch's items."""
    if isinstance(result, Sequence | Iterator | ValuesView):
        return not isinstance(result, str | bytes | bytearray)
    return len(getattr(result, "shape", ())) > 0 and not hasattr(result, "columns")
