"""Chooses how each result is stored, and loads it again or says why it cannot."""

from __future__ import annotations

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from .._values.errors import PoolError, PoolValidationError
from . import codec, lines
from .codec import Form, Unfit, Unlisted
from .lines import Head

if TYPE_CHECKING:
    from .objects import Description, Layout

logger = logging.getLogger("cuepool")

_CLASSES = b',"encoding":"typed","classes":'
_VALUE = b',"value":'
_MOST_CACHED = 1024
_MOST_PICKLED_CLASSES = 16
_MOST_NAMED = 3
_NO_FORMS: tuple[Form, ...] = ()

_decode = json.JSONDecoder().raw_decode


class ResultWriter:
    """Gives the fields of a line for a result: plain JSON, typed JSON, or failing both a pickle."""

    def __init__(self, path: str, trust: bool) -> None:
        self._path = path
        self._trust = trust
        self._pickled: set[str] = set()
        self._layout_of: Callable[[Any], Layout | None] = lru_cache(_MOST_CACHED)(_layout_of)
        self._form_for = lru_cache(_MOST_CACHED)(_form_if_loadable)

    def fields(self, stored: dict[str, Any]) -> dict[str, Any]:
        """`stored` has the `value`, and may have a `context`."""
        if all(map(codec.is_json, stored.values())):
            return stored
        forms: dict[Description, Form] = {}
        form_of = partial(self._form_of, forms)
        try:
            typed = {name: codec.to_typed(part, form_of) for name, part in stored.items()}
        except Unlisted as unlisted:
            name = str(unlisted)
        else:
            if forms:
                return {"encoding": "typed", "classes": list(forms), **typed}
            return {"encoding": "typed", **typed}
        return self._as_pickles(stored, name)

    def _form_of(self, forms: dict[Description, Form], value: Any) -> Form:
        """Adds the value's class to `forms`, which are those of one line."""
        layout = self._layout_of(type(value))
        if layout is None:
            raise Unlisted(value)
        description = layout.describe(value)
        form = forms.get(description) or self._form_for(len(forms), description)
        if form is None:
            raise Unlisted(value)
        forms[description] = form
        return form

    def _as_pickles(self, stored: dict[str, Any], name: str) -> dict[str, Any]:
        try:
            pickles = {field: codec.to_pickle(part) for field, part in stored.items()}
            if name not in self._pickled:
                # Better to learn now than after the whole job that it will not come back.
                for text in pickles.values():
                    codec.from_pickle(text)
        except Exception as error:
            raise PoolError(
                f"journal {self._path} cannot store a result that holds a {name}, since "
                "it does not survive pickling: return plain data, such as a dict of what you need"
            ) from error
        if not self._pickled and not self._trust:
            logger.warning(
                "journal %s: a result holds a %s, so it is stored as a pickle. Loading that can "
                "run code, so to resume you will need Journal(path, trust=True)",
                self._path,
                name,
            )
        self._pickled.add(name)
        return {"encoding": "pickle", "class": name} | pickles


def _layout_of(cls: type) -> Layout | None:
    from .objects import layout_of

    return layout_of(cls)


def _form_if_loadable(number: int, description: Description) -> Form | None:
    from .objects import form_for

    with suppress(Exception):  # a pickle may still do
        return form_for(number, description, trust=False)
    return None


class ClassSamples:
    """Each list of classes in a file, and one line for each pickled class."""

    def __init__(self) -> None:
        self.lists: set[bytes] = set()
        self.pickles: dict[bytes, Head] = {}
        self.is_complete = True  # until there are too many

    def note(self, head: Head) -> None:
        if not self.is_complete:
            return
        if head["pickled"]:
            self.pickles[_pickled_class_in(head)] = head
            self.is_complete = len(self.pickles) < _MOST_PICKLED_CLASSES
        elif (classes := _classes_in(head)) is not None:
            self.lists.add(classes)
            self.is_complete = len(self.lists) < _MOST_CACHED


class ResultLoader:
    """It remembers the classes that it has found, so it serves one call only.

    With `redo_unloadable`, a result whose class is missing or has changed counts as not done.
    """

    def __init__(self, path: str, trust: bool, redo_unloadable: bool = False) -> None:
        self._path = path
        self._trust = trust
        self._redo_unloadable = redo_unloadable
        self._forms_or_problem = lru_cache(_MOST_CACHED)(partial(_forms_or_problem, trust))

    def check(self, samples: ClassSamples, latest_heads: Iterable[Head]) -> Iterator[None]:
        """Raise if an item's latest result needs trust, or a class that is missing or has changed.

        It works in short steps, and reads the lines again only if a sample has such a problem.
        """
        if samples.is_complete and not (
            any(_problem_of(self._forms_in, classes) for classes in samples.lists)
            or any(map(self._problem, samples.pickles.values()))
        ):
            return
        counts: Counter[str] = Counter()
        for head in latest_heads:
            if problem := self._problem(head):
                if head["pickled"] and not (self._trust or self._redo_unloadable):
                    raise self._untrusted(head)
                counts[problem] += 1
            yield
        if counts and not self._redo_unloadable:
            raise self._unloadable(counts)
        if counts:
            logger.warning("journal %s has %s. They run again", self._path, _listed(counts))

    def load(self, head: Head) -> dict[str, Any] | None:
        """The fields after a line's head, with the result as it was. None if it does not load."""
        if head["pickled"] and not (self._trust or self._redo_unloadable):
            raise self._untrusted(head)
        try:
            return self._load(head)
        except Unfit as unfit:
            if not self._redo_unloadable:
                raise self._unloadable(Counter([str(unfit)])) from unfit.__cause__
        except MemoryError:  # no fault of the line, so no reason to pay for it again
            raise
        except Exception:  # a constructor may raise anything for parts that are not its own
            logger.warning(
                "journal %s: the line with hash %s cannot be read, so its item counts as not done",
                self._path,
                head["hash"].decode(),
            )
        return None

    def _load(self, head: Head) -> dict[str, Any]:
        if head["pickled"]:
            return self._unpickled(head, lines.parse_fields(head))
        classes, forms, start = _classes_in(head), _NO_FORMS, head.end()
        if classes is not None:
            forms, start = self._forms_in(classes), start + len(_CLASSES) + len(classes)
        # The head is parsed already. In its place, a short field keeps the rest valid JSON.
        fields: dict[str, Any] = _decode('{"":0' + head.string[start:].decode())[0]
        if classes is None:
            if head["fulfilled"] is None or ("value" in fields and "encoding" not in fields):
                return fields
            if fields["encoding"] != "typed":
                raise ValueError("the encoding is unknown")
        fields["value"] = codec.from_typed(fields["value"], forms)
        if "context" in fields:
            fields["context"] = codec.from_typed(fields["context"], forms)
        return fields

    def _forms_in(self, classes: bytes) -> tuple[Form, ...]:
        forms = self._forms_or_problem(classes)
        if isinstance(forms, str):
            raise Unfit(forms)
        return forms

    def _unpickled(self, head: Head, fields: dict[str, Any]) -> dict[str, Any]:
        if not self._trust:
            raise Unfit(f"{_shown_class_in(head)}, which is pickled and needs trust=True")
        try:
            fields["value"] = codec.from_pickle(fields["value"])
            if "context" in fields:
                fields["context"] = codec.from_pickle(fields["context"])
        except (ImportError, AttributeError) as error:
            raise Unfit(f"{_shown_class_in(head)}, whose pickle no longer loads") from error
        return fields

    def _problem(self, head: Head) -> str | None:
        if head["pickled"]:
            return _problem_of(self._load, head)
        classes = _classes_in(head)
        return None if classes is None else _problem_of(self._forms_in, classes)

    def _untrusted(self, head: Head) -> PoolValidationError:
        return PoolValidationError(
            f"journal {self._path} holds a pickled {_shown_class_in(head)}, and loading that can "
            "run any code. If nobody else could have written the file, pass trust=True, as in "
            "Journal(path, trust=True)"
        )

    def _unloadable(self, counts: Counter[str]) -> PoolValidationError:
        return PoolValidationError(
            f"journal {self._path} has {_listed(counts)}. To keep them, define or import the class "
            "as it was before this call. To run only their items again, pass "
            'journal=Journal(path, redo="unloadable")'
        )


def _problem_of(load: Callable[[Any], object], stored: object) -> str | None:
    """What is wrong with one of its classes. Any other fault costs only its own item."""
    try:
        load(stored)
    except Exception as error:
        return str(error) if isinstance(error, Unfit) else None
    return None


def _classes_in(head: Head) -> bytes | None:
    """The JSON text of a line's `classes`. Most lines share it, so it is parsed only once."""
    line, start = head.string, head.end()
    if not line.startswith(_CLASSES, start):
        return None
    return line[start + len(_CLASSES) : line.find(_VALUE, start)]


def _forms_or_problem(trust: bool, classes: bytes) -> tuple[Form, ...] | str:
    """The form of each class, or what is wrong with one of them."""
    from .objects import form_for

    try:
        return tuple(form_for(n, it, trust) for n, it in enumerate(json.loads(classes)))
    except Unfit as unfit:
        return str(unfit)


def _pickled_class_in(head: Head) -> bytes:
    return head.string[head.end() : head.string.find(_VALUE, head.end())][:300]


def _shown_class_in(head: Head) -> str:
    try:
        return repr(str(lines.parse_fields(head)["class"])[:200])
    except (ValueError, KeyError, RecursionError):
        return "value"


def _listed(counts: Counter[str]) -> str:
    parts = [
        f"{count:,} {'result' if count == 1 else 'results'} with the class {problem}"
        for problem, count in counts.most_common(_MOST_NAMED)
    ]
    if others := sum(count for _, count in counts.most_common()[_MOST_NAMED:]):
        parts.append(f"{others:,} with other such classes")
    return ", and ".join(parts)
