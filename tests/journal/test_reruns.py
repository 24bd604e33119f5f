"""`redo=`, the order of keys across runs, many calls on one file, and how the file is used."""

import asyncio
import errno
import os
import time

import pytest

from cuepool import Journal, Pool, PoolError, PoolValidationError, Rate, stream
from cuepool._journal import lines

from .support import Service, resume, stored
from .test_collections import account, fronts, outcomes


@fronts
async def test_redo_runs_the_chosen_items_again(front, path):
    await front(Pool(2), Service(), "abc", journal=path)
    asked = []
    journal = Journal(path, redo=lambda item, value: asked.append((item, value)) or value == "B")
    assert await front(Pool(2), service := Service(), "abcd", journal=journal) == list("ABCD")
    assert (service.calls, asked) == (["b", "d"], [("a", "A"), ("b", "B"), ("c", "C")])


def test_the_result_of_a_redo_replaces_the_old_one(path):
    resume(path, ["a", "b"], lambda item: "" if item == "a" else item)
    journal = Journal(path, name="job", redo=lambda item, value: not value)
    assert resume(journal, "ab", str.upper) == (["A", "b"], ["a"])
    assert resume(journal, "ab", str.upper) == (["A", "b"], [])


def test_a_redo_that_raises_fails_only_its_item_and_loses_nothing(path):
    resume(path, [0, 1])
    results, _ = resume(Journal(path, name="job", redo=lambda item, value: 1 / value > 1), [0, 1])
    assert (type(results[0]), results[1], stored(path)) == (ZeroDivisionError, 1, [0, 1])


async def test_redo_keeps_to_the_order_of_a_key(path):
    def redo(item, value):
        return item in ("a1", "b2")

    await outcomes(Service(), "a1 a2 b1 b2", path)
    refused, *rest = await outcomes(service := Service(), "a1 a2 b1 b2", Journal(path, redo=redo))
    assert (rest, service.calls) == (["A2", "B1", "B2"], ["b2"])
    assert "redo=" in str(refused) and "reorder=True" in str(refused) and "A1" in stored(path)
    await outcomes(service := Service(), "a1", Journal(path, redo=redo, reorder=True))
    assert service.calls == ["a1"]


async def test_a_redone_record_gets_its_fields_as_they_were_given(path):
    def mark(value, ctx):
        ctx["marks"] += 1

    for journal in (path, Journal(path, redo=lambda item, value: True)):
        start = stream("a").with_context(lambda value: {"marks": 0})
        chain = start.map_async(mark, journal=journal)
        assert await chain.map(lambda value, ctx: (ctx["marks"], ctx.replayed)).to_list() == [
            (1, False)
        ]


@pytest.mark.parametrize("option", ["cost", "priority", "key"])
@pytest.mark.parametrize("is_stream", [False, True])
async def test_an_update_that_failed_before_its_call_does_not_overwrite_a_later_one(
    option, is_stream, path
):
    def fail_for_the_first(item):
        if item == "a1":
            raise ValueError
        return {"key": "a", "cost": {"tokens": 1}, "priority": 1}[option]

    options = {"key": account, "cost": lambda item: {"tokens": 1}, "journal": path}
    options[option] = fail_for_the_first
    pool = Pool(2, rate=Rate(100, unit="tokens"))
    if is_stream:
        chain = stream(["a1", "a2"]).map_async(Service(), pool=pool, **options)
        await chain.errors(lambda failure: None).drain()
    else:
        await pool.map_settled(Service(), ["a1", "a2"], **options)
    refused, later = await outcomes(service := Service(), "a1 a2", path)
    assert (type(refused), later, service.calls) == (PoolError, "A2", [])


@pytest.fixture
def parsed(monkeypatch):
    """Every line that is read."""
    parse, seen = lines.parse_head, []
    monkeypatch.setattr(lines, "parse_head", lambda line: seen.append(line) or parse(line))
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    return seen


async def test_many_calls_on_one_journal_read_each_line_only_a_few_times(path, parsed, caplog):
    for start in range(0, 4000, 50):
        await Pool(9).map(str, range(start, start + 50), journal=path)
    assert len(parsed) < 2 * 4000 and len(caplog.messages) < 6
    for items in ([7, 7, 3999, -1], [7, 7, 7, -1]):
        records = await Pool(1).map_settled(str, items, journal=path)
    assert [it.replayed for it in records] == [True, True, False, True]
    assert len(parsed) < 2 * 4000


async def test_a_later_call_sees_what_became_of_the_file_and_the_job(path, parsed):
    async def replayed(fn=str):
        return [it.replayed for it in await Pool(1).map_settled(fn, [0, 1], journal=path)]

    await Pool(9).map(str, range(1000), journal=path)
    assert await replayed() == [True, True]
    with pytest.raises(PoolValidationError, match="another job"):
        await replayed(repr)
    assert await replayed() == [True, True]
    header, _, *rest = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([header, *rest]))
    assert await replayed() == [False, True]
    path.unlink()
    assert await replayed() == [False, False]


async def test_a_long_run_says_early_and_once_that_it_replays(path, caplog, monkeypatch):
    async def work(item):
        await asyncio.sleep(5)
        return len(caplog.messages)

    journal = Journal(path, name="job")
    await Pool(1).map(work, "abc", journal=journal)
    monkeypatch.setattr(time, "monotonic", asyncio.get_running_loop().time)
    assert await Pool(1).map(work, "axyb", journal=journal) == [0, 0, 1, 0]
    assert caplog.messages == [f"journal {path}: replayed 1 stored result so far, of 3"]


def test_a_job_opens_its_file_once_since_a_lock_may_bar_other_descriptors(path, monkeypatch):
    resume(path, range(500))
    opened, open = [], os.open
    monkeypatch.setattr(os, "open", lambda name, *more: opened.append(name) or open(name, *more))
    items = [
        item for pair in zip(range(499, -1, -1), range(500, 1000), strict=True) for item in pair
    ]
    assert resume(path, items) == (items, list(range(500, 1000)))
    assert opened.count(str(path)) == 1


@pytest.mark.posix
@pytest.mark.parametrize("error", [None, errno.ENOTSUP, errno.EIO])
def test_where_fsync_stops_at_the_drives_cache_a_full_sync_is_asked_for(error, path, monkeypatch):
    def full_sync(descriptor, command):
        calls.append(command)
        if error:
            raise OSError(error, os.strerror(error))

    calls = []
    resume(path, "a")
    monkeypatch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr("fcntl.fcntl", full_sync)
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))
    if error == errno.EIO:
        with pytest.raises(PoolError, match="cannot be written"):
            resume(path, "b")
    else:
        resume(path, "b")
    assert calls == ([51, "fsync"] if error == errno.ENOTSUP else [51])
