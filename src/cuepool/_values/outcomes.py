"""How an item of a collection ended."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class _Record:
    __slots__ = ()

    def as_dict(self: Any) -> dict[str, Any]:
        """The same keys for every kind of record, so that a list of these makes a DataFrame.

        Returns:
            `index`, `item`, `status`, `value`, `error`, `http_status`, `attempts` and `replayed`.
            `error` is the name of the error's class, as in a journal, and `http_status` the status
            of the error or of a returned response. What a record lacks is `None`, or for
            `replayed`, `False`.

        Example:
            ```python
            from cuepool import Pool

            records = await Pool(4).map_settled(int, ["1", "two"])
            print([record.as_dict()["error"] for record in records])
            ```
        """
        from .http.clients import returned_status
        from .http_status import http_status_of

        value = getattr(self, "value", None)
        error, http_status = None, returned_status(value)
        if self.status == "rejected":
            error, http_status = type(self.reason).__name__, http_status_of(self.reason)
        return {
            "index": self.index,
            "item": self.item,
            "status": self.status,
            "value": value,
            "error": error,
            "http_status": http_status,
            "attempts": self.attempts,
            "replayed": getattr(self, "replayed", False),
        }


# These are not frozen: that triples the cost of making one, and one is made per item.
@dataclass(slots=True)
class Fulfilled(_Record, Generic[T, R]):
    """The record of an item that succeeded.

    Attributes:
        status: `"fulfilled"`.
        index: The item's place in the input, from 0.
        item: The item.
        value: What the function returned.
        replayed: Whether the value came from a journal.
        attempts: How many were started in this run. It does not count in `==`.
    """

    status: ClassVar[Literal["fulfilled"]] = "fulfilled"
    index: int
    item: T
    value: R
    replayed: bool = False
    attempts: int = field(default=1, compare=False, repr=False)


@dataclass(slots=True)
class Rejected(_Record, Generic[T]):
    """The record of an item that failed for good.

    Attributes:
        status: `"rejected"`.
        index: The item's place in the input, from 0.
        item: The item.
        reason: The error.
        attempts: How many were started. It does not count in `==`.
    """

    status: ClassVar[Literal["rejected"]] = "rejected"
    index: int
    item: T
    reason: BaseException
    attempts: int = field(default=1, compare=False, repr=False)


@dataclass(slots=True)
class Cancelled(_Record, Generic[T]):
    """The record of an item that was cancelled.

    Attributes:
        status: `"cancelled"`.
        index: The item's place in the input, from 0.
        item: The item.
        reason: The reason that was given to the cancel.
        attempts: How many were started. It does not count in `==`.
    """

    status: ClassVar[Literal["cancelled"]] = "cancelled"
    index: int
    item: T
    reason: Any
    attempts: int = field(default=0, compare=False, repr=False)


Settled: TypeAlias = Fulfilled[T, R] | Rejected[T] | Cancelled[T]
"""Any record of an item: `Settled[Item, Result]`. Tell the three kinds apart with `match`."""
