"""How a feed ends. Most methods only take note, and `wind_up` acts."""

from __future__ import annotations

from contextvars import Context

from .._engine.engine import Engine
from .._engine.group import Group, Terms
from .._engine.interruption import Delivery
from .._values.errors import PoolCancelledError, uncancelling
from .._values.signal import listen, unlisten
from .call import Call
from .sources import Source


class Ending(Group):
    """A feed can end in several ways at once, so each has its own mark."""

    __slots__ = (
        "_filling",
        "_reader_context",
        "_source_closed",
        "abandoned",
        "call",
        "cancelled",
        "cancels_due",
        "closed",
        "error",
        "exhausted",
        "fail_fast",
        "lost",
        "reading",
        "source",
        "stopped",
    )

    _reader_context: Context | None

    def __init__(self, call: Call, engine: Engine, terms: Terms, source: Source) -> None:
        Group.__init__(self, engine, terms)
        self.call = call
        self.source = source
        self.fail_fast = False
        self.reading = True
        self.exhausted = False  # the input has ended
        self.error: BaseException | None = None  # to be raised in the end
        self.stopped: tuple[object] | None = None  # a cancel or `clear_queue` ended the reading
        self.cancelled = False  # and it was a cancel
        self.lost = False  # a job went with it, so that the result would be short
        self.abandoned = False  # nobody wants the outcomes of the jobs that are left
        self.closed = False
        self.cancels_due: tuple[object, Delivery] | None = None  # with their reason
        self._filling = self._source_closed = False

    def start(self) -> None:
        self.call.groups.append(self)
        self.call.busy[self] = None
        self.engine.feeds[self] = None
        if self.signal is not None:
            listen(self.signal, self.request_stop)

    @property
    def delays_drain(self) -> bool:
        return False

    @property
    def has_read_all(self) -> bool:
        return self.exhausted

    @property
    def is_over(self) -> bool:
        return self.abandoned or not (self.reading or self.live)

    def input_raised(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt | SystemExit):
            self.fail(PoolCancelledError(error))
            self.engine.loop.call_soon(self.proceed)
            raise error
        self.fail(uncancelling(error, "the input"))

    def fail(self, error: BaseException) -> None:
        self.reading = self.express = False
        if self.error is None and not self.abandoned:
            self.error = error
        if self.fail_fast:
            self.abandon(error, "soon")

    def abandon(self, reason: object, delivery: Delivery = "now") -> None:
        self.reading = self.express = False
        if not self.abandoned:
            self.abandoned = True
            self.cancels_due = (reason, delivery)

    def cut_short(self, reason: object) -> None:
        self.reading = self.express = False
        if self.stopped is None:
            self.stopped = self.stop_request or (reason,)

    def interrupted(self, reason: object) -> None:
        """The pool's `cancel`, a signal, or the caller's cancellation."""
        if self.cancelled:
            return
        self.cancelled = True
        self.cut_short(reason)
        if not self.fail_fast:
            self.cancels_due = (reason, "now")
        elif self.live or not self.has_read_all:
            self.lost = True
            self.abandon(reason)

    def stop(self, reason: object) -> None:
        self.interrupted(reason)
        self.proceed()

    def close(self, reason: object) -> None:
        if not self.closed:
            self.closed = True
            self.abandon(reason)
            self.error = None
            if self.signal is not None:
                unlisten(self.signal, self.request_stop)
            engine = self.engine
            engine.feeds.pop(self, None)
            engine.express.pop(self, None)
            engine.hungry.pop(self, None)
            self.wind_up()
            if engine.lookout is not None or engine.waits.drains or engine.audience is not None:
                engine.look_around()

    def wind_up(self) -> None:
        """Act on the end of reading: cancel what is to be cancelled, and close the source."""
        if self._filling:
            return
        reason = None
        if self.cancels_due is not None:
            (reason, delivery), self.cancels_due = self.cancels_due, None
            if self.live:
                self.engine.cancel(list(self.live), reason, delivery)
        if not self._source_closed and (self.closed or not self.exhausted):
            self._source_closed = True
            if self._reader_context is None:
                self.source.close(reason)
            else:
                self._reader_context.run(self.source.close, reason)
        if not self.live:
            self.call.release(self)

    def raise_ending(self) -> None:
        """Raise what a feed that is over ends with, if anything."""
        if self.error is not None:
            try:
                raise self.error
            finally:
                self.error = None
        if self.stopped is not None and (self.lost or not self.has_read_all):
            raise PoolCancelledError(self.stopped[0])
