"""The gate that keeps paused keys from starting."""

from __future__ import annotations

from collections.abc import Hashable

from .._jobs.job import Job
from .gate import NO_STATUS, Gate, Status, Wait


class PauseGate(Gate):
    def __init__(self) -> None:
        self.keys: set[Hashable] = set()

    def ask(self, job: Job, now: float) -> Wait | None:
        return Wait("pause", "key") if job.key in self.keys and not job.group.is_nested else None

    def status(self, key: Hashable, now: float) -> Status:
        return Status("pause") if key in self.keys else NO_STATUS
