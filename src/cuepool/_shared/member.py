"""What one member holds and has spent, and the requests that keep the store in step with that.

A request states all the slots that the member holds in a scope, so a lost one can be sent again,
and an empty store can be filled again. Only the client's thread changes a `Member`. It does no
I/O, and its own times are those of `time.monotonic`.
"""

from __future__ import annotations

import os
from collections import OrderedDict, deque
from collections.abc import Iterable
from itertools import groupby, islice
from math import ceil, inf
from typing import Final, NamedTuple
from zlib import crc32

from .._gates.rates import Bill
from .._jobs.job import Job
from .._values.rate import Rate
from .protocol import (
    BUCKETS,
    CORRECTED,
    FORMAT,
    LIFT,
    MOVED,
    POOL,
    RECOVERY,
    RESTORED,
    RETURNED,
    SECOND,
    Change,
    RateLimit,
    Reply,
    Request,
    ScopeUpdate,
    WireDemand,
    amount_of,
    bucket_width,
)

_MAX_UPDATES: Final = 400  # in one request, apart from those of its demands


class Scope(NamedTuple):
    """The pool or one key, with this member's limits for it."""

    name: str
    limit: int
    rates: tuple[RateLimit, ...]
    limits_id: int


def scope_of(name: str, limit: int, rates: Iterable[Rate]) -> Scope:
    """Rates with the same unit and window share a history, so they become one."""
    merged: dict[tuple[str, int], RateLimit] = {}
    for rate in rates:
        new = RateLimit(rate.unit or "", ceil(rate.per * SECOND), rate.limit, rate.burst or 0)
        old = merged.get(new[:2], new)
        merged[new[:2]] = RateLimit(*new[:2], min(new.limit, old.limit), min(new.burst, old.burst))
    ordered = tuple(sorted(merged.values()))
    # Members of every version compare this number, so the text is part of the stored format.
    text = f"{limit}{ordered}".replace("RateLimit(unit=", "Quota(unit=")
    return Scope(name, limit, ordered, crc32(text.encode()))


class Demand(NamedTuple):
    """So many starts, with one key or none, and one cost."""

    key: Scope | None
    starts: int
    cost: dict[str, float]
    slots: int  # what each takes of the pool and of its key, as in a `WireDemand`
    key_slots: int


def scopes_used(pool: Scope, demand: Demand) -> tuple[tuple[Scope, ...], tuple[Scope, ...]]:
    """The `rate_scopes` and `slot_scopes` of the demand's permits."""
    key = demand.key
    rate_scopes = tuple([it for it in (pool, key) if it and it.rates])
    return rate_scopes, (pool,) * demand.slots + ((key,) * demand.key_slots if key else ())


class Permit:
    """Permission for one task to start, with the slots that go with it."""

    __slots__ = (
        "at",
        "cost",
        "expires",
        "fallback_bill",
        "has_begun",
        "job",
        "late_at",
        "opens",
        "rate_scopes",
        "slot_scopes",
    )

    def __init__(
        self,
        rate_scopes: tuple[Scope, ...],
        slot_scopes: tuple[Scope, ...],
        cost: dict[str, float],
        at: int,
    ) -> None:
        # The member's, on the client's thread.
        self.rate_scopes = rate_scopes  # those whose rates it spends
        self.slot_scopes = slot_scopes  # those in which it holds a slot
        self.cost = cost
        self.at = at  # its start on the store's clock, or 0 while the store knows nothing of it
        self.late_at = inf  # the local time from which its start belongs in a later bucket
        # The gate's, with times on the pool's clock.
        self.has_begun = False
        self.opens = self.expires = 0.0
        self.job: Job | None = None
        self.fallback_bill: Bill | None = None

    def counts(self, unit: str) -> bool:
        return any(rate.unit == unit for scope in self.rate_scopes for rate in scope.rates)


class _History:
    """This member's part of one scope's history."""

    __slots__ = ("buckets", "due", "expires", "scope")

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.buckets: dict[tuple[str, int], dict[int, float]] = {}
        self.due: dict[tuple[str, int], float] = {}
        self.expires = 0


class _Pending:
    """What the store has yet to hear of one scope, besides the slots held."""

    __slots__ = ("changes", "hold", "scope")

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.hold = 0
        self.changes: dict[tuple[int, str, int, int, float], float] = {}

    def add(self, kind: int, unit: str, per: int, bucket: int, amount: float, due: float) -> None:
        entry = kind, unit, per, bucket, due
        self.changes[entry] = self.changes.get(entry, 0) + amount


class Member:
    def __init__(self, lease: float) -> None:
        self._id = os.urandom(8).hex()
        self._lease = lease
        self._serial = self._epoch = self._seen = self._kept_until = 0
        self._offset = 0.0  # add it to a local time, to get the latest that the store's may be
        self._pool = scope_of(POOL, 0, ())
        self.permits: set[Permit] = set()
        self._slots: dict[str, int] = {}
        self._histories: OrderedDict[str, _History] = OrderedDict()
        self._holds: OrderedDict[str, tuple[Scope, int]] = OrderedDict()
        self._unsent: dict[str, _Pending] = {}
        self._in_flight: list[_Pending] = []
        self._unreported: deque[tuple[Permit, float]] = deque()  # starts made without the store
        self._is_leaving = False
        self._renewing_since: float | None = None
        self._sent = 0.0
        self.lease_ends_at = inf  # when a slot that it holds may first be given to another

    @property
    def has_updates(self) -> bool:
        return bool(self._unsent or self._unreported)

    def _pending_for(self, scope: Scope) -> _Pending:
        pending = self._unsent.get(scope.name)
        if pending is None:
            pending = self._unsent[scope.name] = _Pending(scope)
        return pending

    def _on_store_clock(self, when: float) -> int:
        return int((when + self._offset) * SECOND)

    # What happens in the pool

    def start_alone(self, permit: Permit, pool: Scope, when: float) -> None:
        """Take in a permit that the fallback has issued, to tell the store of it later."""
        self._pool = pool
        self._hold_slots([permit])
        for scope in permit.slot_scopes:
            self._pending_for(scope)
        unreported = self._unreported
        while unreported and unreported[0][1] + _longest_window(unreported[0][0]) < when:
            unreported.popleft()
        if permit.rate_scopes:
            unreported.append((permit, when))

    def begin_late(self, permit: Permit, when: float) -> None:
        """A limit is about real starts, so a late one is moved in the history."""
        at = max(self._on_store_clock(when), permit.at)
        for scope in permit.rate_scopes:
            for rate in scope.rates:
                width = bucket_width(rate.per)
                if at // width != permit.at // width:
                    amount = amount_of(rate.unit, permit.cost)
                    self._change(MOVED, scope, rate, permit.at, -amount)
                    self._change(MOVED, scope, rate, at, amount)
        permit.at = at

    def release(self, permit: Permit) -> None:
        """Give back its slots, and its start too if that never came."""
        if permit not in self.permits:
            return
        self.permits.remove(permit)
        permit.job = None
        for scope in permit.slot_scopes:
            self._pending_for(scope)
            if left := self._slots.pop(name := scope.name) - 1:
                self._slots[name] = left
        if permit.has_begun or not permit.at:
            return
        for scope in permit.rate_scopes:
            for rate in scope.rates:
                self._change(RETURNED, scope, rate, permit.at, -amount_of(rate.unit, permit.cost))

    def correct(self, permit: Permit, cost: dict[str, float]) -> None:
        for scope in permit.rate_scopes if permit.at else ():
            for rate in scope.rates:
                if rate.unit in cost:
                    amount = cost[rate.unit] - amount_of(rate.unit, permit.cost)
                    self._change(CORRECTED, scope, rate, permit.at, amount)
        permit.cost = {**permit.cost, **cost}

    def hold(self, scope: Scope, until: float) -> None:
        if self._seen:  # or else the store's clock is unknown
            self._hold(scope, self._on_store_clock(until))

    def _hold(self, scope: Scope, until: int) -> None:
        until = max(until, self._holds.pop(scope.name, (scope, 0))[1])
        self._holds[scope.name] = scope, until
        self._pending_for(scope).hold = until

    def lift(self, scope: Scope) -> None:
        """End a key's hold, or with the pool every hold."""
        for name in list(self._holds) if scope.name == POOL else [scope.name]:
            self._holds.pop(name, None)
            if name in self._unsent:
                self._unsent[name].hold = 0
        self._pending_for(scope).hold = LIFT

    def leave(self) -> None:
        """The pool has no work, so give up every slot and turn."""
        for permit in list(self.permits):
            self.release(permit)
        self._pending_for(self._pool)
        self._is_leaving = True

    # Its own history

    def _change(self, kind: int, scope: Scope, rate: RateLimit, at: int, amount: float) -> None:
        if amount:
            bucket = self._remember(scope, rate, at, amount)
            self._pending_for(scope).add(kind, rate.unit, rate.per, bucket, amount, 0)

    def _remember(
        self, scope: Scope, rate: RateLimit, at: int, amount: float, times: int = 1
    ) -> int:
        history = self._histories.get(scope.name)
        if history is None:
            history = self._histories[scope.name] = _History(scope)
        meter, width = rate[:2], bucket_width(rate.per)
        buckets, bucket = history.buckets.setdefault(meter, {}), at // width
        if bucket not in buckets:
            history.scope, history.expires = scope, max(history.expires, at + rate.per + width)
            self._histories.move_to_end(scope.name)
            if len(buckets) > 2 * BUCKETS:
                for old in [it for it in buckets if it < bucket - BUCKETS - 1]:
                    del buckets[old]
        buckets[bucket] = buckets.get(bucket, 0) + amount * times
        history.due[meter] = at + max(amount, 0) * rate.per / rate.limit
        return bucket

    def _report_starts(self) -> None:
        """Starts that were made alone wait for a reply, which tells the store's time."""
        while self._unreported:
            permit, when = self._unreported.popleft()
            if permit.has_begun or permit in self.permits:
                permit.at = min(self._on_store_clock(when), self._seen)
                for scope in permit.rate_scopes:
                    for rate in scope.rates:
                        amount = amount_of(rate.unit, permit.cost)
                        self._change(MOVED, scope, rate, permit.at, amount)

    def _forget_expired(self) -> None:
        histories, holds = self._histories, self._holds
        while histories and next(iter(histories.values())).expires < self._seen:
            histories.popitem(last=False)
        while holds and next(iter(holds.values()))[1] < self._seen:
            holds.popitem(last=False)

    def has_lost_records(self, reply: Reply) -> bool:
        """Whether the store has begun a new epoch before the last one's records expired."""
        return self._epoch not in (0, reply.epoch) and reply.now < self._kept_until

    def _restore(self, reply: Reply) -> None:
        """Tell the store again all that it may have lost."""
        for pending in self._unsent.values():
            pending.changes.clear()  # the history has them
        if self.has_lost_records(reply):
            self._hold(self._pool, reply.epoch + RECOVERY)
        self._resend_slots()
        for scope, until in self._holds.values():
            if until > reply.now:
                self._pending_for(scope).hold = until
        for history in self._histories.values():
            for (unit, per), buckets in history.buckets.items():
                since = max(reply.intact_until, reply.now - per) // bucket_width(per)
                for bucket, amount in buckets.items():
                    if amount > 0 and bucket >= since:
                        pending, due = self._pending_for(history.scope), history.due[unit, per]
                        pending.add(RESTORED, unit, per, bucket, amount, due)

    def _resend_slots(self) -> None:
        for permit in self.permits:
            for scope in permit.slot_scopes:
                self._pending_for(scope)

    # Requests

    def request(
        self, pool: Scope | None, demands: list[Demand], wanted: int, now: float
    ) -> Request | None:
        """None if so many updates are pending that they must go first, with no demands."""
        self._pool = pool = pool or self._pool
        if not self.permits:
            self.lease_ends_at, self._renewing_since = inf, now
        elif self._renewing_since is None and now > self.lease_ends_at - self._lease * 2 / 3:
            self._renewing_since = now
            self._resend_slots()
        unsent = self._unsent
        if demands and len(unsent) > _MAX_UPDATES:
            return None
        scopes = {POOL: pool} | {demand.key.name: demand.key for demand in demands if demand.key}
        for pending in islice(unsent.values(), _MAX_UPDATES):
            scopes.setdefault(pending.scope.name, pending.scope)
        self._in_flight = [unsent.pop(name, _Pending(scope)) for name, scope in scopes.items()]
        index = {name: at for at, name in enumerate(scopes)}
        self._serial += 1
        self._sent = now
        return {
            "format": FORMAT,
            "member": self._id,
            "serial": self._serial,
            "lease": int(self._lease * SECOND),
            "epoch": self._epoch,
            "seen": self._seen,
            "updates": [
                self._update_of(scopes[pending.scope.name], pending) for pending in self._in_flight
            ],
            "demands": [WireDemand(index[it.key.name] if it.key else 0, *it[1:]) for it in demands],
            "wanted": wanted if demands else 0 if self._is_leaving else -1,
        }

    def _update_of(self, scope: Scope, pending: _Pending) -> ScopeUpdate:
        return {
            "name": scope.name,
            "slots": self._slots.get(scope.name, 0),
            "limit": scope.limit,
            "rates": scope.rates,
            "limits_id": scope.limits_id,
            "hold": pending.hold,
            "changes": [
                Change(kind, unit, per, bucket, amount, due)
                for (kind, unit, per, bucket, due), amount in pending.changes.items()
                if amount
            ],
        }

    def requeue(self) -> None:
        """The request failed, perhaps after it took effect. To count a start twice is safe."""
        for pending in self._in_flight:
            pending.changes = {entry: it for entry, it in pending.changes.items() if it > 0}
            self._unsent[pending.scope.name] = pending
        self._in_flight, self._renewing_since = [], None
        self._resend_slots()  # the next answer may be from a replica that was behind

    def drop_updates(self) -> None:
        self._unsent.clear()

    def drop_releases(self) -> None:
        """Once the lease has ended, the store need not hear of the slots that were given back."""
        self._unsent = {
            name: pending
            for name, pending in self._unsent.items()
            if pending.changes or pending.hold or name in self._slots
        }

    def follow_store_clock(self, reply: Reply, received: float) -> None:
        """Leases run on the store's clock, which goes on while this machine sleeps."""
        skipped = reply.now / SECOND - received - self._offset
        if self._seen and skipped > 0:
            self.lease_ends_at -= skipped
            if self._renewing_since is not None and self._renewing_since < self._sent:
                self._renewing_since -= skipped

    def answered(self, demands: list[Demand], reply: Reply) -> list[list[Permit]] | None:
        """Each demand's permits. None if the store had lost something, and must be asked again."""
        is_intact = self._epoch in (0, reply.epoch)
        self._offset = reply.now / SECOND - self._sent
        if not is_intact:
            self.requeue()
            self._restore(reply)
        self._epoch, self._seen, self._kept_until = reply.epoch, reply.now, reply.kept_until
        if not is_intact:
            return None
        self._in_flight, self._is_leaving = [], False
        if self._renewing_since is not None and not self._unsent:
            self.lease_ends_at, self._renewing_since = self._renewing_since + self._lease, None
        self.lease_ends_at = min(self.lease_ends_at, self._sent + self._lease)
        self._forget_expired()
        self._report_starts()
        pairs, now = zip(demands, reply.starts, strict=True), reply.now
        return [self._issue(demand, [now + it for it in starts]) for demand, starts in pairs]

    def _issue(self, demand: Demand, starts: list[int]) -> list[Permit]:
        if not starts:
            return []
        scopes = scopes_used(self._pool, demand)
        permits = [Permit(*scopes, demand.cost, at) for at in starts]
        self._hold_slots(permits)
        for scope in permits[0].rate_scopes:
            for rate in scope.rates:
                self._record_starts(scope, rate, permits, amount_of(rate.unit, demand.cost))
        return permits

    def _hold_slots(self, alike: list[Permit]) -> None:
        self.permits.update(alike)
        for scope in alike[0].slot_scopes:
            self._slots[scope.name] = self._slots.get(scope.name, 0) + len(alike)

    def _record_starts(
        self, scope: Scope, rate: RateLimit, permits: list[Permit], amount: float
    ) -> None:
        width = bucket_width(rate.per)
        for bucket, group in groupby(permits, lambda permit: permit.at // width):
            together, ends = list(group), (bucket + 1) * width / SECOND - self._offset
            for permit in together:
                if ends < permit.late_at:
                    permit.late_at = ends
            if amount:
                self._remember(scope, rate, together[-1].at, amount, len(together))


def _longest_window(permit: Permit) -> float:
    return max(rate.per for scope in permit.rate_scopes for rate in scope.rates) / SECOND
