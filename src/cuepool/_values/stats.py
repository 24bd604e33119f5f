"""A snapshot of a pool."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .checks import TaskKey
from .status import BreakerState, SharedWait, WaitReason

if TYPE_CHECKING:
    from .rate import Adaptive


@dataclass(frozen=True, slots=True)
class KeyStats:
    """The work that one key has in a pool, as an entry of `PoolStats.keys`.

    Attributes:
        key: The key.
        queued: Its tasks that have not started.
        running: Its tasks that are running.
        retrying: Its tasks that wait for another attempt.
        held_for: The seconds that are left of an overload hold on it.
        breaker: The state of its breaker: `"closed"`, `"open"` or `"given_up"`.
        shared_wait: What it waits for under `shared=`, as in `PoolStats`.
        waiting_for: What holds its next task back, as in `PoolStats`.
    """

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
    """A frozen snapshot of a pool, from `Pool.stats`.

    Every task counts in exactly one of the first six fields. `waiting_for` is one of these:

    | value | the next task waits for |
    | --- | --- |
    | `"slots"` | a free slot |
    | `"key"` | the running or earlier tasks of its key |
    | `"rate"` | its turn under a rate |
    | `"hold"` | the end of an overload hold |
    | `"breaker"` | an open breaker, or its turn as work comes back |
    | `"outage"` | the same, on a pool with `Adaptive` and no breaker |
    | `"adaptive"` | the limit or the pace that `Adaptive` has set |
    | `"backoff"` | the delay before a retry |
    | `"buffer"` | a reader to take results from a full buffer |
    | `"pause"` | `resume` |
    | `"store"` | the store of the shared limits |

    Attributes:
        queued: The tasks that have not started.
        running: The tasks that are running.
        retrying: The tasks that wait for another attempt.
        succeeded: The tasks that have succeeded.
        failed: The tasks that have failed for good.
        cancelled: The tasks that were cancelled.
        completed: The sum of `succeeded`, `failed` and `cancelled`.
        retried: The retries so far.
        concurrency: The pool's limit, which under `Adaptive` is the one that it has found.
        per_key_concurrency: The option of that name.
        keys: A `KeyStats` for each key that has work or is held back.
        paused: Whether the whole pool is paused.
        oldest_wait: The seconds for which the oldest queued task has waited.
        held_for: The seconds that are left of an overload hold on the pool.
        breaker: The state of the pool's breaker: `"closed"`, `"open"` or `"given_up"`.
        shared_wait: What work waits for under `shared=`, or `None`: other processes' `"slots"`,
            `"key"`, `"rate"` or `"hold"`, the `"store"`'s answer, or the end of its `"outage"`.
        waiting_for: What holds the next task back, or `None` if nothing does.
        open_breakers: How many breakers are open or have given up, those of keys included.

    Example:
        ```python
        from cuepool import Pool

        async with Pool(4) as pool:
            pool.pause()
            pool.add(len, "cue")
            assert (pool.stats().queued, pool.stats().waiting_for) == (1, "pause")
        ```
    """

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
    open_breakers: int = 0
