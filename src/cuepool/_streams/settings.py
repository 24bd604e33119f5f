"""The options of `map_async`, checked as the chain is built."""

from __future__ import annotations

import math
import sys
from typing import Any, NamedTuple

from .._fronts.feed import Recipe
from .._fronts.pool import Pool, PoolFront
from .._values import checks
from .._values.errors import PoolValidationError
from .._values.retry import check_retry
from .._values.signal import AbortSignal
from .steps import UserFunction, check_function

UNLIMITED = sys.maxsize


class Settings(NamedTuple):
    """`...` is left for the pool to fill in."""

    recipe: Recipe
    concurrency: int | None  # None follows the pool
    ordered: bool
    on_fail: UserFunction | None
    pool: Pool | PoolFront | None
    timeout: Any
    retry: Any
    executor: Any
    signal: AbortSignal | None


def check_settings(given: Settings) -> Settings:
    pool = given.pool._pool if isinstance(given.pool, PoolFront) else given.pool
    if pool is not None and not isinstance(pool, Pool):
        raise checks.invalid("pool", "a cuepool.Pool", pool)
    checks.flag("ordered", given.ordered)
    checks.signal(given.signal)
    if given.executor is not ... and given.executor is not None:
        from .._executors import check_executor

        check_executor(given.executor)
    timeout = ... if given.timeout is ... else checks.optional_duration("timeout", given.timeout)
    retry = ... if given.retry is ... else check_retry(given.retry)
    on_fail = None
    if given.on_fail is not None:
        if retry is not ... and retry is not None:
            raise PoolValidationError(
                "on_fail cannot be combined with retry: call failure.retry() in on_fail instead"
            )
        on_fail, retry = check_function("on_fail", given.on_fail, "on_fail(failure)"), None
    concurrency = _check_concurrency(given.concurrency, given.recipe.buffer, pool)
    return given._replace(concurrency=concurrency, timeout=timeout, retry=retry, on_fail=on_fail)


def _check_concurrency(value: Any, buffer: int | None, pool: Pool | None) -> int | None:
    if value is ...:
        least = 1 if pool is None else pool._engine.concurrency
    elif isinstance(value, float) and value == math.inf:
        least = UNLIMITED
    else:
        least = checks.count("concurrency", value)
    if buffer is not None and buffer < least:
        shown = math.inf if least == UNLIMITED else least
        raise checks.invalid("buffer", f"at least the concurrency ({shown})", buffer)
    return None if value is ... and pool is not None else least
