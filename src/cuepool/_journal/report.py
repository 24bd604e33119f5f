"""What `python -m cuepool` says about a journal. It loads no result, so it needs no classes."""

from __future__ import annotations

import json
import logging
import os
import re
import time
from bisect import insort
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from . import lines
from .contents import opened
from .lines import Head
from .plain import plain_value

logger = logging.getLogger("cuepool")

_MOST_KINDS = 20
_MOST_EXAMPLES = 5
_LONGEST_TEXT = 60
_PLACE_AND_TIME = re.compile(rb',"index":(\d{1,18}),"time":(\d{1,11}),"crc":"\w{8}"\}$')
_UNITS = [("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1)]


def summary(path: str) -> Iterator[str]:
    """Lines of text, which may still hold control characters from the file."""
    counts: Counter[str] = Counter()
    examples: dict[str, list[tuple[int, str]]] = {}
    last = None
    with opened(path) as (reader, contents):
        for last in contents.latest_heads(reader):
            if last["fulfilled"] is None:
                fields = _fields_of(last)
                kind = _kind_of_failure(fields)
                counts[kind] += 1
                first = examples.setdefault(kind, [])
                insort(first, (_place_of(last), _label_of(last, fields)))
                del first[_MOST_EXAMPLES:]
    yield f"{path}: {contents.index.fulfilled:,} done, {counts.total():,} failed"
    if last is not None:
        found = _PLACE_AND_TIME.search(last.string[-80:])  # version 1 has no times
        yield f"last outcome: {_when(int(found[2]) if found else os.path.getmtime(path))}"
    shown = counts.most_common(_MOST_KINDS)
    width = max((len(kind) for kind, _ in shown), default=0)
    for kind, count in shown:
        labels = [label for _, label in examples[kind]] + ["..."] * (count > _MOST_EXAMPLES)
        yield f"{count:>9,}  {kind:<{width}}  {', '.join(labels)}"
    if others := counts.total() - sum(count for _, count in shown):
        yield f"{others:>9,}  of other kinds"


def results(path: str) -> Iterator[str]:
    """A line of JSON in ASCII for each item, in the order of the input."""
    unshown = 0
    with opened(path) as (reader, contents):
        offsets = contents.index.offsets()
        offsets.sort(key=lambda offset: _place_of(reader.head_at(offset)))
        for head in filter(None, map(reader.head_at, offsets)):
            fields = _fields_of(head)
            row = {
                "index": fields.get("index"),
                "id": fields.get("id"),
                "status": "fulfilled" if head["fulfilled"] else "rejected",
                "value": None,
                "error": fields.get("error"),
                "http_status": fields.get("http_status"),
            }
            line = None
            if head["fulfilled"] and not head["pickled"]:
                with suppress(Exception):
                    line = json.dumps(row | {"value": plain_value(fields)})
            unshown += line is None and head["fulfilled"] is not None
            yield line or json.dumps(row)
    if unshown:
        logger.warning(
            "%s of the values are null, since they are pickled, are damaged or need numpy. "
            "Journal.read(path, trust=True) loads pickles",
            f"{unshown:,}",
        )


def _fields_of(head: Head) -> dict[str, Any]:
    try:
        return lines.parse_fields(head)
    except (ValueError, RecursionError):
        return {}


def _place_of(head: Head | None) -> int:
    found = head and _PLACE_AND_TIME.search(head.string[-80:])
    return int(found[1]) if found else -1


def _kind_of_failure(fields: dict[str, Any]) -> str:
    error, status = _short(str(fields.get("error"))), fields.get("http_status")
    return error if status is None else f"{error} {_short(str(status))}"


def _label_of(head: Head, fields: dict[str, Any]) -> str:
    if "id" in fields:
        return f"id {_short(json.dumps(fields['id'], ensure_ascii=False))}"
    place = _place_of(head)
    return f"item {place}" if place >= 0 else f"hash {head['hash'][:8].decode()}"


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."


def _when(moment: float) -> str:
    text, age = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(moment)), time.time() - moment
    for unit, seconds in _UNITS:
        if (count := int(age // seconds)) > 0:
            return f"{text}, {count:,} {unit}{'s' * (count > 1)} ago"
    return f"{text}, just now"
