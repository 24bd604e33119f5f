"""One caller's use of pools, from its start to the end of its clean-up."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Protocol

from .._driver.clock import TimeSlice
from .._driver.driver import DEFAULT_GRACE
from .._driver.submitter import Submitter
from .._driver.waits import wake
from .._driver.watchdog import Watchdog, WatchedWait, can_proceed, watchdog_of
from .._jobs.job import Job
from .._scheduler.deadlock import Prospects


class Waiter(asyncio.Future[None]):
    """Hears that the caller is cancelled a turn before the caller does."""

    __slots__ = ("groups",)

    groups: list[Submitter]

    def cancel(self, msg: Any = None) -> bool:
        for group in self.groups:
            group.request_stop(None)
        return super().cancel(msg)


class Helper(Protocol):
    """Reads an async input, or awaits an operator's function, in a task of its own."""

    is_input: bool

    @property
    def busy_task(self) -> object:
        """That task, while it is in the user's code."""


class Call:
    """Closing `outlet` stops all that the call has started. Each part is `busy` until it ends."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.groups: list[Submitter] = []
        self.busy: dict[Any, None] = {}
        self.outlet: Any = None
        self.record: Any = None  # the context of the record that was pulled last
        self._waiter: asyncio.Future[None] | None = None
        self.helpers: dict[Helper, None] = {}
        self._consumer: weakref.ref[Any] | None = None  # its task, if an input may hold a slot
        self.closed = False
        self.is_complete = False  # its consumer has had every value
        self.halted = False  # closed, or a stream that is about to be: ask `has_ended`
        self.error: BaseException | None = None  # a stream's fatal ending
        self.slice = TimeSlice(loop)
        self.may_read_inline = False  # the chain is one that an `InlineSource` can serve
        self.inline_input: Any = None  # that source, if its input is async
        self.on_stop: Callable[[], None] | None = None
        # For a stream's progress: errors raised in plain operators, records that `errors` dropped,
        # and values that it pushed beyond one for each.
        self.failed = self.dropped = self.added = 0
        self._clean_up: asyncio.Future[None] | None = None

    @property
    def longest_grace(self) -> float:
        return max((group.driver.grace for group in self.groups), default=DEFAULT_GRACE)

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
        if self._consumer is not None:
            self.note_consumer()
        for group in self.groups:
            if group.driver.workers.may_deadlock():
                return group.driver.waits.wait(waiter, self._can_end)
        return waiter

    def _can_end(self, prospects: Prospects) -> bool:
        """Whether the caller's wait can end."""
        for verdicts in (self._can_work_go_on(prospects), self._can_helpers(prospects, True)):
            if (first := next(verdicts, None)) is not None:
                return first or any(verdicts)
        return True

    def _can_work_go_on(self, prospects: Prospects) -> Iterator[bool]:
        yield from (prospects.can_finish(job) for group in self.groups for job in group.live)
        yield from self._can_helpers(prospects, False)

    def _can_helpers(self, prospects: Prospects, of_inputs: bool) -> Iterator[bool]:
        tasks = (it.busy_task for it in self.helpers if it.is_input == of_inputs)
        return (can_proceed(task, prospects) for task in tasks if task is not None)

    def note_consumer(self) -> None:
        if (task := asyncio.current_task(self.loop)) is not None:
            self._consumer = weakref.ref(task)

    def watch_idle_input(self, demand: asyncio.Future[None], jobs: list[Job]) -> Watchdog:
        """An input holds `jobs` while it awaits `demand`, which a deadlock would fail."""
        watchdog = watchdog_of(self.loop)
        watchdog.add(WatchedWait(demand, self._can_ask_for_more, None, jobs, []))
        return watchdog

    def _can_ask_for_more(self, prospects: Prospects) -> bool:
        if self._waiter is not None and not self._waiter.done():
            return self._can_end(prospects)
        consumer = self._consumer and self._consumer()
        is_stuck = consumer is not None and not can_proceed(consumer, prospects)
        return not is_stuck or any(self._can_work_go_on(prospects))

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
            self._consumer = None
            outlet, self.outlet = self.outlet, None
            if outlet is not None:
                outlet.close(reason)
            on_stop, self.on_stop = self.on_stop, None
            if on_stop is not None:
                on_stop()
        self.wake()
        for group in self.groups:
            if self.busy or group.driver.is_winding_down():
                return True
        self.groups = []
        return bool(self.busy)

    async def clean_up(self) -> None:
        """Give what was interrupted its grace, once. A cancel ends the wait."""
        try:
            if self.inline_input is not None:
                await self.inline_input.aclose()
            if self.busy:
                if self._clean_up is None:
                    self._clean_up = self.loop.create_future()
                await asyncio.wait([self._clean_up], timeout=self.longest_grace)
            for group in self.groups:
                await group.driver.wind_down()
        finally:
            self.busy.clear()
            self.groups = []

    async def close(self) -> None:
        if self.stop():
            await self.clean_up()
