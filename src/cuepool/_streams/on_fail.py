"""Turns what an `on_fail` handler decides into the engine's verdict."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._engine.group import Answer
from .._engine.job import DECIDING, FAILED, RETRYING, SUCCEEDED, Job
from .._engine.recovery import Verdict, note_origin
from .._fronts.call import Call
from .._values.callables import is_awaitable
from .._values.context import RecordContext
from .._values.errors import PoolError, chained, raisable
from .errand import Errand
from .failure import Failure, take_decisions
from .steps import UserFunction


async def ask_on_fail(
    handler: UserFunction, job: Job, error: Exception, record: RecordContext, answer: Answer
) -> Verdict:
    failure = Failure(error, job.item, job.attempt, record, can_retry=True)
    try:
        await answer(handler.fn(failure, ctx=record) if handler.wants_ctx else handler.fn(failure))
    finally:
        decisions = take_decisions(failure)
    if len(decisions) > 1:
        made = " and ".join(f"{kind}()" for kind, _ in decisions)
        raise PoolError(f"on_fail must decide only once, but it called {made}")
    if not decisions:
        return FAILED, error
    kind, value = decisions[0]
    if kind == "push":
        return SUCCEEDED, value
    if kind == "retry":
        job.item = value
        return RETRYING, 0.0
    job.item = value.input
    return FAILED, value.error


async def _answer(result: Any) -> Any:
    return await result if is_awaitable(result) else result


class LateVerdict:
    """Asks `on_fail` about a timed-out attempt whose worker is still caught up in it.

    That attempt cannot be retried. Until `close`, its key stays taken even if its call ends.
    """

    def __init__(
        self, call: Call, handler: UserFunction, job: Job, conclude: Callable[[LateVerdict], None]
    ) -> None:
        # The engine is not done with the job, so another takes its place in the window.
        self.stand_in = stand_in = Job()
        stand_in.state, stand_in.value = DECIDING, job.value
        stand_in.group, stand_in.index, stand_in.attempt = job.group, job.index, job.attempt
        stand_in.item, stand_in.key, stand_in.record = job.item, job.key, job.record
        self._lane = job.lane
        if job.lane is not None:
            job.group.engine.keep_key(job.lane)
        self._conclude: Callable[[LateVerdict], None] | None = conclude
        self._errand = Errand(call, self)
        self._errand.send(self._ask(handler))

    async def _ask(self, handler: UserFunction) -> Verdict:
        job = self.stand_in
        item, timeout = job.item, job.value
        verdict = await ask_on_fail(handler, job, timeout, job.record, _answer)
        if verdict[0] != RETRYING:
            return verdict
        job.item = item
        return FAILED, timeout

    def start(self) -> None:
        self._errand.pull()

    def wake(self) -> None:
        if self._conclude is None:
            return
        try:
            verdict, error = self._errand.pull()
        except BaseException as ending:  # the handler's task was cancelled, or met an exit
            verdict, error = None, ending
        job = self.stand_in
        timeout = job.value
        job.state, job.value = verdict or (FAILED, chained(raisable(error), timeout))
        if job.state == FAILED and job.value is not timeout:
            note_origin(job, job.value)
        self._conclude(self)

    def room(self) -> float:
        return 1

    def close(self) -> None:
        self._conclude = None
        self._errand.close(None)
        if self._lane is not None:
            self.stand_in.group.engine.release_key(self._lane)
