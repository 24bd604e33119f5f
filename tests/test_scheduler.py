"""The scheduler is a plain state machine, so these tests have no event loop."""

from contextvars import Context
from math import inf

import pytest

from cuepool._gates.gate import Gate, Wait
from cuepool._jobs.job import (
    BACKOFF,
    CANCELLED,
    DUE,
    FAILED,
    QUEUED,
    RUNNING,
    SUCCEEDED,
    Group,
    Job,
    JobOptions,
    Lane,
    Terms,
    Work,
)
from cuepool._scheduler.order import OldestFirst
from cuepool._scheduler.scheduler import Scheduler


class Answers(Gate):
    """Gives each job the answer that is set for its key."""

    def __init__(self, **by_key):
        self.by_key = by_key

    def ask(self, job, now):
        answer = self.by_key.get(job.key)
        if isinstance(answer, Exception):
            raise answer
        return answer if answer is not None and now < answer.until else None


def submit(scheduler, key=None, priority=0):
    job = Job(Group(Terms(), Work()), id, (), False, Context(), 0)
    job.key, job.options = key, JobOptions(priority)
    if key is not None:
        job.lane = scheduler.lanes.setdefault(key, Lane(key, 1))
    scheduler.submit(job, 0)
    return job


def granted(scheduler, now=0):
    scheduler.dispatch(now)
    return [scheduler.ready.popleft() for _ in range(len(scheduler.ready))]


def test_a_free_slot_goes_to_the_highest_priority_and_then_the_oldest():
    scheduler = Scheduler(1, OldestFirst())
    jobs = [submit(scheduler, priority=priority) for priority in (0, -1, 0, 1, 0)]
    order = []
    while started := granted(scheduler):
        order += started
        scheduler.move(started[0], SUCCEEDED)
    assert [jobs.index(job) for job in order] == [0, 3, 2, 4, 1]


def test_a_retry_keeps_its_key_and_gives_up_its_slot():
    scheduler = Scheduler(1, OldestFirst())
    first, second, other = submit(scheduler, "k"), submit(scheduler, "k"), submit(scheduler)
    assert granted(scheduler) == [first]
    scheduler.move(first, BACKOFF)
    assert granted(scheduler) == [other]
    scheduler.move(first, DUE)
    scheduler.move(other, FAILED)
    assert granted(scheduler) == [first]
    scheduler.move(first, SUCCEEDED)
    scheduler.move(second, CANCELLED)
    assert (granted(scheduler), scheduler.lanes, scheduler.has_jobs) == ([], {}, False)


def test_a_transition_that_is_not_in_the_table_is_refused():
    scheduler = Scheduler(1, OldestFirst())
    submit(scheduler)
    with pytest.raises(AssertionError):
        scheduler.move(submit(scheduler), SUCCEEDED)


@pytest.mark.parametrize(("scope", "state_of_other"), [("key", RUNNING), ("pool", QUEUED)])
def test_a_gate_holds_back_a_key_or_the_line_until_a_time(scope, state_of_other):
    scheduler = Scheduler(2, OldestFirst())
    scheduler.gates = [Answers(held=Wait("rate", scope, 5))]
    held, other = submit(scheduler, "held"), submit(scheduler, "other")
    assert (held.state, other.state, scheduler.wakes_at) == (QUEUED, state_of_other, 5)
    scheduler.wake(5)
    assert (held in granted(scheduler, 5), scheduler.wakes_at) == (True, inf)


def test_a_gate_can_call_back_or_fail_a_job():
    scheduler, error = Scheduler(2, OldestFirst()), OSError()
    scheduler.gates = [gate := Answers(later=Wait("pause", "key"), never=error)]
    later, never = submit(scheduler, "later"), submit(scheduler, "never")
    assert (granted(scheduler), list(scheduler.refused)) == ([], [(never, error)])
    gate.by_key.clear()
    scheduler.reopen("later")
    assert granted(scheduler) == [later]
