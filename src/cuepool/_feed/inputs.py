"""Sources that read the user's iterables and async iterables."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Generator, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from .._driver.holders import holders, jobs_in
from .._driver.waits import wake
from .._values.errors import PoolCancelledError, PoolError, chained, raisable
from .call import Call
from .sources import END, WAIT, Consumer, Gap, Source

# Reading these runs no code of the user's.
_INERT = frozenset({list, range, tuple})
_READS_PER_LOOK_AT_CLOCK = 31


class Input:
    """An input that brings its own `Source`."""

    def _open_source(self, call: Call) -> Source:
        raise NotImplementedError


class OwnIterator:
    """cuepool's own async iterators, which are closed like generators."""

    __slots__ = ()


def open_source(call: Call, items: Any) -> Source:
    """Nothing of `items` is touched before the first pull."""
    if type(items) not in _INERT:
        if isinstance(items, Input):
            return items._open_source(call)
        if hasattr(type(items), "__aiter__"):
            if call.may_read_inline:
                call.inline_input = source = InlineSource(call, items)
                return source
            if not call.groups and not call.helpers:  # later, this may not be the consumer's task
                call.note_consumer()
            return AsyncSource(call, items)
    return SyncSource(call, items)


def _report_close_error(call: Call, error: Exception) -> None:
    message = "cuepool: an input raised while it was being closed"
    call.loop.call_exception_handler({"message": message, "exception": error})


async def _close_async(call: Call, iterator: Any) -> None:
    if isinstance(iterator, AsyncGenerator | OwnIterator):
        try:
            await iterator.aclose()  # type: ignore[union-attr]
        except Exception as error:
            _report_close_error(call, error)


def _ended() -> Gap:
    return END


class SyncSource(Source):
    __slots__ = ("_call", "_iterator", "pull", "runs_user_code")

    def __init__(self, call: Call, items: Any) -> None:
        self._call = call
        self._iterator: Iterator[Any] | None = None
        self.runs_user_code = type(items) not in _INERT
        if self.runs_user_code:
            self.pull = partial(self._open, items)  # type: ignore[method-assign]
        else:
            self._iterator = iter(items)
            self.pull = partial(next, self._iterator, END)  # type: ignore[method-assign]

    def pull_many(self, most: int) -> Iterable[Any]:
        """The next items of an input that runs no code of the user's."""
        return islice(self._iterator or (), most)

    def _open(self, items: Any) -> Any:
        self._iterator = iter(items)
        self.pull = partial(next, self._iterator, END)  # type: ignore[method-assign]
        return self.pull()

    def close(self, reason: object) -> None:
        self.pull = _ended  # type: ignore[method-assign]
        if getattr(self._iterator, "gi_running", False):
            # The generator itself has ended the call.
            self._call.loop.call_soon(self.close, reason)
            return
        # Files and cursors have close() too, and stay their owner's.
        if self._iterator is not None and isinstance(self._iterator, Generator):
            try:
                self._iterator.close()
            except Exception as error:
                _report_close_error(self._call, error)
        self._iterator = None  # last, so that a close that Ctrl-C cuts short can be repeated


class InlineSource(Source):
    """An async input that the consumer reads in its own task, as `async for` would.

    It serves a chain in which nothing can interrupt a read. The consumer awaits `read` before each
    pull that needs an item, and so saves the two turns of the loop that `AsyncSource` costs.
    """

    __slots__ = (
        "_call",
        "_closer",
        "_interrupted",
        "_items",
        "_iterator",
        "_unchecked",
        "is_wanted",
        "item",
        "reader",
    )

    def __init__(self, call: Call, items: Any) -> None:
        self._call = call
        self._items = items
        self._iterator: Any = None
        self._closer: asyncio.Handle | asyncio.Task[None] | None = None
        self._interrupted: asyncio.Task[Any] | None = None  # by `close`
        self._unchecked = 0  # reads until the next look at the clock
        self.item: Any = WAIT  # where the consumer puts what `read` gave
        self.reader: asyncio.Task[Any] | None = None  # the consumer clears it after each `read`
        self.is_wanted = False  # a pull has found nothing

    def read(self) -> Awaitable[Any]:
        """The next item. Give whatever it raises to `outcome_of`."""
        self.reader = asyncio.current_task(self._call.loop)
        if not self._unchecked:
            return self._read_politely()
        self._unchecked -= 1
        return self._iterator.__anext__()  # type: ignore[no-any-return]

    async def _read_politely(self) -> Any:
        """An input that never waits must not keep the loop to itself."""
        if self._iterator is None:
            self._iterator = aiter(self._items)
        if self._call.slice.is_over():
            await asyncio.sleep(0)
        self._unchecked = _READS_PER_LOOK_AT_CLOCK
        return await anext(self._iterator)

    def outcome_of(self, error: BaseException) -> Gap:
        """`END`, if that is what `error` means. Otherwise it raises."""
        assert self.reader is not None
        if isinstance(error, asyncio.CancelledError):
            if self.reader.cancelling() > self._call.closed:
                raise error
            if not self._call.closed:
                raise PoolCancelledError("the input was cancelled") from error
        elif not isinstance(error, StopAsyncIteration):
            raise error
        return END

    def pull(self) -> Any:
        item, self.item = self.item, WAIT
        self.is_wanted = item is WAIT
        return item

    def close(self, reason: object) -> None:
        if self._iterator is None or self._closer is not None:
            return
        self._call.busy[self] = None
        if self.reader is not None:
            self.reader.cancel()  # the consumer then finds the call closed, and calls `aclose`
            self._interrupted = self.reader
        else:
            self._closer = self._call.loop.call_soon(self._close_unawaited)

    def _close_unawaited(self) -> None:
        self._closer = self._call.loop.create_task(self.aclose())

    async def aclose(self) -> None:
        """Close the input in the task that calls this, unless another is inside it."""
        if self.reader is None and self._iterator is not None:
            if self._interrupted is not None:
                self._interrupted.uncancel()
            if self._closer is not None and not isinstance(self._closer, asyncio.Task):
                self._closer.cancel()
            iterator, self._iterator, self._items = self._iterator, None, None
            try:
                await _close_async(self._call, iterator)
            finally:
                self._call.release(self)


class AsyncSource(Source):
    """One task opens, reads and closes the input, as cancel scopes inside a generator require."""

    is_input = True

    def __init__(self, call: Call, items: Any) -> None:
        self._call = call
        self._items = items
        self._task: asyncio.Task[None] | None = None
        self._demand: asyncio.Future[None] | None = None
        self._patience: asyncio.TimerHandle | None = None
        self._in_hand: list[Any] = []
        self._error: BaseException | None = None
        self._wanted = self._reading = self._closed = self._ended = False

    @property
    def busy_task(self) -> object:
        return self._task if self._reading else None

    def connect(self, reader: Consumer) -> None:
        self._reader = reader

    def pull(self) -> Any:
        if self._in_hand:
            return self._in_hand.pop()
        if self._error is not None:
            try:
                raise self._error
            finally:
                self._error = None
        if self._ended or (self._closed and not self._reading):
            return END
        self._wanted = True
        if self._demand is not None:
            wake(self._demand)
        elif self._task is None:
            self._call.busy[self] = self._call.helpers[self] = None
            self._task = self._call.loop.create_task(self._serve())
            self._task.add_done_callback(self._served)
        if self._closed and self._patience is None:
            # The cancelled read may still deliver its item, but not for ever.
            self._patience = self._call.loop.call_later(self._call.longest_grace, self._end)
        return WAIT

    def close(self, reason: object) -> None:
        if self._closed:
            return
        self._closed = True
        if self._demand is not None:
            wake(self._demand)
        elif self._reading and self._task is not None:
            self._task.cancel()

    async def _serve(self) -> None:
        if self._task is None:
            # An eager task factory: the pull that started this task has yet to return.
            await asyncio.sleep(0)
        if self._closed:
            return
        iterator = None
        try:
            iterator = aiter(self._items)
            await self._read(iterator)
        except StopAsyncIteration:
            pass
        except asyncio.CancelledError as cancel:
            if not self._closed:
                self._error = chained(PoolCancelledError("the input was cancelled"), cancel)
        except Exception as error:
            if not self._closed:
                self._error = raisable(error)
            elif not isinstance(error, PoolError):  # what ended the call also ends a wrapped input
                _report_close_error(self._call, error)
        self._reading = False
        self._end()
        await _close_async(self._call, iterator)

    async def _read(self, iterator: Any) -> None:
        time_slice = self._call.slice
        while not self._closed:
            if not self._wanted:
                self._demand = self._call.loop.create_future()
                jobs = holders.get(None) and jobs_in(id(self._task))
                watchdog = self._call.watch_idle_input(self._demand, jobs) if jobs else None
                try:
                    await self._demand
                finally:
                    if watchdog is not None:
                        watchdog.remove(self._demand)
                    self._demand = None
                continue
            self._reading = True
            self._in_hand.append(await anext(iterator))
            self._wanted = self._reading = False
            self._reader.wake()
            if self._wanted and time_slice.is_over():
                await asyncio.sleep(0)

    def _end(self) -> None:
        if self._patience is not None:
            self._patience.cancel()
        if not self._ended:
            self._ended = True
            self._reader.wake()

    def _served(self, task: asyncio.Task[None]) -> None:
        error = (
            PoolCancelledError("the input was cancelled") if task.cancelled() else task.exception()
        )
        if not (self._ended or self._closed):
            self._error = error
        self._items = None
        del self._call.helpers[self]
        self._end()
        del self._reader  # which refers back, and so would wait for the collector
        self._call.release(self)
