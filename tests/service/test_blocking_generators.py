"""Wrapped generators and deadlocks on blocking pools."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cuepool import (
    PoolCancelledError,
    PoolDeadlineError,
    PoolDeadlockError,
    PoolTimeoutError,
    blocking,
)

from ..executors.work import PATIENCE, eventually
from ..pool.support import Boom, same, totals


def until_aborted(ctx):
    eventually(lambda: ctx.signal.aborted)


def on_threads(calls):
    """What each returns, or the class of its error."""
    endings = {}

    def note(call):
        try:
            endings[call] = call()
        except Exception as error:
            endings[call] = type(error)

    threads = [threading.Thread(target=note, args=[it], daemon=True) for it in calls]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(PATIENCE)
    return [endings[it] for it in calls]


def test_it_is_retried_on_its_callers_thread_until_its_first_item():
    pool, events = blocking.Pool(1, retry=9, timeout=0.2), []

    @pool.wrap
    def items(ctx):
        try:
            if ctx.attempt == 1:
                raise Boom
            if ctx.attempt == 2:
                until_aborted(ctx)
            yield ctx.attempt
            raise Boom
        finally:
            events.append(threading.current_thread())

    reply = items()
    assert next(reply) == 3
    with pytest.raises(Boom):
        next(reply)
    assert (events, totals(pool)) == ([threading.current_thread()] * 3, (0, 1, 0))


def test_the_timeout_bounds_each_wait_and_the_deadline_only_the_first():
    pool = blocking.Pool(1)

    def items(ctx, prompt):
        yield from prompt
        until_aborted(ctx)
        yield "late"

    reply = pool.wrap(items, timeout=0.2, deadline=0.2)("ab")
    assert next(reply) == "a"
    time.sleep(0.25)
    assert next(reply) == "b"
    with pytest.raises(PoolTimeoutError) as raised:
        next(reply)
    assert raised.type is PoolTimeoutError
    with pytest.raises(PoolDeadlineError):
        next(pool.wrap(items, deadline=0.05)(""))
    assert (pool.stats().running, totals(pool)) == (0, (0, 2, 0))


def test_a_cancel_closes_it_at_its_next_read():
    pool = blocking.Pool(1)

    @pool.wrap
    def items():
        yield from "ab"

    reply = items()
    next(reply)
    pool.cancel("why")
    with pytest.raises(PoolCancelledError, match="why"):
        next(reply)
    assert totals(pool) == (0, 0, 1)


@pytest.mark.parametrize("is_callers_executor", [False, True])
def test_it_is_closed_on_the_thread_of_a_task_that_fails_with_it_half_read(is_callers_executor):
    pool, is_own_thread = blocking.Pool(2), []

    @pool.wrap
    def items():
        opener = threading.get_ident()
        try:
            yield from "ab"
        finally:
            is_own_thread.append(threading.get_ident() == opener)

    def half_read(_):
        reply = items()
        next(reply)
        raise Boom

    with ThreadPoolExecutor(3) as executor:
        tasks = blocking.Pool(3, executor=executor if is_callers_executor else "thread")
        records = tasks.map_settled(half_read, range(6), timeout=PATIENCE)
    assert ({type(it.reason) for it in records}, is_own_thread) == ({Boom}, [True] * 6)
    eventually(lambda: totals(pool) == (0, 0, 6))


@pytest.mark.parametrize("reader", ["map", "each", "wrapped stage"])
def test_generators_that_fill_the_pool_and_feed_it_complete_or_raise(reader):
    pool, all_open = blocking.Pool(4), threading.Barrier(4)

    @pool.wrap
    def pages():
        all_open.wait(PATIENCE)
        yield from range(9)

    def read():
        if reader == "wrapped stage":
            return blocking.stream(pages()).map_async(pool.wrap(same)).to_list()
        if reader == "each":
            return sorted(it.value for it in pool.each(same, pages()))
        return pool.map(same, pages())

    endings = on_threads([lambda: read() for _ in range(4)])
    assert {str(it) for it in endings} == {str(PoolDeadlockError), str(list(range(9)))}
    eventually(lambda: pool.stats().running == 0)


def test_two_pools_that_fill_up_with_calls_of_each_other():
    one, two, both_run = blocking.Pool(1), blocking.Pool(1), threading.Barrier(2)

    def outer(other):
        both_run.wait(PATIENCE)
        return other.run(same, "done")

    endings = on_threads([lambda: one.run(outer, two), lambda: two.run(outer, one)])
    assert set(endings) == {"done", PoolDeadlockError}
