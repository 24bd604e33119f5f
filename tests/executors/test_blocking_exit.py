"""Blocking pools in real processes that end or fork, on each executor."""

import os
import signal
import textwrap

import pytest

from .work import PATIENCE

pytestmark = pytest.mark.posix

EXECUTORS = {
    "loop": "None",
    "thread": '"thread"',
    "process": '"process"',
    "ThreadPoolExecutor": "futures.ThreadPoolExecutor(2)",
    "ProcessPoolExecutor": 'futures.ProcessPoolExecutor(2, multiprocessing.get_context("fork"))',
    "dask": "dask_client()",
}

PRELUDE = """
import multiprocessing, os, signal, sys, threading, time, warnings
from concurrent import futures
from cuepool import blocking

warnings.simplefilter("ignore")  # of forks among threads, and of a loop that is held up

def dask_client():
    import distributed, logging

    # A worker logs an error if its cluster closes in the middle of a heartbeat.
    logging.getLogger("distributed.worker").disabled = True
    # Left to itself, even an inproc cluster serves HTTP on every interface and on a fixed port.
    return distributed.Client(
        processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )

def save(item):
    time.sleep(0.01)
    os.write(1, f"{item}\\n".encode())
"""


@pytest.fixture
def start(launch):
    return lambda code: launch(PRELUDE + textwrap.dedent(code))


def ending(program):
    output, errors = program.communicate(timeout=PATIENCE)
    return sorted(output.split()), errors, program.returncode


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_normal_end_finishes_added_tasks(start, executor):
    program = start(f"""
        pool = blocking.Pool(2, executor={EXECUTORS[executor]})
        for item in "abcdef":
            pool.add(save, item)
        del pool
    """)
    assert ending(program) == (list("abcdef"), "", 0)


@pytest.mark.parametrize(
    ("method", "executor"),
    [*(("fork", it) for it in EXECUTORS), ("spawn", "thread"), ("forkserver", "thread")],
)
def test_so_does_the_end_of_a_multiprocessing_child(start, method, executor):
    program = start(f"""
        def child():
            pool = blocking.Pool(2, executor={EXECUTORS[executor]})
            for item in "abcdef":
                pool.add(save, item)

        if __name__ == "__main__":
            blocking.Pool(1).run(int)
            process = multiprocessing.get_context("{method}").Process(target=child)
            process.start(), process.join()
            sys.exit(process.exitcode)
    """)
    assert ending(program) == (list("abcdef"), "", 0)


def test_retries_follow_ups_and_a_paused_pool_finish_even_after_an_error(start):
    program = start("""
        def flaky(ctx):
            time.sleep(0.02)
            if ctx.attempt == 1:
                raise OSError
            other.add(save, "follow-up")

        pool, other = blocking.Pool(1, retry=1), blocking.Pool(1)
        pool.pause()
        pool.add(flaky)
        sys.exit(3)
    """)
    assert ending(program) == (["follow-up"], "", 3)


def test_an_added_task_that_fails_after_the_last_line_is_reported(start):
    program = start("""
        handle = blocking.Pool(1).add(lambda: time.sleep(0.05) or 1 / 0)
    """)
    assert "ZeroDivisionError" in ending(program)[1]


def test_a_thread_that_outlives_the_main_one_is_served_to_its_end(start):
    program = start("""
        def late():
            threading.main_thread().join()
            pool.map(save, "ab")
            [pool.add(save, item) for item in "cde"]

        pool = blocking.Pool(1)
        pool.run(int)
        threading.Thread(target=late).start()
    """)
    assert ending(program) == (list("abcde"), "", 0)


def test_open_streams_and_daemon_threads_do_not_keep_a_program_alive(start):
    program = start("""
        import itertools

        def produce():
            while True:
                pool.add(time.sleep, 0.02)
                time.sleep(0.005)

        pool = blocking.Pool(1)
        results = iter(blocking.stream(itertools.count()).map_async(abs))
        next(results), pool.add(save, "a")
        threading.Thread(target=produce, daemon=True).start()
    """)
    output, errors, status = ending(program)
    assert (output, status) == (["a"], 0)
    assert "Traceback" not in errors


def test_a_thread_that_is_writing_when_its_map_fails_finishes(start):
    program = start("""
        def write(item):
            if item:
                began.wait()
                raise OSError
            try:
                began.set()
                time.sleep(0.3)
            finally:
                print("finally")

        began = threading.Event()
        try:
            blocking.Pool(2, grace=0.01).map(write, [0, 1])
        except OSError:
            pass
    """)
    assert ending(program)[::2] == (["finally"], 0)


@pytest.mark.parametrize(
    ("executor", "last_line"),
    [
        ("thread", "time.sleep(60)"),
        ("thread", "pool.drain()"),
        ("thread", "pass"),
        ("thread", "threading.Thread(target=time.sleep, args=(0.01,)).start()"),
        ("process", "time.sleep(60)"),
        ("process", "pass"),
    ],
)
def test_ctrl_c_ends_the_program_and_logs_the_count(start, executor, last_line):
    program = start(f"""
        def stick():
            time.sleep(0.1)
            print("started", flush=True)
            time.sleep(60)

        pool = blocking.Pool(1, grace=0.05, executor="{executor}")
        pool.add(stick), pool.add(save, "a"), pool.add(save, "b")
        {last_line}
    """)
    assert program.stdout.readline() == "started\n"
    os.kill(program.pid, signal.SIGINT)
    output, errors, _ = ending(program)
    assert output == []
    assert errors.count("2 waiting tasks are cancelled, and 1 running") == 1


@pytest.mark.parametrize("executor", ["loop", "thread", "process"])
def test_a_fork_of_a_busy_pool_is_empty_and_works(start, executor, tmp_path):
    program = start(f"""
        import asyncio

        async def until_forked():
            while not os.path.exists("{tmp_path}/forked"):
                await asyncio.sleep(0.01)

        pool = blocking.Pool(2, executor={EXECUTORS[executor]})
        pool.run(int)
        handles = [pool.add(until_forked, key="k"), pool.add(save, "parent", key="k")]
        results = pool.each(abs, range(9))
        next(results)
        if os.fork():
            os.mkdir("{tmp_path}/forked")
            assert os.wait()[1] == 0 and len(list(results)) == 8
        else:
            stats = pool.stats()
            assert (stats.running, stats.queued, handles[1].status) == (0, 0, "cancelled")
            try:
                next(results)
            except Exception as error:
                assert "forked" in str(error)
                pool.add(save, "child", key="k")
    """)
    assert ending(program) == (["child", "parent"], "", 0)


def test_a_fork_at_any_moment_gives_a_working_pool(start):
    program = start("""
        def churn():
            while not done:
                pool.map(abs, range(500), key=lambda item: item % 3)

        pool, done = blocking.Pool(4), False
        thread = threading.Thread(target=churn)
        thread.start()
        for _ in range(20):
            time.sleep(0.003)
            if not os.fork():
                signal.alarm(10)
                pool.drain()
                os._exit(pool.map(abs, [-1, -2], key=abs) != [1, 2])
            print(os.wait()[1])
        done = True
    """)
    assert ending(program) == (["0"] * 20, "", 0)


def test_the_tasks_of_a_paused_key_finish_too(start):
    program = start("""
        pool = blocking.Pool(2)
        pool.pause(key="k")
        pool.add(save, "a", key="k")
    """)
    assert ending(program) == (["a"], "", 0)


@pytest.mark.parametrize("is_imported_first", [False, True])
def test_gevents_threads_are_refused_by_name(launch, is_imported_first):
    program = launch(f"""
        import warnings
        warnings.simplefilter("ignore")
        if {is_imported_first}:
            import cuepool.blocking
        from gevent import monkey
        monkey.patch_all()
        from cuepool import PoolError, blocking

        for call in (lambda: blocking.Pool(1).run(int), blocking.stream([0]).to_list):
            try:
                call()
            except PoolError as error:
                print("gevent" in str(error))
    """)
    assert ending(program) == (["True", "True"], "", 0)
