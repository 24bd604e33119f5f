"""A polite crawler, whose tasks add the links that they find.

    python examples/crawler.py

Each host gets one request at a time and ten a second, and is left alone for as long as it asks.
A host that refuses every connection is given up, and holds up no other. The hosts are stand-ins
on loopback.
"""

import asyncio
import re
import socket
import time
from contextlib import AsyncExitStack
from urllib.parse import urljoin, urlsplit

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

from cuepool import Pool, Rate, Retry, TaskHandle, http_transient


async def crawl(start: str, hosts: set[str]) -> dict[str, str | BaseException]:
    """The text or the error of each page on `hosts` that links lead to from `start`."""
    retry = Retry(attempts=3, min_delay=0.5, retry_if=http_transient)
    pool = Pool.for_http(20, per_key_rate=Rate(10), retry=retry, timeout=30)
    visits: dict[str, TaskHandle[str]] = {}

    def follow(url: str, depth: int) -> None:
        host = urlsplit(url).netloc
        if host in hosts and url not in visits:
            visits[url] = pool.add(visit, url, depth, key=host, priority=-depth)

    async def visit(url: str, depth: int) -> str:
        async with session.get(url) as response:
            text = await response.text()
        for link in re.findall(r'href="([^"]+)"', text):
            follow(urljoin(url, link), depth + 1)
        return text

    # Leaving the pool's block waits for every task, however late it was added.
    async with aiohttp.ClientSession(raise_for_status=True) as session, pool:
        follow(start, depth=0)
    results = await asyncio.gather(*visits.values(), return_exceptions=True)
    return dict(zip(visits, results, strict=True))


class Site:
    """Fifteen pages in a tree, each of which also links to the next site and to dead hosts."""

    def __init__(self, dead_hosts: list[str], *, refuses_once: bool) -> None:
        self.dead_hosts = dead_hosts
        self.refuses_once = refuses_once
        self.url = self.neighbour = ""
        self.requests = self.busy = self.overlapped = self.too_soon = 0
        self.closed_until = 0.0

    async def page(self, request: web.Request) -> web.Response:
        number = int(request.match_info["number"])
        self.requests += 1
        self.overlapped += self.busy
        self.too_soon += time.monotonic() < self.closed_until
        if self.refuses_once and self.requests == 3:
            self.closed_until = time.monotonic() + 1
            return web.Response(status=429, headers={"Retry-After": "1"})
        self.busy += 1
        await asyncio.sleep(0.02)
        self.busy -= 1
        links = [f"/{child}" for child in (2 * number, 2 * number + 1) if child <= 15]
        links += [f"http://{host}/{number}" for host in self.dead_hosts]
        html = "".join(f'<a href="{link}">more</a>' for link in [*links, self.neighbour])
        return web.Response(text=html, content_type="text/html")


def dead_host(stack: AsyncExitStack) -> str:
    """A port that is taken but not listening, so that it refuses every connection."""
    port = stack.enter_context(socket.socket())
    port.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{port.getsockname()[1]}"


async def main() -> None:
    async with AsyncExitStack() as servers:
        dead_hosts = [dead_host(servers) for _ in range(2)]
        sites = [Site(dead_hosts, refuses_once=number == 1) for number in range(3)]
        for site in sites:
            app = web.Application()
            app.router.add_get("/{number}", site.page)
            server = await servers.enter_async_context(TestServer(app, host="127.0.0.1"))
            site.url = str(server.make_url("/1"))
        for site, following in zip(sites, [*sites[1:], sites[0]], strict=True):
            site.neighbour = following.url
        hosts = {urlsplit(site.url).netloc for site in sites}
        results = await crawl(sites[0].url, {*hosts, *dead_hosts})
    failed = [url for url, result in results.items() if isinstance(result, BaseException)]
    requests = sum(site.requests for site in sites)
    overlapped = sum(site.overlapped for site in sites)
    too_soon = sum(site.too_soon for site in sites)
    print(f"{len(results) - len(failed)} pages from {len(sites)} hosts in {requests} requests")
    print(f"{len(failed)} links to {len({urlsplit(url).netloc for url in failed})} hosts failed")
    print(f"{overlapped} overlapped, {too_soon} ignored Retry-After")


if __name__ == "__main__":
    asyncio.run(main())
