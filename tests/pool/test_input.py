"""How a collection reads, and closes, what it is given."""

import asyncio
import io
import itertools
from functools import partial

import anyio
import pytest

from cuepool import AbortSignal, Cancelled, Pool, PoolCancelledError, PoolError

from ..loops import now, turns
from .support import (
    Boom,
    Work,
    assert_whole,
    boom,
    by_each_settled,
    by_map_settled,
    ending_of,
    every_collection,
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
    trickle,
)

both_kinds = pytest.mark.parametrize("wrap", [same, trickle], ids=["plain", "async"])


def noting(reads, items):
    for item in items:
        reads.append(now())
        yield item


def breaking(items, error):
    yield from items
    raise error


@every_collection
@both_kinds
@pytest.mark.parametrize(
    ("buffer", "instants"),
    [(None, [0, 0, 1, 1, 2, 2]), (1, [0, 1, 2, 3, 4, 5]), (4, [0, 0, 0, 0, 1, 1])],
)
async def test_buffer_bounds_the_items_read_and_not_finished(collect, wrap, buffer, instants):
    reads, work = [], Work()
    await collect(Pool(2), work, wrap(noting(reads, range(6))), buffer=buffer)
    assert (reads, work.peak) == (instants, min(buffer or 2, 2))


@every_collection
async def test_a_given_buffer_does_not_follow_resize(collect):
    pool, work = Pool(1), Work()
    later(0.5, lambda: pool.resize(concurrency=9))
    await collect(pool, work, range(9), buffer=2)
    assert work.peak == 2


@every_collection
async def test_one_slow_item_does_not_stall_the_rest(collect):
    work = Work(lambda item: 1 if item else 100)
    await collect(Pool(2), work, iter(range(50)))
    assert work.starts[-1] == (49, 48)


@both_kinds
@pytest.mark.parametrize("buffer", [None, 5])
async def test_results_that_await_the_consumer_fill_the_buffer_of_each(wrap, buffer):
    reads, window = [], buffer or 3
    async with Pool(3).each(same, wrap(noting(reads, range(99))), buffer=buffer) as results:
        for taken in range(1, 4):
            await anext(results)
            await nap(1)
            assert len(reads) == window + taken


async def test_a_result_arrives_while_the_input_waits_for_it():
    replies = asyncio.Queue()

    async def conversation():
        yield 1
        for _ in range(3):
            yield await replies.get()

    seen = []
    async for record in Pool(8).each(nap, conversation()):
        seen.append(record.value)
        replies.put_nowait(record.value * 2)
    assert seen == [1, 2, 4, 8]


async def test_any_kind_of_iterable_will_do():
    class Indexed:
        def __getitem__(self, index):
            return "ab"[index]

    class Countdown:
        def __init__(self):
            self.left = ["b", "a"]

        def __aiter__(self):
            return self

        async def __anext__(self):
            if not self.left:
                raise StopAsyncIteration
            return self.left.pop()

    for items in ("ab", ("a", "b"), {"a": 1, "b": 2}, Indexed(), Countdown()):
        assert await Pool(2).map(same, items) == ["a", "b"]


@pytest.mark.parametrize("concurrency", [1, 3])
async def test_one_each_can_feed_another_collection_on_the_same_pool(concurrency):
    pool = Pool(concurrency)
    values = await pool.map(lambda record: nap(record.value), pool.each(nap, range(6)))
    assert sorted(values) == list(range(6))


async def test_a_failure_closes_the_each_that_feeds_it():
    pool = Pool(4)
    with pytest.raises(Boom):
        await pool.map(boom, pool.each(nap, [1, 9, 9, 9], buffer=3))
    assert (now(), load(pool)) == (1, (0, 0, 0))


@fail_fast_collections
@both_kinds
@pytest.mark.parametrize("count", [0, 1, 3])
async def test_an_error_from_the_input_is_raised_unchanged(collect, wrap, count):
    pool, error = Pool(2, retry=3), Boom()
    assert await ending_of(collect(pool, nap, wrap(breaking([1] * count, error)))) is error
    assert not hasattr(error, "__notes__")
    await assert_whole(pool)


@both_kinds
@pytest.mark.parametrize("concurrency", [1, 9])
async def test_map_settled_finishes_and_keeps_what_it_read_before_an_input_error(wrap, concurrency):
    error = Boom()
    with pytest.raises(PoolError) as caught:
        await Pool(concurrency).map_settled(nap, wrap(breaking([3, 1, 2], error)))
    assert (type(caught.value), caught.value.__cause__) == (PoolError, error)
    assert [record.value for record in caught.value.results] == [3, 1, 2]


@both_kinds
async def test_settled_each_yields_what_it_read_before_an_input_error(wrap):
    error, seen = Boom(), []
    with pytest.raises(Boom) as caught:
        async for record in Pool(9).each(nap, wrap(breaking([3, 1, 2], error)), settled=True):
            seen.append(record.value)
    assert (seen, caught.value) == ([1, 2, 3], error)


@fail_fast_collections
@pytest.mark.parametrize("protocol", ["__iter__", "__aiter__"])
async def test_an_input_that_cannot_be_opened_raises(collect, protocol):
    with pytest.raises(Boom):
        await collect(Pool(1), same, type("Items", (), {protocol: boom})())


@every_collection
async def test_an_input_that_awaits_something_cancelled_does_not_cancel_the_caller(collect):
    async def items():
        yield 1
        raise asyncio.CancelledError

    assert isinstance(await ending_of(collect(Pool(1), nap, items())), PoolError)


@fail_fast_collections
async def test_a_failure_closes_a_generator_and_leaves_a_file_open(collect):
    generator, file = (item for item in itertools.count()), io.StringIO("a\nb\nc\n")
    for items in (generator, file):
        with pytest.raises(Boom):
            await collect(Pool(1), boom, items)
    assert (next(generator, "closed"), file.read()) == ("closed", "b\nc\n")


@every_collection
@pytest.mark.parametrize("way", ["caller", "cancel", "clear_queue", "signal"])
async def test_a_stalled_generator_is_closed_when_the_call_ends_early(collect, way):
    async def stalled():
        try:
            yield 0
            await asyncio.Future()
        finally:
            await nap(0.5)
            closed.append(now())

    pool, signal, closed = Pool(2), AbortSignal(), []
    caller = await started(collect(pool, same, stalled(), signal=signal))
    later(1, {"caller": caller.cancel, "signal": signal.abort}.get(way) or getattr(pool, way))
    ending = await ending_of(caller)
    assert type(ending) is (asyncio.CancelledError if way == "caller" else PoolCancelledError)
    assert (closed, now()) == ([1.5], 1.5)


@fail_fast_collections
async def test_a_generators_clean_up_gets_one_grace(collect):
    async def slow_to_close():
        try:
            yield 1
        finally:
            await nap(5)

    with pytest.raises(Boom):
        await collect(Pool(1), fail_after, slow_to_close())
    assert now() == 2
    await nap(5)


@every_collection
@pytest.mark.parametrize("ends", ["normally", "early"])
async def test_one_task_reads_and_closes_an_async_input(collect, ends):
    async def scoped():
        with anyio.CancelScope():
            try:
                for item in range(6):
                    tasks.append(asyncio.current_task())
                    yield item
            finally:
                tasks.append(asyncio.current_task())

    pool, tasks = Pool(2), []
    if ends == "early":
        later(1.5, pool.cancel)
    await ending_of(collect(pool, Work(), scoped()))
    assert (len(tasks), len(set(tasks))) == (7 if ends == "normally" else 5, 1)


@fail_fast_collections
@pytest.mark.parametrize("kind", ["plain", "async", "stalled"])
async def test_an_error_on_closing_is_reported_beside_the_first(collect, kind, loop_errors):
    def plain():
        try:
            yield 1
        finally:
            raise KeyError

    async def asynchronous():
        try:
            yield 1
            await nap(9)
        finally:
            raise KeyError

    items = plain() if kind == "plain" else asynchronous()
    with pytest.raises(Boom):
        await collect(Pool(2 if kind == "stalled" else 1), fail_after, items)
    assert isinstance(loop_errors.pop()["exception"], KeyError)


@every_collection
@pytest.mark.parametrize("position", range(5))
@pytest.mark.parametrize("action", ["add", "shrink", "grow"])
async def test_an_input_may_add_to_its_pool_or_resize_it(collect, position, action):
    def items():
        for item in range(6):
            if item == position and action == "add":
                pool.add(work, "added")
            elif item == position:
                pool.resize(concurrency=1 if action == "shrink" else 3)
            yield item

    pool, work = Pool(2), Work()
    assert len(await collect(pool, work, items())) == 6
    await pool.drain()
    assert [item for item in work.started if item != "added"] == list(range(6))
    assert work.peak <= (3 if action == "grow" else 2)
    await assert_whole(pool)


@every_collection
@both_kinds
@pytest.mark.parametrize("position", range(4))
@pytest.mark.parametrize("way", ["cancel", "clear_queue"])
async def test_an_input_may_stop_its_own_collection(collect, wrap, position, way):
    def items():
        for item in range(6):
            if item == position:
                getattr(pool, way)("why")
            yield item

    pool, work = Pool(2), Work()
    with pytest.raises(PoolCancelledError, match="why"):
        await collect(pool, work, wrap(items()))
    assert all(item < position for item in work.started)
    await assert_whole(pool)


@pytest.mark.parametrize("position", range(4))
@pytest.mark.parametrize("way", ["cancel", "clear_queue", "abort"])
@pytest.mark.parametrize(("stopper", "keyed"), [("input", False), ("input", True), ("key", True)])
async def test_the_item_being_read_as_a_call_stops_gets_a_record(stopper, keyed, way, position):
    def passing(place, item):
        if (place, item) == (stopper, position):
            getattr(signal if way == "abort" else pool, way)("why")
        return item

    pool, signal = Pool(2), AbortSignal()
    items = (passing("input", item) for item in range(6))
    key = partial(passing, "key") if keyed else None
    mapping = pool.map_settled(Work(), items, key=key, signal=signal)
    records = (await ending_of(mapping)).results
    assert [record.item for record in records] == list(range(position + 1))
    assert records[-1] == Cancelled(position, position, "why")
    await assert_whole(pool)


@settled_collections
@pytest.mark.parametrize("way", ["cancel", "clear_queue"])
@pytest.mark.parametrize("offset", range(4))
async def test_every_item_taken_from_an_input_gets_a_record(collect, way, offset):
    async def from_queue():
        while True:
            yield await queue.get()

    async def consume():
        async for record in pool.each(nap, from_queue(), settled=True):
            records.append(record)

    pool, queue, records = Pool(2), asyncio.Queue(), []
    caller = await started(
        consume() if collect is by_each_settled else by_map_settled(pool, nap, from_queue())
    )
    queue.put_nowait(1)
    await turns(offset)
    getattr(pool, way)()
    ending = await ending_of(caller)
    assert len(statuses([*records, *ending.results])) + queue.qsize() == 1


@every_collection
async def test_an_endless_async_input_that_never_suspends_lets_the_loop_run(collect):
    async def endless():
        for item in itertools.count():
            yield item

    caller = await started(collect(Pool(1), nap, endless(), buffer=10**9))
    caller.cancel()
    await ending_of(caller)
    assert (caller.cancelled(), now()) == (True, 0)


@every_collection
async def test_an_input_that_ignores_being_cancelled_holds_the_caller_for_one_grace(collect):
    async def stubborn():
        yield await outlast_cancels(9)

    pool, work = Pool(1), Work()
    later(1, pool.cancel)
    with pytest.raises(PoolCancelledError):
        await collect(pool, work, stubborn())
    assert now() == 2
    await nap(9)
    assert work.starts == []


@settled_collections
@pytest.mark.parametrize("way", ["cancel", "clear_queue"])
async def test_an_item_that_arrives_as_the_window_shrinks_still_gets_a_record(collect, way):
    async def from_queue():
        while True:
            yield await queue.get()

    async def consume():
        async for record in pool.each(nap, from_queue(), settled=True):
            records.append(record)

    pool, queue, records = Pool(2), asyncio.Queue(), []
    queue.put_nowait(5)
    caller = await started(
        consume() if collect is by_each_settled else by_map_settled(pool, nap, from_queue())
    )
    pool.resize(concurrency=1)
    queue.put_nowait(5)
    await turns()
    getattr(pool, way)()
    ending = await ending_of(caller)
    assert len([*records, *ending.results]) + queue.qsize() == 2


async def test_clear_queue_closes_the_input_while_running_items_go_on():
    def items():
        try:
            yield from [9, 9]
        finally:
            closed.append(now())

    pool, closed = Pool(1), []
    later(1, pool.clear_queue)
    await ending_of(pool.map_settled(nap, items()))
    assert (closed, now()) == ([1], 9)
