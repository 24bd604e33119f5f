"""A webhook receiver on loopback that stalls, fails and refuses, and checks what it is sent.

The check has to allow for timeouts. A client that gives up on a request cannot take it back, so
the request may still be here when its retry, or the account's next event, arrives. Like any real
receiver, this one therefore settles each event once and answers repeats from memory. What it
will not accept is two unsettled events of one account at once, or one that comes after a later one.
"""

import asyncio
import random
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

STALLS = 0.01
FAILURES = 0.08
REFUSALS = 0.003
UNLUCKY_TRIES = 2  # after these, an event goes through


class Account:
    def __init__(self) -> None:
        self.latest = -1
        self.tries: Counter[int] = Counter()
        self.in_progress: Counter[int] = Counter()
        self.answers: dict[int, int] = {}


class Receiver:
    def __init__(self) -> None:
        self.accounts: defaultdict[str, Account] = defaultdict(Account)
        self.requests = self.overlapping = self.out_of_order = 0

    async def receive(self, request: web.Request) -> web.Response:
        event = await request.json()
        account, number = self.accounts[event["account"]], event["number"]
        self.requests += 1
        if number in account.answers:
            return web.Response(status=account.answers[number])

        unsettled = (+account.in_progress).keys() - account.answers.keys()
        self.overlapping += bool(unsettled - {number})
        self.out_of_order += number < account.latest
        account.latest = max(account.latest, number)

        account.tries[number] += 1
        account.in_progress[number] += 1
        try:
            status = await process(event["account"], number, account.tries[number])
        finally:
            account.in_progress[number] -= 1
        if status < 500:
            status = account.answers.setdefault(number, status)
        return web.Response(status=status)

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        """Serve on a free port, and give the URL."""
        app = web.Application()
        app.router.add_post("/events", self.receive)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/events"
        finally:
            await runner.cleanup()


async def process(account: str, number: int, tries: int) -> int:
    """Take a while and return a status. The same request always has the same luck."""
    luck = random.Random(f"{account} {number} {tries}")
    await asyncio.sleep(luck.uniform(0.005, 0.04))
    if tries <= UNLUCKY_TRIES:
        if luck.random() < STALLS:
            await asyncio.sleep(60)
        if luck.random() < FAILURES:
            return 503
    return 422 if luck.random() < REFUSALS else 204
