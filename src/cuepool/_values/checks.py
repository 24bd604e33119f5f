"""Checks of single options. Each returns the value in the form that the engine uses."""

from __future__ import annotations

import inspect
import math
import operator
import reprlib
from collections.abc import Callable, Hashable, Mapping, Sequence, Sized
from datetime import timedelta
from functools import partial
from types import FunctionType, MethodType
from typing import Any, TypeAlias

from .errors import PoolValidationError
from .signal import AbortSignal

Duration: TypeAlias = float | timedelta
"""A length of time: seconds, or a `timedelta`."""
TaskKey: TypeAlias = Hashable
"""A task's key: any hashable but a function. `None` is no key."""
Cost: TypeAlias = Mapping[str, float]
"""What an attempt spends of each rate that has a unit, such as `{"tokens": 500}`."""

_KEY_FUNCTIONS = (FunctionType, MethodType, partial, operator.attrgetter, operator.itemgetter)
# Iterating over the tables of pandas, Polars and Arrow gives columns. These give their rows.
_ROWS_OF_TABLE = {
    "itertuples": "itertuples()",
    "iter_rows": "iter_rows()",
    "to_batches": "to_pylist()",
}


def invalid(option: str, rule: str, value: object) -> PoolValidationError:
    return PoolValidationError(f"{option} must be {rule}, not {reprlib.repr(value)}")


def wrong_type(option: str, rule: str, value: object, fix: str = "") -> PoolValidationError:
    """Like `invalid`, for a value that may be user data and so is named by its type alone."""
    return PoolValidationError(f"{option} must be {rule}, not {type(value).__name__}{fix}")


def integer(option: str, value: Any, rule: str = "an integer") -> int:
    if isinstance(value, bool) or not hasattr(type(value), "__index__"):
        raise invalid(option, rule, value)
    return operator.index(value)


def count(option: str, value: Any, *, least: int = 1) -> int:
    rule = "a positive integer" if least else "a non-negative integer"
    number = integer(option, value, rule)
    if number < least:
        raise invalid(option, rule, value)
    return number


def amount(option: str, value: Any, rule: str = "a finite, non-negative number") -> float:
    if isinstance(value, bool | str | bytes):
        raise invalid(option, rule, value)
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise invalid(option, rule, value)
    return number


def duration(option: str, value: Any) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    return amount(option, seconds, "a finite, non-negative number of seconds or a timedelta")


def optional_duration(option: str, value: Any) -> float | None:
    return None if value is None else duration(option, value)


def flag(option: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise invalid(option, "True or False", value)
    return value


def signal(value: object) -> AbortSignal | None:
    if value is not None and not isinstance(value, AbortSignal):
        raise invalid("signal", "an AbortSignal", value)
    return value


def key(value: Any) -> Hashable:
    if inspect.iscoroutine(value):
        value.close()  # it can never run now
        raise wrong_type("key", "the key itself", value, ": nothing awaits it, so do that first")
    try:
        hash(value)
    except Exception:
        raise wrong_type("key", "hashable", value) from None
    return value  # type: ignore[no-any-return]


def task_key(value: Any) -> Hashable:
    """The key of one task. A function would be a key like any other, and order would be lost."""
    if isinstance(value, _KEY_FUNCTIONS):
        fix = ": only collections and streams call it, so write key=event.account"
        raise wrong_type("key", "the key itself", value, fix)
    return key(value)


def cost(value: object) -> dict[str, float]:
    if not isinstance(value, Mapping) or not all(isinstance(unit, str) for unit in value):
        raise wrong_type("cost", 'a mapping of units to amounts, such as {"tokens": 100}', value)
    return {unit: amount(f"cost[{unit!r}]", spent) for unit, spent in value.items()}


def progress(value: object) -> bool | str:
    if not isinstance(value, bool | str):
        raise invalid("progress", "True, False or a label", value)
    return value


def function(option: str, value: Any) -> Callable[..., Any]:
    if callable(value):
        return value  # type: ignore[no-any-return]
    refuse_coroutine(option, value)
    raise wrong_type(option, "a function", value)


def refuse_coroutine(option: str, value: Any) -> None:
    if inspect.iscoroutine(value):
        # It can never run now, and its "never awaited" warning would only point elsewhere.
        value.close()
        name = value.__name__
        usage = f"pool.add({name}, arg)" if option == "fn" else f"{option}={name}"
        raise PoolValidationError(
            f"{option} must be a function, not a coroutine object: pass {name} itself, "
            f"as in {usage}, rather than {name}(arg)"
        )


def plain_function(option: str, value: Any) -> Callable[..., Any]:
    checked = function(option, value)
    if inspect.iscoroutinefunction(checked) or inspect.iscoroutinefunction(type(checked).__call__):
        raise PoolValidationError(
            f"{option} must be a plain function, not an async one: nothing awaits it, "
            "so write it with def"
        )
    return checked


def is_iterable(value: object) -> bool:
    kind = type(value)
    return hasattr(kind, "__iter__") or hasattr(kind, "__aiter__") or hasattr(kind, "__getitem__")


def is_sequence(value: object) -> bool:
    """Whether it has a length, and gives the same items again: a list, an array or a Series."""
    is_array = isinstance(value, Sized) and hasattr(type(value), "__array__")
    return is_array or isinstance(value, Sequence)


def items(option: str, value: object) -> Any:
    if is_iterable(value):
        for method, rows in _ROWS_OF_TABLE.items():
            if hasattr(type(value), method) and hasattr(type(value), "columns"):
                raise wrong_type(option, "rows", value, f", which gives columns: pass its .{rows}")
        return value
    fix = ""
    if inspect.iscoroutine(value):
        fix = ": await it first"
    elif callable(value):
        fix = ": call it first"
    raise wrong_type(option, "an iterable or an async iterable", value, fix)
