"""How a calling thread tells the loop that it has got on."""

from __future__ import annotations

import asyncio
from collections.abc import Callable


class Bell:
    """Any number of rings before the loop comes to `answer` cost one wake-up."""

    def __init__(self, loop: asyncio.AbstractEventLoop, answer: Callable[[], None]) -> None:
        self._loop = loop
        self._answer = answer
        self._loop_is_coming = False

    def ring(self) -> None:
        if not self._loop_is_coming:
            self._loop_is_coming = True
            self._loop.call_soon_threadsafe(self.answer)

    def answer(self) -> None:
        """On the loop."""
        self._loop_is_coming = False
        self._answer()
