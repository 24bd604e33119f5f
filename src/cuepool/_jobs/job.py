"""A job, the group that it belongs to, and the lane of its key.

These have little behaviour of their own. They refer to each other, so they
share a file.
"""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Hashable, Iterable
from concurrent.futures import Future
from contextvars import Context
from math import inf
from typing import Any, Final, Literal, NamedTuple, Protocol, TypeAlias

from .._values.any_of import AnyOf
from .._values.context import RecordContext, TaskContext
from .._values.errors import PoolTimeoutError
from .._values.retry import Retry
from .._values.signal import AbortSignal
from .._values.status import WaitReason

# A job's states. `_scheduler/scheduler.py` has the table of their transitions.
NEW: Final = 0  # not yet submitted
QUEUED: Final = 1  # waits for its first slot
DUE: Final = 2  # waits for the slot of a retry, and holds its key
BACKOFF: Final = 3  # waits for its retry policy or its delay, and holds its key
RUNNING: Final = 4  # holds a slot and its key
SUCCEEDED: Final = 5
FAILED: Final = 6
CANCELLED: Final = 7

UNDECIDED: Final = 0  # an outcome is this, or one of the last three states

# What follows an attempt: BACKOFF with a delay, or an outcome with its value, error or reason.
Verdict: TypeAlias = tuple[int, Any]
# Awaits what a function of the user's has returned, if that is awaitable.
Answer: TypeAlias = Callable[[Any], Awaitable[Any]]
# When a running job's task gets its CancelledError. "soon" lets a task whose own failure is
# already on its way deliver it. "never" is for a task that someone else is cancelling.
Delivery: TypeAlias = Literal["now", "soon", "never"]

next_serial = itertools.count(1).__next__


class JobOptions:
    """Priority, cost and id, if any were given, and what else only few jobs have."""

    __slots__ = (
        "any_of",
        "bill",
        "borrows_key",
        "choice",
        "cost",
        "failed_before",
        "id",
        "priority",
        "stands_for",
    )

    def __init__(
        self, priority: int = 0, cost: dict[str, float] | None = None, id: str | None = None
    ) -> None:
        self.priority = priority
        self.cost = cost
        self.id = id
        # The type's name and HTTP status of the error that it had in an earlier run.
        self.failed_before: tuple[str, int | None] | None = None
        self.any_of: AnyOf | None = None  # the keys that it may still run under
        self.choice: Lane | None = None  # their lane, which it waits in
        self.borrows_key = False  # the job that awaits it holds that key already
        self.stands_for: Job | None = None  # a job that does nothing but await this one
        self.bill: Any = None  # what the rates have charged its latest attempt, if it has a cost

    def with_any_of(self, any_of: AnyOf) -> JobOptions:
        own = JobOptions() if self is NO_OPTIONS else self
        own.any_of = any_of
        return own

    def for_borrower(self, borrows_key: bool, stands_for: Job | None) -> JobOptions:
        twin = JobOptions(self.priority, self.cost, self.id)
        twin.borrows_key, twin.stands_for = borrows_key, stands_for
        return twin


NO_OPTIONS: Final = JobOptions()  # shared, so never changed


class History:
    """What outages have shown of a job. Only one that has failed or gone as a probe has this."""

    __slots__ = (
        "free_attempts",
        "is_in_bad_run",
        "is_suspect",
        "tried_keys",
        "unfit_keys",
        "unreached",
    )

    def __init__(self) -> None:
        self.free_attempts: set[int] = set()  # those that the retry policy does not count
        self.is_suspect = False  # it has failed while others succeeded
        self.is_in_bad_run = False  # so have its neighbours in the input
        self.tried_keys: list[Hashable] = []  # of its `AnyOf`, the latest last
        self.unfit_keys: set[Hashable] = set()  # whose rates can never allow its cost
        self.unreached = 0  # attempts that failed on a host which may not exist


class Job:
    """One call of a function, through all its attempts."""

    __slots__ = (
        "args",
        "attempt",
        "attempts_made",
        "began",
        "caller",
        "context",
        "current_attempt",
        "ended",
        "fn",
        "future",
        "group",
        "handle",
        "history",
        "index",
        "key",
        "lane",
        "next",
        "options",
        "outcome",
        "previous",
        "record",
        "serial",
        "since",
        "state",
        "value",
        "wants_ctx",
    )

    def __init__(
        self,
        group: Group,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        wants_ctx: bool,
        context: Context,
        index: int,
    ) -> None:
        # The front's.
        self.group = group
        self.fn = fn
        self.args = args
        self.wants_ctx = wants_ctx
        self.context = context  # the submitter's variables
        self.index = index  # its place in the input of a collection or a stream
        self.serial = next_serial()
        self.key: Hashable = None
        self.options = NO_OPTIONS
        # At most one of these is set, by the front that made the job.
        self.handle: Handle | None = None  # for `add`
        self.future: asyncio.Future[None] | None = None  # what `run` awaits
        self.caller: Caller | None = None  # for `wrap` and `slot`
        self.record: RecordContext | None = None  # in a stream

        # The scheduler's.
        self.state: int = NEW
        self.lane: Lane | None = None
        self.next: Job | None = None  # neighbours among its lane's queued or running jobs
        self.previous: Job | None = None

        # The driver's. A timeout can be the outcome of a job that is still RUNNING.
        self.attempt = 1
        self.attempts_made = 0  # `attempt` also counts one that is still to start
        self.current_attempt: RunningAttempt | None = None  # from its first step to its verdict
        self.outcome: int = UNDECIDED
        self.history: History | None = None
        self.value: Any = None  # the result, the error or the reason

        # The latest attempt's times, kept only while something listens.
        self.since = 0.0  # its submission, or the end of its backoff
        self.began: float | None = None
        self.ended: float | None = None

    @property
    def id(self) -> str:
        given = self.options.id
        return f"task-{self.serial}" if given is None else given

    @property
    def waited(self) -> float:
        return 0.0 if self.began is None else max(self.began - self.since, 0.0)

    @property
    def charged_attempts(self) -> int:
        """The number of the current attempt, as the retry policy counts."""
        return (
            self.attempt
            if self.history is None
            else max(self.attempt - len(self.history.free_attempts), 1)
        )

    @property
    def is_suspect(self) -> bool:
        return self.history is not None and self.history.is_suspect

    @property
    def payer(self) -> Job | None:
        """The job that it stands for, if that one's charge is all that this attempt needs.

        A job with a key of its own is charged by itself, and so is a retry.
        """
        return self.options.stands_for if self.lane is None and self.attempt == 1 else None

    def is_prepaid(self, *, by_key: bool) -> bool:
        """Whether the job that it stands for has spent the pool's rates for it, or its key's."""
        options = self.options
        is_first = options.stands_for is not None and self.attempt == 1
        return is_first and (options.borrows_key or not by_key)

    def need_history(self) -> History:
        if self.history is None:
            self.history = History()
        return self.history

    def duration(self, now: float) -> float:
        if self.began is None:
            return 0.0
        return (now if self.ended is None else self.ended) - self.began

    def describe(self) -> str:
        return self.group.work.describe(self) + self.group.in_pool


def rank(job: Job) -> tuple[int, int]:
    """Sorts by priority, and then oldest first."""
    return -job.options.priority, job.serial


class RunningAttempt(Protocol):
    """As much of `_driver.attempt.Attempt` as the layers below it need."""

    signal: AbortSignal | None

    def cancel(self, reason: object, delivery: Delivery) -> None: ...
    def expire(self, make_error: Callable[[], PoolTimeoutError]) -> None: ...


class Handle(Protocol):
    """As much of `TaskHandle` as the layers below it need."""

    _waiters: dict[Any, object] | None

    def _settle(self) -> None: ...


class Caller(Protocol):
    """The task that runs a job's attempts itself: see `_fronts.callers.Caller`."""

    waiter: asyncio.Future[None] | None  # while it waits for a slot


class Runner(Protocol):
    """Runs functions somewhere other than the loop."""

    def takes(self, fn: Callable[..., Any]) -> bool:
        """False for a function that stays on the loop after all."""

    def run(
        self, attempt: Any, fn: Callable[..., Any], args: tuple[Any, ...], ctx: Any
    ) -> Awaitable[Any]:
        """Make one call. Call `attempt.begin()` as it starts, and end only when it has."""

    def close(self) -> list[Future[None]]:
        """Give back idle workers, and return the ends of those that have values to close.

        The runner stays usable.
        """


class Terms(NamedTuple):
    """The options that a call inherits from its pool or overrides."""

    timeout: float | None = None
    retry: Retry | None = None
    runner: Runner | None = None
    signal: AbortSignal | None = None
    deadline: float | None = None


class Work:
    """How jobs look to the user's code. This is for tasks; items and records differ in parts."""

    timeout_error: type[PoolTimeoutError] = PoolTimeoutError
    # Decides on a failed attempt in place of the retry policy, given its error and its `ctx`.
    on_fail: Callable[[Job, Exception, Any, Answer], Awaitable[Verdict]] | None = None

    def describe(self, job: Job) -> str:
        return f"task {job.id}"

    def item_of(self, job: Job) -> Any:
        return None

    def context_of(self, job: Job, signal: AbortSignal) -> Any:
        return TaskContext(signal, job.attempt, job.key, job.id)

    def call_with_context(self, job: Job, signal: AbortSignal, call: Callable[[], Any]) -> Any:
        """Make the `call` of a function that takes `ctx`. The result may be awaitable."""
        return call()


class Group:
    """Jobs that run on the same terms, and the one party that hears how they end."""

    __slots__ = (
        "deadline",
        "is_limited",
        "is_nested",
        "live",
        "may_hand_over",
        "may_turn_away",
        "overdue",
        "queued",
        "refills_after_hooks",
        "retry",
        "retrying",
        "runner",
        "runs_in_caller",
        "signal",
        "slots_per_job",
        "stop_request",
        "timeout",
        "work",
    )

    is_awaited = True  # someone waits for these jobs, and hears if they are cancelled
    reads_input = False  # it is a feed
    is_interruptible = True  # a cancel or a deadline reaches into an attempt's code

    def __init__(self, terms: Terms, work: Work) -> None:
        self.timeout, self.retry, self.runner, self.signal, self.deadline = terms
        self.work = work
        self.is_nested = False  # its jobs are borrowers, which use the slot of an enclosing job
        self.slots_per_job = 1  # or 0 if so
        self.runs_in_caller = False  # a job with a slot goes to `granted`, and not to a worker
        self.live: dict[Job, None] = {}  # those with no outcome yet, which `stop` would cancel
        self.queued = self.retrying = 0
        self.overdue = 0  # jobs that run on after their timeout was reported
        self.stop_request: tuple[object] | None = None  # holds the reason
        self.is_limited = False  # ask `may_start` before granting a slot
        self.may_hand_over = False  # offer each success to `hand_over`
        self.refills_after_hooks = False  # or else to `refill`, once its end has been heard
        self.may_turn_away = False  # ask `turns_away` before a job's first step

    @property
    def in_pool(self) -> str:
        """What follows a job's name in a message, if its pool has a name."""
        return ""

    @property
    def has_unread_input(self) -> bool:
        return False

    @property
    def running(self) -> int:
        return len(self.live) - self.queued - self.retrying + self.overdue

    def may_recover(self, job: Job) -> bool:
        """Whether a failure of the current attempt could be anything but final."""
        if self.work.on_fail is not None:
            return True
        return self.retry is not None and job.charged_attempts < self.retry.attempts

    def may_start(self, job: Job | None) -> bool:
        """Whether `job` may take a slot; with None, whether any of this group's may."""
        return True

    def granted(self, job: Job) -> None:
        """A job that `runs_in_caller` has its slot. This is in mid-step."""

    def stop_request_for(self, job: Job) -> tuple[object] | None:
        """The reason of a cancel that is on its way to the job."""
        return self.stop_request

    def turns_away(self, job: Job) -> bool:
        """Cancel a job that has a slot, if it should not start after all."""
        raise NotImplementedError

    def refill(self, job: Job) -> bool:
        """Start the next item in the `Job` of one that has succeeded, if that can be done now."""
        raise NotImplementedError

    def hand_over(self, job: Job, value: Any) -> bool:
        """Store the result, and reuse this `Job` and its slot for the next item.

        Asked only if `may_hand_over`. False leaves the job to be finished in the usual way.
        """
        raise NotImplementedError

    def settled(self, job: Job) -> None:
        """Take note of an outcome. The driver is in mid-step: call neither it nor user code."""
        raise NotImplementedError

    def give_up(self, error: Exception) -> None:
        """More jobs would only fail, as when the breaker has given up. This is in mid-step."""

    def act_on_news(self) -> None:
        """The step is over: act on what was noted. Only a group that `reads_input` is told."""


class Lane:
    """One key's jobs, in the order that they came. It exists only while the key has work."""

    # Queued jobs are linked through themselves: a deque would triple the cost of a key.
    __slots__ = (
        "choices",
        "due",
        "first",
        "is_shared",
        "key",
        "last",
        "latest_running",
        "limit",
        "offered",
        "queued",
        "retrying",
        "running",
        "waits_for",
        "wakes_at",
    )

    def __init__(self, key: Hashable, limit: int) -> None:
        self.key = key
        self.limit = limit
        self.queued = self.running = self.retrying = 0
        self.first: Job | None = None
        self.last: Job | None = None
        self.latest_running: Job | None = None  # running jobs are linked in the same way
        self.due: list[Job] | None = None  # retries whose delay is over: borrowers, then by rank
        self.choices: dict[Any, None] | None = None  # the `AnyOf` lanes that may use this key
        self.offered: Job | None = None  # the one of its jobs that is in line for a slot
        self.is_shared = False  # the queued jobs are of more than one group
        self.waits_for: WaitReason | None = None  # the last gate that held the key back
        self.wakes_at = inf  # when a gate that holds the key back is to be asked again

    def link(self, job: Job) -> None:
        previous, following = self.last, None
        self.is_shared = previous is not None and (
            self.is_shared or previous.group is not job.group
        )
        if job.group.is_nested:
            # A borrower passes those that need a slot, which may be the very one that it has.
            previous, following = None, self.first
            while following is not None and following.group.is_nested:
                previous, following = following, following.next
        self._join(previous, job)
        self._join(job, following)

    def unlink(self, job: Job) -> None:
        self._join(job.previous, job.next)
        job.previous = job.next = None

    def _join(self, previous: Job | None, following: Job | None) -> None:
        """Make two jobs neighbours. None is an end of the lane."""
        if previous is None:
            self.first = following
        else:
            previous.next = following
        if following is None:
            self.last = previous
        else:
            following.previous = previous

    def start_running(self, job: Job) -> None:
        self.running += 1
        job.previous, self.latest_running = self.latest_running, job
        if job.previous is not None:
            job.previous.next = job

    def stop_running(self, job: Job) -> None:
        self.running -= 1
        if job.next is None:
            self.latest_running = job.previous
        else:
            job.next.previous = job.previous
        if job.previous is not None:
            job.previous.next = job.next
        job.previous = job.next = None

    @property
    def has_place(self) -> bool:
        """Whether its limit has room for a new job. One in backoff keeps its place."""
        return self.running + self.retrying < self.limit

    def next_to_start(self) -> Job | None:
        """The job that the key's limit allows to start. A retry has its place already."""
        first = self.first if self.has_place else None
        if not self.due or self.running >= self.limit:
            return first
        if self.due[0].group.is_nested:
            return self.due[0]
        return first if first is not None and first.group.is_nested else self.due[0]

    def startable(self, skip: int) -> Iterable[Job]:
        """All the jobs that could go in its place, as far as the key's limit and order go."""
        due = self.due if self.due and self.running < self.limit else []
        return [*due, self.first] if self.has_place and self.first is not None else due

    def running_jobs(self) -> list[Job]:
        jobs, job = [], self.latest_running
        while job is not None:
            jobs.append(job)
            job = job.previous
        return jobs[::-1]

    def waiting(self) -> list[Job]:
        jobs, job = list(self.due or ()), self.first
        while job is not None:
            jobs.append(job)
            job = job.next
        return jobs

    def holds_up_others(self, group: Group) -> bool:
        front = [*(self.due or ()), *([self.first] if self.first else ())]
        return (self.is_shared and self.queued > 0) or any(job.group is not group for job in front)
