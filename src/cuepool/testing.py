"""Helpers for the tests of programs that use cuepool."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ._driver.driver import skip_waits

__all__ = ["no_waiting"]


@contextmanager
def no_waiting() -> Iterator[None]:
    """Make every pool skip backoff, rates and holds, and open no breaker, for a `with` block.

    Use it so that a test of failures takes no real time. Attempts, keys, concurrency, timeouts and
    deadlines stay as they are, and `Adaptive` keeps the limit that it has. A pool with `shared=`
    keeps its limits by itself, and does not use its store.

    It applies to the whole process: to every thread, and to pools that were made before the block.
    Nothing that happens inside the block counts against a rate, a hold or a breaker afterwards. A
    backoff that began before the block runs its course. Blocks may be nested.

    Example:
        ```python
        from cuepool import Rate, blocking
        from cuepool.testing import no_waiting

        pool = blocking.Pool(4, rate=Rate(1, per=60))
        with no_waiting():
            print(pool.map(abs, [-1, -2, -3]))
        ```
    """
    skip_waits(+1)
    try:
        yield
    finally:
        skip_waits(-1)
