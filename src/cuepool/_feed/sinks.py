"""Where a feed puts its finished jobs: in a list, in order of completion, or in input order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

from .._jobs.job import Job


class Sink(Protocol):
    """Its methods are called in mid-step, so they only take note and arrange a wake-up."""

    # The finished jobs that still take up a place in the window, or None if it keeps none.
    @property
    def held(self) -> deque[Job] | None: ...

    # If true, the feed appends each job to `held` as it is read.
    @property
    def in_input_order(self) -> bool: ...

    def put(self, job: Job) -> None:
        """Take a job whose `value` is what the caller is to get."""

    def end(self) -> None:
        """No more will come."""


class ListSink:
    """Puts each value at its item's index."""

    __slots__ = ("_values", "end")

    held = None
    in_input_order = False

    def __init__(self, on_end: Callable[[], None]) -> None:
        self._values: list[Any] = []
        self.end = on_end

    def put(self, job: Job) -> None:
        self.put_at(job.index, job.value)

    def put_at(self, index: int, value: Any) -> None:
        values = self._values
        try:
            values[index] = value
        except IndexError:
            values += [None] * (index + index // 8 + 16 - len(values))  # items end in any order
            values[index] = value

    def take(self, count: int) -> list[Any]:
        values, self._values = self._values, []
        del values[count:]
        return values


class QueueSink:
    """Keeps finished jobs for a consumer, which takes them from the front of `held`."""

    __slots__ = ("held", "in_input_order", "on_news")

    def __init__(self, in_input_order: bool) -> None:
        self.in_input_order = in_input_order
        self.held: deque[Job] = deque()
        self.on_news: Callable[[], object] | None = None  # called once, by the next thing to take

    def put(self, job: Job) -> None:
        if not self.in_input_order:
            self.held.append(job)
        if self.on_news is not None and self.held[0].outcome:
            self.end()

    def end(self) -> None:
        on_news, self.on_news = self.on_news, None
        if on_news is not None:
            on_news()
