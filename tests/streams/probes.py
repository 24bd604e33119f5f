"""Sources, functions and consumers that record what was done to them, and when."""

import asyncio
from asyncio import sleep
from collections import Counter

import pytest

from ..loops import now

FOREVER = 1e6


class Boom(Exception):
    pass


class Input:
    """A generator over `items`, sync or async. An exception among them is raised."""

    def __init__(self, items, kind="sync", delay=0):
        self.reads = []
        self.opened_at = self.closed_at = None
        self.source = self._read(items) if kind == "sync" else self._read_async(items, delay)

    @property
    def is_open(self):
        return self.opened_at is not None and self.closed_at is None

    def _give(self, item):
        if isinstance(item, BaseException):
            raise item
        self.reads.append(now())
        return item

    def _read(self, items):
        self.opened_at, loop = now(), asyncio.get_running_loop()
        try:
            for item in items:
                yield self._give(item)
        finally:
            self.closed_at = round(loop.time(), 9)  # the loop may have stopped

    async def _read_async(self, items, delay):
        self.opened_at = now()
        try:
            for item in items:
                if seconds := delay(item) if callable(delay) else delay:
                    await sleep(seconds)
                yield self._give(item)
        finally:
            self.closed_at = now()


class Work:
    """Sleeps, then returns its input. `fails` says how many attempts at an input raise `Boom`."""

    def __init__(self, seconds=1, *, slow=(), fails=(), clean_up=0):
        self._seconds, self._slow, self._clean_up = seconds, dict(slow), clean_up
        self._fails = Counter(dict(fails))
        self.starts, self.cancels = [], []
        self.running = self.peak = 0

    @property
    def started(self):
        return [item for item, _ in self.starts]

    @property
    def start_times(self):
        return [when for _, when in self.starts]

    async def __call__(self, item):
        self.starts.append((item, now()))
        self.running += 1
        self.peak = max(self.peak, self.running)
        try:
            await sleep(self._slow.get(item, self._seconds))
        except asyncio.CancelledError:
            self.cancels.append((item, now()))
            if self._clean_up:
                await sleep(self._clean_up)
            raise
        finally:
            self.running -= 1
        if self._fails[item]:
            self._fails[item] -= 1
            raise Boom(item)
        return item


def raising(error, on):
    """A function that raises `error` for the input `on`, and returns any other."""

    def check(item):
        if item == on:
            raise error
        return item

    return check


def as_async(fn, seconds=0):
    async def later(item):
        await sleep(seconds)
        return fn(item)

    return later


def name_the_error(failure):
    failure.push(type(failure.error).__name__)


def at(when, callback, *args):
    asyncio.get_running_loop().call_at(when, callback, *args)


async def by_loop(values, keep):
    async for value in values:
        keep(value)


async def by_to_list(values, keep):
    await values.tap(keep).to_list()


async def by_drain(values, keep):
    await values.tap(keep).drain()


async def timed(values, consume=by_loop):
    """Each value with the instant at which it arrived."""
    arrivals = []
    await consume(values, lambda value: arrivals.append((value, now())))
    return arrivals


async def until_error(values, kind, consume=by_loop):
    """The values that came before the stream raised `kind`, and the error."""
    seen = []
    with pytest.raises(kind) as caught:
        await consume(values, seen.append)
    return seen, caught.value


each_terminal = pytest.mark.parametrize("consume", [by_loop, by_to_list, by_drain])
each_source_kind = pytest.mark.parametrize("kind", ["sync", "async"])
each_order = pytest.mark.parametrize("ordered", [True, False], ids=["ordered", "unordered"])
each_function_kind = pytest.mark.parametrize(
    "wrap", [lambda fn: fn, as_async], ids=["plain", "async"]
)
