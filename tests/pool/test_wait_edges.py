"""Deadlocks that are easy to miss, waits that only look like one, and waits that overlap."""

import asyncio
import sys

import pytest

from cuepool import Adaptive, Pool, PoolDeadlockError, Rate, Retry, stream

from ..loops import now
from .support import Work, assert_whole, ending_of, later, nap, same, started


def narrow_stream(pool, fn, items, concurrency=1, **options):
    """Its window is wider than its concurrency, so records wait for the stream itself."""
    values = stream(items).map_async(fn, pool=pool, concurrency=concurrency, buffer=4, **options)
    return values.to_list()


def add_one_that_retries(pool, **options):
    """It fails at 1, and is due again at 3."""
    work = Work(fails=lambda item: now() == 1)
    return pool.add(work, "retried", retry=Retry(retries=1, min_delay=2), **options)


# Records that wait for their own stream


async def test_a_record_that_awaits_a_key_behind_a_later_record_is_a_deadlock():
    async def work(item):
        await nap(1)
        return await pool.run(same, item, key="b")

    pool = Pool(9, per_key_concurrency=2)
    with pytest.raises(PoolDeadlockError, match=r"record 0 .* later items"):
        await narrow_stream(pool, work, "ab", key=same)
    assert now() == 1
    await assert_whole(pool)


async def test_a_record_that_needs_the_key_of_the_task_that_streams_is_a_deadlock():
    def work(item):
        return pool.run(same, item, key="k")

    pool = Pool(9)
    with pytest.raises(PoolDeadlockError):
        await pool.run(lambda: narrow_stream(pool, work, "ab"), key="k")
    await assert_whole(pool)


@pytest.mark.parametrize("key", [None, same])
async def test_a_record_that_waits_for_later_records_to_leave_the_queue_is_a_deadlock(key):
    pool = Pool(9)
    with pytest.raises(PoolDeadlockError, match="record 0"):
        await narrow_stream(pool, lambda item: pool.wait_for_size_below(2), "abc", key=key)
    await assert_whole(pool)


async def test_a_record_may_wait_for_the_tasks_of_others_to_leave_the_queue():
    pool = Pool(9)
    for _ in range(3):
        pool.add(nap, 1, key="k")
    await narrow_stream(pool, lambda item: pool.wait_for_size_below(2), "ab")
    assert now() == 2
    await pool.drain()


@pytest.mark.parametrize("nested", [False, True])
async def test_waiting_behind_a_record_whose_stream_will_go_on_is_no_deadlock(nested):
    def work(item):
        return pool.run(nap, 1) if nested else nap(1)

    pool = Pool(9)
    task = await started(narrow_stream(pool, work, "ab", key=same))
    assert (await pool.run(lambda: pool.run(nap, 1, key="b")), now()) == (1, 3)
    assert await task == [1, 1]


@pytest.mark.parametrize("front", ["map", "stream"])
async def test_waiting_behind_a_later_item_that_has_room_to_start_is_no_deadlock(front):
    def work(item):
        return pool.run(nap, 1, key="b") if item == 0 else nap(1)

    pool, key = Pool(9), "aba".__getitem__
    pool.add(nap, 5, key="b")
    if front == "map":
        assert await pool.map(work, range(3), key=key) == [1, 1, 1]
    else:
        assert await narrow_stream(pool, work, range(3), 2, key=key) == [1, 1, 1]
    assert now() == 8


# Retries


async def test_awaiting_a_retry_from_the_only_slot_is_a_deadlock():
    pool = Pool(1)
    handle = add_one_that_retries(pool)
    with pytest.raises(PoolDeadlockError, match="every slot"):
        await pool.run(lambda: handle)
    assert await handle == "retried"


async def test_awaiting_a_retry_of_another_key_is_no_deadlock():
    pool = Pool(9)
    handle = add_one_that_retries(pool, key="a")
    waiter = pool.add(lambda: handle, key="b")
    pool.add(same, 0, key="b")
    assert (await waiter, now()) == ("retried", 4)
    await pool.drain()


async def test_awaiting_a_retry_that_a_lower_per_key_limit_shuts_out_is_a_deadlock():
    pool = Pool(9, per_key_concurrency=2)
    handle = add_one_that_retries(pool, key="k")
    later(2, lambda: pool.resize(per_key_concurrency=1))
    with pytest.raises(PoolDeadlockError, match="another key"):
        await pool.run(lambda: handle, key="k")
    assert await handle == "retried"


# Slots and keys


async def test_a_slot_that_only_waits_for_input_is_no_deadlock():
    async def nothing_after_a_while():
        await nap(5)
        for item in ():
            yield item

    pool = Pool(2)
    pool.add(lambda: pool.map(same, nothing_after_a_while()))
    assert (await pool.run(lambda: pool.run(nap, 1)), now()) == (1, 6)


async def test_a_task_may_wait_for_a_queue_of_its_own_key_if_that_has_room():
    async def produce():
        for _ in range(3):
            pool.add(nap, 1, key="k")
        await pool.wait_for_size_below(1)

    pool = Pool(9, per_key_concurrency=2)
    await pool.run(produce, key="k")
    assert now() == 2
    await pool.drain()


async def test_a_pool_with_a_rate_finds_that_every_slot_awaits_it():
    pool = Pool(1, rate=Rate(10))
    with pytest.raises(PoolDeadlockError, match="every slot"):
        await pool.run(lambda: pool.run(nap, 1))


async def test_an_adaptive_pool_does_not_answer_a_held_key_with_more_slots():
    pool = Pool(Adaptive(9, min=2))
    with pytest.raises(PoolDeadlockError, match="another key"):
        await pool.run(lambda: pool.run(nap, 1, key="k"), key="k")


async def test_a_whole_chain_that_waits_behind_a_deadlock_is_spared():
    async def await_key(key):
        await nap(1)
        return await pool.run(same, "spared", key=key)

    pool = Pool(9)
    handles = [pool.add(await_key, needs, key=holds) for holds, needs in ("aa", "bc", "ca")]
    endings = await asyncio.gather(*handles, return_exceptions=True)
    assert [type(ending) for ending in endings] == [PoolDeadlockError, str, str]


# One wait ends while another goes on


@pytest.mark.parametrize("other", ["task", "producer"])
async def test_a_deadlock_is_still_found_after_another_wait_has_ended(other):
    pool = Pool(9)
    outer = pool.add(lambda: pool.map(lambda item: nap(5) if item else outer, [0, 1]))
    if other == "task":
        await pool.run(lambda: pool.run(nap, 1))
    else:
        for _ in range(2):
            pool.add(nap, 1, key="k")
        await pool.wait_for_size_below(1)
    assert (type(await ending_of(outer)), now()) == (PoolDeadlockError, 5)


async def test_a_producer_is_still_woken_after_a_tasks_wait_has_ended():
    pool = Pool(9)
    pool.add(lambda: pool.run(nap, 1))
    for _ in range(2):
        pool.add(nap, 5, key="k")
    await pool.wait_for_size_below(1)
    assert now() == 5
    await pool.drain()


async def test_producers_with_the_same_limit_can_be_woken_together():
    pool = Pool(1)
    for _ in range(3):
        pool.add(nap, 5)
    later(1, pool.clear_queue)
    await asyncio.gather(pool.wait_for_size_below(2), pool.wait_for_size_below(2))
    assert now() == 1
    await pool.drain()


async def test_the_watch_for_deadlocks_is_not_quadratic_in_the_tasks_that_wait():
    async def calls_made(waiters):
        pool, calls = Pool(waiters + 2), []
        middle = pool.add(same, pool.add(nap, 1))
        for _ in range(waiters):
            pool.add(same, middle)
        sys.setprofile(lambda frame, event, argument: calls.append(event))
        try:
            await pool.drain()
        finally:
            sys.setprofile(None)
        return len(calls)

    assert await calls_made(160) < 16 * await calls_made(20)
