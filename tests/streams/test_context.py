"""Record contexts, and context variables."""

import asyncio
import functools
import threading
from asyncio import sleep
from contextvars import ContextVar

import pytest

from cuepool import AbortSignal, Pool, PoolCancelledError, RecordContext, stream

from .probes import (
    FOREVER,
    Boom,
    Input,
    Work,
    as_async,
    at,
    each_function_kind,
    each_order,
    each_source_kind,
    each_terminal,
    until_error,
)

variable = ContextVar("variable", default="unset")


def with_its_input(value, ctx):
    return value, ctx.input


@each_order
@each_source_kind
async def test_a_record_has_one_context_through_attempts_and_stages(kind, ordered):
    seen = {"a": [], "b": []}

    def note(value, ctx):
        seen[ctx.input].append(ctx)
        return value * 2

    async def flaky(value, ctx):
        note(value, ctx)
        await sleep(2 if ctx.input == "a" else 1)
        if ctx.attempt < 3:
            raise Boom
        return value

    values = stream(Input("ab", kind).source).map(note).tap(note).filter(note)
    values = values.map_async(flaky, concurrency=2, ordered=ordered, retry=2, timeout=9)
    await values.map_async(str.upper, concurrency=2).map(Work()).map_async(note).drain()
    for contexts in seen.values():
        assert len(contexts) == 7 and all(ctx is contexts[0] for ctx in contexts)
        assert type(contexts[0]) is RecordContext


async def test_attempt_counts_from_one_in_each_map_async():
    attempts = []

    def flaky(value, ctx):
        attempts.append(ctx.attempt)
        return 1 / (ctx.attempt - 1)

    await stream([0]).map_async(flaky, retry=1).map_async(flaky, retry=1).drain()
    assert attempts == [1, 2, 1, 2]


@each_function_kind
async def test_fields_travel_with_their_record(wrap):
    def mark(value, ctx):
        ctx["seen"] = value
        return value

    values = stream("ab").with_context(wrap(lambda c: {"tenant": c.upper()}))
    values = values.map_async(Work(1, slow={"a": 2}), concurrency=2, ordered=False).map_async(mark)
    fields = values.map(lambda _, ctx: {name: ctx[name] for name in ctx})
    assert await fields.to_list() == [{"tenant": "B", "seen": "b"}, {"tenant": "A", "seen": "a"}]


async def test_only_a_required_parameter_named_ctx_gets_the_context():
    @functools.wraps(with_its_input)
    def wrapped(*args, **kwargs):
        return with_its_input(*args, **kwargs)

    for operator in ("map", "map_async"):
        for fn, expected in [
            (wrapped, (1, 1)),
            (lambda value, *, ctx: ctx.input, 1),
            (lambda value, ctx=None: ctx, None),
            (lambda ctx: ctx, 1),
            (lambda *args, **kwargs: (args, kwargs), ((1,), {})),
            (functools.partial(lambda value, ctx: ctx, ctx="mine"), "mine"),
        ]:
            assert await getattr(stream([1]), operator)(fn).to_list() == [expected]


async def test_flat_map_gives_each_child_a_copy():
    def claim(child, ctx):
        inherited = ctx.get("child")
        ctx["child"] = child
        return ctx.input, ctx["tenant"], inherited

    values = stream(["ab"]).with_context(lambda _: {"tenant": "t"}).flat_map(list)
    assert await values.map_async(claim, concurrency=2).to_list() == [("ab", "t", None)] * 2


async def test_a_batch_has_a_new_context_whose_members_are_its_records():
    def describe(batch, ctx):
        return batch, list(ctx), [(member.input, member["n"]) for member in ctx.members]

    values = stream("abc").with_context(lambda c: {"n": ord(c)}).map_async(str.upper).batch(2)
    assert await values.map_async(describe).to_list() == [
        (["A", "B"], [], [("a", 97), ("b", 98)]),
        (["C"], [], [("c", 99)]),
    ]


async def test_a_failed_batch_leads_back_to_its_records():
    failures = []
    await stream("ab").map(str.upper).batch(2).map_async(int).errors(failures.append).drain()
    assert failures[0].input == ["A", "B"]
    assert [member.input for member in failures[0].context.members] == ["a", "b"]


async def test_pushed_values_carry_the_failed_records_context():
    contexts = []

    def handler(failure, ctx):
        assert ctx is failure.context
        contexts.append(ctx)
        ctx["recovered"] = True
        failure.push(1)
        failure.push(2)

    values = stream("x").map(int).errors(handler).tap(lambda _, ctx: contexts.append(ctx))
    await values.drain()
    assert [(ctx.input, ctx["recovered"]) for ctx in contexts] == [("x", True)] * 3
    assert contexts[1] is not contexts[2]


async def test_take_leaves_the_last_value_its_context():
    values = stream("abc").map_async(str.upper, concurrency=2).take(2).map(with_its_input)
    assert await values.to_list() == [("A", "a"), ("B", "b")]


@pytest.mark.parametrize("fails", [False, True])
async def test_a_record_keeps_its_context_when_a_function_makes_an_earlier_stage_read(fails):
    pool = Pool(1)

    def widen(value):
        pool.resize(concurrency=pool.stats().concurrency + 1)
        return int(value) if fails else value

    values = stream("abcde").map_async(str.upper, pool=pool).map(widen)
    values = values.errors(lambda failure: failure.push(failure.input)).map(with_its_input)
    assert await values.to_list() == list(zip("ABCDE", "abcde", strict=True))


# The signal


async def test_a_timed_attempt_has_a_signal_of_its_own():
    signals = []

    async def slow_at_first(value, ctx):
        signals.append(ctx.signal)
        await sleep(FOREVER if ctx.attempt == 1 else 0)

    def later(value, ctx):
        return [signal.aborted for signal in (*signals, ctx.signal)]

    values = stream([0]).map_async(slow_at_first, timeout=1, retry=1).map(later)
    assert await values.to_list() == [[True, False, False]]


async def test_code_that_outlives_its_attempt_goes_on_seeing_it_aborted():
    stragglers = []

    async def look_later(ctx):
        await sleep(2)
        return ctx.signal.aborted

    async def fn(value, ctx):
        stragglers.append(asyncio.create_task(look_later(ctx)))
        await sleep(FOREVER if ctx.attempt == 1 else 0)

    await stream([0]).map_async(fn, timeout=1, retry=1).map_async(Work(5)).drain()
    assert await asyncio.gather(*stragglers) == [True, False]


@pytest.mark.real_time
async def test_a_timed_out_thread_sees_its_signal_aborted_after_its_record_has_moved_on():
    pool, moved_on, seen = Pool(2), threading.Event(), []

    def blocked(value, ctx):
        moved_on.wait(30)
        seen.append(ctx.signal.aborted)

    def later(value, ctx):
        seen.append(ctx.signal.aborted)
        moved_on.set()

    values = stream([0]).map_async(blocked, pool=pool, timeout=0.05, executor="thread")
    async with pool:
        await values.errors(lambda failure: failure.push(0)).map_async(later, timeout=30).drain()
    assert seen == [False, True]


@pytest.mark.parametrize(
    ("operator", "options"), [("map", {}), ("map_async", {}), ("map_async", {"timeout": 9})]
)
async def test_the_signal_aborts_before_a_call_is_cancelled(operator, options):
    stop, seen = AbortSignal(), []

    async def fn(value, ctx):
        try:
            await sleep(FOREVER)
        finally:
            seen.append((ctx.signal.aborted, ctx.signal.reason))

    at(1, stop.abort, "enough")
    values = getattr(stream([0]), operator)(fn, **options).map_async(abs, signal=stop)
    await until_error(values, PoolCancelledError)
    assert [aborted for aborted, _ in seen] == [True]
    assert seen[0][1] == "enough"


async def test_stopping_an_earlier_stage_does_not_abort_the_records_that_got_through():
    async def look(value, ctx):
        await sleep(5)
        return ctx.signal.aborted

    values = stream(range(9)).map_async(with_its_input, concurrency=3).take(1)
    assert await values.map_async(look).to_list() == [False]


async def test_the_context_of_a_failure_has_the_signal_of_its_handlers_stage():
    seen = []

    async def handler(failure):
        try:
            await sleep(FOREVER)
        finally:
            seen.append(failure.context.signal.aborted)

    stop = AbortSignal()
    at(1, stop.abort)
    await stream("x").map_async(int).errors(handler).take_until(stop).drain()
    assert seen == [True]


async def test_a_normal_end_aborts_no_signal():
    values = stream([0]).map(lambda _, ctx: [ctx.signal])
    ((first, second),) = await values.map_async(lambda seen, ctx: [*seen, ctx.signal]).to_list()
    assert not first.aborted and not second.aborted


# Context variables


@each_terminal
@each_source_kind
async def test_every_function_sees_the_consumers_variables_and_no_other_records(kind, consume):
    seen = []

    def look(value):
        seen.append(variable.get())
        return value

    async def meddle(value):
        look(value)
        variable.set("leaked")
        await sleep(value % 2)
        return value

    values = stream(Input(map(look, range(6)), kind).source).map(look)
    values = values.map_async(meddle, concurrency=2, key=look).map(as_async(look)).map(look)
    variable.set("consumer")
    await consume(values.map_async(meddle), look)
    assert set(seen) == {"consumer"} and variable.get() == "consumer"


async def test_cancelling_the_task_of_a_finished_record_touches_no_other():
    tasks = []

    async def fn(value):
        for task in tasks:
            task.cancel()
        tasks.append(asyncio.current_task())
        return await sleep(1, value)

    assert await stream(range(4)).map_async(fn).to_list() == [0, 1, 2, 3]


@each_terminal
@pytest.mark.parametrize("operator", ["map", "map_async"])
@pytest.mark.parametrize("error", [Boom, asyncio.CancelledError])
async def test_a_generator_is_closed_in_the_context_in_which_it_was_read(error, operator, consume):
    closed = []

    def source():
        token = variable.set("reading")
        try:
            yield from range(9)
        finally:
            variable.reset(token)
            closed.append(True)

    values = getattr(stream(source()), operator)(Work(fails={2: error is Boom}))
    consumer = asyncio.create_task(consume(values, id))
    await sleep(4.5)
    consumer.cancel()
    with pytest.raises(error):
        await consumer
    assert closed == [True]
