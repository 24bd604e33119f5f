"""A stand-in for a model API on loopback, with limits by the second so that a run is short."""

import asyncio
import math
import time
from collections import Counter, deque
from typing import Self

from aiohttp import web
from aiohttp.test_utils import TestServer

KEYS = KEY, SECOND_KEY = "a-dummy-key", "another-dummy-key"
REQUESTS, TOKENS = 100, 10_000  # for each key, in a second


def sample_prompts() -> list[str]:
    """150 prompts. The API rejects three, and fails on thirty in a row whenever it gets them."""
    texts = ["it broke again " * (number % 9) for number in range(150)]
    texts[25::50] = ["FORBIDDEN"] * 3
    texts[80:110] = ["GARBLED"] * 30
    return [f"Summarise ticket {number}: {text}" for number, text in enumerate(texts)]


def refusal(status: int, message: str, **headers: str) -> web.Response:
    return web.json_response({"error": {"message": message}}, status=status, headers=headers)


class ModelApi:
    """It is down for `outage` seconds once it has dealt with `outage_after` prompts."""

    def __init__(self, outage_after: int = 0, outage: float = 0) -> None:
        self.seen: Counter[str] = Counter()  # the prompts that it has taken in
        self.seen_by_key: Counter[str] = Counter()
        self.refused = self.turned_away = 0
        self._outage_after, self._outage = outage_after, outage
        self._back_at = -math.inf
        self._last_second: dict[str, deque[tuple[float, int]]] = {key: deque() for key in KEYS}
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self._complete)
        self._server = TestServer(app, host="127.0.0.1")

    async def __aenter__(self) -> Self:
        await self._server.start_server()
        self.url = str(self._server.make_url("/v1"))
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._server.close()

    async def _complete(self, request: web.Request) -> web.Response:
        prompt, now = (await request.json())["messages"][0]["content"], time.monotonic()
        tokens = len(prompt) // 4 + 20 + len(prompt) % 50
        key = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if key not in KEYS:
            return refusal(401, "Incorrect API key")
        if now < self._back_at:
            self.turned_away += 1
            return refusal(503, "Service unavailable", **{"Retry-After": "1"})
        if not self._admits(key, tokens, now):
            self.refused += 1
            return refusal(429, "Rate limit reached", **{"Retry-After": "1"})
        self.seen[prompt] += 1
        self.seen_by_key[key] += 1
        if self.seen.total() == self._outage_after:
            self._back_at = now + self._outage
        if "FORBIDDEN" in prompt:
            return refusal(400, "This prompt is not allowed")
        await asyncio.sleep(0.05)
        if "GARBLED" in prompt:
            return refusal(500, "The server had an error")
        choice = {"index": 0, "message": {"role": "assistant", "content": prompt.upper()}}
        return web.json_response({"choices": [choice], "usage": {"total_tokens": tokens}})

    def _admits(self, key: str, tokens: int, now: float) -> bool:
        recent = self._last_second[key]
        while recent and recent[0][0] < now - 1:
            recent.popleft()
        if len(recent) >= REQUESTS or sum(spent for _, spent in recent) + tokens > TOKENS:
            return False
        recent.append((now, tokens))
        return True
