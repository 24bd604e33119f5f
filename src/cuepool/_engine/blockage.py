"""Warns, once, of a plain function that keeps blocking the event loop."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, Final

from .._values.callables import name_of

# A plain function that takes longer than this has blocked the loop.
BLOCKING_CALL: Final = 0.01

# A pause of the collector can land in any call, but not in several close together.
_MOST_JOBS_APART = 10
_FEWEST_CALLS = 3
_FEWEST_SECONDS = 0.1


class Blockage:
    """The latest run of blocking calls. Most pools have none, so the defaults are on the class."""

    _calls = _latest = 0
    _seconds = 0.0
    _warned: frozenset[str] = frozenset()

    def note(self, fn: Callable[..., Any], seconds: float, succeeded: int) -> None:
        """Count a blocking call, which came after `succeeded` jobs."""
        if succeeded - self._latest > _MOST_JOBS_APART:
            self._calls, self._seconds = 0, 0.0
        self._latest = succeeded
        self._calls += 1
        self._seconds += seconds
        name = name_of(fn)
        is_habit = self._calls >= _FEWEST_CALLS and self._seconds >= _FEWEST_SECONDS
        if is_habit and name not in self._warned:
            self._warned |= {name}
            warnings.warn(
                f"{name} keeps blocking the event loop, so nothing else runs beside it: "
                'pass executor="thread", or make it an async function',
                RuntimeWarning,
                stacklevel=1,
            )
