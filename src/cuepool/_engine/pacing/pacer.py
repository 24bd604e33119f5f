"""The scheduler's one door to pacing."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

from ..._values.context import CostCorrector
from ..._values.overload import DEFAULT_MAX_HOLD, Overloaded
from ..._values.signal import call_from_anywhere
from ..job import Job
from .bill import Bill
from .budget import Budget, Cost, KeyBudgets, check_units
from .meter import EPSILON
from .overloads import as_overload
from .waiting import WaitingRoom

if TYPE_CHECKING:
    from ..._values.rate import Adaptive
    from ..engine import Engine
    from .governor import Governor

_DEFAULT_HOLD = 1.0


class Pacer:
    def __init__(self, engine: Engine) -> None:
        self.pool = Budget()
        self.keys = KeyBudgets()
        self.waiting = WaitingRoom(engine)
        self.now = self.waiting.now
        self.overload: Callable[[Exception], Overloaded | None] | None = None
        self.max_hold = DEFAULT_MAX_HOLD
        self.blocks_pool = False  # why the last `admit` said no
        self._engine = engine
        self._governor: Governor | None = None
        self._costs: dict[Job, Cost] = {}
        self._bills: dict[Job, Bill] = {}

    def adapt(self, adaptive: Adaptive | None) -> None:
        """Take over the engine's limit, or with None give it back."""
        self._governor = None
        if adaptive is not None:
            from .governor import Governor

            self._governor = Governor(self._engine, adaptive)

    def make_room(self) -> bool:
        """Every slot is held by a job that waits for another. Add one, if the limit is ours."""
        return self._governor is not None and self._governor.make_room()

    def rest(self) -> None:
        self.waiting.close()
        if self._governor is not None:
            self._governor.rest()

    def change_loop(self, previous: asyncio.AbstractEventLoop) -> None:
        """Keep the history, and write off what the last loop left unfinished."""
        self.waiting.change_loop(previous)
        for job in [*self._bills, *self._costs]:
            self.forget(job)

    # A job's way through

    def price(self, job: Job, cost: Cost | None) -> None:
        """Raise if a new job could never start."""
        budgets = self._checked_budgets(job, cost, self.now())
        if cost is not None:
            check_units("cost", cost, budgets, self.keys)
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
        if len(budgets) > 1 and (opens_at := budgets[0].opens_at(cost, now)) > now + EPSILON:
            self.waiting.set_aside(job, budgets[0], opens_at)
            return False
        opens_at, governor = self.pool.opens_at(cost, now), self._governor
        if governor is not None and opens_at <= now + EPSILON:
            opens_at = governor.opens_at(now)
        if opens_at > now + EPSILON:
            self.blocks_pool = True
            self.waiting.keep_at_head(job, opens_at)
            return False
        self._bills[job] = bill = Bill(budgets, cost)
        bill.reserve(now)
        if governor is not None:
            governor.admitted(job, now)
        return True

    def started(self, job: Job) -> None:
        # There is no bill for a job that had its slot before there was any pacing.
        if bill := self._bills.get(job):
            now = self.now()
            bill.spend(now)
            if self._governor is not None:
                self._governor.started(job, now)

    def succeeded(self, job: Job) -> None:
        if self._governor is not None:
            self._governor.succeeded(job, self.now())

    def failed(self, job: Job, error: BaseException) -> float | None:
        """Hold back what an overload asks for. Returns how long, or None if that is too long."""
        if bill := self._bills.get(job):
            bill.refund()
        overload = as_overload(error, self.overload)
        wait = 0.0 if overload is None else self._hold(job, overload)
        if self._governor is not None:
            if isinstance(error, TimeoutError):
                self._governor.timed_out(job, self.now())
            self._governor.drop(job)
        return wait

    def forget(self, job: Job) -> None:
        """The job has ended. If it never started, it spends nothing."""
        self._costs.pop(job, None)
        if bill := self._bills.pop(job, None):
            bill.refund()
        if self._governor is not None:
            self._governor.drop(job)

    def _hold(self, job: Job, overload: Overloaded) -> float | None:
        told, now = overload.retry_after, self.now()
        if told is not None and told > self.max_hold:
            return None
        key = job.key if overload.scope == "key" else None
        if self._governor is None:
            hold = wait = min(_DEFAULT_HOLD, self.max_hold) if told is None else told
        else:
            # The governor slows the pool by itself, so the pool stops only when told to.
            hold = told or 0.0
            rest = self._governor.refused(job, key, hold if key is None else 0.0, now)
            wait = max(hold, min(rest, self.max_hold))
            if told is None and key is not None:
                hold = wait
        budget = self.pool if key is None else self.keys.keep(key, Budget(), now)
        budget.held_until = max(budget.held_until, now + hold)
        return wait

    # Costs

    def _checked_budgets(self, job: Job, cost: Cost | None, now: float) -> list[Budget]:
        self.keys.sweep(now)
        own = self.keys.find(job.key, now)
        budgets = [self.pool] if own is None else [own, self.pool]
        for budget in budgets:
            budget.check_cost(cost)
        return budgets

    def corrector(self, job: Job) -> CostCorrector:
        """What `ctx.set_cost` calls, from any thread and at any later time."""
        bill = self._bills.get(job) or Bill([self.pool], None)
        loop, key = self._engine.loop, job.key

        def correct(cost: Cost) -> None:
            check_units("set_cost", cost.keys() - (bill.cost or ()), bill.budgets, self.keys)
            if asyncio._get_running_loop() is loop:
                self._correct(bill, key, cost)
            else:
                call_from_anywhere(loop, self._correct, bill, key, cost)

        return correct

    def _correct(self, bill: Bill, key: Hashable, cost: Cost) -> None:
        now = self.now()
        if len(bill.budgets) > 1:
            # A long attempt may outlast its key's budget.
            bill.budgets[0] = self.keys.keep(key, bill.budgets[0], now)
        bill.correct(cost, now)
        if self._engine.queued or self._engine.retrying:
            self._engine.loop.call_soon(self.waiting.look_again, key)
