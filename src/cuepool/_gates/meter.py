"""One rate's schedule and history. Time is given to it, so it knows no loop.

The schedule spreads starts out, and the history makes the limit absolute. A start is reserved
when it gets its slot, and enters the history only when its code really begins.
"""

from __future__ import annotations

from bisect import bisect_right
from math import inf

from .._jobs.events import Listener
from .._jobs.job import Job
from .._values.rate import Rate
from .gate import EPSILON

Cost = dict[str, float]

# Timers are late, on Windows by up to a tick of 15.6 ms, which at a high rate is several starts.
CATCH_UP = 0.02


class Meter(Listener):
    __slots__ = (
        "_amounts",
        "_credit",
        "_credit_expires",
        "_dropped",
        "_due",
        "_expired",
        "_forget_at",
        "_interval",
        "_is_for_key",
        "_limit",
        "_reserved",
        "_resumed",
        "_spent",
        "_times",
        "promised",
        "rate",
    )

    def __init__(self, rate: Rate, is_for_key: bool) -> None:
        self.rate = rate
        self._is_for_key = is_for_key
        self._limit, self._interval = float(rate.limit), rate.per / rate.limit
        self._due = -inf  # the next start on the even schedule
        self._resumed = -inf  # where that schedule last skipped idle time to
        self.promised = inf  # the instant that the next start was told to wait for
        self._reserved = self._spent = 0.0
        # What corrections gave back after the schedule had already paid for it.
        self._credit = self._credit_expires = 0.0
        # The history. Two lists of numbers cost far less than an object for each start.
        self._times: list[float] = []
        self._amounts: list[float] = []
        self._expired = 0  # entries at the front that no longer count
        self._dropped = 0  # entries that were once before those
        self._forget_at = -inf

    def amount_of(self, cost: Cost | None) -> float:
        unit = self.rate.unit
        return 1 if unit is None else cost.get(unit, 0) if cost else 0

    @property
    def matters_until(self) -> float:
        if self._reserved > EPSILON:
            return inf
        return max(self._due, self._times[-1] + self.rate.per) if self._times else self._due

    def opens_at(self, amount: float, now: float) -> float:
        """The earliest instant at which `amount` might be spent."""
        rate = self.rate
        at = self._due if amount else now
        if rate.burst is not None and rate.burst > amount > 0:
            at -= (rate.burst - amount) * self._interval
        if self._spent + self._reserved + amount <= self._limit:
            return at  # even if none of the history has expired
        self._forget(now)
        excess = self._spent + self._reserved + amount - rate.limit * (1 + EPSILON / 1000)
        for entry in range(self._expired, len(self._times)):
            if excess <= 0:
                break
            at = max(at, self._times[entry] + rate.per)
            excess -= self._amounts[entry]
        if excess > 0 and self._reserved > EPSILON:
            at = max(at, now + rate.per)
        return at

    def is_prepaid(self, job: Job) -> bool:
        return job.is_prepaid(by_key=self._is_for_key)

    def admitted(self, job: Job, now: float) -> None:
        """Reserve the start."""
        if job.options.stands_for and self.is_prepaid(job):
            return
        cost = job.options.cost
        amount = self.amount_of(cost) if cost else 1.0
        if now - self._due > CATCH_UP:
            self._due = self._resumed = max(min(self.promised, now), now - CATCH_UP)
        self.promised = inf
        self._due += amount * self._interval
        self._reserved += amount
        if cost and self._credit:
            self._use_credit(now)

    def _use_credit(self, now: float) -> None:
        """Bring the next start ahead of the even schedule, by what earlier ones did not use."""
        if now > self._credit_expires:
            self._credit = 0.0
        used = min(self._credit, max(self._due - now, 0) / self._interval)
        self._credit -= used
        self._due -= used * self._interval

    def withdrawn(self, job: Job, now: float) -> None:
        if self.is_prepaid(job):
            return
        # A meter that is newer than the reservation knows nothing of it.
        amount = min(self.amount_of(job.options.cost), self._reserved)
        self._reserved -= amount
        self._due -= amount * self._interval

    def began(self, job: Job, now: float) -> None:
        """Turn the reservation into history."""
        amount, options = 1.0, job.options
        if options.stands_for and self.is_prepaid(job):
            return
        if options.cost:
            amount = self.amount_of(options.cost)
            options.bill.entries[self] = self._dropped + len(self._times)
        self._reserved = self._reserved - amount if self._reserved > amount else 0.0
        self._spent += amount
        self._times.append(now)
        self._amounts.append(amount)
        if now > self._forget_at:
            # Far below its limit, nothing else makes a meter forget.
            self._forget_at = now + self.rate.per / 4
            self._forget(now)

    def correct(self, entry: int, before: float, amount: float, now: float) -> None:
        self._forget(now)
        change = amount - before
        if entry - self._dropped >= self._expired:
            self._amounts[entry - self._dropped] = amount
            self._spent += change
            # The schedule cannot go back beyond the present, so the rest is kept as credit.
            credit = max(-change - max(self._due - now, 0) / self._interval, 0)
            self._due += (change + credit) * self._interval
            if credit:
                self._credit = credit + (self._credit if now <= self._credit_expires else 0)
                self._credit_expires = now + self.rate.per
        elif change > 0:
            # Its window has passed, but the service has yet to get over it.
            if self._due < now:
                self._due = self._resumed = now
            self._due += change * self._interval

    def change_to(self, rate: Rate) -> None:
        """What the schedule has charged since the latest start is charged at the new rate."""
        before = self._interval
        self.rate, self._limit, self._interval = rate, float(rate.limit), rate.per / rate.limit
        if self._times:
            since = max(self._times[-1], self._resumed)
            self._due = since + (self._due - since) * self._interval / before

    def copy_for(self, rate: Rate) -> Meter:
        twin = Meter(self.rate, self._is_for_key)
        twin._due, twin._reserved, twin._spent = self._due, self._reserved, self._spent
        twin._resumed = self._resumed
        twin._times, twin._amounts = self._times[self._expired :], self._amounts[self._expired :]
        twin.change_to(rate)
        return twin

    def _forget(self, now: float) -> None:
        times, amounts = self._times, self._amounts
        expired = bisect_right(times, now + EPSILON - self.rate.per, self._expired)
        self._spent -= sum(amounts[self._expired : expired])
        self._expired = expired
        if 2 * expired >= len(times):
            del times[:expired], amounts[:expired]
            self._dropped, self._expired = self._dropped + expired, 0
            self._spent = self._spent if times else 0.0
