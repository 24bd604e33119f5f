"""Real programs: killed, short of disk, started twice, and on every executor."""

import os
import random
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest

from cuepool import Journal, PoolError, blocking
from tests.executors.work import PATIENCE

from . import support
from .support import resume, stored

JOB = """
import asyncio, os, random, sys
from cuepool import Pool, stream

calls = os.open("calls", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

async def work(item):
    os.write(calls, b"%4d\\n" % item)
    await asyncio.sleep(random.random() ** 4 / 200)
    return [item] * 500

async def main():
    items, options = random.sample(range(1000), 1000), {"journal": "journal.jsonl"}
    if sys.argv[1] == "map":
        results = await Pool(8).map(work, items, **options)
    else:
        results = await stream(items).map_async(work, concurrency=8, buffer=99, **options).to_list()
    assert results == [[item] * 500 for item in items]

asyncio.run(main())
"""


def start(path, code, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, cwd=path.parent, text=True, **pipes)


def complaints(errors):
    """With few results stored, a shuffle may well put none of them among the first hundred."""
    errors = re.sub(".*none for the first items.*\n", "", errors)
    return support.complaints(errors.splitlines())


@pytest.mark.slow
def test_a_job_that_is_killed_again_and_again_repeats_only_the_calls_in_flight(path):
    rng, log = random.Random(1), path.with_name("calls")
    log.touch()
    allowed = Counter(range(1000))
    for _ in range(12):
        before = log.stat().st_size
        enough = min(before + 5 * rng.randint(1, 70), 5 * 1000)
        with start(path, JOB, rng.choice(["map", "stream"])) as job:
            while log.stat().st_size < enough and job.poll() is None:
                time.sleep(0.001)
            job.kill()
            assert complaints(job.stderr.read()) == []
        done = {value[0] for value in stored(path)}
        in_flight = set(map(int, log.read_bytes()[before:].split())) - done
        assert len(in_flight) <= 8
        allowed.update(in_flight)
    with start(path, JOB, "map") as job:
        assert (complaints(job.communicate(timeout=PATIENCE)[1]), job.returncode) == ([], 0)
    assert Counter(map(int, log.read_bytes().split())) == allowed


FULL_DISK = """
import resource
from cuepool import Journal, PoolError, blocking

resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
try:
    blocking.Pool(1).map_settled(str, range(99), journal=Journal("journal.jsonl", name="job"))
except PoolError as error:
    print(error, sum(it.status == "fulfilled" for it in error.results))
"""


@pytest.mark.posix
def test_a_full_disk_stops_the_call_and_loses_nothing_that_was_reported(path, caplog):
    with start(path, FULL_DISK) as job:
        output, errors = job.communicate(timeout=PATIENCE)
    assert "cannot be written (File too large): make room" in output, errors
    done = int(output.split()[-1])
    assert 5 < done < 99
    assert resume(path, range(99), str) == (list(map(str, range(99))), list(range(done, 99)))
    assert not support.complaints(caplog.messages)


FORKS = """
import asyncio, os, sys
from cuepool import Journal, Pool

async def work(item):
    if item:
        if os.fork() == 0:
            print("forked", flush=True)
        os.read(0, 1)
        os._exit(0)
    return "kept"

asyncio.run(Pool(1).map(work, [0, 1], journal=Journal("journal.jsonl", name="job")))
"""


@pytest.mark.posix
def test_a_second_copy_is_refused_until_the_first_is_dead_even_if_its_fork_lives(path):
    with start(path, FORKS) as job:
        assert job.stdout.readline() == "forked\n"
        before = path.read_bytes()
        with pytest.raises(PoolError, match="in use"):
            resume(path, [0, 1])
        assert (path.read_bytes(), stored(path)) == (before, ["kept"])
        job.kill()
        job.wait()
        assert resume(path, [0, 1]) == (["kept", 1], [1])


INTERRUPTED = """
import time
from cuepool import Journal, blocking

def work(item, ctx):
    print(flush=True)
    while not ctx.signal.aborted:
        time.sleep(0.001)
    return "paid for"

blocking.Pool(1, grace=30).map(work, [0, 1], journal=Journal("journal.jsonl", name="job"))
"""


@pytest.mark.posix
def test_a_call_that_returns_after_ctrl_c_is_stored(path):
    with start(path, INTERRUPTED) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in job.communicate(timeout=PATIENCE)[1]
    assert stored(path) == ["paid for"]


@pytest.fixture(params=["loop", "thread", "process", "executor", "dask"])
def executor(request):
    with ExitStack() as stack:
        if request.param == "dask":
            from distributed import Client

            options = {"dashboard_address": None, "protocol": "tcp://", "host": "127.0.0.1"}
            options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # or it takes 8787
            yield stack.enter_context(Client(processes=False, n_workers=1, **options))
        elif request.param == "executor":
            yield stack.enter_context(ThreadPoolExecutor(2))
        else:
            yield None if request.param == "loop" else request.param


def test_every_blocking_front_resumes_on_every_executor(executor, path):
    def work(item, size):
        return item, os.urandom(size)

    fn = partial(work, size=8)
    with blocking.Pool(2, executor=executor) as pool:
        results = pool.map(fn, [0], journal=path)
        old, new = pool.map_settled(fn, [0, 1], journal=path)
        assert (old.value, old.replayed, new.replayed) == (results[0], True, False)
        results = sorted(it.value for it in pool.each(fn, iter(range(3)), journal=path))
        assert results[:2] == [old.value, new.value]
        streamed = blocking.stream(range(4)).map_async(fn, pool=pool, journal=path).to_list()
        assert streamed[:3] == results
    assert pool.stats().succeeded == len(list(Journal.read(path))) == 4
    with blocking.Pool(2, executor=executor) as pool, pytest.raises(PoolError, match="`size`"):
        pool.map(partial(work, size=9), [0], journal=path)


def test_a_break_out_of_a_blocking_loop_frees_the_journal(path):
    with blocking.Pool(2) as pool:
        for _ in range(3):
            for _ in pool.each(str, range(99), journal=path):
                break
            for _ in blocking.stream(range(99)).map_async(str, journal=path):
                break
        assert pool.map(str, range(99), journal=path) == list(map(str, range(99)))
