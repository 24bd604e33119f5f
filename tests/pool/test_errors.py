import asyncio
import copy
import dataclasses
import pickle
import traceback

import pytest

import cuepool
from cuepool import (
    FatalError,
    Fulfilled,
    MapAsyncTimeoutError,
    Pool,
    PoolCancelledError,
    PoolDeadlockError,
    PoolError,
    PoolTimeoutError,
    PoolValidationError,
    Retry,
)

from .support import (
    Boom,
    assert_whole,
    boom,
    by_each,
    by_map,
    ending_of,
    every_collection,
    every_front,
    fail_after,
    fail_fast_collections,
    nap,
    same,
)

both_stops = pytest.mark.parametrize("stop", [StopIteration, StopAsyncIteration])


def raising(error):
    def fail(item):
        raise error

    return fail


def test_the_errors_have_their_places():
    for kind in (PoolValidationError, PoolTimeoutError, PoolCancelledError, PoolDeadlockError):
        assert issubclass(kind, PoolError)
    assert issubclass(PoolValidationError, ValueError)
    assert issubclass(PoolTimeoutError, TimeoutError)
    assert issubclass(MapAsyncTimeoutError, PoolTimeoutError)
    assert not issubclass(PoolCancelledError, asyncio.CancelledError)
    assert PoolError.__bases__ == FatalError.__bases__ == (Exception,)


def test_the_types_of_the_pools_signatures_are_exported():
    names = """TaskKey Settled RetryBackoff RetryPredicate RetryContext TaskContext MapTaskContext
        TaskHandle TaskStatus TaskOptions MapOptions Each PoolStats KeyStats"""
    assert set(names.split()) <= set(cuepool.__all__)


class Empty(Exception):
    def __len__(self):
        return 0


class Urgent(BaseException):
    pass


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int = 0


@every_front
@pytest.mark.parametrize("kind", [Boom, TimeoutError, Empty, Urgent, Frozen, FatalError])
@pytest.mark.parametrize("options", [{}, {"retry": 1, "timeout": 9}], ids=["bare", "retried"])
async def test_the_caller_gets_the_very_exception(call, kind, options):
    pool, error = Pool(1), kind()
    with pytest.raises(kind) as caught:
        await call(pool, raising(error), **options)
    assert caught.value is error
    assert (error.__cause__, error.__context__) == (None, None)
    await assert_whole(pool)


@every_front
async def test_the_traceback_leads_into_the_task(call):
    error = await ending_of(call(Pool(1), fail_after, 1))
    assert traceback.extract_tb(error.__traceback__)[-1].name == "fail_after"


@pytest.mark.parametrize("method", ["add", "run"])
async def test_one_note_gives_the_id_and_the_attempt(method):
    [note] = (await ending_of(getattr(Pool(1), method)(boom, id="import-7", retry=2))).__notes__
    assert "import-7" in note
    assert "attempt 3" in note


@fail_fast_collections
async def test_one_note_gives_the_index_and_the_attempt(collect):
    error = await ending_of(collect(Pool(1), lambda ok: ok or boom(), [1] * 7 + [0], retry=1))
    [note] = error.__notes__
    assert "item 7" in note
    assert "attempt 2" in note


@every_front
@pytest.mark.parametrize("fn", [boom, lambda item: asyncio.sleep(9)], ids=["error", "timeout"])
async def test_notes_and_messages_hold_no_item(call, fn):
    error = await ending_of(call(Pool(1), fn, "secret", key="secret", timeout=1))
    assert "secret" not in "".join([str(error), repr(error), *error.__notes__])


async def test_an_exception_that_many_tasks_raise_does_not_grow_without_end():
    error = Boom()
    await Pool(4).map_settled(raising(error), range(500))
    assert len(error.__notes__) < 50


@every_front
@both_stops
@pytest.mark.parametrize("place", ["plain", "async", "retry_if", "backoff"])
async def test_a_stop_exception_becomes_a_chained_runtime_error(call, stop, place):
    async def fail(item):
        raise stop

    fn = {"plain": raising(stop), "async": fail}.get(place, boom)
    retry = Retry(retries=1, **{place: raising(stop)}) if fn is boom else None
    with pytest.raises(RuntimeError) as caught:
        await call(Pool(1), fn, retry=retry)
    assert isinstance(caught.value.__cause__, stop)


@every_collection
@both_stops
async def test_a_stop_exception_from_key_does_not_shorten_the_result(collect, stop):
    ending = await ending_of(collect(Pool(1), same, range(3), key=raising(stop)))
    errors = [ending] if collect in (by_map, by_each) else [record.reason for record in ending]
    assert {(type(error), type(error.__cause__)) for error in errors} == {(RuntimeError, stop)}


async def test_stop_async_iteration_from_a_plain_input_does_not_shorten_each():
    with pytest.raises(RuntimeError):
        await by_each(Pool(1), same, map(raising(StopAsyncIteration), range(3)))


@fail_fast_collections
@pytest.mark.parametrize("place", ["key", "input"])
async def test_a_stray_cancelled_error_does_not_pass_for_the_callers_cancellation(collect, place):
    fail = raising(asyncio.CancelledError)
    items, key = (range(3), fail) if place == "key" else (map(fail, range(3)), None)
    assert isinstance(await ending_of(collect(Pool(1), same, items, key=key)), PoolCancelledError)


async def test_an_exception_given_as_the_reason_is_the_cause():
    handle, reason = Pool(1).add(nap, 1), Boom()
    handle.cancel(reason)
    error = await ending_of(handle)
    assert error.reason is error.__cause__ is reason


@pytest.mark.parametrize("clone", [lambda it: pickle.loads(pickle.dumps(it)), copy.deepcopy])
async def test_every_error_survives_pickling(clone):
    pool = Pool(1)
    errors = [
        await ending_of(pool.run(nap, 9, timeout=1, key=("k", 1))),
        await ending_of(pool.run(pool.drain)),
        await ending_of(pool.map_settled(same, map(lambda ok: ok or boom(), [1, 0]))),  # noqa: C417
        MapAsyncTimeoutError("late", timeout=1, attempt=2, task_id="x"),
        PoolCancelledError({"by": "me"}),
        PoolValidationError("bad"),
        FatalError("stop", 1),
    ]
    for error in errors:
        twin = clone(error)
        assert (type(twin), str(twin), twin.args) == (type(error), str(error), error.args)
        assert (vars(twin), type(twin.__cause__)) == (vars(error), type(error.__cause__))
    assert clone(errors[2]).results == [Fulfilled(0, 1, 1)]
    assert clone(errors[3]).code == "EXSTREAM_MAP_ASYNC_TIMEOUT"
