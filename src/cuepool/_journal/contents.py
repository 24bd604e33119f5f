"""What a journal holds, as one pass over its lines finds it: whose results, and where each is."""

from __future__ import annotations

import logging
from codecs import BOM_UTF8
from collections.abc import Hashable, Iterator
from contextlib import closing, contextmanager

from .._values.errors import PoolValidationError
from . import lines
from .file import open_regular
from .index import Index
from .lines import Head, Header
from .reader import JournalReader
from .results import ClassSamples

logger = logging.getLogger("cuepool")

_LONGEST_HEADER = 1 << 20
_MOST_LOGGED = 20
_BYTES_IN_A_STEP = 16_384
_SMALLEST_KEPT = 16_384
_MOST_KEPT = 4
USE_ANOTHER_PATH = ". Give journal= a path of its own, where no file is yet"


class Contents:
    """With `orders_all_keys`, the index knows the order of keys that have had no failure too."""

    def __init__(self, *, orders_all_keys: bool = False) -> None:
        self._orders_all_keys = orders_all_keys
        self.index = Index(orders_all_keys)
        self.class_samples = ClassSamples()
        # The jobs whose lines count. There are several where journals were joined.
        self.jobs: list[Header] = []
        self.used_tokens: set[str] = set()
        self.version = 0  # that of the last header
        self.version_1_end = 0  # no line of version 1 starts at or after this offset
        # Where what is worth keeping ends: before a torn last line, if there is one.
        self.end = 0
        self.ends_with_newline = True
        self.has_warned_of_no_match = False
        self._line_count = 0
        self._damaged = 0

    def read(self, reader: JournalReader) -> Iterator[None]:
        """Take in the lines that are not yet known, in short steps. Raises to refuse the file."""
        pause_at, damaged_before = self.end + _BYTES_IN_A_STEP, self._damaged
        self.ends_with_newline = True
        reader.seek(self.end)
        while line := reader.next_line(-1 if self.version else _LONGEST_HEADER):
            if not self.version and len(line) == _LONGEST_HEADER:
                raise _not_a_journal(reader.path)
            head = lines.parse_head(line) if self.version else None
            if head is not None:
                self.class_samples.note(head)
                self.index.add(head, self.end)
            elif not self._keeps(line, reader.path):
                break
            self._line_count += 1
            self.end += len(line)
            if self.version == 1:
                self.version_1_end = self.end
            if line[-1] != 10:  # a job may be writing the rest, which is no line of its own
                self.ends_with_newline = False
                break
            if head is None or self.end > pause_at:
                pause_at = self.end + _BYTES_IN_A_STEP
                yield
        if self._damaged > max(_MOST_LOGGED, damaged_before):
            logger.warning("journal %s has %d damaged lines in all", reader.path, self._damaged)

    def latest_heads(self, reader: JournalReader) -> Iterator[Head]:
        """Each item's latest line, oldest first. It is for an index with no claims."""
        yield from filter(None, map(reader.head_at, self.index.offsets()))

    def add_header(self, header: Header) -> None:
        change = header.get("change")
        if change == "restart":
            self.index, self.class_samples = Index(self._orders_all_keys), ClassSamples()
        if change in ("accept", "restart") or not self.index.fulfilled:
            self.jobs.clear()
        elif change == "update" or self.jobs[-1] == header:
            self.jobs.pop()
        self.jobs.append(header)
        if type(token := header.get("token")) is str:
            self.used_tokens.add(token)
        self.version = header["version"]

    def _keeps(self, line: bytes, path: str) -> bool:
        """Deal with a line that is no item's. False if it is the torn end of the file."""
        text = line.removeprefix(BOM_UTF8).strip()
        if not text:
            return True
        header = lines.parse_header(text)
        if header is not None:
            if not 1 <= header["version"] <= lines.VERSION:
                raise PoolValidationError(
                    f"journal {path} has format version {header['version']}, and this cuepool "
                    f"reads up to version {lines.VERSION}: upgrade cuepool, or use another path"
                )
            self.add_header(header)
            return True
        is_torn = not line.endswith(b"\n")
        if not self.version and not (is_torn and lines.is_start_of_header(text)):
            raise _not_a_journal(path)
        if is_torn:
            return False
        if text.startswith(b'{"journal"'):  # a damaged header: the lines below are anyone's
            self.add_header({"version": self.version})
        self._damaged += 1
        if self._damaged <= _MOST_LOGGED:
            message = "journal %s: line %d is damaged, so its item counts as not done"
            logger.warning(message, path, self._line_count + 1)
        return True


@contextmanager
def opened(path: str) -> Iterator[tuple[JournalReader, Contents]]:
    """Read a whole journal without its lock, so that a job may be writing it meanwhile."""
    with closing(JournalReader(path, open_regular(path, "r"))) as reader:
        contents = Contents()
        for _ in contents.read(reader):
            pass
        yield reader, contents


# A program that makes many small calls on one journal would read all of it for each. So the last
# few are kept, each with a stamp of the file and options as they were when the call ended.
_kept: dict[str, tuple[Hashable, Contents]] = {}


def keep(path: str, stamp: Hashable, contents: Contents) -> bool:
    """Keep `contents` for the next call, if reading it again would cost more than that call."""
    if contents.end < _SMALLEST_KEPT or not contents.index.undo_claims():
        return False
    _kept[path] = stamp, contents
    for oldest in list(_kept)[:-_MOST_KEPT]:
        _kept.pop(oldest, None)
    return True


def take_kept(path: str, stamp: Hashable) -> Contents | None:
    kept_stamp, contents = _kept.pop(path, (None, None))
    return contents if kept_stamp == stamp else None


def _not_a_journal(path: str) -> PoolValidationError:
    return PoolValidationError(
        f"{path} is not a journal, and was left as it is: its first line is no "
        f"journal's header in UTF-8{USE_ANOTHER_PATH}"
    )
