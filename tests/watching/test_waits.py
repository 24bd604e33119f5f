"""Every wait has a cause that stats, errors, logs, hooks and telemetry show."""

import asyncio
import json

import pytest

from cuepool import (
    Adaptive,
    Breaker,
    Hooks,
    Overloaded,
    Pool,
    PoolDeadlineError,
    Rate,
    Retry,
    Timeline,
)

from .fronts import fail, forever, nothing

HOUR = 3600
RETRY_IN_AN_HOUR = Retry(attempts=2, backoff=lambda context: HOUR, max_delay=HOUR)


# Each of these returns a pool on which a task of `key` has to wait for a long time.


def slots_taken(front, key, **options):
    pool = front.pool(1, **options)
    pool.add(forever)
    return pool


def key_taken(front, key, **options):
    pool = front.pool(2, **options)
    pool.add(forever, key=key)
    return pool


def rate_spent(front, key, **options):
    pool = front.pool(2, rate=Rate(1, per=HOUR), **options)
    pool.run(nothing)
    return pool


def keys_rate_spent(front, key, **options):
    pool = front.pool(2, per_key_rate=Rate(1, per=HOUR), **options)
    pool.run(nothing, key=key)
    return pool


def pool_held(front, key, **options):
    return key_held(front, None, **options)


def key_held(front, key, **options):
    pool = front.pool(2, **options)
    with pytest.raises(Overloaded):
        pool.run(fail, Overloaded(200), key=key)
    return pool


def breaker_open(front, key, **options):
    """The first task after the failure is a probe, which never ends."""
    breaker = Breaker(1, when=OSError, scope="key" if key else "pool")
    pool = front.pool(3, per_key_concurrency=3, breaker=breaker, **options)
    with pytest.raises(OSError):
        pool.run(fail, OSError(), key=key)
    pool.add(forever, key=key)
    return pool


def pool_paused(front, key, **options):
    return key_paused(front, None, **options)


def key_paused(front, key, **options):
    pool = front.pool(2, **options)
    pool.pause(key=key)
    return pool


WAITS = pytest.mark.parametrize(
    ("make_pool", "key", "reason"),
    [
        (slots_taken, None, "slots"),
        (slots_taken, "a", "slots"),
        (key_taken, "a", "key"),
        (rate_spent, None, "rate"),
        (rate_spent, "a", "rate"),
        (keys_rate_spent, "a", "rate"),
        (pool_held, None, "hold"),
        (pool_held, "a", "hold"),
        (key_held, "a", "hold"),
        (breaker_open, None, "breaker"),
        (breaker_open, "a", "breaker"),
        (pool_paused, None, "pause"),
        (pool_paused, "a", "pause"),
        (key_paused, "a", "pause"),
    ],
)


def reasons(pool):
    """What the pool waits for, and what each key does."""
    stats = pool.stats()
    assert pool.stats(keys=False).waiting_for == stats.waiting_for
    return stats.waiting_for, {it.key: it.waiting_for for it in stats.keys}


@WAITS
def test_stats_say_what_holds_the_next_task_back(front, make_pool, key, reason):
    pool = make_pool(front, key)
    pool.add(nothing, key=key)
    assert reasons(pool) == (reason, {key: reason} if key else {})


@WAITS
def test_a_missed_deadline_says_what_the_task_waited_for(front, make_pool, key, reason):
    with pytest.raises(PoolDeadlineError, match=f"waiting_for='{reason}'") as caught:
        make_pool(front, key).run(nothing, key=key, deadline=0.02)
    assert caught.value.waiting_for == reason


@WAITS
def test_the_reason_is_exported_for_as_long_as_a_task_waits(front, backend, make_pool, key, reason):
    def exported():
        counts = backend.by("cuepool.reason", "cuepool.pool.waiting")
        return {it: count for it, count in counts.items() if count}

    pool = make_pool(front, key, hooks=backend.hooks())
    pool.add(nothing, key=key)
    front.until(lambda: exported() == {reason: 1})
    pool.close(0)
    front.until(lambda: exported() == {})


def test_nothing_is_waited_for_while_every_task_runs(front):
    pool = front.pool(1)
    assert reasons(pool) == (None, {})
    pool.add(forever, key="a")
    assert reasons(pool) == (None, {"a": None})


def test_each_key_has_its_own_reason(front):
    pool = front.pool(2, per_key_rate=Rate(1, per=HOUR))
    pool.run(nothing, key="spent")
    pool.pause(key="paused")
    for key in ("spent", "paused", "busy", "busy", "running", "late"):
        pool.add(forever, key=key)
    by_key = {"spent": "rate", "paused": "pause", "busy": "key", "running": None, "late": "slots"}
    assert reasons(pool) == ("slots", by_key)


@pytest.mark.parametrize("key", [None, "a"])
def test_a_retry_waits_for_its_backoff(front, key):
    pool = front.pool(2, retry=RETRY_IN_AN_HOUR)
    pool.add(fail, OSError(), key=key)
    front.until(lambda: pool.stats().retrying)
    assert reasons(pool) == ("backoff", {key: "backoff"} if key else {})


def test_a_deadline_that_comes_before_a_retry_names_the_backoff(front):
    with pytest.raises(PoolDeadlineError, match="waiting_for='backoff'") as caught:
        front.pool(1, retry=RETRY_IN_AN_HOUR).run(fail, OSError(), deadline=60)
    assert (caught.value.waiting_for, type(caught.value.__cause__)) == ("backoff", OSError)


def test_a_deadline_that_passes_behind_a_retry_names_the_key(front):
    pool = front.pool(2, retry=RETRY_IN_AN_HOUR)
    pool.add(fail, OSError(), key="a")
    front.until(lambda: pool.stats().retrying)
    with pytest.raises(PoolDeadlineError) as caught:
        pool.run(nothing, key="a", deadline=0.02)
    assert caught.value.waiting_for == "key"


def test_a_deadline_that_passes_in_mid_attempt_names_no_wait(front):
    with pytest.raises(PoolDeadlineError) as caught:
        front.pool(1).run(forever, deadline=0.2)
    assert caught.value.waiting_for is None
    assert "wait" not in str(caught.value)


async def reasons_during(pool, work):
    """Each reason that the pool or a key gives, looking ten times a second until `work` ends."""
    task, of_pool, of_keys = asyncio.ensure_future(work), set(), set()
    while not task.done():
        await asyncio.sleep(0.1)
        reason, by_key = reasons(pool)
        of_pool.add(reason)
        of_keys.update(by_key.values())
    await task
    return of_pool, of_keys


async def test_items_wait_for_the_buffer_while_results_go_unread():
    async def read_slowly():
        async for _ in pool.each(abs, range(40), key=lambda item: item // 20):
            await asyncio.sleep(1)

    pool = Pool(2)
    of_pool, of_keys = await reasons_during(pool, read_slowly())
    assert "buffer" in of_pool and "buffer" in of_keys


async def test_tasks_wait_for_the_rate_that_adaptive_has_found():
    accepted_at = -1

    async def call(item):
        nonlocal accepted_at
        if asyncio.get_running_loop().time() < accepted_at + 0.2:
            raise Overloaded
        accepted_at = asyncio.get_running_loop().time()
        await asyncio.sleep(0.01)

    pool = Pool(Adaptive(10), retry=20)
    of_pool, of_keys = await reasons_during(pool, pool.map(call, range(100), key=int))
    assert "adaptive" in of_pool and "adaptive" in of_keys


async def test_without_a_breaker_tasks_wait_for_an_outage_that_adaptive_has_seen():
    async def call(item):
        await asyncio.sleep(0.1)
        if 1 < asyncio.get_running_loop().time() < 30:
            raise Overloaded

    pool = Pool(Adaptive(10), retry=8)
    of_pool, of_keys = await reasons_during(pool, pool.map(call, range(200), key=int))
    assert "outage" in of_pool and "outage" in of_keys
    assert "breaker" not in of_pool | of_keys


# Holds


@pytest.mark.parametrize(
    ("key", "whom", "scope"),
    [(None, "pool 'search'", "pool"), ("secret", "a key of pool 'search'", "key")],
)
def test_a_long_hold_is_logged_and_exported(front, backend, caplog, key, whom, scope):
    key_held(front, key, name="search", hooks=backend.hooks())
    assert caplog.messages == [f"the service is overloaded, so {whom} waits for 200 s"]
    assert backend.by("cuepool.scope", "cuepool.hold.time") == {scope: 200}


def test_a_short_hold_is_exported_but_not_logged(front, backend, caplog):
    with pytest.raises(Overloaded):
        front.pool(1, hooks=backend.hooks()).run(fail, Overloaded(2))
    assert caplog.messages == []
    assert backend.by("cuepool.scope", "cuepool.hold.time") == {"pool": 2}


async def test_refusals_that_come_back_together_are_one_hold(backend, caplog):
    async def refused(item):
        await asyncio.sleep(1 + item / 10)
        raise Overloaded(30)

    await Pool(10, hooks=backend.hooks()).map_settled(refused, range(10))
    assert len(caplog.messages) == 1
    assert backend.by("cuepool.scope", "cuepool.hold.time") == {"pool": pytest.approx(30.9)}


def test_an_attempt_keeps_its_own_error_if_the_wait_is_beyond_the_deadline(
    front, backend, tmp_path
):
    timeline = Timeline(tmp_path / "run.json")
    with pytest.raises(PoolDeadlineError) as caught:
        pool = front.pool(1, retry=3, deadline=60, hooks=[backend.hooks(), timeline])
        pool.run(fail, Overloaded(200))
    assert (caught.value.waiting_for, type(caught.value.__cause__)) == ("hold", Overloaded)

    assert [it.attributes["error.type"] for it in backend.spans()] == ["cuepool.Overloaded"]
    attempts = backend.by("error.type", "cuepool.attempt.duration", "count")
    assert attempts == {"cuepool.Overloaded": 1}
    assert backend.by("error.type", "cuepool.task.ended") == {"cuepool.PoolDeadlineError": 1}

    timeline.save()
    events = json.loads((tmp_path / "run.json").read_text())["traceEvents"]
    assert [it["args"]["error"] for it in events if it["ph"] == "X"] == ["Overloaded"]


# Hooks(on_breaker=)


def watched_breaker(front, key, **settings):
    """A pool whose breaker has just seen one error, that error, and the events of the hook."""
    events, error = [], OSError()
    breaker = Breaker(1, when=OSError, scope="key" if key else "pool", **settings)
    pool = front.pool(1, breaker=breaker, hooks=Hooks(on_breaker=events.append))
    with pytest.raises(OSError):
        pool.run(fail, error, key=key)
    return pool, error, events


@pytest.mark.parametrize("key", [None, "a"])
def test_the_hook_hears_a_breaker_open_and_a_probe_close_it(front, key):
    pool, error, events = watched_breaker(front, key)
    pool.run(nothing, key=key)
    front.until(lambda: len(events) > 1)
    assert [(it.state, it.key) for it in events] == [("open", key), ("closed", key)]
    assert events[0].error is error


@pytest.mark.parametrize("key", [None, "a"])
def test_the_hook_hears_a_breaker_give_up_and_a_person_close_it(front, key):
    pool, error, events = watched_breaker(front, key, give_up=0)
    pool.clear_holds(key=key)
    front.until(lambda: len(events) > 1)
    assert [(it.state, it.key) for it in events] == [("given_up", key), ("closed", key)]
    assert events[0].error is error


async def test_the_hook_hears_each_change_once_however_many_probes_fail():
    events = []
    breaker = Breaker(3, when=OSError, give_up=100)
    pool = Pool(2, breaker=breaker, hooks=Hooks(on_breaker=events.append))
    await asyncio.gather(*(pool.add(fail, OSError()) for _ in range(99)), return_exceptions=True)
    assert [(it.state, type(it.error)) for it in events] == [
        ("open", OSError),
        ("given_up", OSError),
    ]


def test_a_breaker_hook_that_raises_is_logged_and_changes_nothing(front, caplog):
    hooks = Hooks(on_breaker=lambda event: 1 / 0)
    pool = front.pool(1, breaker=Breaker(1, when=OSError), hooks=hooks)
    with pytest.raises(OSError):
        pool.run(fail, OSError())
    assert pool.stats().breaker == "open"
    assert "the on_breaker hook raised" in caplog.text
