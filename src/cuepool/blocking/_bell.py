"""How a calling thread tells the loop that it has got on."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

_MUFFLE = 0.001


class Bell:
    """Any number of rings before the loop comes to `answer` cost one wake-up."""

    def __init__(self, loop: asyncio.AbstractEventLoop, answer: Callable[[], None]) -> None:
        self._loop = loop
        self._answer = answer
        self._loop_is_coming = False
        self._timer: asyncio.TimerHandle | None = None

    def ring(self) -> None:
        if not self._loop_is_coming:
            self._loop_is_coming = True
            self._loop.call_soon_threadsafe(self.answer)

    def expect_burst(self) -> None:
        """On the loop: come in a moment, unasked, since rings in quick succession cost the most."""
        if self._timer is None:
            self._loop_is_coming = True
            self._timer = self._loop.call_later(_MUFFLE, self.answer)

    def answer(self) -> None:
        """On the loop."""
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        self._loop_is_coming = False
        self._answer()
