"""Checks the options of a call, and fills in what it inherits from its pool."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._engine.engine import Engine
from .._engine.group import Runner, Terms
from .._values import checks
from .._values.callables import asks_for, require_call
from .._values.errors import PoolValidationError
from .._values.retry import check_retry
from .feed import Recipe

if TYPE_CHECKING:
    from .._values.hooks import Hooks


class Inheriting:
    """What a pool's calls need of it."""

    _engine: Engine
    _terms: Terms

    def _terms_for(self, timeout: Any, retry: Any, executor: Any, signal: Any) -> Terms:
        if timeout is retry is executor is ... and signal is None:
            return self._terms
        return check_terms(self._engine, self._terms, timeout, retry, executor, signal)


def check_terms(
    engine: Engine, inherited: Terms, timeout: Any, retry: Any, executor: Any, signal: Any
) -> Terms:
    return Terms(
        inherited.timeout if timeout is ... else checks.optional_duration("timeout", timeout),
        inherited.retry if retry is ... else check_retry(retry),
        inherited.runner if executor is ... else runner_of(engine, executor),
        checks.signal(signal),
    )


def runner_of(engine: Engine, executor: Any) -> Runner | None:
    if executor is None:
        return None
    from .._executors import runner_for

    return runner_for(engine, executor)


def check_recipe(fn: Any, key: Any, buffer: Any, cost: Any, priority: Any) -> Recipe:
    recipe = Recipe()
    recipe.fn = fn if callable(fn) else checks.function("fn", fn)
    recipe.wants_ctx = asks_for(fn, "ctx", 1)
    recipe.key = recipe.cost = recipe.priority = recipe.buffer = None
    if key is not None:
        recipe.key_wants_index = asks_for(key, "index", 1, required=False)
        keywords = ["index"] if recipe.key_wants_index else []
        recipe.key = _check_item_function("key", key, "key(item) or key(item, index)", *keywords)
    if cost is not None:
        recipe.cost = _check_item_function("cost", cost, "cost(item)")
    if priority is not None:
        recipe.priority = _check_item_function("priority", priority, "priority(item)")
    if buffer is not None:
        recipe.buffer = checks.count("buffer", buffer)
    return recipe


def _check_item_function(option: str, fn: Any, usage: str, *keywords: str) -> Any:
    if not callable(fn):
        raise checks.wrong_type(
            option, "a function of the item", fn, f": {option}=lambda item: ..."
        )
    require_call(option, checks.plain_function(option, fn), usage, *keywords)
    return fn


def refuse_swapped(method: str, fn: Any, items: Any) -> None:
    if callable(items) and checks.is_iterable(fn):
        raise PoolValidationError(
            f"fn and items are swapped: the function comes first, as in pool.{method}(fn, items)"
        )


def check_progress(progress: Any) -> bool | str:
    if checks.progress(progress):
        from .._values.extras import require

        require("tqdm", extra="progress", feature="progress=")
    return progress  # type: ignore[no-any-return]


def check_hooks(hooks: Any) -> list[Hooks]:
    from .._values.hooks import Hooks

    listed = list(hooks) if isinstance(hooks, list | tuple) else [hooks]
    for each in listed:
        if not isinstance(each, Hooks):
            raise checks.invalid("hooks", "a Hooks(on_start=...) or a list of them", each)
    return listed
