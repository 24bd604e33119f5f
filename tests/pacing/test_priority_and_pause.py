import asyncio

import pytest

from cuepool import Adaptive, Hooks, Pool, PoolValidationError, Rate

from ..loops import now
from .helpers import Log


async def test_higher_priority_starts_first_and_ties_go_to_the_oldest():
    pool, log = Pool(1), Log(1)
    for name, priority in [("running", 0), ("low", -1), ("a", 0), ("high", 5), ("b", 0)]:
        pool.add(log, name, priority=priority)
    await pool.drain()
    assert log.order == ["running", "high", "a", "b", "low"]


async def test_a_task_that_a_hook_adds_waits_for_an_urgent_one_that_is_alone_in_line():
    def add_one_more(event):
        if log.order == ["running"]:
            pool.add(log, "late")

    pool, log = Pool(1, hooks=Hooks(on_success=add_one_more)), Log(1)
    pool.add(log, "running", key="k")
    # So many that the queue clears out what they leave behind.
    unwanted = [pool.add(log, "unwanted", key=key) for key in [None] + ["k"] * 100]
    pool.add(log, "urgent", priority=1)
    for handle in unwanted:
        handle.cancel()
    await pool.drain()
    assert log.order == ["running", "urgent", "late"]


async def test_priority_never_reorders_a_key():
    pool, log = Pool(1), Log(1)
    for name, priority in [("running", 0), ("a1", 0), ("a2", 9), ("b1", 1)]:
        pool.add(log, name, key=name[0], priority=priority)
    await pool.drain()
    assert log.order == ["running", "b1", "a1", "a2"]


@pytest.mark.parametrize(("buffer", "order"), [(5, [4, 3, 2, 1, 0]), (2, [1, 0, 2, 3, 4])])
async def test_priority_orders_the_items_that_a_collection_has_read(buffer, order):
    log = Log(1)
    assert await Pool(1).map(log, range(5), priority=int, buffer=buffer) == [0, 1, 2, 3, 4]
    assert log.order == order


async def test_a_higher_priority_passes_a_task_that_waits_for_the_rate():
    pool, log = Pool(5, rate=Rate(1)), Log()
    pool.add(log, "first")
    pool.add(log, "waiting")
    await asyncio.sleep(0.5)
    pool.add(log, "urgent", priority=1)
    await pool.drain()
    assert log.starts == [("first", 0), ("urgent", 1), ("waiting", 2)]


async def test_a_priority_must_be_an_integer():
    with pytest.raises(PoolValidationError, match="priority"):
        Pool(1).add(Log(), 0, priority=1.5)
    [record] = await Pool(1).map_settled(Log(), ["high"], priority=str)
    assert isinstance(record.reason, PoolValidationError)


@pytest.mark.parametrize("concurrency", [2, Adaptive(2, min=2)])
async def test_pause_starts_nothing_until_resume_and_uses_no_timeout(front, concurrency):
    pool, log = Pool(concurrency, timeout=2), Log(1)
    loop = asyncio.get_running_loop()
    loop.call_at(0.5, pool.pause)
    loop.call_at(10, pool.resume)
    await front(pool, log, range(3))
    assert log.times == [0, 0, 10]


async def test_pause_holds_back_retries_and_survives_a_resize():
    pool, log = Pool(1, retry=1), Log(1, errors={0: [OSError()]})
    handle = pool.add(log, 0)
    pool.pause()
    await asyncio.sleep(5)
    pool.resize(concurrency=3)
    await asyncio.sleep(5)
    pool.resume()
    await handle
    assert log.times == [0, 10]


async def test_a_pause_saves_up_no_starts():
    pool, log = Pool(5, rate=Rate(2)), Log()
    pool.pause()
    for item in range(3):
        pool.add(log, item)
    await asyncio.sleep(10)
    pool.resume()
    await pool.drain()
    assert log.times == [10, 10.5, 11]


async def test_leaving_the_block_resumes():
    async with Pool(1) as pool:
        pool.pause()
        handle = pool.add(now)
        await asyncio.sleep(3)
    assert await handle == 3
