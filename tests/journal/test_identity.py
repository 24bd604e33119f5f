"""Items are known by their content, and jobs by their function."""

import csv
import hashlib
import io
import json
import os
import re
import subprocess
import sys
from collections import defaultdict, namedtuple
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property, partial
from pathlib import Path

import numpy
import pandas
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cuepool import Journal, PoolValidationError
from cuepool._values.hashing import stable_hash

from .support import SAMPLE_FILE, complaints, exactly, resume
from .values import Order, Point, Size, ask, row

# Small alphabets, so that near misses come up often.
WORDS = st.text("s1:;i[]n", max_size=3)
ATOMS = st.none() | st.booleans() | st.integers(-2, 17) | WORDS | st.binary(max_size=1)
ITEMS = st.recursive(
    ATOMS | st.sampled_from([0.0, -0.0, 1.0, float("nan"), Decimal(1), date(2026, 1, 1)]),
    lambda parts: (
        st.lists(parts, max_size=3)
        | st.lists(parts, max_size=3).map(tuple)
        | st.frozensets(ATOMS, max_size=3)
        | st.dictionaries(ATOMS, parts, max_size=3)
        | st.builds(Point, parts, parts)
    ),
    max_leaves=4,
)


def in_order(value):
    if type(value) is dict:
        return {key: in_order(value[key]) for key in sorted(value, key=repr)}
    if isinstance(value, list | tuple):
        parts = [in_order(part) for part in value]
        return Point(*parts) if type(value) is Point else type(value)(parts)
    return value


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.lists(ITEMS, min_size=20, max_size=20))
def test_items_share_an_identity_only_if_they_are_the_same(items):
    pairs = {(stable_hash(item), repr(exactly(in_order(item)))) for item in items}
    assert len(pairs) == len(dict(pairs)) == len({text for _, text in pairs})
    assert [stable_hash(in_order(item)) for item in items] == list(map(stable_hash, items))


def test_near_misses_are_different_items(path):
    items = [
        *(1, 1.0, True, "1", b"1", Decimal(1), Decimal("1.0"), Size.SMALL, Path("1"), 1 + 0j),
        *(numpy.int64(1), numpy.int32(1), numpy.float64(1), numpy.longdouble(1), numpy.True_),
        *(numpy.datetime64(1, "ns"), numpy.timedelta64(1, "ns"), numpy.str_("1")),
        *([1, 2], (1, 2), {1, 2}, {1: 2}, Point(1, 2), namedtuple("Size", "x y")(1, 2)),
        *(["ab", "c"], ["a", "bc"], [[], []], [[[]]], ("date", "2026-01-01"), date(2026, 1, 1)),
        *(datetime(2026, 1, 1), pandas.Timestamp("2026-01-01 00:00:00.000000001")),
        *(pandas.Timedelta(1), pandas.Timedelta(2), None, float("nan"), pandas.NA, pandas.NaT),
        *("\U0001f600", "\ud83d\ude00", row("select 1 as a"), row("select 1 as b")),
    ]
    resume(path, items, lambda item: None)
    assert len({entry.hash for entry in Journal.read(path)}) == len(items)


@pytest.mark.parametrize(
    ("item", "text"),
    [
        ({"n": 255, "é": [None, True, 0.5]}, "{s1:niff;s1:é[ntd0x1.0000000000000p-1;]}"),
        ({"b", "a"}, "<s1:as1:b>"),
        (Order(7, ()), "@(s6:objects5:Order{s5:lines()s6:numberi7;})"),
        (numpy.int64(-1), "@(s5:numpys2:i8i-1;)"),
        ([pandas.NA, pandas.NaT], "[@(s2:NA)@(s3:NaT)]"),
        (pydantic.create_model("User", age=int)(age=1), "@(s6:objects4:User{s3:agei1;})"),
    ],
)
def test_the_hash_is_what_the_docs_say(path, item, text):
    resume(path, [item], lambda item: None)
    [entry] = Journal.read(path)
    assert entry.hash == hashlib.sha256(text.encode()).hexdigest()[:32]


NAMES = [
    "ask",
    "ask(model=#470c33e5a8e0, stop=#365a9a1259b4)",
    "<lambda>#b40baa0512a3",
    "<lambda>#2890b182443a",
    "<lambda>#eac51e1b793b",
]

PROGRAM = """
import json
from cuepool._values.hashing import stable_hash
from cuepool._journal.naming import default_name
from tests.journal.values import FUNCTIONS, SAMPLE
print(json.dumps([[stable_hash(item) for item, _ in SAMPLE], list(map(default_name, FUNCTIONS))]))
"""


@pytest.mark.parametrize("seed", ["1", "2"])
def test_hashes_and_names_are_the_same_in_every_process_and_python(seed):
    output = subprocess.check_output(
        [sys.executable, "-c", PROGRAM],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": seed},
    )
    known = [entry.hash for entry in Journal.read(SAMPLE_FILE) if entry.status == "fulfilled"]
    assert json.loads(output) == [known, NAMES]


class Page(pydantic.BaseModel, extra="allow"):
    url: pydantic.HttpUrl
    seen: date | None = None

    @cached_property
    def host(self):
        return self.url.host


@dataclass
class Task:
    page: Page
    tags: dict = field(default_factory=lambda: defaultdict(list))


TABLE = "id,name,joined,score\n1,Ada,2026-01-02,1.5\n2,,,\n3,Bo,2026-03-04,\n"


def frame(**options):
    return pandas.read_csv(io.StringIO(TABLE), parse_dates=["joined"], **options)


ROWS = {
    "csv": lambda: csv.DictReader(io.StringIO(TABLE + "4,Cy,,,too,many\n")),
    "itertuples": lambda: frame().itertuples(),
    "nullable": lambda: frame(dtype_backend="numpy_nullable").itertuples(index=False),
    "records": lambda: frame().to_dict("records"),
    "numpy": lambda: numpy.arange(3.0),
    "sqlite": lambda: [row(f"select {n} as id, null as name, x'00' as data") for n in range(3)],
    "models": lambda: [Task(Page(url=f"https://example.com/{n // 2}", n=n)) for n in range(3)],
}


@pytest.mark.parametrize("rows", ROWS.values(), ids=list(ROWS))
def test_real_rows_are_recognised_in_any_order(path, rows):
    results, _ = resume(path, rows(), repr)
    assert len({entry.hash for entry in Journal.read(path)}) == len(results) >= 3
    assert resume(path, list(rows())[::-1], repr) == (results[::-1], [])


def test_a_models_cached_property_is_no_part_of_it(path):
    pages = [Page(url="https://example.com")]
    resume(path, pages, lambda page: page.host)
    assert resume(path, pages) == (["example.com"], [])


def circular():
    items = []
    items.append(items)
    return items


class Tagged(dict):
    pass


@pytest.mark.parametrize(
    ("item", "named"),
    [
        ({"secret": object()}, "type object"),
        (numpy.zeros(2), "type ndarray"),
        (Tagged(), "type Tagged"),
        (circular(), "contains itself"),
    ],
)
def test_an_unknown_item_stops_the_call_before_it_runs(path, item, named):
    ran = []
    with pytest.raises(PoolValidationError, match=f"{named}.*id=") as caught:
        resume(path, [item], ran.append)
    assert not ran and "secret" not in str(caught.value)


def test_id_replaces_the_value_and_is_stored(path):
    ids = [7, "a", ("a", date(2026, 1, 2)), numpy.int64(8)]
    journal = Journal(path, id=lambda item: item[0], name="job")
    resume(journal, [(id, object()) for id in ids], lambda item: "done")
    assert resume(journal, [(id, object()) for id in ids]) == (["done"] * 4, [])
    assert [entry.id for entry in Journal.read(path)] == [7, "a", ("a", "2026-01-02"), 8]


def test_input_may_be_reordered_extended_and_cut_and_duplicates_stay_apart(path):
    numbers = iter(range(100))
    assert resume(path, "abab", lambda item: next(numbers))[0] == [0, 1, 2, 3]
    assert resume(path, "cbbba", lambda item: next(numbers)) == ([4, 1, 3, 5, 0], ["c", "b"])
    assert resume(path, "aabbbc") == ([0, 2, 1, 3, 5, 4], [])


@pytest.mark.parametrize(("items", "warnings"), [(range(1, 300), 1), ([1], 1), (range(-99, 9), 0)])
def test_a_warning_says_when_none_of_the_first_hundred_items_match(path, caplog, items, warnings):
    resume(path, [0])
    resume(path, iter(items))
    assert len(complaints(caplog.messages)) == warnings
    assert all("none for the first" in it and "id=" in it for it in complaints(caplog.messages))


@pytest.mark.parametrize("kind", [list, numpy.array, pandas.Series])
def test_a_sequence_with_no_known_item_is_warned_of_before_any_work(path, caplog, kind):
    resume(path, kind(range(3)), str)
    logged, _ = resume(path, kind(range(3, 303)), lambda item: caplog.messages)
    [warning] = logged[0]
    assert "none for the 300 items" in warning and "id=" in warning
    assert caplog.messages == [warning]


def test_a_sequence_whose_last_item_is_known_gets_no_warning(path, caplog):
    resume(path, [0])
    resume(path, range(-300, 1))
    assert not complaints(caplog.messages)


def test_with_id_a_warning_counts_the_replayed_items_that_changed(path, caplog):
    journal = Journal(path, id=lambda item: item[0], name="job")
    resume(journal, [(1, "a", object()), (2, "b"), (3, "c"), (4, circular())], len)
    resume(journal, [(1, "a", object()), (2, "b"), (3, "c"), (4, circular())], len)
    assert not complaints(caplog.messages)
    assert resume(journal, [(1, "a", object()), (2, "B"), (3, "C"), (5, "e")], len)[1] == [(5, "e")]
    [warning] = complaints(caplog.messages)
    assert "2 of the replayed items changed" in warning


def count_call(item):
    item["options"]["calls"] = item["options"].get("calls", 0) + 1


def test_items_that_share_a_dict_which_calls_edit_are_warned_of_at_once(path, caplog):
    def work(item):
        count_call(item)
        return len(caplog.messages)

    options = {}
    logged, _ = resume(path, [{"n": n, "options": options} for n in range(50)], work)
    assert logged == [0] + [1] * 49
    assert "share a dict that changed" in caplog.text and "id=" in caplog.text


def test_items_may_share_what_no_call_edits(path, caplog):
    shared = {"model": "a"}
    for expected in (50, 0):
        items = [{"n": n, "options": {}, "shared": shared} for n in range(50)]
        assert len(resume(path, items, count_call)[1]) == expected
    assert not complaints(caplog.messages)


def other(prompt):
    return prompt


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (ask, other),
        (partial(ask, model="a"), partial(ask, model="b")),
        (partial(ask, "a"), partial(ask, "b")),
        (partial(ask, then=ask), partial(ask, then=other)),
        (partial(ask, o={"n": 1, "c": object()}), partial(ask, o={"n": 2, "c": object()})),
        (lambda p: ask(p), lambda p: other(p)),
        (lambda p: ask(p, model="a"), lambda p: ask(p, model="b")),
        (lambda p: ask(p, "en", "fr"), lambda p: ask(p, "fr", "en")),
        (lambda p, n=1: ask(p, n), lambda p, n=2: ask(p, n)),
    ],
)
def test_another_job_is_refused_and_told_how_to_go_on(path, first, second):
    results, _ = resume(Journal(path), ["x"], first)
    before = path.read_bytes()
    with pytest.raises(PoolValidationError, match="1 result of another job") as caught:
        resume(Journal(path), ["x"], second)
    assert path.read_bytes() == before
    [token] = re.findall(r'accept="(\w+)"', str(caught.value))
    assert resume(Journal(path, accept=token), ["x"], second) == (results, [])


def defined(source):
    exec(source, names := {})
    return names["work"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            defined("def work(x): return x"),
            defined("def renamed(y):\n  'Doc.'\n  return y\nwork = renamed"),
        ),
        (partial(ask, a=1, client=object()), partial(ask, client=object(), a=1)),
        (lambda p: ask(p, 1), lambda prompt: ask(prompt, 1)),
    ],
)
def test_the_same_job_goes_on(path, first, second):
    resume(Journal(path), ["x"], first)
    assert resume(Journal(path), ["x"], second) == (["x"], [])


@pytest.mark.parametrize("fn", [partial(ask, api_key="hunter2"), lambda p: ask(p, "hunter2")])
def test_a_fingerprint_gives_no_secret_away(path, fn):
    resume(Journal(path), ["x"], fn)
    assert "hunter2" not in path.read_text()
