"""Limits on how fast tasks start."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, TypeAlias

from . import checks
from .checks import Duration


@dataclass(frozen=True, slots=True, init=False)
class Rate:
    """A rate limit: no span of `per` seconds holds more than `limit` starts, retries included.

    Pass it as a pool's `rate=` or `per_key_rate=`. Set it a little under the server's limit, since
    the network can bring two requests closer together.

    Starts follow an even schedule, so `Rate(1000, per=3600)` is one start every 3.6 seconds. Late
    starts catch up by 20 ms at most, and a pause or an idle spell saves up nothing. A task that is
    cancelled before it starts spends nothing. Tasks take their turns in order, so small costs do
    not starve a large one.

    Args:
        limit: The most starts, which is a whole number, or with `unit` the most of that unit.
        per: The length of the window, by default 1 second.
        burst: How many may go together, at most `limit`. By default they are spread evenly.
        unit: A name such as `"tokens"`. Each attempt then spends what its `cost=` has under that
            name, which `TaskContext.set_cost` can correct. By default the rate counts starts.

    Raises:
        PoolValidationError: If an argument has a bad value.

    Example:
        ```python
        from cuepool import Pool, Rate

        pool = Pool(8, rate=[Rate(500, per=60), Rate(90_000, per=60, unit="tokens")])
        answers = await pool.map(str.upper, ["a", "b"], cost=lambda prompt: {"tokens": 100})
        assert answers == ["A", "B"]
        ```
    """

    limit: float
    per: float
    burst: float | None
    unit: str | None

    def __init__(
        self,
        limit: float,
        per: Duration = 1.0,
        *,
        burst: float | None = None,
        unit: str | None = None,
    ) -> None:
        if unit is not None and not (isinstance(unit, str) and unit):
            raise checks.invalid("unit", 'a name, such as "tokens"', unit)
        seconds = checks.duration("per", per)
        if not seconds:
            raise checks.invalid("per", "more than zero seconds", per)
        limit = _quantity("limit", limit, unit)
        if unit is None and not isinstance(limit, int):
            rule = f"a whole number of starts (for this pace, use {_whole_rate(limit, seconds)})"
            raise checks.invalid("limit", rule, limit)
        if burst is not None:
            burst = _quantity("burst", burst, unit)
            if unit is None and not isinstance(burst, int):
                raise checks.invalid("burst", "a whole number of starts", burst)
            if burst > limit:
                raise checks.invalid("burst", f"at most the limit ({limit})", burst)
        for name, value in [("limit", limit), ("per", seconds), ("burst", burst), ("unit", unit)]:
            object.__setattr__(self, name, value)


def _quantity(option: str, value: Any, unit: str | None) -> float:
    rule = "a positive integer" if unit is None else "a finite, positive number"
    number = checks.amount(option, value, rule)
    if number <= 0:
        raise checks.invalid(option, rule, value)
    return int(number) if number == int(number) else number


def _whole_rate(limit: float, per: float) -> str:
    """The same even pace, spelt with a whole limit."""
    starts = int(2 * limit) if (2 * limit).is_integer() else ceil(limit)
    return f"Rate({starts}, per={per * starts / limit:.4g})"


@dataclass(frozen=True, slots=True, init=False)
class Adaptive:
    """A concurrency that the pool finds by itself, for a service whose limit you do not know.

    It follows the limit up and down, from refusals, latency and timeouts, and `stats().concurrency`
    shows where it is. Give the pool retries and `overload=`, or use `Pool.for_http`, since a limit
    is found by having a few calls refused. Rates and `Retry-After` still apply. If nested tasks
    hold every slot, it adds slots up to `max`.

    As `per_key_concurrency`, it makes the same search for each key. A key's tasks then overlap, and
    its refusals slow no other key. The limits of about a thousand idle keys are remembered.

    If every call is refused, the pool probes as a `Breaker` does. Probes then cost no attempts
    until a minute after the untried work has run out. To wait out a longer outage, add a `Breaker`.

    Args:
        max: The most tasks at once.
        min: The least that it goes down to, by default 1. The search takes 3 or 4 round trips, so
            give a short job a higher one.

    Raises:
        PoolValidationError: If an argument is not a positive count, or `min` is above `max`.

    Example:
        ```python
        from cuepool import Adaptive, Pool

        pool = Pool.for_http(Adaptive(500))
        assert await pool.map(abs, [-1, -2]) == [1, 2]
        assert pool.stats().concurrency < 500
        ```
    """

    max: int
    min: int

    def __init__(self, max: int, *, min: int = 1) -> None:
        object.__setattr__(self, "max", checks.count("max", max))
        object.__setattr__(self, "min", checks.count("min", min))
        if self.min > self.max:
            raise checks.invalid("min", f"at most max ({self.max})", min)


Rates: TypeAlias = Rate | Sequence[Rate] | None
"""What `rate=` takes: a `Rate`, several that all apply, or `None`."""
KeyRates: TypeAlias = Rates | Callable[[Any], Rates]
"""What `per_key_rate=` takes: `Rates`, or a plain function of the key that returns them.

An error from the function fails that key's task. A task with no key has no per-key rate.
"""


def check_rates(option: str, value: object) -> tuple[Rate, ...]:
    rates = () if value is None else tuple(value) if isinstance(value, list | tuple) else (value,)
    for rate in rates:
        if not isinstance(rate, Rate):
            raise checks.invalid(option, "a Rate, such as Rate(10, per=1), or a list of them", rate)
    return rates
