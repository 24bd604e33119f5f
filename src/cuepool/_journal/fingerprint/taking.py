"""Takes a job's fingerprint, and finds the values in it that change as the job runs."""

from __future__ import annotations

from collections.abc import Collection

from ..._values.callables import name_of
from .introspection import Ownership
from .walk import Part, Survey, Walk

_MOST_WATCHED = 100
# A variable that gets an equal value in each call would cost a walk for each.
_MOST_ALARMS = 64


class Fingerprint:
    """`values` and `code` are the parts as they were at first, by key.

    `volatile` has the keys of the values to leave out, and `known` those of the stored ones.
    """

    def __init__(
        self,
        fn: object,
        ignored: Collection[str],
        volatile: Collection[str] = (),
        known: Collection[str] = (),
    ) -> None:
        self._fn, self.label = fn, name_of(fn).rpartition("<locals>.")[2]
        self._survey = survey = Survey(Ownership(fn), ignored, set(volatile), known)
        # Which attributes count depends on the code, and which code counts on the attributes.
        size = -1
        while size < survey.usage.size():
            size = survey.usage.size()
            walk = Walk(survey, fn, self.label)
            survey.usage.add(walk.usage)
        self.values, self.code = walk.values, walk.code
        self.too_large = walk.too_large
        self.volatile = survey.volatile
        self.volatile |= walk.unused_counters
        survey.known = {*known, *self.values}
        self._calls = 0
        self._alarms = 0
        self._watch(walk)

    def call_ended(self, *, only_own: bool) -> bool:
        """Look for changes if it is time to. True if more values are now volatile."""
        self._calls += 1
        if self._calls & (self._calls - 1) == 0:  # after 1, 2, 4, 8... calls
            # Only `x[i] = ...` is likely to edit a large value without changing its length.
            rehash = self._calls == 1 and "[]" in self._survey.usage.assigned
            return self.look_for_changes(rehash_large=rehash, only_own=only_own)
        if not (self._is_watching and self._may_have_changed()):
            return False
        self._alarms += 1
        return self.look_for_changes(rehash_large=False, only_own=only_own)

    def look_for_changes(self, *, rehash_large: bool, only_own: bool) -> bool:
        """With `only_own`, a variable that the job's code never assigns to stays as it is."""
        survey, before = self._survey, len(self.volatile)
        if rehash_large:
            survey.large.clear()
        count = -1
        while count < len(self.volatile):
            count = len(self.volatile)
            walk = Walk(survey, self._fn, self.label)
            self._mark(self.values, walk.values, only_own)
            self._mark(self.code, walk.code, True)  # an edit in a notebook is no counter
        self._watch(walk)
        return count > before

    def _mark(self, first: dict[str, Part], now: dict[str, Part], only_own: bool) -> None:
        assigned = self._survey.usage.assigned
        for key in first.keys() & now.keys():
            name = first[key].name
            is_own = name in assigned or (name is None and first is self.values)
            if not is_same(first[key].digest, now[key].digest) and (is_own or not only_own):
                self.volatile.add(key)

    def _watch(self, walk: Walk) -> None:
        """Keep the checks that are cheap enough to make after every call."""
        self._references = walk.references[:_MOST_WATCHED]
        self._lengths = walk.lengths[:_MOST_WATCHED]
        self._is_watching = bool(self._references or self._lengths) and self._alarms < _MOST_ALARMS

    def _may_have_changed(self) -> bool:
        is_rebound = any(read() is not value for read, value in self._references)
        return is_rebound or any(len(it) != length for it, length in self._lengths)


def is_same(first: str, second: str) -> bool:
    """Compare two digests. That of a path is a pair: absolute, and relative to the script."""
    return first == second or not set(first.split()).isdisjoint(second.split())
