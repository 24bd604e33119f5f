"""A call that has the pool to itself skips the scheduler, and must notice when it no longer has."""

import asyncio
import gc
import weakref

import pytest

from cuepool import (
    AbortSignal,
    AnyOf,
    Cancelled,
    Fulfilled,
    Overloaded,
    Pool,
    PoolDeadlockError,
    Rate,
    Retry,
    merge,
    stream,
)

from ..loops import now, turns
from .support import (
    Thing,
    Work,
    assert_whole,
    boom,
    by_each,
    ending_of,
    every_collection,
    fail_after,
    later,
    nap,
    same,
    started,
    trickle,
)

lists_and_iterators = pytest.mark.parametrize("wrap", [list, iter])


def fails_once(work):
    def attempt(item, ctx):
        return work(item) if ctx.attempt > 1 else fail_after(0)

    return attempt


# Collections


@lists_and_iterators
async def test_a_slot_that_was_taken_while_a_result_waited_is_not_taken_again(wrap):
    pool, work = Pool(2), Work(lambda item: 9 if item == "added" else 1)
    async for record in pool.each(work, wrap(range(6))):
        if record.index == 0:
            pool.add(work, "added")
    await pool.drain()
    assert work.peak == 2


async def test_an_input_that_takes_the_free_slot_makes_its_own_item_wait():
    def items():
        yield 0
        pool.add(work, "added")
        yield 1

    pool, work = Pool(1), Work()
    await by_each(pool, work, items())
    assert work.starts == [(0, 0), ("added", 1), (1, 2)]


@every_collection
@pytest.mark.parametrize("limit", [1, 2])
async def test_an_item_waits_for_a_key_that_other_items_hold(collect, limit):
    pool = Pool(limit + 1, per_key_concurrency=limit)
    work = Work(lambda item: 5 if item == "held" else 1)
    await collect(pool, work, iter(["held"] * limit + ["short", "held"]), key=same)
    assert work.starts[-1] == ("held", 5)
    await assert_whole(pool)


async def test_a_key_stays_taken_when_one_of_its_items_makes_way_for_another_key():
    pool, keys = Pool(2, per_key_concurrency=2), {1: "a", 9: "a", 5: "b"}
    mapping = await started(pool.map(nap, iter(keys), key=keys.get))
    await nap(2)
    assert {key.key: key.running for key in pool.stats().keys} == {"a": 1, "b": 1}
    await mapping


async def test_a_record_error_from_an_earlier_stage_is_not_skipped():
    with pytest.raises(ZeroDivisionError):
        await stream([1, 1, 0, 1]).map(lambda item: 1 / item).map_async(nap).to_list()


@every_collection
@pytest.mark.parametrize("is_late", [False, True])
async def test_each_new_key_gets_its_own_limit(collect, is_late):
    pool = Pool(2, per_key_concurrency=1 if is_late else len)
    later(0.5, lambda: is_late and pool.resize(per_key_concurrency=len))
    work = Work()
    await collect(pool, work, iter(["a", "b", "cc", "cc"]), key=same)
    assert work.start_times == [0, 0, 1, 1]


@every_collection
async def test_every_item_is_asked_once_for_its_key_with_its_index(collect):
    asked = []
    await collect(Pool(1), nap, [1, 1, 1], key=lambda item, index: asked.append(index))
    assert asked == [0, 1, 2]


@every_collection
async def test_every_item_is_asked_for_its_priority(collect):
    asked = []
    await collect(Pool(1), nap, [1, 2, 3], priority=lambda item: asked.append(item) or 0)
    assert asked == [1, 2, 3]


async def test_a_task_whose_key_falls_free_gets_the_slot_before_later_items():
    pool, work = Pool(2), Work()
    pool.add(work, "first", key="k")
    pool.add(work, "second", key="k")
    pool.add(work, "third", key="k")
    await pool.map(work, range(4))
    assert [instant for item, instant in work.starts if isinstance(item, str)] == [0, 1, 2]


@lists_and_iterators
async def test_a_retry_gets_the_slot_of_a_map_that_began_during_its_backoff(wrap):
    pool, work = Pool(1), Work()
    pool.add(fails_once(work), "retry", retry=Retry(retries=1, min_delay=1.5))
    await turns()
    await pool.map(work, wrap(range(4)))
    assert work.starts == [(0, 0), (1, 1), ("retry", 2), (2, 3), (3, 4)]


async def test_a_window_that_has_shrunk_reads_nothing_until_it_has_room():
    pool, read = Pool(4), []
    items = (read.append(item) or 1 for item in range(9))
    async with pool.each(nap, items) as results:
        await anext(results)
        await nap(2)
        pool.resize(concurrency=2)
        counts = [(await anext(results), len(read))[1] for _ in range(3)]
    assert counts == [5, 5, 6]


async def test_a_window_that_shrank_during_a_read_gets_back_to_its_size():
    pool, work = Pool(4), Work()
    async with stream([0, 0, 0, 3, 0]).map_async(nap).map_async(work, pool=pool) as results:
        await anext(results)
        pool.resize(concurrency=1)
        for _ in range(2):
            await anext(results)
            await nap(9)
    assert work.started == [0, 0, 0, 3]


@pytest.mark.parametrize("place", ["tap", "key"])
async def test_a_stage_may_resize_the_pool_of_a_later_one(place):
    def tune(item):
        if item == 4:
            pool.resize(concurrency=4)

    async def slow(item):
        await nap(10)
        return item

    pool, chain = Pool(1), stream(trickle(range(8), gap=1))
    if place == "tap":
        chain = chain.tap(tune).map_async(same, concurrency=8)
    else:
        chain = chain.map_async(same, concurrency=8, key=tune)
    assert await chain.map_async(slow, pool=pool).to_list() == list(range(8))


@pytest.mark.parametrize("wrap", [list, trickle])
@pytest.mark.parametrize("option", ["key", "priority"])
async def test_a_label_of_an_ordered_stream_may_call_its_pool(wrap, option):
    pool = Pool(2)
    label = {option: lambda item: pool.resume() or item}
    assert await stream(wrap(range(3))).map_async(same, pool=pool, **label).to_list() == [0, 1, 2]


async def test_no_item_starts_after_an_abort_from_a_task_that_ends_beside_another():
    async def work(item):
        begun.append(item)
        await gate.wait()
        if item == 0:
            signal.abort()

    begun, gate, signal = [], asyncio.Event(), AbortSignal()
    later(1, gate.set)
    await Pool(2).map_settled(work, range(9), signal=signal)
    assert begun == [0, 1]


async def test_a_retry_gains_nothing_from_an_earlier_item_that_was_in_line_twice():
    async def work(item, ctx):
        begun.append((item, now()))
        await (fail_after if item != "b" and ctx.attempt == 1 else nap)(2)

    def offer_twice():
        for limit in (2, 1, 2):
            pool.resize(per_key_concurrency=limit)

    pool, begun = Pool(3, retry=1), []
    pool.add(nap, 99, key="b")
    pool.add(nap, 1)
    pool.add(nap, 1.5)
    later(0.5, offer_twice)
    later(2, pool.add, work, "older")
    later(2.5, pool.resume)
    later(3.5, lambda: pool.add(nap, 99, priority=1))
    await pool.map(work, iter("bc"), key=same, buffer=1)
    await pool.drain()
    assert begun == [("b", 1), ("older", 2), ("c", 3), ("older", 5), ("c", 7)]


@pytest.mark.parametrize("ordered", [False, True])
async def test_a_result_is_let_go_as_it_is_handed_over(ordered):
    async def make(item):
        await nap(item)
        return Thing()

    async with stream([0, 9, 9]).map_async(make, ordered=ordered) as results:
        seen = weakref.ref(await anext(results))
        await nap(1)
        assert seen() is None


async def test_a_stage_that_a_resize_has_filled_before_its_first_pull_keeps_its_window():
    pool, work = Pool(4), Work()
    stage = stream(range(4)).map_async(work, pool=pool, concurrency=2, ordered=False)
    async with merge(["first"], stage) as results:
        await anext(results)
        pool.resize(concurrency=5)
        assert [value async for value in results] == [0, 1, 2, 3]
    assert work.start_times == [0, 0, 1, 1]


async def test_a_paused_pool_keeps_nothing_that_an_each_had_held_back():
    pool, items = Pool(2), [Thing() for _ in range(6)]
    last = weakref.ref(items[3])
    async with pool.each(lambda item: nap(1), items, key=lambda item: "one") as results:
        await anext(results)
        await nap(9)
        pool.pause()
    del items, results
    gc.collect()
    assert last() is None


@pytest.mark.parametrize("wrap", [list, trickle])
async def test_a_deadlock_is_found_when_the_last_item_that_could_end_has(wrap):
    async def item(name):
        if name == "stuck":
            await outer
        await nap(1)

    async def consume():
        names = wrap(["stuck", "fine", "unread"])
        await stream(names).map_async(item, pool=pool, concurrency=2).drain()

    pool = Pool(4)
    outer = pool.add(consume)
    assert isinstance(await ending_of(outer), PoolDeadlockError)
    assert now() == 1
    await assert_whole(pool)


async def test_an_item_without_a_key_does_not_show_as_a_key():
    pool = Pool(1)
    mapping = await started(pool.map(nap, iter([1, 2]), key={1: "a"}.get))
    await nap(2)
    assert not pool.stats().keys
    await mapping


# The last items of a map


async def test_a_task_that_the_input_adds_as_it_ends_gets_the_free_slot():
    def items():
        yield from (1, 9)
        pool.add(work, 2)

    pool, work = Pool(2), Work(same)
    await pool.map(work, items())
    assert work.starts == [(1, 0), (9, 0), (2, 1)]


async def test_an_item_whose_key_fails_is_not_taken_for_the_end_of_the_input():
    work = Work(same)
    await Pool(2).map_settled(work, [1, 9, 0, 2], key=lambda item: None if item else boom())
    assert work.starts == [(1, 0), (9, 0), (2, 1)]


async def test_an_input_that_has_ended_is_not_read_again():
    class Growing:
        """Like a file that is still being written, it has more after its end."""

        def __iter__(self):
            return self

        def __next__(self):
            if (item := next(items)) is None:
                raise StopIteration
            return item

    items = iter([1, 2, 3, None, 4, None])
    assert await Pool(3).map(nap, Growing()) == [1, 2, 3]


async def test_a_cancel_just_after_an_item_has_ended_spares_it_and_later_tasks():
    def other_items():
        try:
            yield from range(9)
        finally:
            pool.cancel()
            added.append(pool.add(nap, 1))

    async def item(seconds):
        await nap(seconds)
        # The other call's next item is due on this worker, which closes its input instead.
        await anext(others)
        signal.abort()

    pool, signal, added = Pool(4), AbortSignal(), []
    async with pool.each(same, other_items(), signal=signal, buffer=1) as others:
        await anext(others)
        await nap(1)
        records = await pool.map_settled(item, [1, 9])
    assert [type(record) for record in records] == [Fulfilled, Cancelled]
    assert await added[0] == 1
    await assert_whole(pool)


# A backlog of added tasks


async def test_a_backlog_that_forms_after_a_shrink_waits_for_the_new_limit():
    pool, work = Pool(2), Work(same)
    pool.add(work, 1)
    pool.add(work, 2)
    pool.resize(concurrency=1)
    await pool.add(work, 3)
    assert work.starts[-1] == (3, 2)


async def test_a_backlog_keeps_to_the_rate():
    pool, work = Pool(1, rate=Rate(1, per=5)), Work()
    await asyncio.gather(*(pool.add(work, item) for item in range(3)))
    assert work.start_times == [0, 5, 10]


async def test_a_backlog_lets_an_older_retry_go_first():
    pool, work = Pool(1), Work()
    pool.add(fails_once(work), "retry", retry=Retry(retries=1, min_delay=0.5))
    await turns()
    await asyncio.gather(*(pool.add(work, item) for item in range(3)))
    assert work.started == [0, "retry", 1, 2]


@pytest.mark.parametrize("priority", [-1, 0, 1])
async def test_a_cancelled_task_is_not_part_of_the_next_backlog(priority):
    pool, work = Pool(1), Work()
    pool.add(work, "first")
    pool.add(work, "cancelled", priority=priority).cancel()
    await asyncio.gather(*(pool.add(work, item) for item in range(2)))
    assert work.started == ["first", 0, 1]


async def test_a_task_that_is_added_after_a_backlog_has_gone_starts_at_once():
    pool = Pool(1)
    await asyncio.gather(*(pool.add(nap, 1) for _ in range(3)))
    handle = pool.add(nap, 1)
    assert handle.status == "running"
    await handle


async def test_a_keyed_task_that_ends_ahead_of_a_backlog_frees_its_key():
    pool = Pool(1)
    pool.add(nap, 1, key="k")
    await asyncio.gather(pool.add(nap, 1), pool.add(nap, 1))
    await assert_whole(pool)


async def test_a_backlog_does_not_count_on_a_task_that_waits_for_its_key():
    pool, work = Pool(2), Work(lambda item: 9 if item == "holder" else 1)
    for item, key in [("holder", "k"), ("follower", "k"), (0, None), (1, None)]:
        pool.add(work, item, key=key)
    await pool.drain()
    assert work.starts == [("holder", 0), (0, 0), (1, 1), ("follower", 9)]


# What a job does not inherit from the item before it


@every_collection
async def test_every_item_has_an_id_of_its_own_and_all_its_attempts(collect):
    def work(item, ctx):
        ids.add(ctx.id)

    def flaky(item):
        calls.append(item)
        return boom() if calls.count(item) == 1 else item

    ids, calls = set(), []
    await collect(Pool(1), work, range(4))
    await collect(Pool(2), flaky, range(4), retry=1, buffer=1)
    assert (len(ids), calls) == (4, [0, 0, 1, 1, 2, 2, 3, 3])


async def test_a_retry_of_a_later_item_waits_behind_an_older_tasks():
    async def work(item):
        begun.append((item, now()))
        await (fail_after if item != "first" and len(begun) < 4 else nap)(2)

    pool, begun = Pool(2, retry=Retry(retries=1, min_delay=1)), []
    later(1, pool.add, work, "older")
    later(2.5, pool.pause)
    later(9, lambda: (pool.resize(concurrency=1), pool.resume()))
    await pool.map(work, ["first", "later"], buffer=1)
    assert begun[3:] == [("older", 9), ("later", 11)]


async def test_a_primary_key_is_used_again_although_no_task_ever_had_to_wait():
    async def call(item, ctx):
        await asyncio.sleep(1)
        if item == 0 and ctx.attempt == 1:
            raise Overloaded(5)
        return ctx.key

    pool = Pool(2, per_key_concurrency=2, retry=1)
    keys = await pool.map(call, range(30), key=AnyOf("main", "spare", prefer_first=True))
    assert set(keys[3:10]) == {"spare"} and set(keys[14:]) == {"main"}
