"""Where each item's latest line is, and how often each value has come up in this run."""

from __future__ import annotations

from collections.abc import Iterator

from .lines import Head

_OFFSET_BITS = 48
_OFFSET_MASK = (1 << _OFFSET_BITS) - 1
# A run that claims more than these and an eighth of the index costs as much as a new index does.
_FEW_CLAIMS = 128


class Index:
    """Holds integers only, about 130 bytes for each item.

    An item's entry is negative until the run claims it. That of a value's first occurrence then
    becomes the count of its occurrences, so that counting needs no second table.
    """

    def __init__(self, orders_all_keys: bool = False) -> None:
        # Growing or freeing one dict of a million entries would stall the loop.
        self._items: list[dict[int, int]] = [{} for _ in range(256)]
        # For each key with a failure, where its newest successful item first appears.
        self._newest: list[dict[int, int]] = [{} for _ in range(256)]
        self._orders_all_keys = orders_all_keys
        # Each claimed slot and what it held, or None once there are too many to undo.
        self._claims: list[tuple[int, int]] | None = []
        self._line_count = 0
        self.fulfilled = 0

    def add(self, head: Head, offset: int) -> None:
        """Take in a stored line. They must come in the file's order."""
        hash, occurrence, fulfilled, key, _ = head.groups()
        slot = _slot(hash, int(occurrence))
        table = self._items[slot & 255]
        first = offset
        if slot in table:
            _, first, was_fulfilled = _unpack(table[slot])
            self.fulfilled -= was_fulfilled
        table[slot] = _pack(offset, first, fulfilled is not None)
        self.fulfilled += fulfilled is not None
        self._line_count += 1
        if key is not None:
            number = _key_number(key)
            newest = self._newest[number & 255]
            if fulfilled is None:
                newest.setdefault(number, 0)
            elif newest.get(number, 0 if self._orders_all_keys else first) < first:
                newest[number] = first
        elif fulfilled is None:  # perhaps it was `key=` that failed, so any key may be this item's
            self._orders_all_keys = True

    def offsets(self) -> list[int]:
        """Those of every item's latest line, in order. It is for an index with no claims."""
        return sorted(_unpack(entry)[0] for table in self._items for entry in table.values())

    def peek(self, hash: str, occurrence: int) -> int:
        """The offset of the latest line of an item that is not yet claimed, or else 0."""
        slot = _slot(hash, occurrence)
        entry = self._items[slot & 255].get(slot, 0)
        return _unpack(entry)[0] if entry < 0 else 0

    def knows(self, hash: str) -> bool:
        """Whether an item with this hash has a line, or has come up in this run."""
        slot = _slot(hash, 1)
        return slot in self._items[slot & 255]

    def claim(self, hash: str) -> tuple[int, int, int]:
        """Count an occurrence. Gives its number and the offsets of its latest and first lines.

        Those are 0, where the header is, for an item that has no line.
        """
        slot = _slot(hash, 1)
        table = self._items[slot & 255]
        entry = table.get(slot, 0)
        table[slot] = occurrence = entry + 1 if entry > 0 else 1
        if occurrence > 1:
            slot = _slot(hash, occurrence)
            entry = table.pop(slot, 0)
        if self._claims is not None:
            self._claims.append((slot, entry))
            if len(self._claims) > _FEW_CLAIMS + self._line_count // 8:
                self._claims = None
        latest, first, _ = _unpack(entry) if entry else (0, 0, False)
        return occurrence, latest, first

    def undo_claims(self) -> bool:
        """Make it fit for another run. False if there were too many claims for that."""
        if self._claims is None:
            return False
        for slot, entry in self._claims:
            if entry:
                self._items[slot & 255][slot] = entry
            else:
                self._items[slot & 255].pop(slot, None)
        self._claims = []
        return True

    def has_later_success(self, key: str, first: int) -> bool:
        """Whether an item of `key` succeeded that first ran after the one whose first line this is.

        First lines are compared, since mending an older failure does not overtake a newer one.
        """
        number = _key_number(key)
        return self._newest[number & 255].get(number, 0) > first

    def clear(self) -> Iterator[None]:
        """Free the memory, in short steps."""
        for table in filter(None, self._items + self._newest):
            table.clear()
            yield


def _slot(hash: bytes | str, occurrence: int) -> int:
    number = int(hash, 16)
    return number if occurrence == 1 else number | occurrence << 128


def _key_number(key: bytes | str) -> int:
    return int(key[:15], 16)  # 60 bits make the smallest int, and a clash only refuses an item


def _pack(latest: int, first: int, fulfilled: bool) -> int:
    # Most items have one line, and so the high bits take no memory.
    return ~(((latest - first) << _OFFSET_BITS | latest) << 1 | fulfilled)


def _unpack(entry: int) -> tuple[int, int, bool]:
    bits = ~entry
    latest = bits >> 1 & _OFFSET_MASK
    return latest, latest - (bits >> _OFFSET_BITS + 1), bits & 1 == 1
