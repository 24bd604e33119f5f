"""A feed whose results wait for a consumer."""

from __future__ import annotations

from collections import deque

from .._engine.job import RUNNING, SUCCEEDED, Job
from .feed import Feed
from .sources import END, WAIT, Gap, Reader, Source


class Outlet(Feed, Source):
    """A result keeps its place in the window until it is pulled."""

    __slots__ = ("_awaited", "out", "reader")

    runs_user_code = False  # what it reads, it reads in a context of its own

    def start(self) -> None:
        self.out: deque[Job] = deque()
        self._awaited = False  # the reader's last pull gave WAIT
        super().start()

    def connect(self, reader: Reader) -> None:
        self.reader = reader

    def proceed(self) -> None:
        if not self.reading:
            self.wind_up()
        elif self.elastic or self.open < (self.buffer or self.engine.concurrency):
            self.fill()
        if self._awaited:
            self.announce()

    def announce(self) -> None:
        """Wake the reader, if it is waiting and there is now something to pull."""
        if self._awaited and (
            (self.out and self.out[0].state >= SUCCEEDED) or (not self.reading and self.is_over)
        ):
            self._awaited = False
            if self.reader is self.call:
                self.call.wake()
            else:
                # By the next turn more results have come, and the reader takes them in one go.
                self.call.loop.call_soon(self.reader.wake)

    def next_result(self) -> Job | None:
        """The job whose result is next, if there is one. Pass it to `replace` once it is read."""
        out = self.out
        if out and out[0].state >= SUCCEEDED:
            return out.popleft()
        if self.started:
            return None
        self.fill_first()
        return self.next_result()

    def replace(self, job: Job) -> None:
        """Admit one input in the place of a result."""
        job.value = None
        engine = self.engine
        if (
            job.state == SUCCEEDED
            and self.open <= (self.buffer or engine.concurrency)
            and self.refill(job, 1)
        ):
            job.state = RUNNING
            engine.running += 1
            self.live[job] = None
            if self.line is not None:
                self.line.append(job)
        else:
            self.open -= 1
            if self.gated:
                engine.dispatch()
            if self.reading:
                self.fill(False)
            else:
                self.proceed()
        crew = engine.crew
        if not crew.turn_ends and crew.ready:
            # No worker is about. One comes at once; it may well get through all that is ready.
            crew.open_turn()
            crew.hire(1)

    def nothing(self) -> Gap:
        """What `pull` gives when there is nothing to take."""
        if self.out or not self.is_over:
            self._awaited = True
            return WAIT
        if not self.closed:
            self.raise_ending()
        return END

    def close(self, reason: object) -> None:
        self.out.clear()
        Feed.close(self, reason)

    def dry_up(self) -> None:
        self.source.dry_up()
        self.wake()
