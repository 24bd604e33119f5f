"""A stored result as plain JSON data, for readers that have none of the job's classes."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from datetime import date, time, timedelta, timezone
from typing import Any

from .codec import Form, from_typed, is_json, to_base64
from .objects import to_array

# The only object that may be a part of a built-in value is the time zone of a `datetime`.
_OFFSET = Form(0, iter, lambda seconds: timezone(timedelta(seconds=seconds)))


def plain_value(fields: dict[str, Any]) -> Any:
    """From the fields of a line that is not pickled. It raises anything if they make no sense."""
    if "encoding" not in fields:
        return fields["value"]
    return _plain(fields["value"], [description[0] for description in fields.get("classes", ())])


def _plain(data: Any, kinds: Sequence[str]) -> Any:
    if type(data) is dict:
        return {key: _plain(part, kinds) for key, part in data.items()}
    if type(data) is not list:
        return data
    tag, *parts = data
    match kinds[tag] if type(tag) is int else tag:
        case "list" | "tuple" | "set" | "frozenset":
            return [_plain(part, kinds) for part in parts]
        case "deque":
            return [_plain(part, kinds) for part in parts[1:]]
        case "dict" | "OrderedDict" | "Counter":
            parts = [_plain(part, kinds) for part in parts]
            keys = [key if type(key) is str else json.dumps(key) for key in parts[::2]]
            return dict(zip(keys, parts[1::2], strict=True))
        case "dataclass" | "namedtuple" | "enum" | "url" | "offset":
            return _plain(parts[0], kinds)
        case "pydantic":
            fields, extra = (_plain(part, kinds) for part in [*parts, None][:2])
            return {k: part for k, part in (fields | (extra or {})).items() if k[:1] != "_"}
        case "numpy":
            return _plain_built_in(to_array(*(from_typed(part, ()) for part in parts)))
    return _plain_built_in(from_typed(data, [_OFFSET] * len(kinds)))


def _plain_built_in(value: Any) -> Any:
    if hasattr(value, "dtype"):
        if value.dtype.kind in "mM":
            value = value.astype(str)
        value = value.tolist() if value.size else []  # an empty array may have any shape
    if is_json(value):
        return value
    if isinstance(value, list | tuple):
        return [_plain_built_in(part) for part in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, bytes | bytearray):
        return to_base64(bytes(value))
    if isinstance(value, timedelta):
        return value.total_seconds()
    return value.isoformat() if isinstance(value, date | time) else str(value)
