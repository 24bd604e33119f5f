"""Random jobs against random services. CUEPOOL_LONG=1 draws many more.

A failure prints the service and the job. Its seed is the test's parameter.
"""

import itertools
import math
import os
import random
from collections import defaultdict
from collections.abc import Callable, Set
from dataclasses import dataclass, replace
from functools import cached_property

import pytest

from cuepool import Adaptive, AnyOf, BreakerOpenError, Pool, Rate, http_overload

from .services import (
    HANG,
    REFUSED,
    RESET,
    RETRY,
    BadItems,
    Flapping,
    Form,
    Outage,
    Service,
    by_add,
    by_each,
    by_generator,
    by_list,
    by_stream,
    by_wrapped,
    dead,
    run_job,
)

SEEDS = range(3000 if os.environ.get("CUEPOOL_LONG") else 80)
BRIEF_FORMS = [*map(Form, [408, 429, 500, 502, 503, 504, 529]), Form(503, 1), RESET, HANG]
LONG_WAITS = [Form(500, 5), Form(502, 5), Form(503, 30)]
FAILURES = 10  # in a row, that open a breaker
GIVE_UP = 600
PROBES = 92  # in that time


# Each kind of key says which hosts may serve an item, and how many tasks can start at once.


@dataclass(frozen=True)
class NoKey:
    hosts = ()
    width = math.inf
    is_ordered = False

    def pool_options(self):
        return {}

    def call_options(self):
        return {}

    def hosts_of(self, item):
        return {None}

    def startable(self, items):
        return items


@dataclass(frozen=True)
class KeyByHost:
    count: int
    per_key: int

    @property
    def hosts(self):
        return range(self.count)

    @property
    def width(self):
        return self.count * self.per_key

    @property
    def is_ordered(self):
        return self.per_key == 1

    def pool_options(self):
        return {"per_key_concurrency": self.per_key}

    def call_options(self):
        return {"key": lambda item: item % self.count}

    def hosts_of(self, item):
        return {item % self.count}

    def startable(self, items):
        queues = ([it for it in items if it % self.count == host] for host in self.hosts)
        return [item for queue in queues for item in queue[: self.per_key]]


@dataclass(frozen=True)
class AnyHost:
    count: int
    per_key: int
    is_ordered = False
    width = math.inf  # a task in backoff holds no key

    @property
    def hosts(self):
        return range(self.count)

    def pool_options(self):
        return {"per_key_concurrency": self.per_key}

    def call_options(self):
        return {"key": lambda item: AnyOf(*self.hosts)}

    def hosts_of(self, item):
        return set(self.hosts)

    def startable(self, items):
        return items


def draw_keys(draw):
    by_host = KeyByHost(draw.choice([1, 3, 9, 40]), per_key=draw.choice([1, 1, 4]))
    any_host = AnyHost(draw.choice([2, 3, 9]), per_key=draw.choice([1, 4, 20]))
    return draw.choice([NoKey(), NoKey(), by_host, by_host, any_host])


@dataclass(frozen=True)
class Job:
    size: int
    front: Callable
    slots: int
    keys: NoKey | KeyByHost | AnyHost
    buffer: int | None
    rate: int | None
    is_adaptive: bool
    has_breaker: bool
    has_retries: bool

    def pool(self):
        options = self.keys.pool_options() | {
            "rate": self.rate and Rate(self.rate),
            "retry": self.has_retries and RETRY,
            "timeout": 5,
        }
        concurrency = Adaptive(self.slots) if self.is_adaptive else self.slots
        if self.has_breaker:
            return Pool.for_http(concurrency, **options)
        return Pool(concurrency, overload=http_overload, **options)

    def options(self):
        return self.keys.call_options() | ({"buffer": self.buffer} if self.buffer else {})

    @property
    def window(self):
        is_windowed = self.front is by_stream or (self.slots == 1 and self.front is not by_add)
        return self.buffer or (self.slots if is_windowed else math.inf)

    @property
    def read_ahead(self):
        """How many unfinished items the job can choose from."""
        return min(self.window, self.keys.width)


def draw_job(draw):
    front = draw.choice([by_list, by_generator, by_each, by_wrapped, by_stream, by_add])
    takes_buffer = front in (by_list, by_generator, by_each)
    is_adaptive = draw.random() < 0.3
    return Job(
        size=draw.choice([300, 600]),
        front=front,
        slots=draw.choice([1, 3, 8, 8, 20, 50, 50]),
        keys=NoKey() if front is by_wrapped else draw_keys(draw),
        buffer=draw.choice([None, None, None, 8, 60]) if takes_buffer else None,
        rate=draw.choice([None, None, 5, 50]),
        is_adaptive=is_adaptive,
        has_breaker=not is_adaptive or draw.random() < 0.7,
        has_retries=draw.random() < 0.9,
    )


@dataclass(frozen=True)
class Trouble:
    downtime: Outage | Flapping | None
    bad: BadItems | None = None
    dead_hosts: Set = frozenset()
    latency_spread: float = 0.5

    def service(self):
        def latency(item):
            return 0.2 * (1 + self.latency_spread * math.sin(item * item))

        faults = filter(None, [dead(self.dead_hosts), self.downtime, self.bad])
        return Service(*faults, latency=latency)

    def up_share(self, instant):
        """The chance that a call at about that time finds the service up."""
        if isinstance(self.downtime, Flapping):
            return self.downtime.up_for / self.downtime.period
        return not (self.downtime and self.downtime.hits(None, None, instant))

    def good_items(self, job):
        bad = self.bad.items if self.bad else ()
        reachable = (it for it in range(job.size) if job.keys.hosts_of(it) - self.dead_hosts)
        return {item for item in reachable if item not in bad}


def draw_trouble(draw, job):
    since, length = draw.uniform(0, 2), draw.choice([2, 20, 100, 300])
    # A 429 that names its wait is no outage, so its wait has to be true.
    form = draw.choice([*BRIEF_FORMS, *LONG_WAITS, REFUSED, Form(429, length)])
    outage = Outage(form, since, since + length)
    up_for = draw.choice([1, 3])
    flapping = Flapping(draw.choice([*BRIEF_FORMS, REFUSED]), up_for, up_for + draw.uniform(1, 12))

    # For a key, a denial is about its credentials, and a refused connection about its host.
    unkeyed_forms = [] if job.keys.hosts else [Form(401), REFUSED]
    form = draw.choice([*BRIEF_FORMS, Form(500), Form(400), *unkeyed_forms])
    length = draw.choice([3, 30] if form == Form(401) else [3, 30, 150])
    first = draw.randrange(job.size - length + 1)
    run = BadItems(form, range(first, first + length))
    scattered = BadItems(form, range(draw.randrange(20), job.size, draw.choice([20, 97])))

    hosts = job.keys.hosts
    dead_count = draw.choice([0, 1, len(hosts) // 3]) if len(hosts) > 1 else 0
    return Trouble(
        downtime=draw.choice([None, outage, outage, flapping]),
        bad=draw.choice([None, run, scattered]),
        dead_hosts=frozenset(draw.sample(hosts, dead_count)),
        latency_spread=draw.choice([0, 0.5]),
    )


class Excuses:
    """The cases in which no pool can tell a good item from a bad one. docs/outages.md has them."""

    def __init__(self, job, trouble, outcome):
        self.job, self.trouble, self.outcome = job, trouble, outcome
        self.good_items = trouble.good_items(job)
        self.live_share = 1 - len(trouble.dead_hosts) / (len(job.keys.hosts) or 1)
        self.successes = [call for call in outcome.calls if call.succeeded]
        self.calls_of = defaultdict(list)
        for call in outcome.calls:
            self.calls_of[call.item].append(call)

    def covers(self, item):
        if self.bad_run_fills_the_read_ahead() or self.probes_were_unlucky(item):
            return True
        calls = self.calls_of[item]
        if not self.job.has_retries:
            return len(calls) == 1
        if len(calls) < RETRY.attempts:
            return False
        last_tries = [it for it in calls if it.host not in self.trouble.dead_hosts] or calls
        return self.had_nothing_to_test_with(last_tries[-1]) or any(
            map(self.few_could_start, calls[-RETRY.attempts :])
        )

    def bad_run_fills_the_read_ahead(self):
        """The pool then sees nothing but errors, and gives up if it has cause to go on waiting."""
        bad = self.trouble.bad
        if not bad:
            return False
        run = len(bad.items) if bad.items.step == 1 else 1
        keys = self.job.keys
        fills_a_key = isinstance(keys, KeyByHost) and 0 < keys.width - keys.count < run
        keeps_its_order = self.job.slots == 1 and run > 1
        is_blind = fills_a_key or keeps_its_order or run >= self.job.read_ahead * self.live_share
        outlasts_probes = keeps_its_order and run > PROBES and bad.form != Form(400)
        return outlasts_probes or (is_blind and self.waits_through(bad.form))

    def waits_through(self, form):
        """Whether such errors speak of the service, or untried items outlast the probes."""
        job, downtime = self.job, self.trouble.downtime
        flaps = isinstance(downtime, Flapping) and downtime.form.says_unavailable
        if form.says_unavailable or form == Form(401):
            return True
        is_transient = form != Form(400)
        return is_transient and (flaps or not job.has_retries or PROBES < job.read_ahead < math.inf)

    def probes_were_unlucky(self, item):
        """For ten minutes, each probe met a bad item or a service that was down just then."""
        if self.outcome.raised:
            return self.pool_was_unlucky
        hosts = self.job.keys.hosts_of(item) - self.trouble.dead_hosts
        return isinstance(self.outcome.errors[item], BreakerOpenError) and (
            self.pool_was_unlucky or any(map(self.key_was_unlucky, hosts))
        )

    def key_was_unlucky(self, host):
        """A key that keeps its order has only its first item to probe with."""
        calls = [it for it in self.outcome.calls if it.host == host]
        is_stuck = self.job.keys.is_ordered and calls and calls[-1].item not in self.good_items
        return (is_stuck and self.trouble.downtime) or self.could_all_miss(calls)

    @cached_property
    def pool_was_unlucky(self):
        return self.could_all_miss(self.outcome.calls)

    def could_all_miss(self, calls):
        """Whether probes at random could fail for as long as these calls did, one time in 10^5."""
        stretches = itertools.groupby(calls, lambda call: call.succeeded)
        failures = (list(it) for succeeded, it in stretches if not succeeded)
        probes = max(failures, key=lambda it: it[-1].end - it[0].start, default=[])
        if not probes or probes[-1].end - probes[0].start < 0.9 * GIVE_UP:
            return False
        left = self.unfinished_at(probes[0].start)
        good_share = len(left & self.good_items) / len(left)
        opened = probes[0].start + 5  # the calls before that went in the input's order
        live = (it for it in probes if it.start > opened and it.host not in self.trouble.dead_hosts)
        return math.prod(1 - self.trouble.up_share(it.start) * good_share for it in live) > 1e-5

    def had_nothing_to_test_with(self, call):
        """Without untried items, only a breaker and an unavailable service make tasks wait."""
        if call.failure.says_unavailable and self.job.has_breaker:
            return False
        return self.job.read_ahead < math.inf or not self.untried_at(call.start)

    def few_could_start(self, call):
        """It takes three failing tasks to show an outage, or ten if no work waits behind them."""
        unfinished = self.unfinished_at(call.start)
        if len(unfinished) < FAILURES and not self.untried_at(call.start):
            return True
        if self.job.front is by_stream and self.job.is_adaptive and self.job.slots == 3:
            return True  # the window shrinks with the limit
        # An item that is bad or seems so is no evidence, and nor is an attempt on a dead host.
        keys = self.job.keys
        good = self.good_items.intersection(keys.startable(self.window_at(call.start)))
        if len(good) == 3 and any(self.failed_among_successes(it, call.start) for it in good):
            return True
        return len(good) * (self.live_share if isinstance(keys, AnyHost) else 1) <= 2

    def failed_among_successes(self, item, until):
        first = min((call.start for call in self.calls_of[item]), default=math.inf)
        return any(first < call.start < until for call in self.successes)

    def window_at(self, instant):
        """The unfinished items that had been read, in order."""
        calls_of, job = self.calls_of, self.job
        items = [it for it in range(job.size) if not calls_of[it] or calls_of[it][-1].end > instant]
        if job.front is by_stream:  # a finished item keeps its place until those before it finish
            return [it for it in items if it < items[0] + job.slots]
        return items[: min(job.window, job.size)]

    def was_unlucky(self, item):
        """It used up its attempts, while the service came and went and served others."""
        calls = self.calls_of[item]
        gaps_with_successes = sum(
            any(earlier.start < it.start < later.start for it in self.successes)
            for earlier, later in itertools.pairwise(calls)
        )
        return len(calls) >= RETRY.attempts and gaps_with_successes >= 2

    def unfinished_at(self, instant):
        """The items of live hosts that had not had their last call."""
        return {
            item
            for item in range(self.job.size)
            if self.job.keys.hosts_of(item) - self.trouble.dead_hosts
            and (not self.calls_of[item] or self.calls_of[item][-1].end > instant)
        }

    def untried_at(self, instant):
        unfinished = (self.calls_of[item] for item in self.unfinished_at(instant))
        return any(not calls or calls[0].start > instant for calls in unfinished)


@pytest.mark.grid
@pytest.mark.parametrize("seed", SEEDS)
async def test_any_job_ends_in_order_and_loses_no_good_item(seed):
    draw = random.Random(seed)
    job = draw_job(draw)
    trouble = draw_trouble(draw, job)
    random.seed(seed)  # for jitter
    await check(job, trouble)


PLAIN_JOB = Job(
    size=300,
    front=by_list,
    slots=50,
    keys=NoKey(),
    buffer=None,
    rate=None,
    is_adaptive=False,
    has_breaker=True,
    has_retries=True,
)


HARD_DRAWS = {
    "a wrapped function counts once for Adaptive": (
        replace(PLAIN_JOB, size=600, front=by_wrapped, slots=3, rate=50, is_adaptive=True),
        Trouble(Outage(Form(529), 0.89, 100.89), latency_spread=0),
    ),
    "Adaptive does not keep the breaker closed through an outage of many keys": (
        replace(PLAIN_JOB, front=by_add, slots=8, keys=KeyByHost(40, 1), is_adaptive=True),
        Trouble(Outage(Form(503, 1), 1.724, 21.724), BadItems(Form(529), range(15, 300, 97))),
    ),
    "bad items that hold every key make room for good ones": (
        replace(PLAIN_JOB, slots=20, keys=KeyByHost(9, per_key=1)),
        Trouble(Outage(Form(500), 0.673, 2.673), BadItems(Form(504), range(5, 300, 20))),
    ),
    "a window of dead hosts is no certain outage": (
        replace(PLAIN_JOB, size=600, front=by_generator, slots=8, keys=KeyByHost(40, 4), buffer=8),
        Trouble(
            Flapping(Form(529), 3, 7.6127),
            BadItems(Form(503), range(0, 600, 97)),
            dead_hosts={4, 8, 11, 14, 15, 20, 21, 24, 25, 28, 29, 30, 32},
        ),
    ),
    "a stream's whole window is dead hosts": (
        replace(PLAIN_JOB, front=by_stream, slots=3, keys=KeyByHost(40, per_key=1)),
        Trouble(
            Outage(Form(502), 1.8, 301.8),
            dead_hosts={5, 8, 13, 14, 16, 30, *range(32, 38), 39},
            latency_spread=0,
        ),
    ),
    "a task that has only met dead hosts can witness an outage": (
        replace(PLAIN_JOB, front=by_each, slots=8, keys=AnyHost(9, 20), buffer=8, is_adaptive=True),
        Trouble(
            Outage(Form(502), 1.39, 301.39), BadItems(Form(400), range(14, 300, 20)), {1, 5, 7}
        ),
    ),
}


@pytest.mark.parametrize("name", HARD_DRAWS)
async def test_no_good_item_is_lost(name):
    job, trouble = HARD_DRAWS[name]
    for jitter_seed in [0, 1, 2, 2189]:  # with the last, bad items come to hold all nine keys
        random.seed(jitter_seed)
        outcome = await run_job(job.pool(), trouble.service(), job.size, job.front, **job.options())
        assert not outcome.failed & trouble.good_items(job)


async def test_a_job_that_has_to_give_up_loses_only_items_that_it_could_not_reach():
    random.seed(0)
    job = replace(PLAIN_JOB, front=by_wrapped, rate=50, has_retries=False)
    almost_to_the_end = BadItems(Form(503), range(147, 297))
    await check(job, Trouble(Outage(Form(502), 0.568, 2.568), almost_to_the_end, latency_spread=0))


async def check(job, trouble):
    print(job, trouble, sep="\n")
    outcome = await run_job(job.pool(), trouble.service(), job.size, job.front, **job.options())
    succeeded = [call.item for call in outcome.calls if call.succeeded]
    print(f"{len(outcome.calls)} calls in {outcome.seconds:g} s; raised {outcome.raised!r}")

    assert len(succeeded) == len(set(succeeded)), "an item was called after it had succeeded"
    if not outcome.raised:
        assert outcome.failed == set(range(job.size)) - set(succeeded)
    if not job.has_retries:
        assert set(outcome.calls_by_item.values()) == {1}
    if job.keys.is_ordered:
        for host in job.keys.hosts:
            calls = [call for call in outcome.calls if call.host == host]
            for earlier, later in itertools.pairwise(calls):
                assert earlier.item <= later.item and earlier.end <= later.start

    excuses = Excuses(job, trouble, outcome)
    lost = sorted(it for it in trouble.good_items(job) - set(succeeded) if not excuses.covers(it))
    if lost:
        first = lost[0]
        print(f"item {first} failed with {outcome.errors.get(first)!r} after these calls:")
        print(*excuses.calls_of[first], sep="\n")
    assert all(map(excuses.was_unlucky, lost)), lost
    # With bad items among them, a success no longer clears the tasks that a flap has failed.
    if not (isinstance(trouble.downtime, Flapping) and trouble.bad):
        assert len(lost) <= job.size // 100, lost
