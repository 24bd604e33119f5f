"""The settings of fair sharing between tenants."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from .callables import function_of


@dataclass(frozen=True, kw_only=True)
class Fair:
    """Shares a pool between tenants, so that a newcomer does not wait for another's backlog.

    Pass it as `Pool(fair=...)`; `fair=True` is short for `Fair()`. Tenants that have work waiting
    share the slots' time by weight, or the rate if that is the bottleneck. A tenant that is alone
    uses the whole pool, and an idle one earns no credit. Tasks with no key are one tenant, `None`.

    Priority comes first, and a key's order holds. A key runs one task at a time unless you raise
    `per_key_concurrency`. A full queue refuses the newest task of the tenant with the most tasks
    waiting. A collection reads ahead to find other tenants, as far as it does for a busy key.

    Args:
        by: A function that gives a key's tenant. By default each key is a tenant.
        weight: A function that gives a tenant's share. By default all weigh the same.

    Raises:
        PoolValidationError: If an argument is not a plain function of one argument.

    Example:
        ```python
        from cuepool import Fair, Pool

        fair = Fair(by=lambda key: key[0], weight=lambda tenant: 3 if tenant == "paying" else 1)
        assert await Pool(20, fair=fair).run(len, "cue", key=("paying", "user-7")) == 3
        ```
    """

    by: Callable[[Any], Hashable] | None = None
    weight: Callable[[Any], float] | None = None

    def __post_init__(self) -> None:
        if self.by is not None:
            function_of("by", self.by, "key")
        if self.weight is not None:
            function_of("weight", self.weight, "tenant")
