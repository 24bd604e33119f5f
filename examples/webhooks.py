"""Deliver webhooks to a flaky server: many accounts at once, and each account's in order.

Ctrl-C or SIGTERM stops it cleanly. The exit code is 1 if the server saw an account's events
overlap or arrive out of order, 128 plus the signal's number after a stop, and otherwise 0.
"""

import argparse
import asyncio
import itertools
import random
import signal
import sys
import time
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass

import aiohttp
from flaky_server import Receiver

from cuepool import AbortSignal, Pool, PoolValidationError, Retry, Settled, Timeline

CONCURRENCY = 40


@dataclass(frozen=True)
class Event:
    account: str
    number: int


def is_temporary(error: Exception) -> bool:
    if isinstance(error, aiohttp.ClientResponseError):
        return error.status >= 500
    return isinstance(error, TimeoutError | aiohttp.ClientConnectionError)


async def deliver_all(
    pool: Pool, events: list[Event], url: str, stop: AbortSignal, *, in_order: bool
) -> list[Settled[Event, None]]:
    async with aiohttp.ClientSession(raise_for_status=True) as session:

        async def deliver(event: Event) -> None:
            async with session.post(url, json=asdict(event)):
                pass

        # An event keeps its key while it waits for a retry, so no later one can overtake it.
        return await pool.map_settled(
            deliver,
            events,
            key=lambda event: event.account if in_order else None,
            timeout=0.25,
            retry=Retry(
                attempts=8,
                backoff="exponential",
                min_delay=0.02,
                max_delay=1,
                jitter=True,
                retry_if=is_temporary,
            ),
            signal=stop,
            progress="webhooks",
        )


async def main(options: argparse.Namespace) -> int:
    stop = AbortSignal()
    for kind in (signal.SIGINT, signal.SIGTERM):
        signal.signal(kind, lambda number, _frame: stop.abort(signal.Signals(number)))

    events = make_events(options.events, options.accounts)
    pool = Pool(CONCURRENCY, hooks=options.timeline)
    receiver = Receiver()
    async with receiver.listening() as url:
        print(f"Sending {len(events):,} webhooks to {url}", flush=True)
        began = time.monotonic()
        results = await deliver_all(pool, events, url, stop, in_order=not options.ignore_keys)
        seconds = time.monotonic() - began

    outcomes = Counter(result.status for result in results)
    print(
        f"{f'Stopped by {stop.reason.name}' if stop.aborted else 'Done'} after {seconds:.1f} s\n"
        f"{outcomes['fulfilled']:,} delivered, {outcomes['rejected']:,} failed for good, "
        f"{outcomes['cancelled']:,} cancelled, {pool.stats().retried:,} retries"
    )
    print(
        f"The server saw {receiver.requests:,} requests for {len(receiver.accounts):,} accounts: "
        f"{receiver.overlapping:,} overlapping, {receiver.out_of_order:,} out of order"
    )
    if options.timeline:
        print(f"\n{options.timeline.summary()}")
        options.timeline.save()
    if receiver.overlapping or receiver.out_of_order:
        return 1
    return 128 + stop.reason if stop.aborted else 0


def make_events(count: int, accounts: int) -> list[Event]:
    """Events come in bursts of one account's, as they do in life."""
    luck = random.Random(0)
    numbers = defaultdict(itertools.count)
    events: list[Event] = []
    while len(events) < count:
        account = f"account-{luck.randrange(accounts)}"
        events += [Event(account, next(numbers[account])) for _ in range(luck.randint(1, 5))]
    return events[:count]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=3000, help="default: %(default)s")
    parser.add_argument("--accounts", type=int, default=300, help="default: %(default)s")
    parser.add_argument("--timeline", metavar="PATH", help="save the run as .json, .png or .svg")
    parser.add_argument("--ignore-keys", action="store_true", help="see the server's check fail")
    options = parser.parse_args()
    if min(options.events, options.accounts) < 1:
        parser.error("--events and --accounts must be at least 1")
    try:
        options.timeline = None if options.timeline is None else Timeline(options.timeline)
    except PoolValidationError as error:
        parser.error(str(error))
    return options


if __name__ == "__main__":
    sys.exit(asyncio.run(main(parse_options())))
