"""Turns values into JSON data and back, so that what comes back is equal and of the same types.

Built-in types are spelt out here, and objects of the program's classes by `objects.py`. Only what
neither knows is pickled. An unpickler that allows no class at all can still be made to hang or to
take gigabytes by a few bytes, so a journal that is not trusted never reaches one.
"""

from __future__ import annotations

import math
import pickle
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from itertools import chain
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, Final, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

# jq and pandas refuse a whole file for one value that is nested deeper, or one wider integer.
_DEEPEST = 100
_WIDEST = 2**63
_SCALARS = frozenset({str, int, float, bool, type(None)})

# Which objects a place in a value allows. A set calls `__hash__` on its parts, and `Path` calls
# `__fspath__`, so an object in the wrong place would let the file choose a method to run.
INERT: Final = 0  # those with no method written in Python
AS_KEY: Final = 1  # also those whose `__hash__` and `__eq__` were generated
ANY: Final = 2


class Unlisted(Exception):
    """A value must be pickled. The message is the name of the class that makes it so."""

    def __init__(self, value: object) -> None:
        super().__init__(f"{type(value).__module__}.{type(value).__qualname__}")


class Unfit(Exception):
    """A stored class is missing or has changed. The message is its name, and what is wrong."""


def is_json(value: Any, depth: int = 0) -> bool:
    """Whether JSON gives `value` back exactly."""
    kind = type(value)
    if kind is str:
        return value.isascii() or _is_unicode(value)
    if kind is int:
        return bool(-_WIDEST <= value < _WIDEST)
    if kind is float:
        return math.isfinite(value)
    if kind is dict and depth < _DEEPEST:
        for key, part in value.items():
            if not (type(key) is str and is_json(key) and is_json(part, depth + 1)):
                return False
        return True
    if kind is list and depth < _DEEPEST:
        return _is_vector(value) or all(is_json(part, depth + 1) for part in value)
    return kind is bool or value is None


def _is_vector(parts: list[Any]) -> bool:
    """Whether it is a long list of finite floats, such as an embedding: a quick case."""
    return len(parts) > 8 and set(map(type, parts)) == {float} and math.isfinite(sum(parts))


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:  # half of a surrogate pair, as in an undecodable file name
        return False
    return True


class Form(NamedTuple):
    """How a value is taken apart and put together."""

    tag: str | int  # the name of a built-in type, or the number of a class in its line's list
    split: Callable[[Any], Iterable[Any]]
    build: Callable[..., Any]
    allows: tuple[int, int] = (INERT, INERT)  # in its even and its odd parts
    needs: int = INERT  # of its own place


def to_base64(data: bytes) -> str:
    return b64encode(data).decode()


def _collection(tag: str, kind: Callable[[Any], Any], allows: int) -> Form:
    return Form(tag, iter, lambda *parts: kind(parts), (allows, allows))


def _mapping(tag: str, kind: Callable[[Any], Any]) -> Form:
    return Form(
        tag,
        lambda value: chain.from_iterable(value.items()),
        lambda *parts: kind(dict(zip(parts[::2], parts[1::2], strict=True))),
        (AS_KEY, ANY),
    )


def _moment(tag: str, kind: type[datetime] | type[time]) -> Form:
    return Form(
        tag,
        lambda value: (value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold),
        lambda text, zone, fold: kind.fromisoformat(text).replace(tzinfo=zone, fold=fold),
    )


def _text(tag: str, kind: Callable[[str], Any]) -> Form:
    return Form(tag, lambda value: [str(value)], kind)


def _zone_key(zone: ZoneInfo) -> list[str]:
    if zone.key is None:  # it was read from a file
        raise Unlisted(zone)
    return [zone.key]


# Whatever its arguments, no `build` may run other code, or take much more memory than they do.
FORMS: dict[type, Form] = {
    int: Form("int", lambda value: [f"{value:x}"], lambda text: int(text, 16)),
    float: _text("float", float),
    complex: Form("complex", lambda value: (value.real, value.imag), complex),
    str: Form(
        "str",
        lambda value: [to_base64(value.encode("utf-8", "surrogatepass"))],
        lambda text: b64decode(text).decode("utf-8", "surrogatepass"),
    ),
    bytes: Form("bytes", lambda value: [to_base64(value)], lambda text: b64decode(text)),
    bytearray: Form(
        "bytearray", lambda value: [to_base64(value)], lambda text: bytearray(b64decode(text))
    ),
    list: _collection("list", list, ANY),
    tuple: _collection("tuple", tuple, ANY),
    set: _collection("set", set, AS_KEY),
    frozenset: _collection("frozenset", frozenset, AS_KEY),
    deque: Form(
        "deque",
        lambda value: (value.maxlen, *value),
        lambda most, *parts: deque(parts, most),
        (ANY, ANY),
    ),
    dict: _mapping("dict", dict),
    OrderedDict: _mapping("OrderedDict", OrderedDict),
    Counter: _mapping("Counter", Counter),
    date: _text("date", date.fromisoformat),
    time: _moment("time", time),
    datetime: _moment("datetime", datetime),
    timedelta: Form(
        "timedelta", lambda value: (value.days, value.seconds, value.microseconds), timedelta
    ),
    timezone: Form("timezone", lambda value: value.__getinitargs__(), timezone),
    ZoneInfo: Form("ZoneInfo", _zone_key, ZoneInfo),
    Decimal: _text("Decimal", Decimal),
    UUID: _text("UUID", UUID),
    type(Path()): _text("Path", Path),
    PurePosixPath: _text("PurePosixPath", PurePosixPath),
    PureWindowsPath: _text("PureWindowsPath", PureWindowsPath),
}
FORM_OF_TAG = {form.tag: form for form in FORMS.values()}


def to_typed(value: Any, form_of: Callable[[Any], Form], allows: int = ANY, depth: int = 0) -> Any:
    """JSON data in which every array is a tag and the parts of a value. Raises `Unlisted`.

    `form_of` gives the form of an object whose type is not built in.
    """
    kind = type(value)
    if kind in _SCALARS and is_json(value):
        return value
    if depth >= _DEEPEST:
        raise Unlisted(value)
    if kind is dict:
        typed = {}
        for key, part in value.items():
            if type(key) is not str or not (key.isascii() or _is_unicode(key)):
                break
            is_plain = part is None or (type(part) is str and part.isascii())
            typed[key] = part if is_plain else to_typed(part, form_of, allows, depth + 1)
        else:
            return typed
    elif kind is list and _is_vector(value):
        return ["list", *value]
    tag, split, _, inner, needs = FORMS.get(kind) or form_of(value)
    if needs > allows:
        raise Unlisted(value)
    parts = [tag]
    for part in split(value):
        parts.append(to_typed(part, form_of, min(allows, inner[~len(parts) & 1]), depth + 1))
    return parts


def from_typed(data: Any, classes: Sequence[Form], allows: int = ANY) -> Any:
    """The value, which is built in place of `data`. It raises anything for data that is wrong."""
    if type(data) is dict:
        for key, part in data.items():
            if type(part) not in _SCALARS:
                data[key] = from_typed(part, classes, allows)
        return data
    if type(data) is not list:
        return data
    tag, *parts = data
    _, _, build, inner, needs = classes[tag] if type(tag) is int else FORM_OF_TAG[tag]
    if needs > allows:
        raise ValueError("an object is in a place that does not allow it")
    for number, part in enumerate(parts):
        if type(part) not in _SCALARS:
            parts[number] = from_typed(part, classes, min(allows, inner[number & 1]))
    return build(*parts)


def to_pickle(value: object) -> str:
    return to_base64(pickle.dumps(value, protocol=5))


def from_pickle(text: str) -> Any:
    """Runs whatever code the pickle names."""
    return pickle.loads(b64decode(text))
