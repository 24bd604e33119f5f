"""Warns of plain functions that keep blocking the event loop."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from .._values.callables import name_of


class BlockingCalls:
    """Counts slow calls, and warns once for each function."""

    # A pause of the collector can land in any call, but not in several close together.
    _MOST_JOBS_APART = 10
    _FEWEST_CALLS = 3
    _FEWEST_SECONDS = 0.1

    def __init__(self) -> None:
        self._calls = self._latest = 0
        self._seconds = 0.0
        self._warned: set[str] = set()

    def note(self, fn: Callable[..., Any], seconds: float, succeeded: int) -> None:
        """Count a blocking call, which came after `succeeded` jobs."""
        if succeeded - self._latest > self._MOST_JOBS_APART:
            self._calls, self._seconds = 0, 0.0
        self._latest = succeeded
        self._calls += 1
        self._seconds += seconds
        name = name_of(fn)
        is_habit = self._calls >= self._FEWEST_CALLS and self._seconds >= self._FEWEST_SECONDS
        if is_habit and name not in self._warned:
            self._warned.add(name)
            warnings.warn(
                f"{name} keeps blocking the event loop, so nothing else runs beside it: "
                'pass executor="thread", or make it an async function',
                RuntimeWarning,
                stacklevel=1,
            )
