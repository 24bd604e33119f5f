"""Totals that take the same memory however much is added to them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from heapq import nlargest


class Durations:
    """Percentiles to within 2%. Each is a value that was really seen."""

    def __init__(self) -> None:
        self._counts: defaultdict[int, int] = defaultdict(int)
        self._largest: defaultdict[int, float] = defaultdict(float)

    def add(self, seconds: float) -> None:
        band = int(51 * math.log(seconds + 1e-9))
        self._counts[band] += 1
        if seconds > self._largest[band]:
            self._largest[band] = seconds

    def percentile(self, percent: int) -> float:
        wanted = sum(self._counts.values()) * percent / 100
        seen = 0
        for band, count in sorted(self._counts.items()):
            seen += count
            if seen >= wanted:
                return self._largest[band]
        return 0.0


@dataclass(slots=True)
class Entry:
    name: str
    rank: float
    amount: float = 0.0
    count: int = 0
    at_once: int = 1  # for a key, the highest limit that it had


class Leaders:
    """The names with the largest totals, among any number of names.

    A newcomer is ranked as if it already had the largest total that was ever dropped, so a name
    that is truly ahead stays, however late it comes. Its own total may then be short.
    """

    _KEPT = 1000

    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}
        self._floor = 0.0
        self.is_exact = True

    def add(self, name: str, amount: float, at_once: int = 1) -> None:
        entry = self._entries.get(name)
        if entry is None:
            if len(self._entries) >= 2 * self._KEPT:
                self._drop_the_lower_half()
            entry = self._entries[name] = Entry(name, self._floor)
        entry.rank += amount
        entry.amount += amount
        entry.count += 1
        if at_once > entry.at_once:
            entry.at_once = at_once

    def top(self, count: int) -> list[Entry]:
        return nlargest(count, self._entries.values(), key=lambda it: (it.amount, it.count))

    def _drop_the_lower_half(self) -> None:
        ranked = sorted(self._entries.values(), key=lambda entry: entry.rank, reverse=True)
        self._entries = {entry.name: entry for entry in ranked[: self._KEPT]}
        self._floor = ranked[self._KEPT].rank
        self.is_exact = False


class Series:
    """Named sums over time. When a run outgrows its buckets, they become twice as wide."""

    _MOST_BUCKETS = 1024

    def __init__(self, names: Sequence[str]) -> None:
        self.width = 2.0**-16
        self.columns = {name: [0.0] * self._MOST_BUCKETS for name in names}

    def count(self, name: str, when: float) -> None:
        bucket = self._bucket(when)
        self.columns[name][bucket] += 1

    def spread(self, start: float, end: float, levels: Sequence[int]) -> None:
        """Add the area under steady levels, which belong to the first columns."""
        last = self._bucket(end)
        width = self.width
        for bucket in range(int(start / width), last + 1):
            stop = end if bucket == last else (bucket + 1) * width
            seconds, start = stop - start, stop
            for column, level in zip(self.columns.values(), levels, strict=False):
                column[bucket] += level * seconds

    def averages(self, name: str, end: float, group: int = 1) -> Iterator[tuple[float, float]]:
        """When each `group` of buckets starts, and its sum per second."""
        column, span = self.columns[name], self.width * group
        steps = max(round(end / span), 1) if end else 0
        for step in range(steps):
            start, first = step * span, step * group
            if step + 1 < steps:
                yield start, sum(column[first : first + group]) / span
            else:
                yield start, sum(column[first:]) / (end - start)

    def _bucket(self, when: float) -> int:
        while when >= self.width * self._MOST_BUCKETS:
            self.width *= 2
            for column in self.columns.values():
                pairs = [a + b for a, b in zip(column[::2], column[1::2], strict=True)]
                column[:] = pairs + [0.0] * len(pairs)
        return int(when / self.width)
