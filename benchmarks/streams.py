"""The cost per record of streams."""

import streamable

from cuepool import stream

from . import peers
from .harness import compare, comparison, race, yielding
from .peers import CONCURRENCY
from .pool import SIZE


def ours(stages, ordered, *, to_list=False):
    async def contender(fn, size):
        chain = stream(range(size))
        for _ in range(stages):
            chain = chain.map_async(fn, concurrency=CONCURRENCY, ordered=ordered)
        return await chain.to_list() if to_list else [value async for value in chain]

    return contender


async def three_stages_of_streamable(fn, size):
    chain = streamable.stream(range(size))
    for _ in range(3):
        chain = chain.map(fn, concurrency=CONCURRENCY)
    return [value async for value in chain]


def concurrent_stages():
    comparison("map_async")
    cases = {
        "ordered": (1, True, peers.with_streamable),
        "unordered": (1, False, peers.with_streamable_unordered),
        "three stages": (3, True, three_stages_of_streamable),
    }
    for case, (stages, ordered, peer) in cases.items():
        contenders = {
            "async for": ours(stages, ordered),
            "to_list": ours(stages, ordered, to_list=True),
            "streamable": peer,
        }
        best = race(contenders, yielding, SIZE, rounds=5)
        for terminal in ("async for", "to_list"):
            compare(f"{case}, {terminal}", best[terminal], "streamable", best["streamable"], 1.7)


def plain_chain(start):
    return start.map(lambda n: n + 1).filter(lambda n: n > 0).map(lambda n: n - 1)


def plain_stages():
    comparison("A chain of plain map, filter and map")

    async def iterating(source, size):
        return [value async for value in plain_chain(stream(source(size)))]

    async def listing(source, size):
        return await plain_chain(stream(source(size))).to_list()

    async def peer(source, size):
        return [value async for value in plain_chain(streamable.stream(source(size)))]

    contenders = {"async for": iterating, "to_list": listing, "streamable": peer}
    for kind, source in [("iterable", range), ("async generator", peers.counting)]:
        best = race(contenders, source, SIZE)
        for terminal in ("async for", "to_list"):
            target = None if source is range else 0.9
            compare(f"{kind}, {terminal}", best[terminal], "streamable", best["streamable"], target)


def main():
    concurrent_stages()
    plain_stages()
