"""Reads a journal's lines, in order or by their offsets, and loads their outcomes."""

from __future__ import annotations

import logging
from io import BufferedReader, RawIOBase
from typing import Any

from .._values.errors import PoolError, PoolValidationError
from . import codec, lines
from .lines import Head

logger = logging.getLogger("cuepool")


class Reader:
    def __init__(self, path: str, file: RawIOBase, trust: bool) -> None:
        self.path = path
        self._file = BufferedReader(file)
        self._trust = trust

    def seek(self, offset: int) -> None:
        self._file.seek(offset)

    def next_line(self, limit: int = -1) -> bytes:
        try:
            return self._file.readline(limit)
        except OSError as error:
            raise PoolError(f"journal {self.path} cannot be read ({error.strerror})") from error

    def head_at(self, offset: int) -> Head | None:
        self._file.seek(offset)
        return lines.parse_head(self.next_line())

    def close(self) -> None:
        self._file.close()

    def note(self, head: Head) -> None:
        if head["pickled"] and not self._trust:
            raise self._untrusted(head)

    def load(self, head: Head) -> dict[str, Any] | None:
        """A line's fields, with `value` and `context` as they were. None if it makes no sense."""
        try:
            fields = lines.parse_fields(head)
            if head["fulfilled"] is None:
                return fields
            if "value" not in fields:
                raise ValueError
            if "encoding" not in fields:
                return fields
            if head["pickled"] is None:
                load = {"typed": codec.from_typed}[fields["encoding"]]
                return fields | {name: load(fields[name]) for name in _stored(fields)}
        except MemoryError:  # no fault of the line, so no reason to pay for it again
            raise
        except Exception:  # a constructor may raise anything for parts that are not its own
            logger.warning(
                "journal %s: the line with hash %s cannot be read, so its item counts as not done",
                self.path,
                head["hash"].decode(),
            )
            return None
        return fields | {name: self._unpickle(head, fields[name]) for name in _stored(fields)}

    def _unpickle(self, head: Head, text: str) -> object:
        if not self._trust:
            raise self._untrusted(head)
        try:
            return codec.from_pickle(text)
        except Exception as error:
            raise PoolError(
                f"journal {self.path} holds a pickled {_class_in(head)} that no longer loads: "
                "make its class importable as it was, or to run its item again, delete the line "
                f"with hash {head['hash'].decode()}"
            ) from error

    def _untrusted(self, head: Head) -> PoolValidationError:
        return PoolValidationError(
            f"journal {self.path} holds a pickled {_class_in(head)}, and loading that can run "
            "any code. If nobody else could have written the file, pass trust=True, as in "
            "Journal(path, trust=True)"
        )


def _stored(fields: dict[str, Any]) -> list[str]:
    return [name for name in ("value", "context") if name in fields]


def _class_in(head: Head) -> str:
    try:
        return repr(str(lines.parse_fields(head)["class"])[:200])
    except (ValueError, KeyError, RecursionError):
        return "value"
