"""What the scheduler lets go of when a task, a wait or a loop ends."""

import asyncio
import gc
import threading
import weakref
from contextlib import suppress

import pytest

from cuepool import AbortSignal, Pool, PoolCancelledError, PoolError, Rate, Retry, stream

from .. import loops
from ..loops import turns
from .support import Thing, Work, boom, nap, same, started, totals


class Things(weakref.WeakSet):
    def make(self, *_):
        self.add(thing := Thing())
        return thing

    async def alive(self):
        await turns()
        gc.collect()
        return len(self)


async def test_a_handle_does_not_keep_the_results_of_later_tasks_of_its_key():
    pool, things = Pool(1), Things()
    pool.add(nap, 1, key="k")
    kept = pool.add(same, 0, key="k")
    pool.add(things.make, key="k")
    await pool.drain()
    assert (await kept, await things.alive()) == (0, 0)


async def test_an_idle_pool_keeps_nothing_of_a_task_that_was_cancelled_in_line():
    pool, things = Pool(1), Things()
    pool.add(nap, 1)
    pool.add(boom).cancel(things.make())
    await pool.drain()
    assert await things.alive() == 0


async def test_an_idle_pool_keeps_no_record_that_waited_for_its_stream():
    pool, things = Pool(9), Things()
    values = stream(map(things.make, range(3))).map_async(
        lambda item: nap(9), pool=pool, concurrency=1, buffer=4
    )
    task = await started(values.drain())
    task.cancel()
    await asyncio.wait([task])
    del task, values
    assert await things.alive() == 0


async def test_a_pool_keeps_nothing_of_a_keyed_task_that_awaited_it():
    async def outer():
        await pool.run(nap, 1)
        return things.make()

    pool, things = Pool(2), Things()
    pool.add(outer, key="k")
    await pool.drain()
    assert await things.alive() == 0


async def test_a_pool_keeps_no_item_with_a_cost_that_it_turned_down():
    pool, things = Pool(1, per_key_concurrency=boom, rate=Rate(9, unit="rows")), Things()
    await pool.map_settled(same, [things.make()], key=id, cost=lambda item: {"rows": 1})
    assert (pool.stats().failed, await things.alive()) == (1, 0)


async def test_drain_waits_for_the_worker_of_a_task_that_was_cancelled_at_once():
    pool = Pool(1)
    pool.add(boom).cancel()
    await pool.drain()
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_task_is_cancelled_once_if_its_worker_is_then_cancelled_too():
    pool = Pool(2)
    handles = [pool.add(boom), pool.add(boom)]
    handles[0].cancel()
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        task.cancel()
    await pool.drain()
    assert totals(pool) == (0, 0, 2)


@pytest.mark.real_time
async def test_leaving_the_block_ends_the_pools_threads():
    async with Pool(1, executor="thread") as pool:
        thread = await pool.run(threading.current_thread)
    thread.join(1.5)  # left alone, it would linger for two seconds
    assert not thread.is_alive()


def test_work_on_a_loop_that_has_only_stopped_is_not_given_up_for_another_loop():
    async def start():
        handles.append(pool.add(nap, 9))

    pool, handles = Pool(2), []
    with asyncio.Runner(loop_factory=loops.VirtualLoop) as runner:
        runner.run(start())
        with pytest.raises(PoolError, match="busy on another"):
            loops.run(pool.run(same, 0))
        assert runner.run(handles[0].result()) == 9


def test_a_signal_does_not_keep_the_loop_of_a_wait_that_has_ended():
    async def main():
        pool = Pool(1)
        pool.add(nap, 1)
        await pool.drain(signal=signal)
        return weakref.ref(asyncio.get_running_loop())

    signal = AbortSignal()
    loop = loops.run(main())
    gc.collect()
    assert loop() is None


def test_the_end_of_asyncio_run_cancels_a_lone_task_in_backoff():
    async def main():
        handles.append(Pool(1).add(boom, retry=Retry(retries=1, min_delay=9)))
        await nap(1)

    handles = []
    loops.run(main())
    assert handles[0].status == "cancelled"


def test_the_end_of_asyncio_run_stops_an_each_whose_pool_is_idle():
    async def read_on_when_cancelled():
        async with Pool(1).each(work, range(9)) as results:
            await anext(results)
            with suppress(asyncio.CancelledError):
                await nap(99)
            with suppress(PoolCancelledError):
                async for _ in results:
                    pass

    async def main():
        left.append(asyncio.create_task(read_on_when_cancelled()))
        await nap(5)

    work, left = Work(), []
    loops.run(main())
    assert work.started == [0, 1]


@pytest.mark.parametrize(("timeout", "status"), [(None, "cancelled"), (1, "failed")])
def test_cancelling_a_task_that_a_closed_loop_left_running_does_nothing(timeout, status):
    async def resist_once():
        with suppress(asyncio.CancelledError):
            await nap(9)
        await nap(9)

    async def main():
        handles.append(pool.add(resist_once, timeout=timeout))
        await nap(5)

    pool, loop, handles = Pool(1, grace=1), loops.VirtualLoop(), []
    loop.set_exception_handler(lambda loop, context: None)
    loop.run_until_complete(main())
    loop.close()
    assert pool.stats().completed == 1
    handles[0].cancel()
    assert (handles.pop().status, pool.stats().completed) == (status, 1)
    gc.collect()
