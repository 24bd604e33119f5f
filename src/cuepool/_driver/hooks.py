"""Turns the stream of events into calls of the user's hooks, and of cuepool's own watchers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from .._jobs.events import Listener
from .._jobs.job import CANCELLED, FAILED, SUCCEEDED, Job
from .._values.hooks import (
    BreakerEvent,
    Hooks,
    TaskCancelEvent,
    TaskErrorEvent,
    TaskRetryEvent,
    TaskStartEvent,
    TaskSuccessEvent,
)
from .._values.status import BreakerState
from .driver import Driver
from .steps import NamedHook, call_safely

_HOOKS_OF_EVENT = {
    "began": ["on_start"],
    "retrying": ["on_retry"],
    "settled": ["on_success", "on_error", "on_cancel"],
    "breaker_changed": ["on_breaker"],
}


class Watcher(Hooks):
    """What can be given in `hooks=`, and needs more than hooks' events."""

    # Unlike `Hooks`, two of these with the same fields are not interchangeable.
    __eq__ = object.__eq__
    __hash__ = object.__hash__
    __repr__ = object.__repr__

    def _listen_to(self, driver: Driver) -> Listener:
        raise NotImplementedError


def connect_hooks(driver: Driver, hooks: Sequence[Hooks]) -> None:
    watchers = dict.fromkeys(each for each in hooks if isinstance(each, Watcher))
    guarded = [_Guarded(watcher._listen_to(driver)) for watcher in watchers]
    driver.limits.add_watchers([*guarded, _HookCaller(driver, hooks)])


class _Guarded(Listener):
    """A watcher calls other libraries, whose errors must not reach the job."""

    def __init__(self, listener: Listener) -> None:
        for event in vars(Listener):
            if not event.startswith("_") and event != "hears" and listener.hears(event):
                setattr(self, event, partial(call_safely, event, getattr(listener, event)))

    def hears(self, event: str) -> bool:
        return event in vars(self)


class _HookCaller(Listener):
    """Makes an event only for a hook that is there. The driver delivers it after the step."""

    def __init__(self, driver: Driver, hooks: Sequence[Hooks]) -> None:
        self._driver = driver
        self._hooks = {
            name: [(name, hook) for each in hooks if (hook := getattr(each, name)) is not None]
            for name in Hooks.__dataclass_fields__
        }
        self._endings: dict[int, tuple[list[NamedHook], Callable[..., Any]]] = {
            SUCCEEDED: (self._hooks["on_success"], TaskSuccessEvent),
            FAILED: (self._hooks["on_error"], TaskErrorEvent),
            CANCELLED: (self._hooks["on_cancel"], TaskCancelEvent),
        }

    def hears(self, event: str) -> bool:
        return any(self._hooks[name] for name in _HOOKS_OF_EVENT.get(event, ()))

    def began(self, job: Job, now: float) -> None:
        event = TaskStartEvent(job.id, job.key, job.attempt, job.waited)
        self._driver.hook_calls.append((self._hooks["on_start"], event))
        self._driver.call_hooks()

    def retrying(self, job: Job, error: BaseException, delay: float, now: float) -> None:
        event = TaskRetryEvent(job.id, job.key, _last_begun(job), job.duration(now), error, delay)
        self._driver.hook_calls.append((self._hooks["on_retry"], event))

    def settled(self, job: Job, now: float) -> None:
        hooks, kind = self._endings[job.outcome]
        if hooks:
            event = kind(job.id, job.key, _last_begun(job), job.duration(now), job.value)
            if kind is TaskCancelEvent:
                event.waited = max(now - job.since, 0.0) if job.began is None else job.waited
            self._driver.hook_calls.append((hooks, event))

    def breaker_changed(
        self, key: Hashable, state: BreakerState, error: BaseException | None, now: float
    ) -> None:
        driver = self._driver
        driver.hook_calls.append((self._hooks["on_breaker"], BreakerEvent(state, key, error)))
        if not driver.loop.is_closed():
            driver.loop.call_soon(driver.end_step)  # this step may have called its hooks already


def _last_begun(job: Job) -> int:
    return job.attempt if job.began is not None else max(job.attempt - 1, 0)
