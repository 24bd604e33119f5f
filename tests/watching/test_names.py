"""`Pool(name=)` tells pools apart wherever one is spoken of."""

import asyncio
import json

import pytest

from cuepool import (
    Breaker,
    BreakerOpenError,
    Overloaded,
    PoolClosedError,
    PoolDeadlineError,
    PoolFullError,
    PoolTimeoutError,
    PoolValidationError,
    Timeline,
)

from .fronts import fail, forever, nothing


@pytest.mark.parametrize(
    ("option", "kind"), [("timeout", PoolTimeoutError), ("deadline", PoolDeadlineError)]
)
def test_running_out_of_time_names_the_pool(front, option, kind):
    with pytest.raises(kind, match="of pool 'search'"):
        front.pool(1, name="search").run(forever, **{option: 0.01})


def test_the_note_on_a_tasks_own_error_names_the_pool(front):
    with pytest.raises(KeyError) as caught:
        front.pool(1, name="search").run(fail, KeyError())
    assert "of pool 'search'" in caught.value.__notes__[0]


@pytest.mark.parametrize("option", ["max_queued", "max_queued_per_key"])
@pytest.mark.parametrize(("name", "title"), [("search", "pool 'search'"), (None, "the pool")])
def test_a_full_queue_names_the_pool(front, option, name, title):
    pool = front.pool(1, name=name, **{option: 0})
    pool.add(forever, key="secret")
    with pytest.raises(PoolFullError, match=f"{title}.* is full: {option}=0") as caught:
        pool.run(nothing, key="secret")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(("name", "title"), [("search", "pool 'search'"), (None, "the pool")])
def test_a_closed_pool_names_itself(front, name, title):
    pool = front.pool(1, name=name)
    pool.close()
    with pytest.raises(PoolClosedError, match=f"^{title} is closed"):
        pool.add(nothing)
    with pytest.raises(PoolClosedError, match=f"^{title} is closed"):
        pool.map(abs, [1])


@pytest.mark.parametrize("key", [None, "secret"])
def test_a_breaker_names_the_pool_in_its_error_and_its_log_but_never_the_key(front, key, caplog):
    breaker = Breaker(1, when=OSError, give_up=0, scope="key" if key else "pool")
    pool = front.pool(1, name="search", breaker=breaker)
    with pytest.raises(OSError):
        pool.run(fail, OSError(), key=key)
    with pytest.raises(BreakerOpenError, match="pool 'search'") as caught:
        pool.run(nothing, key=key)
    [logged] = caplog.messages
    assert "pool 'search'" in logged and "has given up" in logged
    assert "secret" not in logged + str(caught.value)


def test_the_log_of_a_task_that_outlives_its_grace_names_the_pool(front, caplog):
    may_end = False

    async def stubborn():
        try:
            await forever()
        finally:
            while not may_end:
                await asyncio.sleep(0.005)

    front.pool(1, name="search", timeout=0.01, grace=0.01).add(stubborn)
    front.until(lambda: caplog.messages)
    may_end = True
    assert "of pool 'search' is still running" in caplog.messages[0]


@pytest.mark.parametrize(("given", "shown"), [(None, "search"), ("exported", "exported")])
def test_every_span_and_metric_has_the_pools_name_unless_the_hooks_have_one(
    front, backend, given, shown
):
    pool = front.pool(1, name="search", hooks=backend.hooks(given))
    with pytest.raises(Overloaded):
        pool.run(fail, Overloaded(30))
    metrics = ["attempt.duration", "attempt.wait", "task.ended", "task.active", "hold.time"]
    for signals in [backend.spans(), *(backend.points(f"cuepool.{it}") for it in metrics)]:
        assert {it.attributes["cuepool.pool"] for it in signals} == {shown}


def test_a_timeline_calls_pools_by_their_names(front, tmp_path):
    timeline = Timeline()
    for name in ("EU $search$", None):
        front.pool(1, name=name, hooks=timeline).run(nothing)
    first, second = timeline.summary().split("\n\n")
    assert first.startswith("Pool 'EU $search$':\n") and second.startswith("Pool 2:\n")
    timeline.save(tmp_path / "run.json")
    events = json.loads((tmp_path / "run.json").read_text())["traceEvents"]
    names = [it["args"]["name"] for it in events if it["name"] == "process_name"]
    assert names == ["pool 'EU $search$'", "pool 2"]


def test_repr_has_the_name(front):
    assert "Pool 'search' concurrency=1" in repr(front.Pool(1, name="search"))


def test_a_name_is_text(front):
    with pytest.raises(PoolValidationError, match="name"):
        front.Pool(1, name=7)
