"""Which jobs an asyncio task is running, and which ones were running in the tasks that made it."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Protocol

from .._jobs.job import Job


class _Worker(Protocol):
    @property
    def job(self) -> Job | None: ...


class Holdings:
    """One pool's jobs by the id of their task. A reference to a task would prevent its reuse."""

    __slots__ = ("callers", "workers")

    def __init__(self, workers: Mapping[int, _Worker], callers: dict[int, list[Job]]) -> None:
        self.workers = workers
        self.callers = callers

    def of(self, task_id: int) -> list[Job]:
        """The jobs that have an attempt under way in that task, the outermost first."""
        worker = self.workers.get(task_id)
        own = [] if worker is None or worker.job is None else [worker.job]
        return own + [
            job for job in self.callers.get(task_id, ()) if job.current_attempt is not None
        ]


# The tasks that have run a job, each with that job's pool. The tasks that they make inherit this.
# The first entry is that of the task which set the variable, and only that task edits the list.
holders: ContextVar[list[tuple[int, Holdings]]] = ContextVar("cuepool.holders")


def note_holder(task_id: int, holdings: Holdings) -> None:
    """The current task, whose id is given, is about to run a job of that pool."""
    entry, known = (task_id, holdings), holders.get([])
    entries = [entry, *(it for it in known if it != entry and it[1].of(it[0]))]
    if known and known[0][0] == task_id:
        known[:] = entries  # setting the variable would keep a worker from being reused
    else:
        holders.set(entries)


def enclosing_jobs() -> list[Job]:
    """The jobs, of any pool, that are running in the current task or in one that led to it."""
    return [job for task_id, holdings in holders.get(()) for job in holdings.of(task_id)]


def jobs_in(task_id: int) -> list[Job]:
    """Those of `enclosing_jobs` that run in the current task, whose id is given."""
    return [job for it, holdings in holders.get(()) if it == task_id for job in holdings.of(it)]
