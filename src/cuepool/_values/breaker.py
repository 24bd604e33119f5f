"""The settings of a circuit breaker."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from . import checks
from .checks import Duration
from .retry import ErrorTest, as_predicate


class DefaultGiveUp(int):
    """Tells the default `give_up` from the same number given on purpose."""


@dataclass(frozen=True)
class Breaker:
    """Holds work back through an outage, which is when `failures` tasks in a row have failed.

    `when` names the errors that suggest an outage, and `stop_on` those that only a person can mend.
    After `give_up` seconds, tasks fail with `BreakerOpenError` rather than wait.
    """

    failures: int = 10
    _: KW_ONLY
    when: ErrorTest | None = None
    stop_on: ErrorTest | None = None
    give_up: Duration | None = DefaultGiveUp(600)  # noqa: RUF009  # it is immutable
    scope: Literal["both", "key", "pool"] = "both"

    def __post_init__(self) -> None:
        checks.count("failures", self.failures)
        checks.optional_duration("give_up", self.give_up)
        if self.scope not in ("both", "key", "pool"):
            raise checks.invalid("scope", '"both", "key" or "pool"', self.scope)
        for option, test in (("when", self.when), ("stop_on", self.stop_on)):
            as_predicate(option, test)
            if callable(test):
                checks.plain_function(option, test)
