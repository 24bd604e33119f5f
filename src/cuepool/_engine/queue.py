"""Which waiting job is next. Knows keys and ranks; knows nothing of slots, clocks or loops.

The line holds the jobs that only lack a slot. Each key has a lane, which offers the line one job
at a time, so a job that waits for its key is in nobody's way. Entries that no longer apply are
skipped when they come up.
"""

from __future__ import annotations

from bisect import insort
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from heapq import heapify, heappop, heappush
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from .._values import checks
from .job import QUEUED, RETRYING, Job
from .lane import Lane

if TYPE_CHECKING:
    from .group import Group

_rank = attrgetter("rank")


class Queue:
    __slots__ = ("_spare", "_withdrawn", "early", "in_order", "lanes", "parked", "per_key")

    def __init__(self, per_key: int | Callable[[Any], int]) -> None:
        self.per_key = per_key
        self.lanes: dict[Hashable, Lane] = {}
        # The line has two parts, as most jobs arrive in order and need no heap.
        self.in_order: deque[Job] = deque()
        self.early: list[tuple[int, Job]] = []
        self.parked: dict[Group, list[tuple[int, Job]]] = {}  # held back by their own group
        self._withdrawn = 0
        self._spare: Lane | None = None

    def open_lane(self, key: Hashable) -> Lane:
        per_key = self.per_key
        limit = per_key if type(per_key) is int else _limit_of(per_key, key)
        lane, self._spare = self._spare or Lane(), None
        lane.key, lane.limit = key, limit
        return self.lanes.setdefault(key, lane)

    def release(self, lane: Lane) -> None:
        """Call after a job has given up the lane's key."""
        if lane.running or lane.queued or lane.retrying:
            self.offer(lane)
        else:
            self.lanes.pop(lane.key, None)
            # Keys often come and go with every job, so the lane is kept for the next one.
            lane.key = lane.offered = None
            self._spare = lane

    def trade_key(self, job: Job, key: Hashable) -> bool:
        """With no job waiting, let a job run under `key` in place of its own, if there is room."""
        held = job.lane
        try:
            lane = self.lanes.get(key)
        except Exception:
            return False  # `submit` reports a key that cannot be hashed
        if lane is None and key is not None and held and held.running + held.retrying == 1:
            # One key falls idle as another wakes, so the lane only changes its name.
            self.lanes.pop(held.key, None)
            self.lanes[key] = held
            job.key = held.key = key
        elif lane is None or lane.running + lane.retrying - (lane is held) < lane.limit:
            if key is not None:
                lane = lane or self.open_lane(key)
                lane.running += 1
            if held is not None:
                held.running -= 1
                self.release(held)
            job.key, job.lane = key, lane
        else:
            return False
        if self.early:
            self.sweep()  # a second entry for this job would apply again, with its old rank
        return True

    def set_per_key(self, per_key: int | Callable[[Any], int]) -> None:
        limits = [(lane, _limit_of(per_key, lane.key)) for lane in list(self.lanes.values())]
        self.per_key = per_key
        for lane, limit in limits:
            lane.limit = limit
            self.offer(lane)

    def add(self, job: Job) -> None:
        """Take in a new job, or a retry whose delay is over."""
        lane = job.lane
        if lane is None:
            self.line_up(job)
            return
        if job.state == QUEUED:
            lane.link(job)
        else:
            lane.due = lane.due or []
            insort(lane.due, job, key=_rank)
        self.offer(lane)

    def has_entries(self) -> bool:
        """Whether anything is in line or parked. If not, only keys and pacing hold jobs back."""
        return bool(self.in_order or self.early or self.parked)

    def line_up(self, job: Job) -> None:
        in_order = self.in_order
        if not in_order or in_order[-1].rank < job.rank:
            in_order.append(job)
        else:
            heappush(self.early, (job.rank, job))

    def offer(self, lane: Lane) -> None:
        """Put the lane's next job in line, if its key allows. Call after any change to it."""
        job = None
        if lane.due:
            if lane.running < lane.limit:
                job = lane.due[0]
        elif lane.running + lane.retrying < lane.limit:
            job = lane.first
        if job is not lane.offered:
            lane.offered = job
            if job is not None:
                self.line_up(job)

    def pop(self) -> Job | None:
        """The best job in line. The caller starts it, lines it up again, or sets it aside."""
        in_order, early = self.in_order, self.early
        if self.parked:
            self._unpark()
        while True:
            if early and (not in_order or early[0][0] < in_order[0].rank):
                job = heappop(early)[1]
            elif in_order:
                job = in_order.popleft()
            else:
                return None
            if job.state <= RETRYING and (job.lane is None or job.lane.offered is job):
                return job

    def leave_lane(self, job: Job, lane: Lane) -> None:
        if job.state == QUEUED:
            lane.unlink(job)
        else:
            assert lane.due is not None
            lane.due.remove(job)

    def withdraw(self, job: Job) -> None:
        """Forget a waiting job that is about to be settled."""
        if job.lane is not None:
            self.leave_lane(job, job.lane)
        self._withdrawn += 1
        if self._withdrawn > 64 + (len(self.in_order) + len(self.early)) // 2:
            self.sweep()

    def sweep(self) -> None:
        self._withdrawn = 0
        kept = [job for job in self.in_order if job.state <= RETRYING]
        self.in_order.clear()
        self.in_order.extend(kept)
        self.early[:] = [entry for entry in self.early if entry[1].state <= RETRYING]
        heapify(self.early)

    def park(self, job: Job) -> None:
        if job.lane is not None:
            job.lane.offered = None
        heappush(self.parked.setdefault(job.group, []), (job.rank, job))

    def _unpark(self) -> None:
        """Line up the best parked job of each group that can take one again."""
        for group, parked in list(self.parked.items()):
            while parked and group.may_start(None):
                job = heappop(parked)[1]
                if job.state > RETRYING:
                    continue
                if job.lane is None:
                    self.line_up(job)
                    break
                self.offer(job.lane)
                if job.lane.offered is job:
                    break
            if not parked:
                del self.parked[group]

    def waiting(self) -> Iterator[Job]:
        """Every job held here, oldest first."""
        entries = [*self.early, *(entry for heap in self.parked.values() for entry in heap)]
        lined_up = (*self.in_order, *(job for _, job in entries))
        jobs = [job for job in lined_up if job.lane is None and job.state <= RETRYING]
        for lane in self.lanes.values():
            jobs += lane.due or ()
            linked = lane.first
            while linked is not None:
                jobs.append(linked)
                linked = linked.next
        return iter(sorted(jobs, key=_rank))


def _limit_of(per_key: int | Callable[[Any], int], key: Hashable) -> int:
    if isinstance(per_key, int):
        return per_key
    return checks.count("the result of per_key_concurrency", per_key(key))
