import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context

import pytest

import cuepool

from .work import Journal, eventually


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path)


@pytest.fixture
def launch(tmp_path):
    """Starts a script, with no `__main__` guard, in a process group of its own."""
    programs = []

    def launch(code):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(code))
        programs.append(
            subprocess.Popen(
                [sys.executable, "-u", script],
                cwd=tmp_path,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        )
        return programs[-1]

    yield launch
    for program in programs:
        with program, suppress(ProcessLookupError):
            if sys.platform == "win32":
                program.kill()
            else:
                os.killpg(program.pid, signal.SIGKILL)


@pytest.fixture(scope="package")
def client():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.run(eventually, lambda: True)  # imports what the tests need
        client.run(lambda: cuepool.Pool)
        yield client


@pytest.fixture(scope="package")
def process_pool():
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        executor.submit(Journal, None).result()  # imports what the tests need
        yield executor
