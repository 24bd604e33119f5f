"""What a stage knows of the stages after it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from .._fronts.call import Call
from .._fronts.sources import Source


class Scope(NamedTuple):
    """A chain is opened from its end, and each stage passes a scope to the one before it."""

    call: Call
    tracked: bool = False  # a later stage looks at record contexts, so they have to exist
    handled: bool = False  # a later `errors` may deal with a record error
    yields: bool = False  # the next stage, a `map_async` or a merge, yields to the loop itself


Opener: TypeAlias = Callable[[Scope], Source]
Operator: TypeAlias = Callable[[Opener, Scope], Source]
