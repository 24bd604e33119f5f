"""Items that differ have their own results, and equal ones match under any pandas or pydantic."""

import json
import threading
from collections import namedtuple
from dataclasses import InitVar, dataclass
from datetime import timedelta, tzinfo

import numpy
import pandas
import pydantic
import pydantic_core
import pytest

from cuepool import Journal, PoolValidationError, stream
from cuepool._values.hashing import item_hash, stable_hash

from .support import complaints, resume, sealed


@dataclass
class Base:
    kind: str = "page"


class Subclass(Base):
    def __init__(self, text, kind="page"):
        super().__init__(kind)
        self.text = text


class SlottedSubclass(Base):
    __slots__ = ("text",)

    def __init__(self, text):
        self.text = text


@dataclass
class WithInitVar:
    given: InitVar[str]

    def __post_init__(self, given):
        self.text = given


class Row(namedtuple("Row", "kind")):
    pass


class Model(pydantic.BaseModel):
    _text: str = ""

    @property
    def text(self):
        return self._text


def attached(item, name, text):
    setattr(item, name, text)
    return item


MAKERS = {
    "subclass": Subclass,
    "slots": SlottedSubclass,
    "InitVar": WithInitVar,
    "attached": lambda text: attached(Base(), "text", text),
    "named tuple": lambda text: attached(Row("page"), "text", text),
    "private": lambda text: attached(Model(), "_text", text),
}


def text_of(item):
    return item.text


@pytest.mark.parametrize("make", MAKERS.values(), ids=list(MAKERS))
def test_attributes_that_are_no_fields_tell_items_apart(path, make):
    resume(path, map(make, "ab"), text_of)
    results, ran = resume(path, map(make, "cdba"), text_of)
    assert (results, list(map(text_of, ran))) == (list("cdba"), list("cd"))


async def test_they_tell_the_fields_of_a_record_apart_too(path):
    def run(text):
        given = stream([0]).with_context(lambda item: {"page": Subclass(text)})
        return given.map_async(lambda item, ctx: ctx["page"].text, journal=Journal(path, name="j"))

    assert [await run("a").to_list(), await run("b").to_list()] == [["a"], ["b"]]


@dataclass
class Derived:
    text: str

    def __post_init__(self):
        self.upper, self.lock = self.text.upper(), threading.Lock()


def test_a_lock_that_an_item_makes_is_no_obstacle_but_an_array_that_it_is_given_is(path):
    resume(path, [Derived("a")], text_of)
    assert resume(path, [Derived("a")]) == (["a"], [])
    with pytest.raises(PoolValidationError, match=r"ndarray.*id="):
        resume(path, [Subclass(numpy.zeros(2))])


def write_version_1(path, items):
    """As 0.2.0 did, with each item's place as its result."""
    lines, hashes = [b'{"journal":"cuepool","version":1,"name":"job"}\n'], []
    for place, item in enumerate(items):
        hashes.append(stable_hash(item))
        fields = {"hash": hashes[-1], "occurrence": hashes.count(hashes[-1])}
        fields |= {"status": "fulfilled", "value": place}
        lines.append(sealed(json.dumps(fields, separators=(",", ":")).encode()[:-1]))
    path.write_bytes(b"".join(lines))


class NamedZone(tzinfo):
    """As much of a pytz zone, which pandas 2 uses, as a hash reads."""

    zone = "Europe/Paris"

    def utcoffset(self, moment):
        return timedelta(hours=1)

    def dst(self, moment):
        return timedelta(0)


def test_items_of_version_1_still_match_where_it_could_tell_them_apart(path, caplog):
    items = [
        *(Derived("a"), Derived("a"), Subclass("a", kind="one"), Subclass("b", kind="two")),
        Subclass(numpy.zeros(2), kind="three"),
        numpy.datetime64("2026-01-02", "us"),
        pandas.Timestamp("2026-01-02", tz=NamedZone()),
    ]
    write_version_1(path, items)
    for _ in range(2):
        assert resume(path, items[::-1]) == ([6, 5, 4, 3, 2, 0, 1], [])
    assert not complaints(caplog.messages)


def test_items_that_version_1_mixed_up_run_again_once(path, caplog):
    write_version_1(path, [Subclass("a"), Subclass("b"), "known"])
    items = [Subclass("c"), Subclass("d"), "known"]
    assert resume(path, items, text_of) == (["c", "d", 2], items[:2])
    assert resume(path, items) == (["c", "d", 2], [])
    [warning] = complaints(caplog.messages)
    assert "could not tell some items apart" in warning


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (numpy.datetime64("2026-01-02", "ns"), numpy.datetime64("2026-01-02", "us")),
        (numpy.datetime64("2026-01-01", "ns"), numpy.datetime64("2026", "Y")),
        (numpy.datetime64("NaT", "ns"), numpy.datetime64("NaT", "s")),
        (numpy.timedelta64(10**9, "ns"), numpy.timedelta64(1, "s")),
        (
            pandas.Timestamp("2026-01-02", tz=NamedZone()),
            pandas.Timestamp("2026-01-02", tz="Europe/Paris"),
        ),
        (pydantic_core.Url("https://example.com"), pydantic.HttpUrl("https://example.com")),
    ],
)
def test_what_older_libraries_gave_for_a_value_matches_it(path, old, new):
    resume(path, [old], lambda item: "stored")
    assert resume(path, [new]) == (["stored"], [])


def test_equal_keys_keep_the_name_that_shared_stores_know_them_by():
    assert stable_hash(Subclass("a")) == stable_hash(Subclass("b")) != item_hash(Subclass("a"))
