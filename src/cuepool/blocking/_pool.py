"""The task pool, with each call carried to the loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from .._fronts import pool
from .._fronts.call import DEFAULT_GRACE
from .._fronts.signatures import ExecutorOption, RetryOption
from .._values.checks import Duration
from .._values.overload import DEFAULT_MAX_HOLD, Overloaded
from .._values.signal import AbortSignal
from ._background import background
from ._desk import Desk, on_loop
from ._typed_pool import Submitting

if TYPE_CHECKING:
    from types import EllipsisType

    from .._values.hooks import Hooks
    from .._values.rate import Adaptive, KeyRates, Rates
    from .._values.stats import PoolStats


class Pool(Submitting):
    """`cuepool.Pool` without `await`, for use from any thread. Plain functions run on threads."""

    def __init__(
        self,
        concurrency: int | Adaptive,
        *,
        per_key_concurrency: int | Callable[[Any], int] = 1,
        timeout: Duration | None = None,
        retry: RetryOption = None,
        hooks: Hooks | Sequence[Hooks] | None = None,
        grace: Duration = DEFAULT_GRACE,
        rate: Rates = None,
        per_key_rate: KeyRates = None,
        overload: Callable[[Exception], Overloaded | None] | None = None,
        max_hold: Duration = DEFAULT_MAX_HOLD,
        executor: ExecutorOption = "thread",
    ) -> None:
        self._pool = pool.Pool(
            concurrency,
            per_key_concurrency=per_key_concurrency,
            timeout=timeout,
            retry=retry,
            hooks=hooks,
            grace=grace,
            rate=rate,
            per_key_rate=per_key_rate,
            overload=overload,
            max_hold=max_hold,
            executor=executor,
        )
        self._engine = self._pool._engine
        background.engines.add(self._engine)

    def drain(self, *, signal: AbortSignal | None = None) -> None:
        """Wait until nothing is queued, running or retrying, and no `map` has input left."""
        Desk(self._engine).wait(partial(self._pool.drain, signal=signal))

    def wait_for_size_below(self, limit: int, *, signal: AbortSignal | None = None) -> None:
        """Wait until fewer than `limit` tasks are queued."""
        Desk(self._engine).wait(partial(self._pool.wait_for_size_below, limit, signal=signal))

    def clear_queue(self, reason: object = None) -> int:
        """Cancel the queued tasks and return how many. Running and retrying ones go on."""
        return on_loop(self._engine, partial(self._pool.clear_queue, reason))

    def cancel(self, reason: object = None) -> None:
        """Cancel every task and stop every collection and stream. The pool stays usable."""
        on_loop(self._engine, partial(self._pool.cancel, reason))

    def pause(self) -> None:
        """Start nothing until `resume`. Running tasks go on."""
        on_loop(self._engine, self._pool.pause)

    def resume(self) -> None:
        on_loop(self._engine, self._pool.resume)

    def resize(
        self,
        *,
        concurrency: int | Adaptive | None = None,
        per_key_concurrency: int | Callable[[Any], int] | None = None,
        rate: Rates | EllipsisType = ...,
        per_key_rate: KeyRates | EllipsisType = ...,
    ) -> None:
        """Change the limits that are given. Nothing is stopped; `rate=None` lifts the rate."""
        resize = partial(
            self._pool.resize,
            concurrency=concurrency,
            per_key_concurrency=per_key_concurrency,
            rate=rate,
            per_key_rate=per_key_rate,
        )
        on_loop(self._engine, resize)

    def stats(self) -> PoolStats:
        return on_loop(self._engine, self._pool.stats)

    def __enter__(self) -> Self:
        Desk().wait(self._pool.__aenter__)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Drain, after cancelling if there is an error. Ctrl-C waits no longer than `grace`."""
        try:
            if isinstance(error, KeyboardInterrupt):
                Desk(self._engine).heed(error)
            else:
                if error is not None:
                    self.cancel(error)
                self.resume()
                self.drain()
        finally:
            on_loop(self._engine, self._leave)

    def _leave(self) -> None:
        self._pool._entered = False
        self._engine.close_runners()

    def __repr__(self) -> str:
        return repr(self._pool).replace("<", "<blocking.", 1)
