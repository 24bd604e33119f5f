"""What a worker keeps between calls: its functions, their globals, and `per_worker` values."""

import asyncio
import functools
import os
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import pytest

from cuepool import Pool, PoolValidationError, blocking, per_worker, stream

from .work import PATIENCE, eventually

pytestmark = pytest.mark.real_time


@pytest.fixture(scope="module")
def shared():
    with blocking.Pool(1, executor="process") as pool:
        yield pool


class Counted:
    """Notes each time that it is pickled and unpickled."""

    def __init__(self, journal):
        self.journal = journal

    def __getstate__(self):
        self.journal.write("pickled")
        return vars(self)

    def __setstate__(self, state):
        vars(self).update(state)
        self.journal.write("loaded")


class Connection:
    def __init__(self, journal):
        self.journal, self.owner = journal, worker_id()
        journal.write(f"made {self.owner}")

    def close(self):
        time.sleep(0.02)
        self.journal.write(f"closed {self.owner}")


def worker_id():
    return f"{os.getpid()}-{threading.get_ident()}"


def connections(journal):
    return per_worker(functools.partial(Connection, journal), close=Connection.close)


def is_own(connection, _):
    time.sleep(0.002)
    return connection().owner == worker_id()


def owners(journal, event):
    return sorted(line.split()[1] for line in journal.read() if line.startswith(event))


def test_a_scripts_lazy_globals_and_caches_last_until_the_script_changes_them(launch):
    program = launch("""
        import dataclasses, functools
        from cuepool import blocking

        model, scale = None, 1

        @dataclasses.dataclass
        class Answer:
            value: int

        @functools.cache
        def fib(n):
            print("fib", n)
            return n if n < 2 else fib(n - 1) + fib(n - 2)

        def predict(given):
            global model
            if model is None:
                model = print("load") or fib(2)
            return Answer(given.value * model * scale * fib(2))

        with blocking.Pool(1, executor="process") as pool:
            print([it.value for it in pool.map(predict, map(Answer, range(3)))])
            print([pool.run(predict, Answer(n)).value for n in range(3)])
            scale = 10
            print(pool.run(predict, Answer(1)) == Answer(10), pool.run(fib, 0))
    """)
    loading = "load\nfib 2\nfib 1\nfib 0\n"
    expected = f"{loading}[0, 1, 2]\n[0, 1, 2]\n{loading}fib 0\nTrue 0\n"
    assert program.communicate(timeout=PATIENCE) == (expected, "")


def test_a_collection_or_a_stream_captures_its_function_once(shared, journal):
    fn = functools.partial(lambda _, n: n, Counted(journal))
    assert shared.map(fn, range(5)) == list(range(5))
    assert blocking.stream(range(5)).map_async(fn, pool=shared).to_list() == list(range(5))
    assert [shared.run(fn, n) for n in range(2)] == [0, 1]
    assert journal.read() == ["pickled", "loaded", "pickled", "pickled", "pickled"]


def test_a_wrapped_function_is_the_same_whatever_its_keywords(shared):
    seen = []

    @shared.wrap(executor="process")
    def note(*, word):
        seen.append(word)
        return seen

    assert [note(word=word) for word in "ab"] == [["a"], ["a", "b"]]


def test_old_versions_are_dropped_but_not_that_of_an_open_stream(shared):
    def counter(version):
        calls = []
        return lambda _: calls.append(version) or len(calls)

    old = counter("old")
    assert [shared.run(old, 0) for _ in range(2)] == [1, 2]
    with blocking.stream(range(3)).map_async(counter("open"), pool=shared) as counts:
        for expected, count in enumerate(counts, start=1):
            assert count == expected
            assert [shared.run(counter((count, n)), 0) for n in range(5)] == [1] * 5
    assert shared.run(old, 0) == 1


def chat(user, history):
    history.append(user)
    return list(history)


class Chat:
    def __init__(self):
        self.history = []

    def __call__(self, user):
        return chat(user, self.history)


def closure():
    history = []
    return lambda user: chat(user, history)


NEW_CHATS = {
    "partial": lambda: functools.partial(chat, history=[]),
    "in a tuple": lambda: functools.partial(lambda box, user: chat(user, box[0]), ([],)),
    "closure": closure,
    "default": lambda: lambda user, history=[]: chat(user, history),
    "object": Chat,
    "method": lambda: Chat().__call__,
    "within another": lambda: (lambda inner: lambda user: inner(user))(closure()),
}


@pytest.mark.parametrize("new_chat", NEW_CHATS.values(), ids=NEW_CHATS)
def test_equal_functions_do_not_share_what_they_carry(shared, new_chat):
    assert [shared.run(new_chat(), user) for user in "abc"] == [["a"], ["b"], ["c"]]
    assert [shared.map(new_chat(), user) for user in "ab"] == [[["a"]], [["b"]]]
    kept = new_chat()
    assert [shared.run(kept, user) for user in "ab"] == [["a"], ["a", "b"]]


def test_nor_do_they_on_dask(client):
    with blocking.Pool(1, executor=client) as pool:
        assert [pool.run(closure(), user) for user in "abcde"] == [[user] for user in "abcde"]


def test_new_wrappers_of_one_object_share_it(shared):
    kept = Chat()
    calls = [shared.run(functools.partial(kept.__call__), user) for user in "ab"]
    assert calls == [["a"], ["a", "b"]]


def test_a_global_that_the_script_has_replaced_is_new_in_the_worker(launch):
    program = launch("""
        from cuepool import blocking

        def chat(user):
            history.append(user)
            return "".join(history)

        with blocking.Pool(1, executor="process") as pool:
            for user in "abc":
                history = []
                print(pool.run(chat, user), pool.run(chat, user))
    """)
    assert program.communicate(timeout=PATIENCE) == ("a aa\nb bb\nc cc\n", "")


@pytest.mark.parametrize("executor", ["thread", "process"])
async def test_each_worker_has_its_own_value_and_has_closed_it_after_the_block(executor, journal):
    async with Pool(2, executor=executor) as pool:
        assert all(await pool.map(functools.partial(is_own, connections(journal)), range(20)))
        assert owners(journal, "closed") == []
    made = owners(journal, "made")
    assert owners(journal, "closed") == made == sorted(set(made))


def test_a_blocking_pool_has_closed_them_too_though_one_close_fails(journal, caplog):
    connection, broken = connections(journal), per_worker(int, close=lambda _: 1 / 0)
    with blocking.Pool(1) as pool:
        pool.run(lambda: (connection(), broken()))
    assert owners(journal, "closed") == owners(journal, "made") != []
    assert "per_worker's close failed" in caplog.text


@pytest.mark.parametrize(
    "make", [ThreadPoolExecutor, lambda n: ProcessPoolExecutor(n, get_context("spawn"))]
)
def test_values_end_with_the_workers_of_a_callers_executor(make, journal):
    with make(1) as executor, blocking.Pool(2, executor=executor) as pool:
        assert all(pool.map(functools.partial(is_own, connections(journal)), range(5)))
    assert [line.split()[0] for line in journal.read()] == ["made", "closed"]


@pytest.mark.parametrize("kind", ["thread", "process", "ThreadPoolExecutor", "ProcessPoolExecutor"])
def test_a_value_is_closed_once_its_function_is_dropped(kind, journal, process_pool):
    with ThreadPoolExecutor(1) as threads:
        executor = {"ThreadPoolExecutor": threads, "ProcessPoolExecutor": process_pool}
        with blocking.Pool(1, executor=executor.get(kind, kind)) as pool:
            kept = connections(journal)
            for _ in range(5):
                assert pool.run(is_own, kept, 0) and pool.run(is_own, connections(journal), 0)
            eventually(lambda: pool.run(is_own, kept, 0) and len(owners(journal, "closed")) >= 5)
            assert (len(owners(journal, "made")), len(owners(journal, "closed"))) == (6, 5)


def test_an_idle_thread_closes_it_too(journal, monkeypatch):
    monkeypatch.setattr("cuepool._executors.thread_pool._IDLE_TIMEOUT", 0.01)
    with blocking.Pool(1) as pool:
        pool.run(is_own, connections(journal), 0)
        eventually(lambda: owners(journal, "closed") == owners(journal, "made"))


@pytest.mark.posix
def test_the_main_threads_value_is_closed_at_exit_and_not_shared_with_a_fork(launch):
    program = launch("""
        import os, sys
        from cuepool import per_worker

        own = per_worker(os.getpid, close=lambda pid: print("closed", pid == os.getpid()))
        own()
        if os.fork() == 0:
            print("child", own() == os.getpid())
            sys.exit()
        os.wait()
    """)
    assert program.communicate(timeout=PATIENCE) == ("child True\n" + "closed True\n" * 2, "")


def test_make_is_checked_and_tried_again_after_a_failure():
    for make in (None, asyncio.sleep, lambda url: url):
        with pytest.raises(PoolValidationError, match="make"):
            per_worker(make)
    divisors = [1, 0]
    value = per_worker(lambda: 1 / divisors.pop())
    with pytest.raises(ZeroDivisionError):
        value()
    assert (value(), value()) == (1, 1)


@pytest.mark.parametrize("executor", ["thread", "process"])
async def test_idle_workers_stay_for_a_block_or_a_stream(executor, journal, monkeypatch):
    monkeypatch.setattr("cuepool._executors.thread_pool._IDLE_TIMEOUT", 0.01)
    monkeypatch.setattr("cuepool._executors.processes._TICK", 0.002)
    fn = functools.partial(is_own, connections(journal))

    async def slowly():
        yield 0
        await eventually_async(lambda: len(journal.read()) == 3)
        await asyncio.sleep(0.15)
        yield 1

    eventually_async = functools.partial(asyncio.to_thread, eventually)
    async with Pool(1, executor=executor) as pool:
        await pool.run(fn, 0)
        await asyncio.sleep(0.15)
        await pool.run(fn, 1)
    await stream(slowly()).map_async(fn, executor=executor).drain()
    await eventually_async(lambda: len(journal.read()) >= 4)
    assert [line.split()[0] for line in journal.read()] == ["made", "closed"] * 2


def test_workers_divide_the_cores_unless_the_user_has_chosen(monkeypatch):
    monkeypatch.setattr("cuepool._executors.processes.cpu_count", lambda: 8)
    names = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
    for name in names:
        monkeypatch.delenv(name, raising=False)

    def read():
        return [os.environ.get(name) for name in names]

    with blocking.Pool(4, executor="process") as pool:
        assert pool.run(read) == ["2", "2", "2"]
        monkeypatch.setenv("MKL_NUM_THREADS", "5")
        assert pool.run(read) == ["2", "2", "5"]
        monkeypatch.setenv("OMP_NUM_THREADS", "3")
        assert pool.run(read) == ["3", None, "5"]
