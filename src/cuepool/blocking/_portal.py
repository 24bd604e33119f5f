"""The one event loop behind every blocking pool and stream, and the way in from other threads."""

from __future__ import annotations

import asyncio
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from queue import Empty, SimpleQueue

from .._executors import exiting
from .._values.errors import PoolError
from .._values.forks import on_fork

_FORK_PATIENCE = 1.0  # seconds that a fork waits for a loop that the user's code is holding up


class Portal:
    """Its thread starts with the first call, and sleeps while there is nothing to do."""

    def __init__(self) -> None:
        self._loops: list[asyncio.AbstractEventLoop] = []  # of threads that raced to start one
        # Closing one would take its sockets out of a selector that the parent shares.
        self._parents_loops: list[asyncio.AbstractEventLoop] = []
        self.loop: asyncio.AbstractEventLoop | None = None
        self._inbox: deque[tuple[Context, Callable[[], object]]] = deque()
        self._wake_up: list[bool] = []  # not empty while the loop is on its way to the inbox
        self._forks: dict[int, SimpleQueue[None]] = {}  # by the thread that is forking

    @property
    def is_this_thread(self) -> bool:
        return asyncio._get_running_loop() is self.loop is not None

    def send(self, fn: Callable[[], object]) -> None:
        """Have the loop call `fn` ahead of all that is sent later, and do not wait."""
        loop = self.loop or self._start()
        self._inbox.append((copy_context(), fn))
        if not self._wake_up:
            # Other senders rely on a wake-up, so they see it only once it is on its way.
            wake_up = [True]
            loop.call_soon_threadsafe(self._wake, wake_up)
            self._wake_up = wake_up

    def _wake(self, wake_up: list[bool]) -> None:
        wake_up.clear()
        try:
            self.flush()
        except BaseException:
            asyncio.get_running_loop().call_soon(self._wake, [])
            raise

    def flush(self) -> None:
        """On the loop: make the calls that have been sent."""
        for _ in range(len(self._inbox)):
            if self._inbox:  # a hook may have flushed meanwhile
                context, fn = self._inbox.popleft()
                context.run(fn)

    def _start(self) -> asyncio.AbstractEventLoop:
        _refuse_green_threads()
        exiting.hook_before(self)
        started: SimpleQueue[Exception | None] = SimpleQueue()
        threading.Thread(
            target=Context().run, args=(self._run, started), name="cuepool-loop", daemon=True
        ).start()
        if (error := started.get()) is not None:
            raise error
        assert self.loop is not None
        return self.loop

    def _run(self, started: SimpleQueue[Exception | None]) -> None:
        try:
            loop = asyncio.new_event_loop()
        except Exception as error:
            started.put(error)
            return
        self._loops.append(loop)
        self.loop = self._loops[0]
        started.put(None)
        while loop is self.loop:
            # A task that raises one of these stops the loop. Its caller gets it all the same.
            with suppress(KeyboardInterrupt, SystemExit):
                loop.run_forever()
        loop.close()

    def pause_for_fork(self) -> None:
        """Hold the loop between two callbacks, so that the child finds no pool in mid-step."""
        if self.loop is None or self.is_this_thread:
            return
        paused: SimpleQueue[None] = SimpleQueue()
        forked = self._forks[threading.get_ident()] = SimpleQueue()

        def pause() -> None:
            paused.put(None)
            with suppress(Empty):
                forked.get(timeout=_FORK_PATIENCE)

        self.send(pause)
        with suppress(Empty):
            paused.get(timeout=_FORK_PATIENCE)

    def resume_after_fork(self) -> None:
        if (forked := self._forks.pop(threading.get_ident(), None)) is not None:
            forked.put(None)

    def forget_parent(self) -> None:
        self._parents_loops += self._loops
        self.loop, self._loops, self._wake_up = None, [], []
        self._inbox.clear()
        self._forks.clear()


def _refuse_green_threads() -> None:
    """All of them share one thread of the system's, in which asyncio sees one running loop."""
    monkey = sys.modules.get("gevent.monkey")
    if monkey is not None and monkey.is_module_patched("threading"):
        raise PoolError(
            "cuepool.blocking needs real threads, and gevent's patch_all() has replaced them: "
            "run it in a process that is not patched, such as a gthread worker of gunicorn"
        )


portal = Portal()
# Hooks that come before a fork run latest first. Those of `logging` and of the thread executor,
# which `hook_before` imports, take locks that the loop may need on its way to the pause.
exiting.hook_before(Portal)
on_fork(
    before=portal.pause_for_fork,
    after_in_parent=portal.resume_after_fork,
    after_in_child=portal.forget_parent,
)
