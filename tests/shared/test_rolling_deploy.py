"""Processes of cuepool 0.2 and of this version use one store together."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

from cuepool import Overloaded, Pool, Rate, Shared

from .test_contract import DAY, is_out_of_quota, nothing, until, waiting
from .test_stores import SAMPLES, local_file

pytestmark = pytest.mark.real_time

# What 0.2 sends for `Pool(5, rate=Rate(3, per=DAY, burst=3))` and the key "alice".
RATE = Rate(3, per=DAY, burst=3)
POOL = {"name": "pool", "limit": 5, "quotas": [["", DAY * 10**6, 3, 3]], "terms": 259527538}
ALICE = {"name": "948b0d094e942b322a8d70aa3e600a16", "limit": 1, "quotas": [], "terms": 3305594995}
FULL, RATE_LIMITED, HELD = 1, 2, 3


class OldProcess:
    """Runs the Lua script of 0.2 as that version does."""

    def __init__(self, server, name):
        self._script = server.client.register_script((SAMPLES / "ledger-0.2.lua").read_text())
        self._keys = [f"cuepool:{{{name}}}:{scope['name']}" for scope in (POOL, ALICE)]
        self._state = {"serial": 0, "epoch": 0, "seen": 0}

    def start(self):
        """Ask to start a task of alice's. Returns "started", or the reason for the refusal."""
        starts, refusals = self._send([[1, 1, {}, 1, 1]])
        return "started" if starts[0] else refusals[0][1]

    def end(self, hold_for=0):
        self._send([], hold_for and self._state["seen"] + hold_for * 10**6)

    def _send(self, wishes, hold=0):
        state = self._state
        state["serial"] += 1
        claims = [it | {"places": 0, "hold": hold, "changes": []} for it in (POOL, ALICE)]
        request = {"format": 1, "member": "old", "lease": 60 * 10**6, "wanted": len(wishes)}
        request |= {"claims": claims, "wishes": wishes, **state}
        _, state["seen"], epoch, *_, outcome = self._script(self._keys, [json.dumps(request)])
        assert state["epoch"] in (0, epoch), "it takes the store to have lost something"
        state["epoch"] = epoch
        return json.loads(outcome)


@pytest.fixture(params=["noeviction", "volatile-lru"])
def redis(request, start_server):
    return start_server("--maxmemory", "50mb", "--maxmemory-policy", request.param)


async def test_both_versions_keep_a_key_and_a_rate_together(redis):
    old, new = OldProcess(redis, "name"), Pool(5, rate=RATE, shared=Shared("name", redis.url))
    assert old.start() == "started"
    async with waiting(new, "key", key="alice"):
        old.end()
    async with new.slot(key="alice"):
        assert old.start() == FULL
    await until(lambda: old.start() != FULL)
    assert old.start() == RATE_LIMITED
    assert await is_out_of_quota(new)


async def test_both_versions_keep_each_others_holds(redis):
    async def refused():
        raise Overloaded(60)

    old, new = OldProcess(redis, "name"), Pool(5, shared=Shared("name", redis.url))
    assert old.start() == "started"
    old.end(hold_for=60)
    async with waiting(new, "hold"):
        new.clear_holds()
    with pytest.raises(Overloaded):
        await new.run(refused, key="alice")
    await until(lambda: old.start() == HELD)


async def test_a_new_process_gives_an_old_one_its_turn(redis):
    old, new = OldProcess(redis, "name"), Pool(5, rate=RATE, shared=Shared("name", redis.url))
    async with new.slot(key="alice"):
        assert old.start() == FULL
        second = new.add(nothing, key="alice")
    while (answer := old.start()) == FULL:
        await asyncio.sleep(0.01)
    assert (answer, second.done()) == ("started", False)
    old.end()
    assert await asyncio.wait_for(second, 5) == "ran"


def stored_in(folder):
    with closing(sqlite3.connect(next(folder.rglob("*.db")))) as file:
        return {
            name: json.loads(it) for name, it in file.execute("SELECT name, record FROM scopes")
        }


async def test_a_folders_records_keep_the_shape_that_the_old_version_reads(tmp_path):
    shared = local_file(tmp_path, (SAMPLES / "format-1.sql").read_text())
    old = stored_in(tmp_path)
    holder, waiter = (Pool(5, per_key_rate=RATE, shared=shared) for _ in range(2))
    block = holder.slot(key="bob")
    await block.__aenter__()
    async with waiting(waiter, "key", key="bob"):
        new = stored_in(tmp_path)
        await block.__aexit__(None, None, None)
    [bob] = [record for name, record in new.items() if name not in old]
    alice = old[ALICE["name"]]
    assert new["pool"].keys() >= old["pool"].keys()
    assert bob.keys() >= alice.keys()
    assert bob["meters"][0].keys() >= alice["meters"][0].keys()
    lists = [*bob["holders"].values(), *bob["waiters"].values(), bob["hold"]]
    assert [len(it) for it in lists] == [3, 5, 2]
