"""The exceptions that cuepool raises or recognises."""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from .outcomes import Settled
    from .status import WaitReason

E = TypeVar("E", bound=BaseException)

# One exception object can be raised by any number of tasks, and must not grow with them.
_MOST_NOTES = 16

# A user's exception may be frozen, or have a __getattr__ that raises. These go round its class.
_CAUSE = vars(BaseException)["__cause__"]
_TRACEBACK = vars(BaseException)["__traceback__"]


class PoolError(Exception):
    """The base of every error that cuepool raises. All of them can be pickled.

    A task's own error is never wrapped in one. `FatalError` and `Overloaded` are for you to raise,
    and are plain exceptions.

    Attributes:
        results: The records that `map_settled` had when it could not go on. Otherwise empty.
    """

    results: Sequence[Settled[Any, Any]] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls __init__ with the message alone, and drops the cause.
        state = {**self.__dict__, "args": self.args, "__cause__": self.__cause__}
        return type(self).__new__, (type(self),), state


class PoolValidationError(PoolError, ValueError):
    """An option or an argument has a bad value. The message names it, and what is allowed.

    It is a `ValueError`, and for a missing extra also an `ImportError`. It is never retried.
    """


class PoolTimeoutError(PoolError, TimeoutError):
    """An attempt ran past its `timeout`.

    It is a `TimeoutError`. One that a task raises itself stays what it is.

    Attributes:
        timeout: The limit, in seconds.
        attempt: The number of the attempt.
        task_id: The task's id.
        key: The task's key, or `None`.
    """

    def __init__(
        self, message: str, *, timeout: float, attempt: int, task_id: str, key: Hashable = None
    ) -> None:
        super().__init__(message)
        self.timeout = timeout
        self.attempt = attempt
        self.task_id = task_id
        self.key = key


class MapAsyncTimeoutError(PoolTimeoutError):
    """The `PoolTimeoutError` of an attempt in a stream's `map_async`.

    Attributes:
        code: `"EXSTREAM_MAP_ASYNC_TIMEOUT"`, as in the exstream library.
    """

    code = "EXSTREAM_MAP_ASYNC_TIMEOUT"


class PoolDeadlineError(PoolTimeoutError):
    """A task's `deadline` has passed, or cannot be met. It is never retried.

    Its cause is the last attempt's error, if there was one. It comes early if a backoff, a hold or
    a rate would outlast the deadline. While other tasks wait, a task also fails if it has used a
    quarter of its time, and has less left than 95% of recent attempts needed.

    Attributes:
        waiting_for: What held the task back, with the values of `PoolStats.waiting_for`, or `None`
            if it was running.
    """

    waiting_for: WaitReason | None = None


class PoolFullError(PoolError):
    """A task was refused, since `max_queued` or `max_queued_per_key` tasks wait already.

    In a service, answer it with a 503.
    """


class PoolClosedError(PoolError):
    """Work was given to a pool after `Pool.close`."""


class PoolCancelledError(PoolError):
    """Work was cancelled, by the pool, a handle or a signal.

    Unlike `asyncio.CancelledError`, it is an ordinary exception that does not cancel whoever gets
    it.

    Attributes:
        reason: What was given to the cancel, or `None`. An exception is also the cause.
    """

    def __init__(self, reason: object = None) -> None:
        # Other reasons can be anything, user data included, so they stay out of the message.
        super().__init__(f"cancelled: {reason}" if isinstance(reason, str) else "cancelled")
        self.reason = reason
        if isinstance(reason, BaseException):
            self.__cause__: BaseException | None = reason


class PoolDeadlockError(PoolError):
    """A wait could never end, since the slots or keys that it needs are held by tasks that wait
    too.

    The usual cause is a task that gathers more calls on its own full pool. Wrapped generators that
    feed their pool, and two pools that call each other, can do the same. One of the waits raises,
    and the others go on. That takes up to a second, or a few seconds if the slots are shared
    between processes. To avoid it, give the inner work a second pool.
    """


class BreakerOpenError(PoolError):
    """A `Breaker` has given up, so the task was not run. Its cause is the breaker's last error.

    Attributes:
        key: The key whose breaker it is, or `None` for the pool's.
    """

    def __init__(self, message: str, *, key: Hashable = None) -> None:
        super().__init__(message)
        self.key = key


class SharedStoreError(PoolError):
    """The store of a pool's `Shared` limits cannot be used, or a lease on it has run out."""


class FatalError(Exception):
    """Raise this from your own code for a failure that must not be retried.

    In a stream it also ends the stream at once, past `on_fail` and `errors`.
    """


def chained(error: E, cause: BaseException | None, *, replace: bool = False) -> E:
    """Give `error` a cause, unless it has one and that is not to be replaced."""
    if cause is not None and cause is not error and (replace or _CAUSE.__get__(error) is None):
        _CAUSE.__set__(error, cause)
    return error


def raisable(error: BaseException) -> BaseException:
    """Replace the two errors that would end the caller's own loop without a word."""
    if isinstance(error, StopIteration | StopAsyncIteration):
        return chained(RuntimeError(f"function raised {type(error).__name__}"), error)
    return error


def uncancelling(error: BaseException, origin: str) -> BaseException:
    """Replace a stray CancelledError, which would pass for the cancellation of whoever got it."""
    if isinstance(error, CancelledError):
        return chained(PoolCancelledError(f"{origin} was cancelled"), error)
    return raisable(error)


def add_note(error: BaseException, note: str) -> None:
    with suppress(Exception):
        notes = vars(error).setdefault("__notes__", [])
        if len(notes) < _MOST_NOTES:
            notes.append(note)


def without_first_frame(error: E) -> E:
    """Take the frame that caught `error` out of its traceback."""
    _TRACEBACK.__set__(error, _TRACEBACK.__get__(error).tb_next)
    return error


def origin_of(error: BaseException) -> tuple[object, ...]:
    """Its type and the line that raised it, by which to tell repeats of one error."""
    traceback = _TRACEBACK.__get__(error)
    while traceback is not None and traceback.tb_next is not None:
        traceback = traceback.tb_next
    return type(error), traceback and (traceback.tb_frame.f_code, traceback.tb_lineno)
