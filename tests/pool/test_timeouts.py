import asyncio

import pytest

from cuepool import AbortSignal, FatalError, Pool, PoolCancelledError, PoolTimeoutError, Retry

from ..loops import now
from .support import (
    Boom,
    Events,
    Work,
    after_turns,
    assert_whole,
    ending_of,
    every_collection,
    every_front,
    every_offset,
    later,
    load,
    nap,
    outlast_cancels,
    same,
    statuses,
    totals,
)


@every_front
async def test_at_the_deadline_the_signal_aborts_and_the_coroutine_is_cancelled(call):
    seen = []

    async def hang(item, ctx):
        try:
            await nap(9)
        except asyncio.CancelledError:
            seen.append((now(), ctx.signal.aborted, type(ctx.signal.reason), ctx.id))
            raise

    with pytest.raises(PoolTimeoutError) as caught:
        await call(Pool(1, timeout=2), hang, key="k")
    error = caught.value
    assert seen == [(2, True, PoolTimeoutError, error.task_id)]
    assert (now(), error.timeout, error.attempt, error.key) == (2, 2, 1, "k")


@every_front
@pytest.mark.parametrize("key", [None, "k"])
async def test_waiting_for_a_slot_or_a_key_uses_no_timeout(call, key):
    pool = Pool(2 if key else 1)
    pool.add(nap, 10, key=key)
    assert await call(pool, nap, 1, key=key, timeout=2) == 1
    assert now() == 11


@every_front
async def test_each_attempt_has_a_timeout_and_a_signal_of_its_own(call):
    aborted_at_start = []

    async def hang(item, ctx):
        aborted_at_start.append((now(), ctx.signal.aborted, asyncio.current_task().cancelling()))
        await nap(9)

    with pytest.raises(PoolTimeoutError) as caught:
        await call(Pool(1), hang, timeout=2, retry=Retry(attempts=3, min_delay=1))
    assert aborted_at_start == [(0, False, 0), (3, False, 0), (6, False, 0)]
    assert (now(), caught.value.attempt) == (8, 3)


@every_front
async def test_retry_if_sees_a_timeout_and_may_await(call):
    async def refuse(error):
        await nap(1)
        return not isinstance(error, PoolTimeoutError)

    with pytest.raises(PoolTimeoutError):
        await call(Pool(1), nap, 9, timeout=2, retry=Retry(attempts=3, retry_if=refuse))
    assert now() == 3


@every_front
async def test_a_call_overrides_or_lifts_the_pools_timeout(call):
    pool = Pool(1, timeout=1)
    assert await call(pool, nap, 5, timeout=None) == await call(pool, nap, 5, timeout=6) == 5
    with pytest.raises(PoolTimeoutError):
        await call(pool, nap, 5)


async def test_one_tasks_deadline_is_nothing_to_the_next():
    pool = Pool(1)
    plan = [(1, 2), (5, None), (1, 100), (5, 2), (1, 1.5), (1, 1.5), (2, 1.5)]
    handles = [pool.add(nap, seconds, timeout=timeout) for seconds, timeout in plan]
    endings = await asyncio.gather(*handles, return_exceptions=True)
    assert [isinstance(ending, PoolTimeoutError) for ending in endings] == [0, 0, 0, 1, 0, 0, 1]
    assert now() == 12.5


async def test_each_item_has_its_own_deadline():
    records = await Pool(1).map_settled(nap, [1, 1, 1, 3, 1], timeout=1.5)
    assert [status == "rejected" for status in statuses(records)] == [0, 0, 0, 1, 0]
    assert now() == 5.5


@every_front
@pytest.mark.parametrize("reaction", ["return", "raise", "raise_if_aborted"])
async def test_the_attempt_times_out_whatever_it_makes_of_the_cancellation(call, reaction):
    async def catch(item, ctx):
        try:
            await nap(9)
        except asyncio.CancelledError:
            if reaction == "raise":
                raise Boom from None
            if reaction == "raise_if_aborted":
                ctx.signal.raise_if_aborted()
        return "late"

    with pytest.raises(PoolTimeoutError) as caught:
        await call(Pool(1), catch, timeout=1)
    assert isinstance(caught.value.__cause__, Boom) == (reaction == "raise")


async def test_a_fatal_error_during_a_timeouts_clean_up_is_not_retried():
    async def give_up():
        try:
            await nap(9)
        finally:
            raise FatalError

    with pytest.raises(FatalError):
        await Pool(1).run(give_up, timeout=1, retry=3)
    assert now() == 1


@every_front
async def test_with_a_timeout_of_zero_only_an_attempt_that_never_suspends_succeeds(call):
    async def instant(item):
        return item

    pool = Pool(1, timeout=0)
    assert (await call(pool, instant, 1), await call(pool, same, 2)) == (1, 2)
    with pytest.raises(PoolTimeoutError):
        await call(pool, nap, 0)


@pytest.mark.parametrize("concurrency", [1, 3])
async def test_a_timeout_of_zero_judges_each_item_alone(concurrency):
    async def maybe_suspend(suspends):
        if suspends:
            await asyncio.sleep(0)

    items = [0, 1, 0, 0, 1, 1, 0]
    records = await Pool(concurrency).map_settled(maybe_suspend, items, timeout=0)
    assert [status == "rejected" for status in statuses(records)] == items


@every_front
async def test_a_timeout_is_reported_after_the_clean_up_and_never_overlaps_its_retry(call):
    work = Work(9, clean_up=0.5)
    with pytest.raises(PoolTimeoutError):
        await call(Pool(4), work, timeout=2, retry=1)
    assert (work.start_times, work.peak, now()) == ([0, 2.5], 1, 5)


@every_front
async def test_an_attempt_that_outlives_grace_is_final_and_keeps_its_slot_and_key(call, caplog):
    events = Events()
    pool, work = Pool(2, timeout=2, retry=3, grace=0.5, hooks=events.hooks), Work()
    with pytest.raises(PoolTimeoutError, match=r"still running after 0\.5 s.*not retried"):
        await call(pool, outlast_cancels, 9, key="k")
    assert load(pool) == (0, 1, 0)
    await pool.run(work, "next", key="k")
    assert (work.starts, totals(pool)) == ([("next", 9)], (1, 1, 0))
    assert events.kinds == ["start", "error", "start", "success"]
    assert len(caplog.records) == 1


@every_front
async def test_the_caller_of_a_stubborn_attempt_waits_for_one_grace_only(call):
    pool = Pool(1, timeout=2)
    with pytest.raises(PoolTimeoutError):
        await call(pool, outlast_cancels, 9)
    assert now() == 3
    await pool.drain()
    assert now() == 9


@pytest.mark.parametrize("way", ["handle", "pool"])
async def test_an_attempt_reported_as_timed_out_can_still_be_cancelled(way):
    async def stubborn():
        try:
            await nap(9)
        except asyncio.CancelledError:
            await nap(9)

    pool = Pool(1)
    handle = pool.add(stubborn, timeout=1)
    assert isinstance(await ending_of(handle), PoolTimeoutError)
    (handle if way == "handle" else pool).cancel()
    await pool.drain()
    assert (now(), handle.status, totals(pool)) == (2, "failed", (0, 1, 0))


@every_front
async def test_a_timeout_error_of_the_tasks_own_stays_what_it_is(call):
    async def impatient(item):
        async with asyncio.timeout(1):
            await nap(9)

    assert type(await ending_of(call(Pool(1), impatient, timeout=5))) is TimeoutError


@every_front
@pytest.mark.parametrize("way", ["pool", "signal"])
@pytest.mark.parametrize("cancel_first", [True, False])
async def test_a_cancel_at_the_instant_of_the_timeout_wins(call, way, cancel_first):
    pool, signal, work = Pool(1), AbortSignal(), Work(9)
    cancel = pool.cancel if way == "pool" else signal.abort
    if cancel_first:
        later(2, cancel, "why")
    else:
        later(1, later, 1, cancel, "why")
    with pytest.raises(PoolCancelledError) as caught:
        await call(pool, work, timeout=2, retry=3, signal=signal)
    assert (caught.value.reason, len(work.starts), totals(pool)) == ("why", 1, (0, 0, 1))


@every_front
async def test_a_cancel_during_a_timeouts_clean_up_wins_and_does_not_interrupt_it(call):
    pool, work = Pool(1), Work(9, clean_up=0.8)
    later(2.5, pool.cancel)
    with pytest.raises(PoolCancelledError):
        await call(pool, work, 0, timeout=2, retry=3)
    assert (work.ends, totals(pool)) == ([(0, 2.8)], (0, 0, 1))


@every_offset
@every_collection
async def test_a_result_around_the_turn_of_the_deadline_harms_no_other_task(collect, offset):
    async def wait(future):
        return await (future or nap(0.5))

    pool, future = Pool(1, timeout=1, retry=1), asyncio.get_running_loop().create_future()
    later(1, after_turns, offset, lambda: future.done() or future.set_result(1))
    collecting = asyncio.ensure_future(collect(pool, wait, [future]))
    await nap(0.5)
    follower = pool.add(nap, 0.5)
    await ending_of(collecting)
    assert await follower == 0.5
    await assert_whole(pool)


async def test_a_cancel_during_grace_wins_even_if_the_attempt_outlives_it():
    async def stubborn():
        await outlast_cancels(9)

    handle = Pool(1).add(stubborn, timeout=1)
    later(1.5, handle.cancel, "why")
    assert ((await ending_of(handle)).reason, now()) == ("why", 9)
