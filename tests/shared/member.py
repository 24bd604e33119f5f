"""One process with a shared pool. It logs each start and end, for a checker outside the pools.

Its argument is a JSON object. It begins when it reads a line, and drains when its input ends.
"""

import asyncio
import json
import logging
import os
import signal
import sqlite3
import sys
import threading
import time
from itertools import count
from math import inf

true_time = time.monotonic  # the same in every process of a machine
naps = []  # when each began and ended, which `monotonic` leaves out, as it does on a laptop


def time_awake():
    now = true_time()
    return now - sum(min(end, now) - start for start, end in naps)


def sleep_until_continued():
    log("asleep")
    naps.append([true_time(), inf])
    signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)
    naps[-1][1] = true_time()


def shift_clocks(seconds):
    true_wall_time = time.time
    time.time = lambda: true_wall_time() + seconds
    time.monotonic = lambda: time_awake() + seconds


def signal_self_in_a_write(number, is_armed):
    """In the middle of a transaction whose pages have already gone to the local store's file."""

    class Connection(sqlite3.Connection):
        def execute(self, statement, *values):
            cursor = super().execute(statement, *values)
            if "REPLACE" in statement and is_armed.is_set():
                is_armed.clear()
                super().execute("PRAGMA cache_size = 1")
                super().execute("CREATE TABLE ballast AS SELECT randomblob(500000)")
                log("signalled")
                signal.pthread_kill(threading.get_ident(), number)
            return cursor

    connect = sqlite3.connect
    sqlite3.connect = lambda *args, **options: connect(*args, factory=Connection, **options)


def log(event, item=None, key=None):
    line = json.dumps([true_time(), os.getpid(), event, item, key])
    os.write(LOG, f"{line}\n".encode())


class Handler(logging.Handler):
    def emit(self, record):
        log("log", record.getMessage())


async def main(
    name, store, *, slots, rate=None, keys=0, seconds=0.01, lease=10, buffer=12, in_write=None
):
    from cuepool import Overloaded, Pool, Rate, Shared  # once the clocks have been replaced

    shared = Shared(name, store, lease=lease)
    pool = Pool(slots, rate=rate and Rate(*rate), shared=shared, retry=2)
    orders, is_armed = [], threading.Event()
    if in_write:
        signal_self_in_a_write(in_write, is_armed)

    async def work(item, *, ctx):
        log("start", item, ctx.key)
        try:
            order = orders.pop() if orders else ""
            if order.startswith("block"):
                time.sleep(float(order.split()[1]))
            elif order.startswith("overload"):
                log("overload")
                raise Overloaded(float(order.split()[1]), scope="pool")
            elif order == "arm":
                is_armed.set()
            elif order == "hang":
                log("hanging", item, ctx.key)
                await ctx.signal.wait()
                log("aborted", item, ctx.key)
            await asyncio.sleep(seconds)
        finally:
            log("end", item, ctx.key)
        return item

    def read_orders():
        for line in sys.stdin:
            if line == "sleep\n":
                sleep_until_continued()
            else:
                orders.append(line.strip())
        has_ended.set()

    def items():
        for item in count():
            if has_ended.is_set():
                return log("read", item)
            yield item

    has_ended = threading.Event()
    log("ready")
    sys.stdin.readline()
    threading.Thread(target=read_orders, daemon=True).start()
    key = (lambda item: item % keys) if keys else None
    results = await pool.map(work, items(), key=key, buffer=buffer)
    assert results == list(range(len(results)))
    log("done", len(results))


if __name__ == "__main__":
    options = json.loads(sys.argv[1])
    LOG = os.open(options.pop("log"), os.O_WRONLY | os.O_APPEND)
    logging.getLogger("cuepool").addHandler(Handler())
    shift_clocks(options.pop("skew", 0))
    asyncio.run(main(**options))
