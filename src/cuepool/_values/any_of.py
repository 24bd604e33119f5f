"""A choice of keys for one task."""

from __future__ import annotations

from collections.abc import Hashable
from typing import final

from . import checks
from .errors import PoolValidationError


@final
class AnyOf:
    """As a task's key: run each attempt under whichever of these keys may start it.

    Use it to spread a job over API keys, regions, replicas, proxies or GPUs. `ctx.key` says which
    key an attempt got. Everything that is per key applies to each of them: concurrency, rates,
    `Adaptive`, holds, breakers, pauses, stats and `shared=`.

    A retry goes to another key if one may start it. After an overload or a denial, a task that
    has retries moves at once to a key that it has not tried, and that costs it no attempt. It
    never returns to a key that denied it. It fails with `BreakerOpenError` only once all its keys
    have given up.

    Such tasks have no order among themselves, and one in backoff holds no key. While they wait,
    `stats().keys` lists them under the `AnyOf`, which `pause`, `resume`, `cancel`, `clear_queue`
    and `clear_holds` also take as their `key`.

    Args:
        *keys: One or more hashable values. They may be secrets, so `repr` does not show them.
        prefer_first: By default an attempt gets the key with the fewest running tasks. With
            `True` it gets the first key that may start it, for a primary with fallbacks.

    Raises:
        PoolValidationError: There is no key, or one is `None`, unhashable or itself an `AnyOf`.

    Example:
        ```python
        from cuepool import AnyOf, Pool


        async def render(frame, ctx):
            return f"frame {frame} on {ctx.key}"


        print(await Pool(2).map(render, range(4), key=AnyOf("cuda:0", "cuda:1")))
        ```
    """

    __slots__ = ("_hash", "_whole", "keys", "prefer_first")

    def __init__(self, *keys: Hashable, prefer_first: bool = False) -> None:
        if not keys:
            raise PoolValidationError('AnyOf needs at least one key, as in AnyOf("eu", "us")')
        for key in keys:
            if key is None or isinstance(key, AnyOf | list | set):
                rule = "a hashable key other than None or an AnyOf"
                raise checks.wrong_type(
                    "each key of AnyOf", rule, key, ": for a list, AnyOf(*keys)"
                )
            checks.task_key(key)
        self.keys: tuple[Hashable, ...] = tuple(dict.fromkeys(keys))
        self.prefer_first: bool = checks.flag("prefer_first", prefer_first)
        self._hash = hash(self.keys)
        self._whole: AnyOf | None = None  # the user's, if keys have been taken out of that

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if other is self:
            return True  # without a look at each key, for each item
        if not isinstance(other, AnyOf):
            return NotImplemented
        is_alike = self.prefer_first == other.prefer_first and self._whole == other._whole
        return is_alike and self.keys == other.keys

    def __reduce__(self) -> tuple[object, ...]:
        return _rebuild, (self.keys, self.prefer_first)  # hashes differ between processes

    def __repr__(self) -> str:
        return f"<AnyOf {len(self.keys)} keys>"


def _rebuild(keys: tuple[Hashable, ...], prefer_first: bool) -> AnyOf:
    return AnyOf(*keys, prefer_first=prefer_first)


def without(any_of: AnyOf, key: Hashable) -> AnyOf:
    part = _rebuild(tuple(it for it in any_of.keys if it != key), any_of.prefer_first)
    part._whole = any_of._whole or any_of
    return part


def is_part_of(key: Hashable, whole: AnyOf) -> bool:
    """Whether `key` is what denials have left of `whole`."""
    return type(key) is AnyOf and key._whole == whole


def keys_in(key: Hashable) -> tuple[Hashable, ...]:
    """The keys that a task with this key may run under."""
    return key.keys if type(key) is AnyOf else (key,)
