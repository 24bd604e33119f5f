"""Ends the deadlocks among the pools of one event loop, by failing one wait in each.

A wait on a pool is registered here if a running job may depend on it. The job depends on it for
certain if the wait is in the job's own task, or in a task that this one is seen to await. No event
says when a task begins to await another, so a timer looks, often at first and then once a second.
"""

from __future__ import annotations

import asyncio
import gc
import logging
import weakref
from collections.abc import Hashable, Iterable, Mapping
from contextvars import Context
from functools import partial
from typing import Any, Final, NamedTuple, Protocol

from .._jobs.job import SUCCEEDED, Job
from .._scheduler.deadlock import (
    CanEnd,
    Prospects,
    clear_all_that_can_end,
    culprit,
    deadlock_error,
)
from .._scheduler.scheduler import Scheduler
from .awaits import awaited_by
from .workers import Workers

logger = logging.getLogger("cuepool")

# All in seconds.
_FIRST_INTERVAL: Final = 0.001
_LONGEST_INTERVAL: Final = 1.0
_ASK_OTHERS_AFTER: Final = 0.1
_COLLECT_AFTER: Final = 1.0
_COLLECT_EVERY: Final = 10.0
_LOG_AFTER: Final = 10.0

_DEEPEST: Final = 100  # tasks that await tasks


class SharedSlots(Protocol):
    """What it needs of a pool whose slots are shared: see `_shared/stuck_slots.py`."""

    @property
    def name(self) -> Hashable: ...
    def is_pool_full(self) -> bool: ...
    def report(self, count: int, now: float) -> bool: ...


class WatchedPool(Protocol):
    """What waits and their watchdog need of a `Driver`, which imports them."""

    scheduler: Scheduler
    workers: Workers
    shared_slots: SharedSlots | None

    @property
    def is_drained(self) -> bool: ...
    def end_step(self) -> None: ...
    def make_room(self, no_slot_left: bool) -> bool: ...


class WatchedWait(NamedTuple):
    future: asyncio.Future[None]
    can_end: CanEnd
    pool: WatchedPool | None  # None for an input that waits to be asked for its next item
    blocks: list[Job]  # those that run in the waiting task
    may_block: list[Job]  # those, and the ones that run in the tasks that led to it
    task_id: int | None = None


def _pool_of(job: Job) -> WatchedPool:
    return job.group.driver  # type: ignore[attr-defined,no-any-return]


class Analysis(Prospects):
    """One look for a deadlock, which can also follow a task to the waits that it depends on."""

    def __init__(self, waits: Mapping[Any, WatchedWait]) -> None:
        super().__init__(lambda job: _pool_of(job).scheduler)
        self._waits = waits
        self._blocked: dict[Job, CanEnd] = {}
        self._causes: dict[Job, Any] = {}  # the wait or the task of each
        self._following: set[object] = set()

    def add_blocked(self, job: Job, wait: WatchedWait) -> None:
        """Another task may have taken over a wrapped generator since the wait began."""
        if wait.task_id is None or job in _pool_of(job).workers.holdings.of(wait.task_id):
            self.add_wait(job, wait)

    def add_wait(self, job: Job, wait: WatchedWait) -> None:
        """A thread that waits may be called back, and wait again. Its first wait counts."""
        if job not in self._causes and job.current_attempt is not None:
            self._causes[job] = wait.future
            if not wait.future.done():
                self._blocked[job] = wait.can_end
                self.suspect(job)

    def add_task_of(self, job: Job) -> None:
        if job not in self._causes and job.current_attempt is not None:
            self._causes[job] = task = job.current_attempt.task  # type: ignore[attr-defined]
            self._blocked[job] = partial(can_proceed, task)
            self.suspect(job)

    def endless_wait(self, future: Any) -> WatchedWait | None:
        """A wait on a pool that can never end, and without which `future` cannot either."""
        if future.done() or future in self._following or len(self._following) > _DEEPEST:
            return None
        self._following.add(future)
        try:
            if (wait := self._waits.get(future)) is not None:
                return None if wait.can_end(self) else wait
            futures, needs_all = awaited_by(future)
            found = None
            for part in futures:
                found = self.endless_wait(part)
                if (found is not None) == needs_all:
                    break
            return found
        finally:
            self._following.remove(future)

    def stuck_pools(self) -> list[WatchedPool]:
        clear_all_that_can_end(self, self._blocked)
        return list({_pool_of(job): None for job in self.stuck})

    def deadlock(self) -> tuple[asyncio.Future[None], Exception] | None:
        """The wait to fail, and its error. None if no job is stuck, or a pool could add a slot."""
        pools = self.stuck_pools()
        if not self.full and any(it.make_room(self.no_slot_left(it.scheduler)) for it in pools):
            return None
        if not pools:
            return None
        job = culprit(self, self._blocked)
        wait = self.endless_wait(self._causes[job])
        assert wait is not None
        return wait.future, deadlock_error(self, job, is_input=wait.pool is None)


def can_proceed(task: object, prospects: Prospects) -> bool:
    assert isinstance(prospects, Analysis)
    return prospects.endless_wait(task) is None


class Watchdog:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._waits: dict[asyncio.Future[None], WatchedWait] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._reporting: list[SharedSlots] = []  # those that have stuck slots
        self._successes = -1  # in the pools that are waited on
        self._stalled_for = 0.0  # since that count last changed

    def add(self, wait: WatchedWait) -> None:
        self._waits[wait.future] = wait
        if self._timer is None:
            self._successes = -1
            self._look_after(_FIRST_INTERVAL)

    def remove(self, future: asyncio.Future[None]) -> None:
        del self._waits[future]
        if not self._waits and self._timer is not None:
            self._timer.cancel()
            self._timer = None
            if self._reporting:
                self._loop.call_soon(self._check_shared_slots, context=Context())

    def check(self, blocked: Iterable[tuple[Job, WatchedWait]]) -> None:
        """Look at once for a deadlock among these jobs alone."""
        analysis = Analysis(self._waits)
        for job, wait in blocked:
            analysis.add_blocked(job, wait)
        self._end_deadlock(analysis)

    def _end_deadlock(self, analysis: Analysis) -> None:
        if (found := analysis.deadlock()) is not None:
            found[0].set_exception(found[1])

    def _look_after(self, seconds: float) -> None:
        self._timer = self._loop.call_later(seconds, self._look, seconds, context=Context())

    def _look(self, interval: float) -> None:
        analysis = self._analysis(presumes=False)
        self._end_deadlock(analysis)
        if analysis.stuck:
            self._look_after(_FIRST_INTERVAL)  # more may be queued behind this deadlock
        else:
            self._look_after(min(2 * interval, _LONGEST_INTERVAL))
            self._check_for_stall(interval)
            if interval >= _ASK_OTHERS_AFTER or self._reporting:
                self._check_shared_slots()

    def _analysis(self, *, presumes: bool) -> Analysis:
        """If it `presumes`, each job is taken to await all the tasks that it has made."""
        analysis = Analysis(self._waits)
        for wait in self._waits.values():
            for job in wait.blocks:
                analysis.add_blocked(job, wait)
        for wait in self._waits.values():
            for job in wait.may_block:
                if _pool_of(job).workers.loop is not self._loop:
                    continue
                if presumes:
                    analysis.add_wait(job, wait)
                else:
                    analysis.add_task_of(job)
        return analysis

    def _check_shared_slots(self) -> None:
        """Tell the other processes of the slots that are stuck unless they free one of theirs."""
        now = self._loop.time()
        full: dict[Hashable, list[Scheduler]] = {}
        for pool in self._pools():
            if pool.shared_slots and pool.shared_slots.is_pool_full():
                full.setdefault(pool.shared_slots.name, []).append(pool.scheduler)
        earlier, self._reporting = self._reporting, []
        for name, schedulers in full.items():
            analysis = self._analysis(presumes=False)
            analysis.full = schedulers
            are_all_stuck = False
            for pool in analysis.stuck_pools():
                if (slots := pool.shared_slots) is not None and slots.name == name:
                    self._reporting.append(slots)
                    are_all_stuck |= slots.report(analysis.slots[pool.scheduler], now)
            if are_all_stuck:
                self._end_deadlock(analysis)
        for slots in earlier:
            if slots not in self._reporting:
                slots.report(0, now)

    def _pools(self) -> set[WatchedPool]:
        return {wait.pool for wait in self._waits.values() if wait.pool is not None}

    def _check_for_stall(self, interval: float) -> None:
        pools = self._pools()
        successes = sum(pool.scheduler.totals[SUCCEEDED] for pool in pools)
        if successes != self._successes:
            self._successes, self._stalled_for = successes, 0.0
            return
        before, self._stalled_for = self._stalled_for, self._stalled_for + interval
        if self._stalled_for >= _COLLECT_AFTER:
            self._collect_dropped_generators(pools)
        if before < _LOG_AFTER <= self._stalled_for:
            analysis = self._analysis(presumes=True)
            if (found := analysis.deadlock()) is not None:
                message = "no task has ended for %g s. If it awaits the tasks that it has made, %s"
                logger.warning(message, _LOG_AFTER, found[1])
            elif analysis.stuck:
                self._successes = -1  # a slot was added, and another may be needed

    def _collect_dropped_generators(self, pools: Iterable[WatchedPool]) -> None:
        """One that is garbage in a cycle keeps its slot, and a stalled program collects nothing."""
        now = self._loop.time()
        due = [it.workers for it in pools if now >= it.workers.collected_at + _COLLECT_EVERY]
        if any(any(workers.generators.values()) for workers in due):
            for workers in due:
                workers.collected_at = now
            gc.collect()


# By the id of the loop. Each pool on that loop keeps it alive.
_watchdogs: weakref.WeakValueDictionary[int, Watchdog] = weakref.WeakValueDictionary()


def watchdog_of(loop: asyncio.AbstractEventLoop) -> Watchdog:
    watchdog = _watchdogs.get(id(loop))
    if watchdog is None:
        watchdog = _watchdogs[id(loop)] = Watchdog(loop)
    return watchdog
