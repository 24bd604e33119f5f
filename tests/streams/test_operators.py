"""The operators other than `map_async` and `errors`, pipelines, and `merge`."""

import asyncio
import itertools
import threading
from asyncio import sleep
from contextlib import suppress

import pytest

from cuepool import AbortSignal, FatalError, PoolError, merge, pipeline, stream

from ..loops import now
from .probes import (
    FOREVER,
    Boom,
    Input,
    Work,
    as_async,
    at,
    by_loop,
    each_function_kind,
    each_source_kind,
    each_terminal,
    name_the_error,
    raising,
    timed,
    until_error,
)


def arriving(*instants):
    """An async input whose items are the instants at which it gives them."""
    return Input(instants, "async", lambda instant: instant - now())


@each_function_kind
@each_source_kind
async def test_map_filter_and_tap(kind, wrap):
    seen = []
    values = stream(Input(range(6), kind).source).filter(wrap(lambda n: n % 2))
    assert await values.tap(wrap(seen.append)).map(wrap(str)).to_list() == ["1", "3", "5"]
    assert seen == [1, 3, 5]


async def test_drain_consumes_and_returns_nothing():
    work = Work()
    assert await stream(range(3)).map_async(work).drain() is None
    assert work.started == [0, 1, 2]


async def test_falsy_values_are_values():
    items = [None, 0, "", (), False, ...]
    values = stream(items).map(lambda v: v).map_async(lambda v: v).flat_map(lambda v: [v])
    assert await values.to_list() == items


@each_terminal
async def test_an_async_function_is_awaited_one_record_at_a_time(consume):
    work = Work(2)
    assert await timed(stream(range(3)).map(work), consume) == [(0, 2), (1, 4), (2, 6)]
    assert work.peak == 1


# flat_map


@each_function_kind
@pytest.mark.parametrize(
    "children",
    [range, lambda n: Input(range(n)).source, lambda n: Input(range(n), "async").source],
    ids=["iterable", "generator", "async generator"],
)
async def test_flat_map_flattens(children, wrap):
    assert await stream([2, 0, 3]).flat_map(wrap(children)).to_list() == [0, 1, 0, 1, 2]


async def test_flat_map_takes_a_stream():
    values = stream([2, 3]).flat_map(lambda n: stream(range(n)).map_async(Work(), concurrency=3))
    assert await timed(values) == [(0, 1), (1, 1), (0, 2), (1, 2), (2, 2)]


@each_source_kind
async def test_flat_map_reads_its_children_lazily_and_closes_them(kind):
    children = Input(itertools.count(), kind)
    assert await stream([0]).flat_map(lambda _: children.source).take(2).to_list() == [0, 1]
    assert len(children.reads) == 2 and not children.is_open


@each_source_kind
@pytest.mark.parametrize(
    ("error", "name"), [(Boom, "Boom"), (asyncio.CancelledError, "PoolCancelledError")]
)
async def test_an_error_among_the_children_is_the_parents_record_error(kind, error, name):
    def handler(failure):
        failure.push((type(failure.error).__name__, failure.input, failure.context.input))

    values = stream("ab").flat_map(lambda c: Input([c, error()], kind).source).errors(handler)
    assert await values.to_list() == ["a", (name, "a", "a"), "b", (name, "b", "b")]


# batch


@each_source_kind
@pytest.mark.parametrize(
    ("size", "batches"), [(0, []), (1, [[0]]), (4, [[0, 1], [2, 3]]), (3, [[0, 1], [2]])]
)
async def test_batch_flushes_the_rest_and_is_never_empty(kind, size, batches):
    assert await stream(Input(range(size), kind).source).batch(2).to_list() == batches


@each_terminal
async def test_max_wait_counts_from_the_first_value_of_each_batch(consume):
    values = stream(arriving(1, 2, 3, 4, 5, 20, 40).source).batch(3, max_wait=10)
    assert await timed(values, consume) == [([1, 2, 3], 3), ([4, 5], 14), ([20], 30), ([40], 40)]


async def test_a_max_wait_of_zero_takes_what_is_ready():
    values = stream(arriving(1, 2).source).batch(5, max_wait=0)
    assert await timed(values) == [([1], 1), ([2], 2)]


async def test_an_item_that_comes_while_the_consumer_is_busy_is_not_lost():
    batches = []
    async for batch in stream(arriving(1, 5, 6).source).batch(3, max_wait=1):
        batches.append(batch)
        await sleep(10)
    assert batches == [[1], [5, 6]]


async def test_a_record_error_first_flushes_the_batch():
    values = stream("12xy3").map(int).batch(5).errors(lambda f: f.push(f.context.input))
    assert await values.to_list() == [[1, 2], "x", "y", [3]]


@each_source_kind
async def test_an_error_from_the_source_first_flushes_the_batch(kind):
    seen, _ = await until_error(stream(Input([1, 2, Boom()], kind).source).batch(5), Boom)
    assert seen == [[1, 2]]


async def test_a_fatal_error_does_not_flush_the_batch():
    values = stream(range(5)).map(raising(FatalError(), 2)).batch(5, max_wait=10)
    assert (await until_error(values, FatalError))[0] == []


# take


@each_terminal
@each_source_kind
async def test_take_reads_no_more_than_it_needs(kind, consume):
    given = Input(itertools.count(), kind)
    assert await timed(stream(given.source).take(2), consume) == [(0, 0), (1, 0)]
    assert len(given.reads) == 2 and not given.is_open


@each_source_kind
async def test_take_stops_upstream_as_the_last_value_passes(kind):
    given, before, after = Input(itertools.count(), kind), Work(50, slow={0: 1, 1: 2}), Work(10)
    values = stream(given.source).map_async(before, concurrency=3).take(2)
    assert await timed(values.map_async(after, concurrency=2)) == [(0, 11), (1, 12)]
    assert given.closed_at == 2 and before.cancels == [(2, 2), (3, 2)]
    assert before.started == [0, 1, 2, 3]


async def test_take_ends_with_a_shorter_source():
    assert await stream(range(2)).take(5).to_list() == [0, 1]


@pytest.mark.parametrize("ending", [[Boom()], ["x"]], ids=["source", "record"])
async def test_an_error_beyond_what_is_taken_is_not_raised(ending):
    values = stream(Input(["1", *ending]).source).map_async(as_async(int, 1), concurrency=3)
    assert await values.take(1).to_list() == [1]


# take_until


@each_terminal
@each_source_kind
async def test_take_until_lets_later_stages_finish_all_that_was_read(kind, consume):
    given, stop, work = Input(itertools.count(), kind), AbortSignal(), Work(2)
    at(3, stop.abort)
    values = stream(given.source).take_until(stop).map_async(work, concurrency=2).batch(10)
    assert await timed(values, consume) == [([0, 1, 2, 3], 4)]
    assert len(given.reads) == 4 and given.closed_at == 3 and work.cancels == []


@each_terminal
async def test_take_until_ends_a_stalled_source(consume):
    given, stop = arriving(1, FOREVER), AbortSignal()
    at(5, stop.abort)
    assert await timed(stream(given.source).take_until(stop), consume) == [(1, 1)]
    assert now() == given.closed_at == 5


@each_source_kind
async def test_take_until_an_aborted_signal_reads_nothing(kind):
    given, stop = Input(range(3), kind), AbortSignal()
    stop.abort()
    assert await stream(given.source).map_async(abs).take_until(stop).to_list() == []
    assert given.opened_at is None


@each_terminal
async def test_take_until_stops_a_source_that_never_waits(consume):
    stop, seen = AbortSignal(), []
    values = stream(itertools.count()).take_until(stop).tap(lambda n: n == 2 and stop.abort())
    await consume(values, seen.append)
    assert seen == [0, 1, 2]


@each_terminal
@pytest.mark.parametrize("turns", range(5))
@pytest.mark.parametrize("abort_first", [False, True])
async def test_take_until_delivers_every_item_that_left_the_source(consume, turns, abort_first):
    queue, stop, taken = asyncio.Queue(), AbortSignal(), []

    async def messages():
        while True:
            taken.append(await queue.get())
            yield taken[-1]

    consumer = asyncio.create_task(timed(stream(messages()).take_until(stop), consume))
    await sleep(1)
    steps = [lambda: queue.put_nowait("message"), stop.abort]
    steps.pop(abort_first)()
    for _ in range(turns):
        await sleep(0)
    steps.pop()()
    assert [value for value, _ in await consumer] == taken


@pytest.mark.parametrize(("seconds", "expected"), [(0.5, ["last"]), (5, [])])
async def test_a_source_has_its_grace_to_finish_a_read(seconds, expected):
    async def finishes_its_read():
        try:
            await sleep(FOREVER)
        except asyncio.CancelledError:
            await sleep(seconds)
        yield "last"

    stop = AbortSignal()
    at(1, stop.abort)
    assert await stream(finishes_its_read()).take_until(stop).to_list() == expected
    assert now() < 5
    await sleep(5)


@pytest.mark.parametrize("operator", ["map_async", "map"])
async def test_take_until_cancels_what_the_stages_before_it_have_in_flight(operator):
    stop, work = AbortSignal(), Work(2)
    at(3, stop.abort)
    assert await getattr(stream(range(9)), operator)(work).take_until(stop).to_list() == [0]
    assert work.cancels == [(1, 3)] and now() == 3


async def test_take_until_flushes_a_batch_before_it():
    stop = AbortSignal()
    at(5, stop.abort)
    values = stream(arriving(1, 2, FOREVER).source).batch(9, max_wait=60).take_until(stop)
    assert await timed(values) == [([1, 2], 5)]


@pytest.mark.parametrize("operator", ["map", "flat_map"])
async def test_no_new_wait_begins_before_a_take_until_that_has_stopped(operator):
    stop, work, children = AbortSignal(), Work(), Input([0], "async")

    async def finishes_its_read():
        try:
            await sleep(FOREVER)
        except asyncio.CancelledError:
            yield 0

    at(1, stop.abort)
    fn = work if operator == "map" else lambda _: children.source
    assert await getattr(stream(finishes_its_read()), operator)(fn).take_until(stop).to_list() == []
    assert work.starts == [] and children.opened_at is None


@pytest.mark.real_time
async def test_take_until_hears_another_thread():
    stop = AbortSignal()
    thread = threading.Timer(0.01, stop.abort)
    thread.start()
    assert await stream(Input([0], "async", FOREVER).source).take_until(stop).to_list() == []
    thread.join()


# merge


@each_terminal
async def test_merge_interleaves_as_values_arrive(consume):
    values = merge(arriving(1, 4, 5).source, arriving(2, 3, 6).source, [0])
    assert await timed(values, consume) == [(n, n) for n in range(7)]


async def test_merge_of_nothing_is_empty():
    assert await merge().to_list() == await merge([], ()).to_list() == []


async def test_sources_that_are_always_ready_take_turns():
    sources = itertools.repeat("a"), stream(itertools.repeat("B")).map(str.lower)
    values = await merge(*sources).take(50_000).to_list()
    assert 20_000 < values.count("a") < 30_000


async def test_an_endless_ready_source_does_not_starve_an_async_one():
    values = merge(itertools.repeat(None), Input(["found"], "async").source)
    assert await values.filter(bool).take(1).to_list() == ["found"]


async def test_merge_holds_at_most_one_item_of_each_source():
    inputs = [Input(itertools.count(), "async", 1) for _ in range(3)]
    async with merge(*(given.source for given in inputs)) as values:
        await anext(values)
        await sleep(100)
        assert [len(given.reads) for given in inputs] == [1, 1, 1]


async def test_record_errors_and_contexts_pass_through_merge():
    left = stream("1x").with_context(lambda _: {"side": "left"}).map_async(as_async(int, 2))
    right = stream("y2").with_context(lambda _: {"side": "right"}).map(as_async(int, 3))
    values = merge(left, right).errors(name_the_error).map(lambda v, ctx: (v, ctx["side"]))
    assert await values.to_list() == [
        (1, "left"),
        ("ValueError", "right"),
        ("ValueError", "left"),
        (2, "right"),
    ]


@each_terminal
async def test_the_error_of_one_source_comes_after_what_the_others_had_read(consume):
    given, work = Input(itertools.count()), Work(5)
    busy = stream(given.source).map(abs).map_async(work, concurrency=2).batch(9)
    stalled = arriving(FOREVER)
    values = merge(merge(busy, stalled.source), Input([Boom()], "async", 1).source)
    seen, _ = await until_error(values, Boom, consume)
    assert seen == [[0, 1]] and now() == 5
    assert given.closed_at == stalled.closed_at == 1 and work.cancels == []


async def test_the_first_error_among_merged_sources_wins():
    class Falsy(Exception):
        def __len__(self):
            return 0

    slow = stream(Input([0, Boom()]).source).map_async(Work(5), concurrency=2)
    await until_error(merge(slow, Input([Falsy()], "async", 1).source), Falsy)


@pytest.mark.parametrize("operator", ["map_async", "map"])
async def test_a_fatal_error_in_one_branch_stops_the_others_at_once(operator):
    work = Work(FOREVER)
    doomed = getattr(stream([0]), operator)(as_async(raising(FatalError(), 0), 1))
    await until_error(merge(stream([0]).map_async(work), doomed), FatalError)
    assert work.cancels == [(0, 1)]


# One consumer, and pipelines


@each_terminal
@pytest.mark.parametrize("again", [lambda s: s, lambda s: s.map(str), stream, merge])
async def test_a_stream_is_consumed_once(consume, again):
    values = stream([1])
    await consume(values, id)
    with pytest.raises(PoolError, match="only once"):
        await consume(again(values), id)


@each_terminal
async def test_a_second_consumer_does_not_disturb_the_first(consume):
    values = stream(range(2)).map_async(Work())
    first = asyncio.create_task(values.to_list())
    await sleep(0.5)
    with pytest.raises(PoolError, match="only once"):
        await consume(values, id)
    assert await first == [0, 1]


async def test_two_tasks_cannot_wait_for_the_next_value():
    iterator = aiter(stream(range(1)).map_async(Work()))
    first = asyncio.ensure_future(anext(iterator))
    await sleep(0.5)
    with pytest.raises(PoolError, match="already waiting"):
        await anext(iterator)
    assert await first == 0
    await iterator.aclose()


async def test_merging_a_stream_with_itself_starts_nothing():
    work = Work()
    values = stream(range(3)).map_async(work)
    with pytest.raises(PoolError, match="only once"):
        await merge(values, values).drain()
    assert work.starts == []


async def test_a_closed_stream_gives_nothing_to_the_stream_that_it_joins():
    closed = stream([1])
    await closed.aclose()
    assert await merge(closed, [2]).to_list() == [2]


async def test_a_pipeline_is_immutable():
    base = pipeline().map(abs)
    longer = base.map(str)
    assert await stream([-1]).through(base).to_list() == [1]
    assert await stream([-1]).through(longer).to_list() == ["1"]
    assert await stream([-1]).through(pipeline()).to_list() == [-1]
    assert await stream([-1]).through(pipeline().through(base).through(longer)).to_list() == ["1"]


async def test_each_use_of_a_pipeline_has_state_of_its_own():
    work = Work()
    shared = pipeline().map_async(work, concurrency=2, key=lambda n: n % 2).take(3).batch(2)
    uses = [stream(range(9)).through(shared).to_list() for _ in range(2)]
    assert await asyncio.gather(*uses) == [[[0, 1], [2]]] * 2
    assert work.peak == 4 and now() == 2


async def test_a_pipeline_can_appear_twice_in_one_chain():
    pairs = pipeline().batch(2)
    assert await stream(range(4)).through(pairs).through(pairs).to_list() == [[[0, 1], [2, 3]]]


async def test_a_pipeline_has_no_terminal():
    with pytest.raises(TypeError):
        await by_loop(pipeline().map(abs), id)
    assert not hasattr(pipeline(), "to_list")


async def test_take_until_leaves_no_hole_in_an_ordered_stage_before_it():
    signal = AbortSignal()
    asyncio.get_running_loop().call_later(2, signal.abort)
    chain = stream([9, 1]).map_async(lambda item: asyncio.sleep(item, item), concurrency=2)
    assert await chain.take_until(signal).to_list() == []


async def test_a_merge_that_has_failed_gives_up_on_a_stubborn_source_behind_a_window():
    async def stubborn():
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(99)
        await asyncio.sleep(9)
        yield 0

    async def failing():
        await asyncio.sleep(1)
        yield 1 / 0

    with pytest.raises(ZeroDivisionError):
        await merge(stream(stubborn()).map_async(asyncio.sleep), failing()).to_list()
    assert now() == 3  # one grace for its item, and one for its clean-up
    await asyncio.sleep(9)
