"""Interrupts one running attempt, for a cancel or a timeout, and gives its clean-up grace.

When they conflict, a cancel wins over a timeout, and the first reason wins over later ones.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from typing import Any, Protocol

from .._jobs.job import Delivery, Job
from .._values.errors import PoolTimeoutError
from .._values.retry import total_delay
from .._values.signal import AbortSignal

logger = logging.getLogger("cuepool")


class Interruptible(Protocol):
    """The attempt."""

    signal: AbortSignal | None
    ran_for: Callable[[], float] | None

    @property
    def task(self) -> asyncio.Task[Any]: ...

    @property
    def cannot_be_stopped(self) -> bool: ...

    def report_timeout(self, error: PoolTimeoutError) -> None: ...


class Interruption:
    __slots__ = (
        "_attempt",
        "_grace",
        "_grace_timer",
        "_is_out_of_time",
        "_is_over",
        "_job",
        "_logged",
        "_make_error",
        "_retry_timer",
        "cancel_request",
        "cancels_sent",
        "timed_out",
    )

    def __init__(self, attempt: Interruptible, job: Job, grace: float) -> None:
        self._attempt = attempt
        self._job = job
        self._grace = grace
        self._grace_timer: asyncio.TimerHandle | None = None
        self._retry_timer: asyncio.TimerHandle | None = None
        self._is_out_of_time = self._logged = self._is_over = self.timed_out = False
        self._make_error: Callable[[], PoolTimeoutError] | None = None  # for the job's deadline
        self.cancels_sent = 0
        self.cancel_request: tuple[object] | None = None  # holds the reason

    def cancel(self, reason: object, delivery: Delivery) -> None:
        if self.cancel_request is None:
            self.cancel_request = (reason,)
        if self._grace_timer is None:
            self._strike(reason, delivery)

    def time_out(self) -> None:
        ran_for, timeout = self._attempt.ran_for, self._job.group.timeout
        assert timeout is not None
        if ran_for is not None and ran_for() < timeout:
            return  # the call ended in time, elsewhere, and only the loop is late
        self._run_out()

    def expire(self, make_error: Callable[[], PoolTimeoutError]) -> None:
        """The deadline of the job as a whole has passed."""
        self._make_error = make_error
        self._run_out()

    def _run_out(self) -> None:
        self._is_out_of_time = True
        if self._grace_timer is not None:
            return
        self.timed_out = True
        # An error of its own: the one that the caller gets leads back to the signal.
        self._strike(self.timeout_error(), "now")
        may_recover = self._make_error is None and self._job.group.may_recover(self._job)
        if self._attempt.cannot_be_stopped and not may_recover:
            detail = "; the call cannot be stopped and is still running"
            self._attempt.report_timeout(self.timeout_error(detail))

    def timeout_error(self, detail: str = "") -> PoolTimeoutError:
        if self._make_error is not None:
            return self._make_error()
        job = self._job
        timeout = job.group.timeout
        assert timeout is not None
        return job.group.work.timeout_error(
            f"attempt {job.attempt} of {job.describe()} timed out after {timeout:g} s{detail}",
            timeout=timeout,
            attempt=job.attempt,
            task_id=job.id,
            key=job.key,
        )

    def close(self) -> None:
        """Leave the task as it was, with none of these cancellations counting against it."""
        self._is_over = True
        for timer in (self._grace_timer, self._retry_timer):
            if timer is not None:
                timer.cancel()
        for _ in range(self.cancels_sent):
            self._attempt.task.uncancel()

    def _strike(self, reason: object, delivery: Delivery) -> None:
        attempt = self._attempt
        loop = attempt.task.get_loop()
        if attempt.signal is not None:
            attempt.signal.abort(reason)
        if not self._job.group.is_interruptible:
            return
        self._grace_timer = loop.call_later(self._grace, self._outlive_grace)
        # A task that cancels itself may end its attempt first, and must not be left with that.
        if delivery == "now" and asyncio.current_task(loop) is not attempt.task:
            self._cancel_task()
        elif delivery != "never":
            loop.call_soon(self._cancel_task)

    def _cancel_task(self) -> None:
        if not self._is_over:
            self.cancels_sent += 1
            self._attempt.task.cancel()

    def _outlive_grace(self) -> None:
        self._grace_timer = None
        if not self._logged:
            self._logged = True
            logger.warning(
                "%s is still running %g s after it was interrupted; it keeps its slot and key",
                self._job.describe(),
                self._grace,
            )
        if not self.timed_out:
            if self._is_out_of_time:
                self._run_out()
        elif self._retry_timer is None and (seconds := self._time_of_retries()):
            loop = self._attempt.task.get_loop()
            self._retry_timer = loop.call_later(seconds, self._give_up, f" and {seconds:g} s more")
        else:
            self._give_up("")

    def _time_of_retries(self) -> float:
        """How long the job's remaining attempts could take, if this one runs off the loop.

        Such a call had no way to hear of its timeout, so its retry waits for that long.
        """
        attempt, job = self._attempt, self._job
        retry, timeout = job.group.retry, job.group.timeout
        is_off_loop = attempt.cannot_be_stopped or attempt.ran_for is not None
        if not is_off_loop or retry is None or timeout is None or self._make_error is not None:
            return 0.0
        made = job.charged_attempts
        return max(retry.attempts - made, 0) * timeout + total_delay(retry, after=made)

    def _give_up(self, extra: str) -> None:
        detail = f" and was still running after {self._grace:g} s of grace{extra}"
        self._attempt.report_timeout(self.timeout_error(f"{detail}, so it is not retried"))
