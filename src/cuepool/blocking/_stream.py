"""Streams that are consumed without `await`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

from .._feed.call import Call
from .._feed.outlet import Outlet
from .._feed.sources import Source
from .._fronts.options import Items
from .._fronts.pool import PoolFront
from .._fronts.signatures import documented_as
from .._streams import stream as streams
from .._streams.batch import Batching
from .._streams.map_async import open_map_async
from .._streams.operators import Operators
from .._streams.stages import Downstream, Opener, Operator
from .._streams.steps import FlatMap, Step
from .._values import checks
from .._values.callables import is_async, is_awaitable, name_of
from .._values.errors import raisable
from . import _exit
from ._input import read_off_loop
from ._iteration import Iteration
from ._mailbox import current_mailbox

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


def _run_by_caller(call: Call, fn: Callable[..., Any], *, gives_items: bool) -> Callable[..., Any]:
    """An async function that has the consumer's thread call the plain `fn`."""
    mailbox = current_mailbox()

    def on_thread(value: Any, ctx: dict[str, Any]) -> Any:
        try:
            result = fn(value, **ctx)
        except (StopIteration, StopAsyncIteration) as error:
            raise raisable(error) from error
        if gives_items and not is_awaitable(result):
            return read_off_loop("the result of flat_map", result, mailbox)
        return result

    async def on_loop(value: Any, **ctx: Any) -> Any:
        result = await mailbox.ask(partial(on_thread, value, ctx), call)
        return await result if is_awaitable(result) else result

    on_loop.__qualname__ = name_of(fn)
    return on_loop


class _Operator:
    """Like the `partial` that it replaces, but opened on behalf of the consumer's thread."""

    def __init__(self, kind: Any, given: Any) -> None:
        self.func = kind
        self.args = (given,)

    def __call__(self, open_upstream: Opener, downstream: Downstream) -> Source:
        kind, given = self.func, self.args[0]
        if kind is not open_map_async:
            fn = _run_by_caller(downstream.call, given.fn, gives_items=kind is FlatMap)
            return kind(given._replace(fn=fn), open_upstream, downstream)  # type: ignore[no-any-return]
        stage: Outlet = open_map_async(given, open_upstream, downstream)
        # Ctrl-C and the program's exit have to find it.
        current_mailbox().drivers.append(stage.feed.driver)
        _exit.watch(stage.feed.driver)
        return stage


def _adapted(operator: Any) -> Operator:
    """The same operator for this front. Those of a pipeline come through here too."""
    kind, given = operator.func, operator.args[0]
    if kind is open_map_async:
        if isinstance(given.pool, PoolFront):
            given = given._replace(pool=given.pool._pool)
        elif given.pool is not None:
            raise checks.invalid("pool", "a cuepool.blocking.Pool in a blocking stream", given.pool)
        elif given.options.get("executor", ...) is ...:
            given = given._replace(options={**given.options, "executor": "thread"})
        return _Operator(kind, given)
    if issubclass(kind, Step) and not is_async(given.fn):
        return _Operator(kind, given)
    return operator  # type: ignore[no-any-return]


def _acts_during_reads(operator: Any) -> bool:
    """Whether it can give a value while its source has none."""
    if operator.func is Batching:
        return operator.args[0].max_wait is not None
    return operator.func is open_map_async


@documented_as(streams.Stream)
class Stream(Operators, Iteration[T_co]):
    """`cuepool.Stream` for code without `async`. Read it with `for`, `to_list` or `drain`.

    Plain functions in `map_async` run on threads, unless you give another `executor`, and `pool=`
    takes a blocking pool. Plain functions in the other operators run on the calling thread, so a
    `sqlite3` connection can take the results in `tap`. Each record through one of them costs a trip
    between two threads, so `batch` very many small ones first.

    While the body of your `for` loop runs, tasks go on and plain operators wait. A `break` cancels
    the tasks, and waits up to `grace` for them.
    """

    _inner: streams.Stream[T_co]

    def _followed_by(self, *operators: Operator) -> Self:
        is_due = self._has_results_due or any(map(_acts_during_reads, operators))
        inner = self._inner._followed_by(*map(_adapted, operators))
        return type(self)(inner, has_results_due=is_due)

    def to_list(self, *, progress: bool | str = False, total: int | None = None) -> list[T_co]:
        return self._new_mailbox().run(partial(self._inner.to_list, progress=progress, total=total))

    def drain(self, *, progress: bool | str = False, total: int | None = None) -> None:
        self._new_mailbox().run(partial(self._inner.drain, progress=progress, total=total))


def _source(option: str, source: Any) -> Any:
    return source._inner if isinstance(source, Stream) else read_off_loop(option, source)


def stream(source: Items[T]) -> Stream[T]:
    """Start a blocking `Stream`: a chain of stages over input that is large or never ends.

    Args:
        source: An iterable, an async iterable or another stream. It is read lazily, on the thread
            that `thread_bound` describes.

    Raises:
        PoolValidationError: If `source` is not iterable.

    Example:
        ```python
        from cuepool import blocking

        lengths = blocking.stream(["cue", "pool"]).map_async(len, concurrency=8)
        assert lengths.to_list() == [3, 4]
        ```
    """
    inner = streams.stream(_source("source", source))
    inner._is_plain = False  # its consumer on the loop is another task for each request
    is_due = isinstance(source, Stream) and source._has_results_due
    return Stream(inner, has_results_due=is_due)


def merge(*sources: Items[T]) -> Stream[T]:
    """Start a blocking `Stream` of the values of several sources, as they arrive.

    Args:
        *sources: Iterables, async iterables or streams.

    Raises:
        PoolValidationError: If a source is not iterable.
    """
    inner = streams.merge(*(_source("each source", source) for source in sources))
    return Stream(inner, has_results_due=True)
