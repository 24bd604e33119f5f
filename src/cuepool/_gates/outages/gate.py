"""The gate that holds work back through an outage, and lets a probe by now and then.

A pool has it if it has a breaker or `Adaptive`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import partial
from itertools import chain
from math import inf
from typing import Final, Literal

from ..._jobs.events import AttemptFailure
from ..._jobs.job import DUE, Job
from ..._values.any_of import keys_in
from ..._values.breaker import Breaker
from ..._values.status import WaitReason
from ..gate import EPSILON, NO_STATUS, Gate, GateHost, Status, Wait
from .blame import FEW, Party
from .breakers import Breakers
from .circuit import Circuit
from .evidence import Evidence, Weigher
from .probes import FRESH, Probe, Probing, Wear, untried_among

# A probe that a later gate holds back keeps its turn for this long.
_LONGEST_TURN: Final = 1.0
# The working key of an `AnyOf` may be paused or out of quota, so a retry does not wait for ever.
_WAIT_FOR_WORKING_KEY: Final = 5.0


class OutageGate(Gate):
    def __init__(self, host: GateHost, breaker: Breaker | None) -> None:
        self._host = host
        self._reason: WaitReason = "outage" if breaker is None else "breaker"
        self._weigher = Weigher(breaker)
        self.breakers = Breakers(host, breaker)
        self._pool, self._keys = self.breakers.pool, self.breakers.keys
        self._is_calm = True  # the pool's circuit is
        self._chosen: Job | None = None  # to go next, as a probe or in place of a retry
        self._chosen_until = -inf  # set once this gate has let it by

    def _circuits_of(self, job: Job) -> tuple[Circuit, ...]:
        own = self._keys.by_key.get(job.key)
        return (self._pool,) if own is None else (own, self._pool)

    def _wear(self, circuit: Circuit, job: Job) -> Wear:
        own = self._keys.by_key.get(job.key) if circuit is self._pool else None
        if own is None:
            return Wear(job.is_suspect, job.attempt - 1, 0)
        # Once the input has ended, nothing could show that hosts which never answered are alive.
        is_lost = self.breakers.is_unreached(own) and not job.group.has_unread_input
        of_key = own.failures + len(own.in_flight)
        return Wear(job.is_suspect or own.is_suspect or is_lost, job.attempt - 1, of_key)

    def _wear_with_any_key(self, circuit: Circuit, job: Job) -> Wear:
        """A job with an `AnyOf` is no suspect for the key that it happens to be asked about."""
        wear = self._wear(circuit, job)
        if job.options.any_of is None:
            return wear
        return wear._replace(is_suspect=job.is_suspect)

    def _startable(self, circuit: Circuit, asked: Job, skip: int = 0) -> Iterable[Job]:
        jobs, key = self._host.startable(circuit.key, skip), asked.options.any_of or asked.key
        # The job that is being asked about has left the line, and with it the rest of its key.
        return (
            jobs
            if key is None or circuit is not self._pool
            else chain(jobs, self._host.startable(key, skip))
        )

    # Before an attempt

    def check_submission(self, job: Job, now: float) -> None:
        if not job.group.is_nested and not (self._is_calm and job.key not in self._keys.by_key):
            for circuit in self._circuits_of(job):
                if circuit.probing is not None:
                    self._note_newcomer(circuit, circuit.probing, job, now)

    def _note_newcomer(self, circuit: Circuit, probing: Probing, job: Job, now: float) -> None:
        schedule = probing.schedule
        if not self._host.has_work(circuit.key):
            schedule.skip_idle_time(now)
            if circuit.state == "given_up" and self.breakers.seems_dead(circuit):
                schedule.due = now  # to try a connection costs nobody anything
        self.breakers.give_up_if_due(circuit, now)
        if circuit.state == "given_up":
            self._wait_after_giving_up(circuit, probing, job, now)
        elif self._wear(circuit, job) == FRESH:
            if circuit.never_connected and job.key != circuit.key and job.group.deadline:
                schedule.fresh_due = now  # it cannot wait its turn, and its own host may be up
            if not probing.expects_fresh or schedule.fresh_due <= now:
                probing.expects_fresh = True
                self._host.reopen_soon(circuit.key)

    def ask(self, job: Job, now: float) -> Wait | None:
        if (self._is_calm and job.key is None) or _rides_with_lender(job):
            return None
        if job.options.any_of is not None and (wait := self._prefer_other_key(job, now)):
            return wait
        for circuit in self._circuits_of(job):
            if circuit.is_in_doubt and circuit.state == "closed" and job.attempt > 1:
                if untried := self._untried_in_place_of(job, circuit):
                    return self._wait_for(untried, circuit, now)
                self._open_if_stuck(circuit, job, now)
            if circuit.probing is not None:
                wait = self._wait_for_probe(circuit, circuit.probing, job, now)
            else:
                wait = self._wait_for_ramp(circuit, job, now)
            if wait is not None:
                return wait
        if job is self._chosen and self._chosen_until < now:
            self._chosen_until = now + _LONGEST_TURN
        return None

    def _prefer_other_key(self, job: Job, now: float) -> Wait | None:
        """A key in trouble is the last choice for a retry, and fails no job that has another."""
        own = self._keys.by_key.get(job.key)
        if own is None or not own.is_in_trouble:
            return None
        until = job.since + _WAIT_FOR_WORKING_KEY
        if job.attempt > 1 and until > now + EPSILON and self._has_working_key(job):
            return Wait(self._reason, "job", until)
        self.breakers.give_up_if_due(own, now)
        if own.state == "given_up" and own.probing is not None:
            due = max(own.probing.schedule.due, own.not_before)
            others = self._circuits_of_choice(job)
            if due > now + EPSILON and any(it is None or it.state != "given_up" for it in others):
                return self._wait(own, due)
        return None

    def _circuits_of_choice(self, job: Job) -> Iterable[Circuit | None]:
        """For each key that a job with an `AnyOf` could run under. A calm key may have none."""
        assert job.options.any_of is not None
        unfit = () if job.history is None else job.history.unfit_keys
        return (self._keys.by_key.get(key) for key in job.options.any_of.keys if key not in unfit)

    def _has_working_key(self, job: Job) -> bool:
        return any(it is None or not it.is_in_trouble for it in self._circuits_of_choice(job))

    def _untried_in_place_of(self, retry: Job, circuit: Circuit) -> Job | None:
        """Untried work finds out whether the service is down, before retries are spent on it."""
        group = retry.group
        can_wait = (group.reads_input or group.deadline is None) and not circuit.may_be_limit
        if retry is self._chosen or not (
            group.queued and can_wait and self.breakers.guards(circuit)
        ):
            return None
        return next((job for job in self._untried(circuit, retry) if job.group is group), None)

    def _untried(self, circuit: Circuit, asked: Job) -> Iterable[Job]:
        return untried_among(self._startable(circuit, asked), partial(self._wear, circuit))

    def _open_if_stuck(self, circuit: Circuit, retry: Job, now: float) -> None:
        """All that can start has failed, and more work waits behind it."""
        host, breakers = self._host, self.breakers
        if not breakers.guards(circuit):
            return
        in_a_row = circuit.in_a_row(inf)
        if in_a_row and circuit is self._pool and circuit.is_unavailable and not circuit.in_flight:
            # An earlier blip may have made suspects of them, and those are in no run.
            in_a_row = max(in_a_row, retry.group.retrying)
        if in_a_row < FEW:
            return
        has_more = host.has_untried_work(circuit.key, retry) or (
            circuit is self._pool and retry.group.retrying >= breakers.failures
        )
        if has_more and not any(self._untried(circuit, retry)):
            breakers.open(circuit, now)

    def _wait_for_probe(
        self, circuit: Circuit, probing: Probing, job: Job, now: float
    ) -> Wait | None:
        breakers = self.breakers
        breakers.give_up_if_due(circuit, now)
        if circuit.state == "given_up":
            return self._wait_after_giving_up(circuit, probing, job, now)
        if job.is_suspect and self._lenders_hold_every_slot(circuit, probing, job):
            return None  # the sooner that it fails, the sooner there is a slot
        due = max(probing.schedule.due if job.group.is_nested else probing.due, circuit.not_before)
        if due <= now + EPSILON:
            pools = self._pool.probing
            if circuit is not self._pool and pools is not None and not pools.is_untestable:
                return None  # the pool chooses among all keys
            chosen = None if probing.is_untestable else self._still_chosen(circuit, job, now)
            probe = chosen or self._choose(circuit, probing, job, now)
            if probe is job:
                self._chosen = job
                return None
            if probe is not None:
                return self._wait_for(probe, circuit, now)
        if probing.is_untestable and not self._wear(circuit, job).is_untried:
            return None
        gives_up_at = breakers.gives_up_at(circuit)
        if circuit is self._pool:
            self._host.wake_at(gives_up_at)
        return self._wait(circuit, min(max(probing.due, due), gives_up_at))

    def _still_chosen(self, circuit: Circuit, asked: Job, now: float) -> Job | None:
        job = self._chosen
        if job is None or circuit.key not in (None, *keys_in(job.key)):
            return None
        return job if job is asked or (job.state <= DUE and now <= self._chosen_until) else None

    def _choose(self, circuit: Circuit, probing: Probing, asked: Job, now: float) -> Job | None:
        if self._lenders_hold_every_slot(circuit, probing, asked):
            return probing.choose_borrower(asked)
        reach = self.breakers.reach(circuit)
        others = self._startable(circuit, asked, max(reach - 1, 0))
        jobs = chain(others, [asked]) if reach else chain([asked], others)
        wear_of = partial(self._wear_with_any_key, circuit)
        retries, patience = self._host.retrying(circuit.key), self.breakers.patience(circuit)
        return probing.choose(jobs, retries, wear_of, patience, now)

    def _lenders_hold_every_slot(self, circuit: Circuit, probing: Probing, asked: Job) -> bool:
        """Whether only an untried task could tell, and wrapped calls keep it from starting."""
        return (
            circuit is self._pool
            and asked.group.is_nested
            and not (circuit.is_unavailable or probing.is_untestable)
            and self._host.has_untried_work(None, asked)
            and not any(self._host.startable(None))
        )

    def _wait_after_giving_up(
        self, circuit: Circuit, probing: Probing, job: Job, now: float
    ) -> Wait | None:
        """Every task fails, but for a probe now and then."""
        is_fresh = circuit is self._pool and self._wear(circuit, job) == FRESH
        due = max(
            probing.schedule.fresh_due if is_fresh else probing.schedule.due, circuit.not_before
        )
        if due <= now + EPSILON:
            return None
        # A `map` that failed at once would cancel its own probe, and so never get going again.
        if circuit.in_flight and (job.group.reads_input or self.breakers.seems_dead(circuit)):
            return self._wait(circuit, due)
        raise self.breakers.error(circuit)

    def _wait_for_ramp(self, circuit: Circuit, job: Job, now: float) -> Wait | None:
        lane = job.lane
        most = self._host.concurrency if circuit is self._pool or lane is None else lane.limit
        until = circuit.ramp_opens_at(most, now)
        return (
            self._wait(circuit, until)
            if until > now + EPSILON and not job.group.is_nested
            else None
        )

    def _wait_for(self, other: Job, circuit: Circuit, now: float) -> Wait:
        if other is not self._chosen:
            self._chosen, self._chosen_until = other, -inf
        return self._wait(circuit, now + _LONGEST_TURN)._replace(instead=other)

    def _wait(self, circuit: Circuit, until: float) -> Wait:
        scope: Literal["key", "pool"] = "pool" if circuit is self._pool else "key"
        return Wait(self._reason, scope, until, circuit.not_before if circuit.probing else -inf)

    def admitted(self, job: Job, now: float) -> None:
        pool = self._pool
        if job.group.is_nested and job.group.retry is None and job.lane is None:
            return  # its lender's attempt tells the same
        if not self._is_calm:
            self._note_start(pool, job, now)
        pool.in_flight[job] = pool.starts = pool.starts + 1
        if job.key is not None:
            own = self._keys.by_key.get(job.key)
            if own is None:
                own = self._keys.add(job.key)
            elif not own.is_calm:
                self._note_start(own, job, now)
                if job.options.any_of and own.is_in_trouble and self._has_working_key(job):
                    job.need_history().free_attempts.add(job.attempt)
            own.in_flight[job] = own.starts = own.starts + 1

    def _note_start(self, circuit: Circuit, job: Job, now: float) -> None:
        if job is self._chosen:
            self._chosen = None
        probing = circuit.probing
        if probing is None:
            if circuit.presumed_bad:
                circuit.presumed_bad -= 1
                job.need_history().is_in_bad_run = True
        elif not (_rides_with_lender(job) or (probing.is_untestable and circuit.state == "open")):
            makes_room = (
                circuit is self._pool
                and job.charged_attempts > FEW
                and self._host.has_untried_work(None, job)
            )
            probing.sent(job, Probe(self._wear(circuit, job), circuit.reach, makes_room), now)
            if circuit.state == "open" and (circuit is self._pool or job.options.any_of):
                circuit.reach = 2 * (circuit.reach or self.breakers.failures) + 1
                self._host.read_ahead_soon(self.breakers.reach(circuit) + 1)

    # After an attempt

    def succeeded(self, job: Job, now: float) -> None:
        if self._is_calm and job.key is None:
            pool = self._pool
            if (start := pool.in_flight.pop(job, 0)) > pool.last_answered:
                pool.last_answered = start
        else:
            self._learn(job, Evidence.ANSWER, None, now)

    def yielded(self, job: Job, now: float) -> None:
        if self.breakers.not_closed:
            self.succeeded(job, now)  # a probe need not be read to its end

    def withdrawn(self, job: Job, now: float) -> None:
        self._learn(job, Evidence.NONE, None, now)

    def failed(self, job: Job, failure: AttemptFailure, now: float) -> None:
        if job.options.any_of is not None:
            failure.is_denial = self._weigher.weigh(job, failure, now) is Evidence.DENIAL

    def judged(self, job: Job, failure: AttemptFailure, now: float) -> None:
        pool, evidence = self._pool, self._weigher.weigh(job, failure, now)
        if failure.repeats_journaled_error:
            job.need_history().is_suspect = True
        if failure.is_weighed and not (pool.probing and job in pool.probing.in_flight):
            evidence = Evidence.NONE  # the wrapped call that it comes from has told of it
        failure.is_weighed |= job in pool.in_flight
        self._learn(job, evidence, failure, now)
        if job.group.is_nested and job.lane is None and pool.state == "open":
            # Its lender can wait without a slot, which untried work needs in order to find out.
            is_suspect = job.need_history().is_suspect
            failure.is_excused = not is_suspect and self._host.has_untried_work(None, job)

    def _learn(
        self, job: Job, evidence: Evidence, failure: AttemptFailure | None, now: float
    ) -> None:
        own = self._keys.by_key.get(job.key)
        for circuit in (self._pool,) if own is None else (self._pool, own):
            start = circuit.in_flight.pop(job, None)
            if start is None:
                continue  # it is news from before the last change of state
            circuit.widen_ramp()
            probe = None if circuit.probing is None else circuit.probing.in_flight.pop(job, None)
            if evidence is Evidence.ANSWER:
                self._answered(circuit, start, probe, now)
            elif failure is not None:
                if evidence is not Evidence.NONE:
                    self._failed(circuit, job, start, probe, failure, now)
                    self._count_denial(circuit, job, probe, evidence is Evidence.DENIAL)
                self._note_named_wait(circuit, failure.named_wait, now)
            self.breakers.review(
                circuit, start, None if failure is None else failure.probe_gap, now
            )
        if own is not None:
            if evidence is Evidence.ANSWER:
                self._keys.note_answer(job.key)
            if own.is_calm and not own.in_flight:
                del self._keys.by_key[job.key]
        self._is_calm = self._pool.is_calm

    def _answered(self, circuit: Circuit, start: int, probe: Probe | None, now: float) -> None:
        circuit.last_answered = max(circuit.last_answered, start)
        if circuit.probing is None:
            circuit.answered(start)
        elif start > circuit.opened_after:
            is_fresh = probe is not None and probe.wear == FRESH
            is_false_alarm = circuit.run is not None and (is_fresh or probe is None)
            if probe is not None and is_fresh:
                circuit.reach = probe.reach  # the next probe had best look there again
            if circuit.run is not None and is_false_alarm:
                circuit.run.blame_before(inf)
            self._count_false_alarm(circuit, is_false_alarm and is_fresh)
            self.breakers.close(circuit, now)

    def _count_false_alarm(self, circuit: Circuit, is_one: bool) -> None:
        """If far items keep succeeding while near ones fail, the run of bad items goes on."""
        circuit.false_alarms = (
            circuit.false_alarms + 1
            if is_one and circuit is self._pool and self.breakers.reach(circuit)
            else 0
        )
        if circuit.false_alarms > 1:
            circuit.presumed_bad = self.breakers.failures << min(circuit.false_alarms, 16)

    def _failed(
        self,
        circuit: Circuit,
        job: Job,
        start: int,
        probe: Probe | None,
        failure: AttemptFailure,
        now: float,
    ) -> None:
        own, diagnosis, probing = self._keys.by_key.get(job.key), failure.diagnosis, circuit.probing
        key = None if own is circuit else own
        party = self._party_of(job, key)
        circuit.note_error(job, failure, now)
        is_charged = probing is not None and (
            probing.is_untestable or (probe is not None and probe.makes_room)
        )
        circuit.failed(job, may_be_excused=not is_charged)
        if probing is not None:
            shows_outage = probe is not None and not probe.wear.is_suspect
        else:
            is_test = circuit.was_sent_to_find_out(job, party, start, diagnosis.unavailable)
            shows_outage = is_test and self.breakers.guards(circuit)
            if circuit is self._pool and circuit.is_in_doubt:
                self._host.read_ahead_soon(1)
        is_confirmed = probing is not None and (
            circuit.run is None or (probe is not None and probe.wear == FRESH)
        )
        history = job.need_history()
        if diagnosis.never_connected and key is not None:
            history.unreached += self.breakers.is_silent_among_others(job.key)
        is_witness = job.attempt == 1 + history.unreached
        if circuit.counts(job, party, start, diagnosis.never_connected, is_witness):
            circuit.note_evidence(is_witness, failure)
            if circuit is own:
                self._keys.note_error(circuit)
        if shows_outage:
            circuit.excuse()
        if is_confirmed:
            circuit.run = None  # whatever ends this outage, nobody will be blamed for it

    def _party_of(self, job: Job, key: Circuit | None) -> Party:
        """The pool gives the job's `key`, since for it all the failures of one key count as one."""
        history = job.need_history()
        # A task that fails under several keys, or has no working one, says more than any one key.
        is_by_key = len(history.tried_keys) < 2 and (
            job.options.any_of is None or self._has_working_key(job)
        )
        return key if key is not None and is_by_key else history

    def _count_denial(self, circuit: Circuit, job: Job, probe: Probe | None, is_one: bool) -> None:
        """Each key may have credentials of its own. Without keys, only denied probes count."""
        if not is_one or job.key != circuit.key:
            circuit.denials = 0
        elif circuit is self._pool:
            circuit.denials += probe is not None and probe.wear == FRESH
        else:
            circuit.denials += not job.need_history().is_suspect

    def _note_named_wait(self, circuit: Circuit, seconds: float | None, now: float) -> None:
        if seconds is not None and (circuit.probing or circuit.run):
            self.breakers.give_up_if_due(circuit, now, has_probed=True)
            circuit.not_before = max(circuit.not_before, now + seconds)
        elif circuit.not_before <= now:
            circuit.not_before = -inf

    # The rest of a gate's duties

    def status(self, key: Hashable, now: float) -> Status:
        breakers = self.breakers
        circuit = self._pool if key is None else self._keys.by_key.get(key)
        if circuit is None:
            return NO_STATUS
        probing, state = circuit.probing, circuit.state
        reason = None if probing is None or probing.is_untestable else self._reason
        if not breakers.is_announced:
            return Status(reason)
        if breakers.gives_up_at(circuit) <= now + EPSILON and self._host.has_work(key):
            state = "given_up"
        return Status(reason, breaker=state, open_breakers=breakers.not_closed)

    def keys_to_show(self, now: float) -> Iterable[Hashable]:
        circuits = list(self._keys.by_key.values()) if self.breakers.is_announced else []
        return [circuit.key for circuit in circuits if circuit.probing is not None]

    def tick(self, now: float) -> None:
        """Give up if it is time, even though no job is being asked about."""
        if self._host.has_work(None):
            self.breakers.give_up_if_due(self._pool, now)
            if self._pool.state == "open":
                self._host.wake_at(self.breakers.gives_up_at(self._pool))

    def clear_holds(self, key: Hashable, now: float) -> None:
        circuits = {None: self._pool, **self._keys.by_key}
        for each in circuits if key is None else circuits.keys() & {key}:
            if circuits[each].probing is not None:
                self.breakers.close(circuits[each], now)

    def became_idle(self) -> None:
        self._chosen = None
        self._keys.forget_idle()

    def forget_jobs(self) -> None:
        for circuit in (self._pool, *self._keys.by_key.values()):
            while circuit.in_flight:
                circuit.in_a_row(circuit.in_flight.popitem()[1])
            if circuit.probing is not None:
                circuit.probing.in_flight.clear()
        self._chosen = None


def _rides_with_lender(job: Job) -> bool:
    """The first attempt of a nested wrapped call is part of an attempt that has been let by."""
    return job.group.is_nested and job.attempt == 1
