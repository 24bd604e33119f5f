"""The retry policy and its schedule of delays."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol, TypeAlias

from . import checks
from .callables import accepts, asks_for, require_call
from .checks import Duration, TaskKey
from .errors import PoolValidationError

# Stands in for "no cap", and leaves room for jitter below the largest float.
_LONGEST_DELAY = 1e300
_OPTIONS = ("attempts", "backoff", "min_delay", "max_delay", "jitter", "retry_if")


@dataclass(frozen=True, slots=True)
class RetryContext:
    """What `retry_if` and a `backoff` function know about a failed attempt.

    Attributes:
        attempt: The attempt that failed, from 1. Those that were free, as a `Breaker`'s probes are,
            do not count, so it can be lower than `ctx.attempt`.
        attempts: The most attempts that the policy allows.
        key: The task's key, or `None`.
        delay: The seconds that the built-in schedule would wait.
        error: The attempt's error.
        item: The item, or `None` outside collections and streams.
        context: The task's `TaskContext`, or the record's `RecordContext`.
    """

    attempt: int
    attempts: int
    key: TaskKey
    delay: float
    error: Exception
    item: Any
    context: Any


class _PredicateWithKeyword(Protocol):
    def __call__(self, error: Any, /, *, ctx: RetryContext) -> object: ...


RetryBackoff: TypeAlias = Callable[[RetryContext], Duration | Awaitable[Duration]]
"""A function for `Retry(backoff=...)`: it gets a `RetryContext`, and returns the delay."""
RetryPredicate: TypeAlias = (
    Callable[[Any], object] | Callable[[Any, RetryContext], object] | _PredicateWithKeyword
)
"""A function for `Retry(retry_if=...)`, of the error, or of the error and a `RetryContext`."""
_ErrorTypes: TypeAlias = type[BaseException] | tuple[type[BaseException], ...]
ErrorTest: TypeAlias = _ErrorTypes | RetryPredicate
Predicate: TypeAlias = Callable[[Exception, RetryContext], object]


class Retry:
    """Says which errors to retry, how often, and how long to wait first.

    Pass it as `retry=` to a pool or to one call; `retry=3` is short for `Retry(retries=3)`. A task
    that waits for its retry holds no slot, but keeps its key, so nothing of that key overtakes it.
    Cancellation, `FatalError`, `PoolDeadlineError` and `PoolValidationError` are never retried.

    The functions for `backoff` and `retry_if` may be async, and the task is in backoff while they
    are awaited. Neither runs after the last attempt. One that raises, or returns an invalid delay,
    ends the task with that error, chained to the original.

    Args:
        attempts: The most attempts, counting the first. By default `None`: give this or `retries`.
        retries: The most attempts after the first. By default `None`.
        backoff: The default, `"fixed"`, waits `min_delay`. `"exponential"` waits
            `min_delay * 2 ** (attempt - 1)`. A function gets a `RetryContext`, and returns the
            delay.
        min_delay: The shortest delay, a function's too. By default 0, or 0.1 seconds with
            exponential backoff.
        max_delay: The longest delay, a function's too. By default there is no limit.
        jitter: A width `j` from 0 to 1, where `True` is 1. The delay `d` is drawn evenly from the
            part of `d * (1 - j)` to `d * (1 + j)` that lies within the bounds. By default `False`.
        retry_if: The errors to retry: an exception class, a tuple of them, or a function of
            `(error)` or `(error, ctx)`, where `ctx` is a `RetryContext`. By default, all.

    Raises:
        PoolValidationError: If an argument has a bad value, or not exactly one of `attempts` and
            `retries` is given.

    Example:
        ```python
        from cuepool import Pool, Retry

        errors = [ConnectionError(), ConnectionError()]


        async def fetch():
            if errors:
                raise errors.pop()
            return "ok"


        retry = Retry(attempts=5, backoff="exponential", jitter=True, retry_if=ConnectionError)
        assert await Pool(4, retry=retry).run(fetch) == "ok"
        ```
    """

    __slots__ = ("_ask", "attempts", "backoff", "jitter", "max_delay", "min_delay", "retry_if")

    def __init__(
        self,
        *,
        attempts: int | None = None,
        retries: int | None = None,
        backoff: Literal["fixed", "exponential"] | RetryBackoff = "fixed",
        min_delay: Duration | None = None,
        max_delay: Duration | None = None,
        jitter: bool | float = False,
        retry_if: ErrorTest | None = None,
    ) -> None:
        self.attempts: int = _total_attempts(attempts, retries)
        self.backoff = _check_backoff(backoff)
        self.max_delay: float | None = checks.optional_duration("max_delay", max_delay)
        if min_delay is None:
            min_delay = min(0.1, self._cap) if backoff == "exponential" else 0
        self.min_delay: float = checks.duration("min_delay", min_delay)
        if self.min_delay > self._cap:
            raise checks.invalid("max_delay", f"at least min_delay ({self.min_delay})", max_delay)
        self.jitter: float = _check_jitter(jitter)
        self.retry_if: ErrorTest | None = retry_if
        self._ask = as_predicate("retry_if", retry_if)

    @property
    def retries(self) -> int:
        """The most attempts after the first."""
        return self.attempts - 1

    @property
    def _cap(self) -> float:
        return _LONGEST_DELAY if self.max_delay is None else self.max_delay

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Retry, **{name: getattr(self, name) for name in _OPTIONS}), ()

    def __repr__(self) -> str:
        return f"Retry({', '.join(f'{name}={getattr(self, name)!r}' for name in _OPTIONS)})"


def total_delay(retry: Retry | None, after: int = 1) -> float:
    """About how long a task waits in all if attempt number `after` and all later ones fail."""
    if retry is None:
        return 0.0
    attempts = range(after, min(retry.attempts, after + 1000))
    return sum(min(_base_delay(retry, attempt), retry._cap) for attempt in attempts)


def _base_delay(retry: Retry, attempt: int) -> float:
    growth = math.ldexp(1, min(attempt - 1, 1000)) if retry.backoff == "exponential" else 1
    return retry.min_delay * growth


def scheduled_delay(retry: Retry, attempt: int) -> float:
    """What the built-in schedule gives after failed attempt number `attempt`."""
    if callable(retry.backoff):
        return retry.min_delay
    return bounded_delay(retry, _base_delay(retry, attempt))


def bounded_delay(retry: Retry, delay: float) -> float:
    delay = min(max(delay, retry.min_delay), retry._cap)
    if not retry.jitter:
        return delay
    import random

    # Narrow the range, then draw. Clamping a draw would pile half of them onto one bound.
    low = max(delay * (1 - retry.jitter), retry.min_delay)
    high = min(delay * (1 + retry.jitter), retry._cap)
    return min(random.uniform(low, high), high)


def ask_retry_if(retry: Retry, context: RetryContext) -> object:
    return retry._ask(context.error, context)


def calls_user_code(retry: Retry) -> bool:
    """Whether a function of the user's will see a `RetryContext`."""
    return callable(retry.backoff) or not (retry.retry_if is None or _is_types(retry.retry_if))


def check_retry(value: object) -> Retry | None:
    """Turn a `retry=` option into a policy, or None when it switches retries off."""
    if value is None or value is False or isinstance(value, Retry):
        return value or None
    retries = checks.integer("retry", value, "a number of retries, a Retry or False")
    return Retry(retries=checks.count("retry", retries, least=0)) if retries else None


def _total_attempts(attempts: int | None, retries: int | None) -> int:
    if (attempts is None) == (retries is None):
        raise PoolValidationError(
            "Retry needs exactly one of attempts (which counts the first try) and retries "
            f"(which does not), not attempts={attempts!r} and retries={retries!r}"
        )
    if attempts is None:
        return checks.count("retries", retries, least=0) + 1
    return checks.count("attempts", attempts)


def _check_backoff(backoff: Any) -> Literal["fixed", "exponential"] | RetryBackoff:
    checks.refuse_coroutine("backoff", backoff)
    if callable(backoff):
        require_call("backoff", backoff, "backoff(ctx)")
    elif backoff not in ("fixed", "exponential"):
        raise checks.invalid("backoff", '"fixed", "exponential" or a function', backoff)
    return backoff  # type: ignore[no-any-return]


def _check_jitter(jitter: object) -> float:
    rule = "True, False or a number from 0 to 1"
    width = float(jitter) if isinstance(jitter, bool) else checks.amount("jitter", jitter, rule)
    if width > 1:
        raise checks.invalid("jitter", rule, jitter)
    return width


def _is_types(value: object) -> bool:
    kinds = value if isinstance(value, tuple) else (value,)
    return all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds)


def as_predicate(option: str, test: Any) -> Predicate:
    """Check what says which errors are meant, and give it one form."""
    if test is None:
        return lambda error, ctx: True
    if _is_types(test):
        return lambda error, ctx: isinstance(error, test)
    if not callable(test):
        checks.refuse_coroutine(option, test)
        rule = "an exception class, a tuple of them or a function"
        raise checks.invalid(option, rule, test)
    usage = f"{option}(error) or {option}(error, ctx)"
    if asks_for(test, "ctx", 1):
        require_call(option, test, usage, "ctx")
        return lambda error, ctx: test(error, ctx=ctx)
    if not accepts(test, 1) and accepts(test, 2):
        return test  # type: ignore[no-any-return]
    require_call(option, test, usage)
    return lambda error, ctx: test(error)
