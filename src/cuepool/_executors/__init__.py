"""Runs functions on threads, in processes or on a caller's executor. The engine still schedules."""

from __future__ import annotations

import sys
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from .._values import checks
from .._values.extras import require

if TYPE_CHECKING:
    from .._engine.engine import Engine
    from .._engine.group import Runner

_CHOICES = (
    '"thread", "process", a concurrent.futures.Executor, '
    'a distributed.Client (pip install "cuepool[dask]") or None'
)


def check_executor(option: Any) -> None:
    if isinstance(option, str):
        if option == "process":
            require("loky", extra="process", feature='executor="process"')
        elif option != "thread":
            raise checks.invalid("executor", _CHOICES, option)
    # Whoever has a client has imported its package, which is slow to import.
    elif not isinstance(
        option, Executor | getattr(sys.modules.get("distributed"), "Client", Executor)
    ):
        raise checks.invalid("executor", _CHOICES, option)


def runner_for(engine: Engine, option: Any) -> Runner:
    """Threads and processes belong to the engine. A caller's executor is kept only by its calls."""
    check_executor(option)
    if isinstance(option, Executor):
        from .borrowed import BorrowedRunner

        return BorrowedRunner(option)
    if not isinstance(option, str):
        from .dask import DaskRunner

        return DaskRunner(option)
    if option not in engine.runners:
        if option == "thread":
            from .threads import ThreadRunner

            engine.runners[option] = ThreadRunner()
        else:
            from .processes import ProcessRunner

            engine.runners[option] = ProcessRunner()
    return engine.runners[option]
