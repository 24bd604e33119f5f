"""Responses that a task returns without raising, as `client.get` does for any status."""

from __future__ import annotations

from collections.abc import Awaitable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from . import diagnose
from .clients import FailedResponse, status_of

__all__ = ["FailedResponse", "discard", "error_of", "returned_status"]

# Each is a package and a class, so that no client has to be imported.
_RESPONSE_CLASSES = {
    ("aiohttp", "ClientResponse"),
    ("httpx", "Response"),
    ("httpx2", "Response"),
    ("requests", "Response"),
    ("urllib3", "HTTPResponse"),
    ("urllib3", "BaseHTTPResponse"),
}


def returned_status(value: object) -> int | None:
    """The status of a client's response, or None for any other value. This never raises."""
    kind: type = type(value)
    try:
        return status_of(value) if _is_response_class(kind) else None
    except Exception:  # such as a class that cannot be hashed
        return None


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


@lru_cache(maxsize=256)
def _is_response_class(kind: type) -> bool:
    return any(
        (base.__module__.partition(".")[0], base.__name__) in _RESPONSE_CLASSES
        for base in kind.__mro__
    )
