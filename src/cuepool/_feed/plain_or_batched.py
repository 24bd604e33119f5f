"""Where a call differs with `batch=`. The code behind that is loaded only when it is used."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .feed import Feed
from .outlet import Outlet
from .rules import Recipe
from .sinks import ListSink, QueueSink


def feed_class(recipe: Recipe) -> type[Feed]:
    if recipe.batch is None:
        return Feed
    from .batch_feed import BatchFeed

    return BatchFeed


def outlet_of(
    feed: Feed, sink: QueueSink, afterwards: Callable[[], Iterator[Any]] = ().__iter__
) -> Outlet:
    if feed.recipe.batch is None:
        return Outlet(feed, sink, afterwards)
    from .batch_feed import RowOutlet

    return RowOutlet(feed, sink, afterwards)


def results_of(feed: Feed, sink: ListSink, records: Iterable[Any] = ()) -> list[Any]:
    """Each item's output in input order, among them these `records` of items that had no job."""
    outputs = sink.take(feed.read)
    if feed.recipe.batch is None:
        outputs += records
        return outputs
    from .batch_feed import in_input_order

    return in_input_order(outputs, list(records))
