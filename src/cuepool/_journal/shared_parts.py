"""Notices items that share a dict or a list which the function edits.

An item is hashed as it is read. If calls edit a part that later items hold too, what those hash to
depends on how many calls came first, and a rerun does not recognise them all.
"""

from __future__ import annotations

from itertools import islice
from typing import Any, TypeAlias

from .._values.hashing import NoStableHash, item_hash

_ITEMS_SAMPLED = 16
_ITEMS_COMPARED = 1000
_PARTS_OF_AN_ITEM = 32

Snapshot: TypeAlias = list[tuple[object, str | None]]


class SharedParts:
    """Looks at the first few items that run, so that a long job pays nothing for it."""

    def __init__(self) -> None:
        self.samples_left = _ITEMS_SAMPLED
        self.edited: dict[int, object] = {}  # by id
        self._comparisons_left = _ITEMS_COMPARED

    def before_call(self, item: object) -> Snapshot:
        self.samples_left -= 1
        return [(part, _hash(part)) for part in _mutable_parts(item)]

    def after_call(self, snapshot: Snapshot) -> None:
        if self._comparisons_left:
            self.edited |= {id(part): part for part, hash in snapshot if _hash(part) != hash}

    def edited_part_of(self, item: object) -> object | None:
        """A part of a new item that an earlier item's call has edited. It finds one only once."""
        found = next((part for part in _mutable_parts(item) if id(part) in self.edited), None)
        self._comparisons_left = self._comparisons_left - 1 if found is None else 0
        if not self._comparisons_left:
            self.samples_left = 0
            self.edited.clear()
        return found


def _mutable_parts(item: object) -> list[object]:
    """The outermost ones."""
    parts: list[Any] = [item]
    for part in parts:
        members = part if isinstance(part, list | tuple | dict) else getattr(part, "__dict__", ())
        inner = filter(_has_parts, members.values() if isinstance(members, dict) else members)
        parts += islice(inner, _PARTS_OF_AN_ITEM - len(parts))
    return [part for part in parts if _has_parts(part) and not isinstance(part, tuple)]


def _has_parts(value: object) -> bool:
    return isinstance(value, list | tuple | dict | set) or type(value).__dictoffset__ != 0


def _hash(part: object) -> str | None:
    try:
        return item_hash(part)
    except (NoStableHash, RuntimeError):  # another thread may be changing it
        return None
