"""Turns what an `on_fail` handler decides into the engine's verdict."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._engine.group import Answer
from .._engine.job import FAILED, RETRYING, SUCCEEDED, Job
from .._engine.recovery import Verdict
from .._fronts.call import Call
from .._fronts.sources import Gap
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
    """Asks `on_fail` in a task of its own. The attempt still runs, so it cannot be retried."""

    def __init__(
        self,
        call: Call,
        handler: UserFunction,
        job: Job,
        error: Exception,
        conclude: Callable[[Verdict], None],
    ) -> None:
        self._error = error
        self._conclude: Callable[[Verdict], None] | None = conclude
        self._errand = Errand(call, self)
        self._errand.send(ask_on_fail(handler, job, error, job.record, _answer))

    def start(self) -> None:
        self._errand.pull()

    def wake(self) -> None:
        conclude = self._conclude
        if conclude is None:
            return
        try:
            outcome = self._errand.pull()
        except PoolError as cancelled:
            outcome = None, cancelled
        assert type(outcome) is not Gap
        self.close()
        verdict, error = outcome
        if error is not None:
            verdict = FAILED, chained(raisable(error), self._error)
        conclude((FAILED, self._error) if verdict[0] == RETRYING else verdict)

    def room(self) -> float:
        return 1

    def close(self) -> None:
        self._conclude = None
        self._errand.close(None)
