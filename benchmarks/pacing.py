"""Known rates: how much of one is reached, what nginx refuses, and the cost of many keys."""

import asyncio
import time
import tracemalloc
from bisect import bisect_left
from contextlib import suppress
from datetime import timedelta
from functools import partial

import aiohttp
import aiolimiter
import aiometer
import streamable

from cuepool import Pool, Rate
from tests import loops
from tests.pacing.nginx import MISSING, NGINX, limited_client

from .harness import heading, row, verdict

CONCURRENCY = 100


async def with_cuepool(fn, size, rate):
    await Pool(CONCURRENCY, rate=Rate(rate)).map(fn, range(size))


async def with_aiolimiter(fn, size, rate, burst=None):
    burst = burst or rate
    limiter, items = aiolimiter.AsyncLimiter(burst, burst / rate), iter(range(size))

    async def work():
        for item in items:
            async with limiter:
                await fn(item)

    await asyncio.gather(*(work() for _ in range(CONCURRENCY)))


async def with_aiometer(fn, size, rate, excess=1):
    await aiometer.run_on_each(
        fn, range(size), max_at_once=CONCURRENCY, max_per_second=rate * excess
    )


async def with_streamable(fn, size, rate, burst=None):
    burst = burst or rate
    items = streamable.stream(range(size)).throttle(burst, per=timedelta(seconds=burst / rate))
    async for _ in items.map(fn, concurrency=CONCURRENCY):
        pass


CONTENDERS = {
    "cuepool": with_cuepool,
    "aiolimiter": with_aiolimiter,
    "aiolimiter, burst of 5": partial(with_aiolimiter, burst=5),
    "aiometer": with_aiometer,
    "aiometer, set 15% higher": partial(with_aiometer, excess=1.15),
    "streamable": with_streamable,
    "streamable, burst of 1": partial(with_streamable, burst=1),
    "streamable, burst of 5": partial(with_streamable, burst=5),
}


async def start_times(contender, size, rate, fn=None):
    starts = []

    async def call(item):
        starts.append(time.monotonic())
        if fn is not None:
            with suppress(aiohttp.ClientResponseError):
                await fn(item)

    await contender(call, size, rate)
    if len(starts) != size:
        raise AssertionError(f"{len(starts)} of {size} calls were made")
    return starts


def share_of(rate, starts):
    return (len(starts) - 1) / (starts[-1] - starts[0]) / rate


def busiest(starts, span):
    return max(bisect_left(starts, at + span) - index for index, at in enumerate(starts))


def known_rates():
    columns = "share of the rate", "busiest 100 ms, times its share", "target"
    heading("Two seconds at a known rate", "rate", "limiter", *columns)
    for rate in [100, 1000, 5000]:
        for name, contender in CONTENDERS.items():
            starts = asyncio.run(start_times(contender, 2 * rate, rate))
            share = share_of(rate, starts)
            target = verdict(f"rate {rate}", "97%", share >= 0.97) if name == "cuepool" else ""
            row(rate, name, f"{share:.1%}", busiest(starts, 0.1) / (rate / 10), target)


async def against_nginx():
    title = "600 requests at 195 a second, against nginx at 200 with a burst of 10"
    heading(title, "limiter", "refused", "share of the rate", "target")
    for name, contender in CONTENDERS.items():
        async with limited_client(200, burst=10) as client:
            share = share_of(195, await start_times(contender, 600, 195, client.get))
        met = share >= 0.97 and not client.refused
        target = verdict("nginx", "97%, none refused", met) if name == "cuepool" else ""
        row(name, client.refused, f"{share:.1%}", target)


async def use_keys_once(size):
    """A thousand keys a second on virtual time, each of which matters for a second."""

    async def visit(item):
        await asyncio.sleep(0.1)

    pool = Pool(CONCURRENCY, per_key_rate=Rate(1))
    async for _ in pool.each(visit, range(size), key=int):
        pass
    if pool.stats().succeeded != size:
        raise AssertionError("some keys were not visited")


def many_keys():
    heading("Single-use keys with a rate each", "keys", "µs per key", "peak, kB", "target")
    first = None
    for size in [10**4, 10**5, 10**6]:
        began = time.process_time()
        loops.run(use_keys_once(size))
        cost = (time.process_time() - began) / size * 1e6
        tracemalloc.start()
        loops.run(use_keys_once(size))
        peak = tracemalloc.get_traced_memory()[1] // 1000
        tracemalloc.stop()
        first = first or (cost, peak)
        met = cost <= 2 * first[0] and peak <= 2 * first[1]
        row(f"{size:,}", cost, peak, verdict(f"{size} keys", "both within 2x", met))


def main():
    known_rates()
    if NGINX:
        asyncio.run(against_nginx())
    else:
        print(f"\nSkipped: {MISSING}")
    many_keys()
