"""One job, and the states that it goes through.

    QUEUED -> RUNNING -> SUCCEEDED | FAILED | CANCELLED
                ^  |  \\
                |  v   v
           RETRYING <- DECIDING

A RUNNING job holds a slot and its key. It has no `worker` until its first step. A DECIDING job
awaits an async retry policy, and a RETRYING one its delay or a slot; both hold only their key.
A job whose timeout was reported while its code runs on is FAILED and still has its `worker`.
Only the scheduler changes `state`, and a group that is `express` (see `group.py`).
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from contextvars import Context
from typing import TYPE_CHECKING, Any, Final

if TYPE_CHECKING:
    from .group import Group
    from .lane import Lane
    from .observers import Timing
    from .worker import Worker

QUEUED: Final = 0
RETRYING: Final = 1
RUNNING: Final = 2
DECIDING: Final = 3
SUCCEEDED: Final = 4
FAILED: Final = 5
CANCELLED: Final = 6

# A rank is a serial number minus priority * PRIORITY_STEP, so one comparison orders two jobs.
PRIORITY_STEP: Final = 1 << 64
ranks: Final = itertools.count(1)


class Job:
    __slots__ = (
        "attempt",
        "context",
        "group",
        "index",
        "item",
        "key",
        "lane",
        "next",
        "previous",
        "rank",
        "record",
        "state",
        "timing",
        "value",
        "worker",
    )

    # There is no __init__, whose call would cost as much as scheduling the job.

    # Set by the front that makes the job.
    group: Group
    item: Any
    context: Context
    rank: int
    key: Hashable

    # Set when the engine takes it in.
    state: int
    attempt: int
    lane: Lane | None
    worker: Worker | None

    # Set by the feature that reads them, so that others do not pay for them.
    index: int
    value: Any  # the result, the error or the reason, by final state
    next: Job | None  # neighbours in the lane
    previous: Job | None
    timing: Timing
    record: Any  # a stream's RecordContext

    @property
    def id(self) -> str:
        return f"task-{self.rank % PRIORITY_STEP}"
