"""All that a journal keeps of an error. Its message may hold secrets."""

from __future__ import annotations

from .._values.http_status import http_status_of


def signature(error: BaseException) -> tuple[str, int | None]:
    """The name of its type, and the HTTP status in it or in its causes."""
    return type(error).__name__, http_status_of(error)
