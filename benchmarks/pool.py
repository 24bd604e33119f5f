"""The pool's cost per item, on work that costs almost nothing."""

from functools import partial

import streamable

from cuepool import AnyOf, Hooks, Pool, Rate, Retry

from . import peers
from .harness import WORKLOADS, compare, comparison, race, yielding
from .peers import CONCURRENCY

SIZE = 30_000
MAP_TARGETS = {"instant": 3, "yield": 2, "future": 1.6}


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


def guarded_pool():
    return Pool.for_http(CONCURRENCY, timeout=peers.TIMEOUT, rate=Rate(peers.RATE))


async def with_guarded_map(fn, size):
    return await guarded_pool().map(fn, range(size))


async def with_hook(fn, size):
    return await Pool(CONCURRENCY, hooks=Hooks(on_success=id)).map(fn, range(size))


async def over_async_generator(fn, size):
    return await Pool(CONCURRENCY).map(fn, peers.counting(size))


async def streamable_over_async_generator(fn, size):
    chain = streamable.stream(peers.counting(size)).map(fn, concurrency=CONCURRENCY)
    return [value async for value in chain]


def guards():
    comparison("With a timeout, a rate, retries, overloads and a breaker")
    others = {
        "pyresilience": peers.from_callers(peers.guarded_by_pyresilience),
        "hyx": peers.from_callers(peers.guarded_by_hyx),
    }
    running = peers.from_callers(lambda fn: partial(guarded_pool().run, fn))
    wrapping = peers.from_callers(lambda fn: guarded_pool().wrap(fn))
    ours = {"map": with_guarded_map, "run": running, "wrap": wrapping}
    best = race(ours | others, yielding, SIZE)
    stack = peers.from_callers(peers.guarded_by_tenacity)
    best |= race({"tenacity stack": stack}, yielding, 10_000, rounds=3)
    compare("guarded map", best["map"], "pyresilience", best["pyresilience"], 2)
    for peer in ("hyx", "tenacity stack"):
        compare("guarded map", best["map"], peer, best[peer])
    compare("guarded run, 100 callers", best["run"], "pyresilience", best["pyresilience"], 1.2)
    compare("guarded wrap, 100 callers", best["wrap"], "pyresilience", best["pyresilience"], 1.5)


def collections():
    comparison("Bare map and map_settled")
    others = {"streamable": peers.with_streamable, "aioitertools": peers.with_aioitertools}
    ours = {"map": with_map, "map_settled": with_map_settled}
    for workload, fn in WORKLOADS.items():
        best = race(ours | others, fn, SIZE)
        peer = min(others, key=best.get)
        for name in ours:
            compare(f"{name}, {workload}", best[name], peer, best[peer], MAP_TARGETS[workload])


def other_calls():
    comparison("Other calls")
    for name, ours, peer, theirs, target in [
        ("each", with_each, "streamable", peers.with_streamable, 1.7),
        ("map with a hook", with_hook, "streamable", peers.with_streamable, 1.3),
        (
            "map over an async generator",
            over_async_generator,
            "streamable",
            streamable_over_async_generator,
            1.3,
        ),
        ("add, then await every handle", with_add, "aiojobs", peers.with_aiojobs, 1.5),
        ("1,000 keys, timeout, retry", with_keys, "streamable, locks", peers.keyed_streamable, 3),
    ]:
        best = race({"ours": ours, "peer": theirs}, yielding, SIZE)
        compare(name, best["ours"], peer, best["peer"], target)


def keyed(count, key):
    async def contender(fn, size):
        pool = Pool(CONCURRENCY, per_key_concurrency=-(-CONCURRENCY // count))
        return await pool.map(fn, range(size), key=key)

    return contender


def choices():
    comparison("A choice of keys")
    for count in (3, 1000):
        plain = keyed(count, lambda item, count=count: item % count)
        best = race({"ours": keyed(count, AnyOf(*range(count))), "plain": plain}, yielding, SIZE)
        compare(f"AnyOf, {count:,} keys", best["ours"], "plain keys", best["plain"], 0.5)


def main():
    guards()
    collections()
    other_calls()
    choices()
