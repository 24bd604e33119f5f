"""Real Redis servers that fail over, evict keys or forbid commands."""

import asyncio
import secrets
from functools import partial

import pytest

from cuepool import Pool, Rate, Shared, SharedStoreError

from .servers import Relay
from .test_contract import DAY, is_out_of_quota, nothing, until, waiting

pytestmark = pytest.mark.real_time


async def test_a_busy_pool_follows_a_failover_behind_one_address(start_server):
    primary = start_server()
    primary.client.config_set("repl-diskless-sync-delay", 0)
    replica = start_server()
    replica.client.replicaof("127.0.0.1", primary.port)
    await until(lambda: replica.client.info("replication")["master_link_status"] == "up")
    with Relay(primary.port) as address:
        pool = Pool(2, shared=Shared("name", address.url))
        other = Pool(2, shared=Shared("name", replica.url))
        block = pool.slot(key="busy")
        await block.__aenter__()
        await until(lambda: len(replica.client.keys()) == 2)
        replica.client.replicaof("NO", "ONE")
        address.port = replica.port
        primary.client.replicaof("127.0.0.1", replica.port)
        assert await asyncio.wait_for(pool.run(nothing), 5) == "ran"
        async with waiting(other, "key", key="busy"):
            await block.__aexit__(None, None, None)


def start_cache(start_server, policy):
    return start_server("--maxmemory", "4mb", "--maxmemory-policy", policy)


def fill_cache(server, kilobytes=1000):
    """Adds other people's entries."""
    entries = server.client.pipeline(transaction=False)
    for _ in range(kilobytes // 10):
        entries.set(secrets.token_hex(8), bytes(10_000), ex=10 * DAY)
    entries.execute()


def records_of_keys(server):
    return server.client.keys("cuepool:{name}:" + "?" * 32)


@pytest.mark.parametrize("policy", ["volatile-lru", "volatile-ttl", "allkeys-lru"])
async def test_evicted_records_break_no_limit(start_server, policy, caplog):
    server = start_cache(start_server, policy)
    # Redis tells the age of keys to the second, and by default compares only five of them.
    server.client.config_set("maxmemory-samples", 64)
    shared = Shared("name", server.url, lease=60)
    daily = partial(Pool, 50, per_key_rate=Rate(1, per=DAY), shared=shared)
    await daily().map(nothing, range(20), key=int)
    holder = Pool(50, shared=shared)
    block = holder.slot(key="busy")
    await block.__aenter__()
    await asyncio.sleep(1.1)
    # These are younger than the records and older than the backup, which they keep from eviction.
    fill_cache(server)
    await asyncio.sleep(1.1)
    async with asyncio.timeout(20):
        while records_of_keys(server):
            await holder.run(nothing)
            fill_cache(server, kilobytes=100)

    async with waiting(Pool(50, shared=shared), "key", key="busy"):
        await block.__aexit__(None, None, None)
    again = daily()
    for key in range(20):
        again.add(nothing, key=key)
    await until(lambda: all(it.shared_wait == "rate" for it in again.stats().keys))
    assert again.stats().queued == 20
    again.cancel()
    await again.drain()
    assert caplog.text.count(f"maxmemory-policy {policy}") == policy.startswith("allkeys")


@pytest.mark.parametrize("evicted", [["backup"], ["backup", "pool"]])
async def test_an_evicted_backup_is_logged_and_restored_once(start_server, evicted, caplog):
    server, rate = start_cache(start_server, "allkeys-random"), Rate(2, per=DAY, burst=2)
    pool = Pool(5, per_key_rate=rate, shared=Shared("name", server.url))
    await pool.map(nothing, "ab", key=str)
    server.client.delete(records_of_keys(server)[0], *(f"cuepool:{{name}}:{it}" for it in evicted))
    await asyncio.wait_for(pool.map(nothing, "ab", key=str), 5)
    assert await is_out_of_quota(pool, key="a")
    assert await is_out_of_quota(pool, key="b")
    assert "has lost records" in caplog.text


async def test_the_backup_drops_what_has_expired(start_server):
    server = start_cache(start_server, "volatile-lru")
    pool = Pool(50, per_key_rate=Rate(1, per=0.2), shared=Shared("name", server.url))
    await pool.map(nothing, range(50), key=int)
    async with asyncio.timeout(10):
        while set(server.client.hkeys("cuepool:{name}:backup")) != {b"pool", b"cursor"}:
            await pool.run(nothing)


def user_with(server, rules):
    user = secrets.token_hex(4)
    server.client.execute_command("ACL", "SETUSER", user, "on", ">dummy", "~*", *rules.split())
    return f"redis://{user}:dummy@127.0.0.1:{server.port}"


@pytest.mark.parametrize(
    "rules",
    [
        "+@all -script",
        "+@all -script -evalsha",
        "+@all -info",
        "+eval +evalsha +time +mget +set +del",
    ],
)
async def test_few_commands_are_needed(server, name, rules):
    shared = Shared(name, user_with(server, rules))
    server.client.script_flush()
    assert await Pool(1, rate=Rate(1, per=DAY), shared=shared).run(nothing) == "ran"
    assert await is_out_of_quota(Pool(1, rate=Rate(1, per=DAY), shared=shared))


@pytest.mark.parametrize("command", ["time", "mget", "set"])
async def test_a_forbidden_command_is_named(server, name, command):
    pool = Pool(1, shared=Shared(name, user_with(server, f"+@all -{command}")))
    with pytest.raises(SharedStoreError, match=f"the command {command.upper()} failed"):
        await pool.run(nothing)
