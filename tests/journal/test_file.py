"""The format, and what becomes of files that are torn, damaged, saved again or someone else's."""

import codecs
import json
import os
import stat
import subprocess
import sys
import time
from pathlib import Path

import pandas
import pytest

from cuepool import Journal, PoolError, PoolValidationError

from .support import SAMPLE_FILE, complaints, exactly, resume
from .values import SAMPLE

ITEMS = [item for item, _ in SAMPLE]
RESULTS = [value for _, value in SAMPLE]


def test_the_sample_of_version_1_is_replayed(path):
    path.write_bytes(SAMPLE_FILE.read_bytes())
    results, ran = resume(path, ITEMS)
    assert (exactly(results), ran) == (exactly(RESULTS), [])
    assert path.read_bytes() == SAMPLE_FILE.read_bytes()


def test_results_are_spelt_as_in_version_1(path):
    results = iter(RESULTS)
    resume(path, ITEMS, lambda item: next(results))
    written = [line.partition(b',"index":')[0] for line in path.read_bytes().splitlines()[1:]]
    old = [line.partition(b',"crc":')[0] for line in SAMPLE_FILE.read_bytes().splitlines()[1:-1]]
    assert written == old


def test_read_gives_values_and_errors():
    *done, failed = Journal.read(SAMPLE_FILE)
    assert exactly([entry.value for entry in done]) == exactly(RESULTS)
    assert [entry.occurrence for entry in done[3:7]] == [1, 1, 2, 1]
    assert (failed.status, failed.error, failed.http_status) == ("rejected", "HTTPError", 404)


def test_pandas_reads_it():
    table = pandas.read_json(SAMPLE_FILE, lines=True)
    assert table["status"].value_counts().to_dict() == {"fulfilled": len(SAMPLE), "rejected": 1}
    assert table["value"][12]["text"] == "yes"


def test_read_gives_each_items_latest_outcome(path):
    resume(path, "1x2", int)
    assert [(it.value, it.error) for it in Journal.read(path)] == [
        (1, None),
        (None, "ValueError"),
        (2, None),
    ]
    assert resume(path, "1x2", lambda item: 0) == ([1, 0, 2], ["x"])
    assert [(it.value, it.error) for it in Journal.read(path)] == [(1, None), (2, None), (0, None)]


@pytest.mark.posix
def test_it_is_private_and_holds_no_item_or_message(path):
    resume(path, ["hunter2"], int)
    assert "hunter2" not in path.read_text()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_cut_at_any_byte_costs_only_the_line_that_was_cut(path, caplog, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(time, "time", lambda: 1e9)
    items = ["é", "b"]
    resume(path, items)
    whole = path.read_bytes()
    ends = [at for at, byte in enumerate(whole) if byte == 10][1:]
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        kept = sum(end <= size for end in ends)
        assert [entry.value for entry in Journal.read(path)] == items[:kept]
        assert resume(path, items) == (items, items[kept:])
        assert path.read_bytes() == whole
    assert not complaints(caplog.messages)


@pytest.mark.parametrize(
    "damage",
    [
        lambda line: line.replace(b'"value":20', b'"value":21'),
        lambda line: line[:40],
        lambda line: b"\0" * len(line),
        lambda line: b"\xff" + line,
        lambda line: b"[" * 100_000,
    ],
)
def test_a_damaged_line_is_logged_by_number_and_its_item_runs_again(path, caplog, damage):
    resume(path, [10, 20, 30])
    lines = path.read_bytes().split(b"\n")
    lines[2] = damage(lines[2])
    path.write_bytes(b"\n".join(lines))
    assert resume(path, [10, 20, 30]) == ([10, 20, 30], [20])
    [message] = complaints(caplog.messages)
    assert "line 3 is damaged" in message


def test_many_damaged_lines_do_not_flood_the_log(path, caplog):
    path.write_bytes(SAMPLE_FILE.read_bytes() + b"junk\n" * 1000)
    assert len(list(Journal.read(path))) == len(SAMPLE) + 1
    assert len(caplog.messages) == 21 and "1000 damaged lines" in caplog.messages[-1]


SAVED = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
    "no last newline": lambda data: data.rstrip(),
    "spaces": lambda data: data.replace(b"\n", b" \t\n  "),
    "a JSON tool, fields reversed": lambda data: b"".join(
        json.dumps(dict(reversed(json.loads(line).items()))).encode() + b"\n"
        for line in data.splitlines()
    ),
    "joined": lambda data: data + codecs.BOM_UTF8 + data,
}


@pytest.mark.parametrize("save", SAVED.values(), ids=list(SAVED))
def test_a_journal_that_was_saved_again_opens_as_the_clean_one(path, caplog, save):
    path.write_bytes(save(SAMPLE_FILE.read_bytes()))
    for expected in (["new"], []):
        results, ran = resume(path, [*ITEMS, "new"])
        assert (exactly(results), ran) == (exactly([*RESULTS, "new"]), expected)
    assert not complaints(caplog.messages)


HEADER = b'{"journal":"cuepool","version":1,"name":"job"}\n'
DONE = SAMPLE_FILE.read_bytes().splitlines(keepends=True)[1]
REFUSED = {
    "input": (b'{"prompt": "hello"}\n{"prompt": "again"}\n', "not a journal"),
    "one line of input": (b'{"prompt": "hello"}', "not a journal"),
    "text": (b"\n\nhello", "not a journal"),
    "database": (b"SQLite format 3\0" + bytes(4000), "not a journal"),
    "long blank start": (b" " * 2**21 + b"hello\n", "not a journal"),
    "utf-16": (HEADER.decode().encode("utf-16"), "not a journal.*UTF-8"),
    "cr": (SAMPLE_FILE.read_bytes().replace(b"\n", b"\r"), "not a journal"),
    "no name": (b'{"journal":"cuepool","version":1}\n', "not a journal"),
    "newer": (HEADER.replace(b"1", b"3") + b"torn", "version 3.*upgrade"),
    "another job": (HEADER.replace(b"job", b"other") + DONE + b"torn", "'other'.*'job'"),
    "joined to another": (HEADER.replace(b"job", b"other") + DONE + HEADER, "'other'.*'job'"),
    "damaged header": (HEADER + DONE + HEADER[:-9] + b"\n" + DONE, "which job wrote it is damaged"),
}


@pytest.mark.parametrize(("data", "message"), REFUSED.values(), ids=list(REFUSED))
def test_the_wrong_file_is_refused_and_left_untouched(path, data, message):
    path.write_bytes(data)
    before, ran = path.stat(), []
    with pytest.raises(PoolValidationError, match=message):
        resume(path, [1], ran.append)
    assert (path.read_bytes(), ran) == (data, [])
    assert (path.stat().st_mtime_ns, path.stat().st_mode) == (before.st_mtime_ns, before.st_mode)
    path.write_bytes(b"")
    assert resume(path, [1]) == ([1], [1])


@pytest.mark.posix
def test_a_path_that_cannot_be_a_journal_says_why(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in [("no/j", "folder must exist"), (".", "directory"), ("pipe", "regular")]:
        with pytest.raises(PoolError, match=message):
            resume(tmp_path / name, [1])
        with pytest.raises(PoolError, match=message):
            next(Journal.read(tmp_path / name))
    assert os.listdir(tmp_path) == ["pipe"]


@pytest.mark.posix
@pytest.mark.skipif(os.name == "posix" and os.geteuid() == 0, reason="root can write anywhere")
def test_a_read_only_folder_says_so(path):
    path.parent.chmod(0o500)
    with pytest.raises(PoolError, match=r"Permission denied.*permissions"):
        resume(path, [1])


async def later(item):
    pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": 3}, "journal must be a path"),
        ({"path": ""}, "journal must be the path of a file"),
        ({"id": "url"}, "id must be a function"),
        ({"id": later}, "id must be a plain function"),
        ({"id": lambda: 1}, r"id\(item\)"),
        ({"name": 1}, "name must be a string"),
        ({"ignore": "run_id"}, "ignore must be a list of names"),
        ({"ignore": [len]}, "ignore must be a list of names"),
        ({"accept": True}, "accept must be the token that the error"),
        ({"restart": "all"}, "restart must be the token that the error"),
        ({"accept": "3fa9c1", "restart": "3fa9c1"}, "the same token"),
        ({"redo": True}, "redo must be a function"),
        ({"redo": lambda value: 1}, r"redo\(item, value\)"),
        ({"trust": "no"}, "trust must be True or False"),
        ({"reorder": 1}, "reorder must be True or False"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(PoolValidationError, match=message):
        Journal(**{"path": "journal.jsonl"} | options)


@pytest.mark.slow
@pytest.mark.posix
def test_no_file_makes_the_reader_hang_run_code_or_mix_up_items(tmp_path):
    command = [sys.executable, "-m", "tests.journal.fuzz", "100", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
