"""One call's use of a journal: all that the feed sees of it.

The feed opens it, looks up each item that it reads, reports each final outcome before anyone else
hears of it, and closes it. Nothing here knows of a loop: what takes long is an iterator of short
steps, between which the feed lets the loop turn.
"""

from __future__ import annotations

import copy
import logging
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from .._values.context import RecordContext
from .._values.errors import PoolError, PoolValidationError
from .._values.hashing import (
    Hash,
    NoStableHash,
    combined_hash,
    holds_more_than_fields,
    item_hash,
    stable_hash,
)
from . import codec, lines
from .contents import Contents, keep, take_kept
from .contexts import Fields
from .failures import signature
from .file import Writer
from .identity import JobIdentity
from .journal import Journal
from .lines import Header
from .reader import JournalReader
from .results import ResultLoader, ResultWriter
from .shared_parts import SharedParts, Snapshot

logger = logging.getLogger("cuepool")

_ITEMS_TO_MATCH = 100
# A replay that is over by then is reported with its exact count.
_SECONDS_BEFORE_NOTICE = 2.0


class Entry:
    """One item of this run: how it is known, and how it ended before."""

    __slots__ = (
        *("failed_before", "fields", "first", "hash", "id", "index", "is_redone"),
        *("item_hash", "key", "occurrence", "snapshot", "stored"),
    )

    def __init__(
        self, hash: str, occurrence: int, first: int, index: int, fields: Fields | None
    ) -> None:
        self.hash = hash
        self.occurrence = occurrence
        self.first = first  # the offset of its first line, or 0
        self.index = index
        self.fields = fields
        self.id: object = None
        self.item_hash: str | None = None  # with `id=`, that of the item itself
        self.key: str | None = None
        self.is_redone = False
        self.snapshot: Snapshot | None = None
        # The value to replay, in a tuple since it may be None.
        self.stored: tuple[Any] | None = None
        # The name of the error, and its HTTP status.
        self.failed_before: tuple[str, int | None] | None = None


class JournalRun:
    """Every method raises `PoolError` for what must stop the call."""

    _reader: JournalReader  # from `open` on

    def __init__(self, journal: Journal, fn: Callable[..., Any]) -> None:
        self._journal = journal
        self._redo = journal.redo if callable(journal.redo) else None
        self._identity = JobIdentity(journal, fn)
        self._writer = Writer(journal.path)
        self._contents = Contents(orders_all_keys=self._redo is not None)
        self._shared_parts = SharedParts()
        self._is_open = False
        self._has_run_items = False
        self._results = ResultWriter(journal.path, journal.trust)
        self._loader = ResultLoader(journal.path, journal.trust, journal.redo == "unloadable")
        self._has_warned_of_ambiguity = False
        self.replayed = 0
        self._changed = 0  # replayed items that are no longer what they were
        self._notice_due: float | None = None
        # How many items were read, for as long as the journal has results and knew none of them.
        self._unmatched: int | None = None

    def open(self) -> Iterator[None]:
        """Lock and index the file. It is not written until all of it has been accepted."""
        journal = self._journal
        self._reader = JournalReader(journal.path, self._writer.lock())
        self._contents = contents = take_kept(journal.path, self._stamp()) or self._contents
        yield from contents.read(self._reader)
        is_new = not contents.version
        header = self._identity.open(contents)
        if header is None or header.get("change") != "restart":
            latest_heads = contents.latest_heads(self._reader)
            yield from self._loader.check(contents.class_samples, latest_heads)
        self._writer.resume_at(contents.end, is_new=is_new)
        self._writer.append(b"" if contents.ends_with_newline else b"\n")
        if header is not None:
            self._writer.append(lines.header_line(header))
            contents.add_header(header)
        self._is_open = True
        if contents.index.fulfilled and not contents.has_warned_of_no_match:
            self._unmatched = 0

    def preview(self, items: Iterable[Any]) -> Iterator[None]:
        """Warn before any work if none of these, which are all the items to come, is known."""
        id, index, count = self._journal.id, self._contents.index, 0
        if self._unmatched is None:
            return
        with suppress(Exception):  # `look_up` meets the same error, and gives it to its item
            for item in items:
                if index.peek(self._identify(item if id is None else id(item), None)[0], 1):
                    self._unmatched = None
                    return
                count += 1
                yield
            if count:
                self._warn_of_no_match(f"the {count:,} items of this input")

    def finish(self, *, is_abandoned: bool) -> None:
        """No call is left. Say what was replayed, and store what the calls were seen to change."""
        if self._notice_due is not None:
            self._report_replay()
        if self._changed:
            logger.warning(
                "journal %s: %s of the replayed items changed since their results were stored, "
                "though their ids did not. To run such items again, put what changed in id=",
                self._journal.path,
                f"{self._changed:,}",
            )
        if self._unmatched:
            self._warn_of_no_match(f"the first items of this input ({self._unmatched} so far)")
        if self._has_run_items:
            self._append_header(self._identity.run_ended(is_abandoned=is_abandoned))

    def close(self) -> Iterator[None]:
        """Free the file at once. The steps free the index, and wait for the last sync."""
        stamp = self._stamp() if self._is_open else None
        is_kept = stamp is not None and keep(self._journal.path, stamp, self._contents)
        self._writer.close()
        return chain(() if is_kept else self._contents.index.clear(), self._writer.wait())

    def look_up(
        self, identity: object, context: RecordContext | None, item: object, index: int
    ) -> Entry:
        """Call it once for each item, in input order. `identity` is the item or its `id`.

        `context` is that of a record whose function takes it. A replay restores its fields.
        """
        hash, fields = self._identify(identity, context)
        occurrence, latest, first = self._contents.index.claim(hash)
        entry = Entry(hash, occurrence, first, index, fields)
        if self._journal.id is not None:
            entry.id, entry.item_hash = _readable(identity), _loose_hash(item)
        elif self._shared_parts.edited:
            self._check_shared_parts(item)
        if latest:
            self._unmatched = None
            self._recall(entry, latest, item)
        elif self._unmatched is not None:
            self._unmatched += 1
            if self._unmatched == _ITEMS_TO_MATCH:
                self._warn_of_no_match(f"the first items of this input ({_ITEMS_TO_MATCH} so far)")
        if entry.stored is None:
            self._has_run_items = True
            if self._shared_parts.samples_left and self._journal.id is None:
                entry.snapshot = self._shared_parts.before_call(item)
        return entry

    def call_ended(self, entry: Entry, *, is_abandoned: bool) -> None:
        """Call it before `succeeded` or `failed`."""
        if entry.snapshot:
            self._shared_parts.after_call(entry.snapshot)
        if self._notice_due is not None and time.monotonic() > self._notice_due:
            self._report_replay(f" so far, of {self._contents.index.fulfilled:,}")
        if header := self._identity.call_ended(is_abandoned=is_abandoned):
            self._append_header(header)

    def set_key(self, entry: Entry, key: object) -> None:
        try:
            entry.key = stable_hash(key)
        except NoStableHash as error:
            if not self._journal.reorder:
                raise PoolValidationError(
                    f"a journal keeps each key's order, and cannot recognise {error} in a key: "
                    "let key= return a string or a number, or pass Journal(path, reorder=True)"
                ) from None

    def order_error(self, entry: Entry) -> PoolError | None:
        """What the item fails with instead of running, if its key runs one at a time."""
        if self._journal.reorder or not entry.first or entry.key is None:
            return None
        if entry.failed_before is None and not entry.is_redone:
            return None
        if not self._contents.index.has_later_success(entry.key, entry.first):
            return None
        past = "is one that redo= chose"
        if entry.failed_before is not None:
            past = f"failed with {entry.failed_before[0]} in an earlier run"
        return PoolError(
            f"this item {past}, and a later item "
            "of its key has succeeded, which running it now could undo. To run it all the same, "
            "pass journal=Journal(path, reorder=True)"
        )

    def succeeded(self, entry: Entry, value: object) -> None:
        stored = {"value": value}
        try:
            if entry.fields is not None and (changes := entry.fields.changes()):
                stored["context"] = changes
            self._append(entry, "fulfilled", self._results.fields(stored))
        except PoolError:
            raise
        except Exception as error:  # another thread is changing it, say
            raise PoolError(
                f"journal {self._journal.path} cannot store a result, since reading it raised "
                f"{type(error).__name__}: return plain data that nothing else changes"
            ) from error

    def failed(self, entry: Entry, error: BaseException) -> None:
        name, status = signature(error)
        self._append(entry, "rejected", {"error": name, "http_status": status})

    def _identify(
        self, identity: object, context: RecordContext | None
    ) -> tuple[str, Fields | None]:
        if self._contents.version_1_end and (old := self._as_in_version_1(identity, context)):
            return old
        return self._hashed(identity, context, item_hash)

    def _as_in_version_1(
        self, identity: object, context: RecordContext | None
    ) -> tuple[str, Fields | None] | None:
        """The hash that the item had in version 1, if its lines are there and surely its own."""
        index = self._contents.index
        try:
            old, fields = self._hashed(identity, context, stable_hash)
        except PoolValidationError:
            return None
        if not index.knows(old):
            return None
        if not holds_more_than_fields((identity, fields and fields.values)):
            return old, fields
        with suppress(PoolValidationError):
            if index.knows(self._hashed(identity, context, item_hash)[0]):
                return None
        if index.peek(old, 1) and not index.peek(old, 2):
            return old, fields
        if not self._has_warned_of_ambiguity:
            self._has_warned_of_ambiguity = True
            logger.warning(
                "journal %s: cuepool 0.2 could not tell some items apart, as they differ only in "
                "attributes that are not fields. They run again, so that each gets its own result",
                self._journal.path,
            )
        return None

    def _hashed(
        self, identity: object, context: RecordContext | None, hash_of: Hash
    ) -> tuple[str, Fields | None]:
        has_id = self._journal.id is not None
        where = "what id= returns" if has_id else "an item"
        try:
            hash = hash_of(identity)
            if context is None:
                return hash, None
            where = "a field of ctx"
            fields = Fields(context, hash_of, strict=not has_id)
            # A function that only starts to take ctx has the same items as before.
            return combined_hash(hash, fields.given) if any(fields.given) else hash, fields
        except NoStableHash as error:
            raise PoolValidationError(
                f"a journal knows items by their content, and cannot recognise {error} in {where}. "
                "Give each item a string or a number, as in Journal(path, id=lambda item: item.url)"
            ) from None

    def _recall(self, entry: Entry, offset: int, item: object) -> None:
        head = self._reader.head_at(offset)
        if head is None or not lines.is_about(head, entry.hash, entry.occurrence):
            raise PoolError(
                f"journal {self._journal.path} was changed while the job ran: run the job again"
            )
        line = self._loader.load(head)
        if line is None:
            return
        if head["fulfilled"] is None:
            entry.failed_before = (str(line.get("error")), line.get("http_status"))
        elif self._redo is not None and self._redo(item, line["value"]):
            entry.is_redone = True
        elif entry.fields is None or entry.fields.restore(line.get("context", ())):
            entry.stored = (line["value"],)
            if not self.replayed:
                self._notice_due = time.monotonic() + _SECONDS_BEFORE_NOTICE
            self.replayed += 1
            if entry.item_hash is not None:
                self._changed += line.get("item", entry.item_hash) != entry.item_hash

    def _append(self, entry: Entry, status: str, outcome: dict[str, Any]) -> None:
        line = {"hash": entry.hash, "occurrence": entry.occurrence, "status": status}
        if entry.key is not None:
            line["key"] = entry.key
        line |= outcome
        if self._journal.id is not None:
            line["id"] = entry.id
            if entry.item_hash is not None:
                line["item"] = entry.item_hash
        line["index"], line["time"] = entry.index, int(time.time())
        self._writer.append(lines.item_line(line))

    def _append_header(self, header: Header | None) -> None:
        if header is not None:
            self._writer.append(lines.header_line(header))

    def _stamp(self) -> Hashable:
        """What must be the same for an earlier call's view of the file to hold for this one."""
        file = self._writer.stamp()
        return file and (file, self._redo is None)

    def _report_replay(self, so_far: str = "") -> None:
        self._notice_due = None
        count = f"{self.replayed:,} stored result{'s' * (self.replayed != 1)}"
        logger.warning("journal %s: replayed %s%s", self._journal.path, count, so_far)

    def _check_shared_parts(self, item: object) -> None:
        if (part := self._shared_parts.edited_part_of(item)) is not None:
            logger.warning(
                "journal %s: the items share a %s that changed during a call. An item is known by "
                "its content, so a rerun will repeat some of them. Edit a copy of it, or name what "
                "stays the same with Journal(path, id=...)",
                self._journal.path,
                type(part).__name__,
            )

    def _warn_of_no_match(self, items: str) -> None:
        logger.warning(
            "journal %s has results, but none for %s, so "
            "they run. If these are the same items, something in them differs, such as a row "
            "number or a time: name what stays the same with Journal(path, id=...)",
            self._journal.path,
            items,
        )
        self._unmatched = None
        self._contents.has_warned_of_no_match = True


def _loose_hash(item: object) -> str | None:
    """That of what can be hashed in an item, which with `id=` may be anything."""
    try:
        return item_hash(item, lambda unknown: None)[:16]
    except Exception:
        return None


def _readable(id: Any) -> object:
    """An id as JSON data. It is for readers of the file: items are matched by hash."""
    if isinstance(id, tuple | list):
        return [_readable(part) for part in id]
    if hasattr(id, "dtype"):  # a numpy scalar
        id = id.item()
    return copy.deepcopy(id) if codec.is_json(id) else str(id)
