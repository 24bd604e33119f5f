"""Limits shared between processes: grants a second, even shares, and how the cost grows."""

import asyncio
import multiprocessing
import secrets
import sqlite3
import statistics
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from itertools import count, pairwise
from pathlib import Path

import limits
import pyrate_limiter as pyrate
import redis
import throttled

from cuepool import Pool, Rate, Shared
from tests.shared.processes import most_in_window
from tests.shared.servers import MISSING, SERVER, Redis

from .harness import heading, instant, row, time_once, verdict, yielding

CONCURRENCY = 100
PLENTY = 10**7  # a second, which never binds
ROUNDS = 3
fork = multiprocessing.get_context("fork")


def fresh(store, **options):
    return Shared(secrets.token_hex(4), store, **options)


def best_rate(grant, size):
    """Calls a second. A peer is called in a plain loop, with no pool, which is its best."""
    seconds = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        assert all(grant() for _ in range(size)), "a limit that should not bind did"
        seconds.append(time.perf_counter() - began)
    return size / min(seconds)


def pool_rate(store, size, key=None):
    async def run():
        pool = Pool(CONCURRENCY, rate=Rate(PLENTY), shared=fresh(store))
        return await pool.map(yielding, range(size), key=key)

    runs = [time_once(run) for _ in range(ROUNDS)]
    assert all(result == list(range(size)) for _, result in runs)
    return size / min(seconds for seconds, _ in runs)


def pyrate_rate(bucket):
    with pyrate.Limiter(bucket) as limiter:
        return best_rate(lambda: limiter.try_acquire("it"), 1000)


def peers_on_redis(url):
    rates, client = [pyrate.Rate(PLENTY, 1000)], redis.Redis.from_url(url)
    storage, item = limits.storage.RedisStorage(url), limits.RateLimitItemPerSecond(PLENTY)
    window = limits.strategies.FixedWindowRateLimiter(storage)
    yield "limits, fixed window", best_rate(lambda: window.hit(item, "it"), 2000)
    for using in ("fixed_window", "gcra"):
        quota, store = throttled.per_sec(PLENTY), throttled.RedisStore(server=url)
        limiter = throttled.Throttled(using=using, quota=quota, store=store)
        rate = best_rate(lambda it=limiter: not it.limit("it").limited, 2000)
        yield f"throttled-py, {using.replace('_', ' ')}", rate
    yield "pyrate-limiter, log", pyrate_rate(pyrate.RedisBucket.init(rates, client, "log"))
    store = pyrate.RedisStateStore(client, "state")
    yield "pyrate-limiter, GCRA", pyrate_rate(pyrate.StateBucket(rates, store=store))


def peers_on_one_machine(folder):
    rates = [pyrate.Rate(PLENTY, 1000)]
    yield "pyrate-limiter, manager", pyrate_rate(pyrate.MultiprocessBucket.init(rates))
    store = pyrate.MultiprocessStateStore.init()
    yield "pyrate-limiter, manager, GCRA", pyrate_rate(pyrate.StateBucket(rates, store=store))
    path = f"{folder}/pyrate.db"
    bucket = pyrate.SQLiteBucket.init_from_file(rates, db_path=path, use_file_lock=True)
    yield "pyrate-limiter, SQLite", pyrate_rate(bucket)


def grants(stores):
    heading("Limits that never bind", "store", "limiter", "grants a second", "speed-up", "target")
    for label, store in stores.items():
        peers = dict(peers_on_redis(store) if label == "Redis" else peers_on_one_machine(store))
        ours = pool_rate(store, 20_000)
        ratio = ours / max(peers.values())
        met = verdict(f"shared, {label}", "2x", ratio >= 2)
        row(label, "cuepool, with its tasks", round(ours), f"{ratio:.2f}x", met)
        for name, rate in peers.items():
            row(label, name, round(rate), "", "")


def in_processes(work, arguments):
    """What `work(argument)` returns in each of as many processes, which begin together."""
    results, barrier = fork.SimpleQueue(), fork.Barrier(len(arguments))

    def run(argument):
        barrier.wait()
        results.put(asyncio.run(work(argument)))

    processes = [fork.Process(target=run, args=(it,)) for it in arguments]
    for process in processes:
        process.start()
    answers = [results.get() for _ in processes]
    for process in processes:
        process.join()
    return answers


def starts_of(shared, rate, seconds, buffers):
    """When each process started its tasks, and how many requests it made."""

    async def work(buffer):
        pool, starts = Pool(CONCURRENCY, rate=Rate(rate), shared=shared), []

        async def note(_):
            starts.append(time.monotonic())
            await asyncio.sleep(0)

        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await pool.map(note, count(), buffer=buffer)
        return starts, pool._driver.limits.shared._client.member._serial

    starts, requests = zip(*in_processes(work, buffers), strict=True)
    return starts, sum(requests)


def even_shares(stores):
    columns = "of the rate", "most in 1 s", "most in 0.1 s", "gaps, ms", "shares", "trips a start"
    heading("Four processes share 200 a second", "store", *columns, "target")
    for label, store in stores.items():
        each, requests = starts_of(fresh(store), 200, 5, [20, 100, 100, 2000])
        starts = sorted(at for its in each for at in its)
        reached = (len(starts) - 1) / (starts[-1] - starts[0]) / 200
        gaps = statistics.quantiles([1000 * (b - a) for a, b in pairwise(starts)], n=20)
        shares, trips = [4 * len(its) / len(starts) for its in each], requests / len(starts)
        second, tenth = most_in_window(starts, 1), most_in_window(starts, 0.1)
        is_even = second <= 200 and tenth <= 25 and all(abs(it - 1) <= 0.2 for it in shares)
        met = reached >= 0.97 and is_even and trips <= 0.5
        row(
            label,
            f"{reached:.1%}",
            second,
            tenth,
            f"{gaps[0]:.1f} to {gaps[-1]:.1f}",
            f"{min(shares):.2f} to {max(shares):.2f}",
            trips,
            verdict(f"even shares, {label}", "97%, even, 0.5 trips", met),
        )


def lone_call(shared):
    """Microseconds, on a pool that is idle before each call."""

    async def run():
        pool, seconds = Pool(CONCURRENCY, rate=Rate(PLENTY), shared=shared), []
        for _ in range(200):
            await asyncio.sleep(0.001)
            began = time.perf_counter()
            await pool.run(instant, 1)
            seconds.append(time.perf_counter() - began)
        return statistics.median(seconds) * 1e6

    return asyncio.run(run())


def small_costs(stores):
    heading("What sharing costs", "store", "added to a lone call, µs", "with a key each, tasks/s")
    for label, store in stores.items():
        added = lone_call(fresh(store)) - lone_call(None)
        row(label, round(added), round(pool_rate(store, 5000, key=lambda item: item)))


def many_processes(stores):
    sizes = [2, 8, 32]
    heading("Grants a second, over all processes", "store", *(f"{it} processes" for it in sizes))
    for label, store in stores.items():
        cells = []
        for size in sizes:
            each, _ = starts_of(fresh(store, concurrency=False), PLENTY, 1.5, [None] * size)
            starts = [at for its in each for at in its]
            cells.append(round(len(starts) / (max(starts) - min(starts))))
        row(label, *cells)


COPY_IN_SQLITE = """
    WITH RECURSIVE numbers(n) AS (SELECT ?1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?2),
    model AS MATERIALIZED (SELECT expires, record FROM scopes WHERE name != 'pool' LIMIT 1)
    INSERT INTO scopes SELECT printf('%08x%024x', n * 2654435761 % 4294967296, n), expires, record
    FROM numbers, model ORDER BY 1
"""
COPY_IN_REDIS = """
    local record = redis.call('GET', KEYS[1])
    for n = ARGV[1], ARGV[2] do redis.call('SET', KEYS[1] .. n, record, 'EX', 3600) end
"""


def store_keys(shared, first, last):
    """Copy a real key's record, since tasks would take minutes to make so many."""
    if isinstance(shared.store, Path):
        [path] = shared.store.glob(f"{shared.name}.*/*/ledger.db")
        with closing(sqlite3.connect(path)) as file, file:
            file.execute("PRAGMA cache_size = -1000000")
            file.execute(COPY_IN_SQLITE, (first, last))
    else:
        with redis.Redis.from_url(shared.store) as client:
            model = next(client.scan_iter(f"cuepool:{{{shared.name}}}:[^p]*", 1000))
            for start in range(first, last, 50_000):
                client.eval(COPY_IN_REDIS, 1, model, start, min(start + 49_999, last))


def many_keys(stores):
    sizes = [0, 10**4, 10**6]
    title = "Tasks a second, each with a new key and its rate"
    heading(title, "store", *(f"{it:,} keys stored" for it in sizes))
    for label, store in stores.items():
        shared, cells = fresh(store), []
        for before, size in pairwise([0, *sizes]):
            if size:
                time.sleep(0.1)  # the last pool gives back its slots
                store_keys(shared, before + 1, size)

            async def run(shared=shared, size=size):
                pool = Pool(CONCURRENCY, per_key_rate=Rate(1, per=3600), shared=shared)
                return await pool.map(yielding, range(4000), key=lambda item: (size, item))

            seconds, result = time_once(run)
            assert result == list(range(4000))
            cells.append(round(4000 / seconds))
        row(label, *cells)


def main():
    with ExitStack() as stack:
        stores = {"one machine": stack.enter_context(tempfile.TemporaryDirectory())}
        caches = {}  # on these, every record is written twice
        if SERVER is None:
            print(f"\nSkipped on Redis: {MISSING}")
        else:
            stores["Redis"] = stack.enter_context(Redis()).url
            cache = Redis("--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru")
            caches["Redis that may evict"] = stack.enter_context(cache).url
        for table in (grants, even_shares, small_costs, many_processes, many_keys):
            table(stores | caches if table is small_costs else stores)
        time.sleep(0.1)  # the last pool gives back its slots
