"""One task of a blocking pool."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import Any, Generic, TypeVar

from .._driver.driver import Driver
from .._fronts import tasks as on_the_loop
from .._jobs.job import SUCCEEDED
from .._values import checks
from .._values.checks import Duration, TaskKey
from .._values.errors import PoolCancelledError
from .._values.status import TaskStatus
from ._mailbox import Mailbox, Reply
from ._portal import portal

R_co = TypeVar("R_co", covariant=True)


class TaskHandle(Generic[R_co]):
    """One task of a blocking pool, as its `add` returns it. Any thread may use it.

    Dropping the handle does not stop the task.

    Example:
        ```python
        from cuepool import blocking

        print(blocking.Pool(2).add(len, "cue").result(timeout=5))
        ```
    """

    __slots__ = ("__weakref__", "_driver", "_submitted")

    def __init__(self, driver: Driver, submitted: Reply[on_the_loop.TaskHandle[R_co]]) -> None:
        self._driver = driver
        self._submitted = submitted

    @property
    def _handle(self) -> on_the_loop.TaskHandle[R_co]:
        """`add` may not have waited for the loop to take the task. Then the first look does."""
        if not self._submitted.is_ready:
            Mailbox(self._driver).call(portal.flush)
            if not self._submitted.is_ready:
                raise PoolCancelledError("the process forked, and this task is the parent's")
        return self._submitted.take()

    @property
    def id(self) -> str:
        """The `id` that the task was given, or else one such as `task-7`."""
        return self._handle.id

    @property
    def key(self) -> TaskKey:
        """The task's key, or `None`."""
        return self._handle.key

    @property
    def status(self) -> TaskStatus:
        """Whether the task is queued, running or retrying, or else how it has ended."""
        return self._handle.status

    def done(self) -> bool:
        """Whether the task has succeeded, failed or been cancelled."""
        return self._handle.done()

    def cancel(self, reason: object = None) -> None:
        """Cancel a waiting task at once, or interrupt a running one.

        Args:
            reason: Becomes the `reason` of the `PoolCancelledError` and of `ctx.signal`. By
                default, `None`.
        """
        Mailbox(self._driver).call(partial(self._handle.cancel, reason))

    def result(self, timeout: Duration | None = None) -> R_co:
        """Wait for the task and return its result, or raise its error.

        Args:
            timeout: The most seconds to wait. By default there is no limit.

        Raises:
            TimeoutError: After `timeout`. The task goes on.
            PoolCancelledError: If the task was cancelled.
            PoolDeadlockError: If the caller is a task of a pool, and the wait could never end.
        """
        seconds = checks.optional_duration("timeout", timeout)
        job: Any = self._handle._job
        # A job lets go of its function once its value is in place.
        if job.fn is None and (job.outcome == SUCCEEDED or portal.is_this_thread):
            return self._handle._outcome()
        # A wait with a timeout ends whatever happens, so it is no deadlock.
        return Mailbox(self._driver).run(partial(self._result, seconds), watched=seconds is None)

    async def _result(self, seconds: float | None) -> R_co:
        try:
            async with asyncio.timeout(seconds) as wait:
                return await self._handle
        except TimeoutError:
            if wait.expired() and not self.done():
                raise TimeoutError(f"task {self.id} has not ended after {seconds:g} s") from None
        return await self._handle

    def __eq__(self, other: object) -> bool:
        """`close` gives handles of its own, for tasks that have one already."""
        return isinstance(other, TaskHandle) and self._handle is other._handle

    def __hash__(self) -> int:
        return hash(self._handle)

    def __repr__(self) -> str:
        return repr(self._handle)
