"""Whole jobs against a service that misbehaves: `Pool.for_http` against a semaphore and tenacity.

python -m benchmarks.jobs --help
"""

import argparse
import asyncio
import itertools
import logging
import math
import random
from collections import deque
from collections.abc import Callable, Container
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import NamedTuple

import aiohttp
import tenacity
from aiohttp import web
from aiohttp.test_utils import TestServer

import cuepool
from cuepool import Adaptive, Pool, PoolError, Rate, http_transient
from tests import loops
from tests.outages.services import BadItems, Flapping, Form, Outage, Service, StatusError, dead

from .harness import heading, row, verdict

LATENCY = 0.25
ACCOUNTS = ("eu", "us", "asia")


class RateLimit:
    """Refuses a call if it has admitted `limit` others in the last second."""

    def __init__(self, form, limit):
        self.form, self.limit = form, limit
        self._admitted = deque()

    def hits(self, item, host, instant):
        while self._admitted and self._admitted[0] <= instant - 1:
            self._admitted.popleft()
        if len(self._admitted) >= self.limit:
            return True
        self._admitted.append(instant)
        return False


@dataclass
class Job:
    name: str
    faults: Callable[[], list]  # new ones for each run
    bad: Container = ()  # the items that can never succeed
    host_of: Callable | None = None
    has_accounts: bool = False
    is_adaptive: bool = False
    known_rate: Rate | None = None
    service_rate: float = math.inf
    downtime: list = field(default_factory=list)  # the faults that stop every call
    must_be_twice_as_good: bool = True

    def least_seconds(self, size, slots):
        """How long the good items alone take, if the service is kept busy whenever it is up."""
        left = sum(item not in self.bad for item in range(size))
        per_round = min(slots, self.service_rate * LATENCY)
        seconds = 0
        while left > 0:
            if not any(fault.hits(None, None, seconds) for fault in self.downtime):
                left -= per_round
            seconds += LATENCY
        return seconds


def outage_and_bad_items(draw, size, slots, seconds=240):
    since = draw.uniform(0.1, 0.3) * size * LATENCY / slots
    outage = Outage(Form(503, 1), since, since + seconds)
    bad = set(draw.sample(range(size), size // 50))
    name = f"{seconds} s of 503 with Retry-After, and 2% bad items"
    return Job(name, lambda: [outage, BadItems(Form(500), bad)], bad, downtime=[outage])


def flapping(draw, size, slots):
    fault = Flapping(Form(502), 3, 15)
    return Job("up for 3 s in every 15", lambda: [fault], downtime=[fault])


def run_of_bad_items(draw, size, slots):
    first = draw.randrange(size // 8, size // 2)
    bad = range(first, first + size // 16)
    name = f"{len(bad)} bad items in a row"
    return Job(name, lambda: [BadItems(Form(500), bad)], bad, must_be_twice_as_good=False)


def dead_hosts(draw, size, slots):
    hosts = set(draw.sample(range(100), 4))
    bad = {item for item in range(size) if item % 100 in hosts}
    return Job("100 hosts, four of them dead", lambda: [dead(hosts)], bad, lambda it: it % 100)


def three_accounts(draw, size, slots):
    since = draw.uniform(0.1, 0.3) * size * LATENCY / slots
    outage = Outage(Form(502), since, math.inf, hosts={draw.choice(ACCOUNTS)})
    return Job("three accounts, and one goes down", lambda: [outage], has_accounts=True)


def known_rate(draw, size, slots):
    limit = round(draw.uniform(0.4, 0.7) * slots / LATENCY)
    # Both sides keep to a limit that they know, so neither can be better than the other.
    return Job(
        f"a known limit of {limit} a second",
        lambda: [RateLimit(Form(429, 1), limit)],
        known_rate=Rate(limit, per=1.01),
        service_rate=limit,
        must_be_twice_as_good=False,
    )


def unknown_rate(draw, size, slots):
    limit = round(draw.uniform(0.4, 0.7) * slots / LATENCY)
    name = f"an unknown limit of {limit} a second"
    return Job(name, lambda: [RateLimit(Form(429, 1), limit)], service_rate=limit)


def unknown_rate_with_adaptive(draw, size, slots):
    job = unknown_rate(draw, size, slots)
    return replace(job, name=f"{job.name}, with Adaptive", is_adaptive=True)


JOBS = [outage_and_bad_items, flapping, run_of_bad_items, dead_hosts, three_accounts]
JOBS += [known_rate, unknown_rate, unknown_rate_with_adaptive]


# A contender runs `call(item, host)` for each item, and returns the values by item.


async def with_cuepool(job, call, size, slots):
    concurrency = Adaptive(slots) if job.is_adaptive else slots
    pool = Pool.for_http(concurrency, per_key_concurrency=slots, rate=job.known_rate)
    key = cuepool.AnyOf(*ACCOUNTS) if job.has_accounts else job.host_of
    try:
        records = await pool.map_settled(
            lambda item, ctx: call(item, ctx.key), range(size), key=key
        )
    except PoolError as error:
        records = error.results
    return {record.item: record.value for record in records if record.status == "fulfilled"}


class Tenacity(NamedTuple):
    attempts: int
    holds_slot: bool  # during backoff

    def __str__(self):
        return f"{self.attempts} attempts, slot {'held' if self.holds_slot else 'freed'}"

    async def __call__(self, job, call, size, slots):
        semaphore, next_start = asyncio.Semaphore(slots), -math.inf
        backoff = tenacity.wait_exponential(multiplier=0.5, max=60)

        async def keep_to_rate():
            nonlocal next_start
            now = asyncio.get_running_loop().time()
            next_start = max(now, next_start + job.known_rate.per / job.known_rate.limit)
            await asyncio.sleep(next_start - now)

        @tenacity.retry(
            stop=tenacity.stop_after_attempt(self.attempts),
            wait=lambda state: backoff(state) * random.uniform(0.75, 1.25),
            retry=tenacity.retry_if_exception(http_transient),
        )
        async def attempt(item, hosts):
            async with nullcontext() if self.holds_slot else semaphore:
                if job.known_rate:
                    await keep_to_rate()
                return await call(item, next(hosts))

        async def task(item):
            if job.has_accounts:  # a retry takes the next one
                hosts = (ACCOUNTS[turn % len(ACCOUNTS)] for turn in itertools.count(item))
            else:
                hosts = itertools.repeat(job.host_of and job.host_of(item))
            async with semaphore if self.holds_slot else nullcontext():
                return await attempt(item, hosts)

        results = await asyncio.gather(*map(task, range(size)), return_exceptions=True)
        return {
            it: got for it, got in enumerate(results) if not isinstance(got, tenacity.RetryError)
        }


PEERS = [Tenacity(attempts, holds_slot) for attempts in (6, 12) for holds_slot in (False, True)]


@asynccontextmanager
async def directly(service):
    yield lambda item, host: service.call(item, SimpleNamespace(key=host))


@asynccontextmanager
async def over_loopback(service):
    async def answer(request):
        item, host = await request.json()
        try:
            return web.json_response(await service.call(item, SimpleNamespace(key=host)))
        except StatusError as error:
            return web.Response(status=error.status_code, headers=error.headers)

    async def call(item, host):
        async with session.post(server.make_url("/"), json=[item, host]) as response:
            return await response.json()

    app = web.Application()
    app.router.add_post("/", answer)
    async with (
        TestServer(app, host="127.0.0.1") as server,
        aiohttp.ClientSession(
            raise_for_status=True, connector=aiohttp.TCPConnector(limit=0)
        ) as session,
    ):
        yield call


class Score(NamedTuple):
    """In the order of importance, so that the least is the best."""

    lost: int
    late: float
    failed_calls: int

    def __str__(self):
        return f"{self.lost:,}, {self.late:.0f} s, {self.failed_calls:,}"


async def score(contender, job, size, slots, connect):
    service = Service(*job.faults(), latency=lambda item: LATENCY)
    async with connect(service) as call:
        began = service.now()
        values = await contender(job, call, size, slots)
        seconds = service.now() - began
    answered = sorted(call.item for call in service.calls if call.succeeded)
    if values != {item: item for item in answered} or len(answered) != len(values):
        raise AssertionError(f"{contender} gave a wrong result for {job.name}")
    return Score(
        lost=sum(item not in job.bad for item in range(size)) - len(values),
        late=max(0, seconds - job.least_seconds(size, slots)),
        failed_calls=len(service.calls) - len(answered),
    )


def compare(job, size, slots, seed, *, real_time=False):
    def run(contender):
        random.seed(seed)  # for jitter
        if real_time:
            return asyncio.run(score(contender, job, size, slots, over_loopback))
        return loops.run(score(contender, job, size, slots, directly))

    # In real time the outage is short. Twelve attempts would only add minutes for each bad item.
    peers = [peer for peer in PEERS if peer.attempts == 6 or not real_time]
    theirs, peer = min((run(peer), peer) for peer in peers)
    ours = run(with_cuepool)
    met = ours.lost == 0 and ours.late <= 1.5 * theirs.late + 10
    target = "none lost, 1.5x + 10 s"
    if job.must_be_twice_as_good:
        met &= 2 * ours.late <= theirs.late or 2 * ours.failed_calls <= theirs.failed_calls
        target += ", 2x in one"
    row(job.name, ours, theirs, peer, verdict(f"{job.name}, seed {seed}", target, met))


def main(size=4000, slots=40, seeds=(0,), jobs=JOBS, real_time_size=1200):
    logging.getLogger("cuepool").setLevel(logging.ERROR)
    columns = "job", "cuepool: good items lost, late, failed calls", "tenacity", "at its best with"
    for seed in seeds:
        heading(f"Whole jobs: {size:,} calls on {slots} slots, seed {seed}", *columns, "target")
        for draw_job in jobs:
            compare(draw_job(random.Random(seed), size, slots), size, slots, seed)
    if real_time_size:
        heading(f"In real time, with aiohttp: {real_time_size:,} calls", *columns, "target")
        for draw_job, options in [(outage_and_bad_items, {"seconds": 10}), (three_accounts, {})]:
            if draw_job in jobs:
                job = draw_job(random.Random(seeds[0]), real_time_size, slots, **options)
                compare(job, real_time_size, slots, seeds[0], real_time=True)


if __name__ == "__main__":
    by_name = {job.__name__: job for job in JOBS}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=4000, help="calls in a job")
    parser.add_argument("--slots", type=int, default=40)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--jobs", nargs="+", choices=by_name, default=list(by_name))
    parser.add_argument("--real-time-size", type=int, default=1200, help="0 skips those jobs")
    args = parser.parse_args()
    main(args.size, args.slots, args.seeds, [by_name[it] for it in args.jobs], args.real_time_size)
