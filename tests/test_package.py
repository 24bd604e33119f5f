"""The package installs as users install it, and runs outside the checkout."""

import ast
import graphlib
import importlib.util
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import cuepool
from tools.stubs import stubs

ROOT = Path(__file__).parent.parent

PROGRAM = """
import asyncio, importlib.metadata, importlib.resources, cuepool
from cuepool import *

assert "site-packages" in cuepool.__file__
assert importlib.resources.files("cuepool").joinpath("py.typed").is_file()
assert importlib.resources.files("cuepool").joinpath("__init__.pyi").is_file()
assert {it.name for it in importlib.metadata.distributions()} == {"cuepool"}
assert any(file.name == "LICENSE" for file in importlib.metadata.files("cuepool"))
print(asyncio.run(Pool(2).map(abs, [-1, -2])), asyncio.run(stream("ab").map(str.upper).to_list()))
for use_extra in (lambda: Pool(1, executor="process"), lambda: Pool(1).map(abs, [], progress=True)):
    try:
        use_extra()
    except PoolValidationError as error:
        print(str(error).split(": ")[-1])
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def built_wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    [wheel] = folder.glob("cuepool-*-py3-none-any.whl")
    return wheel


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.resolve().as_uri()}"


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_it_installs_alone_and_runs_elsewhere(source, tmp_path):
    venv.create(tmp_path / "env", symlinks=os.name == "posix")
    python = tmp_path / "env" / ("bin/python" if os.name == "posix" else "Scripts/python.exe")
    run(sys.executable, "-m", "pip", "--python", python, "install", source(tmp_path), cwd=tmp_path)
    assert run(python, "-c", PROGRAM, cwd=tmp_path).splitlines() == [
        "[1, 2] ['A', 'B']",
        'pip install "cuepool[process]"',
        'pip install "cuepool[progress]"',
    ]


def test_importing_loads_no_feature_that_is_not_in_use(tmp_path):
    loaded = run(sys.executable, "-c", "import sys, cuepool; print(*sys.modules)", cwd=tmp_path)
    for part in (
        "_streams",
        "_executors",
        "_watching",
        "_gates.rates",
        "tqdm",
        "loky",
        "matplotlib",
    ):
        assert part not in loaded


def test_every_public_name_is_in_the_docs():
    docs = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    assert [name for name in dir(cuepool) if name not in docs] == []


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'Poll'"):
        cuepool.Poll  # noqa: B018


def test_the_typed_signatures_are_current():
    for path, text in stubs().items():
        assert path.read_text(encoding="utf-8") == text, "run `make stubs`"


def imports_of_each_module():
    """Those inside functions, and those only for type checkers, count too."""
    source = ROOT / "src"
    paths = {
        ".".join(path.relative_to(source).with_suffix("").parts).removesuffix(".__init__"): path
        for path in source.rglob("*.py")
    }
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        package = ".".join(path.relative_to(source).parent.parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                named = (f"{base}.{alias.name}" for alias in node.names)
                graph[module] |= {name if name in paths else base for name in named}
    return graph


def test_imports_form_no_circle_and_follow_the_layers_in_the_docs():
    graph = imports_of_each_module()
    graphlib.TopologicalSorter(graph).prepare()
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    table = page.split("## The layers")[1].split("##")[0]
    layers = [line.split("`")[1] for line in table.splitlines() if line[:3] == "| `"]

    def level(module):
        return layers.index(module.split(".")[1])

    outside = ("cuepool", "cuepool.__main__", "cuepool.otel", "cuepool.testing")
    inside = {module: it for module, it in graph.items() if module not in outside}
    assert [(it, to) for it in inside for to in inside[it] if level(to) > level(it)] == []
