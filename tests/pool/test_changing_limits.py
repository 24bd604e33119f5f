"""Limits that change under work that is already there."""

import pytest

from cuepool import Adaptive, Overloaded, Pool, PoolTimeoutError, PoolValidationError, Rate, stream

from ..loops import now
from .support import Work, ending_of, nap, outlast_cancels, same, started, totals


@pytest.mark.parametrize("added_first", [False, True])
async def test_a_pools_first_rate_counts_tasks_that_have_ended(added_first):
    pool, work = Pool(1), Work(0)
    if not added_first:
        pool.resize(rate=Rate(1))
    pool.pause()
    for item in range(3):
        pool.add(work, item)
    if added_first:
        pool.resize(rate=Rate(1))
    pool.resume()
    await pool.drain()
    assert work.start_times == [0, 1, 2]


async def test_a_queued_task_that_a_new_rate_can_never_afford_counts_as_failed():
    pool = Pool(1, rate=Rate(9, unit="rows"))
    pool.add(nap, 1, cost={"rows": 1})
    handle = pool.add(same, 0, cost={"rows": 5})
    pool.resize(rate=Rate(2, unit="rows"))
    assert isinstance(await ending_of(handle), PoolValidationError)
    assert totals(pool) == (1, 1, 0)


async def test_a_timeout_can_hold_the_pool_while_its_code_runs_on():
    pool = Pool(2, grace=1, overload=lambda error: Overloaded(retry_after=5))
    with pytest.raises(PoolTimeoutError):
        await pool.add(outlast_cancels, 20, timeout=1)
    assert (now(), await pool.run(now)) == (2, 7)
    await pool.drain()


async def test_a_streams_window_widens_when_other_work_raises_an_adaptive_limit():
    pool = Pool(Adaptive(16, min=2))
    # Only a success raises the limit, and the results behind the first record fill the window.
    work = Work(lambda item: 0 if item else 999, fails=bool)
    task = await started(stream(range(16)).map_async(work, pool=pool).errors(same).drain())
    at_first = len(work.starts)
    await pool.map(nap, [1] * 60)
    await nap(1)
    assert len(work.starts) >= pool.stats().concurrency > at_first
    await ending_of(task)


async def test_a_stream_passes_over_a_waiting_record_whose_key_has_lost_its_room():
    pool, work = Pool(9, per_key_concurrency=2), Work()
    pool.add(nap, 5, key="b")
    values = stream("abc").map_async(work, pool=pool, concurrency=1, buffer=4, key=same)
    task = await started(values.drain())
    pool.resize(per_key_concurrency=1)
    await task
    assert work.starts == [("a", 0), ("c", 1), ("b", 5)]
