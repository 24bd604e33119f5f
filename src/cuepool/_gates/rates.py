"""The gate that keeps starts, and their costs, to the rates of the pool and of each key."""

from __future__ import annotations

from collections.abc import Iterable

from .._jobs.events import Listener
from .._jobs.job import Job
from .._values.errors import PoolValidationError
from .._values.rate import Rate
from .budget import Budget, KeyBudgets
from .gate import EPSILON, Gate, Wait
from .meter import Cost, Meter


class Bill:
    """What one attempt with a cost was charged, so that it can be corrected at any later time."""

    __slots__ = ("budgets", "cost", "entries")

    def __init__(self, budgets: tuple[Budget, ...], cost: Cost) -> None:
        self.budgets = budgets
        self.cost = cost
        self.entries: dict[Meter, int] = {}  # in each meter's history

    def counts(self, unit: str) -> bool:
        return any(meter.rate.unit == unit for it in self.budgets for meter in it.meters)


class RateGate(Gate):
    """Says when a job may start. It is the `counters` that hear of the starts."""

    def __init__(self) -> None:
        self.pool = Budget(is_for_key=False)
        self.keys = KeyBudgets()
        self._pool_only = (self.pool,)
        self._has_counted_units = False  # so jobs with a cost may be waiting

    def set_pool_rates(self, rates: tuple[Rate, ...]) -> None:
        self.pool.set_rates(rates)
        self._has_counted_units |= self.pool.counts_units

    @property
    def counters(self) -> list[Listener]:
        """They change with the rates."""
        counters: list[Listener] = list(self.pool.meters)
        if self._has_counted_units or self.keys.is_in_use:
            counters.append(_OwnCharges(self))
        return counters

    def check_submission(self, job: Job, now: float) -> None:
        cost = job.options.cost
        if cost is not None or self.pool.counts_units or self.keys.setting:
            budgets = self.budgets_of(job, now)
            for budget in budgets:
                budget.check_cost(cost)
            self._check_units(cost or (), budgets)

    def ask(self, job: Job, now: float) -> Wait | None:
        cost = job.options.cost
        for budget in self.budgets_of(job, now) if self.keys.is_in_use else self._pool_only:
            if budget.counts_units:
                budget.check_cost(cost)  # the rates may have changed since the job was submitted
            for meter in budget.meters:
                if meter.opens_at(meter.amount_of(cost) if cost else 1.0, now) > now + EPSILON:
                    if meter.is_prepaid(job):
                        break
                    at = budget.promise(cost, now)
                    return Wait("rate", "pool" if budget is self.pool else "key", at, at)
        return None

    def sweep(self, now: float) -> None:
        self.keys.sweep(now)

    def bill_of(self, job: Job) -> Bill:
        return (job.payer or job).options.bill or Bill(self.known_budgets(job), {})

    def correct(self, bill: object, key: object, cost: Cost, now: float) -> None:
        assert isinstance(bill, Bill)
        if len(bill.budgets) > 1:
            # A long attempt may outlast its key's budget.
            bill.budgets = self.keys.keep(key, bill.budgets[0], now), self.pool
        for budget in bill.budgets:
            for meter in budget.meters:
                if meter.rate.unit in cost:
                    # To a meter that is newer than the start, its window has passed.
                    entry, before = bill.entries.get(meter, -1), meter.amount_of(bill.cost)
                    meter.correct(entry, before, cost[meter.rate.unit], now)
        bill.cost = {**bill.cost, **cost}

    def _check_units(self, units: Iterable[str], budgets: Iterable[Budget]) -> None:
        if callable(self.keys.setting):
            return  # other keys may count a unit that this one does not
        rates = [*self.keys.setting, *(meter.rate for it in budgets for meter in it.meters)]
        known = {rate.unit for rate in rates if rate.unit is not None}
        for unit in units:
            if unit not in known:
                raise PoolValidationError(
                    f"cost must use the units of the pool's rates ({sorted(known)}), "
                    f"not {unit!r}: give the pool a Rate(limit, unit={unit!r})"
                )

    def budgets_of(self, job: Job, now: float) -> tuple[Budget, ...]:
        """The key's budget comes first, since a key that waits must not hold up the pool."""
        own = self.keys.find(job.key, now)
        return self._pool_only if own is None else (own, self.pool)

    def known_budgets(self, job: Job) -> tuple[Budget, ...]:
        """Like `budgets_of` for a job that was admitted. It calls no `per_key_rate` function."""
        own = self.keys.by_key.get(job.key)
        return self._pool_only if own is None else (own, self.pool)


class _OwnCharges(Listener):
    """What differs from job to job: its bill, and the meters of its key."""

    def __init__(self, rates: RateGate) -> None:
        self._rates = rates

    def admitted(self, job: Job, now: float) -> None:
        if cost := job.options.cost:
            job.options.bill = Bill(self._rates.known_budgets(job), cost)
        for meter in self._meters_of(job):
            meter.admitted(job, now)

    def began(self, job: Job, now: float) -> None:
        for meter in self._meters_of(job):
            meter.began(job, now)

    def withdrawn(self, job: Job, now: float) -> None:
        for meter in self._meters_of(job):
            meter.withdrawn(job, now)

    def _meters_of(self, job: Job) -> tuple[Meter, ...]:
        own = self._rates.keys.by_key.get(job.key)
        return () if own is None else own.meters
