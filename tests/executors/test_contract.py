"""The same promises on every executor, through every front."""

import asyncio
import os
import signal
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from loky import cpu_count

import cuepool
from cuepool import AbortSignal, FatalError, PoolCancelledError, PoolTimeoutError, blocking

from .work import Plain, Refused, eventually, hang, until


@pytest.fixture(params=["loop", "thread", "process", "external", "dask"])
def executor(request):
    if request.param == "external":
        with ThreadPoolExecutor(4) as threads:
            yield threads
    elif request.param == "dask":
        yield request.getfixturevalue("client")
    else:
        yield None if request.param == "loop" else request.param


def outcome(record):
    if record.status == "cancelled":
        raise PoolCancelledError(record.reason)
    return record.value if record.status == "fulfilled" else record.reason


def through_pool(fn, items, concurrency, executor, hooks=None, **options):
    async def main():
        async with cuepool.Pool(concurrency, executor=executor, hooks=hooks) as pool:
            return await pool.map_settled(fn, items, **options)

    return [outcome(record) for record in asyncio.run(main())]


def through_blocking_pool(fn, items, concurrency, executor, hooks=None, **options):
    with blocking.Pool(concurrency, hooks=hooks) as pool:
        records = pool.map_settled(fn, items, executor=executor, **options)
    return [outcome(record) for record in records]


def push_error(failure):
    failure.push(failure.error)


def through_stream(fn, items, hooks=None, **options):
    options["pool"] = hooks and cuepool.Pool(options["concurrency"], hooks=hooks)
    return asyncio.run(cuepool.stream(items).map_async(fn, **options).errors(push_error).to_list())


def through_blocking_stream(fn, items, hooks=None, **options):
    options["pool"] = hooks and blocking.Pool(options["concurrency"], hooks=hooks)
    return list(blocking.stream(iter(items)).map_async(fn, **options).errors(push_error))


@pytest.fixture(
    params=[through_pool, through_stream, through_blocking_pool, through_blocking_stream]
)
def settle(request, executor):
    """Gives each item's value or error. Off the loop, the function is a blocking one."""

    def settle(fn, items, concurrency=2, plain=True, **options):
        fn = Plain(fn) if plain and executor is not None else fn
        return request.param(fn, items, concurrency=concurrency, executor=executor, **options)

    return settle


@pytest.mark.posix
def test_the_limit_is_reached_and_never_passed(settle, journal):
    cores = cpu_count()

    async def work(item, ctx):
        with journal.holding("slot", places=2):
            journal.write(item)
            await until(lambda: len(journal.read()) >= min(2, cores))
            await asyncio.sleep(0.01)
        return item * 2

    assert settle(work, range(8)) == list(range(0, 16, 2))
    assert sorted(journal.read()) == list("01234567")


@pytest.mark.posix
def test_a_key_runs_one_at_a_time_in_order_across_retries(settle, journal):
    async def work(item, ctx):
        with journal.holding(item[0]):
            journal.write(f"{item}.{ctx.attempt}")
            await asyncio.sleep(0.005)
        if item == "a1" and ctx.attempt < 3:
            raise Refused(503, "busy")
        return item

    items = ["a1", "a2", "b1", "a3", "b2"]
    assert settle(work, items, concurrency=4, key=lambda item: item[0], retry=2) == items
    by_key = sorted(journal.read(), key=lambda line: line[0])
    assert by_key == ["a1.1", "a1.2", "a1.3", "a2.1", "a3.1", "b1.1", "b2.1"]


def test_errors_keep_their_type_and_traceback_and_fail_one_item(settle, executor):
    def refuse():
        raise Refused(404, "gone")

    async def work(item, ctx):
        return refuse() if item == 1 else {}[item] if item == 2 else item

    first, refused, missing, last = settle(work, range(4), retry=1)
    assert (first, last, type(missing)) == (0, 3, KeyError)
    assert (type(refused), refused.status, str(refused)) == (Refused, 404, "404 gone")
    assert "attempt 2" in refused.__notes__[-1]
    assert "in refuse" in "".join(traceback.format_exception(refused))


def test_stop_iteration_becomes_a_runtime_error(settle):
    [error] = settle(lambda item: next(iter(())), [0], plain=False)
    assert (type(error), type(error.__cause__)) == (RuntimeError, StopIteration)


def test_a_fatal_error_is_not_retried(settle, journal):
    async def work(item, ctx):
        journal.write(ctx.attempt)
        raise FatalError("no credit")

    with pytest.raises(FatalError, match="no credit"):
        raise settle(work, [0], retry=3)[0]
    assert journal.read() == ["1"]


@pytest.mark.posix
def test_a_timed_out_attempt_overlaps_neither_its_retry_nor_its_key(settle, journal):
    async def work(item, ctx):
        with journal.holding("key"):
            # The timeout counts from when the pool hears of the start, which may be a while.
            journal.write("called")
            await until(lambda: (it := journal.read()).count("heard") >= it.count("called"))
            await asyncio.sleep(0.08)

    hooks = cuepool.Hooks(on_start=lambda event: journal.write("heard"))
    errors = settle(work, range(2), key=lambda item: "k", timeout=0.02, retry=1, hooks=hooks)
    assert all(isinstance(error, PoolTimeoutError) for error in errors)
    assert [error.attempt for error in errors] == [2, 2]
    assert set(journal.read()) - {"called", "heard"} == set()


def test_a_signal_starts_nothing_more(settle, journal):
    async def work(item, ctx):
        journal.write(item)
        await until(lambda: "aborted" in journal.read())

    def abort():
        eventually(journal.read)
        stop.abort("enough")
        journal.write("aborted")

    stop = AbortSignal()
    thread = threading.Thread(target=abort)
    thread.start()
    with pytest.raises(PoolCancelledError, match="enough"):
        settle(work, range(5), concurrency=1, signal=stop, retry=3)
    thread.join()
    assert journal.read() == ["0", "aborted"]


def test_async_functions_and_awaitable_results_get_ctx_and_are_awaited(settle):
    async def describe(item, ctx):
        await asyncio.sleep(0)
        return getattr(ctx, "item", None) or ctx.input, ctx.attempt, ctx.signal.aborted

    assert settle(describe, "a", plain=False) == [("a", 1, False)]
    assert settle(lambda item, ctx: describe(item, ctx), "b", plain=False) == [("b", 1, False)]


def test_a_records_fields_go_out_and_come_back(executor):
    def work(batch, ctx):
        ctx["seen"] = [member["tenant"] for member in ctx.members]

    chain = blocking.stream("ab").with_context(lambda value: {"tenant": value.upper()}).batch(2)
    chain = chain.map_async(work, executor=executor, timeout=60).map(lambda _, ctx: ctx["seen"])
    assert chain.to_list() == [["A", "B"]]


def test_a_corrected_cost_reaches_the_rate(executor):
    def work(ctx):
        ctx.set_cost(tokens=0)
        return ctx.key, ctx.id

    rate = cuepool.Rate(100, per=3600, burst=100, unit="tokens")
    with blocking.Pool(1, rate=rate, executor=executor) as pool:
        for _ in range(2):  # the second would otherwise wait for an hour
            handle = pool.add(work, key="k", id="job", cost={"tokens": 100})
            assert handle.result(timeout=30) == ("k", "job")


@pytest.fixture(params=["client", "its executor"])
def dask(request, client):
    return client if request.param == "client" else client.get_executor()


def test_equal_calls_run_separately_on_dask(dask, journal):
    with blocking.Pool(4, executor=dask) as pool:
        pool.map(journal.write, ["same"] * 4)
    assert journal.read() == ["same"] * 4


def test_a_timed_out_dask_call_keeps_its_key_until_it_ends(dask, journal):
    def slow():
        eventually(lambda: "go" in journal.read())
        journal.write("first")

    with blocking.Pool(2, executor=dask) as pool:
        first = pool.add(slow, key="k", timeout=0.05)
        second = pool.add(journal.write, "second", key="k")
        with pytest.raises(PoolTimeoutError, match="still running"):
            first.result()
        time.sleep(0.2)
        assert (second.status, pool.stats().running) == ("queued", 1)
        journal.write("go")
    assert journal.read() == ["go", "first", "second"]


def test_what_dask_cannot_be_sent_fails_one_task(client):
    with blocking.Pool(1, executor=client) as pool:
        with pytest.raises(cuepool.PoolError, match="cannot be pickled"):
            pool.run(id, threading.Lock())
        with pytest.raises(cuepool.PoolError, match="cannot be pickled"):
            pool.run(threading.Lock)
        assert pool.run(abs, -1) == 1


def test_an_asynchronous_dask_client_works_and_its_closing_ends_the_wait(client, journal):
    from distributed import Client

    async def main():
        async with Client(client.scheduler.address, asynchronous=True) as own:
            pool = cuepool.Pool(2, executor=own)
            assert await pool.map(abs, [-1, -2]) == [1, 2]
            handle = pool.add(lambda: journal.write("in") or eventually(lambda: journal.read()[1:]))
            await until(journal.read)
        with pytest.raises(Exception, match=r"(?i)cancel"):
            await asyncio.wait_for(handle, 30)
        journal.write("out")

    asyncio.run(main())


@pytest.mark.posix
def test_killing_a_dask_worker_loses_no_item(client, journal):
    def work(item):
        if item == 5 and not journal.read():
            hang(journal)
        return item

    with blocking.Pool(4, executor=client) as pool, ThreadPoolExecutor(1) as side:
        killing = side.submit(lambda: os.kill(int(eventually(journal.read)[0]), signal.SIGKILL))
        assert pool.map(work, range(20), retry=1) == list(range(20))
        killing.result()


@pytest.mark.parametrize("through", [through_pool, through_blocking_pool])
def test_a_batch_is_one_call_and_its_retry_gets_the_same_items(through, executor):
    def label(items, ctx):
        if ctx.attempt == 1:
            raise ConnectionError
        return [(item, len(items), ctx.key) for item in items]

    options = {"batch": 3, "key": lambda item: item % 2, "retry": 1}
    assert through(label, range(8), 2, executor, **options) == [
        (item, 3 if item < 6 else 1, item % 2) for item in range(8)
    ]
