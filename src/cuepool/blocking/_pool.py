"""The task pool, with each call carried to the loop."""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack

from .._executors import exiting
from .._fronts import pool
from .._fronts.options import (
    Given,
    HttpOptions,
    MapOptions,
    PoolOptions,
    ResizeOptions,
    SlotOptions,
    TaskOptions,
    WrapOptions,
    check_key_and_options,
    check_terms,
    refuse_unknown,
)
from .._fronts.signatures import documented_as, shows_options
from .._jobs.job import Terms
from .._values.callables import task_wants_context
from .._values.checks import Duration, TaskKey
from .._values.context import TaskContext
from .._values.signal import AbortSignal
from . import _exit
from ._handle import TaskHandle
from ._input import read_off_loop
from ._iteration import Each
from ._mailbox import INTERRUPTED, Mailbox, Reply
from ._portal import portal

if TYPE_CHECKING:
    from .._values.rate import Adaptive
    from .._values.stats import PoolStats


@documented_as(pool.Pool)
@shows_options(executor="thread")
class Pool(pool.PoolFront):
    """`cuepool.Pool` for code without `async`. Any thread can use it, even one in a notebook.

    Plain functions run on threads, unless you give another `executor`. Leaving `with pool:` waits
    for the tasks, and after an exception cancels them first. An `add` with an option other than
    `key`, or on a pool with a queue bound, costs a trip between two threads.

    Blocking pools share one event loop on a background thread. Async functions, hooks and the
    functions that options take run there, so they must be quick. They may call `add` or `cancel`,
    but a call that waits raises `PoolDeadlockError` there. After gevent's `patch_all()` there are
    no real threads, and the first call raises `PoolError`.

    Ctrl-C during a call or a `with` block cancels all the pool's tasks. Running calls get `grace`
    to end, and `KeyboardInterrupt` is raised whether they have or not. The pool stays usable. If
    the interrupt lands just as a `slot` block ends, the slot comes free only once nothing refers to
    it, the traceback included.

    When the program ends, added tasks finish, with their retries and the tasks that they add, even
    if they are paused. To drop them, call `cancel` first. Open streams and the calls of daemon
    threads are then cancelled, and the program waits for calls that still run on a thread. Ctrl-C
    during these waits cancels everything. Python 3.12.0 to 3.12.2 start no thread once the script
    has ended, so use `with` or `drain` there. From Python 3.13, in a child of `multiprocessing` it
    takes a second Ctrl-C to stop tasks outside a call or a `with` block.

    Example:
        ```python
        from cuepool import blocking

        with blocking.Pool(8, retry=2, timeout=30) as pool:
            assert pool.map(len, ["cue", "pool"]) == [3, 4]
        ```
    """

    def __init__(self, concurrency: int | Adaptive, **options: Unpack[PoolOptions]) -> None:
        options.setdefault("executor", "thread")
        self._pool = pool.Pool(concurrency, **options)
        self._driver = self._pool._driver
        self._was_closed = False  # set before the loop hears of it, and for good
        _exit.watch(self._driver)
        exiting.hook_before(type(options["executor"]))

    @classmethod
    def for_http(cls, concurrency: int | Adaptive, **options: Unpack[HttpOptions]) -> Self:
        return pool.make_for_http(cls, concurrency, options)

    def add(self, fn: Any, *args: Any, **options: Unpack[TaskOptions]) -> Any:
        _exit.note_adder()
        add = partial(self._pool.add, fn, *args, **options)
        submitted: Reply[Any] = Reply()
        if options.keys() <= {"key"} and self._driver.limits.bounds is None:
            # After the pool's own checks only `close` can refuse it.
            task_wants_context(fn, len(args))
            if options:
                check_key_and_options(options)
            portal.send(partial(submitted.fill, add))
            if self._was_closed:  # read only now, as a later `close` comes after this task
                Mailbox(self._driver).call(portal.flush)
                submitted.take()
        else:
            exiting.hook_before(type(options.get("executor")))
            Mailbox(self._driver).call(partial(submitted.fill, add))
            submitted.take()
        return TaskHandle(self._driver, submitted)

    def run(self, fn: Any, *args: Any, **options: Unpack[TaskOptions]) -> Any:
        return Mailbox(self._driver).run(partial(self._pool.run, fn, *args, **options))

    def wrap(self, fn: Any = None, /, **options: Unpack[WrapOptions]) -> Any:
        """Decorate a function, so that each call obeys the pool's limits, retries and timeout.

        It works as `cuepool.Pool.wrap` does, with a thread in place of a task, and takes the
        options of `Pool.run`. An `async def` is refused.

        - Every attempt runs on the caller's thread, unless you give `wrap` its own `executor`. So
          do `key`, `cost` and `priority`.
        - Nothing can interrupt that thread, so a timeout, a deadline or a cancel only aborts
          `ctx.signal`. The error or the retry follows once the code has ended.
        - A wrapped call borrows the slot of a task, wrapped call, block or open generator on its
          own thread and in its own context. A thread that it starts borrows nothing.
        - A wrapped generator is retried and timed as an async one is. It holds its slot until it is
          exhausted, closed or dropped. If a pool's task fails with one half read, the generator is
          closed on that task's thread.

        Example:
            ```python
            from cuepool import blocking

            pool = blocking.Pool(25, retry=2)


            @pool.wrap
            def price(item):
                return f"{item} costs 5"


            assert price("tea") == "tea costs 5"
            ```
        """
        from ._wrapping import wrap

        refuse_unknown("wrap", options, WrapOptions)
        exiting.hook_before(type(options.get("executor")))
        decorate = partial(wrap, self._driver, self._terms_for(options), options)
        return decorate if fn is None else decorate(fn)

    def slot(self, **options: Unpack[SlotOptions]) -> AbstractContextManager[TaskContext, None]:
        from .._fronts import callers
        from ._wrapping import Slot

        refuse_unknown("slot", options, SlotOptions)
        group = callers.Blocks(self._driver, self._terms_for(options))
        return Slot(self._driver, partial(callers.Slot, group, check_key_and_options(options)))

    def _terms_for(self, options: Given) -> Terms:
        check = partial(check_terms, self._driver, self._pool._terms, options)
        # A first deadline adds a gate, which only the loop may do.
        return Mailbox(self._driver).call(check) if "deadline" in options else check()

    def map(self, fn: Any, items: Any, **options: Unpack[MapOptions[Any]]) -> Any:
        return self._collect(self._pool.map, fn, items, options)

    def map_settled(self, fn: Any, items: Any, **options: Unpack[MapOptions[Any]]) -> Any:
        return self._collect(self._pool.map_settled, fn, items, options)

    def _collect(self, method: Any, fn: Any, items: Any, options: MapOptions[Any]) -> Any:
        mailbox = Mailbox(self._driver)
        return mailbox.run(partial(method, fn, read_off_loop("items", items, mailbox), **options))

    def each(
        self, fn: Any, items: Any, *, settled: bool = False, **options: Unpack[MapOptions[Any]]
    ) -> Each[Any]:
        each = partial(
            self._pool.each, fn, read_off_loop("items", items), settled=settled, **options
        )
        return Each(Mailbox(self._driver).call(each), self._driver, has_results_due=True)

    def drain(self, *, signal: AbortSignal | None = None) -> None:
        Mailbox(self._driver).run(partial(self._pool.drain, signal=signal))

    def wait_for_size_below(self, limit: int, *, signal: AbortSignal | None = None) -> None:
        Mailbox(self._driver).run(partial(self._pool.wait_for_size_below, limit, signal=signal))

    def clear_queue(self, reason: object = None, *, key: TaskKey = None) -> int:
        return Mailbox(self._driver).call(partial(self._pool.clear_queue, reason, key=key))

    def cancel(self, reason: object = None, *, key: TaskKey = None) -> None:
        Mailbox(self._driver).call(partial(self._pool.cancel, reason, key=key))

    def pause(self, *, key: TaskKey = None) -> None:
        Mailbox(self._driver).call(partial(self._pool.pause, key=key))

    def resume(self, *, key: TaskKey = None) -> None:
        Mailbox(self._driver).call(partial(self._pool.resume, key=key))

    def clear_holds(self, *, key: TaskKey = None) -> None:
        Mailbox(self._driver).call(partial(self._pool.clear_holds, key=key))

    def resize(self, **options: Unpack[ResizeOptions]) -> None:
        Mailbox(self._driver).call(partial(self._pool.resize, **options))

    def stats(self, keys: bool = True) -> PoolStats:
        return Mailbox(self._driver).call(partial(self._pool.stats, keys))

    def close(self, timeout: Duration | None = None) -> Any:
        self._was_closed = True
        cancelled = Mailbox(self._driver).run(partial(self._pool.close, timeout))
        return [TaskHandle(self._driver, Reply.of(it)) for it in cancelled]

    def __enter__(self) -> Self:
        try:
            Mailbox().run(self._pool.__aenter__)
            return self
        except KeyboardInterrupt:
            portal.send(self._pool._leave)
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Drain, after cancelling if there is an error. Ctrl-C waits no longer than `grace`."""
        try:
            if isinstance(error, KeyboardInterrupt):
                Mailbox(self._driver).abandon(INTERRUPTED)
            else:
                if error is not None:
                    self.cancel(error)
                self.resume()
                self.drain()
                Mailbox(self._driver).run(self._driver.end_workers)
            portal.send(self._pool._leave)
        except BaseException:  # not `finally`, which an interrupt could itself cut short
            portal.send(self._pool._leave)
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is an empty pool with the same settings, and limits of its own."""
        return self._pool._recipe_for(Pool)

    def __repr__(self) -> str:
        return repr(self._pool).replace("<", "<blocking.", 1)
