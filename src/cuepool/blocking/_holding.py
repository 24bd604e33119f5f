"""The jobs whose code a thread is running, which lend their slots and wait whenever it does."""

from __future__ import annotations

from contextvars import ContextVar
from threading import get_ident

from .._executors.thread_pool import serving
from .._jobs.job import Job

# Both the thread and the context must match. A server's thread may open a generator for one request
# and go on to serve another, and a context is copied to the tasks that its thread adds.
_held: ContextVar[tuple[tuple[int, Job], ...]] = ContextVar("cuepool_held", default=())


def add(job: Job) -> None:
    _held.set((*_others(job), (get_ident(), job)))


def discard(job: Job) -> None:
    _held.set(_others(job))


def _others(job: Job) -> tuple[tuple[int, Job], ...]:
    """Less any that have ended without `discard`, or in another context."""
    return tuple(it for it in _held.get() if it[1] is not job and it[1].current_attempt is not None)


def jobs() -> list[Job]:
    """The outermost comes first."""
    own = [] if serving.attempt is None else [serving.attempt.job]
    return own + [job for thread, job in _held.get() if thread == get_ident()]
