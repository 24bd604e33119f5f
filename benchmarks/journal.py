"""What a journal costs: beside caches on disk, as it grows, in memory and in stalls."""

import asyncio
import tempfile
import time
import tracemalloc
from pathlib import Path

import diskcache
import joblib
import pydantic

from cuepool import Pool

from .harness import compare, comparison, heading, row, verdict
from .peers import CONCURRENCY

MILLION = 1_000_000


def prompts(size):
    return ({"id": n, "prompt": f"Summarise document {n}", "model": "small"} for n in range(size))


class Service:
    def __init__(self, length=140):
        self.calls = 0
        self.length = length

    def answer(self, item):
        self.calls += 1
        return {"id": item["id"], "text": "x" * self.length, "tokens": 42, "finish": "stop"}

    async def ask(self, item):
        await asyncio.sleep(0)
        return self.answer(item)


class Usage(pydantic.BaseModel):
    prompt_tokens: int
    completion_tokens: int


class Answer(pydantic.BaseModel):
    id: int
    text: str
    finish: str
    usage: Usage


class ModelService(Service):
    def answer(self, item):
        self.calls += 1
        usage = Usage(prompt_tokens=7, completion_tokens=35)
        return Answer(id=item["id"], text="x" * self.length, finish="stop", usage=usage)


def id_of(result):
    return result["id"] if type(result) is dict else result.id


def with_cuepool(service, items, folder):
    async def job():
        results.extend(await Pool(CONCURRENCY).map(service.ask, items, journal=folder / "journal"))

    results = []  # not returned: asyncio.run takes the repr of its task's result
    asyncio.run(job())
    return results


def with_diskcache(service, items, folder):
    with diskcache.Cache(folder) as cache:
        return list(map(cache.memoize()(service.answer), items))


def with_joblib(service, items, folder):
    def answer(item):
        return service.answer(item)

    return list(map(joblib.Memory(folder, verbose=0).cache(answer), items))


def first_and_replayed(contender, size, new_service=Service):
    """Microseconds of CPU for each item, in a first run and in one that finds everything."""
    service, items, costs = new_service(), list(prompts(size)), []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(2):
            began = time.process_time()
            results = contender(service, items, Path(folder))
            costs.append((time.process_time() - began) / size * 1e6)
            assert service.calls == size and list(map(id_of, results)) == list(range(size))
            del results
    return costs


def best(sizes, rounds):
    """The least of both costs for each contender. They take turns in every round."""
    runs = [[first_and_replayed(*entry) for entry in sizes] for _ in range(rounds)]
    return [list(map(min, zip(*costs, strict=True))) for costs in zip(*runs, strict=True)]


def peers():
    comparison("A journal, in CPU time: a dict in, a 200-byte dict out")
    sizes = [(with_cuepool, 10_000), (with_diskcache, 10_000), (with_joblib, 2000)]
    cases = zip(("first run", "all replayed"), (4, 2), *best(sizes, 5), strict=True)
    for case, factor, ours, of_diskcache, of_joblib in cases:
        compare(f"journal, {case}", ours, "diskcache", of_diskcache, factor)
        compare(f"journal, {case}", ours, "joblib", of_joblib)
    comparison("A journal, in CPU time: a dict in, a nested pydantic model out")
    sizes = [(contender, 10_000, ModelService) for contender in (with_cuepool, with_diskcache)]
    cases = zip(("first run", "all replayed"), (2, 1), *best(sizes, 5), strict=True)
    for case, factor, ours, of_diskcache in cases:
        compare(f"journal of models, {case}", ours, "diskcache", of_diskcache, factor)


def growth():
    heading("A journal's growth, µs per item", "work", "10^4", "10^6", "growth", "target")
    costs = best([(with_cuepool, 10_000)], 5) + best([(with_cuepool, MILLION)], 1)
    for case, small, large in zip(("first run", "all replayed"), *costs, strict=True):
        met = verdict(f"journal growth, {case}", "2x", large / small <= 2)
        row(case, small, large, f"{large / small:.2f}x", met)


async def consume(service, size, path):
    async for _ in Pool(1).each(service.ask, prompts(size), journal=path):
        pass
    assert service.calls == size


def peak_bytes(size, length):
    service = Service(length)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(consume(service, size, Path(folder) / "journal"))
        tracemalloc.start()
        asyncio.run(consume(service, size, Path(folder) / "journal"))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak


async def longest_stall(path):
    """While a journal opens, replays a few items and closes."""
    service, longest = Service(), 0.0
    job = asyncio.ensure_future(Pool(1).map(service.ask, prompts(100), journal=path))
    while not job.done():
        began = time.perf_counter()
        await asyncio.sleep(0)
        longest = max(longest, time.perf_counter() - began)
    assert len(job.result()) == 100 and not service.calls
    return longest * 1000


def memory_and_stalls():
    heading("A journal's memory and stalls", "work", "measured", "target")
    for values, length, size in [("200-byte", 140, 50_000), ("100 kB", 100_000, 2000)]:
        name = f"peak memory for each further item, {values} values"
        used = (peak_bytes(2 * size, length) - peak_bytes(size, length)) / size
        row(name, f"{used:.0f} bytes", verdict(name, "200 bytes", used <= 200))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "journal"
        asyncio.run(consume(Service(), MILLION, path))
        stall = min(asyncio.run(longest_stall(path)) for _ in range(2))
    name = "longest stall while a journal of 10^6 items opens and closes"
    row(name, f"{stall:.1f} ms", verdict(name, "10 ms", stall <= 10))


def main():
    peers()
    growth()
    memory_and_stalls()
