"""The name that version 1 of the format gave a job by default. Its journals are known by it."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from .._values.callables import name_of
from .._values.hashing import NoStableHash, stable_hash


def default_name(fn: Any) -> str:
    """Such as `ask`, `ask(model=#5d41402abc4b)` or `main.<locals>.<lambda>#7d793037a076`."""
    if isinstance(fn, partial):
        bound = [_mark(value) for value in fn.args]
        bound += [f"{name}={_mark(value)}" for name, value in sorted(fn.keywords.items())]
        return default_name(fn.func) + (f"({', '.join(bound)})" if bound else "")
    if isinstance(fn, FunctionType) and fn.__code__.co_name == "<lambda>":
        code = fn.__code__
        words = list(_words(code, code.co_freevars))
        names = {word for is_name, word in words if is_name}
        constants = [word for is_name, word in words if not is_name]
        return name_of(fn) + _mark([names, constants, fn.__defaults__, fn.__kwdefaults__])
    return name_of(fn)


def _mark(value: object) -> str:
    try:
        return "#" + stable_hash(value, _stand_in)[:12]
    except NoStableHash:
        return "#"


def _stand_in(value: object) -> object:
    """A function is known by its name. A client or a session says nothing about the job."""
    is_function = isinstance(value, partial | type) or inspect.isroutine(value)
    return default_name(value) if is_function else None


def _words(code: CodeType, outer: tuple[str, ...]) -> Iterator[tuple[bool, object]]:
    """Whether it is a name, and the name or constant, in the order of their use.

    `co_names` and `co_consts` would differ between Python versions.
    """
    for step in dis.get_instructions(code):
        if step.opcode in dis.hasname or (step.opname == "LOAD_DEREF" and step.argval in outer):
            yield True, step.argval
        elif step.opname == "LOAD_SMALL_INT":
            yield False, step.arg
        elif step.opcode in dis.hasconst and step.arg is not None:
            yield from _constants(code.co_consts[step.arg], outer)


def _constants(constant: object, outer: tuple[str, ...]) -> Iterator[tuple[bool, object]]:
    if isinstance(constant, CodeType):
        yield from _words(constant, outer)
    elif isinstance(constant, slice):
        yield from _constants((constant.start, constant.stop, constant.step), outer)
    elif isinstance(constant, tuple):
        for part in constant:
            yield from _constants(part, outer)
    elif constant is not None:  # the compiler adds Nones of its own
        yield False, constant
