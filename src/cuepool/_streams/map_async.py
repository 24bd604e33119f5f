"""The `map_async` operator: a feed whose failures travel on as record errors."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from .._engine.engine import Engine
from .._engine.group import Answer, Terms
from .._engine.interruption import Delivery
from .._engine.job import CANCELLED, FAILED, SUCCEEDED, Job
from .._engine.recovery import Verdict
from .._engine.worker import Worker
from .._fronts.call import DEFAULT_GRACE
from .._fronts.options import check_terms
from .._fronts.outlet import Outlet
from .._fronts.pool import PoolFront
from .._fronts.sources import Gap
from .._values.callables import is_awaitable
from .._values.context import RecordContext, timed_attempt
from .._values.errors import (
    FatalError,
    MapAsyncTimeoutError,
    PoolCancelledError,
    PoolValidationError,
)
from .._values.retry import calls_user_code
from .._values.signal import AbortSignal
from .on_fail import LateVerdict, ask_on_fail
from .scope import Opener, Scope
from .settings import UNLIMITED, Settings
from .steps import UserFunction


class MapAsync(Outlet):
    __slots__ = (
        "_barred_keys",
        "_calls",
        "_handled",
        "_late",
        "_on_fail",
        "_owns_engine",
        "_stopping",
    )

    timeout_error = MapAsyncTimeoutError

    def __init__(self, settings: Settings, open_upstream: Opener, scope: Scope) -> None:
        pool, recipe, calls = settings.pool, settings.recipe, settings.concurrency
        if isinstance(pool, PoolFront):
            raise PoolValidationError(
                "a cuepool.blocking.Pool needs a cuepool.blocking.stream: "
                "use that, or a cuepool.Pool"
            )
        if pool is None:
            engine, inherited = Engine(calls or 1, 1, DEFAULT_GRACE), Terms()
        else:
            engine, inherited = pool._engine, pool._terms
        engine.bind()
        terms = check_terms(
            engine, inherited, settings.timeout, settings.retry, settings.executor, settings.signal
        )
        tracked = bool(
            scope.tracked
            or recipe.wants_ctx
            or settings.on_fail
            or (terms.retry and calls_user_code(terms.retry))
        )
        upstream = open_upstream(Scope(scope.call, tracked, scope.handled, yields=True))
        super().__init__(scope.call, engine, terms, recipe, upstream)
        self.buffer = recipe.buffer or calls
        self.window = self.buffer or engine.concurrency
        self.tracked = tracked
        self._owns_engine = pool is None
        self._on_fail = settings.on_fail
        self._handled = scope.handled
        self._barred_keys: set[Hashable] = set()
        self._late: set[LateVerdict] = set()
        self._stopping = AbortSignal()
        # On a shared pool, a window wider than the concurrency would let more calls start.
        self._calls = UNLIMITED if pool is None or calls is None else calls
        self.gated = self._calls < self.window
        self.gives_records = False
        self.start()
        self.line = self.out if settings.ordered else None

    def pull_unsuccessful(self) -> Any:
        out = self.out
        while out and out[0].state > SUCCEEDED:
            job = out.popleft()
            value, job.value = job.value, None
            self.free_place(job)
            if type(value) is Gap:
                return value
        return self.pull() if out and out[0].state == SUCCEEDED else self.nothing()

    def hold_place(self, gap: Gap) -> None:
        job = Job()
        job.state, job.value, job.record = FAILED, gap, self.call.record
        self.read += 1
        self.open += 1
        self.out.append(job)
        if self.key is not None and not self._handled:
            # Its key is unknown, so any later record might overtake it. None would be delivered.
            self.reading = self.express = False
        self.announce()

    # Attempts

    def describe(self, job: Job) -> str:
        return f"record {job.index}"

    def context_of(self, job: Job, signal: AbortSignal) -> RecordContext:
        record: RecordContext = job.record if self.tracked else RecordContext(job.item, signal)
        record.attempt = job.attempt
        record._signal = self._stopping
        return record

    def launch(self, worker: Worker, job: Job) -> Any:
        if self.recipe.wants_ctx and self.timeout is not None:
            return self._timed_attempt(worker, job)
        return super().launch(worker, job)

    async def _timed_attempt(self, worker: Worker, job: Job) -> Any:
        record = worker.new_context()
        signal = record._signal = worker.signal
        assert signal is not None
        token = timed_attempt.set((record, signal))
        try:
            value = self.invoke(worker, self.fn, (job.item,), record)
            return await value if is_awaitable(value) else value
        finally:
            if record._signal is signal:
                record._signal = self._stopping
            with suppress(ValueError):  # the collector closes a coroutine in any context
                timed_attempt.reset(token)

    def may_start(self, job: Job | None) -> bool:
        return self.running < self._calls

    def turns_away(self, job: Job) -> bool:
        if job.attempt == 1 and job.key in self._barred_keys:
            self.engine.cancel([job], "an earlier record of its key failed")
            return True
        return super().turns_away(job)

    # Failures

    def may_recover(self, job: Job) -> bool:
        return self._on_fail is not None or super().may_recover(job)

    async def recover(self, worker: Worker, job: Job, error: Exception, answer: Answer) -> Verdict:
        if self._on_fail is None:
            return await super().recover(worker, job, error, answer)
        return await ask_on_fail(self._on_fail, job, error, worker.attempt_context(), answer)

    def settled(self, job: Job) -> None:
        del self.live[job]
        if job.state == SUCCEEDED:
            if self.line is None and not self.abandoned:
                self.out.append(job)
            return
        if job.worker is not None:
            # Its call runs on, and counts against the concurrency after its place is free.
            if self._calls != UNLIMITED:
                self.gated, self.express = True, False
            if self._on_fail is not None and not self.abandoned:
                self._decide_late(self._on_fail, job)
                return
        self._conclude(job)

    def _conclude(self, job: Job) -> None:
        if self.abandoned:
            job.value = None
            return
        if job.state == CANCELLED and self.stopped is not None:
            self.lost = True
        elif job.state != SUCCEEDED:
            self.failed += job.state == FAILED
            error = job.value if job.state == FAILED else PoolCancelledError(job.value)
            if not isinstance(error, Exception) or isinstance(error, FatalError):
                self._end_stream(error)
            elif not self._handled and job.key is not None:
                self._barred_keys.add(job.key)
                self.wary = True
            job.value = Gap(error, job.item, job.attempt)
        if self.line is None:
            self.out.append(job)

    def _decide_late(self, handler: UserFunction, job: Job) -> None:
        job.record._signal = self._stopping
        late = LateVerdict(self.call, handler, job, self._conclude_late)
        if self.line is not None:
            self.line[self.line.index(job)] = late.stand_in
        self._late.add(late)
        self.context.copy().run(late.start)

    def _conclude_late(self, late: LateVerdict) -> None:
        self._late.remove(late)
        self._conclude(late.stand_in)
        late.close()
        self.proceed()

    # Endings

    @property
    def is_over(self) -> bool:
        return self.abandoned or not (self.reading or self.live or self._late)

    def _end_stream(self, error: BaseException, delivery: Delivery = "soon") -> None:
        if not self.abandoned:
            self.call.doom(error)
            self.abandon(error.reason if isinstance(error, PoolCancelledError) else error, delivery)

    def request_stop(self, reason: object) -> None:
        self.call.halted = True
        super().request_stop(reason)

    def interrupted(self, reason: object) -> None:
        self._end_stream(PoolCancelledError(reason), "now")

    def input_raised(self, error: BaseException) -> None:
        if isinstance(error, FatalError):
            self._end_stream(error)
        else:
            super().input_raised(error)

    def wind_up(self) -> None:
        if self.cancels_due is not None and (self.live or self._late or not self.exhausted):
            self._stopping.abort(self.cancels_due[0])
            while self._late:
                self._late.pop().close()
        super().wind_up()
        if self.call.error is not None:
            self.call.stop(self.call.error)
        if self._owns_engine and self.closed and not self.live:
            self.engine.close_runners()
