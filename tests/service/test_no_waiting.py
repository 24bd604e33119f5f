"""`cuepool.testing.no_waiting`."""

import asyncio
import subprocess
import sys

import pytest

from cuepool import (
    Adaptive,
    Breaker,
    BreakerOpenError,
    Overloaded,
    Pool,
    Rate,
    Retry,
    Shared,
    blocking,
)
from cuepool.testing import no_waiting

from ..loops import now
from ..pool.support import Boom, Work, boom, ending_of, same


def test_importing_the_package_is_enough():
    program = "import cuepool\nwith cuepool.testing.no_waiting(): pass"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def refuse(item):
    raise Overloaded(30) if item % 2 else ConnectionRefusedError()


@pytest.mark.parametrize("concurrency", [4, Adaptive(4)], ids=["fixed", "adaptive"])
@pytest.mark.parametrize("key", [None, lambda item: item % 3])
async def test_failures_use_their_attempts_and_take_no_time(concurrency, key):
    pool = Pool.for_http(concurrency, rate=Rate(1), per_key_rate=Rate(1, per=9))
    with no_waiting():
        records = await pool.map_settled(refuse, range(40), key=key)
    assert ({(it.status, it.attempts) for it in records}, now()) == ({("rejected", 6)}, 0)
    # The block has left no debt, hold or open breaker, and the rate is back.
    assert await pool.map(lambda _: now(), range(3)) == [0, 1, 2]


async def test_keys_and_concurrency_stay():
    work = Work()
    with no_waiting():
        await Pool(2, rate=Rate(1, per=60)).map(work, "aabc", key=same)
    assert work.starts == [("a", 0), ("b", 0), ("a", 1), ("c", 1)]


async def test_a_backoff_function_is_skipped_and_a_deadline_then_met():
    pool, work = (
        Pool(1, retry=Retry(attempts=3, backoff=lambda _: 60), deadline=5),
        Work(fails=same),
    )
    with no_waiting(), pytest.raises(Boom):
        await pool.run(work, 1)
    assert work.start_times == [0, 1, 2]


async def test_a_breaker_from_before_is_passed_and_kept_and_blocks_nest():
    pool = Pool(1, breaker=Breaker(1, give_up=0))
    await ending_of(pool.run(boom))
    with no_waiting():
        with no_waiting():
            assert await pool.run(same, 1) == 1
        assert await pool.run(same, 2) == 2
    with pytest.raises(BreakerOpenError):
        await pool.run(same, 3)


async def test_it_can_begin_and_end_while_tasks_are_about_to_start():
    pool = Pool(9, rate=Rate(1, unit="coins"))

    def add():
        return pool.add(now, cost={"coins": 1})

    handles = [add(), add(), add()]
    with no_waiting():
        assert await asyncio.gather(*handles) == [0, 0, 0]
        handles = [add()]
    assert await asyncio.gather(*handles, add()) == [0, 1]


def test_it_reaches_blocking_pools_and_leaves_a_store_alone(tmp_path):
    pool = blocking.Pool.for_http(2, rate=Rate(1, per=3600), shared=Shared("api", tmp_path / "it"))
    with no_waiting():
        records = pool.map_settled(refuse, range(4))
    assert ([it.attempts for it in records], list(tmp_path.iterdir())) == ([6] * 4, [])
