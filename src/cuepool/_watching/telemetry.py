"""Reports attempts to OpenTelemetry. Keys and ids go on spans only, never on metrics."""

from __future__ import annotations

import time
from collections.abc import Hashable
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from opentelemetry import context, metrics, trace

from .._driver.driver import Driver
from .._driver.hooks import Watcher
from .._jobs.events import AttemptFailure, Listener
from .._jobs.job import FAILED, Job
from .._scheduler.reasons import status_of, waits_for
from .._values import checks
from .._values.callables import name_of
from .outcome import RETRIED, outcome_of
from .text import label_of, plain

# The SDK's own bounds are made for milliseconds.
_BOUNDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
_STATES = ("queued", "running", "retrying")


class Telemetry(Watcher):
    def __init__(
        self, name: str | None, keys: bool, tracer_provider: Any, meter_provider: Any
    ) -> None:
        if not isinstance(name, str | None):
            raise checks.invalid("name", "a str", name)
        if not isinstance(tracer_provider, trace.TracerProvider | None):
            raise checks.wrong_type("tracer_provider", "a TracerProvider", tracer_provider)
        if not isinstance(meter_provider, metrics.MeterProvider | None):
            raise checks.wrong_type("meter_provider", "a MeterProvider", meter_provider)
        self.shows_keys = checks.flag("keys", keys)
        self.name = name
        release = _release()
        self.tracer = trace.get_tracer("cuepool", release, tracer_provider=tracer_provider)
        meter = metrics.get_meter("cuepool", release, meter_provider=meter_provider)
        self.ended = meter.create_counter("cuepool.task.ended", "{task}", "Tasks, by outcome")
        self.active = meter.create_up_down_counter(
            "cuepool.task.active", "{task}", "Tasks that are queued, running or retrying"
        )
        self.open = meter.create_up_down_counter(
            "cuepool.breaker.open", "{breaker}", "Breakers that are open or have given up"
        )
        self.sharing = meter.create_up_down_counter(
            "cuepool.shared.waiting", "{pool}", "Pools that wait for shared limits, by reason"
        )
        self.waiting = meter.create_up_down_counter(
            "cuepool.pool.waiting", "{pool}", "Pools whose next task is held back, by reason"
        )
        self.holds = meter.create_counter(
            "cuepool.hold.time", "s", "For how long overloads have held back the pool or its keys"
        )
        self.duration, self.wait = (
            meter.create_histogram(it, "s", about, explicit_bucket_boundaries_advisory=_BOUNDS)
            for it, about in [
                ("cuepool.attempt.duration", "How long attempts ran"),
                ("cuepool.attempt.wait", "How long attempts waited to start, backoff aside"),
            ]
        )

    def _listen_to(self, driver: Driver) -> Listener:
        return _Reporter(self, driver)


@dataclass(slots=True)
class _OpenSpan:
    span: trace.Span
    labels: dict[str, str]
    ended_at: int | None = None
    error_type: type[BaseException] | None = None  # its own, which need not be its task's


class _Reporter(Listener):
    def __init__(self, telemetry: Telemetry, driver: Driver) -> None:
        self._telemetry = telemetry
        self._scheduler = driver.scheduler
        self._attempts: dict[Job, _OpenSpan] = {}
        self._tokens: dict[Job, Any] = {}
        self._counts = (0, 0, 0)
        name = driver.name if telemetry.name is None else telemetry.name
        self._labels = {} if name is None else {"cuepool.pool": name}
        self._open = 0
        self._reasons: dict[metrics.UpDownCounter, str | None] = {}

    def began(self, job: Job, now: float) -> None:
        telemetry = self._telemetry
        function = plain(name_of(job.fn))
        labels = {**self._labels, "cuepool.function": function}
        attributes: dict[str, Any] = {
            **labels,
            "cuepool.task.id": plain(label_of(job.id)),
            "cuepool.attempt": job.attempt,
            "cuepool.waited": job.waited,
        }
        if job.key is not None and telemetry.shows_keys:
            attributes["cuepool.task.key"] = plain(label_of(job.key))
        # The attempt has its submitter's context variables, and so its current span.
        span = telemetry.tracer.start_span(function, attributes=attributes)
        self._attempts[job] = _OpenSpan(span, labels)
        self._tokens[job] = context.attach(trace.set_span_in_context(span))
        telemetry.wait.record(job.waited, labels)

    def ended(self, job: Job, now: float) -> None:
        if job in self._tokens:
            context.detach(self._tokens.pop(job))
        if attempt := self._attempts.get(job):
            # The outcome is known only after the retry policy, whose time is not the attempt's.
            attempt.ended_at = time.time_ns()

    def failed(self, job: Job, failure: AttemptFailure, now: float) -> None:
        if attempt := self._attempts.get(job):
            attempt.error_type = type(failure.error)

    def retrying(self, job: Job, error: BaseException, delay: float, now: float) -> None:
        self._conclude(job, now, RETRIED, error)

    def settled(self, job: Job, now: float) -> None:
        ending = self._conclude(
            job, now, outcome_of(job)[0], job.value if job.outcome == FAILED else None
        )
        self._telemetry.ended.add(1, self._labels | ending)

    def stepped(self, now: float) -> None:
        scheduler, telemetry = self._scheduler, self._telemetry
        before, self._counts = (
            self._counts,
            (scheduler.queued, scheduler.running, scheduler.retrying),
        )
        for state, old, new in zip(_STATES, before, self._counts, strict=True):
            if new != old:
                telemetry.active.add(new - old, {**self._labels, "cuepool.state": state})
        status = status_of(scheduler, None, now)
        if status.open_breakers != self._open:
            telemetry.open.add(status.open_breakers - self._open, self._labels)
            self._open = status.open_breakers
        self._report_reason(telemetry.sharing, status.shared_wait)
        is_waiting = scheduler.queued or scheduler.retrying
        self._report_reason(
            telemetry.waiting, waits_for(scheduler, None, now) if is_waiting else None
        )

    def held(self, key: Hashable, seconds: float, now: float) -> None:
        scope = "pool" if key is None else "key"
        self._telemetry.holds.add(seconds, {**self._labels, "cuepool.scope": scope})

    def _report_reason(self, counter: metrics.UpDownCounter, reason: str | None) -> None:
        before, self._reasons[counter] = self._reasons.get(counter), reason
        if reason != before:
            for it, change in [(before, -1), (reason, +1)]:
                if it is not None:
                    counter.add(change, {**self._labels, "cuepool.reason": it})

    def _conclude(
        self, job: Job, now: float, outcome: str, error: BaseException | None
    ) -> dict[str, str]:
        ending = {"cuepool.outcome": outcome}
        if error is not None:
            ending["error.type"] = plain(_full_name(type(error)))
        if attempt := self._attempts.pop(job, None):
            span, its_ending = attempt.span, ending
            if error is not None and attempt.error_type is not None:
                its_ending = {**ending, "error.type": plain(_full_name(attempt.error_type))}
            span.set_attributes(its_ending)
            if error is not None:
                span.set_status(trace.StatusCode.ERROR)
            span.end(attempt.ended_at)
            seconds = job.duration(now)
            exemplar = trace.set_span_in_context(span)
            self._telemetry.duration.record(seconds, attempt.labels | its_ending, exemplar)
        return ending


def _release() -> str:
    try:
        return version("cuepool")
    except PackageNotFoundError:  # as in a frozen app
        return ""


def _full_name(kind: type) -> str:
    is_builtin = kind.__module__ == "builtins"
    module = "cuepool" if kind.__module__.startswith("cuepool.") else kind.__module__
    return kind.__qualname__ if is_builtin else f"{module}.{kind.__qualname__}"
