"""`wrap` and `slot`: a task on the loop keeps the job, and the caller's thread runs its code."""

from __future__ import annotations

import inspect
import weakref
from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Generator
from functools import partial
from math import inf
from threading import get_ident
from time import perf_counter
from types import MethodType
from typing import Any, cast

from .._driver.attempt import Attempt
from .._driver.driver import Driver
from .._executors.thread_pool import serving
from .._fronts import callers
from .._fronts.callers import CallerJobs, WrappedGroups, call_in_place
from .._fronts.generators import ABANDONED, EXHAUSTED, GeneratorSlot
from .._fronts.options import Given
from .._fronts.wrapping import Wrapped, as_task
from .._jobs.job import Job, Terms
from .._values.callables import is_async, name_of
from .._values.context import TaskContext
from .._values.errors import PoolError, PoolValidationError
from .._values.signal import AbortSignal
from . import _holding
from ._mailbox import INTERRUPTED, Mailbox, current_mailbox, logger
from ._portal import portal


def wrap(driver: Driver, terms: Terms, options: Given, fn: Any) -> Any:
    wrapped = Wrapped(fn, options)
    if is_async(fn) or inspect.isasyncgenfunction(fn):
        raise PoolValidationError(
            f"{name_of(fn)} is async, and a blocking pool cannot run it in its caller's own task: "
            "wrap it with a cuepool.Pool, or call it through pool.run"
        )
    if inspect.isgeneratorfunction(fn):
        wrapped.refuse_executor("a wrapped generator runs on its caller's thread")
        return wrapped.dress(_generator(wrapped, driver, terms))
    if options.get("executor", ...) is not ...:
        return wrapped.dress(_on_executor(wrapped, driver, terms))
    return wrapped.dress(_in_place(wrapped, driver, terms._replace(runner=_CallersThread())))


def _is_call_of(wrapper: Callable[..., Any], job: Job) -> bool:
    fn = job.fn
    while isinstance(fn, partial | MethodType):
        fn = fn.func if isinstance(fn, partial) else fn.__func__
    return fn is wrapper


def _on_executor(wrapped: Wrapped, driver: Driver, terms: Terms) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return Mailbox(driver).run(partial(task, *args, **kwargs))

    task = as_task(wrapped, driver, terms, partial(_is_call_of, wrapper))
    return wrapper


def _in_place(wrapped: Wrapped, driver: Driver, terms: Terms) -> Callable[..., Any]:
    groups = WrappedGroups(partial(CallerJobs, driver), terms)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        fn, wants_ctx = wrapped.bound(args, kwargs)
        key_and_options = wrapped.key_and_options(args, kwargs)
        attempts = partial(
            call_in_place, groups, fn, args, wants_ctx, key_and_options, is_whole_task
        )
        return Mailbox(driver).run(attempts)

    is_whole_task = partial(_is_call_of, wrapper)
    return wrapper


def _generator(wrapped: Wrapped, driver: Driver, terms: Terms) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        key_and_options = wrapped.key_and_options(args, kwargs)
        call = _GeneratorCall(partial(wrapped.call, args, kwargs), terms.timeout is not None)
        call.on_loop = GeneratorSlot(
            driver, terms, key_and_options, name_of(wrapped.fn), call.fetch_first
        )
        with Slot(driver, lambda: call.on_loop) as ctx:
            return (yield from call.items(ctx.signal))

    return wrapper


class _GeneratorCall:
    """One call of a wrapped generator function. Only its first item waits for the loop."""

    on_loop: GeneratorSlot
    _generator: Generator[Any, Any, Any]

    def __init__(
        self, start: Callable[[TaskContext], Generator[Any, Any, Any]], has_timeout: bool
    ) -> None:
        self._start = start
        self._has_timeout = has_timeout
        self._first: list[Any] = []
        self._returned: Any = None
        self._reader = get_ident()  # the thread that read it last

    async def fetch_first(self, ctx: TaskContext) -> None:
        def fetch() -> None:
            self._generator = self._start(ctx)
            self._first.append(self._item(self._generator.__next__, ctx.signal))

        await _on_callers_thread(cast(Attempt, self.on_loop.job.current_attempt), fetch)

    def items(self, signal: AbortSignal) -> Generator[Any, Any, Any]:
        generator, item = self._generator, self._first.pop()
        serving.on_failure(self._abandon)
        try:
            while item is not EXHAUSTED:
                try:
                    step = partial(generator.send, (yield item))
                except GeneratorExit:
                    generator.close()
                    raise
                except BaseException as error:
                    step = partial(generator.throw, error)
                else:
                    self._stop_if_aborted(signal)
                self._reader = get_ident()
                try:
                    if self._has_timeout:
                        portal.send(partial(self.on_loop.begin_wait, interrupts_task=False))
                    item = self._item(step, signal)
                finally:
                    del step  # an error refers to this frame
                    if self._has_timeout:
                        portal.send(self.on_loop.end_wait)
            return self._returned
        finally:
            self._reader = 0
            serving.forget(self._abandon)

    def _item(self, step: Callable[[], Any], signal: AbortSignal) -> Any:
        try:
            item = step()
        except StopIteration as stop:
            self._returned = stop.value
            return EXHAUSTED
        finally:
            del step
        self._stop_if_aborted(signal)
        return item

    def _stop_if_aborted(self, signal: AbortSignal) -> None:
        if signal.aborted:
            self._generator.close()
            signal.raise_if_aborted()

    def _abandon(self) -> None:
        """The task that opened it has failed, with an error that may keep it alive for long."""
        if self._reader == get_ident():
            self.on_loop.signal.abort(ABANDONED)
            try:
                self._generator.close()
            except Exception:
                logger.exception("a wrapped generator raised while it was being closed")
            portal.send(partial(_end_block, self.on_loop, CancelledError()))


async def _on_callers_thread(attempt: Attempt, fn: Callable[[], Any]) -> Any:
    """Hand an attempt's code back to the thread which is waiting for its job."""
    job, began, ended = attempt.job, perf_counter(), inf

    def call() -> Any:
        nonlocal ended
        try:
            _holding.add(job)
            return fn()
        finally:
            ended = perf_counter()
            _holding.discard(job)

    attempt.ran_for = lambda: ended - began
    try:
        return await current_mailbox().ask(call)
    finally:
        attempt.ran_for = None


class _CallersThread:
    """The runner of a wrapped function."""

    def takes(self, fn: Callable[..., Any]) -> bool:
        return True

    def run(
        self, attempt: Attempt, fn: Callable[..., Any], args: tuple[Any, ...], ctx: Any
    ) -> Awaitable[Any]:
        attempt.begin()
        call = partial(fn, *args) if ctx is None else partial(fn, *args, ctx=ctx)
        return _on_callers_thread(attempt, call)

    def close(self) -> list[Any]:
        """It has no thread of its own."""
        return []


class Slot:
    """What `Pool.slot` returns: `with` holds a slot for the length of its block."""

    def __init__(self, driver: Driver, on_loop: Callable[[], callers.Slot]) -> None:
        self._driver = driver
        self._on_loop = on_loop
        self._held: _HeldSlot | None = None

    def __enter__(self) -> TaskContext:
        if self._held is not None and not self._held.is_over:
            raise PoolError(callers.IN_USE)
        held = _HeldSlot(self._on_loop(), self)
        try:
            self._held = held
            ctx = Mailbox(self._driver).run(held.begin)
            _holding.add(held.job)
            return ctx
        except BaseException:
            held.drop()
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        held, driver = self._held, self._driver
        assert held is not None
        try:
            if isinstance(error, KeyboardInterrupt):
                held.drop()
                Mailbox(driver).abandon(INTERRUPTED)
            elif isinstance(error, GeneratorExit):
                # This may be the collector, which runs anywhere and must not wait.
                held.is_over = True
                portal.send(partial(held.end, None))
            else:
                _holding.discard(held.job)
                Mailbox(driver).call(partial(held.end, error, raises_verdict=True))
        except BaseException:
            held.drop()
            raise


class _HeldSlot:
    """The loop's side of one block.

    Ctrl-C can keep `__exit__` from running at all, so a held slot also ends with its owner.
    """

    job: Job  # once it has begun

    def __init__(self, slot: callers.Slot, owner: Slot) -> None:
        self.is_over = False
        self._slot = slot
        self._owner: weakref.ref[Slot] | None = weakref.ref(owner, self.drop)

    def drop(self, _owner: object = None) -> None:
        """From any thread, and at any stage: end it as cancelled."""
        self.is_over = True
        portal.send(partial(self.end, CancelledError()))

    async def begin(self) -> TaskContext:
        ctx = await self._slot.__aenter__()
        self.job = self._slot.job
        _held_slots[self._slot] = self
        if self.is_over:
            self.end(CancelledError())
        return ctx

    def end(self, error: BaseException | None, *, raises_verdict: bool = False) -> None:
        self.is_over, self._owner = True, None
        _end_block(self._slot, error, raises_verdict=raises_verdict)


def _end_block(
    slot: callers.Slot, error: BaseException | None, *, raises_verdict: bool = False
) -> None:
    # After a fork, the attempt is the parent's.
    if _held_slots.pop(slot, None) and slot.job.current_attempt is not None:
        slot.end(error, raises_verdict=raises_verdict)


_held_slots: dict[callers.Slot, _HeldSlot] = {}  # those that hold a slot
