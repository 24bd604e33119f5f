"""What goes to another process with a call, and what comes back."""

from __future__ import annotations

import asyncio
import copy
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeAlias

from .._values.callables import is_awaitable
from .._values.context import RecordContext
from .._values.errors import PoolError, raisable, without_first_frame
from .._values.signal import AbortSignal

Costs: TypeAlias = list[dict[str, float]]
# The value or the error, the traceback's text if it is an error, a record's fields, and the costs.
Reply: TypeAlias = tuple[Any, str | None, dict[str, Any] | None, Costs]


class RemoteTraceback(Exception):
    """The cause of an error that was raised in another process. Its message is the traceback."""


class _CostLog(list[dict[str, float]]):
    """Stands in for the pool's rates, which learn of the costs when the call is back."""

    __call__ = list.append


def portable_context(ctx: Any) -> Any:
    """A twin of `ctx` that can be pickled. Its signal never aborts."""
    if ctx is None:
        return None
    twin = copy.copy(ctx)
    twin.attempt = ctx.attempt
    twin._correct_cost = _CostLog()
    if isinstance(ctx, RecordContext):
        twin._signal = AbortSignal()
        twin.members = tuple(map(portable_context, ctx.members))
    else:
        twin.signal = AbortSignal()
    return twin


def call_to_the_end(fn: Callable[..., Any], args: tuple[Any, ...], ctx: Any) -> Any:
    """Call `fn`, and give an awaitable result an event loop of its own."""
    value = fn(*args) if ctx is None else fn(*args, ctx=ctx)
    return asyncio.run(_await(value)) if is_awaitable(value) else value


async def _await(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def perform(fn: Callable[..., Any], args: tuple[Any, ...], ctx: Any) -> Reply:
    """The far end of a call. `ctx` is from `portable_context`."""
    try:
        outcome, text = call_to_the_end(fn, args, ctx), None
    except BaseException as error:
        outcome, text, _, _ = failure(without_first_frame(error))
    fields = ctx._fields if isinstance(ctx, RecordContext) else None
    return outcome, text, fields, [] if ctx is None else list(ctx._correct_cost)


def failure(error: BaseException) -> Reply:
    text = "".join(traceback.format_exception(error)).rstrip()
    return _portable_error(error), text, None, []


def accept(reply: Reply, ctx: Any) -> Any:
    """The near end: bring `ctx` up to date, and return or raise what the call did."""
    outcome, text, fields, costs = reply
    if fields is not None:
        ctx._fields = fields
    for cost in costs:
        ctx.set_cost(**cost)
    if text is None:
        return outcome
    object.__setattr__(outcome, "__cause__", RemoteTraceback(f"\n{text}"))
    try:
        raise raisable(outcome)
    finally:
        del reply, outcome


def _portable_error(error: BaseException) -> object:
    """Something that unpickles to an error of the same type.

    Pickle rebuilds an error by calling its class with `args`, which fails or garbles the message
    for most classes that have an `__init__`. `deepcopy` does the same, so it serves as a trial.
    """
    with suppress(Exception):
        twin = copy.deepcopy(error)
        if type(twin) is type(error) and str(twin) == str(error):
            return error
    with suppress(Exception):
        parts = _ErrorParts(error)
        copy.deepcopy(parts)
        return parts
    return PoolError(f"the function raised a {type(error).__name__}, which cannot be pickled")


class _ErrorParts:
    """Unpickles to the error, without a call of `__init__` or the parts that cannot travel."""

    def __init__(self, error: BaseException) -> None:
        args = tuple(part if _can_travel(part) else repr(part) for part in error.args)
        attributes = {name: part for name, part in vars(error).items() if _can_travel(part)}
        self._parts = type(error), args, attributes

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_error, self._parts


def _can_travel(value: object) -> bool:
    with suppress(Exception):
        copy.deepcopy(value)
        return True
    return False


def _rebuild_error(
    kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]
) -> BaseException:
    error = kind.__new__(kind, *args)
    object.__setattr__(error, "args", args)
    vars(error).update(attributes)
    return error
