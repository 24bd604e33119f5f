"""Where the local store lives, and the check that no other user can read or redirect it."""

from __future__ import annotations

import os
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from .protocol import Misconfigured

# Containers have this too, with the sticky bit, even if their root is read-only.
_SHARED_MEMORY = Path("/dev/shm")


def default_folder() -> Path:
    """It outlasts a reboot, and follows no variable that cron and a shell would set differently."""
    home = Path(os.path.expanduser("~"))
    if sys.platform == "win32":
        return home / "AppData" / "Local" / "cuepool"
    if home.is_dir() and home.stat().st_uid == os.geteuid() and os.access(home, os.W_OK):
        return home / ".local" / "state" / "cuepool"
    return _temporary_folder() / f"cuepool-{os.geteuid()}"


def _temporary_folder() -> Path:
    """A container may have no writable /tmp, or an `emptyDir` there, which anyone can change."""
    with suppress(FileNotFoundError):
        folder = Path(tempfile.gettempdir())
        if not (_is_open_to_others(folder.stat()) and _SHARED_MEMORY.is_dir()):
            return folder
    return _SHARED_MEMORY


def folder_of(parent: Path, name: str) -> Path:
    return parent / f"{quote(name, safe='')}.cuepool"


def make_private(folder: Path) -> None:
    """Make the folder if it is missing. Raise unless it is this user's alone."""
    if sys.platform == "win32":
        folder.mkdir(0o700, parents=True, exist_ok=True)
        return
    for step in reversed(folder.parents):
        if not os.path.lexists(step):
            step.mkdir(0o700, exist_ok=True)
        _check_step(step)
    for step in folder.parent.resolve().parents:
        _check_step(step)
    folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
        raise Misconfigured(f"{folder} is a link or another user's: remove it, or use another one")
    if found.st_mode & 0o077:
        raise Misconfigured(f"{folder} is open to other users: chmod 700 it")


def _check_step(step: Path) -> None:
    """Whoever can write to a folder on the way can put another in the place of ours."""
    found = step.stat()
    if not {found.st_uid, step.lstat().st_uid} <= {0, os.geteuid()}:
        raise Misconfigured(f"{step} belongs to another user: give Shared a folder of your own")
    if _is_open_to_others(found):
        raise Misconfigured(
            f"other users can write to {step}: chmod +t it, or give Shared another folder. "
            f'In a container, Shared(name, "{_SHARED_MEMORY}") needs no volume'
        )


def _is_open_to_others(folder: os.stat_result) -> bool:
    others = stat.S_IWOTH | (stat.S_IWGRP if folder.st_gid != os.getegid() else 0)
    return bool(folder.st_mode & others and not folder.st_mode & stat.S_ISVTX)
