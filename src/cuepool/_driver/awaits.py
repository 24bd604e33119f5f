"""What an asyncio task is waiting for, seen through `gather`, `TaskGroup`, `wait_for` and `wait`.

Before Python 3.14 asyncio has no public way to ask, so this file, and no other, reads its private
fields. A wait that is not recognised counts as one that may end, so a change in asyncio can hide a
deadlock but cannot invent one. It is asked only on a timer, and never for each call.
"""

from __future__ import annotations

import asyncio
import gc
from collections.abc import Callable, Collection, Coroutine, Generator
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType, coroutine
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

_TASK_GROUPS = ("asyncio.taskgroups", "anyio._backends._asyncio")
# The awaitables that step a coroutine or an async generator have no attribute that leads to it.
_STEPPERS = ("coroutine_wrapper", "async_generator_asend", "async_generator_athrow")


class Awaited(NamedTuple):
    """The futures that have to end before another can. With none, nothing is known of it."""

    futures: Collection[Any] = ()
    needs_all: bool = True


def awaited_by(future: object) -> Awaited:
    """For a task, or for a future of `gather`."""
    if not isinstance(future, asyncio.Task):
        return Awaited(getattr(future, "_children", ()))
    frame = _innermost_frame(future.get_coro())
    if frame is not None:
        module, function = frame.f_globals.get("__name__"), frame.f_code.co_name
        if module in _TASK_GROUPS and function in ("__aexit__", "_aexit"):
            return Awaited(getattr(frame.f_locals.get("self"), "_tasks", ()))
        if module == "asyncio.tasks" and function in ("_wait", "wait_for"):
            return _awaited_by_wait(frame.f_locals)
    waiter = getattr(future, "_fut_waiter", None)
    return Awaited(() if waiter is None else (waiter,))


def _awaited_by_wait(variables: Any) -> Awaited:
    if "fut" in variables:
        return Awaited((variables["fut"],))  # `wait_for`, whose timeout would only cancel it
    if variables.get("timeout") is not None:
        return Awaited()  # `wait` returns at its timeout, and the futures go on
    return Awaited(variables.get("fs", ()), variables.get("return_when") != asyncio.FIRST_COMPLETED)


@coroutine
def run_until(steps: Coroutine[Any, Any, None], kind: type[T]) -> Generator[Any, Any, T | None]:
    """Await `steps` until it yields a `kind`, and return that. None if it ends first."""
    step: Callable[[Any], Any] = steps.send
    given = None
    try:
        while not isinstance(awaited := step(given), kind):
            try:
                step, given = steps.send, (yield awaited)
            except BaseException as error:
                step, given = steps.throw, error
    except StopIteration:
        return None
    finally:
        given = None  # an error refers to this frame
    return awaited


def _innermost_frame(awaitable: Any) -> FrameType | None:
    frame = None
    while True:
        if type(awaitable) is CoroutineType:
            frame, awaitable = awaitable.cr_frame, awaitable.cr_await
        elif type(awaitable) is GeneratorType:
            frame, awaitable = awaitable.gi_frame, awaitable.gi_yieldfrom
            if frame is not None and frame.f_code is run_until.__code__:
                awaitable = frame.f_locals["steps"]
        elif type(awaitable) is AsyncGeneratorType:
            frame, awaitable = awaitable.ag_frame, awaitable.ag_await
        elif type(awaitable).__name__ in _STEPPERS:
            awaitable = next(iter(gc.get_referents(awaitable)), None)
        else:
            return frame
