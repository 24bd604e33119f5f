"""Recognises a cap on calls at once: refusals that keep coming at one number in flight.

Calls on their way to the service or back count here and not there, which blurs a large number.
"""

from __future__ import annotations

from .sample import Sample

_BLUR = 0.08
_WITNESSES = 8
# Refusals at paces this far apart are not the work of a rate.
_RATE_SPREAD = 1.25


class Cap:
    def __init__(self, least: int) -> None:
        self.at = 0  # the fewest in flight that are too many, or 0 if there is no cap
        self._least = least
        # The refusals that agree with each other, and the calls accepted between them.
        self._low = self._high = self._witnesses = 0
        self._slowest = self._fastest = 0.0

    def explains(self, refused: Sample, accepted: list[Sample]) -> bool:
        """Set or move the cap if it accounts for a refusal. `accepted` came just before."""
        in_flight = refused.in_flight
        low, high = min(self._low, in_flight), max(self._high, in_flight)
        if high - low > _BLUR * high or in_flight <= self._least:
            return self._start_over(refused)
        self._low, self._high = low, high
        if self.at:
            self.at = min(self.at, in_flight)
            return True
        as_in_flighted = sum(
            call.in_flight >= in_flight + int(in_flight * _BLUR / 2) for call in accepted
        )
        if 10 * as_in_flighted > len(accepted):
            return self._start_over(refused)
        self._witnesses += len(accepted)
        self._slowest = min(self._slowest, refused.rate)
        self._fastest = max(self._fastest, refused.rate)
        is_sharp = low == high and 10 * sum(it.in_flight >= in_flight for it in accepted) < len(
            accepted
        )
        is_blurred = self._witnesses >= in_flight and self._fastest > _RATE_SPREAD * self._slowest
        if self._witnesses >= _WITNESSES and (is_sharp or is_blurred):
            self.at = in_flight
        return bool(self.at)

    def gives_way(self) -> bool:
        """A call got through at the cap. Returns whether that is the end of it."""
        self.at = (self.at + self._high) // 2 + 1 if self.at < self._high else 0
        return not self.at

    def _start_over(self, refused: Sample) -> bool:
        self.at = self._witnesses = 0
        self._low = self._high = refused.in_flight
        self._slowest = self._fastest = refused.rate
        return False
