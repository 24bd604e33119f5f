"""`journal=` on map, map_settled and each."""

import asyncio
import gc
import io
import os
import sys
import threading
import tracemalloc
from urllib.error import HTTPError

import pytest

from cuepool import (
    AbortSignal,
    Adaptive,
    Fulfilled,
    Hooks,
    Journal,
    Pool,
    PoolCancelledError,
    PoolError,
    PoolValidationError,
    Rate,
    stream,
)
from tests.loops import now, turns

from .support import Service, resume, stored


async def with_map(pool, fn, items, **options):
    return await pool.map(fn, items, **options)


async def with_map_settled(pool, fn, items, **options):
    return [it.value for it in await pool.map_settled(fn, items, **options)]


async def with_each(pool, fn, items, **options):
    records = [it async for it in pool.each(fn, items, **options)]
    return [it.value for it in sorted(records, key=lambda it: it.index)]


async def with_map_async(pool, fn, items, **options):
    return await stream(items).map_async(fn, pool=pool, **options).to_list()


fronts = pytest.mark.parametrize("front", [with_map, with_map_settled, with_each, with_map_async])


async def slowly(items):
    for item in items:
        await asyncio.sleep(0)
        yield item


@fronts
@pytest.mark.parametrize("kind", [list, iter, slowly])
async def test_a_resumed_call_gives_what_an_unbroken_one_would(front, kind, path):
    await front(Pool(2), Service(), kind("bdb"), journal=path)
    service = Service()
    assert await front(Pool(2), service, kind("abbbcd"), journal=str(path)) == list("ABBBCD")
    assert service.calls == ["a", "b", "c"]


@fronts
async def test_a_replay_spends_no_slot_rate_or_hook(front, path):
    await front(Pool(9), Service(), "abcdef", journal=path)
    events, began = [], now()
    hooks = Hooks(on_start=events.append, on_success=events.append)
    pool = Pool(1, rate=Rate(1, per=60), hooks=hooks)
    assert await front(pool, Service(), "abcdefg", journal=path) == list("ABCDEFG")
    assert (now() - began, len(events), pool.stats().completed) == (1, 2, 1)
    pool.pause()
    assert await front(pool, Service(), "gfa", journal=path) == list("GFA")


async def test_records_say_what_was_replayed_and_failures_run_again(path):
    await Pool(2).map_settled(Service(failing="b"), "ab", journal=path)
    records = await Pool(2).map_settled(Service(), "ab", journal=path)
    assert records == [Fulfilled(0, "a", "A", replayed=True), Fulfilled(1, "b", "B")]


async def test_only_a_final_failure_is_stored_with_its_type_and_status(path):
    def fetch(item):
        with HTTPError("http://localhost/secret", 404, "secret", {}, None) as error:
            raise error

    await Pool(1, retry=3).map_settled(fetch, ["a"], journal=path)
    assert [(it.error, it.http_status) for it in Journal.read(path)] == [("HTTPError", 404)]
    assert len(path.read_text().splitlines()) == 2 and "secret" not in path.read_text()


@fronts
async def test_a_result_is_stored_before_a_hook_or_the_next_task_hears_of_it(front, path):
    seen = []

    def look(event):
        seen.append(stored(path))

    await front(Pool(1, hooks=Hooks(on_start=look, on_success=look)), Service(), "ab", journal=path)
    assert seen == [[], ["A"], ["A"], ["A", "B"]]


@fronts
@pytest.mark.parametrize("stop", ["caller", "signal", "pool"])
async def test_a_result_that_comes_during_grace_is_stored(front, stop, path):
    async def finish_anyway(item):
        try:
            await asyncio.sleep(9)
        except asyncio.CancelledError:
            await asyncio.sleep(0.5)
        return item

    pool, signal = Pool(2), AbortSignal()
    call = asyncio.ensure_future(front(pool, finish_anyway, "ab", journal=path, signal=signal))
    await asyncio.sleep(1)
    {"caller": call.cancel, "signal": signal.abort, "pool": pool.cancel}[stop]()
    await asyncio.wait([call])
    call.cancelled() or call.exception()
    assert await front(pool, finish_anyway, "ab", journal=path) == ["a", "b"]
    assert now() == 1.5


@fronts
async def test_a_cancel_in_any_turn_leaves_the_journal_free_and_whole(front, path):
    calls, threads = [], set(threading.enumerate())

    async def work(item):
        await asyncio.sleep(0)
        calls.append(item)
        return item

    for count in range(12):
        call = asyncio.ensure_future(front(Pool(2), work, range(20), journal=path))
        await turns(count)
        call.cancel()
        await asyncio.wait([call])
        assert call.cancelled() or call.result()
    assert await front(Pool(2), work, range(20), journal=path) == list(range(20))
    assert sorted(calls) == list(range(20))
    assert set(threading.enumerate()) <= threads  # an earlier test's may have ended


async def test_leaving_each_early_frees_the_journal(path):
    async with Pool(2).each(Service(), "abcdef", journal=path) as results:
        async for _ in results:
            break
    async for _ in Pool(2).each(Service(), "abcdef", journal=path):
        break
    await turns()
    assert await Pool(2).map(Service(), "abcdef", journal=path) == list("ABCDEF")


def test_a_loop_that_is_dropped_with_work_left_frees_the_journal(path):
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda loop, context: None)

    async def start():
        results = aiter(Pool(1).each(str, range(9), journal=Journal(path, name="job")))
        await anext(results)
        return results

    kept = loop.run_until_complete(start())
    loop.close()
    del kept, loop
    gc.collect()
    assert resume(path, [0]) == (["0"], [])


@fronts
async def test_a_second_call_is_refused_and_the_first_goes_on(front, path):
    first = asyncio.ensure_future(front(Pool(1), Service(), "abc", journal=path))
    await asyncio.sleep(1.5)
    second, items = Service(), iter("abc")
    with pytest.raises(PoolError, match="in use by another call or process"):
        await front(Pool(1), second, items, journal=path)
    assert (second.calls, list(items), stored(path)) == ([], list("abc"), ["A"])
    assert await first == list("ABC")


@fronts
async def test_the_wrong_file_is_refused_even_with_no_input(front, path):
    path.write_text("my notes\n")
    with pytest.raises(PoolValidationError, match="not a journal"):
        await front(Pool(1), Service(), [], journal=path)


@pytest.mark.parametrize("journal", [True, 3, io.StringIO()])
def test_a_bad_journal_is_refused_at_the_call(journal):
    with pytest.raises(PoolValidationError, match="journal must be a path"):
        Pool(1).each(str, [], journal=journal)
    with pytest.raises(PoolValidationError, match="journal must be a path"):
        stream([]).map_async(str, journal=journal)


@fronts
async def test_a_result_that_cannot_be_stored_stops_the_call(front, path):
    calls = []

    async def work(item):
        calls.append(item)
        await asyncio.sleep(1)
        return threading.Lock() if item == 1 else item

    with pytest.raises(PoolError, match="cannot store"):
        await front(Pool(1, retry=2), work, range(9), journal=path)
    assert (calls, stored(path)) == ([0, 1], [0])


async def test_what_is_running_is_not_wasted_when_an_item_is_unknown(path):
    with pytest.raises(PoolValidationError, match="id=") as caught:
        await Pool(9).map_settled(Service(), ["a", object(), "c"], journal=path)
    assert caught.value.results[0] == Fulfilled(0, "a", "A")
    assert stored(path) == ["A"]


async def test_an_id_that_raises_fails_only_its_item(path):
    journal = Journal(path, id=lambda item: item["id"])
    first, second = await Pool(1).map_settled(len, [{}, {"id": 1}], journal=journal)
    assert (type(first.reason), second.value) == (KeyError, 1)


async def test_an_item_is_known_as_it_was_before_its_function_changed_it(path):
    await Pool(1).map(list.pop, [[1, 2]], journal=path)
    [record] = await Pool(1).map_settled(list.pop, [[1, 2]], journal=path)
    assert (record.value, record.replayed) == (2, True)


def account(item):
    return item[0]


async def outcomes(service, items, journal, **options):
    pool = Pool(9, **options)
    records = await pool.map_settled(service, items.split(), key=account, journal=journal)
    return [it.value if it.status == "fulfilled" else it.reason for it in records]


async def test_a_failed_item_does_not_run_after_a_later_one_of_its_key(path):
    items = "a1 b1 a2 b2 a3"
    await outcomes(Service(failing=["a1", "b2", "a3"]), items, path)
    for expected in (["b2", "a3"], []):
        refused, *rest = await outcomes(service := Service(), items, path)
        assert (rest, service.calls) == (["B1", "A2", "B2", "A3"], expected)
        assert type(refused) is PoolError and "OSError" in str(refused)
        assert "reorder=True" in str(refused)
    assert (await outcomes(Service(), items, Journal(path, reorder=True)))[0] == "A1"


async def test_mending_an_older_failure_does_not_bar_a_newer_one(path):
    await outcomes(Service(failing=["a1", "a2"]), "a1 a2", path)
    await outcomes(Service(), "a1", path)
    assert await outcomes(Service(), "a1 a2", path) == ["A1", "A2"]


async def test_a_key_that_runs_several_at_once_has_no_order_to_keep(path):
    await outcomes(Service(failing=["a1", "b1"]), "a1 a2 b1 b2", path)
    limits = {"a": 2, "b": 1}
    results = await outcomes(Service(), "a1 b1", path, per_key_concurrency=limits.get)
    assert (results[0], type(results[1])) == ("A1", PoolError)
    assert await outcomes(Service(), "b1", path, per_key_concurrency=Adaptive(4)) == ["B1"]


async def test_an_item_that_was_cancelled_alone_keeps_its_keys_order_too(path):
    await outcomes(Service(failing=["a1"], error=asyncio.CancelledError), "a1 a2", path)
    assert "reorder=True" in str((await outcomes(Service(), "a1 a2", path))[0])


async def test_a_key_that_cannot_be_recognised_needs_reorder(path):
    key = object()
    with pytest.raises(PoolValidationError, match=r"in a key.*reorder=True"):
        await Pool(1).map(abs, [1], key=lambda item: key, journal=path)
    journal = Journal(path, reorder=True)
    assert await Pool(1).map(abs, [1], key=lambda item: key, journal=journal) == [1]


async def test_a_call_that_is_already_aborted_replays_nothing(path):
    await Pool(1).map(abs, [1], journal=path)
    signal = AbortSignal()
    signal.abort()
    with pytest.raises(PoolCancelledError):
        await Pool(1).map(abs, [1], journal=path, signal=signal)


@fronts
async def test_the_log_says_how_much_was_done_before(front, path, caplog):
    for _ in range(2):
        await front(Pool(2), Service(), "abc", journal=path)
    assert caplog.messages == [f"journal {path}: replayed 3 stored results"]


@pytest.mark.parametrize("is_stream", [False, True])
async def test_the_bar_says_so_too_and_leaves_it_out_of_the_rate(is_stream, path, monkeypatch):
    await Pool(9).map(Service(), "abcdef", journal=path)
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    if is_stream:
        await stream("abcdefgh").map_async(Service(), journal=path).drain(progress=True)
    else:
        await Pool(1).map(Service(), "abcdefgh", journal=path, progress=True)
    assert sys.stderr.getvalue() == "8/8 in 00:02, 1/s, 0 failed, 6 done before\n"


@pytest.mark.real_time
@pytest.mark.loops("asyncio")
async def test_it_is_synced_off_the_loop_while_it_runs_and_at_the_end(path, monkeypatch):
    synced = []

    def fsync(descriptor):
        if os.fstat(descriptor).st_ino == path.stat().st_ino:
            synced.append((threading.current_thread(), stored(path)))

    async def work(item):
        while item and not synced:
            await asyncio.sleep(0.01)
        return item

    monkeypatch.setattr(os, "fsync", fsync)
    await Pool(1).map(work, [0, 1], journal=path)
    assert [values for _, values in synced] == [[0], [0, 1]]
    assert threading.current_thread() not in dict(synced)


@fronts
async def test_a_failure_to_sync_is_raised(front, path, monkeypatch):
    def fsync(descriptor):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(PoolError, match=r"cannot be written \(Input/output error\)"):
        await front(Pool(1), Service(), "a", journal=path)


@pytest.mark.loops("asyncio")
async def test_the_loop_turns_while_a_large_journal_opens_and_replays(path):
    await Pool(9).map(str, range(10_000), journal=path)
    read, seen = [], []
    items = (read.append(item) or item for item in range(10_000))
    call = asyncio.ensure_future(Pool(9).map(str, items, journal=path))
    while not call.done():
        seen.append(len(read))
        await asyncio.sleep(0)
    assert seen.count(0) > 3 and len(set(seen)) > 3


@pytest.mark.loops("asyncio")
async def test_memory_is_an_index_and_no_values(path):
    async def peak(size):
        tracemalloc.start()
        async for _ in Pool(2).each(lambda item: "x" * 2000, range(size), journal=path):
            pass
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    async def peak_of_replay(size):
        await peak(size)
        # Other threads, and tables of the interpreter that happen to grow, only ever add to it.
        return min([await peak(size) for _ in range(3)])

    small, large = await peak_of_replay(500), await peak_of_replay(2500)
    assert (large - small) / 2000 <= 200
