"""Chooses the tasks that test a service which seems down, and says when each may go.

An untried task is the best test, since nothing speaks against it. Each probe looks twice as far
along the line as the last, so that a run of bad items is soon passed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Final, NamedTuple, TypeAlias

from ..._jobs.job import DUE, RUNNING, Job
from ..gate import EPSILON

# The promise is a probe within a second plus a tenth of the outage's length after it ends. These
# leave room for late timers, and come to 91 probes in the first ten minutes.
_BASE_GAP: Final = 0.5
_GAP_PER_SECOND: Final = 0.06
# Doubling from here to the base gap adds seven probes.
_SHORTEST_GAP: Final = 0.001
LONGEST_GAP: Final = 60.0
# Soon, since what looks like an outage may be no more than a run of bad items.
FIRST_GAP: Final = 0.1

_SEARCH: Final = 1024  # the most jobs that one choice looks at


class Wear(NamedTuple):
    """What speaks against a task as a test of the service."""

    is_suspect: bool  # the task or its key
    failures: int
    of_key: int  # the failures of its key, and its attempts in flight

    @property
    def is_untried(self) -> bool:
        return not (self.is_suspect or self.failures)


FRESH: Final = Wear(False, 0, 0)
WearOf: TypeAlias = Callable[[Job], Wear]


class Probe(NamedTuple):
    wear: Wear
    reach: int  # how far along the line it was found
    makes_room: bool  # it is charged for, so that it ends and untried work can take its place


class ProbeSchedule:
    """The probes of one outage, which was noticed at `now`.

    Gaps run from start to start, so a probe that hangs delays no other. They double from
    `first_gap` until they meet the usual ones, for an outage that may be over in a moment.
    """

    __slots__ = ("_first_gap", "due", "fresh_due", "since")

    def __init__(self, now: float, first_gap: float) -> None:
        self._first_gap = max(first_gap, _SHORTEST_GAP)
        self.start_over(now)

    def start_over(self, now: float) -> None:
        self.since = now
        # Probes by tasks and keys that have failed must not keep a fresh one waiting.
        self.due = self.fresh_due = now + self._gap(now)

    def sent(self, now: float, is_fresh: bool) -> None:
        self.due = now + self._gap(now)
        if is_fresh:
            self.fresh_due = self.due

    def skip_idle_time(self, now: float) -> None:
        """There has been no work to probe with, so nobody knows that the outage has gone on."""
        if now > self.due:
            self.since, self.due = self.since + now - self.due, now

    def _gap(self, now: float) -> float:
        elapsed = now - self.since
        return min(
            self._first_gap + elapsed, max(_BASE_GAP, _GAP_PER_SECOND * elapsed), LONGEST_GAP
        )


class Probing:
    """The probes of one outage: which task is to go next, and those in flight."""

    def __init__(self, now: float, first_gap: float) -> None:
        self.schedule = ProbeSchedule(now, first_gap)
        self.in_flight: dict[Job, Probe] = {}
        self.expects_fresh = True  # a fresh task may be waiting
        self.is_untestable = False  # no task can test the service, so retries go as usual
        self._last_untried = now
        self._leaving: Job | None = None  # a borrower that is using up its attempts

    @property
    def due(self) -> float:
        return self.schedule.fresh_due if self.expects_fresh else self.schedule.due

    def choose(
        self,
        jobs: Iterable[Job],
        retries: Iterable[Job],
        wear_of: WearOf,
        patience: float,
        now: float,
    ) -> Job | None:
        """The probe that is due. Once no task is untried, the others take turns for `patience`.

        `jobs` can start now, and `retries` soon.
        """
        self._leaving = None
        job, wear, all_are_suspects = _least_worn(jobs, wear_of)
        all_are_suspects = all_are_suspects and all(
            wear_of(it).is_suspect for it in islice(retries, _SEARCH)
        )
        takes_turns = not all_are_suspects and now < self._last_untried + patience
        was_untestable, self.is_untestable = (
            self.is_untestable,
            not (wear.is_untried or takes_turns),
        )
        self.expects_fresh = wear == FRESH
        if self.is_untestable or was_untestable:
            self.schedule.start_over(now)  # time without probes is no time towards giving up
        if self.is_untestable:
            return None
        if was_untestable:
            self.schedule.due = self.schedule.fresh_due = now
        return job if self.due <= now + EPSILON else None

    def choose_borrower(self, asked: Job) -> Job:
        """The probe that is due while every slot is lent to a wrapped call that waits to retry.

        An untried task needs one of those slots, so one of the calls has to use up its attempts.
        """
        if self._leaving is None or self._leaving.state > RUNNING:
            self._leaving = asked
        return self._leaving if self._leaving.state == DUE else asked

    def sent(self, job: Job, probe: Probe, now: float) -> None:
        is_charged = probe.makes_room or (self._leaving is not None and job.group.is_nested)
        if is_charged:  # like a suspect's, its failure shows nothing
            probe = probe._replace(wear=probe.wear._replace(is_suspect=True))
        self.in_flight[job] = probe
        self.schedule.sent(now, probe.wear == FRESH)
        if probe.wear.is_untried:
            self._last_untried = now
        history = job.need_history()
        if not (history.is_suspect or is_charged):
            history.free_attempts.add(job.attempt)


def _least_worn(jobs: Iterable[Job], wear_of: WearOf) -> tuple[Job, Wear, bool]:
    """The first fresh job, or else the best. Also whether all are suspects. `jobs` is not empty."""
    seen = []
    for job in islice(jobs, _SEARCH):
        if (wear := wear_of(job)) == FRESH:
            return job, wear, False
        seen.append((job, wear))
    job, wear = min(seen, key=lambda it: (not it[1].is_untried, it[1].failures + it[1].of_key))
    return job, wear, all(wear.is_suspect for _, wear in seen)


def untried_among(jobs: Iterable[Job], wear_of: WearOf) -> Iterator[Job]:
    return (job for job in islice(jobs, _SEARCH) if wear_of(job).is_untried)
