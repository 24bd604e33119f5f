"""The one stream of what happens to jobs. Gates, hooks, the timeline and OpenTelemetry hear it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .._values.overload import Overloaded
from .._values.status import BreakerState
from .job import Job

if TYPE_CHECKING:
    from .._values.http import Diagnosis


class AttemptFailure:
    """An attempt that did not succeed, and what the pool and its gates have made of that."""

    named_wait: float | None = None  # what the service asked for, as by `Retry-After`
    waits_too_long = False  # that was beyond `max_hold`, so it ends the task
    is_unsafe_to_repeat = False  # the service may have acted on the call
    used_up_retries = False  # those of a wrapped function, so its caller makes none
    repeats_journaled_error = False  # the item failed in the same way in an earlier run
    is_declined = False  # by `retry_if`, which is known only in `judged`

    # Set by gates as they hear `failed`.
    min_delay = 0.0  # before its retry
    may_be_limit_of: tuple[Hashable, ...] = ()  # keys, or None, that `Adaptive` will slow down
    is_denial = False  # by the breaker's `stop_on`, which is asked this early only for an `AnyOf`
    is_weighed = False  # the gate for outages has taken it in
    is_excused = False  # by an outage, so that a wrapped function's caller may retry it after all
    probe_gap: float | None = None  # before the first probe, should this be an outage

    def __init__(self, error: BaseException, overload: Overloaded | None = None) -> None:
        self.error = error
        self.overload = overload

    @cached_property
    def diagnosis(self) -> Diagnosis:
        from .._values.http import diagnose

        return diagnose(self.error)

    def delay_retry(self, seconds: float) -> None:
        self.min_delay = max(self.min_delay, seconds)


class Listener:
    """Overrides the events that it cares for, and is called for no others.

    It is called in the middle of a step, so it must not call the driver. `now` is the pool's time.
    """

    __slots__ = ()

    def hears(self, event: str) -> bool:
        return getattr(type(self), event) is not getattr(Listener, event)

    def submitted(self, job: Job, now: float) -> None:
        """The scheduler has yet to count the job."""

    def admitted(self, job: Job, now: float) -> None:
        """Every gate has agreed, and the job has its slot. `began` or `withdrawn` will follow.

        A pool with no gate does not tell of this.
        """

    def withdrawn(self, job: Job, now: float) -> None:
        """The job had a slot, and gives it back without its attempt having begun."""

    def began(self, job: Job, now: float) -> None:
        """Comes in the attempt's own task and context, just before its function."""

    def ended(self, job: Job, now: float) -> None:
        """The attempt's code has ended. Comes in its task and context too."""

    def succeeded(self, job: Job, now: float) -> None:
        """The attempt returned in time."""

    def yielded(self, job: Job, now: float) -> None:
        """A wrapped generator has given its first item. Its attempt goes on while it is read."""

    def failed(self, job: Job, failure: AttemptFailure, now: float) -> None:
        """The attempt raised or timed out. Comes before `ended` if its code runs on."""

    def judged(self, job: Job, failure: AttemptFailure, now: float) -> None:
        """The attempt failed and the retry policy has had its say, or the attempt was cancelled."""

    def retrying(self, job: Job, error: BaseException, delay: float, now: float) -> None:
        """Another attempt will follow the one that failed."""

    def settled(self, job: Job, now: float) -> None:
        """The job has its outcome. This comes once for every job."""

    def held(self, key: Hashable, seconds: float, now: float) -> None:
        """An overload has begun to hold back a key, or with None the pool."""

    def breaker_changed(
        self, key: Hashable, state: BreakerState, error: BaseException | None, now: float
    ) -> None:
        """The breaker of a key, or with None of the pool, has this new state."""

    def stepped(self, now: float) -> None:
        """A step is over, so the counts are steady."""


class Events:
    """For each event, the methods to call."""

    def __init__(self) -> None:
        self.connect([])

    def connect(self, listeners: Iterable[Listener]) -> None:
        listeners = list(listeners)

        def methods(event: str) -> tuple[Callable[..., Any], ...]:
            return tuple([getattr(it, event) for it in listeners if it.hears(event)])

        self.is_heard = bool(listeners)  # if not, nobody needs the time either
        self.submitted = methods("submitted")
        self.admitted = methods("admitted")
        self.withdrawn = methods("withdrawn")
        self.began = methods("began")
        self.ended = methods("ended")
        self.ended_well = self.ended + methods("succeeded")
        self.yielded = methods("yielded")
        self.failed = methods("failed")
        self.judged = methods("judged")
        self.retrying = methods("retrying")
        self.settled = methods("settled")
        self.held = methods("held")
        self.breaker_changed = methods("breaker_changed")
        self.stepped = methods("stepped")
