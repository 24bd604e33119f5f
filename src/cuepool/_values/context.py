"""What a function that declares `ctx` learns about its own attempt."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Generic, TypeAlias, TypeVar

from .checks import TaskKey
from .signal import AbortSignal

T_co = TypeVar("T_co", covariant=True)

CostCorrector: TypeAlias = Callable[[dict[str, float]], None]


class _Attempt:
    __slots__ = ("_correct_cost",)

    _correct_cost: CostCorrector | None

    def set_cost(self, **units: float) -> None:
        """Replace this attempt's estimated cost with what it really spent.

        An underestimate then delays the next tasks, and an overestimate brings them forward. An
        estimate still counts while its call runs, so a job that overestimates reaches
        `per / (per + (estimate / real - 1) * latency)` of the rate.

        Args:
            **units: The amounts, as in `tokens=812`. A unit that no rate counts is ignored, so the
                function runs on a pool without rates too.
        """
        if self._correct_cost is not None:
            self._correct_cost(units)


class TaskContext(_Attempt):
    """What a task knows about its own attempt. A function gets it by declaring `ctx`.

    The parameter must be required, and not filled by the call. It is passed by keyword, also
    through `functools.wraps` and `partial`. In another process it is a copy, whose signal never
    aborts.

    Attributes:
        signal: Aborts when this attempt times out or is cancelled.
        attempt: The number of this call of the function, from 1. Probes count too.
        key: The task's key, or `None`. With `AnyOf`, the key that this attempt runs under.
        id: The task's id.

    Example:
        ```python
        from cuepool import Pool


        async def fetch(url, ctx):
            if ctx.attempt == 1:
                raise ConnectionError
            return f"{url} on attempt {ctx.attempt}"


        assert await Pool(4, retry=2).run(fetch, "/a") == "/a on attempt 2"
        ```
    """

    __slots__ = ("attempt", "id", "key", "signal")

    def __init__(self, signal: AbortSignal, attempt: int, key: TaskKey, id: str) -> None:
        self.signal: AbortSignal = signal
        self.attempt: int = attempt
        self.key: TaskKey = key
        self.id: str = id
        self._correct_cost = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} attempt {self.attempt}>"


class MapTaskContext(TaskContext, Generic[T_co]):
    """The `TaskContext` of one attempt at one item of `map`, `map_settled` or `each`.

    Attributes:
        index: The item's place in the input, from 0.
        item: The item.
    """

    __slots__ = ("index", "item")

    def __init__(
        self, signal: AbortSignal, attempt: int, key: TaskKey, id: str, index: int, item: T_co
    ) -> None:
        super().__init__(signal, attempt, key, id)
        self.index: int = index
        self.item: T_co = item


# A record's context is one object, yet code that outlives a timed attempt must go on seeing that
# attempt's signal. Its tasks and threads inherit this variable, and so keep the old value.
timed_attempt: ContextVar[tuple[RecordContext, AbortSignal] | None] = ContextVar(
    "cuepool.timed_attempt", default=None
)


class RecordContext(_Attempt):
    """Travels with one record of a stream. A function gets it by declaring `ctx`.

    It is one object across attempts and stages, and holds your own fields as items:
    `ctx["tenant"]`. `flat_map` gives each child a copy, and `errors` gives one to each extra value
    that it pushes.

    Attributes:
        input: The value as it left the source. For a batch, the list.
        members: For a batch, the contexts of its records.
        replayed: Whether the last stage with a journal took the value from there. For a batch,
            whether it took all of them.
        attempt: The number of the current attempt, from 1.
        key: The record's key in the latest `map_async`, or `None`.
    """

    __slots__ = ("_fields", "_signal", "attempt", "input", "key", "members", "replayed")

    def __init__(
        self, input: Any, signal: AbortSignal, members: tuple[RecordContext, ...] = ()
    ) -> None:
        self.input: Any = input
        self.members: tuple[RecordContext, ...] = members
        self.replayed: bool = all(member.replayed for member in members) if members else False
        self.attempt: int = 1
        self.key: TaskKey = None  # in the latest `map_async`
        self._signal = signal
        self._fields: dict[str, Any] = {}
        self._correct_cost = None

    @property
    def signal(self) -> AbortSignal:
        """Aborts when the stage is stopped early, or when the current attempt times out.

        An attempt with a timeout has a signal of its own, which stays with code that outlives it.
        """
        attempt = timed_attempt.get()
        return attempt[1] if attempt is not None and attempt[0] is self else self._signal

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._fields[name] = value

    def __delitem__(self, name: str) -> None:
        del self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def get(self, name: str, default: Any = None) -> Any:
        """Return one of your own fields.

        Args:
            name: The field's name.
            default: What to return if there is no such field. By default `None`.
        """
        return self._fields.get(name, default)

    def __copy__(self) -> RecordContext:
        twin = RecordContext(self.input, self._signal, self.members)
        twin.replayed = self.replayed
        twin._fields.update(self._fields)
        return twin

    def __repr__(self) -> str:
        return f"<RecordContext attempt {self.attempt} fields {list(self._fields)}>"
