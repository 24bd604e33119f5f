"""`per_worker`: a value of which each thread or process has its own."""

from __future__ import annotations

import logging
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from .._values import checks
from .._values.callables import accepts, function_of, name_of
from .._values.errors import PoolValidationError
from .._values.forks import on_fork
from . import exiting

T = TypeVar("T")

logger = logging.getLogger("cuepool")

# Names a function and its copies: the process that made it, and a serial number there.
_Token: TypeAlias = tuple[bytes, int]
_Closings: TypeAlias = dict[_Token, tuple[Callable[[Any], object], Any]]


def per_worker(
    make: Callable[[], T], *, close: Callable[[T], object] | None = None
) -> Callable[[], T]:
    """Return a function that gives this thread's or process's own `make()`.

    Use it for what a worker should make once and not share, such as a connection or a model.

    A value is made on first use. It is closed on its own thread as its worker ends, unless that is
    killed. Once the program has dropped the returned function, a worker closes the value before its
    next call, and one of the pool's own threads also does so while it is idle. The end of a `with`
    block waits for its own workers to close their values, in a process for up to 30 seconds.

    Args:
        make: Called with no arguments. If it raises, the next use calls it again.
        close: Called with the value. An error from it is logged. By default nothing is called.

    Raises:
        PoolValidationError: If `make` is async or needs arguments.

    Example:
        ```python
        import sqlite3

        from cuepool import blocking, per_worker

        database = per_worker(lambda: sqlite3.connect(":memory:"), close=lambda it: it.close())
        with blocking.Pool(4) as pool:
            print(pool.map(lambda n: database().execute("select ?", [n]).fetchone(), range(3)))
        ```
    """
    if not accepts(checks.plain_function("make", make), 0):
        raise PoolValidationError(
            f"make is called with no arguments: pass lambda: {name_of(make)}(...)"
        )
    return _PerWorker(make, None if close is None else function_of("close", close, "value"))


class _PerWorker(Generic[T]):
    def __init__(self, make: Callable[[], T], close: Callable[[T], object] | None) -> None:
        self._make = make
        self._close = close
        self._token = _made_here.add(self)

    def __call__(self) -> T:
        own = _thread.own = _thread.own or _Own()
        if self._token not in own.values:
            close_dropped_values()  # for the threads that are no pool's workers
            own.keep(self._token, self._make(), self._close)
        return own.values[self._token]  # type: ignore[no-any-return]


class Census(NamedTuple):
    """Which of the first `made` functions that one process has made are still in use there."""

    process: bytes
    made: int
    in_use: frozenset[int]


class _Registry:
    """The functions that this process has made. The collector may report a drop on any thread."""

    def __init__(self) -> None:
        self._process = os.urandom(16)
        self._adding = threading.Lock()
        self._in_use: dict[int, None] = {}
        self._made = 0
        self._census: Census | None = None
        self._has_new_drops = False

    def add(self, function: object) -> _Token:
        with self._adding:
            serial = self._made
            self._in_use[serial] = None
            self._made += 1
        weakref.finalize(function, self._drop, serial).atexit = False
        return self._process, serial

    def _drop(self, serial: int) -> None:
        del self._in_use[serial]
        self._has_new_drops = True

    def census(self) -> Census | None:
        if self._has_new_drops:
            self._has_new_drops = False
            self._census = Census(self._process, self._made, frozenset(self._in_use))
            _censuses[self._process] = self._census
        return self._census


class _Own:
    """One thread's values. Python drops it on that thread as the thread ends."""

    def __init__(self) -> None:
        self.values: dict[_Token, Any] = {}
        self.closings: _Closings = {}
        self.censuses: dict[bytes, Census] = {}  # those that it has acted on
        self.has_had_closings = False
        self._pid = os.getpid()

    def keep(self, token: _Token, value: Any, close: Callable[[Any], object] | None) -> None:
        self.values[token] = value
        if close is not None:
            self.closings[token], self.has_had_closings = (close, value), True
            _unclosed[id(self.closings)] = self.closings
            exiting.at_exit(_close_all, last=True)
            if _thread.tell is not None:
                _thread.tell()

    def __del__(self, getpid: Callable[[], int] = os.getpid) -> None:
        if self.has_had_closings and self._pid == getpid():
            _close(self.closings)


class _Thread(threading.local):
    own: _Own | None = None
    tell: Callable[[], None] | None = None


_thread = _Thread()
_made_here = _Registry()
_censuses: dict[bytes, Census] = {}  # the latest of this process, and of each that sends it calls
_unclosed: dict[int, _Closings] = {}
_inherited: list[object] = []


def on_first_value(tell: Callable[[], None]) -> None:
    """Call `tell` when this thread gets a value that will have to be closed."""
    _thread.tell = tell


def census() -> Census | None:
    """What a call takes to another process, for `close_dropped_values` there."""
    return _made_here.census()


def close_dropped_values(callers: Census | None = None) -> None:
    """Close this thread's values whose functions are dropped, here or in the calling process."""
    _made_here.census()
    if callers is not None:
        _censuses[callers.process] = callers
    if not _censuses or (own := _thread.own) is None or own.censuses == _censuses:
        return
    own.censuses = _censuses.copy()
    for token in reversed(list(own.values)):
        known = own.censuses.get(token[0])
        if known is not None and token[1] < known.made and token[1] not in known.in_use:
            own.values.pop(token, None)
            if token in own.closings:
                _close_one(*own.closings.pop(token))


def close_values() -> None:
    """This thread is done as a worker."""
    if _thread.own is not None:
        _close(_thread.own.closings)
        _thread.own = None


def _close(closings: _Closings) -> None:
    """The latest first, as it may have been made from an earlier one."""
    while True:
        try:
            _, (close, value) = closings.popitem()
        except KeyError:
            break
        _close_one(close, value)
    _unclosed.pop(id(closings), None)


def _close_one(close: Callable[[Any], object], value: object) -> None:
    try:
        close(value)
    except Exception:
        logger.exception("per_worker's close failed for a %s", type(value).__name__)


def _close_all() -> None:
    """The main thread and daemon threads last as long as the program."""
    if not exiting.was_interrupted():
        for closings in list(_unclosed.values()):
            _close(closings)


def _disown() -> None:
    """The child of a fork makes its own. Even dropping one of its parent's might close it."""
    global _made_here
    _inherited.append((_thread.own, _unclosed.copy()))
    _thread.own, _made_here = None, _Registry()
    _unclosed.clear()


on_fork(after_in_child=_disown)
