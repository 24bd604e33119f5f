"""The `batch` operator."""

from __future__ import annotations

from typing import Any

from .._fronts.sources import WAIT, Gap
from .._values.context import RecordContext
from .._values.errors import FatalError
from .scope import Opener, Scope
from .stages import Stage


class Batch(Stage):
    def __init__(
        self, size: int, max_wait: float | None, open_upstream: Opener, scope: Scope
    ) -> None:
        super().__init__(open_upstream(scope._replace(windowed=False)), scope)
        self._size = size
        self._max_wait = max_wait
        self._values: list[Any] = []
        self._members: list[RecordContext] = []
        self._timer: Any = None
        self._due = self._closed = False
        self._next: list[tuple[Any, Any]] = []  # what ended the last batch early, and its context

    def room(self) -> float:
        return self._size - len(self._values)

    def pull(self) -> Any:
        if self._next:
            return self._pass_on(*self._next.pop())
        values = self._values
        while len(values) < self._size and not self._due:
            try:
                value = self.upstream.pull()
            except FatalError:
                raise
            except Exception as error:
                return self._flush_before(error)
            if value is WAIT:
                return WAIT
            if type(value) is Gap:
                return self._flush_before(value)
            if not values and self._max_wait is not None and not self._closed:
                self._timer = self.call.loop.call_later(self._max_wait, self._ring)
            values.append(value)
            if self.tracked:
                self._members.append(self.call.record)
        return self._flush()

    def _flush_before(self, ending: Any) -> Any:
        if not self._values:
            return self._pass_on(ending, self.call.record)
        self._next.append((ending, self.call.record))
        return self._flush()

    def _pass_on(self, ending: Any, record: Any) -> Any:
        if type(ending) is not Gap:
            raise ending
        self.call.record = record
        return ending

    def _flush(self) -> list[Any]:
        values, self._values = self._values, []
        self._stop_timer()
        if self.tracked:
            self.call.record = RecordContext(values, self.signal, tuple(self._members))
            self._members.clear()
        return values

    def _ring(self) -> None:
        self._due = True
        self.wake()

    def _stop_timer(self) -> None:
        self._due = False
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def close(self, reason: object) -> None:
        self._closed = True
        self._stop_timer()
        super().close(reason)
