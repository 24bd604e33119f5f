"""Every decision that `on_fail` can make, on time and for an attempt that outlives its grace."""

import asyncio
from asyncio import sleep

import pytest

from cuepool import (
    AbortSignal,
    FatalError,
    MapAsyncTimeoutError,
    Pool,
    PoolCancelledError,
    PoolError,
    PoolValidationError,
    stream,
)

from ..loops import now
from .probes import (
    FOREVER,
    Boom,
    Work,
    as_async,
    at,
    each_function_kind,
    each_order,
    name_the_error,
    raising,
    timed,
    until_error,
)


@pytest.fixture(params=["raises", "overdue"])
def outcome_of(request):
    """Gives the value, or the `Failure`, that a handler's decision leads to, and the cause."""

    async def run(handler):
        work = Work(1, fails={"a": 1}) if request.param == "raises" else overdue("a")
        causes = []

        def on_fail(failure):
            causes.append(failure.error)
            return handler(failure)

        values = stream("ab").map_async(work, timeout=2, on_fail=on_fail)
        outcome, following = await values.errors(lambda failure: failure.push(failure)).to_list()
        assert following == "b"
        (cause,) = causes
        return outcome, cause

    return run


def overdue(item):
    """With `timeout=2`, its timeout is reported at 3 and its call ends at 12."""
    return Work(1, slow={item: FOREVER}, clean_up=10)


@each_function_kind
@pytest.mark.parametrize("fallback", ["fallback", None])
async def test_push_emits_a_fallback(outcome_of, wrap, fallback):
    outcome, _ = await outcome_of(wrap(lambda failure: failure.push(fallback)))
    assert outcome == fallback


@each_function_kind
@pytest.mark.parametrize(
    "handler", [lambda failure: "ignored", lambda failure: failure.fail()], ids=["silence", "fail"]
)
async def test_no_decision_and_a_bare_fail_pass_the_error_on(outcome_of, wrap, handler):
    failure, cause = await outcome_of(wrap(handler))
    assert (failure.error, failure.input, failure.attempt) == (cause, "a", 1)
    assert cause.__notes__ == ["cuepool: in record 0, attempt 1"]


@each_function_kind
async def test_fail_may_replace_the_error_and_the_input(outcome_of, wrap):
    error = KeyError()
    failure, cause = await outcome_of(wrap(lambda failure: failure.fail(error, input=None)))
    assert (failure.error, failure.input, failure.context.input) == (error, None, "a")
    assert error.__cause__ is cause


@each_function_kind
async def test_the_error_of_a_handler_replaces_its_decision(outcome_of, wrap):
    def handler(failure):
        failure.push("unused")
        raise KeyError

    failure, cause = await outcome_of(wrap(handler))
    assert type(failure.error) is KeyError and failure.error.__cause__ is cause
    assert failure.error.__notes__ == ["cuepool: in record 0, attempt 1"]


@pytest.mark.parametrize("second", ["retry", "push", "fail"])
@pytest.mark.parametrize("first", ["retry", "push", "fail"])
async def test_a_second_decision_fails_the_record(outcome_of, first, second):
    def handler(failure):
        for decision in (first, second):
            getattr(failure, decision)(KeyError())

    failure, _ = await outcome_of(handler)
    assert type(failure.error) is PoolError
    assert f"{first}() and {second}()" in str(failure.error)


async def test_a_decision_after_the_handler_has_returned_is_refused(outcome_of):
    kept = []
    await outcome_of(kept.append)
    with pytest.raises(PoolError, match="after its handler had returned"):
        kept[0].push(1)


async def test_fail_takes_only_an_exception(outcome_of):
    failure, _ = await outcome_of(lambda failure: failure.fail("broken"))
    assert type(failure.error) is PoolValidationError


@pytest.mark.parametrize("stop", [StopIteration, StopAsyncIteration])
async def test_a_handler_cannot_end_the_stream_by_stop_iteration(outcome_of, stop):
    failure, _ = await outcome_of(lambda failure: raising(stop(), 0)(0))
    assert type(failure.error) is RuntimeError
    failure, _ = await outcome_of(lambda failure: failure.fail(stop()))
    assert type(failure.error) is RuntimeError


@pytest.mark.parametrize("by_task", [False, True])
async def test_a_handler_that_is_cancelled_fails_only_its_record(outcome_of, by_task):
    async def handler(failure):
        if not by_task:
            raise asyncio.CancelledError
        asyncio.current_task().cancel()
        await sleep(1)

    failure, _ = await outcome_of(handler)
    assert type(failure.error) is PoolCancelledError


@pytest.mark.parametrize(
    "handler",
    [lambda failure: failure.fail(FatalError()), lambda failure: raising(FatalError(), 0)(0)],
    ids=["fail", "raise"],
)
async def test_a_handler_may_end_the_stream(outcome_of, handler):
    with pytest.raises(FatalError):
        await outcome_of(handler)
    await sleep(20)


@each_function_kind
async def test_retry_runs_the_function_again_and_the_handler_after_each_failure(wrap):
    seen = []

    def on_fail(failure):
        seen.append((type(failure.error), failure.input, failure.attempt, now()))
        failure.retry()

    values = stream("a").map_async(Work(1, fails={"a": 2}), on_fail=wrap(on_fail))
    assert await timed(values) == [("a", 3)]
    assert seen == [(Boom, "a", 1, 1), (Boom, "a", 2, 2)]


async def test_retry_may_replace_the_input_even_with_none():
    seen = []

    def on_fail(failure, ctx):
        assert ctx is failure.context
        seen.append((failure.input, ctx.input))
        if failure.attempt < 3:
            failure.retry(None) if failure.attempt == 1 else failure.retry()

    failures = []
    await stream("a").map_async(int, on_fail=on_fail).errors(failures.append).drain()
    assert seen == [("a", "a"), (None, "a"), (None, "a")]
    assert (failures[0].input, failures[0].attempt) == (None, 3)


async def test_a_timeout_reaches_the_handler_which_has_no_timeout_itself():
    async def on_fail(failure):
        assert type(failure.error) is MapAsyncTimeoutError
        assert not failure.context.signal.aborted
        await sleep(50)
        failure.retry("quick")

    values = stream(["slow"]).map_async(Work(1, slow={"slow": 9}), timeout=2, on_fail=on_fail)
    assert await timed(values) == [("quick", 53)]


async def test_a_fatal_error_bypasses_the_handler():
    seen = []
    values = stream([0]).map_async(raising(FatalError(), 0), on_fail=seen.append)
    await until_error(values, FatalError)
    assert seen == []


async def test_an_error_from_an_earlier_stage_bypasses_the_handler():
    seen = []
    await until_error(stream("a").map(int).map_async(abs, on_fail=seen.append), ValueError)
    assert seen == []


async def test_the_handler_replaces_the_retry_policy_of_a_pool():
    work = Work(fails={0: 1})
    values = stream([0]).map_async(work, pool=Pool(2, retry=5), on_fail=lambda failure: None)
    await until_error(values, Boom)
    assert work.started == [0]


async def test_a_record_keeps_its_key_while_the_handler_decides():
    work = Work(1, fails={"a1": 1})
    on_fail = as_async(lambda failure: failure.retry(), 10)
    await stream(["a1", "a2"]).map_async(work, concurrency=2, key=max, on_fail=on_fail).drain()
    assert work.starts == [("a1", 0), ("a1", 11), ("a2", 12)]


@pytest.mark.parametrize("work", [lambda: Work(fails={0: 1}), lambda: overdue(0)])
async def test_ending_the_stream_cancels_a_handler(work):
    signal, seen = AbortSignal(), []

    async def on_fail(failure):
        try:
            await sleep(FOREVER)
        finally:
            seen.append((failure.context.signal.aborted, now()))

    at(5, signal.abort)
    values = stream([0]).map_async(work(), timeout=2, on_fail=on_fail, signal=signal)
    await until_error(values, PoolCancelledError)
    assert seen == [(True, 5)]
    await sleep(20)


async def test_an_attempt_that_is_still_running_cannot_be_retried():
    work, failures = overdue("a"), []
    values = stream("a").map_async(work, timeout=2, on_fail=lambda failure: failure.retry("b"))
    await values.errors(failures.append).drain()
    assert now() == 3 and work.started == ["a"]
    assert "not retried" in str(failures[0].error) and failures[0].input == "a"
    await sleep(20)


@each_order
async def test_a_late_handler_keeps_the_records_place(ordered):
    work = overdue(0)
    on_fail = as_async(lambda failure: failure.push("fallback"), 20)
    values = stream(range(3)).map_async(
        work, concurrency=2, ordered=ordered, timeout=2, on_fail=on_fail
    )
    in_order = [("fallback", 23), (1, 23), (2, 24)]
    assert await timed(values) == (in_order if ordered else [(1, 1), (2, 2), ("fallback", 23)])


async def test_a_late_handler_keeps_the_key():
    work = overdue("a1")
    values = stream(["a1", "a2"]).map_async(
        work, concurrency=2, key=max, timeout=2, on_fail=lambda failure: sleep(20)
    )
    assert await values.errors(name_the_error).to_list() == ["MapAsyncTimeoutError", "a2"]
    assert work.starts == [("a1", 0), ("a2", 23)]


async def test_the_key_of_a_late_handler_is_free_once_the_stream_has_ended():
    pool, signal = Pool(2), AbortSignal()
    values = stream(["a1"]).map_async(
        overdue("a1"), pool=pool, key=max, timeout=2, signal=signal, on_fail=lambda _: sleep(99)
    )
    consumer = asyncio.create_task(until_error(values, PoolCancelledError))
    await sleep(1)
    at(20, signal.abort)
    assert await pool.run(now, key="a") == 20
    await consumer
    assert pool.stats().keys == ()
