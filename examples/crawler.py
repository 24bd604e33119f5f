"""A polite crawler, whose tasks add the links that they find.

    python examples/crawler.py

Each host gets one request at a time and ten a second, and is left alone for as long as it asks.
The hosts are stand-ins on loopback.
"""

import asyncio
import re
import time
from contextlib import AsyncExitStack
from urllib.parse import urljoin, urlsplit

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

from cuepool import Pool, Rate, http_overload


async def crawl(start: str, hosts: set[str]) -> dict[str, str]:
    """The pages on `hosts` that can be reached from `start`."""
    pool = Pool(20, per_key_rate=Rate(10), overload=http_overload, retry=2, timeout=30)
    seen: set[str] = set()
    pages: dict[str, str] = {}

    def follow(url: str, depth: int) -> None:
        host = urlsplit(url).netloc
        if host in hosts and url not in seen:
            seen.add(url)
            pool.add(visit, url, depth, key=host, priority=-depth)

    async def visit(url: str, depth: int) -> None:
        async with session.get(url) as response:
            pages[url] = await response.text()
        for link in re.findall(r'href="([^"]+)"', pages[url]):
            follow(urljoin(url, link), depth + 1)

    # Leaving the pool's block waits for every task, however late it was added.
    async with aiohttp.ClientSession(raise_for_status=True) as session, pool:
        follow(start, depth=0)
    return pages


class Site:
    """Fifteen pages in a tree, each of which also links to the next site."""

    def __init__(self, *, refuses_once: bool) -> None:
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
        html = "".join(f'<a href="{link}">more</a>' for link in [*links, self.neighbour])
        return web.Response(text=html, content_type="text/html")


async def main() -> None:
    sites = [Site(refuses_once=number == 1) for number in range(3)]
    async with AsyncExitStack() as servers:
        for site in sites:
            app = web.Application()
            app.router.add_get("/{number}", site.page)
            server = await servers.enter_async_context(TestServer(app, host="127.0.0.1"))
            site.url = str(server.make_url("/1"))
        for site, following in zip(sites, [*sites[1:], sites[0]], strict=True):
            site.neighbour = following.url
        pages = await crawl(sites[0].url, {urlsplit(site.url).netloc for site in sites})
    requests = sum(site.requests for site in sites)
    overlapped = sum(site.overlapped for site in sites)
    too_soon = sum(site.too_soon for site in sites)
    print(f"{len(pages)} pages from {len(sites)} hosts in {requests} requests")
    print(f"{overlapped} overlapped, {too_soon} ignored Retry-After")


if __name__ == "__main__":
    asyncio.run(main())
