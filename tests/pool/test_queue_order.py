"""Who starts next, when keys, retries, cancels and an `each` that is not read get in the way."""

import timeit

import pytest

from cuepool import Hooks, Pool, PoolCancelledError, Retry, stream

from ..loops import now
from .support import (
    Boom,
    Work,
    assert_whole,
    boom,
    ending_of,
    later,
    load,
    nap,
    same,
    started,
    totals,
)

with_and_without_key = pytest.mark.parametrize("key", [None, "k"])


def retry_after(seconds):
    return Retry(retries=1, min_delay=seconds)


def failing_once(*items, seconds=1):
    def fails(item):
        return item in items and work.started.count(item) == 1

    work = Work(seconds, fails=fails)
    return work


def add_and_cancel(pool, count):
    """Leave the line so many cancelled entries that it may be cleared of them."""
    for _ in range(count):
        pool.add(boom, priority=-9).cancel()


def adding_on_success(concurrency, work):
    """A pool whose first success adds "late", at a moment when a slot has just come free."""

    def add_one(event):
        if totals(pool)[0] == 1:
            pool.add(work, "late")

    pool = Pool(concurrency, hooks=Hooks(on_success=add_one))
    return pool


# Keys


async def test_a_key_keeps_its_limit_after_one_of_its_two_tasks_has_ended():
    pool, work = Pool(9, per_key_concurrency=2), Work(5)
    pool.add(work, 0, key="k")
    await pool.run(nap, 1, key="k")
    await pool.map(work, "akk", key=same)
    assert work.start_times == [0, 1, 1, 5]


async def test_a_keys_limit_is_asked_for_once_while_it_has_work():
    asked = []
    pool = Pool(9, per_key_concurrency=lambda key: asked.append(key) or 1)
    await pool.map(Work(), "aaba", key=same)
    assert asked == ["a", "b"]


async def test_a_new_per_key_limit_applies_to_keys_that_come_later():
    pool, work = Pool(9), Work()
    pool.resize(per_key_concurrency=2)
    await pool.map(work, "kkk", key=same)
    assert work.start_times == [0, 0, 1]


async def test_a_lower_per_key_limit_holds_back_a_task_that_only_lacked_a_slot():
    pool, work = Pool(2, per_key_concurrency=2), Work(5)
    pool.add(nap, 1)
    pool.add(work, 0, key="k")
    pool.add(work, 1, key="k")
    pool.resize(per_key_concurrency=1)
    await pool.drain()
    assert work.start_times == [0, 5]


async def test_an_item_whose_key_fails_is_named_and_counted():
    pool = Pool(1)
    with pytest.raises(Boom) as caught:
        await pool.map(same, [0], key=boom)
    assert caught.value.__notes__ == ["cuepool: in item 0, before it started"]
    assert totals(pool) == (0, 1, 0)


async def test_clear_queue_counts_each_task_once():
    pool = Pool(1)
    pool.add(nap, 1)
    for key in (None, "a", "a", "b"):
        pool.add(boom, key=key)
    assert pool.clear_queue() == 4
    await pool.drain()


# Retries whose delay is over


async def test_two_retries_of_one_key_wait_for_a_slot_oldest_first():
    pool, work = Pool(2, per_key_concurrency=2), failing_once(3, 1)
    pool.add(work, 3, key="k", retry=retry_after(3))
    pool.add(work, 1, key="k", retry=retry_after(1))
    later(0.5, pool.pause)
    later(5, pool.resume)
    await pool.drain()
    assert work.starts[2:] == [(3, 5), (1, 5)]


async def test_a_retry_takes_over_its_key_from_a_task_that_goes_into_backoff():
    pool, work = Pool(9, per_key_concurrency=2), failing_once(1, 3, seconds=same)
    pool.add(work, 1, key="k", retry=retry_after(1))
    pool.add(work, 3, key="k", retry=retry_after(9))
    pool.resize(per_key_concurrency=1)
    await pool.drain()
    assert work.starts[2:] == [(1, 3), (3, 12)]


async def retry_that_lacks_a_slot(pool, work, key):
    handle = pool.add(work, "retry", key=key, retry=retry_after(1))
    pool.add(nap, 4)
    await nap(3)
    assert load(pool) == (0, 1, 1)
    return handle


@with_and_without_key
async def test_cancelling_a_retry_that_lacks_a_slot_frees_its_key(key):
    pool, work = Pool(1), failing_once("retry")
    handle = await retry_that_lacks_a_slot(pool, work, key)
    pool.add(work, "next", key=key)
    handle.cancel()
    await pool.drain()
    assert work.starts == [("retry", 0), ("next", 5)]


@with_and_without_key
async def test_cancelling_the_pool_reaches_a_retry_that_lacks_a_slot(key):
    pool, work = Pool(1), failing_once("retry")
    handle = await retry_that_lacks_a_slot(pool, work, key)
    pool.cancel()
    await pool.drain()
    assert (handle.status, work.started) == ("cancelled", ["retry"])
    await assert_whole(pool)


async def test_a_streams_retry_keeps_to_its_concurrency_after_clear_queue():
    pool, work = Pool(9), failing_once(1, seconds=same)
    values = stream([1, 5, 2, 2]).map_async(
        work, pool=pool, concurrency=1, buffer=4, retry=retry_after(2)
    )
    later(2, pool.clear_queue)
    assert isinstance(await ending_of(values.drain()), PoolCancelledError)
    assert work.starts == [(1, 0), (5, 1), (1, 6)]


# Many cancels


@pytest.mark.parametrize("priority", [0, -1])
async def test_a_retry_that_lacks_a_slot_outlasts_many_cancels(priority):
    pool, work = Pool(1), failing_once("retry")
    pool.add(work, "retry", retry=retry_after(1))
    pool.add(nap, 4)
    pool.add(work, "next", priority=priority)
    await nap(3)
    add_and_cancel(pool, 200)
    await pool.drain()
    assert work.starts == [("retry", 0), ("retry", 5), ("next", 6)]


async def test_a_retry_that_is_alone_in_line_outlasts_many_cancels():
    pool, work = Pool(1), failing_once("retry")
    handle = await retry_that_lacks_a_slot(pool, work, None)
    add_and_cancel(pool, 200)
    assert (await handle, now()) == ("retry", 6)


@pytest.mark.parametrize("in_some_order", [list, sorted, reversed])
async def test_priorities_keep_their_order_through_many_cancels(in_some_order):
    pool, work = Pool(1), Work()
    pool.pause()
    priorities = [(150 + number * 37) % 300 for number in range(300)]
    handles = {priority: pool.add(work, priority, priority=priority) for priority in priorities}
    for priority in in_some_order(priorities):
        if priority % 10 != 5:
            handles[priority].cancel()
    pool.resume()
    await pool.drain()
    assert work.started == list(range(295, 0, -10))


async def test_a_cancel_in_a_long_line_stays_cheap_after_many_others():
    def cost_of_a_cancel():
        return min(timeit.repeat(lambda: add_and_cancel(pool, 1), number=1, repeat=30))

    pool = Pool(1)
    pool.pause()
    for _ in range(1000):
        pool.add(boom)
    at_first = cost_of_a_cancel()
    add_and_cancel(pool, 1200)
    assert cost_of_a_cancel() < 5 * at_first
    pool.cancel()


# A task that a hook adds goes behind those that were waiting


@pytest.mark.parametrize("cancels", [0, 200])
@pytest.mark.parametrize("priority", [0, 1])
async def test_a_task_from_a_hook_goes_behind_a_queued_one(priority, cancels):
    pool = adding_on_success(1, work := Work())
    pool.add(work, "first")
    unwanted = [pool.add(boom) for _ in range(cancels)]
    pool.add(work, "queued", priority=priority)
    unwanted += [pool.add(boom, priority=2) for _ in range(cancels)]
    for handle in unwanted:
        handle.cancel()
    await pool.drain()
    assert work.started == ["first", "queued", "late"]


async def test_a_task_from_a_hook_goes_behind_a_retry():
    pool = adding_on_success(1, work := failing_once("retry"))
    await retry_that_lacks_a_slot(pool, work, None)
    await pool.drain()
    assert work.started == ["retry", "retry", "late"]


async def test_a_task_from_a_hook_goes_behind_a_record_that_waited_for_its_stream():
    pool = adding_on_success(2, work := Work())
    task = await started(stream([0, 1]).map_async(work, pool=pool, concurrency=1, buffer=4).drain())
    pool.add(nap, 9)
    await task
    await pool.drain()
    assert work.starts == [(0, 0), (1, 1), ("late", 2)]


# An `each` that is not read holds its items back, unless others wait behind them


async def test_an_unread_each_lets_through_all_who_wait_for_its_key():
    pool, work = Pool(2), Work()
    async with pool.each(work, "k" * 6, key=same) as results:
        await anext(results)
        await nap(9)
        assert len(work.starts) == 3
        handles = [pool.add(nap, 1, key="k") for _ in range(2)]
        assert (await handles[1], now()) == (1, 15)


async def test_an_unread_each_is_held_back_once_nobody_else_waits():
    pool, work = Pool(2), Work()
    for timeout in (7, 8, 9):
        pool.add(nap, 1, key="k", timeout=timeout)
    await pool.drain()
    async with pool.each(work, "k" * 6, key=same) as results:
        await anext(results)
        await nap(9)
        assert len(work.starts) == 3


def each_with_a_retry(pool, work):
    """Item 0 has the key "k", and is due again at 6, when unread results fill the window."""
    return pool.each(work, range(9), key={0: "k"}.get, retry=retry_after(5))


async def test_the_retry_of_an_unread_each_starts_only_for_a_task_that_still_waits_behind_it():
    pool, work = Pool(2), failing_once(0)
    async with each_with_a_retry(pool, work) as results:
        await anext(results)
        for handle in [pool.add(boom, key="k", timeout=timeout) for timeout in (8, 9)]:
            handle.cancel()
        await nap(9)
        assert work.started.count(0) == 1
        assert (await pool.run(nap, 1, key="k"), now()) == (1, 12)


async def test_the_retry_of_an_unread_each_starts_for_another_retry_behind_it():
    pool, work = Pool(2, per_key_concurrency=2), failing_once(0, "other")
    async with each_with_a_retry(pool, work) as results:
        await anext(results)
        await pool.run(work, "other", key="k", retry=retry_after(9))
        assert [item for item, _ in work.starts[-2:]] == [0, "other"]
