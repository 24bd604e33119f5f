import asyncio
import itertools
import math

import pytest

from cuepool import Hooks, Pool, Retry

from ..loops import now, turns
from .support import (
    Work,
    after_turns,
    assert_whole,
    boom,
    every_collection,
    every_front,
    every_offset,
    later,
    load,
    nap,
    same,
    started,
    totals,
)


def add_keyed(pool, work, names):
    """Each name's first letter is its key."""
    return [pool.add(work, name, key=name[0]) for name in names.split()]


async def test_the_oldest_task_starts_first_and_no_more_than_the_concurrency():
    pool, work = Pool(2), Work()
    for item in range(5):
        pool.add(work, item)
    await pool.drain()
    assert work.starts == [(0, 0), (1, 0), (2, 1), (3, 1), (4, 2)]


@every_collection
@pytest.mark.parametrize("concurrency", [1, 2, 7, 1200])
async def test_a_collection_fills_every_slot_in_input_order(collect, concurrency):
    work = Work()
    await collect(Pool(concurrency), work, range(2 * concurrency + 1))
    assert work.starts == [(item, item // concurrency) for item in range(2 * concurrency + 1)]


async def test_add_takes_a_slot_at_once_and_runs_nothing():
    pool, ran = Pool(1), []
    first, second = pool.add(ran.append, 1), pool.add(ran.append, 2)
    assert (first.status, second.status, ran) == ("running", "queued", [])
    assert load(pool) == (1, 1, 0)
    await pool.drain()
    assert ran == [1, 2]


async def test_add_runs_nothing_when_a_task_or_a_hook_calls_it():
    log = []

    def add_child(name):
        pool.add(log.append, f"child of {name}")
        log.append(f"{name} has added")

    pool = Pool(4, hooks=Hooks(on_success=lambda event: event.id == "p" and add_child("hook")))
    pool.add(add_child, "task", id="p")
    await pool.drain()
    assert log == ["task has added", "hook has added", "child of task", "child of hook"]


async def test_a_task_that_waits_for_its_key_holds_no_slot():
    pool, work = Pool(2), Work()
    for item in range(100):
        pool.add(work, item, key="a")
    await pool.run(work, "b", key="b")
    assert work.starts[:2] == [(0, 0), ("b", 0)]
    await pool.drain()
    assert [start for start in work.starts if start[0] != "b"] == [(n, n) for n in range(100)]


async def test_a_task_whose_key_comes_free_goes_before_younger_ones():
    pool, work = Pool(2), Work(lambda name: 9 if name == "b1" else 1)
    add_keyed(pool, work, "a1 a2 b1 c1 a3 d1")
    await pool.drain()
    assert work.starts == [("a1", 0), ("b1", 0), ("a2", 1), ("c1", 2), ("a3", 3), ("d1", 4)]


async def test_per_key_concurrency_bounds_each_key_and_not_tasks_without_one():
    pool, work = Pool(9, per_key_concurrency=2), Work()
    add_keyed(pool, work, "a1 a2 a3 b1 b2 b3")
    for name in ("x", "y", "z"):
        pool.add(work, name, key=None)
    await pool.drain()
    assert [name for name, instant in work.starts if instant] == ["a3", "b3"]


@pytest.mark.parametrize(
    "key",
    [0, "", False, (), frozenset(), object(), math.nan, int],
    ids=lambda key: type(key).__name__,
)
@every_front
async def test_any_hashable_is_a_key(call, key):
    pool, work = Pool(2), Work()
    await asyncio.gather(call(pool, work, key=key), call(pool, work, key=key))
    assert (work.start_times, pool.stats().keys) == ([0, 1], ())


async def test_keys_are_compared_by_equality():
    pool, work = Pool(4), Work()
    for key in (1, 1.0, "1", (1,)):
        pool.add(work, repr(key), key=key)
    await pool.drain()
    assert work.starts == [("1", 0), ("'1'", 0), ("(1,)", 0), ("1.0", 1)]


@every_collection
async def test_every_front_shares_the_pools_keys(collect):
    pool, work = Pool(4), Work()
    pool.add(work, "added", key="k")
    collecting = await started(collect(pool, work, ["one", "two"], key=lambda item: "k"))
    await pool.run(work, "run", key="k")
    await collecting
    assert work.starts == [("added", 0), ("one", 1), ("two", 2), ("run", 3)]


@every_collection
async def test_an_added_task_is_not_starved_by_a_long_collection(collect):
    pool, work = Pool(2), Work()
    later(2.5, pool.add, work, "added")
    await collect(pool, work, range(20))
    assert ("added", 3) in work.starts


@every_collection
async def test_two_collections_take_turns(collect):
    pool, work = Pool(1), Work()
    await asyncio.gather(collect(pool, work, "abc"), collect(pool, work, "xyz"))
    assert "".join(work.started) == "axbycz"


@pytest.mark.parametrize("concurrency", [1, 3])
async def test_a_task_added_from_a_success_hook_goes_behind_the_keys_older_waiter(concurrency):
    def follow_up(event):
        if event.value == "a1":
            pool.add(work, "a3", key="a")

    pool, work = Pool(concurrency, hooks=Hooks(on_success=follow_up)), Work()
    add_keyed(pool, work, "a1 a2")
    await pool.drain()
    assert work.starts == [("a1", 0), ("a2", 1), ("a3", 2)]


async def test_growing_starts_queued_tasks_at_once():
    pool, work = Pool(1), Work(5)
    for item in range(4):
        pool.add(work, item)
    await nap(1)
    pool.resize(concurrency=3)
    assert load(pool) == (1, 3, 0)
    await pool.drain()
    assert work.start_times == [0, 1, 1, 5]


async def test_shrinking_stops_nothing_and_starts_nothing_until_below_the_new_limit():
    pool, work = Pool(3), Work(same)
    for seconds in (1, 2, 3, 4):
        pool.add(work, seconds)
    pool.resize(concurrency=1)
    await pool.drain()
    assert (work.start_times, work.interrupts) == ([0, 0, 0, 3], [])


@every_collection
async def test_a_collection_follows_resize_both_ways(collect):
    pool, work = Pool(1), Work(2)
    later(1, lambda: pool.resize(concurrency=3))
    later(2.5, lambda: pool.resize(concurrency=1))
    await collect(pool, work, iter(range(6)))
    assert work.start_times == [0, 1, 1, 2, 4, 6]


async def test_per_key_concurrency_can_be_resized_both_ways():
    pool, work = Pool(9), Work(2)
    add_keyed(pool, work, "a1 a2 a3 a4 a5")
    later(1, lambda: pool.resize(per_key_concurrency=3))
    later(1.5, lambda: pool.resize(per_key_concurrency=1))
    await pool.drain()
    assert work.start_times == [0, 1, 1, 3, 5]


def test_resize_leaves_alone_what_it_is_not_given():
    pool = Pool(2, per_key_concurrency=3)
    pool.resize()
    pool.resize(concurrency=5)
    assert (pool.stats().concurrency, pool.stats().per_key_concurrency) == (5, 3)


@pytest.mark.parametrize("key", [None, "k"])
async def test_slot_and_key_stay_taken_through_clean_up_that_outlasts_grace(key):
    pool, work = Pool(2 if key else 1), Work(same, clean_up=5)
    first = pool.add(work, 9, key=key)
    pool.add(work, 1, key=key)
    later(1, first.cancel)
    await pool.drain()
    assert work.starts == [(9, 0), (1, 6)]


@every_offset
@pytest.mark.parametrize("key", [None, "k"])
async def test_a_cancel_around_the_turn_of_a_grant_costs_no_slot(offset, key):
    pool = Pool(2, per_key_concurrency=2)
    for _ in range(10):
        gate = asyncio.Event()
        handles = [pool.add(gate.wait, key=key) for _ in range(2)]
        handles += [pool.add(nap, 1, key=key) for _ in range(3)]
        await turns()
        gate.set()
        after_turns(offset, handles[2].cancel)
        await pool.drain()
        assert [handle.status for handle in handles].count("succeeded") == 4
    await assert_whole(pool)


@pytest.mark.slow
@pytest.mark.loops("asyncio")
@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("way", ["oldest first", "newest first", "all at once", "by failing"])
async def test_a_very_long_queue_empties_without_recursion_or_quadratic_time(way, key):
    count = 100_000
    pool = Pool(1)
    pool.add(nap, 1, key=key)
    if way == "by failing":
        await pool.map_settled(boom, range(count), key=lambda item: key, buffer=count)
    else:
        handles = [pool.add(same, 0, key=key) for _ in range(count)]
        if way == "all at once":
            assert pool.clear_queue() == count
        for handle in reversed(handles) if way == "newest first" else handles:
            handle.cancel()
    await pool.drain()
    assert totals(pool) == ((1, count, 0) if way == "by failing" else (1, 0, count))


@every_collection
@pytest.mark.parametrize(
    "options",
    [{}, {"key": same}, {"key": boom}, {"retry": Retry(attempts=10**9)}],
    ids=["plain", "keyed", "bad keys", "retried"],
)
async def test_endless_instant_work_lets_the_rest_of_the_loop_run(collect, options):
    fn = boom if "retry" in options else same
    collecting = asyncio.create_task(collect(Pool(4), fn, itertools.count(), **options))
    await turns(3)
    collecting.cancel()
    await asyncio.gather(collecting, return_exceptions=True)
    assert (collecting.done(), now()) == (True, 0)


async def test_cancelling_in_the_middle_of_a_keys_queue_keeps_the_order_of_the_rest():
    pool, work = Pool(2), Work()
    handles = add_keyed(pool, work, "a1 a2 a3 a4 a5")
    for position in (2, 4):
        handles[position].cancel()
    add_keyed(pool, work, "a6")
    await pool.drain()
    assert work.starts == [("a1", 0), ("a2", 1), ("a4", 2), ("a6", 3)]
