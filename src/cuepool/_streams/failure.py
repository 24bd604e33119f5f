"""What an `errors` or `on_fail` handler gets, and how it answers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

from .._feed.sources import Gap
from .._values import checks
from .._values.context import RecordContext
from .._values.errors import PoolError, chained, raisable

In = TypeVar("In", contravariant=True)
Out = TypeVar("Out", covariant=True)

Decision: TypeAlias = tuple[Literal["push", "fail", "retry"], Any]


class Failure:
    """A record's error, as a handler gets it. The handler decides by calling a method.

    | | `errors(handler)` | `map_async(on_fail=handler)` |
    | --- | --- | --- |
    | runs | for each record error of an earlier stage | after each failed attempt, key held |
    | no decision | drops the record | passes the error on |
    | several decisions | all take effect, in order | the record fails with `PoolError` |

    A handler may be async. An error that it raises replaces the original. A decision that comes
    after the handler has returned raises `PoolError`.

    Attributes:
        error: The exception.
        input: The value that the failed function was given.
        attempt: The number of the attempt that failed.
        context: The record's `RecordContext`.

    Example:
        ```python
        from cuepool import stream

        numbers = stream(["1", "two"]).map(int).errors(lambda failure: failure.push(0))
        assert await numbers.to_list() == [1, 0]
        ```
    """

    __slots__ = ("_can_retry", "_decisions", "attempt", "context", "error", "input")

    def __init__(
        self, error: Any, input: Any, attempt: int, context: RecordContext, *, can_retry: bool
    ) -> None:
        self.error: Exception = error
        self.input: Any = input
        self.attempt: int = attempt
        self.context: RecordContext = context
        self._can_retry = can_retry
        self._decisions: list[Decision] | None = []

    def push(self, value: Any) -> None:
        """Emit a value in the record's place.

        Args:
            value: What the later stages get.
        """
        self._decide("push", value)

    def fail(self, error: Exception | None = None, input: Any = ...) -> None:
        """Pass the error on to the later stages.

        Args:
            error: Another exception, which is chained to the original. By default, the original.
            input: The `input` that a later handler sees. By default, the same.
        """
        if error is not None and not isinstance(error, Exception):
            raise checks.wrong_type("error", "an exception", error)
        error = self.error if error is None else chained(error, self.error)
        self._decide("fail", Gap(raisable(error), self._input_or(input), self.attempt))

    def retry(self, new_input: Any = ...) -> None:
        """In `on_fail`, call the function again. There is no limit, so check `attempt`.

        For an attempt that outlasts its timeout and `grace`, this passes the timeout on.

        Args:
            new_input: What the function gets. By default, the same input.

        Raises:
            PoolError: In a handler of `errors`, which comes too late to retry.
        """
        if not self._can_retry:
            raise PoolError("errors() comes too late to retry: use map_async(on_fail=...)")
        self._decide("retry", self._input_or(new_input))

    def _input_or(self, given: Any) -> Any:
        return self.input if given is ... else given

    def _decide(self, kind: Literal["push", "fail", "retry"], value: Any) -> None:
        if self._decisions is None:
            raise PoolError(f"failure.{kind}() came after its handler had returned")
        self._decisions.append((kind, value))

    def __repr__(self) -> str:
        return f"<Failure {type(self.error).__name__} at attempt {self.attempt}>"


class RecordFunction(Protocol[In, Out]):
    """The type of a function for a stream's operator that declares `ctx`."""

    def __call__(self, value: In, /, *, ctx: RecordContext) -> Out: ...


FailureHandler: TypeAlias = Callable[[Failure], object] | RecordFunction[Failure, object]
"""A function for `errors` or `on_fail=`, which gets a `Failure` and may declare `ctx`."""


def take_decisions(failure: Failure) -> list[Decision]:
    decisions, failure._decisions = failure._decisions, None
    return decisions or []
