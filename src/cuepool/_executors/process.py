"""One worker process, as its parent sees it.

loky starts and kills it. Both can block, so each process has a thread to do that. Calls go
straight from the loop to the process's socket.
"""

from __future__ import annotations

import asyncio
import os
import signal
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress

from loky.backend import get_context  # type: ignore[import-untyped]
from loky.backend.utils import kill_process_tree  # type: ignore[import-untyped]

from .._values.errors import PoolError
from .child import HEADER, framed, serve
from .exiting import at_exit

_TICK = 0.5  # seconds between two looks at a process
_LINGER = 10  # idle ticks after which it is dismissed
_PATIENCE = 1.0  # seconds that an idle process gets to exit by itself
_CHUNK = 1 << 16

_alive: set[Process] = set()


class Process:
    def __init__(self, idle: list[Process]) -> None:
        """Start it. While it is in `idle`, it may take itself out and end."""
        self.ended: Future[None] = Future()
        self.has_loaded: set[str] = set()  # the names of functions
        self._idle = idle
        self._idle_ticks = 0
        self._is_busy = True
        self._dismissed = threading.Event()
        self._line, self._their_line = socket.socketpair()
        self._line.setblocking(False)
        self._lifeline, self._their_lifeline = socket.socketpair()
        self._child = get_context("loky").Process(
            target=serve, args=(self._their_line, self._their_lifeline), name="cuepool-process"
        )
        threading.Thread(target=self._keep, name="cuepool-keeper", daemon=True).start()
        _alive.add(self)

    @property
    def is_alive(self) -> bool:
        return bool(self._child.is_alive())

    async def exchange(self, request: bytes) -> bytearray:
        self._is_busy, self._idle_ticks = True, 0
        await asyncio.get_running_loop().sock_sendall(self._line, framed(request))
        return await self.receive()

    async def receive(self) -> bytearray:
        """The next message. The first is empty, and says that the process is up."""
        loop, data = asyncio.get_running_loop(), bytearray()
        while len(data) < HEADER.size or len(data) < HEADER.size + HEADER.unpack_from(data)[0]:
            chunk = await loop.sock_recv(self._line, _CHUNK)
            if not chunk:
                raise ConnectionResetError
            data += chunk
        del data[: HEADER.size]
        self._is_busy = False
        return data

    def dismiss(self) -> None:
        """End it, by force if it is in a call. `ended` says when it has."""
        self._dismissed.set()

    def cause_of_death(self) -> BaseException:
        """For a process that has `ended` without being asked to."""
        if (error := self.ended.exception()) is not None:
            return error
        code = self._child.exitcode
        how = f"with exit code {code}"
        if code is not None and code < 0:
            how = f"of signal {-code} ({signal.strsignal(-code)})"
        return PoolError(f"the worker process died {how}")

    def _keep(self) -> None:
        try:
            with self._line, self._lifeline:
                self._start_and_watch()
                self._end()
        except Exception as error:
            self.ended.set_exception(error)
        else:
            self.ended.set_result(None)
        _alive.discard(self)

    def _start_and_watch(self) -> None:
        try:
            with self._their_line, self._their_lifeline:
                self._child.start()
        except Exception:
            self._dismissed.wait()  # the loop is reading the socket, which must stay open
            raise
        while not self._dismissed.wait(_TICK):
            if not self.is_alive:
                # Children of its own may be holding its end of the socket open.
                self._hang_up()
            self._idle_ticks += 1
            if self._idle_ticks > _LINGER:
                with suppress(ValueError):
                    self._idle.remove(self)
                    return

    def _end(self) -> None:
        self._hang_up()
        if not self._is_busy:
            self._child.join(_PATIENCE)
        if self.is_alive:
            kill_process_tree(self._child)

    def _hang_up(self) -> None:
        with suppress(OSError):
            self._line.shutdown(socket.SHUT_RDWR)


def _end_all() -> None:
    processes = list(_alive)
    for process in processes:
        process.dismiss()
    for process in processes:
        process.ended.exception()


at_exit(_end_all, last=True)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_alive.clear)
