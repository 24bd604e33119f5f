"""What a user can do to many of a pool's jobs at once: cancel them, or take no more."""

from __future__ import annotations

from collections.abc import Hashable

from .._jobs.job import BACKOFF, QUEUED, Delivery, Job
from .._values.any_of import AnyOf, is_part_of
from .._values.errors import PoolClosedError
from .steps import Steps

CLOSED = "the pool was closed"


def cancel_everything(driver: Steps, reason: object, delivery: Delivery = "now") -> None:
    feeds = list(driver.feeds)
    for feed in feeds:
        feed.interrupted(reason)
    driver.cancel(driver.jobs(), reason, delivery)
    driver.end_step(*feeds)


def cancel_key(driver: Steps, key: Hashable, reason: object) -> None:
    lanes = driver.scheduler.lanes
    parts = [it for it in lanes if is_part_of(it, key)] if type(key) is AnyOf else []
    if keys := [it for it in (key, *parts) if it in lanes]:
        driver.cancel([job for it in keys for job in _jobs_of(driver, it)], reason)


def _jobs_of(driver: Steps, key: Hashable) -> list[Job]:
    lane = driver.scheduler.lanes[key]
    jobs = driver.waiting_jobs(key) + lane.running_jobs()
    if len(jobs) < lane.queued + lane.running + lane.retrying:  # some await their retry policy
        jobs += [it for it in driver.workers.jobs() if it.lane is lane and it.state == BACKOFF]
    return [*jobs, *driver.workers.key_borrowers.get(lane, ())]


def clear_queue(driver: Steps, reason: object, key: Hashable = None) -> int:
    feeds = list(driver.feeds) if key is None else []
    for feed in feeds:
        feed.cut_short(reason)
    queued = [job for job in driver.waiting_jobs(key) if job.state == QUEUED]
    driver.cancel(queued, reason)
    driver.end_step(*feeds)
    return len(queued)


def close(driver: Steps) -> None:
    """Take no new work, and read no more input."""
    driver.is_closed = True
    feeds = list(driver.feeds)
    for feed in feeds:
        feed.cut_short(CLOSED)
    driver.end_step(*feeds)


def closed_error(driver: Steps) -> PoolClosedError:
    return PoolClosedError(f"{driver.title} is closed: `async with pool` opens it again")
