"""A one-way flag that asks work to stop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .errors import PoolCancelledError


class AbortSignal:
    """Tells the work that it was given to to stop. It can be aborted once, from anywhere."""

    # There is no lock, because a signal handler can interrupt the thread that holds it. Each
    # step below is one atomic operation on a list or a dict.
    __slots__ = ("__weakref__", "_listeners", "_reasons")

    def __init__(self) -> None:
        self._reasons: list[object] = []
        self._listeners: dict[Callable[[Any], object], bool] = {}

    def abort(self, reason: object = None) -> None:
        """Abort the signal. Safe from any thread or signal handler; the first reason wins."""
        if not self._reasons:
            self._reasons.append(reason)
        self._tell_listeners()

    @property
    def aborted(self) -> bool:
        return bool(self._reasons)

    @property
    def reason(self) -> Any:
        return self._reasons[0] if self._reasons else None

    def raise_if_aborted(self) -> None:
        """Raise `PoolCancelledError` if the signal is aborted."""
        if self._reasons:
            raise PoolCancelledError(self._reasons[0])

    async def wait(self) -> None:
        """Return once the signal is aborted."""
        if self._reasons:
            return
        loop = asyncio.get_running_loop()
        aborted = asyncio.Event()

        def wake(_reason: object) -> None:
            call_from_anywhere(loop, aborted.set)

        listen(self, wake)
        try:
            await aborted.wait()
        finally:
            unlisten(self, wake)

    def _tell_listeners(self) -> None:
        for listener in self._listeners.copy():
            if self._listeners.pop(listener, False):
                listener(self._reasons[0])

    def __repr__(self) -> str:
        return f"<AbortSignal {'aborted' if self._reasons else 'not aborted'}>"


def listen(signal: AbortSignal, listener: Callable[[Any], object]) -> None:
    """Call `listener(reason)` once, on abort.

    It runs inside `abort`, so on any thread and between any two bytecodes. It may set a flag and
    use `call_from_anywhere`, and nothing else.
    """
    signal._listeners[listener] = True
    if signal._reasons:
        signal._tell_listeners()


def unlisten(signal: AbortSignal, listener: Callable[[Any], object]) -> None:
    signal._listeners.pop(listener, None)


def call_from_anywhere(
    loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: object
) -> None:
    """Run `callback` on `loop` soon. A closed loop has nobody left to tell."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *args)
