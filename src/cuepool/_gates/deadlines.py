"""The gate that fails a job which can no longer end in time, before it wastes a slot."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from math import frexp, inf
from typing import Protocol

from .._jobs.job import Job
from .._values.errors import PoolDeadlineError, chained
from .._values.status import WaitReason
from .gate import EPSILON, Gate, GateHost, Wait

_RECENT = 200  # attempts, by which to judge how long the next will take
_FEWEST = 10
_STALE = 10  # deadlines with no attempt ending, after which the recent ones say nothing
_NEARLY_ALL = 0.95
_MOST_NEEDED = 0.75  # of a deadline: a task that has hardly waited is as fit as any other


class Timers(Protocol):
    """They end a job whose deadline has passed."""

    def start(self, thing: Job, seconds: float, now: float) -> dict[Job, float]: ...
    def running_for(self, seconds: float) -> dict[Job, float]: ...


class _Lengths:
    """How long recent attempts took."""

    def __init__(self, now: float) -> None:
        self._recent: deque[float] = deque(maxlen=_RECENT)
        self._unseen = 0  # of those, since `needed` was worked out
        self.needed = 0.0
        self.latest = now

    def add(self, seconds: float, now: float) -> None:
        self.latest = now
        self._recent.append(seconds)
        self._unseen += 1
        if self._unseen >= max(_FEWEST, len(self._recent) // 4):
            self._unseen = 0
            self.needed = sorted(self._recent)[int(_NEARLY_ALL * (len(self._recent) - 1))]


class DeadlineGate(Gate):
    def __init__(self, host: GateHost, timers: Callable[[], Timers]) -> None:
        self._host = host
        self._timers = timers
        self._last_errors: dict[Job, BaseException] = {}
        self._lengths: dict[int, _Lengths] = {}

    def _lengths_for(self, deadline: float, now: float) -> _Lengths:
        """Deadlines that are far apart belong to different kinds of work."""
        kind = frexp(deadline)[1]
        lengths = self._lengths.get(kind)
        if lengths is None or now - lengths.latest > _STALE * deadline:
            lengths = self._lengths[kind] = _Lengths(now)
        return lengths

    def due(self, job: Job) -> float:
        seconds = job.group.deadline
        return inf if seconds is None else self._timers().running_for(seconds).get(job, inf)

    def error(self, job: Job) -> PoolDeadlineError:
        """For a job whose deadline has passed."""
        reason = None if job.current_attempt is not None else self._host.waiting_for(job)
        return self._error(job, "passed" if reason is None else "passed while it waited", reason)

    def _error(self, job: Job, detail: str, reason: WaitReason | None) -> PoolDeadlineError:
        seconds = job.group.deadline
        detail += "" if reason is None else f" (waiting_for={reason!r})"
        assert seconds is not None
        error = PoolDeadlineError(
            f"the deadline of {seconds:g} s for {job.describe()} {detail}",
            timeout=seconds,
            attempt=job.attempt if job.current_attempt is not None else job.attempt - 1,
            task_id=job.id,
            key=job.key,
        )
        error.waiting_for = reason
        return chained(error, self._last_errors.get(job))

    def check_wait(self, job: Job, wait: Wait) -> None:
        if wait.not_before >= self.due(job) - EPSILON:
            raise self._error(job, "comes before its next start", wait.reason)

    def check_submission(self, job: Job, now: float) -> None:
        # An item's deadline starts with its first attempt, since it was read at no set time.
        if job.group.deadline is not None and not job.group.reads_input:
            self._timers().start(job, job.group.deadline, now)

    def ask(self, job: Job, now: float) -> Wait | None:
        deadline = job.group.deadline
        if deadline is not None and job.group.is_interruptible and self._host.has_rival(job):
            needed = min(self._lengths_for(deadline, now).needed, _MOST_NEEDED * deadline)
            if self.due(job) - now < needed - EPSILON:
                raise self._error(job, "is too near for an attempt to end in time", "slots")
        return None

    def began(self, job: Job, now: float) -> None:
        group = job.group
        if group.reads_input and group.deadline is not None and job.attempt == 1:
            self._timers().start(job, group.deadline, now)
        elif not group.is_interruptible:
            self.settled(job, now)  # a block's deadline covers only its wait

    def ended(self, job: Job, now: float) -> None:
        if job.group.deadline is not None and job.group.is_interruptible:
            self._lengths_for(job.group.deadline, now).add(job.duration(now), now)

    def yielded(self, job: Job, now: float) -> None:
        self.ended(job, now)
        self.settled(job, now)  # a generator's deadline covers only its first item

    def retrying(self, job: Job, error: BaseException, delay: float, now: float) -> None:
        if job.group.deadline is not None:
            self._last_errors[job] = error

    def settled(self, job: Job, now: float) -> None:
        if job.group.deadline is not None:
            self._timers().running_for(job.group.deadline).pop(job, None)
            self._last_errors.pop(job, None)

    def forget_jobs(self) -> None:
        self._last_errors.clear()
