"""Where a calling thread waits for the loop, doing meanwhile what only that thread may do."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias, TypeVar

from .._engine.engine import Engine
from .._engine.worker import Worker
from .._executors.thread_team import serving
from .._values.errors import PoolCancelledError, PoolDeadlockError
from ._background import background, halt

R = TypeVar("R")
Work: TypeAlias = Callable[[], Coroutine[Any, Any, R]]

# Not every platform lets Ctrl-C into an endless wait.
_WAKE_FOR_SIGNALS = 0.2


class _Visit:
    """One coroutine, run on the loop for a thread that waits at `desk`."""

    task: asyncio.Task[Any] | None = None
    is_over = False

    def __init__(self, desk: Desk, work: Work[Any], worker: Worker | None) -> None:
        self.desk = desk
        self._work = work
        self._worker = worker

    def start(self) -> None:
        self.task = task = asyncio.Task(self._run())
        task.add_done_callback(self._end)
        _visits[task] = self
        if self._worker is not None and self._worker.engine.loop is task.get_loop():
            # The waiting thread runs a task of a pool, whose deadlock watch should see this wait.
            self._worker.engine.crew.workers[task] = self._worker

    async def _run(self) -> Any:
        return await self._work()

    def cancel(self) -> None:
        """For a caller that has left, whether or not it got as far as `start`."""
        if self.task is None:
            self.desk.post(self._mark_over)
        else:
            self.task.add_done_callback(lambda task: task.cancelled() or task.exception())
            self.task.cancel()

    def _end(self, task: asyncio.Task[Any]) -> None:
        del _visits[task]
        if self._worker is not None:
            self._worker.engine.crew.workers.pop(task, None)
        self.desk.post(self._mark_over)

    def _mark_over(self) -> None:
        self.is_over = True

    def outcome(self) -> Any:
        task, self.task = self.task, None
        assert task is not None
        try:
            return task.result()
        except asyncio.CancelledError as cancel:
            raise PoolCancelledError() from cancel
        finally:
            del task


_visits: dict[asyncio.Task[Any] | None, _Visit] = {}


def current_desk() -> Desk:
    """On the loop, while a call is being opened: the desk of the thread that made it."""
    return _visits[asyncio.current_task()].desk


class Desk:
    """Serves one call. `engines` are those of the pools that Ctrl-C during the call cancels."""

    def __init__(self, *engines: Engine) -> None:
        self.engines = list(engines)
        self._chores: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self.post = self._chores.put
        self.is_leaving = False  # the thread was interrupted, and does only its clean-up

    @property
    def has_chores(self) -> bool:
        return not self._chores.empty()

    def wait(self, work: Work[R], *, watched: bool = True) -> R:
        """Run `work()` on the loop. If this thread is interrupted, cancel it first."""
        if background.is_this_thread:
            raise PoolDeadlockError(
                "this call would block the loop that it waits for, which runs hooks, policies and "
                "async functions: add() the task without waiting, or wait in a plain task"
            )
        # A chore may wait in its turn, and the engine knows of one wait for each task.
        worker, serving.worker = serving.worker, None
        visit = _Visit(self, work, worker if watched else None)
        loop = background.loop
        try:
            loop.call_soon_threadsafe(visit.start)
            self._serve(visit)
        except BaseException as error:
            self.is_leaving = True
            loop.call_soon_threadsafe(visit.cancel)
            self.heed(error)
            self._serve(visit)
            raise
        finally:
            serving.worker = worker
        return visit.outcome()  # type: ignore[no-any-return]

    def heed(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt) and self.engines:
            Desk().wait(partial(halt, self.engines, "interrupted"))

    def catch_up(self) -> None:
        """Do the chores that are waiting."""
        while self.has_chores:
            self._chores.get()()

    def _serve(self, visit: _Visit) -> None:
        while not visit.is_over:
            try:
                chore = self._chores.get(timeout=_WAKE_FOR_SIGNALS)
            except Empty:
                continue
            chore()


def on_loop(engine: Engine, fn: Callable[[], R]) -> R:
    """Call `fn`, which returns at once, on the loop."""
    if background.is_this_thread:
        background.catch_up()
        return fn()
    replies: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def call() -> None:
        try:
            replies.put((fn(), None))
        except BaseException as error:
            replies.put((None, error))

    try:
        background.loop.call_soon_threadsafe(call)
        value, error = replies.get()
    except KeyboardInterrupt as interrupt:
        Desk(engine).heed(interrupt)
        raise
    if error is not None:
        raise error
    return value  # type: ignore[no-any-return]
