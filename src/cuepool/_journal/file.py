"""The file of a running job: locked, appended to, and synced by a thread of its own."""

from __future__ import annotations

import errno
import os
import stat
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from io import FileIO, RawIOBase
from typing import Any

from .._values.errors import PoolError, PoolValidationError

_SYNC_INTERVAL = 1.0
_PRIVATE = 0o600

_locked: weakref.WeakSet[FileIO] = weakref.WeakSet()

if sys.platform == "win32":
    import msvcrt

    def _lock(file: FileIO) -> None:
        # Windows keeps readers from a locked byte, so it is one far beyond the end.
        file.seek(1 << 40)
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)

    def _unlock(file: FileIO) -> None:
        file.seek(1 << 40)
        msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _lock(file: FileIO) -> None:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _unlock(file: FileIO) -> None:
        # Closing is not enough while a child that is just starting shares the descriptor.
        fcntl.flock(file, fcntl.LOCK_UN)

    def _close_in_child() -> None:
        """A forked worker that outlived a killed job would keep its journal locked."""
        for file in _locked:
            file.close()

    os.register_at_fork(after_in_child=_close_in_child)


def open_regular(path: str, mode: str) -> FileIO:
    """Open a file, but no pipe or device, which could block or never end."""

    def opener(path: str, flags: int) -> int:
        return os.open(path, flags | getattr(os, "O_NONBLOCK", 0), _PRIVATE)

    try:
        file = FileIO(path, mode, opener=opener)
    except OSError as error:
        fix = "check the path and its permissions"
        if not os.path.isdir(os.path.dirname(path)):
            fix = "its folder must exist"
        raise PoolError(f"journal {path} cannot be opened ({error.strerror}): {fix}") from error
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise PoolValidationError(f"journal {path} must be a regular file, not a pipe or a device")
    return file


class _View(RawIOBase):
    """Reads a file from a position of its own, which appending to that file does not move."""

    def __init__(self, file: FileIO) -> None:
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (self._position if whence == os.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._position)
        count = self._file.readinto(buffer) or 0
        self._position += count
        return count


class Writer:
    """Call `lock`, read the file, `resume_at`, and then `append`. `close` is safe at any point."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._file: FileIO | None = None  # while it holds the lock
        self._size = 0
        self._is_torn = False  # the file goes on beyond that size
        self._is_dirty = False
        self._syncer: threading.Thread | None = None
        self._sync_error: OSError | None = None
        self._closing = threading.Event()

    def lock(self) -> RawIOBase:
        """Create the file if need be, lock it, and return a way to read it.

        That uses the locked descriptor, since an SMB mount refuses to read through any other.
        """
        file = open_regular(self._path, "a+")
        _locked.add(file)
        try:
            _lock(file)
        except OSError as error:
            file.close()
            if isinstance(error, BlockingIOError | PermissionError):
                raise PoolError(
                    f"journal {self._path} is in use by another call or process: wait for that "
                    "to end, or give each a journal of its own"
                ) from None
            raise PoolError(
                f"journal {self._path} cannot be locked ({error.strerror}): keep it on a local disk"
            ) from error
        self._file = file
        return _View(file)

    def stamp(self) -> tuple[int, ...] | None:
        """What differs once anyone has changed or replaced the file. None unless it is locked."""
        if self._file is None or self._file.closed:
            return None
        try:
            it = os.fstat(self._file.fileno())
        except OSError:
            return None
        return it.st_dev, it.st_ino, it.st_size, it.st_mtime_ns, it.st_ctime_ns

    def resume_at(self, size: int, *, is_new: bool) -> None:
        """Accept the file. The first append drops whatever lies beyond `size`."""
        assert self._file is not None
        self._size = size
        self._is_torn = os.fstat(self._file.fileno()).st_size > size
        if is_new:
            with suppress(OSError):  # it may be an empty file that someone else has made
                os.chmod(self._path, _PRIVATE)
        syncer = threading.Thread(
            target=self._keep_synced, args=(self._file, is_new), name="cuepool-sync", daemon=True
        )
        try:
            syncer.start()
        except RuntimeError as error:
            raise PoolError(f"journal {self._path} needs a thread to sync it: {error}") from error
        self._syncer = syncer

    def append(self, data: bytes) -> None:
        """When this returns, the operating system has all of `data`."""
        file = self._file
        assert file is not None
        try:
            if self._is_torn:
                file.truncate(self._size)
            self._is_torn = True
            written = file.write(data)
            while written < len(data):  # the next write says why this one fell short
                written += file.write(data[written:])
        except OSError as error:
            raise self._cannot_write(error) from error
        self._is_torn = False
        self._size += written
        self._is_dirty = True
        self._check_synced()

    def close(self) -> None:
        """Unlock the file now. Its thread syncs it once more, and closes it."""
        file, self._file = self._file, None
        if file is None or file.closed:  # as it is in the child of a fork
            return
        with suppress(OSError):
            _unlock(file)
        self._closing.set()
        if self._syncer is None:
            file.close()

    def wait(self) -> Iterator[None]:
        """For that last sync, in steps of a millisecond."""
        while self._syncer is not None and self._syncer.is_alive():
            self._syncer.join(0.001)
            yield
        self._check_synced()

    def _keep_synced(self, file: FileIO, is_new: bool) -> None:
        is_last = False
        while not is_last:
            is_last = self._closing.wait(_SYNC_INTERVAL)
            try:
                with file if is_last else nullcontext():
                    if self._is_dirty:
                        self._is_dirty = False
                        _sync(file.fileno())
            except OSError as error:
                self._sync_error = error
            if is_new:
                is_new = False
                _sync_folder(os.path.dirname(self._path))

    def _check_synced(self) -> None:
        if self._sync_error is not None:
            raise self._cannot_write(self._sync_error) from self._sync_error

    def _cannot_write(self, error: OSError) -> PoolError:
        return PoolError(
            f"journal {self._path} cannot be written ({error.strerror}): make room or mend the "
            "disk, and run the job again to go on from the results that it holds"
        )


def _sync(descriptor: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's cache, which a power cut empties."""
    full_sync = getattr(sys.modules.get("fcntl"), "F_FULLFSYNC", None)
    if sys.platform != "win32" and full_sync is not None:
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:  # a network mount does not have it
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
                raise
    os.fsync(descriptor)


def _sync_folder(folder: str) -> None:
    """A new file's name survives a power cut only once its folder is synced."""
    with suppress(OSError):  # not every system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
