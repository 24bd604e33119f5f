"""What one attempt has reserved from its budgets, and then spent."""

from __future__ import annotations

from math import inf

from .budget import Budget, Cost, amount_of
from .meter import Meter, Spending


class Bill:
    __slots__ = ("_is_reserved", "_spent", "budgets", "cost")

    def __init__(self, budgets: list[Budget], cost: Cost | None) -> None:
        self.budgets = budgets
        self.cost = cost
        self._is_reserved = False
        self._spent: dict[Meter, Spending] = {}

    def _shares(self) -> list[tuple[Meter, float]]:
        # Looked up each time, since a resize may have replaced the meters.
        return [(it, amount_of(self.cost, it.rate)) for each in self.budgets for it in each.meters]

    def reserve(self, now: float) -> None:
        self._is_reserved = True
        for budget in self.budgets:
            budget.reserve(self.cost, now)

    def spend(self, now: float) -> None:
        self._is_reserved = False
        self._spent = {meter: meter.settle(amount, now) for meter, amount in self._shares()}

    def refund(self) -> None:
        """Give back what was reserved, if the attempt never began."""
        if self._is_reserved:
            self._is_reserved = False
            for meter, amount in self._shares():
                meter.refund(amount)

    def correct(self, cost: Cost, now: float) -> None:
        for meter, amount in self._shares():
            if meter.rate.unit in cost:
                # To a meter that is newer than the start, its window has passed.
                spending = self._spent.get(meter) or Spending(-inf, amount)
                meter.correct(spending, cost[meter.rate.unit], now)
        self.cost = {**(self.cost or {}), **cost}
