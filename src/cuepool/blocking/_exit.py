"""How blocking pools end with the program: added tasks finish, and the rest is cancelled."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial

from .._driver.driver import Driver
from .._executors import exiting
from .._executors.thread_pool import serving
from .._jobs.job import Job
from ._mailbox import INTERRUPTED, Mailbox, added_jobs, given_up
from ._portal import portal

_POLL = 0.01  # seconds. Watching jobs end in any other way would cost every job something.

# Not a WeakSet, whose callback is Python code: Ctrl-C that lands in one is lost.
_drivers: set[weakref.ref[Driver]] = set()
# Set in a daemon thread once the program is ending, and so in the tasks that it adds.
_is_late = ContextVar("cuepool_is_late", default=False)


def watch(driver: Driver) -> None:
    _drivers.add(weakref.ref(driver, _drivers.discard))


def note_adder() -> None:
    """A daemon thread that goes on adding tasks must not keep the program from ending."""
    if exiting.has_begun() and serving.attempt is None and not portal.is_this_thread:
        _is_late.set(threading.current_thread().daemon)


def _drivers_in_use() -> list[Driver]:
    drivers = (reference() for reference in _drivers.copy())
    return [it for it in drivers if it is not None and it.loop is portal.loop]


def _finish_added_tasks() -> None:
    if portal.loop is not None:
        Mailbox().run(partial(_outwait, _added_jobs, lambda job: bool(job.outcome)))


def _added_jobs(driver: Driver) -> list[Job]:
    jobs = [job for job in added_jobs(driver) if not job.context.get(_is_late)]
    if jobs:
        _resume(driver)
    return jobs


def _resume(driver: Driver) -> None:
    """As the end of a `with` block does. Nobody else is left to."""
    driver.limits.resume_keys(None)
    driver.scheduler.set_limit(driver.scheduler.concurrency, paused=False)
    driver.end_step(*driver.feeds)


def _stop_the_rest() -> None:
    """That is streams that were left open, the calls of daemon threads, and all after Ctrl-C."""
    if portal.loop is None:
        return
    if exiting.was_interrupted():
        Mailbox(*_drivers_in_use()).abandon(INTERRUPTED)
        return
    Mailbox(*_drivers_in_use()).abandon("the program is exiting")
    Mailbox().run(partial(_outwait, _cancelled_calls, lambda job: job.current_attempt is None))


def _cancelled_calls(driver: Driver) -> list[Job]:
    """Those that nothing can stop, such as a thread in the middle of a write."""
    attempts = (it.attempt for it in driver.workers.by_task.values() if it.job)
    return [it.job for it in attempts if it and it.unstoppable and it.interruption is not None]


async def _outwait(find: Callable[[Driver], list[Job]], is_over: Callable[[Job], bool]) -> None:
    """Wait for the jobs that `find` gives, and for any that those have added."""
    while jobs := [job for it in _drivers_in_use() for job in find(it) if job not in given_up]:
        while jobs:
            if is_over(jobs[-1]):
                jobs.pop()
            else:
                await asyncio.sleep(_POLL)
        portal.flush()


exiting.finish_at_exit(_finish_added_tasks)
exiting.at_exit(_stop_the_rest)
