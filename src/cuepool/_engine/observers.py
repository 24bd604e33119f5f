"""Tells hooks, and cuepool's own observers, what happens to jobs."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Iterable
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

    def duration(self, now: float) -> float:
        if self.began is None:
            return 0.0
        return (now if self.ended is None else self.ended) - self.began


class Observer:
    """Sees jobs themselves, in the middle of the engine's step. It must not call the engine."""

    def started(self, job: Job) -> None:
        """Runs in the attempt's own task and context, just before its function."""

    def retrying(self, job: Job, error: BaseException, delay: float) -> None: ...

    def settled(self, job: Job) -> None: ...

    def stepped(self) -> None:
        """The engine has finished a step, so its counts are steady."""


class Watcher(Hooks):
    """What can be given in `hooks=`, and needs more than events."""

    def _observe(self, engine: Engine) -> Observer:
        raise NotImplementedError


class Audience:
    """Events are made during a step and delivered after it, so that a hook may call the pool."""

    __slots__ = ("_delivering", "_engine", "_hooks", "_observers", "_undelivered")

    def __init__(self, engine: Engine, hooks: Iterable[Hooks]) -> None:
        self._engine = engine
        self._observers = [each._observe(engine) for each in hooks if isinstance(each, Watcher)]
        self._hooks = {
            name: [hook for each in hooks if (hook := getattr(each, name)) is not None]
            for name in Hooks.__dataclass_fields__
        }
        self._undelivered: deque[tuple[str, Callable[[Any], object], object]] = deque()
        self._delivering = False

    def submitted(self, job: Job) -> None:
        job.timing = Timing(self._engine.loop.time())

    def started(self, job: Job) -> None:
        timing = job.timing
        timing.attempt = job.attempt
        timing.began = now = self._engine.loop.time()
        self._tell_observers("started", job)
        self._post("on_start", TaskStartEvent, job, max(now - timing.since, 0.0))
        self.deliver()

    def attempt_ended(self, job: Job) -> None:
        job.timing.ended = self._engine.loop.time()

    def retrying(self, job: Job, error: BaseException, delay: float) -> None:
        now = self._engine.loop.time()
        self._tell_observers("retrying", job, error, delay)
        self._post("on_retry", TaskRetryEvent, job, job.timing.duration(now), error, delay)
        job.timing = Timing(now + delay, job.timing.attempt)

    def settled(self, job: Job) -> None:
        self._tell_observers("settled", job)
        duration = job.timing.duration(self._engine.loop.time())
        if job.state == SUCCEEDED:
            self._post("on_success", TaskSuccessEvent, job, duration, job.value)
        elif job.state == FAILED:
            self._post("on_error", TaskErrorEvent, job, duration, job.value)
        else:
            self._post("on_cancel", TaskCancelEvent, job, duration, job.value)

    def stepped(self) -> None:
        self._tell_observers("stepped")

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

    def _tell_observers(self, name: str, *details: object) -> None:
        for observer in self._observers:
            _call_safely(name, getattr(observer, name), *details)


def _call_safely(name: str, hook: Callable[..., object], *details: object) -> None:
    try:
        hook(*details)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException:
        logger.exception("the %s hook raised; the task is not affected", name)
