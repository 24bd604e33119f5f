"""How items move, one for each `pull`, in collections and streams alike.

`pull` never suspends. It returns an item or a `Gap`, or raises the input's error. After `WAIT`
the source wakes its reader when another `pull` is worth while. After `END` or an error it is not
pulled again.
"""

from __future__ import annotations

from typing import Any, Final, Protocol


class Gap:
    """Stands where an item would. Other than the three below, it is a stream's record error."""

    __slots__ = ("attempt", "error", "input")

    def __init__(self, error: Any = None, input: Any = None, attempt: int = 1) -> None:
        self.error = error
        self.input = input
        self.attempt = attempt

    def take_error(self) -> Any:
        """Stages' frames hold this gap, and the error holds them through its traceback."""
        error, self.error = self.error, None
        return error


WAIT: Final = Gap()
END: Final = Gap()
NOTHING: Final = Gap()  # within a stage: this record gave no output, so go on to the next


class Consumer(Protocol):
    def wake(self) -> None: ...

    def room(self) -> float:
        """How many items it would take now. Only a source on another thread needs to know."""


class Source:
    __slots__ = ()

    runs_user_code = True  # `pull` does, or starts a task that does

    def connect(self, reader: Consumer) -> None:
        """Say whom to wake."""

    def pull(self) -> Any:
        raise NotImplementedError

    def close(self, reason: object) -> None:
        """Stop, and stop all that is upstream. Later pulls give what is in hand, then `END`."""
        raise NotImplementedError

    def dry_up(self) -> None:
        """Close only the original input, so that what was read from it still comes through."""
        self.close(None)
