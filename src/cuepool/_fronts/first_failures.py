"""Notices a function that fails on every item, before the whole input has been paid for."""

from __future__ import annotations

from typing import Final

from .._jobs.job import FAILED, Job
from .._values.errors import PoolError, chained

_ENOUGH: Final = 100


class EveryItemFails(PoolError):
    """The first items of a collection have all failed with one class of error: its cause."""


class FirstFailures:
    """Counts in input order, since quick failures can overtake slow successes."""

    def __init__(self) -> None:
        self.differ = False  # so there is nothing more to look for
        self._count = self._next_index = 0
        self._example: BaseException | None = None
        # Those that wait for earlier items to end.
        self._early: dict[int, BaseException | None] = {}

    def note(self, job: Job) -> PoolError | None:
        """Take in an item that did not succeed. Returns the error to stop with, once it is time."""
        self._early[job.index] = job.value if _is_the_functions_own(job) else None
        while self._next_index in self._early and self._count < _ENOUGH:
            error = self._early.pop(self._next_index)
            self._next_index += 1
            if error is not None:
                self.differ |= self._example is not None and type(error) is not type(self._example)
                self._example, self._count = error, self._count + 1
        if self.differ or self._count < _ENOUGH:
            return None
        message = (
            f"the first {_ENOUGH} items all failed with {type(self._example).__name__}, so the "
            "call has stopped: mend the function, or catch that error inside it if it is expected"
        )
        return chained(EveryItemFails(message), self._example)


def _is_the_functions_own(job: Job) -> bool:
    from .._values.http import diagnose

    is_known = job.is_suspect  # from the journal
    if job.outcome != FAILED or is_known or not job.attempts_made:
        return False
    diagnosis = diagnose(job.value)
    return diagnosis.status is None and not diagnosis.transient
