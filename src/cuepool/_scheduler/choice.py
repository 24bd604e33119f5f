"""The lane of an `AnyOf`: its jobs wait here, and each attempt runs in the lane of one key."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf
from typing import Final, Protocol, TypeAlias

from .._gates.gate import Wait
from .._jobs.job import Job, Lane
from .._values.any_of import AnyOf
from .._values.errors import PoolValidationError

# A key's rank, then a serial number so that keys take turns, and its lane.
_Entry: TypeAlias = tuple[int, int, Lane]
_ALL_KEYS_FULL: Final = Wait("key", "key")


class _Scheduler(Protocol):
    def lane_of(self, key: Hashable) -> Lane: ...
    def ask_gates(self, job: Job, now: float) -> Wait | None: ...
    def wake_lane_at(self, lane: Lane, when: float) -> None: ...


class Choice(Lane):
    """Knows which of its keys are worth asking the gates about, and which of them is best.

    A key that is full or held back leaves the candidates, and `reconsider` brings it back. Keys
    are taken in as they are needed, so one task with a thousand keys costs no more than with two.
    """

    __slots__ = ("_entries", "_first", "_heap", "_serial", "any_of", "members", "not_before")

    def __init__(self, any_of: AnyOf, turn: int) -> None:
        """`turn` says which key to begin with, so that lone tasks do not all get the first."""
        super().__init__(any_of, sys.maxsize)
        self.choices = {}  # marks it as a lane that has to do with `AnyOf`
        self.any_of = any_of
        self.members: dict[Lane, int] = {}  # those taken in, each with its place among the keys
        self.not_before: dict[Lane, float] = {}  # for those that a gate holds back until then
        self._first = 0 if any_of.prefer_first else turn
        self._entries: dict[Lane, _Entry] = {}  # the candidates. Other entries are out of date.
        self._heap: list[_Entry] = []
        self._serial = count().__next__

    def reconsider(self, lane: Lane) -> bool:
        """Something has changed for this key. Returns whether it is now a candidate."""
        if self.not_before:
            self.not_before.pop(lane, None)
        if not lane.has_place:
            self._entries.pop(lane, None)
            return False
        rank = self.members[lane] if self.any_of.prefer_first else lane.running
        entry = self._entries.get(lane)
        if entry is None or entry[0] != rank:
            self._entries[lane] = entry = rank, self._serial(), lane
            heappush(self._heap, entry)
            if len(self._heap) > 2 * len(self.members) + 16:
                self._heap = list(self._entries.values())
                heapify(self._heap)
        return True

    def choose_key(self, job: Job, scheduler: _Scheduler, now: float) -> Wait | None:
        """Ask the gates about one candidate after another. If one is admitted, it is `job.key`."""
        taken: list[Lane] = []  # out of the candidates, and to be put back
        wait = _ALL_KEYS_FULL
        try:
            for lane in self._candidates(job, scheduler, taken):
                job.key, job.lane = lane.key, lane
                answer = self._ask(job, scheduler, now)
                if answer is None:
                    taken.remove(lane)  # the job's start puts it back
                    return None
                if answer.scope == "pool" or answer.instead is not None:
                    job.key = self.any_of
                    return answer
                if answer.scope == "key":
                    taken.remove(lane)
                    lane.waits_for, self.not_before[lane] = answer.reason, answer.not_before
                    scheduler.wake_lane_at(lane, answer.until)
                until = answer.until if answer.scope == "job" else inf
                wait = Wait(answer.reason, "key", min(wait.until, until))
            job.key = self.any_of
            return wait._replace(not_before=self._earliest_start())
        finally:
            job.lane = self
            for lane in taken:
                self.reconsider(lane)

    def _candidates(self, job: Job, scheduler: _Scheduler, taken: list[Lane]) -> Iterator[Lane]:
        """The best first, but those that the job has tried last of all, in the order it did."""
        tried = () if job.history is None else job.history.tried_keys
        while (lane := self._take_best(scheduler.lane_of)) is not None:
            taken.append(lane)
            if lane.key not in tried:
                yield lane
        for key in tried:
            yield from [lane for lane in taken if lane.key == key]

    def _ask(self, job: Job, scheduler: _Scheduler, now: float) -> Wait | None:
        try:
            return scheduler.ask_gates(job, now)
        except PoolValidationError:
            unfit = job.need_history().unfit_keys
            unfit.add(job.key)
            if unfit.issuperset(self.any_of.keys):
                raise
            return Wait("rate", "job")  # its cost is too much for this key

    def _take_best(self, lane_of: Callable[[Hashable], Lane]) -> Lane | None:
        """Remove the best candidate, and return it."""
        while True:
            heap = self._heap
            while heap and self._entries.get(heap[0][2]) is not heap[0]:
                heappop(heap)
            # A key that has not been taken in may be idle, but it is not among the first.
            is_best = bool(heap) and (self.any_of.prefer_first or not heap[0][0])
            has_all = len(self.members) == len(self.any_of.keys)
            if has_all or is_best:
                return self._entries.pop(heappop(heap)[2])[2] if heap else None
            place = (self._first + len(self.members)) % len(self.any_of.keys)
            lane = lane_of(self.any_of.keys[place])
            self.members[lane] = place
            lane.choices = lane.choices or {}
            lane.choices[self] = None
            self.reconsider(lane)

    def _earliest_start(self) -> float:
        """For a choice with no candidate."""
        is_certain = len(self.not_before) == len(self.any_of.keys)
        return min(self.not_before.values()) if is_certain else -inf

    def startable(self, skip: int) -> Iterator[Job]:
        """Its waiting jobs, which have no order to keep: from `skip` places along, going round."""
        job = self.first
        for _ in range(skip % self.queued if self.queued else 0):
            job = job and job.next
        for _ in range(self.queued):
            assert job is not None
            yield job
            job = job.next or self.first
        if due := self.due:
            skip %= len(due)
            yield from due[skip:] + due[:skip]

    def running_jobs(self) -> list[Job]:
        jobs = (job for lane in self.members for job in lane.running_jobs())
        return [job for job in jobs if job.options.choice is self]
