"""`key=AnyOf(...)`: each attempt runs under whichever key may start it."""

import asyncio
import pickle
import time
from collections import Counter

import pytest

from cuepool import (
    Adaptive,
    AnyOf,
    Breaker,
    BreakerOpenError,
    Fair,
    Journal,
    Overloaded,
    Pool,
    PoolDeadlineError,
    PoolDeadlockError,
    PoolValidationError,
    Rate,
    Retry,
    Shared,
    blocking,
    stream,
)

from ..loops import now
from ..outages.services import REFUSED, BadItems, Form, Outage, Service, StatusError, run_job
from .support import ending_of, nap

ABC = AnyOf("a", "b", "c")


class Keys:
    """Notes the key and instant of each call, and fails those of the keys that are in `errors`."""

    def __init__(self, seconds=1, **errors):
        self.seconds, self.errors, self.calls = seconds, errors, []

    async def call(self, item, ctx):
        self.calls.append((now(), item, ctx.key))
        await nap(self.seconds)
        if ctx.key in self.errors:
            raise self.errors[ctx.key]
        return ctx.key

    @property
    def used(self):
        return "".join(key for _, _, key in self.calls)


async def by_add(pool, fn, items, key):
    return await asyncio.gather(*(pool.add(fn, item, key=key) for item in items))


async def by_run(pool, fn, items, key):
    return await asyncio.gather(*(pool.run(fn, item, key=key) for item in items))


async def by_wrap(pool, fn, items, key):
    return await asyncio.gather(*map(pool.wrap(fn, key=key), items))


async def by_slot(pool, fn, items, key):
    async def block(item):
        async with pool.slot(key=key) as ctx:
            return await fn(item, ctx)

    return await asyncio.gather(*map(block, items))


async def by_map(pool, fn, items, key):
    return await pool.map(fn, items, key=key)


async def by_key_function(pool, fn, items, key):
    return await pool.map(fn, iter(items), key=lambda item: AnyOf(*key.keys))


async def by_each(pool, fn, items, key):
    return [record.value async for record in pool.each(fn, items, key=key)]


async def by_stream(pool, fn, items, key):
    return await stream(items).map_async(fn, pool=pool, key=key).to_list()


RETRYING = [by_add, by_run, by_wrap, by_map, by_key_function, by_each, by_stream]


@pytest.mark.parametrize("run", [*RETRYING, by_slot])
async def test_each_key_runs_its_limit_and_no_more(run):
    pool = Pool(20, per_key_concurrency={"a": 1, "b": 2, "c": 3}.get)
    assert Counter(await run(pool, Keys().call, range(60), ABC)) == {"a": 10, "b": 20, "c": 30}
    assert (now(), pool.stats().keys) == (10, ())


async def test_an_attempt_gets_the_least_busy_key():
    pool, keys = Pool(20, per_key_concurrency=9), Keys()
    busy = [pool.add(nap, 1, key=key) for key in "aaab"]
    assert Counter(await by_add(pool, keys.call, range(5), ABC)) == {"b": 2, "c": 3}
    await asyncio.gather(*busy)


async def test_lone_tasks_take_the_keys_in_turn():
    pool, keys = Pool(9), Keys()
    for item in range(6):
        await pool.run(keys.call, item, key=ABC)
    assert keys.used == "abcabc"


async def test_with_prefer_first_a_later_key_gets_only_what_the_earlier_cannot_start():
    pool, keys = Pool(4, per_key_concurrency=3), Keys()
    await pool.map(keys.call, range(9), key=AnyOf("a", "b", "c", prefer_first=True))
    assert keys.used == "aaabaaaba"


async def test_it_shares_keys_with_plain_tasks_oldest_first():
    pool, keys = Pool(9), Keys()
    handles = [
        pool.add(keys.call, i, key=key) for i, key in enumerate(["a", "b", AnyOf("a", "b"), "a"])
    ]
    await asyncio.gather(*handles)
    assert keys.calls == [(0, 0, "a"), (0, 1, "b"), (1, 2, "a"), (2, 3, "a")]


@pytest.mark.parametrize("run", [by_add, by_map, by_wrap])
async def test_unequal_rates_add_up_and_none_is_exceeded(run):
    rates, keys = {"a": 5, "b": 20, "c": 75}, Keys(0.1)
    pool = Pool(60, per_key_concurrency=20, per_key_rate=lambda key: Rate(rates[key]))
    await run(pool, keys.call, range(1000), ABC)
    assert 1000 / now() >= 0.95 * 100
    for key, limit in rates.items():
        starts = [instant for instant, _, used in keys.calls if used == key]
        assert all(b - a >= 1 - 1e-6 for a, b in zip(starts, starts[limit:], strict=False))


async def test_a_cost_goes_to_a_key_that_can_take_it():
    limits = {"a": 10, "b": 100, "c": 10}
    pool = Pool(9, per_key_rate=lambda key: Rate(limits[key], unit="tokens"))
    assert await pool.run(Keys().call, 0, key=ABC, cost={"tokens": 50}) == "b"
    with pytest.raises(PoolValidationError, match="could never start"):
        await pool.run(Keys().call, 0, key=ABC, cost={"tokens": 500})


async def test_a_paused_key_is_passed_over_until_it_is_resumed():
    pool, keys = Pool(9), Keys()
    pool.pause(key=AnyOf("a", "b"))
    asyncio.get_running_loop().call_later(1.5, lambda: pool.resume(key="a"))
    await pool.map(keys.call, range(4), key=ABC)
    assert keys.calls == [(0, 0, "c"), (1, 1, "c"), (1.5, 2, "a"), (2, 3, "c")]


async def test_stats_count_running_tasks_by_key_and_waiting_ones_under_the_choice():
    pool = Pool(9)
    handles = [pool.add(nap, 5, key=ABC) for _ in range(5)]
    await nap(1)
    shown = {it.key: (it.queued, it.running, it.waiting_for) for it in pool.stats().keys}
    assert shown == {ABC: (2, 0, "key"), **dict.fromkeys("abc", (0, 1, "key"))}
    pool.cancel(key="a")
    await nap(1)
    assert [it.status for it in handles] == ["cancelled", *["running"] * 3, "queued"]
    pool.cancel(key=ABC)
    await pool.drain()
    assert pool.stats().cancelled == 5


async def test_each_key_finds_its_own_limit():
    caps, running = {"a": 2, "b": 6, "c": 12}, Counter()

    async def call(item, ctx):
        if running[ctx.key] >= caps[ctx.key]:
            raise Overloaded
        running[ctx.key] += 1
        await nap(1)
        running[ctx.key] -= 1

    await Pool(99, per_key_concurrency=Adaptive(50), retry=8).map(call, range(2000), key=ABC)
    assert now() < 2000 / 20 / 0.85


@pytest.mark.parametrize("fair", [True, Fair(by=str.upper)])
async def test_choices_are_tenants(fair):
    pool, keys = Pool(1, fair=fair), Keys()
    await pool.map(keys.call, "xxxy", key=lambda it: AnyOf(it, it * 2), buffer=9)
    assert [item for _, item, _ in keys.calls].index("y") <= 2


# Retries and moves


@pytest.mark.parametrize("run", RETRYING)
async def test_a_retry_goes_to_another_key_after_its_backoff(run):
    pool, keys = Pool(9, retry=Retry(attempts=3, min_delay=5)), Keys(a=OSError, b=OSError)
    assert await run(pool, keys.call, [0], AnyOf("a", "b", "c")) == ["c"]
    assert keys.calls == [(0, 0, "a"), (6, 0, "b"), (12, 0, "c")]


async def test_a_retry_stays_if_no_other_key_may_start_it():
    pool, keys = Pool(9, retry=1), Keys(a=OSError)
    busy = pool.add(nap, 9, key="b")
    assert type(await ending_of(pool.run(keys.call, 0, key=AnyOf("a", "b")))) is OSError
    assert keys.used == "aa"
    await busy


@pytest.mark.parametrize("run", RETRYING)
@pytest.mark.parametrize("error", [Overloaded(30), Overloaded(10**6), StatusError(401)], ids=repr)
async def test_after_a_hold_or_a_denial_it_moves_at_once_for_no_attempt(run, error):
    pool, keys = Pool.for_http(9, retry=Retry(attempts=2, min_delay=9)), Keys(a=error, b=error)
    assert await run(pool, keys.call, [0], ABC) == ["c"]
    assert keys.calls == [(0, 0, "a"), (1, 0, "b"), (2, 0, "c")]


async def test_once_it_has_tried_every_key_attempts_and_backoff_apply():
    keys = Keys(**dict.fromkeys("abc", Overloaded(2)))
    pool = Pool(9, retry=Retry(attempts=2, min_delay=9))
    assert type(await ending_of(pool.run(keys.call, 0, key=ABC))) is Overloaded
    assert keys.calls == [(0, 0, "a"), (1, 0, "b"), (2, 0, "c"), (12, 0, "a")]


async def test_cancel_reaches_tasks_that_a_key_has_denied_and_no_others():
    pool, keys = Pool.for_http(9, per_key_concurrency=2), Keys(a=StatusError(401))
    handles = [pool.add(keys.call, item, key=ABC) for item in range(9)]
    other = pool.add(keys.call, 9, key=AnyOf("b", "c"))
    await nap(1.5)
    pool.cancel(key=ABC)
    results = await asyncio.gather(*handles, return_exceptions=True)
    assert sum(isinstance(it, str) for it in results) == 4
    assert await other in "bc"


async def test_a_task_that_every_key_denies_fails_with_that_error():
    keys = Keys(**dict.fromkeys("abc", StatusError(401)))
    assert type(await ending_of(Pool.for_http(9).run(keys.call, 0, key=ABC))) is StatusError
    assert sorted(keys.used) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("options", "error"),
    [({"retry": False}, Overloaded(1)), ({"idempotent": False}, StatusError(500))],
)
async def test_a_call_that_may_not_be_repeated_is_not_moved(options, error):
    keys = Keys(a=error)
    assert await ending_of(Pool.for_http(9, **options).run(keys.call, 0, key=ABC)) is error
    assert keys.used == "a"


FAULTS = [Form(401), Form(402), Form(429, 60), Form(500), Form(503), REFUSED]


@pytest.mark.parametrize("per_key", [1, 20])
@pytest.mark.parametrize("form", FAULTS, ids=repr)
async def test_no_task_fails_while_another_key_works_and_a_key_comes_back(form, per_key):
    service = Service(Outage(form, 1, 61, hosts={"a"}), latency=lambda item: 0.2 * per_key)
    pool = Pool.for_http(60, per_key_concurrency=per_key)
    outcome = await run_job(pool, service, 1500, key=ABC)
    assert outcome.failed == set()
    assert sum(call.failure is not None for call in outcome.calls) <= 100
    assert sum(call.host == "a" and call.start > 61 for call in outcome.calls) > 100


@pytest.mark.parametrize("form", [Form(500), Form(503, 1), REFUSED], ids=repr)
async def test_an_outage_of_every_key_is_waited_out(form):
    pool = Pool.for_http(30, per_key_concurrency=10)
    assert (await run_job(pool, Service(Outage(form)), 1000, key=ABC)).failed == set()


@pytest.mark.parametrize("spare", ["paused", "out of quota"])
async def test_a_key_is_used_again_after_an_outage_though_the_other_cannot_start(spare):
    rates = {"a": Rate(1000), "b": Rate(1, per=86_400)}
    pool = Pool.for_http(8, per_key_concurrency=4, per_key_rate=rates.get)
    if spare == "paused":
        pool.pause(key="b")
    service = Service(Outage(Form(500), 1, 3, hosts={"a"}))
    outcome = await run_job(pool, service, 100, key=AnyOf("a", "b"))
    assert outcome.failed == set() and outcome.seconds < 20


async def test_tasks_that_wait_for_a_slow_key_do_not_fail_on_one_that_is_down():
    rates = {"a": Rate(1000), "b": Rate(1, per=100)}
    pool = Pool.for_http(8, per_key_concurrency=4, per_key_rate=rates.get)
    service = Service(Outage(Form(500), 0, 1e9, hosts={"a"}))
    assert (await run_job(pool, service, 8, key=AnyOf("a", "b"))).failed == set()


async def test_a_run_of_bad_items_is_passed():
    pool, bad = Pool.for_http(30, per_key_concurrency=10), range(200, 500)
    outcome = await run_job(pool, Service(BadItems(Form(500), bad)), 1000, key=ABC)
    assert (outcome.failed, outcome.seconds < 120) == (set(bad), True)


async def test_tasks_fail_with_the_breakers_error_only_once_every_key_has_given_up():
    revoked = [
        Outage(Form(401), since, 9999, {key}) for since, key in zip([1, 5, 9], "abc", strict=True)
    ]
    outcome = await run_job(
        Pool.for_http(9, per_key_concurrency=3), Service(*revoked), 900, key=ABC
    )
    assert min(call.end for call in outcome.calls if call.item in outcome.failed) > 5
    assert Counter(map(type, outcome.errors.values()))[BreakerOpenError] > 500
    assert outcome.seconds < 20


async def test_a_deadline_fails_early_only_if_every_key_is_held_beyond_it():
    pool, both = Pool(9), AnyOf("a", "b")
    await ending_of(pool.run(Keys(0, a=Overloaded(60)).call, 0, key="a"))
    assert await pool.run(Keys().call, 0, key=both, deadline=5) == "b"
    await ending_of(pool.run(Keys(0, b=Overloaded(60)).call, 0, key="b"))
    error = await ending_of(pool.run(Keys().call, 0, key=both, deadline=5))
    assert (type(error), error.waiting_for, now()) == (PoolDeadlineError, "hold", 1)


# With the rest


async def test_a_journal_runs_their_failures_again_freely(tmp_path):
    async def call(item):
        calls.append(item)
        if item == 0 and len(calls) == 1:
            raise OSError

    journal, calls = Journal(tmp_path / "journal", name="job"), []
    await Pool(1).map_settled(call, range(3), key=AnyOf("a"), journal=journal)
    await Pool(1).map(call, range(3), key=AnyOf("a"), journal=journal)
    assert calls == [0, 1, 2, 0]


async def test_batches_are_spread_over_the_keys():
    async def call(items, ctx):
        await nap(1)
        return [ctx.key] * len(items)

    assert "".join(await Pool(9).map(call, range(6), key=ABC, batch=2)) == "aabbcc"


async def test_a_nested_wrapped_call_borrows_its_callers_key():
    pool = Pool(3)
    inner = pool.wrap(Keys().call, key=ABC)

    async def outer(item, ctx):
        return ctx.key == await inner(item)

    assert await pool.map(outer, range(6), key=ABC) == [True] * 6


async def test_tasks_that_hold_every_key_and_wait_for_one_are_a_deadlock():
    async def outer(item):
        await nap(1)
        await pool.run(nap, 1, key=ABC)

    pool = Pool(9)
    with pytest.raises(PoolDeadlockError):
        await pool.map(outer, range(3), key=ABC)


async def test_many_waiting_tasks_and_many_keys_are_not_scanned():
    class Key:
        def __hash__(self):
            hashed.append(None)
            return id(self)

    hashed = []
    many, pool = AnyOf(*(Key() for _ in range(500))), Pool(600)
    await asyncio.gather(*(pool.add(nap, 1, key=many) for _ in range(3000)))
    for _ in range(100):
        await pool.run(nap, 1, key=many)
    assert len(hashed) < 10 * 3100


@pytest.mark.real_time
async def test_two_pools_that_share_their_limits_never_overlap_a_key(tmp_path):
    async def call(item, ctx):
        assert ctx.key not in busy
        busy.add(ctx.key)
        await asyncio.sleep(0.005)
        busy.remove(ctx.key)
        return ctx.key

    busy, pools = set(), [Pool(9, shared=Shared("any", tmp_path)) for _ in range(2)]
    results = await asyncio.gather(*(pool.map(call, range(30), key=ABC) for pool in pools))
    assert {key for keys in results for key in keys} == {"a", "b", "c"}


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_every_call_of_a_blocking_pool_takes_it(executor):
    def call(item, ctx):
        time.sleep(0.005)
        if ctx.key == "a":
            raise Overloaded(60)
        return ctx.key

    both = AnyOf("a", "b")
    with blocking.Pool(2, retry=1, executor=executor) as pool:
        results = [
            *pool.map(call, range(3), key=both),
            *(record.value for record in pool.each(call, range(2), key=both)),
            *blocking.stream(range(2)).map_async(call, pool=pool, key=both),
            pool.run(call, 0, key=both),
            pool.add(call, 0, key=both).result(),
            pool.wrap(call, key=both)(0),
        ]
        with pool.slot(key=both) as ctx:
            assert {ctx.key, *results} == {"b"}


@pytest.mark.parametrize("keys", [(), ([1],), ({},), (None,), (ABC,), (lambda: 0,), ((1, []),)])
def test_bad_keys_are_refused_at_the_call(keys):
    with pytest.raises(PoolValidationError, match="key"):
        AnyOf(*keys)


async def test_no_key_is_in_a_log_a_message_or_a_repr(caplog):
    secrets = AnyOf("sk-one", "sk-two")
    service = Service(Outage(Form(429, 9), 0, 5), Outage(Form(401), 5, 9999))
    outcome = await run_job(Pool.for_http(4, per_key_concurrency=2), service, 99, key=secrets)
    errors = outcome.errors.values()
    texts = [caplog.text, repr(secrets), *(f"{it} {getattr(it, '__notes__', '')}" for it in errors)]
    assert "given up" in caplog.text and not any("sk-" in text for text in texts)
    assert pickle.loads(pickle.dumps(secrets)) == secrets


async def test_a_health_check_counts_the_keys_that_went_down_one_after_the_other():
    keys = Keys(a=ConnectionRefusedError())
    breaker = Breaker(give_up=0)
    async with Pool.for_http(8, per_key_concurrency=4, breaker=breaker) as pool:
        await pool.map(keys.call, range(200), key=AnyOf("a", "b"))
        assert pool.stats(keys=False).open_breakers == 1
        keys.errors["b"] = ConnectionRefusedError()
        for item in range(30):
            with pytest.raises((BreakerOpenError, ConnectionRefusedError)):
                await pool.run(lambda ctx, item=item: keys.call(item, ctx), key=AnyOf("a", "b"))
        assert pool.stats(keys=False).open_breakers >= 2


@pytest.mark.parametrize("paused", [(), ("d",)])
async def test_a_task_with_no_key_to_run_under_does_not_keep_others_from_probing(paused):
    service = Service(Outage(REFUSED, 0, 60))
    async with Pool.for_http(8, breaker=Breaker(3, scope="pool")) as pool:
        for key in paused:
            pool.pause(key=key)
        handles = [pool.add(service.call, item, key=key) for item, key in enumerate("abc")]
        handles.append(pool.add(service.call, 3, key=AnyOf(*"abc", *paused)))
        assert await asyncio.gather(*handles) == [0, 1, 2, 3]
        assert now() < 70
