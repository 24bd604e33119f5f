"""How a task stands."""

from enum import StrEnum
from typing import Literal, TypeAlias

BreakerState: TypeAlias = Literal["closed", "open", "given_up"]
# What work waits for under `shared=`. "store" is its answer, and "outage" its return.
SharedWait: TypeAlias = Literal["slots", "key", "rate", "hold", "store", "outage"]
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
    """Where a task stands, as `TaskHandle.status` gives it. Each member equals its lower-case name.

    Attributes:
        QUEUED: It has not started.
        RUNNING: An attempt is running.
        RETRYING: An attempt has failed, and the task waits for its next.
        SUCCEEDED: It returned a result.
        FAILED: It failed for good.
        CANCELLED: It was cancelled.
    """

    QUEUED = "queued"
    RUNNING = "running"
    RETRYING = "retrying"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
