"""No window overflows, whatever else goes on."""

import asyncio
import random
from collections import defaultdict
from contextlib import suppress

import pytest

from cuepool import Adaptive, Overloaded, Pool, PoolError, Rate

from ..loops import now

SPANS = [0.05, 1, 3]


def draw_rates(rng):
    """Requests over every span and tokens over one, each with a limit drawn afresh."""
    limits = [(rng.randint(1, 12), per, None) for per in SPANS]
    limits.append((rng.randint(20, 90), 1, "tokens"))
    return [
        Rate(limit, per, burst=rng.choice([None, limit, rng.randint(1, limit)]), unit=unit)
        for limit, per, unit in limits
    ]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
async def test_no_window_ever_overflows(seed):
    rng = random.Random(seed)
    rates = {"rate": draw_rates(rng), "per_key_rate": draw_rates(rng)}
    concurrency = rng.choice([1, 4, 50, Adaptive(20)])
    pool = Pool(concurrency, per_key_concurrency=rng.choice([1, 3]), retry=2, timeout=1, **rates)
    starts, overflows = defaultdict(list), []

    async def task(key, tokens, ctx):
        start = {"at": now(), None: 1, "tokens": tokens}
        for option, owner in [("rate", "pool"), ("per_key_rate", key)][: 1 if key is None else 2]:
            starts[owner].append(start)
            for rate in rates[option]:
                inside = [it for it in starts[owner] if it["at"] > now() - rate.per + 1e-6]
                if start[rate.unit] and sum(it[rate.unit] for it in inside) > rate.limit:
                    overflows.append((now(), owner, rate))
        await asyncio.sleep(rng.choice([0, 0, 0.01, 0.3, 2]))
        if rng.random() < 0.3:
            actual = rng.randint(0, 40)
            ctx.set_cost(tokens=actual)
            # A task that already has its slot cannot know of an overrun in this same instant.
            start["tokens"] = min(tokens, actual)
            await asyncio.sleep(1e-5)
            start["tokens"] = actual
        if rng.random() < 0.3:
            raise rng.choice([OSError(), OSError(), Overloaded(0.2)])

    handles = []
    for _ in range(120):
        key, tokens = rng.choice([None, "a", "b", "c"]), rng.randint(0, 20)
        labels = {"key": key, "cost": {"tokens": tokens}, "priority": rng.randint(0, 2)}
        handles.append(pool.add(task, key, tokens, **labels))
        if rng.random() < 0.2:
            rng.choice([handles[-1], rng.choice(handles)]).cancel()
        if rng.random() < 0.5:
            # A task that has its slot is past the old rate, so a resize waits for it to begin.
            await asyncio.sleep(rng.choice([0.003, 0.1, 1.1]) + rng.random() / 1000)
            if rng.random() < 0.2:
                option = rng.choice(list(rates))
                rates[option] = draw_rates(rng)
                pool.resize(**{option: rates[option]})
    for handle in handles:
        with suppress(OSError, Overloaded, PoolError):
            await handle
    await pool.drain()
    assert overflows == []
    assert len(starts["pool"]) > 80
