"""What `help()` shows: each option in place of `**options`, and one description on both fronts.

This runs once, as a class is defined. It wraps nothing, so calls cost what they did.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from inspect import Parameter, cleandoc, isfunction, signature
from typing import Any, TypeVar

from .options import DEFAULTS, ItemOptions

C = TypeVar("C", bound=type)


class _Described:
    """Stands for a default that would be slow to import."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


_FOR_HTTP = {
    "overload": _Described("http_overload"),
    "retry": _Described("Retry(...)"),
    "breaker": _Described("Breaker(...)"),
}


def shows_options(**pool_defaults: object) -> Callable[[C], C]:
    """A class decorator, for each method that has `**options: Unpack[SomeOptions]`."""

    def decorate(cls: C) -> C:
        for name, method in _methods(cls):
            if found := re.match(r"Unpack\[(\w+)", method.__annotations__.get("options", "")):
                defaults = {"__init__": pool_defaults, "for_http": pool_defaults | _FOR_HTTP}
                _spell_out(method, method.__globals__[found[1]], defaults.get(name, {}))
        return cls

    return decorate


def documented_as(original: type) -> Callable[[C], C]:
    """A class decorator for the blocking front, which completes its docstrings from `original`."""

    def decorate(cls: C) -> C:
        for name, method in _methods(cls):
            if not name.startswith("_"):
                method.__doc__ = _completed(method.__doc__, getattr(original, name).__doc__)
        cls.__doc__ = _completed(cls.__doc__, original.__doc__)
        return cls

    return decorate


def _completed(own: str | None, original: str | None) -> str:
    """The original but for its async example. An own text replaces all that precedes `Args:`."""
    shared = cleandoc(original or "").partition("\n\nExample:")[0]
    if own is None:
        return shared
    text, *example = cleandoc(own).partition("\n\nExample:")
    return "".join([text, *shared.partition("\n\nArgs:")[1:], *example])


def _methods(cls: type) -> Iterator[tuple[str, Any]]:
    for name, member in vars(cls).items():
        method = member.__func__ if isinstance(member, classmethod) else member
        if isfunction(method):
            yield name, method


def _spell_out(method: Any, declared: Any, defaults: Mapping[str, object]) -> None:
    types = {name: it.__forward_arg__ for name, it in declared.__annotations__.items()}
    if ItemOptions.__optional_keys__ <= types.keys():
        types["batch"] = "int | Batch | None"
    written = signature(method)
    parameters = list(written.parameters.values())[:-1]
    for name, text in types.items():
        if name not in written.parameters:
            default = defaults.get(name, _default_of(name, text))
            parameters.append(
                Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=text)
            )
    method.__signature__ = written.replace(parameters=parameters)


def _default_of(name: str, annotation: str) -> object:
    if "EllipsisType" in annotation:
        return ...
    return None if annotation.endswith("| None") else DEFAULTS.get(name)
