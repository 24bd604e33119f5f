"""Real scripts and a real notebook, run again in new processes, folders and Pythons."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel

import cuepool

from .programs import IMPORTS, USES, program
from .support import complaints

SOURCE = str(Path(cuepool.__file__).parents[1])


class Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.prompts.append(prompt := request["messages"][0]["content"])
        body = json.dumps({"choices": [{"message": {"content": prompt.upper()}}]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def chat():
    with ThreadingHTTPServer(("127.0.0.1", 0), Chat) as server:
        server.prompts, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def execute(script, source, *arguments, python=sys.executable, **variables):
    script.parent.mkdir(exist_ok=True)
    script.write_text(source)
    environment = {"PYTHONPATH": SOURCE, "NO_PROXY": "127.0.0.1", **variables}
    command = [python, script.name, *map(str, arguments)]
    return subprocess.run(
        command, cwd=script.parent, env=environment, capture_output=True, text=True
    )


SCRIPT = """
import argparse, asyncio, functools, logging, os, pathlib, random, time
import httpx, numpy, openai, pandas, tenacity, tqdm
from cuepool import Pool, per_worker

parser = argparse.ArgumentParser()
parser.add_argument("count", type=int)
parser.add_argument("--model", default="small")
args = parser.parse_args()

HERE = pathlib.Path(__file__).parent
API_KEY = os.environ["KEY"]
HEADERS = {"Authorization": f"Bearer {API_KEY}", "Accept": "application/json"}
PROMPT = "Summarize {}"
client = openai.AsyncOpenAI(api_key=API_KEY, base_url=os.environ["URL"])
http = httpx.AsyncClient(base_url=os.environ["URL"], trust_env=False)
log = logging.getLogger(__name__)
bar = tqdm.tqdm(total=args.count, file=open(os.devnull, "w"))
table = pandas.DataFrame({"text": [f"row {n}" for n in range(200_000)], "score": 0.5})
requests, pool = Pool(2), Pool(4)
spent = {"calls": random.random()}


class Ranker:
    def __init__(self):
        self.weights, self.loaded_at = numpy.ones((1000, 1000)), time.time()

    def score(self, text):
        return float(self.weights[len(text)].sum())


ranker = Ranker()
own_ranker = per_worker(Ranker)


def timed(fn):
    @functools.wraps(fn)
    async def wrapper(*args, **kwargs):
        began = time.monotonic()
        try:
            return await fn(*args, **kwargs)
        finally:
            log.debug("%s took %s", fn.__name__, time.monotonic() - began)

    return wrapper


@requests.wrap
async def check(text):
    await http.post("/", json={"messages": [{"content": text}]}, headers=HEADERS)


@timed
@tenacity.retry(stop=tenacity.stop_after_attempt(2))
async def ask(row):
    messages = [{"role": "user", "content": PROMPT.format(table.text[row])}]
    reply = await client.chat.completions.create(model=args.model, messages=messages)
    await check(text := reply.choices[0].message.content)
    spent["calls"] += 1
    bar.update()
    (HERE / "last.txt").write_text(text)
    return text, ranker.score(text) + own_ranker().score(text)


async def main():
    async with client, http:
        print(await pool.map(ask, range(args.count), journal="answers.jsonl"))


asyncio.run(main())
"""


def test_a_real_script_resumes_elsewhere_with_a_new_key_until_it_is_edited(tmp_path, chat):
    first, moved = tmp_path / "first" / "job.py", tmp_path / "moved" / "renamed.py"
    done = execute(first, SCRIPT, 2, KEY="old", URL=chat.url)
    assert (done.returncode, done.stderr, len(chat.prompts)) == (0, "", 4)
    shutil.move(first.parent, moved.parent)
    done = execute(moved, "# Moved.\n" + SCRIPT, 3, KEY="new", URL=chat.url)
    assert re.fullmatch(r"journal .*answers.jsonl: replayed 2 stored results\n", done.stderr)
    assert chat.prompts[4:] == ["Summarize row 2", "SUMMARIZE ROW 2"]
    edited = SCRIPT.replace("Summarize", "Translate").replace("200_000", "200_001")
    edited = edited.replace("ones", "zeros")
    done = execute(moved, edited, 4, "--model=large", KEY="new", URL=chat.url)
    for name in ("`PROMPT`", "`args.model`", "`table['text']`", "`ranker.weights`"):
        assert name in done.stderr
    assert len(chat.prompts) == 6


KILLED = """
import json, os, pathlib, signal, sys
from cuepool import blocking

saved = pathlib.Path("state.json")
state = json.loads(saved.read_text()) if saved.exists() else {"slow": 1, "cache": {}}

def work(item):
    if item >= int(os.environ["FIRST_CHANGE"]):
        state["slow"] += 1
        state["cache"][str(item)] = item
        saved.write_text(json.dumps(state))
    if item == int(os.environ["KILL_AT"]):
        os.kill(os.getpid(), signal.SIGKILL)
    print(item, flush=True)

blocking.Pool(1).map(work, range(30), journal="journal.jsonl")
"""


@pytest.mark.posix
@pytest.mark.parametrize(("first_change", "kill_at"), [(0, 0), (0, 1), (21, 22)])
def test_a_killed_job_that_saves_its_counters_resumes(tmp_path, first_change, kill_at):
    options = {"FIRST_CHANGE": str(first_change)}
    done = execute(tmp_path / "job.py", KILLED, KILL_AT=str(kill_at), **options)
    assert done.returncode == -signal.SIGKILL
    done = execute(tmp_path / "job.py", KILLED, KILL_AT="-1", **options)
    assert complaints(done.stderr.splitlines()) == []
    assert list(map(int, done.stdout.split())) == list(range(kill_at, 30))


def other_pythons():
    """Those on the PATH that start, with another version than this one."""
    names = [f"python3.{minor}" for minor in range(11, 15) if minor != sys.version_info.minor]
    found = filter(None, map(shutil.which, names))
    return [it for it in found if subprocess.run([it, "-V"], capture_output=True).returncode == 0]


def portable(**edits):
    """A program with every use that needs no library."""
    needs = re.compile("numpy|pandas|pydantic")
    source = program([name for name, it in USES.items() if not needs.search(it.set_up)], **edits)
    source = source.replace(IMPORTS, IMPORTS.replace(", numpy, pandas, pydantic", ".blocking, sys"))
    return source + "\ncuepool.blocking.Pool(1).map(job, sys.argv[1], journal='journal.jsonl')"


def test_under_another_python_only_the_values_are_compared_with_one_warning(tmp_path):
    script = tmp_path / "job.py"
    assert execute(script, portable(), "a").stderr == ""
    if not (pythons := other_pythons()):
        pytest.skip("no other version of Python is on the PATH")
    for python in pythons:
        done = execute(script, portable(edited=["global"]), "a", python=python)
        assert ": `MODEL` changed" in done.stderr
        done = execute(script, portable(), "ab", python=python)
        [warning] = complaints(done.stderr.splitlines())
        assert "another version of Python" in warning
        done = execute(script, portable(edited=["helper"]), "a", python=python)
        assert ": the code of `tidy` changed" in done.stderr
    assert complaints(execute(script, portable(), "abc").stderr.splitlines()) == []


SET_UP_CELL = """
import httpx
from cuepool import Journal, Pool
from tqdm import tqdm

pool, client = Pool(4), httpx.AsyncClient(base_url={!r}, trust_env=False)
calls, cache, options = 0, {{}}, {{}}
"""
JOB_CELL = """
PROMPT = "Summarize {}"
bar = tqdm(disable=True)

async def ask(text):
    global calls
    calls += 1
    reply = await client.post("/", json={"messages": [{"content": PROMPT.format(text)}]})
    cache[text] = reply.json()["choices"][0]["message"]["content"]
    bar.update()
    return cache[text]

print(await pool.map(ask, "ab", journal=Journal("answers.jsonl", **options)))
"""


@pytest.fixture
def cell(tmp_path, monkeypatch):
    """Runs a cell in a new kernel, and gives what it printed or raised."""
    for name in ("JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    manager, client = start_new_kernel(cwd=tmp_path, env=os.environ | {"PYTHONPATH": SOURCE})

    def run(source):
        shown = []
        client.execute_interactive(source, timeout=60, output_hook=lambda it: shown.append(it))
        return "".join(it["content"].get("text") or it["content"].get("evalue", "") for it in shown)

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_a_cell_resumes_in_its_kernel_until_its_prompt_is_edited(cell, chat):
    assert cell(SET_UP_CELL.format(chat.url)) == ""
    assert cell(JOB_CELL) == "['SUMMARIZE A', 'SUMMARIZE B']\n"
    assert "replayed 2 stored results" in cell("# Again.\n" + JOB_CELL)
    edited = JOB_CELL.replace("Summarize", "Translate")
    refusal = cell(edited)
    assert "`PROMPT` changed" in refusal
    cell(f"options = dict({re.search(r'restart=.{8}', refusal)[0]})")
    for _ in range(2):
        assert "['TRANSLATE A', 'TRANSLATE B']" in cell(edited)
    assert len(chat.prompts) == 4
