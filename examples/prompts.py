"""A batch of prompts under a request limit and a token limit.

    python examples/prompts.py

The model API is a stand-in on loopback, with limits by the second so that the run is short.
"""

import asyncio
import time
from collections import deque

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

from cuepool import Pool, Rate, TaskContext, http_overload

MAX_TOKENS = 100
PROMPTS = [f"Summarise ticket {n}: " + "it broke again " * (n % 9) for n in range(60)]


def estimate(prompt: str) -> dict[str, float]:
    """The most that a prompt can use."""
    return {"tokens": len(prompt) // 4 + MAX_TOKENS}


async def answer_all(url: str) -> list[str]:
    async def ask(prompt: str, ctx: TaskContext) -> str:
        async with session.post(url, json={"prompt": prompt}) as response:
            reply = await response.json()
        ctx.set_cost(tokens=reply["tokens"])  # what was not used goes to the next prompts
        return str(reply["text"])

    pool = Pool(
        8,
        rate=[Rate(40), Rate(2000, unit="tokens")],
        overload=http_overload,
        retry=3,
        timeout=30,
    )
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        return await pool.map(ask, PROMPTS, cost=estimate)


class ModelApi:
    """Refuses what is over 50 requests or 3,000 tokens in a second."""

    def __init__(self) -> None:
        self.last_second: deque[tuple[float, int]] = deque()
        self.refused = self.tokens = 0

    async def complete(self, request: web.Request) -> web.Response:
        prompt, now = (await request.json())["prompt"], time.monotonic()
        tokens = len(prompt) // 4 + 20 + len(prompt) % 50
        while self.last_second and self.last_second[0][0] < now - 1:
            self.last_second.popleft()
        if len(self.last_second) >= 50 or sum(n for _, n in self.last_second) + tokens > 3000:
            self.refused += 1
            return web.Response(status=429, headers={"Retry-After": "1"})
        self.last_second.append((now, tokens))
        self.tokens += tokens
        await asyncio.sleep(0.05)
        return web.json_response({"text": prompt.upper(), "tokens": tokens})


async def main() -> None:
    api, app = ModelApi(), web.Application()
    app.router.add_post("/complete", api.complete)
    async with TestServer(app, host="127.0.0.1") as server:
        began = time.monotonic()
        answers = await answer_all(str(server.make_url("/complete")))
        seconds = time.monotonic() - began
    print(f"{len(answers)} prompts answered, {api.refused} refused")
    print(f"{api.tokens:,} tokens in {seconds:.1f} s")


if __name__ == "__main__":
    asyncio.run(main())
