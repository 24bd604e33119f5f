"""Decides whether a journal's results are this job's, and gives the headers that record that."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from .._values.errors import PoolError, PoolValidationError
from .._values.hashing import stable_hash
from . import lines
from .contents import Contents
from .fingerprint.taking import Fingerprint, is_same
from .fingerprint.walk import Part
from .journal import Journal
from .lines import Header
from .naming import default_name

logger = logging.getLogger("cuepool")

_PYTHON = f"{sys.implementation.name}-{sys.version_info.major}.{sys.version_info.minor}"
_MOST_NAMED = 6


class _Stored(NamedTuple):
    """A fingerprint as a header has it: digests by key, and those of code for each Python."""

    values: dict[str, str]
    code: dict[str, dict[str, str]]
    volatile: list[str]


class _Difference(NamedTuple):
    summary: str
    hint: str = ""  # a way on besides accepting and restarting


class JobIdentity:
    """Each method returns a header to append to the file, or None."""

    def __init__(self, journal: Journal, fn: Callable[..., Any]) -> None:
        self._journal = journal
        self._fn = fn
        self._fingerprint: Fingerprint | None = None  # unless the job has a name
        self._stored = _Stored({}, {}, [])  # what the next header adds to
        self._must_upgrade = False

    def open(self, contents: Contents) -> Header | None:
        """Raises if the results are another job's."""
        earlier = [it for it in map(_stored_in, contents.jobs) if it is not None]
        for it in earlier:
            self._stored = _Stored(
                self._stored.values | it.values,
                self._stored.code | it.code,
                sorted({*self._stored.volatile, *it.volatile}),
            )
        self._take()
        if not contents.jobs:
            return self._header()
        difference = next(filter(None, map(self._difference, contents.jobs)), None)
        if difference is None:
            return self._resume(contents)
        if not contents.index.fulfilled:
            return self._start_again()
        token = self._token(contents.used_tokens)
        if token == self._journal.restart:
            return self._start_again(token=token)
        if token != self._journal.accept:
            raise self._refusal(difference, token, contents.index.fulfilled)
        self._stored = _Stored({}, {}, self._stored.volatile)
        return self._header(change="accept", token=token)

    def call_ended(self, *, is_abandoned: bool) -> Header | None:
        """Call it before the outcome is stored, so that no kill leaves a counter unknown.

        A caller who has left may already be setting up the next job, which is no counter.
        """
        if self._must_upgrade:
            self._must_upgrade = False
            return self._header(change="update")
        try:
            if self._fingerprint and self._fingerprint.call_ended(only_own=is_abandoned):
                return self._header(change="update")
        except Exception:  # another thread is changing a value, which the next look will see
            logger.debug("journal %s: the fingerprint could not be taken", self._journal.path)
        return None

    def run_ended(self, *, is_abandoned: bool) -> Header | None:
        with suppress(Exception):  # as above, and the results are worth more than the check
            it = self._fingerprint
            if it and it.look_for_changes(rehash_large=True, only_own=is_abandoned):
                return self._header(change="update")
        return None

    def _take(self) -> None:
        journal, stored = self._journal, self._stored
        if journal.name is not None:
            return
        try:
            fingerprint = Fingerprint(self._fn, journal.ignore, stored.volatile, stored.values)
        except Exception as error:
            raise PoolError(
                f"journal {journal.path} cannot take the job's fingerprint, since reading what the "
                f"function uses raised {type(error).__name__}. Name the job instead, as in "
                'Journal(path, name="summaries-1"), and change the name when the job changes'
            ) from error
        if fingerprint.too_large and self._fingerprint is None:
            logger.warning(
                "journal %s: %s is too large to hash, so only a change of its length is seen",
                journal.path,
                _listed([f"`{label}`" for label in fingerprint.too_large]),
            )
        self._fingerprint = fingerprint

    def _resume(self, contents: Contents) -> Header | None:
        if self._fingerprint is None:
            # Until it gets a new line, the release that wrote a journal can still read it.
            self._must_upgrade = contents.version < lines.VERSION
            return None
        if contents.index.fulfilled and self._stored.code and _PYTHON not in self._stored.code:
            logger.warning(
                "journal %s was written under another version of Python, so this once only the "
                "values that the function uses were compared, and not its code",
                self._journal.path,
            )
        header = self._header(change="update")
        return None if _stored_in(header) == _stored_in(contents.jobs[-1]) else header

    def _start_again(self, **fields: str) -> Header:
        stored, self._stored = self._stored, _Stored({}, {}, [])
        if stored.volatile:  # the new job may use as a setting what the old one changed
            self._take()
        return self._header(change="restart", **fields)

    def _header(self, **fields: str) -> Header:
        it, stored = self._fingerprint, self._stored
        if it is None:
            return lines.header(name=self._journal.name, **fields)
        values = _digests(it.values) | stored.values
        code = _digests(it.code) | stored.code.get(_PYTHON, {})
        fingerprint = _Stored(
            {key: digest for key, digest in values.items() if key not in it.volatile},
            stored.code | {_PYTHON: code},
            sorted(it.volatile),
        )
        return lines.header(**fields, fingerprint=fingerprint._asdict())

    def _difference(self, job: Header) -> _Difference | None:
        name, old_name = self._journal.name, job.get("name")
        if type(old_name) is str:
            if name is None and job["version"] == 1:
                name = default_name(self._fn)
            if name == old_name:
                return None
            this = "has no name" if name is None else f"is {name!r}"
            return _Difference(
                f"it was written by the job {old_name!r}, and this one {this}",
                f"to go on as that job: Journal(path, name={old_name!r})",
            )
        stored, it = _stored_in(job), self._fingerprint
        if stored is None:
            return _Difference("the line that says which job wrote it is damaged")
        if it is None:
            return _Difference(f"it was written by a job with no name, and this one is {name!r}")
        code = _changed(it.code, stored.code.get(_PYTHON, {}))
        values = _changed(it.values, stored.values)
        if not code and not values:
            return None
        labels = [f"`{label}`" for label in values if label not in code]
        ignorable = [label for label in values if label not in code and label != it.label]
        hint = f"if a value differs on every run: Journal(path, ignore={ignorable[:_MOST_NAMED]!r})"
        return _Difference(
            f"{_listed(labels + [f'the code of `{label}`' for label in code])} changed",
            hint if ignorable else "",
        )

    def _token(self, used: set[str]) -> str:
        """It stands for this version of the job. One that has acted is never good again."""
        it = self._fingerprint
        token = stable_hash(
            self._journal.name if it is None else [_digests(it.values), _digests(it.code)]
        )
        while token[:6] in used:
            token = stable_hash(token)
        return token[:6]

    def _refusal(self, difference: _Difference, token: str, count: int) -> PoolValidationError:
        journal = self._journal
        ways = [
            f'to run every item again: Journal(path, restart="{token}")',
            f'to keep the results, and run only the rest: Journal(path, accept="{token}")',
            *filter(None, [difference.hint]),
            "to keep both jobs: use another path",
        ]
        note = ""
        if journal.accept or journal.restart:
            note = " The token that was given is for another version of the job."
        return PoolValidationError(
            f"journal {journal.path} holds {count:,} result{'s' * (count != 1)} of another job: "
            f"{difference.summary}. Nothing has run.{note}" + "".join(f"\n- {it}" for it in ways)
        )


def _stored_in(header: Header) -> _Stored | None:
    match header.get("fingerprint"):
        case {"values": dict(values), "code": dict(code), "volatile": list(volatile)}:
            tables = [values, *code.values()]
            is_whole = all(type(it) is dict and _are_text(it.values()) for it in tables)
            return _Stored(values, code, volatile) if is_whole and _are_text(volatile) else None
    return None


def _are_text(values: Iterable[object]) -> bool:
    return all(type(value) is str for value in values)


def _digests(parts: dict[str, Part]) -> dict[str, str]:
    return {key: part.digest for key, part in parts.items()}


def _changed(parts: dict[str, Part], stored: dict[str, str]) -> list[str]:
    labels = [
        it.label for key, it in parts.items() if not is_same(it.digest, stored.get(key, it.digest))
    ]
    # Of several ways to one value, the plainest comes first.
    return sorted(dict.fromkeys(labels), key=len)


def _listed(names: list[str]) -> str:
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
