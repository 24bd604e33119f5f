"""Runs every async test on an event loop, and fails one that leaves anything behind.

The cases of a test take the kinds of loop in turn, starting with another on each Python. With
`--every-loop`, each case runs on all of them.

The clock is virtual and starts at 0, unless the test is marked `real_time`.
"""

import asyncio
import gc
import inspect
import re
import signal
import sys
import zlib
from collections import Counter, defaultdict

import pytest

from . import loops


def pytest_addoption(parser):
    parser.addoption("--every-loop", action="store_true", help="run each case on each kind of loop")


def pytest_configure(config):
    for marker in [
        "grid: many simulated jobs that are judged by statistics, which `make grids` runs",
        "slow: a long test or a whole program, which CI runs on one Python only",
        "posix: needs fork, signals, file modes or the like, so it is skipped on Windows",
    ]:
        config.addinivalue_line("markers", marker)
    # Hypothesis looks for what refers to its generator, which `small_heap` has hidden.
    config.addinivalue_line("filterwarnings", "ignore:It looks like `register_random`")
    # A shell's background job ignores Ctrl-C, and so would the programs that tests send it to.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_generate_tests(metafunc):
    if inspect.iscoroutinefunction(metafunc.function):
        marker = metafunc.definition.get_closest_marker
        kinds = loops.REAL if marker("real_time") else loops.VIRTUAL
        names = [name for name in kinds if not marker("loops") or name in marker("loops").args]
        metafunc.parametrize("new_loop", [kinds[name] for name in names], ids=names)


def pytest_collection_modifyitems(config, items):
    if config.getoption("every_loop"):
        return
    runs_of_case = defaultdict(list)
    for item in items:
        test, _, name = item.nodeid.partition("[")
        if inspect.iscoroutinefunction(getattr(item, "function", None)):
            # The loop's name may come after that of a fixture's parameter.
            name = re.sub(rf"\b({'|'.join({*loops.REAL, *loops.VIRTUAL})})\b", "", name, count=1)
        runs_of_case[test, name].append(item)
    items.clear()
    turns = Counter()
    for (test, _), runs in runs_of_case.items():
        turns[test] += 1
        turn = turns[test] + zlib.crc32(test.encode()) + sys.version_info.minor
        items.append(runs[turn % len(runs)])


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("needs a POSIX system")


@pytest.fixture(autouse=True, scope="module")
def small_heap():
    """Hides all that is loaded so far from the garbage collector, which many tests call."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def new_loop():
    """Makes the test's event loop. Each async test has it as a parameter."""
    return loops.VirtualLoop


@pytest.fixture
def loop_errors():
    """What reached the loop's exception handler. A test that expects some empties the list."""
    return []


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    fixtures = pyfuncitem.funcargs
    errors = fixtures.get("loop_errors", [])

    async def checked():
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(lambda loop, context: errors.append(context))
        await test(**{name: fixtures[name] for name in inspect.signature(test).parameters})
        await loops.turns()
        if hasattr(loop, "timers"):
            assert asyncio.all_tasks() == {asyncio.current_task()}, "tasks were left behind"
            assert not list(loop.timers()), "timers were left behind"

    loops.run(checked(), fixtures["new_loop"])
    assert not errors, "the loop's exception handler was called"
    return True
