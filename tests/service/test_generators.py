"""Wrapped async generators: retries, timeouts, and what becomes of one that is left half read."""

import asyncio
import gc
from contextlib import aclosing, suppress

import pytest

from cuepool import (
    AbortSignal,
    Breaker,
    Pool,
    PoolCancelledError,
    PoolDeadlineError,
    PoolFullError,
    PoolTimeoutError,
    Retry,
)

from ..loops import now, run, turns
from ..pool.support import (
    Boom,
    after_turns,
    assert_whole,
    ending_of,
    every_offset,
    later,
    load,
    nap,
    outlast_cancels,
    started,
    totals,
)


class Reply:
    """Each call follows the next script. A number is a wait and an item; an error is raised."""

    def __init__(self, *scripts, clean_up=0):
        self.scripts, self.clean_up = scripts, clean_up
        self.starts, self.ends = [], []

    async def items(self):
        script = self.scripts[min(len(self.starts), len(self.scripts) - 1)]
        self.starts.append(now())
        try:
            for step in script:
                if isinstance(step, type):
                    raise step
                yield await nap(step)
        finally:
            if self.clean_up:
                await nap(self.clean_up)
            self.ends.append(now())


async def read(generator, pause=0):
    """Its items, and then the class of its error, if any."""
    seen = []
    try:
        async for item in generator:
            seen.append(item)
            await nap(pause)
    except Exception as error:
        seen.append(type(error))
    return seen


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


async def test_it_is_retried_until_its_first_item_and_no_longer():
    pool = Pool(1, timeout=2, retry=Retry(attempts=9, min_delay=1))
    reply = Reply([Boom], [5], [1, 1, Boom])
    assert await read(pool.wrap(reply.items)()) == [1, 1, Boom]
    assert (reply.starts, totals(pool)) == ([0, 1, 4], (0, 1, 0))
    await assert_whole(pool)


async def test_the_timeout_bounds_each_wait_and_not_the_consumers_pauses():
    pool, reply = Pool(1, timeout=2, retry=3), Reply([1, 1.5, 1, 9, 1])
    assert await read(pool.wrap(reply.items)(), pause=10) == [1, 1.5, 1, PoolTimeoutError]
    assert (reply.starts, reply.ends, asyncio.current_task().cancelling()) == ([0], [35.5], 0)
    await assert_whole(pool)


@pytest.mark.parametrize(
    ("script", "seen"), [([9], [PoolDeadlineError]), ([1, 9, 9], [1, 9, 9]), ([], [])]
)
async def test_the_deadline_bounds_only_the_wait_for_the_first_item(script, seen):
    pool = Pool(1)
    assert await read(pool.wrap(Reply(script).items, deadline=2)()) == seen
    await assert_whole(pool)


@pytest.mark.parametrize("on_time", [0, 1])
async def test_an_item_that_comes_after_its_timeout_is_not_given(on_time):
    closed = []

    async def stubborn():
        try:
            for _ in range(on_time):
                yield 0
            yield await outlast_cancels(1.5)
        finally:
            closed.append(now())

    pool = Pool(1, timeout=1)
    assert await read(pool.wrap(stubborn)()) == [0] * on_time + [PoolTimeoutError]
    assert (closed, asyncio.current_task().cancelling()) == ([1.5], 0)


async def test_a_refusal_comes_from_the_first_read_and_another_task_can_read_the_rest():
    pool = Pool(1, max_queued=0, timeout=2)
    items = pool.wrap(Reply([1, 1, 9]).items)
    reply = items()
    assert await asyncio.create_task(anext(reply)) == 1
    with pytest.raises(PoolFullError):
        await anext(items())
    await nap(60)
    assert await asyncio.create_task(read(reply)) == [1, PoolTimeoutError]


@pytest.mark.parametrize("way", ["pool", "signal"])
@pytest.mark.parametrize(("when", "seen", "end"), [(0.5, [], 0.5), (2, [1], 4), (4.5, [1], 4.5)])
async def test_a_cancel_stops_the_generator_and_never_its_consumer(way, when, seen, end):
    pool, signal, reply = Pool(1), AbortSignal(), Reply([1, 1, 1])
    later(when, pool.cancel if way == "pool" else signal.abort)
    generator = pool.wrap(reply.items, signal=signal)()
    assert await read(generator, pause=3) == [*seen, PoolCancelledError]
    assert (reply.ends, totals(pool), asyncio.current_task().cancelling()) == ([end], (0, 0, 1), 0)


@every_offset
@pytest.mark.parametrize("when", [1, 2, 3, 4])
async def test_a_cancel_of_the_reader_is_never_lost(when, offset):
    pool, reply = Pool(1, timeout=2, retry=2), Reply([9], [1, 9])
    reader = asyncio.create_task(read(pool.wrap(reply.items)()))
    later(when, after_turns, offset, reader.cancel)
    assert (type(await ending_of(reader)), now()) == (asyncio.CancelledError, when)
    await turns()
    assert len(reply.ends) == len(reply.starts)
    await assert_whole(pool)


async def test_only_the_task_that_reads_it_borrows_its_slot():
    pool = Pool(1)
    reply = pool.wrap(Reply([0, 5]).items)()
    await anext(reply)
    reader = await started(read(reply))
    assert (await pool.wrap(nap)(1), now(), await reader) == (1, 6, [5])


async def half_read(items, seconds=0):
    reply = items()
    await anext(reply)
    await nap(seconds)
    raise Boom


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("is_cancelled", [False, True])
@pytest.mark.parametrize("keeps_errors", [False, True])
async def test_it_is_closed_when_the_task_that_holds_it_fails(is_cancelled, keeps_errors):
    pool, reply = Pool(4), Reply([0, 0], clean_up=0.5)
    tasks = [asyncio.create_task(half_read(pool.wrap(reply.items), 2)) for _ in range(4)]
    await nap(1)
    if is_cancelled:
        for task in tasks:
            task.cancel()
        del task
    errors = await asyncio.gather(*tasks, return_exceptions=True)
    if not keeps_errors:
        del tasks, errors
    await pool.drain()
    assert reply.ends == [1.5 if is_cancelled else 2.5] * 4
    await assert_whole(pool)


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("retry", [False, 1])
async def test_or_the_task_of_a_pool_whose_record_keeps_the_error(retry):
    pool = Pool(2)
    items = pool.wrap(Reply([0, 0]).items)
    records = await Pool(3, retry=retry).map_settled(half_read, [items] * 9)
    assert ({type(it.reason) for it in records}, now()) == ({Boom}, 0)
    await pool.drain()
    await assert_whole(pool)


async def test_the_error_of_that_task_is_still_reported(loop_errors):
    pool = Pool(1)
    await started(half_read(pool.wrap(Reply([0, 0]).items)))
    await turns()
    gc.collect()
    assert [type(it["exception"]) for it in loop_errors] == [Boom]
    loop_errors.clear()


async def test_one_that_was_closed_that_way_does_not_pass_for_exhausted():
    reply = Pool(1).wrap(Reply([0, 0]).items)()
    await ending_of(half_read(lambda: reply))
    await turns()
    with pytest.raises(PoolCancelledError, match="reading this generator"):
        await anext(reply)


async def test_one_that_several_tasks_read_outlasts_the_failure_of_one():
    reply = Pool(1).wrap(Reply([0, 1, 2]).items)()
    await anext(reply)
    await ending_of(half_read(lambda: reply))
    await nap(9)
    assert await read(reply) == [2]


@pytest.mark.usefixtures("no_collector")
async def test_one_that_is_garbage_in_a_cycle_is_collected_when_the_pool_stalls():
    async def server():
        try:
            await half_read(items)
        except Boom as error:
            error.cycle = error

    pool = Pool(1)
    items = pool.wrap(Reply([0, 0]).items)
    await asyncio.create_task(server())
    assert (await read(items()), now() < 2) == ([0, 0], True)


async def test_a_block_in_a_generator_does_not_keep_its_failed_task_alive():
    async def items():
        async with pool.slot():
            yield 0

    pool = Pool(1)
    with suppress(Boom):
        await asyncio.create_task(half_read(items))
    await turns()
    gc.collect()
    await turns()
    assert load(pool) == (0, 0, 0)


async def test_its_clean_up_can_make_a_wrapped_call_whoever_closes_it():
    pool, closed = Pool(1), []

    @pool.wrap
    async def items():
        try:
            yield 0
        finally:
            closed.append(await pool.wrap(nap)(1))

    await ending_of(half_read(items))
    async with aclosing(items()) as reply:
        await anext(reply)
    assert (closed, now()) == ([1, 1], 2)


@pytest.mark.parametrize("is_its_reader_running", [False, True])
def test_the_end_of_the_loop_closes_it_once(is_its_reader_running, caplog):
    pool, reply, kept = Pool(1), Reply([0, 0], clean_up=1), []

    async def main():
        kept.append(pool.wrap(reply.items)())
        await (started(half_read(lambda: kept[0], 9)) if is_its_reader_running else anext(kept[0]))

    run(main())
    assert (reply.ends, load(pool), caplog.messages) == ([1], (0, 0, 0), [])


async def test_the_first_item_of_a_probe_closes_the_breaker():
    pool, reply = Pool(4, breaker=Breaker(1)), Reply([Boom], [0, 600])
    items = pool.wrap(reply.items)
    assert (await read(items()), pool.stats().breaker) == ([Boom], "open")
    async with aclosing(items()) as probe:
        await anext(probe)
        assert pool.stats().breaker == "closed"
