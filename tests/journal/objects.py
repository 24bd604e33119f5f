"""Results of the program's own classes, whose stored forms are fixed by version-2-objects.jsonl."""

import enum
from dataclasses import dataclass, field
from datetime import datetime
from typing import Generic, TypeVar

import numpy
import pydantic

from .values import Access, Order, Point, Size

T = TypeVar("T")


class Mood(enum.Enum):
    GLAD = "glad"
    MIXED = (1, 2)


@dataclass(slots=True)
class Slotted:
    text: str
    size: Size = Size.SMALL


@dataclass
class Derived:
    words: list = field(default_factory=list)

    def __post_init__(self):
        self.count = len(self.words)


class Person(pydantic.BaseModel, extra="allow"):
    name: str
    age: int = 0
    mood: Mood | None = None
    _note: str = "none"


class Link(pydantic.BaseModel, frozen=True):
    url: pydantic.HttpUrl
    seen: datetime


class Box(pydantic.BaseModel, Generic[T]):
    content: T


LINK = Link(url="https://example.com/a", seen="2026-01-02T03:04:05+02:00")
OBJECTS = [
    Order(7, ("tea", Point(1, 2))),
    [Slotted("a"), Derived(["a", "b"])],
    {Point(1, 2): Mood.GLAD, Mood.MIXED: {Order(1, ())}},
    [Access.READ, Access.READ | Access.WRITE, Access(0)],
    Person(name="Ada", mood="glad", nickname="A"),
    {LINK},
    Box[list[Person | None]](content=[{"name": "Bo"}, None]),
    pydantic.RootModel[dict[str, int]]({"a": 1}),
    numpy.arange(6, dtype=">f4").reshape(2, 3).T,
    numpy.array([(1, "a")], dtype=[("n", "i2"), ("text", "U3")]),
    [numpy.float32(0.5), numpy.True_, numpy.str_(""), numpy.datetime64("2026-01-02")],
    [numpy.zeros((0, 3)), numpy.array(1)],
]
