"""One circuit of a breaker, the pool's or a key's: what it has seen, and the state that follows.

    closed -> open -> given up
      ^--------+---------+

Time is given to it, so it knows no loop.
"""

from __future__ import annotations

from collections.abc import Hashable
from math import inf
from typing import Final

from ..._jobs.events import AttemptFailure
from ..._jobs.job import Job
from ..._values.http_status import http_status_of
from ..._values.retry import total_delay
from ..._values.status import BreakerState
from .blame import FEW, Observations
from .probes import LONGEST_GAP, Probing

_FIRST_ALLOWANCE: Final = 2
_MANY_WITNESSES: Final = 10


class Circuit(Observations):
    state: BreakerState = "closed"

    # While it is not closed.
    probing: Probing | None = None
    opened_after = 0  # an answer to an attempt with a higher number closes it
    witnesses = 0  # of this outage

    # Since the last answer.
    denials = 0  # in a row
    failing_since = inf
    never_connected = False  # no attempt got a connection
    retry_time = 0.0  # how long one task's retries take, if so
    may_be_limit = False  # `Adaptive` takes the failures for one, and is slowing down
    not_before = -inf  # the end of a wait that the service named

    # The latest failure that was evidence.
    last_error: BaseException | None = None  # dropped in time once the key has no work
    error_name = ""
    is_unavailable = False

    # The last outage, and work coming back after it.
    last_outage = 0.0  # its length
    recovered_at = -inf
    _allowance: int | None = None

    # Since the last answer that was not to a probe.
    reach = 0  # how far along the line the next probe looks
    false_alarms = 0  # outages in a row that the first probe disproved
    presumed_bad = 0  # so many more attempts are taken to be in a run of bad items

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.in_flight = {}

    @property
    def is_calm(self) -> bool:
        """Whether it is as it began, but for attempts in flight."""
        return not (self.failures or self.run or self.probing or self._allowance or self.reach)

    @property
    def is_in_trouble(self) -> bool:
        return self.is_in_doubt or self.probing is not None

    def answered(self, start: float) -> None:
        super().answered(start)
        self.reach = self.false_alarms = self.presumed_bad = 0

    def forget_failures(self) -> None:
        super().forget_failures()
        self.denials, self.never_connected = 0, False
        self.failing_since, self.not_before = inf, -inf
        if not self.run:
            self.last_error = None

    def note_error(self, job: Job, failure: AttemptFailure, now: float) -> None:
        """For every transient failure, before it is counted."""
        is_first = not self.failures
        self.never_connected = failure.diagnosis.never_connected and (
            is_first or self.never_connected
        )
        if self.never_connected:
            self.retry_time = total_delay(job.group.retry)
        # Good tasks must not run out of attempts while `Adaptive` looks for a lower rate.
        witnesses = 0 if self.run is None or self.in_flight else len(self.run.witnesses)
        is_late = (
            witnesses >= _MANY_WITNESSES and job.charged_attempts >= FEW and not job.is_suspect
        )
        self.may_be_limit = self.key in failure.may_be_limit_of and not is_late
        self.failing_since = min(self.failing_since, now)

    def note_evidence(self, is_witness: bool, failure: AttemptFailure) -> None:
        self.last_error, status = failure.error, http_status_of(failure.error)
        self.error_name = f"HTTP {status}" if status else type(failure.error).__name__
        self.is_unavailable = failure.overload is not None or failure.diagnosis.unavailable
        self.witnesses += is_witness

    def open(self, now: float, first_gap: float) -> None:
        self.state, self.probing, self._allowance = "open", Probing(now, first_gap), None
        self.opened_after = self.run.last_start if self.run else self.starts
        self.witnesses = len(self.run.witnesses) if self.run else 0

    def give_up(self) -> None:
        self.state = "given_up"
        self.in_flight.clear()  # from now on, only probes

    def close(self, now: float) -> None:
        assert self.probing is not None
        since = self.probing.schedule.since
        # A service that comes and goes may be up for too short a time to start slowly.
        is_relapse = since - self.recovered_at < LONGEST_GAP
        self._allowance = None if is_relapse else _FIRST_ALLOWANCE
        self.last_outage, self.recovered_at = now - since, now
        self.state, self.probing, self.run = "closed", None, None
        self.in_flight.clear()  # their failures would be old news
        self.forget_failures()

    def widen_ramp(self) -> None:
        """An attempt has ended."""
        if self._allowance is not None:
            self._allowance += 1

    def ramp_opens_at(self, most: int, now: float) -> float:
        """When another attempt may start, of up to `most` at once, as work comes back.

        The allowance doubles with each round of attempts, and with each second in case they hang.
        """
        if self._allowance is None:
            return -inf
        seconds = int(now - self.recovered_at + 1e-6)
        allowance = self._allowance + (_FIRST_ALLOWANCE << min(seconds, 64)) - _FIRST_ALLOWANCE
        if allowance >= most:
            self._allowance = None
            return -inf
        return -inf if len(self.in_flight) < allowance else self.recovered_at + seconds + 1
