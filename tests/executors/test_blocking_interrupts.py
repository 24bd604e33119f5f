"""Ctrl-C can land on any line that the calling thread runs."""

import gc
import itertools
import os
import random
import signal
import sys
import threading
import time
from functools import partial

import pytest

from cuepool import blocking

from .work import PATIENCE, eventually

# Far longer than any of these calls needs, so one that sits it out has waited for something lost.
GRACE = 20


class Interrupter:
    """Raises KeyboardInterrupt at the line with this number, counted from its start."""

    def __init__(self, line):
        self.lines_left = line
        self.place = None

    def __call__(self, frame, event, _):
        if event == "line":
            self.lines_left -= 1
            if not self.lines_left:
                self.place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
                raise KeyboardInterrupt
        return self


def was_interrupted(call, interrupter):
    """A generator, so that an `except` block that is cut short leaves nothing in `sys.exc_info`."""
    tracer = sys.gettrace()
    gc.disable()  # it runs anyone's finalizers, from which Python lets no exception out
    try:
        sys.settrace(interrupter)
        call()
    except KeyboardInterrupt:
        answer = True
    else:
        answer = False
    finally:
        sys.settrace(tracer)
        gc.enable()
    yield answer


def numbers():
    yield from range(3)


def leave_early(results):
    with results:
        next(results)


def fail(pool, items):
    try:  # noqa: SIM105
        pool.map(lambda item: 1 / item, items)
    except ZeroDivisionError:
        pass


def chain(pool, items):
    """It has every kind of work for the calling thread."""
    stream = blocking.stream(blocking.thread_bound(items)).map(abs).map_async(abs, pool=pool)
    return stream.flat_map(lambda item: {item}).batch(2, max_wait=GRACE)


# Each gives the call to interrupt.
CALLS = {
    "run": lambda pool, _: lambda: pool.run(abs, 1),
    "add": lambda pool, _: lambda: (pool.add(abs, 1).result(), pool.add(int, id="a"), pool.drain()),
    "map": lambda pool, items: lambda: pool.map(abs, items),
    "failing map": lambda pool, items: lambda: fail(pool, items),
    "each": lambda pool, items: lambda: list(pool.each(abs, items)),
    "each, read here": lambda pool, items: partial(
        list, pool.each(abs, blocking.thread_bound(items))
    ),
    "each, left early": lambda pool, items: partial(leave_early, pool.each(abs, items)),
    "stream": lambda pool, items: chain(pool, items).to_list,
    "stream in a loop": lambda pool, items: partial(list, chain(pool, items)),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_interrupt_at_any_line_ends_the_call_and_the_pool_still_works(name):
    pool = blocking.Pool(2, grace=GRACE)
    CALLS[name](pool, numbers())()  # with its imports, which Python does not make safe
    for line in itertools.count(1):
        items, interrupter, began = numbers(), Interrupter(line), time.monotonic()
        [was_raised] = was_interrupted(CALLS[name](pool, items), interrupter)
        if interrupter.place is None:
            break
        assert was_raised, interrupter.place
        assert pool.map(abs, iter([-1, -2, -3])) == [1, 2, 3], interrupter.place
        pool.drain()
        assert time.monotonic() - began < GRACE, interrupter.place
        # An input that has a thread of its own is closed there, and nothing waits for that.
        eventually(lambda items=items: not (items.gi_suspended or items.gi_running))
    assert line > 30
    eventually(lambda: "cuepool-input" not in [it.name for it in threading.enumerate()])


@pytest.mark.posix
def test_a_signal_at_a_random_moment_always_gets_through(launch):
    program = launch("""
        from cuepool import blocking

        pool = blocking.Pool(2)
        pool.run(int)
        for _ in range(60):
            try:
                print("calling")
                while True:
                    pool.run(abs, 1)
            except KeyboardInterrupt:
                pass
        print(pool.run(abs, -7))
    """)
    moments = random.Random(0)
    for _ in range(60):
        assert program.stdout.readline() == "calling\n"
        time.sleep(0.002 + moments.random() / 500)
        os.kill(program.pid, signal.SIGINT)
    assert program.communicate(timeout=PATIENCE) == ("7\n", "")


@pytest.mark.posix
def test_ctrl_c_while_a_bare_break_waits_is_not_lost(launch):
    program = launch("""
        import signal, time
        from cuepool import blocking

        def work(item, ctx):
            while item and not ctx.signal.aborted:
                time.sleep(0.01)
            if item:
                signal.raise_signal(signal.SIGINT)
                time.sleep(60)

        for _ in blocking.Pool(2, grace=0.5).each(work, [1, 0]):
            break
        time.sleep(60)
    """)
    errors = program.communicate(timeout=PATIENCE)[1]
    assert (program.returncode, errors.count("Traceback")) == (-signal.SIGINT, 1)


@pytest.mark.posix
def test_ctrl_c_does_not_wait_for_a_loop_that_is_held_up(launch):
    program = launch("""
        import signal, time
        from cuepool import blocking

        async def hold_the_loop():
            signal.raise_signal(signal.SIGINT)
            time.sleep(60)

        blocking.Pool(1, grace=0).run(hold_the_loop)
    """)
    program.communicate(timeout=PATIENCE)
    assert program.returncode == -signal.SIGINT
