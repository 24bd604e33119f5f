"""The scheduler's one door to pacing.

A job that waits for its key's budget is set aside, so it is in nobody's way. One that waits for
the pool's stays at the head of the line, so that small costs cannot starve a large one.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Hashable
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import TYPE_CHECKING

from ..._values import checks
from ..._values.context import CostCorrector
from ..._values.errors import PoolValidationError
from ..._values.overload import DEFAULT_MAX_HOLD, Overloaded
from ..._values.rate import Adaptive
from ..._values.signal import call_from_anywhere
from ..job import Job
from .budget import Budget, Cost, KeyBudgets, amount_of
from .meter import EPSILON, Meter, Spending

if TYPE_CHECKING:
    from ..engine import Engine

logger = logging.getLogger("cuepool")

_DEFAULT_HOLD = 1.0
_TIMER_RESOLUTION = 0.001


class Bill:
    """What one attempt has reserved, and then spent."""

    __slots__ = ("budgets", "reserved", "spent")

    def __init__(self, budgets: list[Budget]) -> None:
        self.budgets = budgets
        self.reserved: list[tuple[Meter, float]] = []
        self.spent: list[tuple[Meter, Spending]] = []

    def release(self, *, refund: bool) -> None:
        while self.reserved:
            meter, amount = self.reserved.pop()
            meter.release(amount, refund=refund)


class Pacer:
    def __init__(self, engine: Engine) -> None:
        self.pool = Budget()
        self.keys = KeyBudgets()
        self.overload: Callable[[Exception], Overloaded | None] | None = None
        self.max_hold = DEFAULT_MAX_HOLD
        self.blocks_pool = False  # why the last `admit` said no
        self._engine = engine
        self._costs: dict[Job, Cost] = {}
        self._bills: dict[Job, Bill] = {}
        self._set_aside: list[tuple[float, int, Hashable]] = []
        self._serial = count().__next__
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = inf
        self._clock_offset = 0.0

    def now(self) -> float:
        return self._engine.loop.time() + self._clock_offset

    def change_loop(self, previous: asyncio.AbstractEventLoop) -> None:
        """Keep the history, although the new loop's clock may start from anywhere."""
        self._clock_offset += previous.time() - self._engine.loop.time()
        self.rest()
        for bill in self._bills.values():
            bill.release(refund=True)
        self._bills.clear()
        self._costs.clear()

    # A job's way through

    def price(self, job: Job, cost: Cost | None) -> None:
        """Raise if a new job could never start."""
        budgets = self._checked_budgets(job, cost, self.now())
        if cost is not None:
            self._check_units("cost", cost, budgets)
            self._costs[job] = cost

    def admit(self, job: Job) -> bool:
        """Reserve the job's start, or see to it that it is offered again in time."""
        engine, now, cost = self._engine, self.now(), self._costs.get(job)
        self.blocks_pool = False
        try:
            budgets = self._checked_budgets(job, cost, now)
        except Exception as error:
            # The rates have changed since it was submitted.
            engine.fail_waiting(job, error)
            engine.loop.call_soon(engine.advance, job.group)
            return False
        for budget in budgets:
            opens_at = budget.opens_at(cost, now)
            if opens_at > now + EPSILON:
                self._defer(job, budget, opens_at)
                return False
        self._bills[job] = bill = Bill(budgets)
        for budget in budgets:
            for meter in budget.meters:
                amount = amount_of(cost, meter.rate)
                meter.reserve(amount, now)
                bill.reserved.append((meter, amount))
        return True

    def started(self, job: Job) -> None:
        bill = self._bills.get(job)
        if bill is None:
            return  # it had its slot before there was any pacing
        now, cost = self.now(), self._costs.get(job)
        bill.release(refund=False)
        for budget in bill.budgets:
            for meter in budget.meters:
                bill.spent.append((meter, meter.spend(amount_of(cost, meter.rate), now)))

    def succeeded(self, job: Job) -> None:
        pass

    def failed(self, job: Job, error: BaseException) -> float | None:
        """Hold back what an overload asks for. Returns how long, or None if that is too long."""
        if bill := self._bills.get(job):
            bill.release(refund=True)
        overload = self._as_overload(error)
        if overload is None:
            return 0.0
        wait = overload.retry_after
        if wait is None:
            wait = min(_DEFAULT_HOLD, self.max_hold)
        if wait > self.max_hold:
            return None
        now = self.now()
        whole_pool = job.key is None or overload.scope == "pool"
        budget = self.pool if whole_pool else self.keys.keep(job.key, Budget(), now)
        budget.held_until = max(budget.held_until, now + wait)
        return wait

    def forget(self, job: Job) -> None:
        """The job has ended. If it never started, it spends nothing."""
        self._costs.pop(job, None)
        if bill := self._bills.pop(job, None):
            bill.release(refund=True)

    def adapt(self, adaptive: Adaptive | None) -> None:
        """Take over the engine's limit, or with None give it back."""
        if adaptive is not None:
            self._engine.set_limit(adaptive.max, paused=self._engine.paused)

    def make_room(self) -> bool:
        """Every slot is held by a job that waits for another. Add one, if the limit is ours."""
        return False

    # Costs

    def _checked_budgets(self, job: Job, cost: Cost | None, now: float) -> list[Budget]:
        self.keys.sweep(now)
        own = self.keys.find(job.key, now)
        budgets = [self.pool] if own is None else [own, self.pool]
        for budget in budgets:
            budget.check_cost(cost)
        return budgets

    def _check_units(self, option: str, cost: Cost, budgets: list[Budget]) -> None:
        if callable(self.keys.setting):
            return  # other keys may count a unit that this one does not
        rates = [*self.keys.setting, *(it.rate for budget in budgets for it in budget.meters)]
        known = {rate.unit for rate in rates if rate.unit is not None}
        for unit in cost.keys() - known:
            raise PoolValidationError(
                f"{option} must use the units of the pool's rates ({sorted(known)}), not {unit!r}: "
                f"give the pool a Rate(limit, unit={unit!r})"
            )

    def corrector(self, job: Job) -> CostCorrector:
        """What `ctx.set_cost` calls, from any thread and at any later time."""
        bill, loop = self._bills.get(job) or Bill([self.pool]), self._engine.loop
        key, estimate = job.key, self._costs.get(job, {})

        def correct(cost: Cost) -> None:
            news = {unit: amount for unit, amount in cost.items() if unit not in estimate}
            self._check_units("set_cost", news, bill.budgets)
            if asyncio._get_running_loop() is loop:
                self._correct(bill, key, cost)
            else:
                call_from_anywhere(loop, self._correct, bill, key, cost)

        return correct

    def _correct(self, bill: Bill, key: Hashable, cost: Cost) -> None:
        now = self.now()
        for meter, spending in bill.spent:
            if meter.rate.unit in cost:
                meter.correct(spending, cost[meter.rate.unit], now)
        if len(bill.budgets) > 1:
            self.keys.keep(key, bill.budgets[0], now)
        if self._engine.queued or self._engine.retrying:
            self._engine.loop.call_soon(self._look_again, key)

    def _as_overload(self, error: BaseException) -> Overloaded | None:
        if isinstance(error, Overloaded):
            return error
        if self.overload is None or not isinstance(error, Exception):
            return None
        try:
            overload = self.overload(error)
            if overload is None or isinstance(overload, Overloaded):
                return overload
            raise checks.wrong_type("the result of overload", "an Overloaded or None", overload)
        except Exception:
            logger.exception("overload= failed, so the task's error counts as an ordinary one")
            return None

    # Waiting

    def _defer(self, job: Job, budget: Budget, until: float) -> None:
        if budget is self.pool:
            self.blocks_pool = True
            self._engine.queue.line_up(job)
        else:
            assert job.lane is not None
            job.lane.offered = None
            if not self.now() < budget.wakes_at <= until:
                budget.wakes_at = until
                heappush(self._set_aside, (until, self._serial(), job.key))
        self._wake_at(until)

    def _wake_at(self, at: float) -> None:
        if at < self._timer_at:
            if self._timer is not None:
                self._timer.cancel()
            self._timer_at = at
            self._timer = self._engine.loop.call_at(at - self._clock_offset, self._ring)

    def _ring(self) -> None:
        now, due = self.now(), self._timer_at
        self._timer, self._timer_at = None, inf
        if now + EPSILON < due:
            # uvloop rounds to the nearest millisecond. Asking for the rest would spin.
            self._wake_at(now + _TIMER_RESOLUTION)
            return
        while self._set_aside and self._set_aside[0][0] <= now + EPSILON:
            self._offer(heappop(self._set_aside)[2])
        if self._set_aside:
            self._wake_at(self._set_aside[0][0])
        self._engine.advance()

    def _offer(self, key: Hashable) -> None:
        if budget := self.keys.by_key.get(key):
            budget.wakes_at = inf
        if lane := self._engine.queue.lanes.get(key):
            self._engine.queue.offer(lane)

    def _look_again(self, key: Hashable) -> None:
        if lane := self._engine.queue.lanes.get(key):
            self._engine.queue.offer(lane)
        self._engine.advance()

    def offer_all(self) -> None:
        """Let every key that was set aside be looked at again."""
        while self._set_aside:
            self._offer(self._set_aside.pop()[2])

    def rest(self) -> None:
        """Nothing is waiting."""
        self.offer_all()
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._timer_at = None, inf
