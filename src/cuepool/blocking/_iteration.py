"""Plain iteration over an `each` or a stream."""

from __future__ import annotations

import _thread
import asyncio
import signal
import sys
import threading
import weakref
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Generic, Self, TypeVar

from .._driver.driver import Driver
from .._feed.call import Call
from .._feed.consuming import Consumable, Results
from .._feed.outlet import Outlet
from .._values.errors import PoolCancelledError
from ._mailbox import INTERRUPTED, Mailbox
from ._portal import portal

T_co = TypeVar("T_co", covariant=True)

_UNTIL_FINALIZER_IS_OVER = 0.01  # seconds


class _Closed(BaseException):
    """What `close` throws into the iterator. A GeneratorExit says that it was dropped."""


class _Handover:
    """Brings results to the calling thread, several on each trip to the loop.

    Only the first is taken from the outlet. The others are previews, each taken once the consumer
    has had it, so that a result keeps its place in the window as it does under `async for`.
    """

    def __init__(self, inner: Consumable[Any], mailbox: Mailbox) -> None:
        self._inner = inner
        # Only the loop makes and drops it, since Ctrl-C that lands in its `__del__` is lost.
        self._results: Results[Any] | None = None
        self._mailbox = mailbox
        self._values: deque[Any] = deque()
        self._call: Call | None = None
        mailbox.close_call = self._close

    # On the calling thread

    def values(self) -> Generator[Any, None, None]:
        values, mailbox, consumer = self._values, self._mailbox, threading.get_ident()
        was_dropped = False
        try:
            try:
                while not self._is_the_parents() and mailbox.run(self._fetch):
                    yield values.popleft()
                    call = self._call
                    while values and call is not None and call.loop is portal.loop:
                        mailbox.serve_waiting()
                        if call.halted:
                            break
                        portal.send(self._take_previewed)
                        yield values.popleft()
                if self._is_the_parents():
                    raise PoolCancelledError(
                        "the process forked, and these results are the parent's"
                    )
            except KeyboardInterrupt:
                raise
            except BaseException as ending:
                was_dropped = isinstance(ending, GeneratorExit)
                self._leave(may_wait=threading.get_ident() == consumer)
                raise
        except KeyboardInterrupt:
            if not mailbox.is_halted:
                mailbox.abandon(INTERRUPTED)
            if not was_dropped:
                raise
            portal.send(_interrupt_again)

    def _is_the_parents(self) -> bool:
        return self._call is not None and self._call.loop is not portal.loop

    def _leave(self, *, may_wait: bool) -> None:
        if sys.is_finalizing() or self._is_the_parents():
            return
        if may_wait and not portal.is_this_thread:
            self._mailbox.abandon(None)
        elif self._call is not None:
            # The collector can drop an iterator on any thread. The call stops even so.
            self._call.loop.call_soon_threadsafe(self._call.stop)

    # On the loop

    async def _fetch(self) -> bool:
        self._values.clear()
        self._results = self._results or aiter(self._inner)
        try:
            self._values.append(await anext(self._results))
        except StopAsyncIteration:
            await self._close()
            return False
        self._call = self._results._call
        if isinstance(self._call.outlet, Outlet):
            self._values.extend(self._call.outlet.preview())
        return True

    def _take_previewed(self) -> None:
        if self._call is not None and not self._call.halted:
            self._call.outlet.pull()

    async def _close(self) -> None:
        self._values.clear()
        self._mailbox.close_call = None
        results, self._results = self._results, None
        if results is not None:
            await results.aclose()


def _interrupt_again() -> None:
    """A bare `break` waits in the iterator's finalizer, where Python discards any exception."""
    interrupt = _thread.interrupt_main
    if hasattr(signal, "pthread_kill"):  # which also ends a sleep
        interrupt = partial(signal.pthread_kill, threading.main_thread().ident or 0, signal.SIGINT)
    asyncio.get_running_loop().call_later(_UNTIL_FINALIZER_IS_OVER, interrupt)


class Iteration(Generic[T_co]):
    """An iterable and context manager over a call that starts at the first read."""

    def __init__(self, inner: Consumable[T_co], *drivers: Driver, has_results_due: bool) -> None:
        self._inner = inner
        self._drivers = drivers
        self._has_results_due = has_results_due
        self._kept: Iterator[T_co] | None = None
        self._iterator: weakref.ref[Generator[T_co, None, None]] | None = None

    def _new_mailbox(self) -> Mailbox:
        return Mailbox(*self._drivers, has_results_due=self._has_results_due)

    def __iter__(self) -> Iterator[T_co]:
        if self._kept is not None:
            return self._kept
        iterator = _Handover(self._inner, self._new_mailbox()).values()
        # Weak, so that a bare `break` drops the iterator, which ends the call.
        self._iterator = weakref.ref(iterator)
        return iterator

    def __next__(self) -> T_co:
        self._kept = iter(self)
        return next(self._kept)

    def close(self) -> None:
        """Cancel what is still running, and wait up to `grace` for it to end."""
        iterator = None if self._iterator is None else self._iterator()
        if iterator is not None:
            with suppress(_Closed, ValueError):  # or another thread is inside it
                iterator.throw(_Closed)
        Mailbox().run(self._close_on_loop)

    async def _close_on_loop(self) -> None:
        call = self._inner._single_use.call
        if call is None or call.loop is portal.loop:  # after a fork it is the parent's
            await self._inner.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class Each(Iteration[T_co]):
    """The records of a blocking pool's `each`. Read them with `for`, once.

    While the loop's body runs, tasks go on. A `break`, `close` or the end of a `with` block cancels
    them, and waits up to `grace`.
    """
