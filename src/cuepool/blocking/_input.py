"""Input that is read off the loop, so that it may block or be tied to a thread.

The calling thread reads it, unless that could keep finished results waiting. Then a thread of its
own does, if `_affinity` allows that.
"""

from __future__ import annotations

import asyncio
import logging
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextvars import copy_context
from functools import partial
from typing import Any, NoReturn

from .._feed.call import Call
from .._feed.inputs import Input, SyncSource
from .._feed.sources import END, WAIT, Consumer, Source
from .._jobs.job import Job
from .._values import checks
from .._values.errors import add_note, raisable
from . import _holding
from ._affinity import is_thread_bound
from ._mailbox import Mailbox, current_mailbox
from ._portal import portal

logger = logging.getLogger("cuepool")

_READ_PATIENCE = 0.1  # seconds that a call's end waits for a read on the input's own thread
_READ_ELSEWHERE = (
    "cuepool: the input was read on a thread of its own; "
    "if it needs the calling thread, pass blocking.thread_bound(items)"
)


def read_off_loop(option: str, items: Any, mailbox: Mailbox | None = None) -> Any:
    """Wrap an input whose reading runs the user's code. Any other is left as it is."""
    kind = type(items)
    if kind in (list, range, tuple) or hasattr(kind, "__aiter__") or not checks.is_iterable(items):
        return items
    checks.items(option, items)  # the wrapper would hide its type
    if isinstance(items, Sized):
        return (_SequenceInput if checks.is_sequence(items) else _SizedInput)(items, mailbox)
    may_matter = mailbox is None or mailbox.has_results_due
    return _Input(items, mailbox, may_move=may_matter and not is_thread_bound(items))


class _Input(Input):
    def __init__(self, items: Any, mailbox: Mailbox | None, *, may_move: bool) -> None:
        self._items = items
        self._mailbox = mailbox  # None for that of whichever call opens it
        self._may_move = may_move

    def __iter__(self) -> Iterator[Any]:
        yield from self._items

    def _open_source(self, call: Call) -> Source:
        caller = self._mailbox or current_mailbox()
        if self._may_move and caller.has_results_due:
            return _OwnThreadSource(call, self._items, caller)
        return _ThreadSource(call, self._items, caller)


class _SizedInput(_Input):
    """It has all its items, so it does not go quiet."""

    def __init__(self, items: Any, mailbox: Mailbox | None) -> None:
        super().__init__(items, mailbox, may_move=False)
        self._size = len(items)

    def __len__(self) -> int:
        return self._size


class _SequenceInput(_SizedInput, Sequence[Any]):
    def __getitem__(self, index: Any) -> Any:
        return self._items[index]


class _ThreadSource(Source):
    """Read by the thread that serves `mailbox`, as far as the loop has room, and closed by it."""

    def __init__(self, call: Call, items: Iterable[Any], mailbox: Mailbox) -> None:
        self._call = call
        self._mailbox = mailbox
        self._input = SyncSource(call, items)  # used only by that thread
        self._in_hand: deque[Any] = deque()
        self._error: BaseException | None = None
        self._pulled = self._read = 0
        self._allowed: float = 0
        self._closed = False
        self._outer_jobs: list[Job] | None = None  # that the reading thread held before its reads
        self._demand: asyncio.Future[None] | None = None  # while the input idles and holds a slot
        self.is_reading = False  # a message is posted or under way, as far as the loop knows
        mailbox.open_inputs[self._close_input] = None

    # On the loop

    def connect(self, reader: Consumer) -> None:
        self._reader = reader

    def pull(self) -> Any:
        if self._in_hand:
            self._pulled += 1
            item = self._in_hand.popleft()
            if item is END and self._error is not None:
                try:
                    raise self._error
                finally:
                    self._error = None
            return item
        if self._closed:
            return WAIT if self.is_reading else END
        self._allowed = self._pulled + max(self._reader.room(), 1)
        if not self.is_reading:
            self.is_reading = True
            self._stop_idling()
            self._mailbox.post(self._read_on)
        return WAIT

    def close(self, reason: object) -> None:
        if not self._closed:
            self._closed = True
            self._stop_idling()
            self._mailbox.post(self._close_input)

    @property
    def has_item(self) -> bool:
        return any(item is not END for item in self._in_hand)

    def _wake_reader(self) -> None:
        if not self._call.closed:
            self._reader.wake()

    def _note_pause(self, jobs: list[Job]) -> None:
        """`jobs` are those of the wrapped generators that the input is in the middle of."""
        self.is_reading = False
        self._wake_reader()
        if jobs and not (self.is_reading or self._closed):
            self._demand = self._call.loop.create_future()
            watchdog = self._call.watch_idle_input(self._demand, jobs)
            self._demand.add_done_callback(watchdog.remove)
            self._demand.add_done_callback(self._fail_if_deadlocked)

    def _stop_idling(self) -> None:
        demand, self._demand = self._demand, None
        if demand is not None:
            demand.cancel()

    def _fail_if_deadlocked(self, demand: asyncio.Future[None]) -> None:
        error = None if demand.cancelled() else demand.exception()
        if error is not None and demand is self._demand:
            self._error = error
            self._in_hand.append(END)
            self.close(error)
            self._wake_reader()

    # On the reading thread

    def _read_on(self) -> None:
        if self._outer_jobs is None:
            self._outer_jobs = _holding.jobs()
        try:
            while self._read < self._allowed and not self._closed:
                item = self._input.pull()
                self._read += 1
                self._in_hand.append(item)
                if item is END:
                    self._close_input()
                if item is END or self._read >= self._allowed or self._mailbox.has_messages:
                    break
                if len(self._in_hand) == 1:
                    portal.send(self._wake_reader)  # the next item may be long in coming
        except Exception as error:
            self._error = raisable(error)
            self._in_hand.append(END)
            self._close_input()
        jobs = [it for it in _holding.jobs() if it.current_attempt and it not in self._outer_jobs]
        portal.send(partial(self._note_pause, jobs))

    def _close_input(self) -> None:
        self._input.close(None)
        self._mailbox.open_inputs.pop(self._close_input, None)


class _OwnThreadSource(Source):
    """A `_ThreadSource` with a thread of its own, which lasts from the first pull to the close."""

    def __init__(self, call: Call, items: Iterable[Any], caller: Mailbox) -> None:
        self._call = call
        self._caller = caller
        self._mailbox = Mailbox()
        self._source = _ThreadSource(call, items, self._mailbox)
        self._thread: threading.Thread | None = threading.Thread(
            target=copy_context().run, args=(self._serve,), name="cuepool-input", daemon=True
        )
        self._is_running = False

    def connect(self, reader: Consumer) -> None:
        self._source.connect(reader)

    def pull(self) -> Any:
        if self._thread is not None:
            thread, self._thread = self._thread, None
            thread.start()
            self._is_running = True
        try:
            return self._source.pull()
        except Exception as error:
            if any(isinstance(part, str) and "thread" in part.lower() for part in error.args):
                add_note(error, _READ_ELSEWHERE)
            raise

    def close(self, reason: object) -> None:
        self._thread = None
        self._source.close(reason)
        if self._is_running:
            self._call.busy[self] = None
            if self._source.is_reading:  # it may have gone quiet, and nothing can stop a read
                self._call.loop.call_later(_READ_PATIENCE, self._call.release, self)

    def _serve(self) -> None:
        stdin = sys.stdin  # were it collected at exit during a read, Python would abort
        try:
            while self._mailbox.open_inputs:
                self._mailbox.serve_next()
        except BaseException as error:
            self._caller.post(partial(_raise, error))
        portal.send(self._note_end)
        del stdin

    def _note_end(self) -> None:
        self._is_running = False
        if self._call.closed and self not in self._call.busy and self._source.has_item:
            logger.warning("an input gave an item after its call had ended, so it is dropped")
        self._call.release(self)


def _raise(error: BaseException) -> NoReturn:
    raise error
