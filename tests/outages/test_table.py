"""Whole jobs of 3,000 calls of 0.2 s, against each way in which a service is known to misbehave."""

import asyncio
import math
import random
import time
from collections import Counter
from statistics import mean

import pytest

from cuepool import (
    Adaptive,
    Breaker,
    BreakerOpenError,
    Journal,
    Overloaded,
    Pool,
    PoolError,
    Rate,
    Retry,
    blocking,
    http_overload,
    http_transient,
)

from ..loops import now
from .services import (
    HANG,
    LATENCY,
    REFUSED,
    RETRY,
    BadItems,
    Flapping,
    Form,
    Outage,
    Service,
    StatusError,
    by_each,
    by_generator,
    by_list,
    by_stream,
    by_wrapped,
    dead,
    run_job,
)

UNAVAILABLE = [Form(502), Form(503), Form(503, 1), Form(503, 5), Form(503, 30), REFUSED]
EVERY_FORM = [Form(500), *UNAVAILABLE, HANG]
ONE_IN_TWENTY = range(19, 3000, 20)
# Six attempts, and five delays that jitter can double
LONGEST_RETRIES = 6 * LATENCY + 2 * (0.5 + 1 + 2 + 4 + 8)


@pytest.fixture(autouse=True)
def same_jitter():
    random.seed(0)


def pool_for(form, concurrency=50, **options):
    return Pool.for_http(concurrency, timeout=10 if form == HANG else None, **options)


# Down for five minutes


def assert_rode_out(outcome, slots=50):
    assert outcome.failed == set()
    # Beside the probes, a round or two of calls start before the first failures are back.
    assert len(outcome.starts_between(1, 301)) <= 100 + 2 * slots


@pytest.mark.parametrize("front", [by_list, by_wrapped])
@pytest.mark.parametrize("form", EVERY_FORM, ids=repr)
async def test_an_outage_fails_no_task(form, front):
    assert_rode_out(await run_job(pool_for(form), Service(Outage(form)), front=front))


@pytest.mark.parametrize("front", [by_generator, by_each])
@pytest.mark.parametrize("form", [Form(500), Form(503, 1)], ids=repr)
async def test_an_outage_from_the_first_call_on_fails_no_task(form, front):
    assert_rode_out(await run_job(pool_for(form), Service(Outage(form, since=0)), front=front))


@pytest.mark.slow
@pytest.mark.parametrize("form", EVERY_FORM, ids=repr)
async def test_an_outage_fails_no_task_at_one_call_a_second(form):
    assert_rode_out(await run_job(pool_for(form, rate=Rate(1)), Service(Outage(form))), slots=10)


@pytest.mark.parametrize("form", UNAVAILABLE, ids=repr)
async def test_an_unavailable_service_fails_no_task_of_a_stream_on_eight_slots(form):
    outcome = await run_job(Pool.for_http(8), Service(Outage(form)), front=by_stream)
    assert_rode_out(outcome, slots=8)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [3, 9])
@pytest.mark.parametrize("form", UNAVAILABLE, ids=repr)
async def test_an_unavailable_service_fails_no_task_of_a_few_keys(form, keys):
    outcome = await run_job(Pool.for_http(50), Service(Outage(form)), key=lambda it: it % keys)
    assert_rode_out(outcome, slots=keys)
    for key in range(keys):
        items = [call.item for call in outcome.calls if call.host == key]
        assert items == sorted(items)


@pytest.mark.parametrize("form", [Form(500), Form(503, 1), REFUSED, HANG], ids=repr)
async def test_ten_minutes_cost_at_most_a_hundred_probes(form):
    pool = pool_for(form, breaker=Breaker(when=http_transient, give_up=None))
    outcome = await run_job(pool, Service(Outage(form, until=601)))
    noticed = 1 + (10 if form == HANG else LATENCY) + LATENCY
    assert outcome.failed == set()
    assert len(outcome.starts_between(noticed, 601)) <= 100


@pytest.mark.parametrize("wait", [1, 30])
async def test_no_probe_goes_before_a_named_wait_ends(wait):
    outcome = await run_job(Pool.for_http(50), Service(Outage(Form(503, wait))))
    for end in {call.end for call in outcome.calls if call.failure}:
        assert outcome.starts_between(end + 0.001, end + wait - 0.001) == []


async def test_a_long_named_wait_alone_does_not_make_the_breaker_give_up():
    outcome = await run_job(Pool.for_http(50), Service(Outage(Form(503, 800), until=700)))
    assert outcome.failed == set()


async def test_records_count_real_calls_though_probes_cost_no_attempt():
    service, attempts = Service(Outage(Form(502))), {}

    async def call(item, ctx):
        attempts.setdefault(item, []).append(ctx.attempt)
        return await service.call(item, ctx)

    records = await Pool.for_http(50).map_settled(call, range(300), key=lambda item: item % 3)
    assert {record.status for record in records} == {"fulfilled"}
    assert max(record.attempts for record in records) > 6
    assert all(attempts[it.item] == list(range(1, it.attempts + 1)) for it in records)


@pytest.mark.parametrize("form", [Form(500), Form(503, 1)], ids=repr)
async def test_a_task_without_retries_is_called_once_even_as_a_probe(form):
    outcome = await run_job(Pool.for_http(50), Service(Outage(form)), retry=False)
    assert set(outcome.calls_by_item.values()) == {1}
    assert outcome.failed == {call.item for call in outcome.calls if call.failure}
    assert len(outcome.failed) <= 200


# Flapping


@pytest.mark.grid
@pytest.mark.parametrize("period", [2, 10])
@pytest.mark.parametrize("form", [Form(500), Form(502), Form(503), Form(503, 1), REFUSED], ids=repr)
async def test_a_service_that_is_up_for_a_second_at_a_time_fails_hardly_any_task(form, period):
    outcome = await run_job(Pool.for_http(50), Service(Flapping(form, 1, period)))
    assert len(outcome.failed) <= 0.002 * 3000


# Bad items


def assert_only_these_fail(outcome, bad):
    assert outcome.failed == set(bad)
    assert {type(error) for error in outcome.errors.values()} == {StatusError}
    calls = outcome.calls_by_item
    assert 5 <= mean(calls[item] for item in bad) <= 8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "front"), [(0, by_list), (500, by_list), (500, by_generator), (500, by_each)]
)
@pytest.mark.parametrize("length", [150, 600])
async def test_a_run_of_bad_items_is_passed_within_two_minutes(length, first, front):
    bad = range(first, first + length)
    outcome = await run_job(Pool.for_http(50), Service(BadItems(Form(500), bad)), front=front)
    assert_only_these_fail(outcome, bad)
    assert outcome.seconds <= 120


@pytest.mark.slow
@pytest.mark.parametrize("bad", [ONE_IN_TWENTY, range(2940, 3000)], ids=["one in 20", "last 60"])
async def test_bad_items_use_up_their_own_attempts(bad):
    outcome = await run_job(Pool.for_http(50), Service(BadItems(Form(500), bad)))
    assert_only_these_fail(outcome, bad)
    assert outcome.seconds <= 120


@pytest.mark.slow
@pytest.mark.parametrize("form", [Form(500), Form(503, 1), REFUSED], ids=repr)
async def test_bad_items_are_told_from_an_outage(form):
    service = Service(Outage(form), BadItems(Form(500), ONE_IN_TWENTY))
    assert_only_these_fail(await run_job(Pool.for_http(50), service), ONE_IN_TWENTY)


async def test_three_bad_items_in_a_row_on_three_keys_are_no_outage():
    bad = range(99, 102)
    service = Service(BadItems(Form(500), bad))
    outcome = await run_job(Pool.for_http(50), service, key=lambda item: item % 3)
    assert_only_these_fail(outcome, bad)
    assert outcome.seconds <= 1000 * LATENCY + 60


@pytest.mark.slow
@pytest.mark.parametrize("bad", [ONE_IN_TWENTY, range(500, 650)], ids=["one in 20", "a run"])
async def test_a_rerun_with_only_bad_items_left_returns(bad, tmp_path):
    journal = Journal(tmp_path / "journal", name="job")
    for _ in range(2):
        service = Service(BadItems(Form(500), bad))
        outcome = await run_job(Pool.for_http(50), service, journal=journal)
    assert_only_these_fail(outcome, bad)
    assert set(outcome.calls_by_item) == set(bad)
    assert outcome.seconds <= 120


async def test_bad_items_alone_use_up_their_attempts_without_a_journal_too():
    outcome = await run_job(Pool.for_http(50), Service(BadItems(Form(500), range(80))), size=80)
    assert_only_these_fail(outcome, range(80))


def without_breaker(concurrency):
    return Pool(concurrency, overload=http_overload, retry=RETRY)


@pytest.mark.grid
@pytest.mark.parametrize("make_pool", [Pool.for_http, without_breaker])
@pytest.mark.parametrize("length", [40, 100, 600])
async def test_a_run_of_refused_items_hardly_slows_an_adaptive_pool(length, make_pool):
    bad = BadItems(Form(429), range(500, 500 + length))
    fixed = await run_job(make_pool(50), Service(bad))
    adaptive = await run_job(make_pool(Adaptive(50)), Service(bad))
    assert fixed.failed == adaptive.failed == set(bad.items)
    assert adaptive.seconds <= 1.5 * fixed.seconds + 10


@pytest.mark.parametrize("seed", range(8))
async def test_a_rate_limit_is_not_taken_for_a_run_of_refused_items(seed):
    draw, rate, most_tokens = random.Random(seed), 100, 11
    latency, tokens, filled_at = draw.choice([0.0003, 0.001, 0.004, 0.02]), most_tokens, now()

    async def call(item):
        nonlocal tokens, filled_at
        await asyncio.sleep(latency * draw.lognormvariate(0, 0.7))
        tokens, filled_at = min(most_tokens, tokens + (now() - filled_at) * rate), now()
        is_accepted = tokens >= 1
        tokens -= is_accepted
        await asyncio.sleep(latency * draw.lognormvariate(0, 0.7))
        if not is_accepted:
            raise Overloaded

    records = await Pool(Adaptive(500), retry=8).map_settled(call, range(300))
    assert [record.item for record in records if record.status != "fulfilled"] == []


# Dead hosts


def in_turn(item):
    return item % 100


def host_by_host(item):
    return item // 30


@pytest.mark.slow
@pytest.mark.parametrize("per_key", [1, 5, 30])
@pytest.mark.parametrize(
    ("hosts", "host_of"),
    [(range(10, 50, 10), in_turn), ({7}, host_by_host), (range(70, 100), host_by_host)],
    ids=["four", "one early", "thirty at the end"],
)
async def test_dead_hosts_fail_soon_and_hold_up_no_other(hosts, host_of, per_key):
    healthy = await run_job(Pool.for_http(50, per_key_concurrency=per_key), Service(), key=host_of)
    pool = Pool.for_http(50, per_key_concurrency=per_key)
    outcome = await run_job(pool, Service(dead(hosts)), key=host_of)
    assert outcome.failed == {item for item in range(3000) if host_of(item) in hosts}
    assert {type(error) for error in outcome.errors.values()} == {BreakerOpenError}
    assert all(error.key == host_of(item) for item, error in outcome.errors.items())
    assert max(call.end for call in outcome.calls if call.succeeded) <= 1.2 * healthy.seconds + 1
    # Dead hosts in a row look like an outage until each has had a probe.
    assert outcome.seconds <= healthy.seconds + LONGEST_RETRIES + max(5, len(hosts) / 2)
    next_job = await run_job(pool, Service(), size=5, key=lambda item: item)
    assert next_job.failed == set() and next_job.seconds <= 1


async def test_new_work_probes_a_dead_host_again():
    pool = Pool.for_http(50)
    assert (await run_job(pool, Service(dead({7})), key=in_turn)).failed == {*range(7, 3000, 100)}
    await asyncio.sleep(60)
    assert (await run_job(pool, Service(), key=in_turn)).failed == set()


@pytest.mark.parametrize("per_key", [1, 30])
async def test_a_dead_host_gets_the_time_that_give_up_names(per_key):
    def patient():
        breaker = Breaker(when=http_transient, give_up=200)
        return Pool.for_http(50, per_key_concurrency=per_key, breaker=breaker)

    assert (await run_job(patient(), Service(dead({7}, until=150)), key=in_turn)).failed == set()
    outcome = await run_job(patient(), Service(dead({7})), key=in_turn)
    assert outcome.failed == {*range(7, 3000, 100)}
    assert 200 <= outcome.seconds <= 200 + 12 + LONGEST_RETRIES + 5


@pytest.mark.parametrize("per_key", [1, 5])
async def test_a_host_that_answers_500_is_not_dead(per_key):
    bad = range(7, 500, 100)
    pool = Pool.for_http(50, per_key_concurrency=per_key)
    outcome = await run_job(pool, Service(BadItems(Form(500), bad)), key=in_turn)
    assert_only_these_fail(outcome, bad)


async def test_a_host_that_has_answered_before_is_waited_for():
    service = Service(Outage(REFUSED, hosts={7}))
    outcome = await run_job(Pool.for_http(50, per_key_concurrency=5), service, key=in_turn)
    assert outcome.failed == set()


async def test_no_host_is_dead_while_none_answers():
    outcome = await run_job(Pool.for_http(50), Service(Outage(REFUSED, since=0)), key=in_turn)
    assert outcome.failed == set()


async def serve(pool, service, hosts, gap):
    """Make a single call to each host, one every `gap` seconds, and return the results."""
    calls = []
    for item, host in enumerate(hosts):
        calls.append(asyncio.create_task(pool.run(service.call, item, key=host)))
        await asyncio.sleep(gap)
    return await asyncio.gather(*calls, return_exceptions=True)


@pytest.mark.grid
@pytest.mark.parametrize(("seed", "live_share"), [(0, 0.02), (1, 0.05), (2, 0.1)])
async def test_frequent_calls_to_dead_hosts_fail_no_call_to_a_live_one(seed, live_share):
    draw = random.Random(seed)
    hosts = [
        draw.randrange(30, 80) if draw.random() < live_share else draw.randrange(30)
        for _ in range(3000)
    ]
    results = await serve(Pool.for_http(50, deadline=2), Service(dead(range(30))), hosts, gap=0.1)
    live = [results[item] == item for item, host in enumerate(hosts) if host >= 30]
    assert any(live[:10])
    assert all(live[live.index(True) :])


# Hangs


async def test_calls_that_hang_until_their_deadline_open_the_breaker():
    pool = Pool.for_http(50, deadline=2)
    await serve(pool, Service(Outage(HANG)), [None] * 100, gap=0.1)
    assert pool.stats().breaker == "open"


async def test_items_that_hang_until_their_deadline_open_the_breaker():
    outcome = await run_job(Pool.for_http(50, deadline=2), Service(Outage(HANG)))
    assert len(outcome.failed) <= len(outcome.starts_between(1, 301)) + 50 <= 250


# Denials


@pytest.mark.parametrize(("status", "first"), [(401, 0), (401, 500), (402, 500)])
@pytest.mark.parametrize("slots", [8, 50])
async def test_thirty_denied_items_in_a_row_do_not_stop_a_job(slots, status, first):
    bad = range(first, first + 30)
    outcome = await run_job(Pool.for_http(slots), Service(BadItems(Form(status), bad)))
    assert outcome.failed == set(bad)
    assert set(outcome.calls_by_item.values()) == {1}


@pytest.mark.parametrize("since", [0, 3])
@pytest.mark.parametrize("status", [401, 402])
async def test_a_revoked_key_stops_a_job(status, since):
    outcome = await run_job(Pool.for_http(50), Service(Outage(Form(status), since, math.inf)))
    assert type(outcome.raised) is BreakerOpenError
    assert outcome.raised.__cause__.status_code == status
    assert len(outcome.starts_between(since, math.inf)) <= 100
    assert outcome.seconds <= since + 10


# A mistake in the function


@pytest.mark.parametrize("front", [by_list, by_generator, by_each])
async def test_a_function_that_fails_on_every_item_stops_its_collection(front):
    service = Service(BadItems(Form(AttributeError), range(3000)))
    outcome = await run_job(Pool.for_http(50), service, front=front)
    assert isinstance(outcome.raised, PoolError)
    assert type(outcome.raised.__cause__) is AttributeError
    assert 100 <= len(outcome.calls) <= 100 + 50


@pytest.mark.parametrize(
    "faults",
    [
        [BadItems(Form(404), range(300))],
        [BadItems(Form(AttributeError), range(99))],
        [BadItems(Form(AttributeError), range(1, 300))],
        [BadItems(Form(KeyError), {50}), BadItems(Form(AttributeError), range(300))],
    ],
    ids=["a status", "99 items", "one success", "two classes"],
)
async def test_other_failures_of_the_first_items_do_not_stop_it(faults):
    outcome = await run_job(Pool.for_http(50), Service(*faults), size=300)
    assert outcome.failed == set(faults[-1].items)


async def test_failures_that_the_journal_knows_do_not_stop_a_rerun(tmp_path):
    journal = Journal(tmp_path / "journal", name="job")
    bad = BadItems(Form(AttributeError), range(150))
    await Pool(50).map_settled(Service(bad).call, range(299, -1, -1), journal=journal)
    outcome = await run_job(Pool.for_http(50), Service(bad), size=400, journal=journal)
    assert outcome.failed == set(range(150))


async def test_a_replayed_result_is_a_success(tmp_path):
    journal = Journal(tmp_path / "journal", name="job")
    await run_job(Pool.for_http(50), Service(), size=1, journal=journal)
    service = Service(BadItems(Form(AttributeError), range(300)))
    outcome = await run_job(Pool.for_http(50), service, size=300, journal=journal)
    assert outcome.failed == set(range(1, 300))


# The blocking front, on threads and the real clock, with short delays


def run_blocking(fails, size=400, **options):
    """The errors by item, the calls by item, and how many calls failed."""
    calls, failures, began = Counter(), [], time.monotonic()

    def call(item):
        calls[item] += 1
        error = fails(item, time.monotonic() - began)
        time.sleep(0.002)
        if error:
            failures.append(item)
            raise error

    retry = Retry(attempts=6, backoff="exponential", min_delay=0.01, retry_if=http_transient)
    with blocking.Pool.for_http(8, retry=retry) as pool:
        records = pool.map_settled(call, range(size), **options)
    return {it.item: it.reason for it in records if it.status != "fulfilled"}, calls, len(failures)


@pytest.mark.parametrize(
    ("form", "key"),
    [(Form(500), None), (Form(503, 0.02), None), (REFUSED, lambda item: item % 3)],
    ids=["500", "503 with a wait", "refused, three keys"],
)
def test_an_outage_fails_no_blocking_task(form, key):
    errors, _, failures = run_blocking(lambda item, at: at < 1 and form.error(), key=key)
    assert errors == {}
    assert 0 < failures <= 100


@pytest.mark.parametrize(("status", "length"), [(500, 150), (401, 30)])
def test_a_blocking_job_passes_a_run_of_bad_items(status, length):
    bad = range(50, 50 + length)
    errors, _, _ = run_blocking(lambda item, at: item in bad and StatusError(status))
    assert {item: type(error) for item, error in errors.items()} == dict.fromkeys(bad, StatusError)


def test_a_dead_host_fails_only_its_own_blocking_tasks():
    errors, calls, _ = run_blocking(
        lambda item, at: item % 10 == 7 and ConnectionRefusedError(), key=lambda item: item % 10
    )
    kinds = {item: type(error) for item, error in errors.items()}
    assert kinds == dict.fromkeys(range(7, 400, 10), BreakerOpenError)
    assert sum(calls[item] for item in errors) <= 30


@pytest.mark.parametrize("form", [Form(401), Form(AttributeError)], ids=repr)
def test_a_blocking_job_that_can_only_fail_stops(form):
    with pytest.raises(PoolError) as caught:
        run_blocking(lambda item, at: form.error(), size=3000)
    assert type(caught.value.__cause__) is type(form.error())
