"""A timeline in words."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from .outcome import RETRIED, UNFINISHED
from .snapshot import Snapshot, Track
from .tallies import Durations
from .text import counted, duration, plain, shortened

_WORTH_ADVICE = 0.3
_LONGEST_KEY = 40


def summarise(snapshot: Snapshot) -> str:
    sections = []
    for track in snapshot.tracks:
        heading = [track.heading] if len(snapshot.tracks) > 1 else []
        lines = [*heading, headline(snapshot, track), *_figures(track), *_diagnosis(track)]
        sections.append("\n".join(lines))
    if snapshot.dropped:
        sections.append(
            f"Detail was dropped for the first {counted(snapshot.dropped, 'attempt')}.\n"
            "The figures still include them. Raise max_attempts= to keep more in a trace."
        )
    return "\n\n".join(sections) or "No task was submitted."


def headline(snapshot: Snapshot, track: Track) -> str:
    counts = dict(track.outcomes)
    retries = counts.pop(RETRIED)
    tasks = counted(sum(counts.values()), "task")
    parts = [f"{count:,} {outcome}" for outcome, count in counts.items()]
    parts.append(f"{retries:,} {'retry' if retries == 1 else 'retries'}")
    unfinished = sum(
        it.outcome == UNFINISHED and it.pool == track.number for it in snapshot.attempts
    )
    if unfinished:
        parts.append(f"{unfinished:,} {UNFINISHED}")
    return f"{tasks} in {duration(track.seconds)}: {', '.join(parts)}"


def verdict(track: Track) -> str:
    causes = track.causes()
    if not causes:
        return "Held back by nothing: no time passed."
    shares = ", ".join(f"{cause.name} {share:.0%}" for cause, share in causes[:3])
    return f"Held back by {shares}"


def _busiest_keys(track: Track) -> Iterator[str]:
    for key in track.keys.top(3):
        name = shortened(plain(key.name), _LONGEST_KEY)
        yield f"{name} ({duration(key.amount)}, {counted(key.count, 'attempt')})"
    if not track.keys.is_exact:
        yield "(these may be low, as rare keys were dropped)"


def _figures(track: Track) -> Iterator[str]:
    if track.attempts:
        yield f"Waiting:       {_percentiles(track.waiting)}"
        yield f"Running:       {_percentiles(track.running)}"
    if track.seconds:
        used, slots = track.average("running"), track.average("concurrency")
        yield (
            f"Slot use:      {used / (slots or 1):.0%} "
            f"({used:,.1f} of {round(slots, 1):,g} on average, {track.slots:,} at most)"
        )
    for place, key in enumerate(_busiest_keys(track)):
        yield f"{'' if place else 'Busiest keys:':15}{key}"
    if errors := track.errors.top(5):
        yield "Errors:        " + ", ".join(f"{it.count:,} {plain(it.name)}" for it in errors)


def _diagnosis(track: Track) -> Iterator[str]:
    yield verdict(track)
    for place, (cause, share) in enumerate(track.causes()):
        if place == 0 or share >= _WORTH_ADVICE:
            yield textwrap.fill(cause.advice, 78, initial_indent="- ", subsequent_indent="  ")


def _percentiles(durations: Durations) -> str:
    names = {50: "p50", 90: "p90", 99: "p99", 100: "max"}
    return ", ".join(f"{name} {duration(durations.percentile(it))}" for it, name in names.items())
