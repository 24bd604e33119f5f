"""Runs with one planted bottleneck each, which the summary has to name."""

import asyncio
import os
import random
import re
import time

import pytest

from cuepool import Overloaded, Pool, Rate, Retry, Timeline, stream

from .fronts import nothing


def assert_held_back(timeline, cause, advice, at_least=70):
    summary = timeline.summary()
    found = re.search(r"^Held back by (.+?) (\d+)%.*\n- ((?:.|\n  )+)", summary, re.MULTILINE)
    assert found, summary
    assert found[1] == cause, summary
    assert int(found[2]) >= at_least, summary
    assert advice in " ".join(found[3].split()), summary


def uneven(seconds=1.0):
    luck = random.Random(1)
    return lambda _item=None: asyncio.sleep(seconds * luck.uniform(0.5, 1.5))


def failing_first(share=1.0):
    work = uneven(0.1)

    async def attempt(item, ctx):
        await work()
        if ctx.attempt == 1 and item % round(1 / share) == 0:
            raise ConnectionError

    return attempt


async def trickle(count, gap):
    for item in range(count):
        await asyncio.sleep(gap)
        yield item


async def by_map(pool, fn, items, key=None):
    await pool.map(fn, list(items), key=key)


async def by_generator(pool, fn, items, key=None):
    await pool.map(fn, iter(items), key=key)


async def by_add(pool, fn, items, key=None):
    for item in items:
        pool.add(fn, item, key=key and key(item))
    await pool.drain()


async def by_add_with_backpressure(pool, fn, items, key=None):
    for item in items:
        await pool.wait_for_size_below(5)
        pool.add(fn, item, key=key and key(item))
    await pool.drain()


async def by_each(pool, fn, items, key=None):
    async for _ in pool.each(fn, list(items), key=key):
        pass


async def by_stream(pool, fn, items, key=None):
    await stream(items).map_async(fn, pool=pool, key=key, ordered=False).drain()


every_front = pytest.mark.parametrize(
    "run", [by_map, by_generator, by_add, by_add_with_backpressure, by_each, by_stream]
)


@pytest.fixture
def timeline():
    return Timeline()


@every_front
async def test_too_few_slots(run, timeline):
    await run(Pool(4, hooks=timeline), uneven(), range(100))
    assert_held_back(timeline, "too few slots", "Raise concurrency=", 90)


async def test_keys_retries_and_a_loose_rate_are_not_blamed_for_too_few_slots(timeline):
    pool = Pool(4, hooks=timeline, rate=Rate(5000), retry=Retry(retries=1, min_delay=0.1))
    await pool.map(failing_first(0.1), range(400), key=lambda item: item % 51)
    assert_held_back(timeline, "too few slots", "Raise concurrency=", 85)


@every_front
async def test_a_hot_key(run, timeline):
    pool = Pool(20, hooks=timeline)
    await run(pool, uneven(), range(200), key=lambda item: "big" if item % 4 else item)
    assert_held_back(timeline, "a hot key", "per_key_concurrency=")
    assert "Busiest keys:  big (" in timeline.summary()


async def test_a_key_that_is_busy_throughout_is_blamed_although_the_slots_are_mostly_full(timeline):
    pool = Pool(10, hooks=timeline)
    await by_add(pool, uneven(), range(800), key=lambda item: item if item % 8 else "big")
    assert_held_back(timeline, "a hot key", "per_key_concurrency=", 90)


async def test_a_busy_key_with_room_to_spare_is_not_blamed(timeline):
    pool = Pool(4, per_key_concurrency=40, hooks=timeline)
    await by_add(pool, uneven(), range(100), key=lambda item: "big")
    assert_held_back(timeline, "too few slots", "Raise concurrency=", 85)


async def test_one_long_backoff_does_not_hide_a_hot_key(timeline):
    pool = Pool(20, hooks=timeline, retry=Retry(retries=1, min_delay=90))
    pool.add(failing_first(), 0)
    await pool.map(uneven(), range(100), key=lambda item: "big")
    await pool.drain()
    assert_held_back(timeline, "a hot key", "per_key_concurrency=", 90)


async def test_a_loose_key_rate_is_not_blamed_for_a_hot_key(timeline):
    pool = Pool(20, hooks=timeline, per_key_rate=Rate(10))
    await pool.map(uneven(), range(100), key=lambda item: item % 2)
    assert_held_back(timeline, "a hot key", "per_key_concurrency=", 90)


async def test_a_small_buffer_is_not_blamed_when_all_items_share_a_key(timeline):
    await Pool(100, hooks=timeline).map(uneven(), range(100), key=lambda item: "big", buffer=3)
    assert_held_back(timeline, "a hot key", "per_key_concurrency=", 90)


@every_front
async def test_a_rate(run, timeline):
    await run(Pool(20, hooks=timeline, rate=Rate(5)), uneven(), range(200))
    assert_held_back(timeline, "the pool's rate", "Raise rate=", 90)


async def test_a_rate_that_leaves_the_slots_full_most_of_the_time(timeline):
    await Pool(1, hooks=timeline, rate=Rate(1)).map(asyncio.sleep, [0.8] * 50)
    assert_held_back(timeline, "the pool's rate", "Raise rate=", 90)


@every_front
@pytest.mark.parametrize("seconds", [0.01, 0.6])
async def test_a_key_rate_is_told_from_a_hot_key(run, seconds, timeline):
    pool = Pool(20, hooks=timeline, per_key_rate=Rate(1))
    await run(pool, uneven(seconds), range(150), key=lambda item: item % 3)
    assert_held_back(timeline, "a key's rate", "Raise per_key_rate=")


async def test_a_hold_on_the_pool_is_named_as_one(timeline):
    async def refused_once(item, ctx):
        await asyncio.sleep(0.1)
        if item == 5 and ctx.attempt == 1:
            raise Overloaded(60)

    await Pool(4, hooks=timeline, retry=1).map(refused_once, range(40))
    assert_held_back(timeline, "overloads", "Set a rate=", 90)


@pytest.mark.parametrize("run", [by_map, by_generator, by_add, by_each, by_stream])
@pytest.mark.parametrize("key", [None, lambda item: item % 5], ids=["no keys", "keys"])
async def test_backoff(run, key, timeline):
    pool = Pool(10, hooks=timeline, retry=Retry(retries=1, min_delay=20, jitter=True))
    await run(pool, failing_first(), range(100), key)
    assert_held_back(timeline, "backoff", "min_delay=", 90)


async def test_one_task_in_backoff(timeline):
    await Pool(100, hooks=timeline).run(failing_first(), 0, retry=Retry(retries=1, min_delay=20))
    assert_held_back(timeline, "backoff", "min_delay=", 95)


async def test_a_slow_source(timeline):
    await Pool(20, hooks=timeline).map(uneven(), trickle(100, 0.5))
    assert_held_back(timeline, "too little input (a slow source)", "Speed up the source", 90)


async def test_a_few_retries_are_not_blamed_for_a_slow_source(timeline):
    pool = Pool(50, hooks=timeline, retry=Retry(retries=1, min_delay=5))
    await pool.map(failing_first(0.2), trickle(100, 1))
    assert_held_back(timeline, "too little input (a slow source)", "Speed up the source", 85)


async def test_a_slow_producer(timeline):
    pool = Pool(50, hooks=timeline, retry=Retry(retries=1, min_delay=5))
    work = failing_first(0.2)
    async for item in trickle(100, 1):
        pool.add(work, item)
    await pool.drain()
    assert_held_back(timeline, "too little input (nothing to start)", "Submit more", 85)


async def test_a_small_buffer(timeline):
    await Pool(100, hooks=timeline).map(uneven(), range(100), buffer=3)
    assert_held_back(timeline, "too little input (a small buffer)", "Raise buffer=", 90)


async def test_a_slow_consumer(timeline):
    async for _ in Pool(10, hooks=timeline).each(uneven(), range(100)):
        await asyncio.sleep(1)
    assert_held_back(timeline, "too little input (a small buffer)", "takes the results")


async def test_an_ordered_stream_behind_slow_records(timeline):
    pool = Pool(10, hooks=timeline)
    await stream([5, *[0.1] * 9] * 10).map_async(asyncio.sleep, pool=pool).drain()
    assert_held_back(timeline, "too little input (a small buffer)", "ordered=False")


async def test_a_narrow_stream_on_a_wide_pool_is_not_a_rate(timeline):
    pool = Pool(50, hooks=timeline, rate=Rate(5000))
    await stream(range(200)).map_async(uneven(), pool=pool, concurrency=2, buffer=20).drain()
    assert_held_back(timeline, "too little input (a small buffer)", "concurrency= too", 90)


async def test_a_pause(timeline):
    pool = Pool(2, hooks=timeline)
    pool.pause()
    asyncio.get_running_loop().call_later(60, pool.resume)
    await pool.map(uneven(), range(4))
    assert_held_back(timeline, "a pause", "resume()", 90)


@pytest.mark.parametrize("per_key_rate", [None, Rate(100)], ids=["no rate", "a high rate"])
def test_a_paused_key_is_not_taken_for_its_rate(front, timeline, per_key_rate):
    pool = front.pool(4, per_key_rate=per_key_rate, hooks=timeline)
    pool.pause(key="a")
    for key in "aaaab":
        pool.add(nothing, key=key)
    front.sleep(0.3)
    pool.resume(key="a")
    pool.drain()
    assert_held_back(timeline, "a pause", "resume()", 50)
    assert "Raise per_key_rate=" not in timeline.summary()


@pytest.mark.parametrize("slow_items", [(0, 1, 2), (47, 48, 49)], ids=["first", "last"])
def test_a_few_slow_calls_of_a_collection_are_not_taken_for_too_little_input(
    front, timeline, slow_items
):
    async def call(item):
        await asyncio.sleep(0.4 if item in slow_items else 0.001)

    front.pool(20, hooks=timeline).map_settled(call, range(50))
    assert_held_back(timeline, "the last few tasks", "timeout=", 50)
    assert "Submit more" not in timeline.summary()


@pytest.mark.loops("asyncio")
async def test_a_source_that_blocks_the_loop(timeline):
    def blocking_source():
        for item in range(100):
            asyncio.get_running_loop().now += 1
            yield item

    await Pool(10, hooks=timeline).map(uneven(0.1), blocking_source())
    assert_held_back(timeline, "too little input (a source that blocks)", "source async", 90)
    assert int(re.search(r"blocks\) (\d+)%", timeline.summary())[1]) <= 100


async def test_a_loop_that_never_rests_is_not_short_of_slots(timeline, monkeypatch):
    monkeypatch.setattr(time, "thread_time", asyncio.get_running_loop().time)
    await Pool(4, hooks=timeline).map(uneven(), range(100))
    assert_held_back(timeline, "a busy event loop", "will not help", 90)


@pytest.mark.real_time
@pytest.mark.loops("asyncio")
async def test_too_few_slots_on_the_real_clock(timeline):
    await Pool(2, hooks=timeline).map(asyncio.sleep, [0.05] * 8)
    assert_held_back(timeline, "too few slots", "Raise concurrency=", 50)


@pytest.mark.real_time
@pytest.mark.loops("asyncio")
async def test_too_few_threads_are_too_few_slots(timeline):
    async with Pool(2, hooks=timeline, executor="thread") as pool:
        await pool.map(time.sleep, [0.05] * 8)
    assert_held_back(timeline, "too few slots", "Raise concurrency=", 50)


@pytest.mark.real_time
@pytest.mark.loops("asyncio")
async def test_more_slots_than_worker_processes(timeline):
    slots = os.cpu_count() + 1
    async with Pool(slots, hooks=timeline, executor="process") as pool:
        await pool.map(time.sleep, [0.1] * 5 * slots)
    assert_held_back(timeline, "busy workers", "more cores", 50)
