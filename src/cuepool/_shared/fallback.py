"""Issues permits from this process's share of the limits, while the store cannot be reached.

The share's rates count only the starts that it has issued. They keep that history from one outage
to the next, so a store that comes and goes gives no extra starts.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache
from math import inf
from typing import Final

from .._driver.clock import Alarm
from .._driver.gate_host import PoolAsHost
from .._gates.budget import Budget
from .._gates.gate import EPSILON, Wait
from .._gates.rates import Bill, RateGate
from .._jobs.job import Job
from .._values.rate import Rate
from .client import StoreClient
from .member import Demand, Permit, scopes_used
from .permits import NO_COST
from .scopes import Scopes

_CHECK_EVERY: Final = 0.1  # whether the store is back, while jobs wait for the share


class Fallback:
    def __init__(
        self, processes: int, client: StoreClient, host: PoolAsHost, scopes: Scopes
    ) -> None:
        self._processes = processes
        self._client, self._host, self._scopes = client, host, scopes
        self._rates = RateGate()
        self._alarm: Alarm | None = None
        self.limits_changed()

    def limits_changed(self) -> None:
        self._rates.set_pool_rates(_share_of(self._scopes.rates_of_pool(), self._processes))
        self._rates.keys.set_rates(self._rates_of_key)

    def _rates_of_key(self, key: Hashable) -> tuple[Rate, ...]:
        return _share_of(self._scopes.rates_of_key(key, self._host.clock.now()), self._processes)

    def ask(self, job: Job, held_for: tuple[float, float], now: float) -> Wait | None:
        """`held_for` is what is known of the store's holds on the job's key and on the pool."""
        wait = self._wait_of(job, held_for, now)
        if wait is not None:
            self._alarm = self._alarm or Alarm(self._host.clock, self._check_store)
            self._alarm.set(now + _CHECK_EVERY)
        return wait

    def _wait_of(self, job: Job, held_for: tuple[float, float], now: float) -> Wait | None:
        if any(held_for):
            until = now + max(held_for)
            return Wait("hold", "key" if held_for[0] else "pool", until, until)
        # A cost beyond the share's limit starts once the window is empty, and delays the next.
        cost = job.options.cost
        for budget in self._rates.budgets_of(job, now):
            if _is_spent(budget, cost, now):
                opens_at = budget.promise(cost, now)
                return Wait("rate", "pool" if budget is self._rates.pool else "key", opens_at)
        slots = self._scopes.of_pool().limit
        is_full = slots and self._host.scheduler.running >= max(slots // self._processes, 1)
        return Wait("slots", "pool") if is_full and not job.group.is_nested else None

    def issue(self, job: Job, now: float) -> Permit:
        """Charge a start that `ask` has allowed."""
        cost, pool = job.options.cost or NO_COST, self._scopes.of_pool()
        key = None if job.key is None else self._scopes.of_key(job.key, now, job.lane)
        demand = Demand(key, 1, cost, job.group.slots_per_job, int(job.lane is not None))
        permit = Permit(*scopes_used(pool, demand), cost, at=0)
        budgets = self._rates.known_budgets(job)
        if cost:
            job.options.bill = permit.fallback_bill = Bill(budgets, cost)  # the meters write on it
        for budget in budgets:
            for meter in budget.meters:
                meter.admitted(job, now)
                meter.began(job, now)
        self._client.start_alone(permit, pool, self._host.clock.loop)
        return permit

    def correct(self, bill: Bill, key: Hashable, cost: dict[str, float], now: float) -> None:
        self._rates.correct(bill, key, cost, now)

    def sweep(self, now: float) -> None:
        self._rates.sweep(now)

    def stop(self, is_on_same_loop: bool) -> None:
        alarm, self._alarm = self._alarm, None
        if alarm is not None and is_on_same_loop:
            alarm.cancel()

    def _check_store(self, now: float) -> None:
        if not self._client.is_alone:
            self._host.scheduler.wake(inf)
            self._host.reopen()
        elif self._alarm is not None:
            self._alarm.set(now + _CHECK_EVERY)


def _is_spent(budget: Budget, cost: dict[str, float] | None, now: float) -> bool:
    return any(it.opens_at(it.amount_of(cost), now) > now + EPSILON for it in budget.meters)


@lru_cache(256)
def _share_of(rates: tuple[Rate, ...], processes: int) -> tuple[Rate, ...]:
    shares = []
    for rate in rates:
        limit, per = rate.limit / processes, rate.per
        burst = rate.burst and rate.burst / processes
        if rate.unit is None:
            # Starts are whole, so the window changes with the rounding, and the pace stays exact.
            whole = max(int(limit), 1)
            limit, per, burst = whole, per * whole / limit, burst and max(int(burst), 1)
        shares.append(Rate(limit, per, burst=burst, unit=rate.unit))
    return tuple(shares)
