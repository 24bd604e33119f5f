"""Every public name explains itself in `help()`, and its examples run."""

import ast
import dataclasses
import importlib
import inspect
import re
import subprocess
import sys
import textwrap
from itertools import pairwise
from operator import attrgetter
from pathlib import Path

import pytest

import cuepool
from cuepool import Pool, blocking, otel, testing

NAMES = [*cuepool.__all__] + [
    f"{module.__name__.removeprefix('cuepool.')}.{name}"
    for module in (blocking, otel, testing)
    for name in module.__all__
]
MAIN_NAMES = """
    Pool Pool.for_http Pool.add Pool.run Pool.wrap Pool.slot Pool.map Pool.map_settled Pool.each
    Retry Breaker Rate Adaptive AnyOf Batch Fair Shared Journal Hooks Timeline AbortSignal stream
    Stream.map_async pipeline per_worker blocking.Pool blocking.stream otel.hooks testing.no_waiting
"""
MADE_BY_USERS = (
    "Pool Retry Breaker Rate Adaptive AnyOf Batch Fair Shared Journal Hooks Timeline Overloaded "
    "blocking.Pool"
)


def find(name):
    return attrgetter(name)(cuepool)


def is_ours(thing):
    return str(getattr(thing, "__module__", None)).startswith("cuepool.")


def is_alias(name):
    thing = find(name)
    return not (is_ours(thing) and (inspect.isclass(thing) or inspect.isfunction(thing)))


def members(name):
    for member, value in inspect.getmembers(find(name)):
        function = value.fget if isinstance(value, property) else value
        if not member.startswith("_") and inspect.isroutine(function) and is_ours(function):
            yield f"{name}.{member}"


ALIASES = [name for name in NAMES if is_alias(name)]
CLASSES = [name for name in NAMES if name not in ALIASES and inspect.isclass(find(name))]
DOCUMENTED = [name for name in NAMES if name not in ALIASES] + [
    member for name in CLASSES for member in members(name)
]
CALLED = MADE_BY_USERS.split() + [name for name in DOCUMENTED if inspect.isroutine(find(name))]


def doc(name):
    """Its own docstring: not a base class's, and not the one that `dataclass` makes up."""
    text = inspect.cleandoc(find(name).__doc__ or "")
    return "" if re.match(r"\w+\(", text) else text


def section(name, title):
    found = re.search(rf"^{title}:\n((?:    .*\n?)+)", doc(name), flags=re.MULTILINE)
    entries = re.findall(r"^    \**(\w+): (.*(?:\n {8}.*)*)", found[1] if found else "", flags=re.M)
    return dict(entries)


def described(name):
    """Its `Args`, and those of the calls that it refers to as "the options of `X`"."""
    text = " ".join(doc(name).split())
    others = re.findall(r"options of `([\w.]+)`", text)
    inherited = {arg: it for other in others for arg, it in described(other).items()}
    return inherited | section(name, "Args")


def test_every_public_name_has_a_docstring():
    assert [name for name in DOCUMENTED if not doc(name)] == []


def test_every_type_alias_has_a_docstring_in_the_source():
    documented = set()
    for home in {cuepool._HOME_OF[name] for name in ALIASES}:
        body = ast.parse(inspect.getsource(importlib.import_module(home, "cuepool"))).body
        for node, after in pairwise(body):
            if isinstance(node, ast.AnnAssign) and isinstance(after, ast.Expr):
                documented.add(node.target.id)
    assert set(ALIASES) - documented == set()


def test_every_argument_is_described_with_its_default():
    faults = []
    for name in CALLED:
        parameters = dict(inspect.signature(find(name)).parameters)
        parameters.pop("self", None)
        texts = described(name)
        for arg, parameter in parameters.items():
            if arg not in texts:
                faults.append(f"{name}: {arg} is not described")
            elif parameter.default is not parameter.empty and "default" not in texts[arg].lower():
                faults.append(f"{name}: {arg} has no default")
        faults += [f"{name} has no {arg}" for arg in section(name, "Args") if arg not in parameters]
    assert faults == []


def test_every_field_is_described():
    missing = [
        f"{name}.{field.name}"
        for name in CLASSES
        if "__dataclass_fields__" in vars(find(name))
        for field in dataclasses.fields(find(name))
        if field.name not in section(name, "Attributes") | section(name, "Args")
    ]
    assert missing == []


def test_the_index_lists_every_public_name_once():
    index = (Path(__file__).parent.parent / "docs" / "reference.md").read_text(encoding="utf-8")
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", index, flags=re.MULTILINE))
    assert sorted(re.findall(r"`([\w.]+)`", first_cells)) == sorted(NAMES)


@pytest.mark.parametrize("front", ["", "blocking."])
@pytest.mark.parametrize(
    ("name", "declared"),
    [
        ("Pool", "PoolOptions"),
        ("Pool.for_http", "HttpOptions"),
        ("Pool.add", "TaskOptions"),
        ("Pool.run", "TaskOptions"),
        ("Pool.wrap", "WrapOptions"),
        ("Pool.slot", "SlotOptions"),
        ("Pool.map", "MapOptions"),
        ("Pool.map_settled", "MapOptions"),
        ("Pool.each", "MapOptions"),
        ("Stream.map_async", "MapAsyncOptions"),
    ],
)
def test_a_signature_shows_the_options(front, name, declared):
    shown = defaults(find(front + name)).keys() - {"settled"}
    batch = {"batch"} if declared.startswith("Map") else set()
    assert shown == find(declared).__optional_keys__ | batch


def defaults(function):
    parameters = inspect.signature(function).parameters.values()
    return {it.name: it.default for it in parameters if it.kind is it.KEYWORD_ONLY}


def test_the_defaults_in_a_signature_are_the_real_ones():
    assert (defaults(Pool)["executor"], defaults(blocking.Pool)["executor"]) == (None, "thread")
    assert defaults(Pool.run)["timeout"] is ...
    with blocking.Pool(2, **defaults(blocking.Pool)) as pool:
        pool.resize(**defaults(pool.resize))
        assert pool.stats() == blocking.Pool(2).stats()
        assert pool.run(abs, -1, **defaults(pool.run)) == 1
        assert pool.wrap(lambda: 1, **defaults(pool.wrap))() == 1
        assert pool.map(abs, [-1], **defaults(pool.map)) == [1]
    source = blocking.stream([-1])
    assert defaults(source.map_async)["ordered"] is True
    assert source.map_async(abs, **defaults(source.map_async)).to_list() == [1]


def examples(name):
    blocks = re.findall(r"```python\n(.*?) *```", doc(name), flags=re.DOTALL)
    return [textwrap.dedent(block) for block in blocks]


EXAMPLES = {code: name for name in reversed(DOCUMENTED) for code in examples(name)}

# One process runs them all, each as a script of its own, which may `await` at its top level.
RUNNER = """
import ast, asyncio, inspect, pathlib
for path in sorted(pathlib.Path().glob("*.py")):
    code = compile(path.read_text(), path, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    result = eval(code, {"__name__": "__main__"})
    if inspect.iscoroutine(result):
        asyncio.run(result)
"""


def test_the_main_names_have_an_example():
    assert [name for name in MAIN_NAMES.split() if not examples(name)] == []


def run_on_examples(arguments, folder, as_file):
    for number, (code, name) in enumerate(EXAMPLES.items()):
        (folder / f"{name.replace('.', '_')}_{number}.py").write_text(as_file(code))
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=100)


@pytest.mark.slow
def test_examples_run(tmp_path):
    done = run_on_examples(["-W", "error::RuntimeWarning", "-c", RUNNER], tmp_path, str)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_examples_pass_pyright(tmp_path):
    done = run_on_examples(
        ["-m", "pyright", "--pythonpath", sys.executable],
        tmp_path,
        lambda code: f"async def main():\n{textwrap.indent(code, '    ')}",
    )
    assert done.returncode == 0, done.stdout
