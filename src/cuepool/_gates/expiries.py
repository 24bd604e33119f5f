"""Keys in the order of the instants at which something about them is due."""

from __future__ import annotations

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import Generic, TypeVar

T = TypeVar("T")


class Expiries(Generic[T]):
    """A key may be listed more than once, so check that each one which comes up is still due."""

    __slots__ = ("_heap", "_serial", "first")

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, T]] = []
        self._serial = count().__next__  # keys need not be comparable
        self.first = inf  # the earliest instant

    def add(self, key: T, when: float) -> None:
        heappush(self._heap, (when, self._serial(), key))
        self.first = self._heap[0][0]

    def pop_until(self, now: float) -> Iterator[T]:
        heap = self._heap
        while heap and heap[0][0] <= now:
            key = heappop(heap)[2]
            self.first = heap[0][0] if heap else inf
            yield key

    def clear(self) -> None:
        self._heap.clear()
        self.first = inf
