"""The one attempt loop: takes jobs that have a slot and runs them, one after another."""

from __future__ import annotations

import asyncio
import math
import types
from collections import deque
from collections.abc import Generator
from time import perf_counter
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from .._values.callables import is_awaitable
from .._values.signal import AbortSignal
from .interruption import Delivery, Interruption
from .isolation import Tenancy
from .job import RUNNING, SUCCEEDED, Job
from .recovery import conclude_failure
from .turn import BLOCKING_CALL

if TYPE_CHECKING:
    from .scheduler import Engine


@types.coroutine
def _pause() -> Generator[None, None, None]:
    yield


class Worker(Tenancy):
    __slots__ = (
        "_alarm",
        "_alarm_at",
        "_ctx",
        "_deadline",
        "engine",
        "interruption",
        "job",
        "signal",
        "unstoppable",
    )

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.job: Job = None  # type: ignore[assignment]  # the current job, or the last
        self.interruption: Interruption | None = None
        self.signal: AbortSignal | None = None
        self.unstoppable = False  # set by a runner that cannot end the call it has made
        self._ctx: Any = None
        self._alarm: asyncio.Handle | None = None
        self._alarm_at = self._deadline = math.inf

    async def work(self, ready: deque[Job]) -> None:
        """Run jobs from `ready`. The crew steps this to its first pause before making a task."""
        engine = self.engine
        crew = engine.crew
        try:
            await _pause()
            if not hasattr(self, "task"):
                # An eager task factory: user code must not run inside the submitting call.
                await _pause()
        except asyncio.CancelledError:
            crew.lose(self, ready)
            raise
        crew.coming -= 1
        origin = self.origin
        turn_seen = 0.0
        value = None
        try:
            while ready:
                turn_ends = crew.turn_ends or crew.open_turn()
                began = perf_counter()
                if turn_ends is not turn_seen:
                    turn_seen = turn_ends
                elif began > turn_ends:
                    crew.overran = True
                    break
                job = ready.popleft()
                if job.context is not origin:
                    if origin is not None:
                        ready.appendleft(job)
                        break
                    origin = job.context
                    self.move_in(origin)
                group = job.group
                if job.state != RUNNING or (group.wary and group.turns_away(job)):
                    continue
                job.worker = self
                self.job = job
                plain = group.plain
                try:
                    value = group.fn(job.item) if plain else group.launch(self, job)
                    if type(value) is CoroutineType or is_awaitable(value):
                        value = await value
                    elif perf_counter() - began > BLOCKING_CALL:
                        crew.note_blocking(group.function_of(job), perf_counter() - began)
                except BaseException as error:
                    if isinstance(error, GeneratorExit) and not self._is_current():
                        raise
                    # This frame outlives the job, and would keep later ones alive.
                    value = error.with_traceback(error.__traceback__.tb_next)  # type: ignore[union-attr]
                else:
                    if self.interruption is None or not self.interruption.timed_out:
                        if not plain:
                            self.end()
                            self.signal = self._ctx = None
                            if engine.pacer is not None:
                                engine.pacer.succeeded(job)
                        if not (group.relays and group.relay(job, value)):
                            engine.finish(job, SUCCEEDED, value)
                        if self.is_as_new():
                            continue
                        break
                    value = None
                await conclude_failure(self, job, value)
                self.signal = self._ctx = None
                if not self.is_as_new():
                    break
        except (KeyboardInterrupt, SystemExit):
            # It stops the loop, so nobody needs to be told of it again.
            self.task.add_done_callback(asyncio.Task.exception)
            raise
        finally:
            job = group = value = origin = None  # type: ignore[assignment]
            self._leave()

    def begin(self) -> None:
        """The attempt starts now: tell those who count starts, and start its timeout."""
        engine = self.engine
        job = self.job
        if engine.pacer is not None:
            engine.pacer.started(job)
        if engine.audience is not None:
            engine.audience.started(job)
        timeout = job.group.timeout
        if timeout is not None:
            self._deadline = deadline = engine.loop.time() + timeout
            if deadline < self._alarm_at or not timeout:
                self._set_alarm(soon=not timeout)

    def end(self) -> None:
        """The attempt's code has ended."""
        self._deadline = math.inf
        self.unstoppable = False
        if self.engine.audience is not None:
            self.engine.audience.attempt_ended(self.job)

    def new_context(self) -> Any:
        """The `ctx` of an attempt that is about to start."""
        job = self.job
        self.signal = AbortSignal()
        self._ctx = ctx = job.group.context_of(job, self.signal)
        pacer = self.engine.pacer
        ctx._correct_cost = None if pacer is None else pacer.corrector(job)
        return ctx

    def attempt_context(self) -> Any:
        """The `ctx` of the attempt that has just failed, whether or not it asked for one."""
        return self._ctx if self._ctx is not None else self.new_context()

    @property
    def has_job(self) -> bool:
        return self.job is not None and self.job.worker is self

    @property
    def is_cancelled(self) -> bool:
        return self.interruption is not None and self.interruption.cancel_request is not None

    def cancel(self, reason: object, delivery: Delivery = "now") -> None:
        self._interrupt().cancel(reason, delivery)

    def cancelled_at_shutdown(self) -> None:
        if self.has_job:
            self.cancel(None, "never")

    def heed_stop_request(self) -> None:
        """Count a stop that was requested and has not yet arrived as a cancel of this job."""
        request = self.job.group.stop_request
        if request is not None and not self.is_cancelled:
            self._interrupt().cancel_request = request

    def forget_timeout(self) -> None:
        """Give the retry policy a task with no cancellation pending."""
        if self.interruption is not None:
            for _ in range(self.interruption.cancels_sent):
                self.task.uncancel()
            self.interruption.close()
            self.interruption = None

    def _interrupt(self) -> Interruption:
        if self.interruption is None:
            self.interruption = Interruption(self, self.job)
            self.spent = True
        return self.interruption

    def _set_alarm(self, *, soon: bool = False) -> None:
        # One timer serves every attempt of this worker: later deadlines wait for it to ring.
        if self._alarm is not None:
            self._alarm.cancel()
        loop = self.engine.loop
        self._alarm_at = self._deadline
        # A timer would come after the next step of an attempt that has only yielded.
        self._alarm = (
            loop.call_soon(self._ring) if soon else loop.call_at(self._deadline, self._ring)
        )

    def _ring(self) -> None:
        due = self._deadline <= max(self._alarm_at, self.engine.loop.time())
        self._alarm = None
        self._alarm_at = math.inf
        if due:
            self._interrupt().time_out()
        elif self._deadline != math.inf:
            self._set_alarm()

    def _is_current(self) -> bool:
        """False when the collector is closing this worker's coroutine."""
        loop = self.task.get_loop()
        return loop.is_running() and asyncio.current_task(loop) is self.task

    def _leave(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        if self.interruption is not None:
            self.interruption.close()
        self.interruption = self.signal = self._ctx = self._alarm = None
        self.job = None  # type: ignore[assignment]
        self.engine.crew.retire(self)
