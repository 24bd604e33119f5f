"""Registers what must happen around a fork, on systems that can fork."""

from __future__ import annotations

import os
from collections.abc import Callable


def on_fork(**hooks: Callable[[], object]) -> None:
    """Takes the keywords of `os.register_at_fork`."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)
