"""Pools that share their slots, all of which are held by tasks that wait for one more."""

import asyncio

import pytest

from cuepool import Pool, PoolDeadlockError, Shared

from ..pool.support import same

pytestmark = [pytest.mark.real_time, pytest.mark.loops("asyncio")]


async def nested_runs(tmp_path, *, is_one_slow):
    """Each pool has a loop of its own, so that it knows of the other only through the store."""

    async def process(is_slow):
        async def outer(is_slow):
            started.append(is_slow)
            while len(started) < 4:
                await asyncio.sleep(0.01)
            return await (asyncio.sleep(3.5, "done") if is_slow else pool.run(same, "done"))

        pool = Pool(4, shared=Shared("api", tmp_path / "store"))
        async with asyncio.timeout(30):
            calls = pool.run(outer, False), pool.run(outer, is_slow)
            return await asyncio.gather(*calls, return_exceptions=True)

    started = []
    threads = (asyncio.to_thread(asyncio.run, process(it)) for it in (False, is_one_slow))
    return [ending for endings in await asyncio.gather(*threads) for ending in endings]


async def test_one_wait_fails_unless_a_slot_is_held_by_a_task_that_is_only_slow(tmp_path):
    stuck, slow = await asyncio.gather(
        nested_runs(tmp_path / "stuck", is_one_slow=False),
        nested_runs(tmp_path / "slow", is_one_slow=True),
    )
    assert (stuck.count("done"), {type(it) for it in stuck}) == (3, {str, PoolDeadlockError})
    assert slow == ["done"] * 4
