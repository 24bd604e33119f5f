"""A pool's limits: which gates it has, in which order, and what each is set to.

A gate is made, and its module imported, only when a pool first needs it.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable
from math import inf
from typing import TYPE_CHECKING, Any

from .._gates.gate import Gate
from .._jobs.events import AttemptFailure, Listener
from .._jobs.job import SUCCEEDED, Job, Lane
from .._values import checks
from .._values.any_of import AnyOf, keys_in
from .._values.errors import PoolDeadlineError
from .._values.overload import DEFAULT_MAX_HOLD, Overloaded
from .gate_host import PoolAsHost

if TYPE_CHECKING:
    from .._gates.adaptive.gate import AdaptiveGate
    from .._gates.deadlines import DeadlineGate, Timers
    from .._gates.holds import HoldGate
    from .._gates.outages.gate import OutageGate
    from .._gates.pauses import PauseGate
    from .._gates.rates import RateGate
    from .._scheduler.bounds import Bounds
    from .._scheduler.fair import FairOrder
    from .._values.breaker import Breaker
    from .._values.fair import Fair
    from .._values.presets import HttpRules
    from .._values.rate import Adaptive, Rate, Rates

logger = logging.getLogger("cuepool")


class Limits:
    blocks_that_skip_waits = 0  # of `testing.no_waiting`, which are open in this process

    def __init__(self, host: PoolAsHost, on_resize: Callable[[], None]) -> None:
        self.host = host
        self._scheduler = host.scheduler
        self._events = host.events
        self._on_resize = on_resize
        host.scheduler.key_limit = lambda key: limit_of(self.key_limit, key)
        self._watchers: list[Listener] = []
        self.skips_waits = Limits.blocks_that_skip_waits > 0
        self.per_key: int | Callable[[Any], int] | Adaptive = 1
        self.key_limit: int | Callable[[Any], int] = 1  # what `per_key` comes to
        self.overload: Callable[[Exception], object] | None = None
        self.max_hold = DEFAULT_MAX_HOLD
        self.http: HttpRules | None = None
        self.holds: HoldGate | None = None
        self.rates: RateGate | None = None
        self.adaptive: AdaptiveGate | None = None
        self.outages: OutageGate | None = None
        self.deadlines: DeadlineGate | None = None
        self.pauses: PauseGate | None = None
        self.fair: FairOrder | None = None
        self.bounds: Bounds | None = None
        self.key_adaptive: AdaptiveGate | None = None
        self.shared: Gate | None = None

    def _connect(self) -> None:
        """Gates are asked in this order, so a later one sees only jobs that the others let by."""
        rates = self.rates if self.shared is None else None  # the store keeps shared rates
        self._match_outages_to_adaptive()
        candidates: list[Gate | None] = [
            self.fair,
            self.pauses,
            self.holds,
            rates,
            self.key_adaptive,
            self.adaptive,
            self.deadlines,
            self.outages,
            self.shared,
        ]
        if self.skips_waits:
            candidates, rates = [self.fair, self.pauses, self.deadlines], None
        if self.holds is not None:
            self.holds.pool_adapts = self.adaptive is not None
            self.holds.keys_adapt = self.key_adaptive is not None
        self._scheduler.gates = gates = [gate for gate in candidates if gate is not None]
        self._events.connect([*gates, *(rates.counters if rates else ()), *self._watchers])
        self._scheduler.on_admit = self._events.admitted

    def skip_waits(self, is_wanted: bool, unbegun: list[Job], now: float) -> None:
        """Disconnect the gates that make jobs wait for a time, or connect them again.

        `unbegun` are the jobs that have a slot and have yet to start.
        """
        if is_wanted == self.skips_waits:
            return
        before, self.skips_waits = self._scheduler.gates, is_wanted
        self._connect()
        for counter in self.rates.counters if self.rates and not self.shared else ():
            for job in unbegun:
                (counter.withdrawn if is_wanted else counter.admitted)(job, now)
        for gate in before:
            if gate not in self._scheduler.gates:
                gate.forget_jobs()
                gate.became_idle()
        self._scheduler.wake(inf)
        for key in list(self._scheduler.lanes):
            self._scheduler.reopen(key)

    def add_watchers(self, watchers: list[Listener]) -> None:
        """Let these hear what the gates hear, after them."""
        self._watchers += watchers
        self._connect()

    def set_breaker(self, breaker: Breaker) -> None:
        from .._gates.outages.gate import OutageGate

        self.outages = OutageGate(self.host, breaker)
        self._connect()

    def _match_outages_to_adaptive(self) -> None:
        """With no breaker, a pool waits out outages wherever `Adaptive` looks for a limit."""
        gate = self.outages
        if gate is not None and gate.breakers.is_announced:
            return
        if self.adaptive is None and self.key_adaptive is None:
            self.outages = None
            return
        from .._gates.outages.gate import OutageGate

        self.outages = gate = gate or OutageGate(self.host, None)
        gate.breakers.guards_pool = self.adaptive is not None
        gate.breakers.guards_keys = self.key_adaptive is not None

    @property
    def watches_for_outages(self) -> bool:
        return self.outages is not None

    def set_shared(self, gate: Gate) -> None:
        self.shared = gate
        self._connect()

    # The queue

    def set_queue(self, fair: Fair | None, most: float, most_per_key: float) -> None:
        """Before the first job: who goes first, and how many may wait."""
        scheduler = self._scheduler
        if fair is not None:
            from .._scheduler.fair import FairOrder

            def has_spare_slots() -> bool:
                return scheduler.running + 1 < scheduler.limit and scheduler.queued > 1

            self.fair = FairOrder(fair, has_spare_slots, sheds=most < inf)
            scheduler.set_order(self.fair)
            self._connect()
        if min(most, most_per_key) < inf:
            from .._scheduler.bounds import Bounds

            choose = None if self.fair is None else self.fair.to_shed
            self.bounds = Bounds(scheduler, self.host.title, most, most_per_key, choose)

    @property
    def is_fair(self) -> bool:
        return self.fair is not None

    def deadline_error(self, job: Job) -> PoolDeadlineError:
        assert self.deadlines is not None
        return self.deadlines.error(job)

    def need_deadlines(self, timers: Callable[[], Timers]) -> None:
        if self.deadlines is not None:
            return
        from .._gates.deadlines import DeadlineGate

        self.deadlines = DeadlineGate(self.host, timers)
        self._connect()

    def pause_key(self, key: Hashable) -> None:
        if self.pauses is None:
            from .._gates.pauses import PauseGate

            self.pauses = PauseGate()
            self._connect()
        self.pauses.keys.update(keys_in(key))

    def resume_keys(self, key: Hashable) -> None:
        """One key, or with None all of them."""
        paused = set() if self.pauses is None else self.pauses.keys
        for each in list(paused) if key is None else keys_in(key):
            paused.discard(each)
            self._scheduler.reopen(each)

    # Slots and keys

    def set_concurrency(self, concurrency: int | Adaptive) -> None:
        if not isinstance(concurrency, int):
            from .._gates.adaptive.gate import AdaptiveGate

            self.adaptive = AdaptiveGate(
                concurrency,
                self._need_holds(),
                set_limit=lambda job, limit: self._resize(limit),
            )
            self._resize(self.adaptive.limit_of(None))
        else:
            self.adaptive = None
            self._resize(concurrency)
        if self.holds is not None:
            self._connect()

    def _resize(self, concurrency: int) -> None:
        scheduler = self._scheduler
        if concurrency != scheduler.concurrency:
            scheduler.set_limit(concurrency, paused=scheduler.is_paused)
            self._on_resize()

    def most_running(self, lane: Lane | None) -> int:
        """The limit of a key or else of the pool. That of `Adaptive` is its `max`."""
        gate = self.adaptive if lane is None else self.key_adaptive
        if gate is not None:
            return gate.adaptive.max
        return self._scheduler.concurrency if lane is None else lane.limit

    def make_room(self) -> bool:
        """Add a slot until the next call ends, if the concurrency is adaptive and `max` allows."""
        scheduler = self._scheduler
        if self.adaptive is None or scheduler.running >= self.adaptive.adaptive.max:
            return False
        self._resize(max(scheduler.running + 1, scheduler.concurrency))
        return True

    def make_room_in_keys(self) -> bool:
        """Likewise for each key that is full and has jobs waiting."""
        if self.key_adaptive is None:
            return False
        made, most = False, self.key_adaptive.adaptive.max
        for lane in self._scheduler.lanes.values():
            if (lane.queued or lane.due or lane.choices) and lane.limit <= lane.running < most:
                lane.limit, made = lane.running + 1, True
                self._scheduler.reopen(lane.key)
        return made

    def set_per_key(self, per_key: int | Callable[[Any], int] | Adaptive) -> None:
        """If the function raises for any key, nothing changes."""
        lanes = [it for it in self._scheduler.lanes.values() if type(it.key) is not AnyOf]
        gate = None
        if isinstance(per_key, int) or callable(per_key):
            limit = per_key
        else:
            from .._gates.adaptive.gate import AdaptiveGate

            gate = AdaptiveGate(
                per_key, self._need_holds(), _set_key_limit, busy_keys=self._scheduler.lanes
            )
            limit = gate.limit_of
        limits = [limit_of(limit, lane.key) for lane in lanes]
        self.per_key, self.key_limit = per_key, limit
        if gate is not self.key_adaptive:
            self.key_adaptive = gate
            self._connect()
        for lane, limit in zip(lanes, limits, strict=True):
            lane.limit = limit
            self._scheduler.reopen(lane.key)

    # Rates

    def need_rates(self) -> RateGate:
        if self.rates is None:
            from .._gates.rates import RateGate

            self.rates = RateGate()
            self._connect()
        return self.rates

    def set_rates(self, rates: tuple[Rate, ...]) -> None:
        self.need_rates().set_pool_rates(rates)
        self._rates_changed()

    def set_key_rates(self, setting: tuple[Rate, ...] | Callable[[Any], Rates]) -> None:
        self.need_rates().keys.set_rates(setting)
        self._rates_changed()

    def most_cost(self, key: Hashable, now: float) -> dict[str, float]:
        """The most of each unit that one task of this key may cost."""
        most: dict[str, float] = {}
        if (rates := self.rates) is not None:
            budgets = [rates.pool, *(rates.keys.find(it, now) for it in keys_in(key))]
            for meter in (meter for budget in budgets if budget for meter in budget.meters):
                if (unit := meter.rate.unit) is not None:
                    most[unit] = min(meter.rate.limit, most.get(unit, inf))
        return most

    def _rates_changed(self) -> None:
        self._connect()
        for gate in self._scheduler.gates:
            gate.limits_changed()
        self._scheduler.wake(inf)

    # Overloads

    def _need_holds(self) -> HoldGate:
        if self.holds is None:
            from .._gates.holds import HoldGate

            scheduler = self._scheduler
            unrefused = scheduler.totals[SUCCEEDED] + max(scheduler.running - 1, 0)
            self.holds = HoldGate(self.host, self.max_hold, unrefused)
            self._connect()
        return self.holds

    def clear_holds(self, key: Hashable, now: float) -> None:
        """Lift the holds and close the breaker of one key, or with None all that there are."""
        for gate in self._scheduler.gates:
            for each in keys_in(key):
                gate.clear_holds(each, now)
        self._scheduler.wake(inf)

    def note_failure(self, job: Job, error: BaseException, now: float) -> AttemptFailure:
        """Tell the listeners of a failed attempt."""
        failure = AttemptFailure(error, self._as_overload(error))
        if failure.overload is not None:
            wait = failure.overload.retry_after
        else:  # a 500 can name a wait too, which is for this task alone
            reads_http = self.overload is not None or self.http is not None
            wait = failure.diagnosis.wait if reads_http and not failure.diagnosis.overload else None
        if wait is not None and wait > self.max_hold:
            failure.overload, failure.waits_too_long = None, True
        elif wait is not None:
            failure.named_wait = failure.min_delay = wait
        # What only the user's own `overload=` takes for one was refused, and so not acted on.
        if self.http is not None and (failure.overload is None or failure.diagnosis.overload):
            failure.is_unsafe_to_repeat = not self.http.may_repeat(failure.diagnosis)
        if job.options.failed_before is not None:
            from .._journal.failures import signature

            failure.repeats_journaled_error = signature(error) == job.options.failed_before
        if failure.overload is not None:
            self._need_holds()
        for tell in self._events.failed:
            tell(job, failure, now)
        return failure

    def _as_overload(self, error: BaseException) -> Overloaded | None:
        if isinstance(error, Overloaded):
            return error
        if self.overload is None or not isinstance(error, Exception):
            return None
        try:
            overload = self.overload(error)
            if overload is None or isinstance(overload, Overloaded):
                return overload
            raise checks.wrong_type("the result of overload", "an Overloaded or None", overload)
        except Exception:
            logger.exception("overload= failed, so the task's error counts as an ordinary one")
            return None


def _set_key_limit(job: Job, limit: int) -> None:
    if job.lane is not None:
        job.lane.limit = limit


def limit_of(per_key: int | Callable[[Any], int], key: Hashable) -> int:
    if isinstance(per_key, int):
        return per_key
    return checks.count("the result of per_key_concurrency", per_key(key))
