"""What happens as a program ends: its work is finished, and then what is left is stopped.

`atexit` alone would not do. By then the standard executors take no more calls and Python 3.12
starts no more threads, and a child of multiprocessing may never get there. So the ending begins as
soon as the main thread is done, and is repeated after anything that could have added work.
"""

from __future__ import annotations

import atexit
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from .._values.forks import on_fork

_BEFORE_OTHER_FINALIZERS = 100  # those of multiprocessing itself go up to 20


class _Exit:
    """That of one process."""

    def __init__(self) -> None:
        self.has_begun = self.was_interrupted = False
        self.is_hooked_before: set[object] = set()
        self.last_thread: threading.Thread | None = None


_ending = _Exit()
_waits: list[Callable[[], None]] = []
_steps: dict[Callable[[], None], bool] = {}


def finish_at_exit(wait: Callable[[], None]) -> None:
    """Call `wait` at a normal end. Other threads may still be at work, so it must stop nothing."""
    _waits.append(wait)
    hook_before(wait)


def at_exit(step: Callable[[], None], *, last: bool = False) -> None:
    """Call `step` when the work is finished, or after Ctrl-C. It may be called more than once."""
    _steps[step] = last
    hook_before(step)


def has_begun() -> bool:
    """Whether the main thread has ended."""
    return _ending.has_begun


def was_interrupted() -> bool:
    """Whether Ctrl-C is ending the program, in which case no step may wait without a limit."""
    # A prompt keeps its last error for good. A child of multiprocessing has its own in flight.
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    errors = uncaught, sys.exception()
    return _ending.was_interrupted or any(isinstance(it, KeyboardInterrupt) for it in errors)


def hook_before(newcomer: object) -> None:
    """Later hooks run first, so hook in anew for each `newcomer` that may have brought its own."""
    if newcomer in _ending.is_hooked_before:
        return
    atexit.unregister(_at_interpreter_exit)
    atexit.register(_at_interpreter_exit)
    if (util := sys.modules.get("multiprocessing.util")) is not None:
        _hook_into_multiprocessing(util)
        util.register_after_fork(util, _hook_into_multiprocessing)
    try:
        # The loop looks up host names on this executor, which has such a hook too.
        import concurrent.futures.thread  # noqa: F401

        threading._register_atexit(_after_main_thread)  # type: ignore[attr-defined]
    except RuntimeError:  # the main thread has ended already
        _start_last_thread()
    _ending.is_hooked_before.add(newcomer)


def _hook_into_multiprocessing(util: object) -> None:
    """Before Python 3.13, its child closes its queues and joins its children ahead of all hooks."""
    util.Finalize(None, _after_main_thread, exitpriority=_BEFORE_OTHER_FINALIZERS)  # type: ignore[attr-defined]


def _after_main_thread() -> None:
    if _ending.has_begun:
        return  # only the latest hook counts
    _ending.has_begun = True
    if _other_threads() and not was_interrupted():
        _end(is_final=False)
        _start_last_thread()
    else:
        _end()


def _other_threads() -> list[threading.Thread]:
    """Those that the interpreter is going to wait for."""
    ours = threading.main_thread(), _ending.last_thread
    return [it for it in threading.enumerate() if it.is_alive() and not (it.daemon or it in ours)]


def _start_last_thread() -> None:
    """The main thread cannot wait for the others: some end only after the hooks that follow."""
    if _ending.last_thread is None or not _ending.last_thread.is_alive():
        _ending.last_thread = threading.Thread(target=_outlast, name="cuepool-exit", daemon=False)
        with suppress(RuntimeError):  # too late for threads, which leaves it to `atexit`
            _ending.last_thread.start()


def _outlast() -> None:
    while threads := _other_threads():
        threads[0].join()
    _end()


def _at_interpreter_exit() -> None:
    if _other_threads() or (_ending.last_thread is not None and _ending.last_thread.is_alive()):
        _ending.was_interrupted = True  # nothing else ends the interpreter's wait for them
    _end()


def _end(*, is_final: bool = True) -> None:
    _ending.was_interrupted = was_interrupted()
    try:
        if not _ending.was_interrupted:
            for wait in _waits:
                wait()
        if is_final:
            _run_steps()
    except KeyboardInterrupt:
        _ending.was_interrupted = True
        _run_steps()
        raise


def _run_steps() -> None:
    for step in sorted(_steps, key=_steps.__getitem__):
        step()


def _forget_parent() -> None:
    global _ending
    _ending = _Exit()


on_fork(after_in_child=_forget_parent)
