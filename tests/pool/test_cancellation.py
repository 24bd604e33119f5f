"""Cancelling tasks and callers, and the grace that clean-up gets."""

import asyncio
import itertools
from contextlib import suppress

import anyio
import pytest

from cuepool import AbortSignal, Pool, PoolCancelledError, PoolError, Retry

from ..loops import now, turns
from .support import (
    Boom,
    Work,
    after_turns,
    always,
    assert_whole,
    ending_of,
    every_collection,
    every_front,
    every_offset,
    fail_after,
    fail_fast_collections,
    later,
    load,
    nap,
    outlast_cancels,
    owning_fronts,
    same,
    settled_collections,
    started,
    statuses,
    totals,
)


async def test_a_queued_or_retrying_task_is_cancelled_at_once():
    pool = Pool(1, retry=Retry(retries=1, min_delay=9))
    retrying = pool.add(fail_after, 0, key="k")
    pool.add(nap, 2)
    waiting = [retrying, pool.add(same, 0, key="k"), pool.add(same, 0)]
    await nap(1)
    for handle in waiting:
        handle.cancel()
        assert (handle.status, handle.done()) == ("cancelled", True)
    assert (load(pool), pool.stats().keys) == ((0, 1, 0), ())
    await pool.drain()
    assert now() == 2


@pytest.mark.parametrize("key", [None, "k"])
async def test_a_retry_that_is_due_and_lacks_a_slot_is_cancelled_at_once(key):
    pool, work = Pool(1, retry=Retry(retries=1, min_delay=1)), Work(fails=always)
    handle = pool.add(work, 0, key=key)
    pool.add(nap, 9)
    await nap(5)
    handle.cancel()
    assert (handle.status, load(pool)) == ("cancelled", (0, 1, 0))
    await pool.drain()
    assert len(work.starts) == 1


async def test_a_task_cancelled_before_its_first_step_never_runs_and_frees_its_key():
    pool, work = Pool(1), Work()
    first = pool.add(work, "first", key="k")
    second = pool.add(work, "second", key="k")
    first.cancel()
    await second
    assert (first.status, work.starts) == ("cancelled", [("second", 0)])


@pytest.mark.parametrize(
    ("reaction", "status", "ending"),
    [
        ("let out", "cancelled", PoolCancelledError),
        ("raise_if_aborted", "cancelled", PoolCancelledError),
        ("return", "succeeded", str),
        ("raise", "failed", Boom),
    ],
)
async def test_a_running_task_settles_by_what_really_happened(reaction, status, ending):
    async def react(ctx):
        try:
            await nap(9)
        except asyncio.CancelledError:
            assert ctx.signal.reason == "why"
            await nap(0.5)
            if reaction == "return":
                return "partial"
            if reaction == "raise_if_aborted":
                ctx.signal.raise_if_aborted()
            if reaction == "raise":
                raise Boom from None
            raise

    handle = Pool(1).add(react)
    await nap(1)
    handle.cancel("why")
    assert (handle.status, handle.done()) == ("running", False)
    assert type(await ending_of(handle)) is ending
    assert (handle.status, now()) == (status, 1.5)


async def test_nothing_from_the_pool_interrupts_a_clean_up_within_grace(caplog):
    pool, signal, work = Pool(1), AbortSignal(), Work(9, clean_up=0.9)
    handle = pool.add(work, 0, signal=signal, timeout=1.5)
    later(1, handle.cancel, "first")
    later(1.1, handle.cancel, "second")
    later(1.2, pool.cancel, "third")
    later(1.3, signal.abort, "fourth")
    assert (await ending_of(handle)).reason == "first"
    assert (work.ends, caplog.records) == ([(0, 1.9)], [])


async def test_past_grace_a_task_is_logged_once_and_only_a_new_cancel_interrupts_it(caplog):
    interrupts = []

    async def stubborn():
        while len(interrupts) < 3:
            try:
                await nap(99)
            except asyncio.CancelledError:
                interrupts.append(now())

    handle = Pool(1).add(stubborn, id="mule")
    for instant in (1, 5, 5.5, 9):
        later(instant, handle.cancel)
    await handle
    assert interrupts == [1, 5, 9]
    [record] = caplog.records
    assert (record.name, "mule" in record.getMessage()) == ("cuepool", True)


@pytest.mark.parametrize(("timeout", "end"), [(1.5, 2), (5, 5)])
async def test_past_grace_its_timeout_interrupts_a_cancelled_task_again(timeout, end):
    handle = Pool(1).add(Work(9, clean_up=99), 0, timeout=timeout)
    later(1, handle.cancel)
    assert isinstance(await ending_of(handle), PoolCancelledError)
    assert now() == end


async def test_a_task_can_cancel_itself_without_touching_the_next():
    pool = Pool(1)
    returns = pool.add(lambda: returns.cancel() or "done")
    awaits = pool.add(lambda: awaits.cancel() or nap(9))
    assert await pool.run(nap, 1) == 1
    assert (await returns, awaits.status, now()) == ("done", "cancelled", 1)


@every_front
@pytest.mark.parametrize("cause", ["raises", "future", "handle", "own task"])
async def test_a_cancellation_from_inside_cancels_that_task_alone(call, cause):
    async def cancel_itself(item):
        if cause == "raises":
            raise asyncio.CancelledError
        if cause == "own task":
            asyncio.current_task().cancel()
        awaited = Pool(1).add(nap, 9) if cause == "handle" else asyncio.Future()
        later(0, awaited.cancel)
        await awaited

    pool = Pool(2)
    bystander = pool.add(nap, 1)
    with pytest.raises(PoolCancelledError):
        await call(pool, cancel_itself, retry=3)
    assert (await bystander, asyncio.current_task().cancelling()) == (1, 0)
    assert totals(pool) == (1, 0, 1)


async def test_cancel_reaches_every_task_and_leaves_the_pool_usable():
    pool, work = Pool(2, retry=Retry(retries=1, min_delay=9)), Work(9, clean_up=0.5)
    handles = [pool.add(fail_after, 0), *(pool.add(work, item) for item in range(4))]
    await nap(1)
    pool.cancel("why")
    assert [handle.done() for handle in handles] == [True, False, False, True, True]
    fresh = pool.add(nap, 1)
    await pool.drain()
    assert [(await ending_of(handle)).reason for handle in handles] == ["why"] * 5
    assert (await fresh, now(), work.started) == (1, 2.5, [0, 1])


async def test_clear_queue_cancels_queued_tasks_only():
    pool, flaky = Pool(1, retry=Retry(retries=1, min_delay=1)), Work(fails=lambda _: now() == 1)
    spared = [pool.add(flaky, 0, key="k"), pool.add(nap, 5)]
    queued = [pool.add(same, 0, key="k"), pool.add(same, 0)]
    await nap(3)
    assert (pool.clear_queue("why"), pool.clear_queue()) == (2, 0)
    assert [(await ending_of(handle)).reason for handle in queued] == ["why"] * 2
    assert await asyncio.gather(*spared) == [0, 5]


def test_stopping_an_unused_pool_needs_no_loop():
    pool = Pool(1)
    assert (pool.cancel(), pool.clear_queue()) == (None, 0)


# Cancelling the caller


@owning_fronts
async def test_a_cancelled_caller_cancels_its_task_and_waits_for_the_clean_up(call):
    pool, work = Pool(2), Work(9, clean_up=0.5)
    bystander = pool.add(nap, 5)
    caller = await started(call(pool, work, 0))
    later(1, caller.cancel)
    await ending_of(caller)
    assert (caller.cancelled(), now(), work.ends) == (True, 1.5, [(0, 1.5)])
    assert await bystander == 5


@owning_fronts
async def test_a_cancelled_caller_withdraws_its_queued_task(call):
    pool, work = Pool(1), Work()
    pool.add(nap, 5)
    caller = await started(call(pool, work))
    caller.cancel()
    await ending_of(caller)
    assert (now(), load(pool)) == (0, (0, 1, 0))
    await pool.drain()
    assert work.starts == []


@owning_fronts
@pytest.mark.parametrize("grace", [0, 1, 3])
async def test_after_grace_the_caller_goes_on_and_drain_still_waits(call, grace):
    pool = Pool(1, grace=grace)
    caller = await started(call(pool, Work(9, clean_up=8)))
    later(1, caller.cancel)
    await ending_of(caller)
    assert (caller.cancelled(), now(), load(pool)) == (True, 1 + grace, (0, 1, 0))
    await pool.drain()
    assert now() == 9


@owning_fronts
async def test_a_second_cancellation_ends_the_callers_wait_and_not_the_clean_up(call):
    pool, work = Pool(1), Work(9, clean_up=0.9)
    caller = await started(call(pool, work, 0))
    later(1, caller.cancel)
    later(1.2, caller.cancel)
    await ending_of(caller)
    assert (caller.cancelled(), now()) == (True, 1.2)
    await pool.drain()
    assert work.ends == [(0, 1.9)]


@owning_fronts
async def test_the_caller_ends_cancelled_though_its_task_returns_a_value(call):
    caller = await started(call(Pool(1), outlast_cancels, 0.5))
    caller.cancel()
    await ending_of(caller)
    assert (caller.cancelled(), now()) == (True, 0.5)


@owning_fronts
@every_offset
@pytest.mark.parametrize("cancel_first", [True, False])
@pytest.mark.parametrize("event", ["result", "failure", "timeout", "wake-up"])
async def test_a_caller_cancelled_around_an_event_ends_cancelled_and_starts_no_retry(
    call, offset, cancel_first, event
):
    def cancel():
        at_cancel.append((caller.cancel(), len(work.starts)))

    at_cancel = []
    seconds = {"timeout": 9, "wake-up": 1}.get(event, 2)
    work = Work(seconds, fails=lambda item: event != "result")
    retry = Retry(attempts=9, min_delay=1 if event == "wake-up" else 0)
    pool = Pool(1, retry=retry, timeout=2 if event == "timeout" else None)
    if cancel_first:
        later(2, after_turns, offset, cancel)
    else:
        later(1.5, later, 0.5, after_turns, offset, cancel)
    caller = asyncio.create_task(call(pool, work))
    await ending_of(caller)
    await turns()
    [(was_pending, attempts)] = at_cancel
    assert (caller.cancelled(), len(work.starts), now()) == (was_pending, attempts, 2)
    await assert_whole(pool)


@every_collection
@every_offset
async def test_a_caller_cancelled_in_its_first_turns_leaves_nothing(collect, offset):
    pool, work = Pool(3), Work()
    caller = asyncio.create_task(collect(pool, work, range(9)))
    await turns(offset + 1)
    caller.cancel()
    before = len(work.starts)
    await ending_of(caller)
    assert (caller.cancelled(), len(work.starts), work.running) == (True, before, 0)
    await assert_whole(pool)


@fail_fast_collections
async def test_asyncio_timeout_works_after_a_failed_collection(collect):
    with pytest.raises(Boom):
        await collect(Pool(2), fail_after, [1, 9])
    assert asyncio.current_task().cancelling() == 0
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(1):
            await nap(9)
    assert now() == 2


@fail_fast_collections
async def test_an_outer_timeout_that_expires_during_clean_up_still_surfaces(collect):
    pool, work = Pool(2), Work(same, clean_up=0.9, fails=always)
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(1.5):
            await collect(pool, work, [1, 9])
    assert now() == 1.5
    await pool.drain()
    assert work.ends[-1] == (9, 1.9)


@every_collection
@pytest.mark.parametrize("way", ["caller", "pool", "signal"])
async def test_a_task_that_swallows_the_cancel_starts_nothing_of_an_endless_input(collect, way):
    async def swallow(item):
        begun.append(item)
        with suppress(asyncio.CancelledError):
            await nap(9)

    pool, signal, begun = Pool(2), AbortSignal(), []
    caller = await started(collect(pool, swallow, itertools.count(), signal=signal))
    {"caller": caller.cancel, "pool": pool.cancel, "signal": signal.abort}[way]()
    ending = await ending_of(caller)
    assert type(ending) is (asyncio.CancelledError if way == "caller" else PoolCancelledError)
    assert (begun, now()) == ([0, 1], 0)


@owning_fronts
async def test_an_anyio_scope_that_cancels_again_and_again_causes_no_busy_loop(call):
    pool, work = Pool(1), Work(9, clean_up=0.5)
    with anyio.move_on_after(1) as scope:
        await call(pool, work, 0)
    assert scope.cancelled_caught
    # A busy loop would keep the virtual clock from ever getting here.
    await pool.drain()
    assert work.ends == [(0, 1.5)]


@fail_fast_collections
@pytest.mark.parametrize("way", ["failure", "pool", "signal"])
async def test_a_fail_fast_collection_gives_clean_up_one_grace(collect, way):
    pool, signal = Pool(2, grace=2), AbortSignal()
    work = Work(same, clean_up=8, fails=always)
    if way != "failure":
        later(1, pool.cancel if way == "pool" else signal.abort)
    with pytest.raises(Boom if way == "failure" else PoolCancelledError):
        await collect(pool, work, [1, 99] if way == "failure" else [99], signal=signal)
    assert (now(), load(pool)) == (3, (0, 1, 0))
    await pool.drain()
    assert now() == 9


@settled_collections
@pytest.mark.parametrize("way", ["pool", "signal"])
async def test_a_stopped_settled_collection_waits_for_every_real_outcome(collect, way):
    pool, signal = Pool(2), AbortSignal()
    later(1, pool.cancel if way == "pool" else signal.abort)
    records = await collect(pool, outlast_cancels, [50, 60, 1], signal=signal)
    assert (statuses(records), now()) == (["fulfilled", "fulfilled", "cancelled"], 60)


# `async with pool`


async def test_leaving_the_block_drains_and_the_pool_stays_usable():
    pool = Pool(1)
    for _ in range(2):
        async with pool as entered:
            handles = [entered.add(nap, 1), pool.add(nap, 1)]
        assert [handle.status for handle in handles] == ["succeeded"] * 2
    assert (await pool.run(nap, 1), now()) == (1, 5)


async def test_leaving_the_block_resumes_a_paused_pool():
    async with Pool(1) as pool:
        pool.pause()
        handle = pool.add(nap, 1)
    assert handle.status == "succeeded"


async def test_leaving_the_block_by_an_exception_cancels_then_drains():
    pool, work = Pool(1), Work(9, clean_up=5)
    with pytest.raises(Boom):
        async with pool:
            pool.add(work, "running")
            pool.add(work, "queued")
            await fail_after(1)
    assert (work.ends, now(), totals(pool)) == ([("running", 6)], 6, (0, 0, 2))


@pytest.mark.parametrize("body", [0, 9], ids=["while it drains", "inside"])
async def test_cancelling_the_owner_of_the_block_cancels_its_tasks(body):
    pool, work = Pool(1), Work(9, clean_up=0.5)
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(1), pool:
            pool.add(work, "running")
            pool.add(work, "queued")
            await nap(body)
    assert (work.ends, now(), totals(pool)) == ([("running", 1.5)], 1.5, (0, 0, 2))


async def test_entering_the_block_twice_at_once_is_refused_and_harms_nothing():
    async with Pool(1) as pool:
        handle = pool.add(nap, 1)
        for _ in range(2):
            with pytest.raises(PoolError, match="already inside"):
                await pool.__aenter__()
    assert handle.status == "succeeded"


async def test_a_generator_that_is_closed_inside_the_block_cancels_its_tasks():
    async def generate():
        async with pool:
            yield pool.add(nap, 9)

    pool = Pool(1)
    generator = generate()
    handle = await anext(generator)
    await generator.aclose()
    assert (handle.status, now()) == ("cancelled", 0)
