"""An order that shares slot time between tenants by weight: start-time fair queueing.

Each tenant has a virtual time, which every start moves on by what it costs over the tenant's
weight. The tenant that is furthest behind goes next. A start costs the time that it holds its slot,
which is guessed and later put right. Where slots are to spare, a rate is what binds, and then all
starts cost the same.

It is a gate too, though it holds nothing back, since gates hear what it needs to know.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from heapq import heappop, heappush
from itertools import count
from typing import TypeAlias

from .._gates.gate import Gate, Wait
from .._jobs.job import QUEUED, Job
from .._values import checks
from .._values.fair import Fair

_MEMORY = 8  # attempts, in the running means of how long they take
_LEAST_COST = 1e-6  # a clock may not move at all during a call

# Minus the priority of its best job, its virtual time, and a tie-breaker.
_Turn: TypeAlias = "tuple[int, float, int, _Tenant]"


class _Tenant:
    """It exists only while it has jobs, so idleness earns nothing."""

    __slots__ = ("jobs", "line", "name", "owed", "queued", "seconds", "time", "turn", "weight")

    def __init__(self, name: Hashable, weight: float) -> None:
        self.name = name
        self.weight = weight
        self.jobs = 0
        self.line: list[tuple[int, int, Job]] = []  # a heap, by priority and age
        self.turn: _Turn | None = None  # its entry among the turns, while it is in line
        self.time = 0.0
        self.owed = 0.0  # what its attempts have cost beyond the guesses
        self.seconds: float | None = None  # what they take
        self.queued: dict[Job, None] = {}  # its tasks that could be shed, if the queue is bounded


class FairOrder(Gate):
    def __init__(self, fair: Fair, has_spare_slots: Callable[[], bool], sheds: bool) -> None:
        self._fair = fair
        self._has_spare_slots = has_spare_slots  # beside the one that is being granted
        self._tenants: dict[Hashable, _Tenant] = {}
        self._tenant_of: dict[Job, _Tenant] = {}
        self._turns: list[_Turn] = []
        self._served: _Tenant | None = None  # it rejoins the turns once its start is charged
        self._serial = count().__next__
        self._length = 0
        self._weight_in_line = 0.0
        self._time = 0.0  # where a tenant that has had just its share would be
        self._seconds: float | None = None
        self._guesses: dict[Job, float] = {}
        self._ranking = _Ranking() if sheds else None

    # As the order

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Job]:
        return (job for tenant in self._tenants.values() for _, _, job in tenant.line)

    def push(self, job: Job) -> None:
        tenant = self._tenant_of[job]
        if not tenant.line:
            self._weight_in_line += tenant.weight
            if tenant.time < self._time and tenant is not self._served:
                tenant.time = self._time
        heappush(tenant.line, (-job.options.priority, job.serial, job))
        self._length += 1
        is_placed = tenant.turn is not None and tenant.turn[0] <= tenant.line[0][0]
        if not is_placed and tenant is not self._served:
            self._place(tenant)

    def _place(self, tenant: _Tenant) -> None:
        tenant.turn = (tenant.line[0][0], tenant.time, self._serial(), tenant)
        heappush(self._turns, tenant.turn)

    def pop(self) -> Job | None:
        if self._served is not None and self._served.line:
            self._place(self._served)
        self._served = None
        while self._turns:
            turn = heappop(self._turns)
            tenant = turn[3]
            if tenant.turn is turn:
                tenant.turn, self._served = None, tenant
                self._length -= 1
                job = heappop(tenant.line)[2]
                if not tenant.line:
                    self._weight_in_line -= tenant.weight
                return job
        return None

    def may_pass(self, newcomer: Job, head: Job) -> bool:
        return True

    def keep(self, wanted: Callable[[Job], bool]) -> None:
        jobs = [job for job in self if wanted(job)]
        for tenant in self._tenants.values():
            tenant.line, tenant.turn = [], None
        self._turns, self._served, self._length, self._weight_in_line = [], None, 0, 0.0
        time, self._time = self._time, 0.0  # those who were waiting lose nothing by this
        for job in jobs:
            self.push(job)
        self._time = time

    # As a gate

    def check_submission(self, job: Job, now: float) -> None:
        by, name, any_of = self._fair.by, job.key, job.options.any_of
        if any_of is not None:
            name = any_of if by is None else any_of.keys[0]
        if by is not None and name is not None:
            name = checks.key(by(name))
        tenant = self._tenants.get(name) or self._new_tenant(name)
        tenant.jobs += 1
        self._tenant_of[job] = tenant

    def _new_tenant(self, name: Hashable) -> _Tenant:
        weight = 1.0
        if self._fair.weight is not None:
            option, rule = "the result of weight", "a finite, positive number"
            if not (weight := checks.amount(option, self._fair.weight(name), rule)):
                raise checks.invalid(option, rule, weight)
        return self._tenants.setdefault(name, _Tenant(name, weight))

    def submitted(self, job: Job, now: float) -> None:
        tenant = self._tenant_of.get(job)
        may_be_shed = not job.group.is_nested and not job.group.reads_input
        if self._ranking is not None and tenant is not None and may_be_shed:
            self._ranking.add(tenant, job)

    def ask(self, job: Job, now: float) -> Wait | None:
        return None

    def admitted(self, job: Job, now: float) -> None:
        tenant = self._tenant_of[job]
        if self._ranking is not None:
            self._ranking.discard(tenant, job)
        cost = self._seconds or _LEAST_COST
        if not self._has_spare_slots():
            cost = self._guesses[job] = tenant.seconds or cost
        if tenant is not self._served and tenant.time < self._time:
            tenant.time = self._time  # it had no need to wait
        began, cost, tenant.owed = tenant.time, cost + tenant.owed, 0.0
        tenant.time += cost / tenant.weight
        # The time must move on even if every start is a newcomer's, or they would starve the rest.
        weight = self._weight_in_line + (0.0 if tenant.line else tenant.weight)
        share = max(began, self._time) + cost / max(weight, tenant.weight)
        self._time = max(self._time, min(share, tenant.time))

    def ended(self, job: Job, now: float) -> None:
        guess, tenant = self._guesses.pop(job, None), self._tenant_of.get(job)
        seconds = job.duration(now) + _LEAST_COST
        self._seconds = _mean(self._seconds, seconds)
        if tenant is not None:
            tenant.seconds = _mean(tenant.seconds, seconds)
            if guess is not None and self._length:  # what it used while alone, it need not repay
                tenant.owed += seconds - guess

    def withdrawn(self, job: Job, now: float) -> None:
        self._guesses.pop(job, None)

    def settled(self, job: Job, now: float) -> None:
        tenant = self._tenant_of.pop(job, None)
        if tenant is None:
            return
        if self._ranking is not None:
            self._ranking.discard(tenant, job)
        tenant.jobs -= 1
        if not tenant.jobs:
            self._tenants.pop(tenant.name, None)
            if tenant.line:  # of jobs that were cancelled
                self._length -= len(tenant.line)
                self._weight_in_line -= tenant.weight
                tenant.line, tenant.turn = [], None
            if len(self._turns) > 64 + 2 * len(self._tenants):
                self.keep(lambda job: job in self._tenant_of)

    def forget_jobs(self) -> None:
        self._guesses.clear()
        for job in list(self._tenant_of):
            self.settled(job, 0.0)

    def to_shed(self, newcomer: Job) -> Job:
        """The newest queued task of the tenant that has the most, the newcomer's in a tie."""
        assert self._ranking is not None
        most, own = self._ranking.first(), self._tenant_of[newcomer]
        if len(own.queued) >= len(most.queued):
            return newcomer
        return next(job for job in reversed(most.queued) if job.state == QUEUED)


class _Ranking:
    """Tenants by how many tasks they have queued, which changes by one at a time."""

    def __init__(self) -> None:
        self._by_count: list[dict[_Tenant, None]] = [{}]  # with none, a tenant is not listed

    def first(self) -> _Tenant:
        return next(reversed(self._by_count[-1]))

    def add(self, tenant: _Tenant, job: Job) -> None:
        self._by_count[len(tenant.queued)].pop(tenant, None)
        tenant.queued[job] = None
        if len(tenant.queued) == len(self._by_count):
            self._by_count.append({})
        self._by_count[len(tenant.queued)][tenant] = None

    def discard(self, tenant: _Tenant, job: Job) -> None:
        if job not in tenant.queued:
            return
        del self._by_count[len(tenant.queued)][tenant], tenant.queued[job]
        if tenant.queued:
            self._by_count[len(tenant.queued)][tenant] = None
        if not self._by_count[-1]:
            self._by_count.pop()


def _mean(mean: float | None, seconds: float) -> float:
    return seconds if mean is None else mean + (seconds - mean) / _MEMORY
