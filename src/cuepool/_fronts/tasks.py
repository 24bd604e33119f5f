"""Tasks with a function of their own, as `add` submits them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from .._engine.group import Group
from .._engine.isolation import snapshot
from .._engine.job import CANCELLED, FAILED, PRIORITY_STEP, QUEUED, RUNNING, SUCCEEDED, Job, ranks
from .._engine.worker import Worker
from .._values.callables import asks_for, code_without_context
from .._values.checks import TaskKey
from .._values.signal import AbortSignal, listen, unlisten
from .handle import TaskHandle

# A task's key, id, cost and priority.
Labels: TypeAlias = tuple[TaskKey, str | None, dict[str, float] | None, int]

# Tasks mostly come in runs of one function, so the last one that takes no `ctx` is remembered.
_plain_code: object = object()


class TaskJob(Job):
    """A job with a function of its own. Its `item` is the arguments."""

    __slots__ = ("fn", "given_id", "handle")

    fn: Any
    given_id: str | None
    handle: TaskHandle[Any] | None  # until it is settled

    @property
    def id(self) -> str:
        return super().id if self.given_id is None else self.given_id


class Tasks(Group):
    """Added tasks with the same options.

    `live` is kept only for a signal to find them by, and nobody reads `queued`. The group is
    `express` while every slot is taken and only its own tasks without labels wait for one.
    """

    __slots__ = ()

    def submit(
        self, fn: Any, args: tuple[Any, ...], labels: Labels | None, handle: TaskHandle[Any] | None
    ) -> TaskJob:
        engine = self.engine
        job = TaskJob()
        job.group = self
        job.fn = fn
        job.item = args
        job.context = snapshot()
        job.rank = next(ranks)
        job.key = job.given_id = None
        job.handle = handle
        if handle is not None:
            handle._job = job
            handle._watch = None
        if self.express and engine.queued and labels is None:
            job.state = QUEUED
            job.attempt = 1
            job.worker = job.lane = None
            engine.queued += 1
            engine.queue.in_order.append(job)
            return job
        cost, signal = None, self.signal
        if labels is not None:
            job.key, job.given_id, cost, priority = labels
            job.rank -= priority * PRIORITY_STEP
            if cost is not None:
                engine.need_pacer()
        if signal is not None:
            if signal.aborted:
                engine.turn_down(job, CANCELLED, signal.reason)
                return job
            self.live[job] = None
            listen(signal, self.request_stop)
        engine.submit(job, cost)
        if engine.queued == 1 and labels is None and signal is None:
            self._try_express(job)
        if len(engine.crew.ready) > engine.crew.coming:
            engine.crew.hire()
        return job

    def _try_express(self, job: Job) -> None:
        engine = self.engine
        line = engine.queue.in_order
        is_alone = line and line[0] is job and not engine.retrying
        if is_alone and engine.running == engine.limit and not (engine.pacer or engine.audience):
            self.express = True
            engine.express[self] = None

    def succeed(self, job: Any, value: Any) -> bool:
        engine = self.engine
        if not engine.queued or job.lane is not None:
            engine.succeed(job, value)
            return False
        heir = engine.queue.in_order.popleft()
        heir.state = RUNNING
        engine.crew.ready.append(heir)
        engine.queued -= 1
        engine.succeeded += 1
        job.state = SUCCEEDED
        job.value = value
        job.worker = None
        if job.handle._watch is not None:
            job.handle._settle()
        job.fn = job.item = job.context = job.handle = None
        if engine.waits.active:
            engine.waits.review()
        return False

    def launch(self, worker: Worker, job: Any) -> Any:
        global _plain_code
        fn, args = job.fn, job.item
        if getattr(fn, "__code__", None) is not _plain_code:
            if asks_for(fn, "ctx", len(args)):
                return self.invoke(worker, fn, args, worker.new_context())
            _plain_code = code_without_context(fn) or _plain_code
        return self.invoke(worker, fn, args, None) if self.watched or self.runner else fn(*args)

    def function_of(self, job: Any) -> Callable[..., Any]:
        return job.fn  # type: ignore[no-any-return]

    def settled(self, job: Any) -> None:
        if self.signal is not None:
            self._forget(job, self.signal)
        if job.handle._watch is not None or job.state == FAILED:
            job.handle._settle()
        job.fn = job.item = job.context = job.handle = None

    def _forget(self, job: Job, signal: AbortSignal) -> None:
        self.live.pop(job, None)
        if not self.live:
            unlisten(signal, self.request_stop)
