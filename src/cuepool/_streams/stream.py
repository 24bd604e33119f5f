"""Streams and pipelines, as users build them."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from .._fronts.call import Call
from .._fronts.consuming import Claim, Consumable
from .._fronts.options import check_progress
from .._fronts.signatures import Items
from .._fronts.sources import Source
from .._values import checks
from .merge import Merge
from .operators import keeps_count
from .scope import Opener, Operator, Scope
from .sink import Sink
from .stages import open_head
from .typed import PipelineOperators, StreamOperators

if TYPE_CHECKING:
    from .typed import EmptyPipeline

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
In = TypeVar("In", contravariant=True)


class Stream(StreamOperators[T_co], Consumable[T_co]):
    """A source and its operators. Nothing runs before `async for`, `to_list` or `drain`."""

    __slots__ = ("_open", "_sized")

    def __init__(self, open: Opener, claim: Claim, sized: object = None) -> None:
        Consumable.__init__(self, claim)
        self._open = open
        self._sized = sized  # the source, while one value comes out for each that goes in

    def _followed_by(self, *operators: Operator) -> Self:
        open, sized = self._open, self._sized
        for operator in operators:
            open = partial(operator, open)
            sized = sized if keeps_count(operator) else None
        return type(self)(open, self._claim, sized)

    def _open_outlet(self, call: Call) -> Source:
        return self._open(Scope(call))

    def _open_within(self, scope: Scope) -> Source:
        """Become part of another stream's chain."""
        self._claim.take()
        if self._claim.call is not None:
            return open_head((), scope)
        self._claim.call = scope.call
        return self._open(scope)

    def to_list(self, *, progress: bool | str = False) -> Coroutine[Any, Any, list[T_co]]:
        """Run the stream and return its values."""
        values: list[T_co] = []
        return self._consume(values.append, values, check_progress(progress))

    def drain(self, *, progress: bool | str = False) -> Coroutine[Any, Any, None]:
        """Run the stream and discard its values."""
        return self._consume(None, None, check_progress(progress))

    async def _consume(
        self, keep: Callable[[Any], object] | None, result: T, progress: bool | str
    ) -> T:
        self._claim.take()
        call = self._open_call()
        sink = Sink(call, keep)
        if progress and not call.closed:
            from .._watching.progress import ProgressBar

            # A dropped record counts as done only where records and values are one to one.
            weight = self._sized is not None
            call.progress = ProgressBar(
                call, progress, self._sized, lambda: sink.count + call.dropped * weight
            )
        await sink.run()
        return result


class Pipeline(PipelineOperators[In, T_co]):
    """Operators without a source. It is immutable, and each `through` gets state of its own."""

    __slots__ = ()


def _opener_of(option: str, source: Any) -> Opener:
    checks.items(option, source)
    return source._open_within if isinstance(source, Stream) else partial(open_head, source)


def stream(source: Items[T]) -> Stream[T]:
    """Start a chain of operators on an iterable or an async iterable, which is read lazily."""
    return Stream(_opener_of("source", source), Claim(), source)


def merge(*sources: Items[T]) -> Stream[T]:
    """A stream of the values of all the sources, as they arrive."""
    openers = [_opener_of("each source", source) for source in sources]

    def open(scope: Scope) -> Source:
        return Merge([opener(scope._replace(yields=True)) for opener in openers], scope.call.turn)

    return Stream(open, Claim())


def pipeline() -> EmptyPipeline:
    """Start a reusable chain of operators, for `Stream.through`."""
    return cast("EmptyPipeline", Pipeline())
