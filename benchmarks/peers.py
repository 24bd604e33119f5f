"""The same work through other libraries, each as `peer(fn, size)`."""

import asyncio
from collections import defaultdict

import aioitertools.asyncio
import aiojobs
import aiometer
import aiostream
import streamable
import tenacity

CONCURRENCY = 100
KEYS = 1000
TIMEOUT = 30
ATTEMPTS = 3


async def floor(fn, size, concurrency=CONCURRENCY):
    """Bare loops over one iterator, with no features at all."""
    items, results = iter(range(size)), []

    async def loop():
        for item in items:
            results.append(await fn(item))

    await asyncio.gather(*(loop() for _ in range(concurrency)))
    return results


async def with_streamable(fn, size, **options):
    chain = streamable.stream(range(size)).map(fn, concurrency=CONCURRENCY, **options)
    return [value async for value in chain]


async def with_streamable_unordered(fn, size):
    return await with_streamable(fn, size, as_completed=True)


async def with_aioitertools(fn, size):
    return await aioitertools.asyncio.gather(*map(fn, range(size)), limit=CONCURRENCY)


async def with_semaphore(fn, size):
    semaphore = asyncio.Semaphore(CONCURRENCY)

    async def limited(item):
        async with semaphore:
            return await fn(item)

    return await asyncio.gather(*map(limited, range(size)))


async def with_aiojobs(fn, size):
    scheduler = aiojobs.Scheduler(limit=CONCURRENCY, pending_limit=size)
    jobs = [await scheduler.spawn(fn(item)) for item in range(size)]
    results = [await job.wait() for job in jobs]
    await scheduler.close()
    return results


async def with_aiometer(fn, size):
    async with aiometer.amap(fn, range(size), max_at_once=CONCURRENCY) as results:
        return [value async for value in results]


async def with_aiostream(fn, size):
    source = aiostream.stream.iterate(range(size))
    return await aiostream.stream.list(aiostream.stream.map(source, fn, task_limit=CONCURRENCY))


async def keyed_streamable(fn, size):
    locks = defaultdict(asyncio.Lock)

    async def guarded(item):
        async with locks[item % KEYS]:
            for attempt in range(1, ATTEMPTS + 1):
                try:
                    async with asyncio.timeout(TIMEOUT):
                        return await fn(item)
                except Exception:
                    if attempt == ATTEMPTS:
                        raise
        raise AssertionError("unreachable")

    return await with_streamable(guarded, size)


async def keyed_tenacity(fn, size):
    semaphore, locks = asyncio.Semaphore(CONCURRENCY), defaultdict(asyncio.Lock)

    @tenacity.retry(stop=tenacity.stop_after_attempt(ATTEMPTS))
    async def attempt(item):
        async with semaphore, asyncio.timeout(TIMEOUT):
            return await fn(item)

    async def guarded(item):
        async with locks[item % KEYS]:
            return await attempt(item)

    return await asyncio.gather(*map(guarded, range(size)))
