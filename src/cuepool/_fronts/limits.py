"""Checks a pool's limits and gives them to its engine, for `Pool()` and `resize` alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._engine.engine import Engine
from .._values import checks
from .._values.callables import require_call


def set_limits(engine: Engine, concurrency: Any, per_key: Any, rate: Any, key_rate: Any) -> None:
    """Set those that are not `...`. If one is wrong, none is set."""
    adaptive = rates = key_rates = None
    if (
        rate is not ...
        or key_rate is not ...
        or not (concurrency is ... or type(concurrency) is int)
    ):
        from .._values.rate import Adaptive, check_key_rates, check_rates

        adaptive = concurrency if isinstance(concurrency, Adaptive) else None
        rates = None if rate is ... else check_rates("rate", rate)
        key_rates = None if key_rate is ... else check_key_rates(key_rate)
    if concurrency is not ... and adaptive is None:
        concurrency = checks.count("concurrency", concurrency)
    if per_key is not ...:
        engine.queue.set_per_key(check_per_key(per_key))
        engine.end_express()
    if concurrency is not ...:
        if adaptive is not None or engine.pacer is not None:
            engine.need_pacer().adapt(adaptive)
        if adaptive is None:
            engine.set_limit(concurrency, paused=engine.paused)
    if rates is not None:
        engine.need_pacer().pool.set_rates(rates)
    if key_rates is not None:
        pacer = engine.need_pacer()
        pacer.keys.setting = key_rates
        pacer.waiting.offer_all()


def check_per_key(value: Any) -> int | Callable[[Any], int]:
    option = "per_key_concurrency"
    if not callable(value):
        return checks.count(option, value)
    require_call(option, checks.plain_function(option, value), f"{option}(key)")
    return value  # type: ignore[no-any-return]


def check_overload(value: Any) -> Any:
    if value is not None:
        require_call("overload", checks.plain_function("overload", value), "overload(error)")
    return value
