"""Plants faults in the core one by one: `python -m tests.mutation [filter ...]`.

A filter is a path under tests/, to run only those tests, or a part of the name of a fault.

The tests run once, to learn which of them reach each line. Each fault then gets a forked process,
which runs those tests until one fails. A fault that none notices must be in `harmless.txt`.
Use Python 3.12 or later, since some of the core runs only there.
"""

import gc
import importlib
import itertools
import os
import pickle
import pkgutil
import random
import resource
import signal
import sys
import tempfile
import threading
import time
import types
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

import cuepool

from .faults import faults_in

HERE = Path(__file__).parent
PACKAGE = Path(cuepool.__file__).parent
CORE = ("_scheduler", "_driver", "_gates", "_feed")
FILES = {  # each with the name that its faults go by
    path: path.relative_to(PACKAGE / folder).as_posix()
    for folder in CORE
    for path in sorted((PACKAGE / folder).rglob("*.py"))
}
FILE_NAMES = set(map(str, FILES))
SUITES = [
    "pool",
    "pacing",
    "outages",
    "service",
    "streams",
    "simulation",
    "watching",
    "executors/test_threads.py",
]
CASES_PER_TEST = 12  # of a parametrised one
SLOWEST_TEST = 0.5  # seconds, with tracing on
PATIENCE = 4  # seconds of tests for each fault, quickest first
FUNCTIONS = defaultdict(list)  # by file


def passes(item):
    return not any(report.failed for report in runtestprotocol(item, log=False))


def code_objects(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from code_objects(constant)


def plant(path, source):
    codes = {code.co_qualname: code for code in code_objects(compile(source, str(path), "exec"))}
    for function in FUNCTIONS[str(path)]:
        name, cells = function.__code__.co_qualname, function.__code__.co_freevars
        if "<" not in name and name in codes:
            function.__code__ = codes[name].replace(co_freevars=cells)


def sample(items):
    cases = defaultdict(list)
    for item in items:
        if "uvloop" not in item.name:
            cases[item.function].append(item)
    rng = random.Random(1)
    return [
        item
        for alike in cases.values()
        for item in rng.sample(alike, min(len(alike), CASES_PER_TEST))
    ]


def lines_reached(item):
    """The test's time and its lines of the core, or None if it fails or is slow."""
    lines, began = set(), time.process_time()

    def trace(frame, event, argument):
        if frame.f_code.co_filename not in FILE_NAMES:
            return None
        lines.add((frame.f_code.co_filename, frame.f_lineno))
        return trace

    threading.settrace(trace)
    sys.settrace(trace)
    passed = passes(item)
    sys.settrace(None)
    return (time.process_time() - began, lines) if passed else None


def in_child(work, seconds):
    """Start `work` in a forked process, whose exit status is 0 if it returned true in time."""
    if child := os.fork():
        return child
    try:
        signal.alarm(10)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        resource.setrlimit(resource.RLIMIT_DATA, (2**33, 2**33))
        signal.setitimer(signal.ITIMER_PROF, seconds)
        os._exit(0 if work() else 1)
    finally:
        os._exit(1)


def run_all(works, seconds):
    """The keys of those of `works` that succeed, with one child for each core."""
    children, succeeded = {}, []
    works = iter(works)
    while True:
        for key, work in itertools.islice(works, os.cpu_count() - len(children)):
            children[in_child(work, seconds)] = key
        if not children:
            return succeeded
        child, status = os.wait()
        key = children.pop(child)
        if status == 0:
            succeeded.append(key)


def survey(items):
    """The quick tests that reach each line, quickest first."""
    reaching, reports = defaultdict(list), []
    with tempfile.TemporaryDirectory() as folder:

        def report(index):
            Path(folder, str(index)).write_bytes(pickle.dumps(lines_reached(items[index])))
            return True

        for index in run_all(((i, partial(report, i)) for i in range(len(items))), SLOWEST_TEST):
            if found := pickle.loads(Path(folder, str(index)).read_bytes()):
                reports.append((*found, items[index]))
    # One case of every test comes before a second of any.
    seen = Counter()
    ranked = []
    for seconds, lines, item in sorted(reports, key=lambda report: report[0]):
        seen[item.function] += 1
        ranked.append((seconds * seen[item.function], lines, item))
    for _, lines, item in sorted(ranked, key=lambda report: report[0]):
        for line in lines:
            reaching[line].append(item)
    return reaching


def survives(path, fault, items):
    plant(path, fault.source)
    give_up = time.process_time() + PATIENCE
    for item in items:
        signal.setitimer(signal.ITIMER_PROF, 2 * SLOWEST_TEST)
        signal.alarm(4)
        if not passes(item):
            return False
        if time.process_time() > give_up:
            break
    return True


class Planter:
    def __init__(self, faults):
        self.faults = faults
        self.survivors = None

    def pytest_runtestloop(self, session):
        for module in pkgutil.walk_packages([str(PACKAGE)], "cuepool."):
            if module.name.split(".")[1] in CORE:
                importlib.import_module(module.name)
        for function in gc.get_objects():
            if type(function) is types.FunctionType:
                FUNCTIONS[function.__code__.co_filename].append(function)
        gc.freeze()  # or every child would copy the whole heap
        reaching = survey(sample(session.items))
        trials = (
            (name, partial(survives, path, fault, reaching[str(path), fault.line]))
            for name, path, fault in self.faults
        )
        self.survivors = run_all(trials, PATIENCE)
        return True


def main(*filters):
    suites = [part for part in filters if part.startswith("tests/")]
    wanted = [part for part in filters if part not in suites]
    harmless = set((HERE / "harmless.txt").read_text(encoding="utf-8").splitlines())
    faults = [
        (name, path, fault)
        for path in FILES
        for fault in faults_in(path.read_text(encoding="utf-8"))
        if (name := f"{FILES[path]} {fault.name}") and any(part in name for part in wanted or [""])
    ]
    if not wanted:
        listed = {line for line in harmless if line and not line.startswith("#")}
        for name in sorted(listed - {name for name, _, _ in faults}):
            print("no longer a fault:", name)
    planter = Planter([entry for entry in faults if entry[0] not in harmless])
    suites = suites or [str(HERE.parent / suite) for suite in SUITES]
    pytest.main(
        [
            *suites,
            "-k",
            "not nginx and not example and not prompts and not crawler",
            "--timeout=0",
            "--tb=no",
        ],
        plugins=[planter],
    )
    print(*sorted(planter.survivors), sep="\n")
    print(
        f"{len(faults)} faults: {len(planter.faults) - len(planter.survivors)} caught, "
        f"{len(faults) - len(planter.faults)} harmless, {len(planter.survivors)} unexplained"
    )
    return 1 if planter.survivors else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
