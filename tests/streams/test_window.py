"""What `map_async` has read and started at each instant."""

import asyncio
import itertools
import math
from asyncio import sleep

import pytest

from cuepool import Retry, merge, stream

from ..loops import now, turns
from .probes import (
    Boom,
    Input,
    Work,
    each_order,
    each_source_kind,
    each_terminal,
    name_the_error,
    raising,
    timed,
)


@each_source_kind
async def test_nothing_runs_before_a_terminal(kind):
    given, work = Input(range(3), kind), Work()
    values = stream(given.source).map_async(work).map(str).batch(2)
    async with values:
        iterator = aiter(values)
        await sleep(5)
        assert given.opened_at is None and work.starts == []
        assert await anext(iterator) == ["0", "1"]


@each_terminal
@each_source_kind
async def test_the_default_is_one_record_at_a_time(kind, consume):
    given, work = Input(range(3), kind), Work()
    assert await timed(stream(given.source).map_async(work), consume) == [(0, 1), (1, 2), (2, 3)]
    assert given.reads == work.start_times == [0, 1, 2]


@each_order
@each_source_kind
@pytest.mark.parametrize("seconds", [0, 1])
async def test_a_consumer_stuck_on_its_first_result_has_had_four_inputs_read(
    kind, ordered, seconds
):
    given, work = Input(itertools.count(), kind), Work(seconds)
    async with stream(given.source).map_async(work, concurrency=3, ordered=ordered) as values:
        await anext(values)
        await sleep(100)
        assert given.reads == work.start_times == [0, 0, 0, seconds]


@each_order
@pytest.mark.parametrize("source", [list, iter])
async def test_the_window_holds_for_a_plain_function_on_a_list(source, ordered):
    started = []
    chain = stream(source(range(50))).map_async(started.append, concurrency=3, ordered=ordered)
    async with chain as values:
        for taken in range(1, 10):
            await anext(values)
            await sleep(1)
            assert started == list(range(taken + 3))


@each_order
@each_source_kind
async def test_each_result_handed_over_admits_exactly_one_input(kind, ordered):
    given, work = Input(range(7), kind), Work(1)
    async for _ in stream(given.source).map_async(work, concurrency=3, ordered=ordered):
        await sleep(10)
    assert given.reads == work.start_times == [0, 0, 0, 1, 11, 21, 31]


@each_terminal
@each_source_kind
async def test_results_behind_a_slow_first_item_keep_their_places(kind, consume):
    given, work = Input(range(6), kind), Work(1, slow={0: 10})
    arrivals = await timed(stream(given.source).map_async(work, concurrency=3), consume)
    assert arrivals == [(0, 10), (1, 10), (2, 10), (3, 11), (4, 11), (5, 11)]
    assert given.reads == work.start_times == [0, 0, 0, 10, 10, 10]


@each_terminal
@each_source_kind
async def test_unordered_results_overtake_a_slow_first_item(kind, consume):
    given, work = Input(range(6), kind), Work(1, slow={0: 10, 2: 1.5})
    values = stream(given.source).map_async(work, concurrency=3, ordered=False)
    assert await timed(values, consume) == [(1, 1), (2, 1.5), (3, 2), (4, 2.5), (5, 3), (0, 10)]
    assert given.reads == work.start_times == [0, 0, 0, 1, 1.5, 2]


@each_terminal
@each_source_kind
async def test_a_record_in_a_long_backoff_keeps_its_place(kind, consume):
    given, work = Input(range(4), kind), Work(1, fails={0: 1})
    retry = Retry(retries=1, min_delay=50)
    values = stream(given.source).map_async(work, concurrency=2, ordered=False, retry=retry)
    assert await timed(values, consume) == [(1, 1), (2, 2), (3, 3), (0, 52)]
    assert work.starts == [(0, 0), (1, 0), (2, 1), (3, 2), (0, 51)]
    assert given.reads == [0, 0, 1, 2]


@each_terminal
@each_source_kind
async def test_an_ordered_window_stands_still_during_a_long_backoff(kind, consume):
    given, work = Input(range(4), kind), Work(1, fails={0: 1})
    values = stream(given.source).map_async(
        work, concurrency=2, retry=Retry(retries=1, min_delay=50)
    )
    assert await timed(values, consume) == [(0, 52), (1, 52), (2, 53), (3, 53)]
    assert given.reads == [0, 0, 52, 52]


@pytest.mark.parametrize("policy", ["retry_if", "backoff", "on_fail"])
async def test_a_record_keeps_its_place_while_a_policy_decides(policy):
    async def on_fail(failure):
        await sleep(20)
        failure.retry()

    options = {
        "retry_if": {"retry": Retry(retries=1, retry_if=lambda error: sleep(20, True))},
        "backoff": {"retry": Retry(retries=1, backoff=lambda ctx: sleep(20, 0))},
        "on_fail": {"on_fail": on_fail},
    }[policy]
    given, work = Input(range(2)), Work(1, fails={0: 1})
    await stream(given.source).map_async(work, ordered=False, **options).drain()
    assert work.starts == [(0, 0), (0, 21), (1, 22)]
    assert given.reads == [0, 22]


@each_terminal
@each_source_kind
async def test_buffer_widens_the_window_but_not_the_number_of_calls(kind, consume):
    given, work = Input(range(7), kind), Work(1, slow={0: 10})
    await timed(stream(given.source).map_async(work, concurrency=2, buffer=5), consume)
    assert given.reads == [0, 0, 0, 0, 0, 10, 10]
    assert work.start_times == [0, 0, 1, 2, 3, 10, 10]
    assert work.peak == 2


@each_source_kind
async def test_infinite_concurrency_starts_everything(kind):
    given, work = Input(range(300), kind), Work(1)
    values = await stream(given.source).map_async(work, concurrency=math.inf).to_list()
    assert values == list(range(300))
    assert work.peak == 300 and now() == 1


@each_source_kind
async def test_a_slow_last_stage_slows_the_reader(kind):
    given, first, last = Input(range(9), kind), Work(1), Work(10)
    await stream(given.source).map_async(first, concurrency=2).map_async(last).drain()
    assert given.reads == first.start_times == [0, 0, 1, 11, 21, 31, 41, 51, 61]
    assert last.start_times == [1, 11, 21, 31, 41, 51, 61, 71, 81]


@each_source_kind
async def test_plain_operators_read_nothing_ahead(kind):
    given = Input(itertools.count(), kind)
    async with stream(given.source).map(Work()).filter(lambda n: n % 2).tap(str) as values:
        assert await anext(values) == 1
        await sleep(100)
        assert given.reads == [0, 1]


@each_order
async def test_a_record_error_holds_a_place_in_a_later_window(ordered):
    given, work = Input(itertools.count()), Work(1)
    values = (
        stream(given.source)
        .map(lambda n: n if n == 0 else 1 / 0)
        .map_async(work, concurrency=3, ordered=ordered)
        .errors(name_the_error)
    )
    async with values:
        await anext(values)
        await sleep(100)
        assert len(given.reads) == 4 and work.started == [0]


async def test_a_record_error_waits_its_turn_in_an_ordered_window():
    values = stream(range(3)).map(raising(Boom(), 1)).map_async(Work(5), concurrency=3)
    assert await timed(values.errors(name_the_error)) == [(0, 5), ("Boom", 5), (2, 5)]


@each_order
@each_terminal
async def test_a_result_arrives_although_the_source_waits_for_it(consume, ordered):
    received = asyncio.Queue()

    async def conversation():
        for question in range(3):
            yield question
            assert await received.get() == question

    values = stream(conversation()).map_async(Work(), concurrency=5, ordered=ordered)
    await consume(values, received.put_nowait)
    assert now() == 3


async def test_a_slow_consumer_causes_no_timeout():
    seen = []
    async for value in stream(range(5)).map_async(Work(1), concurrency=2, timeout=2):
        await sleep(10)
        seen.append(value)
    assert seen == [0, 1, 2, 3, 4]


ENDLESS = {
    "bare": lambda: stream(itertools.count()),
    "merge": lambda: merge(itertools.count(), itertools.count()).filter(lambda n: False),
    "filter": lambda: stream(itertools.count()).filter(lambda n: False),
    "flat_map": lambda: stream([0]).flat_map(lambda n: itertools.count()),
    "empty flat_map": lambda: stream(itertools.count()).flat_map(lambda n: ()),
    "async source": lambda: stream(Input(itertools.count(), "async").source),
    "async map": lambda: stream(itertools.count()).map(async_identity),
    "map_async": lambda: stream(itertools.count()).map_async(async_identity, concurrency=4),
    "unbounded": lambda: stream(itertools.count()).map_async(abs, concurrency=math.inf),
    "errors": lambda: stream(itertools.count()).map_async(len).errors(lambda failure: None),
    "key errors": lambda: stream(itertools.count()).map_async(abs, key=len).errors(id),
    "on_fail": lambda: stream([0]).map_async(len, on_fail=lambda failure: failure.retry()),
}


async def async_identity(value):
    return value


@each_terminal
@pytest.mark.parametrize("chain", ENDLESS)
async def test_an_endless_stream_that_never_waits_lets_the_loop_run(chain, consume):
    consumer = asyncio.create_task(consume(ENDLESS[chain](), id))
    await turns(5)
    consumer.cancel()
    with pytest.raises(asyncio.CancelledError):
        await consumer
