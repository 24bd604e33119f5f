"""What a stream keeps alive, with the collector off."""

import gc
import weakref
from asyncio import sleep

import pytest

from cuepool import AbortSignal, Pool, PoolError, Retry, merge, pipeline, stream

from ..loops import turns
from .probes import Boom, as_async, each_function_kind, each_source_kind, each_terminal


class Large:
    pass


class Census:
    def __init__(self):
        self.alive = weakref.WeakSet()
        self.peak = 0

    def make(self, kind=Large):
        made = kind()
        self.alive.add(made)
        self.peak = max(self.peak, len(self.alive))
        return made

    def source(self, kind, size=200):
        async def later():
            for _ in range(size):
                yield self.make()

        return later() if kind == "async" else (self.make() for _ in range(size))


@pytest.fixture
def census():
    gc.disable()
    yield Census()
    gc.enable()


def chains(census):
    def fresh(value):
        return census.make()

    def fail(value):
        raise census.make(Boom)

    async def fails_once(value, ctx):
        await sleep(1)
        return fail(value) if ctx.attempt == 1 else fresh(value)

    def recover(failure):
        failure.push(census.make())

    later = as_async(fresh, 1)
    start = pipeline()
    return {
        "plain": start.map_async(fresh, concurrency=4),
        "ordered": start.map_async(later, concurrency=4),
        "unordered": start.map_async(later, concurrency=4, ordered=False),
        "keyed": start.map_async(later, concurrency=4, key=lambda value: value, timeout=5),
        "pool": start.map_async(later, concurrency=2, buffer=4, pool=Pool(9)),
        "retry": start.map_async(fails_once, concurrency=4, retry=Retry(retries=1, min_delay=1)),
        "timeout": start.map_async(later, concurrency=4, timeout=0.5).errors(recover),
        "on_fail": start.map_async(fail, concurrency=4, on_fail=recover),
        "async on_fail": start.map_async(fail, concurrency=4, on_fail=as_async(recover)),
        "errors": start.map_async(as_async(fail), concurrency=4).errors(recover),
        "failing handler": start.map(fail).errors(fail).errors(as_async(fail)).errors(recover),
        "map errors": start.map(fail).batch(2).errors(recover),
        "async map errors": start.map(as_async(fail)).errors(as_async(recover)),
        "children errors": start.flat_map(lambda value: map(fail, [value])).errors(recover),
        "result errors": start.with_context(as_async(fresh)).errors(recover),
        "steps": start.map(later).with_context(lambda _: {"f": census.make()}).tap(fresh),
        "batch": start.batch(3, max_wait=1).flat_map(lambda batch, ctx: batch),
    }


@each_terminal
@each_source_kind
@pytest.mark.parametrize("chain", chains(Census()))
async def test_about_one_window_is_alive(census, chain, kind, consume):
    values = stream(census.source(kind)).through(chains(census)[chain])
    await consume(values.map(lambda value: None), id)
    assert census.peak <= 20


@each_terminal
@each_function_kind
@pytest.mark.parametrize(
    "where", ["map_async", "others running", "map", "source", "handler", "children"]
)
@pytest.mark.parametrize("then", ["nothing", "batch", "merge", "map_async"])
@pytest.mark.loops("asyncio")
async def test_the_error_that_ends_a_stream_is_in_no_cycle(census, then, where, wrap, consume):
    def fail(value):
        if value:
            raise census.make(Boom)

    async def slow_unless_failing(value, ctx):
        await sleep(1 if value else 9)
        fail(value)

    values = {
        "map_async": lambda: stream([0, 1]).map_async(wrap(fail)),
        "others running": lambda: stream([1, 0]).map_async(slow_unless_failing, concurrency=2),
        "map": lambda: stream([0, 1]).map(wrap(fail)),
        "source": lambda: stream(map(fail, [0, 1])),
        "handler": lambda: stream("0x").map(int).errors(wrap(fail)),
        "children": lambda: stream([0]).flat_map(wrap(lambda _: map(fail, [0, 1]))),
    }[where]()
    values = {
        "nothing": lambda: values,
        "batch": lambda: values.batch(5),
        "merge": lambda: merge(values, [0]),
        "map_async": lambda: values.map_async(str, concurrency=2),
    }[then]()
    try:
        await consume(values, id)
    except Boom:
        assert len(census.alive) == 1
    await turns()
    assert census.peak == 1 and len(census.alive) == 0


@each_source_kind
async def test_the_values_are_freed_with_their_list(census, kind):
    values = await stream(census.source(kind)).map_async(as_async(lambda v: v)).tap(id).to_list()
    assert len(census.alive) == 200
    del values
    await turns()
    assert len(census.alive) <= 1


@each_terminal
@pytest.mark.parametrize("windowed", [False, True])
@pytest.mark.parametrize("ending", ["end", "take", "error", "cannot start"])
async def test_a_long_lived_signal_or_pool_keeps_no_finished_stream(windowed, ending, consume):
    signal, pool, census = AbortSignal(), Pool(2), Census()

    async def run():
        held = census.make()
        values = stream([1, 0]).take_until(signal)
        values = values.map(lambda n: (held, 1 / n if ending == "error" else n))
        if windowed:
            values = values.map_async(str, pool=pool, signal=signal)
        values = {"take": values.take(1), "cannot start": merge(values, values)}.get(ending, values)
        try:
            await consume(values, id)
        except (ZeroDivisionError, PoolError):
            assert ending in ("error", "cannot start")

    await run()
    await turns()
    gc.collect()
    assert census.peak == 1 and len(census.alive) == 0
