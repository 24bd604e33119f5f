"""The gate that holds work back through an outage, and lets a probe by now and then.

There is a `Circuit` for the pool, and one for each key with attempts in flight or in trouble.
"""

from __future__ import annotations

import logging
from asyncio import CancelledError
from collections.abc import Callable, Hashable
from enum import Enum, auto
from math import inf
from typing import Protocol, TypeAlias

from .._jobs.events import Setback
from .._jobs.job import Job
from .._values import checks
from .._values.breaker import Breaker
from .._values.errors import (
    BreakerOpenError,
    FatalError,
    PoolCancelledError,
    PoolDeadlineError,
    PoolValidationError,
    chained,
)
from .._values.retry import Predicate, RetryContext, as_predicate
from .._values.stats import BreakerState
from .circuit import Circuit
from .gate import EPSILON, Gate, Wait

logger = logging.getLogger("cuepool")

_NO_EVIDENCE = (
    CancelledError,
    PoolCancelledError,
    PoolDeadlineError,
    FatalError,
    PoolValidationError,
)
_MOST_IDLE_KEYS = 10_000

# How often the pool's probes have failed on a job's key, and how often the job has.
_Wear: TypeAlias = tuple[int, int]


class _Evidence(Enum):
    NONE = auto()
    ANSWER = auto()  # the service is there, whatever it made of the task
    OUTAGE = auto()
    DENIAL = auto()  # a `stop_on` error


class Effects(Protocol):
    """What a breaker can ask of its pool, also in mid-step. A key of None is the pool."""

    def has_work(self, key: Hashable) -> bool: ...

    def reopen_soon(self, key: Hashable) -> None:
        """Ask the gates again."""

    def fail_waiting_soon(self, key: Hashable, make_error: Callable[[], Exception]) -> None: ...

    def read_untried_soon(self) -> None:
        """Have each collection read an item that has yet to fail."""

    def tick_at(self, when: float) -> None:
        """Call `tick` then, if there is still work."""


class BreakerGate(Gate):
    def __init__(self, breaker: Breaker, effects: Effects, concurrency: Callable[[], int]) -> None:
        self.failures = breaker.failures
        self._when = None if breaker.when is None else as_predicate("when", breaker.when)
        self._stop_on = as_predicate("stop_on", () if breaker.stop_on is None else breaker.stop_on)
        give_up = checks.optional_duration("give_up", breaker.give_up)
        self._give_up = inf if give_up is None else give_up
        self._effects = effects
        self._concurrency = concurrency
        self._guards_pool, self._guards_keys = breaker.scope != "key", breaker.scope != "pool"
        self.open = 0  # circuits that are not closed
        self._pool = Circuit()
        self._keys: dict[Hashable, Circuit] = {}
        self._most_keys = _MOST_IDLE_KEYS
        self._choice = _ProbeChoice()

    def state_of(self, key: Hashable, now: float) -> BreakerState:
        circuit = self._pool if key is None else self._keys.get(key)
        if circuit is None:
            return "closed"
        is_due = self._gives_up_at(circuit) <= now + EPSILON and self._effects.has_work(key)
        return "given_up" if is_due else circuit.state

    def holds_back(self, key: Hashable) -> bool:
        circuit = self._pool if key is None else self._keys.get(key)
        return circuit is not None and circuit.holds_back

    def keys_in_trouble(self) -> list[Hashable]:
        return [key for key, circuit in list(self._keys.items()) if circuit.probes is not None]

    # Before an attempt

    def check(self, job: Job, now: float) -> None:
        if self._pool.probes is not None or job.key in self._keys:
            for key, circuit in ((None, self._pool), (job.key, self._keys.get(job.key))):
                if circuit and circuit.probes and not self._effects.has_work(key):
                    circuit.probes.skip_idle_time(now)
            self._ask_circuits(job, now)

    def ask(self, job: Job, now: float) -> Wait | None:
        if job.key is None and self._pool.last_error is None:
            return None
        if (wait := self._ask_circuits(job, now)) is not None:
            return wait
        is_probe = self._pool.state == "open" and job.group.slots
        return Wait(now, "job") if is_probe and not self._choice.takes(job) else None

    def _ask_circuits(self, job: Job, now: float) -> Wait | None:
        """Raises if one of them has given up."""
        if not job.group.slots:
            return None
        own = self._keys.get(job.key)
        if job.lane is not None:
            job.lane.is_probing = bool(self._pool.probes or (own and own.probes))
        if own is not None and (until := self._opens_at(own, job.key, job, now)) > now + EPSILON:
            return Wait(until, "key")
        if (until := self._opens_at(self._pool, None, job, now)) > now + EPSILON:
            return Wait(until, "pool")
        return None

    def _opens_at(self, circuit: Circuit, key: Hashable, job: Job, now: float) -> float:
        probes = circuit.probes
        if probes is None:
            most = self._concurrency() if key is None or job.lane is None else job.lane.limit
            return circuit.ramp_opens_at(most, now)
        self._give_up_if_due(circuit, key, now)
        if circuit.state == "open":
            if key is None:
                self._effects.tick_at(self._gives_up_at(circuit))
            return min(probes.due, self._gives_up_at(circuit))
        # A `map` that failed at once would cancel its own probe, and so never get going again.
        awaits_probe = job.group.reads_input and circuit.in_flight
        if probes.due > now + EPSILON and not awaits_probe:
            raise self._error(circuit, key)
        return probes.due

    def admitted(self, job: Job, now: float) -> None:
        if not job.group.slots:
            return  # it is part of the attempt whose slot it borrows
        circuit = self._pool
        circuit.in_flight[job] = circuit.starts = circuit.starts + 1
        if circuit.probes is not None:
            circuit.probes.sent(now)
            self._choice.start_over()
            self._effects.read_untried_soon()
        if job.key is not None and self._guards_keys:
            circuit = self._keys.get(job.key) or self._new_circuit(job.key, now)
            circuit.in_flight[job] = circuit.starts = circuit.starts + 1
            if circuit.probes is not None:
                circuit.probes.sent(now)

    # After an attempt

    def succeeded(self, job: Job, now: float) -> None:
        pool = self._pool
        if job.key is not None or pool.last_error is not None:
            self._learn(job, _Evidence.ANSWER, None, now)
        elif start := pool.in_flight.pop(job, 0):
            pool.answered(start)

    def withdrawn(self, job: Job, now: float) -> None:
        self._learn(job, _Evidence.NONE, None, now)

    def judged(self, job: Job, setback: Setback, now: float) -> None:
        self._learn(job, self._weigh(job, setback), setback.error, now)

    def _weigh(self, job: Job, setback: Setback) -> _Evidence:
        error, overload = setback.error, setback.overload
        if isinstance(error, _NO_EVIDENCE) or not isinstance(error, Exception):
            return _Evidence.NONE
        if _holds("stop_on", self._stop_on, job, error):
            return _Evidence.DENIAL
        if setback.is_hopeless or (overload is not None and overload.retry_after is not None):
            return _Evidence.NONE
        if (
            setback.is_turned_down
            if self._when is None
            else not _holds("when", self._when, job, error)
        ):
            return _Evidence.ANSWER
        return _Evidence.NONE if setback.is_as_before and overload is None else _Evidence.OUTAGE

    def _learn(
        self, job: Job, evidence: _Evidence, error: BaseException | None, now: float
    ) -> None:
        key = job.key
        if (own := self._keys.get(key)) is not None:
            self._tell(own, key, job, evidence, error, now)
            if own.is_calm and not own.in_flight:
                del self._keys[key]
        if key is not None and evidence is _Evidence.DENIAL:
            evidence = _Evidence.OUTAGE  # each key may have credentials of its own
        self._tell(
            self._pool, None, job, evidence if self._guards_pool else _Evidence.NONE, error, now
        )

    def _tell(
        self,
        circuit: Circuit,
        key: Hashable,
        job: Job,
        evidence: _Evidence,
        error: BaseException | None,
        now: float,
    ) -> None:
        start = circuit.in_flight.pop(job, None)
        if start is None:
            pass  # it is news from before the last change of state
        elif evidence is _Evidence.ANSWER:
            circuit.answered(start)
            if circuit.probes is not None:
                self._change(circuit, key, "closed", now)
        elif evidence is not _Evidence.NONE:
            circuit.last_error = error
            circuit.denials = circuit.denials + 1 if evidence is _Evidence.DENIAL else 0
            if circuit.probes is not None:
                self._choice.note_failure(job.key)
            elif job.attempt == 1:
                circuit.failed(start, job.key if key is None and job.key is not None else object())
        if circuit.denials >= self.failures and circuit.state != "given_up":
            self._change(circuit, key, "given_up", now)
        elif circuit.probes is None and start and circuit.run_at(start) >= self.failures:
            self._change(circuit, key, "open" if self._give_up else "given_up", now)
        elif circuit.state == "given_up" and not circuit.in_flight:
            self._fail_waiting(circuit, key)

    def forget_jobs(self) -> None:
        for circuit in (self._pool, *self._keys.values()):
            while circuit.in_flight:
                circuit.run_at(circuit.in_flight.popitem()[1])
        self._choice.start_over()

    # Changes of state

    def close(self, key: Hashable, now: float) -> None:
        """Close one key's circuit, or with None every circuit."""
        circuits = {None: self._pool, **self._keys}
        for each in circuits if key is None else circuits.keys() & {key}:
            if circuits[each].probes is not None:
                self._change(circuits[each], each, "closed", now)

    def tick(self, now: float) -> None:
        """Give up if it is time, even though no job is being asked about."""
        self._give_up_if_due(self._pool, None, now)
        if self._pool.state == "open":
            self._effects.tick_at(self._gives_up_at(self._pool))

    def _gives_up_at(self, circuit: Circuit) -> float:
        return inf if circuit.probes is None else circuit.probes.since + self._give_up

    def _give_up_if_due(self, circuit: Circuit, key: Hashable, now: float) -> None:
        if circuit.state == "open" and self._gives_up_at(circuit) <= now + EPSILON:
            self._change(circuit, key, "given_up", now)

    def _change(self, circuit: Circuit, key: Hashable, state: BreakerState, now: float) -> None:
        lasted = 0.0 if circuit.probes is None else now - circuit.probes.since
        self.open += (circuit.state == "closed") - (state == "closed")
        circuit.change_to(state, now)
        whose, kind = _whose(key), type(circuit.last_error).__name__
        if state == "closed":
            logger.warning("%s breaker has closed after %.1f s: work goes on", whose, lasted)
            self._effects.reopen_soon(key)
        elif state == "open":
            message = "%s breaker is open: %d tasks in a row failed, the last with %s. Work waits"
            logger.warning(message, whose, self.failures, kind)
        else:
            logger.warning("%s. Tasks fail until a probe succeeds", self._error(circuit, key))
            self._fail_waiting(circuit, key)
        if key is None:
            self._choice = _ProbeChoice()
            if state == "open":
                self._effects.read_untried_soon()
                self._effects.tick_at(self._gives_up_at(circuit))

    def _fail_waiting(self, circuit: Circuit, key: Hashable) -> None:
        self._effects.fail_waiting_soon(key, lambda: self._error(circuit, key))

    def _error(self, circuit: Circuit, key: Hashable) -> BreakerOpenError:
        kind = type(circuit.last_error).__name__
        why = f"after {self._give_up:g} s of an outage, whose last error was {kind}"
        if circuit.denials >= self.failures:
            why = f"after {self.failures} times {kind} in a row, which waiting will not mend"
        error = BreakerOpenError(f"{_whose(key)} breaker has given up {why}", key=key)
        return chained(error, circuit.last_error)

    def _new_circuit(self, key: Hashable, now: float) -> Circuit:
        if len(self._keys) >= self._most_keys:
            # Keys that failed and never came back must not pile up. One that has work is probed.
            self._keys = {
                known: it
                for known, it in self._keys.items()
                if it.in_flight or (it.probes is not None and it.probes.due > now - 60)
            }
            self.open = len(self.keys_in_trouble()) + (self._pool.probes is not None)
            self._most_keys = _MOST_IDLE_KEYS + 2 * len(self._keys)
        self._keys[key] = circuit = Circuit()
        return circuit


class _ProbeChoice:
    """Finds the job that has failed least, as the line is offered to it from the front.

    It passes over each job that has failed. If one comes round again, the line had no better.
    """

    def __init__(self) -> None:
        self._failures_of_key: dict[Hashable, int] = {}
        self.start_over()

    def start_over(self) -> None:
        self._good_enough: _Wear = (0, 0)
        self._passed_over: dict[Job, _Wear] = {}

    def note_failure(self, key: Hashable) -> None:
        if key is not None:
            self._failures_of_key[key] = self._failures_of_key.get(key, 0) + 1

    def takes(self, job: Job) -> bool:
        if job in self._passed_over:
            self._good_enough = min(self._passed_over.values())
            self._passed_over.clear()
        wear = self._failures_of_key.get(job.key, 0), job.attempt - 1
        if wear > self._good_enough:
            self._passed_over[job] = wear
        return wear <= self._good_enough


def _whose(key: Hashable) -> str:
    return "the pool's" if key is None else "a key's"  # a key may be a secret


def _holds(option: str, test: Predicate, job: Job, error: Exception) -> bool:
    retry, item = job.group.retry, job.group.work.item_of(job)
    attempts = 1 if retry is None else retry.attempts
    try:
        return bool(test(error, RetryContext(job.attempt, attempts, job.key, 0, error, item, None)))
    except Exception:
        logger.exception("the breaker's %s raised, which counts as False", option)
        return False
