"""`wrap`: puts a pool on a function, whose signature stays as it is."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from .._driver.driver import Driver
from .._driver.holders import holders
from .._jobs.job import Job, JobOptions, Terms
from .._values import checks
from .._values.any_of import AnyOf
from .._values.callables import WithKeywords, asks_for, is_async, name_of
from .._values.checks import TaskKey
from .._values.errors import PoolValidationError
from .callers import CallerJobs, WrappedGroups, call_in_place, is_awaited_by_attempt
from .generators import wrap_generator
from .options import NO_KEY_OR_OPTIONS, Given, check_key_and_options
from .tasks import Runs

_FROM_ARGUMENTS = ("key", "cost", "priority")


class Wrapped:
    """A function and its options, as both fronts need them for each call."""

    def __init__(self, fn: Any, options: Given) -> None:
        self.fn = checks.function("fn", fn)
        if isinstance(fn, staticmethod | classmethod):
            raise PoolValidationError(f"write @{type(fn).__name__} above @pool.wrap, not below it")
        self._id = options.get("id")
        self._has_executor = options.get("executor", ...) not in (..., None)
        self._from_arguments = {
            name: _check_function(name, options[name])
            for name in _FROM_ARGUMENTS
            if options.get(name) is not None
        }
        self._wants_ctx = asks_for(fn, "ctx", 0)
        self.is_simple = not (self._wants_ctx or self._from_arguments or self._id is not None)
        self._ctx_at: int | None = None  # its place among the positional parameters
        if self._wants_ctx:
            parameters = inspect.signature(fn).parameters
            if parameters["ctx"].kind is inspect.Parameter.POSITIONAL_OR_KEYWORD:
                self._ctx_at = list(parameters).index("ctx")

    def refuse_executor(self, why: str) -> None:
        if self._has_executor:
            raise PoolValidationError(f"executor cannot be given for {name_of(self.fn)}: {why}")

    def key_and_options(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[TaskKey, JobOptions]:
        if not self._from_arguments and self._id is None:
            return NO_KEY_OR_OPTIONS
        given = {name: fn(*args, **kwargs) for name, fn in self._from_arguments.items()}
        return check_key_and_options({"id": self._id, **given})

    def bound(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, bool]:
        """What to call with `args`, and whether that then wants `ctx` by keyword."""
        fn = WithKeywords(self.fn, **kwargs) if kwargs else self.fn
        if not self._wants_ctx or "ctx" in kwargs:
            return fn, False
        if self._ctx_at is not None and len(args) > self._ctx_at:
            return wraps(self.fn)(partial(_with_ctx_at, self._ctx_at, fn)), True
        return fn, True

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], ctx: object) -> Any:
        fn, wants_ctx = self.bound(args, kwargs)
        return fn(*args, ctx=ctx) if wants_ctx else fn(*args)

    def dress(self, wrapper: Any) -> Any:
        """Give the wrapper the function's name and signature, less a `ctx` that the pool fills."""
        wraps(self.fn)(wrapper)
        if self._wants_ctx:
            signature = inspect.signature(self.fn)
            kept = [it for it in signature.parameters.values() if it.name != "ctx"]
            wrapper.__signature__ = signature.replace(parameters=kept)
            wrapper._fills_ctx = True
        return wrapper


def _check_function(option: str, fn: object) -> Callable[..., Any]:
    if option == "key" and type(fn) is AnyOf:
        return lambda *args, **kwargs: fn
    if not callable(fn):
        fix = f": {option}=lambda *args, **kwargs: ..."
        raise checks.wrong_type(option, "a function of the call's arguments", fn, fix)
    return checks.plain_function(option, fn)


def _with_ctx_at(place: int, fn: Callable[..., Any], /, *args: Any, ctx: object) -> Any:
    return fn(*args[:place], ctx, *args[place:])


def wrap(driver: Driver, terms: Terms, options: Given, fn: Any) -> Any:
    wrapped = Wrapped(fn, options)
    if inspect.isgeneratorfunction(fn):
        raise PoolValidationError(
            f"{name_of(fn)} is a plain generator, which cannot await a slot: "
            "make it an async one, or wrap it with a cuepool.blocking.Pool"
        )
    is_generator = inspect.isasyncgenfunction(fn)
    if is_generator or is_async(fn):
        wrapped.refuse_executor("a wrapped async function runs in its caller's own task")
    if is_generator:
        wrapper = wrap_generator(driver, terms, name_of(fn), wrapped.key_and_options, wrapped.call)
        return wrapped.dress(wrapper)
    if is_async(fn):
        return wrapped.dress(_in_place(wrapped, driver, terms._replace(runner=None)))
    # Above the test are `as_task`'s wrapper, and then whatever awaits it.
    return wrapped.dress(as_task(wrapped, driver, terms, lambda lender: is_awaited_by_attempt(1)))


def _in_place(wrapped: Wrapped, driver: Driver, terms: Terms) -> Callable[..., Any]:
    groups = WrappedGroups(partial(CallerJobs, driver), terms)

    def is_whole_task(lender: Job) -> bool:
        return is_awaited_by_attempt(2)  # above this are `call_in_place` and the wrapper

    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        fn, wants_ctx, key_and_options = wrapped.fn, False, NO_KEY_OR_OPTIONS
        if kwargs or not wrapped.is_simple:
            fn, wants_ctx = wrapped.bound(args, kwargs)
            key_and_options = wrapped.key_and_options(args, kwargs)
        return await call_in_place(groups, fn, args, wants_ctx, key_and_options, is_whole_task)

    return wrapper


def as_task(
    wrapped: Wrapped, driver: Driver, terms: Terms, is_whole_task: Callable[[Job], bool]
) -> Callable[..., Any]:
    """A plain function runs where the pool runs its tasks, and its caller awaits it.

    A task of the same pool that does nothing else lends it its slot.
    """
    runs = Runs(driver, terms)
    groups = WrappedGroups(partial(CallerJobs, driver), terms, is_on_executor=True)

    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        fn, wants_ctx = wrapped.bound(args, kwargs)
        key_and_options = wrapped.key_and_options(args, kwargs)
        held = holders.get(None) and driver.waits.current_jobs()
        if held and is_whole_task(held[-1]):
            return await call_in_place(
                groups, fn, args, wants_ctx, key_and_options, lambda lender: True
            )
        return await runs.result_of(fn, args, wants_ctx, key_and_options)

    return wrapper
