"""The pool's methods that take one task."""

from __future__ import annotations

from asyncio import _get_running_loop
from collections.abc import Awaitable, Callable, Coroutine
from types import EllipsisType
from typing import Any, TypeVar, Unpack, overload

from .._values import checks
from .._values.checks import Cost, Duration, TaskKey
from .._values.context import TaskContext
from .._values.signal import AbortSignal
from .handle import TaskHandle
from .options import Inheriting
from .running import run_task
from .signatures import (
    Args,
    ExecutorOption,
    RetryOption,
    TaskFunction,
    TaskOptions,
    UnaryTaskFunction,
)
from .tasks import Labels, Tasks

T = TypeVar("T")
R = TypeVar("R")

_NORMAL = 0  # the default priority


class TaskMethods(Inheriting):
    _tasks: Tasks  # added with no options
    _last_options: tuple[Any, Any, Any, Any, Tasks]  # those of the last `add` that had any

    @overload
    def add(
        self, fn: Callable[[*Args], Awaitable[R]], *args: *Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[R]: ...
    @overload
    def add(
        self,
        fn: Callable[[*Args, TaskContext], Awaitable[R]],
        *args: *Args,
        **options: Unpack[TaskOptions],
    ) -> TaskHandle[R]: ...
    @overload
    def add(
        self, fn: UnaryTaskFunction[T, Awaitable[R]], arg: T, /, **options: Unpack[TaskOptions]
    ) -> TaskHandle[R]: ...
    @overload
    def add(
        self, fn: TaskFunction[*Args, Awaitable[R]], *args: *Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[R]: ...
    @overload
    def add(
        self, fn: Callable[[*Args], R], *args: *Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[R]: ...
    @overload
    def add(
        self, fn: Callable[[*Args, TaskContext], R], *args: *Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[R]: ...
    @overload
    def add(
        self, fn: UnaryTaskFunction[T, R], arg: T, /, **options: Unpack[TaskOptions]
    ) -> TaskHandle[R]: ...
    @overload
    def add(
        self, fn: TaskFunction[*Args, R], *args: *Args, **options: Unpack[TaskOptions]
    ) -> TaskHandle[R]: ...
    def add(  # type: ignore[misc]
        self,
        fn: Any,
        *args: Any,
        key: TaskKey = None,
        signal: AbortSignal | None = None,
        timeout: Duration | EllipsisType | None = ...,
        retry: RetryOption | EllipsisType = ...,
        id: str | None = None,
        cost: Cost | None = None,
        priority: int = 0,
        executor: ExecutorOption | EllipsisType = ...,
    ) -> TaskHandle[Any]:
        """Submit `fn(*args)` and return its handle. Nothing of `fn` runs inside this call."""
        if not callable(fn):
            checks.function("fn", fn)
        if timeout is retry is executor is ... and signal is None:
            tasks = self._tasks
        else:
            tasks = self._tasks_for(timeout, retry, executor, signal)
        labels = None
        if key is not None or id is not None or cost is not None or priority is not _NORMAL:
            labels = _check_labels(key, id, cost, priority)
        loop = _get_running_loop()
        if loop is not self._engine.loop or loop is None:
            self._engine.bind()
        handle: TaskHandle[Any] = TaskHandle()
        tasks.submit(fn, args, labels, handle)
        return handle

    @overload
    def run(
        self, fn: Callable[[*Args], Awaitable[R]], *args: *Args, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, R]: ...
    @overload
    def run(
        self,
        fn: Callable[[*Args, TaskContext], Awaitable[R]],
        *args: *Args,
        **options: Unpack[TaskOptions],
    ) -> Coroutine[Any, Any, R]: ...
    @overload
    def run(
        self, fn: UnaryTaskFunction[T, Awaitable[R]], arg: T, /, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, R]: ...
    @overload
    def run(
        self, fn: TaskFunction[*Args, Awaitable[R]], *args: *Args, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, R]: ...
    @overload
    def run(
        self, fn: Callable[[*Args], R], *args: *Args, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, R]: ...
    @overload
    def run(
        self, fn: Callable[[*Args, TaskContext], R], *args: *Args, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, R]: ...
    @overload
    def run(
        self, fn: UnaryTaskFunction[T, R], arg: T, /, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, R]: ...
    @overload
    def run(
        self, fn: TaskFunction[*Args, R], *args: *Args, **options: Unpack[TaskOptions]
    ) -> Coroutine[Any, Any, R]: ...
    def run(  # type: ignore[misc]
        self,
        fn: Any,
        *args: Any,
        key: TaskKey = None,
        signal: AbortSignal | None = None,
        timeout: Duration | EllipsisType | None = ...,
        retry: RetryOption | EllipsisType = ...,
        id: str | None = None,
        cost: Cost | None = None,
        priority: int = 0,
        executor: ExecutorOption | EllipsisType = ...,
    ) -> Coroutine[Any, Any, Any]:
        """Run `fn(*args)` and return its result. Cancelling the caller cancels the task."""
        if not callable(fn):
            checks.function("fn", fn)
        terms = self._terms_for(timeout, retry, executor, signal)
        labels = None
        if key is not None or id is not None or cost is not None or priority is not _NORMAL:
            labels = _check_labels(key, id, cost, priority)
        return run_task(self._engine, terms, fn, args, labels)

    def _tasks_for(self, timeout: Any, retry: Any, executor: Any, signal: Any) -> Tasks:
        last = self._last_options
        if timeout is last[0] and retry is last[1] and executor is last[2] and signal is last[3]:
            return last[4]
        tasks = Tasks(self._engine, self._terms_for(timeout, retry, executor, signal))
        self._last_options = (timeout, retry, executor, signal, tasks)
        return tasks


def _check_labels(key: Any, id: Any, cost: Any, priority: Any) -> Labels:
    if id is not None and not isinstance(id, str):
        raise checks.invalid("id", "a str", id)
    return (
        None if key is None else checks.key(key),
        id,
        None if cost is None else checks.cost(cost),
        0 if priority is _NORMAL else checks.integer("priority", priority),
    )
