"""Forks and exits of real programs that use an async pool."""

import os
import signal

import pytest

from .work import PATIENCE, eventually, is_running

pytestmark = pytest.mark.posix

# Each gives the source of an executor. A caller's own must be made anew in each process.
EXECUTORS = {
    "thread": "'thread'",
    "process": "'process'",
    "thread_pool": "ThreadPoolExecutor(2)",
    "process_pool": "ProcessPoolExecutor(1, multiprocessing.get_context('fork'))",
    "client": "__import__('distributed').Client(ADDRESS, set_as_default=False)",
}

PRELUDE = """
        import asyncio, multiprocessing, os, pathlib, sys, time, warnings
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
        from cuepool import Pool

        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)

        def save(path, seconds):
            pathlib.Path(f"{path}.started").touch()
            time.sleep(seconds)
            pathlib.Path(path).touch()

        async def start_saving(pool, seconds=0.3):
            pool.add(save, os.path.abspath("saved"), seconds)
            while not os.path.exists("saved.started"):
                await asyncio.sleep(0.005)
"""


@pytest.fixture
def executor(request):
    source = EXECUTORS[request.param]
    if request.param == "client":
        source = source.replace(
            "ADDRESS", repr(request.getfixturevalue("client").scheduler.address)
        )
    return source


def on(*names):
    return pytest.mark.parametrize("executor", names, indirect=True)


@pytest.fixture
def output_of(launch):
    def output_of(code):
        program = launch(PRELUDE + code)
        output, errors = program.communicate(timeout=PATIENCE)
        assert (program.returncode, "Traceback" in errors) == (0, False), errors
        return output.split()

    return output_of


@on("thread", "process")
@pytest.mark.parametrize("run", ["asyncio.run", "asyncio.new_event_loop().run_until_complete"])
def test_a_pool_that_was_used_works_on_both_sides_of_a_fork(output_of, executor, run):
    assert output_of(f"""
        pool, run = Pool(2, executor={executor}), {run}

        async def work():
            return sum(await pool.map(abs, [-1, -2]))

        run(work())
        if os.fork() == 0:
            print("child", run(work()))
            sys.exit()
        print("status", os.wait()[1])
        print("parent", run(work()))
    """) == ["child", "3", "status", "0", "parent", "3"]


@on("thread", "process")
def test_the_child_of_a_busy_pool_has_an_empty_one_and_the_parent_loses_nothing(
    output_of, executor
):
    assert output_of(f"""
        pool = Pool(1, executor={executor})

        async def work():
            print("child", pool.stats().running, await pool.run(abs, -1))

        async def main():
            async with pool:
                await start_saving(pool)
                child = multiprocessing.get_context("fork").Process(
                    target=lambda: asyncio.run(work())
                )
                child.start()
                child.join()
            print("parent", child.exitcode, pool.stats().succeeded)

        asyncio.run(main())
    """) == ["child", "0", "1", "parent", "0", "1"]


def test_a_forked_child_does_not_keep_its_parents_workers_alive(launch):
    program = launch(f"""{PRELUDE}
        async def main():
            pool = Pool(1, executor="process")
            worker = await pool.run(os.getpid)
            pool.add(time.sleep, 60)
            if (child := os.fork()) == 0:
                time.sleep(60)
            print(worker, child)
            await asyncio.sleep(60)

        asyncio.run(main())
    """)
    worker, child = map(int, program.stdout.readline().split())
    try:
        program.kill()
        eventually(lambda: not is_running(worker))
    finally:
        os.kill(child, signal.SIGKILL)


@on(*EXECUTORS)
def test_a_running_call_is_seen_through_or_killed_when_asyncio_run_ends(output_of, executor):
    is_killed = executor == "'process'"
    assert output_of(f"""
        asyncio.run(start_saving(Pool(1, executor={executor}), {PATIENCE if is_killed else 0.3}))
        print(os.path.exists("saved"))
    """) == [str(not is_killed)]


@on("thread", "thread_pool")
@pytest.mark.parametrize(
    "where", ["main()", "multiprocessing.get_context('fork').Process(target=main).start()"]
)
def test_a_thread_finishes_its_call_though_its_loop_was_left(output_of, executor, where, tmp_path):
    output_of(f"""
        def main():
            global pool
            pool = Pool(1, executor={executor})
            asyncio.new_event_loop().run_until_complete(start_saving(pool))

        {where}
    """)
    assert (tmp_path / "saved").exists()


def test_ctrl_c_does_not_wait_for_a_thread_whose_loop_was_left(launch):
    program = launch(f"""{PRELUDE}
        async def main():
            Pool(1, executor="thread").add(lambda: print("in") or time.sleep(600))
            await asyncio.sleep(600)

        asyncio.new_event_loop().run_until_complete(main())
    """)
    assert program.stdout.readline() == "in\n"
    program.send_signal(signal.SIGINT)
    assert program.wait(PATIENCE) == -signal.SIGINT


@on("thread", "process", "thread_pool", "client")
def test_a_daemonic_child_of_multiprocessing_uses_a_pool_and_exits(output_of, executor):
    assert output_of(f"""
        async def work():
            print(await Pool(1, executor={executor}).run(abs, -1))

        child = multiprocessing.get_context("fork").Process(
            target=lambda: asyncio.run(work()), daemon=True
        )
        child.start()
        child.join()
        print(child.exitcode)
    """) == ["1", "0"]


def test_a_child_of_multiprocessing_exits_without_its_busy_worker(output_of):
    worker, status = output_of("""
        async def work(pool):
            print(await pool.run(os.getpid))
            pool.add(time.sleep, 600)
            await asyncio.sleep(0.05)

        def main():
            global pool
            pool = Pool(1, executor="process")
            asyncio.new_event_loop().run_until_complete(work(pool))

        child = multiprocessing.get_context("fork").Process(target=main)
        child.start()
        child.join()
        print(child.exitcode)
    """)
    assert status == "0"
    eventually(lambda: not is_running(int(worker)))


@on("thread", "process")
def test_workers_start_after_the_main_thread_has_ended(output_of, executor):
    assert output_of(f"""
        import threading

        pool = Pool(1, executor={executor})

        async def work():
            print(await pool.run(abs, -1))

        def later():
            threading.main_thread().join()
            asyncio.run(work())

        threading.Thread(target=later).start()
    """) == ["1"]
