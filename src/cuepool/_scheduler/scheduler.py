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
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from math import inf
from typing import Final

from .._gates.expiries import Expiries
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
from .._values.any_of import AnyOf
from .._values.status import WaitReason
from .choice import Choice
from .order import InTurn, OldestFirst, Order

TRANSITIONS: Final[dict[int, set[int]]] = {
    NEW: {QUEUED, RUNNING, FAILED, CANCELLED},
    QUEUED: {RUNNING, FAILED, CANCELLED},
    RUNNING: {BACKOFF, SUCCEEDED, FAILED, CANCELLED},
    BACKOFF: {DUE, SUCCEEDED, FAILED, CANCELLED},  # `on_fail` can supply a value
    DUE: {RUNNING, FAILED, CANCELLED},
    SUCCEEDED: {RUNNING},  # only when its `Job` is reused: see `start_next_item`
}

# In place of a gate's answer, for a job that it has failed. The line goes on.
_REFUSED: Final = Wait("slots", "job")


class Scheduler:
    def __init__(self, concurrency: int, order: Order) -> None:
        self.concurrency = concurrency
        self.is_paused = False
        self.limit = concurrency  # or 0 while paused
        self.gates: Sequence[Gate] = ()
        self.on_admit: Sequence[Callable[[Job, float], None]] = ()  # once they have all agreed
        self.lanes: dict[Hashable, Lane] = {}
        self.key_limit: Callable[[Hashable], int] = lambda key: 1

        self.queued = self.running = self.retrying = 0
        self.totals = [0] * (CANCELLED + 1)  # of the jobs that have ended, by state

        self.ready: deque[Job] = deque()
        self.refused: deque[tuple[Job, Exception]] = deque()
        self.wakes_at = inf
        self.head_waits_for: WaitReason | None = None  # the gate that has stopped the line

        self.line = order
        self._borrowers: dict[Job, None] = {}  # they need no slot, so they have a line of their own
        self._arrivals: dict[float, int] = {}  # how many queued jobs came at each instant
        self.parked: dict[Group, OldestFirst | InTurn] = {}  # held back by their own group
        self._gated_lanes: Expiries[Lane] = Expiries()  # held back by a gate, until then
        self._passed_over: list[Job] = []  # within one `dispatch`
        self._stopped_head: Job | None = None  # by a gate, in the latest one
        self._left_early = 0  # about how many jobs in line have stopped waiting

    # Changes of state

    def move(self, job: Job, state: int) -> None:
        """Change a job's state, and with it what the job holds. It grants nothing to others."""
        before = job.state
        assert state in TRANSITIONS[before]
        job.state = state
        lane = job.lane
        if before == RUNNING:
            self.running -= job.group.slots_per_job
            if lane is not None:
                lane.stop_running(job)
        elif NEW < before < RUNNING:
            self._stop_waiting(job, before)
        if lane is not None and lane.choices is not None and job.options.any_of is not None:
            lane = self._change_lanes(job, lane, before)
        if state == RUNNING:
            group = job.group
            self.running += group.slots_per_job
            if group.runs_in_caller:
                group.granted(job)
            else:
                self.ready.append(job)
        elif state > RUNNING:
            self.totals[state] += 1
        else:
            self._start_waiting(job)
        if lane is not None:
            if state == RUNNING:
                lane.start_running(job)
            elif state > RUNNING:
                job.lane = None
            self._update_lane(lane)

    def _change_lanes(self, job: Job, lane: Lane, before: int) -> Lane:
        """A job with an `AnyOf` is in one key's lane while it runs, and otherwise in its choice."""
        options = job.options
        assert options.any_of is not None and options.choice is not None
        if job.state == RUNNING:
            lane.running += 1
            job.lane = self.lanes[job.key]
            self._update_lane(lane)
        elif before == RUNNING:
            job.lane = choice = options.choice
            choice.running -= 1
            if job.state == BACKOFF and choice.key is not options.any_of:
                job.lane = options.choice = self.lane_of(options.any_of)
            self._update_lane(lane)
            if job.lane is not choice:
                self._update_lane(choice)
        elif job.state == DUE:
            job.key = options.any_of
        assert job.lane is not None
        return job.lane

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
                insort(lane.due, job, key=lambda it: (it.group.slots_per_job, rank(it)))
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
            if self._left_early > 64 + len(self.line) // 2:
                self._sweep_line()

    def _line_up(self, job: Job) -> None:
        if job.group.is_nested:
            self._borrowers[job] = None
        else:
            self.line.push(job)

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
            and not ((self.queued or self.retrying) and (self.parked or self.line))
            and (lane is None or (not lane.queued and lane.has_place))
            and not job.group.is_limited
            and (not (self.gates or type(lane) is Choice) or self._pass_gates(job, now) is None)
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
        return head is not None and head.state <= DUE and not self.line.may_pass(newcomer, head)

    def dispatch(self, now: float) -> None:
        """Grant free slots to the best jobs that may start."""
        self._stopped_head = self.head_waits_for = None
        if self._borrowers:
            borrowers, self._borrowers = self._borrowers, {}
            for borrower in borrowers:
                self._try_to_start(borrower, now)
        while self.running < self.limit:
            if self.parked:
                self._unpark()
            job = self.line.pop()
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
        elif (
            not (self.gates or type(job.lane) is Choice)
            or (wait := self._pass_gates(job, now)) is None
        ):
            self.move(job, RUNNING)
        elif wait.instead is not None:
            return self._start_instead(wait.instead, job, now)
        elif wait.scope == "pool":
            self._line_up(job)
            return False
        return True

    def _start_instead(self, other: Job, job: Job, now: float) -> bool:
        """A gate would have another job go first. Its entry in line is skipped as it comes up."""
        self._line_up(job)
        if self.running + other.group.slots_per_job > self.limit:
            return False
        lane = other.lane
        was_in_line = lane is not None and lane.offered is not None
        wait = self._pass_gates(other, now)
        if wait is None:
            self.move(other, RUNNING)
        # If its key has now been set aside, the gate will choose another.
        return wait is None or (was_in_line and lane is not None and lane.offered is None)

    def start_next_item(self, job: Job) -> bool:
        """Start a feed's next item in the `Job` of one that has succeeded.

        With nobody waiting there is no choice to make, so the item needs no `Job` of its own and
        no place in line. If the old one is still RUNNING, its slot passes straight on. `job.key`
        and `job.since` are already the item's. False changes nothing: submit it in the usual way.
        """
        has_slot = job.state == RUNNING
        if self.queued or self.retrying or self.running - has_slot >= self.limit:
            return False
        try:
            if job.key is not None or job.lane is not None:
                if not (has_slot and self._pass_lane_on(job)):
                    return False
            elif self.gates and self.ask_gates(job, job.since) is not None:
                return False
        except Exception:
            return False  # the usual way will meet this error too, and report it
        if has_slot:
            self.totals[SUCCEEDED] += 1
            self.ready.append(job)
        else:
            self.move(job, RUNNING)
        return True

    def _pass_lane_on(self, job: Job) -> bool:
        """Admit the next item to its key, in place of the one that the job has run under."""
        lane, key = job.lane, job.key
        if job.options.any_of is not None or type(key) is AnyOf:
            return key == job.options.any_of and self._choose_key_again(job)
        if lane is None or key is None or lane.choices is not None:
            return False
        # A key that falls idle just as another wakes can give that one its lane.
        known = self.lanes.get(key)
        most = 1 if known is None else lane.limit if known is lane else 0
        if lane.running + lane.retrying > most:
            return False
        if self.gates and self.ask_gates(job, job.since) is not None:
            return False
        if known is None:
            self._close_lane(lane)
            self.lanes[key], lane.key = lane, key
        return True

    def _choose_key_again(self, job: Job) -> bool:
        """The job keeps its slot, and chooses a key as if it had given up the one it has."""
        old, choice = job.lane, job.options.choice
        assert old is not None and type(choice) is Choice
        old.stop_running(job)
        for each in old.choices or ():
            each.reconsider(old)
        any_of, is_admitted = job.key, False
        with suppress(Exception):  # the usual way will meet this error too, and report it
            is_admitted = self._choose_key(job, choice, job.since) is None
        job.lane = new = self.lanes[job.key] if is_admitted else old
        new.start_running(job)
        for each in new.choices or ():
            each.reconsider(new)
        if not is_admitted:
            job.key = any_of
        return is_admitted

    def _pass_gates(self, job: Job, now: float) -> Wait | None:
        """Admit the job and return None, or else hold it back or fail it as a gate says."""
        try:
            lane = job.lane
            wait = (
                self._choose_key(job, lane, now)
                if type(lane) is Choice
                else self.ask_gates(job, now)
            )
            if wait is None:
                return None
            self.check_wait(job, wait)
        except Exception as error:
            self.move(job, FAILED)
            self.refused.append((job, error))
            return _REFUSED
        self._hold_back(job, wait)
        return wait

    def _choose_key(self, job: Job, choice: Choice, now: float) -> Wait | None:
        if self._gated_lanes.first <= now:
            self.wake(now)  # while other keys take every job, nothing waits and no alarm is set
        return choice.choose_key(job, self, now)

    def ask_gates(self, job: Job, now: float) -> Wait | None:
        """The answer of the first gate that says no. If none does, the job is admitted."""
        for gate in self.gates:
            wait = gate.ask(job, now)
            if wait is not None:
                return wait
        for tell in self.on_admit:
            tell(job, now)
        return None

    def check_wait(self, job: Job, wait: Wait) -> None:
        """Raise if a gate knows that the job cannot afford to wait for so long."""
        if wait.not_before > -inf:
            for gate in self.gates:
                gate.check_wait(job, wait)

    def _hold_back(self, job: Job, wait: Wait) -> None:
        self.wakes_at = min(self.wakes_at, wait.until)
        lane = job.lane
        if wait.scope == "pool" or lane is None or wait.instead is not None:
            self.head_waits_for = wait.reason
        if wait.scope == "pool" or wait.instead is not None:
            return
        if lane is not None:
            lane.offered, lane.waits_for = None, wait.reason
        if wait.scope == "job" or lane is None:
            if job.state != NEW:
                self._passed_over.append(job)
        else:
            self.wake_lane_at(lane, wait.until)

    def wake_lane_at(self, lane: Lane, when: float) -> None:
        if when < lane.wakes_at:
            lane.wakes_at, self.wakes_at = when, min(self.wakes_at, when)
            self._gated_lanes.add(lane, when)

    def wake(self, now: float) -> None:
        """Put back in line the keys that were held until `now`. A `dispatch` should follow."""
        for lane in self._gated_lanes.pop_until(now + EPSILON):
            lane.wakes_at = inf
            self._offer(lane)
        self.wakes_at = self._gated_lanes.first

    def _park(self, job: Job) -> None:
        if job.lane is not None:
            job.lane.offered = None
        if job.group not in self.parked:
            is_by_age = job.lane is None or isinstance(self.line, OldestFirst)
            self.parked[job.group] = OldestFirst() if is_by_age else InTurn()
        self.parked[job.group].push(job)

    def _unpark(self) -> None:
        """Put back in line the best parked job of each group that can take one again."""
        for group, parked in list(self.parked.items()):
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
                del self.parked[group]

    def _sweep_line(self) -> None:
        self._left_early = 0
        self.line.keep(lambda job: job.state <= DUE)

    # Keys

    def lane_of(self, key: Hashable) -> Lane:
        """The key's lane, which is opened if it has none."""
        if (lane := self.lanes.get(key)) is not None:
            return lane
        lane = (
            Choice(key, sum(self.totals)) if type(key) is AnyOf else Lane(key, self.key_limit(key))
        )
        # The function that gives the limit may itself have added a job with this key.
        return self.lanes.setdefault(key, lane)

    def _update_lane(self, lane: Lane) -> None:
        """Call after any change to a lane."""
        if lane.queued or lane.retrying or lane.choices:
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
        if type(lane) is Choice:
            for member in lane.members:
                assert member.choices is not None
                del member.choices[lane]
                member.choices = member.choices or None
                self._update_lane(member)

    def _offer(self, lane: Lane) -> None:
        if lane.choices:
            for choice in lane.choices:
                if choice.reconsider(lane) and choice.offered is None:
                    self._offer(choice)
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
        self._update_lane(lane)

    # The pool as a whole

    def set_order(self, order: Order) -> None:
        """Before the first job."""
        self.line = order

    def set_limit(self, concurrency: int, *, paused: bool) -> None:
        self.concurrency, self.is_paused = concurrency, paused
        self.limit = 0 if paused else concurrency

    def clear(self) -> None:
        """Forget every job, whatever state the counts are in."""
        self.queued = self.running = self.retrying = 0
        self.lanes.clear()
        self.refused.clear()
        self._arrivals.clear()
        self.line.keep(lambda job: False)
        self.drop_stale_entries()

    def drop_stale_entries(self) -> None:
        """With no job left, let go of what still refers to past ones."""
        self.ready.clear()
        self._stopped_head = self.head_waits_for = None
        if self.line:
            self._sweep_line()
        self.parked.clear()
        self._borrowers.clear()
        self._gated_lanes.clear()
        self.wakes_at = inf

    @property
    def has_jobs(self) -> bool:
        return bool(self.running or self.queued or self.retrying)

    @property
    def has_idle_slot(self) -> bool:
        """Whether a slot is free, and no job that is waiting could take it."""
        return self.running < self.limit and not self.line

    def has_rival(self, job: Job) -> bool:
        """For a job that the gates are asked about: whether another could start in its place."""
        lane = job.lane
        return bool(self.line) or (lane is not None and lane.queued > (job.state == QUEUED))

    def oldest_wait(self, now: float) -> float:
        """For how long the oldest queued job has waited."""
        return max(now - next(iter(self._arrivals), now), 0.0)

    @property
    def has_parked_jobs(self) -> bool:
        return bool(self.parked)

    def upcoming(self, most: int) -> list[Job]:
        """Some of the jobs in line, roughly those that come next."""
        return [job for job in islice(self.line, most) if job.state <= DUE]

    def startable(self, key: Hashable, skip: int = 0) -> Iterator[Job]:
        """The waiting jobs of a key, or with None of all, that their key and group would let go.

        For the pool they begin `skip` places along the line, and go round.
        """
        has_slot = self.running < self.limit
        if not (has_slot or self.lanes):
            return  # only a borrower needs no slot, and it waits in a lane
        jobs = self._round_the_line(skip) if key is None else self._of_key(key, skip)
        for job in jobs:
            group = job.group
            if (has_slot or group.is_nested) and (not group.is_limited or group.may_start(job)):
                yield job

    def _of_key(self, key: Hashable, skip: int) -> Iterator[Job]:
        if (lane := self.lanes.get(key)) is not None:
            yield from lane.startable(skip)
            if lane.has_place:
                for choice in lane.choices or ():
                    yield from choice.startable(skip)

    def _round_the_line(self, skip: int) -> Iterator[Job]:
        lines = self.line, *self.parked.values()
        start = skip % (sum(map(len, lines)) or 1)
        for job in chain(islice(chain(*lines), start, None), islice(chain(*lines), start)):
            if job.state > DUE:
                continue
            if job.lane is None:
                yield job
            elif job.lane.offered is job or job.group in self.parked:
                yield from job.lane.startable(skip)

    def waiting(self) -> list[Job]:
        """Every job that is QUEUED or DUE, best first."""
        in_line = chain(self.line, self._borrowers, *self.parked.values())
        jobs = [job for job in dict.fromkeys(in_line) if job.lane is None and job.state <= DUE]
        for lane in self.lanes.values():
            jobs += lane.waiting()
        return sorted(jobs, key=rank)
