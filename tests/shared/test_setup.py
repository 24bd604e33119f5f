"""Names, folders and URLs, good and bad, and what is shown of a wait."""

import asyncio
import os
import pickle
import shutil
import socket
import sqlite3
import stat
import subprocess
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from cuepool import (
    Pool,
    PoolValidationError,
    Rate,
    Shared,
    SharedStoreError,
    Timeline,
    otel,
    stream,
)
from cuepool._watching import progress

from .processes import long
from .test_contract import DAY, is_out_of_quota, nothing, until

pytestmark = pytest.mark.real_time

as_root = pytest.mark.skipif(
    os.name != "posix" or os.geteuid() != 0, reason="only root can give a file away"
)
SOMEONE_ELSE = 54321


def told(error):
    return "".join(traceback.format_exception(error, limit=0)) + repr(error.__context__)


@pytest.mark.parametrize(
    "name", ["", ".", "..", "../up", "/abs", "a/b", "a\\b", "a\0", "a\n", "{a}", "x" * 81, 7, None]
)
def test_bad_names(name):
    with pytest.raises(PoolValidationError, match="the name of shared limits must be"):
        Shared(name)


@pytest.mark.parametrize(
    "store",
    [
        "",
        7,
        "localhost:6379",
        ":hunter2@localhost:6379/0",
        "http://:hunter2@localhost",
        "redis:/localhost",
        "redis://",
        "redis://:hunter2@localhost:port",
        "redis://:hunter2/x@localhost",
        "redis://user:1?hunter2@localhost",
        "redis://user:1#hunter2@localhost",
        "redis://:hunter2@localhost/db",
        "unix://",
    ],
)
def test_bad_stores(store):
    with pytest.raises(PoolValidationError, match="store must be") as caught:
        Shared("name", store)
    assert "hunter2" not in told(caught.value)


def test_other_bad_options(monkeypatch):
    with pytest.raises(PoolValidationError, match="a URL or a folder goes second") as caught:
        Pool(1, shared="redis://:hunter2@localhost")
    assert "hunter2" not in told(caught.value)
    with pytest.raises(PoolValidationError, match="shared must be a name or a Shared"):
        Pool(1, shared=True)
    with pytest.raises(PoolValidationError, match="lease must be at least"):
        Shared("name", lease=0)
    with pytest.raises(PoolValidationError, match="concurrency must be True or False"):
        Shared("name", concurrency=5)
    for fallback in (0, True, 1.5):
        with pytest.raises(PoolValidationError, match="fallback must be"):
            Shared("name", fallback=fallback)
    monkeypatch.setitem(sys.modules, "redis", None)
    with pytest.raises(ImportError, match=r"cuepool\[redis\]"):
        Pool(1, shared=Shared("name", "redis://localhost"))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rediss://me:hunter2@localhost:1/2", "rediss://localhost:1/2"),
        ("unix:///run/redis?password=hunter2", "unix:///run/redis"),
    ],
)
def test_a_repr_has_no_password_and_a_copy_has(url, shown):
    shared = Shared("name", url)
    assert repr(shared) == f"Shared('name', '{shown}', lease=10, concurrency=True)"
    assert pickle.loads(pickle.dumps(shared)) == shared


def test_a_pool_that_shares_nothing_imports_none_of_it():
    script = "import cuepool, sys; cuepool.blocking.Pool(1).run(id, 1); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "cuepool._driver" in modules
    assert "_shared" not in modules


@pytest.mark.posix
async def test_a_name_alone_uses_a_private_folder_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    umask = os.umask(0)
    try:
        await Pool(1, shared="billing:api").run(nothing)
    finally:
        os.umask(umask)
    assert (tmp_path / ".local/state/cuepool/billing%3Aapi.cuepool/1/ledger.db").exists()
    assert {stat.S_IMODE(it.stat().st_mode) for it in tmp_path.rglob("*")} == {0o600, 0o700}


def link_to_elsewhere(parent):
    (parent / "elsewhere").mkdir(0o700)
    (parent / "name.cuepool").symlink_to(parent / "elsewhere")


def give_away(path):
    path.mkdir(0o700, exist_ok=True)
    os.chown(path, SOMEONE_ELSE, -1)


@pytest.mark.posix
@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (link_to_elsewhere, "is a link"),
        (lambda it: (it / "name.cuepool").mkdir(0o755), "open to other users"),
        (lambda it: it.chmod(0o777), "other users can write"),
        (lambda it: (it.rmdir(), it.touch()), "Not a directory"),
        pytest.param(lambda it: give_away(it / "name.cuepool"), "another user's", marks=as_root),
        pytest.param(give_away, "belongs to another user", marks=as_root),
    ],
)
async def test_a_folder_that_is_not_private_is_refused(tmp_path, prepare, message):
    (parent := tmp_path / "parent").mkdir(0o700)
    prepare(parent)
    with pytest.raises(SharedStoreError, match=message):
        await Pool(1, shared=Shared("name", parent)).run(nothing)
    assert not list(tmp_path.rglob("ledger*"))


@pytest.mark.posix
@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="as in a Linux container")
async def test_a_container_with_a_read_only_root_and_an_empty_dir(tmp_path, monkeypatch, name):
    (volume := tmp_path / "tmp").mkdir()
    volume.chmod(0o777)
    monkeypatch.setenv("HOME", str(tmp_path / "missing"))
    monkeypatch.setattr(tempfile, "tempdir", str(volume))
    with pytest.raises(SharedStoreError, match=r'chmod \+t .* Shared\(name, "/dev/shm"\)'):
        await Pool(1, shared=Shared(name, volume)).run(nothing)
    for shared in (name, Shared(name, "/dev/shm")):
        await Pool(1, rate=Rate(1, per=DAY), shared=shared).run(nothing)
        assert await is_out_of_quota(Pool(1, rate=Rate(1, per=DAY), shared=shared))
    await asyncio.sleep(0.1)  # the last pool leaves the line
    for parent in (f"/dev/shm/cuepool-{os.geteuid()}", "/dev/shm"):
        shutil.rmtree(Path(parent, f"{name}.cuepool"))


async def test_sqlite_without_json_is_named_and_harms_no_store(tmp_path, monkeypatch, caplog):
    class WithoutJson(sqlite3.Connection):
        def execute(self, statement, *values):
            return super().execute(statement.replace("json_", "missing_json_"), *values)

    def new_pool():
        return Pool(1, rate=Rate(1, per=DAY), shared=Shared("name", tmp_path))

    await new_pool().run(nothing)
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=WithoutJson))
        with pytest.raises(SharedStoreError, match=r"JSON functions.*missing_json_"):
            await new_pool().run(nothing)
    assert "damaged" not in caplog.text
    assert await is_out_of_quota(new_pool())


async def test_after_a_reboot_a_quota_holds_and_old_leases_end(tmp_path):
    script = f"""if True:
        import os, time
        time.monotonic = lambda clock=time.monotonic: clock() + 10**7  # up for months
        import cuepool
        shared = cuepool.Shared("name", {str(tmp_path)!r}, lease=0.3)
        rate = cuepool.Rate(2, per={DAY}, burst=2)
        cuepool.blocking.Pool(1, rate=rate, shared=shared).run(os._exit, 9)
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    pool = Pool(1, rate=Rate(2, per=DAY, burst=2), shared=Shared("name", tmp_path))
    assert await asyncio.wait_for(pool.run(nothing), 5) == "ran"
    assert await is_out_of_quota(pool)


@pytest.mark.posix
async def test_passwords_and_sockets(start_server, caplog):
    server = start_server(password="hunter2/@")
    right = f"redis://:hunter2%2F%40@127.0.0.1:{server.port}/1"
    for url in (right, f"unix://{server.socket}?password=hunter2%2F%40"):
        assert await Pool(1, shared=Shared("name", url)).run(nothing) == "ran"
    for url in (right.replace("%40", ""), f"{right}?no_such_option=1"):
        with pytest.raises(SharedStoreError, match="cannot be used") as caught:
            await Pool(1, shared=Shared("name", url)).run(nothing)
        assert "hunter2" not in told(caught.value) + caplog.text


async def test_a_store_that_is_not_there_stops_a_collection_and_is_tried_again(own_server):
    own_server.kill()
    pool = Pool(2, shared=Shared("name", own_server.url))
    with pytest.raises(SharedStoreError, match=rf"'name' \({own_server.url}\) cannot be") as caught:
        await pool.map_settled(nothing, iter(int, 1))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    own_server.start()
    await asyncio.sleep(1)
    assert await pool.run(nothing) == "ran"


@long
async def test_a_store_that_never_answers_gives_an_error_within_five_seconds():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"redis://127.0.0.1:{silent.getsockname()[1]}?socket_timeout=8"
        with pytest.raises(SharedStoreError, match="does not answer"):
            await asyncio.wait_for(Pool(1, shared=Shared("name", url)).run(nothing), 5)


async def test_a_quota_is_written_back_to_an_empty_store(own_server):
    rate, shared = Rate(3, per=DAY, burst=3), Shared("name", own_server.url)
    pool = Pool(5, rate=rate, shared=shared)
    await pool.map(nothing, range(2))
    own_server.client.flushall()
    assert await pool.run(nothing) == "ran"
    assert await is_out_of_quota(Pool(5, rate=rate, shared=shared))


async def test_a_lease_that_runs_out_aborts_a_records_signal(own_server, caplog):
    async def work(item, ctx):
        own_server.kill()
        await ctx.signal.wait()
        return ctx.signal.reason

    pool = Pool(1, shared=Shared("name", own_server.url, lease=0.2))
    [reason] = [it async for it in stream([1]).map_async(work, pool=pool)]
    assert isinstance(reason, SharedStoreError)
    assert caplog.text.count("could not be renewed") == 1


async def test_watchers_show_a_wait_for_other_processes(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(progress._Log, "interval", 0.05)
    shared, timeline, reader = Shared("name", tmp_path), Timeline(), InMemoryMetricReader()
    telemetry = otel.hooks(meter_provider=MeterProvider([reader]))
    pool = Pool(1, shared=shared, hooks=[timeline, telemetry])

    def waits():
        [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
        [metric] = [it for it in scope.metrics if it.name == "cuepool.shared.waiting"]
        return [it.attributes["cuepool.reason"] for it in metric.data.data_points if it.value]

    async with Pool(1, shared=shared).slot():
        job = asyncio.ensure_future(pool.map(nothing, [1], progress=True))
        await until(lambda: pool.stats().shared_wait == "slots")
        await asyncio.sleep(0.3)
        assert waits() == ["slots"]
    await job
    assert waits() == []
    assert "waiting for shared slots" in capsys.readouterr().err
    assert "other processes" in str(timeline.summary())
