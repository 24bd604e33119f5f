"""`wrap` and `slot`, whose attempts run in their caller's own task."""

import asyncio
import contextlib
import contextvars
import gc
import inspect
import threading
from functools import partial

import anyio
import pytest

from cuepool import (
    AbortSignal,
    Adaptive,
    Breaker,
    FatalError,
    Overloaded,
    Pool,
    PoolCancelledError,
    PoolDeadlineError,
    PoolDeadlockError,
    PoolError,
    PoolFullError,
    PoolTimeoutError,
    PoolValidationError,
    Rate,
    Retry,
)

from ..loops import VirtualLoop, now, run, turns
from ..pool.support import (
    Boom,
    Events,
    Work,
    after_turns,
    assert_whole,
    ending_of,
    every_offset,
    fail_after,
    later,
    load,
    nap,
    outlast_cancels,
    same,
    started,
    totals,
)

variable = contextvars.ContextVar("variable")


def in_slot(pool, **options):
    def decorate(fn):
        async def guarded(*args):
            async with pool.slot(**options):
                return await fn(*args)

        return guarded

    return decorate


every_guard = pytest.mark.parametrize("guard", [Pool.wrap, in_slot], ids=["wrap", "slot"])


@every_guard
async def test_callers_take_turns_within_the_limits(guard):
    pool, work = Pool(2, rate=Rate(10)), Work()
    assert await asyncio.gather(*map(guard(pool)(work), range(4))) == [0, 1, 2, 3]
    assert (work.start_times, totals(pool)) == ([0, 0.1, 1, 1.1], (4, 0, 0))


async def test_it_runs_in_the_callers_task_and_shares_its_variables():
    @Pool(1).wrap
    async def change():
        variable.set(variable.get() + 1)
        return asyncio.current_task()

    variable.set(1)
    assert (await change(), variable.get()) == (asyncio.current_task(), 2)


async def test_a_method_keeps_its_signature_and_its_labels_come_from_its_arguments():
    pool = Pool(9, rate=Rate(10, unit="cents", burst=10))

    class Bank:
        @pool.wrap(
            key=lambda self, account, **_: account, cost=lambda *_, amount, **__: {"cents": amount}
        )
        async def charge(self, account: str, *, amount: int) -> float:
            """Take money."""
            return await nap(1) and now()

    charge = Bank().charge
    calls = [charge("a", amount=5), charge("a", amount=1), charge(account="b", amount=5)]
    assert await asyncio.gather(*calls) == [1, 2, 1]
    assert (str(inspect.signature(charge)), charge.__doc__) == (
        "(account: str, *, amount: int) -> float",
        "Take money.",
    )
    assert inspect.iscoroutinefunction(charge)


async def first(ctx, a, b=2):
    return ctx.attempt, a, b


async def last(a, b=2, *, ctx):
    return ctx.attempt, a, b


@pytest.mark.parametrize("fn", [first, last])
async def test_ctx_is_filled_and_leaves_the_signature(fn):
    wrapped = Pool(1).wrap(fn)
    assert [await wrapped(0), await wrapped(0, 5), await wrapped(a=0)] == [
        (1, 0, 2),
        (1, 0, 5),
        (1, 0, 2),
    ]
    assert str(inspect.signature(wrapped)) == "(a, b=2)"
    assert await Pool(1).run(wrapped, 0) == (1, 0, 2)


async def test_retries_and_timeouts_apply_and_backoff_holds_no_slot():
    pool = Pool(1, timeout=1, retry=Retry(retries=1, min_delay=5))
    caller = await started(pool.wrap(nap)(9))
    await nap(2)
    assert load(pool) == (0, 0, 1)
    assert (type(await ending_of(caller)), now(), caller.cancelling()) == (PoolTimeoutError, 7, 0)


async def test_the_caller_hears_of_a_timeout_only_when_its_code_has_ended(caplog):
    pool = Pool(1, timeout=1)
    with pytest.raises(PoolTimeoutError):
        await pool.wrap(outlast_cancels)(9)
    assert (now(), asyncio.current_task().cancelling(), totals(pool)) == (9, 0, (0, 1, 0))


@pytest.mark.real_time
async def test_a_plain_function_runs_on_the_pools_executor():
    async with Pool(1, executor="thread") as pool:
        assert await pool.wrap(lambda: threading.get_ident())() != threading.get_ident()


async def test_a_function_that_cancels_its_pool_leaves_no_cancel_behind():
    pool = Pool(1)

    @pool.wrap
    async def stop():
        pool.cancel()
        return "done"

    assert (await stop(), await nap(1), asyncio.current_task().cancelling()) == ("done", 1, 0)


async def test_a_clean_up_that_fails_after_the_callers_cancel_is_not_retried():
    async def tidy():
        try:
            await nap(9)
        finally:
            raise Boom

    pool = Pool(1, retry=5)
    caller = await started(pool.wrap(tidy)())
    caller.cancel()
    assert (type(await ending_of(caller)), pool.stats().retried) == (Boom, 0)


async def under_cancel(call, offset):
    task = asyncio.current_task()
    later(2, after_turns, offset, task.cancel)
    try:
        await call()
        await nap(9)
    except asyncio.CancelledError:
        task.uncancel()
        return "outside"


async def under_timeout(call, offset):
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None) as scope:
            later(2, after_turns, offset, scope.reschedule, 0)
            await call()
            await nap(9)
    return "outside" if scope.expired() else None


async def under_task_group(call, offset):
    async def fail():
        await nap(2)
        await turns(offset)
        raise KeyError

    with contextlib.suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())
            await call()
            await nap(9)
    return "outside"


async def under_anyio(call, offset):
    with anyio.CancelScope() as scope:
        later(2, after_turns, offset, scope.cancel)
        await call()
        await nap(9)
    return "outside" if scope.cancelled_caught else None


@every_guard
@every_offset
@pytest.mark.parametrize("is_outside_first", [True, False])
@pytest.mark.parametrize("scope", [under_cancel, under_timeout, under_task_group, under_anyio])
@pytest.mark.parametrize(
    "event", ["grant", "success", "failure", "timeout", "deadline", "cancel", "abort"]
)
async def test_an_outside_cancel_is_never_lost_and_the_pools_is_never_left(
    guard, offset, is_outside_first, scope, event
):
    pool = Pool(1, timeout=2 if event == "timeout" else None, retry=Retry(retries=1, min_delay=1))
    signal = AbortSignal()

    async def work():
        await nap(2 if event in ("success", "failure") else 9)
        await turns(own_offset)
        if event == "failure":
            raise Boom

    async def call():
        with contextlib.suppress(PoolError, Boom):
            await guard(pool, signal=signal, deadline=2 if event == "deadline" else None)(work)()

    own_offset, outside_offset = (offset, 0) if is_outside_first else (0, offset)
    if event == "grant":
        pool.add(nap, 2)
    if event in ("cancel", "abort"):
        later(2, after_turns, own_offset, pool.cancel if event == "cancel" else signal.abort)
    assert (await scope(call, outside_offset), now()) == ("outside", 2)
    assert (await nap(1), asyncio.current_task().cancelling()) == (1, 0)
    await assert_whole(pool)


@pytest.mark.parametrize("when", [0.5, 1.5])
async def test_the_pools_own_cancel_is_an_error_for_the_caller(when):
    pool = Pool(1)
    pool.add(nap, 1)
    later(when, pool.cancel, "why")
    with pytest.raises(PoolCancelledError, match="why"):
        await pool.wrap(nap)(9)
    assert (now(), asyncio.current_task().cancelling()) == (when, 0)


# Blocks and generators


async def test_a_block_is_seen_but_neither_retried_nor_interrupted():
    events = Events()
    pool = Pool(1, hooks=events.hooks, retry=3, timeout=1, deadline=1)
    later(2, pool.cancel)
    async with pool.slot(key="k") as ctx:
        await nap(5)
        assert (ctx.signal.aborted, ctx.key) == (True, "k")
    error = Overloaded(0.5)
    with pytest.raises(Overloaded) as raised:
        async with pool.slot():
            raise error
    assert (raised.value, len(raised.traceback)) == (error, 1)
    assert (events.kinds, pool.stats().held_for) == (["start", "success", "start", "error"], 0.5)


async def test_a_blocks_deadline_covers_its_wait():
    pool = Pool(1)
    pool.add(nap, 9)
    with pytest.raises(PoolDeadlineError):
        async with pool.slot(deadline=2):
            pass
    assert now() == 2
    await pool.drain()


@pytest.mark.parametrize("taken", [1, 9])
async def test_a_wrapped_generator_holds_its_slot_until_it_is_exhausted_or_closed(taken):
    pool, seen = Pool(1, timeout=3, retry=3), []

    @pool.wrap
    async def numbers(ctx, count):
        for number in range(count):
            yield await nap(2) and number

    async with contextlib.aclosing(numbers(3)) as results:
        async for number in results:
            seen.append((number, load(pool)))
            if len(seen) == taken:
                break
    assert seen == [(number, (0, 1, 0)) for number in range(min(taken, 3))]
    assert (load(pool), totals(pool)) == ((0, 0, 0), (1, 0, 0))


async def test_a_wrapped_generator_hears_what_is_thrown_into_it():
    pool, heard = Pool(1), []

    @contextlib.asynccontextmanager
    @pool.wrap
    async def session():
        try:
            yield "open"
        except Boom as error:
            heard.append(error)
            raise

    with pytest.raises(Boom):
        async with session():
            raise Boom
    assert (len(heard), totals(pool)) == (1, (0, 1, 0))


async def test_a_generator_that_is_dropped_gives_back_its_slot():
    async def numbers():
        yield 0

    pool = Pool(1)
    async for _ in pool.wrap(numbers)():
        break
    await turns()
    await assert_whole(pool)


# Borrowing


@pytest.mark.parametrize("outer", [Pool.wrap, in_slot, lambda pool, **its: as_task(pool, **its)])
async def test_wrapped_functions_call_each_other_on_a_full_closed_and_paused_pool(outer):
    pool = Pool(1, rate=Rate(1), max_queued=0, breaker=Breaker(1, give_up=0))
    key = {"key": (lambda *_: "k") if outer is Pool.wrap else "k"}
    inner = pool.wrap(fail_after, key=lambda _: "k")

    @outer(pool, **key)
    async def work():
        pool.pause()
        closing.append(await started(pool.close()))
        pool.pause()
        pool.pause(key="k")
        for _ in range(2):
            await ending_of_here(inner(0))
        return now(), load(pool)

    closing = []
    assert await work() == (2, (0, 1, 0))
    assert await closing[0] == []


def as_task(pool, **options):
    return lambda fn: lambda: pool.run(fn, **options)


async def ending_of_here(awaitable):
    with contextlib.suppress(Boom):
        await awaitable


async def test_a_borrower_waits_for_another_key():
    pool = Pool(2)
    pool.add(nap, 3, key="theirs")
    inner = pool.wrap(nap, key=lambda _: "theirs")
    await pool.run(inner, 1, key="mine")
    assert now() == 4


@pytest.mark.parametrize(("inner_retries", "calls"), [(2, 3), (0, 4)])
async def test_an_error_that_has_used_up_the_inner_retries_is_not_retried(inner_retries, calls):
    pool, work = Pool(1, retry=3), Work(fails=lambda item: True)
    with pytest.raises(Boom):
        await pool.wrap(pool.wrap(pool.wrap(work, retry=inner_retries), retry=False))(0)
    assert len(work.starts) == calls


async def test_an_inner_error_counts_once():
    seen = []
    pool = Pool(1, overload=seen.append, breaker=Breaker(2))
    await ending_of(pool.wrap(pool.wrap(fail_after))(1))
    assert (len(seen), pool.stats().breaker) == (1, "closed")


@pytest.mark.parametrize("timeouts", [(1, 9), (9, 1), (1, 1)])
async def test_nested_timeouts_each_take_back_their_own_cancel(timeouts):
    pool = Pool(1)
    with pytest.raises(PoolTimeoutError):
        await pool.wrap(pool.wrap(nap, timeout=timeouts[0]), timeout=timeouts[1])(5)
    assert (now(), asyncio.current_task().cancelling()) == (1, 0)
    await assert_whole(pool)


@every_guard
@pytest.mark.parametrize("inner", ["slot", "run", "drain"])
async def test_a_wait_that_can_never_end_is_an_error(guard, inner):
    pool = Pool(1)
    waits = {
        "slot": lambda: in_slot(pool)(nap)(1),
        "run": lambda: pool.run(same, 0),
        "drain": pool.drain,
    }

    async def outer():
        await waits[inner]()

    with pytest.raises(PoolDeadlockError):
        await guard(pool)(outer)()
    await assert_whole(pool)


async def test_a_child_task_does_not_borrow():
    pool = Pool(1)

    @pool.wrap(timeout=30)
    async def outer():
        await asyncio.gather(pool.wrap(nap)(1))

    with pytest.raises(PoolDeadlockError, match="every slot is held"):
        await outer()


@pytest.mark.parametrize(
    ("fn", "options", "cause"),
    [
        (nap, {"key": "k"}, "function of the call's arguments"),
        (nap, {"executor": "thread"}, "caller's own task"),
        (lambda: (yield), {}, "plain generator"),
        (staticmethod(nap), {}, "above"),
        (FatalError(), {}, "a function"),
    ],
)
def test_slips_are_refused_as_the_function_is_wrapped(fn, options, cause):
    with pytest.raises(PoolValidationError, match=cause):
        Pool(1).wrap(**options)(fn)


# Loans and the other limits


async def test_a_dropped_generator_keeps_its_slot_until_the_borrower_has_ended():
    pool = Pool(1)

    @pool.wrap(key=lambda: "k")
    async def rows():
        yield 1
        yield 2

    @pool.wrap(key=lambda: "k")
    async def write():
        await nap(1)
        return now()

    async def request():
        async for _ in rows():
            break
        return await write()

    assert await asyncio.gather(*(request() for _ in range(5))) == [1, 2, 3, 4, 5]
    await assert_whole(pool)


def _nested(pool):
    @pool.wrap(key=lambda key: key)
    async def keyed(key):
        return key

    @pool.wrap
    async def outer(key):
        await nap(1)
        return await keyed(key)

    return outer, keyed


async def test_a_borrower_passes_those_of_its_key_that_wait_for_a_slot():
    outer, inner = _nested(Pool(2))
    assert await asyncio.gather(outer("a"), outer("a"), inner("a")) == ["a"] * 3


async def test_a_borrower_passes_those_of_its_key_that_are_paused():
    pool = Pool(5)
    outer, _ = _nested(pool)
    pool.pause(key="a")
    pool.add(same, 0, key="a")
    assert await outer("a") == "a"
    assert pool.clear_queue() == 1


async def test_a_borrower_is_never_shed():
    pool = Pool(3, fair=True, max_queued=2, per_key_concurrency=5, per_key_rate=Rate(1))
    outer, _ = _nested(pool)
    calls = asyncio.gather(*(outer("api") for _ in range(3)))
    await nap(1.5)
    pool.add(nap, 1, key="one")
    with pytest.raises(PoolFullError):
        pool.add(nap, 1, key="two")
    assert await calls == ["api"] * 3
    await pool.drain()


@pytest.mark.parametrize("is_collected_at_work", [False, True])
def test_a_slot_left_open_on_a_closed_loop_is_written_off(is_collected_at_work):
    pool, left = Pool(1), []

    async def hold():
        async with pool.slot(key="k"):
            await nap(100)

    async def start():
        left.append(asyncio.ensure_future(hold()))
        await nap(1)

    async def reuse():
        await pool.run(same, 0, key="k")
        if is_collected_at_work:
            left.clear()
            gc.collect()
        await assert_whole(pool)

    loop = VirtualLoop()
    loop.set_exception_handler(lambda *_: None)
    loop.run_until_complete(start())
    loop.close()
    run(reuse())
    left.clear()
    gc.collect()
    assert (pool.stats().cancelled, pool.stats().running) == (1, 0)


@pytest.mark.parametrize("way", ["wrap", "slot"])
async def test_a_call_inside_each_sets_going_the_items_of_its_key_that_were_held_back(way):
    async def in_slot(item):
        async with pool.slot(key="a"):
            return item

    pool = Pool(2)
    call = in_slot if way == "slot" else pool.wrap(partial(asyncio.sleep, 0), key=lambda _: "a")
    seen = []
    async for record in pool.each(partial(asyncio.sleep, 1), range(6), key=lambda _: "a"):
        await asyncio.sleep(10)  # the buffer fills meanwhile, and the other items wait for room
        seen.append(await call(record.value))
    assert seen == list(range(6))


@pytest.mark.parametrize("inner_failures", [0, 1])
@pytest.mark.parametrize("inner_starts", [0.5, 2])
async def test_a_nested_call_passes_a_retry_of_its_key_that_needs_a_slot(
    inner_starts, inner_failures
):
    async def flaky(errors):
        if errors:
            raise errors.pop()
        return now()

    async def outer():
        await asyncio.sleep(inner_starts)
        return await inner([KeyError()] * inner_failures)

    pool = Pool(1, per_key_concurrency=2, retry=Retry(attempts=2, min_delay=1))
    inner = pool.wrap(flaky, key=lambda _: "a")
    older = pool.add(flaky, [KeyError()], key="a")
    assert await pool.run(outer, retry=False) == inner_starts + inner_failures
    assert await older == max(inner_starts + inner_failures, 1)


async def test_a_nested_retry_passes_the_untried_task_that_its_key_would_probe_with():
    async def inner(errors):
        if errors:
            raise errors.pop()

    async def outer():
        untried.append(pool.add(now, key="a"))
        await pool.wrap(inner, key=lambda _: "a")([Overloaded() for _ in range(5)])
        return now()

    pool, untried = Pool(Adaptive(1), per_key_concurrency=2, retry=5), []
    assert await pool.run(outer) <= await untried[0]
