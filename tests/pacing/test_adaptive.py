import asyncio
import math
import random
from collections import defaultdict
from dataclasses import replace

import pytest

from cuepool import Adaptive, Hooks, Overloaded, Pool, PoolDeadlockError, Rate

from ..loops import now
from .helpers import Log
from .simulation import (
    FAULTS,
    KINDS,
    NOISES,
    Quota,
    Scenario,
    Service,
    Trouble,
    compare,
    draw,
    draw_trouble,
    simulate,
    simulate_quota,
)


@pytest.mark.grid
@pytest.mark.parametrize("seed", range(len(NOISES)))
@pytest.mark.parametrize("changing", [False, True], ids=["steady", "changing"])
@pytest.mark.parametrize("kind", KINDS)
def test_it_reaches_most_of_what_a_service_allows_with_few_refusals(kind, changing, seed):
    outcome = simulate(draw(kind, seed, changing=changing))
    assert outcome.met, outcome


@pytest.mark.grid
@pytest.mark.parametrize(
    "scenario",
    [
        Scenario("cap", 1, 0.1, noise="exponential"),
        Scenario("cap", 200, 0.1, 4000),
        Scenario("cap", 100, 0.1, 4000, noise="mild", transit=0.04),
        Scenario("cap", 10, 1, retry_after=1),
        Scenario("cap", 20, 0.05, retry_after=1, keyed=True),
        Scenario("rate", 1, 0.01),
        Scenario("rate", 5000, 0.001),
        Scenario("rate", 15, 0.1, keyed=True),
        Scenario("rate", 10, 0.1, retry_after=1),
        Scenario("rate with burst", 20, 0.01, retry_after=1),
        Scenario("queue", 2, 0.1),
    ],
    ids=lambda it: f"{it.kind} {it.limit} {it.retry_after}",
)
def test_it_does_so_at_the_edges_too(scenario):
    outcome = simulate(scenario)
    assert outcome.met, outcome


@pytest.mark.grid
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("fault", FAULTS)
def test_failures_that_load_does_not_cause_leave_it_close_to_a_fixed_pool(fault, seed):
    comparison = compare(draw_trouble(fault, seed))
    assert comparison.met, comparison


@pytest.mark.grid
@pytest.mark.parametrize(
    "trouble",
    [
        Trouble("items that time out", 0.2, most=100, calls=2000, latency=0.2),
        Trouble("random refusals with Retry-After", 0.01, most=50, calls=5000),
        Trouble("items that are refused", 0.01, most=50, calls=3000, refusal_time=1),
        Trouble("items that are refused", 0.1, most=50, calls=50),
    ],
    ids=lambda it: f"{it.fault} {it.calls}",
)
def test_so_do_these_in_particular(trouble):
    comparison = compare(trouble)
    assert comparison.met, comparison


# A seed here decides only which calls fail and how long each takes.
BAD_LUCK = {
    "retries that hang are not a queue": Trouble(
        "items that time out", 0.03, most=50, latency=0.729, seed=127
    ),
    "retries that hang do not fill the window": Trouble(
        "items that time out", 0.2, most=50, latency=0.0726, noise="exponential", seed=116
    ),
    "a cut that helps by chance is undone": Trouble(
        "items that time out", 0.2, most=20, latency=0.186, noise="mild", seed=123
    ),
    "a drain does not deepen a cut": Trouble(
        "random timeouts", 0.1, most=5, latency=0.854, noise="exponential", seed=437
    ),
    "a few episodes show that a cut is no cure": Trouble(
        "random refusals", 0.03, most=50, latency=0.478, seed=170
    ),
    "cuts go on until they settle the doubt": Trouble(
        "random refusals", 0.03, most=50, latency=0.348, refusal_time=0.1, seed=11
    ),
    "a long brownout does not use up retries": Trouble(
        "brownout",
        0.5,
        most=5,
        latency=0.0857,
        noise="exponential",
        refusal_time=0.1,
        span=(12.525, 72.525),
        seed=192,
    ),
    "a short brownout early in a job is soon forgotten": Trouble(
        "brownout", 0.3, most=50, latency=0.174, noise="exponential", span=(2.447, 7.447), seed=106
    ),
    "bad items among the first calls are not a limit": Trouble(
        "items that are refused", 0.2, most=100, latency=0.747, refusal_time=0.1, seed=262
    ),
    "the retries of bad items do not show the rate": Trouble(
        "items that are refused", 0.2, most=100, latency=0.855, seed=1723
    ),
    "the retries of a bad run do not fill the window": Trouble(
        "items in a row that are refused",
        0.009,
        most=50,
        latency=0.519,
        noise="exponential",
        refusal_time=1,
        seed=1374,
    ),
    "the retries of a bad run do not keep an outage going": Trouble(
        "items in a row that are refused", 0.0075, most=100, latency=0.407, seed=56
    ),
    "one refusal is not a rate": Trouble(
        "random refusals with Retry-After",
        0.01,
        most=100,
        latency=0.189,
        refusal_time=0.1,
        seed=172,
    ),
    "a call after a hold does not settle the doubt": Trouble(
        "random refusals with Retry-After", 0.01, most=100, latency=0.259, refusal_time=0.1, seed=47
    ),
    "calls in flight may yet fail": Trouble(
        "random refusals with Retry-After", 0.2, most=100, latency=0.153, seed=585
    ),
    "a first estimate may be low": Trouble(
        "random refusals with Retry-After",
        0.2,
        most=50,
        latency=0.0583,
        noise="exponential",
        seed=750,
    ),
    "holds slow the latency search": Trouble(
        "random refusals with Retry-After",
        0.1,
        most=50,
        latency=0.383,
        noise="exponential",
        refusal_time=0.1,
        seed=1415,
    ),
}


@pytest.mark.grid
@pytest.mark.parametrize("name", BAD_LUCK)
def test_bad_luck_is_not_taken_for_a_limit(name):
    comparison = compare(BAD_LUCK[name])
    assert comparison.met, comparison


@pytest.mark.loops("asyncio")
async def test_a_service_that_queues_gets_the_calls_that_it_can_serve_during_a_hold():
    async def seconds_with(concurrency):
        service, rng, began = Service(Scenario("queue", 40, 0.4)), random.Random(0), now()

        async def call(item):
            if rng.random() < 0.1:
                raise Overloaded(1)
            await service.call(item)

        await Pool(concurrency, retry=8).map(call, range(2000))
        return now() - began

    assert await seconds_with(Adaptive(200)) <= 1.5 * await seconds_with(200) + 10


@pytest.mark.grid
def test_brownouts_cost_it_no_more_tasks_than_a_fixed_pool():
    brownouts = [Trouble("brownout", 0.5, 100, 3000, span=(1, 21), seed=it) for it in range(6)]
    runs = [compare(it) for it in brownouts]
    assert sum(it.adaptive.lost for it in runs) <= sum(it.fixed.lost for it in runs)


@pytest.mark.loops("asyncio")
async def test_in_a_brownout_a_task_rests_up_to_a_second_for_each_attempt_that_it_has_made():
    rng, attempts = random.Random(0), defaultdict(list)

    async def call(item):
        attempts[item].append(now())
        if rng.random() < 0.5:
            raise Overloaded
        await asyncio.sleep(0.1)

    await Pool(Adaptive(20), retry=8).map_settled(call, range(2000))
    for made in range(3, 7):
        rests = [it[made] - it[made - 1] for it in attempts.values() if len(it) > made]
        assert max(rests) == pytest.approx(made, abs=1)


@pytest.mark.parametrize("seed", [123, 300])  # these draw very short times for the first calls
def test_a_few_quick_calls_at_the_start_do_not_make_the_rest_look_queued(seed):
    healthy = Trouble("random refusals", 0, 100, 1500, 0.8, "exponential", seed=seed)
    comparison = compare(healthy)
    assert comparison.met, comparison


@pytest.mark.grid
@pytest.mark.parametrize(
    ("latency", "transit", "seed"),
    [
        pytest.param(0.003, 1, 30, id="a short way"),
        pytest.param(0.003, 3, 22, id="a longer way"),
        pytest.param(0.001, 6, 44, id="a long way to a quick service"),
    ],
)
def test_calls_that_bunch_up_on_their_way_to_a_rate_do_not_hide_it(latency, transit, seed):
    way = {"noise": "lognormal", "transit": transit, "refusal_time": 1, "seed": seed}
    outcome = simulate(Scenario("rate with burst", 1000, latency, **way))
    assert (outcome.share > 0.85, outcome.refused < 0.2, outcome.lost) == (True, True, 0), outcome


@pytest.mark.grid
@pytest.mark.parametrize("limit", [tenths / 10 for tenths in range(505, 525, 4)])
def test_a_retry_that_rests_for_as_long_as_a_cut_lasts_is_not_refused_every_time(limit):
    assert simulate(Scenario("rate", limit, 0.1, retry_after=1, keyed=True)).lost == 0


@pytest.mark.grid
@pytest.mark.parametrize(
    "scenario",
    [
        Scenario("cap", 21, 0.397, 6000, errors=0.05, refusal_time=0.1, backoff=True, seed=25),
        Scenario("cap", 192, 0.775, 15360, noise="lognormal", seed=108),
    ],
    ids=["a small cap, with other errors", "a large cap, with uneven calls"],
)
def test_a_cap_that_falls_between_holds_is_not_taken_for_chance(scenario):
    outcome = simulate(replace(scenario, changing=True, retry_after=1))
    assert outcome.share > 0.8
    assert outcome.refused < 0.05


@pytest.mark.grid
def test_a_rate_that_looks_like_a_cap_is_followed_back_up():
    outcome = simulate(Scenario("rate", 423.6, 0.0872, 6000, changing=True, backoff=True))
    assert outcome.met, outcome


@pytest.mark.grid
def test_a_rate_that_falls_between_holds_is_not_taken_for_chance():
    scenario = Scenario("rate", 50.2, 0.42, 6000, changing=True, refusal_time=0.1, retry_after=1)
    assert simulate(scenario).share > 0.7


@pytest.mark.loops("asyncio")
async def test_a_limit_does_not_stay_hidden_behind_a_brownout_that_has_ended():
    service, rng, refused_by = Service(Scenario("rate with burst", 120, 0.1)), random.Random(1), {}

    async def call(item):
        refused_by[item] = service.refused
        if now() < 3 and rng.random() < 0.4:
            raise Overloaded
        await service.call(item)

    await Pool(Adaptive(20), retry=30).map(call, range(6000))
    assert service.refused - refused_by[3000] < 0.05 * 3000


@pytest.mark.loops("asyncio")
async def test_it_still_finds_a_cap_when_one_item_in_a_hundred_is_always_refused():
    service = Service(Scenario("cap", 20, 0.1, noise="mild"))

    async def call(item):
        if item % 100 == 50:
            raise Overloaded
        await service.call(item)

    await Pool(Adaptive(200), retry=8).map_settled(call, range(3000))
    assert service.accepted == 2970
    assert service.refused < 0.1 * 3000
    assert now() < 2 * 3000 * 0.1 / 20


@pytest.mark.loops("asyncio")
async def test_a_refusal_from_before_an_idle_spell_can_come_after_it(caplog):
    async def call(item):
        await asyncio.sleep(30 if item == "slow" else 0.1)
        if item in (20, "slow"):
            raise Overloaded

    pool = Pool(Adaptive(10), retry=12)
    await pool.map_settled(call, range(400))
    slow = pool.add(call, "slow", retry=0)
    await asyncio.sleep(20)
    await pool.run(call, 0)
    with pytest.raises(Overloaded):
        await slow
    assert not caplog.records


@pytest.mark.grid
@pytest.mark.loops("asyncio")
@pytest.mark.parametrize("adds", [False, True], ids=["map", "add"])
@pytest.mark.parametrize("length", [8, 15, 25])
async def test_a_run_of_items_that_are_always_refused_is_not_an_outage(adds, length):
    async def call(item):
        if 500 <= item < 500 + length:
            raise Overloaded
        await asyncio.sleep(0.1)

    pool = Pool(Adaptive(50), retry=8)
    if adds:
        await asyncio.gather(*(pool.add(call, it) for it in range(1000)), return_exceptions=True)
    else:
        await pool.map_settled(call, range(1000))
    assert pool.stats().failed == length
    assert now() < 25  # a fixed pool takes 14 s for the longest


@pytest.mark.loops("asyncio")
@pytest.mark.parametrize(("length", "lost"), [(55, 0), (math.inf, 20)])
async def test_the_last_tasks_wait_out_a_quotas_minute_and_no_longer(length, lost):
    async def call(item):
        if item >= 180 and now() < length:
            raise Overloaded
        await asyncio.sleep(0.1)

    pool = Pool(Adaptive(50), retry=8)
    await pool.map_settled(call, range(200))
    assert pool.stats().failed == lost
    assert now() < 120


@pytest.mark.grid
@pytest.mark.parametrize("noise", ["none", "mild", "exponential"])
def test_a_cap_whose_refusals_are_as_slow_as_calls_is_not_tested_too_often(noise):
    outcome = simulate(Scenario("cap", 100, 0.1, 6000, refusal_time=1, noise=noise))
    assert outcome.share > 0.85
    assert outcome.refused < 0.15


@pytest.mark.grid
def test_a_small_quota_costs_few_refusals():
    outcome = simulate_quota(Quota(60, most=50, minutes=100, phase=19))
    assert outcome.met, outcome


@pytest.mark.grid
@pytest.mark.parametrize("retry_after", [False, True])
def test_it_finds_a_quota_that_resets_each_minute(retry_after):
    outcome = simulate_quota(Quota(600, phase=31, retry_after=retry_after))
    assert outcome.met, outcome


@pytest.mark.loops("asyncio")
async def test_outages_that_come_by_the_clock_are_not_taken_for_a_quota():
    async def call(item):
        if now() % 20 > 10:
            raise Overloaded
        await asyncio.sleep(0.5)

    await Pool(Adaptive(10), retry=20).map(call, range(3000))
    assert now() < 1.5 * 2 * 3000 * 0.5 / 10


async def test_a_run_of_refusals_and_one_more_are_not_taken_for_a_slow_rate():
    script = iter([False, *[True] * 30, False, True, *[False] * 49])

    async def call(item):
        refused = next(script)
        await asyncio.sleep(0.1)
        if refused:
            raise Overloaded

    await Pool(Adaptive(2), retry=50).map(call, range(51))
    assert now() < 1.5 * 20 + 10  # a fixed pool takes 20 s


async def test_dead_keys_do_not_hold_up_a_healthy_one_behind_them():
    log = Log(0.1, errors={item: [Overloaded()] * 4 for item in range(10)})
    await Pool(Adaptive(50), retry=3).map_settled(log, range(11), key=int)
    assert dict(log.starts)[10] < 5
    assert now() < 15


@pytest.mark.loops("asyncio")
@pytest.mark.parametrize(("length", "most_lost"), [(5, 0), (60, 0), (600, 10)])
async def test_an_outage_gets_few_probes_and_one_soon_after_it_ends(length, most_lost):
    refused, accepted = [], []

    async def call(item):
        if 10 < now() < 10 + length:
            refused.append(now())
            raise Overloaded
        accepted.append(now())
        await asyncio.sleep(0.5)

    pool = Pool(Adaptive(50), retry=8)
    await pool.map_settled(call, range(2000))
    assert len(refused) <= 100
    assert min(at for at in accepted if at > refused[-1]) < 10 + length + 1 + length / 10
    # A task that was a probe rests for as long as the outage had lasted, up to a minute.
    assert now() < 1.1 * length + min(length, 60) + 2000 * 0.5 / 50 + 5
    assert pool.stats().failed <= most_lost


def watched(adaptive, **options):
    """A pool, and its concurrency at every start."""
    limits = []
    hooks = Hooks(on_start=lambda event: limits.append(pool.stats().concurrency))
    pool = Pool(adaptive, hooks=hooks, **options)
    return pool, limits


async def test_it_rises_to_max_and_no_further(front):
    pool, limits = watched(Adaptive(40))
    await front(pool, Log(1), range(400))
    assert (limits[0], max(limits), limits[-1]) == (4, 40, 40)
    assert now() < 14


async def test_stats_shows_the_cap_that_it_found(front):
    pool, limits = watched(Adaptive(100), retry=8)
    await front(pool, Service(Scenario("cap", 7, 1)).call, range(400))
    assert set(limits[200:]) == {7, 8}


async def test_at_min_it_spaces_starts_out_rather_than_go_lower():
    pool, limits = watched(Adaptive(100, min=5), retry=8)
    service = Service(Scenario("cap", 2, 1))
    await pool.map(service.call, range(1000))
    assert min(limits) == 5
    assert service.refused < 60


@pytest.mark.parametrize("key", [None, str])
async def test_retry_after_is_obeyed(key):
    log = Log(errors={0: [Overloaded(30)]})
    await Pool(Adaptive(1), retry=1).map(log, [0, 0], key=key)
    assert log.times == pytest.approx([0, 30, 30])


async def test_a_rate_still_applies():
    log = Log(0.1)
    await Pool(Adaptive(50), rate=Rate(2)).map(log, range(50))
    assert log.times == [item / 2 for item in range(50)]


@pytest.mark.loops("asyncio")
async def test_timeouts_bring_it_down():
    running = timeouts = 0

    async def hangs_when_crowded(item):
        nonlocal running, timeouts
        running += 1
        timeouts += running > 20
        try:
            await asyncio.sleep(100 if running > 20 else 1)
        finally:
            running -= 1

    pool, limits = watched(Adaptive(500), timeout=2, retry=20)
    await pool.map(hangs_when_crowded, range(3000))
    assert max(limits[1500:]) < 60
    assert timeouts < 600


@pytest.mark.grid
@pytest.mark.loops("asyncio")
@pytest.mark.parametrize(("cap", "timeout"), [(5, 2), (5, 10), (20, 2), (100, 2)])
async def test_a_service_that_ignores_what_it_cannot_take_costs_no_task(cap, timeout):
    serving = ignored = 0

    async def call(item):
        nonlocal serving, ignored
        if serving == cap:
            ignored += 1
            await asyncio.sleep(math.inf)
        serving += 1
        await asyncio.sleep(1)
        serving -= 1

    await Pool(Adaptive(500), timeout=timeout, retry=8).map(call, range(3000))
    assert ignored < 3000 / 2
    assert now() < 3000 / cap / 0.75


@pytest.mark.loops("asyncio")
async def test_it_comes_down_to_min_if_every_call_times_out():
    pool = Pool(Adaptive(500, min=2), timeout=1)
    await pool.map_settled(Log(5), range(100))
    assert pool.stats().concurrency == 2


@pytest.mark.grid
@pytest.mark.loops("asyncio")
@pytest.mark.parametrize("trouble", ["errors", "stray timeouts", "slower calls", "two speeds"])
async def test_trouble_that_load_does_not_cause_does_not_collapse_it(trouble):
    rng = random.Random(1)

    async def call(item):
        if trouble == "errors" and rng.random() < 0.3:
            raise OSError
        slow = {
            "stray timeouts": rng.random() < 0.15,
            "slower calls": item > 1000,
            "two speeds": rng.random() < 0.5,
        }.get(trouble)
        await asyncio.sleep((99 if trouble == "stray timeouts" else 5) if slow else 1)

    pool, limits = watched(Adaptive(50), timeout=10)
    await pool.map_settled(call, range(4000))
    assert sum(limits[1000:]) / 3000 > 42


@pytest.mark.grid
@pytest.mark.loops("asyncio")
@pytest.mark.parametrize("share", [0.01, 0.05, 0.1, 0.2])
async def test_refusals_that_come_at_any_pace_do_not_collapse_it(share):
    rng = random.Random(1)

    async def call(item):
        if rng.random() < share:
            raise Overloaded
        await asyncio.sleep(1)

    await Pool(Adaptive(20), retry=10).map(call, range(4000))
    assert now() < 4000 / 20 * 2


@pytest.mark.grid
@pytest.mark.loops("asyncio")
@pytest.mark.parametrize("seed", range(30))
async def test_whatever_the_service_does_every_task_ends_and_the_limit_stays_in_bounds(seed):
    rng = random.Random(seed)
    least = rng.choice([1, 1, 3])
    most = least + rng.choice([0, 1, 10, 300])
    moods = [[rng.random() ** 3 for _ in range(4)] for _ in range(5)]

    async def call(item):
        if duration := rng.choice([0, 0, 0.001, 1, 1, 9]):
            await asyncio.sleep(duration)
        errors = [None, OSError(), Overloaded(), Overloaded(rng.choice([0, 2]))]
        if error := rng.choices(errors, moods[item // 100])[0]:
            raise error

    pool, limits = watched(Adaptive(most, min=least), timeout=5, retry=1)
    await pool.map_settled(call, range(500), key=lambda item: item % 50 if seed % 2 else None)
    assert pool.stats().completed == 500
    assert least <= min(limits) <= max(limits) <= most


@pytest.mark.loops("asyncio")
async def test_one_key_that_is_always_refused_does_not_slow_the_others():
    done = []

    async def fetch(item):
        if item % 10 == 0:
            raise Overloaded
        await asyncio.sleep(1)
        done.append(now())

    await Pool(Adaptive(50)).map_settled(fetch, range(3000), key=lambda n: n if n % 10 else "bad")
    assert done[-1] < 2700 / 50 / 0.8


async def test_a_refusal_just_after_a_long_outage_does_not_take_the_outage_for_the_rate():
    async def call(item):
        starts[item] = now()
        await asyncio.sleep(0.1)
        if 20 <= item < 100 or item == 101:
            raise Overloaded

    starts = {}
    await Pool(Adaptive(2)).map_settled(call, range(152))
    rest = sum(start >= starts[101] for start in starts.values())
    assert rest > 30 and now() - starts[101] == pytest.approx(rest * 0.1 / 2, abs=0.06)


@pytest.mark.loops("asyncio")
async def test_a_few_calls_that_never_end_do_not_stop_it_from_rising():
    pool, limits = watched(Adaptive(30))
    stuck = [pool.add(asyncio.sleep, 9999) for _ in range(3)]
    await pool.map(Log(1), range(1000))
    assert limits[-1] == 30
    for handle in stuck:
        handle.cancel()
    await pool.drain()


async def test_a_limit_that_is_not_used_does_not_grow():
    pool = Pool(Adaptive(500))
    for item in range(100):
        await pool.run(Log(1), item)
    assert pool.stats().concurrency == 4


async def test_nested_tasks_get_more_slots_while_max_allows():
    async def nest(depth):
        return 0 if depth == 0 else 1 + await pool.run(nest, depth - 1)

    pool = Pool(Adaptive(10))
    assert await pool.run(nest, 9) == 9
    with pytest.raises(PoolDeadlockError):
        await pool.run(nest, 10)


async def test_resize_switches_between_a_fixed_limit_and_an_adaptive_one():
    pool, limits = watched(2)
    loop = asyncio.get_running_loop()
    loop.call_at(2.5, lambda: pool.resize(concurrency=Adaptive(20)))
    loop.call_at(10.5, lambda: pool.resize(concurrency=3))
    await pool.map(Log(1), range(200))
    assert (limits[0], max(limits), limits[-1]) == (2, 20, 3)


async def test_calls_that_take_no_time_run_to_the_end(front):
    assert sorted(await front(Pool(Adaptive(20)), abs, range(500))) == list(range(500))
    assert now() < 0.01


@pytest.mark.grid
@pytest.mark.parametrize("limit", [20, 200])
@pytest.mark.parametrize("seed", [1, 2])
def test_a_quick_servers_burst_costs_few_refusals(limit, seed):
    scenario = Scenario(
        "rate with burst", limit, 0.0003, noise="mild", refusal_time=1, transit=0.3, seed=seed
    )
    assert simulate(scenario).met


@pytest.mark.grid
async def test_refusals_at_any_load_hold_a_quick_service_for_only_twenty_latencies():
    async def call(item):
        holds.append(pool.stats(keys=False).held_for)
        await asyncio.sleep(0.001)
        holds.append(pool.stats(keys=False).held_for)
        if rng.random() < 0.4:
            raise Overloaded

    pool, rng, holds = Pool(Adaptive(50), retry=30), random.Random(1), []
    await pool.map(call, range(3000))
    assert max(holds) == pytest.approx(0.02, rel=0.1)
