"""What a feed does with each item, and what the outcomes mean to its caller."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from .._jobs.job import (
    Job,
    Work,
)
from .sources import Gap

if TYPE_CHECKING:
    from .._journal.journal import Journal
    from .._values.batch import Batch

F = TypeVar("F")  # the feed, which imports this file


class Recipe(NamedTuple):
    """What to do with each item."""

    fn: Callable[..., Any]
    wants_ctx: bool
    key: Callable[..., Any] | None
    key_wants_index: bool
    cost: Callable[[Any], Any] | None
    priority: Callable[[Any], Any] | None
    buffer: int | None  # the window; None follows the pool's concurrency
    journal: Journal | None
    batch: Batch | None  # if so, `fn` takes a list, and the feed is a `BatchFeed`


class Rules(Work, Generic[F]):
    """What differs between a collection and a stage of a stream. One object serves one feed."""

    most_calls: int | None = None  # at once, if that is not up to the pool alone
    sequence: Sequence[Any] | None = None  # the whole input, if it can be read again
    tracks_records = False  # each job carries its record's context
    handles_errors = False  # a later stage may deal with a record error
    stop_halts_call = False  # a requested stop drops even the results that are waiting
    shape: Callable[..., Any] | None = None  # a success, from the fields of `Fulfilled`

    def item_of(self, job: Job) -> Any:
        return job.args[0]

    def look_ahead(self, feed: F) -> int:
        """How many items that wait for their key may be read beyond the window."""
        return 0

    def keeps(self, feed: F, job: Job) -> bool:
        """Deal with a job that did not succeed. True if its `value` now goes to the sink."""
        raise NotImplementedError

    def interrupted(self, feed: F, reason: object) -> None:
        """The pool's `cancel`, a signal, or the caller's cancellation."""
        raise NotImplementedError

    def input_failed(self, feed: F, error: BaseException) -> None:
        raise NotImplementedError

    def halt(self, feed: F, error: BaseException) -> None:
        """End with `error` and cancel the jobs, whatever the call does about their failures."""
        raise NotImplementedError

    def take_record_error(self, feed: F, gap: Gap) -> None:
        """An earlier stage has sent an error in place of an item."""
        raise NotImplementedError

    def bars(self, job: Job) -> bool:
        """Whether a job must not start after all. Asked only once `may_turn_away` is set."""
        return False

    def has_read_all(self, feed: F) -> bool:
        raise NotImplementedError

    def cancelling(self, feed: F, reason: object) -> None:
        """The feed is about to cancel its jobs."""

    def left(self, feed: F) -> None:
        """The feed is closed, and its last job has an outcome."""
