"""The operators that streams and pipelines share. Their types are in `typed.pyi`."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

from .._fronts.options import check_recipe
from .._values import checks
from .batch import Batch
from .errors import Errors
from .flat_map import FlatMap
from .map_async import MapAsync
from .scope import Operator
from .settings import Settings, check_settings
from .stages import Take, TakeUntil
from .steps import Filter, Step, Tap, WithContext, check_function

_USAGE = "fn(value) or fn(value, ctx)"


class Operators:
    """Each operator is checked here and returns a new chain. Nothing runs yet."""

    __slots__ = ()

    _operators: tuple[Operator, ...]

    def _followed_by(self, *operators: Operator) -> Self:
        raise NotImplementedError

    def _step(self, kind: type[Step], fn: Any) -> Self:
        checked = check_function(f"{kind.name}'s fn", fn, _USAGE)
        return self._followed_by(partial(kind, checked))

    def map_async(
        self,
        fn: Any,
        *,
        concurrency: Any = ...,
        ordered: bool = True,
        retry: Any = ...,
        on_fail: Any = None,
        timeout: Any = ...,
        signal: Any = None,
        key: Any = None,
        buffer: Any = None,
        pool: Any = None,
        cost: Any = None,
        priority: Any = None,
        executor: Any = ...,
    ) -> Self:
        """Call `fn` on up to `concurrency` records at once. Waiting results count too."""
        check_function("map_async's fn", fn, _USAGE)
        recipe = check_recipe(fn, key, buffer, cost, priority)
        given = Settings(
            recipe, concurrency, ordered, on_fail, pool, timeout, retry, executor, signal
        )
        return self._followed_by(partial(MapAsync, check_settings(given)))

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

    def batch(self, size: int, *, max_wait: Any = None) -> Self:
        """Group values into lists of `size`, or fewer `max_wait` seconds after the first."""
        wait = checks.optional_duration("max_wait", max_wait)
        return self._followed_by(partial(Batch, checks.count("size", size), wait))

    def take(self, n: int) -> Self:
        """End after `n` values, and stop the stages before this one."""
        return self._followed_by(partial(Take, checks.count("n", n)))

    def take_until(self, signal: Any) -> Self:
        """Read no more once `signal` aborts, and let the later stages finish what they have."""
        if checks.signal(signal) is None:
            raise checks.invalid("signal", "an AbortSignal", signal)
        return self._followed_by(partial(TakeUntil, signal))

    def through(self, pipeline: Any) -> Self:
        """Append the operators of a pipeline."""
        if not isinstance(pipeline, Blueprint):
            raise checks.wrong_type("pipeline", "made by cuepool.pipeline()", pipeline)
        return self._followed_by(*pipeline._operators)


class Blueprint(Operators):
    """Operators without a source."""

    __slots__ = ("_operators",)

    def __init__(self, operators: tuple[Operator, ...] = ()) -> None:
        self._operators = operators

    def _followed_by(self, *operators: Operator) -> Self:
        return type(self)(self._operators + operators)


def keeps_count(operator: Operator) -> bool:
    """Whether one value comes out for each that goes in, so that the total is known."""
    return getattr(operator, "func", None) in (MapAsync, Step, Tap, WithContext, Errors, TakeUntil)
