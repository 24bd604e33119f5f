"""Hooks, and the events that they receive."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .callables import function_of
from .checks import TaskKey
from .stats import BreakerState


# These are not frozen, since that would cost a tenth of all that a task with a hook does.
@dataclass(slots=True, unsafe_hash=True)
class _TaskEvent:
    id: str
    key: TaskKey
    attempt: int


@dataclass(slots=True, unsafe_hash=True)
class TaskStartEvent(_TaskEvent):
    """An attempt starts, `waited` seconds after its submission or the end of its backoff."""

    waited: float


@dataclass(slots=True, unsafe_hash=True)
class TaskSuccessEvent(_TaskEvent):
    """A task succeeded. `duration` is that of its last attempt."""

    duration: float
    value: Any


@dataclass(slots=True, unsafe_hash=True)
class TaskErrorEvent(_TaskEvent):
    """A task failed for good. `attempt` is 0 if it never started."""

    duration: float
    error: BaseException


@dataclass(slots=True, unsafe_hash=True)
class TaskRetryEvent(_TaskEvent):
    """Attempt number `attempt` failed, and the next may start in `delay` seconds."""

    duration: float
    error: BaseException
    delay: float


@dataclass(slots=True, unsafe_hash=True)
class TaskCancelEvent(_TaskEvent):
    """A task was cancelled. `duration` is 0 unless an attempt was running."""

    duration: float
    reason: Any
    waited: float = 0.0


@dataclass(frozen=True, slots=True)
class BreakerEvent:
    """A breaker has changed its state."""

    state: BreakerState
    key: TaskKey
    error: BaseException | None


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """Plain functions that watch a pool. One that raises is logged and changes nothing."""

    on_start: Callable[[TaskStartEvent], object] | None = None
    on_success: Callable[[TaskSuccessEvent], object] | None = None
    on_error: Callable[[TaskErrorEvent], object] | None = None
    on_retry: Callable[[TaskRetryEvent], object] | None = None
    on_cancel: Callable[[TaskCancelEvent], object] | None = None
    on_breaker: Callable[[BreakerEvent], object] | None = None

    def __post_init__(self) -> None:
        for name, hook in vars(self).items():
            if hook is not None:
                function_of(name, hook, "event")
