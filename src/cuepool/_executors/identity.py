"""Tells apart functions that pickle alike but carry different mutable objects.

A worker keeps a function that it has loaded, with all that its calls have changed. Two partials
that each have an empty list of their own must therefore not count as one function.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

# These have no state of their own, or come up in their turn as they are pickled.
_STATELESS = (type, NoneType, ModuleType, FunctionType, BuiltinFunctionType, MethodType, partial)

# A token, and the ids of the lists and dicts that it stands for, which allow no weak reference.
# They are kept by the id of an object, or by the module and name of a global.
_tokens: dict[object, tuple[bytes, list[int]]] = {}


def tokens_of(holder: Any, script_globals: dict[str, Any]) -> Iterator[bytes]:
    """One for each mutable object that a function, a partial or a method refers to directly."""
    yield from _tokens_of_values(_values_in(holder), holder)
    for name, value in script_globals.items():
        yield from _tokens_of_values([value], (holder.__module__, name))


def tokens_of_callable(fn: object) -> Iterator[bytes]:
    """An object with `__call__` is its own state."""
    return _tokens_of_values([fn], fn)


def _values_in(holder: Any) -> Iterator[object]:
    if isinstance(holder, partial):
        yield from (holder.func, *holder.args, *holder.keywords.values())
    elif isinstance(holder, FunctionType):
        yield from (holder.__defaults__, *(holder.__kwdefaults__ or {}).values())
        for cell in holder.__closure__ or ():
            with suppress(ValueError):  # it is empty
                yield cell.cell_contents
    else:
        yield holder.__self__


def _tokens_of_values(values: Iterable[object], holder: object) -> Iterator[bytes]:
    ids = []
    for value in _mutable(values):
        if type(value).__weakrefoffset__:
            yield _token(value, [])
        else:
            ids.append(id(value))
    if ids:
        yield _token(holder, ids)


def _mutable(values: Iterable[object]) -> Iterator[object]:
    for value in values:
        kind = type(value)
        if issubclass(kind, tuple):
            yield from _mutable(value)  # type: ignore[arg-type]
        elif kind.__hash__ in (None, object.__hash__) and not issubclass(kind, _STATELESS):
            yield value


def _token(holder: object, ids: list[int]) -> bytes:
    """It stays the same for as long as `holder` lives and has the same `ids`."""
    name = holder if type(holder) is tuple else id(holder)
    known = _tokens.get(name)
    if known is not None and known[1] == ids:
        return known[0]
    token = os.urandom(8)
    with suppress(TypeError):  # with no weak reference to tell of its end, it is new each time
        if known is None and name is not holder:
            weakref.finalize(holder, _tokens.pop, name, None).atexit = False
        _tokens[name] = token, ids
    return token
