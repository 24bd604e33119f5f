"""A snapshot of a pool."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from .checks import TaskKey
from .status import WaitReason as WaitReason

if TYPE_CHECKING:
    from .rate import Adaptive

BreakerState: TypeAlias = Literal["closed", "open", "given_up"]
# What work waits for under `shared=`. "store" is its answer, and "outage" its return.
SharedWait: TypeAlias = Literal["slots", "key", "rate", "hold", "store", "outage"]


@dataclass(frozen=True, slots=True)
class KeyStats:
    """The work that one key has in the pool."""

    key: TaskKey
    queued: int
    running: int
    retrying: int
    held_for: float = 0.0
    breaker: BreakerState = "closed"
    shared_wait: SharedWait | None = None
    waiting_for: WaitReason | None = None


@dataclass(frozen=True, slots=True)
class PoolStats:
    """Every task counts in exactly one of the first six fields. `retried` counts retries."""

    queued: int
    running: int
    retrying: int
    succeeded: int
    failed: int
    cancelled: int
    completed: int
    retried: int
    concurrency: int
    per_key_concurrency: int | Callable[[Any], int] | Adaptive
    keys: tuple[KeyStats, ...]
    paused: bool = False
    oldest_wait: float = 0.0
    held_for: float = 0.0
    breaker: BreakerState = "closed"
    shared_wait: SharedWait | None = None
    waiting_for: WaitReason | None = None
