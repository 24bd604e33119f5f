"""Takes a job's fingerprint, and finds the values in it that change as the job runs."""

from __future__ import annotations

from collections.abc import Collection

from ..._values.callables import name_of
from .digests import length_of
from .introspection import Ownership
from .walk import Part, Survey, Walk

_MOST_WATCHED = 100
_MOST_FALSE_ALARMS = 8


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
        self._fn, self._label = fn, name_of(fn).rpartition("<locals>.")[2]
        self._survey = survey = Survey(Ownership(fn), ignored, set(volatile), known)
        # Which attributes count depends on the code, and which code counts on the attributes.
        size = -1
        while size < survey.usage.size():
            size = survey.usage.size()
            self._walk = Walk(survey, fn, self._label)
            survey.usage.add(self._walk.usage)
        self.values, self.code = self._walk.values, self._walk.code
        self.too_large = self._walk.too_large
        self.volatile = survey.volatile
        survey.known = {*known, *self.values}
        self._calls = 0
        self._false_alarms = 0

    def call_ended(self, *, only_own: bool) -> bool:
        """Look for changes if it is time to. True if more values are now volatile."""
        self._calls += 1
        if self._calls & (self._calls - 1) == 0:  # after 1, 2, 4, 8... calls
            # Only `x[i] = ...` is likely to edit a large value without changing its length.
            rehash = self._calls == 1 and "[]" in self._survey.usage.assigned
            return self.look_for_changes(rehash_large=rehash, only_own=only_own)
        if self._false_alarms >= _MOST_FALSE_ALARMS or not self._may_have_changed():
            return False
        has_changed = self.look_for_changes(rehash_large=False, only_own=only_own)
        self._false_alarms += not has_changed
        return has_changed

    def look_for_changes(self, *, rehash_large: bool, only_own: bool) -> bool:
        """With `only_own`, a variable that the job's code never assigns to stays as it is."""
        survey, before = self._survey, len(self.volatile)
        if rehash_large:
            survey.large.clear()
        count = -1
        while count < len(self.volatile):
            count = len(self.volatile)
            self._walk = Walk(survey, self._fn, self._label)
            self._mark(self.values, self._walk.values, only_own)
            self._mark(self.code, self._walk.code, True)  # an edit in a notebook is no counter
        return count > before

    def _mark(self, first: dict[str, Part], now: dict[str, Part], only_own: bool) -> None:
        assigned = self._survey.usage.assigned
        for key in first.keys() & now.keys():
            name = first[key].name
            is_own = name in assigned or (name is None and first is self.values)
            if not is_same(first[key].digest, now[key].digest) and (is_own or not only_own):
                self.volatile.add(key)

    def _may_have_changed(self) -> bool:
        walk = self._walk
        for read, value in walk.references[:_MOST_WATCHED]:
            if read() is not value:
                return True
        return any(length_of(it) != length for it, length in walk.lengths[:_MOST_WATCHED])


def is_same(first: str, second: str) -> bool:
    """Compare two digests. That of a path is a pair: absolute, and relative to the script."""
    return first == second or not set(first.split()).isdisjoint(second.split())
