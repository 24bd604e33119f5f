"""The task pool. How result types follow from functions is in the generated `__init__.pyi`."""

from __future__ import annotations

import asyncio
from asyncio import _get_running_loop
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, cast

from .._driver.driver import CLOSED, Driver
from .._driver.reuse import snapshot
from .._jobs.job import Job, Terms
from .._values import checks
from .._values.callables import task_wants_context
from .._values.checks import Duration, TaskKey
from .._values.context import TaskContext
from .._values.errors import PoolError, PoolFullError, PoolValidationError
from .._values.signal import AbortSignal
from .collections import Collection, Each, run_map
from .options import (
    UNLABELLED,
    CallOptions,
    Given,
    HttpOptions,
    MapOptions,
    PoolOptions,
    ResizeOptions,
    SlotOptions,
    TaskOptions,
    WrapOptions,
    check_labels,
    check_progress,
    check_recipe,
    check_terms,
    make_driver,
    refuse_unknown,
    set_limits,
)
from .tasks import Runs, TaskHandle, Tasks

if TYPE_CHECKING:
    from .._values.rate import Adaptive
    from .._values.stats import PoolStats

P = TypeVar("P", bound="Pool | PoolFront")


class Pool:
    """Runs at most `concurrency` tasks at once, and at most `per_key_concurrency` of each key."""

    def __init__(self, concurrency: int | Adaptive, **options: Unpack[PoolOptions]) -> None:
        refuse_unknown("Pool", options, PoolOptions)
        self._driver = driver = make_driver(concurrency, options)
        self._terms = check_terms(driver, Terms(), options)
        self._tasks = Tasks(driver, self._terms)  # those added on the pool's own terms
        self._runs = Runs(driver, self._terms)
        self._last_tasks: tuple[list[object], Tasks] = ([], self._tasks)  # on the latest others
        self._options: dict[str, Any] = {"concurrency": concurrency, **options}  # for a copy

    @classmethod
    def for_http(cls, concurrency: int | Adaptive, **options: Unpack[HttpOptions]) -> Self:
        """A pool that obeys throttling, retries what may pass, and rides out an outage."""
        return make_for_http(cls, concurrency, options)

    # Single tasks

    def add(self, fn: Any, *args: Any, **options: Unpack[TaskOptions]) -> TaskHandle[Any]:
        """Submit `fn(*args)` and return its handle. Nothing of `fn` runs inside this call."""
        driver = self._driver
        tasks = self._tasks_for(options) if options else self._tasks
        job = Job(tasks, fn, args, task_wants_context(fn, len(args)), snapshot(), 0)
        if options:
            job.key, job.labels = check_labels(options)
        driver.bind()
        handle: TaskHandle[Any] = TaskHandle(job)
        job.tag = handle
        tasks.submit(job)
        if job.outcome and isinstance(handle._failure and handle._failure.error, PoolFullError):
            handle._outcome()  # raises it
        if len(driver.scheduler.ready) > driver.workers.coming:
            driver.workers.start()
        return handle

    def _tasks_for(self, options: Given) -> Tasks:
        """Tasks mostly come in runs with the same options, which can then share a group."""
        refuse_unknown("add", options, TaskOptions)
        if CallOptions.__optional_keys__.isdisjoint(options):
            return self._tasks
        given = [options.get(name, ...) for name in CallOptions.__optional_keys__]
        last, tasks = self._last_tasks
        if not last or any(old is not new for old, new in zip(last, given, strict=True)):
            tasks = Tasks(self._driver, check_terms(self._driver, self._terms, options))
            self._last_tasks = given, tasks
        return tasks

    def run(self, fn: Any, *args: Any, **options: Unpack[TaskOptions]) -> Coroutine[Any, Any, Any]:
        """Run `fn(*args)` and return its result. Cancelling the caller cancels the task."""
        runs, labels = self._runs, UNLABELLED
        if options:
            refuse_unknown("run", options, TaskOptions)
            if not CallOptions.__optional_keys__.isdisjoint(options):
                runs = Runs(self._driver, check_terms(self._driver, self._terms, options))
            labels = check_labels(options)
        return runs.result_of(fn, args, task_wants_context(fn, len(args)), labels)

    # In the caller's own task

    def wrap(self, fn: Any = None, /, **options: Unpack[WrapOptions]) -> Any:
        """A decorator that puts a function under the pool's limits, retries and timeout."""
        from .wrapping import wrap

        refuse_unknown("wrap", options, WrapOptions)
        terms = check_terms(self._driver, self._terms, options)
        decorate = partial(wrap, self._driver, terms, options)
        return decorate if fn is None else decorate(fn)

    def slot(
        self, **options: Unpack[SlotOptions]
    ) -> AbstractAsyncContextManager[TaskContext, None]:
        """Hold a slot for the length of an `async with` block, which is never interrupted."""
        from .callers import Blocks, Slot

        refuse_unknown("slot", options, SlotOptions)
        terms = check_terms(self._driver, self._terms, options)
        return Slot(Blocks(self._driver, terms), check_labels(options))

    # Collections

    def map(
        self, fn: Any, items: Any, **options: Unpack[MapOptions[Any]]
    ) -> Coroutine[Any, Any, list[Any]]:
        """Return `fn(item)` for every item, in input order. The first failure cancels the rest."""
        return run_map(self._collection("map", fn, items, False, options))

    def map_settled(
        self, fn: Any, items: Any, **options: Unpack[MapOptions[Any]]
    ) -> Coroutine[Any, Any, list[Any]]:
        """Return a record of how every item ended, in input order."""
        return run_map(self._collection("map_settled", fn, items, True, options))

    def each(
        self, fn: Any, items: Any, *, settled: bool = False, **options: Unpack[MapOptions[Any]]
    ) -> Each[Any]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
        return Each(self._collection("each", fn, items, checks.flag("settled", settled), options))

    def _collection(
        self, method: str, fn: Any, items: Any, settled: bool, options: Given
    ) -> Collection:
        refuse_unknown(method, options, MapOptions, "batch")
        if not callable(fn) and callable(items) and checks.is_iterable(fn):
            raise PoolValidationError(
                "fn and items are swapped: the function comes first, "
                f"as in pool.{method}(fn, items)"
            )
        return Collection(
            self._driver,
            check_terms(self._driver, self._terms, options),
            check_recipe(fn, options),
            checks.items("items", items),
            settled,
            check_progress(options.get("progress", False), options.get("total")),
        )

    # Waiting

    def drain(self, *, signal: AbortSignal | None = None) -> Coroutine[Any, Any, None]:
        """Wait until nothing is queued, running or retrying, and no `map` has input left."""
        return self._wait(None, checks.signal(signal))

    def wait_for_size_below(
        self, limit: int, *, signal: AbortSignal | None = None
    ) -> Coroutine[Any, Any, None]:
        """Wait until fewer than `limit` tasks are queued or retrying."""
        return self._wait(checks.count("limit", limit), checks.signal(signal))

    async def _wait(self, limit: int | None, signal: AbortSignal | None) -> None:
        if signal is not None:
            signal.raise_if_aborted()
        driver = self._driver
        driver.bind()
        if limit is None:
            await driver.waits.drain(signal)
            await driver.wind_down()
        else:
            await driver.waits.size_below(limit, signal)

    # Control

    def clear_queue(self, reason: object = None, *, key: TaskKey = None) -> int:
        """Cancel the queued tasks, or one key's, and return how many. The others go on."""
        key, driver = checks.task_key(key), self._driver
        return driver.clear_queue(reason, key) if driver.check_thread() else 0

    def cancel(self, reason: object = None, *, key: TaskKey = None) -> None:
        """Cancel one key's tasks, or else every task, collection and stream."""
        key, driver = checks.task_key(key), self._driver
        if not driver.check_thread():
            return
        if key is None:
            driver.cancel_everything(reason)
        else:
            driver.cancel_key(key, reason)

    def pause(self, *, key: TaskKey = None) -> None:
        """Start nothing, or nothing of one key, until `resume`. Running tasks go on."""
        with self._changing() as driver:
            if checks.task_key(key) is None:
                driver.scheduler.set_limit(driver.scheduler.concurrency, paused=True)
            else:
                driver.limits.pause_key(key)

    def resume(self, *, key: TaskKey = None) -> None:
        """Undo the `pause` of one key, or else every `pause`."""
        with self._changing() as driver:
            driver.limits.resume_keys(checks.task_key(key))
            if key is None:
                driver.scheduler.set_limit(driver.scheduler.concurrency, paused=False)

    def clear_holds(self, *, key: TaskKey = None) -> None:
        """Lift overload holds and close breakers: one key's, or else all of them."""
        with self._changing() as driver:
            driver.limits.clear_holds(checks.task_key(key), driver.clock.now())

    @contextmanager
    def _changing(self) -> Iterator[Driver]:
        """For a change of the limits, after which waiting work gets another look."""
        driver = self._driver
        is_busy = driver.check_thread()
        yield driver
        if is_busy:
            driver.advance(*driver.feeds)

    def resize(self, **options: Unpack[ResizeOptions]) -> None:
        """Change the limits that are given. Nothing is stopped; `rate=None` lifts the rate."""
        refuse_unknown("resize", options, ResizeOptions)
        unchanged = {"concurrency": None, "per_key_concurrency": None}
        given = {name: it for name, it in options.items() if it is not unchanged.get(name, ...)}
        with self._changing() as driver:
            set_limits(driver, given)
            self._options.update(given)

    def stats(self, keys: bool = True) -> PoolStats:
        """The counts and the limits as they are now. `keys=False` takes constant time."""
        from .stats import stats_of

        return stats_of(self._driver, checks.flag("keys", keys))

    def close(self, timeout: Duration | None = None) -> Coroutine[Any, Any, list[TaskHandle[Any]]]:
        """Refuse new work, let the rest finish, and cancel what is left after `timeout`.

        Returns the handles of the added tasks that it cancelled.
        """
        return self._close(checks.optional_duration("timeout", timeout))

    async def _close(self, timeout: float | None) -> list[TaskHandle[Any]]:
        driver = self._driver
        driver.bind()
        driver.close()
        self.resume()
        cancelled: list[TaskHandle[Any]] = []
        if not await self._drain_within(timeout):
            cancelled = [it.tag for it in driver.jobs() if isinstance(it.tag, TaskHandle)]
            driver.cancel_everything(CLOSED)
            await self._drain_within(driver.grace)
        await driver.end_workers()
        return [it for it in cancelled if it.cancelled() or not it.done()]

    async def _drain_within(self, seconds: float | None) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.drain()
        return self._driver.is_drained

    # As a context manager

    async def __aenter__(self) -> Self:
        if self._driver.is_entered:
            raise PoolError(
                "this pool is already inside an `async with` block, which owns all its tasks: "
                "share a pool without `async with`, or make one for each block"
            )
        self._driver.bind()
        self._driver.is_entered, self._driver.is_closed = True, False
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None:
                try:
                    self.resume()
                    await self.drain()
                except asyncio.CancelledError as cancel:
                    await self._cancel_and_drain(cancel)
                    raise
                await self._driver.end_workers()
            elif not isinstance(error, GeneratorExit) or _get_running_loop():
                await self._cancel_and_drain(error)
                await self._driver.end_workers()
        finally:
            self._leave()

    def _leave(self) -> None:
        self._driver.is_entered = False
        self._driver.close_runners()

    async def _cancel_and_drain(self, reason: BaseException) -> None:
        self.cancel(reason)
        self.resume()
        await self.drain()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is an empty pool with the same settings, and limits of its own."""
        return self._recipe_for(Pool)

    def _recipe_for(self, front: Any) -> tuple[Any, ...]:
        http = self._driver.limits.http
        if http is None:
            return partial(front, **self._options), ()
        return partial(front.for_http, idempotent=http.idempotent, **self._options), ()

    def __repr__(self) -> str:
        scheduler = self._driver.scheduler
        name = "" if self._driver.name is None else f"{self._driver.name!r} "
        return (
            f"<Pool {name}concurrency={scheduler.concurrency} running={scheduler.running} "
            f"queued={scheduler.queued} retrying={scheduler.retrying}>"
        )


def make_for_http(front: type[P], concurrency: object, options: Given) -> P:
    from .._values.presets import HttpRules, for_http

    refuse_unknown("for_http", options, HttpOptions)
    chosen = {**for_http(), **options}
    rules = HttpRules(chosen.pop("idempotent", None))
    pool = cast("Callable[..., P]", front)(concurrency, **chosen)
    pool._driver.limits.http = rules
    return pool


class PoolFront:
    """Another front on a pool, which only that front's streams can use."""

    _pool: Pool
    _driver: Driver
