"""Responses that a task returns without raising, as `client.get` does for any status."""

from __future__ import annotations

from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

from . import diagnose
from .clients import FailedResponse, returned_status

__all__ = ["FailedResponse", "discard", "error_of"]


def error_of(value: object) -> FailedResponse | None:
    """An error for a response that is transient, an overload or denied. This never raises."""
    if (returned_status(value) or 0) < 400:
        return None
    error = FailedResponse(value)
    diagnosis = diagnose(error)
    return error if diagnosis.transient or diagnosis.overload or diagnosis.denied else None


def discard(response: Any) -> Awaitable[None] | None:
    """Free the connection of a response that nobody will read. Await the result, if there is one.

    A failure to close is ignored, since the response has no reader to report it to.
    """
    # httpx has one class for its sync and async clients, and each refuses the other's `close`.
    if hasattr(getattr(response, "stream", None), "__aiter__") and not response.is_closed:
        return _aclose(response)
    with suppress(Exception):
        response.close()
    with suppress(Exception):
        response.release_conn()  # urllib3's `close` keeps the connection's place in its pool
    return None


async def _aclose(response: Any) -> None:
    with suppress(Exception):
        await response.aclose()
