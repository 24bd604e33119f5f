"""Reads a journal's lines, in order or by their offsets."""

from __future__ import annotations

from io import BufferedReader, RawIOBase

from .._values.errors import PoolError
from . import lines
from .lines import Head


class JournalReader:
    def __init__(self, path: str, file: RawIOBase) -> None:
        self.path = path
        self._file = BufferedReader(file)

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
