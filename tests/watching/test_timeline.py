import asyncio
import gc
import itertools
import json
import logging
import re
import subprocess
import sys
import threading
import tracemalloc
import weakref
from xml.etree import ElementTree

import pytest
from PIL import Image

from cuepool import Hooks, Pool, PoolTimeoutError, PoolValidationError, Retry, Timeline, stream
from tests import loops

once = pytest.mark.loops("asyncio")


@pytest.fixture(autouse=True)
def no_observer_fails(caplog):
    yield
    assert [it for it in caplog.get_records("call") if it.levelno >= logging.ERROR] == []


def events_of(timeline, tmp_path, phase="X"):
    timeline.save(tmp_path / "run.json")
    events = json.loads((tmp_path / "run.json").read_text())["traceEvents"]
    return [event for event in events if event["ph"] == phase]


def spans_of(timeline, tmp_path):
    events = events_of(timeline, tmp_path)
    return [(it["args"]["id"], it["cat"], it["ts"] / 1e6, it["dur"] / 1e6) for it in events]


def texts_of(timeline, tmp_path):
    timeline.save(tmp_path / "run.svg")
    return [it.text for it in ElementTree.parse(tmp_path / "run.svg").findall(".//{*}text")]


async def fail_after(seconds):
    await asyncio.sleep(seconds)
    raise OSError("private")


async def run_every_outcome(timeline):
    pool = Pool(2, hooks=timeline, retry=Retry(retries=1, min_delay=2))
    pool.add(asyncio.sleep, 1, id="good", key="k")
    bad = pool.add(fail_after, 3, id="bad")
    stopped = pool.add(asyncio.sleep, 60, id="stopped", key="k")
    pool.add(asyncio.sleep, 1, id="never", key="k").cancel()
    with pytest.raises(OSError):
        await bad
    stopped.cancel()
    await pool.drain()


async def test_the_trace_has_each_attempt_with_its_outcome_and_instants(tmp_path):
    await run_every_outcome(timeline := Timeline())
    assert spans_of(timeline, tmp_path) == [
        ("good", "succeeded", 0, 1),
        ("bad", "retried", 0, 3),
        ("stopped", "cancelled", 1, 7),
        ("bad", "failed", 5, 3),
    ]
    details = [event["args"] for event in events_of(timeline, tmp_path)]
    assert (details[2]["key"], details[2]["waited_ms"]) == ("k", 1000)
    assert (details[3]["attempt"], details[3]["error"]) == (2, "OSError")


async def test_the_trace_counts_tasks_over_time(tmp_path):
    await run_every_outcome(timeline := Timeline())
    counts = {}
    for event in events_of(timeline, tmp_path, "C"):
        counts.setdefault(event["name"], []).append((event["ts"] / 1e6, event["args"]["tasks"]))
    assert counts["running"] == [(0, 2), (3, 1), (5, 2), (8, 0)]
    assert counts["queued"] == [(0, 1), (1, 0)]
    assert counts["retrying"] == [(0, 0), (3, 1), (5, 0)]


async def test_the_summary_gives_outcomes_percentiles_slot_use_keys_and_errors():
    await run_every_outcome(timeline := Timeline())
    assert timeline.summary().splitlines()[:6] == [
        "4 tasks in 8 s: 1 succeeded, 1 failed, 2 cancelled, 1 retry",
        "Waiting:       p50 0 ms, p90 1 s, p99 1 s, max 1 s",
        "Running:       p50 3 s, p90 7 s, p99 7 s, max 7 s",
        "Slot use:      88% (1.8 of 2 on average, 2 at most)",
        "Busiest keys:  k (8 s, 2 attempts)",
        "Errors:        2 OSError",
    ]


async def test_percentiles_are_of_all_attempts_even_when_detail_is_dropped(tmp_path):
    timeline = Timeline(max_attempts=10)
    await Pool(100, hooks=timeline).map(asyncio.sleep, [it / 1000 for it in range(1, 101)])
    running = re.findall(r"(\d+) ms", timeline.summary().splitlines()[2])
    assert list(map(int, running)) == pytest.approx([50, 90, 99, 100], rel=0.02)
    assert "Detail was dropped for the first 90 attempts" in timeline.summary()
    assert [round(span[3] * 1000) for span in spans_of(timeline, tmp_path)] == [*range(91, 101)]


async def test_attempts_in_one_row_of_the_trace_never_overlap(tmp_path):
    timeline = Timeline()
    await Pool(7, hooks=timeline).map(asyncio.sleep, [1 / (3 + it % 11) for it in range(300)])
    assert "dropped" not in timeline.summary()
    events = sorted(events_of(timeline, tmp_path), key=lambda it: it["tid"])
    rows = [list(row) for _, row in itertools.groupby(events, lambda it: it["tid"])]
    assert (len(rows), len(events)) == (7, 300)
    for row in rows:
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(row))


async def test_tasks_with_the_same_id_stay_apart(tmp_path):
    pool = Pool(2, hooks=(timeline := Timeline()))
    await asyncio.gather(*(pool.run(asyncio.sleep, it, id="same") for it in (1, 2)))
    assert [span[2:] for span in spans_of(timeline, tmp_path)] == [(0, 1), (0, 2)]


async def test_a_summary_in_mid_run_reaches_to_now_and_shows_what_is_still_running(tmp_path):
    pool = Pool(1, hooks=(timeline := Timeline()))
    pool.add(asyncio.sleep, 60, id="slow")
    await asyncio.sleep(10)
    assert "in 10 s" in timeline.summary() and "1 still running" in timeline.summary()
    assert spans_of(timeline, tmp_path) == [("slow", "still running", 0, 10)]
    await pool.drain()
    assert spans_of(timeline, tmp_path) == [("slow", "succeeded", 0, 60)]


async def test_time_before_the_first_task_and_after_the_last_does_not_count():
    pool = Pool(1, hooks=(timeline := Timeline()))
    await asyncio.sleep(100)
    await pool.map(asyncio.sleep, [1, 1])
    await asyncio.sleep(100)
    await pool.map(asyncio.sleep, [])
    assert timeline.summary().startswith("2 tasks in 2 s")


async def test_a_timed_out_attempt_that_runs_on_is_recorded_once_and_keeps_its_slot(tmp_path):
    async def stubborn():
        try:
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(8)

    pool = Pool(1, hooks=(timeline := Timeline()))
    with pytest.raises(PoolTimeoutError):
        await pool.run(stubborn, timeout=1, id="late")
    await pool.run(asyncio.sleep, 1, id="next")
    assert spans_of(timeline, tmp_path) == [("late", "failed", 0, 2), ("next", "succeeded", 9, 1)]
    assert "Slot use:      100% (1.0 of 1 on average, 1 at most)" in timeline.summary()


async def test_an_async_retry_policy_is_no_part_of_the_attempt(tmp_path):
    retry = Retry(retries=1, retry_if=lambda error: asyncio.sleep(5, True))
    await Pool(1, hooks=(timeline := Timeline()), retry=retry).map_settled(fail_after, [1])
    spans = [span[1:] for span in spans_of(timeline, tmp_path)]
    assert spans == [("retried", 0, 1), ("failed", 6, 1)]


async def test_a_task_that_never_started_counts_but_has_no_attempt(tmp_path):
    await Pool(1, hooks=(timeline := Timeline())).map_settled(str, [0], key=lambda it: 1 / it)
    assert "1 failed" in timeline.summary() and "1 ZeroDivisionError" in timeline.summary()
    assert spans_of(timeline, tmp_path) == []


async def test_it_works_beside_other_hooks():
    timeline, values = Timeline(), []
    hooks = [timeline, Hooks(on_success=lambda event: values.append(event.value)), timeline]
    await Pool(1, hooks=hooks).map(str, [1, 2])
    assert values == ["1", "2"]
    assert timeline.summary().startswith("2 tasks")
    assert timeline != Timeline()


# Several pools


async def test_each_pool_has_its_own_section_on_a_common_clock(tmp_path):
    timeline = Timeline()
    narrow, wide = Pool(1, hooks=timeline), Pool(50, hooks=timeline)
    await (
        stream(range(10))
        .map_async(lambda it: asyncio.sleep(1), pool=narrow)
        .map_async(lambda it: asyncio.sleep(1), pool=wide)
        .drain()
    )
    first, second = timeline.summary().split("\n\n")
    assert first.startswith("Pool 1:\n10 tasks") and "by too few slots" in first
    assert second.startswith("Pool 2:\n10 tasks") and "by too little input (a slow" in second
    starts = [it["ts"] / 1e6 for it in events_of(timeline, tmp_path) if it["pid"] == 2]
    assert starts == list(range(1, 11))


@once
async def test_a_pool_for_each_request_shares_one_section_and_is_not_kept_alive():
    timeline, hooks = Timeline(), weakref.WeakSet()
    for _ in range(100):
        hooks.add(hook := lambda event: None)
        await Pool(1, hooks=[timeline, Hooks(on_start=hook)]).run(asyncio.sleep, 1)
    await loops.turns()
    gc.collect()
    assert len(hooks) == 1
    assert "Pools 8 to 100:\n93 tasks in 93 s" in timeline.summary()


def test_a_pool_can_move_to_a_loop_with_another_clock(tmp_path):
    pool = Pool(1, hooks=(timeline := Timeline()))
    loops.run(pool.run(asyncio.sleep, 5))
    loops.run(pool.run(asyncio.sleep, 1))
    assert [span[2:] for span in spans_of(timeline, tmp_path)] == [(0, 5), (5, 1)]


def test_pools_on_several_threads_can_share_one_while_it_is_read():
    timeline = Timeline(max_attempts=100)

    def work():
        asyncio.run(Pool(5, hooks=timeline).map(asyncio.sleep, [0] * 2000, key=lambda _: object()))

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        timeline.summary()
        threads[0].join(0.01)
    assert timeline.summary().count("2,000 succeeded") == 3


# Memory


@pytest.mark.slow
@once
async def test_memory_stays_flat_however_many_attempts_and_keys_there_are():
    pool = Pool(50, hooks=(timeline := Timeline(max_attempts=100)))

    async def held_after(items):
        await stream(items).map_async(lambda it: asyncio.sleep(1), key=str, pool=pool).drain()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = await held_after(range(4000))
        after = await held_after(range(4000, 24_000))
    finally:
        tracemalloc.stop()
    assert after - before < 20_000 * 5
    assert timeline.summary().startswith("24,000 tasks")


@once
async def test_a_hot_key_that_comes_late_is_found_among_many():
    pool = Pool(50, hooks=(timeline := Timeline()))
    await pool.map(lambda it: asyncio.sleep(1), range(5000), key=str)
    items = [it if it % 10 else "hot" for it in range(5000, 10_000)]
    await pool.map(lambda it: asyncio.sleep(0.01 if it == "hot" else 1), items, key=str)
    assert "Busiest keys:  hot (" in timeline.summary()
    assert "rare keys were dropped" in timeline.summary()


async def test_it_keeps_no_item_result_or_key_alive():
    class Thing:
        pass

    things = [Thing() for _ in range(5)]
    alive = weakref.WeakSet(things)
    pool = Pool(2, hooks=Timeline())
    await pool.map(lambda it: asyncio.sleep(1, it), things, key=lambda it: it)
    del things
    await loops.turns()
    gc.collect()
    assert len(alive) == 0


# What reaches the outputs

HOSTILE = ["$a^$", "<b>&", "a\nb", "\x1b[2J", "\ud800", "\u202eab", "-->", "日"]


@once
async def test_keys_and_ids_stay_plain_text(tmp_path):
    pool = Pool(20, hooks=(timeline := Timeline()))
    for text in HOSTILE:
        pool.add(asyncio.sleep, 2, key=text)
        pool.add(asyncio.sleep, 1, id=text)
    await pool.drain()
    escaped = ["$a^$", "<b>&", r"a\nb", r"\x1b[2J", r"\ud800", r"\u202eab", "-->"]
    names = [event["name"] for event in events_of(timeline, tmp_path)]
    texts = texts_of(timeline, tmp_path)
    assert sorted(names) == sorted([*escaped, "日"] * 2)
    assert [texts.count(text) for text in [*escaped, r"\u65e5"]] == [2] * 8
    timeline.save(tmp_path / "run.png")


@pytest.mark.parametrize("key", [*HOSTILE, "x" * 10_000], ids=lambda key: ascii(key[:9]))
def test_a_key_cannot_disturb_the_summary(key):
    loops.run(Pool(1, hooks=(timeline := Timeline())).run(asyncio.sleep, 1, key=key))
    lines = timeline.summary().split("\n")
    assert lines[4].startswith("Busiest keys:") and lines[4].endswith("(1 s, 1 attempt)")
    assert lines[4].isprintable() and len(lines[4]) < 100


async def test_a_key_that_cannot_be_printed_is_named_by_its_type():
    class Mute:
        def __str__(self):
            raise RuntimeError

    await Pool(1, hooks=(timeline := Timeline())).run(asyncio.sleep, 1, key=Mute())
    assert "<Mute>" in timeline.summary()


@once
async def test_no_item_result_message_or_reason_reaches_any_output(tmp_path):
    async def work(item):
        await asyncio.sleep(1)
        if item == "private 1":
            raise ValueError(item)
        return item

    pool = Pool(3, hooks=(timeline := Timeline()), retry=1)
    await pool.map_settled(work, ["private 0", "private 1"])
    handle = pool.add(work, "private 2")
    await asyncio.sleep(0.5)
    handle.cancel("private reason")
    await pool.drain()
    outputs = timeline.summary()
    for name in ("run.json", "run.svg"):
        timeline.save(tmp_path / name)
        outputs += (tmp_path / name).read_text(encoding="utf-8")
    assert "ValueError" in outputs and "private" not in outputs


# Pictures


def colours_of(timeline, tmp_path):
    """Pixels of each colour in the top panel, left of the legend."""
    timeline.save(tmp_path / "run.png")
    with Image.open(tmp_path / "run.png") as image:
        panel = image.convert("RGB").crop((0, 0, image.width * 0.85, image.height * 0.68))
    return {f"#{bytes(rgb).hex()}": count for count, rgb in panel.getcolors(1 << 24)}


@once
async def test_a_small_run_is_drawn_as_labelled_bars_coloured_by_outcome(tmp_path):
    await run_every_outcome(timeline := Timeline())
    texts = texts_of(timeline, tmp_path)
    assert {"slot", "running", "queued", "retried", "cancelled", "k", "bad"} <= set(texts)
    colours = colours_of(timeline, tmp_path)
    succeeded, others = colours["#8ec3e6"], ("#e69f00", "#b2182b", "#666666")
    assert [round(colours[colour] / succeeded) for colour in others] == [3, 3, 7]


@once
@pytest.mark.parametrize(("tasks", "kept"), [(6000, 100_000), (1000, 10)])
async def test_a_large_run_is_drawn_whole_as_attempts_per_second(tasks, kept, tmp_path):
    pool = Pool(10, hooks=(timeline := Timeline(max_attempts=kept)))
    await pool.map_settled(lambda it: asyncio.sleep(1) if it % 4 else fail_after(1), range(tasks))
    assert "attempts ended per second" in texts_of(timeline, tmp_path)
    colours = colours_of(timeline, tmp_path)
    assert colours["#8ec3e6"] / colours["#b2182b"] == pytest.approx(3, rel=0.1)


@once
@pytest.mark.parametrize("pools", [0, 1, 2])
async def test_a_run_that_is_empty_or_took_no_time_can_be_saved(pools, tmp_path):
    timeline = Timeline()
    for _ in range(pools):
        await Pool(1, hooks=timeline).run(int)
    expected = "Held back by nothing: no time passed." if pools else "No task was submitted."
    assert expected in timeline.summary()
    assert expected in texts_of(timeline, tmp_path)
    assert len(events_of(timeline, tmp_path)) == pools


@once
async def test_a_users_matplotlib_settings_are_neither_used_nor_changed(tmp_path):
    import matplotlib

    await run_every_outcome(timeline := Timeline())
    with matplotlib.rc_context({"text.usetex": True}):
        assert "bad" in texts_of(timeline, tmp_path)
        assert matplotlib.rcParams["text.usetex"]


# Options


def test_the_path_can_be_given_at_the_start(tmp_path):
    Timeline(tmp_path / "RUN.JSON").save()
    assert json.loads((tmp_path / "RUN.JSON").read_text())["traceEvents"] == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Timeline("run.txt"), "ends in .json, .png or .svg, not 'run.txt'"),
        (lambda: Timeline().save("run"), "ends in .json"),
        (lambda: Timeline("no such folder/run.json"), "folder that exists"),
        (lambda: Timeline().save(), "path must be a file name"),
        (lambda: Timeline(1000), "path must be a file name"),
        (lambda: Timeline(max_attempts=0), "max_attempts must be a positive integer"),
    ],
)
def test_bad_options_are_refused(call, message):
    with pytest.raises(PoolValidationError, match=message):
        call()


def test_only_pictures_need_matplotlib_and_that_is_known_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r'pip install "cuepool\[plot\]"'):
        Timeline(tmp_path / "run.png")
    Timeline(tmp_path / "run.json").save()
    assert [path.name for path in tmp_path.iterdir()] == ["run.json"]


def test_no_extra_is_imported_until_it_is_used():
    code = """
import asyncio, sys, cuepool, cuepool.otel
timeline = cuepool.Timeline()
asyncio.run(cuepool.Pool(1, hooks=timeline).map(str, [1]))
timeline.summary()
print(sys.modules.keys() & {"matplotlib", "numpy", "tqdm", "opentelemetry"})
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
