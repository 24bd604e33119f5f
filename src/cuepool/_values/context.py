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

        A unit that no rate counts is ignored, so a function runs on a pool without rates too.
        """
        if self._correct_cost is not None:
            self._correct_cost(units)


class TaskContext(_Attempt):
    """One attempt of a pool's task. `signal` aborts when it times out or is cancelled."""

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
    """One attempt at one item of a collection."""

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
    """Travels with one record of a stream. Custom fields are items: `ctx["tenant"]`.

    `input` is the value as it left the source. A batch's `members` are its records' contexts.
    `replayed` says that the last stage with a journal took the value from there.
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
        """Aborts when the stream stops early, or when the current attempt times out."""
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
        return self._fields.get(name, default)

    def __copy__(self) -> RecordContext:
        twin = RecordContext(self.input, self._signal, self.members)
        twin.replayed = self.replayed
        twin._fields.update(self._fields)
        return twin

    def __repr__(self) -> str:
        return f"<RecordContext attempt {self.attempt} fields {list(self._fields)}>"
