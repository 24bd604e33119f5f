"""The ways on from a changed job, values that change as it runs, and journals of version 1."""

import asyncio
import json
import re
from functools import partial

import pytest

from cuepool import Hooks, Journal, Pool, PoolValidationError, stream
from tests.loops import turns

from .programs import load, run
from .support import SAMPLE_FILE, SAMPLE_FILE_2, complaints, exactly, resume, stored
from .test_collections import fronts
from .test_identity import NAMES
from .values import FUNCTIONS, SAMPLE, ask


def with_model(model):
    return lambda item: f"{model}:{item}"


def token_for(path, fn, **options):
    with pytest.raises(PoolValidationError, match="of another job") as caught:
        resume(Journal(path, **options), "a", fn)
    [token] = set(re.findall(r'(?:accept|restart)="(\w+)"', str(caught.value)))
    return token


def headers(path):
    return [it for it in map(json.loads, path.read_text().splitlines()) if "journal" in it]


@fronts
async def test_a_changed_job_is_refused_before_any_item_is_read(front, path):
    await front(Pool(2), with_model("small"), "ab", journal=path)
    items = iter("abc")
    with pytest.raises(PoolValidationError) as caught:
        await front(Pool(2), with_model("large"), items, journal=path)
    assert "holds 2 results of another job: `model` changed" in str(caught.value)
    assert "small" not in str(caught.value) and list(items) == list("abc")


def test_accept_keeps_the_results_and_hides_no_later_change(path):
    resume(Journal(path), "a", with_model(1))
    token = token_for(path, with_model(2))
    journal = Journal(path, accept=token)
    assert resume(journal, "ab", with_model(2)) == (["1:a", "2:b"], ["b"])
    assert resume(journal, "ab", with_model(2)) == resume(Journal(path), "ab", with_model(2))
    assert [(it.get("change"), it.get("token")) for it in headers(path)[1:]] == [("accept", token)]
    assert token not in {token_for(path, with_model(n), accept=token) for n in (1, 3)}


def test_restart_voids_the_results_once(path):
    resume(Journal(path), "abc", with_model(1))
    journal = Journal(path, restart=token_for(path, with_model(2)))
    assert resume(journal, "a", with_model(2)) == (["2:a"], ["a"])
    assert stored(path) == ["2:a"]
    assert resume(journal, "ab", with_model(2)) == (["2:a", "2:b"], ["b"])
    with pytest.raises(PoolValidationError, match="token that was given is for another version"):
        resume(journal, "a", with_model(3))


def test_a_token_that_has_acted_is_no_good_when_its_version_comes_back(path):
    resume(Journal(path), "a", with_model(1))
    used = token_for(path, with_model(2))
    resume(Journal(path, restart=used), "a", with_model(2))
    resume(Journal(path, restart=token_for(path, with_model(3))), "a", with_model(3))
    new = token_for(path, with_model(2), restart=used)
    assert resume(Journal(path, restart=new), "a", with_model(2)) == (["2:a"], ["a"])


def test_tokens_serve_names_too(path):
    resume(Journal(path), "a", with_model(1))
    token = token_for(path, str, name="first")
    assert resume(Journal(path, name="first", accept=token), "a", str) == (["1:a"], [])
    token = token_for(path, str, name="second")
    assert resume(Journal(path, name="second", restart=token), "a", str) == (["a"], ["a"])


@pytest.mark.parametrize("name", [None, "first"])
def test_a_journal_with_no_success_takes_any_job(path, name):
    resume(Journal(path, name=name), "ab", int)
    assert resume(Journal(path), "a", with_model(1)) == (["1:a"], ["a"])
    assert [entry.status for entry in Journal.read(path)] == ["fulfilled"]
    assert token_for(path, int)


def test_joined_journals_open_only_if_both_are_this_jobs(path):
    parts = [path.with_name(name) for name in "abc"]
    for part, model in zip(parts, [1, 1, 2], strict=True):
        resume(Journal(part), part.name, with_model(model))
    path.write_bytes(parts[0].read_bytes() + parts[1].read_bytes())
    assert resume(Journal(path), "ab", with_model(1)) == (["1:a", "1:b"], [])
    path.write_bytes(path.read_bytes() + parts[2].read_bytes())
    assert token_for(path, with_model(1)) != token_for(path, with_model(2))


COUNTING = """
errors, log, MODEL = {start}, [0] * {start}, {model!r}
def job(item):
    global errors
    if item == 37:
        errors += 1
    if item == 41:
        log.append(item)
    if item == 43:
        journals.append(path.read_bytes())
    return MODEL
"""


def test_a_change_is_stored_with_the_call_that_made_it_so_no_kill_loses_it(path, monkeypatch):
    def version(start, model):
        module = load(COUNTING.format(start=start, model=model), monkeypatch)
        module.path, module.journals = path, []
        return module

    run(first := version(1, "a"), path, range(44))
    path.write_bytes(first.journals[0])
    assert run(version(2, "a"), path, range(44))[1] == [43]
    with pytest.raises(PoolValidationError, match=": `MODEL` changed"):
        run(version(3, "b"), path)


RARE_ERRORS = """
import types
class Job:
    def __init__(self):
        self.errors, self.messages = 0, []
    def __call__(self, item):
        global errors
        options = dict(OPTIONS)
        if item == "bad":
            errors += 1
            self.errors += 1
            self.messages.append(item)
            stats["errors"] += 1
            totals.seconds += 0.5
            failed[item] = options["temperature"] = 1
            options["temperature"] += 1
        return options["temperature"] + totals.errors
job, errors, failed, OPTIONS = Job(), 0, {}, {"temperature": 0}
stats, totals = {"errors": 0}, types.SimpleNamespace(seconds=0.0, errors=0)
"""


def test_counters_that_first_change_outside_a_run_do_not_count_either(path, monkeypatch):
    run(script := load(RARE_ERRORS, monkeypatch), path)
    script.job("bad")
    assert run(script, path) == ([0, 0], [])
    script.OPTIONS["temperature"] = script.totals.errors = 1
    with pytest.raises(PoolValidationError, match=r": `totals.errors` and `OPTIONS\['temper"):
        run(script, path)


def test_a_counter_stays_out_after_accept_and_is_found_anew_after_restart(path, monkeypatch):
    def version(start, step):
        source = f"n = {start}\ndef job(item):\n  global n\n  n += {step}\n  return item"
        return load(source, monkeypatch).job

    resume(Journal(path), "a", version(0, 1))
    resume(Journal(path, accept=token_for(path, version(5, 2))), "a", version(6, 2))
    assert resume(Journal(path), "a", version(7, 2))[1] == []
    resume(Journal(path, restart=token_for(path, version(8, 0))), "a", version(9, 0))
    assert token_for(path, version(10, 0))


async def test_a_counter_that_a_hook_keeps_does_not_count(path):
    done = 0

    def count(event):
        nonlocal done
        done += 1

    for _ in range(2):
        pool = Pool(1, hooks=Hooks(on_success=count))
        assert await pool.map(lambda item: done, "abc", journal=path) == [0, 1, 2]


async def test_what_a_caller_sets_after_leaving_is_a_change_of_the_job(path):
    async def work(item):
        await asyncio.sleep(item)
        return model

    model = "small"
    async for _ in Pool(3).each(work, [1, 2, 3], journal=path):
        break
    model = "large"
    await turns()
    with pytest.raises(PoolValidationError, match="`model` changed"):
        await stream([1]).map_async(work, journal=path).drain()


# The script that wrote the sample of version 2, under Python 3.11 to 3.14. Neither may ever change.
SAMPLE_SCRIPT = """
import argparse, dataclasses, enum, functools, logging, re, string

class Tone(enum.Enum):
    DRY = "dry"

@dataclasses.dataclass
class Answer:
    text: str = ""

@dataclasses.dataclass
class Settings:
    model: str
    tone: Tone

class Agent:
    def __init__(self):
        self.settings, self.log = Settings("large", Tone.DRY), logging.getLogger("agent")

    def ask(self, item, *, most=3):
        global calls
        calls += 1
        if item["id"] == 3:
            raise ValueError
        used = dataclasses.asdict(self.settings), self.log, args.lang, OPTIONS, SHOTS, SPACE, Answer
        return PROMPT.substitute(text=tidy(item["text"]), n=len(used))

def cut(text, size):
    return [word for word in text.split() if word and size][0]

args, calls = argparse.Namespace(lang="en"), 0
OPTIONS, SHOTS = {"top_p": 0.5, "stop": {"a", "b"}}, [{"q": n, "a": b"x"} for n in range(99)]
PROMPT, SPACE = string.Template("$text/$n"), re.compile(" +")
tidy, job = functools.partial(cut, size=9), Agent().ask
items = [{"id": n, "text": f"item{n} more"} for n in (1, 2, 3)]
"""


def test_the_sample_of_version_2_is_replayed(path, monkeypatch, caplog):
    path.write_bytes(SAMPLE_FILE_2.read_bytes())
    script = load(SAMPLE_SCRIPT, monkeypatch)
    script.calls = 99
    results, ran = run(script, path, script.items, id=lambda item: item["id"])
    assert (results[:2], ran) == (["item1/7", "item2/7"], script.items[2:])
    assert not complaints(caplog.messages)
    assert headers(path) == headers(SAMPLE_FILE_2)  # so this release finds no other parts
    with pytest.raises(PoolValidationError, match=r"`self\.settings\.model` and the code of `cut`"):
        run(load(SAMPLE_SCRIPT.replace("large", "x").replace("[0]", "[1]"), monkeypatch), path)


def version_1(path, name):
    """One that has the result of the item None."""
    header = json.dumps({"journal": "cuepool", "version": 1, "name": name}, separators=(",", ":"))
    path.write_bytes(header.encode() + b"\n" + SAMPLE_FILE.read_bytes().splitlines(True)[1])


@pytest.mark.parametrize(("fn", "name"), list(zip(FUNCTIONS, NAMES, strict=True)))
def test_a_journal_of_version_1_resumes_and_is_protected_from_then_on(
    fn, name, path, monkeypatch, caplog
):
    version_1(path, name)
    before = path.read_bytes()
    for _ in range(2):
        assert resume(Journal(path), [None], fn) == ([None], [])
    assert path.read_bytes().startswith(before) and not complaints(caplog.messages)
    assert [it["version"] for it in headers(path)] == [1, 2]
    monkeypatch.setattr(ask, "__code__", (lambda prompt, *more, **options: 0).__code__)
    assert token_for(path, fn)


def test_a_journal_of_version_1_refuses_what_it_did_before(path):
    version_1(path, NAMES[1])
    other = partial(ask, model="large", stop={"a", "b"})
    assert resume(Journal(path, accept=token_for(path, other)), [None], other) == ([None], [])


def test_a_named_journal_of_version_1_is_upgraded_with_its_first_new_line(path):
    path.write_bytes(SAMPLE_FILE.read_bytes())
    resume(path, ["new", "newer"])
    assert [it["version"] for it in headers(path)] == [1, 2]
    results, ran = resume(path, [item for item, _ in SAMPLE] + ["new"])
    assert (exactly(results[:-1]), ran) == (exactly([value for _, value in SAMPLE]), [])
