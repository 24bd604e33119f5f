"""The public `Journal`: a path and its options. It holds no state, so it can be used again."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from .._values import checks
from .._values.callables import accepts, require_call
from .._values.errors import PoolValidationError
from .contents import opened
from .results import ResultLoader


@dataclass(frozen=True, slots=True)
class JournalEntry:
    """An item's latest outcome, as `Journal.read` gives it.

    Attributes:
        hash: The hash of the item, or of its id.
        occurrence: Which of the items with that hash it is, from 1.
        id: What `id=` returned for the item, or None.
        status: `"fulfilled"` or `"rejected"`.
        value: The result, or None for a failure.
        error: The name of the error's class, or None for a success.
        http_status: The HTTP status that the error stands for, if any.
    """

    hash: str
    occurrence: int
    id: Any
    status: Literal["fulfilled", "rejected"]
    value: Any
    error: str | None
    http_status: int | None


class Journal:
    """A file of outcomes, from which a job that is run again goes on.

    Pass one as `journal=` to `map`, `map_settled`, `each` or `map_async`. A plain path does as well
    if you need no option.

    The file records the job's fingerprint. That is the code of the function and of your own
    functions that it uses, and the values that they use: globals, closures, defaults, a `partial`'s
    arguments, and the attributes that the code names. If the fingerprint differs, the call raises
    `PoolValidationError` before any work, unless the file has no success in it. The fingerprint
    cannot see a file or an environment variable that the function reads, nor the settings of a
    library's object other than a text `model`, `model_name` or `template`.

    These do not count: comments, docstrings, layout, the names of local variables, names that are
    plainly secrets, and any value that changes while the job runs. An absolute path matches if it
    is the same, or the same relative to the script. A value of more than about a gigabyte or a
    million objects counts only by its length, with a warning.

    Args:
        path: The file. It is created if need be, but its folder must exist.
        id: `id(item)` identifies an item in place of its value, and is stored. By default, an item
            is known by a hash of its value.
        name: Stands for the job in place of a fingerprint, so that only a change of this name is
            refused. None by default.
        ignore: Names to leave out of the fingerprint, for values that differ on every run. Each is
            that of a variable, an attribute, a dict's key or a function, or is spelt as the error
            shows it, such as `"settings.run_id"`. None by default.
        accept: The token from the error about a changed job. It keeps the stored results as this
            job's. It acts once, so it can stay in the script. None by default.
        restart: The same token. It voids the stored results, so that every item runs again. It
            acts once too. None by default.
        redo: `redo(item, value)` says whether to run a finished item again. It is asked on every
            run. With `"unloadable"`, the items run again whose results have a class that is missing
            or has changed. None by default.
        trust: Whether pickled results may load, which can run any code. False by default.
        reorder: Whether an item may run again after a later one of its key has succeeded. By
            default it fails with `PoolError` instead, if its key runs one at a time.

    Raises:
        PoolValidationError: If an option is invalid.

    Example:
        ```python
        from cuepool import Journal, Pool


        async def summarize(page):
            return page["text"][:20]


        pages = [{"url": "/a", "text": "Some text"}, {"url": "/b", "text": ""}]
        journal = Journal(
            "summaries.jsonl", id=lambda page: page["url"], redo=lambda page, summary: not summary
        )
        print(await Pool(8).map(summarize, pages, journal=journal))
        ```
    """

    __slots__ = ("accept", "id", "ignore", "name", "path", "redo", "reorder", "restart", "trust")

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        id: Callable[[Any], object] | None = None,
        name: str | None = None,
        ignore: Iterable[str] = (),
        accept: str | None = None,
        restart: str | None = None,
        redo: Callable[[Any, Any], object] | Literal["unloadable"] | None = None,
        trust: bool = False,
        reorder: bool = False,
    ) -> None:
        self.path: str = _checked_path(path)
        if id is not None:
            require_call("id", checks.plain_function("id", id), "id(item)")
        if name is not None and not (isinstance(name, str) and 0 < len(name) <= 10_000):
            raise checks.invalid("name", "a string of 1 to 10,000 characters", name)
        if accept is not None and accept == restart:
            raise PoolValidationError(
                "accept and restart have the same token: give accept to keep the stored results, "
                "or restart to void them"
            )
        if redo not in (None, "unloadable") and not accepts(checks.plain_function("redo", redo), 2):
            raise PoolValidationError(
                "redo has the wrong parameters: it is called as redo(item, value)"
            )
        self.id: Callable[[Any], object] | None = id
        self.name: str | None = name
        self.ignore: frozenset[str] = _checked_names(ignore)
        self.accept: str | None = _checked_token("accept", accept)
        self.restart: str | None = _checked_token("restart", restart)
        self.redo: Callable[[Any, Any], object] | Literal["unloadable"] | None = redo
        self.trust: bool = checks.flag("trust", trust)
        self.reorder: bool = checks.flag("reorder", reorder)

    def __repr__(self) -> str:
        return f"Journal({self.path!r})"

    @staticmethod
    def read(path: str | os.PathLike[str], *, trust: bool = False) -> Iterator[JournalEntry]:
        """Yield each item's latest outcome, oldest first. A job may be writing the file meanwhile.

        Results that `restart=` has voided are left out.

        Args:
            path: The journal's file.
            trust: Whether pickled results may load, which can run any code. False by default.

        Raises:
            PoolError: If the file cannot be read or is no journal, or if a result's class is not
                imported. `python -m cuepool PATH --results` needs no classes.
        """
        return _entries(_checked_path(path), checks.flag("trust", trust))


def _checked_path(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise checks.wrong_type("journal", 'a path, such as "results.jsonl"', path)
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise checks.invalid("journal", "the path of a file", text)
    return os.path.abspath(os.path.expanduser(text))


def _checked_names(ignore: Any) -> frozenset[str]:
    is_collection = isinstance(ignore, Iterable) and not isinstance(ignore, str)
    names = list(ignore) if is_collection else [None]
    if not all(isinstance(name, str) for name in names):
        raise checks.wrong_type("ignore", 'a list of names, such as ["run_id"]', ignore)
    return frozenset(names)  # type: ignore[arg-type]


def _checked_token(option: str, token: object) -> str | None:
    if token is None or (isinstance(token, str) and re.fullmatch("[0-9a-f]{6}", token)):
        return token
    rule = 'the token that the error about a changed job shows, such as "3fa9c1"'
    raise checks.invalid(option, rule, token)


def _entries(path: str, trust: bool) -> Iterator[JournalEntry]:
    with opened(path) as (reader, contents):
        loader = ResultLoader(path, trust)
        for _ in loader.check(contents.class_samples, contents.latest_heads(reader)):
            pass
        for head in contents.latest_heads(reader):
            if (fields := loader.load(head)) is not None:
                yield JournalEntry(
                    hash=head["hash"].decode(),
                    occurrence=int(head["occurrence"]),
                    id=_with_tuples(fields.get("id")),
                    status="fulfilled" if head["fulfilled"] else "rejected",
                    value=fields.get("value"),
                    error=fields.get("error"),
                    http_status=fields.get("http_status"),
                )


def _with_tuples(id: Any) -> Any:
    """An id of several parts was most likely a tuple, and is wanted as a dict's key."""
    return tuple(id) if type(id) is list else id
