"""States a pool's current limits as the store takes them."""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache
from typing import Protocol

from .._gates.holds import HoldGate
from .._gates.rates import RateGate
from .._jobs.job import Lane
from .._scheduler.scheduler import Scheduler
from .._values.errors import PoolValidationError
from .._values.hashing import NoStableHash, stable_hash
from .._values.rate import Rate
from .member import Scope, scope_of
from .option import Shared
from .protocol import POOL

_cached_scope = lru_cache(256)(scope_of)


class Settings(Protocol):
    """What shared limits need of `_driver.limits.Limits`."""

    holds: HoldGate | None

    def need_rates(self) -> RateGate: ...
    def most_running(self, lane: Lane | None) -> int: ...


class Scopes:
    def __init__(self, shared: Shared, scheduler: Scheduler, settings: Settings) -> None:
        self._shares_slots = shared.concurrency
        self._scheduler, self._settings = scheduler, settings
        self._rates = settings.need_rates()

    def of_pool(self) -> Scope:
        slots = self._settings.most_running(None) if self._shares_slots else 0
        return _cached_scope(POOL, slots, self.rates_of_pool())

    def of_key(self, key: Hashable, now: float, lane: Lane | None = None) -> Scope:
        """`lane` is for a job that has taken over the lane of another key."""
        limit = self._settings.most_running(lane or self._scheduler.lanes[key])
        return Scope(name_of(key), *_cached_scope(POOL, limit, self.rates_of_key(key, now))[1:])

    def rates_of_pool(self) -> tuple[Rate, ...]:
        return tuple([meter.rate for meter in self._rates.pool.meters])

    def rates_of_key(self, key: Hashable, now: float) -> tuple[Rate, ...]:
        budget = self._rates.keys.find(key, now)
        return () if budget is None else tuple([meter.rate for meter in budget.meters])


def without_limits(key: Hashable) -> Scope:
    """The scope of a key, or with None of the pool, for an update that asks for no start."""
    return scope_of(POOL if key is None else name_of(key), 0, ())


def name_of(key: Hashable) -> str:
    try:
        return stable_hash(key)
    except NoStableHash as error:
        raise PoolValidationError(
            f"with shared=, a key must mean the same in every process, and {error} does not: "
            "use a str, a number or a tuple of them, such as key=account.id"
        ) from None
