"""Mistakes that are easy to make get a word, and never a wrong result in silence."""

import asyncio
import copy
import functools
import operator
import pickle

import pandas
import pytest

from cuepool import AbortSignal, Pool, PoolDeadlockError, PoolValidationError, Rate, Retry, stream

from .. import loops
from ..loops import now, turns
from .support import (
    Boom,
    Work,
    by_each_settled,
    by_map_settled,
    ending_of,
    every_collection,
    every_front,
    fail_after,
    fail_fast_collections,
    later,
    nap,
    same,
    started,
    statuses,
)


def generator(item):
    yield item


async def async_generator(item):
    yield item


@pytest.mark.parametrize("method", [Pool.add, Pool.run])
@pytest.mark.parametrize(
    "key", [lambda event: event, operator.itemgetter(0), functools.partial(same), Work().__call__]
)
async def test_a_function_is_refused_as_the_key_of_one_task(method, key):
    with pytest.raises(PoolValidationError, match=r"key=event\.account"):
        method(Pool(1), same, 0, key=key)


async def test_a_class_can_be_a_key():
    assert await Pool(1).run(same, 0, key=int) == 0


async def test_a_coroutine_is_refused_as_a_key():
    with pytest.raises(PoolValidationError, match="nothing awaits it"):
        Pool(1).add(same, 0, key=nap(1))
    with pytest.raises(PoolValidationError, match="nothing awaits it"):
        await Pool(1).map(same, [1], key=lambda item: nap(item))


@every_front
@pytest.mark.parametrize("fn", [generator, async_generator, functools.partial(generator)])
async def test_a_generator_function_is_refused_as_a_task(call, fn):
    with pytest.raises(PoolValidationError, match="flat_map"):
        await call(Pool(1), fn)
    with pytest.raises(PoolValidationError, match="flat_map"):
        stream([0]).map_async(fn)


@every_collection
async def test_a_data_frame_is_refused_as_items(collect):
    frame = pandas.DataFrame({"a": [1, 2, 3]})
    with pytest.raises(PoolValidationError, match=r"itertuples\(\)"):
        await collect(Pool(1), same, frame)
    with pytest.raises(PoolValidationError, match=r"itertuples\(\)"):
        stream(frame)
    assert len(await collect(Pool(1), same, frame.itertuples())) == 3


@pytest.mark.parametrize("collect", [by_map_settled, by_each_settled])
@pytest.mark.parametrize("wrap", [list, pandas.Series, lambda it: pandas.Series(it).to_numpy()])
async def test_a_stopped_call_has_a_record_for_each_item_of_an_array(collect, wrap):
    signal = AbortSignal()
    later(1.5, signal.abort)
    records = await collect(Pool(1), Work(), wrap([5, 6, 7, 8]), signal=signal)
    assert statuses(records) == ["fulfilled"] + ["cancelled"] * 3
    assert [record.item for record in records] == [5, 6, 7, 8]


async def test_the_same_rate_function_is_asked_again_after_a_resize():
    def rate_of(key):
        return rates[key]

    rates, work = {"k": Rate(1, per=100)}, Work(0)
    pool = Pool(5, per_key_rate=rate_of)
    caller = await started(pool.map(work, range(3), key=lambda item: "k"))
    rates["k"] = Rate(1)
    pool.resize(per_key_rate=rate_of)
    await caller
    assert work.start_times == [0, 1, 2]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
async def test_a_copy_of_a_pool_has_its_settings_and_none_of_its_work(clone):
    pool = Pool(2, retry=Retry(retries=2, min_delay=3, retry_if=Boom))
    pool.resize(concurrency=5)
    handle = pool.add(nap, 1)
    twin = clone(pool)
    assert (twin.stats().concurrency, twin.stats().running) == (5, 0)
    await ending_of(twin.run(fail_after, 1))
    assert (now(), await handle) == (9, 1)


async def test_asyncio_wait_takes_handles():
    pool = Pool(9)
    quick, failing, slow = handles = pool.add(nap, 1), pool.add(fail_after, 2), pool.add(nap, 9)
    assert await asyncio.wait(handles, return_when="FIRST_COMPLETED") == ({quick}, {failing, slow})
    assert await asyncio.wait(handles, return_when="FIRST_EXCEPTION") == ({quick, failing}, {slow})
    assert (type(failing.exception()), now()) == (Boom, 2)
    later(1, slow.cancel)
    assert await asyncio.wait(handles) == (set(handles), set())
    assert (slow.cancelled(), now()) == (True, 3)


async def roll_back(item):
    try:
        await (nap(9) if item else fail_after(1))
    except asyncio.CancelledError:
        raise OSError("rollback failed") from None


def by_stream(pool, fn, items):
    return stream(items).map_async(fn, pool=pool).to_list()


@pytest.mark.parametrize("collect", [*fail_fast_collections.args[1], by_stream])
async def test_the_failed_clean_up_of_a_cancelled_sibling_is_logged_once(collect, caplog):
    with pytest.raises(Boom):
        await collect(Pool(9), roll_back, range(9))
    assert [str(record.exc_info[1]) for record in caplog.records] == ["rollback failed"]


async def test_the_failed_clean_up_of_a_cancelled_run_is_logged(caplog):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(Pool(1).run(roll_back, 1), 1)
    assert [str(record.exc_info[1]) for record in caplog.records] == ["rollback failed"]


@pytest.mark.parametrize("kind", loops.VIRTUAL)
@pytest.mark.parametrize("concurrency", [2, 9])
@pytest.mark.parametrize("wait", [0, 5])
def test_added_tasks_that_the_end_of_the_loop_cancels_are_logged(kind, concurrency, wait, caplog):
    async def main():
        pool = Pool(concurrency)
        for _ in range(5):
            pool.add(asyncio.Event().wait)
        await turns(wait)

    loops.run(main(), loops.VIRTUAL[kind])
    [message] = caplog.messages
    assert ("5 added tasks" in message, "drain()" in message) == (True, True)


@pytest.mark.parametrize("inner", ["run", "add", "map"])
async def test_a_deadlock_through_gather_is_an_error_that_names_its_cause(inner):
    async def child():
        return await getattr(pool, inner)(nap, [1] if inner == "map" else 1)

    async def parent(item):
        await asyncio.gather(child(), child())

    pool = Pool(2)
    with pytest.raises(PoolDeadlockError, match="every slot is held by a task that itself awaits"):
        await pool.map(parent, range(2))
    await pool.drain()


async def test_a_long_wait_through_gather_that_can_end_is_not_logged(caplog):
    async def parent():
        return await asyncio.gather(pool.run(nap, 60), pool.run(nap, 60))

    pool = Pool(2)
    assert (await pool.run(parent), caplog.messages) == ([60, 60], [])
