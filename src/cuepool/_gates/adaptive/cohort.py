"""Measures latency on calls chosen as they start: the first to end would be the quick ones."""

from __future__ import annotations

from math import hypot, sqrt
from typing import NamedTuple

from .sample import Sample

FIRST_SIZE = 4
_FEWEST_CALLS, _MOST_CALLS = 8, 80
# Below this, latency is the loop's own jitter.
_NOISE_FLOOR = 0.001
# About what capping takes off the mean of a long-tailed latency, in standard deviations.
_TAIL = 0.8


class Reading(NamedTuple):
    """The mean of some latencies, with the slowest capped so that a heavy tail hardly moves it."""

    mean: float
    deviation: float
    calls: float
    in_flight: float  # on average, as they started

    @property
    def whole_mean(self) -> float:
        return self.mean + _TAIL * self.deviation

    @property
    def noise(self) -> float:
        return self.deviation / self.whole_mean

    @property
    def is_thin(self) -> bool:
        return self.calls < 2 * _FEWEST_CALLS

    def over(self, other: Reading) -> tuple[float, float]:
        """How many times slower these calls were than `other`'s, and the standard error of that."""
        slowdown = 1 + (self.mean - other.mean) / other.whole_mean
        # Few calls may well understate their own spread,
        spread = max(other.deviation, self.deviation * min(other.mean / self.mean, 1))
        own_error = max(spread, self.deviation) / sqrt(self.calls)
        # and an error in what is divided by grows with the ratio.
        other_error = spread * min(max(slowdown, 1), 1.5) / sqrt(other.calls - 3)
        return slowdown, hypot(own_error, other_error) / other.whole_mean

    def allows(self, latency: float) -> bool:
        """Whether one call that took this long could well have been among these."""
        return latency < 1.15 * self.mean + 0.7 * self.deviation

    def is_faster_than(self, other: Reading) -> bool:
        error = sqrt(self.deviation**2 / self.calls + other.deviation**2 / other.calls)
        return self.mean + 3 * error < 0.95 * other.mean

    def merged(self, other: Reading) -> Reading:
        calls = min(self.calls, _MOST_CALLS) + other.calls
        weight = other.calls / calls
        return Reading(
            self.mean + weight * (other.mean - self.mean),
            self.deviation + weight * (other.deviation - self.deviation),
            calls,
            other.in_flight,
        )


def cohort_size(unloaded: Reading | None, *, free: float, affordable: float) -> int:
    """Enough calls to see through the noise, and at least as many as cost no time."""
    noise = unloaded.noise if unloaded else 0
    wanted = max(150 * noise, free)
    return max(round(min(wanted, affordable, _MOST_CALLS)), _FEWEST_CALLS)


class Cohort:
    def __init__(self, size: int, least_in_flight: float) -> None:
        self.size = size
        self.least_in_flight = least_in_flight
        self.pending: set[Sample] = set()
        self._in_flight = 0.0
        self._latencies: list[float] = []
        self._passed_by = 0  # other calls that have ended since it was full

    @property
    def _is_full(self) -> bool:
        return len(self.pending) + len(self._latencies) >= self.size

    def offer(self, call: Sample) -> None:
        if call.in_flight >= self.least_in_flight and not self._is_full:
            self.pending.add(call)

    def measure(self, call: Sample, latency: float) -> None:
        if call in self.pending:
            self.pending.remove(call)
            self._latencies.append(max(latency, _NOISE_FLOOR))
            self._in_flight += call.in_flight / self.size
        elif self._is_full:
            self._passed_by += 1

    def is_done(self, patience: int) -> bool:
        """Whether three quarters have ended, or `patience` others have while they run on."""
        return self._is_full and (4 * len(self.pending) <= self.size or self._passed_by > patience)

    def close(self, now: float) -> Reading:
        """The slowest quarter count as no slower than the rest, so they need not be waited for."""
        so_far = sum(self._latencies) / len(self._latencies) if self._latencies else 0.0
        for call in list(self.pending):
            self.measure(call, max(now - call.began, so_far))
        latencies = sorted(self._latencies)
        kept = self.size - self.size // 4
        latencies[kept:] = [latencies[kept - 1]] * (self.size - kept)
        mean = sum(latencies) / self.size
        squares = sum((latency - mean) ** 2 for latency in latencies)
        # Capping hides some of the spread, which the smaller divisor makes up for.
        deviation = sqrt(squares * (self.size - 1)) / (kept - 1)
        return Reading(mean, deviation, self.size, self._in_flight)
