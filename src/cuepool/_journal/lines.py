"""The format: how a header and an item's line are spelt. There is no I/O here.

Every later release must read what this one writes. docs/journal-format.md describes it.
"""

from __future__ import annotations

import json
import re
from typing import Any, TypeAlias
from zlib import crc32

VERSION = 2

# Those that the index needs come first, so that it parses no values.
_FIELDS = (
    *("hash", "occurrence", "status", "key", "encoding", "class", "classes", "value", "context"),
    *("error", "http_status", "id", "item", "index", "time", "crc"),
)
Header: TypeAlias = dict[str, Any]
Head: TypeAlias = re.Match[bytes]
_HEAD = re.compile(
    rb'\{"hash":"(?P<hash>[0-9a-f]{32})","occurrence":(?P<occurrence>[1-9][0-9]{0,15}),'
    rb'"status":"(?:(?P<fulfilled>fulfilled)|rejected)"'
    rb'(?:,"key":"(?P<key>[0-9a-f]{32})")?(?P<pickled>,"encoding":"pickle")?'
)
_START_OF_HEADER = b'{"journal":"cuepool","version":'
_TAIL = b',"crc":"%08x"}'
_TAIL_SIZE = len(_TAIL % 0)

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_decode = json.JSONDecoder().raw_decode


def header(**fields: Any) -> Header:
    return {"journal": "cuepool", "version": VERSION, **fields}


def header_line(header: Header) -> bytes:
    return _spell(header) + b"\n"


def parse_header(line: bytes) -> Header | None:
    fields = _parse(line)
    version = fields.get("version")
    is_whole = type(version) is int and (version != 1 or type(fields.get("name")) is str)
    return fields if fields.get("journal") == "cuepool" and is_whole else None


def is_start_of_header(text: bytes) -> bool:
    """Whether this is what a crash may leave of a header: its start, and nothing else."""
    try:
        _decode(text.decode(errors="replace"))
    except (ValueError, RecursionError):
        return _START_OF_HEADER.startswith(text[: len(_START_OF_HEADER)])
    return False


def item_line(fields: dict[str, Any]) -> bytes:
    """`fields` are in the order of `_FIELDS`."""
    body = _spell(fields)[:-1]
    return body + _TAIL % crc32(body) + b"\n"


def parse_head(line: bytes) -> Head | None:
    """The first fields of an item's line, or None unless it is one and is intact."""
    return _checked(line) or _checked(_respelt(line))


def is_about(head: Head, hash: str, occurrence: int) -> bool:
    return head["hash"].decode() == hash and int(head["occurrence"]) == occurrence


def parse_fields(head: Head) -> dict[str, Any]:
    fields: dict[str, Any] = _decode(head.string.decode())[0]
    return fields


def _checked(line: bytes) -> Head | None:
    line = line.rstrip()
    return _HEAD.match(line) if line.endswith(_TAIL % crc32(line[:-_TAIL_SIZE])) else None


def _respelt(line: bytes) -> bytes:
    """A JSON tool may change a line's spaces, escapes and order of fields, and it is still good."""
    fields = _parse(line)
    try:
        return _spell({name: fields[name] for name in _FIELDS if name in fields})
    except RecursionError:
        return b""


def _spell(fields: dict[str, Any]) -> bytes:
    text = _encode(fields)
    if not text.isascii():
        # JSON allows these in a string, but editors and str.splitlines end a line at them.
        for separator in "\x85\u2028\u2029":
            text = text.replace(separator, f"\\u{ord(separator):04x}")
    return text.encode("utf-8", "backslashreplace")


def _parse(line: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(line.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}
