"""Where a calling thread waits for the loop, doing meanwhile what only that thread may do."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar, cast

from .._driver.control import cancel_everything
from .._driver.driver import DEFAULT_GRACE, Driver
from .._driver.holders import note_holder
from .._driver.submitter import Submitter
from .._driver.waits import wake
from .._driver.workers import Workers
from .._feed.call import Call
from .._jobs.job import Job
from .._values.errors import PoolCancelledError, PoolDeadlockError
from . import _holding
from ._portal import portal

R = TypeVar("R")

logger = logging.getLogger("cuepool")

INTERRUPTED = "interrupted"
_WAKE_FOR_SIGNALS = 0.2  # not every platform lets Ctrl-C into an endless wait
_SLACK = 0.25  # seconds beyond `grace`, after which a loop that has not answered is held up

# The mailbox of each task that is running a request.
_mailboxes: dict[asyncio.Task[Any] | None, Mailbox] = {}
# The jobs that were still running when Ctrl-C stopped waiting for them.
given_up: set[Job] = set()


class Reply(Generic[R]):
    """The outcome of a call on another thread. Unlike a `Future`, it has no lock."""

    __slots__ = ("_error", "_value", "is_ready")

    def __init__(self) -> None:
        self.is_ready: bool = False
        self._value: Any = None
        self._error: BaseException | None = None

    @classmethod
    def of(cls, value: R) -> Reply[R]:
        reply = cls()
        reply.fill(lambda: value)
        return reply

    def fill(self, fn: Callable[[], R], catching: type[BaseException] = BaseException) -> None:
        try:
            self._value = fn()
        except catching as error:
            self._error = error
        self.is_ready = True
        del fn  # the error refers to this frame

    def take(self) -> R:
        if self._error is None:
            return self._value  # type: ignore[no-any-return]
        try:
            raise self._error
        finally:
            self._error = None


class Mailbox:
    """Serves one blocking call, from its first request to the end of its clean-up.

    The loop posts messages for the thread to run: read the input, call an operator's function. An
    interrupt may lose one, or cut it short. The call is then abandoned, and that goes by the state
    kept here, never by which messages have run.
    """

    def __init__(self, *drivers: Driver, has_results_due: bool = False) -> None:
        self.drivers = list(drivers)  # those of the pools that Ctrl-C during the call cancels
        self.has_results_due = has_results_due  # a read that blocks this thread would delay them
        self.open_inputs: dict[Callable[[], None], None] = {}  # how to close each, on this thread
        self._messages: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self.post = self._messages.put
        # The loop's side.
        self.close_call: Callable[[], Awaitable[None]] | None = None  # if it outlives a request
        self.is_abandoned = self.is_halted = False
        self._requests: set[asyncio.Task[Any]] = set()
        self._waiters: set[asyncio.Future[None]] = set()

    # On the calling thread

    def call(self, fn: Callable[[], R]) -> R:
        """Call `fn`, which returns at once, on the loop."""
        if portal.is_this_thread:
            portal.flush()
            return fn()
        reply: Reply[R] = Reply()
        self._wait(partial(self._answer, reply, fn), reply)
        return reply.take()

    def run(self, work: Callable[[], Awaitable[R]], *, watched: bool = True) -> R:
        """Await `work()` on the loop. If `watched`, a task's wait may count as a deadlock."""
        if portal.is_this_thread:
            raise PoolDeadlockError(
                "this call would block the loop that it waits for, which runs hooks, policies and "
                "async functions: add() the task without waiting, or wait in a plain task"
            )
        reply: Reply[R] = Reply()
        self._wait(partial(self._start, reply, work, _holding.jobs() if watched else []), reply)
        return reply.take()

    def _wait(self, request: Callable[[], None], reply: Reply[Any]) -> None:
        try:
            portal.send(request)
            while not reply.is_ready:
                self.serve_next()
            self.serve_waiting()
        except BaseException as error:
            self.abandon(INTERRUPTED if isinstance(error, KeyboardInterrupt) else None)
            raise

    @property
    def has_messages(self) -> bool:
        return not self._messages.empty()

    def serve_next(self) -> None:
        try:
            message = self._messages.get(timeout=_WAKE_FOR_SIGNALS)
        except Empty:
            return
        message()

    def serve_waiting(self) -> None:
        for _ in range(self._messages.qsize()):
            self.serve_next()

    def abandon(self, halt_reason: str | None) -> None:
        """End the call, whatever state it is in. With a reason, cancel all of its pools' work."""
        reply: Reply[None] = Reply()
        portal.send(partial(self._start, reply, partial(self._stop, halt_reason), []))
        grace = max((driver.grace for driver in self.drivers), default=DEFAULT_GRACE)
        deadline = time.monotonic() + grace + _SLACK
        try:
            while not reply.is_ready and (left := deadline - time.monotonic()) > 0:
                with suppress(Empty):
                    self._messages.get(timeout=min(left, _WAKE_FOR_SIGNALS))
        finally:
            for close in list(self.open_inputs):
                close()

    # On the loop

    def _answer(self, reply: Reply[R], fn: Callable[[], R]) -> None:
        reply.fill(fn)
        self.post(_wake_up)

    def _start(self, reply: Reply[R], work: Callable[[], Awaitable[R]], held: list[Job]) -> None:
        """The task stands in for the thread, so it holds the jobs that the thread is running."""
        homes = ((job, cast(Submitter, job.group).driver.workers) for job in held)
        check_ins = [(job, workers) for job, workers in homes if workers.loop is portal.loop]
        task = asyncio.Task(_await(work, [workers for _, workers in check_ins]))
        _mailboxes[task] = self
        for job, workers in check_ins:
            workers.check_in(task, job)

        def end(task: asyncio.Task[R]) -> None:
            del _mailboxes[task]
            for job, workers in check_ins:
                workers.check_out(task, job)
            self._requests.discard(task)
            self._answer(reply, partial(_result_of, task))
            del task

        task.add_done_callback(end)
        self._requests.add(task)

    async def _stop(self, halt_reason: str | None) -> None:
        self.is_abandoned, self.is_halted = True, halt_reason is not None
        for waiter in self._waiters:
            wake(waiter)
        endings = [] if halt_reason is None else _halt(self.drivers, halt_reason)
        self._requests.discard(cast("asyncio.Task[Any]", asyncio.current_task()))
        for request in self._requests:
            request.cancel()
            endings.append(asyncio.wait([request]))
        if self.close_call is not None:
            endings.append(self.close_call())
        await asyncio.gather(*endings)
        if halt_reason == INTERRUPTED:
            given_up.difference_update([job for job in given_up if job.current_attempt is None])
            given_up.update(job for it in self.drivers for job in it.workers.jobs())

    async def ask(self, fn: Callable[[], R], call: Call | None = None) -> R:
        """Have the thread call `fn`. As on the loop, a graceful stop cannot cut that short."""
        reply: Reply[R] = Reply()
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()

        def message() -> None:
            if call is None or not call.closed:
                reply.fill(fn, catching=Exception)
            if portal.loop is not loop:
                raise PoolCancelledError("the process forked, and this call is the parent's")
            portal.send(lambda: wake(waiter))

        self.post(message)
        while not reply.is_ready:
            if self.is_abandoned and call is not None:
                call.stop()
            if self.is_abandoned if call is None else call.closed:
                raise asyncio.CancelledError
            self._waiters.add(waiter)
            with suppress(asyncio.CancelledError):
                await waiter
            self._waiters.discard(waiter)
            waiter = loop.create_future()
        return reply.take()


def current_mailbox() -> Mailbox:
    """On the loop, while a call is being opened: the mailbox of the thread that made it."""
    return _mailboxes[asyncio.current_task()]


def _wake_up() -> None:
    """The message that only has the thread look at its reply."""


async def _await(work: Callable[[], Awaitable[R]], holding_from: list[Workers]) -> R:
    for workers in holding_from:
        note_holder(id(asyncio.current_task()), workers.holdings)
    return await work()


def _result_of(task: asyncio.Task[R]) -> R:
    try:
        return task.result()
    except asyncio.CancelledError as cancel:
        raise PoolCancelledError() from cancel
    finally:
        del task


def added_jobs(driver: Driver) -> list[Job]:
    """The unfinished jobs that `add` made, for which no caller is waiting."""
    return [job for job in driver.jobs() if not (job.group.is_awaited or job.outcome)]


def _halt(drivers: Iterable[Driver], reason: str) -> list[Awaitable[object]]:
    """Cancel all their work. Returns the graces of code that had not been interrupted before."""
    graces: list[Awaitable[object]] = []
    waiting = running = 0
    for driver in dict.fromkeys(drivers):
        if driver.loop is portal.loop:
            attempts = (it.attempt for it in driver.workers.by_task.values() if it.job)
            unwarned = {it.job for it in attempts if it is not None and it.interruption is None}
            if unwarned:
                graces.append(_give_grace(driver))
            added = added_jobs(driver)
            waiting += sum(job.current_attempt is None for job in added)
            running += len(unwarned.intersection(added))
            cancel_everything(driver, reason)
    if waiting or running:
        message = "%s, so %d waiting tasks are cancelled, and %d running ones"
        logger.warning(message, reason, waiting, running)
    return graces


async def _give_grace(driver: Driver) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(driver.grace):
            await driver.waits.drain(None)
            await driver.wind_down()
