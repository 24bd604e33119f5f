"""Calls and replies as bytes, so that what cannot be pickled fails one task and nothing else."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from .._values.callables import name_of
from .._values.errors import PoolError, chained
from .remote import accept, failure, perform, portable_context


def seal(fn: Callable[..., Any], args: tuple[Any, ...], ctx: Any) -> bytes:
    try:
        return cloudpickle.dumps((fn, args, portable_context(ctx)))  # type: ignore[no-any-return]
    except Exception as error:
        raise PoolError(
            f"{name_of(fn)}, or something that it refers to or is given, cannot be pickled for "
            'another process: make that object inside the function, or use executor="thread"'
        ) from error


def answer(request: bytes) -> bytes:
    """The far end. It raises nothing."""
    problem = "the call cannot be unpickled in the worker"
    try:
        call = pickle.loads(request)
        problem = "the function's result, error or ctx cannot be pickled to send it back"
        return cloudpickle.dumps(perform(*call))  # type: ignore[no-any-return]
    except Exception as error:
        return pickle.dumps(failure(chained(PoolError(problem), error)))


def unseal(reply: bytes | bytearray, ctx: Any) -> Any:
    return accept(_load(reply), ctx)


def _load(reply: bytes | bytearray) -> Any:
    try:
        return pickle.loads(reply)
    except Exception as error:
        raise PoolError("the function's result or error cannot be unpickled") from error
