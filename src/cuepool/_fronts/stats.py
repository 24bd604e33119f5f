"""Takes the snapshot that `Pool.stats` returns."""

from __future__ import annotations

from asyncio import _get_running_loop

from .._driver.driver import Driver
from .._jobs.job import CANCELLED, FAILED, SUCCEEDED
from .._scheduler.reasons import status_of, waits_for
from .._values.any_of import AnyOf
from .._values.checks import TaskKey
from .._values.stats import KeyStats, PoolStats


def stats_of(driver: Driver, with_keys: bool) -> PoolStats:
    driver.is_busy()
    scheduler, limits, now = driver.scheduler, driver.limits, driver.clock.now()

    def stats_of_key(key: TaskKey, queued: int, running: int, retrying: int) -> KeyStats:
        status = status_of(scheduler, key, now)
        return KeyStats(
            key,
            queued,
            running,
            retrying,
            status.held_for,
            status.breaker,
            status.shared_wait,
            waits_for(scheduler, key, now),
        )

    counts: dict[TaskKey, tuple[int, int, int]] = {}
    if with_keys:
        for lane in list(scheduler.lanes.values()):  # another thread may be changing them
            if lane.choices and not (lane.queued or lane.running or lane.retrying):
                if waits_for(scheduler, lane.key, now):  # an `AnyOf` would use it otherwise
                    counts[lane.key] = 0, 0, 0
            elif type(lane.key) is not AnyOf:
                counts[lane.key] = lane.queued, lane.running, lane.retrying
            elif lane.queued or lane.retrying:  # its running tasks count under their own keys
                counts[lane.key] = lane.queued, 0, lane.retrying
        for gate in scheduler.gates:
            if driver.loop is _get_running_loop():
                gate.sweep(now)
            for key in gate.keys_to_show(now):
                counts.setdefault(key, (0, 0, 0))
    status = status_of(scheduler, None, now)
    return PoolStats(
        queued=scheduler.queued,
        running=scheduler.running,
        retrying=scheduler.retrying,
        succeeded=scheduler.totals[SUCCEEDED],
        failed=scheduler.totals[FAILED],
        cancelled=scheduler.totals[CANCELLED],
        completed=sum(scheduler.totals),
        retried=driver.retried,
        concurrency=scheduler.concurrency,
        per_key_concurrency=limits.per_key,
        keys=tuple(stats_of_key(key, *its) for key, its in counts.items()),
        paused=scheduler.is_paused,
        oldest_wait=scheduler.oldest_wait(now),
        held_for=status.held_for,
        breaker=status.breaker,
        shared_wait=status.shared_wait,
        waiting_for=waits_for(scheduler, None, now),
        open_breakers=status.open_breakers,
    )
