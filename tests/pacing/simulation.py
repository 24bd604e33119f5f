"""Services with a hidden limit or a fault, on virtual time, and seeded grids of jobs for them."""

import asyncio
import math
import random
from collections import Counter, deque
from dataclasses import dataclass

from cuepool import Adaptive, Overloaded, Pool, Retry

from .. import loops

KINDS = ["cap", "rate", "rate with burst", "queue"]
# Each has a mean of 1.
NOISES = {
    "none": lambda rng: 1.0,
    "mild": lambda rng: rng.uniform(0.5, 1.5),
    "exponential": lambda rng: rng.expovariate(1),
    "lognormal": lambda rng: rng.lognormvariate(-0.5, 1),
    "pareto": lambda rng: rng.paretovariate(2) / 2,
}
RETRIES = 8


@dataclass(frozen=True)
class Scenario:
    kind: str
    limit: float  # calls at once, or calls a second
    latency: float
    calls: int = 3000
    changing: bool = False  # for the middle third of the job's ideal time, a third of the limit
    noise: str = "none"
    errors: float = 0.0
    refusal_time: float = 0.0  # as a share of the latency
    transit: float = 0.0  # the most that each way takes, likewise
    retry_after: float | None = None
    keyed: bool = False
    backoff: bool = False
    seed: int = 0

    @property
    def throughput(self):
        return self.limit if self.kind.startswith("rate") else self.limit / self.latency


@dataclass
class Outcome:
    share: float  # of what the service allowed, until 98% of the tasks had got through
    refused: float  # share of all calls
    slowdown: float  # mean latency over the unloaded one
    lost: int  # tasks that ran out of retries

    @property
    def met(self):
        return self.share >= 0.85 and self.refused <= 0.05 and self.slowdown <= 2 and not self.lost


class Service:
    def __init__(self, scenario):
        self.scenario = scenario
        self.random = random.Random(scenario.seed)
        self.clock = asyncio.get_running_loop().time
        self.phase = scenario.calls / scenario.throughput * 3 / 7
        self.accepted = self.refused = self.busy = 0
        self.worked = self.waited = self.used = self.allowed = self.share = self.seen_at = 0.0
        self.excess, self.accepted_at = 0.0, -math.inf
        self.line, self.items = deque(), set()

    @property
    def limit(self):
        scenario = self.scenario
        if not (scenario.changing and self.phase <= self.clock() < 2 * self.phase):
            return scenario.limit
        return scenario.limit / 3 if "rate" in scenario.kind else math.ceil(scenario.limit / 3)

    def account(self):
        span, self.seen_at = self.clock() - self.seen_at, self.clock()
        self.allowed += span * self.limit
        self.used += span * min(self.busy, self.limit)

    def accepts(self):
        kind = self.scenario.kind
        if "rate" not in kind:
            return kind == "queue" or self.busy < self.limit
        # nginx's limit_req with nodelay
        excess = max(self.excess - (self.clock() - self.accepted_at) * self.limit + 1, 0)
        if excess > (10 if "burst" in kind else 0) + 1e-9:
            return False
        self.excess, self.accepted_at = excess, self.clock()
        return True

    async def call(self, item):
        await self.travel()
        try:
            return await self.serve(item)
        finally:
            await self.travel()

    async def travel(self):
        if transit := self.scenario.transit:
            await asyncio.sleep(transit * self.scenario.latency * self.random.random())

    async def serve(self, item):
        scenario = self.scenario
        self.account()
        if not self.accepts():
            self.refused += 1
            if scenario.refusal_time:
                await asyncio.sleep(scenario.refusal_time * scenario.latency)
            raise Overloaded(scenario.retry_after)
        self.accepted += 1
        self.items.add(item)
        # The last few calls cannot fill the service, however they are paced.
        if self.allowed and len(self.items) <= 0.98 * scenario.calls:
            self.share = (self.accepted if "rate" in scenario.kind else self.used) / self.allowed
        await self.take_server()
        work = scenario.latency * NOISES[scenario.noise](self.random)
        fails = self.random.random() < scenario.errors
        work *= 0.1 if fails else 1
        self.worked += work
        await asyncio.sleep(work)
        self.leave_server()
        if fails:
            raise ConnectionError
        return item

    async def take_server(self):
        if self.scenario.kind == "queue" and (self.line or self.busy >= self.limit):
            came = self.clock()
            self.line.append(turn := asyncio.get_running_loop().create_future())
            await turn
            self.waited += self.clock() - came
        else:
            self.busy += 1

    def leave_server(self):
        self.account()
        self.busy -= 1
        while self.line and self.busy < self.limit:
            self.busy += 1
            self.line.popleft().set_result(None)


async def play(scenario):
    service = Service(scenario)
    patient = Retry(retries=RETRIES, backoff="exponential", min_delay=scenario.latency)
    pool = Pool(Adaptive(500), retry=patient if scenario.backoff else RETRIES)
    key = (lambda item: item % 1000) if scenario.keyed else None
    records = await pool.map_settled(service.call, range(scenario.calls), key=key)
    return Outcome(
        share=service.share,
        refused=service.refused / (service.refused + service.accepted),
        slowdown=1 + service.waited / service.worked,
        lost=sum(record.status != "fulfilled" for record in records),
    )


def simulate(scenario):
    return loops.run(play(scenario))


def draw(kind, seed, *, changing=False, retry_after=None):
    """Limits of 2 to 200 at once or 5 to 500 a second, and latencies of 10 ms to 1 s."""
    rng = random.Random(f"{kind} {seed} {changing}")
    latency = 0.01 * 100 ** rng.random()
    limit = 5 * 100 ** rng.random() if "rate" in kind else round(2 * 100 ** rng.random())
    if "rate" in kind:
        latency = min(latency, 200 / limit)
    in_flight = limit * latency if "rate" in kind else limit
    # The limit cannot be found in less than a few round trips, so a job lasts at least 40.
    calls = max(3000, round(40 * in_flight)) * (2 if changing else 1)
    return Scenario(
        kind,
        limit,
        latency,
        calls,
        changing,
        noise=list(NOISES)[seed % len(NOISES)],
        errors=rng.choice([0, 0, 0.05]),
        refusal_time=rng.choice([0, 0, 0.1]),
        retry_after=retry_after,
        keyed=rng.random() < 0.3,
        backoff=rng.random() < 0.5,
        seed=seed,
    )


# Failures that have nothing to do with load

FAULTS = [
    "items that time out",
    "random timeouts",
    "items that are refused",
    "random refusals",
    "random refusals with Retry-After",
    "brownout",
    "items in a row that are refused",
]


@dataclass(frozen=True)
class Trouble:
    fault: str
    share: float  # of the items or calls that fail
    most: int
    calls: int = 2000
    latency: float = 0.1
    noise: str = "none"
    refusal_time: float = 0.0
    span: tuple[float, float] = (0, math.inf)  # when they fail
    seed: int = 0


@dataclass
class Run:
    seconds: float
    lost: int


async def endure(trouble, concurrency):
    rng, fault = random.Random(trouble.seed), trouble.fault
    bad_items = rng.sample(range(trouble.calls), round(trouble.share * trouble.calls))
    if "in a row" in fault:
        bad_items = range(bad_items[0], bad_items[0] + len(bad_items))
    bad_items = set(bad_items)

    async def call(item):
        fails = item in bad_items if fault.startswith("items") else rng.random() < trouble.share
        if not (fails and trouble.span[0] <= loops.now() < trouble.span[1]):
            await asyncio.sleep(trouble.latency * NOISES[trouble.noise](rng))
        elif "time" in fault:
            await asyncio.sleep(math.inf)
        else:
            await asyncio.sleep(trouble.refusal_time * trouble.latency)
            raise Overloaded(1 if "Retry-After" in fault else None)

    pool = Pool(concurrency, retry=RETRIES, timeout=25 * trouble.latency)
    await pool.map_settled(call, range(trouble.calls))
    return Run(loops.now(), pool.stats().failed)


@dataclass
class Comparison:
    fixed: Run
    adaptive: Run
    latency: float

    @property
    def met(self):
        fixed, adaptive = self.fixed, self.adaptive
        in_time = adaptive.seconds <= 1.5 * fixed.seconds + 10 + 5 * self.latency
        return in_time and is_within_chance(adaptive.lost, fixed.lost)


def is_within_chance(lost, expected):
    return lost <= expected + 3 * math.sqrt(2 * expected + 2)


def compare(trouble):
    """The same job on a fixed pool and on an adaptive one."""
    runs = (loops.run(endure(trouble, it)) for it in [trouble.most, Adaptive(trouble.most)])
    return Comparison(*runs, trouble.latency)


def draw_trouble(fault, seed):
    """1% to 20% fail, or 3 to 20 in a row, or 30% or 50% during a brownout of 5 to 60 s."""
    rng = random.Random(f"{fault} {seed}")
    most, latency, calls = rng.choice([5, 20, 50, 100]), 0.05 * 20 ** rng.random(), 2000
    share, span = rng.choice([0.01, 0.03, 0.1, 0.2]), (0, math.inf)
    if fault == "brownout":
        began = 0.6 * rng.random() * calls * latency / most
        share, span = rng.choice([0.3, 0.5]), (began, began + rng.choice([5, 20, 60]))
    if "in a row" in fault:
        share = rng.randint(3, 20) / calls
    noise, refusal_time = rng.choice(["none", "mild", "exponential"]), rng.choice([0, 0.1, 1])
    return Trouble(fault, share, most, calls, latency, noise, refusal_time, span, seed)


# Quotas


@dataclass(frozen=True)
class Quota:
    """So many calls in each minute of the clock."""

    limit: int
    most: int = 20
    latency: float = 0.2
    minutes: int = 10
    phase: float = 0.0  # how far into its minute the job begins
    retry_after: bool = False


async def spend(quota):
    used = Counter()

    async def call(item):
        minute, second = divmod(loops.now() + quota.phase, 60)
        used[minute] += 1
        if used[minute] > quota.limit:
            raise Overloaded(math.ceil(60 - second) if quota.retry_after else None)
        await asyncio.sleep(quota.latency)

    pool, calls = Pool(Adaptive(quota.most), retry=80), quota.limit * quota.minutes
    await pool.map_settled(call, range(calls))
    share = min((60 * quota.minutes - quota.phase) / loops.now(), 1)
    return Outcome(share, 1 - calls / used.total(), 1, pool.stats().failed)


def simulate_quota(quota):
    return loops.run(spend(quota))


def draw_quota(seed, *, retry_after=False):
    """60 to 600 calls a minute, in a job of 6,000 calls."""
    rng = random.Random(f"quota {seed}")
    limit, latency = round(60 * 10 ** rng.random()), 0.05 * 20 ** rng.random()
    most, phase = rng.choice([20, 50, 100]), 60 * rng.random()
    return Quota(limit, most, latency, round(6000 / limit), phase, retry_after)
