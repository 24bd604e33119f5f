"""What a pool does and shows while its Redis is down, with a fallback and without."""

import asyncio
import signal
import threading

import pytest

import cuepool
from cuepool import Overloaded, Pool, PoolDeadlineError, Rate, Shared, SharedStoreError

from .processes import wait_until
from .test_contract import DAY, Gauge, nothing, until, waiting

pytestmark = pytest.mark.real_time


@pytest.fixture
def alone(own_server):
    """One of three processes."""
    return Shared("name", own_server.url, fallback=3)


async def count_starts(pool, tasks, **options):
    """How many of so many tasks the pool lets start for now."""
    handles = [pool.add(nothing, **options) for _ in range(tasks)]
    await until(lambda: pool.stats().waiting_for == "rate" and not pool.stats().running)
    started = sum(handle.done() for handle in handles)
    pool.cancel()
    await pool.drain()
    return started


async def test_a_deadline_that_passes_in_an_outage_names_the_store(own_server):
    pool = Pool(2, shared=Shared("name", own_server.url))
    await pool.run(nothing)
    own_server.kill()
    for key in (None, "a"):
        with pytest.raises(PoolDeadlineError, match="store") as caught:
            await pool.run(nothing, key=key, deadline=0.2)
        assert caught.value.waiting_for == "store"


@pytest.mark.parametrize("was_used", [True, False])
async def test_an_idle_pool_shows_an_outage_and_its_end(own_server, was_used):
    pool = Pool(2, shared=Shared("name", own_server.url))
    if was_used:
        await pool.run(nothing)
        await asyncio.sleep(0.1)
    own_server.kill()
    await until(lambda: pool.stats().shared_wait == "outage")
    assert pool.stats().waiting_for == "store"
    own_server.start()
    await until(lambda: pool.stats().shared_wait is None)
    assert await pool.run(nothing) == "ran"


async def test_pools_that_are_closed_or_replaced_stop_monitoring(server, name):
    before = set(threading.enumerate())
    pools = [Pool(1, shared=Shared(name, server.url)) for _ in range(5)]
    for pool in pools:
        await pool.run(nothing)
    await pools[-1].close()
    await until(lambda: set(threading.enumerate()) <= before)


@pytest.mark.parametrize("is_down_at_first", [True, False])
async def test_a_fallback_has_its_share_of_the_slots(own_server, alone, is_down_at_first, caplog):
    pool, gauge = Pool(7, shared=alone), Gauge(2)
    if not is_down_at_first:
        await pool.run(nothing)
    own_server.kill()
    await pool.map(gauge.work, range(12), key=lambda it: it % 5)
    assert gauge.most == 2
    assert pool.stats().shared_wait == "outage"

    gauge = Gauge(7)
    job = asyncio.ensure_future(pool.map(gauge.work, range(12)))
    await until(lambda: gauge.now == 2)
    own_server.start()
    await job
    assert gauge.most == 7
    assert caplog.text.count("goes on alone with 1/3") == 1


async def test_a_fallback_keeps_slots_that_were_never_shared_and_its_own_keys(own_server):
    own_server.kill()
    pool = Pool(6, shared=Shared("name", own_server.url, concurrency=False, fallback=3))
    for key, most in [(None, 6), (lambda _: "a", 1)]:
        gauge = Gauge(most)
        await pool.map(gauge.work, range(8), key=key)
        assert gauge.most == most


@pytest.mark.parametrize("option", ["rate", "per_key_rate"])
async def test_a_fallback_has_its_share_of_a_rate_and_reports_it(own_server, alone, option):
    own_server.kill()
    pool, other = (Pool(9, **{option: Rate(9, per=DAY, burst=9)}, shared=alone) for _ in range(2))
    assert await count_starts(pool, 9, key="a") == 3
    waiter = pool.add(nothing, key="a")
    own_server.start()
    assert await asyncio.wait_for(waiter, 5) == "ran"
    assert await count_starts(other, 9, key="a") == 5

    own_server.kill()
    await until(lambda: pool.stats().shared_wait == "outage")
    assert await count_starts(pool, 9, key="a") == 0  # a second outage gives no second share


async def test_a_share_of_less_than_one_start_keeps_the_pace(own_server, alone):
    own_server.kill()
    pool, gauge = Pool(9, rate=Rate(1, per=0.05), shared=alone), Gauge()
    await pool.map(gauge.work, range(4))
    assert gauge.starts[-1] - gauge.starts[0] > 0.4


async def test_a_fallback_counts_costs_and_their_corrections(own_server, alone):
    own_server.kill()
    rate = Rate(300, per=DAY, burst=300, unit="tokens")
    pool = Pool(9, rate=rate, shared=alone)
    # The estimate is beyond the share, but within the rate.
    await pool.run(lambda ctx: ctx.set_cost(tokens=40), cost={"tokens": 200})
    assert await count_starts(pool, 9, cost={"tokens": 20}) == 3
    own_server.start()
    await until(lambda: pool.stats().shared_wait is None)
    await pool.run(nothing, cost={"tokens": 0})  # the store has heard by then
    assert await count_starts(Pool(9, rate=rate, shared=alone), 9, cost={"tokens": 50}) == 4


async def test_tasks_outlast_an_outage_and_then_hold_their_keys_again(own_server):
    shared, done = Shared("name", own_server.url, lease=0.6, fallback=2), asyncio.Event()

    async def work(ctx):
        await done.wait()
        return ctx.signal.aborted

    pool = Pool(8, shared=shared)
    handles = [pool.add(work, key="before")]
    await until(lambda: pool.stats().running)
    own_server.kill()
    handles.append(pool.add(work, key="during"))
    await asyncio.sleep(0.8)
    own_server.start()
    await until(lambda: len(own_server.client.keys()) == 3)
    other = Pool(8, shared=Shared("name", own_server.url))
    late = other.add(nothing, key="before")
    async with waiting(other, "key", key="during"):
        await until(lambda: [it.shared_wait for it in other.stats().keys] == ["key", "key"])
        done.set()
    assert await asyncio.gather(*handles, late) == [False, False, "ran"]


@pytest.mark.posix
async def test_a_fallback_does_not_wait_for_a_silent_store_to_time_out(own_server):
    pool = Pool(3, shared=Shared("name", f"{own_server.url}?socket_timeout=30", fallback=3))
    await pool.run(nothing)
    own_server.process.send_signal(signal.SIGSTOP)
    assert await pool.run(nothing, key="a", deadline=10) == "ran"
    own_server.process.send_signal(signal.SIGCONT)
    await until(lambda: pool.stats().shared_wait is None)
    assert await Pool(1, shared=Shared("name", own_server.url)).run(nothing, key="a", deadline=5)


@pytest.mark.parametrize("key", [None, "a"])
async def test_a_fallback_keeps_a_hold_that_it_knows_of(own_server, alone, key):
    async def refused():
        raise Overloaded(60)

    with pytest.raises(Overloaded):
        await Pool(3, shared=alone).run(refused, key=key)
    pool = Pool(3, shared=alone)
    with pytest.raises(PoolDeadlineError):
        while await pool.run(nothing, key=key, deadline=5):  # until the store has heard
            await asyncio.sleep(0.01)
    own_server.kill()
    await until(lambda: pool.stats().shared_wait == "outage")
    with pytest.raises(PoolDeadlineError, match="hold"):
        await pool.run(nothing, key=key, deadline=5)


async def test_a_fallback_hides_no_wrong_password(start_server):
    server = start_server(password="dummy")
    with pytest.raises(SharedStoreError, match="Authentication"):
        await Pool(3, shared=Shared("name", server.url, fallback=3)).run(nothing)


def test_a_blocking_pool_and_its_nested_calls_fall_back(own_server, alone):
    own_server.kill()
    with cuepool.blocking.Pool(3, shared=alone) as pool:
        inner = pool.wrap(abs)
        outer = pool.wrap(lambda number: inner(number))
        assert outer(-1) == 1
        assert pool.map(abs, [-1, -2]) == [1, 2]
        wait_until(lambda: pool.stats().shared_wait == "outage")
