"""What `map`, `map_settled` and `each` share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from .._engine.engine import Engine
from .._engine.group import Terms
from .._engine.job import CANCELLED, FAILED, SUCCEEDED, Job
from .._values.context import MapTaskContext
from .._values.errors import PoolCancelledError
from .._values.outcomes import Cancelled, Fulfilled, Rejected
from .._values.signal import AbortSignal
from .call import Call
from .express import ExpressFeed
from .feed import Recipe
from .inputs import open_source

_RECORDS: dict[int, Callable[..., Any]] = {
    SUCCEEDED: Fulfilled,
    FAILED: Rejected,
    CANCELLED: Cancelled,
}


class Order:
    """A collection call, checked and not yet started."""

    __slots__ = ("engine", "items", "progress", "recipe", "settled", "terms")

    engine: Engine
    terms: Terms
    recipe: Recipe
    items: Any
    settled: bool
    progress: bool | str


class Collection(ExpressFeed):
    __slots__ = ()

    sequence: Sequence[Any] | None

    def __init__(self, call: Call, order: Order) -> None:
        items = order.items
        super().__init__(call, order.engine, order.terms, order.recipe, open_source(call, items))
        self.fail_fast = not order.settled
        is_sequence = not self.source.runs_user_code or isinstance(items, Sequence)
        self.sequence = items if is_sequence else None  # type: ignore[misc]
        self.elastic = is_sequence and self.buffer is None and bool(self.key or self.retry)
        if order.progress:
            from .._watching.progress import ProgressBar

            call.progress = ProgressBar(call, order.progress, items, self._count_done)

    def _count_done(self) -> int:
        return self.read - len(self.live) - self.dropped

    def context_of(self, job: Job, signal: AbortSignal) -> MapTaskContext[Any]:
        return MapTaskContext(signal, job.attempt, job.key, job.id, job.index, job.item)

    @property
    def has_read_all(self) -> bool:
        return self.exhausted or (self.sequence is not None and self.read >= len(self.sequence))

    def keeps_unsuccessful(self, job: Job) -> bool:
        """Count a job that failed or was cancelled. True if it is to have a record."""
        self.failed += job.state == FAILED
        self.dropped += job.state == CANCELLED
        if not self.fail_fast:
            return True
        if job.state == FAILED:
            self.fail(job.value)
        elif self.stopped is not None:
            self.lost = True
        else:
            self.fail(PoolCancelledError(job.value))
        job.value = None
        return False

    def unread(self) -> Iterator[Cancelled[Any]]:
        """For a settled form that was stopped, a record for each remaining item of a sequence."""
        if self.fail_fast or self.stopped is None or self.sequence is None or self.error:
            return iter(())
        reason, self.exhausted = self.stopped[0], True
        remaining = islice(enumerate(self.sequence), self.read, None)
        return (Cancelled(index, item, reason) for index, item in remaining)


def record_of(job: Job) -> Any:
    return _RECORDS[job.state](job.index, job.item, job.value)
