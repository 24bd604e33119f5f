"""Lets one asyncio.Task run job after job without any of them being able to tell.

A task for each job costs more than all the rest of the pool. So a task is reused, but only while
it is as good as new. It is retired after a job that changed a context variable, kept a strong or
weak reference to it, cancelled it, named it, read its name, or gave it a callback or an attribute.

Seeing that rests on reference counts and on the layout of a Context, so it is proved before it is
trusted. The first use runs tasks on a private loop, where no other code can see them: one gives
the count of an untouched task, and the others each leave one kind of trace, which must be noticed.
If that fails, on a Python newer than those tested, or with CUEPOOL_REUSE_TASKS=0, no task is ever
as good as new, and each job gets its own.
"""

from __future__ import annotations

import asyncio
import gc
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from typing import Any, Final

from .holders import Holdings, holders

_NEWEST_TESTED: Final = (3, 14)
_NEVER: Final = -1  # a count of references that no task has

_NO_VARIABLES = Context()
_last_snapshot: Callable[[], Context | None] = weakref.ref(_NO_VARIABLES)
_baseline: int | None = None  # the references to an untouched task, once that has been settled

_strong = getattr(sys, "getrefcount", id)
_weak = weakref.getweakrefcount
# A Context refers last to its immutable map of variables, which every `set` replaces. Comparing
# contexts with == would call the values' own __eq__, and miss a change to an equal value.
_referents = gc.get_referents


def snapshot() -> Context:
    """The current context variables. Equal snapshots in a row are one object, never entered."""
    global _last_snapshot
    context = copy_context()
    if not context or (len(context) == 1 and holders in context):
        return _NO_VARIABLES
    last = _last_snapshot()
    if last and baseline() != _NEVER and _referents(last)[-1] is _referents(context)[-1]:
        return last
    _last_snapshot = weakref.ref(context)
    return context


class ReusableTask:
    """A task, and what it looked like before its first job.

    Nothing else in cuepool may keep a reference to `task`, since that would count as a trace.
    """

    __slots__ = ("_context", "_references", "_variables", "on_cancel", "task")

    def __init__(
        self,
        work: Coroutine[Any, Any, None],
        loop: asyncio.AbstractEventLoop,
        on_cancel: Callable[[], None],
        references: int,
        name: str | None = None,
    ) -> None:
        self.on_cancel = on_cancel  # may be called in a signal handler
        self._references = references
        self._variables: object = None
        self._context = Context()
        self.task: asyncio.Task[None] = _WatchedTask(
            work, loop=loop, context=self._context, name=name
        )
        object.__setattr__(self.task, "_owner", self)

    def adopt(self, origin: Context, holdings: Holdings) -> None:
        """From inside the task, before its first job: take on a submitter's variables."""
        for variable, value in origin.items():
            variable.set(value)
        holders.set([(id(self.task), holdings)])
        if self._references != _NEVER:
            self._variables = _referents(self._context)[-1]

    def is_as_new(self) -> bool:
        if _strong(self.task) + _weak(self.task) != self._references:
            return False
        return len(self._context) == 1 or _referents(self._context)[-1] is self._variables

    def spend(self) -> None:
        """Let the task run no further job."""
        self._references = _NEVER

    def release(self) -> None:
        """Part from a task that is ending, as the two refer to each other."""
        self.spend()
        del self.task, self.on_cancel


class _WatchedTask(asyncio.Task[None]):
    __slots__ = ("_owner",)

    _owner: ReusableTask

    def cancel(self, msg: Any = None) -> bool:
        self._owner.spend()
        if hasattr(self._owner, "task"):
            self._owner.on_cancel()
        return super().cancel(msg)

    def get_name(self) -> str:
        self._owner.spend()
        return super().get_name()

    def set_name(self, value: object) -> None:
        self._owner.spend()
        super().set_name(value)

    def add_done_callback(self, fn: Callable[[Any], object], **options: Any) -> None:
        self._owner.spend()
        super().add_done_callback(fn, **options)

    if sys.version_info >= (3, 12):

        def get_context(self) -> Context:
            self._owner.spend()
            return super().get_context()

    def __setattr__(self, name: str, value: object) -> None:
        if hasattr(self, "_owner"):  # a Task that is written in Python sets its own fields
            self._owner.spend()
        super().__setattr__(name, value)


def baseline() -> int:
    """The `references` to give a `ReusableTask`."""
    global _baseline
    if _baseline is None:
        is_tested = sys.implementation.name == "cpython" and sys.version_info[:2] <= _NEWEST_TESTED
        found = [_NEVER]
        if is_tested and os.environ.get("CUEPOOL_REUSE_TASKS") != "0":
            # A thread has one current task, and this one may be taken.
            thread = threading.Thread(target=_self_test, args=(found,), name="cuepool-self-test")
            with suppress(RuntimeError):  # no thread to be had
                thread.start()
                thread.join()
        _baseline = found[-1]
    return _baseline


class _PrivateLoop:
    """As much of an event loop as a task needs. No real one holds fewer references to a task."""

    def __init__(self) -> None:
        self.ready: deque[tuple[Context, Callable[..., object], tuple[object, ...]]] = deque()

    def call_soon(self, callback: Callable[..., object], *args: object, context: Context) -> None:
        self.ready.append((context, callback, args))

    def get_debug(self) -> bool:
        return False


def _self_test(found: list[int]) -> None:
    """Append the baseline to `found`, if it tells every trace from none."""
    loop: Any = _PrivateLoop()
    variable = ContextVar[object]("variable")
    origin, kept = Context(), list[object]()
    origin.run(variable.set, [])

    def passes(job: Callable[[Any], object], references: int, origin: Context = origin) -> bool:
        async def work() -> None:
            holder.adopt(origin, Holdings({}, {}))
            if isinstance(pause := job(holder.task), Awaitable):
                await pause
            verdicts.append(holder.is_as_new())

        verdicts: list[bool] = []
        holder = ReusableTask(work(), loop, lambda: None, references, "self-test")
        while loop.ready:
            context, callback, args = loop.ready.popleft()
            context.run(callback, *args)
        holder.release()
        return verdicts[0]

    def await_a_future(task: object) -> asyncio.Future[None]:
        future = asyncio.Future[None](loop=loop)
        loop.call_soon(future.set_result, None, context=Context())
        return future

    harmless: list[Callable[[Any], object]] = [id, lambda task: asyncio.sleep(0), await_a_future]
    traces: list[Callable[[Any], object]] = [
        kept.append,
        lambda task: kept.append(weakref.ref(task, id)),
        lambda task: kept.append(weakref.ref(task)),
        lambda task: variable.set([]),
        lambda task: task.cancel(),
        lambda task: task.get_name(),
        lambda task: task.set_name("named"),
        lambda task: task.add_done_callback(id),
        lambda task: setattr(task, "attribute", None),
    ]
    running = asyncio._get_running_loop()  # where threads are green, they share this
    asyncio._set_running_loop(loop)
    try:
        with suppress(Exception):
            count = next(count for count in range(1, 16) if passes(id, count))
            if all(
                passes(job, count, variables) == (job in harmless)
                for job in harmless + traces
                for variables in (origin, _NO_VARIABLES)
            ):
                found.append(count)
    finally:
        asyncio._set_running_loop(running)
