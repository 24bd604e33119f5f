"""The rates of the whole pool, or of one key."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from math import inf, nextafter
from typing import Any

from .._values.errors import PoolValidationError
from .._values.rate import Rate, Rates, check_rates
from .expiries import Expiries
from .meter import Cost, Meter


class Budget:
    __slots__ = ("counts_units", "is_for_key", "meters", "setting")

    def __init__(self, *, is_for_key: bool) -> None:
        self.is_for_key = is_for_key
        self.meters: tuple[Meter, ...] = ()
        self.counts_units = False
        self.setting: object = None  # the option that a key's rates came from

    def set_rates(self, rates: tuple[Rate, ...]) -> None:
        """Each rate takes over the history of the old one in its unit that is most like it."""
        meters: list[Meter] = []
        for rate in rates:
            alike = [meter for meter in self.meters if meter.rate.unit == rate.unit]
            same_span = [it for it in alike if it.rate.per == rate.per and it not in meters]
            if same_span:
                same_span[0].change_to(rate)
                meters.append(same_span[0])
            elif alike:
                meters.append(max(alike, key=lambda meter: meter.rate.per).copy_for(rate))
            else:
                meters.append(Meter(rate, self.is_for_key))
        self.meters = tuple(meters)
        self.counts_units = any(rate.unit is not None for rate in rates)

    def check_cost(self, cost: Cost | None) -> None:
        for meter in self.meters:
            rate = meter.rate
            if rate.unit is None:
                continue
            if cost is None or rate.unit not in cost:
                raise PoolValidationError(
                    f"cost must give {rate.unit!r}, since a Rate counts it: "
                    f"pass cost={{{rate.unit!r}: n}}, or a function of the item that returns that"
                )
            if cost[rate.unit] > rate.limit:
                raise PoolValidationError(
                    f"cost[{rate.unit!r}] must be at most its Rate's limit ({rate.limit}), "
                    f"not {cost[rate.unit]:g}: this task could never start"
                )

    def promise(self, cost: Cost | None, now: float) -> float:
        """The instant at which a start that has to wait may come."""
        opens_at = max(meter.opens_at(meter.amount_of(cost), now) for meter in self.meters)
        for meter in self.meters:
            meter.promised = opens_at
        return opens_at

    @property
    def matters_until(self) -> float:
        return max((meter.matters_until for meter in self.meters), default=-inf)


class KeyBudgets:
    """A budget for each key whose history still matters."""

    def __init__(self) -> None:
        self.setting: tuple[Rate, ...] | Callable[[Any], Rates] = ()
        self.is_in_use = False  # there has been a setting
        self.by_key: dict[Hashable, Budget] = {}
        self._expiries: Expiries[Hashable] = Expiries()

    def set_rates(self, setting: tuple[Rate, ...] | Callable[[Any], Rates]) -> None:
        self.setting = setting
        for budget in self.by_key.values():
            budget.setting = None  # the same function may now answer differently
        self.is_in_use = bool(self.is_in_use or setting)

    def find(self, key: Hashable, now: float) -> Budget | None:
        """The key's budget, if it has rates or a history."""
        self.sweep(now)
        if key is None or not (self.setting or key in self.by_key):
            return None
        budget = self.by_key.get(key) or Budget(is_for_key=True)
        setting = self.setting
        if budget.setting is not setting:
            if callable(setting):
                budget.set_rates(check_rates("the result of per_key_rate", setting(key)))
            else:
                budget.set_rates(setting)
            budget.setting = setting
        return self.keep(key, budget, now)

    def keep(self, key: Hashable, budget: Budget, now: float) -> Budget:
        """The key's budget, which is `budget` if it has none."""
        if key not in self.by_key:
            self.by_key[key] = budget
            self._expiries.add(key, now)
        return self.by_key[key]

    def sweep(self, now: float) -> None:
        """Forget keys that no longer matter. It is called on use, so an idle pool has no timer."""
        if self._expiries.first >= now:
            return
        for key in self._expiries.pop_until(nextafter(now, -inf)):
            budget = self.by_key[key]
            until = budget.matters_until
            if until == inf:
                # It has a start reserved, which will matter for a whole window.
                until = now + min(meter.rate.per for meter in budget.meters)
            if until > now:
                self._expiries.add(key, until)
            else:
                del self.by_key[key]
                if not self.by_key:
                    self.by_key.clear()  # gives back the table
