"""One caller's use of the engine, from its start to the end of its clean-up."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any, Protocol

from .._engine.deadlock import Prospects
from .._engine.group import Group
from .._engine.turn import Turn
from .._engine.waits import wait_on, wake

if TYPE_CHECKING:
    from .._watching.progress import ProgressBar

DEFAULT_GRACE = 1.0


class Closable(Protocol):
    def close(self, reason: object) -> None: ...


class _Waiter(asyncio.Future[None]):
    """Hears that the caller is cancelled a turn before the caller does."""

    groups: list[Group]

    def cancel(self, msg: Any = None) -> bool:
        for group in self.groups:
            group.request_stop(None)
        return super().cancel(msg)


class Call:
    """Whatever the call starts is reachable from `outlet`, and is in `busy` until it has ended."""

    __slots__ = (
        "_closers",
        "busy",
        "closed",
        "error",
        "groups",
        "halted",
        "loop",
        "outlet",
        "progress",
        "record",
        "turn",
        "waiter",
    )

    outlet: Any

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.turn = Turn(loop)
        self.groups: list[Group] = []
        self.busy: set[Closable] = set()
        self._closers: list[asyncio.Future[None]] = []
        self.waiter: asyncio.Future[None] | None = None
        self.halted = False  # closed, or a stream that is about to be: ask `has_ended`
        self.error: BaseException | None = None
        self.closed = False
        self.progress: ProgressBar | None = None
        self.record: Any = None  # the context of the record that was pulled last

    @property
    def longest_grace(self) -> float:
        return max((group.engine.grace for group in self.groups), default=DEFAULT_GRACE)

    def wake(self) -> None:
        waiter = self.waiter
        if waiter is not None and not waiter.done():
            waiter.set_result(None)

    def room(self) -> float:
        return 1

    async def wait(self) -> None:
        """Suspend the caller until `wake`."""
        self.waiter = waiter = _Waiter(loop=self.loop)
        waiter.groups = self.groups
        engines = [group.engine for group in self.groups]
        for engine in engines:
            if engine.crew.ready and not engine.crew.coming:
                engine.crew.hire(1)
        try:
            await wait_on(engines, waiter, self._can_end)
        finally:
            self.waiter = None
            del waiter

    def _can_end(self, prospects: Prospects) -> bool:
        groups = [group for group in self.groups if group.engine is prospects.engine]
        return not any(group.live for group in groups) or any(
            prospects.can_finish(job) for group in groups for job in group.live
        )

    def release(self, part: Closable) -> None:
        """`part` has nothing running any more."""
        self.busy.discard(part)
        if self._closers and not self.busy:
            self._stop_waiting()

    def doom(self, error: BaseException) -> None:
        """Note a stream's fatal ending, for `stop` to follow. The first error wins."""
        if self.error is None and not self.closed:
            self.error = error
            self.halted = True

    def has_ended(self) -> bool:
        """For a halted call: raise its fatal error, or say whether it was simply closed."""
        for group in self.groups:
            group.obey_stop_request()
        if self.error is not None:
            try:
                raise self.error
            finally:
                self.error = None
        self.halted = self.closed
        return self.closed

    def stop(self, reason: object = None) -> None:
        if not self.closed:
            self.closed = self.halted = True
            if hasattr(self, "outlet"):
                self.outlet.close(reason)
            if self.progress is not None:
                self.progress.close()
            self.wake()

    async def close(self) -> None:
        """Stop, and give what was interrupted its grace. A cancel ends the wait."""
        self.stop()
        if self.busy:
            await self._wait_for_clean_up()
        for group in self.groups:
            await group.engine.crew.wind_down()

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, kind: object, *details: object) -> None:
        # The collector closes the caller's coroutine only once its loop is gone.
        if kind is not GeneratorExit:
            await self.close()

    async def _wait_for_clean_up(self) -> None:
        over = self.loop.create_future()
        self._closers.append(over)
        timer = self.loop.call_later(self.longest_grace, self._stop_waiting)
        try:
            await over
        finally:
            timer.cancel()

    def _stop_waiting(self) -> None:
        self.busy.clear()
        while self._closers:
            wake(self._closers.pop())
