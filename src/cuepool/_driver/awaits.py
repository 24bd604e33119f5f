"""What an asyncio task is waiting for, seen through `gather`, `TaskGroup` and the like.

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

# By module and function.
_TASK_GROUP_EXITS = (
    ("asyncio.taskgroups", "__aexit__"),
    ("asyncio.taskgroups", "_aexit"),
    ("anyio._backends._asyncio", "__aexit__"),
)
_WAITS = (("asyncio.tasks", "_wait"), ("asyncio.tasks", "wait_for"))
_AS_COMPLETED = [("asyncio.tasks", "_wait_for_one"), ("asyncio.queues", "get")]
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
    chain = _chain_of(future.get_coro())
    names = [(frame.f_globals.get("__name__"), frame.f_code.co_name) for _, frame in chain[-3:]]
    if names and names[-1] in _TASK_GROUP_EXITS:
        return Awaited(getattr(chain[-1][1].f_locals.get("self"), "_tasks", ()))
    if names and names[-1] in _WAITS:
        return _awaited_by_wait(chain[-1][1].f_locals)
    if names[1:] == _AS_COMPLETED:
        return _awaited_by_as_completed(chain[-3][0], chain[-2][1].f_locals)
    waiter = getattr(future, "_fut_waiter", None)
    return Awaited(() if waiter is None else (waiter,))


def _awaited_by_wait(variables: Any) -> Awaited:
    if "fut" in variables:
        return Awaited((variables["fut"],))  # `wait_for`, whose timeout would only cancel it
    if variables.get("timeout") is not None:
        return Awaited()  # `wait` returns at its timeout, and the futures go on
    return Awaited(variables.get("fs", ()), variables.get("return_when") != asyncio.FIRST_COMPLETED)


def _awaited_by_as_completed(caller: object, variables: Any) -> Awaited:
    """Before Python 3.13 it is a generator, which only its caller's `for` loop refers to."""
    if "self" in variables:
        state = vars(variables["self"])
        futures, timer = state.get("_todo", ()), state.get("_timeout_handle")
    else:
        loops = (it.gi_frame for it in gc.get_referents(caller) if type(it) is GeneratorType)
        states = (frame.f_locals for frame in loops if frame is not None)
        state = next((it for it in states if it.get("done") is variables.get("done")), {})
        futures, timer = state.get("todo", ()), state.get("timeout_handle")
    return Awaited(futures if timer is None else (), needs_all=False)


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


def _chain_of(awaitable: Any) -> list[tuple[object, FrameType]]:
    """A coroutine and those that it awaits, each with its frame. The innermost comes last."""
    chain: list[tuple[object, FrameType]] = []
    while True:
        if type(awaitable) is CoroutineType:
            frame, inner = awaitable.cr_frame, awaitable.cr_await
        elif type(awaitable) is GeneratorType:
            frame, inner = awaitable.gi_frame, awaitable.gi_yieldfrom
            if frame is not None and frame.f_code is run_until.__code__:
                inner = frame.f_locals["steps"]
        elif type(awaitable) is AsyncGeneratorType:
            frame, inner = awaitable.ag_frame, awaitable.ag_await
        elif type(awaitable).__name__ in _STEPPERS:
            frame, inner = None, next(iter(gc.get_referents(awaitable)), None)
        else:
            return chain
        if frame is not None:
            chain.append((awaitable, frame))
        awaitable = inner
