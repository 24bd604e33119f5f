"""What goes to another process with a call, and what comes back."""

from __future__ import annotations

import asyncio
import copy
import pickle
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Any

from .._values.callables import WithKeywords, is_awaitable, name_of
from .._values.context import RecordContext
from .._values.errors import PoolError, chained, without_first_frame
from .._values.signal import AbortSignal
from . import loaded
from .errors import PackedError, as_failure, pack, unpack
from .per_worker import census, close_dropped_values

# The value, the error, a record's fields, and the costs. A named tuple is slower to pickle.
Reply = tuple[Any, PackedError | None, dict[str, Any] | None, list[dict[str, float]]]


class _CostLog(list[dict[str, float]]):
    """Stands in for the pool's rates, which learn of the costs when the call is back."""

    __call__ = list.append


def portable_context(ctx: Any) -> Any:
    """A twin of `ctx` that can be pickled. Its signal never aborts."""
    if ctx is None:
        return None
    twin = copy.copy(ctx)
    twin.attempt, twin.key = ctx.attempt, ctx.key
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
        value, error = call_to_the_end(fn, args, ctx), None
    except BaseException as raised:
        value, error = None, pack(without_first_frame(raised))
    fields = ctx._fields if isinstance(ctx, RecordContext) else None
    return value, error, fields, [] if ctx is None else list(ctx._correct_cost)


def accept(reply: Reply, ctx: Any) -> Any:
    """The near end: bring `ctx` up to date, and return or raise what the call did."""
    value, error, fields, costs = reply
    if fields is not None:
        ctx._fields = fields
    for cost in costs:
        ctx.set_cost(**cost)
    if error is not None:
        raise as_failure(unpack(error))
    return value


# The same as bytes, so that what cannot be pickled fails one task and nothing else.


def pickle_for(
    fn: Callable[..., Any],
    value: object,
    futures: dict[Any, Any] | None = None,
    tokens: list[bytes] | None = None,
) -> bytes:
    """Pickle `fn` itself, or what it is given."""
    try:
        return _pickling().dumps_call(value, futures, tokens)  # type: ignore[no-any-return]
    except Exception as error:
        raise PoolError(
            f"{name_of(fn)}, or something that it refers to or is given, cannot be pickled for "
            "another process: make that object inside the function or with per_worker, "
            'or use executor="thread"'
        ) from error


def pickle_request(
    fn: Callable[..., Any],
    digest: bytes,
    args: Any,
    ctx: Any,
    futures: dict[Any, Any] | None = None,
) -> bytes:
    """A call of a function that the worker has loaded."""
    keywords = fn.keywords if type(fn) is WithKeywords else None
    return pickle_for(fn, (digest, args, keywords, portable_context(ctx), census()), futures)


def pickle_command(fn: Callable[..., Any], *args: Any) -> bytes:
    """A call of one of cuepool's own functions."""
    return pickle.dumps((fn, args, None, None, None), pickle.HIGHEST_PROTOCOL)


def perform_pickled(
    request: bytes,
    fn: Callable[..., Any] | None = None,
    may_start: Callable[[], bool] | None = None,
) -> bytes:
    """It raises nothing. Unpickling may import modules, so `may_start` is asked after that.

    `fn` stands in for the function that the request names.
    """
    problem = loaded.UNPICKLING_FAILED
    try:
        named, args, keywords, ctx, callers_census = pickle.loads(request)
        close_dropped_values(callers_census)
        if fn is None:
            fn = loaded.find(named) if type(named) is bytes else named
        assert fn is not None
        if keywords:
            fn = partial(fn, **keywords)
        problem = "the worker could not report the start of the call"
        if may_start is not None and not may_start():
            return b""
        problem = "the function's result or ctx cannot be pickled to send it back"
        return _pickling().dumps(perform(fn, args, ctx))  # type: ignore[no-any-return]
    except BaseException as error:
        return failure_reply(chained(PoolError(problem), error))


def failure_reply(error: BaseException) -> bytes:
    return pickle.dumps((None, pack(error), None, []))


def accept_pickled(reply: bytes | bytearray, ctx: Any) -> Any:
    try:
        unpickled = pickle.loads(reply)
    except Exception as error:
        raise PoolError("the function's result cannot be unpickled") from error
    return accept(unpickled, ctx)


@cache
def _pickling() -> Any:
    from . import pickling  # a caller's executor does without cloudpickle

    return pickling
