"""Streams that run on a pool, and keys."""

import asyncio
import itertools
import math
from asyncio import sleep

import pytest

from cuepool import (
    AbortSignal,
    Hooks,
    MapAsyncTimeoutError,
    Pool,
    PoolCancelledError,
    PoolDeadlockError,
    PoolValidationError,
    Rate,
    Retry,
    stream,
)

from ..loops import now
from .probes import (
    FOREVER,
    Boom,
    Input,
    Work,
    at,
    each_order,
    each_terminal,
    name_the_error,
    raising,
    timed,
    until_error,
)


async def test_the_defaults_are_the_pools():
    pool = Pool(2, timeout=5, retry=1)
    given, work = Input(range(3)), Work(1, slow={0: FOREVER})
    values = stream(given.source).map_async(work, pool=pool).errors(name_the_error)
    assert await values.to_list() == ["MapAsyncTimeoutError", 1, 2]
    assert work.starts == [(0, 0), (1, 0), (0, 5), (2, 10)] and given.reads == [0, 0, 10]


async def test_a_stream_may_switch_off_the_pools_timeout_and_retry():
    work = Work(10, fails={0: 1})
    values = stream([0]).map_async(work, pool=Pool(2, timeout=5, retry=1), timeout=None, retry=0)
    await until_error(values, Boom)
    assert work.started == [0] and now() == 10


async def test_streams_and_tasks_share_the_pools_slots():
    pool, work = Pool(3), Work()
    await asyncio.gather(
        stream(range(4)).map_async(work, pool=pool, concurrency=math.inf).drain(),
        stream(range(4)).map_async(work, pool=pool).drain(),
        pool.map(work, range(4)),
    )
    assert work.peak == 3 and len(work.starts) == pool.stats().succeeded == 12


@each_terminal
async def test_two_stages_can_share_a_single_slot(consume):
    pool, work = Pool(1), Work()
    values = stream(range(3)).map_async(work, pool=pool).map_async(work, pool=pool)
    assert [value for value, _ in await timed(values, consume)] == [0, 1, 2]
    assert work.peak == 1 and now() == 6


async def test_results_that_wait_hold_no_slot():
    pool, seen = Pool(1, timeout=2), []
    async for value in stream(range(3)).map_async(Work(), pool=pool, buffer=2):
        seen.append(await pool.run(Work(), value))
        await sleep(10)
    assert seen == [0, 1, 2]


async def test_a_record_in_backoff_gives_its_slot_to_others():
    pool, retry = Pool(1), Retry(retries=1, min_delay=50)
    values = stream([0]).map_async(Work(fails={0: 1}), pool=pool, retry=retry)
    consumer = asyncio.create_task(values.drain())
    await sleep(2)
    assert await pool.run(now) == 2
    await consumer


@each_order
@each_terminal
async def test_a_wide_buffer_does_not_raise_the_number_of_calls_on_a_pool(consume, ordered):
    pool, given, work = Pool(10), Input(range(7)), Work(1, slow={0: 3.5})
    values = stream(given.source).map_async(
        work, pool=pool, concurrency=2, buffer=5, ordered=ordered
    )
    consumer = asyncio.create_task(timed(values, consume))
    await sleep(0.5)
    assert len(given.reads) == 5 and await pool.run(now) == 0.5
    await consumer
    assert work.start_times == [0, 0, 1, 2, 3, 3.5, 4] and work.peak == 2


async def test_a_retry_waits_for_one_of_the_streams_calls_to_end():
    work, retry = Work(1, slow={1: 5}, fails={0: 1}), Retry(retries=1, min_delay=1)
    values = stream(range(2)).map_async(work, pool=Pool(9), concurrency=1, buffer=2, retry=retry)
    await values.drain()
    assert work.starts == [(0, 0), (1, 1), (0, 6)]


async def test_a_call_that_outlives_its_grace_counts_against_the_streams_concurrency():
    work = Work(1, slow={0: FOREVER}, clean_up=10)
    values = stream(range(2)).map_async(work, pool=Pool(9), concurrency=1, timeout=2)
    await values.errors(id).drain()
    assert work.starts == [(0, 0), (1, 12)]


async def test_the_pools_grace_applies():
    work = Work(FOREVER, clean_up=10)
    values = stream([0]).map_async(work, pool=Pool(1, grace=3), timeout=1)
    await until_error(values, MapAsyncTimeoutError)
    assert now() == 4
    await sleep(10)


async def test_the_window_follows_resize():
    pool, given, work = Pool(1), Input(range(8)), Work(2)
    at(1, lambda: pool.resize(concurrency=3))
    at(3.5, lambda: pool.resize(concurrency=1))
    await stream(given.source).map_async(work, pool=pool).drain()
    assert given.reads == work.start_times == [0, 1, 1, 2, 3, 3, 5, 7]


async def test_a_given_concurrency_does_not_follow_resize():
    pool, work = Pool(1), Work(2)
    at(1, lambda: pool.resize(concurrency=9))
    await stream(range(4)).map_async(work, pool=pool, concurrency=2).drain()
    assert work.start_times == [0, 1, 2, 3]


async def test_a_paused_pool_holds_a_stream_back():
    pool, work = Pool(2), Work()
    pool.pause()
    at(5, pool.resume)
    await stream(range(3)).map_async(work, pool=pool).drain()
    assert work.start_times == [5, 5, 6]


async def test_the_pools_rate_applies():
    work = Work(0)
    await stream(range(3)).map_async(work, pool=Pool(9, rate=Rate(1, per=2))).drain()
    assert work.start_times == pytest.approx([0, 2, 4], abs=0.02)


async def test_the_pools_hooks_see_every_attempt_and_outcome():
    events = []
    hooks = Hooks(
        **{
            f"on_{name}": lambda event, name=name: events.append((name, event.key, event.attempt))
            for name in ("start", "success", "error", "retry", "cancel")
        }
    )
    work = Work(1, slow={"c": FOREVER}, fails={"a": 1, "b": 2})
    values = stream("abc").map_async(work, pool=Pool(3, hooks=hooks), key=str, retry=1)
    await until_error(values, Boom)
    assert [[(name, n) for name, key, n in events if key == item] for item in "abc"] == [
        [("start", 1), ("retry", 1), ("start", 2), ("success", 2)],
        [("start", 1), ("retry", 1), ("start", 2), ("error", 2)],
        [("start", 1), ("cancel", 1)],
    ]


async def test_ending_a_stream_cancels_only_its_own_records():
    pool = Pool(3)
    bystander = pool.add(sleep, 5, "unharmed")
    await until_error(stream(range(9)).map_async(Work(fails={0: 1}), pool=pool), Boom)
    assert await bystander == "unharmed"


async def test_a_pool_can_be_used_after_it_has_cancelled_a_stream():
    pool = Pool(2)
    at(0.5, pool.cancel)
    await until_error(stream(range(9)).map_async(Work(), pool=pool), PoolCancelledError)
    assert await stream(range(3)).map_async(Work(), pool=pool).to_list() == [0, 1, 2]


@each_terminal
async def test_cancel_reaches_a_stream_that_waits_for_its_source(consume):
    pool, given = Pool(2), Input([0], "async", FOREVER)
    at(1, pool.cancel)
    await until_error(stream(given.source).map_async(abs, pool=pool), PoolCancelledError, consume)
    assert given.closed_at == 1


@each_terminal
@pytest.mark.parametrize("where", ["source", "before", "fn", "after", "children", "key"])
async def test_any_function_of_a_stream_may_cancel_its_pool(where, consume):
    pool = Pool(2)

    def cancels_in(place):
        return lambda n: pool.cancel("inside") if (place, n) == (where, 3) else n

    given = Input(map(cancels_in("source"), itertools.count()))
    values = (
        stream(given.source)
        .tap(cancels_in("before"))
        .map_async(cancels_in("fn"), pool=pool, key=cancels_in("key"))
        .tap(cancels_in("after"))
        .flat_map(lambda n: (cancels_in("children")(child) for child in [n]))
    )
    _, error = await until_error(values, PoolCancelledError, consume)
    assert error.reason == "inside" and not given.is_open


@each_order
@each_terminal
async def test_after_clear_queue_running_records_are_delivered_first(consume, ordered):
    pool, given, work = Pool(2), Input(itertools.count()), Work(2, slow={1: 3})
    at(1, pool.clear_queue, "enough")
    values = stream(given.source).map_async(work, pool=pool, buffer=4, ordered=ordered)
    seen, error = await until_error(values.errors(id).map(Work()), PoolCancelledError, consume)
    assert seen == work.started == [0, 1] and work.cancels == []
    assert error.reason == "enough" and given.closed_at == 1


async def test_clear_queue_is_harmless_once_every_record_has_started():
    pool = Pool(5)
    at(0.5, pool.clear_queue)
    assert await stream(range(2)).map_async(Work(), pool=pool).to_list() == [0, 1]


@each_terminal
async def test_a_task_that_streams_on_its_own_full_pool_is_told_of_the_deadlock(consume):
    pool = Pool(1)
    with pytest.raises(PoolDeadlockError):
        await pool.run(consume, stream([0]).map_async(abs, pool=pool), id)


async def test_records_that_fill_a_pool_and_await_it_are_told_of_the_deadlock():
    pool = Pool(2)
    values = stream(range(2)).map_async(lambda n: pool.run(abs, n), pool=pool)
    assert "PoolDeadlockError" in await values.errors(name_the_error).to_list()


async def test_a_task_may_stream_on_its_own_pool_while_a_slot_is_free():
    pool = Pool(2)
    assert await pool.run(stream(range(3)).map_async(Work(), pool=pool).to_list) == [0, 1, 2]


# Keys. An item's key is its letter.

ITEMS = ["a1", "a2", "b1", "a3"]


@each_order
async def test_records_of_one_key_run_one_at_a_time_in_order(ordered):
    work = Work()
    await stream(ITEMS).map_async(work, concurrency=4, key=max, ordered=ordered).drain()
    assert work.starts == [("a1", 0), ("b1", 0), ("a2", 1), ("a3", 2)]


async def test_a_record_that_waits_for_its_key_holds_a_place_but_no_slot():
    narrow, wide = Work(), Work()
    await stream(ITEMS).map_async(narrow, concurrency=2, key=max).drain()
    await stream(ITEMS).map_async(wide, concurrency=2, buffer=3, key=max).drain()
    assert ("b1", 1) in narrow.starts and ("b1", 3) in wide.starts


async def test_a_key_of_none_is_no_key():
    work = Work()
    await stream(range(3)).map_async(work, concurrency=3, key=lambda _: None).drain()
    assert work.peak == 3


async def test_key_may_declare_index():
    work = Work()
    await stream("wxyz").map_async(work, concurrency=4, key=lambda _, index: index // 2).drain()
    assert work.starts == [("w", 0), ("y", 0), ("x", 1), ("z", 1)]


async def test_a_record_keeps_its_key_during_backoff():
    work, retry = Work(fails={"a1": 1}), Retry(retries=1, min_delay=10)
    await stream(ITEMS[:3]).map_async(work, concurrency=3, key=max, retry=retry).drain()
    assert work.starts == [("a1", 0), ("b1", 0), ("a1", 11), ("a2", 12)]


async def test_keys_and_their_limit_are_the_pools():
    pool, work = Pool(9, per_key_concurrency=2), Work(2)
    pool.add(sleep, 1, key="a")
    await stream(ITEMS).map_async(work, pool=pool, key=max).drain()
    assert work.starts == [("a1", 0), ("b1", 0), ("a2", 1), ("a3", 2)]
    assert pool.stats().keys == ()


@each_terminal
@pytest.mark.parametrize("shared", [False, True])
async def test_no_record_of_a_key_starts_after_an_error_that_is_still_on_its_way(shared, consume):
    work = Work(1, slow={"b1": 10}, fails={"a1": 1})
    values = stream(["b1", "a1", "a2", "c1", "c2", "a3"]).map_async(
        work, concurrency=6, key=max, pool=Pool(6) if shared else None
    )
    seen, _ = await until_error(values, Boom, consume)
    assert seen == ["b1"] and work.started == ["b1", "a1", "c1", "c2"]


async def test_a_key_stays_barred_while_a_later_stage_delays_its_error():
    work = Work(1, fails={"a1": 1})
    values = stream(["b1", "a1", "c1", "c2", "a2"]).map_async(work, key=max, ordered=False)
    await until_error(values.map_async(Work(50), concurrency=9), Boom)
    assert work.started == ["b1", "a1", "c1", "c2"]


@each_order
async def test_a_record_that_failed_before_a_keyed_stage_is_not_overtaken(ordered):
    work = Work()
    values = stream(["b1", "a1", "a2"]).map(raising(Boom(), "a1"))
    values = values.map_async(work, concurrency=3, key=max, ordered=ordered)
    seen, _ = await until_error(values.map_async(Work(), concurrency=3), Boom)
    assert "a2" not in work.started and seen == (["b1"] if ordered else [])


async def test_a_key_goes_on_after_an_error_that_a_later_errors_can_handle():
    values = stream(ITEMS).map_async(Work(fails={"a1": 1}), concurrency=4, key=max)
    assert await values.map(str).errors(name_the_error).to_list() == ["Boom", "a2", "b1", "a3"]


async def test_an_earlier_errors_does_not_keep_a_key_going():
    work = Work(1, slow={"b1": 10}, fails={"a1": 1})
    values = stream(["b1", "a1", "a2"]).errors(id).map_async(work, concurrency=3, key=max)
    await until_error(values, Boom)
    assert work.started == ["b1", "a1"]


@pytest.mark.parametrize(
    ("key", "error"),
    [
        (raising(Boom(), 1), Boom),
        (raising(StopIteration(), 1), RuntimeError),
        (lambda n: [] if n == 1 else n, PoolValidationError),
    ],
)
async def test_an_error_from_key_is_that_records_error_and_is_not_retried(key, error):
    work, failures = Work(), []
    values = stream(range(3)).map_async(work, key=key, retry=3).errors(failures.append)
    assert await values.to_list() == work.started == [0, 2]
    assert [(type(failure.error), failure.input) for failure in failures] == [(error, 1)]


@pytest.mark.loops("asyncio")
async def test_very_many_records_on_one_key_fail_or_are_cancelled_without_recursion():
    options = {"key": lambda _: "one", "concurrency": math.inf}
    values = stream(range(5000)).map_async(len, **options).errors(name_the_error)
    assert await values.to_list() == ["TypeError"] * 5000
    await until_error(stream(range(5000)).map_async(Work(fails={0: 1}), **options), Boom)
    signal = AbortSignal()
    at(now() + 1, signal.abort)
    values = stream(range(5000)).map_async(Work(FOREVER), signal=signal, **options)
    await until_error(values, PoolCancelledError)
