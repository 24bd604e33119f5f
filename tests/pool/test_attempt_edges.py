"""How an attempt ends when a timeout, a stop and a retry policy meet."""

import asyncio
import threading

import pytest

from cuepool import AbortSignal, Overloaded, Pool, PoolCancelledError, PoolTimeoutError, Retry

from ..loops import now, turns
from .support import (
    Boom,
    Events,
    assert_whole,
    boom,
    ending_of,
    every_collection,
    every_front,
    later,
    nap,
    outlast_cancels,
    started,
    totals,
)


@every_front
async def test_the_policy_of_a_timed_out_attempt_has_no_cancellation_pending(call):
    def refuse(error):
        pending.append(asyncio.current_task().cancelling())
        return False

    pending = []
    with pytest.raises(PoolTimeoutError):
        await call(Pool(1), nap, 9, timeout=1, retry=Retry(retries=1, retry_if=refuse))
    assert pending == [0]


async def test_a_cancel_interrupts_the_policy_of_a_timed_out_attempt():
    handle = Pool(1).add(nap, 9, timeout=1, retry=Retry(retries=1, retry_if=lambda error: nap(9)))
    later(2, handle.cancel, "why")
    assert ((await ending_of(handle)).reason, now()) == ("why", 2)


async def test_a_generator_exit_from_a_policy_fails_its_task():
    def leave(error):
        raise GeneratorExit

    pool = Pool(1)
    handle = pool.add(boom, retry=Retry(retries=1, retry_if=leave))
    await pool.drain()
    with pytest.raises(GeneratorExit):
        await handle
    assert handle.status == "failed"
    await assert_whole(pool)


async def test_a_timeout_does_not_hide_a_base_exception_from_the_clean_up():
    class Halt(BaseException):
        pass

    async def halt_when_interrupted():
        try:
            await nap(9)
        finally:
            raise Halt

    with pytest.raises(Halt):
        await Pool(1).run(halt_when_interrupted, timeout=1, retry=1)
    assert now() == 1


async def test_an_exit_that_is_only_the_reason_for_a_cancel_is_not_raised():
    handle, reason = Pool(1).add(nap, 9), SystemExit()
    later(1, handle.cancel, reason)
    assert (await ending_of(handle)).reason is reason


async def test_an_overload_longer_than_max_hold_is_not_retried():
    def refuse():
        raise Overloaded(retry_after=6)

    pool = Pool(1, retry=1, max_hold=5)
    with pytest.raises(Overloaded):
        await pool.run(refuse)
    assert (pool.stats().retried, now()) == (0, 0)


# A signal's abort takes a turn of the loop to arrive.


async def test_an_attempt_that_fails_just_after_an_abort_is_not_put_to_its_policy():
    def abort_and_fail():
        signal.abort()
        raise Boom

    signal, asked = AbortSignal(), []
    handle = Pool(1, retry=Retry(retries=1, retry_if=asked.append)).add(
        abort_and_fail, signal=signal
    )
    assert (type(await ending_of(handle)), asked) == (Boom, [])


@pytest.mark.parametrize(("retries", "ending"), [(True, "cancel"), (False, "error")])
async def test_an_abort_during_the_policy_stops_a_retry_but_hides_no_failure(retries, ending):
    def abort_and_answer(error):
        signal.abort()
        return retries

    signal, events = AbortSignal(), Events()
    pool = Pool(1, retry=Retry(retries=1, retry_if=abort_and_answer), hooks=events.hooks)
    await ending_of(pool.add(boom, signal=signal))
    assert events.kinds == ["start", ending]


async def test_an_abort_in_the_turn_in_which_grace_ends_wins_over_the_timeout():
    signal = AbortSignal()
    handle = Pool(1, grace=1).add(outlast_cancels, 5, timeout=1, signal=signal)
    later(2 - 1e-12, signal.abort)
    assert (type(await ending_of(handle)), now()) == (PoolCancelledError, 5)


async def test_of_two_stops_on_their_way_the_first_gives_the_reason():
    async def hear(ctx):
        try:
            await nap(9)
        finally:
            reasons.append(ctx.signal.reason)

    signal, reasons = AbortSignal(), []
    caller = await started(Pool(1).run(hear, signal=signal))
    signal.abort("first")
    caller.cancel()
    await ending_of(caller)
    assert reasons == ["first"]


@every_collection
async def test_no_item_is_read_after_an_abort(collect):
    signal, items = AbortSignal(), iter(range(9))
    await ending_of(collect(Pool(1), signal.abort, items, signal=signal))
    assert next(items) == 1


# Calls that nothing can stop


async def test_an_async_function_needs_no_thread():
    before = set(threading.enumerate())
    async with Pool(1, executor="thread") as pool:
        assert await pool.run(nap, 1) == 1
        assert set(threading.enumerate()) <= before


@pytest.mark.real_time
@pytest.mark.parametrize("grace", [0, 600])
async def test_the_timeout_of_a_call_on_a_thread_is_reported_at_once_and_only_once(grace):
    release, events = threading.Event(), Events()
    async with Pool(1, executor="thread", grace=grace, hooks=events.hooks) as pool:
        handle = pool.add(release.wait, 30, timeout=0)
        await turns()
        status = handle.status
        await nap(0.005)
        release.set()
    assert (status, events.kinds, totals(pool)) == ("failed", ["start", "error"], (0, 1, 0))
    assert "cannot be stopped" in str(await ending_of(handle))


@pytest.mark.real_time
async def test_a_timed_out_call_on_a_thread_that_ends_within_grace_is_retried():
    release, events = threading.Event(), Events()
    async with Pool(1, executor="thread", grace=600, hooks=events.hooks) as pool:
        handle = pool.add(release.wait, 30, timeout=0, retry=1)
        await turns()
        release.set()
        await ending_of(handle)
    assert events.kinds[:3] == ["start", "retry", "start"]
