"""Works out what keeps a pool from going faster, moment by moment, at a fixed cost per step.

With every slot taken, it is the slots. Otherwise a few of the waiting jobs, taken in rotation,
are asked what they wait for, and the idle slots that no waiting job accounts for lack input.

Two things are known only afterwards, so their seconds are booked and then moved. More input would
have helped only if the next job to arrive starts at once. And a freed slot or key was not the
limit if a rate holds back the job that it was freed for.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Sequence
from itertools import islice
from typing import Any

from .._driver.driver import Driver
from .._feed.ending import READING
from .._jobs.job import BACKOFF as IN_BACKOFF
from .._jobs.job import NEW, RUNNING, Job
from .._scheduler.reasons import status_of
from .._values.status import WaitReason
from .causes import (
    ADAPTIVE,
    BACKOFF,
    BUFFER,
    HOLD,
    INPUT,
    KEY,
    KEY_RATE,
    OTHER_PROCESSES,
    OUTAGE,
    PAUSED,
    RATE,
    SLOTS,
    SOURCE,
    STORE,
    TAIL,
    WORKERS,
    Cause,
)

_WITNESSES = 4
# In a busy pool some slot is always between two jobs, which is no lack of input.
_NEARLY_FULL = 0.9
# All the reasons of gates but "rate", which is the pool's or a key's.
_CAUSES: dict[WaitReason | None, Cause] = {
    "adaptive": ADAPTIVE,
    "breaker": OUTAGE,
    "hold": HOLD,
    "outage": OUTAGE,
    "pause": PAUSED,
    "store": STORE,
    # Where a gate gives one of these two, the pool itself has room.
    "key": OTHER_PROCESSES,
    "slots": OTHER_PROCESSES,
}


def _cause_of(reason: WaitReason | None, rate: Cause) -> Cause:
    if reason in ("rate", None):
        return rate
    return _CAUSES.get(reason) or Cause(str(reason), f"Tasks waited for this: {reason}.")


class Bottlenecks:
    def __init__(self, driver: Driver, seconds: defaultdict[Cause, float]) -> None:
        self._driver = driver
        self._scheduler = driver.scheduler
        self._seconds = seconds
        self._waiting: OrderedDict[Job, None] = OrderedDict()
        self._causes: Sequence[Cause] = (INPUT,)  # they share the present moment equally
        self._supply = INPUT
        self._unexplained = 0.0  # the part of the idle slots for which no job is waiting
        self._newcomer: Job | None = None
        self._leaver: Job | None = None
        self._if_input_helps: defaultdict[tuple[Cause, Cause], float] = defaultdict(float)
        self._if_paced: defaultdict[Cause, float] = defaultdict(float)

    def arrives(self, job: Job) -> None:
        self._waiting[job] = None
        self._newcomer = job

    def waits_again(self, job: Job) -> None:
        self._waiting[job] = None

    def starts(self, job: Job) -> None:
        self._waiting.pop(job, None)

    def leaves(self, job: Job) -> None:
        self._waiting.pop(job, None)
        self._leaver = job

    def charge(self, seconds: float) -> None:
        """Book time that has passed since the last `look`."""
        for cause in self._causes:
            share = seconds / len(self._causes)
            self._seconds[cause] += share
            if self._unexplained:
                self._if_input_helps[cause, self._supply] += share * self._unexplained
            if cause is SLOTS or cause is KEY:
                self._if_paced[cause] += share

    def look(self, begun: int) -> None:
        """Take in the pool's state. `begun` of its running jobs have really started."""
        scheduler = self._scheduler
        self._unexplained = 0.0
        if scheduler.is_paused:
            self._causes = (PAUSED,)
        elif self._standing_cause(None) is OUTAGE:
            self._causes = (OUTAGE,)
        elif begun < scheduler.running:
            self._causes = (WORKERS,)
        elif scheduler.running >= scheduler.limit:
            self._causes = (SLOTS,)
        elif (cause := self._cause_at_head()) is not None:
            self._causes = (cause,)
        else:
            self._explain_idle_slots()
        if self._newcomer is not None:
            self._see_whether_input_helped(self._newcomer)
        if self._leaver is not None:
            self._see_whether_a_rate_follows(self._leaver)
        if not (scheduler.has_jobs or self._driver.feeds):
            self._if_input_helps.clear()

    def _standing_cause(self, key: Hashable) -> Cause | None:
        """What would hold back any job of the key, or with None of the pool."""
        scheduler = self._scheduler
        if not (scheduler.gates and (scheduler.queued or scheduler.retrying)):
            return None
        return _CAUSES.get(status_of(scheduler, key, self._driver.clock.now()).waiting_for)

    def _cause_at_head(self) -> Cause | None:
        """The gate that has stopped the line, although a slot is free."""
        scheduler = self._scheduler
        reason = scheduler.head_waits_for
        if reason is None or scheduler.running >= scheduler.limit or scheduler.has_idle_slot:
            return None
        return self._standing_cause(None) or _cause_of(reason, RATE)

    def _explain_idle_slots(self) -> None:
        scheduler = self._scheduler
        self._supply = self._lack_of_input()
        self._causes = self._ask_witnesses()
        if self._causes:
            idle = scheduler.limit - scheduler.running
            self._unexplained = max(1 - (scheduler.queued + scheduler.retrying) / idle, 0.0)
        else:
            self._causes = (
                SLOTS if scheduler.running > _NEARLY_FULL * scheduler.limit else self._supply,
            )

    def _lack_of_input(self) -> Cause:
        feed: Any
        for feed in islice(self._driver.feeds, _WITNESSES):
            if feed.state == READING:
                return SOURCE if feed.room() > 0 else BUFFER
        return TAIL if self._driver.feeds else INPUT

    def _ask_witnesses(self) -> list[Cause]:
        waiting, causes = self._waiting, list[Cause]()
        while len(causes) < min(len(waiting), _WITNESSES):
            job = waiting.popitem(last=False)[0]
            if NEW < job.state < RUNNING:
                waiting[job] = None
                causes.append(self._holds_back(job))
        return causes

    def _holds_back(self, job: Job) -> Cause:
        """Why a job does not start, although a slot is free."""
        lane, group = job.lane, job.group
        if lane is not None and (cause := self._standing_cause(job.key)) in (OUTAGE, HOLD, PAUSED):
            return cause
        if job.state == IN_BACKOFF:
            return BACKOFF
        if lane is not None:
            if lane.running >= lane.limit:
                return KEY
            if not (lane.has_place or lane.due):
                return BACKOFF
        if not self._scheduler.gates or (group.is_limited and not group.may_start(None)):
            return BUFFER
        if lane is None:
            return _cause_of(self._scheduler.head_waits_for, RATE)
        return self._standing_cause(job.key) or _cause_of(lane.waits_for, KEY_RATE)

    def _see_whether_input_helped(self, newcomer: Job) -> None:
        self._newcomer = None
        if newcomer.state == RUNNING:
            for (cause, supply), seconds in self._if_input_helps.items():
                self._move(seconds, cause, supply)
                self._if_paced[cause] = max(self._if_paced[cause] - seconds, 0.0)
        self._if_input_helps.clear()

    def _see_whether_a_rate_follows(self, leaver: Job) -> None:
        self._leaver = None
        scheduler, booked = self._scheduler, self._if_paced
        if not scheduler.gates:
            booked.clear()
        elif self._cause_at_head() is RATE:
            self._move_to_rate(booked.pop(SLOTS, 0.0), SLOTS, RATE)
            self._move_to_rate(booked.pop(KEY, 0.0), KEY, RATE)
        else:
            booked.pop(SLOTS, None)
            # Only a key with another job to follow can tell.
            if lane := scheduler.lanes.get(leaver.key):
                seconds, follower = booked.pop(KEY, 0.0), lane.first
                is_idle = scheduler.running < scheduler.limit
                if is_idle and follower and self._holds_back(follower) is KEY_RATE:
                    self._move_to_rate(seconds, KEY, KEY_RATE)

    def _move_to_rate(self, seconds: float, source: Cause, rate: Cause) -> None:
        self._move(seconds, source, rate)
        for supply in (INPUT, SOURCE, BUFFER, TAIL):
            self._if_input_helps.pop((source, supply), None)

    def _move(self, seconds: float, source: Cause, target: Cause) -> None:
        self._seconds[source] -= seconds
        self._seconds[target] += seconds
