"""What `Pool.for_http` adds to a pool: its default options, and its rules for HTTP calls."""

from __future__ import annotations

from typing import Any

from . import checks
from .breaker import Breaker
from .http import Diagnosis, http_denied, http_overload, http_transient
from .http.responses import discard, error_of
from .retry import Retry


def for_http() -> dict[str, Any]:
    return {
        "overload": http_overload,
        "retry": Retry(
            attempts=6,
            backoff="exponential",
            min_delay=0.5,
            max_delay=60,
            jitter=True,
            retry_if=http_transient,
        ),
        "breaker": Breaker(when=http_transient, stop_on=http_denied),
    }


class HttpRules:
    """A returned response can be a failure, and not every call is safe to repeat."""

    other_types = frozenset({str, bytes, int, float, bool, type(None), list, tuple, dict})
    error_of = staticmethod(error_of)
    discard = staticmethod(discard)

    def __init__(self, idempotent: object) -> None:
        self.idempotent = None if idempotent is None else checks.flag("idempotent", idempotent)

    def may_repeat(self, diagnosis: Diagnosis) -> bool:
        if self.idempotent is None:
            return diagnosis.not_acted_on or not diagnosis.may_have_side_effects
        return diagnosis.not_acted_on or self.idempotent
