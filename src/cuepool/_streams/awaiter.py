"""Lets a stage wait for an awaitable, although `pull` never suspends."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from .._feed.call import Call
from .._feed.inputs import AsyncSource
from .._feed.sources import Consumer
from .._values.errors import FatalError, PoolCancelledError, chained


class Awaiter(AsyncSource):
    """Awaits one thing after another, in one task."""

    is_input = False

    def __init__(
        self, call: Call, reader: Consumer, on_fatal: Callable[[], None] | None = None
    ) -> None:
        super().__init__(call, self)
        self.connect(reader)
        self._on_fatal = on_fatal
        self._awaitable: Awaitable[Any] | None = None

    def send(self, awaitable: Awaitable[Any]) -> None:
        """Its outcome comes from `pull`, as (result, None) or (None, error)."""
        self._awaitable = awaitable
        if self._closed:
            self.close(None)

    def __aiter__(self) -> Awaiter:
        return self

    async def __anext__(self) -> tuple[Any, Exception | None]:
        awaitable, self._awaitable = self._awaitable, None
        assert awaitable is not None
        try:
            return await awaitable, None
        except Exception as error:
            if self._on_fatal is not None and isinstance(error, FatalError):
                self._call.loop.call_soon(self._on_fatal)
            return None, error
        except asyncio.CancelledError as cancel:
            task = asyncio.current_task()
            if self._closed or (task is not None and task.cancelling()):
                raise
            return None, chained(PoolCancelledError(), cancel)
        finally:
            del awaitable

    def close(self, reason: object) -> None:
        if inspect.iscoroutine(self._awaitable):
            self._awaitable.close()
        elif asyncio.isfuture(self._awaitable):
            self._awaitable.cancel()
        self._awaitable = None
        super().close(reason)
