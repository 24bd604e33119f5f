"""`batch=`: the function gets lists, and everything that the caller sees is by item."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

import numpy
import pandas
import pytest

from cuepool import (
    Batch,
    Cancelled,
    Fulfilled,
    Hooks,
    Journal,
    Pool,
    PoolError,
    PoolValidationError,
    Rate,
    Retry,
    blocking,
    merge,
    pipeline,
    stream,
)

from .support import complaints


class Doubler:
    """Takes a second for each batch, and fails one that holds a bad item."""

    def __init__(self, bad=()):
        self.bad = set(bad)
        self.batches = []

    async def __call__(self, items):
        self.batches.append(items[:])
        await asyncio.sleep(1)
        if self.bad.intersection(items):
            raise OSError
        return [2 * item for item in items]


def doubled(items):
    return [2 * item for item in items]


async def trickle(items, pause=0):
    for item in items:
        yield item
        await asyncio.sleep(pause)


async def with_map(pool, fn, items, **options):
    return await pool.map(fn, items, **options)


async def with_map_settled(pool, fn, items, **options):
    return [record.value for record in await pool.map_settled(fn, items, **options)]


async def with_each(pool, fn, items, **options):
    records = [record async for record in pool.each(fn, items, **options)]
    return [record.value for record in sorted(records, key=lambda record: record.index)]


async def with_map_async(pool, fn, items, **options):
    return await stream(items).map_async(fn, pool=pool, **options).to_list()


FRONTS = [with_map, with_map_settled, with_each, with_map_async]
on_every_front = pytest.mark.parametrize("run", FRONTS)


def now():
    return asyncio.get_running_loop().time()


@on_every_front
@pytest.mark.parametrize("source", [list, iter, trickle])
async def test_results_are_by_item_and_a_batch_is_one_task(run, source):
    fn, started = Doubler(), []
    pool = Pool(2, hooks=Hooks(on_start=started.append))
    assert await run(pool, fn, source(range(10)), batch=4) == doubled(range(10))
    assert fn.batches == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert (len(started), now()) == (3, 2)
    assert await run(pool, fn, source([]), batch=4) == []


@on_every_front
async def test_a_batch_has_one_key_and_keeps_its_order(run):
    fn = Doubler()
    results = await run(Pool(9), fn, range(9), batch=2, key=lambda item, index: index % 2)
    assert results == doubled(range(9))
    assert (fn.batches, now()) == ([[0, 2], [1, 3], [4, 6], [5, 7], [8]], 3)


@on_every_front
async def test_a_batch_costs_the_sum_and_closes_before_a_rates_limit(run):
    fn = Doubler()
    pool = Pool(9, rate=Rate(10, per=60, unit="tokens", burst=10))
    items = [4, 5, 3, 7, 1]
    results = await run(pool, fn, items, batch=100, cost=lambda item: {"tokens": item})
    assert (results, fn.batches) == (doubled(items), [[4, 5], [3, 7], [1]])
    assert now() >= 120


async def test_a_keys_own_rate_closes_its_batches_and_an_item_beyond_it_fails_alone():
    fn = Doubler()
    pool = Pool(9, per_key_rate=lambda key: Rate(5 if key else 99, unit="tokens"))
    records = await pool.map_settled(
        fn, [1, 2, 3, 4, 7, 5], batch=9, key=lambda n: n % 2, cost=lambda n: {"tokens": n}
    )
    assert sorted(fn.batches) == [[1, 3], [2, 4], [5]]
    assert [it.item for it in records if it.status == "rejected"] == [7]


async def test_weight_closes_a_batch_and_an_item_that_cannot_be_measured_fails_alone():
    fn, batch = Doubler(), Batch(9, weight=abs, max_weight=6)
    records = await Pool(1).map_settled(fn, [1, 2, "x", 7, 3, 4], batch=batch)
    assert fn.batches == [[1, 2, 3], [4]]
    assert [it.as_dict()["error"] for it in records][1:5] == [None, "TypeError", "PoolError", None]


async def test_a_batch_has_the_priority_of_its_most_urgent_item():
    fn = Doubler()
    await Pool(1).map(fn, [1, 2, 9, 0, 3, 4], batch=2, priority=int, buffer=3)
    assert fn.batches == [[9, 0], [3, 4], [1, 2]]


@on_every_front
async def test_max_wait_closes_a_batch_of_a_slow_input(run):
    fn = Doubler()
    results = await run(Pool(2), fn, trickle(range(5), 2), batch=Batch(9, max_wait=3))
    assert (results, fn.batches) == (doubled(range(5)), [[0, 1], [2, 3], [4]])


async def test_a_batch_is_retried_and_fails_as_a_whole():
    fn = Doubler(bad=[3])
    records = await Pool(1, retry=Retry(attempts=2)).map_settled(fn, range(5), batch=2)
    assert sorted(fn.batches) == [[0, 1], [2, 3], [2, 3], [4]]
    assert [(it.index, it.item, it.status, it.attempts) for it in records[1:]] == [
        (1, 1, "fulfilled", 1),
        (2, 2, "rejected", 2),
        (3, 3, "rejected", 2),
        (4, 4, "fulfilled", 1),
    ]
    assert "in the batch of 2 from item 2" in records[2].reason.__notes__[0]
    with pytest.raises(OSError):
        await Pool(1).map(fn, range(5), batch=2)


@on_every_front
@pytest.mark.parametrize("result", [tuple, iter, numpy.array, pandas.Series])
async def test_the_function_may_return_any_sequence_or_none(run, result):
    assert await run(Pool(1), result, [1, 2, 3], batch=2) == [1, 2, 3]
    assert await run(Pool(1), list.clear, [1, 2, 3], batch=2) == [None] * 3


@pytest.mark.parametrize("run", [with_map, with_each, with_map_async])
@pytest.mark.parametrize(
    ("result", "message"),
    [
        ([1], "returned 1 for 2"),
        ([1, 2, 3], "returned 3 for 2"),
        ("ab", "of type str"),
        ({"a": 1, "b": 2}, "of type dict"),
        (pandas.DataFrame({"a": [1, 2], "b": [3, 4]}), "of type DataFrame"),
        (7, "of type int"),
    ],
)
async def test_anything_but_one_result_for_each_item_is_an_error(run, result, message):
    with pytest.raises(PoolError, match=f"one result for each item.*{message}"):
        await run(Pool(1), lambda items: result, "ab", batch=2)


@pytest.mark.parametrize("batch", [0, True, 1.5, "9"])
def test_a_bad_size_is_refused(batch):
    with pytest.raises(PoolValidationError, match="batch"):
        pipeline().map_async(doubled, batch=batch)


async def test_ctx_is_that_of_the_batch():
    seen = await Pool(1).map(lambda items, ctx: [(ctx.index, ctx.item)] * 2, "abcd", batch=2)
    assert seen[1:3] == [(0, ["a", "b"]), (2, ["c", "d"])]


@pytest.mark.parametrize("key", [None, lambda item: item % 3])
async def test_a_cancel_leaves_a_record_for_every_item(key):
    pool = Pool(1)
    asyncio.get_running_loop().call_later(1.5, pool.cancel, "enough")
    records = await pool.map_settled(Doubler(), range(20), batch=2, key=key, buffer=1)
    assert [(it.index, it.item) for it in records] == list(enumerate(range(20)))
    assert [type(it) for it in records].count(Fulfilled) == 2
    assert records[-1] == Cancelled(19, 19, "enough")


async def test_what_was_read_before_the_input_raised_still_runs():
    def items():
        yield from range(3)
        raise OSError

    with pytest.raises(PoolError, match="after 3 items") as caught:
        await Pool(1).map_settled(doubled, items(), batch=2)
    assert [it.value for it in caught.value.results] == [0, 2, 4]


@pytest.mark.parametrize("keyed", [False, True])
async def test_endless_input_is_read_only_a_little_ahead(keyed):
    read = []

    def items():
        while True:
            read.append(len(read))
            yield read[-1]

    key = (lambda item: item == 0) if keyed else None  # the first item's batch never fills
    results = stream(items()).map_async(doubled, batch=10, concurrency=2, key=key)
    assert await results.take(3).to_list() == [0, 2, 4]
    assert len(read) < (1200 if keyed else 50)


async def test_the_progress_bar_counts_items(path, capsys):
    journal = Journal(path, name="job")
    await Pool(1).map(doubled, range(3), batch=9, journal=journal)
    await Pool(1).map_settled(Doubler([9]), range(11), batch=4, journal=journal, progress=True)
    line = capsys.readouterr().err
    assert line.startswith("11/11") and line.endswith(", 4/s, 4 failed, 3 done before\n")


# Streams


async def test_each_item_keeps_its_context_its_place_and_its_error():
    failures = []

    def label(items, ctx):
        return [
            member["label"] + str(1 // (item - 4))
            for item, member in zip(items, ctx.members, strict=True)
        ]

    results = await (
        stream(range(7))
        .with_context(lambda item: {"label": "abcdefg"[item]})
        .tap(lambda item: 1 / (item - 1))
        .map_async(label, batch=2, concurrency=3)
        .errors(lambda failure: failures.append((failure.input, failure.context["label"])))
        .map(lambda value, ctx: (value, ctx.input))
        .to_list()
    )
    assert results == [("a-1", 0), ("c-1", 2), ("f1", 5), ("g0", 6)]
    assert failures == [(1, "b"), (3, "d"), (4, "e")]


@pytest.mark.parametrize("key", [None, lambda item: item % 2])
async def test_the_items_before_an_error_come_out_before_it(key):
    results = []
    with pytest.raises(ZeroDivisionError):
        checked = stream(range(9)).tap(lambda item: 1 / (item - 3))
        async for value in checked.map_async(doubled, batch=5, key=key):
            results.append(value)
    assert results == [0, 2, 4]


async def test_on_fail_decides_for_a_whole_batch():
    def run(stand_in):
        given = stream(range(4))
        return given.map_async(
            Doubler([3]), batch=2, on_fail=lambda it: it.push(stand_in)
        ).to_list()

    assert await run(("c", "d")) == [0, 2, "c", "d"]
    assert await run(None) == [0, 2, None, None]
    with pytest.raises(PoolError, match="returned 1 for 2"):
        await run(["c"])


# The journal


@on_every_front
async def test_an_inserted_item_and_another_size_repeat_nothing(run, path):
    fn = Doubler()
    await run(Pool(2), fn, range(10), batch=4, journal=path)
    fn.batches.clear()
    items = [0, 1, 2, 77, *range(3, 10), 88]
    assert await run(Pool(2), fn, items, batch=3, journal=path) == doubled(items)
    assert fn.batches == [[77, 88]]


async def test_items_that_failed_before_go_singly(path):
    fn, journal = Doubler(bad=[2]), Journal(path, name="job")
    await Pool(1).map_settled(fn, range(6), batch=3, journal=journal)
    fn.batches.clear()
    records = await Pool(1).map_settled(fn, range(8), batch=3, journal=journal)
    assert fn.batches == [[0], [1], [2], [6, 7]]
    assert [it.index for it in records if it.status == "rejected"] == [2]
    assert [it.index for it in records if it.as_dict()["replayed"]] == [3, 4, 5]


async def test_a_failed_item_does_not_overwrite_a_later_one_of_its_key(path):
    options = {"batch": 2, "key": lambda item: "one", "journal": Journal(path, name="job")}
    await Pool(1).map_settled(Doubler(bad=[0]), range(4), **options)
    records = await Pool(1).map_settled(fn := Doubler(), range(4), **options)
    assert not fn.batches and "reorder=True" in str(records[1].reason)


@on_every_front
async def test_an_item_that_a_journal_cannot_know_stops_the_call(run, path):
    with pytest.raises(PoolValidationError, match="id="):
        await run(Pool(1), doubled, [1, 2, 3, object()], batch=2, journal=path)
    assert [entry.value for entry in Journal.read(path)] == [2, 4]


async def test_replayed_records_have_their_fields_again(path):
    def mark(items, ctx):
        for member in ctx.members:
            member["seen"] = member.input

    def run(items):
        marked = stream(items).map_async(mark, batch=2, journal=path)
        return marked.map(lambda value, ctx: (ctx["seen"], ctx.replayed)).to_list()

    await run("ac")
    assert await run("abc") == [("a", True), ("b", False), ("c", True)]


@pytest.mark.parametrize("seed", range(12))
async def test_any_mix_of_options_gives_each_item_its_own_result_once(seed, path):
    rng = random.Random(seed)
    journal, done = Journal(path, name="job", reorder=True), set()
    for _ in range(4):
        items, fn, keys = rng.sample(range(60), 40), Doubler(), rng.choice([1, 3, 50])
        results = await rng.choice(FRONTS)(
            Pool(rng.randint(1, 4), max_queued=rng.choice([None, 1])),
            fn,
            rng.choice([list, iter, trickle])(items),
            batch=Batch(rng.randint(1, 9), max_wait=rng.choice([None, 0, 1])),
            key=rng.choice([None, lambda item, keys=keys: item % keys]),
            journal=journal,
        )
        assert results == doubled(items)
        assert sorted(item for batch in fn.batches for item in batch) == sorted(set(items) - done)
        done.update(items)


UNREPEATABLE = {
    "max_wait": lambda: stream("ab").batch(2, max_wait=1).map(tuple),
    "ordered=False": lambda: stream("ab").map_async(str, ordered=False, concurrency=2).batch(2),
    "merge()": lambda: stream(merge("a", "b")).through(pipeline().batch(2)),
    "each()": lambda: stream(Pool(1).each(str, "ab")).map(lambda it: it.value).batch(2),
}


@pytest.mark.parametrize(("cause", "batches"), UNREPEATABLE.items(), ids=list(UNREPEATABLE))
async def test_a_journal_of_batches_that_cannot_repeat_is_refused(path, caplog, cause, batches):
    journal = Journal(path, name="job")
    with pytest.raises(PoolValidationError, match="batch=100") as caught:
        batches().map_async(len, journal=journal)
    assert cause in str(caught.value) and not path.exists()
    assert await batches().flat_map(list).map_async(len, journal=journal).to_list() == [1, 1]
    assert not complaints(caplog.messages)
    assert await batches().map_async(len, journal=journal).to_list() == [2]
    assert complaints(caplog.messages)[0] == str(caught.value)


# Executors and blocking code


@pytest.mark.parametrize("executor", ["thread", "process", ThreadPoolExecutor])
def test_blocking_code_has_it_on_every_executor(executor, path):
    with (
        ThreadPoolExecutor(2) as own,
        blocking.Pool(2, executor=executor if isinstance(executor, str) else own) as pool,
    ):
        expected = doubled(range(25))
        assert pool.map(doubled, range(25), batch=10) == expected
        assert [it.value for it in pool.map_settled(doubled, iter(range(25)), batch=10)] == expected
        assert sorted(it.value for it in pool.each(doubled, range(25), batch=10)) == expected
        for items in (range(0, 25, 2), range(25)):
            given = blocking.stream(iter(items))
            results = given.map_async(doubled, batch=4, pool=pool, journal=path)
            assert list(results) == doubled(items)
        with pytest.raises(PoolError, match="returned 1 for 2"):
            pool.map(lambda items: items[:1], range(2), batch=2)
        with pytest.raises(PoolValidationError, match="max_wait"):
            blocking.stream("ab").batch(2, max_wait=1).map_async(len, journal=f"{path}2")


@on_every_front
async def test_batches_wait_out_an_outage(run):
    async def call(items):
        await asyncio.sleep(0.2)
        if 1 < now() < 200:
            raise ConnectionRefusedError
        return doubled(items)

    assert await run(Pool.for_http(8), call, range(3000), batch=10) == doubled(range(3000))
