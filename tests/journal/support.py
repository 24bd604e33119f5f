import asyncio
import json
import re
import zlib
from collections import deque
from contextvars import ContextVar
from datetime import datetime, time
from pathlib import Path

from cuepool import Journal, Pool
from tests import loops

SAMPLE_FILE = Path(__file__).with_name("version-1.jsonl")
SAMPLE_FILE_2 = Path(__file__).with_name("version-2.jsonl")


def resume(journal, items, fn=lambda item: item):
    """Run a job to its end. Gives each item's result or error, and the items that really ran."""
    journal = journal if isinstance(journal, Journal) else Journal(journal, name="job")

    async def job():
        records.extend(await Pool(1).map_settled(fn, items, journal=journal))

    records = []
    loops.run(job())
    results = [it.value if it.status == "fulfilled" else it.reason for it in records]
    return results, [it.item for it in records if it.status != "fulfilled" or not it.replayed]


def stored(path):
    return [entry.value for entry in Journal.read(path) if entry.status == "fulfilled"]


def complaints(messages):
    """Those of a log other than the notice of a replay."""
    return [text for text in messages if not re.search(r"replayed [\d,]+ stored result", text)]


class Service:
    """Takes a second for each call."""

    def __init__(self, failing=(), error=OSError):
        # What fails is the state of the world and not of the job, so no fingerprint may see it.
        self.faults = ContextVar("faults", default=dict.fromkeys(failing, error))  # noqa: B039
        self.calls = []

    async def __call__(self, item):
        self.calls.append(item)
        await asyncio.sleep(1)
        if item in self.faults.get():
            raise self.faults.get()[item]
        return item.upper()


def exactly(value):
    """Something to compare that also tells apart types, orders, NaNs, zeros and time zones."""
    if isinstance(value, dict):
        return type(value), [(exactly(key), exactly(part)) for key, part in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(exactly(part)) for part in value)
    if isinstance(value, list | tuple | deque):
        return type(value), getattr(value, "maxlen", None), [exactly(part) for part in value]
    if isinstance(value, datetime | time):
        return type(value), value.isoformat(), value.fold, repr(value.tzinfo)
    return type(value), repr(value)


def sealed(body):
    """A line with the right checksum, from all of it that comes before that field."""
    return body + b',"crc":"%08x"}\n' % zlib.crc32(body)


def rewritten(line, **changes):
    """A line with other fields, as someone who has read the docs would forge it."""
    fields = {name: part for name, part in json.loads(line).items() if name not in ("crc", "value")}
    return sealed(json.dumps(fields | changes, separators=(",", ":")).encode()[:-1])
