"""`add`, `run` and handles."""

import asyncio
from datetime import timedelta
from functools import partial
from typing import assert_type

from cuepool import AbortSignal, Pool, Retry, TaskHandle, TaskKey, TaskStatus

from . import functions as f
from .functions import Response


async def add_gives_a_handle_of_the_result(pool: Pool) -> None:
    assert_type(pool.add(f.ping), TaskHandle[Response])
    assert_type(pool.add(f.fetch, "a"), TaskHandle[Response])
    assert_type(pool.add(f.read, "a"), TaskHandle[Response])
    assert_type(pool.add(f.post, "a", b""), TaskHandle[Response])
    assert_type(pool.add(f.post, "a", b"", 2), TaskHandle[Response])
    assert_type(pool.add(f.ping_task), TaskHandle[Response])
    assert_type(pool.add(f.fetch_task, "a"), TaskHandle[Response])
    assert_type(pool.add(f.fetch_task_keyword, "a"), TaskHandle[Response])
    assert_type(pool.add(f.read_task, "a"), TaskHandle[Response])
    assert_type(pool.add(f.read_task_keyword, "a"), TaskHandle[Response])
    assert_type(pool.add(lambda: f.fetch("a")), TaskHandle[Response])
    assert_type(pool.add(lambda: f.read("a")), TaskHandle[Response])
    assert_type(pool.add(f.Client().get, "a"), TaskHandle[Response])
    assert_type(pool.add(f.Client(), "a"), TaskHandle[Response])
    assert_type(pool.add(partial(f.fetch, "a")), TaskHandle[Response])


async def run_gives_the_result(pool: Pool) -> None:
    assert_type(await pool.run(f.ping), Response)
    assert_type(await pool.run(f.fetch, "a"), Response)
    assert_type(await pool.run(f.read, "a"), Response)
    assert_type(await pool.run(f.ping_task), Response)
    assert_type(await pool.run(f.fetch_task, "a"), Response)
    assert_type(await pool.run(f.fetch_task_keyword, "a"), Response)
    assert_type(await pool.run(f.read_task, "a"), Response)
    assert_type(await pool.run(f.read_task_keyword, "a"), Response)
    assert_type(await pool.run(lambda: f.fetch("a")), Response)
    assert_type(await pool.run(lambda: f.read("a")), Response)
    assert_type(asyncio.create_task(pool.run(f.ping)), asyncio.Task[Response])


async def every_option_is_accepted(pool: Pool, signal: AbortSignal) -> None:
    pool.add(f.ping, key=("a", 1), signal=signal, timeout=1, retry=2, id="x", priority=1)
    pool.add(f.ping, timeout=None, retry=False, executor="thread", cost={"tokens": 1})
    await pool.run(f.ping, timeout=timedelta(seconds=1), retry=Retry(attempts=2))


async def a_handle_keeps_the_type(handle: TaskHandle[Response]) -> TaskHandle[object]:
    assert_type(await handle, Response)
    assert_type(await handle.result(), Response)
    assert_type(await asyncio.gather(*[handle]), list[Response])
    assert_type(handle.id, str)
    assert_type(handle.key, TaskKey)
    assert_type(handle.status, TaskStatus)
    assert_type(handle.done(), bool)
    return handle


async def wrong_calls_are_rejected(pool: Pool, handle: TaskHandle[Response]) -> None:
    pool.add(f.fetch, 1)  # type: ignore[arg-type]
    pool.add(f.fetch)  # type: ignore[arg-type, call-arg]
    pool.add(f.fetch, "a", "b")  # type: ignore[arg-type, call-arg]
    pool.add(f.fetch("a"))  # type: ignore[call-overload]
    pool.add(f.fetch_task, 1)  # type: ignore[arg-type]
    pool.add(f.fetch_task_keyword, 1)  # type: ignore[arg-type]
    pool.add(f.fetch_item, "a")  # type: ignore[arg-type]
    pool.add(f.fetch, url="a")  # type: ignore[call-overload]
    pool.add(f.fetch, "a", timeout="1")  # type: ignore[call-overload]
    pool.add(f.fetch, "a", id=1)  # type: ignore[call-overload]
    pool.add(f.fetch, "a", executor="threads")  # type: ignore[call-overload]
    await pool.run(f.read, 1)  # type: ignore[arg-type]
    await pool.run(f.fetch, "a", retry=1.5)  # type: ignore[call-overload]
    await pool.run(f.ping, buffer=1)  # type: ignore[call-overload]
    handle.status = TaskStatus.FAILED  # type: ignore[misc]
