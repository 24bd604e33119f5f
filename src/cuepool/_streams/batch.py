"""The `batch` operator."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any, cast

from .._feed.batching import OpenBatch, OpenBatches
from .._feed.sources import END, WAIT, Gap
from .._values import checks
from .._values.batch import Batch, weight_of
from .._values.context import RecordContext
from .._values.errors import FatalError, without_first_frame
from .stages import Downstream, Head, Opener, Stage
from .steps import record_error


class Batching(Stage):
    def __init__(
        self,
        limits: Batch,
        key: Callable[[Any], Any] | None,
        open_upstream: Opener,
        downstream: Downstream,
    ) -> None:
        super().__init__(open_upstream(downstream._replace(yields=False)), downstream)
        self._limits = limits
        self._key = key
        self._measures = key is not None or limits.weight is not None
        head = self.upstream
        is_inert = not self._measures and type(head) is Head and head.is_inert
        self._pull_many = cast(Head, head).pull_many if is_inert else None
        # Otherwise each error that is going to be handled would cut every key's batch short.
        self._errors_overtake = downstream.handled and key is not None
        self._open = OpenBatches(
            downstream.call.loop, limits, OpenBatch, self._emit, self._wake_reader
        )
        # What goes out next: values or a gap, with their context, or else the source's error.
        self._ready: deque[tuple[Any, Any]] = deque()
        self._error: Exception | None = None

    def room(self) -> float:
        return self._open.room()

    def pull(self) -> Any:
        if not self._ready and self._error is None:
            self._fill()
        if self._ready:
            output, self.call.record = self._ready.popleft()
            return output
        if self._error is None:
            return WAIT
        try:
            raise self._error
        finally:
            self._error = None

    def _fill(self) -> None:
        """Read until something is ready, or the source has nothing for now."""
        pull, ready, open, measures = self.upstream.pull, self._ready, self._open, self._measures
        size = open.size
        key: Hashable = None
        batch = open.by_key.get(key)
        while not ready:
            try:
                value = pull()
            except Exception as error:
                if not open.by_key or isinstance(error, FatalError):
                    raise
                self._error = error
                open.close_all()
                return
            if type(value) is Gap:
                if value is not WAIT:
                    self._pass_on(value)
                return
            if measures:
                try:
                    key = None if self._key is None else checks.key(self._key(value))
                    weight = weight_of(value, self._limits)
                except (Exception, asyncio.CancelledError) as error:
                    self.call.failed += 1
                    self._pass_on(record_error(without_first_frame(error), value, "batch"))
                    return
                batch = open.with_room(key, weight)
            elif batch is None:
                batch = open.with_room(key, 0)
            batch.values.append(value)
            if self.tracked:
                batch.members.append(self.call.record)
            elif self._pull_many is not None:
                batch.values += self._pull_many(size - len(batch.values))
            if len(batch.values) == size or (measures and open.is_full(batch)):
                open.close(key)

    def _emit(self, batch: OpenBatch) -> None:
        record = None
        if self.tracked:
            record = RecordContext(batch.values, self.signal, tuple(batch.members))
        self._ready.append((batch.values, record))

    def _pass_on(self, gap: Gap) -> None:
        if gap is END or not self._errors_overtake:
            self._open.close_all()
        self._ready.append((gap, self.call.record))

    def _wake_reader(self) -> None:
        self.wake()

    def close(self, reason: object) -> None:
        self._open.stop_timers()
        super().close(reason)
