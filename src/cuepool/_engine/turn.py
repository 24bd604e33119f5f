"""Bounds how long cuepool keeps the loop to itself when nothing that it runs suspends.

This is the one use of the wall clock. It moves work to the next turn of the loop and changes no
instant on the loop's own clock.
"""

from __future__ import annotations

import asyncio
from time import perf_counter
from typing import Final

SLICE: Final = 0.002


class Turn:
    __slots__ = ("loop", "turn_ends")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.turn_ends = 0.0  # zero until someone asks in this turn

    def open_turn(self) -> float:
        self.loop.call_soon(self.close_turn)
        self.turn_ends = perf_counter() + SLICE
        return self.turn_ends

    def close_turn(self) -> None:
        self.turn_ends = 0.0

    def is_over(self) -> bool:
        return perf_counter() > (self.turn_ends or self.open_turn())
