"""Whether an input is tied to the thread that made it, as a database cursor is.

Python has no way to ask, and a generator that has failed on the wrong thread cannot be tried again.
So this looks at what the input refers to, without running any of it. A false alarm costs little:
the calling thread reads that input, and hands over no result during a read.
"""

from __future__ import annotations

import asyncio
import gc
import logging
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from types import CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any, Generic, TypeVar

from .._driver.driver import Driver

T = TypeVar("T")

# These keep a connection, a session or an interpreter for each thread.
_PACKAGES = frozenset(
    {"_sqlite3", "_tkinter", "django", "greenlet", "peewee", "playwright", "sqlalchemy", "sqlite3"}
)
# A DB-API cursor and a DB-API connection have these.
_METHODS = ("fetchone", "rollback")
_ASKS_FOR_ITS_THREAD = (threading.get_ident, threading.current_thread)
_RLOCK = type(threading.RLock())
_ATOMS = frozenset({str, bytes, int, float, bool, type(None), CodeType, ModuleType})

# All kinds of things are within reach of these, and none is the input's.
_SHARED = (Driver, asyncio.AbstractEventLoop, logging.Logger)

# The nearest objects come first, and a search takes a few milliseconds at most.
_MOST_OBJECTS = 2000
_MOST_MEMBERS = 100


class _ThreadBound(Generic[T]):
    def __init__(self, items: Iterable[T]) -> None:
        self._items = items

    def __iter__(self) -> Iterator[T]:
        return iter(self._items)


def thread_bound(items: Iterable[T]) -> Iterable[T]:
    """Mark an input that only the calling thread may read.

    So that results arrive while the input waits, a blocking `each`, `merge`, and a stream with
    `map_async` or `batch(max_wait=...)` read an input that has no length on a thread of its own,
    with the caller's context variables. Use this function if the input must not move, or if it
    shares something with your loop's body that is not thread-safe.

    An input stays on the calling thread by itself if it, or the code of yours that it runs, refers
    to a DB-API connection or cursor, to Django, SQLAlchemy, peewee, Playwright, greenlet or Tk, or
    to a `threading.local`, an `RLock` that the caller holds, `get_ident` or `current_thread`. The
    search covers the 2,000 nearest objects, and misses computed names and other libraries' globals.

    Python cannot stop a read. So no result or error reaches the calling thread while it is inside
    one, and the pool's `map` and `map_settled` always read there. A call that ends early does not
    wait for an input's own thread: the item that it reads later is dropped and logged, and closing
    the file that it reads waits for it. `take_until` waits for the read, and loses nothing.

    Args:
        items: Any iterable. One with a length is always read there, and is returned as it is.

    Example:
        ```python
        from cuepool import blocking

        rows = blocking.thread_bound(iter(range(3)))
        print(blocking.stream(rows).map_async(str).to_list())
        ```
    """
    return items if hasattr(type(items), "__len__") else _ThreadBound(items)


def is_thread_bound(items: object) -> bool:
    """Call it on the thread that made `items`."""
    found, seen = [items], {id(items)}
    frame = items.gi_frame if type(items) is GeneratorType else None
    home = _package_named(frame.f_globals.get("__name__")) if frame else _package_of(type(items))
    for thing in islice(found, _MOST_OBJECTS):
        if _belongs_to_a_thread(thing):
            return True
        for other in _referents(thing, home):
            if id(other) not in seen and (type(other) not in _ATOMS or _is_listed(other)):
                seen.add(id(other))
                found.append(other)
    return False


def _belongs_to_a_thread(thing: Any) -> bool:
    # Not `isinstance`, which would have a lazy proxy load what it stands for.
    kind = type(thing)
    if kind is _RLOCK:
        return bool(thing._is_owned())
    if issubclass(kind, type) and any(name in vars(thing) for name in _METHODS):
        return True
    return (
        issubclass(kind, _ThreadBound | threading.local)
        or _is_listed(thing)
        or any(thing is it for it in _ASKS_FOR_ITS_THREAD)
    )


def _is_listed(thing: object) -> bool:
    return _package_of(thing) in _PACKAGES


def _package_of(thing: Any) -> str | None:
    """That of a module, a class or a function."""
    if type(thing) is ModuleType:
        return _package_named(vars(thing).get("__name__"))
    if issubclass(type(thing), type | FunctionType):
        return _package_named(getattr(thing, "__module__", None))
    return None


def _package_named(module: object) -> str:
    return str(module).partition(".")[0]


def _is_library_code(thing: object, home: str | None) -> bool:
    """A library's objects are searched, but not its code, which would lead to all the rest."""
    package = _package_of(thing) or ""
    if package == "cuepool" or package in sys.stdlib_module_names:
        return True
    return package != home and "-packages" in str(getattr(sys.modules.get(package), "__file__", ""))


def _referents(thing: Any, home: str | None) -> Iterable[object]:
    kind = type(thing)
    if kind in (dict, list, tuple, set, frozenset, deque):
        with suppress(RuntimeError):  # another thread has changed it
            return list(islice(thing.values() if kind is dict else thing, _MOST_MEMBERS))
        return ()
    if issubclass(kind, type):
        members = () if _is_library_code(thing, home) else vars(thing).values()
        return kind, *thing.__mro__, *members
    if kind is FunctionType:
        named = (
            () if _is_library_code(thing, home) else _named_by(thing.__code__, thing.__globals__)
        )
        return thing.__closure__, thing.__defaults__, thing.__kwdefaults__, *named
    if issubclass(kind, _SHARED):
        return ()
    # For a generator, these are its function, its variables and the iterators of its loops.
    return kind, *gc.get_referents(thing)[:_MOST_MEMBERS]


def _named_by(code: CodeType, namespace: dict[str, Any]) -> list[object]:
    """The globals that the code uses, and what it uses of the modules among them."""
    codes = [code]
    for each in codes:
        codes += [it for it in each.co_consts if type(it) is CodeType]
    names = dict.fromkeys(name for each in codes for name in each.co_names)
    named: list[object] = []
    namespaces = [namespace]
    for each_namespace in namespaces:
        for value in (each_namespace[name] for name in names if name in each_namespace):
            named.append(value)
            if type(value) is ModuleType and not any(vars(value) is it for it in namespaces):
                namespaces.append(vars(value))
    return named
