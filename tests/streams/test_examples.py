"""The stream examples, run as a user would run them."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


def enrich(tmp_path, *arguments):
    return subprocess.run(
        [sys.executable, EXAMPLES / "enrich.py", *arguments],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=100,
    )


def results_of(run, out):
    """The stored rows and the dead letters, each by line number."""
    assert (run.returncode, run.stderr) == (0, "")
    with closing(sqlite3.connect(out / "records.db")) as database:
        rows = database.execute("SELECT * FROM records").fetchall()
    stored = {line: (json.loads(record), json.loads(details)) for line, record, details in rows}
    letters = map(json.loads, (out / "dead-letters.jsonl").read_text().splitlines())
    dead = {letter["line"]: letter for letter in letters}
    assert [int(line.split()[0]) for line in run.stdout.splitlines()] == [len(stored), len(dead)]
    return stored, dead


def enrich_bytes(tmp_path, content):
    (tmp_path / "mine.jsonl").write_bytes(content)
    run = enrich(tmp_path, tmp_path / "mine.jsonl", "--out", tmp_path / "out")
    return results_of(run, tmp_path / "out")


def test_enrich_accounts_for_every_line_of_its_own_sample(tmp_path):
    run = enrich(tmp_path)
    (out,) = tmp_path.glob("enrich-*")
    stored, dead = results_of(run, out)
    assert sorted(dead) == list(range(500, 10_001, 500))
    assert sorted([*stored, *dead]) == list(range(1, 10_001))
    assert all(record["order"] == line for line, (record, _) in stored.items())
    assert len({details["fingerprint"] for _, details in stored.values()}) == len(stored)
    assert "422" in dead[500]["error"] and "JSONDecodeError" in dead[1000]["error"]


def test_enrich_reads_a_bom_any_line_ending_and_blank_lines(tmp_path):
    text = '\ufeff{"a": "é\u2028"}\r\n\r\n \t\n{"a": 1, "b": 2}\r{}'
    stored, dead = enrich_bytes(tmp_path, text.encode())
    assert {line: (record, details["fields"]) for line, (record, details) in stored.items()} == {
        1: ({"a": "é\u2028"}, 1),
        4: ({"a": 1, "b": 2}, 2),
        5: ({}, 0),
    }
    assert dead == {}


def test_enrich_sends_each_invalid_line_to_the_dead_letters(tmp_path):
    lines = [b"{'a': 1}", b'{"a": NaN}', b'{"a": "\xe9"}', b'{"a": 1} {"a": 2}', b'{"good": 1}']
    stored, dead = enrich_bytes(tmp_path, b"\n".join(lines))
    assert list(stored) == [5]
    assert [dead[n]["text"].encode(errors="surrogateescape") for n in sorted(dead)] == lines[:4]
    assert "can't decode byte 0xe9" in dead[3]["error"]


def test_enrich_names_a_missing_file_and_overwrites_nothing(tmp_path):
    run = enrich(tmp_path, tmp_path / "missing.jsonl")
    assert run.returncode == 2 and "missing.jsonl" in run.stderr
    (tmp_path / "records.db").write_text("precious")
    run = enrich(tmp_path, "--out", tmp_path)
    assert run.returncode == 2 and "not empty" in run.stderr
    assert (tmp_path / "records.db").read_text() == "precious"


@pytest.mark.posix
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_the_consumer_acknowledges_all_that_it_has_read_in_each_accounts_order(stop):
    command = [sys.executable, EXAMPLES / "consumer.py"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as child:
        try:
            before = [child.stdout.readline() for _ in range(200)]
            child.send_signal(stop)
            *after, last = child.stdout.readlines()
            assert (child.wait(60), last) == (0, "stopped\n")
        finally:
            child.kill()

    events = defaultdict(lambda: defaultdict(list))
    for line in before + after:
        event, _, number, _, _, account = line.split()
        events[event][account].append(int(number))
    assert events["read"] == events["applied"] == events["acknowledged"]
    assert all(numbers == sorted(set(numbers)) for numbers in events["read"].values())
    assert any(line.startswith("applied") for line in after), "nothing was in flight"
