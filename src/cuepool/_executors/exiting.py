"""What happens as the interpreter exits: blocking pools stop, and then their processes."""

from __future__ import annotations

import atexit
from collections.abc import Callable

_steps: dict[Callable[[], None], bool] = {}


def at_exit(step: Callable[[], None], *, last: bool = False) -> None:
    _steps[step] = last
    # Later handlers run first, and that of multiprocessing waits for every child.
    atexit.unregister(_run_steps)
    atexit.register(_run_steps)


def _run_steps() -> None:
    for step in sorted(_steps, key=_steps.__getitem__):
        step()
