"""Hashes of a value that are the same in every process and Python version.

`stable_hash` names keys, in journals and in shared stores, and named items in version 1 of the
journal. It must never change, nor learn a new type. `item_hash` differs from it only where that
gave two items one hash, or one item two. docs/journal-format.md describes both.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import lru_cache, partial
from hashlib import sha256
from typing import Any, NoReturn, TypeAlias

from .attributes import attributes_of, base_names

Substitute: TypeAlias = Callable[[Any], object]
Hash: TypeAlias = Callable[..., str]  # `stable_hash` or `item_hash`
_Split: TypeAlias = Callable[[Any], tuple[Any, ...]]
_Splitter: TypeAlias = Callable[[type], _Split | None]


class NoStableHash(Exception):
    """Its message describes the part of a value that cannot be hashed, by type alone."""


def _refuse(value: object) -> NoReturn:
    raise NoStableHash(f"a value of type {type(value).__qualname__}")


def stable_hash(value: object, substitute: Substitute = _refuse) -> str:
    """32 hex digits. `substitute` gives what to hash in place of a part of an unknown type."""
    return _hash(value, (_splitter, substitute))


def item_hash(value: object, substitute: Substitute = _refuse) -> str:
    """Like `stable_hash`, but it counts all of an object's attributes, and not only its fields.

    It is also the same for a time or a URL under every version of pandas and pydantic.
    """
    return _hash(value, (_item_splitter, substitute))


def holds_more_than_fields(value: object) -> bool:
    """Whether a part of it has attributes that tell items apart, and that `stable_hash` omits."""
    found = False

    def splitter(kind: type) -> _Split | None:
        split = _splitter(kind)
        if split not in _WITH_FIELDS or (split is _dataclass and not _takes_more(kind)):
            return split

        def split_and_look(part: Any) -> tuple[Any, ...]:
            nonlocal found
            parts = split(part)
            found = found or bool(_beyond(parts[2], part))
            return parts

        return split_and_look

    _hash(value, (splitter, _class))
    return found


def combined_hash(*parts: object) -> str:
    """A hash of several values together, which no single value has."""
    return _digest("".join([_text(part, (_splitter, _refuse)) for part in parts]))


def _hash(value: object, rules: tuple[_Splitter, Substitute]) -> str:
    try:
        text = _text(value, rules)
    except RecursionError:
        raise NoStableHash("a value that contains itself or is nested too deeply") from None
    return _digest(text)


def _digest(text: str) -> str:
    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def _text(value: Any, rules: tuple[_Splitter, Substitute]) -> str:
    """No value's text is the start of another's, so the parts of a container need no separator."""
    kind: type = type(value)
    if kind is str:
        return f"s{len(value)}:{value}"
    if kind is int:
        return f"i{value:x};"
    if kind is dict:
        pairs = [_text(key, rules) + _text(part, rules) for key, part in value.items()]
        pairs.sort()
        return f"{{{''.join(pairs)}}}"
    if kind is list:
        return f"[{''.join([_text(part, rules) for part in value])}]"
    if kind is tuple:
        return f"({''.join([_text(part, rules) for part in value])})"
    if kind is float:
        return f"d{value.hex()};"
    if kind is bool:
        return "t" if value else "f"
    if value is None:
        return "n"
    if kind is bytes:
        return f"b{sha256(value).hexdigest()}"
    if kind is set or kind is frozenset:
        return f"<{''.join(sorted([_text(part, rules) for part in value]))}>"
    splitter, substitute = rules
    parts_of = splitter(kind)
    if parts_of is None:
        return "?" + _text(substitute(value), rules)
    return "@" + _text(parts_of(value), rules)


def _class(value: object) -> str:
    # Without the module, which is __main__ in one process and has a name in the next.
    return type(value).__qualname__


def _mapping(value: Any) -> tuple[Any, ...]:
    return "mapping", dict(value)


def _moment(tag: str, value: Any) -> tuple[Any, ...]:
    return tag, value.isoformat(), getattr(value.tzinfo, "key", None), value.fold


def _timedelta(value: Any) -> tuple[Any, ...]:
    nanoseconds = value.microseconds * 1000 + getattr(value, "nanoseconds", 0)
    return "timedelta", value.days, value.seconds, nanoseconds


def _named_tuple(value: Any) -> tuple[Any, ...]:
    return "object", _class(value), dict(zip(value._fields, value, strict=True))


def _dataclass(value: Any) -> tuple[Any, ...]:
    names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
    return "object", _class(value), {name: getattr(value, name) for name in names}


def _model(value: Any) -> tuple[Any, ...]:
    # Its __dict__ also holds cached properties, which come and go.
    declared = getattr(type(value), "model_fields", None)
    fields = {k: part for k, part in vars(value).items() if declared is None or k in declared}
    return "object", _class(value), fields | (getattr(value, "model_extra", None) or {})


def _numpy_scalar(value: Any) -> tuple[Any, ...]:
    plain = value.item()  # a long double has no Python type, and gives itself
    return "numpy", value.dtype.str[1:], str(value) if type(plain) is type(value) else plain


# By package and class, so that nothing is imported. A subclass of a container could hold more
# than its items, so these match exactly.
_EXACT: dict[str, _Split] = {
    "builtins.bytearray": lambda value: ("bytearray", bytes(value)),
    "builtins.complex": lambda value: ("complex", value.real, value.imag),
    "builtins.mappingproxy": _mapping,
    "collections.Counter": _mapping,
    "collections.OrderedDict": _mapping,
    "collections.defaultdict": _mapping,
}

_WITH_SUBCLASSES: dict[str, _Split] = {
    "datetime.date": lambda value: ("date", value.isoformat()),
    "datetime.datetime": lambda value: _moment("datetime", value),
    "datetime.time": lambda value: _moment("time", value),
    "datetime.timedelta": _timedelta,
    "decimal.Decimal": lambda value: ("decimal", *value.as_tuple()),
    "enum.Enum": lambda value: ("enum", _class(value), value.name),
    "enum.Flag": lambda value: ("enum", _class(value), value.value),
    "numpy.generic": _numpy_scalar,
    "pandas.NAType": lambda value: ("NA",),
    "pandas.NaTType": lambda value: ("NaT",),
    "pathlib.PurePath": lambda value: ("path", value.as_posix()),
    "pydantic.BaseModel": _model,
    "pydantic.AnyUrl": lambda value: ("url", str(value)),
    "sqlite3.Row": lambda value: ("row", value.keys(), list(value)),
    "uuid.UUID": lambda value: ("uuid", value.hex),
}


@lru_cache(256)
def _splitter(kind: type) -> _Split | None:
    """The function that splits a value of this type into a tag and simpler values."""
    names = base_names(kind)
    if names[0] in _EXACT:
        return _EXACT[names[0]]
    for name in names:
        if name in _WITH_SUBCLASSES:
            return _WITH_SUBCLASSES[name]
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return _named_tuple
    return _dataclass if dataclasses.is_dataclass(kind) else None


# Where `item_hash` differs

_WITH_FIELDS = (_dataclass, _model, _named_tuple)
_NANOSECONDS_IN = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9}
_NANOSECONDS_IN |= {"h": 3600 * 10**9, "D": 86_400 * 10**9, "W": 7 * 86_400 * 10**9}


@lru_cache(256)
def _item_splitter(kind: type) -> _Split | None:
    names, split = base_names(kind), _splitter(kind)
    if split in _WITH_FIELDS:
        return partial(_with_other_attributes, split, _takes_more(kind))
    if "pandas.Timestamp" in names:
        return _timestamp
    if names[0] in ("numpy.datetime64", "numpy.timedelta64"):
        return _numpy_time
    if names[0] in ("pydantic_core.Url", "pydantic_core.MultiHostUrl") or (
        "pydantic._BaseMultiHostUrl" in names
    ):
        return _WITH_SUBCLASSES["pydantic.AnyUrl"]
    return split


def _with_other_attributes(split: _Split, are_given: bool, value: Any) -> tuple[Any, ...]:
    parts = split(value)
    others = _beyond(parts[2], value)
    if not others:
        return parts
    # What an object has made for itself may be a lock or a client, which says nothing about it.
    return *parts, others if are_given else item_hash(others, _class)


def _beyond(fields: dict[str, Any], value: Any) -> dict[str, Any]:
    attributes = attributes_of(value) | (getattr(value, "__pydantic_private__", None) or {})
    return {name: part for name, part in attributes.items() if name not in fields}


def _takes_more(kind: Any) -> bool:
    """Whether its constructor may take more than its fields, as with an `InitVar`."""
    if not dataclasses.is_dataclass(kind):
        return issubclass(kind, tuple)
    code = getattr(getattr(kind, "__init__"), "__code__", None)  # noqa: B009
    if code is None or code.co_filename != "<string>":  # it is written by hand
        return True
    arguments = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    return not {field.name for field in dataclasses.fields(kind)}.issuperset(arguments)


def _timestamp(value: Any) -> tuple[Any, ...]:
    """pandas 2 has pytz's zones and pandas 3 `ZoneInfo`. The offset says all that `fold` does."""
    zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
    fold = value.fold if value.tzinfo is None else 0
    return "datetime", value.isoformat(), zone, fold


def _numpy_time(value: Any) -> tuple[Any, ...]:
    """In nanoseconds, which pandas 2 gives where pandas 3 gives microseconds or seconds."""
    kind, _, unit = value.dtype.str[1:].removesuffix("]").partition("[")
    if kind == "M8" and unit in ("Y", "M"):
        value, unit = value.astype("M8[D]"), "D"
    if unit not in _NANOSECONDS_IN:
        return _numpy_scalar(value)
    count = None if value.item() is None else int(value.astype("i8")) * _NANOSECONDS_IN[unit]
    return "numpy", f"{kind}[ns]", count
