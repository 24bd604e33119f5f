"""Finds jobs that await a pool for something that can never happen.

Start by supposing that every job which awaits a pool is stuck. Clear each one whose wait could end
even so, until no more can be cleared. Those that remain wait only on each other.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

from .._jobs.job import QUEUED, RUNNING, Group, Job, Lane
from .._values.errors import PoolDeadlockError
from .choice import Choice
from .scheduler import Scheduler


class Prospects:
    """What can still happen if the jobs in `stuck` never end. They may be of several pools."""

    def __init__(self, scheduler_of: Callable[[Job], Scheduler]) -> None:
        self.scheduler_of = scheduler_of
        self.stuck: dict[Job, None] = {}
        self.slots: Counter[Scheduler] = Counter()  # that they hold
        self.full: Collection[Scheduler] = ()  # pools whose other slots other processes keep
        self._groups: Counter[Group] = Counter()
        self._keys: Counter[Lane | None] = Counter()

    def suspect(self, job: Job) -> None:
        self.stuck[job] = None
        self._count(job, +1)

    def clear(self, job: Job) -> None:
        del self.stuck[job]
        self._count(job, -1)

    def _count(self, job: Job, change: int) -> None:
        if job.state == RUNNING:
            self.slots[self.scheduler_of(job)] += change * job.group.slots_per_job
            self._groups[job.group] += change
        self._keys[job.lane] += change

    def no_slot_left(self, scheduler: Scheduler) -> bool:
        return self.slots[scheduler] >= scheduler.concurrency or scheduler in self.full

    def can_finish(self, job: Job) -> bool:
        if job.state >= RUNNING or job.current_attempt is not None:
            return job not in self.stuck
        no_slot_left = self.no_slot_left(self.scheduler_of(job))
        if (no_slot_left and not job.group.is_nested) or self._shuts_out(job.group, job):
            return False
        lane = job.lane
        if lane is None:
            return True
        ahead = lane.due[0] if lane.due else lane.first if job.state == QUEUED else None
        has_place = job.state != QUEUED or lane.has_place
        if has_place and job.group.is_nested:
            ahead = None  # a borrower passes them
        if ahead is not None and (
            (no_slot_left and not ahead.group.is_nested) or self._shuts_out(ahead.group, ahead)
        ):
            return False
        if type(lane) is Choice:
            has_unseen_key = len(lane.members) < len(lane.any_of.keys)
            return has_unseen_key or any(self._keys[it] < it.limit for it in lane.members)
        return self._keys[lane] < lane.limit

    def can_drain(self, scheduler: Scheduler) -> bool:
        return not self.slots[scheduler]

    def _shuts_out(self, group: Group, job: Job | None) -> bool:
        """Whether the group has no call to spare for its job (None: for any), and never will."""
        is_stuck = group.is_limited and 0 < group.running <= self._groups[group]
        return is_stuck and not group.may_start(job)

    def stranded(self, scheduler: Scheduler) -> int:
        """How many of that pool's waiting jobs can never start."""
        if self.no_slot_left(scheduler):
            return scheduler.queued + scheduler.retrying
        if any(self._shuts_out(group, None) for group in self._groups):
            queued = (job for job in scheduler.waiting() if job.state == QUEUED)
            return sum(not self.can_finish(job) for job in queued)
        full = (lane for lane, held in self._keys.items() if lane and held >= lane.limit)
        return sum(lane.queued for lane in full if scheduler.lanes.get(lane.key) is lane)


CanEnd: TypeAlias = Callable[[Prospects], bool]


def clear_all_that_can_end(prospects: Prospects, blocked: Mapping[Job, CanEnd]) -> None:
    """Leave in `prospects.stuck` only the jobs whose waits can never end."""
    is_clearing = True
    while is_clearing:
        is_clearing = False
        for job in reversed(list(prospects.stuck)):
            if blocked[job](prospects):
                prospects.clear(job)
                is_clearing = True


def culprit(prospects: Prospects, blocked: Mapping[Job, CanEnd]) -> Job:
    """The latest job that stands in its own way, rather than one that only waits behind it."""
    latest_first = list(reversed(prospects.stuck))
    for job in latest_first:
        prospects.clear(job)
        is_in_own_way = blocked[job](prospects)
        prospects.suspect(job)
        if is_in_own_way:
            return job
    return latest_first[0]


def deadlock_error(prospects: Prospects, job: Job, *, is_input: bool) -> PoolDeadlockError:
    if is_input:
        cause = (
            "it is a wrapped generator that holds a slot or a key which the work on its items "
            "needs: wrap it with a second pool, or wrap the call for each page and not the "
            "whole generator"
        )
    elif not prospects.full and len({prospects.scheduler_of(it) for it in prospects.stuck}) > 1:
        cause = (
            "tasks of several pools hold the slots or keys that the others wait for: let only "
            "one of the pools call the other, or add() the inner work without awaiting it"
        )
    elif prospects.full or prospects.no_slot_left(prospects.scheduler_of(job)):
        cause = (
            "every slot is held by a task that itself awaits this pool: use a second pool for "
            "the inner work, or add() it without awaiting it"
        )
    elif job.group.is_limited:
        cause = (
            "what it awaits needs its key, or needs later items to start, which wait for it to "
            "end: use a second pool for the inner work, or add() it without awaiting it"
        )
    else:
        cause = (
            "it awaits a task that needs the key it holds, or that awaits it in turn: call the "
            "inner function directly, give it another key, or add() it without awaiting it"
        )
    return PoolDeadlockError(f"{job.describe()} would wait for ever, as {cause}")
