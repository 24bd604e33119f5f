import asyncio
import collections
import contextvars
import itertools
import os
import pickle
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import cuepool
from cuepool import (
    AbortSignal,
    Hooks,
    PoolCancelledError,
    PoolDeadlockError,
    PoolError,
    PoolTimeoutError,
    PoolValidationError,
    blocking,
)

from .work import PATIENCE, eventually

variable = contextvars.ContextVar("variable")


class Numbers:
    """An endless generator that tells how far it was read, and which thread closed it."""

    def __init__(self):
        self.read = 0
        self.closed_by = None
        self.items = self._generate()

    def _generate(self):
        try:
            for self.read in itertools.count(1):
                yield self.read - 1
        finally:
            self.closed_by = threading.current_thread()


class Table(dict):
    """Like a DataFrame, it iterates over the names of its columns."""

    columns = itertuples = ()


@pytest.fixture
def database():
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("create table numbers (n)")
        database.executemany("insert into numbers values (?)", [(n,) for n in range(50)])
        yield database


# The pool


def test_handles_report_wait_and_cancel():
    release = threading.Event()
    with blocking.Pool(1) as pool:
        first = pool.add(release.wait, PATIENCE, key="k", id="first")
        second, third = pool.add(int), pool.add(lambda: 1 / 0)
        assert (first.id, first.key, first.status, second.status) == (
            "first",
            "k",
            "running",
            "queued",
        )
        with pytest.raises(TimeoutError, match="first has not ended") as caught:
            first.result(timeout=0.01)
        assert not isinstance(caught.value, PoolTimeoutError)
        second.cancel("no need")
        with pytest.raises(PoolCancelledError, match="no need"):
            second.result(timeout=0)
        release.set()
        assert first.result() is True
        with pytest.raises(ZeroDivisionError):
            third.result()
        assert third.done()


def test_the_controls_reach_the_pool():
    with blocking.Pool(1) as pool:
        pool.pause()
        handles = [pool.add(int) for _ in range(3)]
        pool.resize(concurrency=5)
        assert (pool.stats().queued, pool.stats().concurrency) == (3, 5)
        assert pool.clear_queue() == 3
        pool.wait_for_size_below(1)
        last = pool.add(int)
        with pytest.raises(PoolError, match="already inside"), pool:
            pass
    assert [handle.status for handle in handles] == ["cancelled"] * 3
    assert last.status == "succeeded"


@pytest.mark.parametrize("look", ["stats", "handle", "from the loop"])
def test_tasks_added_while_the_loop_is_busy_are_seen_at_once_and_in_order(look):
    async def hold_the_loop():
        held.set()
        added.wait(PATIENCE)
        return look == "from the loop" and (pool.stats().queued, handles[-1].status)

    held, added, order = threading.Event(), threading.Event(), []
    with blocking.Pool(1) as pool:
        pool.pause()
        with blocking.Pool(1) as other:
            holder = other.add(hold_the_loop)
            held.wait(PATIENCE)
            handles = [pool.add(order.append, item, key=item % 2) for item in range(5)]
            added.set()
            if look == "stats":
                assert pool.stats().queued == 5
            elif look == "handle":
                assert handles[-1].status == "queued"
            else:
                assert holder.result() == (5, "queued")
        pool.add(order.append, 5, timeout=PATIENCE)
    assert order == list(range(6))


def test_drain_waits_for_what_tasks_add_just_before_they_end():
    def branch(depth):
        leaves.append(depth)
        for _ in range(2 * bool(depth)):
            pool.add(branch, depth - 1)

    pool, leaves = blocking.Pool(4), []
    with pool:
        pool.add(branch, 8)
    assert len(leaves) == 2**9 - 1


def test_an_error_in_the_block_cancels_and_then_drains():
    started = threading.Event()

    def work(ctx):
        started.set()
        eventually(lambda: ctx.signal.aborted)

    with pytest.raises(KeyError), blocking.Pool(1) as pool:
        handles = pool.add(work), pool.add(int)
        started.wait(PATIENCE)
        raise KeyError
    assert [handle.status for handle in handles] == ["succeeded", "cancelled"]
    assert pool.run(int) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pool: pool.add(int, timeout=-1), "timeout"),
        (lambda pool: pool.add(5), "function"),
        (lambda pool: pool.add(int, key=[]), "hashable"),
        (lambda pool: pool.add(int, key=lambda event: event), "the key itself"),
        (lambda pool: pool.add(Numbers()._generate), "generator function"),
        (lambda pool: pool.run(Numbers()._generate), "generator function"),
        (lambda pool: pool.map(abs, Table()), "itertuples"),
        (lambda pool: pool.each(abs, Table()), "itertuples"),
        (lambda pool: blocking.stream(Table()), "itertuples"),
        (lambda pool: blocking.merge([], Table()), "itertuples"),
        (lambda pool: blocking.stream([1]).flat_map(lambda _: Table()).drain(), "itertuples"),
        (lambda pool: pool.map({1}, abs), "swapped"),
        (lambda pool: pool.each(abs, 5), "iterable"),
        (lambda pool: pool.add(int).result(timeout="1"), "timeout"),
        (lambda pool: blocking.stream([]).map_async(abs, pool=cuepool.Pool(1)), "blocking.Pool"),
        (lambda pool: asyncio.run(cuepool.stream([1]).map_async(abs, pool=pool).drain()), "block"),
    ],
)
def test_bad_input_is_refused_at_the_call(call, message):
    with blocking.Pool(1) as pool, pytest.raises(PoolValidationError, match=message):
        call(pool)


@pytest.mark.posix
def test_threads_share_one_pool_and_its_limits_and_keep_their_variables(journal):
    def work(item):
        with journal.holding("slot", places=3), journal.holding(f"key{item % 2}"):
            return variable.get(), item

    def use(name):
        variable.set(name)
        options = {"key": lambda item: item % 2}
        handles = [pool.add(work, item, key=item % 2) for item in range(10)]
        return (
            pool.map(work, iter(range(10)), **options),
            sorted(record.value for record in pool.each(work, range(10), **options)),
            list(blocking.stream(range(10)).map_async(work, pool=pool, **options)),
            [handle.result() for handle in handles],
        )

    with blocking.Pool(3) as pool, ThreadPoolExecutor(6) as callers:
        for name, results in enumerate(callers.map(use, range(6))):
            assert results == ([(name, item) for item in range(10)],) * 4
    assert journal.read() == []


@pytest.mark.real_time
async def test_it_works_inside_a_running_loop():
    with blocking.Pool(2) as pool:
        assert pool.map(abs, iter([-1, -2])) == [1, 2]
        assert pool.run(asyncio.sleep, 0, "slept") == "slept"
    assert list(blocking.stream("ab").map_async(str.upper).map(str.encode)) == [b"A", b"B"]


@pytest.mark.parametrize("kind", [SystemExit, KeyboardInterrupt])
def test_an_exit_raised_by_a_task_reaches_its_caller_and_the_loop_lives_on(kind):
    def leave(*_):
        raise kind

    with blocking.Pool(1, retry=3, executor=None) as pool:
        for call in (lambda: pool.run(leave), lambda: pool.map(leave, [1])):
            with pytest.raises(kind):
                call()
        assert (pool.run(int), pool.stats().retried) == (0, 0)


def test_a_pickled_pool_is_an_empty_one_with_the_same_settings():
    with blocking.Pool(3, retry=2) as pool:
        pool.run(int)
        twin = pickle.loads(pickle.dumps(pool))
    assert (twin.stats().concurrency, twin.stats().succeeded) == (3, 0)
    assert twin.run(threading.current_thread).name == "cuepool-worker"


def test_progress_shows_the_size_of_the_input(capsys):
    with blocking.Pool(2) as pool:
        pool.map(abs, {1, 2, 3}, progress="pool")
    blocking.stream({1, 2, 3, 4}).map_async(abs).map(abs).drain(progress="stream")
    pool_line, stream_line = capsys.readouterr().err.splitlines()
    assert pool_line.startswith("pool") and "3/3" in pool_line
    assert stream_line.startswith("stream") and "4/4" in stream_line


# Input


def test_a_cursor_is_read_on_its_own_thread(database):
    with blocking.Pool(4) as pool:
        assert pool.map(sum, database.execute("select n from numbers")) == list(range(50))
        assert len(list(pool.each(sum, database.execute("select n from numbers")))) == 50


def test_an_item_starts_while_the_next_read_blocks():
    started = threading.Event()

    def items():
        yield 1
        yield started.wait(PATIENCE)

    with blocking.Pool(8) as pool:
        assert pool.map(lambda item: started.set() or item, items()) == [1, True]


@pytest.mark.parametrize("front", ["each", "stream"])
def test_input_is_read_one_window_ahead_of_the_consumer_and_closed_by_a_break(front):
    numbers, pool = Numbers(), blocking.Pool(3)
    if front == "each":
        results = pool.each(abs, numbers.items)
    else:
        results = blocking.stream(numbers.items).map_async(abs, concurrency=3)
    leads = []
    for taken, _ in enumerate(results, 1):
        time.sleep(0.002)
        leads.append(numbers.read - taken)
        if taken == 300 or (taken >= 30 and 3 in leads):
            break
    # A result can come before this thread has filled the window, so the lead varies.
    assert max(leads) == 3
    assert numbers.closed_by is threading.current_thread()
    assert pool.stats().running == 0


def test_a_slow_consumer_keeps_exactly_one_window_of_calls_ahead():
    calls = []
    chain = blocking.stream(range(40)).map_async(calls.append, concurrency=5)
    for taken, _ in enumerate(chain, 1):
        expected = min(taken + 5, 40)
        eventually(lambda expected=expected: len(calls) >= expected)
        time.sleep(0.001)
        assert len(calls) == expected


def test_a_failed_map_closes_its_input_and_an_inputs_error_is_raised_unchanged():
    def broken():
        yield 1
        raise OSError("disk")

    numbers = Numbers()
    with blocking.Pool(2) as pool:
        with pytest.raises(ZeroDivisionError):
            pool.map(lambda item: 1 / (item - 5), numbers.items)
        assert numbers.closed_by is threading.current_thread()
        with pytest.raises(OSError, match="disk"):
            pool.map(abs, broken())
        with pytest.raises(PoolError) as caught:
            pool.map_settled(abs, broken())
    assert [record.value for record in caught.value.results] == [1]


@pytest.mark.parametrize("kind", [list, collections.deque])
def test_a_sequence_keeps_its_look_ahead_and_its_cancelled_records(kind):
    other_key_ran = threading.Event()

    def work(item):
        return other_key_ran.wait(PATIENCE) if item == "a" else other_key_ran.set()

    with blocking.Pool(2) as pool:
        assert pool.map(work, kind("aaaaab"), key=str)[0] is True
        records = pool.map_settled(lambda _: pool.cancel("stop"), kind("abc"), buffer=1)
    assert [record.status for record in records] == ["fulfilled", "cancelled", "cancelled"]


@pytest.mark.parametrize("method", ["map", "each"])
def test_a_stuck_key_does_not_stop_the_others_of_a_generator(method):
    other_key_ran = threading.Event()

    def work(item):
        return other_key_ran.wait(5) if item == "a" else other_key_ran.set()

    with blocking.Pool(2) as pool:
        results = getattr(pool, method)(work, (item for item in "a" * 50 + "b"), key=str)
        assert False not in [getattr(it, "value", it) for it in results]


def test_iteration_has_one_consumer_and_can_be_closed():
    numbers = Numbers()
    with blocking.Pool(1) as pool, pool.each(abs, numbers.items) as results:
        assert [next(results).value, next(results).value] == [0, 1]
    assert numbers.closed_by is threading.current_thread()
    assert list(results) == []
    chain = blocking.stream([1])
    assert list(chain) == [1]
    with pytest.raises(PoolError, match="only once"):
        chain.to_list()


# Streams


def test_plain_operators_run_on_the_consumers_thread_even_from_a_pipeline(database):
    def count_from(n):
        return database.execute("select n from numbers where n between ? and ? + 1", (n, n))

    def save(rows):
        database.executemany("insert into saved values (?)", rows)

    database.execute("create table saved (n)")
    with blocking.Pool(2) as pool:
        invert = cuepool.pipeline().map_async(lambda row: (6 // row[0],), pool=pool)
        chain = blocking.stream([0, 2]).flat_map(count_from).through(invert)
        chain = chain.errors(lambda failure: save([(-1,)]))
        chain.through(cuepool.pipeline().batch(2).tap(save)).drain()
    assert database.execute("select n from saved").fetchall() == [(-1,), (6,), (3,), (2,)]


def test_a_slow_operator_does_not_hold_up_another_pools_timeout():
    release = threading.Event()

    def wait_for_the_timeout(_value):
        with pytest.raises(PoolTimeoutError):
            pool.run(release.wait, PATIENCE, timeout=0.01)
        release.set()

    with blocking.Pool(1) as pool:
        assert blocking.stream([1]).tap(wait_for_the_timeout).to_list() == [1]


def test_an_operators_error_is_a_record_error():
    def stop(_value):
        raise StopIteration

    chain = blocking.stream([1]).map(stop).errors(lambda failure: failure.push(failure.error))
    [error] = chain
    assert type(error) is RuntimeError
    assert "stop" in error.__notes__[0]


@pytest.mark.parametrize("front", ["map", "tap", "flat_map", "map_async", "input", "run", "add"])
def test_an_error_that_is_falsy_is_raised(front):
    class NoProblems(Exception):
        def __len__(self):
            return 0

    def fail(_):
        raise NoProblems

    with blocking.Pool(1) as pool, pytest.raises(NoProblems):
        if front == "input":
            list(pool.each(abs, map(fail, [1])))
        elif front == "run":
            pool.run(fail, 1)
        elif front == "add":
            pool.add(fail, 1).result()
        else:
            getattr(blocking.stream([1, 2, 3]), front)(fail).to_list()


def test_merge_takes_iterables_streams_and_async_iterables():
    async def letters():
        yield "x"

    doubled = blocking.stream(iter("ab")).map(lambda letter: letter * 2)
    assert sorted(blocking.merge(doubled, iter("c"), letters())) == ["aa", "bb", "c", "x"]


def test_take_reads_no_more_than_it_needs():
    numbers = Numbers()
    assert blocking.stream(numbers.items).take(3).to_list() == [0, 1, 2]
    assert (numbers.read, numbers.closed_by) == (3, threading.current_thread())


def test_a_graceful_stop_loses_no_record_that_was_read():
    numbers, stop = Numbers(), AbortSignal()

    def notice(value):
        if value == 5:
            stop.abort()
            time.sleep(0.02)

    chain = blocking.stream(numbers.items).tap(notice).take_until(stop)
    assert chain.map_async(abs, concurrency=3).to_list() == list(range(numbers.read))


def test_an_aborted_stream_hands_over_nothing_more():
    stop = AbortSignal()
    results = iter(blocking.stream(range(100)).map_async(abs, concurrency=10, signal=stop))
    next(results)
    time.sleep(0.02)
    next(results)
    stop.abort("enough")
    with pytest.raises(PoolCancelledError, match="enough"):
        next(results)


# Nesting


def test_a_task_may_use_its_own_pool():
    with blocking.Pool(3) as pool:
        assert pool.run(lambda: pool.map(abs, iter([-1, -2])) + [pool.run(int)]) == [1, 2, 0]  # noqa: RUF005


@pytest.mark.parametrize("executor", ["thread", "borrowed"])
@pytest.mark.parametrize(
    ("concurrency", "wait"),
    [
        (2, lambda pool: pool.drain()),
        (2, lambda pool: pool.run(int, key="k")),
        (1, lambda pool: pool.add(int).result()),
        (1, lambda pool: pool.map(abs, iter([1]))),
        (1, lambda pool: list(pool.each(abs, [1]))),
        (1, lambda pool: list(blocking.stream([1]).map_async(abs, pool=pool))),
        (1, lambda pool: (pool.add(int), pool.wait_for_size_below(1))),
    ],
)
def test_a_wait_that_can_never_end_is_an_error(concurrency, wait, executor):
    with ThreadPoolExecutor(2) as threads:
        pool = blocking.Pool(concurrency, executor=executor if executor == "thread" else threads)
        with pool, pytest.raises(PoolDeadlockError):
            pool.add(wait, pool, key="k").result(timeout=PATIENCE)


def test_a_hook_may_call_the_pool_but_not_wait_for_it():
    seen = []

    def follow_up(event):
        if event.id == "first":
            handle = pool.add(seen.append, pool.stats().succeeded)
            with pytest.raises(PoolDeadlockError):
                handle.result()
            with pytest.raises(PoolDeadlockError):
                list(pool.each(abs, [1]))
            seen.append("refused")

    with blocking.Pool(1, grace=1000, hooks=Hooks(on_success=follow_up)) as pool:
        pool.add(int, id="first")
    assert seen == ["refused", 1]


# Whole programs

STUCK = """
    import itertools, time
    from cuepool import blocking

    def work(item):
        print("started\\n", end="")
        time.sleep(0.05 if item else 60)

    def stall(_):
        print("started")
        time.sleep(60)

    with blocking.Pool(1, grace=0.3) as pool:
        {}
"""


@pytest.mark.posix
@pytest.mark.parametrize(
    "waiting",
    [
        "pool.map(work, itertools.count())",
        "list(pool.each(work, range(5000)))",
        "[pool.add(work, n) for n in range(200)]",
        "[pool.add(work, n) for n in range(200)][-1].result()",
        "[pool.add(work, n) for n in range(200)], time.sleep(60)",
        "pool.map(work, map(stall, range(9)))",
        "blocking.stream(range(9)).tap(stall).map_async(work).drain()",
        "blocking.stream(range(5000)).map_async(work, pool=pool).drain()",
    ],
)
def test_ctrl_c_starts_nothing_more_and_does_not_wait_for_a_stuck_call(launch, waiting):
    program = launch(STUCK.format(waiting))
    assert program.stdout.readline() == "started\n"
    os.kill(program.pid, signal.SIGINT)
    output, errors = program.communicate(timeout=PATIENCE)
    assert (output, program.returncode) == ("", -signal.SIGINT)
    assert errors.count("Traceback") == 1


@pytest.mark.posix
def test_ctrl_c_gives_one_grace_in_all_and_the_pool_stays_usable(launch):
    program = launch("""
        import signal, time
        from cuepool import blocking

        def interrupt(_):
            global began
            began = time.monotonic()
            signal.raise_signal(signal.SIGINT)
            time.sleep(60)

        try:
            with blocking.Pool(2, grace=1.5) as pool:
                pool.add(time.sleep, 60)
                pool.map(interrupt, [0])
        except KeyboardInterrupt:
            print(int((time.monotonic() - began) // 1.5))
        pool.resize(concurrency=3)
        print(pool.run(abs, -7))
    """)
    assert program.communicate(timeout=PATIENCE)[0] == "1\n7\n"
