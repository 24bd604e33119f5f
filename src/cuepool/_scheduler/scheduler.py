"""Jobs, keys and slots, as a plain state machine.

This file alone changes a job's state, in `move` and by `TRANSITIONS`. It is told what has
happened and the time. It answers in three attributes, which the driver acts on:

    ready      jobs that now have a slot, and need a worker
    refused    jobs that a gate has failed
    wakes_at   when to call `wake`, since a gate will then open

A job starts when its key has room, it is first in line, a slot is free, its group agrees and every
gate agrees, in that order. Each key's lane offers the line one job at a time, so a job that waits
for its key is in nobody's way and nothing is ever scanned.
"""

from __future__ import annotations

from bisect import insort
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from heapq import heappop, heappush
from itertools import chain, count, islice
from math import inf
from typing import Final

from .._gates.gate import EPSILON, Gate, Wait
from .._jobs.job import (
    BACKOFF,
    CANCELLED,
    DUE,
    FAILED,
    NEW,
    QUEUED,
    RUNNING,
    SUCCEEDED,
    Group,
    Job,
    Lane,
    rank,
)
from .order import OldestFirst, Order

TRANSITIONS: Final[dict[int, set[int]]] = {
    NEW: {QUEUED, RUNNING, FAILED, CANCELLED},
    QUEUED: {RUNNING, FAILED, CANCELLED},
    RUNNING: {BACKOFF, SUCCEEDED, FAILED, CANCELLED},
    BACKOFF: {DUE, SUCCEEDED, FAILED, CANCELLED},  # `on_fail` can supply a value
    DUE: {RUNNING, FAILED, CANCELLED},
    SUCCEEDED: {RUNNING},  # only as the record of another job: see `restart`
}


class Scheduler:
    def __init__(self, concurrency: int, order: Order) -> None:
        self.concurrency = concurrency
        self.is_paused = False
        self.limit = concurrency  # or 0 while paused
        self.gates: Sequence[Gate] = ()
        self.on_admit: Sequence[Callable[[Job, float], None]] = ()  # once they have all agreed
        self.lanes: dict[Hashable, Lane] = {}

        self.queued = self.running = self.retrying = 0
        self.totals = [0] * (CANCELLED + 1)  # of the jobs that have ended, by state

        self.ready: deque[Job] = deque()
        self.refused: deque[tuple[Job, Exception]] = deque()
        self.wakes_at = inf
        self.closed_gate: Gate | None = None  # the one that last stopped the head of the line

        # Given a job, and a gate that holds it until some time: an error, if that is too long.
        self.too_late: Callable[[Job, Gate, float], Exception | None] | None = None

        self._line = order
        self._borrowers: dict[Job, None] = {}  # they need no slot, so they have a line of their own
        self._arrivals: dict[float, int] = {}  # how many queued jobs came at each instant
        self._parked: dict[Group, OldestFirst] = {}  # held back by their own group
        self._held_lanes: list[tuple[float, int, Lane]] = []  # held back by a gate, until then
        self._passed_over: list[Job] = []  # within one `dispatch`
        self._stopped_head: Job | None = None  # by a gate, in the latest one
        self._serial = count().__next__
        self._left_early = 0  # about how many jobs in line have stopped waiting

    # Changes of state

    def move(self, job: Job, state: int) -> None:
        """Change a job's state, and with it what the job holds. It grants nothing to others."""
        before = job.state
        assert state in TRANSITIONS[before]
        job.state = state
        if before == RUNNING:
            self.running -= job.group.slots
        elif NEW < before < RUNNING:
            self._stop_waiting(job, before)
        if state == RUNNING:
            group = job.group
            self.running += group.slots
            if group.runs_in_caller:
                group.granted(job)
            else:
                self.ready.append(job)
        elif state > RUNNING:
            self.totals[state] += 1
        else:
            self._start_waiting(job)
        lane = job.lane
        if lane is not None:
            if state == RUNNING:
                lane.running += 1
            elif before == RUNNING:
                lane.running -= 1
            if state > RUNNING:
                job.lane = None
            self._review(lane)

    def _start_waiting(self, job: Job) -> None:
        state, lane = job.state, job.lane
        if state == QUEUED:
            self.queued += 1
            job.group.queued += 1
            self._arrivals[job.since] = self._arrivals.get(job.since, 0) + 1
            if lane is not None:
                lane.queued += 1
                lane.link(job)
        else:
            self._count_retrying(job, +1)
            if lane is not None and state == DUE:
                lane.due = lane.due or []
                insort(lane.due, job, key=lambda it: (it.group.slots, rank(it)))
        if lane is None and state != BACKOFF:
            self._line_up(job)

    def _stop_waiting(self, job: Job, before: int) -> None:
        lane = job.lane
        if before == QUEUED:
            self.queued -= 1
            job.group.queued -= 1
            if left := self._arrivals[job.since] - 1:
                self._arrivals[job.since] = left
            else:
                del self._arrivals[job.since]
            if lane is not None:
                lane.queued -= 1
                lane.unlink(job)
        else:
            self._count_retrying(job, -1)
            if lane is not None and lane.due and before == DUE:
                lane.due.remove(job)
        if job.state > RUNNING:
            self._left_early += 1
            if self._left_early > 64 + len(self._line) // 2:
                self._sweep_line()

    def _line_up(self, job: Job) -> None:
        if job.group.slots:
            self._line.push(job)
        else:
            self._borrowers[job] = None

    def _count_retrying(self, job: Job, change: int) -> None:
        self.retrying += change
        job.group.retrying += change
        if job.lane is not None:
            job.lane.retrying += change

    # Granting slots

    def submit(self, job: Job, now: float) -> bool:
        """Take in a new job, which has its lane if it has a key. True if it skips the line."""
        lane = job.lane
        # A job with nobody ahead of it need not join the line to be first.
        if (
            self.running < self.limit
            and not ((self.queued or self.retrying) and (self._parked or self._line))
            and (lane is None or (not lane.queued and lane.running + lane.retrying < lane.limit))
            and not job.group.is_limited
            and (not self.gates or self._passes_gates(job, now))
        ):
            self.move(job, RUNNING)
            return True
        if job.state == NEW:
            self.move(job, QUEUED)
            if self._borrowers or (self.running < self.limit and not self._is_behind_gate(job)):
                self.dispatch(now)
        return False

    def _is_behind_gate(self, newcomer: Job) -> bool:
        """Whether a gate has stopped the line at a job that stays ahead: no need to ask again."""
        head = self._stopped_head
        return head is not None and head.state <= DUE and not self._line.may_pass(newcomer, head)

    def dispatch(self, now: float) -> None:
        """Grant free slots to the best jobs that may start."""
        self._stopped_head = None
        if self._borrowers:
            borrowers, self._borrowers = self._borrowers, {}
            for borrower in borrowers:
                self._try_to_start(borrower, now)
        while self.running < self.limit:
            if self._parked:
                self._unpark()
            job = self._line.pop()
            if job is None or not self._try_to_start(job, now):
                self._stopped_head = job
                break
        while self._passed_over:
            job = self._passed_over.pop()
            if job.lane is None:
                self._line_up(job)
            else:
                self._offer(job.lane)

    def _try_to_start(self, job: Job, now: float) -> bool:
        """For a job that has come up in line. False if the whole line has to wait."""
        if job.state > DUE or (job.lane is not None and job.lane.offered is not job):
            pass  # it no longer belongs there
        elif job.group.is_limited and not job.group.may_start(job):
            self._park(job)
        elif not self.gates or self._passes_gates(job, now):
            self.move(job, RUNNING)
        elif self.closed_gate is not None:
            self._line_up(job)
            return False
        return True

    def restart(self, job: Job, now: float) -> bool:
        """The one fast path: start a feed's next job in the record of one that has succeeded.

        With nobody waiting there is no choice to make, so the job needs no record of its own and
        no place in line. If the old one is still RUNNING, its slot passes straight on. `job.key`
        is already the new job's. False changes nothing: submit it in the usual way then.
        """
        has_slot = job.state == RUNNING
        if self.queued or self.retrying or self.running - has_slot >= self.limit:
            return False
        lane, key = job.lane, job.key
        try:
            if lane is not None and key is not None:
                # A key that falls idle just as another wakes can give that one its lane.
                known = self.lanes.get(key)
                most = 1 if known is None else lane.limit if known is lane else 0
                if lane.running + lane.retrying > most:
                    return False
            elif lane is not key:
                return False  # only one of the two jobs has a key
            if self.gates and self._ask_gates(job, now) is not None:
                return False
        except Exception:
            return False  # the usual way will meet this error too, and report it
        if not has_slot:
            self.move(job, RUNNING)
            return True
        if lane is not None and known is None:
            self._close_lane(lane)
            self.lanes[key], lane.key = lane, key
        self.totals[SUCCEEDED] += 1
        self.ready.append(job)
        return True

    def _passes_gates(self, job: Job, now: float) -> bool:
        """Admit the job, or else hold it back or fail it as a gate says."""
        self.closed_gate = None
        try:
            refusal = self._ask_gates(job, now)
            if (
                refusal
                and self.too_late
                and (late := self.too_late(job, refusal[0], refusal[1].until))
            ):
                raise late
        except Exception as error:
            self.move(job, FAILED)
            self.refused.append((job, error))
            return False
        if refusal is not None:
            self._hold_back(job, *refusal)
        return refusal is None

    def _ask_gates(self, job: Job, now: float) -> tuple[Gate, Wait] | None:
        """The first gate that says no. If none does, the job is admitted."""
        for gate in self.gates:
            wait = gate.ask(job, now)
            if wait is not None:
                return gate, wait
        for tell in self.on_admit:
            tell(job, now)
        return None

    def _hold_back(self, job: Job, gate: Gate, wait: Wait) -> None:
        self.wakes_at = min(self.wakes_at, wait.until)
        if wait.scope == "pool":
            self.closed_gate = gate
            return
        lane = job.lane
        if lane is not None:
            lane.offered = None
        if wait.scope == "job" or lane is None:
            if job.state != NEW:
                self._passed_over.append(job)
        elif wait.until < lane.wakes_at:
            lane.wakes_at = wait.until
            heappush(self._held_lanes, (wait.until, self._serial(), lane))

    def wake(self, now: float) -> None:
        """Put back in line the keys that were held until `now`. A `dispatch` should follow."""
        held = self._held_lanes
        while held and held[0][0] <= now + EPSILON:
            lane = heappop(held)[2]
            lane.wakes_at = inf
            self._offer(lane)
        self.wakes_at = held[0][0] if held else inf

    def _park(self, job: Job) -> None:
        if job.lane is not None:
            job.lane.offered = None
        if job.group not in self._parked:
            self._parked[job.group] = OldestFirst()
        self._parked[job.group].push(job)

    def _unpark(self) -> None:
        """Put back in line the best parked job of each group that can take one again."""
        for group, parked in list(self._parked.items()):
            while group.may_start(None) and (job := parked.pop()) is not None:
                if job.state > DUE:
                    continue
                if job.lane is None:
                    self._line_up(job)
                    break
                self._offer(job.lane)
                if job.lane.offered is job:
                    break
            if not parked:
                del self._parked[group]

    def _sweep_line(self) -> None:
        self._left_early = 0
        self._line.keep(lambda job: job.state <= DUE)

    # Keys

    def _review(self, lane: Lane) -> None:
        """Call after any change to a lane."""
        if lane.queued or lane.retrying:
            self._offer(lane)
        else:
            lane.offered = None
            if not lane.running:
                self._close_lane(lane)

    def _close_lane(self, lane: Lane) -> None:
        if self.lanes.get(lane.key) is lane:
            del self.lanes[lane.key]
        else:  # a task has changed its key, and with it the hash
            self.lanes = {key: other for key, other in self.lanes.items() if other is not lane}

    def _offer(self, lane: Lane) -> None:
        job = lane.next_to_start()
        if job is not lane.offered:
            lane.offered = job
            if job is not None:
                self._line_up(job)

    def reopen(self, key: Hashable) -> None:
        """Put a key back in line, since its limit or a gate's answer may have changed."""
        if lane := self.lanes.get(key):
            self._offer(lane)

    def keep_key(self, lane: Lane) -> None:
        """Hold a key, with no job, until `release_key`."""
        lane.retrying += 1

    def release_key(self, lane: Lane) -> None:
        lane.retrying -= 1
        self._review(lane)

    # The pool as a whole

    def set_order(self, order: Order) -> None:
        """Before the first job."""
        self._line = order

    def set_limit(self, concurrency: int, *, paused: bool) -> None:
        self.concurrency, self.is_paused = concurrency, paused
        self.limit = 0 if paused else concurrency

    def clear(self) -> None:
        """Forget every job, whatever state the counts are in."""
        self.queued = self.running = self.retrying = 0
        self.lanes.clear()
        self.refused.clear()
        self._arrivals.clear()
        self._line.keep(lambda job: False)
        self.rest()

    def rest(self) -> None:
        """With no job left, let go of what still refers to past ones."""
        self.ready.clear()
        self._stopped_head = None
        if self._line:
            self._sweep_line()
        self._parked.clear()
        self._borrowers.clear()
        self._held_lanes.clear()
        self.wakes_at = inf

    @property
    def has_jobs(self) -> bool:
        return bool(self.running or self.queued or self.retrying)

    @property
    def has_idle_slot(self) -> bool:
        """Whether a slot is free, and no job that is waiting could take it."""
        return self.running < self.limit and not self._line

    def has_rival(self, job: Job) -> bool:
        """For a job that the gates are asked about: whether another could start in its place."""
        lane = job.lane
        return bool(self._line) or (lane is not None and lane.queued > (job.state == QUEUED))

    def oldest_wait(self, now: float) -> float:
        """For how long the oldest queued job has waited."""
        return max(now - next(iter(self._arrivals), now), 0.0)

    @property
    def has_parked_jobs(self) -> bool:
        return bool(self._parked)

    def upcoming(self, most: int) -> list[Job]:
        """Some of the jobs in line, roughly those that come next."""
        return [job for job in islice(self._line, most) if job.state <= DUE]

    def waiting(self) -> list[Job]:
        """Every job that is QUEUED or DUE, best first."""
        in_line = chain(self._line, self._borrowers, *self._parked.values())
        jobs = [job for job in dict.fromkeys(in_line) if job.lane is None and job.state <= DUE]
        for lane in self.lanes.values():
            jobs += lane.waiting()
        return sorted(jobs, key=rank)
