"""How a feed ends: why, what becomes of its jobs and its source, and what its caller hears.

    READING -> FINISHING -> ABANDONED -> CLOSED

It is FINISHING once the input has ended, failed or been cut short; its jobs go on. It is ABANDONED
when nobody wants their outcomes any more, and CLOSED when its caller has left. It may skip states,
and never goes back. The methods that change the state only take note, as they are often called in
the middle of a step, and `act_on_news` acts on it.
"""

from __future__ import annotations

from contextvars import Context
from typing import TYPE_CHECKING, Any, Final

from .._driver.driver import Driver
from .._driver.submitter import Submitter, log_unseen_error
from .._jobs.job import (
    Delivery,
    Job,
    Terms,
)
from .._values.errors import PoolCancelledError, origin_of
from .._values.signal import unlisten
from .call import Call
from .rules import Rules
from .sinks import Sink
from .sources import Source

if TYPE_CHECKING:
    from .journaling import Journaling

READING: Final = 0
FINISHING: Final = 1
ABANDONED: Final = 2
CLOSED: Final = 3


class Ending(Submitter):
    """The half of a `Feed` that ends it."""

    __slots__ = (
        "_cancels_due",
        "_errors_shown",
        "_is_source_closed",
        "_may_refill",
        "_source_context",
        "call",
        "capture",
        "error",
        "is_exhausted",
        "is_short",
        "journal",
        "rules",
        "sink",
        "source",
        "state",
        "stopped",
        "undecided",
    )

    def __init__(
        self,
        call: Call,
        driver: Driver,
        terms: Terms,
        source: Source,
        rules: Rules[Any],
        sink: Sink,
    ) -> None:
        super().__init__(driver, terms, rules)
        self.call, self.rules, self.source, self.sink = call, rules, source, sink
        self.state: int = READING
        self.journal: Journaling | None = None
        self.capture: object = None  # its function, as an executor has pickled it
        self.undecided = 0  # jobs that have ended, and that the rules have yet to `deliver`

        # Why it ends.
        self.is_exhausted = False  # the input has ended
        self.error: BaseException | None = None  # to be raised in the end
        self.stopped: tuple[object] | None = None  # the reason of a cancel or of `clear_queue`
        self.is_short = False  # that stop took a job with it

        self._may_refill = False  # see `Feed.refill`. Any ending switches it off.
        self._source_context: Context | None = None  # in which to run the user's code
        self._cancels_due: tuple[object, Delivery] | None = None
        self._is_source_closed = False
        self._errors_shown: set[object] = set()

    @property
    def is_over(self) -> bool:
        """Whether the sink has had all that it will get."""
        if self.state == FINISHING:
            is_syncing = self.journal is not None and not self.journal.is_closed
            return not (self.live or self.undecided or is_syncing)
        return self.state != READING

    @property
    def has_unread_input(self) -> bool:
        return self.state == READING and not self.rules.has_read_all(self)

    @property
    def is_abandoned(self) -> bool:
        return self.state >= ABANDONED

    @property
    def is_stopping(self) -> bool:
        """Whether something other than the end of its input is ending it."""
        return self.is_abandoned or self.stopped is not None or self.error is not None

    @property
    def delays_drain(self) -> bool:
        """One that has a consumer reads only when that asks, which may be never."""
        return self.state == READING and self.sink.held is None

    def stop_reading(self) -> None:
        self.state, self._may_refill = max(self.state, FINISHING), False

    def fail(self, error: BaseException) -> None:
        """End with `error` when the jobs have. The first error wins."""
        if self.error is None and self.state < ABANDONED:
            self.error = error
        self.stop_reading()

    def give_up(self, error: Exception) -> None:
        self.fail(error)

    def halt(self, error: BaseException) -> None:
        self.rules.halt(self, error)

    def cut_short(self, reason: object) -> None:
        if self.stopped is None:
            self.stopped = self.stop_request or (reason,)
        self.stop_reading()

    def cancel_jobs(self, reason: object, delivery: Delivery = "now") -> None:
        self._cancels_due = reason, delivery

    def abandon(self, reason: object, delivery: Delivery = "now") -> None:
        if self.state < ABANDONED:
            self.state, self._may_refill = ABANDONED, False
            self.cancel_jobs(reason, delivery)

    def interrupted(self, reason: object) -> None:
        self.rules.interrupted(self, reason)

    def request_stop(self, reason: object) -> None:
        if self.rules.stop_halts_call:
            self.call.halted = True
        self._may_refill = False
        super().request_stop(reason)

    def stop(self, reason: object) -> None:
        self.interrupted(reason)
        self.act_on_news()

    def close(self, reason: object) -> None:
        if self.state == CLOSED:
            return
        self.abandon(reason)
        self.state, self.error = CLOSED, None
        self.capture = None
        if self.sink.held is not None:
            self.sink.held.clear()
        if self.signal is not None:
            unlisten(self.signal, self.request_stop)
        self._leave_pool()
        self.driver.workers.dismiss()  # they hold its caller's variables
        self._wind_up()
        self.driver.notify_waiters()

    def _leave_pool(self) -> None:
        raise NotImplementedError

    def _wind_up(self) -> None:
        """Act on the end of reading: cancel what is to be cancelled, and close the source."""
        reason = None
        if self._cancels_due is not None:
            (reason, delivery), self._cancels_due = self._cancels_due, None
            self.rules.cancelling(self, reason)
            if self.live:
                self.driver.cancel(list(self.live), reason, delivery)
        if not self._is_source_closed and (self.state == CLOSED or not self.is_exhausted):
            self._is_source_closed = True
            if self._source_context is None:
                self.source.close(reason)
            else:
                self._source_context.run(self.source.close, reason)
        if not self.live:
            if self.journal is not None:
                self.journal.close()
            self.call.release(self)
        if self.call.error is not None:
            self.call.stop(self.call.error)
        if self.is_over:
            self.sink.end()
        if self.state == CLOSED and not self.live:
            self.rules.left(self)

    def raise_ending(self) -> None:
        """Raise what a feed that is over ends with, if anything."""
        if self.error is not None:
            try:
                raise self.error
            finally:
                self.error = None
        if self.stopped is not None and (self.is_short or not self.rules.has_read_all(self)):
            raise PoolCancelledError(self.stopped[0])

    def _note_error(self, job: Job) -> None:
        """An error that comes once the call has ended reaches no caller, so log each kind."""
        origin = origin_of(job.value)
        if self.state < ABANDONED:
            self._errors_shown = {origin}
        elif origin not in self._errors_shown:
            self._errors_shown.add(origin)
            log_unseen_error(job)
