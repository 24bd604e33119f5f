"""What a call costs on threads and in processes."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain

import joblib
import numpy
from loky import cpu_count

from cuepool import Pool, blocking

from .harness import compare, comparison, race

THREAD_CALLS = 30_000
SLEEPING_CALLS = 2_000
PROCESS_CALLS = 5_000
CLOSURE_CALLS = 500
TINY_ITEMS = 1_000_000


def trivial(item):
    return item


def sleeping(item):
    time.sleep(0.001)
    return item


def on_threads(count, fn, size):
    """Like each of its rivals, it starts and ends its threads within the timed call."""
    with ThreadPoolExecutor(count) as executor:
        return list(executor.map(fn, range(size)))


def threads():
    async def with_map(fn, size):
        async with Pool(100, executor="thread") as pool:
            return await pool.map(fn, range(size))

    def with_blocking_map(fn, size):
        with blocking.Pool(100) as pool:
            return pool.map(fn, range(size))

    def with_for(fn, size):
        with blocking.Pool(8) as pool:
            return [record.value for record in pool.each(fn, range(size))]

    comparison("Calls on threads")
    peer = "ThreadPoolExecutor.map"
    ours = {"map": with_map, "blocking map": with_blocking_map}
    best = race(ours | {peer: partial(on_threads, 100)}, trivial, THREAD_CALLS, rounds=3)
    for name in ours:
        compare(f"{name}, 100 threads, trivial calls", best[name], peer, best[peer], 2)
    best = race({"for": with_for, peer: partial(on_threads, 8)}, sleeping, SLEEPING_CALLS, rounds=3)
    compare("blocking for, 8 threads, 1 ms calls", best["for"], peer, best[peer], 0.9)


def summing():
    table = numpy.ones(5_000_000, dtype="int64")
    return lambda item: item + int(table.sum()) - len(table)


@contextmanager
def without_stderr():
    """joblib's resource tracker prints a traceback for each use of an array in a closure."""
    with open(os.dup(2), "w") as saved, open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved.fileno(), 2)


def processes():
    """Every side has its processes up after the first round, and the best round counts."""

    def with_map(fn, size):
        return pool.map(fn, range(size))

    def in_batches(fn, size):
        batches = blocking.stream(range(size)).batch(25_000)
        results = batches.map_async(lambda batch: list(map(fn, batch)), pool=pool)
        return list(chain.from_iterable(results))

    def with_batch(fn, size):
        return pool.map(lambda batch: list(map(fn, batch)), range(size), batch=25_000)

    def against(peer, theirs, work, ours, fn, size, target):
        best = race({"ours": ours, peer: theirs}, fn, size, rounds=3)
        compare(work, best["ours"], peer, best[peer], target)

    comparison(f"Calls in {cpu_count()} processes")
    cores, spawn = cpu_count(), multiprocessing.get_context("spawn")
    with blocking.Pool(100, executor="process") as pool:
        with ProcessPoolExecutor(cores, spawn) as executor:
            against(
                "ProcessPoolExecutor.map",
                lambda fn, size: list(executor.map(fn, range(size))),
                *("trivial calls", with_map, trivial, PROCESS_CALLS, 2),
            )
        with without_stderr(), joblib.Parallel(cores) as parallel:
            against(
                "joblib",
                lambda fn, size: parallel(map(joblib.delayed(fn), range(size))),
                *("calls that sum a 40 MB closure", with_map, summing(), CLOSURE_CALLS, 1),
            )
        with spawn.Pool(cores) as standard:
            for work, ours, target in [
                ("a million tiny items, in batches", in_batches, 0.9),
                ("a million tiny items, with batch=", with_batch, 0.5),
            ]:
                against(
                    "multiprocessing.Pool.map",
                    lambda fn, size: standard.map(fn, range(size)),
                    *(work, ours, trivial, TINY_ITEMS, target),
                )


def main():
    threads()
    processes()
