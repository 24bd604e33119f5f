"""cloudpickle, taught about a script's classes and cached functions, and about Dask's futures."""

from __future__ import annotations

import functools
import io
import sys
import weakref
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

from cloudpickle import Pickler  # type: ignore[import-untyped]

from .identity import tokens_of, tokens_of_callable

_CACHED = type(functools.cache(int))

# On a Dask worker: the value of each future that the current call was given, by its key.
future_values: ContextVar[Mapping[Any, Any]] = ContextVar("cuepool.future_values")


_callers_classes: weakref.WeakSet[type] = weakref.WeakSet()  # in a worker


class _Pickler(Pickler):  # type: ignore[misc]
    is_call = False
    futures: dict[Any, Any] | None = None
    tokens: list[bytes] | None = None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is _CACHED and not _is_importable(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if self.futures is not None and issubclass(kind, sys.modules["distributed"].Future):
            self.futures[value.key] = value
            return _value_of_future, (value.key,)
        reduced = super().reducer_override(value)
        if self.tokens is not None:
            if kind is FunctionType and isinstance(reduced, tuple):  # it goes by value
                self.tokens += tokens_of(value, reduced[2][1]["__globals__"])
            elif issubclass(kind, functools.partial | MethodType | BuiltinMethodType):
                self.tokens += tokens_of(value, {})
        if issubclass(kind, type) and isinstance(reduced, tuple) and len(reduced) == 6:
            # A script's class: an empty one or its known twin, and then a function to fill it.
            if self.is_call:
                # Pickling an instance adds this, which would pass for a change by the script.
                reduced[2][0].pop("__slotnames__", None)
                return *reduced[:5], functools.partial(_fill_callers_class, reduced[5])
            if value in _callers_classes:
                return reduced[:2]  # filling the original would give it the worker's globals
        return reduced


def dumps_call(value: object, futures: dict[Any, Any] | None, tokens: list[bytes] | None) -> bytes:
    """For a worker. Dask's futures are added to `futures`, and will unpickle as their values.

    For a function, `tokens` gets the identities of the mutable objects that it carries.
    """
    pickler = _Pickler(file := io.BytesIO())
    pickler.is_call, pickler.futures, pickler.tokens = True, futures, tokens
    if tokens is not None:
        tokens += tokens_of_callable(value)
    pickler.dump(value)
    return file.getvalue()


def dumps(value: object) -> bytes:
    """For the way back."""
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _fill_callers_class(fill: Callable[[type, Any], object], kind: type, state: Any) -> None:
    fill(kind, state)
    _callers_classes.add(kind)


def _is_importable(fn: Any) -> bool:
    found: Any = None if fn.__module__ == "__main__" else sys.modules.get(fn.__module__)
    for name in getattr(fn, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is fn


def _cached(fn: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    cached: Callable[..., Any] = functools.lru_cache(**parameters)(fn)
    return cached


def _value_of_future(key: Any) -> Any:
    return future_values.get()[key]
