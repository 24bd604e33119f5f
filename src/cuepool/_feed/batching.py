"""The batches that are being filled, one for each key: for `batch=` and for the operator alike."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Hashable
from math import inf
from typing import Any, Generic, TypeVar

from .._values.batch import Batch
from .._values.context import RecordContext

_MOST_KEYS = 10_000  # with a batch open, so that endless input takes bounded memory


class OpenBatch:
    __slots__ = ("key", "members", "timer", "values", "weight")

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.values: list[Any] = []
        self.members: list[RecordContext] = []  # if a stream tracks its records
        self.weight: float = 0
        self.timer: asyncio.TimerHandle | None = None


B = TypeVar("B", bound=OpenBatch)


class OpenBatches(Generic[B]):
    """`on_close` gets each batch as it closes, and `wake` is called if a timer has closed it."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        limits: Batch,
        new: Callable[[Hashable], B],
        on_close: Callable[[B], None],
        wake: Callable[[], None],
    ) -> None:
        self._loop = loop
        self._max_wait = limits.max_wait
        self._new = new
        self._on_close = on_close
        self._wake = wake
        self.size = limits.size
        self.max_weight = inf if limits.max_weight is None else limits.max_weight
        self.by_key: OrderedDict[Hashable, B] = OrderedDict()  # oldest first

    def with_room(self, key: Hashable, weight: float) -> B:
        """The batch to append a value to. Its weight is counted already."""
        batch = self.by_key.get(key)
        if batch is not None and batch.weight + weight > self.max_weight:
            self.close(key)
            batch = None
        batch = batch or self._start(key)
        batch.weight += weight
        return batch

    def is_full(self, batch: B) -> bool:
        return len(batch.values) == self.size or batch.weight == self.max_weight

    def room(self) -> int:
        """How many more values the batch with no key takes."""
        batch = self.by_key.get(None)
        return self.size - (0 if batch is None else len(batch.values))

    def close(self, key: Hashable) -> None:
        batch = self.by_key.pop(key, None)
        if batch is not None:
            if batch.timer is not None:
                batch.timer.cancel()
            self._on_close(batch)

    def close_all(self) -> None:
        for key in list(self.by_key):
            self.close(key)

    def stop_timers(self) -> None:
        self._max_wait = None
        for batch in self.by_key.values():
            if batch.timer is not None:
                batch.timer.cancel()

    def _start(self, key: Hashable) -> B:
        if len(self.by_key) == _MOST_KEYS:
            self.close(next(iter(self.by_key)))
        batch = self.by_key[key] = self._new(key)
        if self._max_wait is not None:
            batch.timer = self._loop.call_later(self._max_wait, self._time_out, key)
        return batch

    def _time_out(self, key: Hashable) -> None:
        self.close(key)
        self._wake()
