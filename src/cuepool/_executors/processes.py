"""`executor="process"`: each attempt has a worker process to itself, so that it can be killed.

Starting and killing a process can block, so each has a monitor thread to do that. Calls go
straight from the loop to the process's socket.

No library's pool would do, since cuepool must know when a call starts and really ends, and kill one
call alone. One dead worker breaks a whole `ProcessPoolExecutor` or loky executor, and an executor
for each worker is two to three times slower. Pebble is LGPL, and cancels its future before the
worker is dead, which would free a key too early. So loky (BSD) only starts workers, counts cores
and, with psutil, finds children that have left a worker's session. cloudpickle (BSD) carries what a
script or notebook defines.
"""

from __future__ import annotations

import asyncio
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from math import inf
from multiprocessing import resource_tracker
from typing import Any

from loky import cpu_count  # type: ignore[import-untyped]
from loky.backend import get_context  # type: ignore[import-untyped]
from loky.backend.utils import kill_process_tree  # type: ignore[import-untyped]

from .._driver.attempt import Attempt
from .._values.errors import PoolError
from .._values.forks import on_fork
from .capture import Capture, capture
from .exiting import at_exit
from .futures import outlast, seconds_held, workers_stay
from .loaded import load_and_list
from .receiver import Receiver
from .remote import accept_pickled, pickle_command, pickle_request
from .worker import HEADER, adopt_environment, raw_variables, serve

_TICK = 0.5  # seconds between two looks at a process
_IDLE_TICKS = 10  # after which it is stopped
_EXIT_TIMEOUT = 1.0  # seconds that an idle process gets to exit by itself
_CLOSE_TIMEOUT = 30.0  # or, if it has `per_worker` values, to close them
_CHUNK = 1 << 16

# Numerical libraries read these on import, and otherwise start a thread for every core.
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


class ProcessRunner:
    def __init__(self) -> None:
        self._pool: _ProcessPool | None = None

    def takes(self, fn: Callable[..., Any]) -> bool:
        return True

    async def run(
        self, attempt: Attempt, fn: Callable[..., Any], args: tuple[Any, ...], ctx: Any
    ) -> Any:
        loop, pool = attempt.driver.clock.loop, self._pool
        if pool is None or pool.loop is not loop or pool.parent is not _workers:
            self.close()
            pool = self._pool = _ProcessPool(loop, workers_stay(attempt))
        while True:
            pool.callers += 1
            try:
                async with pool.cores:
                    if not (held := seconds_held(attempt)):
                        function = capture(attempt, fn)
                        request = pickle_request(fn, function.digest, args, ctx)
                        reply = await pool.call(attempt, function, request)
                        break
            finally:
                pool.leave()
            await asyncio.sleep(held)
        return accept_pickled(reply, ctx)

    def close(self) -> list[Future[None]]:
        pool, self._pool = self._pool, None
        return pool.close() if pool is not None and pool.parent is _workers else []


class _ProcessPool:
    """The workers of one pool on one loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop, stay: Callable[[], bool]) -> None:
        self.loop = loop
        self.parent = _workers  # the child of a fork has a set of its own
        self._core_count: int = cpu_count()
        self.cores = asyncio.Semaphore(self._core_count)
        self.callers = 0  # attempts that have a core or wait for one
        self._stay = stay
        self._idle: list[_Worker] = []
        self._is_closed = False

    async def call(self, attempt: Attempt, function: Capture, request: bytes) -> bytearray:
        folder = _current_folder()
        idle = self._take_idle()
        worker = idle or _Worker(self._idle, self._stay, self._threads_each(attempt))
        try:
            if idle is None:
                await worker.receive()
            await worker.share_environment(folder)
            if function.digest in worker.loaded or (reply := await worker.load(function)) is None:
                await worker.send(request, attempt.begin)
                attempt.ran_for = worker.ran_for
                reply = await worker.receive()
        except GeneratorExit:
            worker.stop()
            raise
        except BaseException as error:
            attempt.ran_for = None
            worker.stop()
            await outlast(worker.ended)
            if isinstance(error, ConnectionError):
                raise worker.cause_of_death() from None
            raise
        attempt.ran_for = None
        if self._is_closed:
            worker.stop()
        else:
            self._idle.append(worker)
        return reply

    def leave(self) -> None:
        """The loop goes on watching an idle worker only if a caller is about to take it."""
        self.callers -= 1
        if self.callers < self._core_count:
            for worker in self._idle.copy():
                worker.receiver.stop_watching()

    def close(self) -> list[Future[None]]:
        self._is_closed, closing = True, []
        while (worker := self._take_idle()) is not None:
            worker.stop()
            if worker.has_values:
                closing.append(worker.ended)
        return closing

    def _threads_each(self, attempt: Attempt) -> int:
        """A worker's share of the cores. An adaptive limit counts as its `max`."""
        driver = attempt.driver
        return max(self._core_count // driver.limits.most_running(None), 1)

    def _take_idle(self) -> _Worker | None:
        with suppress(IndexError):
            while not (worker := self._idle.pop()).is_alive:
                worker.stop()
            return worker
        return None


def _current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError as error:
        raise PoolError(
            "a worker process runs in the current folder, which has been deleted: "
            "call os.chdir() with one that exists"
        ) from error


def _variables_for(threads: int) -> dict[str, str]:
    # The libraries' own variables would override the user's OMP_NUM_THREADS.
    limited = () if "OMP_NUM_THREADS" in os.environ else _THREAD_VARIABLES
    return dict.fromkeys(limited, str(threads)) | dict(os.environ)


class _Worker:
    """One worker process, as its parent sees it."""

    def __init__(self, idle: list[_Worker], stay: Callable[[], bool], threads: int) -> None:
        """Start it. While in `idle`, it may take itself out and end, unless told to `stay`."""
        self.ended: Future[None] = Future()
        self._idle = idle
        self._idle_ticks = 0
        self._is_busy = True
        self._stopped = threading.Event()
        self._stay = stay
        self._threads = threads
        self.loaded: set[bytes] = set()  # the digests of functions
        self.has_values = False
        self._environment: object = None  # as it was last sent
        self._incoming = bytearray(_CHUNK)  # the start of a message
        self._line, self._their_line = socket.socketpair()
        self._lifeline, self._their_lifeline = socket.socketpair()
        self.receiver = Receiver(self._line)
        _workers.add(self)
        try:
            self._line.setblocking(False)
            self._process = get_context("loky").Process(
                target=serve,
                args=(self._their_line, self._their_lifeline),
                name="cuepool-process",
                daemon=False,
            )
            threading.Thread(target=self._monitor, name="cuepool-monitor", daemon=True).start()
        except Exception:
            self.close_sockets()
            _workers.discard(self)
            raise

    @property
    def is_alive(self) -> bool:
        return bool(self._process.is_alive())

    # On the loop

    async def share_environment(self, folder: str) -> None:
        if self._environment != (folder, raw_variables(), sys.path):
            self._environment = folder, dict(raw_variables()), list(sys.path)
            args = folder, _variables_for(self._threads), sys.path
            await self.send(pickle_command(adopt_environment, *args))
            accept_pickled(await self.receive(), None)

    async def load(self, function: Capture) -> bytearray | None:
        """Have it load a function before the timeout starts. Returns the reply if that fails.

        Otherwise a slow import would get it killed, and then each of its replacements.
        """
        await self.send(pickle_command(load_and_list, *function.label(), function.data))
        reply = await self.receive()
        try:
            self.loaded = accept_pickled(reply, None)
        except PoolError:
            return reply
        return None

    async def send(self, request: bytes, on_start: Callable[[], None] | None = None) -> None:
        """A long request takes many turns of the loop, so `on_start` comes before its last part."""
        loop = asyncio.get_running_loop()
        self._is_busy, self._idle_ticks = True, 0
        message = HEADER.pack(len(request), 0, False) + request
        if len(message) > _CHUNK:
            await loop.sock_sendall(self._line, memoryview(message)[:-1])
            message = message[-1:]
        if on_start is not None:
            on_start()
        await loop.sock_sendall(self._line, message)

    async def receive(self) -> bytearray:
        """The next message. The first is empty, and says that the process is up."""
        read_into, incoming, size = self.receiver.read_into, memoryview(self._incoming), 0
        HEADER.pack_into(incoming, 0, 0, inf, False)
        while size < HEADER.size:
            size += _still_open(await read_into(incoming[size:]))
        length, _, self.has_values = HEADER.unpack_from(incoming)
        message = bytearray(length)
        message[: size - HEADER.size] = incoming[HEADER.size : size]
        size -= HEADER.size
        while size < len(message):
            size += _still_open(await read_into(memoryview(message)[size:]))
        self._is_busy = False
        return message

    def ran_for(self) -> float:
        """The reply's header says, whether or not the loop has got round to reading it."""
        seconds: float = HEADER.unpack_from(self._incoming)[1]
        if seconds == inf:
            with suppress(OSError):
                if len(header := self._line.recv(HEADER.size, socket.MSG_PEEK)) == HEADER.size:
                    seconds = HEADER.unpack(header)[1]
        return seconds

    def stop(self) -> None:
        self.receiver.stop_watching()
        self.stop_from_anywhere()

    def stop_from_anywhere(self) -> None:
        """End it, by force if it is in a call. `ended` says when it has."""
        self._stopped.set()

    def cause_of_death(self) -> BaseException:
        """For a process that has `ended` without being asked to."""
        if (error := self.ended.exception()) is not None:
            return error
        code = self._process.exitcode
        how = f"with exit code {code}"
        if code is not None and code < 0:
            how = f"of signal {-code} ({signal.strsignal(-code)})"
        return PoolError(f"the worker process died {how}")

    def close_sockets(self) -> None:
        for end in (self._line, self._lifeline, self._their_line, self._their_lifeline):
            end.close()

    # On its monitor thread

    def _monitor(self) -> None:
        try:
            with self._line, self._lifeline:
                self._start()
                self._watch()
                self._end()
        except Exception as error:
            self.ended.set_exception(error)
        else:
            self.ended.set_result(None)
        _workers.discard(self)

    def _start(self) -> None:
        try:
            with _no_fork, self._their_line, self._their_lifeline:
                # `start` would make it a child of multiprocessing, which a daemonic process may
                # not have, and which an exiting process waits for, even the child of a fork.
                self._process._popen = self._process._Popen(self._process)
        except Exception:
            self._stopped.wait()  # the loop is reading the socket, which must stay open
            raise

    def _watch(self) -> None:
        while not self._stopped.wait(_TICK):
            if not self.is_alive:
                # Children of its own may be holding its end of the socket open.
                self._hang_up()
            self._idle_ticks = 0 if self._stay() else self._idle_ticks + 1
            if self._idle_ticks > _IDLE_TICKS and not self.receiver.is_watching:
                with suppress(ValueError):
                    self._idle.remove(self)
                    return

    def _end(self) -> None:
        self._hang_up()
        if not self._is_busy:
            self._process.join(_CLOSE_TIMEOUT if self.has_values else _EXIT_TIMEOUT)
        if self._is_busy or self.is_alive:
            self._kill()

    def _kill(self) -> None:
        """With all that it has started, even if it is dead itself."""
        # psutil, which loky imports if it is there, finds the children that have left the group.
        if self.is_alive and (sys.platform == "win32" or sys.modules.get("psutil")):
            kill_process_tree(self._process)
        if sys.platform != "win32":
            if self.is_alive:
                os.kill(self._process.pid, signal.SIGKILL)  # it may have no group yet
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.join()

    def _hang_up(self) -> None:
        with suppress(OSError):
            self._line.shutdown(socket.SHUT_RDWR)


def _still_open(received: int) -> int:
    if not received:
        raise ConnectionResetError
    return received


def _stop_all() -> None:
    workers = list(_workers)
    for worker in workers:
        worker.stop_from_anywhere()
    for worker in workers:
        worker.ended.exception()


def _disown_all() -> None:
    """In the child of a fork, whose copy of a lifeline would let a worker outlive its parent."""
    global _workers
    for worker in _workers:
        worker.close_sockets()
    _workers = set()
    # loky starts this helper. Python 3.12 would wait for it at exit, though it is not our child.
    resource_tracker._resource_tracker._pid = None  # type: ignore[attr-defined]
    _no_fork.release()


_workers: set[_Worker] = set()
_no_fork = threading.Lock()  # while one is being started, with locks held and pipes open
at_exit(_stop_all, last=True)
on_fork(before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_disown_all)
