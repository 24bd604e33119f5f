"""What may be a task's function, and when it gets `ctx`."""

import asyncio
import functools
from unittest import mock

import pytest

from cuepool import AbortSignal, MapTaskContext, Pool, TaskContext

from .support import every_collection, every_front, nap, same, via_add, via_run


def wrapped(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


def supplying_ctx(fn):
    @functools.wraps(fn)
    def wrapper(item):
        return fn(item, ctx="own")

    return wrapper


def give(item, ctx):
    return ctx


class Giver:
    def __call__(self, item, ctx):
        return ctx

    async def method(self, item, ctx):
        return ctx

    @classmethod
    def of_class(cls, item, *, ctx):
        return ctx

    @wrapped
    def decorated(self, item, ctx):
        return ctx


class Soon:
    def __init__(self, value):
        self.value = value

    def __await__(self):
        return nap(self.value).__await__()


def with_local(item):
    ctx = "own"
    return [ctx][0]


def with_closure(item, ctx):
    return (lambda: ctx)()


@every_front
@pytest.mark.parametrize(
    "fn",
    [
        nap,
        same,
        abs,
        int,
        Soon,
        lambda item: nap(item),
        lambda item: asyncio.ensure_future(nap(item)),
        lambda item: Pool(1).add(nap, item),
        functools.partial(asyncio.sleep, 1),
        functools.cache(same),
        mock.AsyncMock(return_value=1),
    ],
)
async def test_any_callable_will_do_and_an_awaitable_result_is_awaited(call, fn):
    assert await call(Pool(1), fn, 1) == 1


@every_front
async def test_a_generator_is_a_result_like_any_other(call):
    assert list(await call(Pool(1), lambda item: (n for n in range(item)), 2)) == [0, 1]


@every_front
async def test_a_function_with_the_wrong_parameters_fails_its_task(call):
    with pytest.raises(TypeError, match="context"):
        await call(Pool(1), lambda item, context: 0)


@every_front
@pytest.mark.parametrize(
    "fn",
    [
        give,
        with_closure,
        lambda item, *, ctx: ctx,
        lambda *items, ctx: ctx,
        lambda item, other=0, *, ctx: ctx,
        wrapped(give),
        wrapped(wrapped(give)),
        functools.lru_cache(maxsize=0)(give),
        functools.partial(lambda first, item, ctx: ctx, 0),
        functools.partial(wrapped(give)),
        Giver(),
        Giver().method,
        Giver.of_class,
        Giver().decorated,
    ],
)
async def test_a_required_parameter_named_ctx_gets_the_context(call, fn):
    kind = TaskContext if call in (via_add, via_run) else MapTaskContext
    assert type(await call(Pool(1), fn)) is kind


@every_front
async def test_a_class_gets_the_context_in_its_constructor(call):
    class Job:
        def __init__(self, item, ctx):
            self.attempt = ctx.attempt

    assert (await call(Pool(1), Job)).attempt == 1


@every_front
@pytest.mark.parametrize(
    "fn",
    [
        with_local,
        lambda ctx: ctx,
        lambda ctx, /: ctx,
        lambda item, ctx="own": ctx,
        lambda item, *, ctx="own": ctx,
        lambda item, **ctx: ctx or "own",
        lambda *ctx: ctx[0],
        functools.partial(give, ctx="own"),
        functools.partial(give, 0),
        supplying_ctx(give),
        wrapped(lambda ctx: ctx),
    ],
)
async def test_a_ctx_that_is_filled_or_optional_is_left_alone(call, fn):
    assert await call(Pool(1), fn, "own") == "own"


async def test_whether_ctx_is_filled_is_decided_for_each_call():
    pool = Pool(1)
    calls = [(give, 0), (give, 0, "own"), (same, 0), (wrapped(same), 0), (wrapped(give), 0)]
    results = await asyncio.gather(*(pool.add(*call) for call in calls * 2))
    assert [isinstance(result, TaskContext) for result in results] == [1, 0, 0, 0, 1] * 2


async def test_the_context_of_a_task():
    handle = Pool(1).add(lambda ctx: ctx, key="k")
    ctx = await handle
    assert (ctx.attempt, ctx.key, ctx.id) == (1, "k", handle.id)
    assert (type(ctx.signal), ctx.signal.aborted) == (AbortSignal, False)


@every_collection
async def test_each_item_has_a_context_that_stays_its_own(collect):
    kept = []
    await collect(Pool(1), lambda item, ctx: kept.append(ctx), "abc")
    assert [(ctx.index, ctx.item, ctx.attempt, ctx.key) for ctx in kept] == [
        (index, item, 1, None) for index, item in enumerate("abc")
    ]
    assert len({ctx.id for ctx in kept}) == len({ctx.signal for ctx in kept}) == 3


@pytest.mark.parametrize("timeout", [None, 1])
async def test_stopping_a_later_task_does_not_abort_an_earlier_ones_signal(timeout):
    pool = Pool(1)
    earlier, later = pool.add(lambda ctx: ctx), pool.add(nap, 9, timeout=timeout)
    await nap(2)
    later.cancel()
    await asyncio.gather(later, return_exceptions=True)
    assert not (await earlier).signal.aborted
