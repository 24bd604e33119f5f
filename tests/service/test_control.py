"""Closing a pool, steering one key, and what `stats` shows of it."""

import asyncio
import itertools
from functools import partial

import pytest

from cuepool import (
    Breaker,
    KeyStats,
    Overloaded,
    Pool,
    PoolCancelledError,
    PoolClosedError,
    Retry,
    stream,
)

from ..loops import now
from ..pool.support import (
    Work,
    assert_whole,
    boom,
    ending_of,
    every_front,
    load,
    nap,
    outlast_cancels,
    same,
    started,
)


async def overloaded(seconds):
    raise Overloaded(seconds)


async def test_close_lets_work_finish_even_if_it_was_paused():
    pool = Pool(1)
    pool.pause()
    handles = [pool.add(nap, 1) for _ in range(3)]
    assert (await pool.close(), now(), await handles[-1]) == ([], 3, 1)


async def test_close_cancels_what_is_left_and_returns_those_handles(caplog):
    pool = Pool(2)
    stubborn = pool.add(outlast_cancels, 9)
    handles = [pool.add(nap, 2) for _ in range(3)]
    caller = await started(pool.wrap(nap)(9))
    assert (set(await pool.close(timeout=3)), now()) == ({stubborn, *handles[1:]}, 4)
    assert type(await ending_of(caller)) is PoolCancelledError
    await pool.drain()


async def test_close_stops_a_collection_from_reading():
    pool = Pool(2)
    caller = await started(pool.map_settled(Work(), itertools.count()))
    await pool.close()
    error = await ending_of(caller)
    assert ([it.status for it in error.results], now()) == (["fulfilled"] * 2, 1)


@every_front
async def test_a_closed_pool_refuses_work_until_it_is_entered(call):
    pool = Pool(1)
    await pool.close()
    for refused in (
        call(pool, same),
        pool.wrap(nap)(1),
        stream([0]).map_async(same, pool=pool).drain(),
    ):
        assert type(await ending_of(refused)) is PoolClosedError
    with pytest.raises(PoolClosedError):
        await pool.slot().__aenter__()
    async with pool:
        assert await call(pool, same, 1) == 1


@pytest.mark.parametrize(
    ("method", "statuses"),
    [("cancel", ["cancelled"] * 3), ("clear_queue", ["succeeded", "succeeded", "cancelled"])],
)
async def test_one_key_can_be_cancelled_or_cleared(method, statuses):
    pool = Pool(9, per_key_concurrency=2, retry=Retry(retries=1, min_delay=2))
    works = [Work(0, fails=lambda item: now() == 0), Work(2), Work()]
    handles = [pool.add(work, 0, key="k") for work in works]
    others = [pool.add(nap, 2, key="other") for _ in range(3)]
    await nap(1)
    getattr(pool, method)(key="k")
    assert await asyncio.gather(*others) == [2] * 3
    assert [handle.status for handle in handles] == statuses
    await assert_whole(pool)


@pytest.mark.parametrize("key", ["k", None])
async def test_one_key_can_be_paused(key):
    pool, work = Pool(1), Work()
    pool.pause(key="k")
    pool.add(work, "paused", key="k")
    await pool.run(work, "other", key="other")
    await nap(1)
    assert (load(pool), pool.stats().paused) == ((1, 0, 0), False)
    pool.resume(key=key)
    await pool.drain()
    assert work.starts == [("other", 0), ("paused", 2)]


async def test_holds_show_in_stats_and_can_be_cleared_by_key():
    pool = Pool(9)
    for key, seconds in [("a", 5), ("b", 7)]:
        await ending_of(pool.run(overloaded, seconds, key=key))
    await nap(1)
    held = partial(KeyStats, queued=0, running=0, retrying=0, waiting_for="hold")
    assert pool.stats().keys == (held("a", held_for=4), held("b", held_for=6))
    handles = [pool.add(now, key=key) for key in "ab"]
    pool.clear_holds(key="b")
    assert await asyncio.gather(*handles) == [5, 1]


async def test_clear_holds_lifts_the_pools_hold_and_closes_its_breaker():
    pool = Pool(9, breaker=Breaker(1, give_up=0))
    await asyncio.gather(pool.run(overloaded, 50), pool.run(boom), return_exceptions=True)
    assert (pool.stats().held_for, pool.stats().breaker) == (50, "given_up")
    pool.clear_holds()
    assert (pool.stats().held_for, pool.stats().breaker, await pool.run(now)) == (0, "closed", 0)


@pytest.mark.parametrize("key", [None, "k"])
async def test_stats_give_the_oldest_wait_without_looking_at_keys(key):
    pool = Pool(1)
    pool.add(nap, 9, key=key)
    await nap(1)
    oldest = pool.add(nap, 1, key=key, priority=-1)
    await nap(2)
    pool.add(nap, 1, key=key)
    await nap(1)
    pool.pause()
    stats = pool.stats(keys=False)
    assert (stats.oldest_wait, stats.paused, stats.keys) == (3, True, ())
    oldest.cancel()
    assert pool.stats().oldest_wait == 1
    pool.cancel()
    assert pool.stats().oldest_wait == 0
