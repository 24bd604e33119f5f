"""How a task stands."""

from enum import StrEnum
from typing import Literal, TypeAlias

# What holds a task back.
WaitReason: TypeAlias = Literal[
    "slots",
    "key",
    "rate",
    "hold",
    "breaker",
    "outage",
    "pause",
    "store",
    "backoff",
    "buffer",
    "adaptive",
]


class TaskStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    RETRYING = "retrying"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
