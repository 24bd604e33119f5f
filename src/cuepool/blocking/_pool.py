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
    check_labels,
    check_terms,
    refuse_unknown,
)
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


class Pool(pool.PoolFront):
    """`cuepool.Pool` without `await`, for use from any thread. Plain functions run on threads."""

    def __init__(self, concurrency: int | Adaptive, **options: Unpack[PoolOptions]) -> None:
        options.setdefault("executor", "thread")
        self._pool = pool.Pool(concurrency, **options)
        self._driver = self._pool._driver
        self._was_closed = False  # set before the loop hears of it, and for good
        _exit.watch(self._driver)
        exiting.hook_before(type(options["executor"]))

    @classmethod
    def for_http(cls, concurrency: int | Adaptive, **options: Unpack[HttpOptions]) -> Self:
        """A pool that obeys throttling, retries what may pass, and rides out an outage."""
        return pool.make_for_http(cls, concurrency, options)

    def add(self, fn: Any, *args: Any, **options: Unpack[TaskOptions]) -> Any:
        """Submit `fn(*args)` and return its handle."""
        _exit.note_adder()
        add = partial(self._pool.add, fn, *args, **options)
        submitted: Reply[Any] = Reply()
        if options.keys() <= {"key"} and self._driver.limits.bounds is None:
            # After the pool's own checks only `close` can refuse it.
            task_wants_context(fn, len(args))
            if options:
                check_labels(options)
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
        """Run `fn(*args)` and return its result."""
        return Mailbox(self._driver).run(partial(self._pool.run, fn, *args, **options))

    def wrap(self, fn: Any = None, /, **options: Unpack[WrapOptions]) -> Any:
        """A decorator that puts a function under the pool's limits, on its caller's own thread."""
        from ._wrapping import wrap

        refuse_unknown("wrap", options, WrapOptions)
        exiting.hook_before(type(options.get("executor")))
        decorate = partial(wrap, self._driver, self._terms_for(options), options)
        return decorate if fn is None else decorate(fn)

    def slot(self, **options: Unpack[SlotOptions]) -> AbstractContextManager[TaskContext, None]:
        """Hold a slot for the length of a `with` block, which is never interrupted."""
        from .._fronts import callers
        from ._wrapping import Slot

        refuse_unknown("slot", options, SlotOptions)
        group = callers.Blocks(self._driver, self._terms_for(options))
        return Slot(self._driver, partial(callers.Slot, group, check_labels(options)))

    def _terms_for(self, options: Given) -> Terms:
        check = partial(check_terms, self._driver, self._pool._terms, options)
        # A first deadline adds a gate, which only the loop may do.
        return Mailbox(self._driver).call(check) if "deadline" in options else check()

    def map(self, fn: Any, items: Any, **options: Unpack[MapOptions[Any]]) -> Any:
        """Return `fn(item)` for every item, in input order. The first failure cancels the rest."""
        return self._collect(self._pool.map, fn, items, options)

    def map_settled(self, fn: Any, items: Any, **options: Unpack[MapOptions[Any]]) -> Any:
        """Return a record of how every item ended, in input order."""
        return self._collect(self._pool.map_settled, fn, items, options)

    def _collect(self, method: Any, fn: Any, items: Any, options: MapOptions[Any]) -> Any:
        mailbox = Mailbox(self._driver)
        return mailbox.run(partial(method, fn, read_off_loop("items", items, mailbox), **options))

    def each(
        self, fn: Any, items: Any, *, settled: bool = False, **options: Unpack[MapOptions[Any]]
    ) -> Each[Any]:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
        each = partial(
            self._pool.each, fn, read_off_loop("items", items), settled=settled, **options
        )
        return Each(Mailbox(self._driver).call(each), self._driver, has_results_due=True)

    def drain(self, *, signal: AbortSignal | None = None) -> None:
        """Wait until nothing is queued, running or retrying, and no `map` has input left."""
        Mailbox(self._driver).run(partial(self._pool.drain, signal=signal))

    def wait_for_size_below(self, limit: int, *, signal: AbortSignal | None = None) -> None:
        """Wait until fewer than `limit` tasks are queued or retrying."""
        Mailbox(self._driver).run(partial(self._pool.wait_for_size_below, limit, signal=signal))

    def clear_queue(self, reason: object = None, *, key: TaskKey = None) -> int:
        """Cancel the queued tasks, or one key's, and return how many. The others go on."""
        return Mailbox(self._driver).call(partial(self._pool.clear_queue, reason, key=key))

    def cancel(self, reason: object = None, *, key: TaskKey = None) -> None:
        """Cancel one key's tasks, or else every task, collection and stream."""
        Mailbox(self._driver).call(partial(self._pool.cancel, reason, key=key))

    def pause(self, *, key: TaskKey = None) -> None:
        """Start nothing, or nothing of one key, until `resume`. Running tasks go on."""
        Mailbox(self._driver).call(partial(self._pool.pause, key=key))

    def resume(self, *, key: TaskKey = None) -> None:
        """Undo the `pause` of one key, or else every `pause`."""
        Mailbox(self._driver).call(partial(self._pool.resume, key=key))

    def clear_holds(self, *, key: TaskKey = None) -> None:
        """Lift overload holds and close breakers: one key's, or else all of them."""
        Mailbox(self._driver).call(partial(self._pool.clear_holds, key=key))

    def resize(self, **options: Unpack[ResizeOptions]) -> None:
        """Change the limits that are given. Nothing is stopped; `rate=None` lifts the rate."""
        Mailbox(self._driver).call(partial(self._pool.resize, **options))

    def stats(self, keys: bool = True) -> PoolStats:
        """The counts and the limits as they are now. `keys=False` takes constant time."""
        return Mailbox(self._driver).call(partial(self._pool.stats, keys))

    def close(self, timeout: Duration | None = None) -> Any:
        """Refuse new work, let the rest finish, and cancel what is left after `timeout`.

        Returns the handles of the added tasks that it cancelled.
        """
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
