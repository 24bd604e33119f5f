"""Every Python block in the docs is a program, which may use `await` at its top level.

A block whose first line is `# name.py` is a module for the page's other blocks to import. One whose
first line is `# ...` replaces the last line of the page's first program.
"""

import asyncio
import os
import re
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from cuepool import Journal
from examples.model_api import KEY, ModelApi

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]

RUNNER = """
import ast, asyncio, inspect, sys
code = compile(sys.argv.pop(1), "<doc>", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
result = eval(code, globals())
if inspect.iscoroutine(result):
    asyncio.run(result)
for name, test in list(globals().items()):
    if name.startswith("test_"):
        test()
"""


class Block(NamedTuple):
    page: Path
    line: int
    code: str
    output: str | None  # the `text` block that follows it at once
    modules: dict[str, str]

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    def write_modules(self, folder):
        for name, code in self.modules.items():
            (folder / name).write_text(code, encoding="utf-8")

    @property
    def command(self):
        return [sys.executable, "-W", "error::RuntimeWarning", "-c", RUNNER, self.code]


def blocks_of(page):
    text, modules, first = page.read_text(encoding="utf-8"), {}, None
    for match in re.finditer(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", text, re.DOTALL):
        code, output = match.groups()
        if module := re.match(r"# (\w+\.py)\n", code):
            modules[module[1]] = code
            continue
        first = first or code
        if code.startswith("# ...\n"):
            code = "".join(first.splitlines(keepends=True)[:-1]) + code
        yield Block(page, text.count("\n", 0, match.start()) + 1, code, output, modules)


BLOCKS = [block for page in PAGES for block in blocks_of(page)]
# These use a real client, so their tests give them a server on loopback.
[LABEL_ROWS] = blocks_of(DOCS / "how-to" / "label-rows.md")
[CRAWL] = blocks_of(DOCS / "how-to" / "crawl.md")


def run(block, folder, *arguments, **environment):
    """Run a block, check it against the output that its page shows, and return its output."""
    block.write_modules(folder)
    done = subprocess.run(
        [*block.command, *arguments],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    if block.output is not None:
        assert [line.rstrip() for line in done.stdout.splitlines()] == block.output.splitlines()
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("block", [it for it in BLOCKS if it not in (LABEL_ROWS, CRAWL)], ids=str)
def test_code_block_runs(block, tmp_path):
    run(block, tmp_path)


@pytest.mark.real_time
@pytest.mark.loops("asyncio")
@pytest.mark.slow
async def test_rows_are_labelled_once_through_the_real_client(tmp_path):
    async with ModelApi() as api:
        for _ in range(2):
            await asyncio.to_thread(
                run, LABEL_ROWS, tmp_path, OPENAI_BASE_URL=api.url, OPENAI_API_KEY=KEY
            )
    assert list(api.seen.values()) == [1, 1]


@pytest.mark.real_time
@pytest.mark.loops("asyncio")
@pytest.mark.slow
async def test_the_crawler_reports_each_url(tmp_path):
    async with ModelApi() as api:
        output = await asyncio.to_thread(run, CRAWL, tmp_path, f"{api.url}/missing", "no-scheme")
    assert f"{api.url}/missing 404" in output
    assert "no-scheme failed:" in output


@pytest.mark.slow
def test_the_tutorials_job_goes_on_after_a_kill(tmp_path):
    *_, last_step = blocks_of(DOCS / "tutorial.md")
    last_step.write_modules(tmp_path)
    journal = tmp_path / "labels.jsonl"
    with subprocess.Popen(last_step.command, cwd=tmp_path) as program:
        while program.poll() is None and not (
            journal.exists() and journal.read_bytes().count(b"\n") > 10
        ):
            time.sleep(0.01)
        program.kill()
    done = sum(outcome.status == "fulfilled" for outcome in Journal.read(journal))
    assert 0 < done < 59
    counting = last_step.code + "assert table['replayed'].sum() == int(sys.argv[1])"
    run(last_step._replace(code=counting), tmp_path, str(done))


@pytest.mark.slow
def test_code_blocks_pass_pyright(tmp_path):
    for number, block in enumerate(BLOCKS):
        block.write_modules(tmp_path)
        code = block.code
        try:
            compile(code, str(block), "exec")
        except SyntaxError:  # it has an `await` at its top level
            code = f"async def main():\n{textwrap.indent(code, '    ')}"
        (tmp_path / f"block_{number}_{block.page.stem}.py").write_text(code, encoding="utf-8")
    command = [sys.executable, "-m", "pyright", "--pythonpath", sys.executable]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_headings(page):
    links = re.findall(r"\]\(([\w./-]*)#([^)]+)\)", page.read_text(encoding="utf-8"))
    assert [it for it in links if it[1] not in anchors(page.parent / (it[0] or page.name))] == []


def test_the_index_lists_every_page():
    index = (DOCS / "index.md").read_text(encoding="utf-8")
    pages = {page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md")} - {"index.md"}
    assert {page for page in pages if f"]({page})" not in index} == set()


def test_every_guarantee_names_a_test_that_exists():
    page = DOCS / "guarantees.md"
    named = re.findall(r"\[`(\w+)`\]\(([^)]+\.py)\)", page.read_text(encoding="utf-8"))
    assert len(named) > 20
    for name, path in named:
        assert f"def test_{name}(" in (page.parent / path).read_text(encoding="utf-8")
