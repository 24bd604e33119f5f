"""The HTTP status that records and journals give for an error."""

from __future__ import annotations

from contextlib import suppress

from .http.clients import causes_of, response_of


def http_status_of(error: BaseException) -> int | None:
    """The first that is found in `error` or in its causes."""
    with suppress(Exception):  # reading an error can run its own code
        for cause in causes_of(error):
            if (response := response_of(cause)) is not None:
                return int(response.status)
    return None
