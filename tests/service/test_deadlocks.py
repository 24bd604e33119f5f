"""Deadlocks that pass through child tasks, generators or a second pool."""

import asyncio
from contextlib import suppress
from functools import partial

import anyio
import pytest

from cuepool import Adaptive, Pool, PoolDeadlockError, merge, stream

from ..loops import now
from ..pool.support import (
    Work,
    assert_whole,
    by_each,
    ending_of,
    every_collection,
    later,
    nap,
    same,
)


async def by_gather(call):
    await asyncio.gather(call(), call())


async def by_task_group(call):
    async with asyncio.TaskGroup() as group:
        group.create_task(call())
        await nap(3)  # it begins to await its children only later
        group.create_task(call())


async def by_anyio(call):
    async def child():
        await call()

    async with anyio.create_task_group() as group:
        group.start_soon(child)


async def by_wait_for(call):
    await asyncio.wait_for(call(), 1e6)


async def by_task(call):
    await asyncio.ensure_future(call())


async def by_wait(call, **options):
    tasks = [asyncio.ensure_future(call()) for _ in range(2)]
    await asyncio.wait(tasks, **options)
    await asyncio.gather(*tasks)


async def by_race(call):
    await by_wait(call, return_when=asyncio.FIRST_COMPLETED)


async def by_as_completed(call):
    tasks = [asyncio.ensure_future(call()) for _ in range(2)]
    for ending in asyncio.as_completed(tasks):
        with suppress(PoolDeadlockError):
            await ending
    await asyncio.gather(*tasks)


async def by_semaphore(call):
    async def limited():
        async with semaphore:
            await call()

    semaphore = asyncio.Semaphore(1)
    await by_gather(limited)


async def by_grandchildren(call):
    await by_gather(partial(by_task_group, call))


async def by_generator(call):
    async def steps():
        yield await by_task_group(call)

    async for _ in steps():
        pass


FAN_OUTS = [by_gather, by_task_group, by_anyio, by_wait_for, by_task, by_wait, by_race]
FAN_OUTS += [by_as_completed, by_semaphore, by_grandchildren, by_generator]
every_fan_out = pytest.mark.parametrize("fan_out", FAN_OUTS)


def kinds_of(endings):
    """The classes of the errors, less the groups around them."""
    kinds = set()
    for it in endings:
        if isinstance(it, BaseExceptionGroup):
            kinds |= kinds_of(it.exceptions)
        elif isinstance(it, BaseException):
            kinds.add(type(it))
    return kinds


async def endings_of(calls):
    async with asyncio.timeout(1000):
        return await asyncio.gather(*calls, return_exceptions=True)


def count_running(pool, counts):
    async def work(seconds=1):
        counts.append(pool.stats().running)
        return await nap(seconds)

    return work


@every_fan_out
@pytest.mark.parametrize("inner", ["wrap", "run", "map"])
async def test_calls_that_fill_the_pool_and_fan_out_complete_or_raise(fan_out, inner):
    pool, counts = Pool(4), []
    work = count_running(pool, counts)
    calls = {
        "wrap": pool.wrap(work),
        "run": partial(pool.run, work),
        "map": partial(pool.map, work, [1, 1]),
    }
    endings = await endings_of(pool.wrap(fan_out)(calls[inner]) for _ in range(4))
    assert kinds_of(endings) <= {PoolDeadlockError}
    assert (None in endings, max(counts), now() < 30) == (True, 4, True)
    await pool.drain()
    await assert_whole(pool)


@every_fan_out
async def test_children_that_wait_for_a_slow_task_are_no_deadlock(fan_out):
    pool = Pool(4)
    pool.add(nap, 500)
    inner = partial(pool.wrap(nap), 1)
    assert await endings_of(pool.wrap(fan_out)(inner) for _ in range(3)) == [None] * 3
    await pool.drain()


@every_fan_out
@pytest.mark.parametrize("items_before", [0, 1])
async def test_a_wrapped_generator_that_fans_out_completes_or_raises(fan_out, items_before):
    @(pool := Pool(1)).wrap
    async def steps():
        for _ in range(items_before):
            yield
        yield await fan_out(partial(pool.wrap(nap), 1))

    assert kinds_of(await endings_of([stream(steps()).drain()])) <= {PoolDeadlockError}
    await pool.drain()


async def test_a_child_that_needs_its_parents_key_is_a_deadlock():
    pool = Pool(9)
    with pytest.raises(PoolDeadlockError, match="another key"):
        await pool.run(by_task, partial(pool.run, nap, 1, key="k"), key="k")


async def test_a_child_that_drains_the_pool_is_a_deadlock():
    pool = Pool(9)
    [ending] = await endings_of([pool.run(by_task, pool.drain)])
    assert isinstance(ending, PoolDeadlockError)


async def test_a_long_queue_of_deadlocks_is_worked_off_quickly():
    pool = Pool(2)
    await endings_of(pool.wrap(by_gather)(partial(pool.wrap(nap), 0)) for _ in range(100))
    assert now() < 2
    await pool.drain()


async def test_an_adaptive_pool_grows_instead():
    pool = Pool(Adaptive(64))
    inner = partial(pool.wrap(nap), 1)
    assert await endings_of(pool.wrap(by_gather)(inner) for _ in range(8)) == [None] * 8


@pytest.mark.parametrize("way", ["sleep", "timeout", "race", "as_completed"])
async def test_a_parent_that_will_go_on_without_its_child_is_no_deadlock(way):
    async def parent():
        child = asyncio.create_task(pool.run(nap, 1))
        if way == "sleep":
            await nap(5)
        elif way == "timeout":
            await asyncio.wait([child], timeout=5)
        elif way == "as_completed":
            for ending in asyncio.as_completed([child], timeout=5):
                with suppress(TimeoutError):
                    await ending
        else:
            slow = asyncio.create_task(nap(5))
            await asyncio.wait([child, slow], return_when=asyncio.FIRST_COMPLETED)
        return [child]

    pool = Pool(1)
    [child] = await pool.run(parent)
    assert (await child, now()) == (1, 6)


async def test_a_wait_that_cannot_be_seen_through_is_logged(caplog):
    async def parent():
        done = asyncio.Event()
        child.append(asyncio.create_task(pool.run(done.set)))
        await done.wait()

    pool, child = Pool(1), []
    await ending_of(pool.run(parent, timeout=30))
    assert ["every slot is held" in message for message in caplog.messages] == [True]
    await child[0]


# Generators as input


def pages_of(pool, count=9, seconds=0):
    @pool.wrap
    async def pages():
        for page in range(count):
            await nap(seconds)
            yield page

    return pages()


async def in_the_loops_body(pool, fn, pages):
    return [await pool.run(fn, it) async for it in stream(pages).map_async(same)]


READERS = {
    "map": lambda pool, fn, pages: pool.map(fn, pages),
    "each": by_each,
    "stage": lambda pool, fn, pages: stream(pages).map_async(fn, pool=pool).to_list(),
    "wrapped stage": lambda pool, fn, pages: stream(pages).map_async(pool.wrap(fn)).to_list(),
    "operator": lambda pool, fn, pages: stream(pages).map_async(same).map(pool.wrap(fn)).to_list(),
    "merge": lambda pool, fn, pages: merge(pages, []).map_async(fn, pool=pool).to_list(),
    "flat_map": lambda pool, fn, pages: (
        stream([0]).flat_map(lambda _: pages).map_async(fn, pool=pool).to_list()
    ),
    "body": in_the_loops_body,
}


@pytest.mark.parametrize("reader", READERS)
async def test_generators_that_fill_the_pool_and_feed_it_complete_or_raise(reader):
    pool, counts = Pool(4), []
    work = count_running(pool, counts)
    endings = await endings_of(READERS[reader](pool, work, pages_of(pool, 9, 1)) for _ in range(4))
    assert kinds_of(endings) == {PoolDeadlockError}
    assert ({len(it) for it in endings if isinstance(it, list)}, max(counts)) == ({9}, 4)
    await assert_whole(pool)


@pytest.mark.parametrize("reader", READERS)
async def test_slow_work_on_their_items_is_no_deadlock(reader):
    pool = Pool(4)
    endings = await endings_of(READERS[reader](pool, Work(20), pages_of(pool)) for _ in range(3))
    assert [len(it) for it in endings] == [9] * 3


@every_collection
async def test_the_error_names_the_generator_as_the_cause(collect):
    pool = Pool(1)
    with pytest.raises(PoolDeadlockError, match="wrapped generator"):
        await collect(pool, same, pages_of(pool))


async def test_a_queue_that_is_full_of_tasks_which_wait_for_a_generators_key_does_not_stop_it():
    @(pool := Pool(9, max_queued=1)).wrap(key=lambda: "k")
    async def pages():
        for page in range(3):
            yield await nap(1) and page

    later(0.5, partial(pool.add, same, 0, key="k"))
    assert await endings_of([pool.map(same, pages(), key=str)]) == [[0, 1, 2]]
    await pool.drain()


@pytest.mark.parametrize("slow", ["generator", "operator"])
async def test_a_generator_that_is_going_to_end_is_no_deadlock(slow):
    pool = Pool(1)
    pages = stream(pages_of(pool, 3, 5 * (slow == "generator")))
    if slow == "operator":
        pages = pages.map(partial(asyncio.sleep, 5))
    assert await pages.map_async(same, pool=pool, concurrency=9).to_list() == [0, 1, 2]


async def test_an_input_that_needs_the_slot_of_its_caller_is_a_deadlock():
    pool = Pool(1)
    [ending] = await endings_of([pool.run(lambda: Pool(1).map(same, pages_of(pool)))])
    assert isinstance(ending, PoolDeadlockError)


# Two pools


@pytest.mark.parametrize("way", ["run", "wrap"])
async def test_two_pools_that_fill_up_with_calls_of_each_other(way):
    def call(pool, fn, *args):
        return pool.run(fn, *args) if way == "run" else pool.wrap(fn)(*args)

    async def outer(other):
        await nap(1)
        return await call(other, nap, 1)

    one, two = Pool(2), Pool(2)
    endings = await endings_of(call(it, outer, to) for it, to in [(one, two), (two, one)] * 2)
    assert sorted(map(str, endings))[:3] == ["1"] * 3
    assert "several pools" in max(map(str, endings))
    await assert_whole(one)
    await assert_whole(two)


async def test_a_task_that_awaits_its_own_pool_through_another():
    one, two = Pool(1), Pool(9)
    [ending] = await endings_of([one.run(lambda: two.run(lambda: one.run(nap, 1)))])
    assert isinstance(ending, PoolDeadlockError)


async def test_a_second_pool_for_the_inner_work_is_no_deadlock():
    one, two = Pool(2), Pool(1)
    assert await one.map(lambda _: by_gather(partial(two.run, nap, 30)), range(4)) == [None] * 4
