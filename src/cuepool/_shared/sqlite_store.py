"""The store for one machine: an SQLite file, in which a request is one transaction.

The file is `<folder>/<name>.cuepool/<generation>/ledger.db`, and the highest generation counts.
The next one is made, by whoever notices first, when the file is missing or damaged (empty), or
when a stopped process keeps it locked (a copy). It has a rollback journal and no write-ahead log,
whose memory map would kill every process that had it open if the file were cut short.
"""

from __future__ import annotations

import json
import logging
import os
import random
import shutil
import sqlite3
import tempfile
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from .._values.forks import on_fork
from .folder import folder_of, make_private
from .ledger import MAX_CLOCK_STEP, transact
from .protocol import FORMAT, SECOND, Misconfigured, Reply, Request, StoreDown, WrongFormat

logger = logging.getLogger("cuepool")

_FILES = ("ledger.db", "ledger.db-journal")
_SCHEMA = f"""
    PRAGMA synchronous = OFF;
    PRAGMA user_version = {FORMAT};
    CREATE TABLE scopes (name TEXT PRIMARY KEY, expires INTEGER, record TEXT) WITHOUT ROWID;
    CREATE INDEX by_expiry ON scopes (expires);
"""
# Each statement and row gives up the GIL while the file is locked, so there is one for all scopes.
_READ = """
    SELECT json_group_object(name, json(record)) FROM scopes
    WHERE name IN (SELECT value FROM json_each(?)) AND expires > ?
"""
_WRITE = """
    REPLACE INTO scopes SELECT key, json_extract(value, '$.expires') - ?, value FROM json_each(?)
"""
_DROP = "DELETE FROM scopes WHERE name IN (SELECT value FROM json_each(?))"
_SWEEP = "DELETE FROM scopes WHERE name IN (SELECT name FROM scopes WHERE expires <= ? LIMIT ?)"
_SWEEP_EVERY = 16  # requests
_DAMAGE = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR}
_WRONG_FOLDER = PermissionError, NotADirectoryError
_TIMEOUT = 3.0

# A child that was forked in mid-transaction would take the file for locked for ever.
_in_transaction = threading.RLock()
on_fork(
    before=_in_transaction.acquire,
    after_in_parent=_in_transaction.release,
    after_in_child=_in_transaction.release,
)


class _Damaged(Exception):
    pass


def _check_sqlite() -> None:
    """A missing feature gives the same error code as a damaged file, but on any database."""
    try:
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.executescript(_SCHEMA)
            connection.execute(_READ, ("[]", 0))
    except sqlite3.Error as error:
        raise Misconfigured(
            f"it needs SQLite's JSON functions (JSON1), and SQLite {sqlite3.sqlite_version} says "
            f'"{error}": use a Python with SQLite 3.38 or later, or give Shared a Redis URL'
        ) from error


class SqliteStore:
    def __init__(self, parent: Path, name: str, lease: float) -> None:
        self._folder = folder_of(parent, name)
        self._stuck_after = min(lease / 4, 1.0)
        self._connection: sqlite3.Connection | None = None
        self._identity = (0, 0)  # the generation and inode of the file that is open
        self._requests = self._written = 0  # the scopes written since the last sweep
        self._random = random.Random()

    def exchange(self, request: Request) -> Reply:
        began = still_since = time.monotonic()
        last_seen: object = None
        while (now := time.monotonic()) < began + _TIMEOUT:
            try:
                with _in_transaction:
                    if reply := self._try(request):
                        return reply
                    if (seen := self._signs_of_life()) != last_seen:
                        last_seen, still_since = seen, now
                    elif now - still_since > self._stuck_after:
                        self._replace(unless_changed_from=seen)
            except (OSError, sqlite3.Error) as error:
                self.close()
                kind = Misconfigured if isinstance(error, _WRONG_FOLDER) else StoreDown
                raise kind(f"{type(error).__name__}: {error}") from error
            # SQLite's own waits grow to 100 ms, in which a newcomer would always win.
            time.sleep(self._random.uniform(0.0001, 0.0005 + min(now - began, 0.01) / 2))
        raise StoreDown(f"{self._folder} stays locked, or keeps changing")

    def _try(self, request: Request) -> Reply | None:
        """None if the file is locked, or was not the one that counts."""
        try:
            if self._connection is None or self._find() != self._identity:
                self._connect()
            reply = self._transact(request, self._read_clock())
            if self._find() == self._identity:
                return reply
        except (FileNotFoundError, _Damaged):
            self._start_afresh()
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                return None
            if code not in _DAMAGE and self._find() == self._identity:
                raise
            self.close()
            _check_sqlite()
            self._start_afresh()
        self.close()
        return None

    def _transact(self, request: Request, skew: float) -> Reply:
        connection = self._connection
        assert connection is not None
        names = [update["name"] for update in request["updates"]]
        with connection:
            connection.execute("BEGIN EXCLUSIVE")
            clock = int((time.time() + skew) * SECOND)
            [[text]] = connection.execute(_READ, (json.dumps(names), clock))
            try:
                stored = json.loads(text)
                records = [stored.get(name, {}) for name in names]
                reply = transact(request, records, clock)
                pairs = zip(names, records, strict=True)
                live = {name: it for name, it in pairs if it.get("expires", 0) > reply.now}
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                raise _Damaged from error
            connection.execute(_WRITE, (reply.now - clock, json.dumps(live)))
            if over := [name for name in stored if name not in live]:
                connection.execute(_DROP, (json.dumps(over),))
            self._written += len(live)
            if not self._requests % _SWEEP_EVERY:
                connection.execute(_SWEEP, (clock, 1000 + 2 * self._written))
                self._written = 0
            self._requests += 1
        return reply

    def _read_clock(self) -> float:
        """How far this process's clock is off the machine's, which stamps files."""
        before = time.time()
        os.utime(self._folder)
        stamp, after = self._folder.stat().st_mtime, time.time()
        slack = MAX_CLOCK_STEP / SECOND / 2  # stamps can be coarse
        return 0.0 if before - slack < stamp < after + slack else stamp - after

    def _find(self) -> tuple[int, int]:
        """The highest generation, and the inode of its file. What is missing is 0."""
        generation = inode = 0
        with suppress(FileNotFoundError, NotADirectoryError):
            names = os.listdir(self._folder)
            generation = max([int(name) for name in names if name.isdecimal()], default=0)
            inode = os.stat(f"{self._folder}/{generation}/{_FILES[0]}").st_ino
        return generation, inode

    def _path(self, file: str) -> Path:
        return self._folder / str(self._identity[0]) / file

    def _connect(self) -> None:
        self.close()
        make_private(self._folder)
        self._identity = self._find()
        if not self._identity[1]:
            raise FileNotFoundError
        uri = f"{self._path(_FILES[0]).as_uri()}?mode=rw"
        connection = sqlite3.connect(uri, timeout=0, isolation_level=None, uri=True)
        try:
            [[found]] = connection.execute("PRAGMA user_version")
            if found not in (0, FORMAT):
                raise WrongFormat(found)
            connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = PERSIST")
        except BaseException:
            connection.close()
            raise
        self._connection = connection

    def _signs_of_life(self) -> object:
        stamps = []
        for file in _FILES:
            with suppress(FileNotFoundError):
                stamps.append(self._path(file).stat().st_mtime_ns)
        return self._identity, stamps

    def _start_afresh(self) -> None:
        if self._find() == self._identity and self._replace() and self._identity[0]:
            logger.warning("%s was damaged, so it starts again, empty", self._path(_FILES[0]))

    def _replace(self, unless_changed_from: object = None) -> bool:
        """Make the next generation: empty, or a copy if the files still give that sign of life."""
        self.close()
        make_private(self._folder)
        draft, following = Path(tempfile.mkdtemp(dir=self._folder)), self._identity[0] + 1
        try:
            for file in _FILES:
                (draft / file).touch(0o600)
            if unless_changed_from is None:
                with closing(sqlite3.connect(draft / _FILES[0])) as connection:
                    connection.executescript(_SCHEMA)
            else:
                for file in _FILES:  # with the journal, a half-made change is rolled back
                    with suppress(FileNotFoundError):
                        shutil.copyfile(self._path(file), draft / file)
                if self._signs_of_life() != unless_changed_from:
                    return False
            try:
                draft.rename(self._folder / str(following))
            except OSError:
                if self._find() == self._identity:
                    raise
                return False  # another process was first
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        for old in self._folder.iterdir():
            if old.name.isdecimal() and int(old.name) < following:
                shutil.rmtree(old, ignore_errors=True)
        return True

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with _in_transaction:
                connection.close()
