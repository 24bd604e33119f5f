"""Tells an overload from an ordinary error."""

from __future__ import annotations

import logging
from collections.abc import Callable

from ..._values import checks
from ..._values.overload import Overloaded

logger = logging.getLogger("cuepool")


def as_overload(
    error: BaseException, translate: Callable[[Exception], object] | None
) -> Overloaded | None:
    if isinstance(error, Overloaded):
        return error
    if translate is None or not isinstance(error, Exception):
        return None
    try:
        overload = translate(error)
        if overload is None or isinstance(overload, Overloaded):
            return overload
        raise checks.wrong_type("the result of overload", "an Overloaded or None", overload)
    except Exception:
        logger.exception("overload= failed, so the task's error counts as an ordinary one")
        return None
