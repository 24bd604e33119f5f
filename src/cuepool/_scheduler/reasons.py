"""Says why work waits, for stats, errors and watchers. It changes nothing."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import islice
from math import inf
from typing import Final

from .._gates.gate import NO_STATUS, Status
from .._jobs.job import BACKOFF, Job, Lane
from .._values.status import WaitReason
from .scheduler import Scheduler

_MOST_KEYS_ASKED: Final = 64


def status_of(scheduler: Scheduler, key: Hashable, now: float) -> Status:
    """What all the gates show of one key, or with None of the pool. The first gate wins."""
    shown = [it for gate in scheduler.gates if (it := gate.status(key, now)) is not NO_STATUS]
    fields = zip(NO_STATUS, *shown, strict=True)
    status = Status(*(next((it for it in given if it != usual), usual) for usual, *given in fields))
    return status._replace(held_for=max((it.held_for for it in shown), default=0.0))


def waits_for(scheduler: Scheduler, key: Hashable, now: float) -> WaitReason | None:
    """What holds back the next job of one key, or with None of the pool."""
    if scheduler.is_paused:
        return "pause"
    for scope in (None,) if key is None else (key, None):
        if reason := status_of(scheduler, scope, now).waiting_for:
            return reason
    if key is not None:
        lane = scheduler.lanes.get(key)
        return None if lane is None else _lane_waits_for(scheduler, lane)
    if scheduler.line and (scheduler.queued or scheduler.retrying):
        return _line_waits_for(scheduler)
    if scheduler.parked:
        return "buffer"
    # Another thread may be changing the lanes, so copy some in one go.
    lanes = list(islice(scheduler.lanes.values(), _MOST_KEYS_ASKED))
    for lane in lanes:
        if lane.queued or lane.retrying:
            return waits_for(scheduler, lane.key, now)
    return "key" if scheduler.queued else "backoff" if scheduler.retrying else None


def job_waits_for(scheduler: Scheduler, job: Job, now: float) -> WaitReason | None:
    if job.state == BACKOFF:
        return status_of(scheduler, job.key, now).waiting_for or "backoff"
    reason = waits_for(scheduler, job.key, now)
    # Behind a task of its key that is in backoff, it is the key that it waits for.
    return "key" if reason == "backoff" and job.lane is not None else reason


def _lane_waits_for(scheduler: Scheduler, lane: Lane) -> WaitReason | None:
    if not (lane.queued or lane.retrying):
        # A key of an `AnyOf` has no jobs of its own waiting.
        is_wanted = any(it.queued or it.due for it in lane.choices or ())
        if not is_wanted:
            return None
        if lane.running >= lane.limit:
            return "key"
        is_held = lane.wakes_at < inf
        return lane.waits_for if is_held else _line_waits_for(scheduler)
    if lane.offered is not None:
        return _line_waits_for(scheduler)
    job = lane.next_to_start()
    if job is None:
        return "key" if lane.running >= lane.limit else "backoff"
    return "buffer" if job.group in scheduler.parked else lane.waits_for


def _line_waits_for(scheduler: Scheduler) -> WaitReason:
    return (scheduler.running < scheduler.limit and scheduler.head_waits_for) or "slots"
