"""Decides whether a failed attempt is followed by another, and how soon."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from .._jobs.events import AttemptFailure
from .._jobs.job import BACKOFF, FAILED, Answer, Job, Verdict
from .._values import checks
from .._values.any_of import without
from .._values.errors import FatalError, PoolDeadlineError, PoolValidationError
from .._values.retry import RetryContext, ask_retry_if, bounded_delay, scheduled_delay

# Gives the verdict on a job, given the error and the `ctx` of its attempt.
Policy: TypeAlias = Callable[[Job, Exception, Any, Answer], Awaitable[Verdict]]


def policy_for(job: Job, failure: AttemptFailure) -> Policy | None:
    """Whom to ask about a failure, or None if it is final."""
    error, on_fail = failure.error, job.group.work.on_fail
    if not isinstance(error, Exception) or isinstance(error, FatalError | PoolDeadlineError):
        return None
    # `on_fail` decides for itself what is safe, and may have a value to stand in.
    if failure.used_up_retries or (failure.is_unsafe_to_repeat and on_fail is None):
        return None
    if job.options.any_of is not None and _leaves_key(job, failure):
        return move_at_once
    if failure.waits_too_long or not job.group.may_recover(job):
        return None
    return on_fail or _follow_retry_policy


def _leaves_key(job: Job, failure: AttemptFailure) -> bool:
    """Whether a job with an `AnyOf` moves to another key for no attempt. If so, note that."""
    history, any_of, retry = job.need_history(), job.options.any_of, job.group.retry
    assert any_of is not None
    is_new = job.key not in history.tried_keys
    history.tried_keys = [*(key for key in history.tried_keys if key != job.key), job.key]
    if retry is None or retry.attempts == 1 or len(any_of.keys) == 1:
        return False
    if failure.is_denial or failure.diagnosis.denied or failure.waits_too_long:
        job.options.any_of = without(any_of, job.key)
    else:
        is_held = failure.overload is not None and failure.overload.scope == "key"
        if not (is_held and is_new) or all(key in history.tried_keys for key in any_of.keys):
            return False
    history.free_attempts.add(job.attempt)
    return True


async def move_at_once(job: Job, error: Exception, ctx: Any, answer: Answer) -> Verdict:
    return BACKOFF, 0.0


async def _follow_retry_policy(job: Job, error: Exception, ctx: Any, answer: Answer) -> Verdict:
    retry = job.group.retry
    assert retry is not None
    if isinstance(error, PoolValidationError):
        return FAILED, error  # the pool was misused, and would be again
    context = RetryContext(
        attempt=job.charged_attempts,
        attempts=retry.attempts,
        key=job.key,
        delay=scheduled_delay(retry, job.charged_attempts),
        error=error,
        item=job.group.work.item_of(job),
        context=ctx,
    )
    if not await answer(ask_retry_if(retry, context)):
        return FAILED, error
    if not callable(retry.backoff):
        return BACKOFF, context.delay
    delay = checks.duration("the result of backoff", await answer(retry.backoff(context)))
    return BACKOFF, bounded_delay(retry, delay)
