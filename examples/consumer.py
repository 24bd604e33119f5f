"""Consume an endless queue, keeping each account's messages in order, and stop gracefully.

    python examples/consumer.py

It runs until SIGTERM or Ctrl-C. Then it reads no more, and finishes and acknowledges every
message that it has read. The broker is a stand-in on this machine.
"""

import asyncio
import itertools
import random
import signal
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web

from cuepool import AbortSignal, Retry, stream


async def consume(session, stop):
    async def messages():
        while True:
            # A message whose poll is cut short was never read, so it is the broker's to resend.
            async with session.get("/next") as response:
                message = await response.json()
            log("read", message)
            yield message

    async def acknowledge(batch):
        async with session.post("/acknowledge", json=batch):
            pass

    retry = Retry(retries=8, backoff="exponential", min_delay=0.02, jitter=True)
    # There is no `errors`: if a message fails for good, the stream ends with its error, and no
    # later message of that account is applied.
    await (
        stream(messages())
        .take_until(stop)  # straight after the source, so that every later stage finishes
        .map_async(
            apply,
            key=lambda message: message["account"],
            concurrency=8,
            buffer=32,  # messages that wait for their account leave room for other accounts
            ordered=False,
            timeout=5,
            retry=retry,
        )
        .batch(10, max_wait=0.2)
        .map_async(acknowledge, timeout=5, retry=retry)
        .drain()
    )


async def main():
    stop = AbortSignal()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.abort())
    async with broker() as url, aiohttp.ClientSession(url, raise_for_status=True) as session:
        await consume(session, stop)
    print("stopped")


def log(event, message):
    print(f"{event} message {message['id']} of account {message['account']}", flush=True)


# What follows stands in for your work and your broker.


async def apply(message):
    await asyncio.sleep(random.uniform(0.02, 0.1))
    if random.random() < 0.05:
        raise ConnectionError("the ledger did not answer")
    log("applied", message)
    return message


@asynccontextmanager
async def broker():
    ids = itertools.count(1)

    async def next_message(request):
        return web.json_response({"id": next(ids), "account": random.randint(1, 10)})

    async def acknowledge(request):
        for message in await request.json():
            log("acknowledged", message)
        return web.Response()

    app = web.Application()
    app.add_routes([web.get("/next", next_message), web.post("/acknowledge", acknowledge)])
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main())
