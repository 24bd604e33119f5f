"""Stages that call no function of the user's: the start of a chain, and those that end it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

from .._feed.call import Call
from .._feed.inputs import SyncSource, open_source
from .._feed.sources import END, WAIT, Consumer, Gap, Source
from .._values.context import RecordContext
from .._values.signal import AbortSignal, call_from_anywhere, listen, unlisten

# A look at the clock costs as much as a stage.
_PULLS_PER_LOOK = 7
_MOST_AT_ONCE = 10_000  # between two looks
_MOST_SKIPPED_AT_ONCE = 256  # a source on another thread holds them all in memory


class Downstream(NamedTuple):
    """A chain is opened from its end, and each stage passes one of these to the one before it."""

    call: Call
    tracked: bool = False  # a later stage looks at record contexts, so they have to exist
    handled: bool = False  # a later `errors` may deal with a record error
    yields: bool = False  # the next stage, a `map_async` or a merge, yields to the loop itself


Opener: TypeAlias = Callable[[Downstream], Source]
Operator: TypeAlias = Callable[[Opener, Downstream], Source]


class Stage(Source):
    """Has one source before it, and passes on what it does not handle itself."""

    wake: Callable[[], None]  # its reader's own, since a stage does nothing until it is pulled

    def __init__(self, upstream: Source, downstream: Downstream) -> None:
        self.upstream = upstream
        self.call = downstream.call
        self.signal = AbortSignal()  # what its records see as ctx.signal
        self.tracked = downstream.tracked

    def connect(self, reader: Consumer) -> None:
        self.reader = reader
        self.wake = reader.wake
        self.upstream.connect(self)

    def room(self) -> float:
        return 1

    def close(self, reason: object) -> None:
        self.upstream.close(reason)

    def dry_up(self) -> None:
        self.upstream.dry_up()


class Head(Stage):
    """Gives each record its context, and keeps an input that never waits from holding the loop."""

    def __init__(self, items: Any, downstream: Downstream) -> None:
        super().__init__(open_source(downstream.call, items), downstream)
        self._yields = type(self.upstream) is SyncSource and not downstream.yields
        self._slice = downstream.call.slice
        self._unchecked = 0
        # Its items need no work each: a list, say, whose records have no contexts.
        self.is_inert = self._yields and not (self.tracked or self.upstream.runs_user_code)

    def connect(self, reader: Consumer) -> None:
        self.reader = reader
        self.upstream.connect(reader)

    def pull(self) -> Any:
        if self._unchecked:
            self._unchecked -= 1
        elif self._yields and self._slice.is_over():
            self._slice.loop.call_soon(self.reader.wake)
            return WAIT
        else:
            self._unchecked = _PULLS_PER_LOOK
        if not self.tracked:
            return self.upstream.pull()
        value = self.upstream.pull()
        if type(value) is not Gap:
            self.call.record = RecordContext(value, self.signal)
        return value

    def pull_many(self, most: int) -> Iterable[Any]:
        """Only if it `is_inert`."""
        assert type(self.upstream) is SyncSource
        self._unchecked = 0
        return self.upstream.pull_many(min(most, _MOST_AT_ONCE))


def open_head(items: Any, downstream: Downstream) -> Source:
    yields = downstream.yields or (
        downstream.call.may_read_inline and hasattr(type(items), "__aiter__")
    )
    if yields and not downstream.tracked:
        return open_source(downstream.call, items)
    return Head(items, downstream)


class Take(Stage):
    def __init__(self, count: int, open_upstream: Opener, downstream: Downstream) -> None:
        super().__init__(open_upstream(downstream._replace(yields=False)), downstream)
        self._left = count

    def room(self) -> float:
        return min(self._left, self.reader.room())

    def pull(self) -> Any:
        if not self._left:
            return END
        value = self.upstream.pull()
        if type(value) is not Gap:
            self._left -= 1
            if not self._left:
                record = self.call.record
                self.close(None)
                self.call.record = record
        return value


class Skip(Stage):
    def __init__(self, count: int, open_upstream: Opener, downstream: Downstream) -> None:
        super().__init__(open_upstream(downstream._replace(yields=False)), downstream)
        self._left = count

    def room(self) -> float:
        return min(self._left, _MOST_SKIPPED_AT_ONCE) + self.reader.room()

    def pull(self) -> Any:
        value = self.upstream.pull()
        while self._left and type(value) is not Gap:
            self._left -= 1
            value = self.upstream.pull()
        return value


class TakeUntil(Stage):
    def __init__(self, until: AbortSignal, open_upstream: Opener, downstream: Downstream) -> None:
        super().__init__(open_upstream(downstream._replace(yields=False)), downstream)
        self._until = until
        self._closed = False

    def connect(self, reader: Consumer) -> None:
        super().connect(reader)
        listen(self._until, self._notice)

    def _notice(self, _reason: object) -> None:
        call_from_anywhere(self.call.loop, self._stop_and_wake)

    def _stop_and_wake(self) -> None:
        if not self._closed:
            self.close(self._until.reason)
            self.wake()

    def pull(self) -> Any:
        if not self._closed and self._until.aborted:
            self.close(self._until.reason)
        return self.upstream.pull()

    def close(self, reason: object) -> None:
        self._closed = True
        unlisten(self._until, self._notice)
        super().close(reason)
