"""A timeline as Trace Event JSON: a process for each pool, and a thread for each slot."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .snapshot import LEVELS, PastAttempt, Snapshot, Track
from .summary import summarise
from .text import plain


def write_trace(snapshot: Snapshot, path: Path) -> None:
    events = [event for track in snapshot.tracks for event in _describe(track)]
    events += map(_slice, sorted(snapshot.attempts, key=lambda it: (it.began, it.ended)))
    notes = {"summary": summarise(snapshot), "dropped_attempts": snapshot.dropped}
    trace = {"traceEvents": events, "displayTimeUnit": "ms", "otherData": notes}
    path.write_text(json.dumps(trace, separators=(",", ":")), encoding="ascii")


def _describe(track: Track) -> Iterator[dict[str, Any]]:
    pid = track.number
    yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": track.name}}
    for slot in range(1, track.slots + 1):
        name = {"name": f"slot {slot}"}
        yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": _tid(pid, slot), "args": name}
    for level in LEVELS:
        shown = None
        for when, average in [*track.series.averages(level, track.end), (track.end, 0.0)]:
            if (value := round(average, 2)) != shown:
                shown, args = value, {"tasks": value}
                yield {"ph": "C", "name": level, "pid": pid, "ts": _micros(when), "args": args}


def _slice(attempt: PastAttempt) -> dict[str, Any]:
    id, key = plain(attempt.id), attempt.key and plain(attempt.key)
    name = id if key is None else key
    details = {
        "id": id,
        "key": key,
        "attempt": attempt.number,
        "outcome": attempt.outcome,
        "error": attempt.error and plain(attempt.error),
        "waited_ms": round(attempt.waited * 1000, 3),
    }
    return {
        "ph": "X",
        "name": name if attempt.outcome == "succeeded" else f"{attempt.outcome}: {name}",
        "cat": attempt.outcome,
        "pid": attempt.pool,
        "tid": _tid(attempt.pool, attempt.slot),
        # Whole numbers, so that rounding cannot make neighbours overlap.
        "ts": _micros(attempt.began),
        "dur": _micros(attempt.ended) - _micros(attempt.began),
        "args": {name: value for name, value in details.items() if value is not None},
    }


def _tid(pool: int, slot: int) -> int:
    """Viewers expect thread ids that differ across processes, and from the process ids."""
    return slot * 10 + pool


def _micros(seconds: float) -> int:
    return round(seconds * 1e6)
