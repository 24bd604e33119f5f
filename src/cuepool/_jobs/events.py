"""The one stream of what happens to jobs. Gates, hooks, the timeline and OpenTelemetry hear it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from .._values.overload import Overloaded
from .job import Job


class Setback:
    """An attempt that did not succeed. A listener may raise `rest`, the least time to its retry."""

    __slots__ = (
        "error",
        "is_as_before",
        "is_hopeless",
        "is_spent",
        "is_turned_down",
        "overload",
        "rest",
    )

    def __init__(self, error: BaseException, overload: Overloaded | None = None) -> None:
        self.error = error
        self.overload = overload
        self.rest = 0.0
        self.is_hopeless = False  # the service asks for a wait beyond `max_hold`
        self.is_spent = False  # it has used up the retries of a wrapped function
        self.is_as_before = False  # the item failed in the same way in an earlier run
        self.is_turned_down = False  # by `retry_if`, which is known only in `judged`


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

    def failed(self, job: Job, setback: Setback, now: float) -> None:
        """The attempt raised or timed out. Comes before `ended` if its code runs on."""

    def judged(self, job: Job, setback: Setback, now: float) -> None:
        """The attempt failed and the retry policy has had its say, or the attempt was cancelled."""

    def retrying(self, job: Job, error: BaseException, delay: float, now: float) -> None:
        """Another attempt will follow the one that failed."""

    def settled(self, job: Job, now: float) -> None:
        """The job has its outcome. This comes once for every job."""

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
        self.failed = methods("failed")
        self.judged = methods("judged")
        self.retrying = methods("retrying")
        self.settled = methods("settled")
        self.stepped = methods("stepped")
