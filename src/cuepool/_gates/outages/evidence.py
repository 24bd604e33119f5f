"""Says what one failed attempt shows of the service."""

from __future__ import annotations

import logging
from asyncio import CancelledError
from enum import Enum, auto

from ..._jobs.events import AttemptFailure
from ..._jobs.job import Job
from ..._values.breaker import Breaker
from ..._values.errors import FatalError, PoolCancelledError, PoolDeadlineError, PoolValidationError
from ..._values.retry import Predicate, RetryContext, as_predicate

logger = logging.getLogger("cuepool")

_UNRELATED = (CancelledError, PoolCancelledError, FatalError, PoolValidationError)


class Evidence(Enum):
    NONE = auto()
    ANSWER = auto()  # the service is there, whatever it made of the task
    FAILURE = auto()
    DENIAL = auto()  # a `stop_on` error


class Weigher:
    """Applies a breaker's `when` and `stop_on`. With no breaker, transient HTTP errors count."""

    def __init__(self, breaker: Breaker | None) -> None:
        self._has_breaker = breaker is not None
        self._when = None if breaker is None else _predicate("when", breaker.when)
        self._stop_on = None if breaker is None else _predicate("stop_on", breaker.stop_on)

    def weigh(self, job: Job, failure: AttemptFailure, now: float) -> Evidence:
        error = failure.error
        if isinstance(error, _UNRELATED) or not isinstance(error, Exception):
            return Evidence.NONE
        if isinstance(error, PoolDeadlineError) and job.duration(now) < error.timeout / 2:
            return Evidence.NONE  # the attempt had too little time to be called hung
        if self._stop_on is not None and _holds("stop_on", self._stop_on, job, error):
            return Evidence.DENIAL
        if failure.waits_too_long or _is_throttling(failure):
            return Evidence.NONE
        return Evidence.FAILURE if self._is_transient(job, failure, error) else Evidence.ANSWER

    def _is_transient(self, job: Job, failure: AttemptFailure, error: Exception) -> bool:
        if self._when is not None:
            return _holds("when", self._when, job, error)
        if self._has_breaker:
            return not failure.is_declined
        return failure.overload is not None or failure.diagnosis.transient


def _is_throttling(failure: AttemptFailure) -> bool:
    """A 429 that names its wait comes from a service that works. A 503 does not."""
    names_wait = failure.overload is not None and failure.overload.retry_after is not None
    return names_wait and (failure.diagnosis.status or 0) < 500


def _predicate(option: str, test: object) -> Predicate | None:
    return None if test is None else as_predicate(option, test)


def _holds(option: str, test: Predicate, job: Job, error: Exception) -> bool:
    retry, item = job.group.retry, job.group.work.item_of(job)
    attempts = 1 if retry is None else retry.attempts
    context = RetryContext(job.charged_attempts, attempts, job.key, 0, error, item, None)
    try:
        return bool(test(error, context))
    except Exception:
        logger.exception("the breaker's %s raised, which counts as False", option)
        return False
