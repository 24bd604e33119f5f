"""Asks the store for permits, many at a time, and remembers what it refused.

A job with no permit is noted as wanting one. As the loop's turn ends, one booking goes out for all
such jobs and for those behind them. A job with a key is set aside meanwhile, so that the scheduler
offers the next. A permit lasts only a moment, and is given back if no job takes it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from contextvars import Context
from math import inf
from time import monotonic
from typing import Final, Literal, NamedTuple, TypeAlias

from .._driver.clock import Alarm
from .._driver.gate_host import PoolAsHost
from .._gates.expiries import Expiries
from .._gates.gate import EPSILON, Wait
from .._jobs.job import DUE, Job, Lane
from .._values.errors import SharedStoreError
from .client import Booking, Grant, Outage, StoreClient
from .member import Demand, Permit, Scope
from .permits import NO_COST, Kind, UnusedPermits, kind_of
from .protocol import FULL, HELD, RATE_LIMITED, SECOND
from .scopes import Scopes

_MAX_BATCH: Final = 128  # permits in one booking
_MIN_BATCH: Final = 2
# A permit that is later than this is given back. With the horizon of a booking, that bounds how
# long a hold takes to reach this process.
_LATE: Final = 0.03
_SOON: Final = 0.1  # an update that nobody waits for may wait this long for the next booking
_FAIL_FOR: Final = 1.0  # after a fatal outage, before the store is asked again
_MAX_TURNS_TO_GATHER: Final = 3

Reason: TypeAlias = Literal["slots", "key", "rate", "hold", "store"]
_POOL_REASONS: Final[dict[int, Reason]] = {FULL: "slots", RATE_LIMITED: "rate", HELD: "hold"}
_KEY_REASONS: Final[dict[int, Reason]] = {**_POOL_REASONS, FULL: "key"}


class _Refusal(NamedTuple):
    """The store's latest "not yet" for the pool or a key, with times on the pool's clock."""

    reason: Reason
    opens_at: float
    ask_at: float


_NOT_REFUSED: Final = _Refusal("store", -inf, -inf)
_UNTIL_ANSWERED: Final = {
    it.scope: it for it in (Wait("store", "job"), Wait("store", "key"), Wait("store", "pool"))
}


class Booker:
    def __init__(self, client: StoreClient, host: PoolAsHost, scopes: Scopes) -> None:
        self._client, self._scopes = client, scopes
        self._host, self._scheduler = host, host.scheduler
        self._batch = 16
        self._lag = _LATE  # from the latest booking's request until the loop had its answer
        self._is_contended = False
        self._problem, self._fail_until = "", -inf
        # The holds on keys that it has met, on the clock of `monotonic`. They outlast their jobs.
        self.held_until: dict[Hashable, float] = {}
        self._hold_expiries: Expiries[Hashable] = Expiries()
        self._start_afresh()

    def _start_afresh(self) -> None:
        """Make all that belongs to one loop, and to one spell of work on it."""
        self.clock = self._host.clock
        self._alarm = Alarm(self.clock, self._on_alarm)
        self.unused = UnusedPermits()
        self._wanting: dict[Hashable, tuple[Job, Kind]] = {}  # the first of each key, and of None
        self._borrowers: dict[tuple[Job, Kind], None] = {}  # those that want a start and no slot
        self._booking: Booking | None = None
        self._booked: list[Kind] = []  # for each of its demands
        self._booked_priority = 0  # the highest. A job with a higher one gives way to no permit.
        self._set_aside: list[Hashable] = []  # the keys that wait for it
        self._passed_over = -inf, 0  # how many, in the dispatch at that instant
        self._refusal = _NOT_REFUSED  # the pool's
        self._key_refusals: dict[Hashable, _Refusal] = {}
        self._refusal_expiries: Expiries[Hashable] = Expiries()
        self._is_flush_due = self._has_updates = False
        self._turns_to_gather = 0

    def stop(self) -> None:
        """Forget every job, permit and refusal, and go on with the loop that the pool has now."""
        if self.clock is self._host.clock:
            self._alarm.cancel()
        self._start_afresh()

    # A job's question

    def wait_if_noted(self, job: Job) -> Wait | None:
        """The quick answer for a job with no key, if the next booking will cover it anyway."""
        is_noted = None in self._wanting and not self.unused.by_kind and not job.group.is_nested
        return _UNTIL_ANSWERED["pool"] if is_noted and self._refusal is _NOT_REFUSED else None

    def first_permit(self, kind: Kind, now: float) -> Permit | None:
        """The earliest unused permit of this kind that has not expired."""
        permits = self.unused.by_kind.get(kind)
        if permits and permits[0].expires < now:
            self._give_back_expired(now)
        return permits[0] if permits else None

    def wait_for_permit(self, job: Job, kind: Kind, opens: float, now: float) -> Wait:
        """For a job whose permit is for a later instant."""
        key = job.key
        if job.group.is_nested:
            return self._wait(job, "pool", opens)  # it has a line of its own
        if max(self._refusal.ask_at, self._key_refusals.get(key, _NOT_REFUSED).ask_at) <= now:
            self._want(job, kind)  # for those behind it
        return self._wait(job, self._scope_in_line(job, now) if key is None else "key", opens)

    def wait_for_booking(self, job: Job, kind: Kind, now: float) -> Wait:
        """For a job that has no permit. One is asked for, as soon as that is of any use."""
        if now < self._fail_until:
            raise SharedStoreError(f"{self._client.label} cannot be used: {self._problem}")
        refusal = self._key_refusals.get(job.key, _NOT_REFUSED)
        if refusal.ask_at > now + EPSILON and not (job.lane is None and refusal.reason == "key"):
            return self._wait(job, "key", refusal.ask_at)
        if job.group.is_nested:
            self._borrowers[job, kind] = None
            self._flush_soon()
            return self._wait(job, "pool")
        if job.key is None:
            self._want(job, kind)
            return self._wait(job, self._scope_in_line(job, now))
        may_book = self._booking is None and self._refusal.ask_at <= now
        most = self._room() if may_book else 0
        if self.unused.slots and job.options.priority <= self._booked_priority:
            most = self._batch + self.unused.slots  # a job that has a permit may be behind it
        if len(self._wanting) < most:
            self._want(job, kind)
            return self._wait(job, "key")
        return self._wait(job, "pool")

    def _wait(self, job: Job, scope: Literal["job", "key", "pool"], until: float = inf) -> Wait:
        refusal = self._key_refusals.get(job.key, self._refusal)
        if refusal is _NOT_REFUSED:
            return _UNTIL_ANSWERED[scope] if until == inf else Wait("rate", scope, until)
        # The time at which a rate opens may have been for another cost.
        firm = ("hold",) if job.options.cost else ("hold", "rate")
        not_before = -inf
        for it in (refusal, self._refusal):
            if it.reason in firm and it.opens_at > not_before:
                refusal, not_before = it, it.opens_at
        return Wait(refusal.reason, scope, until, not_before)

    def _want(self, job: Job, kind: Kind) -> None:
        first = self._wanting.get(job.key)
        if first is None or first[0].state > DUE:
            self._wanting[job.key] = job, kind
        self._flush_soon()

    def _scope_in_line(self, job: Job, now: float) -> Literal["job", "pool"]:
        """For a job with no key. A few are passed over, if one with a permit may be behind them."""
        if not self.unused.keyed_slots or job.options.priority > self._booked_priority:
            return "pool"
        since, passed = self._passed_over
        self._passed_over = now, (passed := passed + 1 if since == now else 1)
        return "job" if passed <= self._batch else "pool"

    def _room(self) -> int:
        scheduler = self._scheduler
        return min(scheduler.limit - scheduler.running - self.unused.slots, self._batch)

    # What may change the store's answers

    def release(self, permit: Permit, key: Hashable) -> None:
        """Its task has ended, so its slots are free."""
        self._client.post((self._client.member.release, permit))
        self._has_updates = True
        if self._refusal.reason == "slots":
            self._refusal = _NOT_REFUSED
        if self._key_refusals and self._key_refusals.get(key, _NOT_REFUSED).reason == "key":
            del self._key_refusals[key]
        if not self._is_flush_due and not self.clock.loop.is_closed():
            self._flush_soon()

    def cost_changed(self, key: Hashable) -> None:
        self._key_refusals.pop(key, None)
        if self._refusal.reason == "rate":
            self._refusal = _NOT_REFUSED

    def forget_refusals(self) -> None:
        self._key_refusals.clear()
        self._refusal = _NOT_REFUSED

    def give_back(self, is_useless: Callable[[Kind, Permit], bool]) -> bool:
        permits = self.unused.take_while(is_useless)
        for permit in permits:
            self._client.post((self._client.member.release, permit))
        if permits:
            self._has_updates = True
            self._flush_soon()
        return bool(permits)

    def _give_back_expired(self, now: float) -> bool:
        were_any = self.give_back(lambda kind, permit: permit.expires <= now)
        if were_any:
            self._batch = max(self._batch // 2, _MIN_BATCH)
        return were_any

    # Sending a booking

    def _flush_soon(self) -> None:
        if not self._is_flush_due:
            self._is_flush_due = True
            self.clock.loop.call_soon(self._flush, context=Context())

    def _flush(self) -> None:
        self._is_flush_due = False
        if self._booking is not None:
            return  # its answer brings another flush
        if self._turns_to_gather and self._scheduler.running and self._wanting:
            # The tasks of the last booking may end at once, and then one booking serves for two.
            self._turns_to_gather -= 1
            self._flush_soon()
            return
        now = self.clock.now()
        wait = self._refusal.ask_at - now
        wants_slots = wait <= 0 and bool(self._wanting) and self._room() > 0
        wants_starts = bool(self._borrowers) and (wait <= 0 or self._refusal.reason == "slots")
        if (wants_slots or wants_starts) and self._book(now):
            self._has_updates = False
            return
        self._put_back()  # whatever makes room, or ends the refusal, brings a dispatch
        if self._has_updates and (self._is_contended or not 0 < wait < _SOON):
            self._has_updates = False
            self._client.wake()

    def _book(self, now: float) -> bool:
        wanting, self._wanting = self._wanting, {}
        self._set_aside = [key for key in wanting if key is not None]
        demands = self._demands_for(wanting, now)
        if not demands:
            # Those that were set aside have gone, and others may wait behind a full batch.
            if any(kind not in self.unused.by_kind for _, kind in wanting.values()):
                self._reopen()
            return False
        scheduler = self._scheduler
        waiting = scheduler.queued + scheduler.retrying
        wanted = max(min(waiting, scheduler.limit - scheduler.running) - self.unused.slots, 1)
        pool = self._scopes.of_pool()
        self._booking = Booking(pool, demands, wanted, self.clock.loop, self._receive)
        self._booked_priority = max(
            [job.options.priority for job, _ in wanting.values()], default=0
        )
        self._client.book(self._booking)
        return True

    def _demands_for(self, wanting: dict[Hashable, tuple[Job, Kind]], now: float) -> list[Demand]:
        """Jobs in a row that are of one kind make one demand."""
        counts: list[int] = []
        costs: list[dict[str, float]] = []
        scopes: dict[Hashable, Scope | None] = {None: None}
        kinds = self._booked = []
        for job, kind in self._lacking_permits(wanting):
            if kinds and kinds[-1] == kind:
                counts[-1] += 1
                continue
            if (key := kind[0]) not in scopes:
                try:
                    scopes[key] = self._scopes.of_key(key, now)
                except Exception:
                    continue  # the gate will meet this error too, and fail the job
            kinds.append(kind)
            counts.append(1)
            costs.append(job.options.cost or NO_COST)
        return [
            Demand(scopes[key], starts, cost, slots, int(takes_key))
            for (key, _, slots, takes_key), starts, cost in zip(kinds, counts, costs, strict=True)
        ]

    def _lacking_permits(
        self, wanting: dict[Hashable, tuple[Job, Kind]]
    ) -> Iterator[tuple[Job, Kind]]:
        """Enough to fill the room: those that were asked about, and then those behind them."""
        room, unused, spare = self._room(), self.unused.by_kind, dict[Kind, int]()
        for job, kind in self._candidates(wanting):
            if kind[2] and room <= 0:
                return
            if kind in unused:
                left = spare[kind] = spare.get(kind, len(unused[kind])) - 1
                if left >= 0:
                    continue
            yield job, kind
            room -= kind[2]

    def _candidates(self, wanting: dict[Hashable, tuple[Job, Kind]]) -> Iterator[tuple[Job, Kind]]:
        # Borrowers come first, since the slots may all be held by the tasks that await them.
        borrowers, self._borrowers = self._borrowers, {}
        yield from (it for it in (*borrowers, *wanting.values()) if it[0].state <= DUE)
        for key, (first, _) in wanting.items():
            if key is None:
                for job in self._scheduler.upcoming(2 * _MAX_BATCH + self.unused.slots):
                    if job.key is None and job is not first:
                        yield job, kind_of(job)
            elif (lane := self._scheduler.lanes.get(key)) and lane.limit > 1:
                for job in _startable(lane):
                    if job is not first and not job.group.is_nested:
                        yield job, kind_of(job)

    # Its answer

    def _receive(self, booking: Booking, answer: Grant | Outage) -> None:
        if booking is not self._booking:
            for permits in answer.permits if isinstance(answer, Grant) else ():
                for permit in permits:
                    self._client.post((self._client.member.release, permit))
            return
        self._booking, self._refusal, now = None, _NOT_REFUSED, self.clock.now()
        self._turns_to_gather = _MAX_TURNS_TO_GATHER
        if isinstance(answer, Grant):
            self._accept(booking, answer, now)
        elif answer.is_fatal:
            self._problem, self._fail_until = answer.problem, now + _FAIL_FOR
        else:
            self._refusal = _Refusal("store", now, now + _SOON)
        if self._refusal is not _NOT_REFUSED:
            self._alarm.set(self._refusal.ask_at)
        self._reopen()
        self._flush_soon()

    def _accept(self, booking: Booking, grant: Grant, now: float) -> None:
        reply, local = grant.reply, monotonic()
        sent, received = now - (local - grant.sent), now - (local - grant.received)
        # A delay that is usual here is allowed for, or a slow link would never get a start.
        expires = sent + min(now - sent, 2 * self._lag) + _LATE
        self._lag, self._is_contended = now - sent, reply.is_contended
        granted, stores_now = 0, reply.now
        for kind, permits in zip(self._booked, grant.permits, strict=True):
            for permit in permits:
                ahead = (permit.at - stores_now) / SECOND
                permit.opens, permit.expires = received + ahead, expires + ahead
            if permits:
                self._key_refusals.pop(kind[0], None)
                self.held_until.pop(kind[0], None)
                self.unused.add(kind, permits)
                self._alarm.set(permits[-1].expires + EPSILON)
                granted += len(permits)
        self.sweep(now)
        pairs = zip(booking.demands, self._booked, strict=True) if reply.refusals else ()
        keys = {demand.key.name: kind[0] for demand, kind in pairs if demand.key}
        for index, reason, opens_in, ask_in in reply.refusals:
            times = received + opens_in / SECOND, max(sent + ask_in / SECOND, now + 0.001)
            if index:
                refusal = _Refusal(_KEY_REASONS[reason], *times)
                self._refuse_key(keys[grant.scopes[index]], refusal, local - now)
            else:
                self._refusal = _Refusal(_POOL_REASONS[reason], *times)
        if self._refusal is _NOT_REFUSED:
            self._batch = min(2 * self._batch, _MAX_BATCH)
        elif granted or self._refusal.reason != "rate":  # a turn that is to come must be filled
            self._batch = min(2 * granted + _MIN_BATCH, _MAX_BATCH)

    def _refuse_key(self, key: Hashable, refusal: _Refusal, to_monotonic: float) -> None:
        self._key_refusals[key] = refusal
        self._refusal_expiries.add(key, refusal.ask_at)
        if refusal.reason != "hold":
            self.held_until.pop(key, None)
            return
        if key not in self.held_until:
            self._hold_expiries.add(key, refusal.opens_at + to_monotonic)
        self.held_until[key] = refusal.opens_at + to_monotonic

    def sweep(self, now: float) -> None:
        # A refusal that is over is still the reason to wait, until the store has answered again.
        for key in self._refusal_expiries.pop_until(now - _SOON):
            if self._key_refusals.get(key, _NOT_REFUSED).ask_at <= now - _SOON:
                self._key_refusals.pop(key, None)
        for key in self._hold_expiries.pop_until(local := monotonic()):
            if self.held_until.get(key, -inf) > local:
                self._hold_expiries.add(key, self.held_until[key])
            else:
                self.held_until.pop(key, None)

    def _reopen(self) -> None:
        """Have the scheduler offer its jobs again, in its own order."""
        self._put_back()
        self._passed_over = -inf, 0
        self._host.reopen()

    def _put_back(self) -> None:
        keys, self._set_aside, self._wanting = [*self._set_aside, *self._wanting], [], {}
        for key in keys:
            self._scheduler.reopen(key)

    def _on_alarm(self, now: float) -> None:
        has_more_room = self._give_back_expired(now)
        self.sweep(now)
        if unused := self.unused.by_kind:
            self._alarm.set(min(it[-1].expires for it in unused.values()) + EPSILON)
        if self._refusal.ask_at > now:
            self._alarm.set(self._refusal.ask_at)
        elif self._booking is None and self._refusal is not _NOT_REFUSED:
            self._refusal = self._refusal._replace(ask_at=-inf)
            self._reopen()
        elif self._booking is None and has_more_room:
            self._reopen()

    def reason(self, key: Hashable) -> Reason | None:
        """Why a key's waiting jobs wait for the store, if they do. With None, why the pool's do."""
        scheduler = self._scheduler
        waiting = scheduler if key is None else scheduler.lanes.get(key)
        if waiting is None or not (waiting.queued or waiting.retrying):
            return None
        if self._refusal is not _NOT_REFUSED and key not in self._key_refusals:
            return self._refusal.reason
        if key is None and scheduler.has_idle_slot:
            with suppress(RuntimeError):  # another thread is changing them
                key = next(reversed(self._key_refusals), None)
        if (refusal := self._key_refusals.get(key)) is not None and key in scheduler.lanes:
            return refusal.reason
        if self._booking is not None or self._wanting or self._borrowers:
            return "store"
        return "rate" if self.unused.by_kind else None


def _startable(lane: Lane) -> Iterator[Job]:
    """The jobs of a key that its own limit would let start now."""
    yield from (lane.due or [])[: max(lane.limit - lane.running, 0)]
    job, room = lane.first, lane.limit - lane.running - lane.retrying
    while job is not None and room > 0:
        yield job
        job, room = job.next, room - 1
