"""What the tests run elsewhere. Files carry the evidence, since memory is not shared."""

import asyncio
import os
import time
from contextlib import ExitStack, contextmanager

PATIENCE = 30


class Journal:
    def __init__(self, folder):
        self.folder = folder

    def write(self, line):
        with open(self.folder / "journal", "a") as file:
            file.write(f"{line}\n")

    def read(self):
        path = self.folder / "journal"
        return path.read_text().splitlines() if path.exists() else []

    @contextmanager
    def holding(self, name, places=1):
        """Take one of a few locks, which even a killed process gives back."""
        import fcntl  # Windows has none

        with ExitStack() as stack:
            for place in range(places):
                lock = stack.enter_context(open(self.folder / f"{name}-{place}", "w"))
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                break
            else:
                self.write(f"too many in {name}")
            yield


class Refused(Exception):
    """Plain pickle cannot rebuild this."""

    def __init__(self, status, reason):
        super().__init__(f"{status} {reason}")
        self.status = status


class Plain:
    """A blocking function that does what an async one does."""

    def __init__(self, fn):
        self.fn = fn

    def __call__(self, item, ctx):
        return asyncio.run(self.fn(item, ctx))


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not (result := condition()):
            await asyncio.sleep(0.005)
    return result


def is_running(pid):
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def hang(journal):
    journal.write(os.getpid())
    time.sleep(2 * PATIENCE)
