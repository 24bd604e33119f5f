"""One caller's use of the engine, from its start to the end of its clean-up."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .._engine.deadlock import Prospects
from .._engine.group import Group
from .._engine.turn import Turn
from .._engine.waits import wake

if TYPE_CHECKING:
    from .._watching.progress import ProgressBar

DEFAULT_GRACE = 1.0


class Waiter(asyncio.Future[None]):
    """Hears that the caller is cancelled a turn before the caller does."""

    __slots__ = ("groups",)

    groups: list[Group]

    def cancel(self, msg: Any = None) -> bool:
        for group in self.groups:
            group.request_stop(None)
        return super().cancel(msg)


class Call:
    """Closing `outlet` stops all that the call has started. Each part is `busy` until it ends."""

    error: BaseException | None = None  # a stream's fatal ending
    progress: ProgressBar | None = None
    # For a stream's progress: errors raised in plain operators, records that `errors` dropped,
    # and values that it pushed beyond one for each.
    failed = dropped = added = 0
    _clean_up: asyncio.Future[None] | None = None

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.groups: list[Group] = []
        self.busy: dict[Any, None] = {}
        self.outlet: Any = None
        self.record: Any = None  # the context of the record that was pulled last
        self._waiter: asyncio.Future[None] | None = None
        self.closed = False
        self.halted = False  # closed, or a stream that is about to be: ask `has_ended`

    @cached_property
    def turn(self) -> Turn:
        return Turn(self.loop)

    @property
    def longest_grace(self) -> float:
        return max((group.engine.grace for group in self.groups), default=DEFAULT_GRACE)

    def wake(self) -> None:
        waiter = self._waiter
        if waiter is not None:
            self._waiter = None
            wake(waiter)

    def room(self) -> float:
        return 1

    def wait(self) -> Awaitable[None]:
        """Suspend the caller until `wake`."""
        self._waiter = waiter = Waiter()
        waiter.groups = self.groups
        for group in self.groups:
            workers = group.engine.crew.workers
            if workers and asyncio.current_task() in workers:
                return group.engine.waits.wait(waiter, self._can_end)
        return waiter

    def _can_end(self, prospects: Prospects) -> bool:
        groups = [group for group in self.groups if group.engine is prospects.engine]
        return not any(group.live for group in groups) or any(
            prospects.can_finish(job) for group in groups for job in group.live
        )

    def release(self, part: object) -> None:
        """`part` has nothing running any more."""
        self.busy.pop(part, None)
        if self._clean_up is not None and not self.busy:
            wake(self._clean_up)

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

    def stop(self, reason: object = None) -> bool:
        """Stop all that the call has started. Returns whether to await `clean_up`."""
        if self.loop.is_closed():
            return False
        if not self.closed:
            self.closed = self.halted = True
            outlet, self.outlet = self.outlet, None
            if outlet is not None:
                outlet.close(reason)
            if self.progress is not None:
                self.progress.close()
        self.wake()
        for group in self.groups:
            if self.busy or group.engine.crew.is_winding_down():
                return True
        self.groups = []
        return bool(self.busy)

    async def clean_up(self) -> None:
        """Give what was interrupted its grace, once. A cancel ends the wait."""
        try:
            if self.busy:
                if self._clean_up is None:
                    self._clean_up = self.loop.create_future()
                await asyncio.wait([self._clean_up], timeout=self.longest_grace)
            for group in self.groups:
                await group.engine.crew.wind_down()
        finally:
            self.busy.clear()
            self.groups = []

    async def close(self) -> None:
        if self.stop():
            await self.clean_up()
