"""A one-way flag that asks work to stop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .errors import PoolCancelledError


class AbortSignal:
    """Stops the calls that it was given to as `signal=`. It is aborted once, from anywhere.

    After that nothing more of those calls starts, and their running tasks are interrupted in the
    loop's next turn. A call whose signal is already aborted reads no iterator. Each attempt also
    has one of its own, `ctx.signal`, which code on a thread can poll.

    Example:
        ```python
        from cuepool import AbortSignal, Pool

        stop = AbortSignal()
        stop.abort("shutting down")
        records = await Pool(4).map_settled(len, ["cue", "pool"], signal=stop)
        assert [record.status for record in records] == ["cancelled", "cancelled"]
        ```
    """

    # There is no lock, because a signal handler can interrupt the thread that holds it. Each
    # step below is one atomic operation on a list or a dict.
    __slots__ = ("__weakref__", "_listeners", "_reasons")

    def __init__(self) -> None:
        self._reasons: list[object] = []
        self._listeners: dict[Callable[[Any], object], bool] = {}

    def abort(self, reason: object = None) -> None:
        """Abort the signal. This is safe from any thread, and from a signal handler.

        Args:
            reason: Becomes the `reason` of each `PoolCancelledError`. The first one that is given
                wins. By default `None`.
        """
        if not self._reasons:
            self._reasons.append(reason)
        self._tell_listeners()

    @property
    def aborted(self) -> bool:
        """Whether `abort` has been called."""
        return bool(self._reasons)

    @property
    def reason(self) -> Any:
        """What was given to the first `abort`, or `None`."""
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
