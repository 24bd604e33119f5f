import asyncio
import gc
import traceback

import pytest

from cuepool import Pool, PoolCancelledError, Retry, TaskHandle, TaskStatus

from ..loops import now, turns
from .support import Boom, Work, always, boom, ending_of, fail_after, nap, same, started


async def test_a_handle_gives_its_result_any_number_of_times():
    handle = Pool(1).add(nap, 2)
    assert isinstance(handle, TaskHandle)
    assert await asyncio.gather(handle, handle.result(), handle.result()) == [2, 2, 2]
    assert (await handle, await handle.result(), now()) == (2, 2, 2)


async def test_arguments_reach_the_function_unchanged():
    arguments = (None, [1], ...)
    assert await Pool(1).add(lambda *given: given, *arguments) == arguments
    assert await Pool(1).run(lambda *given: given) == ()


async def test_ids_are_unique_text_unless_given():
    pool, other = Pool(1), Pool(1)
    handles = [each.add(same, 0) for each in (pool, other) for _ in range(20)]
    assert {type(handle.id) for handle in handles} == {str}
    assert len({handle.id for handle in handles}) == 40
    named = [pool.add(same, 0, id=name, key="k") for name in ("x", "x", "")]
    await asyncio.gather(*handles, *named)
    assert [(handle.id, handle.key) for handle in named] == [("x", "k"), ("x", "k"), ("", "k")]
    assert handles[0].key is None
    assert repr(named[0]) == "<TaskHandle x succeeded>"


def test_a_status_is_its_own_name():
    names = ["queued", "running", "retrying", "succeeded", "failed", "cancelled"]
    assert list(TaskStatus) == [str(status) for status in TaskStatus] == names


async def test_status_follows_the_task_through_its_life():
    pool = Pool(1)
    pool.add(nap, 1)
    handle = pool.add(Work(fails=always), 0, retry=Retry(retries=1, min_delay=1))
    seen = []
    await nap(0.5)
    for _ in range(5):
        seen.append((handle.status.value, handle.done()))
        await nap(1)
    unfinished = ["queued", "running", "retrying", "running"]
    assert seen == [*((status, False) for status in unfinished), ("failed", True)]
    assert isinstance(await ending_of(handle), Boom)


async def test_a_cancelled_task_raises_pool_cancelled_error_with_the_reason():
    handle, reason = Pool(1).add(nap, 1), object()
    waiter = await started(handle.result())
    handle.cancel(reason)
    for awaitable in (waiter, handle):
        with pytest.raises(PoolCancelledError) as caught:
            await awaitable
        assert caught.value.reason is reason
    assert (handle.status, handle.done()) == (TaskStatus.CANCELLED, True)
    assert asyncio.current_task().cancelling() == 0


async def test_cancelling_a_finished_task_changes_nothing():
    pool = Pool(1)
    first, second = pool.add(nap, 1), pool.add(nap, 1)
    await first
    first.cancel()
    assert (first.status, await first, await second) == ("succeeded", 1, 1)


async def test_cancelling_an_awaiter_leaves_the_task_and_other_awaiters_alone():
    handle = Pool(1).add(nap, 2)
    patient = await started(handle.result())
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(handle, 1)
    assert (handle.status, await patient, now()) == ("running", 2, 2)


async def test_a_task_runs_on_when_its_handle_and_its_pool_are_dropped():
    work, pool = Work(), Pool(1)
    pool.add(work, "running")
    pool.add(work, "queued")
    del pool
    for _ in range(3):
        gc.collect()
        await nap(0.9)
    assert work.ends == [("running", 1), ("queued", 2)]


async def test_a_failure_that_nobody_looked_at_is_reported_once(loop_errors):
    pool = Pool(1)
    pool.add(boom, id="lost", retry=2)
    await pool.drain()
    [report] = loop_errors
    assert isinstance(report["exception"], Boom)
    assert "lost" in report["message"]
    loop_errors.clear()
    gc.collect()


async def test_a_failure_is_not_reported_while_its_handle_could_still_be_awaited(loop_errors):
    pool = Pool(1)
    handle = pool.add(boom)
    await pool.drain()
    assert (handle.status, loop_errors) == ("failed", [])
    del handle
    assert isinstance(loop_errors.pop()["exception"], Boom)


async def test_a_failure_whose_awaiter_gave_up_is_still_reported(loop_errors):
    pool = Pool(1)
    waiter = await started(pool.add(fail_after, 1).result())
    waiter.cancel()
    await pool.drain()
    del waiter
    gc.collect()
    assert isinstance(loop_errors.pop()["exception"], Boom)


async def test_seen_failures_and_cancellations_are_not_reported(loop_errors):
    pool = Pool(1)
    seen = pool.add(boom)
    pool.add(nap, 1).cancel()
    await ending_of(seen)
    del seen
    await turns()
    gc.collect()
    assert loop_errors == []


async def test_awaiting_a_failure_again_does_not_grow_it():
    handle, shapes = Pool(1).add(boom), set()
    for _ in range(3):
        with pytest.raises(Boom) as caught:
            await handle
        frames = traceback.extract_tb(caught.value.__traceback__)
        shapes.add((id(caught.value), len(frames), frames[-1].name, len(caught.value.__notes__)))
    [(_, _, innermost, notes)] = shapes
    assert (innermost, notes) == ("boom", 1)
