"""Streams, as users build them."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Self, TypeVar

from .._feed.call import Call
from .._feed.consuming import Claim, Consumable
from .._feed.sources import Source
from .._fronts.collections import Each
from .._fronts.options import Items, Progress, check_progress
from .._values import checks
from .boundaries import Timing
from .merge import Merge
from .operators import Operators, is_plain, keeps_count
from .stages import Opener, Operator, Scope, open_head
from .terminal import Terminal

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Stream(Operators, Consumable[T_co]):
    """A source and its operators. Nothing runs before `async for`, `to_list` or `drain`."""

    __slots__ = ("_is_plain", "_open", "_sized", "_timing")

    def __init__(
        self, open: Opener, claim: Claim, sized: object, is_plain: bool, timing: Timing
    ) -> None:
        Consumable.__init__(self, claim)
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
        return type(self)(open, self._claim, sized, stays_plain, timing)

    def _open_outlet(self, call: Call) -> Source:
        call.may_read_inline = self._is_plain
        return self._open(Scope(call))

    def _open_within(self, scope: Scope) -> Source:
        """Become part of another stream's chain."""
        self._claim.take()
        if self._claim.call is not None:
            return open_head((), scope)
        self._claim.call = scope.call
        return self._open(scope)

    def to_list(
        self, *, progress: bool | str = False, total: int | None = None
    ) -> Coroutine[Any, Any, list[T_co]]:
        """Run the stream and return its values."""
        values: list[T_co] = []
        return self._consume(values.append, values, check_progress(progress, total))

    def drain(
        self, *, progress: bool | str = False, total: int | None = None
    ) -> Coroutine[Any, Any, None]:
        """Run the stream and discard its values."""
        return self._consume(None, None, check_progress(progress, total))

    async def _consume(
        self, keep: Callable[[Any], object] | None, result: T, progress: Progress | None
    ) -> T:
        self._claim.take()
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
    """Start a chain of operators on an iterable or an async iterable, which is read lazily."""
    open = _opener_of("source", source)
    return Stream(open, Claim(), source, not isinstance(source, Stream), _timing_of(source))


def merge(*sources: Items[T]) -> Stream[T]:
    """A stream of the values of all the sources, as they arrive."""
    openers = [_opener_of("each source", source) for source in sources]

    def open(scope: Scope) -> Source:
        return Merge([opener(scope._replace(yields=True)) for opener in openers], scope.call.slice)

    batched_by = next(filter(None, (_timing_of(source).batched_by for source in sources)), None)
    return Stream(open, Claim(), None, False, Timing("merge()", batched_by))
