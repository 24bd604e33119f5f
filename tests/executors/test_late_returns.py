"""Calls that cannot be stopped, and return long after their timeout and grace."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cuepool import Pool, PoolDeadlineError, PoolTimeoutError, Rate, Retry, blocking

from .work import PATIENCE

RETRY = Retry(attempts=3, backoff="exponential", min_delay=0.01)


@pytest.mark.parametrize("where", ["thread", "executor", "wrap", "generator"])
def test_the_retry_follows_when_the_call_returns(where):
    def call(ctx):
        if ctx.attempt == 1:
            time.sleep(0.4)
        return ctx.attempt

    def items(ctx):
        yield call(ctx)

    with ThreadPoolExecutor(1) as executor:
        chosen = executor if where == "executor" else "thread"
        pool = blocking.Pool(1, timeout=0.2, grace=0.01, retry=20, executor=chosen)
        ways = {"wrap": pool.wrap(call), "generator": lambda: next(pool.wrap(items)())}
        assert ways.get(where, lambda: pool.run(call))() == 2


def test_one_that_outlasts_the_time_of_its_retries_fails_and_is_not_retried():
    may_return, calls = threading.Event(), []

    def call():
        calls.append(may_return.wait(PATIENCE))

    with blocking.Pool(1, timeout=0.05, grace=0.01, retry=RETRY) as pool:
        with pytest.raises(PoolTimeoutError, match=r"grace and 0\.13 s more, so it is not retried"):
            pool.run(call)
        may_return.set()
    assert calls == [True]


def test_a_deadline_ends_the_wait_for_it():
    may_return = threading.Event()
    with blocking.Pool(1, timeout=0.05, grace=0.01, retry=9999, deadline=0.2) as pool:
        with pytest.raises(PoolDeadlineError):
            pool.run(may_return.wait, PATIENCE)
        assert pool.stats().running == 1
        may_return.set()


# A wrapped plain function that is given to its own pool


@pytest.mark.real_time
@pytest.mark.parametrize("executor", [None, "thread"])
async def test_it_takes_one_slot_and_spends_the_rate_once(executor):
    async with Pool(1, rate=Rate(3, per=3600, burst=3), executor=executor) as pool:
        assert await pool.map(pool.wrap(abs), [-1, -2, -3], deadline=PATIENCE) == [1, 2, 3]


def test_on_a_blocking_pool_too():
    with blocking.Pool(1, rate=Rate(3, per=3600, burst=3), deadline=PATIENCE) as pool:
        assert pool.map(pool.wrap(abs, executor="thread"), [-1, -2, -3]) == [1, 2, 3]


@pytest.mark.real_time
@pytest.mark.parametrize("whose", ["pool", "wrap"])
async def test_its_timeout_is_reported_while_it_keeps_the_slot(whose):
    may_return, timeout = threading.Event(), {"timeout": 0.05}
    options = timeout if whose == "pool" else {}
    async with Pool(1, executor="thread", grace=PATIENCE, **options) as pool:
        with pytest.raises(PoolTimeoutError, match="cannot be stopped"):
            await pool.run(pool.wrap(may_return.wait, **timeout), PATIENCE)
        assert pool.stats().running == 1
        may_return.set()


@pytest.mark.real_time
@pytest.mark.parametrize("whose", ["pool", "wrap"])
async def test_its_retry_follows_when_it_returns(whose):
    def call():
        calls.append(time.sleep(0 if calls else 0.4))

    calls, timeout = [], {"timeout": 0.2}
    options = timeout if whose == "pool" else {}
    async with Pool(1, executor="thread", grace=0.01, retry=20, **options) as pool:
        await pool.run(pool.wrap(call, **timeout))
    assert len(calls) == 2
