"""`wrap`, `slot`, `close` and the rest of a service's needs, on the blocking pool."""

import contextvars
import inspect
import itertools
import os
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from cuepool import (
    Breaker,
    Hooks,
    Overloaded,
    PoolCancelledError,
    PoolClosedError,
    PoolDeadlineError,
    PoolDeadlockError,
    PoolError,
    PoolFullError,
    PoolTimeoutError,
    PoolValidationError,
    Rate,
    Retry,
    blocking,
)

from ..executors.test_blocking_interrupts import GRACE, Interrupter, was_interrupted
from ..executors.work import PATIENCE, eventually


def counts(pool):
    stats = pool.stats(keys=False)
    return stats.running, stats.succeeded, stats.failed, stats.cancelled


def until_aborted(ctx):
    eventually(lambda: ctx.signal.aborted)
    ctx.signal.raise_if_aborted()


@contextmanager
def occupied(pool, **options):
    """Another thread holds a slot for the length of the block."""
    began, may_end = threading.Event(), threading.Event()
    handle = pool.add(lambda: (began.set(), may_end.wait(PATIENCE)), **options)
    assert began.wait(PATIENCE)
    try:
        yield
    finally:
        may_end.set()
        handle.result()


# wrap


def test_every_attempt_runs_on_the_callers_thread_and_in_its_context():
    pool, seen = blocking.Pool(1, retry=2), contextvars.ContextVar("seen", default=())

    class Client:
        @pool.wrap(key=lambda self, account, **_: account)
        def charge(self, ctx, account, *, amount):
            """Take money."""
            seen.set((*seen.get(), (threading.get_ident(), ctx.key, ctx.attempt)))
            if ctx.attempt < 3:
                raise OSError
            return amount

    assert Client().charge("a", amount=5) == 5
    assert seen.get() == tuple((threading.get_ident(), "a", n) for n in (1, 2, 3))
    assert str(inspect.signature(Client().charge)) == "(account, *, amount)"
    assert Client.charge.__doc__ == "Take money."
    assert (pool.stats().retried, counts(pool)) == (2, (0, 1, 0, 0))


def test_an_error_arrives_as_it_was_raised():
    pool, error = blocking.Pool(1), KeyError("a")

    @pool.wrap
    def fail():
        raise error

    with pytest.raises(KeyError) as caught:
        fail()
    assert caught.value is error
    assert traceback.extract_tb(error.__traceback__)[-1].name == "fail"
    with pytest.raises(SystemExit):
        pool.wrap(_exit_with)(3)
    assert counts(pool) == (0, 0, 1, 1)


def _exit_with(code):
    raise SystemExit(code)


def test_threads_share_the_limits_with_the_pools_own_tasks():
    pool, inside, most = blocking.Pool(3), [], []

    def work(key):
        inside.append(key)
        most.append((len(inside), inside.count(key)))
        time.sleep(0.001)
        inside.remove(key)

    wrapped = pool.wrap(work, key=lambda key: key)
    keys = [n % 5 for n in range(100)]
    with pool, ThreadPoolExecutor(12) as threads:
        calls = threads.map(wrapped, keys)
        pool.map(work, keys, key=lambda key: key)
        list(calls)
    assert max(total for total, _ in most) <= 3
    assert {of_key for _, of_key in most} == {1}
    assert counts(pool) == (0, 200, 0, 0)


def test_a_timeout_aborts_the_signal_and_is_heard_when_the_code_has_ended():
    pool, running = blocking.Pool(1, timeout=0.01, retry=1, grace=GRACE), []

    @pool.wrap
    def slow(ctx):
        eventually(lambda: ctx.signal.aborted)
        running.append(pool.stats().running)

    with pytest.raises(PoolTimeoutError) as caught:
        slow()
    assert (caught.value.attempt, running, counts(pool)) == (2, [1, 1], (0, 0, 1, 0))


def test_a_call_that_outlives_its_grace_keeps_its_slot(caplog):
    pool = blocking.Pool(1, timeout=0.01, grace=0)

    @pool.wrap
    def deaf():
        eventually(lambda: caplog.records)
        running.append(pool.stats().running)

    running = []
    with pytest.raises(PoolTimeoutError):
        deaf()
    assert (running, counts(pool)) == ([1], (0, 0, 1, 0))


def test_a_deadline_covers_the_wait_and_the_call():
    pool = blocking.Pool(1)
    with occupied(pool):
        with pytest.raises(PoolDeadlineError):
            pool.wrap(pytest.fail, deadline=0.01)()
        with pytest.raises(PoolDeadlineError), pool.slot(deadline=0.01):
            pytest.fail("it had no slot")
    with pytest.raises(PoolDeadlineError):
        pool.wrap(until_aborted, deadline=0.01, retry=5)()
    assert pool.stats().retried == 0


def test_cancel_reaches_a_running_call_and_a_waiting_one():
    pool = blocking.Pool(1, retry=3)
    with ThreadPoolExecutor(2) as threads:
        calls = [threads.submit(pool.wrap(until_aborted)) for _ in range(2)]
        eventually(lambda: pool.stats().queued == 1)
        pool.cancel("enough")
        assert [call.exception().reason for call in calls] == ["enough"] * 2
    assert counts(pool) == (0, 0, 0, 2)


def test_an_executor_that_is_named_runs_the_function():
    pool = blocking.Pool(1)
    assert pool.wrap(lambda: threading.get_ident(), executor="thread")() != threading.get_ident()


def test_what_cannot_run_on_the_callers_thread_is_refused():
    async def coroutine(): ...

    async def rows():
        yield

    pool = blocking.Pool(1)
    for fn in (coroutine, rows):
        with pytest.raises(PoolValidationError, match=r"wrap it with a cuepool\.Pool"):
            pool.wrap(fn)
    with pytest.raises(PoolValidationError, match="executor"):
        pool.wrap(lambda: (yield), executor="thread")
    with pytest.raises(PoolDeadlockError, match="block the loop"):
        pool.run(pool.wrap(lambda: 1), executor=None)


# Nesting


def in_a_slot(pool, fn):
    with pool.slot(key="a"):
        return fn()


def in_a_generator(pool, fn):
    for _ in pool.wrap(lambda: (yield), key=lambda: "a")():
        result = fn()
    return result


OUTER = {
    "wrap": lambda pool, fn: pool.wrap(lambda: fn(), key=lambda: "a")(),
    "task": lambda pool, fn: pool.run(lambda: fn(), key="a"),
    "item": lambda pool, fn: pool.map(lambda _: fn(), [0], key=lambda _: "a")[0],
    "slot": in_a_slot,
    "generator": in_a_generator,
}


@pytest.mark.parametrize("outer", OUTER)
def test_a_nested_call_borrows_the_slot_and_the_key_on_its_own_thread(outer):
    pool, other = blocking.Pool(1, max_queued=0), blocking.Pool(1)

    @pool.wrap(key=lambda: "a", retry=Retry(attempts=2, min_delay=0.001))
    def inner(ctx):
        if ctx.attempt == 1:
            raise OSError
        return threading.get_ident()

    def calls():
        ways = [
            inner,
            pool.wrap(lambda: inner()),
            other.wrap(lambda: inner()),
            lambda: blocking.stream([0]).map(lambda _: inner()).to_list()[0],
        ]
        return {way() for way in ways} == {threading.get_ident()}

    assert OUTER[outer](pool, calls)
    assert counts(pool) == (0, 6, 0, 0)


@pytest.mark.parametrize("outer", OUTER)
def test_a_wait_that_can_never_end_raises(outer):
    pool = blocking.Pool(1)
    waits = [
        lambda: pool.run(int),
        lambda: pool.map(abs, [1]),
        lambda: in_a_slot(pool, int),
        lambda: in_a_generator(pool, int),
        pool.drain,
    ]
    for wait in waits:
        with pytest.raises(PoolDeadlockError):
            OUTER[outer](pool, wait)
    assert pool.stats().running == 0


def test_an_input_may_call_a_wrapped_function_while_its_map_waits():
    pool = blocking.Pool(2, rate=Rate(500))
    inner = pool.wrap(lambda n: n)
    assert pool.wrap(lambda: pool.map(abs, (inner(-n) for n in range(5))))() == [0, 1, 2, 3, 4]


def test_an_error_that_used_up_the_inner_retries_is_not_retried_outside():
    pool, calls = blocking.Pool(1, retry=2), []
    inner = pool.wrap(lambda: calls.append(1) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pool.run(pool.wrap(lambda: inner()))
    assert len(calls) == 3


def test_no_other_thread_or_context_borrows():
    pool = blocking.Pool(1, max_queued=0)
    inner = pool.wrap(lambda: 1)
    with pool.slot(), ThreadPoolExecutor(1) as threads:
        with pytest.raises(PoolFullError):
            contextvars.Context().run(inner)
        with pytest.raises(PoolFullError):
            threads.submit(contextvars.copy_context().run, inner).result()


# Blocks and generators


def test_the_pool_sees_how_a_block_ends_and_never_retries_it():
    errors, error = [], OSError("down")
    hooks = Hooks(on_error=lambda event: errors.append(event.error))
    pool = blocking.Pool(1, retry=3, hooks=hooks, breaker=Breaker(1))
    with pool.slot() as ctx:
        pool.cancel("stop")
        assert ctx.signal.reason == "stop"
    with pytest.raises(OSError) as caught, pool.slot():
        raise error
    assert errors == [caught.value] == [error]
    assert len(traceback.extract_tb(error.__traceback__)) == 1
    assert (pool.stats().breaker, counts(pool)) == ("open", (0, 1, 1, 0))
    pool.clear_holds()
    assert pool.stats().breaker == "closed"


def test_a_slot_serves_one_block_at_a_time():
    slot = blocking.Pool(2).slot()
    for _ in range(2):
        with slot, pytest.raises(PoolError, match="in use"), slot:
            pass


def test_a_generator_holds_its_slot_from_its_first_step_to_its_end():
    pool = blocking.Pool(1)

    @pool.wrap
    def echo(ctx):
        return (yield ctx.attempt)

    exhausted, closed, dropped, moved = (echo() for _ in range(4))
    assert counts(pool) == (0, 0, 0, 0)
    assert (next(exhausted), pool.stats().running) == (1, 1)
    with pytest.raises(StopIteration, match="sent"):
        exhausted.send("sent")
    next(closed)
    closed.close()
    next(dropped)
    del dropped
    next(moved)
    with ThreadPoolExecutor(1) as threads:
        assert threads.submit(list, moved).result() == []
    assert counts(pool) == (0, 4, 0, 0)


# Ctrl-C and forks


def retried(pool):
    return pool.wrap(lambda ctx: 1 / (ctx.attempt - 1), retry=1)


def failing_block(pool):
    with suppress(OSError), pool.slot():
        raise OSError


INTERRUPTED = {
    "wrap": lambda pool: retried(pool)(),
    "nested": lambda pool: OUTER["wrap"](pool, retried(pool)),
    "slot": lambda pool: in_a_slot(pool, pool.wrap(lambda: 1)),
    "failing slot": failing_block,
    "generator": lambda pool: in_a_generator(pool, int),
}


@pytest.mark.parametrize("name", INTERRUPTED)
def test_ctrl_c_at_any_line_leaks_no_slot(name):
    pool = blocking.Pool(1, grace=GRACE)
    INTERRUPTED[name](pool)
    for line in itertools.count(1):
        interrupter, began = Interrupter(line), time.monotonic()
        [was_raised] = was_interrupted(lambda: INTERRUPTED[name](pool), interrupter)
        if interrupter.place is None:
            break
        assert was_raised, interrupter.place
        assert pool.add(abs, -1, key="a").result(PATIENCE) == 1, interrupter.place
        pool.drain()
        assert time.monotonic() - began < GRACE, interrupter.place
    assert line > 30


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("outer", ["wrap", "slot", "generator"])
def test_the_child_of_a_fork_leaves_its_parents_job_and_has_every_slot(outer):
    pool, parent, code = blocking.Pool(1, max_queued=0, grace=0), os.getpid(), 1
    try:
        with suppress(PoolCancelledError):  # which the child gets from a wrapped call
            child = OUTER[outer](pool, os.fork)
        code = pool.run(abs, -7)
    finally:
        if os.getpid() != parent:
            os._exit(code)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == code == 7


# Refusals and control


@pytest.mark.parametrize("bound", ["max_queued", "max_queued_per_key"])
def test_a_full_pool_refuses_at_the_call(bound):
    pool = blocking.Pool(1, **{bound: 1})
    with occupied(pool, key="a"):
        queued = pool.add(abs, -1, key="a")
        for call in (pool.add, pool.run, lambda fn, key: OUTER["wrap"](pool, fn)):
            with pytest.raises(PoolFullError):
                call(int, key="a")
    assert queued.result() == 1


def test_close_lets_work_finish_and_refuses_more_until_with():
    pool = blocking.Pool(1)
    handles = [pool.add(time.sleep, 0.001) for _ in range(3)]
    assert pool.close() == []
    assert {it.status for it in handles} == {"succeeded"}
    for call in (pool.add, pool.run, lambda fn: pool.wrap(fn)(), lambda fn: in_a_slot(pool, fn)):
        with pytest.raises(PoolClosedError):
            call(lambda: 1)
    with pool:
        assert pool.add(abs, -1).result() == 1


def test_close_returns_the_handles_of_what_it_cancelled():
    pool = blocking.Pool(1, grace=GRACE)
    names = {pool.add(abs, 1): "done", pool.add(until_aborted): "running", pool.add(int): "queued"}
    eventually(lambda: pool.stats().succeeded)
    cancelled = pool.close(timeout=0.01)
    assert sorted(names[it] for it in cancelled) == ["queued", "running"]
    with pytest.raises(PoolCancelledError, match="closed"):
        cancelled[0].result()


def test_an_add_that_races_with_close_either_raises_or_runs():
    def add_until_refused(pool, handles):
        with suppress(PoolClosedError):
            while True:
                handles.append(pool.add(int, key=len(handles) % 2))

    for _ in range(10):
        pool, handles = blocking.Pool(2), []
        adder = threading.Thread(target=add_until_refused, args=(pool, handles))
        adder.start()
        pool.close()
        adder.join()
        assert [it.result() for it in handles] == [0] * len(handles)


def test_one_key_can_be_paused_cleared_and_cancelled():
    pool = blocking.Pool(4)
    for key in "abc":
        pool.pause(key=key)
    a, b, c = (pool.add(abs, -1, key=key) for key in "abc")
    assert pool.run(abs, -2, key="d") == 2
    assert pool.clear_queue(key="a") == 1
    pool.cancel(key="b")
    assert [it.status for it in (a, b, c)] == ["cancelled", "cancelled", "queued"]
    assert ([it.key for it in pool.stats().keys], pool.stats(keys=False).keys) == (["c"], ())
    pool.resume(key="c")
    assert c.result(PATIENCE) == 1


def test_clear_holds_lifts_one_keys_hold():
    pool = blocking.Pool(2)
    for key in "ab":
        with pytest.raises(Overloaded), pool.slot(key=key):
            raise Overloaded(retry_after=50)
    pool.clear_holds(key="a")
    assert [it.key for it in pool.stats().keys if it.held_for] == ["b"]
