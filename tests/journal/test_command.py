"""`python -m cuepool`, and the ways from a job's outcomes to a table."""

import io
import json
import subprocess
import sys
from collections import defaultdict
from urllib.error import HTTPError

import pandas
import pytest

from cuepool import Journal, Pool
from cuepool.__main__ import main

from .objects import OBJECTS
from .support import SAMPLE_FILE, resume, rewritten
from .values import SAMPLE


@pytest.fixture
def command(monkeypatch, capsys):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["cuepool", *map(str, arguments)])
        main()
        return capsys.readouterr().out

    return command


def rows_in(output):
    return [json.loads(line, parse_constant=pytest.fail) for line in output.splitlines()]


def ask(number):
    if number % 10 == 3:
        with HTTPError("", 404, "secret", {}, None) as error:
            raise error
    return 1 / number


def test_the_summary_counts_latest_outcomes_and_groups_the_failures(path, command):
    resume(path, range(100), lambda number: 1 / 0)
    resume(path, range(100), ask)
    counts, moved, *failures = command(path).splitlines()
    assert counts == f"{path}: 89 done, 11 failed"
    assert moved.startswith("last outcome: 20") and moved.endswith(("just now", " ago"))
    assert [" ".join(line.split()) for line in failures] == [
        "10 HTTPError 404 item 3, item 13, item 23, item 33, item 43, ...",
        "1 ZeroDivisionError item 0",
    ]


def test_failures_are_named_by_their_ids(path, command):
    resume(Journal(path, name="job", id=lambda number: f"doc-{number}"), [1, 3], ask)
    assert command(path).endswith('HTTPError 404  id "doc-3"\n')


async def test_it_works_while_the_job_runs(path, command):
    async def look(item):
        return command(path).splitlines()[0]

    journal = Journal(path, name="job")
    seen = await Pool(1).map(look, "ab", journal=journal)
    assert seen == [f"{path}: {count} done, 0 failed" for count in (0, 1)]


def test_results_are_plain_json_with_none_of_the_classes(path):
    resume(path, range(len(OBJECTS)), OBJECTS.__getitem__)
    output = subprocess.check_output([sys.executable, "-m", "cuepool", path, "--results"])
    rows = rows_in(output)
    assert rows[0] == {
        "index": 0,
        "id": None,
        "status": "fulfilled",
        "value": {"number": 7, "lines": ["tea", {"x": 1, "y": 2}]},
        "error": None,
        "http_status": None,
    }
    assert [row["value"] for row in rows[1:]] == [
        [{"text": "a", "size": 1}, {"words": ["a", "b"], "count": 2}],
        {'{"x": 1, "y": 2}': "glad", "MIXED": [{"number": 1, "lines": []}]},
        [1, 3, 0],
        {"name": "Ada", "age": 0, "mood": "glad", "nickname": "A"},
        [{"url": "https://example.com/a", "seen": "2026-01-02T03:04:05+02:00"}],
        {"content": [{"name": "Bo", "age": 0, "mood": None}, None]},
        {"root": {"a": 1}},
        [[0, 3], [1, 4], [2, 5]],
        [[1, "a"]],
        [0.5, True, "", "2026-01-02"],
        [[], 1],
    ]


def test_a_journal_of_version_1_is_shown_too(command, caplog):
    assert f"{len(SAMPLE)} done, 1 failed" in command(SAMPLE_FILE)
    values = [row["value"] for row in rows_in(command(SAMPLE_FILE, "--results"))]
    assert values[6:8] == [str(-(2**70)), [None, None, 0]]
    assert values[10:14] == [["AP8=", "YQ=="], SAMPLE[11][1], [1, [2], ["tuple"]], KEYED]
    assert values[18:21] == ["2026-01-02", "2026-01-02T00:00:00+00:00", "2026-10-25T02:30:00+01:00"]
    assert not caplog.messages


KEYED = {"1": "a", "[2, 3]": {"b": []}}


def test_a_pickle_is_counted_and_never_loaded(path, command, caplog):
    resume(path, [0], lambda item: defaultdict(list))
    assert "1 done" in command(path)
    assert rows_in(command(path, "--results"))[0]["value"] is None
    assert "1 of the values are null" in caplog.messages[-1]


def test_both_recipes_give_one_row_for_each_item_with_its_own_types(path, command):
    codes = ["00501", "10001", "00544"]
    resume(path, codes, lambda code: code if code != "00501" else 1 / 0)
    resume(path, codes)
    lines = io.StringIO(command(path, "--results"))
    assert list(pandas.read_json(lines, lines=True, dtype=False)["value"]) == codes
    assert sorted(pandas.DataFrame(Journal.read(path))["value"]) == sorted(codes)


async def test_records_of_every_kind_make_one_table(path):
    def ask_or_cancel(number):
        return pool.cancel() if number == 4 else ask(number)

    pool, journal = Pool(1), Journal(path, name="job")
    await pool.map(ask, [1], journal=journal)
    records = await pool.map_settled(
        ask_or_cancel, [1, 2, 3, 4, 5], journal=journal, retry=1, buffer=1
    )
    rows = [record.as_dict() for record in records]
    assert " ".join(pandas.DataFrame(rows)) == (
        "index item status value error http_status attempts replayed"
    )
    assert [tuple(rows[index].values()) for index in (0, 1, 2, 4)] == [
        (0, 1, "fulfilled", 1.0, None, None, 0, True),
        (1, 2, "fulfilled", 0.5, None, None, 1, False),
        (2, 3, "rejected", None, "HTTPError", 404, 2, False),
        (4, 5, "cancelled", None, None, None, 0, False),
    ]


@pytest.mark.parametrize("options", [(), ["--results"]])
def test_stored_text_sends_no_control_codes(path, command, options):
    text = "\x1b]0;title\x07\x9b2J\r\x7f\u202e"
    resume(Journal(path, name="job", id=str), [text], lambda item: item)
    failure = {"hash": "0" * 32, "occurrence": 1, "status": "rejected"}
    with path.open("ab") as file:
        file.write(rewritten(json.dumps(failure), error=text, http_status=text, id=text))
    output = command(path, *options)
    assert "title" in output and output.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("content", "problem"),
    [(None, "No such file"), (b"a,b\n1,2\n", "is not a journal"), (b"\xff\0" * 9, "is not a")],
)
def test_a_missing_or_foreign_file_gets_one_line(path, command, content, problem):
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(SystemExit) as ended:
        command(path)
    assert problem in ended.value.code and "\n" not in ended.value.code
    assert path.exists() == (content is not None)
