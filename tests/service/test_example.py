"""`examples/service.py` under uvicorn, with an upstream here that answers when the test lets it.

So the checks are of order and counts, and hold however slow the machine is.
"""

import asyncio
import os
import re
import signal
import sys
from collections import Counter
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from ..shared.servers import MISSING, SERVER, Redis, reserve_port

EXAMPLE = Path(__file__).parents[2] / "examples" / "service.py"
SLOTS, QUEUE = 8, 40
SETTINGS = {"UPSTREAM", "RATE", "BURST", "TIMEOUT", "SHARED", "STORE", "WORKERS"}
LINES = "1\n2\n3\n"

pytestmark = [pytest.mark.slow, pytest.mark.real_time, pytest.mark.loops("asyncio")]


class Upstream:
    def __init__(self):
        self.tenants = []  # of every call, in the order that they came
        self.open = self.most_open = 0
        self.permits = asyncio.Semaphore(0)

    async def answer(self, request):
        self.tenants.append(request.query["tenant"])
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        try:
            await self.permits.acquire()
        finally:
            self.open -= 1
        return web.Response(text=LINES)

    def allow(self, count):
        for _ in range(count):
            self.permits.release()

    @asynccontextmanager
    async def listening(self):
        runner = web.ServerRunner(web.Server(self.answer, handler_cancellation=True))
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/"
        finally:
            await runner.cleanup()


class Service:
    def __init__(self, process, session):
        self.process, self.session = process, session

    async def quote(self, tenant):
        async with self.session.get("/quote", params={"tenant": tenant}) as response:
            await response.read()
            return response.status

    async def ticker(self, tenant):
        async with self.session.get("/ticker", params={"tenant": tenant}) as response:
            return response.status, await response.text()

    def send(self, tenant, count):
        return [asyncio.create_task(self.quote(tenant)) for _ in range(count)]

    async def until(self, test):
        """Wait for `test(health)` to hold."""
        async with asyncio.timeout(30):
            while True:
                async with self.session.get("/health") as response:
                    if test(await response.json()):
                        return
                await asyncio.sleep(0.005)


@asynccontextmanager
async def serving(**settings):
    inherited = os.environ.keys() - SETTINGS
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, EXAMPLE, "--port", "0"),
        stderr=asyncio.subprocess.PIPE,
        env={name: os.environ[name] for name in inherited} | settings,
    )
    try:
        log = ""
        while not (url := re.search(r"running on (http\S+)", log)):
            line = await process.stderr.readline()
            assert line, log
            log += line.decode()
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(url[1], connector=connector) as session:
            yield Service(process, session)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


async def a_quiet_tenant_passes_a_flood(service, upstream):
    flood = service.send("flood", SLOTS + QUEUE)
    await service.until(lambda it: it["queued"] == QUEUE and upstream.open == SLOTS)
    [quiet] = service.send("quiet", 1)
    [shed], _ = await asyncio.wait([*flood, quiet], return_when=asyncio.FIRST_COMPLETED)
    assert shed is not quiet and shed.result() == 503
    upstream.allow(2)
    await service.until(lambda _: len(upstream.tenants) == SLOTS + 2)
    assert "quiet" in upstream.tenants
    upstream.allow(SLOTS + QUEUE - 2)
    assert Counter(await asyncio.gather(*flood, quiet)) == {200: SLOTS + QUEUE, 503: 1}


async def overload_is_refused_at_once_and_wastes_no_call(service, upstream):
    upstream.tenants.clear()
    room = SLOTS + QUEUE
    calls = service.send("flood", 3 * room)
    # Every refusal arrives before the upstream has answered anything.
    await service.until(lambda _: sum(it.done() for it in calls) >= 2 * room)
    assert {it.result() for it in calls if it.done()} == {503}
    assert await service.ticker("flood") == (503, '{"detail":"PoolFullError"}')
    await service.until(lambda it: it["waiting_for"] == "key")
    for answered in range(0, room, SLOTS):
        # No slot stands idle, so goodput is the upstream's capacity.
        await service.until(lambda _, sent=answered + SLOTS: len(upstream.tenants) >= sent)
        upstream.allow(SLOTS)
    assert Counter(await asyncio.gather(*calls))[200] == len(upstream.tenants) == room


async def a_disconnect_stops_its_call(service, upstream):
    upstream.tenants.clear()
    calls = service.send("leaving", SLOTS + 1)
    await service.until(lambda it: it["queued"] == 1 and upstream.open == SLOTS)
    for call in calls:
        call.cancel()
    await service.until(lambda it: it["cancelled"] == SLOTS + 1 and not upstream.open)


async def sigterm_ends_it_though_the_upstream_hangs(service, upstream):
    calls = service.send("stuck", 2 * SLOTS)
    await service.until(lambda it: it["queued"] == SLOTS and upstream.open == SLOTS)
    service.process.send_signal(signal.SIGTERM)
    _, log = await asyncio.wait_for(service.process.communicate(), 30)
    assert b"Application shutdown complete" in log
    # The shutdown has cut them off, and not their deadline.
    assert 503 not in await asyncio.gather(*calls, return_exceptions=True)


@pytest.mark.posix
async def test_the_service_is_fair_sheds_load_hears_disconnects_and_stops():
    upstream = Upstream()
    async with (
        upstream.listening() as url,
        serving(UPSTREAM=url, RATE="10000", TIMEOUT="30") as service,
    ):
        await a_quiet_tenant_passes_a_flood(service, upstream)
        await overload_is_refused_at_once_and_wastes_no_call(service, upstream)
        await a_disconnect_stops_its_call(service, upstream)
        assert upstream.most_open <= SLOTS + 1  # the news of a disconnect may come after a new call
        await sigterm_ends_it_though_the_upstream_hangs(service, upstream)


async def test_it_runs_by_itself():
    async with serving() as service:
        assert await asyncio.gather(*service.send("acme", 10)) == [200] * 10
        prices = "".join(f"tea costs {price}\n" for price in range(3, 8))
        assert await service.ticker("acme") == (200, prices)
        # Clients that leave in the middle of a stream cost no slot.
        for _ in range(SLOTS + 1):
            async with service.session.get("/ticker", params={"tenant": "acme"}) as response:
                await response.content.readline()
                response.close()
        await service.until(lambda it: it["running"] == 0)


@asynccontextmanager
async def three_workers(log, **settings):
    with reserve_port() as reserved, log.open("w") as errors:
        port = reserved.getsockname()[1]
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "uvicorn", "service:app", "--app-dir", EXAMPLE.parent),
            *("--port", str(port), "--workers", "3", "--no-access-log"),
            *("--timeout-graceful-shutdown", "1", "--timeout-worker-healthcheck", "60"),
            stderr=errors,
            env={name: os.environ[name] for name in os.environ.keys() - SETTINGS} | settings,
        )
        try:
            while log.read_text().count("startup complete") < 3:
                assert process.returncode is None, log.read_text()
                await asyncio.sleep(0.05)
            # With a new connection for each request, every worker gets some.
            connector = aiohttp.TCPConnector(limit=0, force_close=True)
            async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", connector=connector) as it:
                yield Service(process, it)
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            await process.wait()


async def until_every_worker(service, test):
    async def health():
        async with service.session.get("/health") as response:
            return await response.json()

    passed = set()
    async with asyncio.timeout(30):
        while len(passed) < 3:
            answers = await asyncio.gather(*(health() for _ in range(12)))
            passed |= {it["pid"] for it in answers if test(it)}


async def round_of_requests(service):
    """The statuses of some quotes and streams. A stream that starts must be whole."""
    streams = [service.ticker("acme") for _ in range(6)]
    *ticks, quotes = await asyncio.gather(*streams, asyncio.gather(*service.send("acme", 12)))
    assert {text for status, text in ticks if status == 200} <= {LINES}
    return {*quotes, *(status for status, _ in ticks)}


@pytest.mark.posix
@pytest.mark.skipif(SERVER is None, reason=MISSING)
async def test_three_workers_outlast_a_stop_of_redis_and_an_upstream_that_hangs(tmp_path):
    async def answer_slowly():
        while True:
            await asyncio.sleep(0.03)
            upstream.allow(upstream.open if is_healthy else 0)

    upstream, is_healthy, log = Upstream(), True, tmp_path / "log"
    answering = asyncio.create_task(answer_slowly())
    with Redis() as redis:
        settings = {"SHARED": "quotes", "STORE": redis.url, "WORKERS": "3", "TIMEOUT": "1"}
        async with upstream.listening() as url, three_workers(log, UPSTREAM=url, **settings) as it:
            assert await round_of_requests(it) == {200}

            redis.kill()
            for _ in range(5):
                assert await round_of_requests(it) == {200}
            await it.until(lambda health: health["shared_wait"] == "outage")
            assert upstream.most_open <= SLOTS

            redis.start()
            await until_every_worker(it, lambda health: health["shared_wait"] != "outage")
            assert await round_of_requests(it) == {200}

            is_healthy, seen = False, set()
            async with asyncio.timeout(30):
                refusal = ""
                while "BreakerOpenError" not in refusal:
                    statuses, (status, refusal) = await asyncio.gather(
                        round_of_requests(it), it.ticker("acme")
                    )
                    seen |= {*statuses, status}
            assert seen == {503}
            await it.until(lambda health: "breaker" in health["tenants_waiting_for"])

            is_healthy = True
            async with asyncio.timeout(30):
                while await round_of_requests(it) != {200}:
                    await asyncio.sleep(0.1)
            await until_every_worker(it, lambda health: not (health["running"] or health["queued"]))
    answering.cancel()
    assert "Traceback" not in log.read_text()
