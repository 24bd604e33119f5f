"""Jobs that run on the same terms, and the one party that hears how they end.

This is all that the engine knows of a front: each front subclasses `Group`.

A group can be `express`: it has seen that the scheduler has no choice to make, and starts and ends
its own jobs without asking. It enters itself in `engine.express`, and the engine takes every such
shortcut away as soon as there might be a choice again.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from .._values.context import TaskContext
from .._values.errors import PoolTimeoutError
from .._values.retry import Retry
from .._values.signal import AbortSignal, call_from_anywhere
from .job import Job
from .recovery import Verdict, follow_policy

if TYPE_CHECKING:
    from .engine import Engine
    from .worker import Worker

Answer: TypeAlias = Callable[[Any], Awaitable[Any]]


class Runner(Protocol):
    """Runs functions somewhere other than the loop."""

    def takes(self, fn: Callable[..., Any]) -> bool:
        """False for a function that stays on the loop after all."""

    def run(
        self, worker: Worker, fn: Callable[..., Any], args: tuple[Any, ...], ctx: Any
    ) -> Awaitable[Any]:
        """Make one attempt. Call `worker.begin()` as it starts, and end only when it has."""

    def close(self) -> None:
        """Give back idle threads or processes. The runner stays usable."""


class Terms(NamedTuple):
    timeout: float | None = None
    retry: Retry | None = None
    runner: Runner | None = None
    signal: AbortSignal | None = None


class Group:
    __slots__ = (
        "direct",
        "engine",
        "express",
        "fn",
        "gated",
        "live",
        "overdue",
        "queued",
        "retry",
        "retrying",
        "runner",
        "signal",
        "stop_request",
        "timeout",
        "wary",
        "watched",
    )

    timeout_error: type[PoolTimeoutError] = PoolTimeoutError
    fn: Callable[..., Any]

    def __init__(self, engine: Engine, terms: Terms) -> None:
        self.engine = engine
        self.timeout, self.retry, self.runner, self.signal = terms
        self.live: dict[Job, None] = {}
        self.queued = self.retrying = self.overdue = 0
        self.stop_request: tuple[object] | None = None
        self.direct = False  # an attempt is a bare fn(item), with no need for `launch`
        # Something has to know when an attempt begins and ends.
        self.watched = not (
            self.timeout is None and engine.audience is None and engine.pacer is None
        )
        self.express = False  # a success goes to `succeed`, and not to the engine
        self.gated = False  # ask `may_start` before granting a slot
        self.wary = False  # ask `turns_away` before the first step

    @property
    def running(self) -> int:
        return len(self.live) - self.queued - self.retrying + self.overdue

    def launch(self, worker: Worker, job: Job) -> Any:
        """Start an attempt that is not `direct`. Returns its result, or an awaitable of it."""
        raise NotImplementedError

    def invoke(
        self, worker: Worker, fn: Callable[..., Any], args: tuple[Any, ...], ctx: Any
    ) -> Any:
        runner = self.runner
        if runner is not None and runner.takes(fn):
            return runner.run(worker, fn, args, ctx)
        if self.watched:
            worker.begin()
        return fn(*args) if ctx is None else fn(*args, ctx=ctx)

    def context_of(self, job: Job, signal: AbortSignal) -> Any:
        return TaskContext(signal, job.attempt, job.key, job.id)

    def function_of(self, job: Job) -> Callable[..., Any]:
        return self.fn

    def item_of(self, job: Job) -> Any:
        return None

    def describe(self, job: Job) -> str:
        return f"task {job.id}"

    def may_recover(self, job: Job) -> bool:
        """Whether a failure of the current attempt could be anything but final."""
        return self.retry is not None and job.attempt < self.retry.attempts

    async def recover(self, worker: Worker, job: Job, error: Exception, answer: Answer) -> Verdict:
        """Decide what follows a failed attempt. Pass what user code returns through `answer`."""
        return await follow_policy(worker, job, error, answer)

    def succeed(self, job: Job, value: Any) -> bool:
        """End a job that returned while `express`. True if it has a new item, to run next."""
        raise NotImplementedError

    def settled(self, job: Job) -> None:
        """Take note of an outcome. The engine is in mid-step: call neither it nor user code."""
        raise NotImplementedError

    def proceed(self) -> None:
        """Act on what was noted, or on a job having gone into backoff."""

    def may_start(self, job: Job | None) -> bool:
        """Whether `job` may take a slot; with None, whether any of this group's may."""
        raise NotImplementedError

    def turns_away(self, job: Job) -> bool:
        """Cancel a job that has a slot, if it should not start after all."""
        return self.obey_stop_request()

    def stop(self, reason: object) -> None:
        self.engine.cancel(list(self.live), reason)

    def request_stop(self, reason: object) -> None:
        """Start nothing more, and stop soon. Safe from any thread or signal handler."""
        if self.stop_request is None:
            self.stop_request = (reason,)
            self.wary = True
            self.express = False
            call_from_anywhere(self.engine.loop, self.obey_stop_request)

    def obey_stop_request(self) -> bool:
        request = self.stop_request
        if request is not None:
            self.stop(request[0])
        return request is not None
