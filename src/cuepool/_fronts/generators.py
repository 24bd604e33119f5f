"""Wrapped generators: one job, which is retried until its first item and then held like a block."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import partial
from typing import Any, Final

from .._driver.attempt import Attempt
from .._driver.driver import Driver
from .._driver.holders import jobs_in
from .._jobs.job import FAILED, Job, JobOptions, Terms
from .._values.checks import TaskKey
from .._values.context import TaskContext
from .._values.signal import AbortSignal
from .callers import Block, BlockHost, CallerJobs, Slot

EXHAUSTED: Final = object()  # in place of an item

ABANDONED = "the task that was reading this generator failed or was cancelled"


class _OneGenerator(CallerJobs):
    """Each call has a group of its own, since its terms change as it goes."""

    __slots__ = ("is_interruptible",)

    def __init__(self, driver: Driver, terms: Terms) -> None:
        super().__init__(driver, terms._replace(runner=None))
        self.is_interruptible = True  # not between items, when the task runs the consumer's code


class GeneratorSlot(Slot):
    """What both fronts need of a wrapped generator's job. Entering it fetches the first item."""

    _group: _OneGenerator
    signal: AbortSignal  # of the attempt that gave the first item

    def __init__(
        self,
        driver: Driver,
        terms: Terms,
        key_and_options: tuple[TaskKey, JobOptions],
        name: str,
        fetch_first: Callable[[TaskContext], Awaitable[None]],
    ) -> None:
        async def attempt(ctx: TaskContext) -> None:
            await fetch_first(ctx)
            await Block(ctx)

        attempt.__qualname__ = name  # which watchers show
        super().__init__(_OneGenerator(driver, terms), key_and_options, attempt)

    def _submitting(self, job: Job) -> None:
        self.host.workers.generators[job] = False

    def _entered(self, ctx: TaskContext) -> None:
        """There is no retry and no deadline from here on."""
        job, driver = self.job, self._group.driver
        self.signal = ctx.signal
        for tell in driver.events.yielded:
            tell(job, driver.clock.now())
        self._group.retry = None
        self.end_wait()

    @property
    def was_interrupted(self) -> bool:
        return self.signal.aborted

    def begin_wait(self, *, interrupts_task: bool) -> None:
        """The consumer now waits for an item, for no longer than the timeout."""
        job, group = self.job, self._group
        if isinstance(job.current_attempt, Attempt):
            self.host.workers.generators[job] = False
            group.is_interruptible = interrupts_task
            if group.timeout is not None:
                group.driver.timeouts.start(
                    job.current_attempt, group.timeout, group.driver.clock.now()
                )

    def end_wait(self) -> None:
        job, group = self.job, self._group
        if isinstance(job.current_attempt, Attempt):
            self.host.workers.generators[job] = True
            group.is_interruptible = False
            if group.timeout is not None:
                group.driver.timeouts.running_for(group.timeout).pop(job.current_attempt, None)

    def _give_back(self) -> None:
        self.host.workers.generators.pop(self.job, None)
        super()._give_back()
        del self._fn  # which leads back to this object


class _Readers:
    """The tasks that have read one generator and have not ended.

    If the last to read it fails, its error may keep the generator alive for any length of time.
    """

    def __init__(self, on_abandoned: Callable[[], None]) -> None:
        self._on_abandoned = on_abandoned
        # A worker's task ends well whatever its job does, so each comes with that job's attempt.
        self._tasks: dict[asyncio.Task[Any], list[tuple[Job, int, int]]] = {}
        self.latest: asyncio.Task[Any] | None = None
        self._has_latest_failed = False

    def add(self, task: asyncio.Task[Any]) -> None:
        self.latest, self._has_latest_failed = task, False
        if task not in self._tasks:
            jobs = (job for job in jobs_in(id(task)) if not job.group.runs_in_caller)
            self._tasks[task] = [(job, job.serial, job.attempt) for job in jobs]
            task.add_done_callback(self._note_end)

    def clear(self) -> None:
        for task in self._tasks:
            task.remove_done_callback(self._note_end)
        self._tasks.clear()
        self.latest, self._has_latest_failed = None, False

    def _note_end(self, task: asyncio.Task[Any]) -> None:
        attempts = self._tasks.pop(task, ())
        if task is self.latest:
            self.latest = None
            # Unlike `exception`, `get_stack` does not mark the error as retrieved.
            self._has_latest_failed = bool(task.cancelled() or task.get_stack(limit=1)) or any(
                job.serial == serial and (job.outcome >= FAILED or job.attempt != attempt)
                for job, serial, attempt in attempts
            )
        if self._has_latest_failed and not self._tasks:
            self._on_abandoned()


class AsyncGeneratorCall:
    """One call of a wrapped async generator function.

    Nothing here refers to the wrapper that the consumer holds, so dropping that closes the call.
    """

    _generator: AsyncGenerator[Any, Any]

    def __init__(self, start: Callable[[TaskContext], AsyncGenerator[Any, Any]]) -> None:
        self._start = start
        self._first: Any = None
        self._readers: _Readers | None = None  # from its first item until it begins to end
        self._closer: asyncio.Task[None] | None = None  # once its readers have abandoned it

    async def open(
        self, driver: Driver, terms: Terms, key_and_options: tuple[TaskKey, JobOptions], name: str
    ) -> Any:
        """Wait for a slot, and return the first item."""
        slot = GeneratorSlot(driver, terms, key_and_options, name, self._fetch_first)
        await slot.__aenter__()
        self._slot, self._readers = slot, _Readers(self._abandon)
        first, self._first = self._first, None
        if first is EXHAUSTED:
            self._end(None)
        else:
            self._readers.add(slot.host.task)
        return first

    async def _fetch_first(self, ctx: TaskContext) -> None:
        self._generator = self._start(ctx)
        # As it ends, the loop closes all the generators that it knows at once. The wrapper closes
        # this one, so the loop must not know it.
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(firstiter=None)
        try:
            step = anext(self._generator)
        finally:
            sys.set_asyncgen_hooks(*hooks)
        self._first = await self._item(step, ctx.signal)

    async def _item(self, step: Awaitable[Any], signal: AbortSignal) -> Any:
        try:
            item = await step
        except StopAsyncIteration:
            return EXHAUSTED
        if signal.aborted:  # the generator has swallowed a timeout or a cancel
            await self._stop(signal)
        return item

    async def _stop(self, signal: AbortSignal) -> None:
        await self._generator.aclose()
        signal.raise_if_aborted()

    async def resume(self, sent: Any, thrown: BaseException | None) -> Any:
        """Send or throw something into the generator, and return its next item."""
        slot, generator = self._slot, self._generator
        if self._readers is None:
            slot.signal.raise_if_aborted()
        host = self._move_to_current_task()
        if not host.loans:  # otherwise the wait is within a wrapped call, which has its own timeout
            slot.begin_wait(interrupts_task=True)
        try:
            try:
                if thrown is None and slot.signal.aborted:
                    await self._stop(slot.signal)
                step = generator.asend(sent) if thrown is None else generator.athrow(thrown)
                item = await self._item(step, slot.signal)
            finally:
                step = thrown = None  # type: ignore[assignment]  # an error refers to this frame
                if slot.is_on_its_loop:
                    slot.end_wait()
        except BaseException as error:
            self._end(error)
            raise
        if item is EXHAUSTED:
            self._end(None)
        return item

    def _move_to_current_task(self) -> BlockHost:
        host = self._slot.host
        task = asyncio.current_task()
        assert task is not None
        host.move_to(task)
        if self._readers is not None and task is not self._readers.latest:
            self._readers.add(task)
        return host

    async def close(self) -> None:
        if self._closer is None:
            await self._close(None)
        elif not self._closer.done():
            await asyncio.wait([self._closer])

    async def _close(self, ending: BaseException | None) -> None:
        self._forget_readers()
        if self._slot.is_on_its_loop and not self._slot.host.loans and asyncio.current_task():
            self._move_to_current_task()  # so that wrapped calls in its clean-up borrow its slot
        try:
            await self._generator.aclose()
        except BaseException as error:
            ending = error
            raise
        finally:
            self._slot.end_from_anywhere(ending)
            del ending

    def _abandon(self) -> None:
        self._forget_readers()
        self._slot.signal.abort(ABANDONED)
        self._closer = self._slot.host.workers.loop.create_task(
            self._close(asyncio.CancelledError())
        )

    def _forget_readers(self) -> None:
        readers, self._readers = self._readers, None
        if readers is not None:
            readers.clear()

    def _end(self, error: BaseException | None) -> None:
        self._forget_readers()
        if self._slot.is_on_its_loop and not isinstance(error, GeneratorExit):
            self._slot.end(error, raises_verdict=True)
        else:
            self._slot.end_from_anywhere(error)


def wrap_generator(
    driver: Driver,
    terms: Terms,
    name: str,
    key_and_options_of: Callable[..., tuple[TaskKey, JobOptions]],
    start: Callable[..., AsyncGenerator[Any, Any]],
) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        call = AsyncGeneratorCall(partial(start, args, kwargs))
        item = await call.open(driver, terms, key_and_options_of(args, kwargs), name)
        # There is no `yield from` for async generators.
        while item is not EXHAUSTED:
            try:
                step = call.resume((yield item), None)
            except GeneratorExit:
                await call.close()
                raise
            except BaseException as error:
                step = call.resume(None, error)
            item = await step

    return wrapper
