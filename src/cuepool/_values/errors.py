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
    """The base of cuepool's own errors.

    `results` holds the records that `map_settled` had when it could not go on.
    """

    results: Sequence[Settled[Any, Any]] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls __init__ with the message alone, and drops the cause.
        state = {**self.__dict__, "args": self.args, "__cause__": self.__cause__}
        return type(self).__new__, (type(self),), state


class PoolValidationError(PoolError, ValueError):
    """An option or argument breaks a rule."""


class PoolTimeoutError(PoolError, TimeoutError):
    """An attempt ran past its timeout."""

    def __init__(
        self, message: str, *, timeout: float, attempt: int, task_id: str, key: Hashable = None
    ) -> None:
        super().__init__(message)
        self.timeout = timeout
        self.attempt = attempt
        self.task_id = task_id
        self.key = key


class MapAsyncTimeoutError(PoolTimeoutError):
    """An attempt of a stream's `map_async` ran past its timeout."""

    code = "EXSTREAM_MAP_ASYNC_TIMEOUT"


class PoolDeadlineError(PoolTimeoutError):
    """A task's deadline has passed, or cannot be met. Its cause is the last attempt's error."""

    waiting_for: WaitReason | None = None


class PoolFullError(PoolError):
    """Too many tasks are waiting already."""


class PoolClosedError(PoolError):
    """The pool has been closed, and takes no new work."""


class PoolCancelledError(PoolError):
    """Work was cancelled. Unlike `asyncio.CancelledError`, this does not cancel whoever gets it."""

    def __init__(self, reason: object = None) -> None:
        # Other reasons can be anything, user data included, so they stay out of the message.
        super().__init__(f"cancelled: {reason}" if isinstance(reason, str) else "cancelled")
        self.reason = reason
        if isinstance(reason, BaseException):
            self.__cause__: BaseException | None = reason


class PoolDeadlockError(PoolError):
    """A task waits on its own pool for something that can never happen."""


class BreakerOpenError(PoolError):
    """A breaker has given up: that of `key`, or the pool's if that is None.

    The cause is the last error that it saw.
    """

    def __init__(self, message: str, *, key: Hashable = None) -> None:
        super().__init__(message)
        self.key = key


class SharedStoreError(PoolError):
    """The store of shared limits cannot be used, or a lease on it has run out."""


class FatalError(Exception):
    """Raise this from your own code for a failure that is never retried and ends a stream."""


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
