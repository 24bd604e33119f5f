"""A feed whose results wait for a consumer."""

from __future__ import annotations

from collections import deque
from typing import Any

from .._engine.job import SUCCEEDED, Job
from .._values.outcomes import Fulfilled, blank
from .express import ExpressFeed
from .sources import END, WAIT, Reader, Source


class Outlet(ExpressFeed, Source):
    """A result keeps its place in the window until it is pulled."""

    __slots__ = ("_awaited", "_wakes_caller", "gives_records", "out", "reader")

    runs_user_code = False  # what it reads, it reads in a context of its own
    gives_records: bool  # a `Fulfilled` for each success, and not its bare value

    def start(self) -> None:
        self.out: deque[Job] = deque()
        self._awaited = False  # the reader's last pull gave WAIT
        super().start()

    def connect(self, reader: Reader) -> None:
        self.reader = reader
        self._wakes_caller = reader.wake == self.call.wake

    def succeed(self, job: Job, value: Any) -> bool:
        engine = self.engine
        running = engine.running - 1
        if not running or job.lane is not None:
            engine.succeed(job, value)
            return False
        engine.running = running
        engine.succeeded += 1
        job.state = SUCCEEDED
        job.value = value
        job.worker = None
        del self.live[job]
        if self.line is None:
            self.out.append(job)
        if self._awaited:
            self.announce()
        return False

    def proceed(self) -> None:
        if not self.reading:
            self.wind_up()
        elif self.elastic or self.open < self.window:
            self.fill()
        if self._awaited:
            self.announce()

    def announce(self) -> None:
        """Wake the reader, if it is waiting and there is now something to pull."""
        if self._awaited and (
            (self.out and self.out[0].state >= SUCCEEDED) or (not self.reading and self.is_over)
        ):
            self._awaited = False
            if self._wakes_caller:
                self.call.wake()
            else:
                # By the next turn more results have come, and the reader takes them in one go.
                self.call.loop.call_soon(self.reader.wake)

    def pull(self) -> Any:
        """The next result. One input is admitted in its place."""
        if not self.out:
            return self.nothing()
        job = self.out.popleft()
        if job.state != SUCCEEDED:
            self.out.appendleft(job)
            return self.pull_unsuccessful()
        if self.gives_records:
            result = blank(Fulfilled)
            result.index = job.index
            result.item = job.item
            result.value = job.value
        else:
            result = job.value
        job.value = None
        engine = self.engine
        if not (self.express and engine.running < engine.limit and self.refill(job)):
            self.free_place(job)
        elif not engine.crew.turn_ends:
            engine.crew.expect_burst()
        return result

    def pull_unsuccessful(self) -> Any:
        """What `pull` gives when the first job in `out` has not ended, or not well."""
        raise NotImplementedError

    def free_place(self, job: Job) -> None:
        engine = self.engine
        self.open -= 1
        if self.gated:
            engine.dispatch()
        if self.reading:
            self.fill(False)
        else:
            self.proceed()
        if not engine.crew.turn_ends and engine.crew.ready:
            engine.crew.expect_burst()
        if self.tracked:
            self.call.record = job.record  # last, since reading on replaces it

    def nothing(self) -> Any:
        """What `pull` gives when there is nothing to take."""
        if not self.started:
            self.fill_first()
            if self.live and not self._wakes_caller:
                # The caller may be busy with another source, and would not notice a shutdown.
                self.engine.post_lookout()
            return self.pull()
        if self.out or not self.is_over:
            self._awaited = True
            return WAIT
        if not self.closed:
            self.raise_ending()
        return END

    def close(self, reason: object) -> None:
        self.out.clear()
        super().close(reason)

    def dry_up(self) -> None:
        self.source.dry_up()
        self.wake()
