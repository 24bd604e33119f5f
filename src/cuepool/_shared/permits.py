"""The permits that the store has granted and no job has taken yet."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable
from typing import Final, TypeAlias

from .._jobs.job import Job
from .member import Permit

# A permit is for no one job, but for any with this key and cost that takes as many slots of the
# pool, and a slot of its key or none. A tuple, since one is made for each question to the gate.
Kind: TypeAlias = tuple[Hashable, Hashable, int, bool]

NO_COST: Final[dict[str, float]] = {}


def kind_of(job: Job) -> Kind:
    cost = job.options.cost
    return (
        job.key,
        frozenset(cost.items()) if cost else None,
        job.group.slots_per_job,
        job.lane is not None,
    )


class UnusedPermits:
    def __init__(self) -> None:
        self.by_kind: dict[Kind, deque[Permit]] = {}  # earliest first
        self.slots = 0  # of the pool, that they hold
        self.keyed_slots = 0  # those of them that are for a key

    def add(self, kind: Kind, permits: list[Permit]) -> None:
        self.by_kind.setdefault(kind, deque()).extend(permits)
        self._count(kind, len(permits))

    def take(self, kind: Kind) -> Permit:
        permits = self.by_kind[kind]
        if len(permits) == 1:
            del self.by_kind[kind]
        self._count(kind, -1)
        return permits.popleft()

    def take_while(self, is_wanted: Callable[[Kind, Permit], bool]) -> list[Permit]:
        taken = []
        for kind, permits in list(self.by_kind.items()):
            while permits and is_wanted(kind, permits[0]):
                taken.append(self.take(kind))
        return taken

    def _count(self, kind: Kind, change: int) -> None:
        if kind[2]:
            self.slots += change
            self.keyed_slots += 0 if kind[0] is None else change
