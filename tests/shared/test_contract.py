"""What holds on either store. Two pools of one process are two members, as two processes are."""

import asyncio
import logging
import multiprocessing
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import repeat

import pytest

import cuepool
from cuepool import (
    Adaptive,
    Breaker,
    Overloaded,
    Pool,
    PoolDeadlineError,
    PoolValidationError,
    Rate,
    Retry,
    stream,
)

from .processes import most_in_window, wait_until

pytestmark = pytest.mark.real_time

DAY = 86400


async def nothing(*_):
    return "ran"


async def until(is_true):
    async with asyncio.timeout(10):
        while not is_true():
            await asyncio.sleep(0.002)


@asynccontextmanager
async def waiting(pool, reason, **options):
    """A task waits for that reason throughout the block, and runs after it."""
    handle = pool.add(nothing, **options)
    await until(lambda: pool.stats().shared_wait == reason)
    yield
    assert await asyncio.wait_for(handle, 5) == "ran"


async def is_out_of_quota(pool, **options):
    handle = pool.add(nothing, **options)
    await until(lambda: handle.done() or pool.stats().shared_wait == "rate")
    await asyncio.wait([asyncio.ensure_future(pool.drain())], timeout=0.08)
    was_refused = not handle.done()
    pool.cancel()
    await pool.drain()
    return was_refused


class Gauge:
    """No call ends before `expected` have run at once, however long the store takes over that."""

    def __init__(self, expected=1):
        self.expected = expected
        self.now = self.most = 0
        self.starts = []

    async def work(self, _=None):
        self.starts.append(time.monotonic())
        self.now += 1
        self.most = max(self.most, self.now)
        await until(lambda: self.most >= self.expected)
        await asyncio.sleep(0.01)
        self.now -= 1


@pytest.mark.parametrize(("together", "most"), [(True, 3), (False, 6)])
async def test_slots_are_shared_unless_told_otherwise(shared, together, most):
    gauge, pools = Gauge(most), [Pool(3, shared=shared(concurrency=together)) for _ in range(2)]
    await asyncio.gather(*(pool.map(gauge.work, range(12)) for pool in pools))
    assert gauge.most == most


async def test_a_key_runs_in_one_pool_at_a_time_and_holds_up_no_other(shared):
    one, other = (Pool(5, shared=shared(concurrency=False)) for _ in range(2))
    block = one.slot(key=("a", 1))
    await block.__aenter__()
    async with waiting(other, "key", key=("a", 1)):
        assert await other.run(nothing, key="b") == await other.run(nothing) == "ran"
        assert [it.shared_wait for it in other.stats().keys] == ["key"]
        await block.__aexit__(None, None, None)
    assert other.stats().shared_wait is None


async def test_a_keys_limit_is_shared_and_its_order_holds(shared):
    gauge, began = Gauge(3), {0: [], 1: []}

    async def run(which):
        async def work(item):
            began[which].append(item)
            await gauge.work()

        await Pool(9, per_key_concurrency=3, shared=shared()).map(work, range(12), key=lambda _: 1)

    await asyncio.gather(run(0), run(1))
    assert gauge.most == 3
    assert began == {0: list(range(12)), 1: list(range(12))}


async def test_each_pool_applies_its_own_limit_to_the_common_count(shared):
    small, large = Pool(1, shared=shared()), Pool(Adaptive(3, min=2), shared=shared())
    done = asyncio.Event()
    large.add(done.wait)
    await until(lambda: large.stats().running)
    async with waiting(small, "slots"):
        assert await large.run(nothing) == "ran"
        done.set()


@pytest.mark.parametrize(
    ("option", "before", "after"),
    [("rate", Rate(20, per=0.2), Rate(4, per=0.2)), ("concurrency", 20, 3)],
)
async def test_a_pool_with_a_lower_limit_is_not_starved(shared, option, before, after):
    starts = []

    async def work(who):
        starts.append(who)
        await asyncio.sleep(0.02 + len(starts) % 7 / 100)

    limits = {"concurrency": 20, option: before}
    pools = {who: Pool(**limits, shared=shared()) for who in ("loose", "strict")}
    jobs = [asyncio.ensure_future(pool.map(work, repeat(who))) for who, pool in pools.items()]
    await until(lambda: len(starts) > 20)
    pools["strict"].resize(**{option: after})
    await asyncio.sleep(0.2)
    starts.clear()
    await until(lambda: starts.count("strict") >= 2)
    starts.clear()
    await until(lambda: starts.count("strict") >= 18)  # either can have six turns in a row
    assert starts.count("loose") >= 5
    for job in jobs:
        job.cancel()
    await asyncio.wait(jobs)


async def test_a_pool_whose_daily_quota_is_spent_stops_no_pool_with_a_larger_one(shared):
    strict, loose = (Pool(5, rate=Rate(it, per=DAY, burst=it), shared=shared()) for it in (1, 999))
    await strict.run(nothing)
    strict.add(nothing)
    for _ in range(25):
        await asyncio.sleep(0.1)
        assert await asyncio.wait_for(loose.run(nothing), 5) == "ran"
    assert strict.stats().shared_wait == "rate"
    strict.cancel()
    await strict.drain()


@pytest.mark.parametrize("option", ["rate", "per_key_rate"])
async def test_no_window_holds_more_than_the_rate(shared, option):
    gauge, limits = Gauge(), {option: Rate(10, per=0.1), "per_key_concurrency": 20}
    pools = [Pool(20, shared=shared(), **limits) for _ in range(3)]
    await asyncio.gather(*(it.map(gauge.work, range(10), key=lambda _: "k") for it in pools))
    assert max(gauge.starts) - min(gauge.starts) > 0.25
    assert most_in_window(gauge.starts, 0.1 - 0.03) <= 10  # a start may be 30 ms late


async def test_a_quota_counts_weights_and_their_corrections(shared):
    rate = Rate(100, per=DAY, burst=100, unit="tokens")
    one, other = (Pool(5, rate=rate, shared=shared()) for _ in range(2))
    contexts = []
    await one.run(lambda ctx: contexts.append(ctx), cost={"tokens": 90})
    async with waiting(other, "rate", cost={"tokens": 60}):
        contexts[0].set_cost(tokens=20)
        await asyncio.sleep(0.05)
        other.resize(rate=rate)  # it would ask again by itself, in a second
    await other.run(lambda ctx: ctx.set_cost(tokens=19), cost={"tokens": 1})
    await other.run(nothing, cost={"tokens": 1})
    assert await is_out_of_quota(one, cost={"tokens": 1})


async def test_a_slower_pool_does_not_stretch_the_idle_time_before_a_late_correction(shared):
    async def overrun(ctx):
        for _ in range(10):
            await asyncio.sleep(0.03)
            await fast.run(nothing, cost={"tokens": 0})
        ctx.set_cost(tokens=2)

    fast = Pool(5, rate=Rate(10_000, per=0.2, unit="tokens"), shared=shared())
    await fast.run(overrun, cost={"tokens": 1})
    await fast.run(nothing, cost={"tokens": 0})  # the store has the correction by then
    slow = Pool(5, rate=Rate(10, per=0.2, unit="tokens"), shared=shared())
    assert await asyncio.wait_for(slow.run(nothing, cost={"tokens": 1}), 5) == "ran"


async def test_starts_that_were_booked_and_never_came_are_given_back(shared):
    rate = Rate(4, per=DAY, burst=4)
    one, other = (Pool(5, rate=rate, shared=shared()) for _ in range(2))
    for _ in range(4):
        one.add(nothing)
    await asyncio.sleep(0)
    time.sleep(0.1)  # the store answers meanwhile
    one.cancel()
    await one.drain()
    await asyncio.wait_for(other.map(nothing, range(4)), 5)
    assert await is_out_of_quota(other)


async def test_a_new_window_starts_from_the_old_ones_history(shared):
    await Pool(5, rate=Rate(9, per=DAY, burst=9), shared=shared()).map(nothing, range(3))
    pool = Pool(5, rate=Rate(3, per=3600, burst=3), shared=shared())
    async with waiting(pool, "rate"):
        pool.resize(rate=Rate(400_000, per=3600))


def test_a_script_that_is_run_twice_keeps_to_a_daily_quota(name, store):
    script = f"""if True:
        import cuepool
        shared = cuepool.Shared({name!r}, {store!r})
        rate = cuepool.Rate(3, per={DAY}, burst=3)
        pool = cuepool.blocking.Pool(1, rate=rate, shared=shared, deadline=5)
        for _ in range(2):
            print(pool.run(str, "ran"))
    """
    runs = [subprocess.run([sys.executable, "-c", script], capture_output=True) for _ in range(2)]
    assert [run.stdout.count(b"ran") for run in runs] == [2, 1]
    assert b"comes before its next start" in runs[1].stderr


@pytest.mark.parametrize("key", [None, "a"])
async def test_a_hold_stops_every_pool_until_one_lifts_it(shared, key):
    async def refused():
        raise Overloaded(60)

    one, other, third = (Pool(5, shared=shared()) for _ in range(3))
    with pytest.raises(Overloaded):
        await one.run(refused, key=key)
    await one.drain()
    with pytest.raises(PoolDeadlineError, match="comes before"):
        async with asyncio.timeout(5):
            while await third.run(nothing, key=key, deadline=30):  # until the store has heard
                await asyncio.sleep(0.01)
    async with waiting(other, "hold", key=key):
        stats = other.stats()
        # Clocks are matched to within a round trip, which counts as part of the hold.
        assert 55 < (stats.keys[0] if key else stats).held_for < 61
        other.clear_holds()


@pytest.mark.parametrize("key", [None, "a"])
async def test_a_restarted_process_shows_the_hold_that_fails_its_calls(shared, key):
    async def refused():
        raise Overloaded(600)

    with pytest.raises(Overloaded):
        await Pool(5, shared=shared()).run(refused, key=key)
    restarted = Pool(5, shared=shared(), deadline=2)
    with pytest.raises(PoolDeadlineError, match="hold"):
        while await restarted.run(nothing, key=key):  # until the store has heard
            await asyncio.sleep(0.01)
    await restarted.drain()
    [stats] = restarted.stats().keys if key else [restarted.stats()]
    assert (stats.waiting_for, stats.shared_wait, stats.queued) == ("hold", "hold", 0)
    assert 590 < stats.held_for < 601

    Pool(5, shared=shared()).clear_holds()
    await asyncio.sleep(0.2)
    assert await restarted.run(nothing, key=key, deadline=None) == "ran"
    assert (restarted.stats().held_for, restarted.stats().keys) == (0, ())


async def test_priority_comes_first_among_tasks_that_wait_for_the_store(shared):
    holder, pool, order = Pool(1, shared=shared()), Pool(1, shared=shared()), []
    async with holder.slot():
        for priority, key in enumerate(["a", None, "b", None, "c"]):
            pool.add(order.append, priority, key=key, priority=priority)
            await until(lambda: pool.stats().shared_wait == "slots")
    await pool.drain()
    assert order == [4, 3, 2, 1, 0]


async def test_a_pause_while_a_task_waits_for_its_booking_loses_nothing(shared):
    pool = Pool(2, shared=shared())
    handle = pool.add(nothing, key="a")
    pool.pause()
    await asyncio.sleep(0.01)
    pool.resume()
    assert await asyncio.wait_for(handle, 5) == "ran"


async def test_a_long_queue_of_keys_is_not_gone_through_for_each_booking(shared):
    asked = []
    pool = Pool(8, rate=Rate(500), per_key_rate=asked.append, shared=shared())
    for key in range(3000):
        pool.add(nothing, key=key)
    asked.clear()
    await until(lambda: pool.stats(keys=False).succeeded > 60)
    pool.cancel()
    assert max(asked) < pool.stats().succeeded + 300


async def test_wrapped_functions_call_each_other_on_a_full_pool(shared):
    pool = Pool(1, rate=Rate(4, per=DAY, burst=4), shared=shared())

    @pool.wrap(key=lambda *keys: keys[0])
    async def call(*keys):
        return await call(*keys[1:]) if keys[1:] else "ran"

    outer = asyncio.ensure_future(call("a", "a", "b", None))
    await asyncio.sleep(0)
    queued = pool.add(nothing)
    assert await asyncio.wait_for(outer, 5) == "ran"
    await until(lambda: pool.stats().shared_wait == "rate")
    queued.cancel()
    await pool.drain()


async def test_fair_tenants_share_what_the_store_grants(shared):
    pool, order = Pool(8, per_key_concurrency=8, rate=Rate(300), fair=True, shared=shared()), []
    for key in "a" * 60 + "b" * 20:
        pool.add(order.append, key, key=key)
    await pool.drain()
    assert order[:50].count("b") >= 15


async def test_a_breaker_probes_and_closes(shared):
    calls = []

    async def flaky(item):
        calls.append(item)
        if len(calls) <= 3:
            raise ConnectionError
        return item

    retry = Retry(attempts=5, min_delay=0.01)
    pool = Pool(2, retry=retry, breaker=Breaker(2), shared=shared())
    assert await pool.map(flaky, range(8), key=lambda it: it % 4) == list(range(8))


async def test_streams_threads_retries_and_timeouts_give_back_their_places(shared):
    async def slow_once(item, ctx):
        await asyncio.sleep(9 if ctx.attempt == 1 and item == 3 else 0)
        return item

    pool = Pool(2, timeout=0.05, retry=Retry(attempts=2, min_delay=0), shared=shared())
    records = stream(range(9)).map_async(slow_once, pool=pool, key=lambda it: it % 2)
    assert [it async for it in records] == list(range(9))
    assert await pool.map(abs, range(9), executor="thread", timeout=None) == list(range(9))
    assert await asyncio.wait_for(Pool(1, shared=shared()).run(nothing, key=1), 5) == "ran"


async def test_a_loop_that_is_always_late_still_gets_starts(shared):
    task = asyncio.ensure_future(Pool(3, rate=Rate(1000), shared=shared()).map(nothing, range(3)))
    for _ in range(40):
        if not task.done():
            time.sleep(0.045)
            await asyncio.sleep(0)
    assert task.done()


def test_a_pool_moves_between_loops_and_a_closed_one_holds_nothing(shared):
    pool, loop = Pool(1, shared=shared()), asyncio.new_event_loop()
    loop.set_exception_handler(lambda loop, context: None)  # it reports the tasks that are left

    async def leave_running():
        pool.add(asyncio.Event().wait, key="a")
        await until(lambda: pool.stats().running)

    loop.run_until_complete(leave_running())
    loop.close()
    for each in (Pool(1, shared=shared()), pool, pool):
        assert asyncio.run(asyncio.wait_for(each.run(nothing, key="a"), 5)) == "ran"


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_pool_made_before_a_fork_works_in_each_child(shared):
    fork = multiprocessing.get_context("fork")
    pool, running, most = (
        cuepool.blocking.Pool(2, shared=shared()),
        fork.Value("i"),
        fork.Value("i"),
    )

    def work(_):
        with running.get_lock():
            running.value += 1
            most.value = max(most.value, running.value)
        wait_until(lambda: most.value >= 2)
        time.sleep(0.01)
        with running.get_lock():
            running.value -= 1

    busy = threading.Thread(target=pool.map, args=(work, range(20)))
    busy.start()
    wait_until(lambda: most.value)
    children = [fork.Process(target=pool.map, args=(work, range(8))) for _ in range(2)]
    for child in children:
        child.start()
    for each in (*children, busy):
        each.join(30)
    assert [child.exitcode for child in children] == [0, 0]
    assert most.value == 2
    assert pool.run(abs, -1, deadline=5) == 1  # they have left no lease behind


async def test_a_key_with_no_stable_hash_fails_its_own_task(shared, caplog):
    @dataclass(frozen=True)
    class Account:
        id: int

    pool = Pool(2, shared=shared())
    with pytest.raises(PoolValidationError, match=r"type object does not.*key=account\.id"):
        await pool.run(nothing, key=("a", object()))
    assert await pool.run(nothing, key=Account(1)) == "ran"
    assert not [it for it in caplog.records if it.levelno >= logging.WARNING]
