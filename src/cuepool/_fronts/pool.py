"""The task pool. How result types follow from functions is in the generated `__init__.pyi`."""

from __future__ import annotations

import asyncio
from asyncio import _get_running_loop
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, cast

from .._driver import control
from .._driver.driver import Driver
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
    NO_KEY_OR_OPTIONS,
    CallOptions,
    Given,
    HttpOptions,
    MapOptions,
    PoolOptions,
    ResizeOptions,
    SlotOptions,
    TaskOptions,
    WrapOptions,
    check_key_and_options,
    check_progress,
    check_recipe,
    check_terms,
    make_driver,
    refuse_unknown,
    set_limits,
)
from .signatures import shows_options
from .tasks import Runs, SingleJobs, TaskHandle

if TYPE_CHECKING:
    from .._values.rate import Adaptive
    from .._values.stats import PoolStats

P = TypeVar("P", bound="Pool | PoolFront")


@shows_options()
class Pool:
    """Runs many tasks against something that cannot take them all at once.

    Make one pool for each service or resource, and give it work with `map`, `each`, `add`, `run` or
    `wrap`. For an HTTP service, start from `Pool.for_http`. A task may have a key, such as a host
    or an account, and each key has limits of its own. Of the tasks that may start, the oldest goes
    first, and a retry keeps its task's age. A task that waits holds no slot.

    Leaving `async with pool:` resumes the pool and waits for its tasks. After an exception, it
    cancels them first. The pool stays usable, but can be in only one such block at a time.

    A pool can be made outside an event loop, and moves to another loop when it is idle. Using a
    busy pool from another thread or loop raises `PoolError`. If a loop closes with work left, that
    work counts as cancelled.

    Args:
        concurrency: The most tasks that run at once, or an `Adaptive`, which finds that number.
        name: Names the pool in logs, errors and telemetry. By default it has no name.
        per_key_concurrency: The most tasks of one key that run at once: a count, an `Adaptive`, or
            a function of the key. By default 1, so a key's tasks run one after another, in order.
            An error from the function fails that key's task.
        timeout: The most seconds for one attempt, from its real start. By default there is no
            limit. An attempt that is late is interrupted, and fails with `PoolTimeoutError`
            whatever it then does; another error becomes the cause. With `timeout=0`, only an
            attempt that never suspends succeeds. A call on a thread or in a process that ended in
            time does not time out because the loop was busy.
        retry: A number of further attempts, or a `Retry`. By default a task is tried once. A call
            that is retried must be safe to repeat.
        hooks: A `Hooks`, a `Timeline`, or a list of them. By default there are none.
        grace: The seconds that interrupted code gets to end, by default 1. Code that runs on after
            that is logged. If it was cancelled, a new cancel or its timeout can interrupt it again.
            If it timed out, it fails for good, and counts as running until it ends. A call on a
            thread that has retries left gets as long as those could have taken.
        rate: A `Rate`, or a list of them that all apply. By default there is none.
        per_key_rate: The rates of each key, within the pool's, or a function of the key that
            returns them. By default there are none. A key that waits blocks no other.
        overload: A function that turns a task's error into an `Overloaded` or `None`, as
            `http_overload` does. The caller still gets the original error. By default only a task
            that raises `Overloaded` holds work back.
        max_hold: The longest `retry_after` that the pool waits for, by default 900 seconds. A
            longer one holds nothing, and ends the task with its error.
        breaker: A `Breaker`, which holds work back during an outage. By default there is none.
        deadline: The most seconds for a task's waiting, attempts and backoff together. By default
            there is no limit. It runs from submission, or for an item of a collection or a stream
            from its first start. `PoolDeadlineError` comes as soon as the deadline cannot be met.
        max_queued: The most tasks that may wait, including those in backoff. By default there is no
            limit. Beyond it, `add`, `run`, `wrap` and `slot` raise `PoolFullError`, and collections
            and streams wait. A retry is never refused.
        max_queued_per_key: The same limit for each key. By default there is none.
        fair: With `True`, the keys that have work waiting share the slots' time evenly. A `Fair`
            groups keys into tenants, and weighs them. By default `False`.
        shared: A name or a `Shared`. Pools with the same name share their limits, also across
            processes. By default the limits are this pool's alone.
        executor: Where functions run: `"thread"`, `"process"`, a `concurrent.futures.Executor`, a
            Dask `Client`, or `None` for the event loop. The default is `None`, and in a blocking
            pool `"thread"`.

    Raises:
        PoolValidationError: If an option has a bad value, or needs an extra that is not installed.

    Example:
        ```python
        import asyncio

        from cuepool import Pool, Rate


        async def measure(word):
            await asyncio.sleep(0.01)
            return len(word)


        pool = Pool(8, rate=Rate(100), retry=2, timeout=30)
        assert await pool.map(measure, ["cue", "pool"]) == [3, 4]
        ```
    """

    def __init__(self, concurrency: int | Adaptive, **options: Unpack[PoolOptions]) -> None:
        refuse_unknown("Pool", options, PoolOptions)
        self._driver = driver = make_driver(concurrency, options)
        self._terms = check_terms(driver, Terms(), options)
        self._tasks = SingleJobs(driver, self._terms)  # those added on the pool's own terms
        self._runs = Runs(driver, self._terms)
        # The latest other terms that tasks were added on, and their group.
        self._last_tasks: tuple[list[object], SingleJobs] = [], self._tasks
        self._options: dict[str, Any] = {"concurrency": concurrency, **options}  # for a copy

    @classmethod
    def for_http(cls, concurrency: int | Adaptive, **options: Unpack[HttpOptions]) -> Self:
        """Make a pool that retries transient errors, obeys `Retry-After` and waits out outages.

        It takes the options of `Pool`. Three of them have other defaults, which yours replace:

        ```text
        overload=http_overload
        breaker=Breaker(when=http_transient, stop_on=http_denied)
        retry=Retry(attempts=6, backoff="exponential", min_delay=0.5, max_delay=60, jitter=True,
                    retry_if=http_transient)
        ```

        A task need not call `raise_for_status()`. If its whole result is a response of httpx,
        requests, aiohttp or urllib3 that is transient, an overload or denied, the pool counts that
        as the error. A response that is dropped for a retry is closed. When no attempt is left, the
        caller gets the last response, so check its status. A journal does not keep it as done.

        Args:
            idempotent: Whether calls are safe to repeat. With `False`, a call is repeated only if
                the service cannot have acted on it: no connection was made, or the answer was a 408
                or an overload. That overrides `retry`, and holds during an outage too. With `True`,
                every transient error is retried. The default, `None`, is like `True` but for a
                returned response to a POST or a PATCH, and the errors of Stripe's client.

        Raises:
            PoolValidationError: If an option has a bad value.

        Example:
            ```python
            from cuepool import Pool

            errors = [ConnectionRefusedError()]


            async def charge(order):
                if errors:
                    raise errors.pop()  # the request never arrived, so it is safe to send again
                return f"charged {order}"


            pool = Pool.for_http(8, idempotent=False)
            assert await pool.run(charge, "A17") == "charged A17"
            ```
        """
        return make_for_http(cls, concurrency, options)

    # Single tasks

    def add(self, fn: Any, *args: Any, **options: Unpack[TaskOptions]) -> TaskHandle[Any]:
        """Submit `fn(*args)`, and return its `TaskHandle` without waiting.

        The task belongs to the pool, so it outlives its caller. It takes a free slot at once, but
        nothing of `fn` runs inside this call. It takes the options of `Pool.run`.

        Args:
            fn: A plain or async function. A required parameter `ctx` gets a `TaskContext`.
            *args: Its arguments.

        Raises:
            PoolFullError: If `max_queued` or `max_queued_per_key` leaves no room.
            PoolClosedError: If the pool is closed.
            PoolValidationError: If `fn` or an option has a bad value.
            PoolError: If an async pool is called with no event loop running.

        Example:
            ```python
            from cuepool import Pool

            async with Pool(4) as pool:
                handles = [pool.add(len, word) for word in ["cue", "pool"]]
            assert [await handle for handle in handles] == [3, 4]
            ```
        """
        driver = self._driver
        tasks = self._tasks_for(options) if options else self._tasks
        job = Job(tasks, fn, args, task_wants_context(fn, len(args)), snapshot(), 0)
        if options:
            job.key, job.options = check_key_and_options(options)
        driver.bind()
        handle: TaskHandle[Any] = TaskHandle(job)
        job.handle = handle
        tasks.submit(job)
        if job.outcome and isinstance(handle._failure and handle._failure.error, PoolFullError):
            handle._outcome()  # raises it
        if len(driver.scheduler.ready) > driver.workers.coming:
            driver.workers.start()
        return handle

    def _tasks_for(self, options: Given) -> SingleJobs:
        """Tasks mostly come in runs with the same options, which can then share a group."""
        refuse_unknown("add", options, TaskOptions)
        if CallOptions.__optional_keys__.isdisjoint(options):
            return self._tasks
        given = [options.get(name, ...) for name in CallOptions.__optional_keys__]
        last, tasks = self._last_tasks
        if not last or any(old is not new for old, new in zip(last, given, strict=True)):
            tasks = SingleJobs(self._driver, check_terms(self._driver, self._terms, options))
            self._last_tasks = given, tasks
        return tasks

    def run(self, fn: Any, *args: Any, **options: Unpack[TaskOptions]) -> Coroutine[Any, Any, Any]:
        """Run `fn(*args)` as a task, and return its result or raise its error.

        Cancelling the caller cancels the task, and waits up to `grace` for its code to end.

        Args:
            fn: A plain or async function. A required parameter `ctx` gets a `TaskContext`.
            *args: Its arguments. For keyword arguments, use `functools.partial`.
            key: The task's key, which is any hashable but a function, or an `AnyOf`. By default,
                `None`, it has no key.
            id: Names the task in errors, logs and events. By default it gets a unique `str`.
            cost: What each attempt spends of the rates that have a unit, such as `{"tokens": 500}`.
                By default nothing. A cost that is missing or above a rate's limit fails the task
                with `PoolValidationError`. So does a unit that no rate counts, unless
                `per_key_rate` is a function.
            priority: A higher one starts first. By default 0. It never reorders a key's tasks.
            signal: An `AbortSignal` that cancels the call. By default there is none.
            timeout: Replaces the pool's, which is the default. `None` means no limit.
            retry: Replaces the pool's, which is the default. `None` means one attempt.
            executor: Replaces the pool's, which is the default. `None` means the event loop.
            deadline: Replaces the pool's, which is the default. `None` means no limit.

        Raises:
            PoolTimeoutError: If the last attempt timed out, or the deadline cannot be met.
            PoolCancelledError: If the pool or the signal cancelled the task.
            PoolFullError: If `max_queued` or `max_queued_per_key` leaves no room.
            PoolClosedError: If the pool is closed.
            BreakerOpenError: If a breaker has given up.
            PoolDeadlockError: If the caller holds a slot or a key, and the wait could never end.
            PoolValidationError: If `fn` or an option has a bad value.

        Example:
            ```python
            from cuepool import Pool

            pool = Pool(4)
            assert await pool.run(pow, 2, 10, key="account-7", timeout=5) == 1024
            ```
        """
        runs, key_and_options = self._runs, NO_KEY_OR_OPTIONS
        if options:
            refuse_unknown("run", options, TaskOptions)
            if not CallOptions.__optional_keys__.isdisjoint(options):
                runs = Runs(self._driver, check_terms(self._driver, self._terms, options))
            key_and_options = check_key_and_options(options)
        return runs.result_of(fn, args, task_wants_context(fn, len(args)), key_and_options)

    # In the caller's own task

    def wrap(self, fn: Any = None, /, **options: Unpack[WrapOptions]) -> Any:
        """Decorate a function, so that each call obeys the pool's limits, retries and timeout.

        Use it as `@pool.wrap` or `@pool.wrap(...)`. It takes the options of `Pool.run`, and a call
        raises what `run` does. The function keeps its signature, without `ctx`, and
        `fn.__wrapped__` is the function without the pool. Type checkers see `ctx` leave only if it
        is a `TaskContext`, and the first or second positional parameter.

        - An `async def` runs in its caller's own task, with the caller's context variables. The
          pool's own cancellation becomes `PoolTimeoutError` or `PoolCancelledError` once the code
          has ended. Any other cancellation passes through, and is not retried.
        - A plain function becomes an async one, which runs as a task on the pool's executor. It
          needs a slot of its own, unless it is all that a task does, as in
          `pool.map(wrapped, items)`.
        - An async generator is retried until its first item, and a later error goes to the reader.
          `timeout` bounds each wait for an item, and `deadline` the wait for the first. The
          reader's own time does not count. It holds its slot until it is exhausted, closed or
          dropped, and is closed if the task that reads it fails or is cancelled. If several tasks
          have read it, it stays open until they have all ended. A cancel between two items takes
          effect at the next read.

        Wrapped functions can call each other on a full pool. A wrapped call that a task with a slot
        awaits directly borrows that slot, and the key if it is the same. The inner call counts
        against the rate. An open breaker, a pause, `close`, `max_queued` and the tasks that wait
        for its key do not block it. Its error counts once, and the outer call is not retried once
        the inner retries are used up.

        Child tasks, generators and `slot` need slots of their own. If that leaves no task able to
        go on, one of the waits raises `PoolDeadlockError`. Give such inner work a second pool.

        Args:
            fn: The function. By default, `wrap` returns a decorator.
            key: A function of each call's arguments that returns its key. By default it has none.
            cost: A function of each call's arguments that returns its cost. By default it has none.
            priority: A function of each call's arguments that returns its priority. By default
                every call has 0.

        Raises:
            PoolValidationError: If `fn` or an option has a bad value.

        Example:
            ```python
            from cuepool import Pool

            pool = Pool(25, timeout=2)


            @pool.wrap(key=lambda tenant, item: tenant)
            async def price(tenant, item):
                return f"{item} costs 5"


            assert await price("acme", "tea") == "tea costs 5"
            ```
        """
        from .wrapping import wrap

        refuse_unknown("wrap", options, WrapOptions)
        terms = check_terms(self._driver, self._terms, options)
        decorate = partial(wrap, self._driver, terms, options)
        return decorate if fn is None else decorate(fn)

    def slot(
        self, **options: Unpack[SlotOptions]
    ) -> AbstractAsyncContextManager[TaskContext, None]:
        """Hold a slot for the length of a block, which gets a `TaskContext`.

        Its options mean what the options of `Pool.run` do, and entering it raises what `run` does.
        Hooks, holds, the breaker and `Adaptive` see how the block ends. The block is neither
        retried nor interrupted: a cancel only aborts `ctx.signal`, and a deadline covers only the
        wait for the slot.

        Example:
            ```python
            from cuepool import Pool

            pool = Pool(4)
            async with pool.slot(key="account-7") as ctx:
                assert ctx.key == "account-7" and pool.stats().running == 1
            ```
        """
        from .callers import Blocks, Slot

        refuse_unknown("slot", options, SlotOptions)
        terms = check_terms(self._driver, self._terms, options)
        return Slot(Blocks(self._driver, terms), check_key_and_options(options))

    # Collections

    def map(
        self, fn: Any, items: Any, **options: Unpack[MapOptions[Any]]
    ) -> Coroutine[Any, Any, list[Any]]:
        """Return `fn(item)` for every item, as a list in input order.

        The first task that fails for good ends the call: the others are cancelled, and its error is
        raised. So is an error from the input, or from `key`, `cost` or `priority`. To keep the
        other results, use `Pool.map_settled`. The options of `Pool.run` named `signal`, `timeout`,
        `retry`, `executor` and `deadline` apply to each item's task.

        When a call ends early, it waits up to `grace` for the code that it interrupted, and closes
        a generator that it has started to read. Files and cursors are left open. One task reads and
        closes an async input, so cancel scopes inside it work.

        Args:
            fn: A plain or async function of one item. A required parameter `ctx` gets a
                `MapTaskContext`.
            items: An iterable or an async iterable, which is read as the work goes on.
            key: A function that returns an item's key, or an `AnyOf`. By default items have no key.
                It is called as `key(item)`, or as `key(item, index)` if it has a parameter named
                `index`.
            buffer: The most items that are read and not yet finished. The default follows the
                pool's concurrency, but reads further while a slot would stand idle. That is up to
                four times the concurrency in backoff, and up to 50,000 items that wait for their
                key. For input with no length, the latter is 1,000, or ten times the concurrency if
                that is more.
            cost: A function that returns an item's cost, such as `{"tokens": 500}`. By default
                items have none.
            priority: A function that returns an item's priority. By default all have 0. It orders
                only the items that have been read, so raise `buffer` to look further.
            journal: A path or a `Journal`, where outcomes are kept so that a rerun skips the items
                that are done. By default there is none.
            progress: `True` or a label, for a progress bar. By default `False`. It needs the
                `progress` extra.
            total: The number of items, for the bar. By default the input's length, if it has one.
            batch: A size or a `Batch`. `fn` then gets a list of items, and returns one result for
                each, or `None`. By default `fn` gets one item.

        Raises:
            PoolCancelledError: If a task was cancelled, or the call was, by `Pool.cancel` or its
                signal. After `Pool.clear_queue`, running and retrying tasks finish first, and it is
                raised only if an item was left out.
            BreakerOpenError: If a breaker has given up.
            PoolValidationError: If an argument has a bad value. No input has been read then.

        Example:
            ```python
            from cuepool import Pool


            async def fetch(url):
                return f"page {url}"


            urls = ["a/1", "b/1", "a/2"]
            pages = await Pool(8).map(fetch, urls, key=lambda url: url.split("/")[0])
            assert pages == ["page a/1", "page b/1", "page a/2"]
            ```
        """
        return run_map(self._collection("map", fn, items, False, options))

    def map_settled(
        self, fn: Any, items: Any, **options: Unpack[MapOptions[Any]]
    ) -> Coroutine[Any, Any, list[Any]]:
        """Return a record of how every item ended, as a list in input order.

        It takes the arguments and options of `Pool.map`, but one item's failure leaves the others
        alone. A record is `Fulfilled`, `Rejected` or `Cancelled`. An error from `key`, `cost` or
        `priority` rejects that item.

        After `Pool.cancel` or an aborted signal, it waits for every started task's real outcome.
        Each unread item of a `Sequence`, an array or a `Series` gets a `Cancelled` record.
        `Pool.clear_queue` does the same, but leaves running and retrying tasks undisturbed.

        Each error below has the records so far in its `results`.

        Raises:
            PoolCancelledError: If the call was stopped before the end of any other kind of input.
            BreakerOpenError: If the pool's breaker has given up.
            PoolError: If the input raised, once the items that were read have finished. Also on a
                pool with a breaker or `Adaptive`, if the first 100 items all failed with one class
                of error that is not transient and has no HTTP status. That error is the cause.

        Example:
            ```python
            from cuepool import Fulfilled, Pool, Rejected

            for record in await Pool(4).map_settled(int, ["1", "two"]):
                match record:
                    case Fulfilled(value=value):
                        assert value == 1
                    case Rejected(item=item, reason=error):
                        assert item == "two" and isinstance(error, ValueError)
            ```
        """
        return run_map(self._collection("map_settled", fn, items, True, options))

    def each(
        self, fn: Any, items: Any, *, settled: bool = False, **options: Unpack[MapOptions[Any]]
    ) -> Each[Any]:
        """Yield a record for every item, in the order in which they end.

        Use it for input that is endless or too large for a list. It takes the arguments and options
        of `Pool.map`. It starts at its first read, and can be read once.

        A record counts towards `buffer` until it is handed over, so a slow reader slows the input.
        While the buffer is full, items that were read ahead do not start, unless `drain`,
        `wait_for_size_below` or another call's task of the same key waits for them.

        It raises what `map` does, after it has yielded the results that were already complete.

        Args:
            settled: With `True`, failed and cancelled items are yielded too, as by
                `Pool.map_settled`. An error of the input is then raised as it is, after the last
                record. By default `False`, so every record is `Fulfilled`.

        Example:
            ```python
            from cuepool import Pool

            async with Pool(4).each(len, ["cue", "pool"]) as records:
                lengths = {record.item: record.value async for record in records}
            assert lengths == {"cue": 3, "pool": 4}
            ```
        """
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
        """Wait until nothing is queued, running or retrying, and no `map` has input left.

        That includes `map_settled`. It also waits for interrupted code, however long that takes.

        Args:
            signal: An `AbortSignal` that ends the wait, and cancels no task. By default there is
                none.

        Raises:
            PoolCancelledError: If the signal aborts.
            PoolDeadlockError: If the wait could never end, as in one of the pool's own tasks.
        """
        return self._wait(None, checks.signal(signal))

    def wait_for_size_below(
        self, limit: int, *, signal: AbortSignal | None = None
    ) -> Coroutine[Any, Any, None]:
        """Wait until fewer than `limit` tasks are queued or retrying.

        Call it before each `add`, so that a producer does not run ahead of the pool.

        Args:
            limit: The number of waiting tasks to get below, at least 1.
            signal: An `AbortSignal` that ends the wait, and cancels no task. By default there is
                none.

        Raises:
            PoolCancelledError: If the signal aborts.
            PoolDeadlockError: If the caller is a task of a pool, and the wait could never end.
        """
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
        """Cancel the tasks that have not started, and return how many there were.

        Running and retrying tasks go on. Without `key`, collections and streams stop reading.

        Args:
            reason: Becomes the `reason` of each `PoolCancelledError`. By default `None`.
            key: Cancel only this key's queued tasks. By default, those of every key.
        """
        key, driver = checks.task_key(key), self._driver
        return control.clear_queue(driver, reason, key) if driver.check_thread() else 0

    def cancel(self, reason: object = None, *, key: TaskKey = None) -> None:
        """Cancel every task, and stop every collection and stream. The pool stays usable.

        A queued or retrying task is cancelled at once. A running task has `ctx.signal` aborted and
        its coroutine cancelled once, and keeps its slot and key until its code has ended.

        It counts as cancelled if it lets the cancellation out, or raises `PoolCancelledError`. If
        it returns, it has succeeded. If it raises another error, it has failed, with no retry. A
        cancel that coincides with a timeout, or comes during its clean-up, wins.

        Before a cancelled `run`, a failed `map`, an `each` or a stream raises or closes, it waits
        up to `grace` for the code that it interrupted. Cancelling the caller again ends that wait.

        Args:
            reason: Becomes the `reason` of each `PoolCancelledError` and `ctx.signal`. By default
                `None`.
            key: Cancel only this key's tasks. By default, everything.
        """
        key, driver = checks.task_key(key), self._driver
        if not driver.check_thread():
            return
        if key is None:
            control.cancel_everything(driver, reason)
        else:
            control.cancel_key(driver, key, reason)

    def pause(self, *, key: TaskKey = None) -> None:
        """Start no task or retry until `resume`. Running tasks go on.

        Args:
            key: Pause only this key. By default, the whole pool.
        """
        with self._changing() as driver:
            if checks.task_key(key) is None:
                driver.scheduler.set_limit(driver.scheduler.concurrency, paused=True)
            else:
                driver.limits.pause_key(key)

    def resume(self, *, key: TaskKey = None) -> None:
        """Undo `pause`.

        Args:
            key: Resume only this key. By default, the pool and every paused key.
        """
        with self._changing() as driver:
            driver.limits.resume_keys(checks.task_key(key))
            if key is None:
                driver.scheduler.set_limit(driver.scheduler.concurrency, paused=False)

    def clear_holds(self, *, key: TaskKey = None) -> None:
        """Lift overload holds and close breakers, as after you have replaced a revoked API key.

        Args:
            key: Clear only this key's. By default, the pool's and every key's.
        """
        with self._changing() as driver:
            driver.limits.clear_holds(checks.task_key(key), driver.clock.now())

    @contextmanager
    def _changing(self) -> Iterator[Driver]:
        """For a change of the limits, after which waiting work gets another look."""
        driver = self._driver
        is_busy = driver.check_thread()
        yield driver
        if is_busy:
            driver.end_step(*driver.feeds)

    def resize(self, **options: Unpack[ResizeOptions]) -> None:
        """Change the limits that are given, while work goes on. No running task is stopped.

        Args:
            concurrency: As for `Pool`. By default it stays as it is.
            per_key_concurrency: As for `Pool`. By default it stays as it is.
            rate: As for `Pool`, where `None` lifts it. By default it stays as it is. A new rate
                takes over the history of an old one in the same unit, as far back as the old `per`.
            per_key_rate: The same for each key. By default it stays as it is.

        Raises:
            PoolValidationError: If a limit has a bad value. Nothing is changed then.
        """
        refuse_unknown("resize", options, ResizeOptions)
        unchanged = {"concurrency": None, "per_key_concurrency": None}
        given = {name: it for name, it in options.items() if it is not unchanged.get(name, ...)}
        with self._changing() as driver:
            set_limits(driver, given)
            self._options.update(given)

    def stats(self, keys: bool = True) -> PoolStats:
        """Return a `PoolStats`: the counts, the limits, and what holds work back at this moment.

        Args:
            keys: Whether to list the keys too. By default `True`. With `False` the call takes
                constant time, which suits a health check.
        """
        from .stats import stats_of

        return stats_of(self._driver, checks.flag("keys", keys))

    def close(self, timeout: Duration | None = None) -> Coroutine[Any, Any, list[TaskHandle[Any]]]:
        """Refuse new work, let the rest finish, and cancel what is left after `timeout`.

        It resumes a paused pool, and stops collections from reading. After cancelling, it waits up
        to `grace`. The pool stays closed until its `with` block is next entered.

        Args:
            timeout: The most seconds to wait for the work. By default there is no limit.

        Returns:
            The handles of the added tasks that it cancelled.
        """
        return self._close(checks.optional_duration("timeout", timeout))

    async def _close(self, timeout: float | None) -> list[TaskHandle[Any]]:
        driver = self._driver
        driver.bind()
        control.close(driver)
        self.resume()
        cancelled: list[TaskHandle[Any]] = []
        if not await self._drain_within(timeout):
            cancelled = [it.handle for it in driver.jobs() if isinstance(it.handle, TaskHandle)]
            control.cancel_everything(driver, control.CLOSED)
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
