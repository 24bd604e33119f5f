"""A feed's journal: it knows which job is which item, and opens and closes between loop turns."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Protocol

from .._driver.driver import Driver
from .._driver.limits import limit_of
from .._driver.steps import logger
from .._jobs.job import CANCELLED, NO_OPTIONS, SUCCEEDED, Job, JobOptions
from .._journal.journal import Journal
from .._journal.run import Entry, JournalRun
from .._values.any_of import AnyOf
from .._values.context import RecordContext
from .._values.errors import PoolCancelledError, PoolError
from .call import Call


class Owner(Protocol):
    """What a journal needs of its feed."""

    call: Call
    driver: Driver

    @property
    def is_stopping(self) -> bool: ...
    @property
    def is_abandoned(self) -> bool: ...
    def fail(self, error: BaseException) -> None: ...
    def halt(self, error: BaseException) -> None: ...
    def act_on_news(self) -> None: ...


class Journaling:
    def __init__(
        self, feed: Owner, journal: Journal, fn: Callable[..., Any], sequence: Sequence[Any] | None
    ) -> None:
        self._feed = feed
        self._sequence = sequence
        self._id = journal.id
        self._run = JournalRun(journal, fn)
        self._loading = self._open()
        self._entries: dict[Job, Entry] = {}
        self.is_closed = False
        self.error: PoolError | None = None  # the first with which it has ended the call
        # A loop that is closed with work left tells no feed.
        self._close_run = weakref.finalize(self, self._run.close)

    @property
    def replayed(self) -> int:
        return self._run.replayed

    def _open(self) -> Iterator[None]:
        yield from self._run.open()
        if self._sequence is not None:
            yield from self._run.preview(self._sequence)

    def load(self, must_yield: Callable[[], bool]) -> bool:
        """Go on opening the file. Returns whether items may be read."""
        try:
            return not any(must_yield() for _ in self._loading)
        except PoolError as error:
            self._halt(error)
            return False

    def look_up(self, job: Job, context: RecordContext | None) -> tuple[Any] | None:
        """The value to replay, if there is one. What it raises, the item fails with."""
        item = job.args[0]
        identity = item if self._id is None else self._id(item)
        try:
            entry = self._run.look_up(identity, context, item, job.index)
        except PoolError as error:
            self._stop_reading(error)
            raise
        if entry.stored is None:
            self._entries[job] = entry
        return entry.stored

    def admit(self, job: Job) -> None:
        """Raise if a job that now has its key and options must not run."""
        entry = self._entries.pop(job, None)  # no line is written for one that is refused
        if entry is None:
            return
        if _has_order(job):
            try:
                self._run.set_key(entry, job.key)
            except PoolError as error:
                self._stop_reading(error)
                raise
            refusal = self._run.order_error(entry)
            if refusal is not None and limit_of(self._feed.driver.limits.key_limit, job.key) == 1:
                raise refusal
        if entry.failed_before is not None:
            if job.options is NO_OPTIONS:
                job.options = JobOptions()
            job.options.failed_before = entry.failed_before
        self._entries[job] = entry

    def store(self, job: Job, outcome: int, value: Any) -> PoolError | None:
        """Store a job's outcome, once. If that fails, it ends the call and returns the error."""
        entry = self._entries.pop(job, None)
        if entry is None:
            return None
        if job.record is not None:
            job.record.replayed = False  # even if an earlier stage's value was
        if entry.key is None and _has_order(job):  # `cost=` failed, say, before `admit`
            with suppress(PoolError):  # the key's next item raises that
                self._run.set_key(entry, job.key)
        try:
            self._run.call_ended(entry, is_abandoned=self._feed.is_abandoned)
            if outcome == SUCCEEDED:
                self._run.succeeded(entry, value)
            elif outcome != CANCELLED:
                self._run.failed(entry, value)
            elif entry.key is not None and not self._feed.is_stopping:
                # Later items of its key go on, and it must not overwrite them in the next run.
                self._run.failed(entry, PoolCancelledError())
        except PoolError as error:
            self._halt(error)
            return error
        return None

    def close(self) -> None:
        """No job is left. The file is free at once, and the feed proceeds when it is synced."""
        if not self._close_run.alive:
            return
        self._loading = iter(())  # it refers to this object
        try:
            self._run.finish(is_abandoned=self._feed.is_abandoned)
        except PoolError as error:
            self._stop_reading(error)
        if (steps := self._close_run()) is not None:
            self._feed.call.busy[self] = None
            self._feed.call.loop.call_soon(self._go_on_closing, steps)

    def _go_on_closing(self, steps: Iterator[None]) -> None:
        call = self._feed.call
        try:
            if any(call.slice.is_over() for _ in steps):
                call.loop.call_soon(self._go_on_closing, steps)
                return
        except PoolError as error:
            self._stop_reading(error)
        self.is_closed = True
        call.release(self)
        self._feed.act_on_news()

    def _stop_reading(self, error: PoolError) -> None:
        """What was read before still runs, and is stored."""
        self._note(error)
        self._feed.fail(error)

    def _halt(self, error: PoolError) -> None:
        self._note(error)
        self._feed.halt(error)

    def _note(self, error: PoolError) -> None:
        if self.error is None:
            self.error = error
            if self._feed.is_abandoned:  # so no caller will hear of it
                logger.warning("%s", error)


def _has_order(job: Job) -> bool:
    """Items with an `AnyOf` have none, whichever key they ran under."""
    return job.key is not None and type(job.key) is not AnyOf and job.options.any_of is None
