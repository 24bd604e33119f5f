"""Hooks, and the events that they receive."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .callables import function_of
from .checks import TaskKey
from .status import BreakerState


# These are not frozen, since that would cost a tenth of all that a task with a hook does.
@dataclass(slots=True, unsafe_hash=True)
class _TaskEvent:
    id: str
    key: TaskKey
    attempt: int


@dataclass(slots=True, unsafe_hash=True)
class TaskStartEvent(_TaskEvent):
    """What `on_start` gets as each attempt starts.

    Attributes:
        id: The task's id.
        key: The task's key, or `None`.
        attempt: The number of this attempt, from 1.
        waited: The seconds since its submission, or since the end of its backoff.
    """

    waited: float


@dataclass(slots=True, unsafe_hash=True)
class TaskSuccessEvent(_TaskEvent):
    """What `on_success` gets when a task has succeeded.

    Attributes:
        id: The task's id.
        key: The task's key, or `None`.
        attempt: The number of the attempt that succeeded.
        duration: The seconds that this attempt took.
        value: The result.
    """

    duration: float
    value: Any


@dataclass(slots=True, unsafe_hash=True)
class TaskErrorEvent(_TaskEvent):
    """What `on_error` gets when a task has failed for good.

    Attributes:
        id: The task's id.
        key: The task's key, or `None`.
        attempt: The last attempt that started, or 0 if none did.
        duration: The seconds that this attempt took.
        error: The task's error.
    """

    duration: float
    error: BaseException


@dataclass(slots=True, unsafe_hash=True)
class TaskRetryEvent(_TaskEvent):
    """What `on_retry` gets when an attempt has failed, and another is to follow.

    Attributes:
        id: The task's id.
        key: The task's key, or `None`.
        attempt: The number of the attempt that failed.
        duration: The seconds that it took.
        error: Its error.
        delay: The seconds until the next attempt may start.
    """

    duration: float
    error: BaseException
    delay: float


@dataclass(slots=True, unsafe_hash=True)
class TaskCancelEvent(_TaskEvent):
    """What `on_cancel` gets when a task has been cancelled.

    Attributes:
        id: The task's id.
        key: The task's key, or `None`.
        attempt: The last attempt that started, or 0 if none did.
        duration: The seconds that the attempt had run, or 0 if none was running.
        reason: What was given to the cancel.
        waited: The seconds that it waited, from its submission or the end of its backoff.
    """

    duration: float
    reason: Any
    waited: float = 0.0


@dataclass(frozen=True, slots=True)
class BreakerEvent:
    """What `on_breaker` gets when a `Breaker` has changed its state.

    Attributes:
        state: The new state: `"open"`, `"given_up"` or `"closed"`.
        key: The key whose breaker it is, or `None` for the pool's.
        error: The last error that it counted, or `None`.
    """

    state: BreakerState
    key: TaskKey
    error: BaseException | None


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """Functions that a pool calls as its tasks start and end, for logs and metrics.

    Pass it as `Pool(hooks=...)`. Each hook is a plain function of one event, and is `None` by
    default. Each task ends with exactly one of `on_success`, `on_error` and `on_cancel`. A hook may
    call the pool. One that raises is logged to the `cuepool` logger, and changes nothing.

    Args:
        on_start: Gets a `TaskStartEvent` for every attempt. By default `None`.
        on_success: Gets a `TaskSuccessEvent`. By default `None`.
        on_error: Gets a `TaskErrorEvent` when a task has failed for good. By default `None`.
        on_retry: Gets a `TaskRetryEvent` for each failed attempt that will be retried. By default
            `None`.
        on_cancel: Gets a `TaskCancelEvent`. By default `None`.
        on_breaker: Gets a `BreakerEvent` at each change of a breaker's state. By default `None`.

    Raises:
        PoolValidationError: If a hook is async, or cannot take one argument.

    Example:
        ```python
        from cuepool import Hooks, Pool

        errors = []
        pool = Pool(4, hooks=Hooks(on_error=lambda event: errors.append(event.error)))
        await pool.map_settled(int, ["1", "two"])
        assert [type(error) for error in errors] == [ValueError]
        ```
    """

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
