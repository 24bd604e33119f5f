"""Simulated services that misbehave, and the ways to run a job against one on virtual time."""

import asyncio
import math
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from cuepool import PoolError, Retry, http_transient, stream

LATENCY = 0.2
# That of `Pool.for_http`, for pools that have no breaker
RETRY = Retry(
    attempts=6,
    backoff="exponential",
    min_delay=0.5,
    max_delay=60,
    jitter=True,
    retry_if=http_transient,
)


class StatusError(Exception):
    """An error of an HTTP client, with the two attributes that cuepool reads from any client."""

    def __init__(self, status_code, retry_after=None):
        super().__init__(status_code, retry_after)
        self.status_code = status_code
        self.headers = {} if retry_after is None else {"Retry-After": str(retry_after)}


class Form(NamedTuple):
    """How a call fails: with a status, with a class of error, or by never ending."""

    answer: int | type[Exception] | None
    retry_after: float | None = None

    def __repr__(self):
        name = "hang" if self.answer is None else getattr(self.answer, "__name__", self.answer)
        return f"{name}" if self.retry_after is None else f"{name}-wait-{self.retry_after:g}"

    @property
    def says_unavailable(self):
        return self.answer in (
            ConnectionRefusedError,
            ConnectionResetError,
            429,
            502,
            503,
            504,
            529,
        )

    def error(self):
        return StatusError(*self) if isinstance(self.answer, int) else self.answer()


HANG, REFUSED, RESET = Form(None), Form(ConnectionRefusedError), Form(ConnectionResetError)


@dataclass(frozen=True)
class Outage:
    form: Form
    since: float = 1
    until: float = 301
    hosts: Container | None = None  # all of them, unless given

    def hits(self, item, host, instant):
        return self.since <= instant < self.until and (self.hosts is None or host in self.hosts)


@dataclass(frozen=True)
class Flapping:
    form: Form
    up_for: float
    period: float

    def hits(self, item, host, instant):
        return instant % self.period >= self.up_for


@dataclass(frozen=True)
class BadItems:
    form: Form
    items: Container

    def hits(self, item, host, instant):
        return item in self.items


def dead(hosts, until=math.inf):
    return Outage(REFUSED, 0, until, hosts)


@dataclass
class Call:
    item: int
    host: object
    start: float
    failure: Form | None
    end: float = math.inf
    succeeded: bool = False


class Service:
    """Returns the item, unless a fault hits the call as it starts. Time runs from the first."""

    def __init__(self, *faults, latency=lambda item: LATENCY):
        self.faults, self.latency = faults, latency
        self.calls = []
        self._epoch = None

    def now(self):
        instant = asyncio.get_running_loop().time()
        if self._epoch is None:
            self._epoch = instant
        return round(instant - self._epoch, 6)

    async def call(self, item, ctx):
        start = self.now()
        failure = next((it.form for it in self.faults if it.hits(item, ctx.key, start)), None)
        self.calls.append(call := Call(item, ctx.key, start, failure))
        try:
            if failure == HANG:
                await asyncio.Event().wait()
            await asyncio.sleep(self.latency(item))
        finally:
            call.end = self.now()
        if failure:
            raise failure.error()
        call.succeeded = True
        return item


@dataclass
class Outcome:
    """What the caller and the service saw of a job."""

    calls: list[Call]
    seconds: float
    errors: dict = field(default_factory=dict)  # by item
    raised: PoolError | None = None

    @property
    def failed(self):
        """The items that failed, in a job that ran to its end."""
        if self.raised:
            raise AssertionError(f"the job stopped after {self.seconds:g} s") from self.raised
        return set(self.errors)

    @property
    def calls_by_item(self):
        return Counter(call.item for call in self.calls)

    def starts_between(self, since, until):
        return [call.start for call in self.calls if since <= call.start < until]


# Each front returns a pair of the item and its value or error, for every item.


def pairs_of(records):
    return [(it.item, it.value if it.status == "fulfilled" else it.reason) for it in records]


async def by_list(pool, fn, items, **options):
    return pairs_of(await pool.map_settled(fn, list(items), **options))


async def by_generator(pool, fn, items, **options):
    return pairs_of(await pool.map_settled(fn, (item for item in items), **options))


async def by_each(pool, fn, items, **options):
    return pairs_of([it async for it in pool.each(fn, list(items), settled=True, **options)])


async def by_wrapped(pool, fn, items, **options):
    @pool.wrap
    async def wrapped(item, ctx):
        return await fn(item, ctx)

    return await by_list(pool, wrapped, items, **options)


async def by_stream(pool, fn, items, key=None):
    results = stream(items).map_async(fn, pool=pool, key=key)
    results = results.map(lambda item: (item, item))
    return await results.errors(lambda it: it.push((it.input, it.error))).to_list()


async def by_add(pool, fn, items, key=lambda item: None):
    handles = [pool.add(fn, item, key=key(item)) for item in items]
    return list(zip(items, await asyncio.gather(*handles, return_exceptions=True), strict=True))


async def run_job(pool, service, size=3000, front=by_list, **options):
    began, pairs, raised = service.now(), None, None
    try:
        async with asyncio.timeout(1_000_000):
            pairs = await front(pool, service.call, range(size), **options)
    except PoolError as error:
        raised = error
    return outcome_of(service, service.now() - began, size, pairs, raised)


def outcome_of(service, seconds, size, pairs, raised=None):
    outcome = Outcome(service.calls, seconds, raised=raised)
    if raised is None:
        assert sorted(item for item, _ in pairs) == list(range(size))
        outcome.errors = {item: it for item, it in pairs if isinstance(it, BaseException)}
        assert all(it == item for item, it in pairs if item not in outcome.errors)
    return outcome
