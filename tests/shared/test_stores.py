"""The two copies of the booking rules agree, and what they store stays readable."""

import json
import random
import sqlite3
import time
from collections import Counter
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest
from redis.crc import key_slot

from cuepool import Pool, Rate, Shared, SharedStoreError
from cuepool._shared import redis_store
from cuepool._shared.ledger import transact
from cuepool._shared.protocol import (
    FULL,
    HELD,
    LIFT,
    RATE_LIMITED,
    SECOND,
    Change,
    RateLimit,
    WireDemand,
    bucket_width,
)

from .processes import most_in_window
from .test_contract import until

pytestmark = pytest.mark.real_time

SAMPLES = Path(__file__).with_name("samples")
EPOCH = 1_800_000_000 * SECOND
RATES = [
    (),
    (RateLimit("", SECOND, 200, 0),),
    (RateLimit("", SECOND, 30, 10),),
    (RateLimit("", SECOND // 10, 7, 7), RateLimit("", 5 * SECOND, 100, 100)),
    (RateLimit("", SECOND, 200, 0), RateLimit("tokens", 2 * SECOND, 999.5, 0)),
    (RateLimit("tokens", SECOND, 400, 400),),
]
# The script as it is, with its clock read from a key and with nothing expiring on the real one.
ON_GIVEN_TIME = """
local server = redis
local redis = {pcall = function(command, ...)
  if command == 'TIME' then return {0, server.call('GET', 'clock')} end
  if command == 'SET' then local key, value = ...; return server.call('SET', key, value) end
  return server.pcall(command, ...)
end}
"""


def random_request(rng, member, state, limits):
    updates = []
    for name in ["pool", *rng.sample("abc", rng.randrange(3))]:
        limits_id = 0 if rng.random() < 0.9 else 1
        limit, rates = limits[name][limits_id]
        changes = [
            Change(
                rng.randrange(4),
                rate.unit,
                rate.per,
                (state["seen"] - int(rng.expovariate(3 / rate.per))) // bucket_width(rate.per),
                rng.choice([-30.5, -1, 1, 12.25]),
                state["seen"] + 5000,
            )
            for rate in rates
            if rng.random() < 0.2
        ]
        hold = rng.choices([0, LIFT, state["seen"] + 80_000], [60, 1, 2])[0]
        fields = name, rng.choice([0, 0, 1, 2]), limit, rates, limits_id, hold, changes
        names = "name", "slots", "limit", "rates", "limits_id", "hold", "changes"
        updates.append(dict(zip(names, fields, strict=True)))
    demands = [
        WireDemand(
            rng.randrange(len(updates)),
            rng.randint(1, 9),
            {"tokens": rng.choice([0, 3.5, 60])},
            *rng.choices([0, 1], [1, 9], k=2),
        )
        for _ in range(rng.randrange(4))
    ]
    state["serial"] += rng.choices([1, -1], [30, 1])[0]
    wanted = rng.randint(1, 20) if demands else rng.choice([-1, 0])
    fixed = {"format": 1, "member": member, "lease": 300_000}
    return {**fixed, **state, "updates": updates, "demands": demands, "wanted": wanted}


@pytest.mark.slow
def test_python_and_lua_give_the_same_replies(server, name, monkeypatch):
    monkeypatch.setattr(redis_store, "SCRIPT", ON_GIVEN_TIME + redis_store.SCRIPT)
    reasons, granted, epochs = set(), 0, set()
    for seed in range(12):
        rng, clock, stored = random.Random(seed), EPOCH, {}
        limits = {
            scope: [(rng.choice([0, 1, 3, 12]), rng.choice(RATES)) for _ in range(2)]
            for scope in ("pool", *"abc")
        }
        members = {it: {"serial": 0, "epoch": 0, "seen": 0} for it in "wxyz"}
        with closing(redis_store.RedisStore(server.url, f"{name}{seed}")) as lua:
            for step in range(120):
                clock += rng.choices(
                    [300, 9000, 70_000, 2 * SECOND, -9 * SECOND], [30, 50, 20, 2, 1]
                )[0]
                server.client.set("clock", clock)
                if rng.random() < 0.01:
                    stored.pop("pool", None)
                    server.client.delete(f"cuepool:{{{name}{seed}}}:pool")
                member = rng.choice("wxyz")
                request = random_request(rng, member, members[member], limits)
                scopes = [update["name"] for update in request["updates"]]
                records = [json.loads(stored.pop(scope, "{}")) for scope in scopes]
                reply = transact(request, records, clock)
                for scope, record in zip(scopes, records, strict=True):
                    if record.get("expires", 0) > reply.now:
                        stored[scope] = json.dumps(record)
                assert lua.exchange(request) == reply, (seed, step)
                members[member].update(epoch=reply.epoch, seen=reply.now)
                reasons |= {refusal.reason for refusal in reply.refusals}
                granted += sum(map(len, reply.starts))
                epochs.add(reply.epoch)
    assert reasons == {FULL, RATE_LIMITED, HELD}
    assert granted > 1000
    assert len(epochs) > 12


def test_members_that_ask_when_told_to_fill_a_rate_evenly_in_few_requests():
    record, asks_at, starts, requests = {}, dict.fromkeys("wxyz", EPOCH), [], 0
    update = {"name": "pool", "slots": 0, "limit": 0, "rates": RATES[1], "limits_id": 0}
    same = {"format": 1, "lease": SECOND, "epoch": 0, "seen": 0, "demands": [WireDemand(0, 50, {})]}
    same["updates"] = [update | {"hold": 0, "changes": []}]
    while len(starts) < 1000:
        member, requests = min(asks_at, key=asks_at.get), requests + 1
        request = same | {"member": member, "serial": requests, "wanted": 50 + ord(member)}
        reply = transact(request, [record], asks_at[member] + 2000)
        starts += [(reply.now + ahead, member) for ahead in reply.starts[0]]
        asks_at[member] = reply.now + reply.refusals[0].ask_in
    times = [at for at, _ in starts]
    assert {b - a for a, b in pairwise(times)} <= set(range(5000, 10_001))
    assert times[999] - times[0] < 1.01 * 5 * SECOND
    assert most_in_window(times, SECOND) == 200
    assert all(240 <= share <= 265 for share in Counter(it for _, it in starts).values())
    assert requests < 270


async def nothing():
    pass


CENTURY = 100 * 365 * 86400


async def assert_sample_counts(shared):
    """In the samples, the key "alice" has had both of its starts of the century."""
    pool = Pool(5, per_key_rate=Rate(2, per=CENTURY, burst=2), shared=shared)
    await pool.run(nothing, key="bob")
    with pytest.raises(TimeoutError, match="comes before its next start"):
        await pool.run(nothing, key="alice", deadline=5)


def local_file(folder, script):
    path = folder / "sample.cuepool" / "1" / "ledger.db"
    path.parent.parent.mkdir(0o700)
    path.parent.mkdir()
    with closing(sqlite3.connect(path)) as file:
        file.executescript(script)
    return Shared("sample", folder)


async def test_a_local_store_of_format_1_is_read(tmp_path):
    await assert_sample_counts(local_file(tmp_path, (SAMPLES / "format-1.sql").read_text()))


async def test_redis_entries_of_format_1_are_read(server):
    for key, value in json.loads((SAMPLES / "format-1.json").read_text()).items():
        server.client.set(key, bytes.fromhex(value))
    await assert_sample_counts(Shared("sample", server.url))


async def test_a_newer_local_format_is_refused_and_left_alone(tmp_path):
    shared = local_file(tmp_path, "PRAGMA user_version = 2; CREATE TABLE other (thing)")
    [path] = tmp_path.rglob("*.db")
    before = path.read_bytes()
    with pytest.raises(SharedStoreError, match=r"holds format 2.*upgrade"):
        await Pool(1, shared=shared).run(nothing)
    assert path.read_bytes() == before


async def test_a_newer_format_in_redis_is_refused_and_left_alone(server, name):
    key, newer = f"cuepool:{{{name}}}:pool", b"\x81\xa6format\x02"
    server.client.set(key, newer)
    with pytest.raises(SharedStoreError, match=r"holds format 2.*upgrade"):
        await Pool(1, shared=Shared(name, server.url)).run(nothing)
    assert server.client.get(key) == newer


async def test_redis_entries_hide_keys_share_a_slot_and_expire(server, name):
    pool = Pool(5, per_key_rate=Rate(1, per=0.3), shared=Shared(name, server.url))
    async with pool.slot(key="alice@example.com"), pool.slot(key="bob"):
        keys = server.client.keys(f"*{name}*")
        assert len(keys) == 3
        assert len({key_slot(key) for key in keys}) == 1
        assert not any(b"alice" in key + server.client.get(key) for key in keys)
    await until(lambda: len(server.client.keys(f"*{name}*")) == 1)
    assert 0 < server.client.ttl(f"cuepool:{{{name}}}:pool") <= 61


async def test_local_entries_hide_keys_and_expire(tmp_path):
    def scopes():
        with closing(sqlite3.connect(next(tmp_path.rglob("*.db")))) as file:
            return file.execute("SELECT count(*) FROM scopes").fetchone()[0]

    pool = Pool(5, per_key_rate=Rate(1, per=0.3), shared=Shared("name", tmp_path))
    async with pool.slot(key="alice@example.com"), pool.slot(key="bob"):
        assert scopes() == 3
        assert not any(b"alice" in path.read_bytes() for path in tmp_path.rglob("ledger*"))
    await pool.run(nothing)  # whose booking tells the store that the keys are free
    time.sleep(0.35)
    for _ in range(16):
        await pool.run(nothing)
    assert scopes() == 1
