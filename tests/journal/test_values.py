"""What is replayed equals what was returned, and loading it runs no code unless it is trusted."""

import json
import os
import sys
import threading
from collections import defaultdict
from datetime import timedelta, timezone
from fractions import Fraction

import numpy
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cuepool import Journal, PoolError, PoolValidationError

from .support import complaints, exactly, resume, rewritten
from .values import SAMPLE, Order

ZONES = st.none() | st.timezones() | st.just(timezone(timedelta(seconds=1)))
TEXT = st.text(st.sampled_from('a"\\\n\r\0\x7f\x85\xe9\u2028\ud83d\ude00\ufeff\U0001f600'))
KEYS = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), TEXT, st.binary())
VALUES = st.recursive(
    st.one_of(
        KEYS,
        st.sampled_from(["tuple", "list", *(value for _, value in SAMPLE)]),
        st.datetimes(timezones=ZONES),
        st.times(timezones=ZONES),
        st.timedeltas(),
        st.decimals(),
        st.complex_numbers(),
    ),
    lambda parts: (
        st.lists(parts)
        | st.lists(parts).map(tuple)
        | st.sets(KEYS)
        | st.dictionaries(TEXT, parts)
        | st.dictionaries(KEYS, parts)
    ),
    max_leaves=6,
)


@settings(
    derandomize=True,
    deadline=None,
    max_examples=20,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(values=st.lists(VALUES, min_size=10, max_size=10))
def test_a_replayed_value_equals_the_original_with_the_same_types(path, values):
    path.unlink(missing_ok=True)
    resume(path, range(10), values.__getitem__)
    results, ran = resume(path, range(10))
    assert (exactly(results), ran) == (exactly(values), [])
    assert len(path.read_text(encoding="utf-8").splitlines()) == 11


def test_json_is_stored_as_it_is(path):
    value = {"text": "naïve", "scores": [1, 1.0, None, True]}
    resume(path, [0], lambda item: value)
    assert '"value":{"text":"naïve","scores":[1,1.0,null,true]}' in path.read_text("utf-8")


def nested(depth):
    return [nested(depth - 1)] if depth else []


@pytest.mark.parametrize(
    ("value", "name"),
    [
        ({"order": [Order(1, Fraction(1, 3))]}, "fractions.Fraction"),
        (numpy.array([None]), "numpy.ndarray"),
        (defaultdict(list), "collections.defaultdict"),
        (nested(150), "builtins.list"),
    ],
)
def test_any_other_class_is_stored_with_one_warning_and_needs_trust(path, caplog, value, name):
    resume(path, [1, 2], lambda item: value)
    [warning] = caplog.messages
    assert name in warning and "trust=True" in warning
    before, ran = path.read_bytes(), []
    with pytest.raises(PoolValidationError, match=f"{name}.*trust=True"):
        resume(path, [0, 1, 2], ran.append)
    with pytest.raises(PoolValidationError, match=f"{name}.*trust=True"):
        next(Journal.read(path))
    assert (path.read_bytes(), ran) == (before, [])
    results, ran = resume(Journal(path, name="job", trust=True), [1, 2, 3], lambda item: value)
    assert (results, exactly(results), ran) == ([value] * 3, exactly([value] * 3), [3])
    assert [entry.value for entry in Journal.read(path, trust=True)] == [value] * 3
    assert complaints(caplog.messages) == [warning]


class MakesFolder:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (self.folder,)


def test_no_spelling_of_a_pickle_is_loaded_without_trust(path):
    folder = path.with_name("made")
    resume(path, [0], lambda item: MakesFolder(folder))
    folder.rmdir()
    header, line = path.read_bytes().splitlines(keepends=True)
    fields = json.loads(line)
    late = {name: fields[name] for name in ("hash", "occurrence", "status", "class", "encoding")}
    path.write_bytes(header + rewritten(json.dumps(late), value=fields["value"]))
    assert resume(path, [0]) == ([0], [0])
    assert not folder.exists()


class NeverLoads:
    def __reduce__(self):
        return int, ("no number",)


@pytest.mark.parametrize("value", [threading.Lock(), NeverLoads()], ids=["dump", "load"])
def test_a_value_that_cannot_be_stored_stops_the_call(path, value):
    with pytest.raises(PoolError, match=f"cannot store.*{type(value).__name__}.*plain data"):
        resume(path, range(2), ["kept", value].__getitem__)
    assert [entry.value for entry in Journal.read(path)] == ["kept"]


class Plain:
    pass


def test_a_class_that_is_gone_stops_the_call_and_nothing_is_paid_for_again(path, monkeypatch):
    journal, ran = Journal(path, name="job", trust=True), []
    resume(journal, [1, 2], lambda item: Plain())
    monkeypatch.delattr(sys.modules[__name__], "Plain")
    with pytest.raises(PoolError, match=r"2 results.*Plain.*no longer loads.*unloadable"):
        resume(journal, [0, 1, 2], ran.append)
    assert not ran
    assert resume(Journal(path, name="job", redo="unloadable"), [1, 2]) == ([1, 2], [1, 2])
    assert resume(path, [1, 2]) == ([1, 2], [])


def test_a_pickle_that_is_cut_short_costs_only_its_item(path):
    journal = Journal(path, name="job", trust=True)
    resume(journal, [1, 2], Fraction)
    *kept, line = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(kept) + rewritten(line, value=json.loads(line)["value"][:20]))
    assert resume(journal, [1, 2]) == ([Fraction(1), 2], [2])
