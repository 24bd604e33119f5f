import asyncio
import os
import signal as os_signal
import threading

import pytest

from cuepool import AbortSignal, Pool, PoolCancelledError, Retry

from ..loops import now, turns
from .support import (
    Events,
    Work,
    after_turns,
    always,
    assert_whole,
    ending_of,
    every_collection,
    every_front,
    every_offset,
    later,
    nap,
    same,
    started,
    totals,
)


def aborted(reason=None):
    signal = AbortSignal()
    signal.abort(reason)
    return signal


def test_a_signal_aborts_once_and_the_first_reason_wins():
    signal = AbortSignal()
    assert (signal.aborted, signal.reason, signal.raise_if_aborted()) == (False, None, None)
    signal.abort("first")
    signal.abort("second")
    with pytest.raises(PoolCancelledError) as caught:
        signal.raise_if_aborted()
    assert (signal.aborted, signal.reason, caught.value.reason) == (True, "first", "first")


def test_no_reason_is_a_first_reason_too():
    signal = aborted()
    signal.abort("late")
    assert (signal.aborted, signal.reason, repr(signal)) == (True, None, "<AbortSignal aborted>")


async def test_wait_returns_to_every_waiter_on_abort_and_at_once_after_it():
    signal = AbortSignal()
    quitter = await started(signal.wait())
    later(1, quitter.cancel)
    later(2, signal.abort)
    await asyncio.gather(signal.wait(), signal.wait())
    await signal.wait()
    assert now() == 2


@every_front
async def test_an_aborted_signal_starts_nothing(call):
    pool, work = Pool(1), Work()
    with pytest.raises(PoolCancelledError) as caught:
        await call(pool, work, key="k", signal=aborted("why"))
    assert (caught.value.reason, work.starts) == ("why", [])
    await assert_whole(pool)


@every_collection
@pytest.mark.parametrize("protocol", ["__iter__", "__aiter__"])
async def test_an_aborted_signal_reads_no_iterator(collect, protocol):
    opened = []
    items = type("Items", (), {protocol: lambda self: opened.append(self)})()
    with pytest.raises(PoolCancelledError):
        await collect(Pool(1), same, items, signal=aborted())
    assert opened == []


async def test_a_task_added_with_an_aborted_signal_is_cancelled_at_once():
    events = Events()
    pool = Pool(1, hooks=events.hooks)
    handle = pool.add(same, 0, signal=aborted())
    assert (handle.status, events.kinds, totals(pool)) == ("cancelled", ["cancel"], (0, 0, 1))


@every_front
async def test_abort_reaches_the_running_tasks_own_signal_with_its_reason(call):
    async def hang(item, ctx):
        try:
            await nap(9)
        finally:
            seen.append(ctx.signal.reason)

    signal, seen = AbortSignal(), []
    later(1, signal.abort, "why")
    with pytest.raises(PoolCancelledError) as caught:
        await call(Pool(1), hang, signal=signal)
    assert (seen, caught.value.reason, now()) == (["why"], "why", 1)


async def test_abort_cancels_its_tasks_in_every_state_and_every_pool_and_no_others():
    pool, other, signal = Pool(2), Pool(1), AbortSignal()
    retry = Retry(retries=1, min_delay=9)
    retrying = pool.add(Work(0, fails=always), 0, signal=signal, retry=retry)
    spared = pool.add(nap, 5)
    running, queued = (pool.add(nap, 9, signal=signal) for _ in range(2))
    elsewhere = other.add(nap, 9, signal=signal)
    await nap(1)
    signal.abort()
    assert (retrying.status, queued.status, queued.done()) == ("cancelled", "cancelled", True)
    await turns()
    assert (running.status, elsewhere.status, await spared) == ("cancelled", "cancelled", 5)


async def test_a_timeout_or_a_cancel_leaves_the_callers_signal_alone():
    pool, signal = Pool(2), AbortSignal()
    pool.add(nap, 9, signal=signal)
    await ending_of(pool.run(nap, 9, signal=signal, timeout=1))
    pool.cancel()
    await pool.drain()
    assert await pool.run(nap, 1, signal=signal) == 1


@every_collection
@every_offset
async def test_nothing_starts_once_abort_has_returned(collect, offset):
    def abort():
        signal.abort()
        at_abort.append(len(work.starts))

    pool, signal, work, at_abort = Pool(3), AbortSignal(), Work(), []
    later(1, after_turns, offset, abort)
    for item in range(6):
        pool.add(work, item, signal=signal)
    await ending_of(collect(pool, work, range(9), signal=signal))
    await pool.drain()
    assert at_abort == [len(work.starts)]


@every_collection
async def test_an_instant_task_that_aborts_the_signal_is_the_last_to_start(collect):
    def stop_at_three(item):
        begun.append(item)
        if item == 3:
            signal.abort()

    signal, begun = AbortSignal(), []
    await ending_of(collect(Pool(8), stop_at_three, range(100), signal=signal))
    assert begun == [0, 1, 2, 3]


@pytest.mark.real_time
@every_front
async def test_abort_from_another_thread_wakes_the_loop(call):
    async def hang(item):
        thread.start()
        await asyncio.Future()

    signal = AbortSignal()
    thread = threading.Timer(0.01, signal.abort, ["why"])
    assert (await ending_of(call(Pool(1), hang, signal=signal))).reason == "why"
    thread.join()


@pytest.mark.posix
@pytest.mark.real_time
async def test_abort_from_a_signal_handler_stops_busy_work():
    stop = AbortSignal()
    previous = os_signal.signal(os_signal.SIGUSR1, lambda *_: stop.abort("why"))
    thread = threading.Timer(0.01, os.kill, [os.getpid(), os_signal.SIGUSR1])
    thread.start()
    try:
        with pytest.raises(PoolCancelledError, match="why"):
            await Pool(4).map(nap, iter(int, 1), signal=stop)
    finally:
        thread.join()
        os_signal.signal(os_signal.SIGUSR1, previous)


async def test_a_task_that_abort_has_cancelled_stays_cancelled_when_a_slot_comes_free():
    pool, signal = Pool(1), AbortSignal()
    pool.add(nap, 1)
    handle = pool.add(nap, 1, signal=signal)
    signal.abort()
    assert handle.done()
    pool.resize(concurrency=2)
    assert handle.status == "cancelled"
    await pool.drain()


@every_front
@pytest.mark.parametrize("busy", [False, True], ids=["running", "queued"])
async def test_the_reason_of_an_abort_outranks_that_of_a_later_cancel(call, busy):
    pool, signal = Pool(1), AbortSignal()
    if busy:
        pool.add(nap, 9)
    caller = await started(call(pool, nap, 9, signal=signal))
    signal.abort("first")
    pool.cancel("second")
    assert (await ending_of(caller)).reason == "first"


async def test_a_signal_still_reaches_a_task_after_another_of_its_tasks_has_ended():
    pool, signal = Pool(2), AbortSignal()
    first, second = pool.add(nap, 1, signal=signal), pool.add(nap, 9, signal=signal)
    await first
    signal.abort()
    await pool.drain()
    assert (second.status, now()) == ("cancelled", 1)
