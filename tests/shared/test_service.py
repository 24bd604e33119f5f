"""`examples/service.py` with three uvicorn workers, in front of a real nginx with `limit_req`."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from tests.pacing.nginx import MISSING, NGINX, nginx

from .processes import long
from .servers import reserve_port

pytestmark = [
    pytest.mark.slow,
    long,
    pytest.mark.real_time,
    pytest.mark.loops("asyncio"),
    pytest.mark.skipif(NGINX is None, reason=MISSING),
]

RATE, BURST, SECONDS = 50, 5, 10
EXAMPLES = Path(__file__).parents[2] / "examples"


@contextmanager
def service(settings):
    """Yields its URL once all three workers have started."""
    reserved = reserve_port()
    port = reserved.getsockname()[1]
    command = [sys.executable, "-m", "uvicorn", "service:app", "--app-dir", EXAMPLES]
    command += ["--port", str(port), "--workers", "3", "--no-access-log"]
    with (
        reserved,
        subprocess.Popen(command, env=os.environ | settings, stderr=subprocess.PIPE) as server,
    ):
        try:
            ready = (line for line in server.stderr if b"startup complete" in line)
            for _ in range(3):
                next(ready)
            yield f"http://127.0.0.1:{port}/quote"
        finally:
            server.terminate()
            server.communicate(timeout=20)


async def upstream_calls(settings):
    """When each call was passed on to nginx, and its status. Retries hide them from a client."""
    calls = []
    connector = aiohttp.TCPConnector(force_close=True)  # so that every worker gets requests
    async with aiohttp.ClientSession() as http, aiohttp.ClientSession(connector=connector) as users:

        async def pass_on(request):
            began = time.monotonic()
            async with http.get(limited) as response:
                calls.append((began, response.status))
                return web.Response(status=response.status)

        async def user(tenant):
            while True:
                async with users.get(url, params={"tenant": tenant}) as response:
                    await response.read()

        runner = web.ServerRunner(web.Server(pass_on))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        upstream = {"UPSTREAM": f"http://127.0.0.1:{runner.addresses[0][1]}/", "RATE": str(RATE)}
        upstream |= {"BURST": "1", "WORKERS": "3"}
        with nginx(RATE, BURST) as limited, service(settings | upstream) as url:
            with suppress(TimeoutError):
                async with asyncio.timeout(SECONDS), asyncio.TaskGroup() as group:
                    for number in range(30):
                        group.create_task(user(f"tenant-{number % 4}"))
            await runner.cleanup()
    return calls


@pytest.mark.parametrize("where", ["a name alone", "redis"])
async def test_three_workers_keep_to_the_upstreams_rate(where, name, tmp_path, request):
    settings = {"SHARED": name, "HOME": str(tmp_path)}
    if where == "redis":
        settings["STORE"] = request.getfixturevalue("server").url
    calls = await upstream_calls(settings)
    share = (len(calls) - 1) / (max(calls)[0] - min(calls)[0]) / RATE
    print(f"{len(calls)} calls, at {share:.1%} of the rate")
    assert {status for _, status in calls} == {200}
    assert share >= 0.97


async def test_the_same_workers_are_refused_when_they_share_nothing():
    assert 429 in {status for _, status in await upstream_calls({})}
