"""Turns what an `on_fail` handler decides into an attempt's verdict."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._driver.attempt import note_origin
from .._feed.call import Call
from .._jobs.job import BACKOFF, FAILED, SUCCEEDED, Answer, Job, Verdict
from .._values.callables import is_awaitable
from .._values.context import RecordContext
from .._values.errors import PoolError, chained, raisable
from .awaiter import Awaiter
from .failure import Failure, take_decisions
from .steps import UserFunction


async def ask_on_fail(
    handler: UserFunction, job: Job, error: Exception, record: RecordContext, answer: Answer
) -> Verdict:
    failure = Failure(error, job.args[0], job.attempt, record, can_retry=True)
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
        job.args = (value,)
        return BACKOFF, 0.0
    job.args = (value.input,)
    return FAILED, value.error


async def _answer(result: Any) -> Any:
    return await result if is_awaitable(result) else result


class LateVerdict:
    """Asks `on_fail` about a timed-out attempt whose worker is still caught up in it.

    That attempt cannot be retried. `conclude` gets the verdict, unless `close` comes first.
    """

    def __init__(
        self,
        call: Call,
        handler: UserFunction,
        job: Job,
        conclude: Callable[[int, Any], None],
        on_close: Callable[[], None],
    ) -> None:
        self._job, self._timeout = job, job.value
        self._callbacks: tuple[Callable[[int, Any], None], Callable[[], None]] | None
        self._callbacks = conclude, on_close
        self._awaiter = Awaiter(call, self)
        self._awaiter.send(self._ask(handler))

    async def _ask(self, handler: UserFunction) -> Verdict:
        job, args = self._job, self._job.args
        assert job.record is not None
        verdict = await ask_on_fail(handler, job, self._timeout, job.record, _answer)
        if verdict[0] != BACKOFF:
            return verdict
        job.args = args
        return FAILED, self._timeout

    def start(self) -> None:
        self._awaiter.pull()

    def wake(self) -> None:
        if self._callbacks is None:
            return
        try:
            verdict, error = self._awaiter.pull()
        except BaseException as ending:  # the handler's task was cancelled, or met an exit
            verdict, error = None, ending
        outcome, value = verdict or (FAILED, chained(raisable(error), self._timeout))
        if outcome == FAILED and value is not self._timeout:
            note_origin(self._job, value)
        self._callbacks[0](outcome, value)

    def room(self) -> float:
        return 1

    def close(self) -> None:
        callbacks, self._callbacks = self._callbacks, None
        if callbacks is not None:
            self._awaiter.close(None)
            callbacks[1]()
