"""Retries and timeouts of `map_async`."""

import asyncio
import functools
import pickle
from asyncio import sleep
from datetime import timedelta

import pytest

from cuepool import (
    FatalError,
    MapAsyncTimeoutError,
    PoolTimeoutError,
    PoolValidationError,
    Retry,
    stream,
)

from ..loops import now
from .probes import (
    FOREVER,
    Boom,
    Work,
    as_async,
    each_function_kind,
    name_the_error,
    raising,
    timed,
    until_error,
)


class Doubler:
    async def __call__(self, value):
        return value * 2


@pytest.mark.parametrize(
    "fn",
    [
        lambda n: n * 2,
        lambda n: sleep(1, n * 2),
        lambda n: asyncio.ensure_future(sleep(1, n * 2)),
        functools.partial(int.__mul__, 2),
        Doubler(),
    ],
    ids=["plain", "coroutine", "future", "partial", "object"],
)
@pytest.mark.parametrize("operator", ["map_async", "map"])
async def test_any_callable_will_do(operator, fn):
    assert await getattr(stream([1, 2]), operator)(fn).to_list() == [2, 4]


@pytest.mark.parametrize(
    ("options", "calls"),
    [
        ({}, 1),
        ({"retry": None}, 1),
        ({"retry": False}, 1),
        ({"retry": 0}, 1),
        ({"retry": 2}, 3),
        ({"retry": Retry(retries=0)}, 1),
        ({"retry": Retry(retries=2)}, 3),
        ({"retry": Retry(attempts=2)}, 2),
    ],
)
async def test_retry_counts_further_attempts_at_the_same_input(options, calls):
    work = Work(1, fails={"a": 99})
    await until_error(stream("a").map_async(work, **options), Boom)
    assert work.starts == [("a", second) for second in range(calls)]


async def test_each_input_has_retries_of_its_own():
    work = Work(0, fails={0: 2, 1: 2, 2: 3})
    values = stream(range(4)).map_async(work, retry=2).errors(name_the_error)
    assert await values.to_list() == [0, 1, "Boom", 3]


async def test_backoff_follows_its_schedule():
    work = Work(0, fails={0: 3})
    retry = Retry(retries=3, backoff="exponential", min_delay=0.25)
    assert await stream([0]).map_async(work, retry=retry).to_list() == [0]
    assert work.start_times == [0, 0.25, 0.75, 1.75]


@each_function_kind
async def test_a_backoff_function_sees_the_attempt_error_input_and_context(wrap):
    seen = []

    def backoff(ctx):
        seen.append((ctx.attempt, type(ctx.error), ctx.item, ctx.context.input, ctx.context["by"]))
        return ctx.attempt * 10

    work = Work(0, fails={"A": 2})
    values = stream("a").with_context(lambda _: {"by": "x"}).map(str.upper)
    await values.map_async(work, retry=Retry(retries=5, backoff=wrap(backoff))).drain()
    assert seen == [(1, Boom, "A", "a", "x"), (2, Boom, "A", "a", "x")]
    assert work.start_times == [0, 10, 30]


async def test_retry_if_sees_the_source_value_although_no_function_declares_ctx():
    seen = []

    def retry_if(error, ctx):
        seen.append((ctx.attempt, ctx.item, ctx.context.input))
        return sleep(0, ctx.attempt < 2)

    retry = Retry(retries=9, retry_if=retry_if)
    await until_error(stream("a").map(str.upper).map_async(int, retry=retry), ValueError)
    assert seen == [(1, "A", "a"), (2, "A", "a")]


@pytest.mark.parametrize("delay", [-1, float("nan"), float("inf"), "1", None])
async def test_an_invalid_delay_is_a_record_error(delay):
    failures = []
    retry = Retry(retries=1, backoff=lambda ctx: delay)
    values = stream(range(2)).map_async(Work(fails={0: 1}), retry=retry).errors(failures.append)
    assert await values.to_list() == [1]
    assert type(failures[0].error) is PoolValidationError
    assert type(failures[0].error.__cause__) is Boom


@each_function_kind
@pytest.mark.parametrize("policy", ["retry_if", "backoff"])
async def test_the_error_of_a_policy_becomes_the_record_error(policy, wrap):
    retry = Retry(retries=1, **{policy: wrap(lambda _: 1 / 0)})
    _, error = await until_error(
        stream([0]).map_async(Work(fails={0: 1}), retry=retry), ZeroDivisionError
    )
    assert type(error.__cause__) is Boom


async def test_a_fatal_error_is_never_retried():
    asked = []
    retry = Retry(retries=3, retry_if=asked.append)
    await until_error(stream([0]).map_async(raising(FatalError(), 0), retry=retry), FatalError)
    assert asked == []


@pytest.mark.parametrize("timeout", [2, timedelta(seconds=2)])
async def test_a_timeout_is_per_attempt_and_may_be_retried(timeout):
    work = Work(FOREVER)
    values = stream([0]).map_async(work, timeout=timeout, retry=Retry(retries=1, min_delay=5))
    _, error = await until_error(values, MapAsyncTimeoutError)
    assert work.starts == [(0, 0), (0, 7)] and work.cancels == [(0, 2), (0, 9)]
    assert isinstance(error, PoolTimeoutError) and isinstance(error, TimeoutError)
    for copy in (error, pickle.loads(pickle.dumps(error))):
        assert (copy.code, copy.timeout, copy.attempt) == ("EXSTREAM_MAP_ASYNC_TIMEOUT", 2, 2)


async def test_a_timeout_is_a_record_error_and_later_records_go_on():
    values = stream(range(3)).map_async(Work(1, slow={1: FOREVER}), timeout=5)
    assert await timed(values.errors(name_the_error)) == [
        (0, 1),
        ("MapAsyncTimeoutError", 6),
        (2, 7),
    ]


async def test_waiting_in_the_buffer_uses_no_timeout():
    values = stream(range(5)).map_async(Work(2), buffer=5, timeout=3)
    assert await values.to_list() == [0, 1, 2, 3, 4]


async def test_with_a_timeout_of_zero_only_an_attempt_that_never_suspends_succeeds():
    async def fn(suspends):
        if suspends:
            await sleep(0)
        return "done"

    values = stream([False, True, False]).map_async(fn, timeout=0).errors(name_the_error)
    assert await values.to_list() == ["done", "MapAsyncTimeoutError", "done"]


async def test_a_value_returned_after_the_deadline_is_ignored():
    async def stubborn(item):
        try:
            await sleep(FOREVER)
        except asyncio.CancelledError:
            return "late"

    await until_error(stream([0]).map_async(stubborn, timeout=1), MapAsyncTimeoutError)


async def test_a_timeout_error_of_the_functions_own_stays_what_it_is():
    async def impatient(item):
        async with asyncio.timeout(1):
            await sleep(FOREVER)

    _, error = await until_error(stream([0]).map_async(impatient, timeout=5), TimeoutError)
    assert type(error) is TimeoutError and now() == 1


async def test_a_retry_waits_for_the_clean_up_of_the_attempt_before_it():
    work = Work(FOREVER, clean_up=0.5)
    values = stream([0]).map_async(work, concurrency=2, timeout=1, retry=1)
    await until_error(values, MapAsyncTimeoutError)
    assert work.start_times == [0, 1.5] and now() == 3


async def test_a_call_that_outlives_its_grace_is_reported_but_still_counts():
    work = Work(1, slow={0: FOREVER}, clean_up=10)
    values = stream(range(2)).map_async(work, timeout=2, retry=3).errors(name_the_error)
    assert await timed(values) == [("MapAsyncTimeoutError", 3), (1, 13)]
    assert work.starts == [(0, 0), (1, 12)]


async def test_a_function_may_use_a_task_group():
    async def fan_out(item):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(as_async(raising(Boom(), 1), 1)(item))
                group.create_task(sleep(5))
        except* Boom:
            item = "caught"
        return item

    values = stream(range(3)).map_async(fan_out, timeout=10)
    assert await timed(values) == [(0, 5), ("caught", 6), (2, 11)]
