"""The pool's own options, policies, hooks and errors."""

from datetime import timedelta
from typing import assert_type

from cuepool import (
    AbortSignal,
    Hooks,
    KeyStats,
    Pool,
    PoolStats,
    PoolTimeoutError,
    Retry,
    RetryBackoff,
    RetryContext,
    RetryPredicate,
    TaskErrorEvent,
    TaskStartEvent,
)


async def pause(ctx: RetryContext) -> timedelta:
    return timedelta(seconds=ctx.attempt)


def is_early(error: Exception, ctx: RetryContext) -> bool:
    return ctx.attempt < 2


def log_error(event: TaskErrorEvent) -> None:
    assert_type(event.error, BaseException)


def every_kind_of_policy_is_accepted(backoff: RetryBackoff, retry_if: RetryPredicate) -> None:
    Retry(attempts=3, backoff=backoff, retry_if=retry_if)
    Retry(retries=2, backoff="exponential", min_delay=0.1, max_delay=timedelta(1), jitter=True)
    Retry(retries=2, backoff=pause, retry_if=OSError, jitter=0.5)
    Retry(retries=2, backoff=lambda ctx: assert_type(ctx, RetryContext).delay)
    Retry(retries=2, retry_if=(OSError, KeyError))
    Retry(retries=2, retry_if=lambda error: error.args)
    Retry(retries=2, retry_if=lambda error, ctx: ctx.attempt < 2)
    Retry(retries=2, retry_if=is_early)


async def the_pool_describes_itself(signal: AbortSignal, error: PoolTimeoutError) -> None:
    hooks = Hooks(on_start=lambda event: assert_type(event, TaskStartEvent), on_error=log_error)
    async with Pool(4, per_key_concurrency=2, timeout=1, retry=1, hooks=[hooks], grace=0) as pool:
        assert_type(pool, Pool)
        assert_type(pool.stats(), PoolStats)
        assert_type(pool.stats().keys, tuple[KeyStats, ...])
        assert_type(pool.clear_queue("why"), int)
        await pool.wait_for_size_below(1, signal=signal)
        await pool.drain(signal=signal)
    assert_type((error.timeout, error.attempt, error.task_id), tuple[float, int, str])


def wrong_calls_are_rejected(pool: Pool) -> None:
    Pool()  # type: ignore[call-arg]
    Pool(1.5)  # type: ignore[arg-type]
    Pool(1, hooks=log_error)  # type: ignore[arg-type]
    Retry(3)  # type: ignore[call-arg]
    Retry(retries=1, backoff="linear")  # type: ignore[arg-type]
    Retry(retries=1, retry_if="OSError")  # type: ignore[arg-type]
    Hooks(on_start=log_error)  # type: ignore[arg-type]
    pool.resize(4)  # type: ignore[call-arg]
    pool.stats().queued = 0  # type: ignore[misc]
