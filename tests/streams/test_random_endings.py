"""Random chains, ended at random instants in every way, leave nothing behind."""

import asyncio
import itertools
import random
from asyncio import sleep

import pytest

from cuepool import AbortSignal, FatalError, Pool, PoolCancelledError, Retry, merge, stream

from ..loops import now, turns
from .probes import FOREVER, Boom, Input, by_drain, by_loop

CLEAN_UP = 0.25
ROUNDS = 60


class Scene:
    """An endless random chain. Once `ending` is set, its parts play their role in that ending."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pool = Pool(self.random.randint(1, 4))
        self.signal, self.until = AbortSignal(), AbortSignal()
        self.ending = None
        self.inputs, self.children = [], []
        self.calls = self.running = 0

    def pick(self, *choices):
        return self.random.choice(choices)

    async def work(self, value):
        self.calls += 1
        self.running += 1
        try:
            if self.ending == "fatal error":
                raise FatalError
            if (seconds := self.pick(None, 0, 1, 2, 3)) is not None:
                await sleep(seconds)
        except asyncio.CancelledError:
            await sleep(self.pick(0, CLEAN_UP))
            if self.pick(True, True, False):
                raise
        finally:
            self.running -= 1
        return value

    async def flaky(self, value, ctx):
        await self.work(value)
        if self.pick(True, False, False):
            raise Boom
        return value

    async def recover(self, failure):
        await self.work(None)
        failure.push(0)

    def items(self):
        while self.ending != "source error":
            yield 0
        yield Boom("source")

    def source(self):
        kind = self.pick("sync", "async")
        self.inputs.append(Input(self.items(), kind, lambda _: self.pick(0, 0, 1, 2)))
        values = stream(self.inputs[-1].source).take_until(self.until)
        # A source that never waits would keep the virtual clock from moving.
        return values.map(lambda value: sleep(0.5, value)) if kind == "sync" else values

    def some_children(self, value):
        self.children.append(Input([value] * self.pick(1, 2), self.pick("sync", "async"), 1))
        return self.children[-1].source

    def map_async(self, values, **options):
        concurrency = self.pick(1, 2, 4)
        options = {
            "concurrency": concurrency,
            "buffer": concurrency + self.pick(0, 2),
            "ordered": self.pick(True, False),
            "key": self.pick(None, lambda _: self.pick("a", "b", None)),
            "pool": self.pick(None, self.pool),
            **options,
        }
        if self.pick(True, False):
            return values.map_async(self.work, **options)
        policy = self.pick({}, {"retry": Retry(retries=2, min_delay=1)}, {"on_fail": self.recover})
        values = values.map_async(self.flaky, timeout=self.pick(None, 2), **policy, **options)
        return values.errors(self.pick(self.recover, lambda failure: failure.push(0)))

    def chain(self, depth=0):
        if depth < 2 and self.pick(True, False, False):
            stalled = Input([0], "async", FOREVER)
            self.inputs.append(stalled)
            values = merge(self.chain(depth + 1), self.chain(depth + 1))
            values = merge(values, stream(stalled.source).take_until(self.until))
        else:
            values = self.source()
        for _ in range(self.pick(0, 1, 2, 3)):
            values = self.pick(
                self.map_async,
                self.map_async,
                lambda values: values.map(self.work),
                lambda values: values.flat_map(self.some_children),
                lambda values: values.batch(3, max_wait=self.pick(None, 2)).map(len),
            )(values)
        return values

    def last_word(self, value):
        if self.ending == "record error":
            raise Boom("record")
        return value


ENDINGS = {
    "break": None,
    "leave the block": None,
    "take": None,
    "take_until": None,
    "late take_until": None,
    "close": PoolCancelledError,
    "cancel": asyncio.CancelledError,
    "signal": PoolCancelledError,
    "pool.cancel": PoolCancelledError,
    "clear_queue": PoolCancelledError,
    "fatal error": FatalError,
    "record error": Boom,
    "source error": Boom,
}
# These end the stream without waiting for another record.
PROMPT = {"late take_until", "close", "cancel", "signal", "pool.cancel"}


async def consume(scene, values, ending):
    async def until_told():
        async for _ in values:
            await sleep(scene.pick(0, 1))
            if scene.ending:
                break

    if ending == "break":
        await until_told()
    elif ending == "leave the block":
        async with values:
            await until_told()
    elif ending == "close":
        await values.drain()
    else:
        await scene.pick(by_loop, by_drain)(values, id)


async def play(seed, ending):
    scene, late = Scene(seed), AbortSignal()
    values = scene.map_async(scene.chain(), pool=scene.pool, signal=scene.signal)
    values = values.map(scene.last_word).take_until(late)
    if ending == "take":
        values = values.filter(lambda _: scene.ending).take(1)
    consumer = asyncio.create_task(consume(scene, values, ending))
    await sleep(scene.pick(0, 0.5, *range(1, 12)))
    await turns(scene.pick(*range(5)))

    scene.ending, ended_at = ending, now()
    {
        "take_until": scene.until.abort,
        "late take_until": late.abort,
        "cancel": consumer.cancel,
        "signal": scene.signal.abort,
        "pool.cancel": scene.pool.cancel,
        "clear_queue": scene.pool.clear_queue,
    }.get(ending, lambda: None)()
    if ending == "close":
        await values.aclose()
    done, _ = await asyncio.wait([consumer], timeout=5000)
    assert done, "the stream did not end"
    if ENDINGS[ending] is None:
        consumer.result()
    else:
        with pytest.raises(ENDINGS[ending]):
            consumer.result()
    if ending in PROMPT:
        assert now() <= ended_at + CLEAN_UP

    await turns()
    activity = scene.calls, [len(given.reads) for given in scene.inputs]
    if ending == "break":
        await sleep(CLEAN_UP)
        await turns()
    stats = scene.pool.stats()
    assert (scene.running, stats.running, stats.queued, stats.retrying) == (0, 0, 0, 0)
    assert stats.keys == ()
    assert not any(given.is_open for given in itertools.chain(scene.inputs, scene.children))
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert not list(asyncio.get_running_loop().timers())
    await sleep(10)
    assert activity == (scene.calls, [len(given.reads) for given in scene.inputs])


@pytest.mark.parametrize("ending", ENDINGS)
async def test_no_task_timer_or_open_source_is_left(ending):
    for seed in range(ROUNDS):
        try:
            await play(f"{ending} {seed}", ending)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise
