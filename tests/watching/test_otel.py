import asyncio
import importlib.metadata
import json
import subprocess
import sys
import threading

import pytest
from opentelemetry import trace

from cuepool import (
    Hooks,
    Pool,
    PoolTimeoutError,
    PoolValidationError,
    Retry,
    blocking,
    otel,
    stream,
)


async def flaky(item, ctx):
    await asyncio.sleep(2)
    if ctx.attempt < 3:
        raise OSError(item)
    return item


async def test_each_retry_is_a_child_of_the_submitter_and_a_parent_of_its_own_spans(backend):
    async def traced(ctx):
        with backend.span("inside"):
            await flaky(None, ctx)

    pool = Pool(1, hooks=backend.hooks(), retry=2)
    with backend.span("submitter"):
        handle = pool.add(traced)
    await handle
    assert backend.ancestry("inside") == [["inside", it, "submitter"] for it in (1, 2, 3)]


async def test_tasks_that_follow_one_another_do_not_inherit_a_span(backend):
    def work(name):
        with backend.span(name):
            pass

    pool = Pool(1, hooks=backend.hooks())
    for name in "ab":
        with backend.span(f"for {name}"):
            pool.add(work, name), pool.add(work, name)
    pool.add(work, "c"), pool.add(work, "c")
    await pool.drain()
    assert backend.ancestry("a") == [["a", 1, "for a"]] * 2
    assert backend.ancestry("b") == [["b", 1, "for b"]] * 2
    assert backend.ancestry("c") == [["c", 1]] * 2


@pytest.mark.parametrize("front", ["map", "stream"])
async def test_collections_and_streams_have_the_same_parents(front, backend):
    async def traced(item, ctx):
        with backend.span("inside"):
            await asyncio.sleep(item)

    pool = Pool(2, hooks=backend.hooks(), timeout=10)
    with backend.span("caller"):
        if front == "map":
            await pool.map(traced, [1, 2, 3])
        else:
            await stream([1, 2, 3]).map_async(traced, pool=pool).drain()
    assert backend.ancestry("inside") == [["inside", 1, "caller"]] * 3


async def test_a_policy_or_a_closing_hook_runs_outside_the_attempts_span(backend):
    def note(_):
        seen.append(trace.get_current_span())
        return True

    seen, hooks = [], [backend.hooks(), Hooks(on_success=note)]
    with backend.span("caller") as caller:
        await Pool(1, hooks=hooks).run(flaky, 1, retry=Retry(retries=2, retry_if=note))
    assert seen == [caller] * 3


@pytest.mark.real_time
async def test_parents_are_right_across_threads_and_their_retries(backend):
    def blocking_call(item, ctx):
        assert threading.current_thread() is not threading.main_thread()
        with backend.span("inside"):
            if ctx.attempt == 1:
                raise OSError

    async with Pool(2, hooks=backend.hooks(), retry=1, executor="thread") as pool:
        with backend.span("caller"):
            await pool.map(blocking_call, range(3))
    expected = [["inside", attempt, "caller"] for attempt in (1, 1, 1, 2, 2, 2)]
    assert sorted(backend.ancestry("inside")) == expected


def test_parents_are_right_on_the_blocking_front(backend):
    def work(item):
        with backend.span("inside"):
            pass

    with blocking.Pool(2, hooks=backend.hooks()) as pool, backend.span("caller"):
        pool.map(work, range(2))
        pool.run(work, 0)
    assert backend.ancestry("inside") == [["inside", 1, "caller"]] * 3


async def test_a_span_says_which_attempt_it_was_and_how_it_ended(backend):
    pool = Pool(1, hooks=backend.hooks("mail", keys=True), retry=2)
    pool.add(asyncio.sleep, 5)
    await pool.run(flaky, 1, key=("tenant", 7), id="job\n1")
    _, first, _, last = backend.spans()
    assert (first.name, first.status.status_code) == ("flaky", trace.StatusCode.ERROR)
    assert dict(first.attributes) == {
        "cuepool.pool": "mail",
        "cuepool.function": "flaky",
        "cuepool.task.id": r"job\n1",
        "cuepool.task.key": "('tenant', 7)",
        "cuepool.attempt": 1,
        "cuepool.waited": 5,
        "cuepool.outcome": "retried",
        "error.type": "OSError",
    }
    assert last.attributes["cuepool.outcome"] == "succeeded"
    assert last.status.status_code == trace.StatusCode.UNSET


async def test_every_span_ends_once_after_a_cancel_or_a_timeout(backend):
    async def stubborn():
        try:
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(5)

    pool = Pool(1, hooks=backend.hooks(), timeout=1)
    with pytest.raises(PoolTimeoutError):
        await pool.run(stubborn)
    assert [span.attributes["error.type"] for span in backend.spans()] == [
        "cuepool.PoolTimeoutError"
    ]
    await pool.drain()
    pool.add(asyncio.sleep, 1), pool.add(asyncio.sleep, 1)
    await asyncio.sleep(0.5)
    pool.cancel()
    await pool.drain()
    assert [it.attributes["cuepool.outcome"] for it in backend.spans()] == ["failed", "cancelled"]
    assert backend.by("cuepool.outcome", "cuepool.task.ended") == {"failed": 1, "cancelled": 2}


async def test_metrics_follow_the_run(backend):
    pool = Pool(2, hooks=backend.hooks(), retry=Retry(retries=2, min_delay=10))
    for item in range(5):
        pool.add(flaky, item)
    await asyncio.sleep(1)
    assert backend.by("cuepool.state", "cuepool.task.active") == {"queued": 3, "running": 2}
    await asyncio.sleep(2)
    active = backend.by("cuepool.state", "cuepool.task.active")
    assert active == {"queued": 1, "running": 2, "retrying": 2}
    await pool.drain()
    assert set(backend.by("cuepool.state", "cuepool.task.active").values()) == {0}
    assert backend.by("cuepool.outcome", "cuepool.task.ended") == {"succeeded": 5}
    durations = backend.by("cuepool.outcome", "cuepool.attempt.duration", "sum")
    assert durations == {"retried": 20, "succeeded": 10}
    (waits,) = backend.points("cuepool.attempt.wait")
    assert (waits.count, waits.sum) == (15, 8)
    assert waits.explicit_bounds[0] == 0.001


async def test_keys_and_ids_never_become_metric_labels(backend):
    pool = Pool(5, hooks=backend.hooks(), retry=2)
    for item in range(20):
        pool.add(flaky, item, key=f"tenant-{item}", id=f"order-{item}")
    await pool.drain()
    exported = backend.reader.get_metrics_data().to_json()
    assert "flaky" in exported and "tenant-" not in exported and "order-" not in exported
    assert len(backend.points("cuepool.attempt.duration")) == 2


async def test_no_argument_result_message_or_reason_is_exported(backend):
    pool = Pool(5, hooks=backend.hooks())
    await pool.run(flaky, "private", retry=2)
    await pool.map_settled(flaky, ["private"])
    handle = pool.add(flaky, "private")
    await asyncio.sleep(1)
    handle.cancel("private")
    await pool.drain()
    exported = backend.reader.get_metrics_data().to_json()
    exported += "".join(span.to_json() for span in backend.spans())
    assert "OSError" in exported and "private" not in exported


def test_the_global_providers_are_the_default_even_if_they_are_set_later():
    code = """
import asyncio, cuepool
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider, export as metric_export
from opentelemetry.sdk.trace import TracerProvider, export
pool = cuepool.Pool(1, hooks=cuepool.otel.hooks())
asyncio.run(pool.run(int))
trace.set_tracer_provider(tracers := TracerProvider())
tracers.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
metrics.set_meter_provider(MeterProvider([reader := metric_export.InMemoryMetricReader()]))
asyncio.run(pool.run(float))
print(reader.get_metrics_data().to_json())
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr == ""
    assert '"name": "float"' in done.stdout and "cuepool.attempt.duration" in done.stdout


@pytest.mark.parametrize("option", ["name", "tracer_provider", "meter_provider"])
def test_bad_options_are_refused(option):
    with pytest.raises(PoolValidationError, match=f"{option} must be"):
        otel.hooks(**{option: 1})


def test_a_missing_api_is_reported_with_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.trace", None)
    with pytest.raises(ImportError, match=r'pip install "cuepool\[otel\]"'):
        otel.hooks()


async def test_keys_stay_off_spans_and_errors_and_the_scope_are_named_in_full(backend):
    pool = Pool(1, hooks=backend.hooks())
    await pool.map_settled(json.loads, ["{"], key=lambda item: "someone@example.com")
    [span] = backend.spans()
    assert "example.com" not in str(dict(span.attributes))
    assert span.attributes["error.type"] == "json.decoder.JSONDecodeError"
    assert span.instrumentation_scope.version == importlib.metadata.version("cuepool")
