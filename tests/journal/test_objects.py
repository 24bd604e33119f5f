"""Dataclasses, named tuples, enums, pydantic models and numpy's values resume with no `trust`."""

import enum
import json
import subprocess
import sys
import textwrap
from collections import namedtuple
from dataclasses import dataclass, field, make_dataclass
from pathlib import Path
from types import ModuleType

import numpy
import pydantic
import pytest

from cuepool import Journal, PoolValidationError
from tests.clients.server import respond, serving

from .objects import OBJECTS, Person
from .support import complaints, exactly, resume, rewritten

SAMPLE = Path(__file__).with_name("version-2-objects.jsonl")


def test_objects_come_back_equal_and_of_the_same_types(path, caplog):
    resume(path, range(len(OBJECTS)), OBJECTS.__getitem__)
    for journal in (path, SAMPLE):
        values = [entry.value for entry in Journal.read(journal)]
        assert exactly(values) == exactly(OBJECTS)
        assert values[:8] == OBJECTS[:8]
        assert values[1][1].count == 2
        assert values[4].model_fields_set == {"name", "mood", "nickname"}
        assert values[8].flags.writeable
    results, ran = resume(path, range(len(OBJECTS)))
    assert (exactly(results), ran, complaints(caplog.messages)) == (exactly(OBJECTS), [], [])


def test_a_private_attribute_comes_back(path):
    person = Person(name="Ada")
    person._note = "seen"
    resume(path, [0], lambda item: person)
    assert resume(path, [0])[0][0]._note == "seen"


def test_an_array_takes_at_most_one_and_a_half_times_its_bytes(path):
    vector = numpy.random.default_rng(0).random(1536, dtype="f4")
    resume(path, range(10), lambda item: vector)
    assert path.stat().st_size <= 1.5 * 10 * vector.nbytes


def test_a_class_inside_a_function_is_found_again(path):
    def run():
        @dataclass
        class Answer:
            text: str

        results, ran = resume(path, ["a"], Answer)
        return results == [Answer("a")], ran

    assert [run(), run()] == [(True, ["a"]), (True, [])]


COMPLETION = {
    "id": "1",
    "object": "chat.completion",
    "created": 1,
    "model": "small",
    "choices": [
        {
            "index": 0,
            "finish_reason": "stop",
            "message": {"role": "assistant", "content": '{"city": "Oslo"}'},
        }
    ],
    "usage": {"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 3},
    "unheard_of": {"a": [1]},
}
TEXT = {"type": "output_text", "text": '{"city": "Oslo"}', "annotations": []}
ANSWERS = {
    "/chat/completions": COMPLETION,
    "/responses": {
        "id": "1",
        "output": [{"type": "message", "id": "2", "role": "assistant", "content": [TEXT]}],
    },
    "/embeddings": {"model": "small", "data": [{"index": 0, "embedding": [0.5] * 20}]},
    "/v1/messages": {
        "id": "1",
        "type": "message",
        "role": "assistant",
        "model": "small",
        "content": [{"type": "text", "text": '{"city": "Oslo"}'}],
        "usage": {"input_tokens": 1, "output_tokens": 2},
    },
}
CLIENTS = """
import sys
import anthropic, openai, pydantic
from cuepool import blocking

class Place(pydantic.BaseModel):
    city: str

def ask(kind):
    options = {"api_key": "dummy", "base_url": sys.argv[1]}
    chat = {"model": "small", "messages": [{"role": "user", "content": "?"}]}
    if kind.startswith("message"):
        http = anthropic.DefaultHttpxClient(trust_env=False)
        client = anthropic.Anthropic(http_client=http, **options)
    else:
        client = openai.OpenAI(http_client=openai.DefaultHttpxClient(trust_env=False), **options)
    match kind:
        case "chat": return client.chat.completions.create(**chat)
        case "chat parse": return client.chat.completions.parse(**chat, response_format=Place)
        case "response": return client.responses.parse(model="m", input="?", text_format=Place)
        case "embedding": return client.embeddings.create(model="m", input="?")
        case "message": return client.messages.create(**chat, max_tokens=9)
        case "message parse":
            return client.messages.parse(**chat, max_tokens=9, output_format=Place)

def types_in(value):
    if isinstance(value, pydantic.BaseModel):
        return type(value), [types_in(part) for _, part in value]
    return list(map(types_in, value)) if isinstance(value, list) else type(value)

kinds = ["chat", "chat parse", "response", "embedding", "message", "message parse"]
records = blocking.Pool(1).map_settled(ask, kinds, journal=sys.argv[2])
for record in records:
    value = record.value
    if record.replayed:
        fresh = ask(record.item)
        assert (value, types_in(value)) == (fresh, types_in(fresh)), record.item
        assert value.to_json(warnings=False) == fresh.to_json(warnings=False)
        assert value._request_id == "request-1"
place = Place(city="Oslo")
assert records[1].value.choices[0].message.parsed == records[2].value.output_parsed == place
assert records[5].value.parsed_output == place
print(sum(record.replayed for record in records))
"""


@pytest.mark.slow
def test_the_responses_of_real_clients_resume_in_a_new_process(path):
    script = path.with_name("job.py")
    script.write_text(CLIENTS)
    headers = {"x-request-id": "request-1", "request-id": "request-1"}
    with serving() as server:
        server.answer = lambda handler: respond(200, headers, ANSWERS[handler.path])(handler)
        for replayed in ("0", "6"):
            command = [sys.executable, script, server.url, path]
            done = subprocess.run(command, capture_output=True, text=True)
            assert (complaints(done.stderr.splitlines()), done.stdout.strip()) == ([], replayed)
    assert b"pickle" not in path.read_bytes()


def test_numpy_is_imported_for_its_arrays(path):
    resume(path, [0], lambda item: numpy.arange(3))
    code = "import sys, cuepool; print(next(cuepool.Journal.read(sys.argv[1])).value.tolist())"
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "[0, 1, 2]\n"


# Classes that change between runs


@pytest.fixture
def define(monkeypatch):
    """Gives the class `Answer` of a module that is written anew each time."""

    def define(source):
        module = ModuleType("answers")
        monkeypatch.setitem(sys.modules, "answers", module)
        names = "from dataclasses import *; from typing import *; import enum, pydantic, time\n"
        exec(names + textwrap.dedent(source), vars(module))
        return vars(module).get("Answer")

    return define


HEADS = {
    "dataclass": "@dataclass\nclass Answer:\n",
    "slots": "@dataclass(slots=True, frozen=True)\nclass Answer:\n",
    "namedtuple": "class Answer(NamedTuple):\n",
    "pydantic": "class Answer(pydantic.BaseModel):\n",
}


@pytest.mark.parametrize("head", HEADS.values(), ids=list(HEADS))
def test_a_new_field_gets_its_default(path, define, head):
    old = define(head + " text: str\n last: int = 0")
    resume(path, "ab", lambda item: old(text=item))
    new = define(head + " text: str\n score: float = 0.5\n last: int = 0")
    assert exactly(resume(path, "ab")) == exactly(([new(text="a"), new(text="b")], []))


@pytest.mark.parametrize(
    "source",
    [
        HEADS["dataclass"] + " text: str\n tags: list = field(default_factory=list)",
        HEADS["dataclass"] + " text: str\n tags: list = field(default_factory=lambda: ['a'])",
        HEADS["pydantic"] + " text: str\n tags: list = []",
    ],
)
def test_each_result_gets_a_default_of_its_own(path, define, source):
    old = define(source.rpartition("\n")[0])
    resume(path, "ab", lambda item: old(text=item))
    new = define(source)
    (first, second), _ = resume(path, "ab")
    assert first == new(text="a") and first.tags is not second.tags


def test_an_extra_field_and_a_declared_one_may_trade_places(path, define):
    head = "class Answer(pydantic.BaseModel, extra='allow'):\n"
    old = define(head + " text: str")
    resume(path, "a", lambda item: old(text=item, score=1))
    new = define(head + " score: int = 0")
    assert resume(path, "a") == ([new(text="a", score=1)], [])


@pytest.mark.parametrize("head", [HEADS["dataclass"], HEADS["pydantic"]])
@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (None, "has not defined or imported"),
        (" text: str\n score: float", "new field 'score' has no default"),
        (" reply: str = ''", "lost its field 'text'"),
        (" text: int", "'text' no longer takes a str"),
        (" text: list[str]", "'text' no longer takes a str"),
    ],
)
def test_a_class_that_is_gone_or_no_longer_fits_stops_the_call_before_any_work(
    path, define, caplog, head, body, problem
):
    old, ran = define(head + " text: str"), []
    resume(path, "abc", lambda item: "plain" if item == "a" else [old(text=item)])
    define(head + body if body else "")
    before = path.read_bytes()
    message = rf"2 results with the class 'answers.Answer'.*{problem}.*redo=\"unloadable\""
    with pytest.raises(PoolValidationError, match=message):
        resume(path, "zabc", ran.append)
    with pytest.raises(PoolValidationError, match=message):
        next(Journal.read(path))
    assert (ran, path.read_bytes()) == ([], before)

    assert resume(Journal(path, name="job", redo="unloadable"), "abc")[1] == ["b", "c"]
    [warning] = complaints(caplog.messages)
    assert "2 results" in warning
    assert resume(path, "abc") == (["plain", "b", "c"], [])


def test_an_enum_fits_as_long_as_it_has_the_members_that_were_stored(path, define):
    old = define("class Answer(enum.Enum):\n YES = 1\n NO = 2\n MAYBE = 3")
    resume(path, ["YES", "NO"], old.__getitem__)
    new = define("class Answer(enum.Enum):\n NO = 1\n YES = 2")
    assert resume(path, ["YES", "NO"]) == ([new.YES, new.NO], [])
    define("class Answer(enum.Enum):\n YES = 1")
    with pytest.raises(PoolValidationError, match=r"1 result with.*lost its member 'NO'"):
        resume(path, ["YES"])


def test_a_factory_that_could_do_anything_runs_only_with_trust(path, define):
    old = define(HEADS["dataclass"] + " text: str")
    resume(path, "a", old)
    define(HEADS["dataclass"] + " text: str\n made: float = field(default_factory=time.time)")
    with pytest.raises(PoolValidationError, match=r"'made'.*trust=True"):
        resume(path, "a")
    assert resume(Journal(path, name="job", trust=True), "a")[0][0].made > 0


def test_a_result_that_cannot_be_loaded_costs_only_its_item(path, caplog):
    resume(path, "abc", lambda item: Person(name=item))
    header, a, b, c = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(header + a + forged(b, value=[0, "no fields"]) + c)
    assert resume(path, "abc") == ([Person(name="a"), "b", Person(name="c")], ["b"])
    assert len(complaints(caplog.messages)) == 1


# Crafted files

CALLS = []


def forged(line, **changes):
    fields = json.loads(line)
    kept = {name: fields[name] for name in ("hash", "occurrence", "status")}
    stored = {"encoding": "typed", "classes": fields.get("classes")} | changes
    return rewritten(json.dumps(kept), **stored)


def note(name):
    return lambda *args, **options: CALLS.append(name)


HOOKS = "__init__ __post_init__ __setattr__ __hash__ __eq__ __fspath__ __float__ __iter__ replace"
Hooked = make_dataclass("Hooked", [], init=False, namespace={n: note(n) for n in HOOKS.split()})
Finalized = make_dataclass("Finalized", [], namespace={"__del__": note("__del__")})
Made = make_dataclass("Made", [("part", int, field(default_factory=note("factory")))])
Pair = type("Pair", (namedtuple("Pair", "a b"),), {"__new__": note("__new__")})


class Validated(pydantic.BaseModel):
    text: str

    @pydantic.model_validator(mode="before")
    @classmethod
    def check(cls, data):
        CALLS.append("validator")


class Guessing(enum.Flag):
    A = 1
    B = 2

    @classmethod
    def _missing_(cls, value):
        CALLS.append("_missing_")


def __getattr__(name):
    if name == "Lazy":
        CALLS.append("__getattr__")
    raise AttributeError(name)


def own(kind, name, *fields):
    return [kind, f"{__name__}:{name}", *fields]


@pytest.mark.parametrize(
    ("description", "value"),
    [
        *(
            (own("dataclass", "Hooked"), value)
            for hooked in [[0, {"a": 1}]]
            for value in (
                hooked,
                ["set", hooked],
                ["frozenset", ["tuple", hooked]],
                ["dict", hooked, 1],
                ["Path", hooked],
                ["float", hooked],
                ["UUID", hooked],
                [0, hooked],
            )
        ),
        (own("dataclass", "Finalized"), [0, {}]),
        (own("dataclass", "Made"), [0, {}]),
        (own("dataclass", "Lazy"), [0, {}]),
        (own("url", "Hooked"), [0, "text"]),
        (own("namedtuple", "Pair", "a", "b"), [0, {"a": 1, "b": 2}]),
        (own("pydantic", "Validated", "text"), [0, {"text": "a"}]),
        (own("enum", "Guessing", "A", "B"), [0, 3]),
        (["dataclass", "os:system"], [0, "echo"]),
        (["url", "subprocess:Popen"], [0, "echo"]),
        (["dataclass", "this:Zen"], [0, {}]),
        (["dataclass", "unittest.__main__:Main"], [0, {}]),
        (["numpy", "numpy:memmap"], [0, "<f8", ["tuple", 1], ""]),
        (["numpy", "numpy:ndarray"], [0, "|O", ["tuple", 1], "AAAAAAAAAAE="]),
    ],
)
def test_a_crafted_line_runs_no_code_and_imports_nothing(path, description, value):
    resume(path, [0], lambda item: Person(name="Ada"))
    header, line = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(header + forged(line, classes=[description], value=value))
    CALLS.clear()
    modules = set(sys.modules)
    try:
        assert not any(type(entry.value) is numpy.ndarray for entry in Journal.read(path))
    except PoolValidationError as error:
        assert "unloadable" in str(error)
    assert (CALLS, set(sys.modules)) == ([], modules)
