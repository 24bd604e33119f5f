"""Decides whose fault failures were: the tasks', their keys', or the service's.

Failures since the last answer make a run, and what comes next settles it:

- If the service answers an attempt that started later, the tasks and keys of the run become
  suspects. A suspect's failures are no evidence against the service.
- If a task that was sent to find out fails too, the run is excused. Its attempts cost their tasks
  nothing, and nobody becomes a suspect.

A witness is a failure with nothing else to explain it: a task's first, other than those on hosts
that may not exist. The more witnesses an outage has, the longer tasks wait for its end.
"""

from __future__ import annotations

from bisect import bisect, bisect_left, insort
from collections import deque
from itertools import takewhile
from math import inf
from typing import Final, Protocol

from ..._jobs.job import History, Job

FEW: Final = 3  # failures in a row that raise a doubt
_MOST_EXCUSED: Final = 65_536


class Party(Protocol):
    """What a failure can be blamed on: a task's `History`, or a key's `Observations`."""

    is_suspect: bool


class Observations:
    """What the attempts of the whole pool, or of one key, have shown of the service."""

    # A key has these whenever it has an attempt in flight, so making them must be cheap.
    starts = 0  # attempts are numbered as they start
    last_answered = 0
    run: Run | None = None

    # Since the last answer.
    failures = 0  # those of suspects too
    is_suspect = False  # for a key: it has failed while other keys succeeded
    _doubted_after = inf  # attempts with a higher number were sent to find out
    _charged: deque[tuple[History, int]] | None = None  # attempts that may yet be excused

    def __init__(self) -> None:
        self.in_flight: dict[Job, int] = {}

    @property
    def is_in_doubt(self) -> bool:
        return self.failures >= FEW

    def answered(self, start: float) -> None:
        """The service has answered an attempt, so those that failed before it are to blame."""
        if self.run is not None:
            if self.run.is_excused and start > self.run.last_start:
                self.excuse()  # the outage is over, and had gone on until now
            self.run.blame_before(start)
        self.forget_failures()

    def forget_failures(self) -> None:
        self.failures, self.is_suspect = 0, False
        self._doubted_after, self._charged = inf, None

    def failed(self, job: Job, may_be_excused: bool) -> None:
        self.failures += 1
        if self.failures == FEW:
            self._doubted_after = self.starts
        if may_be_excused:
            self._charged = self._charged or deque(maxlen=_MOST_EXCUSED)
            self._charged.append((job.need_history(), job.attempt))

    def was_sent_to_find_out(self, job: Job, party: Party, start: int, unavailable: bool) -> bool:
        """An untried task is a test. If the error speaks of the service, any other task is too."""
        is_test = job.attempt == 1 or (unavailable and party not in (self.run or ()))
        return is_test and start > self._doubted_after and not party.is_suspect

    def excuse(self) -> None:
        """The service is seen to be down, so the attempts since its last answer had no chance."""
        for history, attempt in self._charged or ():
            history.free_attempts.add(attempt)
            history.is_suspect = False
        self._charged = None
        if self.run is not None:
            self.run.is_excused = True

    def counts(
        self, job: Job, party: Party, start: int, never_connected: bool, is_witness: bool
    ) -> bool:
        """Whether a failure is evidence against the service. If so, add it to the run."""
        if party.is_suspect or job.need_history().is_suspect:
            return False
        if start < self.last_answered:
            # Later attempts got through. Just once, an outage may have cut off a slow one.
            party.is_suspect = job.attempt > 1 or never_connected
            return False
        self.run = Run() if self.run is None else self.run
        self.run.add(start, party, is_witness)
        return True

    def in_a_row(self, around: float) -> int:
        """See `Run.length_around`."""
        return 0 if self.run is None else self.run.length_around(around, self.in_flight)


class Run:
    """The parties that have failed since the last answer, in the order of their attempts' starts.

    Failures are often quicker than successes. So they are "in a row" only if no first attempt
    that started between them is still in flight.
    """

    __slots__ = (
        "_listed",
        "_party_at",
        "_start_of",
        "_starts",
        "_undecided",
        "is_excused",
        "witnesses",
    )

    def __init__(self) -> None:
        self._starts: list[int] = []  # sorted, with the latest one of each party
        self._start_of: dict[Party, int] = {}
        self._party_at: dict[int, Party] = {}
        self._undecided: list[int] = []  # sorted, and complete up to the start `_listed`
        self._listed = 0
        self.is_excused = False  # the service has been seen to be down, so nobody is blamed
        self.witnesses: list[int] = []  # their sorted starts

    def __bool__(self) -> bool:
        return bool(self._starts)

    def __contains__(self, party: Party) -> bool:
        return party in self._start_of

    @property
    def last_start(self) -> int:
        return self._starts[-1] if self._starts else 0

    def add(self, start: int, party: Party, is_witness: bool) -> None:
        if is_witness:
            insort(self.witnesses, start)
        earlier = self._start_of.get(party, 0)
        if start < earlier:
            return
        if earlier:
            del self._starts[bisect_left(self._starts, earlier)], self._party_at[earlier]
        insort(self._starts, start)
        self._start_of[party], self._party_at[start] = start, party

    def blame_before(self, answered: float) -> None:
        """The service has answered a later attempt than theirs, so these leave as suspects."""
        count = bisect(self._starts, answered)
        for start in self._starts[:count]:
            party = self._party_at.pop(start)
            party.is_suspect |= not self.is_excused
            del self._start_of[party]
        del self._starts[:count], self._undecided[: bisect(self._undecided, answered)]
        self.is_excused &= bool(self._starts)
        del self.witnesses[: bisect(self.witnesses, answered)]

    def length_around(self, ended: float, in_flight: dict[Job, int]) -> int:
        """How many in a row lie around an attempt that has ended. With inf, the latest ones."""
        undecided = self._undecided
        fresh = list(takewhile(lambda it: it[1] > self._listed, reversed(in_flight.items())))
        if fresh:
            self._listed = fresh[0][1]
            undecided += [start for job, start in reversed(fresh) if job.attempt == 1]
        at = bisect_left(undecided, ended)
        del undecided[at : bisect(undecided, ended)]
        low, high = undecided[at - 1] if at else 0, undecided[at] if at < len(undecided) else inf
        return bisect(self._starts, high) - bisect(self._starts, low)
