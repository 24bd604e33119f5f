"""The simulated tasks, and the promises that they check from what they see themselves."""

import asyncio
import contextvars
import itertools
from collections import Counter, defaultdict

from cuepool import (
    BreakerOpenError,
    Overloaded,
    PoolCancelledError,
    PoolDeadlockError,
    PoolFullError,
    PoolTimeoutError,
)

from ..loops import now

GRACE = 1.0
submitter = contextvars.ContextVar("submitter", default=None)
scribble = contextvars.ContextVar("scribble", default=None)


class Flaky(Exception):
    pass


class Setting:
    """A limit, and the loosest value that it had while the loop was at this instant.

    A task that was given its slot just before a change starts just after it.
    """

    def __init__(self, value):
        self.value = self.loosest = self.greatest = value

    def set(self, value):
        self.value = value
        self.loosest = max(self.loosest, value)
        self.greatest = max(self.greatest, value)

    def settle(self):
        self.loosest = self.value


class Task:
    def __init__(self, witness, rng, key, origin):
        self.witness = witness
        self.key = key
        self.origin = origin
        self.serial = None  # its place in the order of submission
        self.attempts = 0
        self.started_at = None
        self.running = self.returned = False
        self.caller = None  # the task in which it runs, if it is wrapped
        self.keeps_order = True  # not if it has a choice of keys
        self.script = [self._attempt(rng) for _ in range(3)]

    @staticmethod
    def _attempt(rng):
        return (
            rng.choice([None, None, 0, 0, 0.25, 0.5, 1, 1, 3]),
            rng.choice(["return"] * 12 + ["fail"] * 4 + ["overload", "cancel", "nest", "scribble"]),
            rng.choice(["obey"] * 4 + ["tidy", "swallow", "linger", "raise"]),
        )

    def submitted(self):
        self.serial = self.witness.serial()
        return self.key


async def perform(task):
    task.witness.enter(task)
    try:
        await _follow(task, task.attempts - 1)
        task.returned = True
        return task
    finally:
        task.witness.leave(task)


async def produce(task, items):
    """A generator that takes a step of the task's script before each item."""
    task.witness.enter(task)
    try:
        for index, item in enumerate(items):
            await _follow(task, task.attempts - 1 + index)
            yield item
    finally:
        task.witness.leave(task)


async def _follow(task, step):
    witness = task.witness
    duration, ending, manner = task.script[step % len(task.script)]
    if step >= 100:
        ending = "return"  # a breaker with `give_up=None` waits for as long as an outage lasts
    try:
        if duration is not None:
            await asyncio.sleep(duration)
        if ending == "nest":
            await witness.nest(task)
    except asyncio.CancelledError:
        await _react(task, manner)
    if ending == "fail":
        raise Flaky
    if ending == "overload":
        witness.held_until[task.key] = max(witness.held_until[task.key], now() + 1.5)
        raise Overloaded(1.5)
    if ending == "cancel":
        raise asyncio.CancelledError
    if ending == "scribble":
        scribble.set(task)


async def perform_with_ctx(task, ctx):
    task.witness.require(ctx.attempt == task.attempts + 1, "ctx.attempt is wrong")
    return await perform(task)


async def perform_on_any_key(task, ctx):
    task.key, task.keeps_order = ctx.key, False
    return await perform(task)


async def _react(task, manner):
    witness, interrupted = task.witness, now()
    try:
        await asyncio.sleep({"tidy": 0.5, "linger": 2.5}.get(manner, 0))
    except asyncio.CancelledError:
        is_owed_grace = task.caller not in witness.cancelled_callers  # only the pool owes any
        is_early = is_owed_grace and now() < round(interrupted + GRACE, 9)
        witness.require(not is_early, "clean-up was interrupted within its grace")
    if manner == "raise":
        raise Flaky
    if manner in ("obey", "tidy"):
        raise asyncio.CancelledError


EXPECTED = (
    BreakerOpenError,
    Flaky,
    Overloaded,
    PoolCancelledError,
    PoolDeadlockError,
    PoolFullError,
    PoolTimeoutError,
)


class Witness:
    def __init__(self, concurrency, per_key):
        self.concurrency = Setting(concurrency)
        self.per_key = Setting(per_key)
        self.unpaused = Setting(True)
        self.unpaused_keys = defaultdict(lambda: Setting(True))
        self.rate = self.key_rate = None
        self.serial = itertools.count().__next__
        self.running = Counter()
        self.started = defaultdict(list)  # tasks, by key
        self.starts = defaultdict(list)  # by key; under None, of all tasks
        self.cancelled_callers = set()
        self.held_until = defaultdict(float)
        self.broken = []
        self.nest = self.note_breakers = None

    def require(self, condition, promise):
        # Raised inside a task, it would pass for that task's failure.
        if not condition:
            self.broken.append(f"{promise} at {now()}")

    def enter(self, task):
        key, require = task.key, self.require
        require(not task.running, "an attempt overlapped its own retry")
        require(self.unpaused.loosest, "a task started during a pause")
        require(self.running.total() < self.concurrency.loosest, "too many tasks ran")
        require(submitter.get() == task.origin, "a task saw another submitter's variables")
        require(scribble.get() is None, "a task saw what another had set")
        self._count_start(None, self.rate)
        if key is not None:
            require(self.unpaused_keys[key].loosest, "a task started while its key was paused")
            require(self.running[key] < self.per_key.loosest, "too many tasks of a key ran")
            self._count_start(key, self.key_rate)
            later = [it for it in self.started[key] if task.keeps_order and it.serial > task.serial]
            if task.keeps_order and not task.attempts:
                is_in_order = all(self._start_together(task, it) for it in later)
                require(is_in_order, "tasks of a key started out of order")
                task.started_at = now()
                self.started[key].append(task)
            elif self.per_key.greatest == 1:
                require(not later, "a task overtook a retry of its key")
        self.note_breakers()  # one may open and close between two checks
        task.attempts += 1
        task.running, task.returned = True, False
        self.running[key] += 1

    def _start_together(self, task, other):
        """Slots come in order, but a wrapped call goes on only when its caller's task is run."""
        may_overlap = self.per_key.greatest > 1
        return may_overlap and other.started_at == now() and (task.caller or other.caller)

    def _count_start(self, key, rate):
        starts = self.starts[key]
        starts.append(now())
        if rate is not None and len(starts) > rate.limit:
            span = now() - starts[-1 - rate.limit]
            self.require(span >= rate.per - 1e-6, "a rate's window overflowed")

    def leave(self, task):
        task.running = False
        self.running[task.key] -= 1

    def is_open(self, key):
        """Whether no pause, rate or hold can be keeping the key, or for None the pool, waiting."""
        rate, starts = (self.rate if key is None else self.key_rate), self.starts[key]
        rested = rate is None or not starts or starts[-1] + 2 * rate.per < now()
        return rested and self.unpaused_keys[key].value and self.held_until[key] < now()

    def settle(self):
        for setting in (
            self.concurrency,
            self.per_key,
            self.unpaused,
            *self.unpaused_keys.values(),
        ):
            setting.settle()
