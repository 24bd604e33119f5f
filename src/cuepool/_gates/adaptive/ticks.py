"""Notices a coarse clock: before Python 3.13, Windows shows only whole ticks of 15.6 ms."""

from __future__ import annotations

from typing import Final

_TICK: Final = 1 / 64
# The ticks are rounded to milliseconds, and the loop's own offset is a float.
_TOLERANCE: Final = 0.001
# A latency of fewer ticks than this cannot be measured to within a fifth.
_FEWEST_TICKS: Final = 4


class ClockTick:
    def __init__(self) -> None:
        self.blur = _FEWEST_TICKS * _TICK  # latencies up to this all look alike
        self._last: float | None = None

    def note(self, now: float) -> None:
        """One step between readings that is no whole number of ticks shows a fine clock."""
        if self.blur:
            step, self._last = 0.0 if self._last is None else abs(now - self._last), now
            if _TOLERANCE < step % _TICK < _TICK - _TOLERANCE or 0 < step < _TOLERANCE:
                self.blur = 0.0
