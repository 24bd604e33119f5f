"""The thread that talks to the store, so that the loop never waits for the store, and a lease never
waits for the loop. It lives while the pool holds or wants something, and while it is monitoring.
"""

from __future__ import annotations

import asyncio
import logging
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from functools import lru_cache
from math import inf
from operator import call
from pathlib import Path
from queue import Empty, SimpleQueue
from time import monotonic, sleep
from typing import Any, Final, NamedTuple

from .._executors.exiting import at_exit
from .._values.errors import SharedStoreError
from .._values.signal import call_from_anywhere
from .folder import default_folder
from .member import Demand, Member, Permit, Scope
from .option import Shared, without_secrets
from .protocol import SECOND, Misconfigured, Reply, Request, Store, StoreDown, WrongFormat

logger = logging.getLogger("cuepool")

_HEARTBEAT: Final = 0.25  # between requests while it holds slots, to notice a loss of records
_IDLE_HEARTBEAT: Final = 1.0  # and while it only monitors the store
_MONITOR_FOR: Final = 300.0  # after the pool was last used, or asked for its stats
_LINGER: Final = 2.0  # an idle thread that does not monitor ends after this
_RETRY: Final = 0.1
_FIRST_ANSWER_WITHIN: Final = 4.5
_FALL_BACK_AFTER: Final = 1.0  # with no answer
_WAIT_AT_EXIT: Final = 2.0


class Grant(NamedTuple):
    permits: list[list[Permit]]  # for each demand
    reply: Reply
    scopes: list[str]  # the names of those that the reply's refusals point to
    sent: float
    received: float


class Outage(NamedTuple):
    problem: str
    since: float
    is_fatal: bool  # tasks fail, and neither wait nor fall back


class Booking(NamedTuple):
    """A request for permits. `deliver` gets it back on `loop`, with the answer."""

    pool: Scope
    demands: list[Demand]
    wanted: int
    loop: asyncio.AbstractEventLoop
    deliver: Callable[[Booking, Grant | Outage], None]


class StoreClient:
    """Serves one pool in one process. Other threads `post` calls for its thread to make."""

    def __init__(self, shared: Shared, is_pool_open: Callable[[], bool]) -> None:
        """`is_pool_open` is a method, whose object the thread does not keep alive."""
        self.pid = os.getpid()
        self._shared = shared
        self._is_pool_open = weakref.WeakMethod(is_pool_open)
        self._store = shared.store or default_folder()
        self.label = f"the store of {shared.name!r} ({without_secrets(self._store)})"
        self.member = Member(shared.lease)
        self.outage: Outage | None = None
        self.held_until = -inf  # the end of the store's hold on the whole pool
        self._heartbeat = min(_HEARTBEAT, shared.lease / 6)
        # No lock is taken to post a call, so a fork can leave none locked.
        self._posted: deque[tuple[Any, ...]] = deque()
        self.post = self._posted.append
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._lock = threading.Lock()  # over the thread's start and end, and the watchdog's flags
        self._is_running = False
        self._booking: Booking | None = None
        self._latest_booking: Booking | None = None  # until it is answered, even if only posted
        self._loop: asyncio.AbstractEventLoop | None = None  # that of the permits
        self._is_busy = False  # the pool has work
        self._sent = self._monitor_until = -inf
        self._answer_due = inf
        self._has_reached = self._has_logged_outage = self._has_lease_ended = False
        _clients.add(self)
        at_exit(_flush_all, last=True)

    # On other threads

    def book(self, booking: Booking) -> None:
        self._latest_booking = booking
        self.post((self._take_booking, booking))
        self.wake()

    def start_alone(self, permit: Permit, pool: Scope, loop: asyncio.AbstractEventLoop) -> None:
        """Have the store told of a start that it did not grant, once it is back."""
        self.post((self._take_permit, permit, pool, loop, monotonic()))
        self.wake()

    def wake(self) -> None:
        """Send what has been posted now, and not with the next booking or heartbeat."""
        if self.pid != os.getpid():
            return
        self._wakeups.put(None)
        with self._lock:
            if not self._is_running:
                threading.Thread(target=self._run, name="cuepool-shared", daemon=True).start()
                self._is_running = True

    def monitor(self) -> None:
        """Keep `outage` and `held_until` up to date for a while, even if the pool is idle."""
        self._extend_monitoring()
        if not self._is_running and self._is_monitoring():
            with suppress(RuntimeError):  # the interpreter is exiting
                self.wake()

    def _extend_monitoring(self) -> None:
        self._monitor_until = monotonic() + _MONITOR_FOR
        if _monitors.get(self.label) is not self:
            _monitors[self.label] = self

    def _is_monitoring(self) -> bool:
        # A request would make a deleted folder again, so a folder is monitored only in trouble.
        if isinstance(self._store, Path) and self.outage is None and self.held_until == -inf:
            return False
        if monotonic() > self._monitor_until or _monitors.get(self.label) is not self:
            return False
        is_pool_open = self._is_pool_open()
        return is_pool_open is not None and is_pool_open()

    # On its thread

    def _run(self) -> None:
        done = threading.Event()
        name = "cuepool-shared-watchdog"
        try:
            with suppress(RuntimeError):  # the interpreter is exiting
                threading.Thread(target=self._watch, args=(done,), name=name, daemon=True).start()
            with closing(_LazyStore(self._store, self._shared)) as store:
                self._serve(store)
        finally:
            done.set()

    def _serve(self, store: Store) -> None:
        member, busy_at = self.member, monotonic()
        while True:
            if self.outage is not None:
                sleep(min(_RETRY, self._heartbeat))
            elif not (member.has_updates or self._booking):
                with suppress(Empty):
                    self._wakeups.get(timeout=self._heartbeat)
            self._is_busy = False
            self._run_posted()
            now = monotonic()
            if self._is_busy or self._booking or member.permits:
                self._is_busy, busy_at = True, now
                self._extend_monitoring()
            # With the store down, slots that it has yet to give back come free by themselves.
            has_updates = member.has_updates and (
                self.outage is None or now < busy_at + self._shared.lease
            )
            if has_updates or self._is_busy:
                self._exchange(store)
            elif self._is_monitoring():
                if now > self._sent + _IDLE_HEARTBEAT:
                    self._exchange(store)
            elif now > busy_at + _LINGER:
                with self._lock:
                    if not self._posted:
                        self._is_running, self.outage = False, None  # it would go out of date
                        return

    def _run_posted(self) -> None:
        while not self._wakeups.empty():
            self._wakeups.get()
        posted = self._posted
        while posted:
            call(*posted.popleft())
        if self._loop is not None and self._loop.is_closed():
            self.leave()

    def _take_booking(self, booking: Booking) -> None:
        self._booking, self._loop, self._is_busy = booking, booking.loop, True

    def _take_permit(
        self, permit: Permit, pool: Scope, loop: asyncio.AbstractEventLoop, when: float
    ) -> None:
        self._loop, self._is_busy = loop, True
        self.member.start_alone(permit, pool, when)
        self._log_outage()

    def leave(self) -> None:
        """The pool has no work, or will never run it."""
        if self._latest_booking is self._booking:
            self._latest_booking = None
        self._booking = self._loop = None
        self.member.leave()

    def _exchange(self, store: Store) -> None:
        member, booking, sent = self.member, self._booking, monotonic()
        request = booking and member.request(booking.pool, booking.demands, booking.wanted, sent)
        if request is None:
            booking, request = None, member.request(None, [], 0, sent)
            assert request is not None
        self._sent, self._answer_due = sent, sent + self._time_to_answer()
        try:
            reply = store.exchange(request)
        except Exception as error:
            self._answer_due = inf
            self._handle_failure(error)
            return
        self._answer_due, received = inf, monotonic()
        member.follow_store_clock(reply, received)
        self._check_lease()
        if self.outage is not None:
            self._end_outage()
        self._log_losses(reply)
        permits = member.answered(booking.demands if booking else [], reply)
        seconds_held = (reply.held_until - reply.now) / SECOND
        self.held_until = received + seconds_held if seconds_held > 0 else -inf
        self._has_reached = True
        if booking and permits is not None:
            scopes = [update["name"] for update in request["updates"]]
            self._deliver(Grant(permits, reply, scopes, sent, received))

    def _time_to_answer(self) -> float:
        """After this the watchdog declares an outage, without waiting for the store's timeout."""
        if self._shared.fallback:
            return min(_FALL_BACK_AFTER, self._shared.lease / 3)
        return inf if self._has_reached else _FIRST_ANSWER_WITHIN

    def _log_losses(self, reply: Reply) -> None:
        if reply.eviction.startswith("allkeys"):
            _warn_of_eviction(self.label, reply.eviction)
        if self.member.has_lost_records(reply):
            message = "%s has lost records, so limits may be exceeded: running pools restore theirs"
            logger.warning(message, self.label)

    def _handle_failure(self, error: Exception) -> None:
        member = self.member
        member.requeue()
        if not isinstance(error, StoreDown):
            error = StoreDown(f"{type(error).__name__}: {error}")
        outage = self._begin_outage(error)
        if outage.is_fatal and not self._has_reached:
            member.drop_updates()
        elif monotonic() > outage.since + self._shared.lease:
            member.drop_releases()
        if self._shared.fallback and not outage.is_fatal:
            member.lease_ends_at = inf  # running tasks go on alone, as new ones do
        self._deliver(outage)

    def _begin_outage(self, error: StoreDown) -> Outage:
        """Or go on with one. The watchdog calls this too."""
        is_fatal = isinstance(error, WrongFormat) or (
            not self._has_reached
            and (isinstance(error, Misconfigured) or not self._shared.fallback)
        )
        with self._lock:
            since = monotonic() if self.outage is None else self.outage.since
            self.outage = outage = Outage(str(error), since, is_fatal)
        self._log_outage()
        return outage

    def _log_outage(self) -> None:
        """Once, when it first affects any work. A fatal one is reported by its tasks' errors."""
        with self._lock:
            outage = self.outage
            if outage is None or outage.is_fatal or self._has_logged_outage or not self._is_busy:
                return
            self._has_logged_outage = True
        effect = "no task starts"
        if fallback := self._shared.fallback:
            effect = f"this process goes on alone with 1/{fallback} of the limits"
        logger.warning("%s is lost, so %s until it is back: %s", self.label, effect, outage.problem)

    def _end_outage(self) -> None:
        with self._lock:
            outage, self.outage = self.outage, None
            was_logged, self._has_logged_outage = self._has_logged_outage, False
        if outage is not None and was_logged:
            logger.warning("%s is back, after %.1f s", self.label, monotonic() - outage.since)

    def _deliver(self, answer: Grant | Outage) -> None:
        booking, self._booking = self._booking, None
        if booking is not None:
            if booking is self._latest_booking:
                self._latest_booking = None
            call_from_anywhere(booking.loop, booking.deliver, booking, answer)

    # On the watchdog's thread, since the first may be waiting for an answer

    def _watch(self, done: threading.Event) -> None:
        while not done.wait(self._heartbeat / 2):
            if monotonic() > self._answer_due:
                outage = self._begin_outage(StoreDown("it does not answer"))
                # The gate ignores a second answer to one booking.
                if (booking := self._latest_booking) is not None:
                    call_from_anywhere(booking.loop, booking.deliver, booking, outage)
                    del booking
            self._check_lease()

    def _check_lease(self) -> None:
        with self._lock:
            was_known = self._has_lease_ended
            self._has_lease_ended = monotonic() > self.member.lease_ends_at
            if was_known or not self._has_lease_ended or self.is_alone:
                return
        # A task with no key and a slot of the process's own has nothing to lose.
        jobs = [
            job
            for permit in self.member.permits.copy()
            if (job := permit.job) and (self._shared.concurrency or job.key is not None)
        ]
        if not jobs:
            return
        problem = f"the lease on {self.label} could not be renewed for {self._shared.lease:g} s"
        message = "%s, so %d running tasks may lose their slots and keys: their ctx.signal aborts"
        logger.error(message, problem, len(jobs))
        for job in jobs:
            attempt = job.current_attempt
            signal = None if attempt is None else attempt.signal
            if signal is not None and job.current_attempt is attempt:
                signal.abort(SharedStoreError(problem))

    @property
    def is_alone(self) -> bool:
        """Whether the pool's fallback applies now."""
        outage = self.outage
        return outage is not None and self._shared.fallback is not None and not outage.is_fatal

    # At exit

    def flush(self, deadline: float) -> None:
        """Wait until the store has heard what is posted, or could not be told."""
        if self.pid == os.getpid() and self._is_running and self._has_reached:
            # The second is read only after the request that follows the first.
            for _ in range(2):
                is_read = threading.Event()
                self.post((is_read.set,))
                self._wakeups.put(None)
                while self._is_running and monotonic() < deadline and not is_read.wait(0.05):
                    pass


class _LazyStore:
    """Opens the store at the first request, so that whatever goes wrong is that request's error."""

    def __init__(self, where: str | Path, shared: Shared) -> None:
        self._where, self._shared = where, shared
        self._store: Store | None = None

    def exchange(self, request: Request) -> Reply:
        self._store = self._store or self._open()
        return self._store.exchange(request)

    def close(self) -> None:
        if self._store is not None:
            self._store.close()

    def _open(self) -> Store:
        if isinstance(self._where, str):
            from .redis_store import RedisStore

            return RedisStore(self._where, self._shared.name)
        from .sqlite_store import SqliteStore

        return SqliteStore(self._where, self._shared.name, self._shared.lease)


@lru_cache(64)  # so that it is said once
def _warn_of_eviction(label: str, policy: str) -> None:
    logger.warning(
        "%s has the maxmemory-policy %s, so Redis can evict its rate history and holds while no "
        "process uses them: set a volatile-* policy or noeviction",
        label,
        policy,
    )


def _flush_all() -> None:
    deadline = monotonic() + _WAIT_AT_EXIT
    for client in list(_clients):
        client.flush(deadline)


_clients: weakref.WeakSet[StoreClient] = weakref.WeakSet()
# Only the latest pool of a name monitors its store, so short-lived pools leave no threads behind.
_monitors: weakref.WeakValueDictionary[str, StoreClient] = weakref.WeakValueDictionary()
