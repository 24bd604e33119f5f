"""`wrap` and `slot`: jobs whose attempts run in their caller's own task, and not on a worker."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Coroutine, Generator, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, cast

from .._driver.attempt import Attempt, AttemptHost
from .._driver.awaits import run_until
from .._driver.driver import Driver
from .._driver.holders import holders, note_holder
from .._driver.waits import wake
from .._jobs.events import AttemptFailure
from .._jobs.job import FAILED, RUNNING, SUCCEEDED, Job, JobOptions, Terms
from .._values.any_of import AnyOf
from .._values.checks import TaskKey
from .._values.context import TaskContext
from .._values.errors import PoolCancelledError, PoolError
from .._values.signal import call_from_anywhere
from .tasks import SingleJobs

IN_USE = "this slot is in use: call pool.slot() for each block"

_CALLERS_OWN = Context()  # such a job runs in its caller's context, and needs no snapshot


class CallerJobs(SingleJobs):
    """Jobs that each have a `Caller`."""

    __slots__ = ()

    is_awaited = True

    def __init__(self, driver: Driver, terms: Terms, *, is_nested: bool = False) -> None:
        super().__init__(driver, terms)
        self.is_nested, self.slots_per_job = is_nested, int(not is_nested)
        self.runs_in_caller = True

    def granted(self, job: Job) -> None:
        if job.caller is not None and job.caller.waiter is not None:
            wake(job.caller.waiter)

    def settled(self, job: Job) -> None:
        if self.live:
            self._forget(job)
        if job.caller is not None and job.caller.waiter is not None:
            wake(job.caller.waiter)


class Blocks(CallerJobs):
    """The jobs of `slot`."""

    __slots__ = ()

    is_interruptible = False

    def __init__(self, driver: Driver, terms: Terms) -> None:
        # A block is neither retried nor timed, and runs where it stands.
        super().__init__(driver, terms._replace(timeout=None, retry=None, runner=None))


class Caller(AttemptHost):
    """The task that awaits a job, as the host of its attempts."""

    __slots__ = (
        "_cancellation",
        "_cancelling",
        "_driver",
        "_job",
        "_lender",
        "_task",
        "waiter",
        "workers",
    )

    is_worker = False

    def __init__(
        self, driver: Driver, task: asyncio.Task[Any], job: Job, lender: Job | None
    ) -> None:
        self._driver = driver
        self.workers = driver.workers  # the pool may have moved to another loop by the end
        self._job = job
        self._lender = lender
        self.waiter: asyncio.Future[None] | None = None
        self._cancelling = task.cancelling()
        self._cancellation: BaseException | None = None  # one that is not the pool's
        self._task = task
        job.caller = self

    @property
    def task(self) -> asyncio.Task[Any]:
        return self._task

    async def wait(self) -> None:
        """Until the job has a slot or an outcome. If the caller is cancelled, so is the job."""
        job, driver = self._job, self._driver
        self.waiter = driver.loop.create_future()
        if self.workers.ready:
            self._leave_to_workers()
        try:
            await driver.waits.wait(self.waiter, lambda prospects: prospects.can_finish(job))
        except BaseException:
            if not driver.loop.is_closed():
                driver.cancel([job], None)
            raise
        finally:
            self.waiter = None

    def arrive(self) -> None:
        entry = id(self._task), self.workers.holdings
        if (known := holders.get(None)) is None:
            holders.set([entry])
        elif entry not in known:
            note_holder(*entry)

    def next_job(self) -> Job | None:
        job = self._job
        if job.state != RUNNING or (job.group.may_turn_away and job.group.turns_away(job)):
            return None
        if self.workers.ready:
            self._leave_to_workers()
        return job

    def leave(self) -> None:
        if self.workers.ready:
            self._leave_to_workers()

    def _leave_to_workers(self) -> None:
        """This job's steps may have granted slots to others, which a caller does not run."""
        if self.workers is self._driver.workers:
            self.workers.expect_work()

    def is_cancelled(self, error: BaseException | None, own_cancels: int) -> bool:
        # A TaskGroup can leave the count raised, so look for the CancelledError too.
        cause = error
        while cause is not None and not isinstance(cause, asyncio.CancelledError):
            cause = cause.__context__
        is_requested = self.task.cancelling() > self._cancelling + own_cancels
        if own_cancels and is_requested:
            self._cancellation = cause or asyncio.CancelledError()
        elif not own_cancels and cause is not None and (is_requested or cause is error):
            self._cancellation = cause
        return self._cancellation is not None

    def failed(self, failure: AttemptFailure) -> None:
        if self._lender is not None and isinstance(self._lender.current_attempt, Attempt):
            self._lender.current_attempt.take_inner_failure(failure)

    def result(self) -> Any:
        job, cancellation, self._cancellation = self._job, self._cancellation, None
        value, job.value = job.value, None
        try:
            if job.outcome == SUCCEEDED:
                return value
            if job.outcome == FAILED and not (cancellation and isinstance(value, PoolError)):
                raise value
            raise cancellation or PoolCancelledError(value)
        finally:
            del value, cancellation, self  # an error refers to this frame


class WrappedGroups:
    """The groups of one wrapped function's calls, by what they take from an enclosing job."""

    def __init__(
        self, make: Callable[..., SingleJobs], terms: Terms, *, is_on_executor: bool = False
    ) -> None:
        self._is_on_executor = is_on_executor
        self.own = make(terms)
        self._borrowers = make(terms, is_nested=True)
        self._unretried = make(terms._replace(retry=None), is_nested=True)

    def borrow(self, job: Job, enclosing: Sequence[Job], is_whole_task: bool) -> SingleJobs:
        """Let a job use the slot of the last of `enclosing`, and the key of any of them.

        If the lender does nothing else, as in `pool.map(wrapped, items)`, the two are one call.
        It spends the rates once, and where their policies agree, it is the lender that retries.
        """
        lender = enclosing[-1]
        if type(job.key) is AnyOf:
            job.key = next((it.key for it in enclosing if it.key in job.key.keys), job.key)
        borrows_key = job.key is not None and any(it.key == job.key for it in enclosing)
        if borrows_key or is_whole_task:
            job.options = job.options.for_borrower(borrows_key, lender if is_whole_task else None)
        keeps_own_key = job.key is not None and not borrows_key
        lender_retries = (
            is_whole_task and not keeps_own_key and lender.group.retry is self.own.retry
        )
        if self._is_on_executor and lender.group.timeout != self.own.timeout:
            lender_retries = False  # it would not hear of a timeout until the call had returned
        job.group = group = self._unretried if lender_retries else self._borrowers
        return group


def is_awaited_by_attempt(depth: int) -> bool:
    """Whether the coroutine `depth` frames above the caller is all that a task's function gave."""
    awaiter = sys._getframe(depth + 1).f_back
    return awaiter is not None and awaiter.f_code is Attempt.run.__code__


async def call_in_place(
    groups: WrappedGroups,
    fn: Callable[..., Any],
    args: tuple[Any, ...],
    wants_ctx: bool,
    key_and_options: tuple[TaskKey, JobOptions],
    is_whole_task: Callable[[Job], bool],
) -> Any:
    """Make the attempts of a wrapped function. A task that holds a slot already lends it."""
    driver = groups.own.driver
    driver.bind()
    workers, task = driver.workers, _current_task(driver)
    enclosing = (
        workers.holdings.of(id(task)) if workers.by_task or id(task) in workers.callers else ()
    )
    lender = enclosing[-1] if enclosing and enclosing[-1].state == RUNNING else None
    group = groups.own
    job = Job(group, fn, args, wants_ctx, _CALLERS_OWN, 0)
    job.key, job.options = key_and_options
    returns: Sequence[Callable[[], None]] = ()
    if lender is not None:
        group = groups.borrow(job, enclosing, is_whole_task(lender))
        returns = _note_loans(driver, job, enclosing)
    caller = Caller(driver, task, job, lender)
    attempt = Attempt(driver, caller)
    workers.check_in(task, job)
    try:
        group.submit(job)
        while not job.outcome:
            await (attempt.run() if job.state == RUNNING else caller.wait())
        return caller.result()
    finally:
        workers.check_out(task, job)
        job.caller = None
        for give_back in returns:
            give_back()


def _note_loans(driver: Driver, job: Job, enclosing: Sequence[Job]) -> list[Callable[[], None]]:
    """Returns what to call once the borrower has ended."""
    returns = []
    if job.options.borrows_key:
        returns.append(driver.workers.note_key_borrower(driver.scheduler.lanes.get(job.key), job))
    for lender in enclosing:
        if type(lender.caller) is BlockHost:
            lender.caller.loans += 1
            returns.append(lender.caller.take_back)
    return returns


def _current_task(driver: Driver) -> asyncio.Task[Any]:
    task = asyncio.current_task(driver.loop)
    assert task is not None
    return task


class Block:
    """An attempt that awaits this lasts until the block's ending is sent to it."""

    def __init__(self, ctx: TaskContext) -> None:
        self.ctx = ctx

    def __await__(self) -> Generator[Block, BaseException | None, None]:
        error = yield self
        if error is not None:
            try:
                raise error
            finally:
                del error


def slot(ctx: TaskContext) -> Block:
    """The function of a block's job, whose name watchers show."""
    return Block(ctx)


class _EndedTask(asyncio.Future[None]):
    """Stands in for the task of a block that has outlived it."""

    def cancelling(self) -> int:
        return 0


class BlockHost(Caller):
    """A block inside a generator can outlive its task, or end while its slot is lent out."""

    is_in_block = False
    loans = 0
    ending: Callable[[], None] | None = None  # put off until the loans are back

    def take_back(self) -> None:
        self.loans -= 1
        if not self.loans and self.ending is not None:
            ending, self.ending = self.ending, None
            if not self._driver.loop.is_closed():
                ending()

    def is_current(self) -> bool:
        # Its attempt is stepped by hand in whichever task ends the block, unless it is written off.
        return self._job.current_attempt is not None if self.is_in_block else super().is_current()

    def check_in(self) -> None:
        self.workers.check_in(self._task, self._job)
        if not self._task.done():
            # A worker's own method would take the callback for a trace of the user's.
            asyncio.Task.add_done_callback(self._task, self._let_task_go)

    def check_out(self) -> None:
        self.workers.check_out(self._task, self._job)
        self._task.remove_done_callback(self._let_task_go)

    def move_to(self, task: asyncio.Task[Any]) -> None:
        """From now on the block runs in `task`, which is the current one."""
        if task is not self._task:
            self._replace_task(task)
            self.arrive()
        self._cancelling = task.cancelling()

    def _replace_task(self, task: asyncio.Task[Any]) -> None:
        self.check_out()
        self._task = task
        self.check_in()

    def _let_task_go(self, task: asyncio.Task[Any]) -> None:
        """Its error may refer to the block's generator, which then could never be collected."""
        if task is self._task and self._job.caller is self:
            ended = _EndedTask(loop=task.get_loop())
            ended.set_result(None)
            self._replace_task(cast("asyncio.Task[Any]", ended))


class Slot:
    """What `Pool.slot` returns: `async with` holds a slot for the length of its block."""

    job: Job  # these two from its first use on
    host: BlockHost

    def __init__(
        self,
        group: CallerJobs,
        key_and_options: tuple[TaskKey, JobOptions],
        fn: Callable[..., Any] = slot,
    ) -> None:
        self._group = group
        self._key_and_options = key_and_options
        self._fn = fn
        self._attempt: Coroutine[Any, Any, None] | None = None  # while the block runs
        self._is_in_use = False

    async def __aenter__(self) -> TaskContext:
        if self._is_in_use:
            raise PoolError(IN_USE)
        driver = self._group.driver
        driver.bind()
        job = self.job = Job(self._group, self._fn, (), True, _CALLERS_OWN, 0)
        job.key, job.options = self._key_and_options
        host = self.host = BlockHost(driver, _current_task(driver), job, None)
        self._is_in_use = True
        host.check_in()
        try:
            self._submitting(job)
            self._group.submit(job)
            while not job.outcome:
                if job.state != RUNNING:
                    await host.wait()
                elif block := await run_until(attempt := Attempt(driver, host).run(), Block):
                    self._attempt, host.is_in_block = attempt, True
                    self._entered(block.ctx)
                    return block.ctx
            return host.result()  # type: ignore[no-any-return]  # it raises
        finally:
            if self._attempt is None:
                self._give_back()

    @property
    def was_interrupted(self) -> bool:
        """Whether a timeout or a cancel decides how it ends. A plain block's code decides."""
        return False

    def _submitting(self, job: Job) -> None:
        """For subclasses."""

    def _entered(self, ctx: TaskContext) -> None:
        """For subclasses."""

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: Any) -> None:
        self.end_from_anywhere(error)

    @property
    def is_on_its_loop(self) -> bool:
        """False when the collector is closing the block."""
        return asyncio._get_running_loop() is self._group.driver.loop

    def end_from_anywhere(self, error: BaseException | None) -> None:
        if self.is_on_its_loop:
            self.end(error)
        else:
            call_from_anywhere(self._group.driver.loop, self.end, error)

    def end(self, error: BaseException | None, *, raises_verdict: bool = False) -> None:
        """Tell the attempt how the block has ended. With no retry to come, it does not wait.

        With `raises_verdict`, one that `was_interrupted` raises what a wrapped function would.
        """
        assert self._attempt is not None
        if self.host.loans:
            self.host.ending = partial(self.end, error)
            return
        attempt, self._attempt = self._attempt, None
        if isinstance(error, GeneratorExit):
            error = None  # a generator that is closed early has not failed
        traceback = None if error is None else error.__traceback__
        try:
            if self.job.current_attempt is not None:
                with suppress(StopIteration, KeyboardInterrupt, SystemExit):
                    attempt.send(error)
            if raises_verdict and self.was_interrupted:
                self.host.result()
        finally:
            if error is not None:
                BaseException.with_traceback(error, traceback)
            del error, traceback
            self._give_back()

    def _give_back(self) -> None:
        self.host.check_out()
        self.job.caller = self.job.value = self.job.fn = None  # type: ignore[assignment]
        del self.host  # which refers to a task
        self._is_in_use = False
