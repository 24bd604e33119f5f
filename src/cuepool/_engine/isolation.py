"""Lets one asyncio.Task run job after job without any of them being able to tell.

A task per job costs more than all the rest of the engine. So a task is reused, but only while
it is as good as new. It is retired after a job that changed a context variable, kept a strong or
weak reference to it, cancelled it, named it, read its name, or put a callback or an attribute
on it. Where that cannot be seen (a task factory, another interpreter), nothing is reused.
"""

from __future__ import annotations

import asyncio
import gc
import sys
import weakref
from collections.abc import Callable, Coroutine
from contextvars import Context, copy_context
from typing import Any, TypeAlias

_Work: TypeAlias = Coroutine[Any, Any, None]

CAN_START_NOW = sys.version_info >= (3, 12)
_CAN_SEE_TRACES = sys.implementation.name == "cpython"
_NO_VARIABLES = Context()
_last_snapshot: Callable[[], Context | None] = weakref.ref(_NO_VARIABLES)

_UNKNOWN = -1
_fewest_references: dict[object, int] = {}  # by kind of baseline
_strong = sys.getrefcount if _CAN_SEE_TRACES else id
_weak = weakref.getweakrefcount
# A Context refers last to its immutable map of variables, which every `set` replaces. Comparing
# contexts with == would call the values' own __eq__, and miss a change to an equal value.
_referents = gc.get_referents


def snapshot() -> Context:
    """The current context variables. Equal snapshots in a row are one object, never entered."""
    global _last_snapshot
    context = copy_context()
    if not context:
        return _NO_VARIABLES
    last = _last_snapshot()
    if _CAN_SEE_TRACES and last and _referents(last)[-1] is _referents(context)[-1]:
        return last
    _last_snapshot = weakref.ref(context)
    return context


def can_reuse_tasks(loop: asyncio.AbstractEventLoop) -> bool:
    return _CAN_SEE_TRACES and loop.get_task_factory() is None


class Baseline:
    """Knows how many references, strong and weak together, a new task has on one loop."""

    __slots__ = ("_kind", "references")

    def __init__(self, kind: object, references: int = _UNKNOWN) -> None:
        self._kind = kind
        self.references = references

    def measure(self, tenancy: Tenancy) -> None:
        """Call this from a task that has run no job."""
        # Whoever holds `all_tasks()` right now adds references, and a job's could later take
        # their place. So only a count that repeats the fewest ever seen is believed.
        count = _strong(tenancy.task) + _weak(tenancy.task)
        fewest = _fewest_references.get(self._kind)
        if count == fewest:
            self.references = count
        else:
            _fewest_references[self._kind] = min(count, fewest or count)


_SPENT = Baseline(None, 0)  # no count matches it


class Baselines:
    """A task that takes its first step inside its constructor has other references until then."""

    __slots__ = ("in_constructor", "usual")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.usual = Baseline(type(loop))
        self.in_constructor = Baseline((type(loop), "in constructor"))

    @property
    def can_start_now(self) -> bool:
        """Only a task that starts in the usual way can measure the usual baseline."""
        return CAN_START_NOW and self.usual.references != _UNKNOWN


class Tenancy:
    """A task, and what it looked like before its first job."""

    __slots__ = ("_baseline", "_context", "_variables", "task")

    task: asyncio.Task[None]

    def start(
        self,
        work: _Work,
        loop: asyncio.AbstractEventLoop,
        baselines: Baselines,
        roster: dict[Any, Any],
        now: bool,
    ) -> None:
        """Make a reusable task, which is in `roster` before it runs. `now` takes its first step."""
        self._variables: object = None
        self._context = context = Context()
        self.task = task = _new_task(_WatchedTask)
        _set_tenancy(task, self)
        roster[task] = self
        if now:
            self._baseline = baselines.in_constructor
            _init_task(task, work, loop=loop, context=context, eager_start=True)
            if self._baseline is not _SPENT:
                self._baseline = baselines.usual
        else:
            self._baseline = baselines.usual
            _init_task(task, work, loop=loop, context=context)

    def start_single_use(
        self, work: _Work, loop: asyncio.AbstractEventLoop, origin: Context
    ) -> None:
        self.spend()
        self.task = origin.copy().run(loop.create_task, work)

    def move_in(self, origin: Context) -> None:
        """Take on a submitter's variables, before the first job."""
        if origin is not _NO_VARIABLES:
            for variable, value in origin.items():
                variable.set(value)
            self._variables = _referents(self._context)[-1]
        if self._baseline.references == _UNKNOWN:
            self._baseline.measure(self)

    def spend(self) -> None:
        """Let the task run no further job."""
        self._baseline = _SPENT

    def is_as_new(self) -> bool:
        if _strong(self.task) + _weak(self.task) != self._baseline.references:
            return False
        if self._context:
            return _referents(self._context)[-1] is self._variables
        return True

    def cancelled_from_outside(self) -> None:
        """Someone has called `cancel` on the task, perhaps in a signal handler."""
        raise NotImplementedError


class _WatchedTask(asyncio.Task[None]):
    __slots__ = ("_tenancy",)

    _tenancy: Tenancy

    def cancel(self, msg: Any = None) -> bool:
        self._tenancy.spend()
        if not self.done():
            self._tenancy.cancelled_from_outside()
        return super().cancel(msg)

    def get_name(self) -> str:
        self._tenancy.spend()
        return super().get_name()

    def set_name(self, value: object) -> None:
        self._tenancy.spend()
        super().set_name(value)

    def add_done_callback(self, fn: Callable[[Any], object], **options: Any) -> None:
        self._tenancy.spend()
        super().add_done_callback(fn, **options)

    if sys.version_info >= (3, 12):

        def get_context(self) -> Context:
            self._tenancy.spend()
            return super().get_context()

    def __setattr__(self, name: str, value: object) -> None:
        self._tenancy.spend()
        super().__setattr__(name, value)


_new_task: Any = _WatchedTask.__new__
_init_task: Any = _WatchedTask.__init__
_set_tenancy = vars(_WatchedTask)["_tenancy"].__set__
