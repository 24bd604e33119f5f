import asyncio
import io
import os
import re
import signal
import subprocess
import sys
import threading

import pytest

from cuepool import (
    AbortSignal,
    Pool,
    PoolCancelledError,
    PoolValidationError,
    Retry,
    blocking,
    stream,
)
from tests.loops import now, turns


class Log(io.StringIO):
    def lines(self):
        return self.getvalue().splitlines()


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def frames(self):
        return [frame.strip() for frame in self.getvalue().split("\r") if frame.strip()]


@pytest.fixture
def stderr(monkeypatch):
    """Call it inside the test, since pytest replaces sys.stderr after the fixtures."""

    def use(kind):
        monkeypatch.setattr(sys, "stderr", file := kind())
        return file

    return use


async def work(item):
    await asyncio.sleep(1)
    if item < 0:
        raise OSError
    return item


async def each(items, **options):
    return [it.value async for it in Pool(2).each(work, items, **options)]


FRONTS = {
    "map": lambda items, **options: Pool(2).map(work, items, **options),
    "map_settled": lambda items, **options: Pool(2).map_settled(work, items, **options),
    "each": each,
    "to_list": lambda items, **it: stream(items).map_async(work, concurrency=2).to_list(**it),
    "drain": lambda items, **it: stream(items).map_async(work, concurrency=2).drain(**it),
}
every_front = pytest.mark.parametrize("run", FRONTS.values(), ids=FRONTS)


@every_front
async def test_a_short_run_logs_one_line(run, stderr):
    log = stderr(Log)
    await run(range(10), progress="jobs")
    assert log.getvalue() == "jobs: 10/10 in 00:05, 2/s, 0 failed\n"
    assert now() == 5


@every_front
async def test_an_input_of_unknown_size_has_no_total(run, stderr):
    log = stderr(Log)
    await run(iter(range(10)), progress=True)
    assert log.lines() == ["10 done in 00:05, 2/s, 0 failed"]


@every_front
async def test_an_empty_input(run, stderr):
    terminal = stderr(Terminal)
    await run([], progress=True)
    assert terminal.frames()[-1] == "0/0 in 00:00, 0 failed"


@every_front
async def test_nothing_is_shown_unless_asked_for(run, stderr):
    terminal = stderr(Terminal)
    await run(range(4))
    assert terminal.getvalue() == ""


@every_front
async def test_a_terminal_gets_one_line_that_is_redrawn_and_no_thread(run, stderr):
    terminal, threads = stderr(Terminal), threading.enumerate()
    await run(range(10), progress="jobs")
    middle = "| 4/10, 1.6/s, 00:03 left, 0 failed, 2 running, 0 retrying"
    assert any(frame.endswith(middle) for frame in terminal.frames())
    assert terminal.frames()[-1].startswith("jobs |")
    assert terminal.frames()[-1].endswith("#| 10/10 in 00:05, 2/s, 0 failed")
    assert terminal.getvalue().count("\n") == 1 and terminal.getvalue().endswith("\n")
    assert set(threading.enumerate()) <= set(threads)


async def test_a_notebook_gets_a_live_bar_although_it_is_no_terminal(stderr):
    notebook = stderr(type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"}))
    await Pool(1).map(work, range(2), progress=True)
    assert "\r" in notebook.getvalue() and "| 1/2" in notebook.getvalue()


async def test_a_long_run_logs_twice_a_minute_with_every_count(stderr):
    async def slow(item):
        await asyncio.sleep(7)
        if item < 2:
            raise (OSError, ValueError)[item]

    log = stderr(Log)
    pool = Pool(2, retry=Retry(retries=1, min_delay=25, retry_if=OSError))
    await pool.map_settled(slow, range(19), progress=True)
    assert log.lines() == [
        "7/19, 4.3 s each, 00:51 left, 1 failed, 2 running, 1 retrying",
        "15/19, 4.0 s each, 00:16 left, 2 failed, 2 running, 0 retrying",
        "19/19 in 01:10, 3.7 s each, 2 failed",
    ]


async def test_tasks_cancelled_by_a_failure_are_not_done(stderr):
    log = stderr(Log)
    with pytest.raises(OSError):
        await Pool(5).map(
            lambda it: work(it) if it < 0 else asyncio.sleep(9), [-1, *range(9)], progress=True
        )
    assert log.lines() == ["1/10 in 00:01, 1/s, 1 failed, stopped"]


@every_front
async def test_tasks_cancelled_with_their_caller_are_not_done(run, stderr):
    log = stderr(Log)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(run(range(10), progress=True), 2.5)
    assert log.lines() == ["4/10 in 00:02, 1.6/s, 0 failed, stopped"]


@pytest.mark.parametrize("key", [None, lambda item: item // 5])
async def test_tasks_cancelled_by_a_signal_are_not_done(key, stderr):
    log, stop = stderr(Log), AbortSignal()
    asyncio.get_running_loop().call_later(2.5, stop.abort)
    await Pool(2).map_settled(work, range(10), key=key, signal=stop, progress=True)
    assert log.lines() == ["4/10 in 00:02, 1.6/s, 0 failed, stopped"]


async def test_tasks_cleared_from_the_queue_are_not_done(stderr):
    log, pool = stderr(Log), Pool(2)
    asyncio.get_running_loop().call_later(1.5, pool.clear_queue)
    with pytest.raises(PoolCancelledError):
        await pool.map(work, range(10), buffer=10, progress=True)
    assert log.lines() == ["4/10 in 00:02, 2/s, 0 failed, stopped"]


async def test_a_bare_break_closes_the_bar(stderr):
    terminal = stderr(Terminal)
    async for _ in Pool(1).each(work, range(10), progress=True):
        break
    await turns()
    assert terminal.frames()[-1].endswith("| 1/10 in 00:01, 1/s, 0 failed, stopped")
    assert terminal.getvalue().endswith("\n")


@pytest.mark.parametrize(("pushes", "shown"), [(0, "4/4"), (1, "4/4"), (3, "8/8")])
async def test_a_stream_ends_at_its_total_whatever_errors_does(pushes, shown, stderr):
    log = stderr(Log)
    records = stream([1, -1, 0, 2]).map_async(work).map(lambda it: 1 / it)
    await records.errors(lambda it: [it.push(0) for _ in range(pushes)]).drain(progress=True)
    assert log.lines() == [f"{shown} in 00:04, {int(shown[0]) // 4}/s, 2 failed"]


async def test_a_stream_that_changes_the_count_shows_what_comes_out(stderr):
    log = stderr(Log)
    records = stream([1, -1, 2, 3, 4]).map_async(work).errors(lambda failure: None)
    await records.batch(2).drain(progress=True)
    assert log.lines() == ["2 done in 00:05, 2.5 s each, 1 failed"]


async def test_an_input_that_refuses_len_has_no_total(stderr):
    class Loader:
        def __iter__(self):
            return iter([1])

        def __len__(self):
            raise TypeError

    log = stderr(Log)
    await Pool(1).map(work, Loader(), progress=True)
    assert log.lines() == ["1 done in 00:01, 1/s, 0 failed"]


@pytest.mark.parametrize("kind", [Log, Terminal])
async def test_the_label_stays_plain_text(kind, stderr):
    file = stderr(kind)
    await Pool(1).map(work, [1], progress="{n}\n\x1b[2J")
    assert r"{n}\n\x1b[2J" in file.getvalue() and "\x1b" not in file.getvalue()


@pytest.mark.parametrize("kind", [Log, Terminal])
async def test_a_broken_stderr_does_not_cost_the_results(kind, stderr):
    class Broken(kind):
        def write(self, text):
            if now() > 1:
                raise BrokenPipeError
            return super().write(text)

    stderr(Broken)
    assert await Pool(1).map(work, range(40), progress=True) == list(range(40))
    # Another thread's bar is not locked out.
    other = threading.Thread(
        target=lambda: asyncio.run(Pool(1).map(str, [], progress=True)), daemon=True
    )
    stderr(Terminal)
    other.start()
    other.join(20)
    assert not other.is_alive()


@pytest.mark.parametrize("name", ["map", "map_settled", "to_list", "drain"])
def test_a_missing_tqdm_or_a_bad_value_is_refused_at_the_call(name, monkeypatch):
    with pytest.raises(PoolValidationError, match="True, False or a label"):
        FRONTS[name]([1], progress=1)
    monkeypatch.setitem(sys.modules, "tqdm", None)
    with pytest.raises(ImportError, match=r'pip install "cuepool\[progress\]"'):
        FRONTS[name]([1], progress=True)


BLOCKING_FRONTS = {
    "map": lambda pool, items: pool.map(abs, items, progress=True),
    "map_settled": lambda pool, items: pool.map_settled(abs, items, progress=True),
    "each": lambda pool, items: list(pool.each(abs, items, progress=True)),
    "stream": lambda _, items: blocking.stream(items).map_async(abs).to_list(progress=True),
}


@pytest.mark.parametrize("run", BLOCKING_FRONTS.values(), ids=BLOCKING_FRONTS)
@pytest.mark.parametrize(("kind", "shown"), [(set, "20/20"), (list, "20/20"), (iter, "20 done")])
def test_the_blocking_front_has_shown_its_last_line_when_it_returns(run, kind, shown, stderr):
    log = stderr(Log)
    with blocking.Pool(2) as pool:
        assert len(run(pool, kind(range(20)))) == 20
        assert log.lines()[-1].startswith(f"{shown} in ")


ENDLESS = {
    "async": "asyncio.run(cuepool.Pool(2).map(asyncio.sleep, [0] * 3 + [99] * 7, progress='jobs'))",
    "blocking": "cuepool.blocking.Pool(2).map(asyncio.sleep, [0] * 3 + [99] * 7, progress='jobs')",
}


@pytest.mark.posix
@pytest.mark.parametrize("code", ENDLESS.values(), ids=ENDLESS)
def test_ctrl_c_in_a_real_terminal_leaves_a_finished_line(code):
    import termios  # Windows has none

    screen, child_side = os.openpty()
    termios.tcsetwinsize(child_side, (24, 80))
    command = [sys.executable, "-c", f"import asyncio, cuepool; {code}"]
    with subprocess.Popen(command, stderr=child_side) as child, open(screen, "rb", 0) as output:
        os.close(child_side)
        try:
            shown = b""
            while b"3/10" not in shown:
                shown += output.read(4096)
            child.send_signal(signal.SIGINT)
            while b"KeyboardInterrupt" not in shown:
                shown += output.read(4096)
        finally:
            child.kill()
    frames = shown.decode().split("\r\n")[0].split("\r")
    assert re.fullmatch(r"jobs \|.+\| 3/10 in .+, 0 failed, stopped *", frames[-1])
    assert max(map(len, frames)) + len("^C") == 80
