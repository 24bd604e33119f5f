"""Enrich each record of a JSON Lines file over HTTP, and store the results in SQLite.

    python examples/enrich.py [records.jsonl] [--out DIRECTORY]

The file is read only as fast as the service and the database go, so its size does not matter.
A line that is not JSON, or that the service keeps refusing, goes to dead-letters.jsonl. The
service is a stand-in on this machine, and without a file the program makes one.
"""

import argparse
import asyncio
import hashlib
import json
import sqlite3
import tempfile
from collections import Counter
from contextlib import asynccontextmanager, closing
from pathlib import Path

import aiohttp
from aiohttp import web

from cuepool import Retry, stream


async def enrich(lines, session, database, dead_letters):
    counts = Counter()

    async def look_up(record):
        async with session.post("/describe", json={"record": record}) as response:
            return await response.text()

    def bury(failure):
        number, text = failure.context.input
        error = f"{type(failure.error).__name__}: {failure.error}"
        print(json.dumps({"line": number, "text": text, "error": error}), file=dead_letters)
        counts["dead"] += 1

    def store(details, ctx):
        rows = [(*member.input, found) for member, found in zip(ctx.members, details, strict=True)]
        with database:
            database.executemany("INSERT INTO records VALUES (?, ?, ?)", rows)
        counts["stored"] += len(rows)

    retry = Retry(retries=3, backoff="exponential", min_delay=0.01, retry_if=is_temporary)
    await (
        stream((number, text.strip()) for number, text in enumerate(lines, 1) if text.strip())
        .map(parse)
        .map_async(look_up, concurrency=32, ordered=False, timeout=10, retry=retry)
        .errors(bury)  # it comes before `store`, so a database error stops the run
        .batch(500, max_wait=1)
        .map_async(store, executor="thread")
        .drain()
    )
    return counts


def parse(line):
    _, text = line
    # Decoding here, strictly, makes a bad byte the failure of one line.
    return json.loads(text.encode(errors="surrogateescape").decode(), parse_constant=refuse)


def refuse(constant):
    raise ValueError(f"{constant} is not JSON")


def is_temporary(error):
    if isinstance(error, aiohttp.ClientResponseError):
        return error.status >= 500
    return isinstance(error, aiohttp.ClientConnectionError | TimeoutError)


async def run(lines, out):
    with (
        (out / "dead-letters.jsonl").open("w", encoding="utf-8") as dead_letters,
        closing(sqlite3.connect(out / "records.db", check_same_thread=False)) as database,
    ):
        database.execute("CREATE TABLE records (line INTEGER PRIMARY KEY, record, details)")
        async with service() as url, aiohttp.ClientSession(url, raise_for_status=True) as session:
            return await enrich(lines, session, database, dead_letters)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path, help="JSON Lines, in UTF-8")
    parser.add_argument("--out", type=Path, help="a new or empty directory for the results")
    options = parser.parse_args()
    try:
        out = options.out or Path(tempfile.mkdtemp(prefix="enrich-"))
        out.mkdir(parents=True, exist_ok=True)
        if any(out.iterdir()):
            parser.error(f"{out} is not empty")
        path = options.file or make_sample(out / "sample.jsonl")
        lines = path.open(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        parser.error(str(error))
    with lines:
        counts = asyncio.run(run(lines, out))
    print(f"{counts['stored']} records in {out / 'records.db'}")
    print(f"{counts['dead']} failures in {out / 'dead-letters.jsonl'}")


# What follows stands in for your data and your service.


def make_sample(path):
    """Of each thousand lines, one is cut short and one is no object."""
    with path.open("w", encoding="utf-8") as file:
        for number in range(1, 10_001):
            text = json.dumps({"order": number, "amount": number % 97})
            print({0: text[:-5], 500: "null"}.get(number % 1000, text), file=file)
    return path


@asynccontextmanager
async def service():
    """Describes JSON objects. It turns about one in 50 away the first time."""
    turned_away = set()

    async def describe(request):
        record = (await request.json())["record"]
        if not isinstance(record, dict):
            raise web.HTTPUnprocessableEntity(reason="not a JSON object")
        digest = hashlib.sha256(await request.read()).digest()
        if digest[0] < 5 and digest not in turned_away:
            turned_away.add(digest)
            raise web.HTTPServiceUnavailable
        return web.json_response({"fields": len(record), "fingerprint": digest[:8].hex()})

    app = web.Application()
    app.router.add_post("/describe", describe)
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


if __name__ == "__main__":
    main()
