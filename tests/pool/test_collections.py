"""What `map`, `map_settled` and `each` give back, and how they end."""

import asyncio
import itertools
from collections import deque

import pytest

from cuepool import (
    AbortSignal,
    Cancelled,
    Fulfilled,
    Hooks,
    Pool,
    PoolCancelledError,
    PoolError,
    Rejected,
)

from ..loops import now, turns
from .support import (
    Boom,
    Events,
    Work,
    after_turns,
    always,
    assert_whole,
    boom,
    by_each,
    by_map,
    ending_of,
    every_collection,
    every_offset,
    fail_after,
    fail_fast_collections,
    later,
    load,
    nap,
    outlast_cancels,
    same,
    settled_collections,
    started,
    statuses,
    totals,
    trickle,
)

every_input = pytest.mark.parametrize("wrap", [list, deque, iter, trickle])
every_stop = pytest.mark.parametrize("way", ["cancel", "signal", "clear_queue"])


def stop_later(seconds, way, pool):
    """Returns the signal for the call."""
    signal = AbortSignal()
    later(seconds, signal.abort if way == "signal" else getattr(pool, way), "why")
    return signal


@every_input
async def test_map_is_in_input_order_and_each_in_completion_order(wrap):
    assert await Pool(3).map(nap, wrap([3, 1, 2])) == [3, 1, 2]
    records = [Fulfilled(0, 3, 3), Fulfilled(1, 1, 1), Fulfilled(2, 2, 2)]
    assert await Pool(3).map_settled(nap, wrap([3, 1, 2])) == records
    assert await by_each(Pool(3), nap, wrap([3, 1, 2])) == [*records[1:], records[0]]


@every_input
@pytest.mark.parametrize("concurrency", [1, 3, 200])
async def test_results_stay_with_their_items(wrap, concurrency):
    def negate(item):
        return -item if item % 3 else asyncio.sleep(item % 7, -item)

    pool, expected = Pool(concurrency), [Fulfilled(n, n, -n) for n in range(150)]
    assert await pool.map(negate, wrap(range(150))) == [record.value for record in expected]
    assert await pool.map_settled(negate, wrap(range(150))) == expected
    records = await by_each(pool, negate, wrap(range(150)))
    assert sorted(records, key=lambda record: record.index) == expected
    assert totals(pool) == (450, 0, 0)


async def test_any_value_is_an_item_and_a_result():
    items = [None, ..., Boom(), StopIteration, (), False]
    assert await Pool(2).map(same, items) == items


@every_collection
@every_input
async def test_empty_input_gives_an_empty_result(collect, wrap):
    assert await collect(Pool(1), boom, wrap([])) == []


@settled_collections
async def test_settled_records_carry_a_status_and_work_in_match(collect):
    def act(item):
        if isinstance(item, Exception):
            raise item
        return item.upper()

    items, seen = ["a", Boom(), PoolCancelledError("why")], []
    for record in await collect(Pool(1), act, items):
        match record:
            case Fulfilled(index, item, got) | Rejected(index, item, got):
                seen.append((record.status, index, item, got))
            case Cancelled(index, item, reason):
                seen.append((record.status, index, item, reason))
    assert seen == [
        ("fulfilled", 0, "a", "A"),
        ("rejected", 1, items[1], items[1]),
        ("cancelled", 2, items[2], "why"),
    ]


@every_collection
@pytest.mark.parametrize(
    ("key", "keys"),
    [
        (str.upper, ["A", "B"]),
        (lambda item, index: (item, index), [("a", 0), ("b", 1)]),
        (lambda item, *, index: index, [0, 1]),
        (lambda item, index=None: index, [0, 1]),
        (lambda index: index, ["a", "b"]),
        (lambda item: None, [None, None]),
    ],
)
async def test_key_gets_the_index_if_it_declares_it(collect, key, keys):
    seen = []
    await collect(Pool(1), lambda item, ctx: seen.append(ctx.key), "ab", key=key)
    assert seen == keys


# Failures


@fail_fast_collections
@every_input
@pytest.mark.parametrize("suspends", [False, True])
async def test_a_failure_at_any_position_is_raised(collect, wrap, suspends):
    pool = Pool(3)
    for size in range(13):
        for position in range(size):
            items = [item == position for item in range(size)]
            fn = Work(fails=same) if suspends else lambda fails: fails and boom()
            with pytest.raises(Boom):
                await collect(pool, fn, wrap(items))
    await assert_whole(pool)


@fail_fast_collections
async def test_fail_fast_cancels_its_own_tasks_and_nobody_elses(collect):
    pool, work = Pool(4), Work(same, fails=always)
    others = [pool.add(nap, 5), await started(pool.map(nap, [5]))]
    with pytest.raises(Boom) as caught:
        await collect(pool, work, [9, 1, 8, 7, 6])
    assert (caught.value.args, now()) == ((1,), 1)
    assert (work.started, work.interrupts) == ([9, 1], [(9, 1)])
    assert await asyncio.gather(*others) == [5, [5]]


@fail_fast_collections
@pytest.mark.parametrize("hooks", [None, Events().hooks], ids=["bare", "hooks"])
async def test_fail_fast_cancels_before_the_failed_tasks_key_is_released(collect, hooks):
    pool, work = Pool(4, hooks=hooks), Work(fails=lambda item: item == 0)
    later(0.5, lambda: pool.add(work, "outsider", key="k"))
    with pytest.raises(Boom):
        await collect(pool, work, range(3), key=lambda item: "k")
    await pool.drain()
    assert work.starts == [(0, 0), ("outsider", 1)]


@fail_fast_collections
async def test_nothing_starts_after_an_instant_failure(collect):
    begun = []
    with pytest.raises(Boom):
        await collect(Pool(8), lambda item: begun.append(item) or item < 2 or boom(), range(99))
    assert begun == [0, 1, 2]


@fail_fast_collections
async def test_only_a_final_error_fails_the_call(collect):
    work = Work(fails=lambda item: now() == 1)
    assert len(await collect(Pool(2), work, range(2), retry=1)) == 2


@fail_fast_collections
async def test_of_two_failures_in_one_turn_one_is_raised_and_hooks_see_both(collect):
    async def fail(item):
        await gate.wait()
        raise Boom(item)

    events, gate = Events(), asyncio.Event()
    later(1, gate.set)
    with pytest.raises(Boom, match="0"):
        await collect(Pool(2, hooks=events.hooks), fail, range(2))
    assert [event.error.args for event in events.of("error")] == [(0,), (1,)]


@fail_fast_collections
async def test_an_error_in_a_siblings_clean_up_does_not_replace_the_first(collect):
    async def fail(seconds):
        try:
            await nap(seconds)
        finally:
            raise Boom(seconds)

    assert (await ending_of(collect(Pool(2), fail, [9, 1]))).args == (1,)


async def test_each_first_yields_the_results_that_were_complete_before_the_error():
    async def act(seconds):
        return await {4: fail_after, 4.5: outlast_cancels}.get(seconds, nap)(seconds)

    seen = []
    with pytest.raises(Boom):
        async for record in Pool(5).each(act, [1, 2, 3, 4, 4.5]):
            seen.append(record.value)
            await nap(10)
    assert seen == [1, 2, 3]


async def test_a_failure_cancels_the_rest_while_the_consumer_is_away():
    work = Work(same, fails=lambda seconds: seconds == 2)
    with pytest.raises(Boom):
        async for _ in Pool(3).each(work, [1, 2, 9]):
            await nap(5)
    assert work.interrupts == [(9, 2)]


@fail_fast_collections
async def test_an_error_from_key_fails_the_call_and_is_not_retried(collect):
    asked = []
    with pytest.raises(Boom):
        await collect(Pool(2), nap, [1, 2], key=lambda item: asked.append(item) or boom(), retry=3)
    assert asked == [1]


@settled_collections
@pytest.mark.parametrize(("key", "error"), [(boom, Boom), (lambda item: [], PoolError)])
async def test_an_error_from_key_is_that_items_failure(collect, key, error):
    events = Events()
    pool = Pool(1, retry=3, hooks=events.hooks)
    records = await collect(pool, nap, range(3), key=lambda item: key(item) if item == 1 else 0)
    assert statuses(records) == ["fulfilled", "rejected", "fulfilled"]
    assert isinstance(records[1].reason, error)
    assert (len(events.of("error")), pool.stats().retried) == (1, 0)
    await assert_whole(pool)


# Leaving `each`


class Endless:
    """A generator's story: how far it was read, and whether it was closed."""

    read = 0
    closed = False

    def plain(self):
        try:
            for item in itertools.count(1):
                self.read += 1
                yield item
        finally:
            self.closed = True

    async def asynchronous(self):
        for item in (generator := self.plain()):
            try:
                yield item
            except GeneratorExit:
                generator.close()
                raise


@pytest.mark.parametrize("kind", ["plain", "asynchronous"])
@pytest.mark.parametrize("how", ["break", "raise", "cancel"])
@pytest.mark.parametrize("block", [True, False], ids=["async with", "bare"])
async def test_leaving_each_cancels_its_tasks_and_closes_the_input(kind, how, block):
    pool, work, source = Pool(3), Work(same), Endless()
    items = getattr(source, kind)()

    async def take_one(results):
        async for _ in results:
            if how == "break":
                break
            if how == "raise":
                raise Boom
            asyncio.current_task().cancel()
            await nap(9)

    async def consume():
        if not block:
            return await take_one(pool.each(work, items))
        try:
            async with pool.each(work, items) as results:
                return await take_one(results)
        finally:
            assert (work.running, source.closed) == (0, True)

    ending = await ending_of(consume())
    assert not isinstance(ending, AssertionError)
    await turns()
    assert (now(), work.running, source.closed) == (1, 0, True)
    assert source.read <= 4
    await assert_whole(pool)


async def test_a_kept_iterator_survives_a_break():
    results = aiter(Pool(2).each(nap, [1, 2, 3]))
    async for _ in results:
        break
    await turns()
    assert [record.value async for record in results] == [2, 3]
    assert [record async for record in results] == []


async def test_each_does_nothing_until_it_is_read():
    work, source = Work(), Endless()
    async with Pool(1).each(work, source.plain()) as results:
        await nap(1)
    assert ([record async for record in results], work.starts, source.read) == ([], [], 0)


async def test_each_can_be_read_by_anext_and_closed_by_aclose():
    work = Work(same, clean_up=0.5)
    for results in (Pool(3).each(work, [1, 2, 9]), aiter(Pool(3).each(work, [1, 2, 9]))):
        assert [(await anext(results)).value for _ in range(2)] == [1, 2]
        await results.aclose()
        assert (work.running, await anext(results, "end")) == (0, "end")
    assert now() == 5


async def test_each_has_one_consumer():
    results = Pool(1).each(nap, [1, 1])
    iterator = aiter(results)
    with pytest.raises(PoolError, match="only once"):
        aiter(results)
    waiting = await started(anext(iterator))
    with pytest.raises(PoolError, match="already waiting"):
        await anext(iterator)
    assert [(await waiting).index, *[record.index async for record in iterator]] == [0, 1]


async def test_each_does_not_pass_for_complete_after_a_cancelled_read():
    results = Pool(1).each(nap, [5, 5])
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(results), 1)
    with pytest.raises(PoolCancelledError):
        await anext(results)


async def test_closing_each_from_another_task_frees_its_consumer():
    async def consume():
        return [record async for record in results]

    pool = Pool(1)
    results = pool.each(nap, [9])
    consumer = await started(consume())
    await results.aclose()
    await ending_of(consumer)
    assert (now(), totals(pool)) == (0, (0, 0, 1))


async def test_the_consumer_may_use_the_pool_and_sleep_past_the_timeout():
    pool, seen = Pool(1, timeout=2), []
    async for record in pool.each(nap, [1, 1, 1]):
        seen.append((record.index, await pool.run(nap, 1)))
        await nap(5)
    assert seen == [(0, 1), (1, 1), (2, 1)]


# Being stopped


@fail_fast_collections
@every_stop
@every_input
async def test_a_stopped_fail_fast_collection_raises_and_reads_no_more(collect, way, wrap):
    pool, work = Pool(2), Work(2)
    with pytest.raises(PoolCancelledError) as caught:
        await collect(pool, work, wrap(range(9)), signal=stop_later(3, way, pool))
    assert (caught.value.reason, work.started) == ("why", [0, 1, 2, 3])
    assert (now(), len(work.interrupts)) == ((4, 0) if way == "clear_queue" else (3, 2))


@settled_collections
@every_stop
@pytest.mark.parametrize("buffer", [None, 4])
@pytest.mark.parametrize("items", [list("abcdefgh"), "abcdefgh"], ids=["list", "str"])
async def test_a_stopped_settled_collection_accounts_for_a_whole_sequence(
    collect, way, buffer, items
):
    pool = Pool(2)
    records = await collect(pool, Work(2), items, buffer=buffer, signal=stop_later(3, way, pool))
    done = 4 if way == "clear_queue" else 2
    assert sorted(records, key=lambda record: record.index) == [
        Fulfilled(index, item, item) if index < done else Cancelled(index, item, "why")
        for index, item in enumerate(items)
    ]


@every_stop
@pytest.mark.parametrize("wrap", [iter, trickle])
async def test_map_settled_of_an_unfinished_iterator_raises_with_its_records(way, wrap):
    pool = Pool(1)
    with pytest.raises(PoolCancelledError) as caught:
        await pool.map_settled(Work(2), wrap(range(9)), buffer=2, signal=stop_later(3, way, pool))
    running = "fulfilled" if way == "clear_queue" else "cancelled"
    assert statuses(caught.value.results) == ["fulfilled", running, "cancelled"]
    assert caught.value.reason == "why"


@every_stop
@pytest.mark.parametrize("wrap", [iter, trickle])
async def test_settled_each_of_an_unfinished_iterator_raises_after_its_last_record(way, wrap):
    pool, seen = Pool(1), []
    signal = stop_later(3, way, pool)
    with pytest.raises(PoolCancelledError):
        async for record in pool.each(Work(2), wrap(range(9)), settled=True, signal=signal):
            seen.append(record.index)
    assert seen == [0, 1]


@settled_collections
@every_stop
async def test_an_iterator_that_was_read_to_its_end_gives_all_its_records(collect, way):
    pool = Pool(1)
    records = await collect(pool, Work(2), iter("ab"), buffer=9, signal=stop_later(1, way, pool))
    assert statuses(records) == ["fulfilled" if way == "clear_queue" else "cancelled", "cancelled"]


@every_collection
async def test_clear_queue_is_nothing_to_a_collection_that_is_all_running(collect):
    pool = Pool(2)
    later(1, pool.clear_queue)
    assert len(await collect(pool, nap, [2, 2])) == 2


@every_stop
async def test_each_that_is_stopped_while_its_consumer_is_away_is_not_silently_short(way):
    pool, seen = Pool(2), []
    with pytest.raises(PoolCancelledError):
        async for record in pool.each(same, range(9), signal=stop_later(1, way, pool)):
            seen.append(record.value)
            await nap(2)
    assert (seen, load(pool)) == ([0, 1, 2], (0, 0, 0))


@every_collection
@every_stop
@every_offset
@pytest.mark.parametrize("size", [2, 4])
async def test_a_stop_around_the_turn_of_a_result_never_shortens_the_result(
    collect, way, offset, size
):
    pool, signal = Pool(2), AbortSignal()
    later(1, after_turns, offset, signal.abort if way == "signal" else getattr(pool, way))
    ending = await ending_of(collect(pool, nap, [1] * size, signal=signal))
    if isinstance(ending, list):
        assert len(ending) == size
    else:
        assert (type(ending), collect in (by_map, by_each)) == (PoolCancelledError, True)
    await turns()
    await assert_whole(pool)


@every_collection
@pytest.mark.parametrize("way", ["cancel", "clear_queue"])
@pytest.mark.parametrize("caller", ["fn", "key", "on_start", "on_success"])
async def test_a_collection_can_be_stopped_from_its_own_callbacks(collect, way, caller):
    def stop_at_third(_):
        if next(calls) == 3:
            getattr(pool, way)("why")

    calls = itertools.count(1)
    pool = Pool(2, hooks=Hooks(**{caller: stop_at_third}) if caller.startswith("on_") else None)
    fn, key = (stop_at_third if caller == name else None for name in ("fn", "key"))
    ending = await ending_of(collect(pool, fn or nap, range(9), key=key))
    if collect in (by_map, by_each):
        assert ending.reason == "why"
    else:
        assert sorted(record.index for record in ending) == list(range(9))
        assert statuses(ending)[-1] == "cancelled"
    await assert_whole(pool)
