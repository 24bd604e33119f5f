"""The circuits of one pool, and when each opens, gives up and closes.

With `Adaptive` and no breaker they never give up, and nothing is announced.
"""

from __future__ import annotations

import logging
from collections.abc import Hashable
from functools import partial
from math import inf
from typing import Final

from ..._values import checks
from ..._values.breaker import Breaker, DefaultGiveUp
from ..._values.errors import BreakerOpenError, chained
from ..gate import EPSILON, GateHost
from .blame import FEW
from .circuit import Circuit
from .keys import KeyCircuits
from .probes import FIRST_GAP, LONGEST_GAP

logger = logging.getLogger("cuepool")

_FAILURES_WITHOUT_BREAKER: Final = 5
_LONGEST_IDLE_RUN: Final = 256


class Breakers:
    def __init__(self, host: GateHost, breaker: Breaker | None) -> None:
        self._host = host
        self.is_announced = breaker is not None
        self.failures = _FAILURES_WITHOUT_BREAKER if breaker is None else breaker.failures
        give_up = None if breaker is None else checks.optional_duration("give_up", breaker.give_up)
        self._give_up = inf if give_up is None else give_up
        self._drops_dead_hosts = breaker is not None and isinstance(breaker.give_up, DefaultGiveUp)
        self.guards_pool = breaker is None or breaker.scope != "key"
        self.guards_keys = breaker is None or breaker.scope != "pool"
        self.pool = Circuit(None)
        self.keys = KeyCircuits(host.has_work, remembers_idle=breaker is not None)
        self._not_closed = 0

    @property
    def not_closed(self) -> int:
        return self._not_closed - self.keys.forgotten_open

    def guards(self, circuit: Circuit) -> bool:
        """A circuit that is out of scope never opens, but it still tells who is to blame."""
        return self.guards_pool if circuit is self.pool else self.guards_keys

    def reach(self, circuit: Circuit) -> int:
        """A pool that runs one task at a time keeps its order."""
        return circuit.reach if self._host.concurrency > 1 else 0

    def patience(self, circuit: Circuit) -> float:
        """For how long tasks that have failed take turns to probe, once none is untried."""
        # Tasks that had failed before the last answer may be bad items that nobody could blame.
        is_certain = circuit.witnesses >= min(FEW, self.failures) or self.is_unreached(circuit)
        if circuit.is_unavailable and (is_certain or self.is_announced):
            return inf if is_certain and self.is_announced else LONGEST_GAP
        # The error may be their own, unless this service has just shown it in an outage.
        return min(2 * circuit.last_outage, LONGEST_GAP)

    # Hosts that do not exist

    def is_unreached(self, circuit: Circuit) -> bool:
        """Whether no connection has ever been made for this key, though one has for others."""
        return (
            circuit.never_connected
            and circuit is not self.pool
            and self.is_silent_among_others(circuit.key)
        )

    def is_silent_among_others(self, key: Hashable) -> bool:
        return self.pool.last_answered > 0 and not self.keys.has_answered(key)

    def seems_dead(self, circuit: Circuit) -> bool:
        """Whether a key is out of reach, and no outage of the whole pool explains that."""
        probing = self.pool.probing
        return self.is_unreached(circuit) and (probing is None or probing.is_untestable)

    # Changes of state

    def review(self, circuit: Circuit, ended: int, probe_gap: float | None, now: float) -> None:
        """Open or give up, if that follows from the attempt that has just ended."""
        in_a_row = circuit.in_a_row(ended)
        if in_a_row > _LONGEST_IDLE_RUN and (circuit.probing or not self.guards(circuit)):
            circuit.run = None  # it can open nothing, and must not grow for ever
        if not self.guards(circuit):
            return
        if circuit.state == "given_up":
            if not circuit.in_flight:
                self._fail_waiting(circuit)
        elif circuit.denials >= self.failures:
            self._give_up_now(circuit, now)
        elif circuit.state == "open":
            self.give_up_if_due(circuit, now)
        elif in_a_row >= self.failures or (circuit.is_in_doubt and self.seems_dead(circuit)):
            self.open(circuit, now, probe_gap)

    def open(self, circuit: Circuit, now: float, probe_gap: float | None = None) -> None:
        if circuit.may_be_limit:
            return  # `Adaptive` has yet to try a lower rate
        if not self._give_up:
            self._give_up_now(circuit, now)
            return
        self._not_closed += 1
        circuit.open(now, probe_gap or FIRST_GAP)
        if probe_gap is not None and not circuit.last_answered:
            circuit.opened_after = 0  # the first calls may be what fills the service
        self._announce(circuit, f"is open: calls keep failing with {circuit.error_name}", now)
        if circuit is self.pool:
            circuit.reach = circuit.reach or self.failures
            self._host.read_ahead_soon(self.reach(circuit) + 1)
            self._host.wake_at(self.gives_up_at(circuit))

    def gives_up_at(self, circuit: Circuit, has_probed: bool = False) -> float:
        """After a wait that the service named, it takes a failed probe to give up."""
        probing = circuit.probing
        if (
            probing is None
            or probing.is_untestable
            or (circuit.not_before > -inf and not has_probed)
        ):
            return inf
        when = probing.schedule.since + self._give_up
        if self._drops_dead_hosts and self.seems_dead(circuit):
            since = max(circuit.failing_since, self.pool.recovered_at)
            return min(when, since + circuit.retry_time)
        return when

    def give_up_if_due(self, circuit: Circuit, now: float, has_probed: bool = False) -> None:
        if circuit.state == "open" and self.gives_up_at(circuit, has_probed) <= now + EPSILON:
            self._give_up_now(circuit, now)

    def _give_up_now(self, circuit: Circuit, now: float) -> None:
        if circuit.state == "closed":
            self._not_closed += 1
            circuit.open(now, FIRST_GAP)
        circuit.give_up()
        self._announce(circuit, f"has given up {self._why(circuit)}", now)
        self._fail_waiting(circuit)

    def close(self, circuit: Circuit, now: float) -> None:
        self._not_closed -= 1
        circuit.close(now)
        self._announce(circuit, f"has closed after {circuit.last_outage:.1f} s", now)
        self._host.reopen_soon(circuit.key)

    def _fail_waiting(self, circuit: Circuit) -> None:
        self._host.fail_waiting_soon(circuit.key, partial(self.error, circuit))

    # In words

    def _announce(self, circuit: Circuit, news: str, now: float) -> None:
        if self.is_announced:
            logger.warning("%s %s", self._name(circuit), news)
            for tell in self._host.events.breaker_changed:
                tell(circuit.key, circuit.state, circuit.last_error, now)

    def error(self, circuit: Circuit) -> BreakerOpenError:
        message = f"{self._name(circuit)} has given up {self._why(circuit)}"
        return chained(BreakerOpenError(message, key=circuit.key), circuit.last_error)

    def _name(self, circuit: Circuit) -> str:
        # A key may be a secret.
        return (
            f"in {self._host.title}, the breaker"
            if circuit is self.pool
            else f"in {self._host.title}, a key's breaker"
        )

    def _why(self, circuit: Circuit) -> str:
        if circuit.denials >= self.failures:
            return f"after {circuit.error_name} again and again, which waiting will not mend"
        if self.seems_dead(circuit):
            return f"after {circuit.error_name}: no connection has ever been made for this key"
        return f"after {self._give_up:g} s of an outage, whose last error was {circuit.error_name}"
