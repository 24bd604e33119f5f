"""The `map_async` operator: a feed whose failures travel on as record errors."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from types import EllipsisType
from typing import Any, NamedTuple, TypeVar

from .._driver.driver import Driver
from .._feed.ending import ABANDONED
from .._feed.feed import Feed
from .._feed.outlet import Outlet
from .._feed.plain_or_batched import feed_class, outlet_of
from .._feed.rules import Recipe, Rules
from .._feed.sinks import QueueSink
from .._feed.sources import NOTHING, Gap
from .._fronts.options import Given, ItemOptions, check_recipe, check_terms, refuse_unknown
from .._fronts.pool import Pool, PoolFront
from .._jobs.job import (
    CANCELLED,
    FAILED,
    SUCCEEDED,
    UNDECIDED,
    Answer,
    Delivery,
    Job,
    Terms,
    Verdict,
)
from .._values import checks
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
from .failure import FailureHandler
from .on_fail import LateVerdict, ask_on_fail
from .stages import Downstream, Opener
from .steps import UserFunction, check_function

T = TypeVar("T")

_UNLIMITED = sys.maxsize


class MapAsyncOptions(ItemOptions[T], total=False):
    """The keyword options of `map_async`."""

    concurrency: float | EllipsisType
    ordered: bool
    on_fail: FailureHandler | None
    pool: Pool | PoolFront | None


class Settings(NamedTuple):
    """The options of one stage, checked as the chain is built."""

    recipe: Recipe
    concurrency: int | None  # None follows the pool
    ordered: bool
    on_fail: UserFunction | None
    pool: Pool | PoolFront | None
    options: Given  # those that the pool fills in when the stage is opened


def check_settings(fn: object, options: Given) -> Settings:
    refuse_unknown("map_async", options, MapAsyncOptions, "batch")
    recipe, given_pool = check_recipe(fn, options), options.get("pool")
    pool = given_pool._pool if isinstance(given_pool, PoolFront) else given_pool
    if pool is not None and not isinstance(pool, Pool):
        raise checks.invalid("pool", "a cuepool.Pool", pool)
    ordered = checks.flag("ordered", options.get("ordered", True))
    terms = check_terms(Driver(), Terms(), options)
    on_fail = None
    if options.get("on_fail") is not None:
        if terms.retry is not None:
            raise PoolValidationError(
                "on_fail cannot be combined with retry: call failure.retry() in on_fail instead"
            )
        on_fail = check_function("on_fail", options["on_fail"], "on_fail(failure)")
        options = {**options, "retry": None}
    concurrency = _check_concurrency(options.get("concurrency", ...), recipe.buffer, pool)
    recipe = recipe._replace(buffer=recipe.buffer or concurrency)
    return Settings(recipe, concurrency, ordered, on_fail, given_pool, options)


def _check_concurrency(value: Any, buffer: int | None, pool: Pool | None) -> int | None:
    if value is ...:
        least = 1 if pool is None else pool._driver.scheduler.concurrency
    elif isinstance(value, float) and value == math.inf:
        least = _UNLIMITED
    else:
        least = checks.count("concurrency", value)
    if buffer is not None and buffer < least:
        shown = math.inf if least == _UNLIMITED else least
        raise checks.invalid("buffer", f"at least the concurrency ({shown})", buffer)
    return None if value is ... and pool is not None else least


def open_map_async(settings: Settings, open_upstream: Opener, downstream: Downstream) -> Outlet:
    pool, recipe = settings.pool, settings.recipe
    if isinstance(pool, PoolFront):
        raise PoolValidationError(
            "a cuepool.blocking.Pool needs a cuepool.blocking.stream: use that, or a cuepool.Pool"
        )
    if pool is None:
        driver, inherited = Driver(settings.concurrency or 1), Terms()
    else:
        driver, inherited = pool._driver, pool._terms
    driver.bind()
    terms = check_terms(driver, inherited, settings.options)
    rules, sink = _RecordRules(settings, terms, downstream), QueueSink(settings.ordered)
    upstream = open_upstream(
        Downstream(downstream.call, rules.tracks_records, downstream.handled, yields=True)
    )
    feed = feed_class(recipe)(downstream.call, driver, terms, recipe, upstream, rules, sink)
    return outlet_of(feed, sink)


async def _ask_and_record(
    handler: UserFunction, job: Job, error: Exception, record: RecordContext, answer: Answer
) -> Verdict:
    """What `on_fail` pushes only stands in for a result, so a journal keeps the failure."""
    verdict = await ask_on_fail(handler, job, error, record, answer)
    feed = job.group
    if verdict[0] == SUCCEEDED and isinstance(feed, Feed) and feed.journal is not None:
        feed.journal.store(job, FAILED, error)
    return verdict


class _RecordRules(Rules[Feed]):
    timeout_error = MapAsyncTimeoutError
    stop_halts_call = True

    def __init__(self, settings: Settings, terms: Terms, downstream: Downstream) -> None:
        self._handler = settings.on_fail
        self.handles_errors = downstream.handled
        self._owns_driver = settings.pool is None
        # A lease that runs out aborts the signal of an attempt, as a timeout does.
        self._is_leased = isinstance(settings.pool, Pool) and any(
            gate.aborts_signals for gate in settings.pool._driver.scheduler.gates
        )
        self._barred_keys: set[Hashable] = set()
        self._late: set[LateVerdict] = set()
        self._stopping = AbortSignal()  # a record's signal, outside a timed attempt
        ask = ask_on_fail if settings.recipe.journal is None else _ask_and_record
        self.on_fail = settings.on_fail and partial(ask, settings.on_fail)
        self.tracks_records = bool(
            downstream.tracked
            or settings.recipe.wants_ctx
            or settings.on_fail
            or (terms.retry and calls_user_code(terms.retry))
        )
        if not self._owns_driver:
            # On a shared pool, a window wider than the concurrency would let more calls start.
            self.most_calls = settings.concurrency

    # Attempts

    def describe(self, job: Job) -> str:
        return f"record {job.index}"

    def context_of(self, job: Job, signal: AbortSignal) -> RecordContext:
        record: RecordContext = (
            RecordContext(job.args[0], signal) if job.record is None else job.record
        )
        record.attempt, record.key = job.attempt, job.key
        record._signal = self._stopping
        return record

    def call_with_context(self, job: Job, signal: AbortSignal, call: Callable[[], Any]) -> Any:
        if job.group.timeout is None and not self._is_leased:
            return call()
        assert job.record is not None
        return self._timed_call(job.record, signal, call)

    async def _timed_call(
        self, record: RecordContext, signal: AbortSignal, call: Callable[[], Any]
    ) -> Any:
        record._signal = signal
        token = timed_attempt.set((record, signal))
        try:
            value = call()
            return await value if is_awaitable(value) else value
        finally:
            if record._signal is signal:
                record._signal = self._stopping
            with suppress(ValueError):  # the collector closes a coroutine in any context
                timed_attempt.reset(token)

    def bars(self, job: Job) -> bool:
        return job.attempt == 1 and job.key in self._barred_keys

    # Failures

    def take_record_error(self, feed: Feed, gap: Gap) -> None:
        feed.insert(FAILED, gap)
        if feed.recipe.key is not None and not self.handles_errors:
            # Its key is unknown, so any later record might overtake it. None would be delivered.
            feed.stop_reading()

    def keeps(self, feed: Feed, job: Job) -> bool:
        if job.current_attempt is not None:
            # Its call runs on, and counts against the concurrency after its place is free.
            feed.is_limited = self.most_calls is not None
            if self._handler is not None and feed.state < ABANDONED:
                self._decide_late(feed, self._handler, job)
                return False
        self._make_record_error(feed, job)
        return True

    def _make_record_error(self, feed: Feed, job: Job) -> None:
        if feed.state >= ABANDONED:
            return
        if job.outcome == CANCELLED and feed.stopped is not None:
            feed.is_short, job.value = True, NOTHING
            return
        feed.failed += job.outcome == FAILED
        error = job.value if job.outcome == FAILED else PoolCancelledError(job.value)
        if not isinstance(error, Exception) or isinstance(error, FatalError):
            self._end_stream(feed, error)
        elif not self.handles_errors and job.key is not None and job.options.any_of is None:
            self._barred_keys.add(job.key)
            feed.may_turn_away = True
        job.value = Gap(error, job.args[0], job.attempt)

    def _decide_late(self, feed: Feed, handler: UserFunction, job: Job) -> None:
        """Until the verdict, the record keeps its place, and its key even if its call ends."""
        lane, driver = job.lane, feed.driver

        def conclude(outcome: int, value: Any) -> None:
            job.outcome, job.value = outcome, value
            if outcome != SUCCEEDED:
                self._make_record_error(feed, job)
            feed.deliver(job)
            late.close()
            feed.act_on_news()

        def release() -> None:
            self._late.remove(late)
            feed.undecided -= 1
            if lane is not None:
                driver.scheduler.release_key(lane)
                driver.end_step()

        assert job.record is not None
        job.record._signal = self._stopping
        late = LateVerdict(feed.call, handler, job, conclude, release)
        self._late.add(late)
        job.outcome, job.value = UNDECIDED, None
        feed.undecided += 1
        if lane is not None:
            driver.scheduler.keep_key(lane)
        job.context.copy().run(late.start)

    # Endings

    def _end_stream(self, feed: Feed, error: BaseException, delivery: Delivery = "soon") -> None:
        if feed.state < ABANDONED:
            feed.call.doom(error)
            feed.abandon(error.reason if isinstance(error, PoolCancelledError) else error, delivery)

    def interrupted(self, feed: Feed, reason: object) -> None:
        self._end_stream(feed, PoolCancelledError(reason), "now")

    def halt(self, feed: Feed, error: BaseException) -> None:
        self._end_stream(feed, error)

    def input_failed(self, feed: Feed, error: BaseException) -> None:
        if isinstance(error, FatalError):
            self._end_stream(feed, error)
        else:
            feed.fail(error)

    def has_read_all(self, feed: Feed) -> bool:
        return feed.is_exhausted

    def cancelling(self, feed: Feed, reason: object) -> None:
        if feed.live or self._late or not feed.is_exhausted:
            self._stopping.abort(reason)
            for late in list(self._late):
                late.close()

    def left(self, feed: Feed) -> None:
        if self._owns_driver:
            feed.driver.close_runners()
