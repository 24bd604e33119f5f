"""What a call costs on threads and in processes, and how CPU-bound work scales with cores."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

from loky import cpu_count

from cuepool import Pool, blocking

from .harness import compare, comparison, heading, race, row, verdict

THREAD_CALLS = 30_000
PROCESS_CALLS = 5_000
BURNS_PER_CORE = 20


def trivial(item):
    return item


def burn(item):
    sum(n * n for n in range(600_000))
    return item


def thread_contenders(concurrency):
    """Each starts and ends its own threads within the timed call."""

    def standard(fn, size):
        with ThreadPoolExecutor(concurrency) as executor:
            return list(executor.map(fn, range(size)))

    async def with_map(fn, size):
        async with Pool(concurrency, executor="thread") as pool:
            return await pool.map(fn, range(size))

    def with_blocking(consume):
        def contender(fn, size):
            with blocking.Pool(concurrency) as pool:
                return consume(pool, fn, range(size))

        return contender

    def handles(pool, fn, items):
        return [handle.result() for handle in [pool.add(fn, item) for item in items]]

    return standard, {
        "map": with_map,
        "blocking map": with_blocking(blocking.Pool.map),
        "blocking map of a generator": with_blocking(
            lambda pool, fn, items: pool.map(fn, (item for item in items))
        ),
        "blocking stream in a for loop": with_blocking(
            lambda pool, fn, items: list(blocking.stream(items).map_async(fn, pool=pool))
        ),
        "blocking add and result": with_blocking(handles),
    }


def threads():
    comparison("Trivial calls on threads")
    for concurrency, targets in ((100, {"map": 2, "blocking map": 2}), (8, {})):
        standard, ours = thread_contenders(concurrency)
        best = race(ours | {"standard": standard}, trivial, THREAD_CALLS, rounds=5)
        for name in ours:
            work = f"{name}, concurrency {concurrency}"
            compare(work, best[name], "ThreadPoolExecutor.map", best["standard"], targets.get(name))


def processes():
    """Both sides have their processes up after the first round, and the best round counts."""
    comparison("Trivial calls in processes")
    cores = cpu_count()
    with (
        ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as executor,
        blocking.Pool(100, executor="process") as pool,
    ):
        contenders = {
            "ours": lambda fn, size: pool.map(fn, range(size)),
            "standard": lambda fn, size: list(executor.map(fn, range(size))),
        }
        best = race(contenders, trivial, PROCESS_CALLS)
    compare(f"map, {cores} processes", best["ours"], "ProcessPoolExecutor.map", best["standard"], 1)


def scaling():
    heading("CPU-bound work", "executor", "ms per call", "speed-up over one", "target")
    cores = cpu_count()
    with (
        blocking.Pool(1, executor="process") as one,
        blocking.Pool(cores, executor="process") as all_cores,
        blocking.Pool(cores) as threaded,
    ):
        pools = {"1 process": one, f"{cores} threads": threaded, f"{cores} processes": all_cores}
        contenders = {
            name: lambda fn, size, pool=pool: pool.map(fn, range(size))
            for name, pool in pools.items()
        }
        best = race(contenders, burn, BURNS_PER_CORE * cores, rounds=3)
    for name, pool in pools.items():
        gain, wanted = best["1 process"] / best[name], 0.85 * cores
        target = verdict(name, f"{wanted:g}x", gain >= wanted) if pool is all_cores else ""
        row(name, best[name] / 1000, f"{gain:.2f}x", target)


def main():
    threads()
    processes()
    scaling()
