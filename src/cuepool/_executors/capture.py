"""A function as it is at one moment, pickled apart from its arguments so that it travels once."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from typing import Any

from .._driver.attempt import Attempt
from .._values.callables import WithKeywords, name_of
from .remote import pickle_for

# By open collections and streams. Unlike a `WeakSet`, it can be copied while other threads add.
_in_use: set[weakref.ref[Capture]] = set()


class Capture:
    def __init__(self, fn: Callable[..., Any], *, takes_futures: bool) -> None:
        self.futures: dict[Any, Any] = {}  # Dask's, that it refers to
        tokens: list[bytes] = []
        self.data = pickle_for(fn, fn, self.futures if takes_futures else None, tokens)
        self.digest = sha256(sha256(self.data).digest() + b"".join(tokens)).digest()
        self.parts: list[Any] = []  # Dask's futures of `data`, once it is on a cluster
        while isinstance(fn, partial):
            fn = fn.func
        line = getattr(getattr(fn, "__code__", None), "co_firstlineno", 0)
        self._origin = f"{name_of(fn)}:{line}"

    def label(self) -> tuple[bytes, str, set[bytes]]:
        """What `loaded.load` needs besides the data."""
        captures = [ref() for ref in _in_use.copy()]
        return self.digest, self._origin, {it.digest for it in captures if it is not None}


def capture(attempt: Attempt, fn: Callable[..., Any], *, takes_futures: bool = False) -> Capture:
    """Once for a collection or a stream, and each time for a single task."""
    group: Any = attempt.job.group
    if type(fn) is WithKeywords:
        fn = fn.func
    if not group.reads_input:
        return Capture(fn, takes_futures=takes_futures)
    if group.capture is None:
        group.capture = Capture(fn, takes_futures=takes_futures)
        _in_use.add(weakref.ref(group.capture, _in_use.discard))
    return group.capture  # type: ignore[no-any-return]
