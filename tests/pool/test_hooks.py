"""Hooks and stats."""

import asyncio
import dataclasses

import pytest

from cuepool import (
    Hooks,
    KeyStats,
    Pool,
    PoolStats,
    PoolTimeoutError,
    Retry,
    TaskCancelEvent,
    TaskErrorEvent,
    TaskRetryEvent,
    TaskStartEvent,
    TaskSuccessEvent,
)

from ..loops import now
from .support import (
    Events,
    Work,
    always,
    assert_whole,
    boom,
    ending_of,
    every_collection,
    every_front,
    fail_after,
    later,
    load,
    nap,
    same,
    totals,
)

HOOKS = ["on_start", "on_success", "on_error", "on_retry", "on_cancel"]


def add_one_of_each(pool):
    """Tasks that set off every hook."""
    handles = [pool.add(nap, 1), pool.add(fail_after, 1, retry=1, key="k"), pool.add(nap, 9)]
    later(5, handles[-1].cancel)
    return handles


@every_front
async def test_the_events_of_a_task_that_succeeds_on_its_retry(call):
    events = Events()
    pool = Pool(1, hooks=events.hooks, retry=Retry(retries=1, min_delay=4))
    pool.add(nap, 3, key="first")
    await call(pool, Work(2, fails=lambda item: now() == 5), "value", key="k")
    seen = [event for _, event in events if event.key == "k"]
    id, error = seen[0].id, seen[1].error
    assert seen == [
        TaskStartEvent(id=id, key="k", attempt=1, waited=3),
        TaskRetryEvent(id=id, key="k", attempt=1, duration=2, error=error, delay=4),
        TaskStartEvent(id=id, key="k", attempt=2, waited=0),
        TaskSuccessEvent(id=id, key="k", attempt=2, duration=2, value="value"),
    ]


@every_front
async def test_a_final_failure_is_an_error_and_not_a_retry(call):
    events = Events()
    error = await ending_of(call(Pool(1, hooks=events.hooks), nap, 9, timeout=2, retry=1))
    assert events.kinds == ["start", "retry", "start", "error"]
    assert isinstance(events.of("retry")[0].error, PoolTimeoutError)
    assert events.of("error") == [
        TaskErrorEvent(id=error.task_id, key=None, attempt=2, duration=2, error=error)
    ]


async def test_a_task_cancelled_in_any_state_has_one_cancel_event():
    events = Events()
    pool = Pool(1, hooks=events.hooks)
    pool.add(boom, id="retrying", retry=Retry(retries=1, min_delay=9))
    pool.add(nap, 9, id="running")
    pool.add(nap, 9, id="queued")
    later(2, pool.cancel, "why")
    await pool.drain()
    assert events.of("cancel") == [
        TaskCancelEvent(id="queued", key=None, attempt=0, duration=0, reason="why", waited=2),
        TaskCancelEvent(id="retrying", key=None, attempt=1, duration=0, reason="why"),
        TaskCancelEvent(id="running", key=None, attempt=1, duration=2, reason="why"),
    ]


@every_collection
async def test_every_item_that_was_read_has_one_final_event_and_its_own_id(collect):
    events = Events()
    pool = Pool(2, hooks=events.hooks)
    later(2.5, pool.cancel)
    await ending_of(collect(pool, Work(), range(20), buffer=4))
    final = [event.id for kind, event in events if kind != "start"]
    assert len(final) == len(set(final)) == pool.stats().completed
    assert {event.id for event in events.of("start")} < set(final)


@every_front
async def test_a_list_of_hooks_is_told_in_order_before_the_caller(call):
    order = []
    hooks = [Hooks(on_success=lambda event, n=n: order.append(n)) for n in range(2)]
    await call(Pool(1, hooks=[*hooks, Hooks()]), same)
    assert order == [0, 1]


@pytest.mark.parametrize("name", HOOKS)
@pytest.mark.parametrize("error", [KeyError, asyncio.CancelledError, StopIteration])
async def test_a_hook_that_raises_is_logged_and_changes_nothing(name, error, caplog):
    def fail(event):
        raise error

    events = Events()
    pool = Pool(1, hooks=[Hooks(**{name: fail}), events.hooks])
    handles = add_one_of_each(pool)
    await asyncio.gather(*handles, return_exceptions=True)
    assert [handle.status for handle in handles] == ["succeeded", "failed", "cancelled"]
    logged = [(record.name, record.exc_info[0]) for record in caplog.records]
    assert logged == [("cuepool", error)] * len(events.of(name[3:])) != []


@pytest.mark.parametrize("name", HOOKS)
@pytest.mark.parametrize("action", ["add", "cancel", "clear_queue", "resize", "handles"])
async def test_any_hook_may_call_the_pool(name, action, caplog):
    def hook(event):
        if actions:
            actions.pop()()

    events = Events()
    pool = Pool(1, hooks=[Hooks(**{name: hook}), events.hooks])
    handles = add_one_of_each(pool)
    calls = {
        "add": lambda: handles.append(pool.add(nap, 1, key="k")),
        "resize": lambda: pool.resize(concurrency=3),
        "handles": lambda: [handle.cancel() for handle in handles],
    }
    actions = [calls.get(action) or getattr(pool, action)]
    await nap(6)
    await asyncio.gather(*handles, return_exceptions=True)
    final = [event.id for kind, event in events if kind not in ("start", "retry")]
    assert sorted(final) == sorted(handle.id for handle in handles)
    assert (actions, caplog.records, pool.stats().completed) == ([], [], len(handles))
    await assert_whole(pool)


async def test_a_cancel_from_an_error_hook_comes_before_the_next_task_starts():
    pool, work = Pool(1, hooks=Hooks(on_error=lambda event: pool.cancel())), Work(fails=always)
    await asyncio.gather(*(pool.add(work, item) for item in range(3)), return_exceptions=True)
    assert (work.started, totals(pool)) == ([0], (0, 1, 2))


async def test_hooks_that_keep_adding_do_not_recurse():
    def again(event):
        if pool.stats().cancelled < 3000:
            pool.add(same, 0).cancel()

    pool = Pool(1, hooks=Hooks(on_cancel=again))
    pool.add(same, 0).cancel()
    await pool.drain()
    assert totals(pool) == (0, 0, 3000)


async def test_a_hook_sees_stats_that_already_count_its_event():
    def look(event):
        seen.append((load(pool), totals(pool)))

    pool, seen = Pool(1, hooks=Hooks(on_start=look, on_success=look)), []
    await pool.run(nap, 1)
    assert seen == [((0, 1, 0), (0, 0, 0)), ((0, 0, 0), (1, 0, 0))]


async def test_stats_count_every_task_in_one_place():
    pool = Pool(2, per_key_concurrency=1)
    await pool.run(same, 0, key="done")
    await ending_of(pool.run(boom, retry=2))
    pool.add(same, 0).cancel()
    pool.add(boom, key="a", retry=Retry(retries=1, min_delay=9))
    for key in ("a", "b", "b", None, "c"):
        pool.add(nap, 9, key=key)
    await nap(1)
    assert pool.stats() == PoolStats(
        queued=3,
        running=2,
        retrying=1,
        succeeded=1,
        failed=1,
        cancelled=1,
        completed=3,
        retried=3,
        concurrency=2,
        per_key_concurrency=1,
        oldest_wait=1,
        waiting_for="slots",
        keys=(
            KeyStats("a", 1, 0, 1, waiting_for="backoff"),
            KeyStats("b", 1, 1, 0, waiting_for="key"),
            KeyStats("c", 1, 0, 0, waiting_for="slots"),
        ),
    )
    pool.cancel()
    await pool.drain()


async def test_stats_are_a_frozen_snapshot():
    pool = Pool(1)
    pool.add(nap, 1, key="k")
    stats = pool.stats()
    assert repr(pool) == "<Pool concurrency=1 running=1 queued=0 retrying=0>"
    await pool.drain()
    assert (stats.running, stats.keys[0].running, pool.stats().keys) == (1, 1, ())
    for snapshot in (stats, stats.keys[0]):
        with pytest.raises(dataclasses.FrozenInstanceError):
            snapshot.running = 0


@every_collection
async def test_stats_keep_up_with_a_collection(collect):
    pool, seen = Pool(1), []
    await collect(pool, lambda item: seen.append((load(pool), totals(pool))), range(4))
    assert seen == [((0, 1, 0), (done, 0, 0)) for done in range(4)]
