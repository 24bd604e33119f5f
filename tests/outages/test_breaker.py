"""The breaker's rules, at exact instants of virtual time."""

import asyncio
import itertools
import pickle
import random

import pytest

from cuepool import (
    Adaptive,
    Breaker,
    BreakerOpenError,
    FatalError,
    Journal,
    Overloaded,
    Pool,
    PoolValidationError,
    Rate,
    Retry,
    Timeline,
    stream,
)

from ..loops import now
from ..pool.support import by_each_settled, by_map_settled, ending_of, nap, same, started

PATIENT = Retry(attempts=6, backoff="exponential", min_delay=0.5, max_delay=60)


class Denied(Exception):
    pass


class Service:
    """It is down from `since` to `until`, and notes when each call starts."""

    def __init__(self, since=0, until=float("inf"), *, latency=0.25, error=ConnectionError):
        self.since, self.until, self.latency, self.error = since, until, latency, error
        self.calls = []

    async def __call__(self, item=None):
        self.calls.append((now(), item))
        is_down = self.since <= now() < self.until
        await nap(self.latency)
        if is_down:
            raise self.error
        return item

    def between(self, start, end):
        return [instant for instant, _ in self.calls if start <= instant < end]


async def throw(error, seconds=0):
    await nap(seconds)
    if error is not None:
        raise error


async def run_in_turn(pool, *errors, **options):
    for error in errors:
        await ending_of(pool.run(throw, error, **options))
    return pool.stats().breaker


async def by_add(pool, fn, items, key=None):
    return await asyncio.gather(*(pool.add(fn, item, key=key and key(item)) for item in items))


async def by_each(pool, fn, items, key=None):
    return sorted([record.value async for record in pool.each(fn, items, key=key)])


async def by_generator(pool, fn, items, key=None):
    return await pool.map(fn, iter(items), key=key)


async def by_stream(pool, fn, items, key=None):
    return await stream(items).map_async(fn, pool=pool, key=key).to_list()


# Opening


async def test_it_opens_when_so_many_tasks_in_a_row_have_failed():
    pool = Pool(1, breaker=Breaker(3))
    assert await run_in_turn(pool, OSError, OSError, None, OSError, OSError) == "closed"
    assert await run_in_turn(pool, OSError) == "open"


async def test_an_error_that_is_no_outage_ends_a_run():
    pool = Pool(1, breaker=Breaker(2, when=OSError))
    assert await run_in_turn(pool, OSError, KeyError, OSError) == "closed"


@pytest.mark.parametrize("retry_if", [OSError, lambda error: nap(isinstance(error, OSError) + 0)])
async def test_by_default_it_counts_what_retry_if_does_not_turn_down(retry_if):
    pool = Pool(1, breaker=Breaker(2), retry=Retry(retries=1, retry_if=retry_if))
    assert await run_in_turn(pool, KeyError, KeyError, OSError) == "closed"
    assert await run_in_turn(pool, OSError) == "open"


@pytest.mark.parametrize(
    "error",
    [asyncio.CancelledError, FatalError, PoolValidationError, Overloaded(0), Overloaded(1e6)],
)
async def test_some_endings_count_for_nothing(error):
    pool = Pool(1, breaker=Breaker(2))
    assert await run_in_turn(pool, OSError, error, error, error) == "closed"
    assert await run_in_turn(pool, OSError) == "open"


@pytest.mark.parametrize(("waited", "state"), [(0.4, "open"), (0.6, "closed")])
async def test_an_attempt_counts_if_it_hung_for_half_of_its_deadline(waited, state):
    pool = Pool(1, breaker=Breaker(1), deadline=1)
    pool.add(nap, waited)
    await ending_of(pool.run(nap, 5))
    assert pool.stats().breaker == state


async def test_timeouts_count():
    pool = Pool(2, timeout=1, breaker=Breaker(2))
    await pool.map_settled(nap, [9, 9])
    assert pool.stats().breaker == "open"


async def test_retries_are_no_evidence():
    assert await run_in_turn(Pool(1, retry=20, breaker=Breaker(2)), OSError) == "closed"


@pytest.mark.parametrize(("slow", "state"), [(None, "closed"), (OSError, "open")])
async def test_quick_failures_that_overtake_slow_tasks_are_no_run_until_those_fail(slow, state):
    pool = Pool(9, breaker=Breaker(3))
    calls = [(OSError, 1), (slow, 5)] * 4
    caller = await started(pool.map_settled(lambda call: throw(*call), calls))
    await nap(2)
    assert pool.stats().breaker == "closed"
    await caller
    assert pool.stats().breaker == state


@pytest.mark.parametrize(
    ("scope", "of_key", "of_pool"),
    [("both", "open", "open"), ("key", "open", "closed"), ("pool", None, "open")],
)
async def test_a_key_counts_its_own_tasks_and_the_pool_those_of_different_keys(
    scope, of_key, of_pool
):
    pool = Pool(9, breaker=Breaker(3, scope=scope))
    assert await run_in_turn(pool, OSError, OSError, OSError, key="a") == "closed"
    assert {it.key: it.breaker for it in pool.stats().keys}.get("a") == of_key
    await run_in_turn(pool, OSError, key="b")
    assert await run_in_turn(pool, OSError, key="c") == of_pool


async def test_a_dead_key_holds_up_no_other():
    dead, pool = Service(), Pool(2, breaker=Breaker(2, give_up=5))
    handles = [pool.add(dead, key="dead") for _ in range(99)]
    await nap(1)
    await pool.map(nap, [1] * 2, key=lambda item: "alive")
    assert now() == 3
    errors = await asyncio.gather(*handles, return_exceptions=True)
    assert (type(errors[-1]), errors[-1].key, now()) == (BreakerOpenError, "dead", 5.55)


# Holding and probing


@pytest.mark.parametrize("run", [by_add, Pool.map, by_generator, by_each, by_stream])
@pytest.mark.parametrize("key", [None, lambda item: item % 200])
@pytest.mark.parametrize("outage", [3, 60, 500])
async def test_an_outage_fails_no_task(run, key, outage, caplog):
    service = Service(1, 1 + outage)
    pool = Pool(20, retry=PATIENT, breaker=Breaker())
    assert await run(pool, service, range(400), key=key) == list(range(400))
    first, *_ = service.between(1 + outage, 9999)
    assert first - (1 + outage) <= 1 + outage / 10
    assert len(service.between(2, 1 + outage)) <= 100
    assert [message.split(" breaker ")[1].split()[1] for message in caplog.messages] == [
        "open:",
        "closed",
    ]


@pytest.mark.parametrize("concurrency", [1, 2, Adaptive(50)])
async def test_a_small_or_adaptive_pool_rides_out_an_outage_too(concurrency):
    pool = Pool(concurrency, retry=PATIENT, breaker=Breaker())
    assert await pool.map(Service(1, 300), iter(range(200))) == list(range(200))


async def test_a_key_with_many_slots_spreads_its_probes_over_its_tasks():
    pool = Pool(20, per_key_concurrency=20, retry=PATIENT, breaker=Breaker())
    assert await pool.map(Service(1, 300), range(200), key=type) == list(range(200))


async def test_probes_keep_to_the_rate_and_go_to_the_tasks_that_have_failed_least():
    service = Service(0, 200)
    await Pool(5, rate=Rate(1, per=3), retry=PATIENT, breaker=Breaker(2)).map(service, range(99))
    assert all(b - a >= 3 - 1e-6 for a, b in itertools.pairwise(service.between(0, 9999)))
    probed = [item for instant, item in service.calls if 9 < instant < 200]
    assert len(set(probed)) == len(probed) > 20


async def test_a_probe_that_hangs_delays_no_other():
    pool = Pool(2, breaker=Breaker(1))
    await run_in_turn(pool, OSError)
    hanging = pool.add(nap, 999)
    await nap(0.15)
    await pool.run(same, 0)
    assert (now(), pool.stats().breaker) == (0.3, "closed")
    hanging.cancel()


async def test_work_comes_back_without_a_stampede():
    service, pool = Service(0, 0.1), Pool(100, breaker=Breaker(1))
    await ending_of(pool.run(service))
    service.latency = 0.1
    await pool.map(service, range(200))
    rounds = [len(list(calls)) for _, calls in itertools.groupby(service.between(0.3, 99))]
    assert rounds[:6] == [1, 2, 4, 8, 16, 32]


async def test_news_from_before_it_opened_is_ignored():
    pool = Pool(3, breaker=Breaker(1))
    slow = pool.add(nap, 5)
    await run_in_turn(pool, OSError)
    assert (await slow, pool.stats().breaker) == (5, "open")


@pytest.mark.parametrize("by_item", [False, True])
@pytest.mark.parametrize("seed", range(3))
async def test_a_service_that_fails_one_call_in_five_is_hardly_slowed(by_item, seed):
    async def call(item):
        await nap(random.Random(item).uniform(0.05, 0.15))
        tries[item] = tries.get(item, 0) + 1
        if random.Random(f"{seed} {item} {by_item or tries[item]}").random() < 0.2:
            raise ConnectionError

    outcomes = []
    for breaker in (None, Breaker()):
        began, tries = now(), {}
        pool = Pool(20, retry=Retry(retries=2, min_delay=0.1), breaker=breaker)
        await pool.map_settled(call, range(600))
        outcomes.append((now() - began, pool.stats().failed))
    (plain, lost), (guarded, also_lost) = outcomes
    assert guarded <= 1.5 * plain and also_lost == lost


# Giving up


async def test_after_give_up_waiting_and_new_tasks_fail_but_for_a_probe(caplog):
    service = Service(0, 20, latency=0)
    pool = Pool(1, retry=Retry(retries=1, min_delay=99), breaker=Breaker(2, give_up=10))
    errors = await ending_of_all(pool.add(service) for _ in range(99))
    assert (now(), {type(error) for error in errors}) == (10, {BreakerOpenError})
    assert type(errors[-1].__cause__) is ConnectionError
    assert (type(await ending_of(pool.run(service))), now()) == (BreakerOpenError, 10)
    assert pool.stats().breaker == "given_up"
    await nap(10)
    assert (await pool.run(service, "probe"), pool.stats().breaker) == ("probe", "closed")
    assert len(caplog.messages) == 3


async def ending_of_all(handles):
    return await asyncio.gather(*handles, return_exceptions=True)


@pytest.mark.parametrize("run", [by_add, by_generator])
@pytest.mark.parametrize("key", [None, lambda item: "host"])
async def test_time_with_nothing_to_probe_with_does_not_count_towards_giving_up(run, key):
    pool, service = Pool(10, breaker=Breaker()), Service(until=60)
    await pool.map_settled(service, range(10), key=key)
    await nap(3600)
    stats = pool.stats()
    assert (stats.keys[0] if key else stats).breaker == "open"
    assert await run(pool, service, range(30), key) == list(range(30))


async def test_it_gives_up_while_every_slot_hangs():
    pool = Pool(1, breaker=Breaker(1, give_up=5))
    await run_in_turn(pool, OSError)
    hanging = pool.add(nap, 999)
    assert (type(await ending_of(pool.run(same, 0))), now()) == (BreakerOpenError, 5)
    hanging.cancel()


async def test_with_no_patience_it_fails_fast_and_with_none_it_never_gives_up():
    assert await run_in_turn(Pool(1, breaker=Breaker(1, give_up=0)), OSError) == "given_up"
    pool = Pool(1, breaker=Breaker(1, give_up=None))
    await run_in_turn(pool, OSError)
    await nap(10**6)
    assert pool.stats().breaker == "open"


async def by_handled_stream(pool, fn, items):
    return await stream(items).map_async(fn, pool=pool).errors(id).to_list()


@pytest.mark.parametrize("collect", [by_map_settled, by_each_settled, by_handled_stream])
async def test_a_dead_credential_stops_the_reading_within_ten_probes(collect):
    service, items = Service(error=Denied), iter(range(9999))
    error = await ending_of(collect(Pool(5, breaker=Breaker(stop_on=Denied)), service, items))
    assert (type(error), type(error.__cause__)) == (BreakerOpenError, Denied)
    assert len(service.calls) <= 25 and now() <= 10
    if collect is by_map_settled:
        assert [record.item for record in error.results] == list(range(next(items)))


async def test_a_map_gets_going_again_after_the_breaker_has_given_up():
    pool = Pool(5, breaker=Breaker(1, give_up=0))
    await run_in_turn(pool, OSError)
    assert type(await ending_of(pool.map_settled(same, iter(range(99))))) is BreakerOpenError
    await nap(1)
    assert await pool.map(nap, [1] * 9) == [1] * 9


async def test_denials_give_up_a_key_and_only_open_the_pool():
    pool = Pool(9, breaker=Breaker(2, stop_on=lambda error, ctx: ctx.key != "spared"))
    await run_in_turn(pool, Denied, Denied, key="a")
    assert await run_in_turn(pool, Denied, key="b") == "open"
    assert [(it.key, it.breaker) for it in pool.stats().keys] == [("a", "given_up")]


async def test_the_error_can_be_pickled():
    error = pickle.loads(pickle.dumps(BreakerOpenError("why", key="k")))
    assert (str(error), error.key) == ("why", "k")


async def test_keys_that_failed_once_and_never_came_back_do_not_pile_up():
    class Key:
        alive = 0

        def __init__(self):
            Key.alive += 1

        def __del__(self):
            Key.alive -= 1

    pool = Pool(9, breaker=Breaker(scope="key"))
    async for _ in pool.each(throw, [ConnectionError] * 6000, key=lambda item: Key(), settled=True):
        pass
    assert Key.alive < 2500


# Options and reports


@pytest.mark.parametrize(
    "options",
    [
        {"failures": 0},
        {"failures": 1.5},
        {"when": 3},
        {"when": nap},
        {"stop_on": lambda: 0},
        {"give_up": -1},
        {"scope": "host"},
    ],
)
def test_bad_options_are_refused_at_the_call(options):
    with pytest.raises(PoolValidationError, match=next(iter(options))):
        Breaker(**options)


def test_breaker_must_be_a_breaker():
    with pytest.raises(PoolValidationError, match=r"Breaker\(\)"):
        Pool(1, breaker=True)


async def test_the_http_preset_retries_only_what_may_pass_and_takes_overrides():
    down, wrong = Service(latency=0), Service(latency=0, error=KeyError)
    await ending_of(Pool.for_http(5).run(down))
    await ending_of(Pool.for_http(5).run(wrong))
    assert (len(down.calls), len(wrong.calls)) == (6, 1)
    await ending_of(Pool.for_http(5, retry=1).run(wrong))
    assert len(wrong.calls) == 3


@pytest.mark.parametrize("key", [None, type])
async def test_the_summary_and_the_bar_blame_the_outage_and_not_the_rate(key, capsys):
    timeline = Timeline()
    pool = Pool(
        20, per_key_concurrency=20, rate=Rate(50), retry=PATIENT, breaker=Breaker(), hooks=timeline
    )
    await pool.map(Service(1, 100), range(200), key=key, progress=True)
    assert "Held back by an outage 9" in timeline.summary()
    assert "rate=" not in timeline.summary()
    assert "outage" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("first", "again", "state"),
    [
        (ConnectionError, ConnectionError, "closed"),
        (ValueError, ConnectionError, "open"),
        (Overloaded, Overloaded, "closed"),
        (Denied, Denied, "closed"),
        (ValueError, Denied, "open"),
    ],
)
async def test_an_item_that_fails_as_it_did_in_the_journal_is_no_outage(
    first, again, state, tmp_path
):
    journal = Journal(tmp_path / "journal", name="job")
    await Pool(3).map_settled(Service(error=first), range(3), journal=journal)
    pool = Pool(3, breaker=Breaker(3, stop_on=Denied))
    await ending_of(pool.map_settled(Service(error=again), range(3), journal=journal))
    assert pool.stats().breaker == state
