"""A FastAPI service whose handlers share one limited upstream.

    python examples/service.py --port 8000
    curl 'http://127.0.0.1:8000/quote?tenant=acme&symbol=tea'
    curl 'http://127.0.0.1:8000/ticker?tenant=acme&symbol=tea'

Tenants share the upstream evenly, what cannot be served in time gets a quick 503, and a client that
disconnects stops its call. To run three workers that keep the limits together:

    SHARED=quotes STORE=redis://localhost:6379 WORKERS=3 uvicorn service:app --workers 3

The environment has the settings:

    UPSTREAM  the URL to GET, with `tenant` and `symbol` in the query. By default, a stand-in.
    RATE      the calls that it allows in a second. By default, 100.
    BURST     how many of them may start at once. By default, 10.
    TIMEOUT   the seconds for one attempt, or for one line of a stream. By default, 2.
    SHARED    a name, under which processes keep the limits together.
    STORE     where they keep them: a folder or a Redis URL. By default, on this machine.
    WORKERS   how many processes there are. While the store is down, each takes its part of the
              limits. By default, 1.
"""

import argparse
import asyncio
import os
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, nullcontext

import aiohttp
import uvicorn
from aiohttp import web
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse

from cuepool import (
    Breaker,
    BreakerOpenError,
    Pool,
    PoolClosedError,
    PoolFullError,
    PoolTimeoutError,
    Rate,
    Shared,
    SharedStoreError,
    http_denied,
    http_transient,
)

CONCURRENCY = 8
MAX_QUEUED = 40
TIMEOUT = float(os.environ.get("TIMEOUT", "2"))
DEADLINE = 2.5 * TIMEOUT  # for a call, with its waiting and its retries
SHUTDOWN = 1  # seconds for the open requests, and then again for what is left in the pool


def shared() -> Shared | None:
    if name := os.environ.get("SHARED"):
        return Shared(name, os.environ.get("STORE"), fallback=int(os.environ.get("WORKERS", "1")))
    return None


# It retries, so every call through it must be safe to repeat. These only read.
pool = Pool.for_http(
    CONCURRENCY,
    name="quotes",
    per_key_concurrency=CONCURRENCY,  # a tenant that is alone may use every slot
    rate=Rate(int(os.environ.get("RATE", "100")), burst=int(os.environ.get("BURST", "10"))),
    fair=True,
    max_queued=MAX_QUEUED,
    timeout=TIMEOUT,
    deadline=DEADLINE,
    # In an outage, a tenant's calls soon fail at once, but for a probe now and then.
    breaker=Breaker(when=http_transient, stop_on=http_denied, give_up=0),
    shared=shared(),
)


class Quotes:
    """The upstream's client."""

    def __init__(self, session: aiohttp.ClientSession, url: str) -> None:
        self._session = session
        self._url = url

    @pool.wrap(key=lambda self, tenant, symbol: tenant)
    async def get(self, tenant: str, symbol: str) -> str:
        query = {"tenant": tenant, "symbol": symbol}
        async with self._session.get(self._url, params=query, raise_for_status=True) as response:
            return (await response.text()).strip()

    @pool.wrap(key=lambda self, tenant, symbol: tenant)
    async def follow(self, tenant: str, symbol: str) -> AsyncGenerator[bytes, None]:
        """It is retried until its first line, and holds its slot until its last."""
        query = {"tenant": tenant, "symbol": symbol, "follow": "yes"}
        async with self._session.get(self._url, params=query, raise_for_status=True) as response:
            async for line in response.content:
                yield line


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Quotes]]:
    given = os.environ.get("UPSTREAM")
    upstream = nullcontext(given) if given else stand_in()
    async with upstream as url, aiohttp.ClientSession() as http, pool:
        try:
            yield {"quotes": Quotes(http, url)}
        finally:
            await pool.close(timeout=SHUTDOWN)  # before the session that its calls use


app = FastAPI(lifespan=lifespan)


@app.get("/quote")
async def quote(request: Request, tenant: str, symbol: str = "tea") -> dict[str, str]:
    async with while_connected(request):
        return {"quote": await request.state.quotes.get(tenant, symbol)}


@app.get("/ticker")
async def ticker(request: Request, tenant: str, symbol: str = "tea") -> StreamingResponse:
    lines = request.state.quotes.follow(tenant, symbol)
    # A refusal comes from the first read. That is before the headers, so it can still be a 503.
    async with while_connected(request):
        first = await anext(lines, b"")

    async def body() -> AsyncIterator[bytes]:
        async with aclosing(lines):
            yield first
            async for line in lines:
                yield line

    return StreamingResponse(body(), media_type="text/plain")


@app.get("/health")
async def health() -> dict[str, object]:
    """This process's counts, and in `waiting_for` what holds its next call back."""
    stats = pool.stats()
    names = ["running", "queued", "succeeded", "failed", "cancelled", "oldest_wait"]
    names += ["waiting_for", "breaker", "shared_wait"]
    tenants = Counter(key.waiting_for for key in stats.keys if key.waiting_for)
    report = {name: getattr(stats, name) for name in names}
    return {"pid": os.getpid(), **report, "tenants_waiting_for": tenants}


@app.exception_handler(PoolFullError)
@app.exception_handler(PoolTimeoutError)
@app.exception_handler(PoolClosedError)
@app.exception_handler(BreakerOpenError)
@app.exception_handler(SharedStoreError)
async def unavailable(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": type(error).__name__}, 503, {"Retry-After": "1"})


@app.exception_handler(aiohttp.ClientError)
async def bad_gateway(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": "the upstream failed"}, 502)


@asynccontextmanager
async def while_connected(request: Request) -> AsyncIterator[None]:
    """Cancel the block if the client leaves, which FastAPI does not. Read any body first."""
    scope = asyncio.timeout(None)

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        scope.reschedule(0)

    try:
        async with scope:
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if scope.expired():
            raise HTTPException(499, "the client has left") from None
        raise


@asynccontextmanager
async def stand_in() -> AsyncIterator[str]:
    """Serve an upstream that takes 0.1 s for each line, and give its URL."""

    async def answer(request: web.BaseRequest) -> web.StreamResponse:
        response = web.StreamResponse()
        await response.prepare(request)
        for price in range(3, 8) if "follow" in request.query else [3]:
            await asyncio.sleep(0.1)
            await response.write(f"{request.query['symbol']} costs {price}\n".encode())
        return response

    runner = web.ServerRunner(
        web.Server(answer, handler_cancellation=True), shutdown_timeout=SHUTDOWN
    )
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/"
    finally:
        await runner.cleanup()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")
    port = parser.parse_args().port
    uvicorn.run(app, port=port, access_log=False, timeout_graceful_shutdown=SHUTDOWN)
