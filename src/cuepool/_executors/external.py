"""Attempts on a `concurrent.futures.Executor`, which stays the caller's to shut down.

No executor says when a call starts, so the call itself does.
"""

from __future__ import annotations

import asyncio
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from operator import methodcaller
from typing import Any

from .._driver.attempt import Attempt
from .._values.errors import PoolCancelledError
from .futures import QueuedCall, seconds_held
from .per_worker import Census, census, close_dropped_values
from .remote import Reply, accept, call_to_the_end, perform, portable_context
from .thread_pool import serving

# How long a thread waits for the loop to admit its call. The loop may be waiting for that very
# thread, in the executor's `shutdown`.
_ADMISSION_TIMEOUT = 0.25
_POLL = 0.25

# By name, since importing a module of these starts its machinery.
_THREADS = "concurrent.futures.thread.ThreadPoolExecutor"
_PROCESSES = "concurrent.futures.process.ProcessPoolExecutor"
_LOKY = "loky.process_executor.ProcessPoolExecutor"


class ExternalRunner:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        kinds = {f"{kind.__module__}.{kind.__name__}" for kind in type(executor).__mro__}
        # The futures of some others, Dask's among them, say "cancelled" while the call runs on.
        self._can_withdraw = not kinds.isdisjoint({_THREADS, _PROCESSES})
        self._is_local = not kinds.isdisjoint({_PROCESSES, _LOKY})

    def takes(self, fn: Callable[..., Any]) -> bool:
        return True

    async def run(
        self, attempt: Attempt, fn: Callable[..., Any], args: tuple[Any, ...], ctx: Any
    ) -> Any:
        while True:
            queued = QueuedCall(attempt)
            call = _Invocation(attempt, queued, (fn, args, ctx), self._is_local)
            try:
                reply = await queued.result(
                    self._executor.submit(call),
                    withdraw=methodcaller("cancel") if self._can_withdraw else None,
                    on_start=call.admit,
                )
            finally:
                call.is_over = True
            if reply is not None:
                return accept(reply, ctx)
            if attempt.interruption is not None:
                raise PoolCancelledError("the call had not started")
            await asyncio.sleep(seconds_held(attempt))

    def close(self) -> list[Future[None]]:
        """Nothing here is the pool's."""
        return []


class _Invocation:
    """Runs in its submitter's context, unless the executor pickles it."""

    def __init__(
        self, attempt: Attempt, queued: QueuedCall, call: tuple[Any, Any, Any], is_local: bool
    ) -> None:
        self.is_over = False
        self._attempt = attempt
        self._queued = queued
        self._call = call
        self._is_local = is_local  # if it is pickled, it is for a process on this machine
        self._context = copy_context()
        self._may_run: Future[bool] | None = None  # what its thread waits for
        # It also keeps Dask's executor from merging calls that pickle alike.
        self._token = os.urandom(16)

    def admit(self) -> None:
        """On the loop: begin the attempt, or send a waiting thread on to other work."""
        may_run = self._may_run
        if may_run is None or may_run.cancelled():
            self._queued.begin()
        elif may_run.done():
            return
        elif not may_run.set_running_or_notify_cancel():
            self._queued.begin()  # the thread has just gone on without waiting
        else:
            is_admitted = False
            try:
                if self._attempt.interruption is None and not seconds_held(self._attempt):
                    self._queued.begin()
                    self._context = copy_context()  # a hook may have set variables
                    is_admitted = True
            finally:
                may_run.set_result(is_admitted)

    def _ask_to_run(self) -> bool:
        queued = self._queued
        if asyncio._get_running_loop() is self._attempt.driver.clock.loop:
            queued.begin()  # the executor runs its calls inside `submit`
        elif queued.is_watched:
            may_run = self._may_run = Future()
            queued.report_start()
            with suppress(TimeoutError):
                return may_run.result(_ADMISSION_TIMEOUT)
            return may_run.cancel() or may_run.result()
        elif queued.start_matters:
            queued.report_start()
        return True

    def __call__(self) -> Reply | None:
        if not self._ask_to_run():
            return None
        close_dropped_values()
        serving.attempt = self._attempt
        try:
            return self._context.run(call_to_the_end, *self._call), None, None, []
        except BaseException:
            self._context.run(serving.note_failure)
            raise
        finally:
            serving.attempt = None

    def __reduce__(self) -> tuple[Any, ...]:
        fn, args, ctx = self._call
        address = None
        if self._queued.start_matters:
            if self._is_local:
                with suppress(OSError, RuntimeError):
                    address = self._listen()
            if address is None:
                self._queued.report_start()  # this is the last that can be seen of it
        return partial, (_start, address, self._token, fn, args, portable_context(ctx), census())

    def _listen(self) -> Any:
        """Wait for the worker's datagram. Few do at once: calls are pickled just ahead of need."""

        def listen() -> None:
            with listener:
                while not self.is_over:
                    with suppress(TimeoutError):
                        if listener.recv(len(self._token)) == self._token:
                            self._queued.report_start()
                            return

        listener = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            listener.settimeout(_POLL)
            listener.bind(("127.0.0.1", 0))
            address = listener.getsockname()
            threading.Thread(target=listen, name="cuepool-listener", daemon=True).start()
        except BaseException:
            listener.close()
            raise
        return address


def _start(
    address: Any, token: bytes, fn: Any, args: Any, ctx: Any, callers: Census | None
) -> Reply:
    close_dropped_values(callers)
    if address is not None:
        with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            sender.sendto(token, address)
    return perform(fn, args, ctx)
