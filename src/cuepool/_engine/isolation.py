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
_fewest_references: dict[type, tuple[int, int]] = {}  # by kind of loop
_references = sys.getrefcount if _CAN_SEE_TRACES else id
_weak_references = weakref.getweakrefcount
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
    """Knows how many strong and weak references a new task has on one loop."""

    __slots__ = ("strong", "weak")

    def __init__(self) -> None:
        self.strong = self.weak = _UNKNOWN

    def measure(self, tenancy: Tenancy) -> None:
        """Call this from a task that has run no job, and was not started by `start_now`."""
        # Whoever holds `all_tasks()` right now adds references, and a job's could later take
        # their place. So only counts that repeat the fewest ever seen are believed.
        counts = (_references(tenancy.task), _weak_references(tenancy.task))
        kind = type(tenancy.task.get_loop())
        fewest = _fewest_references.get(kind)
        if counts == fewest:
            self.strong, self.weak = counts
        else:
            _fewest_references[kind] = min(counts, fewest or counts)

    @property
    def can_start_now(self) -> bool:
        return CAN_START_NOW and self.strong != _UNKNOWN


_IN_CONSTRUCTOR = Baseline()
_IN_CONSTRUCTOR.strong = 0


class Tenancy:
    """A task, and what it looked like before its first job."""

    __slots__ = ("_baseline", "_context", "_variables", "origin", "spent", "task")

    task: asyncio.Task[None]
    origin: Context | None  # the snapshot that a single-use task was made in
    spent: bool

    def prepare_task(self, baseline: Baseline) -> asyncio.Task[None]:
        """Make a reusable task that `start` initialises, so that it is known before it runs."""
        self.origin = None
        self._variables: object = None
        self.spent = False
        self._baseline = baseline
        self._context = Context()
        task: asyncio.Task[None] = _new_task(_WatchedTask)
        _set_tenancy(task, self)
        self.task = task
        return task

    def start(self, work: _Work, loop: asyncio.AbstractEventLoop) -> None:
        _init_task(self.task, work, loop=loop, context=self._context)

    def start_now(self, work: _Work, loop: asyncio.AbstractEventLoop) -> None:
        """Take the first step here, and not in a callback."""
        # Inside its constructor a task has other references than usual, so none are believed.
        baseline, self._baseline = self._baseline, _IN_CONSTRUCTOR
        _init_task(self.task, work, loop=loop, context=self._context, eager_start=True)
        self._baseline = baseline

    def start_single_use(
        self, work: _Work, loop: asyncio.AbstractEventLoop, origin: Context
    ) -> None:
        self.origin = origin
        self.task = origin.copy().run(loop.create_task, work)

    def move_in(self, origin: Context) -> None:
        """Take on a submitter's variables, before the first job."""
        if origin:
            for variable, value in origin.items():
                variable.set(value)
            self._variables = _referents(self._context)[-1]
        if self._baseline.strong == _UNKNOWN:
            self._baseline.measure(self)

    def is_as_new(self) -> bool:
        return (
            not self.spent
            and _references(self.task) == self._baseline.strong
            and _weak_references(self.task) == self._baseline.weak
            and (
                not self._context
                if self._variables is None
                else _referents(self._context)[-1] is self._variables
            )
        )

    def cancelled_from_outside(self) -> None:
        """Someone has called `cancel` on the task, perhaps in a signal handler."""
        raise NotImplementedError


class _WatchedTask(asyncio.Task[None]):
    __slots__ = ("_tenancy",)

    _tenancy: Tenancy

    def cancel(self, msg: Any = None) -> bool:
        self._tenancy.spent = True
        if not self.done():
            self._tenancy.cancelled_from_outside()
        return super().cancel(msg)

    def get_name(self) -> str:
        self._tenancy.spent = True
        return super().get_name()

    def set_name(self, value: object) -> None:
        self._tenancy.spent = True
        super().set_name(value)

    def add_done_callback(self, fn: Callable[[Any], object], **options: Any) -> None:
        self._tenancy.spent = True
        super().add_done_callback(fn, **options)

    if sys.version_info >= (3, 12):

        def get_context(self) -> Context:
            self._tenancy.spent = True
            return super().get_context()

    def __setattr__(self, name: str, value: object) -> None:
        self._tenancy.spent = True
        super().__setattr__(name, value)


_new_task: Any = _WatchedTask.__new__
_init_task: Any = _WatchedTask.__init__
_set_tenancy = vars(_WatchedTask)["_tenancy"].__set__
