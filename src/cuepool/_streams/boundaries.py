"""Whether a rerun of a chain would make the same batches, as a journal of batches needs."""

from __future__ import annotations

import logging
import os
from typing import Any, NamedTuple

from .._values.errors import PoolValidationError
from .batch import Batching
from .map_async import open_map_async
from .steps import FlatMap

logger = logging.getLogger("cuepool")


class Timing(NamedTuple):
    """What in the values of a chain so far depends on timing."""

    unordered_by: str | None = None  # the stage that gives them in no fixed order
    batched_by: str | None = None  # what makes its batches differ from run to run

    def after(self, operator: Any) -> Timing:
        """Raises if the operator would start a journal that could never be resumed."""
        kind, given = operator.func, operator.args[0]
        if kind is Batching and given.size > 1:
            cause = self.unordered_by if given.max_wait is None else "max_wait"
            return self._replace(batched_by=cause or self.batched_by)
        if kind is FlatMap:  # which is how batches become items again
            return self._replace(batched_by=None)
        if kind is open_map_async:
            if self.batched_by is not None and given.recipe.journal is not None:
                _object_to(given.recipe.journal.path, self.batched_by)
            if not given.ordered and given.concurrency != 1:
                return self._replace(unordered_by="ordered=False")
        return self


def _object_to(path: str, cause: str) -> None:
    message = (
        f"journal {path} comes after batch(), and with {cause} a rerun makes other batches, so it "
        "would run their items again. Remove batch(), and pass batch= to map_async, as in "
        "map_async(fn, batch=100, journal=path): that journal knows each item"
    )
    if not (os.path.isfile(path) and os.path.getsize(path)):
        raise PoolValidationError(message)
    logger.warning("%s", message)
