"""Changes that reach a waiting task only when its turn comes."""

import asyncio

import pytest

from cuepool import Hooks, Pool, PoolValidationError, Rate

from ..loops import now, turns


async def test_a_map_hears_that_a_resize_has_made_its_waiting_item_impossible():
    pool = Pool(5, rate=Rate(10, unit="tokens"))
    pool.add(abs, 0, cost={"tokens": 10})
    pool.add(abs, 0, cost={"tokens": 1})
    mapping = asyncio.create_task(pool.map(abs, [8], cost=lambda item: {"tokens": item}, buffer=2))
    await turns()
    pool.resize(rate=Rate(5, unit="tokens"))
    with pytest.raises(PoolValidationError, match="could never start"):
        await mapping
    assert now() == 2


@pytest.mark.parametrize("cancelled", range(126, 134))
async def test_a_priority_holds_after_all_the_ordinary_tasks_are_cancelled(cancelled):
    def add_once(event):
        if event.id == "first":
            pool.add(started.append, "ordinary")

    started, pool = [], Pool(1, hooks=Hooks(on_success=add_once))
    pool.add(asyncio.sleep, 1, id="first")
    doomed = [pool.add(abs, 0) for _ in range(cancelled)]
    doomed.append(pool.add(abs, 0, priority=1))
    pool.add(started.append, "urgent", priority=1)
    for handle in doomed:
        handle.cancel()
    await pool.drain()
    assert started == ["urgent", "ordinary"]
