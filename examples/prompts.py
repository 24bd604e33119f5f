"""An overnight batch: a file of prompts through the OpenAI client, which a crash does not undo.

    python examples/prompts.py [PROMPTS.jsonl [JOURNAL.jsonl]] [--url URL]

Each line of the file is {"prompt": "..."}. The answers go in the journal, which is
PROMPTS.answers.jsonl unless you name it. Run the same command again to go on where it stopped.
OPENAI_API_KEY may hold the keys of several accounts, with commas between them. Each prompt goes to
whichever account is free, and the others take over from one that is revoked or spent.

With no URL it talks to a stand-in on loopback (model_api.py), which has request and token limits,
goes down for a while, and fails on a run of bad prompts. OPENAI_API_KEY=revoked shows a dead key.
"""

import argparse
import asyncio
import json
import os
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from model_api import KEYS, ModelApi, sample_prompts
from openai import AsyncOpenAI

from cuepool import (
    Adaptive,
    AnyOf,
    BreakerOpenError,
    Journal,
    Pool,
    PoolError,
    Rate,
    Retry,
    TaskContext,
    http_transient,
)

MAX_TOKENS = 100


def estimate(prompt: str) -> dict[str, float]:
    """The most that a prompt can use."""
    return {"tokens": len(prompt) // 4 + MAX_TOKENS}


async def answer_all(prompts: list[str], journal: Path, url: str) -> None:
    async def ask(prompt: str, ctx: TaskContext) -> str | None:
        reply = await clients[ctx.key].chat.completions.create(
            model="small", messages=[{"role": "user", "content": prompt}], max_tokens=MAX_TOKENS
        )
        if reply.usage is not None:
            ctx.set_cost(tokens=reply.usage.total_tokens)  # what is left goes to the next prompts
        return reply.choices[0].message.content

    api_keys = os.environ.get("OPENAI_API_KEY", ",".join(KEYS)).split(",")
    clients = {
        f"account {number}": AsyncOpenAI(base_url=url, api_key=api_key.strip(), max_retries=0)
        for number, api_key in enumerate(api_keys, start=1)
    }
    pool = Pool.for_http(
        20 * len(clients),
        per_key_concurrency=Adaptive(20),
        per_key_rate=[Rate(90), Rate(9000, unit="tokens")],
        timeout=30,
        # Three attempts limit what a bad prompt costs. Waiting out an outage does not use them up.
        retry=Retry(attempts=3, backoff="exponential", min_delay=0.5, retry_if=http_transient),
    )
    async with AsyncExitStack() as stack:
        for client in clients.values():
            await stack.enter_async_context(client)
        records = await pool.map_settled(
            ask,
            prompts,
            key=AnyOf(*clients),
            cost=estimate,
            journal=Journal(journal, ignore=["clients"]),  # a rerun may have other accounts
        )
    rejected = [record for record in records if record.status == "rejected"]
    for record in rejected:
        if isinstance(record.reason, BreakerOpenError):  # every account has given up
            raise record.reason
    for record in rejected:
        print(f"prompt {record.index + 1}: {record.reason}")
    print(f"{len(records) - len(rejected)} prompts answered, {len(rejected)} rejected")


def read_prompts(path: Path) -> list[str]:
    prompts = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), start=1):
        if not line.strip():
            continue
        try:
            prompts.append("" + json.loads(line)["prompt"])  # only text will do
        except (ValueError, LookupError, TypeError):
            sys.exit(f'{path}, line {number}: expected {{"prompt": "..."}}')
    return prompts


async def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description="Answer a file of prompts.")
    parser.add_argument("prompts", nargs="?", type=Path)
    parser.add_argument("journal", nargs="?", type=Path)
    parser.add_argument("--url", help="of an OpenAI-compatible API, in place of the stand-in")
    args = parser.parse_args()
    prompts = sample_prompts() if args.prompts is None else read_prompts(args.prompts)
    journal = args.journal or (args.prompts or folder / "prompts").with_suffix(".answers.jsonl")
    if args.url:
        await answer_all(prompts, journal, args.url)
        return
    async with ModelApi(outage_after=40, outage=3.5) as api:
        await answer_all(prompts, journal, api.url)
    print(f"the server refused {api.refused}, and was down for {api.turned_away} requests")


if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory() as scratch:
            asyncio.run(main(Path(scratch)))
    except BreakerOpenError as error:
        sys.exit(f"stopped: {error}: {error.__cause__}")
    except (PoolError, OSError, UnicodeDecodeError) as error:
        sys.exit(f"stopped: {error}")
