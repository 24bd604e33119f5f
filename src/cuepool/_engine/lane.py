"""One key's jobs, in the order that they came."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

from .job import Job

if TYPE_CHECKING:
    from .group import Group


class Lane:
    """It exists only while the key has work."""

    # Queued jobs are linked through themselves: a deque would triple the cost of a key.
    __slots__ = (
        "due",
        "first",
        "key",
        "last",
        "limit",
        "offered",
        "queued",
        "retrying",
        "running",
        "shared",
    )

    key: Hashable
    limit: int

    def __init__(self) -> None:
        self.queued = self.running = self.retrying = 0
        self.first: Job | None = None
        self.last: Job | None = None
        self.offered: Job | None = None
        self.due: list[Job] | None = None  # retries whose delay is over, by rank
        self.shared = False  # the queued jobs are of more than one group

    def link(self, job: Job) -> None:
        last = job.previous = self.last
        job.next = None
        if last is None:
            self.first = job
            self.shared = False
        else:
            last.next = job
            self.shared = self.shared or last.group is not job.group
        self.last = job
        self.queued += 1

    def unlink(self, job: Job) -> None:
        previous, following = job.previous, job.next
        job.previous = job.next = None
        if previous is None:
            self.first = following
        else:
            previous.next = following
        if following is None:
            self.last = previous
        else:
            following.previous = previous
        self.queued -= 1

    def holds_up_others(self, group: Group) -> bool:
        waiting = [*(self.due or ()), *([self.first] if self.first else ())]
        return (self.shared and self.queued > 0) or any(job.group is not group for job in waiting)
