"""The line: which of the jobs that lack only a slot goes first."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush
from itertools import chain, count
from operator import itemgetter
from typing import Protocol

from .._jobs.job import Job, rank


class Order(Protocol):
    """It may hold jobs that have stopped waiting. The scheduler skips them as they come up."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Job]: ...

    def push(self, job: Job) -> None: ...

    def pop(self) -> Job | None: ...

    def may_pass(self, newcomer: Job, head: Job) -> bool:
        """Whether a job that has just come might go before the one that was first."""

    def keep(self, wanted: Callable[[Job], bool]) -> None:
        """Drop the other jobs."""


class OldestFirst:
    """The highest priority, and then the oldest."""

    __slots__ = ("_in_order", "_out_of_order")

    def __init__(self) -> None:
        # Most jobs arrive in order, and need no heap.
        self._in_order: deque[Job] = deque()
        self._out_of_order: list[tuple[tuple[int, int], Job]] = []

    def __len__(self) -> int:
        return len(self._in_order) + len(self._out_of_order)

    def __iter__(self) -> Iterator[Job]:
        return chain(self._in_order, map(itemgetter(1), self._out_of_order))

    def push(self, job: Job) -> None:
        in_order = self._in_order
        if not job.options.priority and (not in_order or in_order[-1].serial < job.serial):
            in_order.append(job)
        elif not job.options.priority and job.serial < in_order[0].serial:
            in_order.appendleft(job)  # a gate has sent the first one back
        else:
            heappush(self._out_of_order, (rank(job), job))

    def pop(self) -> Job | None:
        in_order, heap = self._in_order, self._out_of_order
        if heap and (not in_order or heap[0][0] < rank(in_order[0])):
            return heappop(heap)[1]
        return in_order.popleft() if in_order else None

    def may_pass(self, newcomer: Job, head: Job) -> bool:
        return newcomer.options.priority > head.options.priority

    def keep(self, wanted: Callable[[Job], bool]) -> None:
        self._in_order = deque(filter(wanted, self._in_order))
        self._out_of_order = [entry for entry in self._out_of_order if wanted(entry[1])]
        heapify(self._out_of_order)


class InTurn:
    """The highest priority, and then the order of arrival, which keeps a fair line's choices."""

    __slots__ = ("_heap", "_next_turn")

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, Job]] = []
        self._next_turn = count().__next__

    def __len__(self) -> int:
        return len(self._heap)

    def __iter__(self) -> Iterator[Job]:
        return map(itemgetter(2), self._heap)

    def push(self, job: Job) -> None:
        heappush(self._heap, (-job.options.priority, self._next_turn(), job))

    def pop(self) -> Job | None:
        return heappop(self._heap)[2] if self._heap else None
