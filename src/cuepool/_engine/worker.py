"""The one attempt loop: takes jobs that have a slot and runs them, one after another."""

from __future__ import annotations

import asyncio
from collections import deque
from contextvars import Context
from math import inf
from time import perf_counter
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from .._values.callables import is_awaitable
from .._values.errors import without_first_frame
from .._values.signal import AbortSignal
from .alarm import Alarm
from .blockage import BLOCKING_CALL
from .interruption import Delivery, Interruption
from .isolation import Tenancy
from .job import FAILED, RUNNING, SUCCEEDED, Job
from .recovery import conclude_failure

if TYPE_CHECKING:
    from .engine import Engine


class Worker(Tenancy):
    __slots__ = (
        "_alarm",
        "_ctx",
        "engine",
        "has_started",
        "interruption",
        "job",
        "loss_check",
        "signal",
        "unstoppable",
    )

    # There is no __init__: see `new_worker`.
    engine: Engine
    job: Job  # the current job, or the last
    has_started: bool
    interruption: Interruption | None
    signal: AbortSignal | None
    unstoppable: bool  # set by a runner while it has a call out that it cannot end
    loss_check: Any  # for a task of a factory, until it starts
    _alarm: Alarm | None
    _ctx: Any

    async def work(self, ready: deque[Job], origin: Context | None = None) -> None:
        """Run jobs from `ready`. `origin` is the snapshot whose variables this task has, if any."""
        engine = self.engine
        crew = engine.crew
        self.has_started = True
        crew.coming -= 1
        if not ready:
            crew.retire(self)
            return
        value = None
        failed = refilled = False  # a refilled job has its next item, and is still this worker's
        began = perf_counter()
        turn_seen = crew.turn_ends
        try:
            while True:
                if refilled:
                    refilled = False
                else:
                    job = ready.popleft()
                    if job.context is not origin and job.state == RUNNING:
                        if origin is not None:
                            ready.appendleft(job)
                            break
                        origin = job.context
                        self.move_in(origin)
                    group = job.group
                    if job.state != RUNNING or (group.wary and group.turns_away(job)):
                        if ready:
                            continue
                        break
                    job.worker = self
                    self.job = job
                try:
                    value = group.fn(job.item) if group.direct else group.launch(self, job)
                    if type(value) is CoroutineType or is_awaitable(value):
                        began = inf
                        value = await value
                    elif (now := perf_counter()) - began > BLOCKING_CALL:
                        crew.blockage.note(group.function_of(job), now - began, engine.succeeded)
                        began = now
                except BaseException as error:
                    if not self.is_current():
                        raise
                    # This frame outlives the job, and would keep later ones alive.
                    value = without_first_frame(error)
                    failed = True
                if failed or (self.interruption is not None and self.interruption.timed_out):
                    await conclude_failure(self, job, value if failed else None)
                    self.signal = self._ctx = None
                    began, failed = inf, False
                else:
                    if group.watched:
                        self.end(True)
                    if group.express:
                        refilled = group.succeed(job, value)
                    else:
                        engine.succeed(job, value)
                if ready:
                    if refilled:
                        # Jobs that got their slots earlier go first.
                        refilled = False
                        job.worker = None
                        ready.append(job)
                elif not refilled:
                    break
                turn_ends = crew.turn_ends or crew.open_turn()
                if not self.is_as_new():
                    break
                if turn_ends is not turn_seen:
                    turn_seen = turn_ends  # the loop has just had its turn
                elif (began := perf_counter()) > turn_ends:
                    crew.overran = True
                    break
            if refilled:
                job.worker = None
                crew.ready.append(job)
        except (KeyboardInterrupt, SystemExit) as stop:
            # It stops the loop, so nobody needs to be told of it again.
            self.task.add_done_callback(asyncio.Task.exception)
            if self.has_job:
                # It came from the input as the next item was read, or from Ctrl-C at any point.
                failed = failed or refilled
                engine.finish(job, FAILED if failed else SUCCEEDED, stop if failed else value)
            raise
        finally:
            job = group = value = self.job = None  # type: ignore[assignment]
            if self._alarm is not None:
                self._alarm.close()
                self._alarm = None
            if self.interruption is not None:
                self.interruption.close()
                self.interruption = None
            crew.retire(self)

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
            if self._alarm is None:
                self._alarm = Alarm(engine.loop, self._time_out)
            self._alarm.set(timeout)

    def end(self, succeeded: bool) -> None:
        """The attempt's code has ended."""
        if self._alarm is not None:
            self._alarm.deadline = inf
        engine = self.engine
        if engine.audience is not None:
            engine.audience.attempt_ended(self.job)
        if succeeded:
            self.signal = self._ctx = None
            if engine.pacer is not None:
                engine.pacer.succeeded(self.job)

    def new_context(self) -> Any:
        """The `ctx` of the current attempt."""
        job = self.job
        job.group.watched = True  # so that `end` drops it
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

    def cancelled_from_outside(self) -> None:
        if not self.has_started:
            self.engine.crew.watch_for_loss(self, self.engine.crew.ready)
        elif self.has_job and not self.task.get_loop().is_running():
            # asyncio.run is ending: no retry, and no second cancel during the clean-up.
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
            self.spend()
        return self.interruption

    def _time_out(self) -> None:
        self._interrupt().time_out()

    def is_current(self) -> bool:
        """False when the collector is closing this worker's coroutine: leave the engine alone."""
        return asyncio.current_task(self.task.get_loop()) is self.task


def new_worker(engine: Engine) -> Worker:
    """A call of an __init__ leaves the interpreter's loop, which shows in a small `map`."""
    worker = Worker()
    worker.engine = engine
    worker.job = None  # type: ignore[assignment]
    worker.has_started = worker.unstoppable = False
    worker.interruption = worker.signal = worker._alarm = worker._ctx = None
    return worker
