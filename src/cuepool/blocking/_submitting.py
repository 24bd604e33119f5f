"""The calls that give a blocking pool work. Their options are checked by `cuepool.Pool`."""

from __future__ import annotations

from functools import partial
from typing import Any

from .._engine.engine import Engine
from .._fronts.pool import PoolFront
from .._values import checks
from ._background import background
from ._desk import Desk, on_loop
from ._handle import TaskHandle
from ._input import read_by_caller
from ._iteration import Each


class Submitting(PoolFront):
    _engine: Engine

    def add(self, fn: Any, *args: Any, **options: Any) -> Any:
        """Submit `fn(*args)` and return its handle."""
        handle: TaskHandle[Any] = TaskHandle(self._engine)
        submit = partial(handle._submit, partial(self._pool.add, fn, *args, **options))
        if options.keys() <= {"key"} and self._takes_tasks_silently():
            # After these checks it cannot be refused, so there is no answer to wait for.
            checks.function("fn", fn)
            checks.key(options.get("key"))
            background.send(submit)
        else:
            on_loop(self._engine, submit)
        return handle

    def _takes_tasks_silently(self) -> bool:
        """Whether taking one in runs no code of the user's, which could raise or look for it."""
        engine = self._engine
        return not (engine.audience or engine.pacer or callable(engine.queue.per_key))

    def run(self, fn: Any, *args: Any, **options: Any) -> Any:
        """Run `fn(*args)` and return its result."""
        return Desk(self._engine).wait(partial(self._pool.run, fn, *args, **options))

    def map(self, fn: Any, items: Any, **options: Any) -> Any:
        """Return `fn(item)` for every item, in input order. The first failure cancels the rest."""
        return Desk(self._engine).wait(
            partial(self._pool.map, fn, read_by_caller(items), **options)
        )

    def map_settled(self, fn: Any, items: Any, **options: Any) -> Any:
        """Return a record of how every item ended, in input order."""
        work = partial(self._pool.map_settled, fn, read_by_caller(items), **options)
        return Desk(self._engine).wait(work)

    def each(self, fn: Any, items: Any, **options: Any) -> Any:
        """Yield a record for every item as it ends. A slow consumer slows the reading."""
        check = partial(self._pool.each, fn, read_by_caller(items), **options)
        return Each(on_loop(self._engine, check), self._engine)
