"""What a failed attempt means: cancelled, failed for good, or worth another try."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any, TypeAlias

from .._values import checks
from .._values.callables import is_awaitable
from .._values.errors import FatalError, PoolCancelledError, add_note, chained, raisable
from .._values.retry import RetryContext, ask_retry_if, bounded_delay, scheduled_delay
from .job import CANCELLED, FAILED, RETRYING, RUNNING, Job

if TYPE_CHECKING:
    from .group import Answer
    from .worker import Worker

# A state, with the delay, value, error or reason that goes with it.
Verdict: TypeAlias = tuple[int, Any]

_CANCELLATIONS = (asyncio.CancelledError, PoolCancelledError)


async def conclude_failure(worker: Worker, job: Job, error: BaseException | None) -> None:
    """End an attempt that raised `error`, or that returned after its deadline (None)."""
    engine = worker.engine
    if job.state != RUNNING:
        worker.end(succeeded=False)
        engine.release_overdue(job)
        if isinstance(error, KeyboardInterrupt | SystemExit):
            raise error
        return
    state, value = _classify(worker, job, error)
    worker.end(succeeded=False)
    if state == FAILED:
        failure = value
        hold = engine.hold_after(job, failure)
        if hold is not None and _is_recoverable(worker, job, failure):
            state, value = await _decide(worker, job, failure)
            if state == RETRYING:
                engine.back_off(job, failure, max(value, hold))
                return
    if state == FAILED:
        note_origin(job, value)
    engine.finish(job, state, value)
    if state == FAILED and isinstance(value, KeyboardInterrupt | SystemExit):
        raise value
    del value  # on Python 3.12, a policy's error leads back to this frame


def note_origin(job: Job, error: BaseException) -> None:
    add_note(error, f"cuepool: in {job.group.describe(job)}, attempt {job.attempt}")


def _classify(worker: Worker, job: Job, error: BaseException | None) -> Verdict:
    worker.heed_stop_request()
    interruption = worker.interruption
    cancel = interruption and interruption.cancel_request
    if interruption is not None and interruption.timed_out and _is_ordinary(error):
        if cancel:
            return CANCELLED, cancel[0]
        return FAILED, chained(interruption.timeout_error(), error)
    assert error is not None
    if isinstance(error, _CANCELLATIONS):
        return CANCELLED, cancel[0] if cancel else getattr(error, "reason", None)
    return FAILED, raisable(error)


def _is_ordinary(error: BaseException | None) -> bool:
    """Whether a timeout takes the place of `error`."""
    return error is None or (
        isinstance(error, Exception | asyncio.CancelledError) and not isinstance(error, FatalError)
    )


def _is_recoverable(worker: Worker, job: Job, error: BaseException | None) -> bool:
    return (
        isinstance(error, Exception)
        and not isinstance(error, FatalError)
        and not worker.is_cancelled
        and job.group.may_recover(job)
    )


async def _decide(worker: Worker, job: Job, error: Exception) -> Verdict:
    async def answer(result: Any) -> Any:
        if not is_awaitable(result):
            return result
        if job.state == RUNNING:
            worker.engine.step_aside(job)
        return await result

    worker.forget_timeout()
    verdict: Verdict
    try:
        verdict = await job.group.recover(worker, job, error, answer)
    except BaseException as policy_error:
        if not worker.is_current():
            raise
        if isinstance(policy_error, _CANCELLATIONS):
            verdict = CANCELLED, getattr(policy_error, "reason", None)
        else:
            verdict = FAILED, chained(raisable(policy_error), error)
    worker.heed_stop_request()
    cancel = worker.interruption and worker.interruption.cancel_request
    if cancel and verdict[0] in (RETRYING, CANCELLED):
        verdict = CANCELLED, cancel[0]
    try:
        return verdict
    finally:
        # A policy's error refers to this frame, which must not refer back.
        del verdict, error


async def follow_policy(worker: Worker, job: Job, error: Exception, answer: Answer) -> Verdict:
    group = job.group
    retry = group.retry
    assert retry is not None
    context = RetryContext(
        attempt=job.attempt,
        attempts=retry.attempts,
        key=job.key,
        delay=scheduled_delay(retry, job.attempt),
        error=error,
        item=group.item_of(job),
        context=worker.attempt_context(),
    )
    if not await answer(ask_retry_if(retry, context)):
        return FAILED, error
    if not callable(retry.backoff):
        return RETRYING, context.delay
    delay = checks.duration("the result of backoff", await answer(retry.backoff(context)))
    return RETRYING, bounded_delay(retry, delay)
