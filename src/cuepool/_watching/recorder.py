"""Writes down what pools do, in bounded memory."""

from __future__ import annotations

import copy
import threading
import time
import weakref
from collections import deque
from typing import TypeAlias

from .._driver.driver import Driver
from .._jobs.events import AttemptFailure, Listener
from .._jobs.job import Job
from .bottlenecks import Bottlenecks
from .outcome import RETRIED, UNFINISHED, error_type, outcome_of
from .snapshot import PastAttempt, Snapshot, Track
from .text import label_of

_MOST_TRACKS = 8  # later pools share the last
_LOAD_WINDOW = 0.05

# The fields of a `PastAttempt` that are known when it starts.
_Start: TypeAlias = tuple[int, int, str, str | None, int, float, float]


class Recording:
    """What the pools of one timeline share. They may be on different threads."""

    def __init__(self, max_attempts: int) -> None:
        self.lock = threading.RLock()  # a signal handler may ask for a summary
        self.attempts: deque[tuple[object, ...]] = deque(maxlen=max_attempts)
        self.origin: float | None = None
        self.recorders: weakref.WeakSet[Recorder] = weakref.WeakSet()
        self._tracks: list[Track] = []

    def next_track(self, pool_name: str | None) -> Track:
        if len(self._tracks) < _MOST_TRACKS:
            self._tracks.append(Track(len(self._tracks) + 1, pool_name))
        self._tracks[-1].pools += 1
        return self._tracks[-1]

    def snapshot(self) -> Snapshot:
        with self.lock:
            unfinished = [it for recorder in self.recorders for it in recorder.catch_up()]
            tracks, finished = copy.deepcopy(self._tracks), list(self.attempts)
        dropped = sum(track.attempts for track in tracks) - len(finished)
        return Snapshot(tracks, [*map(PastAttempt._make, finished), *unfinished], dropped)


class Recorder(Listener):
    """Follows one pool, from its first task on."""

    _track: Track
    _bottlenecks: Bottlenecks

    def __init__(self, recording: Recording, driver: Driver) -> None:
        self._recording = recording
        self._lock = recording.lock
        self._driver = driver
        self._origin: float | None = None
        self._now = 0.0
        self._levels = (0, 0, 0, driver.scheduler.concurrency)
        self._levels_since = 0.0
        self._load_mark = (0.0, 0.0)  # a time, and its thread's processor time then
        self._has_work = False
        self._in_step = False  # the loop has not been free since a job came or went
        self._starts: dict[Job, tuple[_Start, int]] = {}  # each with its key's limit
        self._slots: dict[Job, int] = {}
        self._errors: dict[Job, str] = {}  # each attempt's own, which need not be its task's

    def submitted(self, job: Job, now: float) -> None:
        with self._lock:
            if self._origin is None:
                self._join(now)
            seconds = self._advance(now)
            if self._in_step:
                self._track.blocked += seconds
            self._in_step = self._has_work = True
            self._bottlenecks.arrives(job)

    def began(self, job: Job, now: float) -> None:
        id = label_of(job.id)
        key = None if job.key is None else label_of(job.key)
        with self._lock:
            track = self._track
            self._advance(now)
            self._slots[job] = slot = track.take_slot()
            start = (track.number, slot, id, key, job.attempt, job.waited, self._now)
            self._starts[job] = start, 1 if job.lane is None else job.lane.limit
            self._bottlenecks.starts(job)
            self._look()

    def ended(self, job: Job, now: float) -> None:
        with self._lock:
            self._track.free_slot(self._slots.pop(job))

    def failed(self, job: Job, failure: AttemptFailure, now: float) -> None:
        self._errors[job] = error_type(failure.error)

    def retrying(self, job: Job, error: BaseException, delay: float, now: float) -> None:
        with self._lock:
            self._conclude(job, now, RETRIED, error_type(error))
            self._bottlenecks.waits_again(job)

    def settled(self, job: Job, now: float) -> None:
        with self._lock:
            self._conclude(job, now, *outcome_of(job))
            self._in_step = True

    def stepped(self, now: float) -> None:
        if self._has_work:
            with self._lock:
                self._advance(now)
                self._look()
                if self._now > self._load_mark[0] + _LOAD_WINDOW:
                    self._measure_load()

    def catch_up(self) -> list[PastAttempt]:
        """Account for the time up to now, and return the attempts that are under way."""
        clock = self._driver.clock
        if self._has_work and clock.loop.is_running():
            self._advance(clock.now())
        self._book_levels()
        return [
            PastAttempt(*it, self._now, UNFINISHED, None) for it, _ in list(self._starts.values())
        ]

    def _join(self, now: float) -> None:
        recording = self._recording
        if recording.origin is None:
            recording.origin = now
        self._origin = recording.origin
        self._now = self._levels_since = max(now - self._origin, 0.0)
        self._load_mark = (self._now, time.thread_time())
        self._track = recording.next_track(self._driver.name)
        self._bottlenecks = Bottlenecks(self._driver, self._track.held)
        recording.recorders.add(self)

    def _advance(self, loop_time: float) -> float:
        """Book the time since the last event to the state that it left. Returns that time."""
        assert self._origin is not None
        then, now = self._now, loop_time - self._origin
        if now <= then:
            if not self._has_work:
                self._origin = loop_time - then  # another loop's clock can be behind
            return 0.0
        self._now = now
        self._bottlenecks.charge(now - then)
        return now - then

    def _look(self) -> None:
        scheduler = self._driver.scheduler
        self._in_step = False
        self._has_work = scheduler.has_jobs or bool(self._driver.feeds)
        levels = (scheduler.running, scheduler.queued, scheduler.retrying, scheduler.concurrency)
        if levels != self._levels or not self._has_work:
            self._book_levels()
            self._levels = levels
        self._bottlenecks.look(len(self._slots))

    def _measure_load(self) -> None:
        (since, before), used = self._load_mark, time.thread_time()
        self._load_mark = (self._now, used)
        # Well above 1, the loop's clock is not the real one.
        if 0.85 < (used - before) / (self._now - since) < 1.1:
            self._track.computing += self._now - since

    def _book_levels(self) -> None:
        track = self._track
        track.series.spread(self._levels_since, self._now, self._levels)
        track.end = max(track.end, self._now)
        self._levels_since = self._now

    def _conclude(self, job: Job, now: float, outcome: str, error: str | None) -> None:
        track = self._track
        self._advance(now)
        self._bottlenecks.leaves(job)
        track.outcomes[outcome] += 1
        own_error = self._errors.pop(job, None)
        if error is not None:
            error = own_error or error
            track.errors.add(error, 1)
        if job in self._starts:
            start, key_limit = self._starts.pop(job)
            _, _, _, key, _, waited, began = start
            seconds = job.duration(now)
            track.attempts += 1
            track.waiting.add(waited)
            track.running.add(seconds)
            track.series.count(outcome, began + seconds)
            if key is not None:
                track.keys.add(key, seconds, key_limit)
            self._recording.attempts.append((*start, began + seconds, outcome, error))
