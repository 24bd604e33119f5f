"""Streams, as users build them."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Self, TypeVar

from .._feed.call import Call
from .._feed.consuming import Consumable, SingleUse
from .._feed.sources import Source
from .._fronts.collections import Each
from .._fronts.options import Items, Progress, check_progress
from .._values import checks
from .boundaries import Timing
from .merge import Merge
from .operators import Operators, is_plain, keeps_count
from .stages import Downstream, Opener, Operator, open_head
from .terminal import Terminal

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Stream(Operators, Consumable[T_co]):
    """A source and a chain of operators, which `stream` or `merge` starts.

    Each operator checks its arguments and returns a new stream. Nothing runs until `async for`,
    `to_list` or `drain` reads it, which can be done once. Only `map_async` runs several calls at
    once, and isolates each. In the other operators, successive calls share a task and its context
    variables.

    What a function finally raises becomes a record error. It travels in its record's place, takes a
    place in later windows, and skips every operator but `errors`. A stream ends in these ways:

    | cause | records already read | the stream |
    | --- | --- | --- |
    | the source raises | are delivered | raises that error, which `errors` does not see |
    | `take`, `take_while`, `take_until` | finish if past it, or else are cancelled | ends |
    | a record error reaches the end | are cancelled | raises it, with a note of where it arose |
    | a function raises `FatalError` | are cancelled, and waiting results dropped | raises it |
    | a stage's signal or pool cancels | likewise | raises `PoolCancelledError` |
    | `clear_queue` on a stage's pool | are delivered if started | likewise, if any was lost |

    The source is read and closed as by `Pool.map`, even while it is stalled in an `await`. If only
    plain `map`, `filter`, `tap` and `with_context` follow it, the reader's own task does that.
    Interrupted code gets one second to clean up, or the longest `grace` among the stages.

    To leave an `async for` early and wait for that clean-up, use `async with` or `aclose`. A bare
    `break` cancels the records within a few turns of the loop, unless you keep the iterator.
    """

    __slots__ = ("_is_plain", "_open", "_sized", "_timing")

    def __init__(
        self, open: Opener, single_use: SingleUse, sized: object, is_plain: bool, timing: Timing
    ) -> None:
        Consumable.__init__(self, single_use)
        self._open = open
        self._sized = sized  # the source, while one value comes out for each that goes in
        self._is_plain = is_plain  # one source and plain operators: the consumer can read it
        self._timing = timing

    def _followed_by(self, *operators: Operator) -> Self:
        open, sized, timing = self._open, self._sized, self._timing
        for operator in operators:
            open = partial(operator, open)
            sized = sized if keeps_count(operator) else None
            timing = timing.after(operator)
        stays_plain = self._is_plain and all(map(is_plain, operators))
        return type(self)(open, self._single_use, sized, stays_plain, timing)

    def _open_outlet(self, call: Call) -> Source:
        call.may_read_inline = self._is_plain
        return self._open(Downstream(call))

    def _open_within(self, downstream: Downstream) -> Source:
        """Become part of another stream's chain."""
        self._single_use.take()
        if self._single_use.call is not None:
            return open_head((), downstream)
        self._single_use.call = downstream.call
        return self._open(downstream)

    def to_list(
        self, *, progress: bool | str = False, total: int | None = None
    ) -> Coroutine[Any, Any, list[T_co]]:
        """Run the stream, and return its values as a list.

        Args:
            progress: `True` or a label, for a progress bar. By default `False`. The bar counts the
                records that reach the end or that `errors` drops. After an operator that changes
                their number, such as `filter` or `batch`, it counts the values that come out.
            total: The number that the bar counts to. By default the source's length, if it has one
                and no operator changes the number.

        Raises:
            PoolCancelledError: If the stream is cancelled, or closed while this call runs.
            PoolError: If the stream has been read before.
        """
        values: list[T_co] = []
        return self._consume(values.append, values, check_progress(progress, total))

    def drain(
        self, *, progress: bool | str = False, total: int | None = None
    ) -> Coroutine[Any, Any, None]:
        """Run the stream for its effects, and discard its values.

        It takes the options of `Stream.to_list`, and raises what that does.
        """
        return self._consume(None, None, check_progress(progress, total))

    async def _consume(
        self, keep: Callable[[Any], object] | None, result: T, progress: Progress | None
    ) -> T:
        self._single_use.take()
        call = self._open_call()
        terminal = Terminal(call, keep)
        if progress and not call.closed:
            from .._watching.progress import ProgressBar

            # A dropped record counts as done only where records and values are one to one.
            weight = self._sized is not None
            ProgressBar(call, progress, self._sized, lambda: terminal.count + call.dropped * weight)
        await terminal.run()
        return result


def _opener_of(option: str, source: Any) -> Opener:
    checks.items(option, source)
    return source._open_within if isinstance(source, Stream) else partial(open_head, source)


def _timing_of(source: Any) -> Timing:
    if isinstance(source, Stream):
        return source._timing
    return Timing("each()" if isinstance(source, Each) else None)


def stream(source: Items[T]) -> Stream[T]:
    """Start a `Stream`: a chain of stages over input that is too large for memory, or never ends.

    Each stage holds a bounded number of records, so a slow writer slows the reader.

    Args:
        source: An iterable, an async iterable or another stream. It is read lazily.

    Raises:
        PoolValidationError: If `source` is not iterable.

    Example:
        ```python
        from cuepool import stream

        saved, skipped = [], []
        await (
            stream(["1", "two", "3"])
            .map_async(int, concurrency=8)
            .errors(lambda failure: skipped.append(failure.input))
            .tap(saved.append)
            .drain()
        )
        assert (saved, skipped) == ([1, 3], ["two"])
        ```
    """
    open = _opener_of("source", source)
    return Stream(open, SingleUse(), source, not isinstance(source, Stream), _timing_of(source))


def merge(*sources: Items[T]) -> Stream[T]:
    """Start a `Stream` of the values of several sources, as they arrive.

    It holds at most one item of each. If a source raises, the error follows what the others had
    read.

    Args:
        *sources: Iterables, async iterables or streams.

    Raises:
        PoolValidationError: If a source is not iterable.

    Example:
        ```python
        from cuepool import merge

        assert sorted(await merge([1, 3], [2]).to_list()) == [1, 2, 3]
        ```
    """
    openers = [_opener_of("each source", source) for source in sources]

    def open(downstream: Downstream) -> Source:
        return Merge(
            [opener(downstream._replace(yields=True)) for opener in openers], downstream.call.slice
        )

    batched_by = next(filter(None, (_timing_of(source).batched_by for source in sources)), None)
    return Stream(open, SingleUse(), None, False, Timing("merge()", batched_by))
