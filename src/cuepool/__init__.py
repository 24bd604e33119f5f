"""Run many jobs against something that cannot take them all at once.

Start with `Pool`, or with `stream` for a chain of stages. `cuepool.blocking` has both for code
without `async`. These rules hold for every call:

- A duration is seconds or a `timedelta`, and a count is an integer. A bad option raises
  `PoolValidationError` at the call, before any input is read. A default of `...` inherits the
  pool's setting.
- A task is any callable but a generator function. If a task, `retry_if` or `backoff` returns an
  awaitable, that is awaited. `key`, `cost`, `priority` and hooks must be plain functions.
- A required parameter named `ctx`, which the call does not fill, gets a `TaskContext`, or in a
  stream a `RecordContext`.
- A task's exception gets a note with its id or index, and the attempt. `StopIteration` and
  `StopAsyncIteration` become a chained `RuntimeError`. Notes and messages hold no arguments, items
  or results.
"""

from importlib import import_module as _import_module

from ._fronts.pool import Pool as Pool

# Where each public name lives. It is loaded on first use, so that a program pays only for the
# parts that it needs. `make stubs` writes `__init__.pyi` from this table.
_HOMES = {
    "._executors.per_worker": "per_worker",
    "._feed.consuming": "Results",
    "._fronts.collections": "Each",
    "._fronts.options": (
        "ExecutorOption HttpOptions ItemFunction Items MapOptions PoolOptions RetryOption "
        "TaskFunction SlotOptions TaskOptions UnaryTaskFunction WrapOptions"
    ),
    "._fronts.pool": "Pool",
    "._fronts.tasks": "TaskHandle",
    "._journal.journal": "Journal",
    "._shared.option": "Shared",
    "._streams.failure": "Failure FailureHandler RecordFunction",
    "._streams.map_async": "MapAsyncOptions",
    "._streams.operators": "Pipeline pipeline",
    "._streams.stream": "Stream merge stream",
    "._values.batch": "Batch",
    "._values.any_of": "AnyOf",
    "._values.breaker": "Breaker",
    "._values.checks": "Cost Duration TaskKey",
    "._values.context": "MapTaskContext RecordContext TaskContext",
    "._values.errors": (
        "BreakerOpenError FatalError MapAsyncTimeoutError PoolCancelledError PoolDeadlockError "
        "PoolClosedError PoolDeadlineError PoolError PoolFullError PoolTimeoutError "
        "PoolValidationError SharedStoreError"
    ),
    "._values.fair": "Fair",
    "._values.hooks": (
        "BreakerEvent Hooks TaskCancelEvent TaskErrorEvent TaskRetryEvent TaskStartEvent "
        "TaskSuccessEvent"
    ),
    "._values.http": "http_denied http_overload http_transient",
    "._values.outcomes": "Cancelled Fulfilled Rejected Settled",
    "._values.overload": "Overloaded",
    "._values.rate": "Adaptive KeyRates Rate Rates",
    "._values.retry": "Retry RetryBackoff RetryContext RetryPredicate",
    "._values.signal": "AbortSignal",
    "._values.stats": "KeyStats PoolStats",
    "._values.status": "TaskStatus",
    "._watching.timeline": "Timeline",
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names.split()}

__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> object:
    if name in ("blocking", "otel", "testing"):
        return _import_module(f".{name}", __name__)
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(_import_module(_HOME_OF[name], __name__), name)
    return value


def __dir__() -> list[str]:
    return __all__
