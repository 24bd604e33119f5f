"""The operators that streams and pipelines share. Their types are in `__init__.pyi`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, Self, TypeVar, Unpack

from .._values import checks
from .._values.batch import Batch
from .._values.callables import function_of, is_async
from .._values.checks import Duration, TaskKey
from .._values.signal import AbortSignal
from .batch import Batching
from .map_async import MapAsyncOptions, check_settings, open_map_async
from .stages import Operator, Skip, Take, TakeUntil
from .steps import Errors, Filter, FlatMap, Step, TakeWhile, Tap, WithContext, check_function

In = TypeVar("In", contravariant=True)
Out = TypeVar("Out", covariant=True)

_USAGE = "fn(value) or fn(value, ctx)"


class Operators:
    """Each operator is checked here and returns a new chain. Nothing runs yet."""

    __slots__ = ()

    def _followed_by(self, *operators: Operator) -> Self:
        raise NotImplementedError

    def _step(self, kind: type[Step], fn: Any) -> Self:
        checked = check_function(f"{kind.name}'s fn", fn, _USAGE)
        return self._followed_by(partial(kind, checked))

    def map_async(self, fn: Any, **options: Unpack[MapAsyncOptions[Any]]) -> Self:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
        check_function("map_async's fn", fn, _USAGE)
        return self._followed_by(partial(open_map_async, check_settings(fn, options)))

    def map(self, fn: Any) -> Self:
        """Replace each value with `fn(value)`, one at a time."""
        return self._step(Step, fn)

    def filter(self, fn: Any) -> Self:
        """Keep the values for which `fn(value)` is true."""
        return self._step(Filter, fn)

    def tap(self, fn: Any) -> Self:
        """Call `fn(value)` for its effect, and pass the value on."""
        return self._step(Tap, fn)

    def flat_map(self, fn: Any) -> Self:
        """Replace each value with the items of `fn(value)`, an iterable or an async iterable."""
        return self._step(FlatMap, fn)

    def with_context(self, fn: Any) -> Self:
        """Add the fields of the mapping `fn(value)` to the record's context."""
        return self._step(WithContext, fn)

    def errors(self, handler: Any) -> Self:
        """Give each record error to `handler(failure)`. One that it does not pass on is dropped."""
        checked = check_function("handler", handler, "handler(failure)")
        return self._followed_by(partial(Errors, checked))

    def batch(
        self,
        size: int,
        *,
        max_wait: Duration | None = None,
        weight: Callable[[Any], float] | None = None,
        max_weight: float | None = None,
        key: Callable[[Any], TaskKey] | None = None,
    ) -> Self:
        """Group values into lists of at most `size` and `max_weight`, each of one `key`."""
        limits = Batch(size, max_wait=max_wait, weight=weight, max_weight=max_weight)
        key = None if key is None else function_of("key", key, "value")
        return self._followed_by(partial(Batching, limits, key))

    def skip(self, n: int) -> Self:
        """Drop the first `n` values."""
        return self._followed_by(partial(Skip, checks.count("n", n, least=0)))

    def take(self, n: int) -> Self:
        """End after `n` values, and stop the stages before this one."""
        return self._followed_by(partial(Take, checks.count("n", n, least=0)))

    def take_while(self, fn: Any) -> Self:
        """End at the first value for which `fn(value)` is false, and stop the earlier stages."""
        return self._step(TakeWhile, fn)

    def take_until(self, signal: AbortSignal) -> Self:
        """Read no more once `signal` aborts, and let the later stages finish what they have."""
        if checks.signal(signal) is None:
            raise checks.invalid("signal", "an AbortSignal", signal)
        return self._followed_by(partial(TakeUntil, signal))

    def through(self, pipeline: Any) -> Self:
        """Append the operators of a pipeline."""
        if not isinstance(pipeline, Pipeline):
            raise checks.wrong_type("pipeline", "made by cuepool.pipeline()", pipeline)
        return self._followed_by(*pipeline._operators)


class Pipeline(Operators, Generic[In, Out]):
    """Operators without a source. It is immutable, and each `through` gets state of its own."""

    __slots__ = ("_operators",)

    def __init__(self, operators: tuple[Operator, ...] = ()) -> None:
        self._operators = operators

    def _followed_by(self, *operators: Operator) -> Self:
        return type(self)(self._operators + operators)


def pipeline() -> Pipeline[Any, Any]:
    """Start a reusable chain of operators, for `Stream.through`."""
    return Pipeline()


def keeps_count(operator: Operator) -> bool:
    """Whether one value comes out for each that goes in, so that the total is known."""
    kind = getattr(operator, "func", None)
    return kind in (open_map_async, Step, Tap, WithContext, Errors, TakeUntil)


def is_plain(operator: Any) -> bool:
    """Whether it gives at most one value for each, at once, and never interrupts its source."""
    kind = getattr(operator, "func", None)
    return kind in (Step, Filter, Tap, WithContext) and not is_async(operator.args[0].fn)
