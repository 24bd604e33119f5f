import asyncio
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
from loky import cpu_count

from cuepool import Hooks, Pool, PoolCancelledError, PoolError, PoolTimeoutError, Rate, blocking

from .work import PATIENCE, Refused, eventually, hang, is_running, until

pytestmark = pytest.mark.real_time


@pytest.fixture(scope="module")
def shared():
    with blocking.Pool(1, executor="process") as pool:
        yield pool


async def test_there_is_one_process_for_each_core_at_most_and_none_after_the_block():
    async with Pool(50, executor="process") as pool:
        pids = set(await pool.map(lambda _: os.getpid(), range(200)))
    assert os.getpid() not in pids
    assert len(pids) <= cpu_count()
    await until(lambda: not any(map(is_running, pids)))


def test_a_pool_that_is_never_closed_leaves_no_process():
    pid = asyncio.run(Pool(1, executor="process").run(os.getpid))
    eventually(lambda: not is_running(pid))


async def test_a_hung_call_is_dead_by_the_time_its_timeout_is_reported():
    async with Pool(1, executor="process", grace=PATIENCE) as pool:
        pid = await pool.run(os.getpid)
        with pytest.raises(PoolTimeoutError):
            await pool.run(lambda: 10**10**10, timeout=0.05)
        assert not is_running(pid)
        assert await pool.run(os.getpid) != pid


@pytest.mark.posix
async def test_a_cancel_kills_the_worker_and_what_it_started(journal):
    def work():
        journal.write(subprocess.Popen(["sleep", "60"], start_new_session=True).pid)
        hang(journal)

    async with Pool(1, executor="process", grace=PATIENCE) as pool:
        handle = pool.add(work)
        await until(lambda: len(journal.read()) == 2)
        handle.cancel("enough")
        with pytest.raises(PoolCancelledError, match="enough"):
            await handle
    await until(lambda: not any(is_running(int(pid)) for pid in journal.read()))


@pytest.mark.posix
async def test_a_killed_worker_fails_only_its_task_which_can_be_retried(journal):
    def victim(ctx):
        return hang(journal) if ctx.attempt == 1 else "second try"

    def bystander():
        return eventually(lambda: "killed" in journal.read())

    errors = []
    hooks = Hooks(on_retry=lambda event: errors.append(event.error))
    async with Pool(2, executor="process", hooks=hooks) as pool:
        handles = pool.add(victim, retry=1), pool.add(bystander)
        [pid] = await until(journal.read)
        os.kill(int(pid), signal.SIGKILL)
        await until(lambda: errors)
        journal.write("killed")
        assert await asyncio.gather(*handles) == ["second try", True]
    assert [str(error) for error in errors] == ["the worker process died of signal 9 (Killed)"]


@pytest.mark.posix
def test_a_crash_is_noticed_and_takes_the_workers_children_along(shared, journal):
    def work():
        journal.write(subprocess.Popen(["sleep", "60"], close_fds=False).pid)
        os._exit(3)

    with pytest.raises(PoolError, match="exit code 3"):
        shared.add(work).result(timeout=PATIENCE)
    eventually(lambda: not is_running(int(journal.read()[0])))


def test_a_worker_that_died_while_idle_fails_no_task(shared):
    import psutil

    worker = psutil.Process(shared.run(os.getpid))
    worker.kill()
    eventually(lambda: not is_running(worker.pid))
    assert shared.run(os.getpid) != worker.pid


def test_a_process_that_cannot_be_started_fails_its_task(monkeypatch):
    with blocking.Pool(1, executor="process") as pool:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "executable", "/nowhere/python")
            with pytest.raises(PoolError, match="died"):
                pool.run(int)
        assert pool.run(int) == 0


async def test_waiting_for_a_worker_or_an_import_uses_no_timeout(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text(
        "import multiprocessing, time\n"
        "time.sleep(0.8 if multiprocessing.current_process().name != 'MainProcess' else 0)\n"
        "def double(n): return 2 * n\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    from slow_to_import import double

    async with Pool(3, executor="process", timeout=0.6) as pool:
        assert await pool.map(double, range(3)) == [0, 2, 4]


async def test_a_task_cancelled_while_it_waits_for_a_worker_never_starts(journal, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    started = []
    hooks = Hooks(on_start=lambda event: started.append(event.id))
    async with Pool(3, executor="process", hooks=hooks) as pool:
        first, second, _ = (pool.add(hang, journal, id="a"), pool.add(int), pool.add(int, id="c"))
        await until(journal.read)
        second.cancel()
        first.cancel()
    assert started == ["a", "c"]


def test_a_call_sees_the_programs_folder_variables_and_path(shared, tmp_path, monkeypatch):
    def look_and_meddle():
        seen = os.getcwd(), os.environ.get("CUEPOOL_TEST")
        os.chdir("/")
        os.environ["CUEPOOL_TEST"] = "the last call's"
        return seen

    assert shared.run(look_and_meddle) == (os.getcwd(), None)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUEPOOL_TEST", "set")
    assert [shared.run(look_and_meddle) for _ in range(2)] == [(str(tmp_path), "set")] * 2
    monkeypatch.delenv("CUEPOOL_TEST")
    assert shared.run(look_and_meddle) == (str(tmp_path), None)
    (tmp_path / "added_late.py").write_text("def answer(): return 42")
    monkeypatch.syspath_prepend(tmp_path)
    assert shared.run(__import__("added_late").answer) == 42


def test_a_deleted_folder_is_not_taken_for_the_one_before(shared, tmp_path, monkeypatch):
    shared.run(int)
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    with pytest.raises(PoolError, match="has been deleted"):
        shared.run(os.listdir)


@pytest.mark.posix
@pytest.mark.parametrize("ending", ["handle.cancel(); pool.drain()", "os.kill(os.getpid(), 9)"])
def test_a_workers_children_die_with_it_without_psutil_or_pgrep(launch, ending):
    program = launch(f"""
        import os, shutil, subprocess, sys, time
        sys.modules["psutil"] = None
        sleep, os.environ["PATH"] = shutil.which("sleep"), ""
        from cuepool import blocking

        def work():
            print(subprocess.Popen([sleep, "60"]).pid, flush=True)
            open("started", "w").close()
            time.sleep(60)

        pool = blocking.Pool(1, executor="process")
        handle = pool.add(work)
        while not os.path.exists("started"):
            time.sleep(0.01)
        {ending}
        time.sleep(60)
    """)
    child = int(program.stdout.readline())
    eventually(lambda: not is_running(child))


def test_closures_and_large_values_travel(shared):
    suffix = b"!"
    assert shared.run(lambda data: data + suffix, b"x" * 5_000_000) == b"x" * 5_000_000 + b"!"


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ((id, threading.Lock()), "id, or something .* cannot be pickled"),
        ((threading.Lock,), "result or ctx cannot be pickled"),
        ((id, Unloadable()), "cannot be unpickled in the worker"),
        ((Unloadable,), "result cannot be unpickled"),
    ],
)
def test_what_cannot_be_pickled_fails_clearly_and_spares_the_worker(shared, call, message):
    pid = shared.run(os.getpid)
    with pytest.raises(PoolError, match=message) as caught:
        shared.run(*call)
    assert caught.value.__cause__ is not None
    assert shared.run(os.getpid) == pid


def test_a_call_that_cannot_be_sent_reaches_the_hooks_and_spends_no_rate():
    errors = []
    hooks = Hooks(on_error=errors.append)
    with blocking.Pool(1, executor="process", hooks=hooks, rate=Rate(1, per=3600)) as pool:
        with pytest.raises(PoolError) as caught:
            pool.run(id, threading.Lock())
        assert pool.add(int).result(timeout=PATIENCE) == 0
    assert [event.error for event in errors] == [caught.value]


def test_an_error_arrives_without_the_parts_that_cannot_travel(shared):
    def fail():
        error = Refused(500, "broken")
        error.connection = threading.Lock()
        raise error

    with pytest.raises(Refused) as caught:
        shared.run(fail)
    assert (caught.value.status, hasattr(caught.value, "connection")) == (500, False)
    with pytest.raises(FileNotFoundError) as caught:
        shared.run(open, "/nowhere")
    assert caught.value.filename == "/nowhere"


def test_a_script_needs_no_main_guard_and_its_classes_come_back(launch):
    program = launch("""
        from cuepool import blocking

        class Mine(Exception):
            pass

        def fail():
            print("from the worker")
            raise Mine

        print("top")
        try:
            blocking.Pool(1, executor="process").run(fail)
        except Mine:
            print("caught")
    """)
    assert program.communicate(timeout=PATIENCE) == ("top\nfrom the worker\ncaught\n", "")


@pytest.mark.posix
@pytest.mark.parametrize("ending", ["exit", "kill -9", "Ctrl-C"])
def test_no_child_outlives_the_program(launch, ending):
    import psutil

    program = launch("""
        import contextlib, os, pathlib, threading, time
        from cuepool import blocking

        def hold_the_gil():
            pathlib.Path("started").touch()
            10**10**10

        idle = blocking.Pool(1, executor="process")
        idle.run(int)

        def call():  # from a daemon thread, so that a normal exit does not wait for it
            with contextlib.suppress(Exception):
                blocking.Pool(1, executor="process", retry=5).run(hold_the_gil)

        threading.Thread(target=call, daemon=True).start()
        while not os.path.exists("started"):
            time.sleep(0.01)
        print("ready")
        while not os.path.exists("leave"):
            time.sleep(0.01)
    """)
    assert program.stdout.readline() == "ready\n"
    parent = psutil.Process(program.pid)
    children = parent.children(recursive=True)
    assert len(children) >= 2
    if ending == "exit":
        open(os.path.join(parent.cwd(), "leave"), "w").close()
    elif ending == "kill -9":
        program.kill()
    else:
        os.killpg(program.pid, signal.SIGINT)
    try:
        _, errors = program.communicate(timeout=PATIENCE)
        eventually(lambda: not any(is_running(child.pid) for child in children))
    finally:
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
    assert errors.count("Traceback") == (ending == "Ctrl-C")


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "loky", None)
    with pytest.raises(ImportError, match=r'pip install ".*\[process\]"'):
        Pool(1, executor="process")
