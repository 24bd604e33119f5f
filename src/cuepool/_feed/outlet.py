"""A feed's results as a source, for a consumer or for the next stage of a stream."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from .ending import CLOSED
from .feed import Feed
from .sinks import QueueSink
from .sources import END, NOTHING, WAIT, Consumer, Gap, Source


class Outlet(Source):
    """A result keeps its place in the window until it is pulled."""

    __slots__ = ("_afterwards", "_has_started", "_held", "_sink", "_wake", "feed")

    runs_user_code = False  # what the feed reads, it reads in a context of its own

    def __init__(
        self, feed: Feed, sink: QueueSink, afterwards: Callable[[], Iterator[Any]] = ().__iter__
    ) -> None:
        """`afterwards` is asked, once the feed is over, for results that no job stands for."""
        self.feed = feed
        self._sink = sink
        self._held = sink.held
        self._afterwards = afterwards
        self._has_started = False
        self._wake: Callable[[], object] = feed.call.wake

    def connect(self, reader: Consumer) -> None:
        if reader.wake != self._wake:
            # By the next turn more results have come, and the reader takes them in one go.
            self._wake = partial(self.feed.call.loop.call_soon, reader.wake)

    def pull(self) -> Any:
        """The next result. One input is admitted in its place."""
        held, feed = self._held, self.feed
        while held and held[0].outcome:
            job = held.popleft()
            result, record, job.value = job.value, job.record, None
            feed.free_place(job)
            if record is not None:
                feed.call.record = record  # last, since reading on replaces it
            if result is not NOTHING:
                return result
        return self._pull_from_empty()

    def preview(self) -> Iterator[Any]:
        """What the next pulls will give, as far as that is known and is no error."""
        for job in self._held:
            if not job.outcome or type(job.value) is Gap:
                return
            yield job.value

    def _pull_from_empty(self) -> Any:
        feed = self.feed
        if not self._has_started:
            self._has_started = True
            feed.start()
            if feed.live and self._wake != feed.call.wake:
                # The caller may be busy with another source, and would not notice a shutdown.
                feed.driver.watch_for_shutdown()
            return self.pull()
        if self._held or not feed.is_over:
            self._sink.on_news = self._wake
            return WAIT
        if feed.state != CLOSED:
            for result in self._afterwards():
                return result
            feed.raise_ending()
        return END

    def close(self, reason: object) -> None:
        self._sink.on_news = None
        self.feed.close(reason)

    def dry_up(self) -> None:
        self.feed.source.dry_up()
        self.feed.wake()
