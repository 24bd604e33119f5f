"""The gate that stops a key, or the whole pool, for as long as an overloaded service asks.

A refusal that names no wait stops it for a second, unless it is a stray: one of few among calls
that get through. Under `Adaptive` it stops nothing while the controller takes it for a limit.
"""

from __future__ import annotations

import logging
from collections.abc import Hashable
from math import inf

from .._jobs.events import AttemptFailure
from .._jobs.job import Job
from .._values.overload import Overloaded
from .expiries import Expiries
from .gate import EPSILON, NO_STATUS, Gate, GateHost, Status, Wait

logger = logging.getLogger("cuepool")

MOST_REMEMBERED_KEYS = 1024
_DEFAULT_HOLD = 1.0
_WORTH_LOGGING = 5.0  # seconds
# Strays are drawn from a token bucket. Each success adds this much,
_STRAYS_PER_SUCCESS = 0.25
# up to this many and that share of the slots, whose refusals may all come back together.
_STRAYS_IN_A_ROW = 3


def held_key(job: Job, overload: Overloaded) -> Hashable:
    """The key that an overload is about, or None for the whole pool."""
    return job.key if overload.scope == "key" else None


class HoldGate(Gate):
    def __init__(self, host: GateHost, max_hold: float, unrefused: int) -> None:
        """`unrefused` counts the calls so far, since this gate is made at the first refusal."""
        self.pool_adapts = self.keys_adapt = False
        self._max_hold = max_hold
        self._host = host
        self._strays = unrefused * _STRAYS_PER_SUCCESS
        self._latency = _DEFAULT_HOLD / 10  # of the latest success
        self._refusals: dict[Hashable, int] = {}  # of each key, since its last success
        self._pool = -inf
        self._keys: dict[Hashable, float] = {}
        self._expiries: Expiries[Hashable] = Expiries()

    def ask(self, job: Job, now: float) -> Wait | None:
        if self._keys:
            self.sweep(now)
            if (until := self._keys.get(job.key)) is not None:
                return Wait("hold", "key", until, not_before=until)
        until = self._pool
        return Wait("hold", "pool", until, not_before=until) if until > now + EPSILON else None

    def status(self, key: Hashable, now: float) -> Status:
        seconds = self.seconds_left(key, now)
        return Status("hold", held_for=seconds) if seconds > EPSILON else NO_STATUS

    def succeeded(self, job: Job, now: float) -> None:
        self._strays += _STRAYS_PER_SUCCESS
        self._latency = job.duration(now)
        if self._refusals:
            self._refusals.pop(job.key, None)

    def failed(self, job: Job, failure: AttemptFailure, now: float) -> None:
        overload = failure.overload
        if overload is None:
            return
        key = held_key(job, overload)
        if key is not None:
            self._count_refusal(key)
        if overload.retry_after is not None:
            self._hold(key, overload.retry_after, now)
        elif not (self.pool_adapts or (self.keys_adapt and key is not None)):
            self.back_off(job, failure, now)

    def back_off(self, job: Job, failure: AttemptFailure, now: float, longest: float = inf) -> None:
        """Answer a refusal that names no wait, and that no controller answers."""
        assert failure.overload is not None
        key, seconds = held_key(job, failure.overload), min(_DEFAULT_HOLD, self._max_hold, longest)
        if not self._is_stray(key):
            self._hold(key, seconds, now)
        elif job.group.retry and job.charged_attempts + 1 < job.group.retry.attempts:
            # Its last attempt waits the whole second, in case this was no stray after all.
            seconds = min(seconds, self._latency * job.attempt)
        failure.delay_retry(seconds)

    def impose(self, job: Job, failure: AttemptFailure, delay: float, now: float) -> None:
        """Delay a refused job, and its key too unless the service or a controller sees to that."""
        overload, delay = failure.overload, min(delay, self._max_hold)
        assert overload is not None
        failure.delay_retry(delay)
        key = held_key(job, overload)
        if key is not None and overload.retry_after is None and not self.keys_adapt:
            self._hold(key, delay, now)

    def refusals_of(self, key: Hashable) -> int:
        """Since its last success."""
        return self._refusals.get(key, 0)

    def _count_refusal(self, key: Hashable) -> None:
        refusals = self._refusals
        refusals[key] = refusals.pop(key, 0) + 1
        if len(refusals) > MOST_REMEMBERED_KEYS:
            del refusals[next(iter(refusals))]

    def _is_stray(self, key: Hashable) -> bool:
        if self.refusals_of(key) >= _STRAYS_IN_A_ROW:
            return False
        strays = min(self._strays, _STRAYS_IN_A_ROW + _STRAYS_PER_SUCCESS * self._host.concurrency)
        self._strays = max(strays - 1, 0)
        return strays >= 1

    def became_idle(self) -> None:
        self._refusals.clear()

    def _hold(self, key: Hashable, seconds: float, now: float) -> None:
        """Hold back a key, or with None the pool. A hold is never shortened."""
        added = seconds - self.seconds_left(key, now)
        if added <= 0:
            return
        if key is None:
            self._pool = now + seconds
        else:
            self._keys[key] = now + seconds
            self._expiries.add(key, now + seconds)
        if added >= _WORTH_LOGGING:
            whom = self._host.title if key is None else f"a key of {self._host.title}"
            logger.warning("the service is overloaded, so %s waits for %.0f s", whom, seconds)
        for tell in self._host.events.held:
            tell(key, added, now)

    def clear_holds(self, key: Hashable, now: float) -> None:
        if key is None:
            self._pool = -inf
            self._keys.clear()
        self._keys.pop(key, None)

    def seconds_left(self, key: Hashable, now: float) -> float:
        return max((self._pool if key is None else self._keys.get(key, -inf)) - now, 0.0)

    def keys_to_show(self, now: float) -> list[Hashable]:
        return [key for key, until in list(self._keys.items()) if until > now + EPSILON]

    def sweep(self, now: float) -> None:
        """Forget holds that are over. It is called on use, so an idle pool has no timer."""
        if self._expiries.first <= now + EPSILON:
            for key in self._expiries.pop_until(now + EPSILON):
                if self._keys.get(key, inf) <= now + EPSILON:
                    del self._keys[key]
            if not self._keys:
                self._keys.clear()  # gives back the table
