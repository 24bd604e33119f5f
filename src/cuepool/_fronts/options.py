"""Every keyword option of a pool and of its calls: declared once, and checked here.

The async and the blocking front both take them as `**options`. So a new option needs a line in one
of these classes, a check in the function below it, and a description in the docstring of `Pool` or
of the call. `signatures` shows the declarations to `help()`.
"""

from __future__ import annotations

import os
from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from math import inf
from types import EllipsisType
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    Protocol,
    TypeAlias,
    TypedDict,
    TypeVar,
    TypeVarTuple,
)

from .._driver.driver import DEFAULT_GRACE, Driver
from .._feed.rules import Recipe
from .._jobs.job import NO_OPTIONS, JobOptions, Runner, Terms
from .._values import checks
from .._values.any_of import AnyOf
from .._values.callables import asks_for, function_of, require_call, task_function
from .._values.checks import Cost, Duration, TaskKey
from .._values.context import MapTaskContext, TaskContext
from .._values.overload import DEFAULT_MAX_HOLD, Overloaded
from .._values.retry import Retry, check_retry
from .._values.signal import AbortSignal

if TYPE_CHECKING:
    from .._journal.journal import Journal
    from .._shared.option import Shared
    from .._values.batch import Batch
    from .._values.breaker import Breaker
    from .._values.fair import Fair
    from .._values.hooks import Hooks
    from .._values.rate import Adaptive, KeyRates, Rates

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)
Args = TypeVarTuple("Args")
Given: TypeAlias = Mapping[str, Any]

# Any other option defaults to `...` if its type allows that, and otherwise to None.
DEFAULTS: Given = {
    "per_key_concurrency": 1,
    "grace": DEFAULT_GRACE,
    "max_hold": DEFAULT_MAX_HOLD,
    "fair": False,
    "priority": 0,
    "progress": False,
    "ordered": True,
}


class _DaskClient(Protocol):
    def get_executor(self) -> Any: ...


ExecutorOption: TypeAlias = Literal["thread", "process"] | Executor | _DaskClient | None
"""What `executor=` takes: where a pool's functions run. The pool still does the scheduling.

**The loop** (`None`). Cancelling a coroutine ends its wait, and leaves what it waited for running.
So a subprocess lives on after a timeout unless a `finally` kills it, and the thread behind
`asyncio.to_thread` can overlap the retry. To prevent that, make the `to_thread` a task, await it
under `asyncio.shield`, and `await asyncio.wait([task])` in a `finally`.

**Threads** (`"thread"`). An `async def` stays on the loop, while other executors give it a new loop
in the worker. A function sees its submitter's context variables. A call cannot be stopped, but it
can poll `ctx.signal`, and keeps its slot and key until it returns. With no retry left, its timeout
is reported on time. Otherwise the retry follows when it returns, and the pool waits for that as
long as the remaining attempts and their delays could have taken, plus `grace`. The same holds on
Dask and your own executor, where a call that still waits is withdrawn if possible. `sys.exit` in
any worker fails only its own task, with `PoolError`.

**Processes** (`"process"`). A timeout or a cancel kills the worker with its children. Workers are
new interpreters that do not import your script, and each call gets the program's current folder,
environment and `sys.path`. There is at most one for each core, which respects CPU affinity,
container quotas and `LOKY_MAX_CPU_COUNT`. They divide the cores among their BLAS and OpenMP
threads, unless you set `OMP_NUM_THREADS` or a library's own variable. On POSIX a worker has its own
session, so it gets no Ctrl-C and cannot prompt on `/dev/tty`. Workers end with the program, and on
POSIX so does what their tasks started. After `kill -9`, only a child with its own session lives on,
and outside Linux a worker whose call holds the GIL.

**Dask** (a `Client`). The cluster needs no cuepool, since a scheduler plugin hands its source to
the workers. Futures in a call's arguments or function arrive as their values, and equal calls run
separately. Dask reruns the calls of a lost worker, so a function may run twice within one attempt.

**Your own `Executor`.** Keep the pool's concurrency near its number of workers. Calls in its queue
already have their slots, so `pause` and priorities no longer apply to them. After a slow spell they
can start together, though never more than a rate allows in its window. An overload holds them back
only on threads, and only with `overload=`.

**In another process**, the function, its arguments, its result and `ctx` travel by cloudpickle. If
one cannot be pickled, or a worker dies, only that task fails, with `PoolError`. `set_cost` and
changes to a record's fields take effect when the call is back. An error keeps its type, message,
causes and attributes, and its last cause holds the remote traceback. An attribute that cannot be
pickled is left behind, or within a tuple or a list becomes its `repr`. urllib's `HTTPError` brings
its body if that is at most 1 MiB and arrives within a second.

**A worker loads a function once**, and keeps what calls change in its closure and globals. A
collection or a stream captures its function once, and `add` and `run` each time. A worker loads it
anew if it has changed, or carries another list or object than before. Beyond those of open
collections and streams, a worker keeps 32 functions, and 3 versions of each. Outside a `with`
block, a collection or a stream, an idle thread ends after 2 seconds, and a process after about 5.

**Timeouts, rates and `on_start` count from a call's real start.** If the pool has any of them, a
call reports its start: from a `ProcessPoolExecutor` or loky by a UDP datagram on 127.0.0.1, and
from Dask by an event on the topic `cuepool-<client id>`. On any other executor that pickles, a call
counts as started once it is pickled.

**After a fork**, the child's pool is empty and works. Tasks, streams and workers stay the parent's,
and a blocking pool's handles, iterators and unfinished wrapped calls raise `PoolCancelledError` in
the child. An executor or a Dask client does not survive a fork.
"""
RetryOption: TypeAlias = Retry | int | None
"""What `retry=` takes: a `Retry`, a number of further attempts, or `None` for one attempt."""
Items: TypeAlias = Iterable[T] | AsyncIterable[T]
"""The input of a collection or a stream: an iterable or an async iterable."""


class TaskFunction(Protocol[*Args, R_co]):
    """The type of a function for `add` or `run` that has a keyword-only `ctx`."""

    def __call__(self, *args: *Args, ctx: TaskContext) -> R_co: ...


class UnaryTaskFunction(Protocol[T_contra, R_co]):
    """`TaskFunction` with one argument, for mypy, which infers no result through `*Args`."""

    def __call__(self, arg: T_contra, /, *, ctx: TaskContext) -> R_co: ...


class ItemFunction(Protocol[T_contra, R_co]):
    """The type of a function for `map`, `map_settled` or `each` that declares `ctx`."""

    def __call__(self, item: T_contra, /, *, ctx: MapTaskContext[T_contra]) -> R_co: ...


def refuse_unknown(function: str, options: Given, declared: Any, *others: str) -> None:
    """Raise what Python would for a keyword that is not in the class `declared`, or in `others`."""
    if not options.keys() <= declared.__optional_keys__:
        for name in options:
            if name not in declared.__optional_keys__ and name not in others:
                raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")


# The pool


class ResizeOptions(TypedDict, total=False):
    """The keyword options of `resize`."""

    concurrency: int | Adaptive | None
    per_key_concurrency: int | Callable[[Any], int] | Adaptive | None
    rate: Rates | EllipsisType
    per_key_rate: KeyRates | EllipsisType


class PoolOptions(TypedDict, total=False):
    """The keyword options of `Pool`, for annotating a dict or `**options` that you pass on."""

    name: str | None
    per_key_concurrency: int | Callable[[Any], int] | Adaptive
    timeout: Duration | None
    retry: RetryOption
    hooks: Hooks | Sequence[Hooks] | None
    grace: Duration
    rate: Rates
    per_key_rate: KeyRates
    overload: Callable[[Exception], Overloaded | None] | None
    max_hold: Duration
    breaker: Breaker | None
    deadline: Duration | None
    max_queued: int | None
    max_queued_per_key: int | None
    fair: Fair | bool
    shared: Shared | str | None
    executor: ExecutorOption


class HttpOptions(PoolOptions, total=False):
    """The keyword options of `Pool.for_http`: `PoolOptions` and `idempotent`."""

    idempotent: bool | None


def make_driver(concurrency: object, options: Given) -> Driver:
    options = {**DEFAULTS, **options}
    name = options.get("name")
    if not isinstance(name, str | None):
        raise checks.invalid("name", "a str", name)
    driver = Driver(grace=checks.duration("grace", options["grace"]), name=name)
    limits = driver.limits
    limits.max_hold = checks.duration("max_hold", options["max_hold"])
    if (overload := options.get("overload")) is not None:
        limits.overload = function_of("overload", overload, "error")
    rates = {name: it for name in ("rate", "per_key_rate") if (it := options.get(name)) is not None}
    per_key = options["per_key_concurrency"]
    set_limits(driver, {"concurrency": concurrency, "per_key_concurrency": per_key, **rates})
    limits.set_queue(
        _check_fair(options["fair"]),
        _check_bound("max_queued", options),
        _check_bound("max_queued_per_key", options),
    )
    if options.get("shared") is not None:
        from .._shared.gate import SharedGate
        from .._shared.option import check_shared
        from .._shared.stuck_slots import StuckSlots

        shared = check_shared(options["shared"])
        limits.set_shared(SharedGate(shared, limits.host, limits))
        if shared.concurrency:
            driver.shared_slots = StuckSlots(shared, driver)
    if options.get("breaker") is not None:
        limits.set_breaker(_check_breaker(options["breaker"]))
    if options.get("hooks") is not None and (hooks := _check_hooks(options["hooks"])):
        from .._driver.hooks import connect_hooks

        connect_hooks(driver, hooks)
    return driver


def set_limits(driver: Driver, given: Given) -> None:
    """Set the limits that are given. If one is wrong, none is set."""
    limits = driver.limits
    checked = {name: _LIMIT_CHECKS[name](value) for name, value in given.items()}
    if "per_key_concurrency" in checked:
        limits.set_per_key(checked["per_key_concurrency"])  # first, as the function may raise
    if "concurrency" in checked:
        limits.set_concurrency(checked["concurrency"])
    if "rate" in checked:
        limits.set_rates(checked["rate"])
    if "per_key_rate" in checked:
        limits.set_key_rates(checked["per_key_rate"])


def _check_concurrency(value: object, option: str = "concurrency") -> int | Adaptive:
    if type(value) is not int:
        from .._values.rate import Adaptive

        if isinstance(value, Adaptive):
            return value
    return checks.count(option, value)


def _check_per_key(value: object) -> int | Callable[[Any], int] | Adaptive:
    if callable(value):
        return function_of("per_key_concurrency", value, "key")
    return _check_concurrency(value, "per_key_concurrency")


def _check_rates(value: object, option: str = "rate") -> object:
    from .._values.rate import check_rates

    return check_rates(option, value)


def _check_key_rates(value: object) -> object:
    if callable(value):
        return function_of("per_key_rate", value, "key")
    return _check_rates(value, "per_key_rate")


_LIMIT_CHECKS: dict[str, Callable[[object], Any]] = {
    "concurrency": _check_concurrency,
    "per_key_concurrency": _check_per_key,
    "rate": _check_rates,
    "per_key_rate": _check_key_rates,
}


def _check_fair(value: object) -> Fair | None:
    if value is False:
        return None
    from .._values.fair import Fair

    if value is not True and not isinstance(value, Fair):
        raise checks.invalid("fair", "True, False or a Fair(by=..., weight=...)", value)
    return Fair() if value is True else value


def _check_breaker(value: object) -> Breaker:
    from .._values.breaker import Breaker

    if not isinstance(value, Breaker):
        raise checks.invalid("breaker", "a Breaker()", value)
    return value


def _check_bound(option: str, options: Given) -> float:
    value = options.get(option)
    return inf if value is None else checks.count(option, value, least=0)


def _check_hooks(hooks: object) -> list[Hooks]:
    from .._values.hooks import Hooks

    listed: list[Any] = list(hooks) if isinstance(hooks, list | tuple) else [hooks]
    for each in listed:
        if not isinstance(each, Hooks):
            raise checks.invalid("hooks", "a Hooks(on_start=...) or a list of them", each)
    return listed


# Every call


class CallOptions(TypedDict, total=False):
    """What any call may set for itself. `...` inherits the pool's."""

    signal: AbortSignal | None
    timeout: Duration | EllipsisType | None
    retry: RetryOption | EllipsisType
    executor: ExecutorOption | EllipsisType
    deadline: Duration | EllipsisType | None


def check_terms(driver: Driver, inherited: Terms, options: Given) -> Terms:
    if CallOptions.__optional_keys__.isdisjoint(options):
        return inherited
    timeout, retry = options.get("timeout", ...), options.get("retry", ...)
    executor, deadline = options.get("executor", ...), options.get("deadline", ...)
    if (
        deadline is not ...
        and (deadline := checks.optional_duration("deadline", deadline)) is not None
    ):
        driver.need_deadlines()
    return Terms(
        inherited.timeout if timeout is ... else checks.optional_duration("timeout", timeout),
        inherited.retry if retry is ... else check_retry(retry),
        inherited.runner if executor is ... else _runner_of(driver, executor),
        checks.signal(options.get("signal")),
        inherited.deadline if deadline is ... else deadline,
    )


def _runner_of(driver: Driver, executor: object) -> Runner | None:
    if executor is None:
        return None
    from .._executors import runner_for

    return runner_for(driver.runners, executor)


# Single tasks


class TaskOptions(CallOptions, total=False):
    """The keyword options of `Pool.add` and `Pool.run`."""

    key: TaskKey
    id: str | None
    cost: Cost | None
    priority: int


class WrapOptions(CallOptions, total=False):
    """The keyword options of `Pool.wrap`. Its functions get the arguments of each call."""

    key: Callable[..., TaskKey] | AnyOf | None
    id: str | None
    cost: Callable[..., Cost] | None
    priority: Callable[..., int] | None


class SlotOptions(TypedDict, total=False):
    """The keyword options of `Pool.slot`."""

    key: TaskKey
    cost: Cost | None
    priority: int
    deadline: Duration | EllipsisType | None
    signal: AbortSignal | None


NO_KEY_OR_OPTIONS: tuple[TaskKey, JobOptions] = (None, NO_OPTIONS)


def check_key_and_options(options: Given) -> tuple[TaskKey, JobOptions]:
    key, id, cost = checks.task_key(options.get("key")), options.get("id"), options.get("cost")
    if id is None and cost is None and "priority" not in options:
        return key, NO_OPTIONS
    if id is not None and not isinstance(id, str):
        raise checks.invalid("id", "a str", id)
    priority = checks.integer("priority", options.get("priority", 0))
    return key, JobOptions(priority, None if cost is None else checks.cost(cost), id)


# Collections and streams


class ItemOptions(CallOptions, Generic[T], total=False):
    """What collections share with `map_async`, but for `batch`, which changes the type of `fn`."""

    key: Callable[[T], TaskKey] | Callable[[T, int], TaskKey] | AnyOf | None
    buffer: int | None
    cost: Callable[[T], Cost] | None
    priority: Callable[[T], int] | None
    journal: Journal | str | os.PathLike[str] | None


class MapOptions(ItemOptions[T], total=False):
    """The keyword options of `Pool.map`, `Pool.map_settled` and `Pool.each`, but for `batch`."""

    progress: bool | str
    total: int | None


def check_recipe(fn: object, options: Given) -> Recipe:
    key, buffer = options.get("key"), options.get("buffer")
    wants_index = key is not None and asks_for(key, "index", 1, required=False)
    keywords = ["index"] if wants_index else []
    return Recipe(
        task_function(fn),
        asks_for(fn, "ctx", 1),
        _item_function("key", key, "key(item) or key(item, index)", *keywords),
        wants_index,
        _item_function("cost", options.get("cost"), "cost(item)"),
        _item_function("priority", options.get("priority"), "priority(item)"),
        None if buffer is None else checks.count("buffer", buffer),
        _check_journal(options.get("journal")),
        _check_batch(options.get("batch")),
    )


def _check_batch(batch: object) -> Batch | None:
    if batch is None:
        return None
    from .._values.batch import check_batch

    return check_batch(batch)


def _check_journal(journal: Any) -> Journal | None:
    if journal is None:
        return None
    from .._journal.journal import Journal

    return journal if isinstance(journal, Journal) else Journal(journal)


def _item_function(option: str, fn: Any, usage: str, *keywords: str) -> Any:
    if fn is None:
        return None
    if option == "key" and type(fn) is AnyOf:
        return lambda item: fn
    if not callable(fn):
        fix = f": {option}=lambda item: ..."
        raise checks.wrong_type(option, "a function of the item", fn, fix)
    require_call(option, checks.plain_function(option, fn), usage, *keywords)
    return fn


Progress: TypeAlias = tuple[bool | str, int | None]  # a bar's label, and the total if it is given


def check_progress(progress: object, total: object) -> Progress | None:
    size = None if total is None else checks.count("total", total, least=0)
    if not (label := checks.progress(progress)):
        return None
    from .._values.extras import require

    require("tqdm", extra="progress", feature="progress=")
    return label, size
