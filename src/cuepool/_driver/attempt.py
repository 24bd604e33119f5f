"""The one attempt coroutine: call a job's function, and decide what its ending means."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from math import inf
from time import perf_counter
from types import CoroutineType
from typing import Any, Final, cast

from .._jobs.events import AttemptFailure
from .._jobs.job import (
    BACKOFF,
    CANCELLED,
    FAILED,
    RUNNING,
    SUCCEEDED,
    Delivery,
    Job,
    Verdict,
)
from .._values.callables import is_awaitable
from .._values.errors import (
    FatalError,
    PoolCancelledError,
    PoolTimeoutError,
    add_note,
    chained,
    raisable,
    without_first_frame,
)
from .._values.signal import AbortSignal
from .interruption import Interruption
from .retrying import Policy, move_at_once, policy_for
from .steps import Steps

_CANCELLATIONS = (asyncio.CancelledError, PoolCancelledError)

# A plain function that takes longer than this has blocked the loop.
_BLOCKING_CALL: Final = 0.01


class AttemptHost:
    """Owns the asyncio task in which attempts run: a worker, or a wrapped function's caller."""

    __slots__ = ()

    is_worker = True  # it goes on to other jobs, whose functions may be plain

    @property
    def task(self) -> asyncio.Task[Any]:
        raise NotImplementedError

    def arrive(self) -> None:
        """`Attempt.run` has begun."""

    def next_job(self) -> Job | None:
        raise NotImplementedError

    def stand_by(self) -> Awaitable[bool] | None:
        """There is no next job. If there may soon be, this says whether to ask again."""
        return None

    def leave(self) -> None:
        """`Attempt.run` is ending."""

    def is_current(self) -> bool:
        """False when the collector is closing the coroutine: leave the pool alone then."""
        return asyncio.current_task(self.task.get_loop()) is self.task

    def is_cancelled(self, error: BaseException | None, own_cancels: int) -> bool:
        """Whether someone other than the pool is cancelling the task, and so rules out a retry."""
        return False

    def failed(self, failure: AttemptFailure) -> None:
        """A job has failed for good."""


class Attempt:
    """The attempt that is under way in one asyncio task. The next one there uses it again."""

    __slots__ = (
        "_ctx",
        "_deadlines",
        "_error",
        "_host",
        "_is_overdue",
        "_is_unbegun",
        "_needs_ending",
        "driver",
        "inner_failure",
        "interruption",
        "job",
        "ran_for",
        "signal",
        "unstoppable",
    )

    job: Job  # from the first one on

    def __init__(self, driver: Steps, host: AttemptHost) -> None:
        self.driver = driver
        self._host = host
        self.interruption: Interruption | None = None
        self.signal: AbortSignal | None = None  # its `ctx.signal`, if it has a `ctx`
        self.unstoppable = False  # set by a runner while it has a call out that it cannot end
        # Set by a runner: the seconds that its call took, or inf if it has yet to return.
        self.ran_for: Callable[[], float] | None = None
        self.inner_failure: AttemptFailure | None = None  # of a job that has borrowed its slot
        self._ctx: Any = None
        self._error: BaseException | None = None  # on its way to `_conclude`
        self._deadlines: dict[Attempt, float] | None = None  # where its timeout is kept
        self._needs_ending = False  # even if it succeeds: it has a timeout, a `ctx` or listeners
        self._is_unbegun = False  # it has its slot, and its function has yet to start
        self._is_overdue = False  # its timeout was reported while its code ran on

    @property
    def task(self) -> asyncio.Task[Any]:
        return self._host.task

    async def run(self) -> None:
        """Make one attempt at each job that the host gives."""
        driver, host = self.driver, self._host
        events, next_job, is_worker = driver.events, host.next_job, host.is_worker
        http = driver.limits.http
        is_plain = is_worker  # the last function returned at once, so the next may block the loop
        host.arrive()
        try:
            while True:
                if (job := next_job()) is None:
                    group = self.job = None  # type: ignore[assignment]
                    if (pause := self._host.stand_by()) is not None and await pause:
                        continue
                    return
                self.job = job
                job.current_attempt = self
                group = job.group
                try:
                    try:
                        entered = perf_counter() if is_plain else inf
                        if job.wants_ctx or group.runner is not None:
                            value = self._call_with_extras(job)
                        else:
                            if events.is_heard or group.timeout is not None:
                                self.begin()
                            value = job.fn(*job.args)
                        is_plain = type(value) is not CoroutineType and not is_awaitable(value)
                        if not is_plain:
                            value = await value
                        elif (seconds := perf_counter() - entered) > _BLOCKING_CALL:
                            driver.note_blocking(job, seconds)
                        if http is not None and type(value) not in http.other_types:
                            self._error = http.error_of(value)
                    except BaseException as error:
                        if not self._host.is_current():
                            raise
                        # This frame outlives the job, and would keep later ones alive.
                        self._error = without_first_frame(error)
                        value = None
                    if self._error is not None or self.interruption is not None:
                        await self._conclude(job, value)
                    else:
                        if self._needs_ending:
                            self._end(SUCCEEDED)
                        driver.finish(job, SUCCEEDED, value)
                    if self.interruption is not None:
                        self._clear()  # the input has cancelled a job that was already done
                except BaseException as fault:
                    # Ctrl-C can land anywhere, and a user's error or key can raise at any touch.
                    # The job is settled all the same.
                    if job.current_attempt is self and self._host.is_current():
                        self._settle(job, FAILED, fault)
                        if not isinstance(fault, KeyboardInterrupt | SystemExit):
                            continue
                    raise
                value = None
                if not is_worker:
                    return
        finally:
            job = group = self.job = None  # type: ignore[assignment]  # errors keep this frame
            self._host.leave()

    # The call

    def _call_with_extras(self, job: Job) -> Any:
        self._is_unbegun = True
        if not job.wants_ctx:
            return self._call(job, None)
        call = partial(self._call, job, self._context())
        assert self.signal is not None
        return job.group.work.call_with_context(job, self.signal, call)

    def _call(self, job: Job, ctx: Any) -> Any:
        runner = job.group.runner
        if runner is not None and runner.takes(job.fn):
            return runner.run(self, job.fn, job.args, ctx)
        self.begin()
        return job.fn(*job.args) if ctx is None else job.fn(*job.args, ctx=ctx)

    def _context(self) -> Any:
        if self._ctx is None:
            self._needs_ending = True
            self.signal = AbortSignal()
            self._ctx = self.job.group.work.context_of(self.job, self.signal)
            self._ctx._correct_cost = self.driver.cost_corrector(self.job)
        return self._ctx

    def begin(self) -> None:
        """The function starts now: start its timeout, and tell those who count starts."""
        driver, job = self.driver, self.job
        timeout, events = job.group.timeout, driver.events
        self._is_unbegun = False
        if timeout is not None or events.is_heard:
            job.began = now = driver.clock.now()
            if timeout is not None:
                self._deadlines = driver.timeouts.start(self, timeout, now)
                self._needs_ending = True
            elif events.ended_well:
                self._needs_ending = True
            for tell in events.began:
                tell(job, now)

    def _end(self, outcome: int) -> None:
        """The function has ended."""
        self._needs_ending = False
        if self._deadlines is not None:
            self._deadlines.pop(self, None)
            self._deadlines = None
        job, driver = self.job, self.driver
        if outcome == SUCCEEDED:
            self.signal = self._ctx = self.inner_failure = None
            listeners = driver.events.ended_well
        else:
            listeners = driver.events.ended
        if job.began is None:
            if self._is_unbegun:  # otherwise it began while nobody listened
                for tell in driver.events.withdrawn:
                    tell(job, driver.clock.now())
        elif listeners or outcome != SUCCEEDED:
            job.ended = now = driver.clock.now()
            for tell in listeners:
                tell(job, now)

    # Interruptions

    def cancel(self, reason: object, delivery: Delivery) -> None:
        self._interrupt().cancel(reason, delivery)

    def time_out(self) -> None:
        self._interrupt().time_out()

    def expire(self, make_error: Callable[[], PoolTimeoutError]) -> None:
        self._interrupt().expire(make_error)

    def report_timeout(self, error: PoolTimeoutError) -> None:
        """Tell the caller now, since the code runs on and may never end."""
        if self._cancel_request() is None and not self._is_overdue:
            self._is_overdue = True
            note_origin(self.job, error)
            self.driver.report_overdue(self.job, error)
            lender = self.job.options.stands_for
            if lender is None or lender.group.timeout == self.job.group.timeout:
                return
            if self.unstoppable and isinstance(lender.current_attempt, Attempt):
                lender.current_attempt.report_timeout(error)  # it has no such timeout of its own

    @property
    def cannot_be_stopped(self) -> bool:
        """Whether it, or a wrapped call that it awaits, is waiting for a call that runs on."""
        jobs = self.driver.jobs_in_task(self.task)
        innermost = jobs[-1].current_attempt if self.job in jobs else None
        return self.unstoppable or (isinstance(innermost, Attempt) and innermost.unstoppable)

    def _interrupt(self) -> Interruption:
        if self.interruption is None:
            self.interruption = Interruption(self, self.job, self.driver.grace)
        return self.interruption

    def _cancel_request(self) -> tuple[object] | None:
        """A stop that was requested and has not yet arrived counts as a cancel too."""
        request = self.interruption and self.interruption.cancel_request
        return request or self.job.group.stop_request_for(self.job)

    def take_inner_failure(self, failure: AttemptFailure) -> None:
        self.inner_failure, self._needs_ending = failure, True

    def _heed_host(self, error: BaseException | None) -> None:
        own_cancels = 0 if self.interruption is None else self.interruption.cancels_sent
        if self._host.is_cancelled(error, own_cancels):
            interruption = self._interrupt()
            interruption.cancel_request = interruption.cancel_request or (None,)

    def _forget_interruption(self) -> None:
        interruption, self.interruption = self.interruption, None
        if interruption is not None:
            interruption.close()

    # Anything but a plain success

    async def _conclude(self, job: Job, value: Any) -> None:
        error, self._error = self._error, None
        response, inner = None if error is None else value, self.inner_failure
        if (
            response is not None
            and inner is not None
            and getattr(inner.error, "response", None) is response
        ):
            error = inner.error
        try:
            self._heed_host(error)
            outcome, value = self._classify(value, error)
            self._end(outcome)
            if outcome == CANCELLED and not self._is_overdue:
                self.driver.judge(job, AttemptFailure(asyncio.CancelledError()))
            elif outcome == FAILED and not self._is_overdue:
                outcome, value = await self._recover(job, value, response)
                if outcome == BACKOFF:
                    return
                if response is not None and value is error:
                    outcome, value = SUCCEEDED, response  # as it would be without the pool
                elif outcome == FAILED:
                    note_origin(job, value)
            self._settle(job, outcome, value)
            if outcome == FAILED and isinstance(value, KeyboardInterrupt | SystemExit):
                raise value
        finally:
            del value, error, inner  # an error may lead back to this frame

    async def _recover(self, job: Job, error: BaseException, response: Any) -> Verdict:
        """Tell the gates of a failure, and then back off, or else return the job's outcome."""
        inner, driver = self.inner_failure, self.driver
        # The error of a wrapped function that this one awaited has been counted already.
        is_inner = inner is not None and inner.error is error
        failure = inner if inner is not None and is_inner else driver.note_failure(job, error)
        outcome, value = FAILED, error
        try:
            if (policy := self._policy_for(job, failure)) is not None:
                assert isinstance(error, Exception)
                outcome, value = await self._decide(policy, job, error, response)
                is_refused = outcome == FAILED and value is error
                failure.is_declined = is_refused and job.group.work.on_fail is None
            driver.judge(job, failure)
            if outcome == BACKOFF:
                delay = max(cast(float, value), failure.min_delay)
                if driver.limits.skips_waits or policy is move_at_once:
                    delay = 0.0
                if (late := driver.refuse_retry(job, delay)) is not None:
                    return FAILED, chained(late, error, replace=True)
                self._clear()
                driver.back_off(job, error, delay)
            elif outcome == FAILED:
                is_last = job.attempt > 1 and not job.group.may_recover(job)
                failure.used_up_retries |= is_last and not failure.is_excused
                self._host.failed(failure)
            return outcome, value
        finally:
            del error, value, inner, failure

    def _settle(self, job: Job, outcome: int, value: Any) -> None:
        if self._needs_ending:
            self._end(FAILED)
        was_overdue = self._is_overdue
        self._clear()
        if was_overdue:
            self.driver.release_overdue(job)
        else:
            self.driver.finish(job, outcome, value)

    def _clear(self) -> None:
        self._forget_interruption()
        self.signal = self._ctx = self.inner_failure = None
        self._needs_ending = self._is_unbegun = self._is_overdue = self.unstoppable = False

    def _classify(self, value: Any, error: BaseException | None) -> Verdict:
        """How the attempt itself ended."""
        interruption, cancel = self.interruption, self._cancel_request()
        if interruption is not None and interruption.timed_out and _gives_way_to_timeout(error):
            if cancel:
                return CANCELLED, cancel[0]
            return FAILED, chained(interruption.timeout_error(), error)
        if error is None:
            return SUCCEEDED, value
        if isinstance(error, _CANCELLATIONS):
            return CANCELLED, cancel[0] if cancel else _reason_of(error)
        return FAILED, raisable(error)

    def _policy_for(self, job: Job, failure: AttemptFailure) -> Policy | None:
        return policy_for(job, failure) if self._cancel_request() is None else None

    async def _decide(self, policy: Policy, job: Job, error: Exception, response: Any) -> Verdict:
        """Ask the retry policy or `on_fail`. One that has to wait does so without the slot."""

        async def answer(result: Any) -> Any:
            if not is_awaitable(result):
                return result
            if job.state == RUNNING:
                self.driver.step_aside(job)
            return await result

        self._forget_interruption()  # the policy gets a task with no cancellation pending
        verdict: Verdict
        try:
            verdict = await policy(job, error, self._context(), answer)
            if response is not None and verdict[0] == BACKOFF and (http := self.driver.limits.http):
                await answer(http.discard(response))
        except BaseException as policy_error:
            if not self._host.is_current():
                raise
            self._heed_host(policy_error)
            if isinstance(policy_error, _CANCELLATIONS):
                verdict = CANCELLED, _reason_of(policy_error)
            else:
                verdict = FAILED, chained(raisable(policy_error), error)
        self._needs_ending = False
        cancel = self._cancel_request()
        if cancel and verdict[0] in (BACKOFF, CANCELLED):
            verdict = CANCELLED, cancel[0]
        elif self.interruption is not None and self.interruption.timed_out:
            verdict = FAILED, chained(self.interruption.timeout_error(), error, replace=True)
        try:
            return verdict
        finally:
            # A policy's error refers to this frame, which must not refer back.
            del verdict, error


def _reason_of(cancellation: BaseException) -> object:
    return vars(cancellation).get("reason")


def _gives_way_to_timeout(error: BaseException | None) -> bool:
    return error is None or (
        isinstance(error, Exception | asyncio.CancelledError) and not isinstance(error, FatalError)
    )


def note_origin(job: Job, error: BaseException) -> None:
    add_note(error, f"cuepool: in {job.describe()}, attempt {job.attempt}")
