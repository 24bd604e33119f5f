"""Tasks that use their own pool."""

import asyncio
import random
from contextlib import suppress

import pytest

from cuepool import Pool, PoolDeadlockError, Retry

from ..loops import now
from .support import (
    Events,
    Work,
    assert_whole,
    boom,
    ending_of,
    every_collection,
    every_front,
    later,
    nap,
    same,
    totals,
    trickle,
    via_add,
)


@every_front
async def test_a_task_may_await_its_own_pool(call):
    pool = Pool(2)
    assert await call(pool, lambda item: call(pool, nap, 1, key="inner"), key="outer") == 1


@every_collection
async def test_a_task_may_map_over_its_own_pool_with_the_slots_that_are_left(collect):
    pool = Pool(3)
    assert len(await pool.run(lambda: collect(pool, nap, [1] * 6))) == 6
    assert now() == 3


async def test_a_task_may_add_to_its_full_pool_and_its_own_key():
    def crawl(depth):
        for _ in range(2 if depth else 0):
            pool.add(crawl, depth - 1, key="site")

    pool = Pool(1)
    pool.add(crawl, 5, key="site")
    await pool.drain()
    assert totals(pool) == (63, 0, 0)


async def test_a_task_that_drains_its_own_pool_is_told_what_to_do():
    pool = Pool(9)
    with pytest.raises(PoolDeadlockError, match="await the handles"):
        await pool.run(pool.drain)
    assert await pool.run(Pool(1).drain) is None


@every_front
async def test_awaiting_a_task_that_needs_the_held_key_is_a_deadlock(call):
    pool, inner = Pool(9), Work()
    with pytest.raises(PoolDeadlockError, match="another key"):
        await pool.run(lambda: call(pool, inner, key="k"), key="k")
    assert now() == 0
    await pool.drain()
    assert len(inner.starts) == (call is via_add)
    await assert_whole(pool)


@every_front
async def test_a_key_with_room_to_spare_is_no_deadlock(call):
    pool = Pool(9, per_key_concurrency=2)
    pool.add(nap, 5, key="k")
    assert await pool.run(lambda: call(pool, nap, 1, key="k"), key="k") == 1
    assert now() == 6


@every_front
async def test_awaiting_the_pool_from_its_only_slot_is_a_deadlock(call):
    pool = Pool(1)
    with pytest.raises(PoolDeadlockError, match="second pool"):
        await pool.run(lambda: call(pool, nap, 1))
    await pool.drain()
    await assert_whole(pool)


@every_front
async def test_when_every_slot_awaits_the_pool_one_error_frees_the_rest(call):
    async def outer(seconds):
        await nap(seconds)
        return await call(pool, nap, 1)

    pool = Pool(3)
    records = await pool.map_settled(outer, [1, 2, 3])
    assert [record.status for record in records] == ["fulfilled", "fulfilled", "rejected"]
    assert isinstance(records[2].reason, PoolDeadlockError)
    await pool.drain()


@every_front
async def test_a_slot_that_will_come_free_is_no_deadlock(call):
    pool = Pool(2)
    pool.add(nap, 5)
    assert await pool.run(lambda: call(pool, nap, 1)) == 1
    assert now() == 6


async def test_a_deadlock_is_found_when_an_older_task_takes_the_last_slot():
    pool = Pool(2)
    handles = [pool.add(nap, 5), *(pool.add(lambda: pool.run(nap, 1)) for _ in range(2))]
    endings = await asyncio.gather(*handles, return_exceptions=True)
    assert ([type(ending) for ending in endings], now()) == ([int, int, PoolDeadlockError], 6)


async def test_a_deadlock_is_found_when_resize_makes_it():
    pool = Pool(2)
    pool.add(nap, 5)
    later(1, lambda: pool.resize(concurrency=1))
    with pytest.raises(PoolDeadlockError):
        await pool.run(lambda: pool.run(nap, 1))
    await pool.drain()


@every_collection
async def test_a_deadlock_is_found_when_a_slow_input_brings_it(collect):
    pool = Pool(1)
    with pytest.raises(PoolDeadlockError):
        await pool.run(lambda: collect(pool, same, trickle([1], gap=5)))
    assert now() == 5


@every_collection
async def test_a_deadlock_is_found_once_the_items_that_could_run_have_run(collect):
    pool = Pool(9)
    with pytest.raises(PoolDeadlockError):
        await pool.run(lambda: collect(pool, Work(), "akb", key=same), key="k")
    assert (now(), totals(pool)) == (1, (2, 1, 1))


async def test_two_tasks_that_need_each_others_key_get_one_error():
    async def cross(key):
        await nap(1)
        return await pool.run(same, "done", key=key)

    pool = Pool(9)
    handles = [pool.add(cross, "b", key="a"), pool.add(cross, "a", key="b")]
    endings = await asyncio.gather(*handles, return_exceptions=True)
    assert {type(ending) for ending in endings} == {str, PoolDeadlockError}


async def test_a_held_key_is_seen_through_a_chain_of_tasks():
    pool = Pool(9)
    with pytest.raises(PoolDeadlockError):
        await pool.run(lambda: pool.run(lambda: pool.run(nap, 1, key="k")), key="k")
    await assert_whole(pool)


@pytest.mark.parametrize("size", [1, 2, 3])
async def test_a_ring_of_handles_is_a_deadlock(size):
    pool = Pool(9)
    ring = [pool.add(lambda n: ring[(n + 1) % size], n) for n in range(size)]
    endings = await asyncio.gather(*ring, return_exceptions=True)
    assert {type(ending) for ending in endings} == {PoolDeadlockError}


async def test_a_ring_that_closes_through_a_queued_task_is_a_deadlock():
    pool = Pool(9)
    pool.add(nap, 1, key="k")
    first = pool.add(lambda: second)
    second = pool.add(lambda: first, key="k")
    endings = await asyncio.gather(first, second, return_exceptions=True)
    assert ({type(ending) for ending in endings}, now()) == ({PoolDeadlockError}, 1)


async def test_a_chain_of_handles_that_fills_the_pool_is_no_deadlock():
    pool = Pool(3)
    last = pool.add(nap, 5)
    for _ in range(5):
        last = pool.add(same, last)
    assert await last == 5


async def test_a_task_that_only_waits_behind_a_deadlock_is_spared():
    async def recover():
        await nap(1)
        with pytest.raises(PoolDeadlockError):
            await pool.run(same, 0, key="k")
        return "recovered"

    async def wait_behind():
        await nap(1)
        return await pool.run(same, "spared", key="k")

    pool = Pool(9)
    handles = [pool.add(recover, key="k"), pool.add(wait_behind)]
    assert await asyncio.gather(*handles) == ["recovered", "spared"]


@pytest.mark.parametrize(("concurrency", "key"), [(1, None), (9, "k")])
async def test_waiting_for_a_queue_that_cannot_shrink_is_a_deadlock(concurrency, key):
    async def produce():
        for _ in range(5):
            await pool.wait_for_size_below(2)
            pool.add(nap, 1, key=key)

    pool = Pool(concurrency)
    with pytest.raises(PoolDeadlockError):
        await pool.run(produce, key=key)
    await pool.drain()
    assert totals(pool) == (2, 1, 0)


async def test_a_task_may_wait_for_a_queue_that_others_work_off():
    async def produce():
        for _ in range(5):
            await pool.wait_for_size_below(1)
            pool.add(nap, 1)

    pool = Pool(2)
    await pool.run(produce)
    await pool.drain()
    assert totals(pool) == (6, 0, 0)


async def test_a_retry_policy_may_await_the_pool_but_not_its_tasks_key():
    def retry_if(key):
        return Retry(retries=1, retry_if=lambda error: pool.run(nap, 1, key=key))

    pool = Pool(1)
    await pool.run(Work(fails=lambda item: now() == 1), 0, key="k", retry=retry_if("other"))
    with pytest.raises(PoolDeadlockError):
        await pool.run(boom, key="k", retry=retry_if("k"))
    await assert_whole(pool)


async def test_a_task_that_another_task_awaits_the_pool_for_gets_no_false_alarm():
    async def start_helper():
        helpers.append(asyncio.create_task(pool.run(nap, 1)))
        await nap(5)

    pool, helpers = Pool(1), []
    await pool.run(start_helper)
    assert (await helpers[0], now()) == (1, 6)


@pytest.mark.parametrize("way", ["handle", "pool", "timeout"])
async def test_stopping_the_outer_task_cancels_the_inner_one_once(way):
    pool, inner = Pool(2), Work(9, clean_up=0.5)
    outer = pool.add(lambda: pool.run(inner, 0), timeout=1 if way == "timeout" else None)
    if way != "timeout":
        later(1, outer.cancel if way == "handle" else pool.cancel)
    await ending_of(outer)
    assert (inner.ends, now()) == ([(0, 1.5)], 1.5)
    await assert_whole(pool)


async def test_a_ring_that_closes_when_another_item_ends_is_a_deadlock():
    pool = Pool(9)
    outer = pool.add(lambda: pool.map(lambda item: nap(1) if item else outer, [0, 1]))
    assert isinstance(await ending_of(outer), PoolDeadlockError)
    await assert_whole(pool)


async def grow_tree(pool, rng, keys, depth):
    """Use the pool in a random way, from tasks that do the same."""

    def child(item):
        return grow_tree(pool, rng, keys, depth - 1)

    def key(item=None):
        return rng.choice(keys)

    await nap(rng.randrange(3))
    if not depth:
        return
    items, way = range(rng.randrange(5)), rng.randrange(6)
    if way == 0:
        await pool.run(child, 0, key=key())
    elif way == 1:
        for handle in [pool.add(ending_of_call, child, key=key()) for _ in items]:
            await handle
    elif way == 2:
        await pool.map(child, rng.choice([list, iter, trickle])(items), key=key)
    elif way == 3:
        await pool.map_settled(child, items, key=key, retry=Retry(retries=1, min_delay=1))
    elif way == 4:
        async with pool.each(child, items, key=key) as results:
            async for _ in results:
                await child(0)
    else:
        for _ in items:
            await pool.wait_for_size_below(2)
            pool.add(ending_of_call, child, key=key())


async def ending_of_call(fn):
    with suppress(PoolDeadlockError):
        await fn(0)


@pytest.mark.parametrize("seed", range(40))
async def test_random_nesting_never_hangs(seed):
    rng = random.Random(seed)
    pool = Pool(rng.choice([1, 2, 3, 6, 20]), per_key_concurrency=rng.choice([1, 1, 2]))
    await ending_of_call(lambda _: grow_tree(pool, rng, [None, "a", "b", "c"], 3))
    await pool.drain()
    await assert_whole(pool)


@pytest.mark.parametrize("seed", range(20))
async def test_random_nesting_with_room_to_spare_raises_no_false_alarm(seed):
    events = Events()
    pool = Pool(500, per_key_concurrency=500, hooks=events.hooks)
    await grow_tree(pool, random.Random(seed), [None, "a"], 3)
    await pool.drain()
    assert set(events.kinds) <= {"start", "success"}
