"""Real processes under load, with faults. A checker outside the pools sees every start and end."""

import shutil
import signal
import time

import pytest

from .processes import long, most_in_window, wait_until
from .servers import Relay

pytestmark = pytest.mark.slow

RATE = (100, 1)
LOAD = {"slots": 4, "rate": RATE, "keys": 6, "seconds": 0.03}


def quick_on(kind):
    """Both stores, one of them only in the long form."""
    kinds = [pytest.param(it, marks=() if it == kind else long) for it in ("local", "redis")]
    return pytest.mark.parametrize("store", kinds, indirect=True)


def test_processes_keep_slots_keys_a_rate_and_a_hold_together(fleet, store):
    fleet.add(store, 3, **LOAD)
    fleet.go()
    fleet.await_starts(25)
    fleet.tell(fleet.members[0], "overload 0.5")
    refused = fleet.await_event("overload").time
    wait_until(lambda: fleet.starts(since=refused + 0.5))
    fleet.finish()
    fleet.check(4, RATE)
    assert not fleet.starts(since=refused + 0.2, until=refused + 0.5)
    assert not fleet.events("log")


@long
@pytest.mark.parametrize(
    "limits",
    [{"slots": 50, "rate": (200, 1)}, {"slots": 8}, {"slots": 1}, {"slots": 8, "keys": 1}],
    ids=["a rate", "slots", "one slot", "one key"],
)
def test_busy_processes_get_even_shares_however_many_tasks_they_have(fleet, store, limits):
    for buffer in (20, 20, 100, 2000):
        fleet.add(store, **limits, buffer=buffer)
    fleet.go()
    since = time.monotonic()
    fleet.await_starts(60)
    shares = [len(fleet.starts(member=it, since=since)) for it in fleet.members]
    assert all(abs(share / (sum(shares) / 4) - 1) <= 0.2 for share in shares), shares
    fleet.check(limits["slots"], limits.get("rate"))


@quick_on("redis")
def test_a_killed_holders_slot_and_key_come_free_within_the_lease(fleet, store):
    victim = fleet.add(store, 2, **LOAD, lease=0.6)
    fleet.go()
    fleet.tell(victim, "hang")
    key = fleet.await_event("hanging").key
    fleet.kill(victim)
    killed = time.monotonic()
    wait_until(lambda: key in {it.key for it in fleet.events("start", since=killed)}, 2)
    fleet.finish()
    fleet.check(4, RATE)


@pytest.mark.posix
def test_a_kill_in_the_middle_of_a_write_damages_nothing(fleet, tmp_path):
    fleet.add(str(tmp_path), **LOAD, lease=0.6)
    victim = fleet.add(str(tmp_path), **LOAD, lease=0.6, in_write=signal.SIGKILL)
    fleet.go()
    fleet.tell(victim, "arm")
    assert victim.wait(10) == -signal.SIGKILL
    fleet.kill(victim, fleet.await_event("signalled").time)
    fleet.await_starts(20)
    fleet.finish()
    fleet.check(4, RATE)
    assert not fleet.events("log")


@long
def test_kills_at_any_moment_of_heavy_traffic(fleet, store):
    fleet.add(store, 6, slots=20, keys=200, seconds=0, lease=1)
    fleet.go()
    for victim in fleet.members[2:]:
        fleet.await_starts(200)
        fleet.kill(victim)
    fleet.await_starts(200)
    fleet.finish()
    fleet.check(20)


@pytest.mark.posix
@long
def test_a_stopped_process_loses_its_lease_and_says_so(fleet, store):
    victim = fleet.add(store, 3, **LOAD, lease=0.8)
    fleet.go()
    fleet.tell(victim, "hang")
    key = fleet.await_event("hanging").key
    victim.send_signal(signal.SIGSTOP)
    stopped = time.monotonic()
    wait_until(lambda: key in {it.key for it in fleet.events("start", since=stopped + 0.1)}, 3)
    time.sleep(0.3)
    victim.send_signal(signal.SIGCONT)
    fleet.await_event("aborted", victim)
    fleet.await_starts(10)
    fleet.finish()
    fleet.check(4, RATE, lapsed=[victim])
    assert len([it for it in fleet.logs(victim) if "could not be renewed" in it]) == 1


@pytest.mark.posix
@quick_on("redis")
def test_a_machine_that_sleeps_past_its_lease_says_so(fleet, store):
    victim = fleet.add(store, 2, **LOAD, lease=0.6)
    fleet.go()
    fleet.tell(victim, "hang")
    key = fleet.await_event("hanging").key
    fleet.tell(victim, "sleep")
    asleep = fleet.await_event("asleep").time
    wait_until(lambda: key in {it.key for it in fleet.events("start", since=asleep + 0.1)}, 5)
    victim.send_signal(signal.SIGCONT)
    wait_until(lambda: fleet.events("aborted", victim), 5)
    fleet.await_starts(10)
    fleet.finish()
    assert len([it for it in fleet.logs(victim) if "could not be renewed" in it]) == 1


@pytest.mark.posix
def test_a_process_that_is_stopped_in_a_write_stops_nobody_else(fleet, tmp_path):
    other = fleet.add(str(tmp_path), **LOAD, lease=1)
    victim = fleet.add(str(tmp_path), **LOAD, lease=1, in_write=signal.SIGSTOP)
    fleet.go()
    fleet.tell(victim, "arm")
    fleet.await_event("signalled")
    fleet.await_starts(20, [other])
    victim.send_signal(signal.SIGCONT)
    fleet.await_starts(5)
    fleet.finish()
    fleet.check(4, RATE, lapsed=[victim])
    assert not fleet.logs(other)


@quick_on("local")
def test_a_blocked_loop_keeps_its_lease_and_starts_nothing_stale(fleet, store):
    blocked = fleet.add(store, 2, **LOAD, lease=0.6)
    fleet.go()
    fleet.tell(blocked, "block 1")
    time.sleep(1)
    fleet.await_starts(10)
    fleet.finish()
    fleet.check(4, RATE)
    assert not fleet.events("log")


@long
@pytest.mark.parametrize("skew", [3600, -3600])
def test_a_clock_that_is_an_hour_off_changes_nothing(fleet, store, skew):
    fleet.add(store, 2, **LOAD)
    fleet.add(store, **LOAD, skew=skew)
    fleet.go()
    fleet.await_starts(50)
    fleet.finish()
    fleet.check(4, RATE)
    assert not fleet.events("log")


def start_with_a_hanging_task(fleet, store):
    fleet.add(store, 2, **LOAD, buffer=1000)
    fleet.go()
    fleet.tell(fleet.members[0], "hang")
    fleet.await_event("hanging")


def go_on_and_check(fleet):
    """The hanging task keeps its slot and key throughout, or the checker would object."""
    fleet.await_starts(1, fleet.members[1:])
    time.sleep(0.4)
    fleet.check(4, RATE)
    assert not fleet.events("aborted")


def test_redis_is_killed_and_comes_back_empty(fleet, own_server):
    start_with_a_hanging_task(fleet, own_server.url)
    own_server.kill()
    killed = time.monotonic()
    time.sleep(0.4)
    assert not fleet.starts(since=killed + 0.2)
    own_server.start()
    go_on_and_check(fleet)
    for member in fleet.members:
        wait_until(lambda it=member: len(fleet.logs(it)) > 2)
        lost, back, emptied = fleet.logs(member)
        assert "is lost" in lost
        assert "is back" in back
        assert "has lost records" in emptied


@long
@pytest.mark.parametrize("command", ["SCRIPT FLUSH", "FLUSHALL", "CLIENT KILL TYPE normal"])
def test_redis_forgets_scripts_data_or_clients(fleet, own_server, command):
    fleet.add(own_server.url, 3, **LOAD)
    fleet.go()
    for _ in range(3):
        own_server.client.execute_command(*command.split())
        fleet.await_starts(15)
    fleet.finish()
    fleet.check(4, RATE)


@long
def test_redis_comes_back_from_an_old_snapshot(fleet, own_server):
    fleet.add(own_server.url, 2, **LOAD, buffer=1000)
    fleet.go()
    own_server.client.save()
    fleet.tell(fleet.members[0], "hang")
    fleet.await_event("hanging")
    fleet.await_starts(5)
    own_server.kill()
    own_server.start()
    time.sleep(0.2)
    go_on_and_check(fleet)


@pytest.mark.posix
@long
def test_redis_stays_away_for_longer_than_the_lease(fleet, own_server):
    holder = fleet.add(own_server.url, 2, **LOAD, lease=0.8)
    fleet.go()
    fleet.tell(holder, "hang")
    fleet.await_event("hanging")
    own_server.process.send_signal(signal.SIGSTOP)
    stopped = time.monotonic()
    assert fleet.await_event("aborted").time < stopped + 1.3
    time.sleep(2)
    own_server.process.send_signal(signal.SIGCONT)
    fleet.await_starts(20)
    fleet.finish()
    fleet.check(4, RATE)


@long
def test_a_slow_connection_gets_starts_too(fleet, server):
    with Relay(server.port) as relay:
        relay.delay = 0.06
        fleet.add(server.url, 2, **LOAD)
        fleet.add(relay.url, **LOAD)
        fleet.go()
        fleet.await_starts(8)
        fleet.finish()
    fleet.check(4)
    # Its starts come a trip later than they were booked for, and are reported after another.
    assert most_in_window(fleet.starts(), 1) <= 100 + 4


@long
def test_a_connection_is_cut_and_loses_replies(fleet, server):
    with Relay(server.port) as relay:
        fleet.add(server.url, **LOAD)
        fleet.add(relay.url, 2, **LOAD)
        fleet.go()
        for silence in (0, 0.1, 0.1, 0.1, 2.5):
            relay.loses_replies = True
            time.sleep(silence)
            relay.loses_replies = False
            relay.cut()
            fleet.await_starts(5)
        fleet.finish()
    fleet.check(4, RATE)


def overwrite(folder, content):
    for path in folder.rglob("ledger*"):
        path.write_bytes(content)


@pytest.mark.parametrize(
    "harm",
    [
        pytest.param(lambda it: shutil.rmtree(it, ignore_errors=True), id="folder deleted"),
        pytest.param(lambda it: next(it.rglob("*.db")).unlink(), id="file deleted", marks=long),
        pytest.param(lambda it: overwrite(it, b""), id="emptied", marks=long),
        pytest.param(lambda it: overwrite(it, b"junk" * 5000), id="overwritten", marks=long),
    ],
)
def test_the_local_stores_files_are_deleted_or_damaged(fleet, tmp_path, harm):
    start_with_a_hanging_task(fleet, str(tmp_path / "store"))
    harm(tmp_path / "store")
    time.sleep(0.2)
    go_on_and_check(fleet)
