"""A pool between loops and threads, and when its loop ends."""

import asyncio
import gc
import signal
import subprocess
import sys
import threading

import pytest

from cuepool import Hooks, Pool, PoolCancelledError, PoolError, Retry

from .. import loops
from ..loops import now
from .support import (
    Boom,
    Work,
    assert_whole,
    boom,
    ending_of,
    every_collection,
    every_front,
    load,
    nap,
    outlast_cancels,
    same,
    started,
    totals,
    trickle,
)

every_loop = pytest.mark.parametrize("new_loop", loops.VIRTUAL.values(), ids=loops.VIRTUAL)
# uvloop runs on for a turn or two when it stops, in which the virtual clock jumps.
PROMPT = {name: kind for name, kind in loops.VIRTUAL.items() if name != "uvloop"}
prompt_loops = pytest.mark.parametrize("new_loop", PROMPT.values(), ids=PROMPT)
both_exits = pytest.mark.parametrize("exit", [KeyboardInterrupt, SystemExit])


def run_to_the_end(main, new_loop):
    """As `asyncio.run`, which must leave no task behind and report nothing."""
    errors, loop = [], new_loop()
    loop.set_exception_handler(lambda loop, context: errors.append(context))
    try:
        return loops.run(main, lambda: loop)
    finally:
        assert (asyncio.all_tasks(loop), errors) == (set(), [])


@every_loop
@every_front
def test_a_pool_made_outside_a_loop_serves_one_loop_after_another(new_loop, call):
    async def main():
        return await asyncio.gather(*(call(pool, nap, 1, key="k") for _ in range(3))), now()

    pool = Pool(2, timeout=5)
    assert [run_to_the_end(main(), new_loop) for _ in range(3)] == [([1, 1, 1], 3)] * 3
    assert totals(pool) == (9, 0, 0)


def test_add_needs_a_running_loop():
    pool = Pool(1)
    for _ in range(2):
        with pytest.raises(PoolError, match="running event loop"):
            pool.add(same, 0)
        loops.run(pool.run(same, 0))
    assert totals(pool) == (2, 0, 0)


def test_a_finished_handle_can_be_awaited_on_another_loop():
    async def main():
        async with Pool(1) as pool:
            return [pool.add(nap, 1)]

    [handle] = loops.run(main())
    assert loops.run(handle.result()) == 1


def on_another_thread(action):
    """What `action()` raises or returns there."""

    def attempt():
        try:
            outcomes.append(action())
        except Exception as error:
            outcomes.append(error)

    outcomes, thread = [], threading.Thread(target=attempt)
    thread.start()
    thread.join()
    return outcomes[0]


@every_front
async def test_a_busy_pool_refuses_work_from_another_loop(call):
    pool, work = Pool(2), Work()
    handle = pool.add(nap, 1)
    error = on_another_thread(lambda: loops.run(call(pool, work)))
    assert (type(error), "busy on another" in str(error)) == (PoolError, True)
    assert (await handle, work.starts, totals(pool)) == (1, [], (1, 0, 0))


async def test_a_busy_pool_cannot_be_changed_from_another_thread():
    pool = Pool(1)
    handle = pool.add(nap, 1)
    for action in (
        lambda: pool.add(same, 0),
        lambda: pool.resize(concurrency=2),
        lambda: loops.run(pool.drain()),
        lambda: loops.run(handle.result()),
        pool.cancel,
        pool.clear_queue,
        handle.cancel,
    ):
        assert type(on_another_thread(action)) is PoolError
    assert on_another_thread(pool.stats).running == 1
    assert await handle == 1


@prompt_loops
@pytest.mark.parametrize("turns", [0, 1, 2, 9])
@pytest.mark.parametrize("key", [None, "k"])
def test_asyncio_run_ends_with_tasks_left_and_starts_no_more(new_loop, turns, key):
    async def main():
        handles.append(pool.add(boom, retry=Retry(retries=1, min_delay=99)))
        handles.extend(pool.add(work, item, key=key) for item in range(50))
        await loops.turns(turns)

    pool, work, handles = Pool(3), Work(9, clean_up=0.5), []
    run_to_the_end(main(), new_loop)
    assert {handle.status for handle in handles} == {"cancelled"}
    assert len(work.starts) <= 3
    assert all(instant == 0.5 for _, instant in work.ends)
    run_to_the_end(assert_whole(pool), new_loop)


@prompt_loops
@every_collection
@pytest.mark.parametrize("wrap", [list, trickle])
def test_asyncio_run_ends_with_a_collection_left(new_loop, collect, wrap):
    async def main():
        left.append(asyncio.create_task(collect(pool, work, wrap(range(50)), buffer=9)))
        await nap(1)

    pool, work, left = Pool(3), Work(9, clean_up=0.5), []
    run_to_the_end(main(), new_loop)
    assert sorted(work.ends) == [(0, 1.5), (1, 1.5), (2, 1.5)]
    run_to_the_end(assert_whole(pool), new_loop)


@every_loop
def test_asyncio_run_ends_with_an_each_left_open(new_loop):
    async def main():
        left.append(pool.each(work, trickle([1, 9, 9, 9, 9])))
        await anext(left[0])

    pool, work, left = Pool(2), Work(same), []
    run_to_the_end(main(), new_loop)
    assert work.running == 0
    run_to_the_end(assert_whole(pool), new_loop)
    left.clear()


@prompt_loops
@pytest.mark.parametrize("reaction", ["raise", "return"])
@pytest.mark.parametrize("queued", [0, 3])
def test_a_task_that_resists_the_end_of_asyncio_run_brings_no_worker_back(
    new_loop, reaction, queued
):
    async def resist():
        starts.append(now())
        try:
            await nap(9)
        except asyncio.CancelledError:
            if reaction == "raise":
                raise Boom from None

    async def main():
        handles.extend(pool.add(resist) for _ in range(1 + queued))
        await nap(1)

    pool, starts, handles = Pool(1, retry=9), [], []
    run_to_the_end(main(), new_loop)
    assert (starts, load(pool)) == ([0], (0, 0, 0))
    loops.run(ending_of(handles[0].result()))


def test_work_left_on_a_closed_loop_is_written_off():
    async def main():
        return [pool.add(nap, 9, key="k"), pool.add(nap, 9, key="k")]

    pool, loop = Pool(1), loops.VirtualLoop()
    loop.set_exception_handler(lambda loop, context: None)
    handles = loop.run_until_complete(main())
    loop.close()
    assert isinstance(loops.run(ending_of(handles[1].result())), PoolCancelledError)
    assert totals(pool) == (0, 0, 2)
    loops.run(assert_whole(pool))
    gc.collect()


def test_a_loop_that_is_run_in_stretches_keeps_its_work():
    async def submit():
        return [pool.add(nap, 1) for _ in range(3)]

    pool = Pool(1)
    with asyncio.Runner(loop_factory=loops.VirtualLoop) as runner:
        handles = runner.run(submit())
        handles[1].cancel()
        runner.run(pool.drain())
    assert [handle.status for handle in handles] == ["succeeded", "cancelled", "succeeded"]


@every_loop
@every_front
@both_exits
def test_an_exit_from_a_task_propagates_and_is_never_retried(new_loop, call, exit):
    def leave(item):
        attempts.append(item)
        raise exit

    attempts = []
    pool = Pool(1, retry=Retry(retries=3, retry_if=BaseException))
    with pytest.raises(exit):
        loops.run(call(pool, leave), new_loop)
    assert len(attempts) == 1
    loops.run(assert_whole(pool), new_loop)


@prompt_loops
@both_exits
@pytest.mark.parametrize("place", ["task", "key", "input", "async input", "policy", "hook"])
def test_an_exit_from_anywhere_starts_nothing_more(new_loop, exit, place):
    def leave_at_two(item):
        if item == 2:
            raise exit
        return item

    async def main():
        fn, items, options = work, range(9), {}
        if place == "task":
            options["fn"] = lambda item: work(leave_at_two(item))
        elif place == "key":
            options["key"] = leave_at_two
        elif place == "policy":
            options["retry"] = Retry(retries=1, retry_if=lambda error: leave_at_two(2))
        elif place != "hook":
            items = (trickle if place == "async input" else iter)(map(leave_at_two, items))
        await pool.map_settled(options.pop("fn", fn), items, **options)

    hooks = Hooks(on_success=lambda event: leave_at_two(event.value)) if place == "hook" else None
    pool, work = Pool(1, hooks=hooks), Work(fails=lambda item: place == "policy" and item == 2)
    with pytest.raises(exit):
        loops.run(main(), new_loop)
    assert work.started == ([0, 1, 2] if place in ("policy", "hook") else [0, 1])
    assert load(pool) == (0, 0, 0)


INTERRUPTED_PROGRAM = """
import asyncio, sys
from cuepool import Pool, Retry

async def work(item):
    print("start", flush=True)
    if item < 4:
        raise OSError
    if item == 7:
        print("ready", flush=True)
    try:
        await asyncio.sleep(600)
    finally:
        await asyncio.sleep(0.01)
        print("cleaned", flush=True)

async def main(front):
    pool = Pool(4, retry=Retry(retries=9, min_delay=600), grace=30)
    if front == "map":
        await pool.map(work, range(5000), buffer=5000)
    elif front == "each":
        async for _ in pool.each(work, range(5000), buffer=5000):
            pass
    elif front == "run":
        async with asyncio.TaskGroup() as group:
            for item in range(5000):
                group.create_task(pool.run(work, item))
    else:
        for item in range(5000):
            pool.add(work, item)
        await (pool.drain() if front == "drain" else own(pool))

async def own(pool):
    async with pool:
        pass

try:
    asyncio.run(main(sys.argv[1]))
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.posix
@pytest.mark.parametrize("front", ["drain", "block", "run", "map", "each"])
def test_ctrl_c_cleans_up_starts_nothing_and_warns_of_nothing(front):
    with subprocess.Popen(
        [sys.executable, "-W", "error", "-c", INTERRUPTED_PROGRAM, front],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A test run in the background ignores Ctrl-C, and so would its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        try:
            before = [child.stdout.readline() for _ in range(9)]
            child.send_signal(signal.SIGINT)
            after = child.stdout.read()
        except BaseException:
            child.kill()
            raise
    assert before == ["start\n"] * 8 + ["ready\n"]
    assert after == "cleaned\n" * 4 + "interrupted\n"


@both_exits
def test_an_exit_from_an_attempt_that_was_reported_as_timed_out_still_propagates(exit):
    async def leave_late():
        await outlast_cancels(9)
        raise exit

    async def main():
        assert isinstance(await ending_of(pool.run(leave_late, timeout=1)), TimeoutError)
        await nap(99)

    pool = Pool(1)
    with pytest.raises(exit):
        loops.run(main())
    assert (load(pool), totals(pool)) == ((0, 0, 0), (0, 1, 0))


@every_front
@pytest.mark.parametrize("stage", ["attempt", "policy"])
def test_calls_left_on_a_closed_loop_are_collected_quietly(call, stage):
    async def main():
        fn = boom if stage == "policy" else nap
        await started(call(pool, fn, 9, retry=Retry(retries=1, retry_if=lambda error: nap(9))))

    pool, loop = Pool(1), loops.VirtualLoop()
    loop.set_exception_handler(lambda loop, context: None)
    loop.run_until_complete(main())
    loop.close()
    loops.run(assert_whole(pool))
    gc.collect()
    assert (load(pool), totals(pool)) == ((0, 0, 0), (2, 0, 1))


def test_an_async_input_is_not_opened_once_the_loop_is_shutting_down():
    async def main():
        left.append(asyncio.create_task(pool.map(work, trickle([1]))))

    pool, work, left = Pool(1), Work(), []
    run_to_the_end(main(), loops.VirtualLoop)
    assert (left[0].cancelled(), work.starts) == (True, [])
