"""Interrupts one running attempt, for a cancel or a timeout, and gives its clean-up grace.

When they conflict, a cancel wins over a timeout, and the first reason wins over later ones.
"""

from __future__ import annotations

import asyncio
import logging
from typing import TYPE_CHECKING, Literal, TypeAlias

from .._values.errors import PoolTimeoutError
from .job import SUCCEEDED, Job
from .recovery import note_origin

if TYPE_CHECKING:
    from .worker import Worker

logger = logging.getLogger("cuepool")

# "soon" lets a task whose own failure is already on its way deliver it. "never" is for a task
# that someone else is cancelling.
Delivery: TypeAlias = Literal["now", "soon", "never"]


class Interruption:
    __slots__ = (
        "_deadline_passed",
        "_grace",
        "_job",
        "_logged",
        "_worker",
        "cancel_request",
        "cancels_sent",
        "timed_out",
    )

    def __init__(self, worker: Worker, job: Job) -> None:
        self._worker = worker
        self._job = job
        self._grace: asyncio.TimerHandle | None = None
        self._deadline_passed = self._logged = self.timed_out = False
        self.cancel_request: tuple[object] | None = None
        self.cancels_sent = 0

    def cancel(self, reason: object, delivery: Delivery) -> None:
        if self.cancel_request is None:
            self.cancel_request = (reason,)
        if self._grace is None:
            self._strike(reason, delivery)

    def time_out(self) -> None:
        self._deadline_passed = True
        if self._grace is not None:
            return
        self.timed_out = True
        # An error of its own: the one that the caller gets leads back to the signal.
        self._strike(self.timeout_error(), "now")
        job = self._job
        if self._worker.unstoppable and not job.group.may_recover(job):
            self._report_timeout("; the call cannot be stopped and is still running")

    def timeout_error(self, detail: str = "") -> PoolTimeoutError:
        job = self._job
        group = job.group
        assert group.timeout is not None
        return group.timeout_error(
            f"attempt {job.attempt} of {group.describe(job)} timed out "
            f"after {group.timeout:g} s{detail}",
            timeout=group.timeout,
            attempt=job.attempt,
            task_id=job.id,
            key=job.key,
        )

    def close(self) -> None:
        if self._grace is not None:
            self._grace.cancel()

    def _strike(self, reason: object, delivery: Delivery) -> None:
        worker = self._worker
        engine = worker.engine
        self._grace = engine.loop.call_later(engine.grace, self._outlive_grace)
        if worker.signal is not None:
            worker.signal.abort(reason)
        if delivery == "now":
            self._cancel_task()
        elif delivery == "soon":
            engine.loop.call_soon(self._cancel_task)

    def _cancel_task(self) -> None:
        if self._worker.interruption is self:
            self.cancels_sent += 1
            self._worker.task.cancel()

    def _outlive_grace(self) -> None:
        self._grace = None
        job = self._job
        grace = self._worker.engine.grace
        if not self._logged:
            self._logged = True
            logger.warning(
                "%s is still running %g s after it was interrupted; it keeps its slot and key",
                job.group.describe(job),
                grace,
            )
        if self.timed_out:
            self._report_timeout(
                f" and was still running after {grace:g} s of grace, so it is not retried"
            )
        elif self._deadline_passed:
            self.time_out()

    def _report_timeout(self, detail: str) -> None:
        job = self._job
        self._worker.heed_stop_request()
        if self.cancel_request is None and job.state < SUCCEEDED:
            error = self.timeout_error(detail)
            note_origin(job, error)
            self._worker.engine.report_overdue(job, error)
