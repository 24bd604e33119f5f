"""What it costs to watch a run."""

import asyncio
import contextlib
import gc
import io
import sys

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

from cuepool import Hooks, Pool, Timeline, otel, stream

from .harness import heading, instant, race, row, verdict, yielding
from .peers import CONCURRENCY

ATTEMPTS = 10_000_000
KEYS = 1_000_000


class Terminal(io.StringIO):
    def isatty(self):
        return True


def with_map(progress):
    async def contender(fn, size):
        return await Pool(CONCURRENCY).map(fn, range(size), progress=progress)

    return contender


def with_stream(progress):
    async def contender(fn, size):
        records = stream(range(size)).map_async(fn, concurrency=CONCURRENCY)
        return await records.to_list(progress=progress)

    return contender


def with_hooks(make_hooks):
    async def contender(fn, size):
        return await Pool(CONCURRENCY, hooks=make_hooks()).map(fn, range(size))

    return contender


def progress_bar():
    heading("The progress bar, µs per item on yield", "", "off", "on", "added", "target")
    size = 200_000  # long enough for the bar to be redrawn several times
    for name, front in {"map": with_map, "stream": with_stream}.items():
        with contextlib.redirect_stderr(Terminal()) as terminal:
            best = race({"off": front(False), "on": front(True)}, yielding, size)
        if f"{size}/{size}" not in terminal.getvalue():
            raise AssertionError("no bar was drawn")
        added = best["on"] / best["off"] - 1
        met = verdict(f"progress bar on {name}", "10%", added <= 0.1)
        row(name, best["off"], best["on"], f"{added:+.1%}", met)


def otel_sdk():
    tracers = TracerProvider(shutdown_on_exit=False)
    meters = MeterProvider([InMemoryMetricReader()], shutdown_on_exit=False)
    return otel.hooks(tracer_provider=tracers, meter_provider=meters)


def hooks():
    heading("Hooks, µs per item on yield", "hooks=", "µs", "added, µs")
    kinds = {
        "none": lambda: None,
        "Hooks(on_start=, on_success=)": lambda: Hooks(on_start=id, on_success=id),
        "Timeline()": Timeline,
        "otel.hooks(), no SDK": otel.hooks,
        "otel.hooks(), SDK without an exporter": otel_sdk,
    }
    contenders = {name: with_hooks(make) for name, make in kinds.items()}
    best = race(contenders, yielding, 10_000, rounds=3)
    for name, micros in best.items():
        row(name, micros, micros - best["none"])


def size_of(root):
    """Bytes in all that `root` refers to, short of code and classes."""
    seen, found, total = set(), [root], 0
    while found:
        part = found.pop()
        if id(part) not in seen and not callable(part):
            seen.add(id(part))
            total += sys.getsizeof(part)
            found += gc.get_referents(part)
    return total


async def memory():
    heading(f"A Timeline's memory, with {KEYS:,} keys", "attempts", "MB", "target")
    timeline = Timeline()
    pool = Pool(CONCURRENCY, hooks=timeline)
    done, first = 0, None
    for attempts in (ATTEMPTS // 50, ATTEMPTS // 10, ATTEMPTS):
        records = stream(range(done, attempts))
        await records.map_async(instant, key=lambda item: item % KEYS, pool=pool).drain()
        if not timeline.summary().startswith(f"{attempts:,} tasks"):
            raise AssertionError("the timeline lost count")
        done, megabytes = attempts, size_of(timeline) / 1e6
        first = first or megabytes
        row(f"{attempts:,}", megabytes, verdict("Timeline memory", "flat", megabytes < 1.1 * first))


def main():
    progress_bar()
    hooks()
    asyncio.run(memory())
