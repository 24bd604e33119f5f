"""Notices that every task on the loop is being cancelled, as when `asyncio.run` ends.

A waiting job has no task of its own to be cancelled, and would start once a slot came free.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import Context
from typing import Any


class Lookout(asyncio.Task[Any]):
    """A task that nobody has a reference to, so that only a cancel of all tasks reaches it."""

    def __init__(self, loop: asyncio.AbstractEventLoop, on_shutdown: Callable[[], None]) -> None:
        self._on_shutdown = on_shutdown
        self._relieved = asyncio.Event()
        super().__init__(self._relieved.wait(), loop=loop, name="cuepool", context=Context())

    def relieve(self) -> None:
        self._relieved.set()

    def cancel(self, msg: Any = None) -> bool:
        if not self._relieved.is_set():
            self._on_shutdown()
        return super().cancel(msg)
