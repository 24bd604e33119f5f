"""The circuits of keys, and what is remembered of keys that have no work. That is bounded."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Final

from .circuit import Circuit

_MOST_IDLE_CIRCUITS: Final = 1024
_MOST_IDLE_ERRORS: Final = 16  # a traceback can keep a whole response alive
_ANSWERED_PER_GENERATION: Final = 4096


class KeyCircuits:
    """A key has a circuit while it has attempts in flight, and after a failure until an answer."""

    def __init__(self, has_work: Callable[[Hashable], bool], remembers_idle: bool) -> None:
        self._most_idle = _MOST_IDLE_CIRCUITS if remembers_idle else 0
        self.forgotten_open = 0  # circuits that were dropped before they had closed
        self.by_key: dict[Hashable, Circuit] = {}
        self._has_work = has_work
        self._most_circuits = _MOST_IDLE_CIRCUITS
        self._with_errors: dict[Circuit, None] = {}
        self._most_errors = 2 * _MOST_IDLE_ERRORS
        # Hashes, so that no key is kept alive.
        self._answered: set[int] = set()
        self._answered_earlier: set[int] = set()

    def add(self, key: Hashable) -> Circuit:
        if len(self.by_key) >= self._most_circuits:
            self.forget_idle()
            self._most_circuits = 2 * max(len(self.by_key), self._most_idle, _MOST_IDLE_ERRORS) + 1
        self.by_key[key] = circuit = Circuit(key)
        return circuit

    def note_error(self, circuit: Circuit) -> None:
        self._with_errors[circuit] = None
        if len(self._with_errors) >= self._most_errors:
            self._drop_idle_errors()

    def note_answer(self, key: Hashable) -> None:
        self._answered.add(hash(key))
        if len(self._answered) >= _ANSWERED_PER_GENERATION:
            self._answered, self._answered_earlier = set(), self._answered

    def has_answered(self, key: Hashable) -> bool:
        return hash(key) in self._answered or hash(key) in self._answered_earlier

    def forget_idle(self) -> None:
        """Keep only the newest of the circuits and errors of keys that have no work."""
        if len(self.by_key) > 2 * self._most_idle:
            idle = [key for key in self.by_key if not self._has_work(key)]
            forgotten = set(idle[: max(len(idle) - self._most_idle, 0)])
            self.forgotten_open += sum(self.by_key[key].state != "closed" for key in forgotten)
            self.by_key = {key: it for key, it in self.by_key.items() if key not in forgotten}
            self._with_errors = {it: None for it in self._with_errors if it.key not in forgotten}
        if len(self._with_errors) > _MOST_IDLE_ERRORS:
            self._drop_idle_errors()

    def _drop_idle_errors(self) -> None:
        keepers = [it for it in self._with_errors if it.last_error is not None]
        idle = [it for it in keepers if not self._has_work(it.key)]
        for circuit in idle[:-_MOST_IDLE_ERRORS]:
            circuit.last_error = None
        self._with_errors = {it: None for it in keepers if it.last_error is not None}
        self._most_errors = 2 * max(len(self._with_errors), _MOST_IDLE_ERRORS)
