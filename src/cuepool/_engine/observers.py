"""Tells hooks, and cuepool's own observers, what happens to jobs."""

from __future__ import annotations

import logging
from asyncio import AbstractEventLoop
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .._values.hooks import (
    Hooks,
    TaskCancelEvent,
    TaskErrorEvent,
    TaskRetryEvent,
    TaskStartEvent,
    TaskSuccessEvent,
)
from .job import FAILED, SUCCEEDED, Job

if TYPE_CHECKING:
    from .engine import Engine

logger = logging.getLogger("cuepool")


class Timing:
    """A job's latest attempt, on the loop's clock."""

    __slots__ = ("attempt", "began", "ended", "since")

    def __init__(self, since: float, attempt: int = 0) -> None:
        self.attempt = attempt  # the last one that started
        self.since = since  # when the job was submitted, or its backoff ends
        self.began: float | None = None
        self.ended: float | None = None

    @property
    def waited(self) -> float:
        return 0.0 if self.began is None else max(self.began - self.since, 0.0)

    def duration(self, now: float) -> float:
        if self.began is None:
            return 0.0
        return (now if self.ended is None else self.ended) - self.began


class Observer:
    """Sees jobs themselves, in the middle of the engine's step. It must not call the engine."""

    def submitted(self, job: Job) -> None:
        """The engine has yet to count the job, or to give it a state."""

    def started(self, job: Job) -> None:
        """Runs in the attempt's own task and context, just before its function."""

    def ended(self, job: Job) -> None:
        """The started attempt's code has ended. Runs in its task and context too."""

    def retrying(self, job: Job, error: BaseException) -> None: ...

    def settled(self, job: Job) -> None:
        """Comes before `ended` when a timeout is reported while the code runs on."""

    def stepped(self) -> None:
        """The engine has finished a step, so its counts are steady."""


class Watcher(Hooks):
    """What can be given in `hooks=`, and needs more than events."""

    # Unlike `Hooks`, two of these with the same fields are not interchangeable.
    __eq__ = object.__eq__
    __hash__ = object.__hash__
    __repr__ = object.__repr__

    def _observe(self, engine: Engine) -> Observer:
        raise NotImplementedError


class Audience:
    """Events are made during a step and delivered after it, so that a hook may call the pool."""

    __slots__ = ("_delivering", "_engine", "_hooks", "_look_on", "_observers", "_undelivered")

    def __init__(self, engine: Engine, hooks: Sequence[Hooks]) -> None:
        self._engine = engine
        watchers = dict.fromkeys(each for each in hooks if isinstance(each, Watcher))
        self._observers = [watcher._observe(engine) for watcher in watchers]
        self._hooks = {
            name: [hook for each in hooks if (hook := getattr(each, name)) is not None]
            for name in Hooks.__dataclass_fields__
        }
        self._undelivered: deque[tuple[str, Callable[[Any], object], object]] = deque()
        self._delivering = False
        self._look_on: AbstractEventLoop | None = None  # the loop on which `_look` is due

    def submitted(self, job: Job) -> None:
        loop = self._engine.loop
        job.timing = Timing(loop.time())
        for observer in self._observers:
            _call_safely("submitted", observer.submitted, job)
            # Taking in a job is no step of its own, so one `stepped` follows each burst of them.
            if self._look_on is not loop:
                self._look_on = loop
                loop.call_soon(self._look)

    def started(self, job: Job) -> None:
        timing = job.timing
        timing.attempt = job.attempt
        timing.began = self._engine.loop.time()
        for observer in self._observers:
            _call_safely("started", observer.started, job)
        self._post("on_start", TaskStartEvent, job, timing.waited)
        self.deliver()

    def attempt_ended(self, job: Job) -> None:
        timing = job.timing
        if timing.began is not None:
            timing.ended = self._engine.loop.time()
            for observer in self._observers:
                _call_safely("ended", observer.ended, job)

    def retrying(self, job: Job, error: BaseException, delay: float) -> None:
        now = self._engine.loop.time()
        for observer in self._observers:
            _call_safely("retrying", observer.retrying, job, error)
        self._post("on_retry", TaskRetryEvent, job, job.timing.duration(now), error, delay)
        job.timing = Timing(now + delay, job.timing.attempt)

    def settled(self, job: Job) -> None:
        for observer in self._observers:
            _call_safely("settled", observer.settled, job)
        duration = job.timing.duration(self._engine.loop.time())
        if job.state == SUCCEEDED:
            self._post("on_success", TaskSuccessEvent, job, duration, job.value)
        elif job.state == FAILED:
            self._post("on_error", TaskErrorEvent, job, duration, job.value)
        else:
            self._post("on_cancel", TaskCancelEvent, job, duration, job.value)

    def stepped(self) -> None:
        for observer in self._observers:
            _call_safely("stepped", observer.stepped)

    def _look(self) -> None:
        self._look_on = None
        self.stepped()

    def deliver(self) -> None:
        if self._delivering:
            return
        self._delivering = True
        try:
            while self._undelivered:
                _call_safely(*self._undelivered.popleft())
        finally:
            self._delivering = False

    def _post(self, name: str, kind: Callable[..., object], job: Job, *details: object) -> None:
        hooks = self._hooks[name]
        if hooks:
            event = kind(job.id, job.key, job.timing.attempt, *details)
            for hook in hooks:
                self._undelivered.append((name, hook, event))


def _call_safely(name: str, hook: Callable[..., object], *details: object) -> None:
    try:
        hook(*details)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException:
        logger.exception("the %s hook raised; the task is not affected", name)
