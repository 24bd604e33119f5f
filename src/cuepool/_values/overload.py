"""How a task says that the service is overloaded."""

from __future__ import annotations

from typing import Literal

from . import checks
from .checks import Duration

DEFAULT_MAX_HOLD = 900.0


class Overloaded(Exception):
    """Raise this from a task when the service asks you to slow down.

    The pool then holds back new starts, and running tasks go on. The task is retried only if its
    retry policy says so, after the later of its backoff and the hold. To turn a client's own errors
    into this one, give the pool `overload=`.

    Args:
        retry_after: The seconds to hold back. One above the pool's `max_hold` holds nothing, and
            ends the task with its error. The default, `None`, holds for one second. That second
            does not apply under `Adaptive`, which slows down by itself, or to stray refusals, up to
            about one call in five. A stray's task waits about one call's length for each attempt
            that it has made, and a second before its last.
        scope: The default, `"key"`, holds back the task's key, or the whole pool if it has no key.
            `"pool"` always holds back the whole pool.

    Raises:
        PoolValidationError: If an argument has a bad value.

    Example:
        ```python
        from cuepool import Overloaded, Pool


        async def send(message, ctx):
            if ctx.attempt == 1:
                raise Overloaded(retry_after=0.05)
            return "sent"


        assert await Pool(4, retry=3).run(send, "hello") == "sent"
        ```
    """

    def __init__(
        self, retry_after: Duration | None = None, *, scope: Literal["key", "pool"] = "key"
    ) -> None:
        if scope not in ("key", "pool"):
            raise checks.invalid("scope", '"key" or "pool"', scope)
        self.retry_after: float | None = checks.optional_duration("retry_after", retry_after)
        self.scope = scope
        super().__init__(self.retry_after)

    def __str__(self) -> str:
        wait = "" if self.retry_after is None else f"; retry after {self.retry_after:g} s"
        return f"the service is overloaded{wait}"
