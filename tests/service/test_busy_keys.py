"""Tenants within one collection, and cancelling keys in a large pool."""

import asyncio
import cProfile
import pstats

import pytest

from cuepool import Pool, PoolCancelledError, Retry, blocking

from ..loops import now, turns
from ..pool.support import Work, boom, ending_of, every_collection, nap, same, totals


@every_collection
@pytest.mark.parametrize("kind", [list, iter])
async def test_a_fair_collection_finds_a_tenant_behind_a_long_run(collect, kind):
    pool, work = Pool(4, per_key_concurrency=4, fair=True), Work()
    await collect(pool, work, kind("a" * 1000 + "b"), key=same)
    assert (dict(work.starts)["b"] <= 2, now()) == (True, 251)


async def test_it_keeps_to_a_buffer():
    pool, work = Pool(4, per_key_concurrency=4, fair=True), Work()
    await pool.map(work, "a" * 100 + "b", key=same, buffer=8)
    assert dict(work.starts)["b"] >= 23


async def test_it_leaves_room_in_a_bounded_queue():
    pool = Pool(4, per_key_concurrency=4, fair=True, max_queued=20)
    mapping = asyncio.create_task(pool.map(Work(), "a" * 100, key=same))
    await nap(0.5)
    assert await asyncio.gather(*(pool.run(same, n, key="b") for n in range(9))) == list(range(9))
    await mapping


async def calls_to_cancel(count):
    pool = Pool(count)
    for key in range(count):
        pool.add(nap, 9, key=key)
    await turns()
    with cProfile.Profile() as profile:
        for key in range(count):
            pool.cancel(key=key)
    await pool.drain()
    assert totals(pool) == (0, 0, count)
    return pstats.Stats(profile).total_calls


async def test_cancelling_each_key_takes_steps_in_proportion_to_their_number():
    assert await calls_to_cancel(400) < 5 * await calls_to_cancel(100)


async def test_cancelling_a_key_reaches_all_of_its_tasks_and_no_others():
    pool = Pool(9, per_key_concurrency=4)
    ours = [pool.add(nap, seconds, key="k") for seconds in (9, 1, 9)]
    ours.append(pool.add(boom, key="k", retry=Retry(attempts=2, retry_if=lambda _: nap(9))))
    other = pool.add(nap, 3, key="other")
    await nap(2)
    pool.cancel(key="k")
    endings = [type(await ending_of(it)) for it in ours]
    assert endings == [PoolCancelledError, int, PoolCancelledError, PoolCancelledError]
    assert (await other, now()) == (3, 3)


def test_it_reaches_a_nested_call_that_has_borrowed_the_key():
    pool = blocking.Pool(1)

    @pool.wrap(key=lambda: "k")
    def inner(ctx):
        pool.cancel(key="k")
        return ctx.signal.aborted

    assert pool.wrap(lambda: inner(), key=lambda: "k")()
