"""How a caller consumes an `each` or a stream: once, by `async for`, within `async with`."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, Self, TypeVar

from .._values.errors import PoolCancelledError, PoolError
from .._values.signal import call_from_anywhere
from .call import Call
from .inputs import OwnIterator
from .sources import END, WAIT, Gap, Source

T_co = TypeVar("T_co", covariant=True)


class Results(OwnIterator, Generic[T_co]):
    """The iterator of an `each` or a stream. Nothing else refers to it, so a `break` drops it."""

    __slots__ = ("_call", "_cancelled", "_idle", "_open")

    def __init__(self, open_call: Callable[[], Call]) -> None:
        self._open: Callable[[], Call] | None = open_call
        self._call: Call = None  # type: ignore[assignment]
        self._idle = False  # started, not ended, and not inside __anext__
        self._cancelled = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T_co:
        if not self._idle:
            self._start()
        call = self._call
        inline = call.inline_input
        needs_item = inline is not None
        try:
            while True:
                if needs_item and not call.halted:
                    self._idle = False
                    try:
                        inline.item = await inline.read()
                    except BaseException as error:
                        inline.item = inline.outcome_of(error)
                    finally:
                        inline.reader = None
                    self._idle = True
                if call.halted and call.has_ended():
                    raise StopAsyncIteration
                value = call.outlet.pull()
                if type(value) is not Gap:
                    return value  # type: ignore[no-any-return]
                if call.halted:
                    continue
                if value is WAIT:
                    needs_item = inline is not None and inline.is_wanted
                    if not needs_item:
                        self._idle = False
                        await call.wait()
                        self._idle = True
                elif value is END:
                    call.is_complete = True
                    raise StopAsyncIteration
                else:
                    raise value.take_error()
        except GeneratorExit:
            raise
        except BaseException as ending:
            value = None
            self._idle = False
            self._cancelled = isinstance(ending, asyncio.CancelledError)
            await call.close()
            raise

    def _start(self) -> None:
        open_call, self._open = self._open, None
        if open_call is not None:
            self._call = open_call()
            self._idle = True
        elif self._call is not None and not self._call.closed:
            raise PoolError("another task is already waiting for the next result")
        elif self._cancelled:
            raise PoolCancelledError("an earlier wait for the next result was cancelled")
        else:
            raise StopAsyncIteration

    async def aclose(self) -> None:
        """Cancel what is still running, and wait for its clean-up."""
        self._open = None
        if self._call is not None:
            await self._call.close()

    def __del__(self) -> None:
        # The collector can run this in the middle of a step of a pool.
        if self._call is not None and not self._call.closed:
            call_from_anywhere(self._call.loop, self._call.stop)


class SingleUse:
    """Lets one consumer start a call, once, and lets an `async with` block close it."""

    __slots__ = ("call", "taken")

    def __init__(self) -> None:
        self.taken = False
        self.call: Call | None = None

    def take(self) -> None:
        if self.taken:
            raise PoolError(
                "this can be consumed only once, by one consumer: make a new one, "
                "or collect the results in a list"
            )
        self.taken = True

    def new_call(self) -> Call:
        if self.call is None:
            self.call = Call(asyncio.get_running_loop())
        return self.call


class Consumable(Generic[T_co]):
    """An async iterable and async context manager over a call that starts at the first read."""

    __slots__ = ("_iterator", "_single_use")

    def __init__(self, single_use: SingleUse) -> None:
        self._single_use = single_use
        self._iterator: Results[T_co] | None = None

    def _open_outlet(self, call: Call) -> Source:
        raise NotImplementedError

    def _open_call(self) -> Call:
        call = self._single_use.new_call()
        if not call.closed:
            try:
                call.outlet = self._open_outlet(call)
                call.outlet.connect(call)
            except BaseException:
                for part in list(call.busy):
                    part.close(None)
                call.stop()
                raise
        return call

    def __aiter__(self) -> Results[T_co]:
        if self._iterator is not None:
            return self._iterator
        self._single_use.take()
        return Results(self._open_call)

    def __anext__(self) -> Coroutine[Any, Any, T_co]:
        self._iterator = self.__aiter__()
        return self._iterator.__anext__()

    async def aclose(self) -> None:
        """Cancel what is still running, and wait for its clean-up."""
        await self._single_use.new_call().close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()
