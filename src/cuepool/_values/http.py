"""Recognises an overloaded server in the errors of HTTP clients, without importing any."""

from __future__ import annotations

import math
import sys
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from .overload import Overloaded

_OVERLOADED = (429, 503, 529)


def http_overload(error: BaseException) -> Overloaded | None:
    """An `Overloaded` for status 429, 503 or 529, with the wait that `Retry-After` asks for.

    Pass it as `overload=`. It knows the errors of httpx, aiohttp, requests, urllib and the OpenAI
    and Anthropic clients.
    """
    # The errors of aiohttp and urllib are the response, and the others have one.
    for response in (getattr(error, "response", None), error):
        status = getattr(response, "status_code", None) or getattr(response, "status", None)
        if isinstance(status, int) and status in _OVERLOADED:
            return Overloaded(_retry_after(getattr(response, "headers", None)))
    return None


def _retry_after(headers: Any) -> float | None:
    text = _header(headers, "Retry-After")
    try:
        seconds = float(text)
    except ValueError:
        then = _date(text)
        if then is None:
            return None
        # The server's clock may differ from this one.
        now = _date(_header(headers, "Date")) or datetime.now(UTC)
        seconds = (then - now).total_seconds()
    if math.isinf(seconds) and text.strip().isdigit():
        return sys.float_info.max
    return seconds if 0 <= seconds < math.inf else None


def _header(headers: Any, name: str) -> str:
    return str(headers.get(name, "")) if hasattr(headers, "get") else ""


def _date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)
