"""The pool's cost per item, on work that costs almost nothing."""

import asyncio

from cuepool import Pool, Retry

from . import peers
from .harness import WORKLOADS, compare, comparison, heading, race, row, yielding
from .peers import CONCURRENCY

SIZE = 30_000
MAP_TARGETS = {"instant": 4, "yield": 2.5, "future": 2}
EACH_TARGETS = {"instant": 2, "yield": 2, "future": 1}


async def with_map(fn, size):
    return await Pool(CONCURRENCY).map(fn, range(size))


async def with_map_settled(fn, size):
    return values_of(await Pool(CONCURRENCY).map_settled(fn, range(size)))


def values_of(records):
    """A generator, so that unpacking for the check is not timed."""
    return (record.value for record in records)


async def with_each(fn, size):
    return [record.value async for record in Pool(CONCURRENCY).each(fn, range(size))]


async def with_add(fn, size):
    pool = Pool(CONCURRENCY)
    handles = [pool.add(fn, item) for item in range(size)]
    return [await handle for handle in handles]


async def with_keys(fn, size):
    pool = Pool(CONCURRENCY, timeout=peers.TIMEOUT, retry=Retry(attempts=peers.ATTEMPTS))
    return await pool.map(fn, range(size), key=lambda item: item % peers.KEYS)


def collections():
    comparison("map, map_settled and each")
    libraries = {"streamable": peers.with_streamable, "aioitertools": peers.with_aioitertools}
    ours = {"map": with_map, "map_settled": with_map_settled, "each": with_each}
    unordered = {"streamable, unordered": peers.with_streamable_unordered}
    for workload, fn in WORKLOADS.items():
        best = race(ours | libraries | unordered, fn, SIZE)
        peer = min(libraries | unordered, key=best.get)
        for name in ours:
            targets = EACH_TARGETS if name == "each" else MAP_TARGETS
            compare(f"{name}, {workload}", best[name], peer, best[peer], targets[workload])


def handles():
    comparison("add, then await every handle")
    others = {"aiojobs": peers.with_aiojobs, "Semaphore + gather": peers.with_semaphore}
    for workload, fn in WORKLOADS.items():
        best = race({"add": with_add} | others, fn, SIZE)
        peer = min(others, key=best.get)
        compare(f"add, {workload}", best["add"], peer, best[peer], 2)


def keyed():
    comparison("1,000 keys, a timeout and a retry policy")
    best = race({"map": with_keys, "streamable": peers.keyed_streamable}, yielding, SIZE)
    compare("keyed map, yield", best["map"], "streamable stack", best["streamable"], 3)
    best = race({"map": with_keys, "tenacity": peers.keyed_tenacity}, yielding, 10_000, rounds=5)
    compare("keyed map, yield", best["map"], "tenacity stack", best["tenacity"], 15)


def in_calls_of(per_call, make_call):
    async def contender(fn, size):
        call, results = make_call(fn), []
        for start in range(0, size, per_call):
            results += await call(range(start, start + per_call))
        return results

    return contender


def gathering(fn):
    semaphore = asyncio.Semaphore(CONCURRENCY)

    async def limited(item):
        async with semaphore:
            return await fn(item)

    return lambda items: asyncio.gather(*map(limited, items))


def mapping(fn):
    pool = Pool(CONCURRENCY)
    return lambda items: pool.map(fn, items)


def running(fn):
    pool = Pool(CONCURRENCY)

    async def run_one(items):
        return [await pool.run(fn, items[0])]

    return run_one


def small_calls():
    comparison("Small calls, one after another")
    for name, per_call, ours in [("map of 10", 10, mapping), ("one run", 1, running)]:
        for workload, fn in WORKLOADS.items():
            contenders = {
                "ours": in_calls_of(per_call, ours),
                "peer": in_calls_of(per_call, gathering),
            }
            best = race(contenders, fn, 1000 * per_call)
            ours_per_call, theirs = best["ours"] * per_call, best["peer"] * per_call
            compare(f"{name}, {workload}", ours_per_call, "Semaphore + gather", theirs, 1)


def field():
    heading("The whole field, µs per item", "", *WORKLOADS)
    contenders = {
        "floor: bare loops, no features": (peers.floor, SIZE),
        "cuepool map": (with_map, SIZE),
        "streamable": (peers.with_streamable, SIZE),
        "aioitertools": (peers.with_aioitertools, SIZE),
        "Semaphore + gather": (peers.with_semaphore, SIZE),
        "aiojobs": (peers.with_aiojobs, SIZE),
        "aiometer": (peers.with_aiometer, 5000),
        "aiostream": (peers.with_aiostream, 5000),
    }
    for name, (contender, size) in contenders.items():
        row(name, *(race({name: contender}, fn, size, rounds=3)[name] for fn in WORKLOADS.values()))


def main():
    field()
    collections()
    handles()
    keyed()
    small_calls()
