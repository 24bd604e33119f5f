"""The threads of one pool on one loop.

Waking a thread costs more than a short call, so at most one is on its way at any time, in either
direction. A thread that takes a call and leaves others behind wakes the next. Short calls are
then run in one go by whichever thread is awake, and calls that block each get a thread.

There is no limit here: the scheduler sends no more calls than may run at once.
"""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context
from functools import partial
from math import inf
from time import perf_counter
from typing import Any

from .._driver.attempt import Attempt
from .._values.callables import is_awaitable
from .._values.errors import without_first_frame
from .._values.forks import on_fork
from .._values.signal import call_from_anywhere
from . import exiting
from .per_worker import close_dropped_values, close_values, on_first_value

_IDLE_TIMEOUT = 2.0  # seconds for which a thread waits for more work


class _Serving(threading.local):
    attempt: Attempt | None = None

    def __init__(self) -> None:
        self._owner = 0, 0  # the job and the attempt that these are for
        self._clean_ups: dict[Callable[[], None], None] = {}

    def on_failure(self, clean_up: Callable[[], None]) -> None:
        """If this thread is running an attempt, and that raises, call `clean_up` here."""
        if self.attempt is not None:
            self._drop_those_of_past_attempts(self.attempt)
            self._clean_ups[clean_up] = None

    def forget(self, clean_up: Callable[[], None]) -> None:
        self._clean_ups.pop(clean_up, None)

    def note_failure(self) -> None:
        if self._clean_ups and self.attempt is not None:
            self._drop_those_of_past_attempts(self.attempt)
            while self._clean_ups:
                self._clean_ups.popitem()[0]()

    def _drop_those_of_past_attempts(self, attempt: Attempt) -> None:
        if self._owner != (owner := (attempt.job.serial, attempt.job.attempt)):
            self._owner, self._clean_ups = owner, {}


# Whose attempt this thread is running, so that its blocking waits can be watched for deadlock.
serving = _Serving()


class ThreadCall:
    __slots__ = (
        "args",
        "attempt",
        "began",
        "context",
        "ended",
        "failed",
        "fn",
        "outcome",
        "waiter",
    )

    fn: Callable[..., Any]
    args: tuple[Any, ...]
    context: Context
    attempt: Attempt
    waiter: asyncio.Future[None] | None  # None once the loop has the outcome
    failed: bool
    outcome: Any
    began: float | None  # it is timed only if it has a timeout
    ended: float

    def ran_for(self) -> float:
        assert self.began is not None
        if self.ended == inf or (not self.failed and is_awaitable(self.outcome)):
            return inf  # an awaitable is the rest of the call
        return self.ended - self.began


class ThreadPool:
    def __init__(self, loop: asyncio.AbstractEventLoop, stay: Callable[[], bool]) -> None:
        self.loop = loop
        self._stay = stay  # whether idle threads are to
        self.reset()
        _pools.add(self)

    def reset(self) -> None:
        self._calls: deque[ThreadCall] = deque()
        self._ended: deque[ThreadCall] = deque()
        self._out = 0  # calls whose outcome the loop does not have yet
        self._thread_is_coming = self._loop_is_coming = self._closed = False
        self._lock = threading.Lock()  # for falling asleep and waking up, not for each call
        self._threads: set[threading.Thread] = set()
        self._asleep: dict[threading.Lock, None] = {}  # the latest is woken first
        # The ends of those that have `per_worker` values to close.
        self._closing: dict[threading.Thread, Future[None]] = {}

    def submit(self, call: ThreadCall) -> None:
        self._out += 1
        self._calls.append(call)
        if not self._thread_is_coming:
            self._wake_thread()

    def close(self) -> list[Future[None]]:
        with self._lock:
            self._closed = True
            while self._asleep:
                self._asleep.popitem()[0].release()
            # A thread that is in a call may never come back.
            return [] if self._out else list(self._closing.copy().values())

    def join(self) -> None:
        """Wait for its calls, and for its threads to end."""
        self.close()
        while threads := [
            it for it in (*self._threads.copy(), *self._closing.copy()) if it.is_alive()
        ]:
            threads[0].join()

    def _wake_thread(self) -> None:
        with self._lock:
            if self._thread_is_coming or not self._calls:
                return
            if self._asleep:
                self._thread_is_coming = True
                self._asleep.popitem()[0].release()
                return
            if len(self._threads) >= self._out:
                return  # one is between two calls, and looks for more before it sleeps
            self._thread_is_coming = True
            thread = threading.Thread(target=self._serve, name="cuepool-worker", daemon=True)
            self._threads.add(thread)
        try:
            thread.start()
        except RuntimeError as error:
            self._fail_queued(thread, error)

    def _fail_queued(self, thread: threading.Thread, error: RuntimeError) -> None:
        """The system has no more threads to give, so the calls that need one fail."""
        self._threads.discard(thread)
        self._thread_is_coming = False
        while (call := self._take()) is not None:
            call.failed, call.outcome = True, RuntimeError(*error.args)
            self._complete(call)

    def _take(self) -> ThreadCall | None:
        try:
            return self._calls.popleft()
        except IndexError:
            return None

    def _serve(self) -> None:
        wakeup = threading.Lock()
        wakeup.acquire()
        self._thread_is_coming = False
        thread, ended = threading.current_thread(), Future[None]()
        on_first_value(partial(self._closing.__setitem__, thread, ended))
        try:
            self._run_calls(wakeup)
            close_values()
        finally:
            self._closing.pop(thread, None)
            ended.set_result(None)

    def _run_calls(self, wakeup: threading.Lock) -> None:
        while True:
            while (call := self._take()) is not None:
                if self._calls and not self._thread_is_coming:
                    self._wake_thread()
                close_dropped_values()
                serving.attempt = call.attempt
                try:
                    call.outcome = call.context.run(call.fn, *call.args)
                    call.failed = False
                except BaseException as error:
                    call.failed, call.outcome = True, without_first_frame(error)
                    call.context.run(serving.note_failure)
                if call.began is not None:
                    call.ended = perf_counter()
                self._complete(call)
            serving.attempt = None
            if not self._sleep(wakeup):
                return

    def _sleep(self, wakeup: threading.Lock) -> bool:
        """Wait for more calls. False if the thread is to end."""
        with self._lock:
            if self._calls:
                return True
            if self._closed:
                self._threads.discard(threading.current_thread())
                return False
            self._asleep[wakeup] = None
        while not wakeup.acquire(timeout=_IDLE_TIMEOUT):
            close_dropped_values()
            with self._lock:
                if wakeup in self._asleep and not self._stay():
                    del self._asleep[wakeup]
                    self._threads.discard(threading.current_thread())
                    return False
        self._thread_is_coming = False
        return True

    def _complete(self, call: ThreadCall) -> None:
        self._ended.append(call)
        if not self._loop_is_coming:
            self._loop_is_coming = True
            call_from_anywhere(self.loop, self._deliver)

    def _deliver(self) -> None:
        self._loop_is_coming = False
        ended = self._ended
        while ended:
            call = ended.popleft()
            self._out -= 1
            waiter, call.waiter = call.waiter, None
            if waiter is not None and not waiter.done():
                waiter.set_result(None)


def _finish_calls() -> None:
    """The threads are daemons only so that Ctrl-C need not wait. A running loop sees to its own."""
    if not exiting.was_interrupted():
        for pool in list(_pools):
            if not pool.loop.is_running():
                pool.join()


def _forget_threads() -> None:
    """The child of a fork has none of them, even if it goes on with its parent's loop."""
    serving.attempt = None
    for pool in _pools:
        pool.reset()


_pools: weakref.WeakSet[ThreadPool] = weakref.WeakSet()
exiting.at_exit(_finish_calls)
on_fork(after_in_child=_forget_threads)
