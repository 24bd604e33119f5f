"""What counts as a change of the job, and what does not."""

import importlib
import os
import random
import sys
import textwrap

import pytest

from cuepool import Journal, PoolValidationError

from .programs import ENTRIES, IMPORTS, USES, laid_out_anew, load, program, run
from .support import resume


@pytest.fixture(autouse=True)
def no_sync(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def script(monkeypatch):
    return lambda source: load(IMPORTS + textwrap.dedent(source), monkeypatch)


def refusal(module, path, **options):
    """What the error says has changed."""
    before = path.read_bytes()
    with pytest.raises(PoolValidationError, match="of another job") as caught:
        run(module, path, **options)
    assert path.read_bytes() == before
    return str(caught.value).partition("another job: ")[2].partition(" changed.")[0]


@pytest.mark.parametrize("use", USES)
def test_each_use_is_refused_by_name_when_it_is_edited_and_only_then(use, path, script):
    first = script(program([use]))
    results, _ = run(first, path)
    assert all(type(result) is str for result in results)
    assert run(first, path) == (results, [])
    assert run(script(program([use], noise=2)), path) == (results, [])
    edited = script(program([use], edited=[use]))
    assert USES[use].named in refusal(edited, path)
    assert edited.job("a") != results[0]


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_resume_until_an_edit_matters(seed, path, script):
    rng = random.Random(seed)
    uses = rng.sample(sorted(USES), rng.randint(2, 8))
    form = {"entry": rng.choice(ENTRIES), "nested": rng.random() < 0.5}
    module = script(program(uses, **form))
    results, _ = run(module, path, [0])
    assert type(results[0]) is str
    for count in range(2, 5):
        if rng.random() < 0.7:  # and otherwise the same cell runs again
            source = program(uses, noise=rng.randint(2, 9), **form)
            module = script(laid_out_anew(source, rng))
        assert run(module, path, range(count)) == (results * count, [count - 1])
    edited = rng.choice(uses)
    source = laid_out_anew(program(uses, edited=[edited], noise=3, **form), rng)
    named = refusal(script(source), path)
    assert USES[edited].named in named
    assert " and " not in named or edited == "objects in a circle"


BODIES = [
    "return a and b or c",
    "return (a or b) and c",
    "return a if b else c",
    "return a if not b else c",
    "return a < b",
    "return a <= b",
    "return a is None",
    "return a is not None",
    "return f'{a}'",
    "return f'{a!r}'",
    "return 1",
    "return 1.0",
    "return True",
    "return a in {1, 2}",
    "return a in {1, 3}",
    "return dict(x=a, y=b)",
    "return dict(y=a, x=b)",
    "a, b = b, c\nreturn a",
    "b, a = b, c\nreturn a",
    "for _ in a:\n  b += b\nreturn b",
    "for _ in a:\n  b += b\n  return b",
    "try:\n  a.x\n  b.x\nexcept Exception:\n  return c",
    "a.x\ntry:\n  b.x\nexcept Exception:\n  return c",
    "return lambda: a",
    "return lambda: b",
    "if not a:\n  while True: pass",
]


def test_no_two_bodies_that_differ_are_the_same_job(tmp_path, script):
    tokens = set()
    resume(tmp_path / "journal", "a")
    for body in BODIES:
        module = script(f"def job(a, b=1, c=2):\n{textwrap.indent(body, '  ')}")
        with pytest.raises(PoolValidationError) as caught:
            run(module, tmp_path / "journal")
        tokens.add(str(caught.value).partition("restart=")[2][:8])
    assert len(tokens) == len(BODIES)


@pytest.mark.parametrize(
    "body",
    [
        "return (a and b ~or c)",
        "return ((a or b) ~and c ~and a)",
        "x = (~[n for n in a if n]~)\nreturn x",
        "return (a ~if b ~else c)",
        "return max(a,~a)",
        "class Local:~  x = 1\nreturn Local.x",
        "for n in a:\n  if (n ~and b): continue\n  c = n\nreturn c",
    ],
)
def test_line_breaks_that_change_the_bytecode_change_no_job(body, path, script):
    for expected, gap in [(["a", "b"], " "), ([], "\n")]:
        text = textwrap.indent(body.replace("~", gap), "  ")
        assert run(script(f"{gap}\ndef job(a, b=1, c=2):\n{text}"), path)[1] == expected


def test_a_method_of_the_items_counts(path, script):
    source = """
        class Task(typing.NamedTuple):
            text: str
            def prompt(self): return PREFIX + self.text
        PREFIX = {!r}
        job = lambda task: task.prompt()
    """
    first = script(source.format("a"))
    assert run(first, path, [first.Task("x")])[0] == ["ax"]
    assert refusal(script(source.format("b")), path) == "`PREFIX`"


def test_a_docstring_counts_if_the_code_reads_it(path, script):
    source = "def tool():\n  {!r}\njob = lambda item: tool.__doc__"
    run(script(source.format("Adds.")), path)
    assert refusal(script(source.format("Subtracts.")), path) == "`tool.__doc__`"


def test_an_attribute_that_was_not_set_counts_once_it_is(path, script):
    source = "args = argparse.Namespace({})\njob = lambda item: getattr(args, 'lang', 'en')"
    run(script(source.format("")), path)
    assert refusal(script(source.format("lang='fr'")), path) == "`args.lang`"


def test_it_runs_none_of_the_objects_code_and_stores_no_value(path, script):
    module = script("""
        touched = threading.Event()
        class Proxy:
            __class__ = __dict__ = model = property(lambda self: touched.set())
            def __getattr__(self, name): touched.set()
            def __repr__(self): touched.set()
            def __eq__(self, other): touched.set()
        proxy, endless, PROMPT = Proxy(), iter(touched.set, 0), {"hunter2": "hunter2"}
        job = lambda item: item or (proxy.model, proxy.other, [proxy], endless, PROMPT)
    """)
    assert run(module, path)[0] == ["a", "b"]
    assert not module.touched.is_set() and "hunter2" not in path.read_text()


def test_values_that_never_end_or_multiply_are_bounded(path, script):
    source = """
        class Node: pass
        tree, chain, ring = [{}], None, []
        for _ in range(200):
            tree = [tree, tree, tree]
        for _ in range(5000):
            chain, chain_before = Node(), chain
            chain.next = chain_before
        nodes = [Node() for _ in range(10)]
        for node in nodes:
            node.next = dict(enumerate(nodes))
        ring.append(ring)
        job = lambda item: item or (tree, chain.next, nodes, ring, range(10**20), SIZE)
        SIZE = {}
    """
    run(script(source.format(0, 1)), path)
    assert run(script(source.format(0, 1)), path)[1] == []
    assert refusal(script(source.format(0, 2)), path) == "`SIZE`"


def test_a_value_that_is_too_large_counts_by_its_length_with_a_warning(path, script, caplog):
    source = "huge = numpy.broadcast_to(0.0, {})\njob = lambda item: len(huge)"
    run(script(source.format(10**12)), path)
    assert "`huge` is too large to hash" in caplog.text
    assert refusal(script(source.format(10**11)), path) == "`huge`"


def test_a_large_value_is_hashed_once_for_a_replay_and_twice_for_a_run(path, script):
    module = script("""
        reads = []
        def counted(self):
            reads.append(1)
            return numpy.zeros(200_000)
        Counted = type("Counted", (numpy.ndarray,), {"__module__": "numpy", "__array__": counted})
        big = numpy.zeros(1).view(Counted)
        job = lambda item: len(big)
    """)
    for expected in (2, 3):
        run(module, path, range(100))
        assert len(module.reads) == expected


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Writes the modules of a package `app` in a folder, and imports one afresh."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def unload():
        for name in [name for name in sys.modules if name.partition(".")[0] == "app"]:
            del sys.modules[name]

    def write(folder, **modules):
        (tmp_path / folder / "app").mkdir(parents=True, exist_ok=True)
        for name, source in {"__init__": "", **modules}.items():
            (tmp_path / folder / "app" / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path / folder)
        unload()
        return importlib.import_module("app.main")

    yield write
    unload()


@pytest.mark.parametrize(
    ("main", "named"),
    [
        ("from . import prompts\njob = lambda item: prompts.TEXT", "`prompts.TEXT`"),
        ("import app.prompts\njob = lambda item: app.prompts.TEXT", "`app.prompts.TEXT`"),
        ("from .prompts import text\nTEXT = 0\njob = lambda item: (text(), TEXT)", "`TEXT`"),
        ("def job(item):\n  from .prompts import TEXT\n  return TEXT", "the code of `app.prompts`"),
        (
            "import app.prompts\ndef job(item):\n  from .prompts import TEXT\n  return TEXT",
            "`app.prompts.TEXT`",
        ),
    ],
)
@pytest.mark.parametrize("folder", ["project", "site-packages"])
def test_other_modules_of_the_package_count(main, named, folder, package, path):
    def version(text):
        prompts = f"TEXT = {text!r}\ndef text(): return TEXT"
        return package(folder, main=main, prompts=prompts, __init__="import cuepool")

    run(version("a"), path)
    assert run(version("a"), path)[1] == []
    assert refusal(version("b"), path) == named


@pytest.mark.parametrize("folder", ["site-packages", "target"])
def test_a_new_version_of_a_library_is_no_new_job(folder, package, path, tmp_path):
    (tmp_path / "target" / "app-1.dist-info").mkdir(parents=True)
    (tmp_path / "target" / "app-1.dist-info" / "RECORD").write_text("app/main.py,,\n")
    source = "VERSION = {0}\ndef job(item): return VERSION + {0}"
    run(package(folder, main=source.format(1)), path)
    assert run(package(folder, main=source.format(2)), path)[1] == []


def test_a_path_may_move_with_the_script_or_stay_where_it_is(package, path, tmp_path):
    source = f"""
import os, pathlib
DATA, FIXED = pathlib.Path(__file__).parents[1] / "{{}}", {str(tmp_path / "old")!r}
FOLDERS = [os.path.dirname(__file__)]
job = lambda item: (DATA.name, FIXED, len(FOLDERS))
"""
    run(package("old", main=source.format("a")), path)
    assert run(package("new/deeper", main=source.format("a")), path)[1] == []
    assert refusal(package("new/deeper", main=source.format("b")), path) == "`DATA`"


IGNORED = """
import uuid
run_id = uuid.uuid4()
args = argparse.Namespace(started=uuid.uuid4(), model={!r})
TAGS = {{"trace": uuid.uuid4()}}
job = lambda item: (run_id, args.started, TAGS) and args.model
"""


@pytest.mark.parametrize(
    "ignore", [["run_id", "started", "trace"], ["run_id", "args.started", "TAGS['trace']"]]
)
def test_ignore_leaves_out_what_differs_on_every_run_and_no_more(ignore, path, script):
    run(script(IGNORED.format("a")), path)
    with pytest.raises(PoolValidationError) as caught:
        run(script(IGNORED.format("a")), path)
    assert """ignore=['run_id', 'args.started', "TAGS['trace']"]""" in str(caught.value)
    assert run(script(IGNORED.format("a")), path, "abc", ignore=ignore)[1] == ["c"]
    assert refusal(script(IGNORED.format("b")), path, ignore=ignore) == "`args.model`"


def test_a_name_stands_for_the_job(path):
    resume(Journal(path, name="summaries"), "a", str.upper)
    assert resume(Journal(path, name="summaries"), "ab", str.lower) == (["A", "b"], ["b"])
    for name in ("labels", None):
        with pytest.raises(PoolValidationError, match="name='summaries'"):
            resume(Journal(path, name=name), "a", str.upper)
