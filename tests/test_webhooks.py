"""The webhook example as a child process, and its server's check on its own."""

import asyncio
import json
import re
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import pytest

from examples import flaky_server

EXAMPLE = Path(__file__).parent.parent / "examples" / "webhooks.py"
COMMAND = [sys.executable, "-W", "error", str(EXAMPLE)]


def run(*options, command=COMMAND):
    return subprocess.run([*command, *options], capture_output=True, text=True, timeout=100)


def figure(name, output):
    return int(re.search(rf"([\d,]+) {name}", output)[1].replace(",", ""))


@pytest.mark.slow
def test_every_webhook_is_settled_in_order_despite_timeouts_and_failures(tmp_path):
    done = run("--events", "1000", "--timeline", str(tmp_path / "run.json"))
    assert done.returncode == 0, done.stdout + done.stderr
    assert figure("delivered", done.stdout) + figure("failed for good", done.stdout) == 1000
    assert figure("delivered", done.stdout) > 980
    assert "0 overlapping, 0 out of order" in done.stdout
    assert figure("PoolTimeoutError", done.stdout) > 0
    assert all(line.startswith("webhooks: ") for line in done.stderr.splitlines())
    assert "1000/1000 in" in done.stderr
    events = json.loads((tmp_path / "run.json").read_text())["traceEvents"]
    assert sum(it["ph"] == "X" for it in events) == 1000 + figure("retries", done.stdout)


@pytest.mark.slow
def test_the_server_catches_a_client_that_ignores_keys():
    done = run("--events", "300", "--ignore-keys")
    assert done.returncode == 1
    assert figure("overlapping", done.stdout) > 0 and figure("out of order", done.stdout) > 0


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize("kind", [signal.SIGINT, signal.SIGTERM], ids=lambda kind: kind.name)
def test_a_signal_stops_it_cleanly(kind):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "--events", "100000"], **pipes) as child:
        try:
            assert child.stdout.readline().startswith("Sending")
            with suppress(subprocess.TimeoutExpired):
                child.wait(1)
            child.send_signal(kind)
            output, errors = child.communicate(timeout=30)
        finally:
            child.kill()
    assert child.returncode == 128 + kind, output + errors
    assert output.startswith(f"Stopped by {kind.name}")
    settled = figure("delivered", output) + figure("failed for good", output)
    assert 0 < settled == 100_000 - figure("cancelled", output)
    assert re.fullmatch(rf"webhooks: {settled}/100000 in .*, stopped\n", errors)


def test_a_picture_without_matplotlib_is_refused_before_anything_is_sent(tmp_path):
    without = (
        f"import runpy, sys; sys.modules['matplotlib'] = None; "
        f"sys.path.insert(0, {str(EXAMPLE.parent)!r}); "
        f"runpy.run_path({str(EXAMPLE)!r}, run_name='__main__')"
    )
    done = run("--timeline", str(tmp_path / "run.png"), command=[sys.executable, "-c", without])
    assert (done.returncode, done.stdout) == (2, "")
    assert 'pip install "cuepool[plot]"' in done.stderr


@asynccontextmanager
async def receiver_with_one_stall(monkeypatch):
    """Gives a receiver at which the first try of event 0 is stuck, and a way to send it more."""
    stalled, release = asyncio.Event(), asyncio.Event()

    async def process(account, number, tries):
        if (number, tries) == (0, 1):
            stalled.set()
            await release.wait()
        return 204

    async def send(number, account="a"):
        async with session.post(url, json={"account": account, "number": number}):
            pass

    monkeypatch.setattr(flaky_server, "process", process)
    receiver = flaky_server.Receiver()
    async with receiver.listening() as url, aiohttp.ClientSession() as session:
        stuck = asyncio.create_task(send(0))
        await stalled.wait()
        yield receiver, send
        release.set()
        await stuck


@pytest.mark.real_time
@pytest.mark.parametrize(
    ("then", "overlapping", "out_of_order"),
    [
        pytest.param([0, 1], 0, 0, id="a retry settles the event, so the next may follow"),
        pytest.param([0, 1, 0], 0, 0, id="a late repeat is harmless"),
        pytest.param([1], 1, 0, id="the next event comes too soon"),
        pytest.param([0, 2, 1], 0, 1, id="an event is overtaken"),
    ],
)
async def test_the_check_allows_for_a_request_that_timed_out(
    then, overlapping, out_of_order, monkeypatch
):
    async with receiver_with_one_stall(monkeypatch) as (receiver, send):
        await send(5, account="another")
        for number in then:
            await send(number)
    assert (receiver.overlapping, receiver.out_of_order) == (overlapping, out_of_order)
