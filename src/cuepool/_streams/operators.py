"""The operators that streams and pipelines share. Their types are in `__init__.pyi`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, Self, TypeVar, Unpack

from .._fronts.signatures import shows_options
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


@shows_options()
class Operators:
    """Each operator is checked here and returns a new chain. Nothing runs yet."""

    __slots__ = ()

    def _followed_by(self, *operators: Operator) -> Self:
        raise NotImplementedError

    def _step(self, kind: type[Step], fn: Any) -> Self:
        checked = check_function(f"{kind.name}'s fn", fn, _USAGE)
        return self._followed_by(partial(kind, checked))

    def map_async(self, fn: Any, **options: Unpack[MapAsyncOptions[Any]]) -> Self:
        """Call `fn` on several records at once, with keys, retries and timeouts.

        The stage holds a window of records. A record has its place there from when it is read until
        its result is handed on, also while it waits for its key, a retry, an earlier record or the
        reader. Nothing else is read ahead, so a slow record stalls an ordered stage.

        The options of `Pool.map` named `key`, `cost`, `priority`, `journal` and `batch`, and the
        options of `Pool.run` named `timeout`, `retry`, `deadline` and `executor`, mean the same
        here. A timeout raises `MapAsyncTimeoutError`.

        Records of one key run in input order, even with `ordered=False`. An error from `key` is
        that record's, and is not retried. After a record error with no `errors` later in the chain,
        no further record of that key starts. If the error arose before this stage, its key is
        unknown, and the stage reads nothing more.

        Args:
            fn: A plain or async function of one value. A required parameter `ctx` gets the
                `RecordContext`.
            concurrency: The most calls at once, and the size of the window: a count or `math.inf`.
                The default is 1, or with `pool` that pool's concurrency.
            buffer: A wider window, for keys that come in runs or a long backoff. By default it is
                `concurrency`, which still bounds the calls at once.
            ordered: With `False`, results are handed on as they finish. By default `True`.
            on_fail: A handler that gets a `Failure` after each failed attempt, in place of `retry`.
                By default there is none.
            pool: A pool whose slots the attempts take, and whose keys, limits, hooks and defaults
                apply. Waiting results hold no slot. By default the stage has limits of its own.
            signal: An `AbortSignal` that stops the whole stream. By default there is none.

        Raises:
            PoolValidationError: If an option has a bad value, or both `on_fail` and `retry` are
                given.

        Example:
            ```python
            from cuepool import stream


            async def fetch(user_id):
                return f"profile {user_id}"


            profiles = stream(range(2)).map_async(fetch, concurrency=8, retry=3, timeout=10)
            assert await profiles.to_list() == ["profile 0", "profile 1"]
            ```
        """
        check_function("map_async's fn", fn, _USAGE)
        return self._followed_by(partial(open_map_async, check_settings(fn, options)))

    def map(self, fn: Any) -> Self:
        """Replace each value with `fn(value)`, one at a time.

        Args:
            fn: A plain or async function, which may declare `ctx`.
        """
        return self._step(Step, fn)

    def filter(self, fn: Any) -> Self:
        """Keep the values for which `fn(value)` is true.

        Args:
            fn: A plain or async function, which may declare `ctx`.
        """
        return self._step(Filter, fn)

    def tap(self, fn: Any) -> Self:
        """Call `fn(value)` for its effect, and pass the value on.

        Args:
            fn: A plain or async function, which may declare `ctx`.
        """
        return self._step(Tap, fn)

    def flat_map(self, fn: Any) -> Self:
        """Replace each value with the items of `fn(value)`, which are read lazily.

        Args:
            fn: A plain or async function that returns an iterable or an async iterable. It may
                declare `ctx`.
        """
        return self._step(FlatMap, fn)

    def with_context(self, fn: Any) -> Self:
        """Add fields to each record's `RecordContext`, for later stages to read.

        Args:
            fn: A plain or async function of the value, which returns the fields as a mapping.
        """
        return self._step(WithContext, fn)

    def errors(self, handler: Any) -> Self:
        """Handle the record errors of the earlier stages, as an `except` block would.

        Args:
            handler: A plain or async function that gets each `Failure`. Unless it calls `push` or
                `fail`, the record is dropped.
        """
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
        """Group values into lists, for all the later stages.

        A shorter list goes out at the end, and before an error that is not fatal. To call one
        function with lists and go on with single values, use `map_async(fn, batch=...)`. That is
        also the way to keep a journal.

        Args:
            size: The most values in a list.
            max_wait: The seconds after its first value at which a list goes out, full or not. By
                default there is no limit.
            weight: A plain function that gives a value's weight. By default there is none.
            max_weight: The most that a list may weigh. A value that weighs more is a record error.
                It goes together with `weight`, and by default there is no limit.
            key: A plain function of the value. Each list then holds one key, in order. Beyond
                10,000 open lists the oldest goes out, and if an `errors` follows, record errors
                overtake the open lists. By default there are no keys.

        Raises:
            PoolValidationError: If an argument has a bad value.

        Example:
            ```python
            from cuepool import stream

            assert await stream(range(5)).batch(2).to_list() == [[0, 1], [2, 3], [4]]
            ```
        """
        limits = Batch(size, max_wait=max_wait, weight=weight, max_weight=max_weight)
        key = None if key is None else function_of("key", key, "value")
        return self._followed_by(partial(Batching, limits, key))

    def skip(self, n: int) -> Self:
        """Drop the first values.

        Args:
            n: How many. Record errors do not count.
        """
        return self._followed_by(partial(Skip, checks.count("n", n, least=0)))

    def take(self, n: int) -> Self:
        """End after some values, and stop the stages before this one.

        Args:
            n: How many. Record errors do not count, and `take(0)` reads nothing.
        """
        return self._followed_by(partial(Take, checks.count("n", n, least=0)))

    def take_while(self, fn: Any) -> Self:
        """End at the first value for which `fn(value)` is false, and stop the earlier stages.

        Args:
            fn: A plain or async function, which may declare `ctx`. The value that fails it is
                dropped.
        """
        return self._step(TakeWhile, fn)

    def take_until(self, signal: AbortSignal) -> Self:
        """Read no more once a signal aborts, and let the later stages finish what they have.

        For a graceful stop, put it straight after the source. Every item that the source has
        produced then goes through all the stages.

        Args:
            signal: The `AbortSignal` that ends the stream.
        """
        if checks.signal(signal) is None:
            raise checks.invalid("signal", "an AbortSignal", signal)
        return self._followed_by(partial(TakeUntil, signal))

    def through(self, pipeline: Any) -> Self:
        """Append the operators of a pipeline.

        Args:
            pipeline: A `Pipeline`. Each use has its own windows, keys and batches.
        """
        if not isinstance(pipeline, Pipeline):
            raise checks.wrong_type("pipeline", "made by cuepool.pipeline()", pipeline)
        return self._followed_by(*pipeline._operators)


class Pipeline(Operators, Generic[In, Out]):
    """A reusable chain of operators with no source, which `pipeline` starts.

    It has the operators of `Stream`, and each returns a new pipeline. Each `through` gets its own
    windows, keys and batches, so give a stage a `pool=` to share a limit between them.
    """

    __slots__ = ("_operators",)

    def __init__(self, operators: tuple[Operator, ...] = ()) -> None:
        self._operators = operators

    def _followed_by(self, *operators: Operator) -> Self:
        return type(self)(self._operators + operators)


def pipeline() -> Pipeline[Any, Any]:
    """Start a `Pipeline`: a chain of operators that any stream can go `through`.

    pyright needs the pipeline's first function to have annotations.

    Example:
        ```python
        from cuepool import pipeline, stream


        def shout(word: str) -> str:
            return word.upper()


        loud = pipeline().map(shout).batch(2)
        assert await stream("abc").through(loud).to_list() == [["A", "B"], ["C"]]
        ```
    """
    return Pipeline()


def keeps_count(operator: Operator) -> bool:
    """Whether one value comes out for each that goes in, so that the total is known."""
    kind = getattr(operator, "func", None)
    return kind in (open_map_async, Step, Tap, WithContext, Errors, TakeUntil)


def is_plain(operator: Any) -> bool:
    """Whether it gives at most one value for each, at once, and never interrupts its source."""
    kind = getattr(operator, "func", None)
    return kind in (Step, Filter, Tap, WithContext) and not is_async(operator.args[0].fn)
