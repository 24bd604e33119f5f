"""Learns from timeouts, for a service that leaves what it cannot take unanswered.

Too many of them cut the limit. If that does not halve them, load is not their cause: the
limit goes back up, and that many are tolerated. Calls are counted in the order that they
started, since timeouts come long after successes.
"""

from __future__ import annotations

from math import ceil, inf

from .sample import Sample

# Timeouts for each other call.
_TOLERATED = 0.1
# A count ends with this many timeouts, or with this many calls.
_SAMPLE, _MOST_CALLS = 30, 200
_GROWTH = 1.2


class TimeoutLimit:
    def __init__(self, least: int, most: int) -> None:
        self._least, self._most = least, most
        self.limit = most
        self.likely_to_hang: set[Sample] = set()  # the suspects in flight, once any call has hung
        self._tolerated = _TOLERATED
        self._timeout = 0.0
        self._since = -inf  # the count is of calls that began after this
        self._timeouts = self._calls = 0
        self._peak = 0  # in flight, which another limit may have kept under this one
        self._ranks: dict[Sample, int] = {}  # in the count, of those in flight
        self._before_cut: tuple[float, int] | None = None  # the odds, and the limit

    def start(self, call: Sample) -> None:
        if call.is_suspect:
            if self._timeout:
                self.likely_to_hang.add(call)
            return
        self._ranks[call] = self._calls = self._calls + 1
        self._peak = max(self._peak, call.in_flight)
        # Within two timeouts, half of the calls have had the time to run into one.
        is_ripe = (
            self._calls >= min(_MOST_CALLS, _SAMPLE * self.limit)
            and call.began >= self._since + 2 * self._timeout
        )
        if is_ripe and self._timeouts <= self._tolerated * self._calls / 2:
            self._before_cut = None
            self._move_to(self.limit * _GROWTH, call.began)

    def drop(self, call: Sample) -> None:
        self._ranks.pop(call, None)
        self.likely_to_hang.discard(call)

    def timed_out(self, call: Sample, now: float) -> None:
        self._timeout = now - call.began
        rank = self._ranks.pop(call, 0)
        self._timeouts += rank > 0
        if self._timeouts < _SAMPLE:
            return
        odds = self._timeouts / (rank - self._timeouts) if rank > self._timeouts else inf
        before, self._before_cut = self._before_cut, None
        if before is not None:
            if before[0] / 2 < odds < 1:
                self._tolerated = 2.5 * odds
                self._move_to(before[1], now)
                return
            self._tolerated = _TOLERATED
        if odds <= self._tolerated:
            self._move_to(self.limit * _GROWTH, now)
        else:
            self._before_cut = odds, before[1] if before else self.limit
            self._move_to(int(min(self._peak, self.limit) * max(1 - odds, 1 / 2)), now)

    def _move_to(self, limit: float, now: float) -> None:
        self.limit = min(max(ceil(limit), self._least), self._most)
        self._timeouts = self._calls = self._peak = 0
        self._since = now
        self._ranks.clear()
