"""Interleaves several sources."""

from __future__ import annotations

from collections import deque
from typing import Any

from .._driver.clock import TimeSlice
from .._feed.sources import END, WAIT, Consumer, Gap, Source
from .._values.errors import FatalError


class _Branch:
    def __init__(self, merge: Merge, source: Source) -> None:
        self.merge = merge
        self.source = source
        self.in_turn = True
        self.ended = False

    def wake(self) -> None:
        if not (self.in_turn or self.ended):
            self.in_turn = True
            self.merge.turns.append(self)
            self.merge.reader.wake()

    def room(self) -> float:
        return 1


class Merge(Source):
    """Sources take turns, and one that had to wait rejoins when its value arrives."""

    def __init__(self, sources: list[Source], time_slice: TimeSlice) -> None:
        self._slice = time_slice
        self._is_yielding = False
        self._branches = [_Branch(self, source) for source in sources]
        self.turns = deque(self._branches)
        self._left = len(sources)
        self._error: BaseException | None = None

    def connect(self, reader: Consumer) -> None:
        self.reader = reader
        for branch in self._branches:
            branch.source.connect(branch)

    def pull(self) -> Any:
        while self.turns:
            if self._slice.is_over():
                # If each source yielded for itself, the first to wake would use up every turn.
                return self._yield_to_loop()
            branch = self.turns.popleft()
            branch.in_turn = False
            if branch.ended:
                continue
            try:
                value = branch.source.pull()
            except FatalError:
                raise
            except Exception as error:
                value = END
                if self._error is None:
                    self._error = error
                    self.dry_up()
            if value is END:
                branch.ended = True
                self._left -= 1
            elif value is not WAIT:
                self._rejoin(branch)
                return value
        if self._left:
            return WAIT
        if self._error is not None:
            try:
                raise self._error
            finally:
                self._error = None
        return END

    def _yield_to_loop(self) -> Gap:
        if not self._is_yielding:
            self._is_yielding = True
            self._slice.loop.call_soon(self._go_on)
        return WAIT

    def _go_on(self) -> None:
        self._is_yielding = False
        self.reader.wake()

    def _rejoin(self, branch: _Branch) -> None:
        if not branch.in_turn:
            branch.in_turn = True
            self.turns.append(branch)

    def close(self, reason: object) -> None:
        for branch in self._branches:
            branch.source.close(reason)
            self._rejoin(branch)

    def dry_up(self) -> None:
        for branch in self._branches:
            branch.source.dry_up()
            self._rejoin(branch)
