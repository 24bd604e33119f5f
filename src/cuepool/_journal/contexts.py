"""The fields of a stream's record: those that its function was given, and what it did to them."""

from __future__ import annotations

from functools import partial
from typing import Any

from .._values.context import RecordContext
from .._values.hashing import Hash, NoStableHash


class Fields:
    """Those of a record's context and, for a batch, of its members.

    A value with no stable hash raises `NoStableHash`, or unless `strict` counts as any other.
    """

    def __init__(self, context: RecordContext, hash: Hash, *, strict: bool) -> None:
        self._contexts = _with_members(context)
        self._hash, self._loose_hash = hash, partial(hash, substitute=lambda unknown: None)
        hash = hash if strict else self._loose_hash
        # Hashes, so that a list that the function appends to is seen to have changed.
        self.given = [{name: hash(ctx[name]) for name in ctx} for ctx in self._contexts]
        self.values = [_as_dict(ctx) for ctx in self._contexts]

    def changes(self) -> list[dict[str, Any]]:
        """What was set and deleted in each context. Other fields may hold secrets."""
        changes = []
        for member, ctx in enumerate(self._contexts):
            now = _as_dict(ctx)
            changed = {k: value for k, value in now.items() if self._is_new(member, k, value)}
            deleted = [name for name in self.given[member] if name not in now]
            if changed or deleted:
                changes.append({"member": member, "set": changed, "deleted": deleted})
        return changes

    def restore(self, changes: Any) -> bool:
        """Make these changes again. False, with nothing changed, if they do not fit."""
        try:
            steps = [
                (self._contexts[it["member"]], dict(it["set"]), set(it["deleted"]))
                for it in changes
            ]
        except (LookupError, TypeError, ValueError):
            return False
        for ctx, changed, deleted in steps:
            for name in deleted.intersection(ctx):
                del ctx[name]
            for name, value in changed.items():
                ctx[name] = value
        return True

    def _is_new(self, member: int, name: str, value: object) -> bool:
        if name not in self.given[member]:
            return True
        # One that was replaced may be an equal copy, which has come back from another process.
        hash = self._loose_hash if value is self.values[member][name] else self._hash
        try:
            return hash(value) != self.given[member][name]
        except NoStableHash:
            return True


def _with_members(context: RecordContext) -> list[RecordContext]:
    return [context, *(inner for member in context.members for inner in _with_members(member))]


def _as_dict(context: RecordContext) -> dict[str, Any]:
    return {name: context[name] for name in context}
