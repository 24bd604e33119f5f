"""Record errors, and the `errors` operator."""

import asyncio
from asyncio import sleep

import pytest

from cuepool import (
    Failure,
    FatalError,
    PoolCancelledError,
    PoolError,
    PoolValidationError,
    stream,
)

from ..loops import now
from .probes import (
    Boom,
    Input,
    Work,
    as_async,
    each_function_kind,
    each_order,
    each_source_kind,
    each_terminal,
    name_the_error,
    raising,
    timed,
    until_error,
)

OPERATORS = ["map_async", "map", "filter", "tap", "flat_map", "with_context"]
each_operator = pytest.mark.parametrize("operator", OPERATORS)


def failing_in(operator, error, wrap):
    """1, 2 and 3 through an operator that passes each on, except that it raises for 2."""
    shape = {"flat_map": lambda n: [n], "with_context": lambda n: {}}.get(operator, lambda n: n)
    check = raising(error, 2)
    return getattr(stream([1, 2, 3]), operator)(wrap(lambda n: shape(check(n))))


@each_terminal
@each_function_kind
@each_operator
async def test_a_terminal_raises_the_very_error_after_the_values_before_it(operator, wrap, consume):
    error = Boom()
    assert await until_error(failing_in(operator, error, wrap), Boom, consume) == ([1], error)


@each_function_kind
@each_operator
async def test_a_handled_error_lets_later_records_go_on(operator, wrap):
    error, failures = Boom(), []
    assert await failing_in(operator, error, wrap).errors(failures.append).to_list() == [1, 3]
    (failure,) = failures
    assert type(failure) is Failure and repr(failure) == "<Failure Boom at attempt 1>"
    assert (failure.error, failure.input, failure.attempt) == (error, 2, 1)
    assert failure.context.input == 2


@each_function_kind
@each_operator
@pytest.mark.parametrize("stop", [StopIteration, StopAsyncIteration])
async def test_stop_iteration_from_a_function_is_an_error(operator, wrap, stop):
    seen, error = await until_error(failing_in(operator, stop(), wrap), RuntimeError)
    assert seen == [1] and type(error.__cause__) is stop


@each_function_kind
@each_operator
async def test_a_function_that_raises_cancelled_error_fails_only_its_record(operator, wrap):
    values = failing_in(operator, asyncio.CancelledError(), wrap).errors(name_the_error)
    assert await values.to_list() == [1, "PoolCancelledError", 3]
    assert asyncio.current_task().cancelling() == 0


@each_function_kind
@each_operator
async def test_a_fatal_error_bypasses_errors(operator, wrap):
    error, failures = FatalError(), []
    values = failing_in(operator, error, wrap).errors(failures.append)
    assert (await until_error(values, FatalError))[1] is error
    assert failures == []


@each_terminal
@each_function_kind
@each_operator
async def test_a_base_exception_is_no_record_error(operator, wrap, consume):
    class Halt(BaseException):
        pass

    failures = []
    await until_error(failing_in(operator, Halt(), wrap).errors(failures.append), Halt, consume)
    assert failures == []


async def test_the_note_gives_the_index_and_attempt_but_not_the_input():
    values = stream(["x", "secret"]).map_async(Work(fails={"secret": 9}), retry=2)
    _, error = await until_error(values, Boom)
    assert error.__notes__ == ["cuepool: in record 1, attempt 3"]


async def test_an_error_from_an_earlier_stage_counts_towards_the_index():
    failures = []
    values = stream(range(3)).map(raising(Boom(), 0)).map_async(raising(Boom(), 2))
    await values.errors(failures.append).drain()
    assert failures[1].error.__notes__ == ["cuepool: in record 2, attempt 1"]


@each_function_kind
@pytest.mark.parametrize("kind", [Boom, FatalError])
@pytest.mark.parametrize("operator", OPERATORS[1:])
async def test_the_note_of_another_operator_names_it_and_its_function(operator, wrap, kind):
    fn = wrap(raising(kind(), 0))
    _, error = await until_error(getattr(stream([0]), operator)(fn), kind)
    assert error.__notes__ == [f"cuepool: in {operator}({fn.__qualname__})"]


async def test_a_record_error_skips_other_operators():
    seen = []
    values = (
        stream(["1", "x", "2"])
        .map(int)
        .tap(seen.append)
        .filter(lambda n: n > 0)
        .with_context(lambda n: {"half": n / 2})
        .flat_map(lambda n: [n + 1])
        .map_async(lambda n: n + 1)
        .map(lambda n: n + 1)
        .take(2)
    )
    assert await values.errors(name_the_error).to_list() == [4, "ValueError", 5]
    assert seen == [1, 2]


@each_order
@each_source_kind
@pytest.mark.parametrize("size", range(13))
async def test_a_failure_in_any_position_is_raised(size, kind, ordered):
    assert len(await stream(range(size)).map_async(abs, concurrency=3).to_list()) == size
    for position in range(size):
        given, fn = Input(range(size), kind), as_async(raising(Boom(), position))
        values = stream(given.source).map_async(fn, concurrency=3, ordered=ordered)
        seen, _ = await until_error(values, Boom)
        assert seen == list(range(position)) and not given.is_open


async def test_an_error_waits_for_earlier_records_and_then_cancels_later_ones():
    work = Work(1, slow={0: 5, 2: 50}, fails={1: 1})
    seen, _ = await until_error(stream(range(3)).map_async(work, concurrency=3), Boom)
    assert seen == [0] and now() == 5 and work.cancels == [(2, 5)]


async def test_an_unordered_error_is_raised_as_it_happens():
    work = Work(1, slow={0: 5}, fails={1: 1})
    await until_error(stream(range(2)).map_async(work, concurrency=2, ordered=False), Boom)
    assert now() == 1 and work.cancels == [(0, 1)]


async def test_of_two_failures_in_one_turn_the_first_is_raised():
    values = stream(range(2)).map_async(Work(0, fails={0: 1, 1: 1}), concurrency=2)
    assert (await until_error(values, Boom))[1].args == (0,)


def one_error():
    return stream([1, 2, 3]).map_async(Work(0, fails={2: 9}), retry=1)


@each_function_kind
@pytest.mark.parametrize("pushes", [[], [None], ["a", "b", "c"]])
async def test_a_handler_pushes_any_number_of_values(pushes, wrap):
    handler = wrap(lambda failure: [failure.push(value) for value in pushes])
    assert await one_error().errors(handler).to_list() == [1, *pushes, 3]


@each_function_kind
async def test_fail_passes_the_error_on_after_what_was_pushed(wrap):
    def handler(failure):
        failure.push("partial")
        failure.fail()

    seen, error = await until_error(one_error().errors(wrap(handler)), Boom)
    assert seen == [1, "partial"] and error.__cause__ is None


async def test_the_next_handler_sees_what_the_first_passed_on():
    failures, other = [], KeyError()
    values = one_error().errors(lambda failure: failure.fail(other, input="other"))
    assert await values.errors(failures.append).to_list() == [1, 3]
    (failure,) = failures
    assert (failure.error, failure.input, failure.attempt) == (other, "other", 2)
    assert type(other.__cause__) is Boom and failure.context.input == 2


@each_function_kind
async def test_a_handler_that_raises_replaces_the_error(wrap):
    def handler(failure):
        failure.push("partial")
        failure.fail()
        raise KeyError

    failures = []
    values = one_error().errors(wrap(handler)).errors(failures.append)
    assert await values.to_list() == [1, "partial", 3]
    (failure,) = failures
    assert (type(failure.error), failure.input, failure.attempt) == (KeyError, 2, 2)
    assert type(failure.error.__cause__) is Boom


@each_function_kind
@pytest.mark.parametrize(
    "handler",
    [lambda failure: failure.fail(FatalError()), lambda failure: raising(FatalError(), 0)(0)],
    ids=["fail", "raise"],
)
async def test_a_handler_may_make_an_error_fatal(handler, wrap):
    await until_error(one_error().errors(wrap(handler)).errors(name_the_error), FatalError)


async def test_a_handler_sees_only_errors_from_before_it():
    await until_error(stream("x").errors(name_the_error).map(int), ValueError)


async def test_errors_cannot_retry():
    _, error = await until_error(one_error().errors(lambda failure: failure.retry()), PoolError)
    assert "on_fail" in str(error)


async def test_a_push_after_the_handler_has_returned_is_refused():
    failures = []
    await one_error().errors(failures.append).drain()
    with pytest.raises(PoolError, match="after its handler had returned"):
        failures[0].push(1)


async def test_an_async_handler_is_awaited_one_record_at_a_time():
    values = stream("xy1").map(int).errors(as_async(name_the_error, 5))
    assert await timed(values) == [("ValueError", 5), ("ValueError", 10), (1, 10)]


async def test_an_exception_may_be_a_value():
    error = Boom()
    assert await stream([error]).map_async(lambda e: e).errors(id).to_list() == [error]


async def test_a_function_that_awaits_something_cancelled_fails_only_its_record():
    cancelled = asyncio.get_running_loop().create_future()
    cancelled.cancel()
    values = stream([cancelled, sleep(1, "next")]).map(lambda it: it).errors(name_the_error)
    assert await values.to_list() == [PoolCancelledError.__name__, "next"]


@each_function_kind
@pytest.mark.parametrize("operator", ["flat_map", "with_context"])
async def test_a_result_of_the_wrong_kind_is_a_record_error(operator, wrap):
    values = getattr(stream([12345]), operator)(wrap(lambda n: n))
    _, error = await until_error(values, PoolValidationError)
    assert f"the result of {operator}" in str(error) and "12345" not in str(error)
