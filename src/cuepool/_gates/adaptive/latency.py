"""Learns from latency how many calls a service takes at once before it queues them.

The window grows until latency is well above the unloaded one, and is then drained: cut to just
under what would leave no queue. What is measured there is the next reading of the unloaded latency.
The alarm is then judged again by that reading. So if the calls have simply become slower, or the
alarm was chance, the drain is undone.
"""

from __future__ import annotations

from math import ceil

from .cohort import FIRST_SIZE, Cohort, Reading, cohort_size
from .sample import Sample

# Latency over the unloaded one.
_CLEAR = 1.1
_QUEUED = 1.2
# In slow start, until it first meets a queue, the window opens by this much for each quick call,
SLOW_START_GAIN = 3
# up to this many times the calls in flight that were last seen to be clear.
_SLOW_START_LEAD = 16
# After that it grows by this factor, and by a power of it for clear readings in a row.
_GROWTH = 1.15
# A shallow drain cannot show that what passes for unloaded has a queue in it, so the first goes
# deeper.
_SHALLOW, _DEEP = 0.9, 0.7


class LatencyLimit:
    def __init__(self, least: int, most: int) -> None:
        self._least, self._most = least, most
        self.size = min(max(FIRST_SIZE, least), most)
        self._slow_start = (1.0 + SLOW_START_GAIN) * self.size  # its bound; 0 once it is over
        self._peak = self._step = 0
        self._may_hide_queue = True  # no deep drain has tested the unloaded latency
        self._unloaded: Reading | None = None
        self._queued: list[Reading] = []  # the alarm, and what led to each further drain since
        self._is_deep = False  # the last drain
        self._slow_start_at_alarm = 0.0
        self._cohort = Cohort(FIRST_SIZE, least_in_flight=0)

    def start(self, call: Sample) -> None:
        self._peak = max(self._peak, call.in_flight)
        self._cohort.offer(call)

    def succeeded(self, call: Sample, latency: float, now: float) -> None:
        self._measure(call, latency, now)
        if not self._slow_start:
            return
        if self._unloaded is None or self._unloaded.allows(latency):
            most = min(int(self._slow_start), (1 + SLOW_START_GAIN) * self._peak, self._most)
            self.size = max(min(self.size + SLOW_START_GAIN, most), self.size)
        elif not self._unloaded.allows(latency / 2):
            self.size = max(self.size - 1, ceil(self._cohort.least_in_flight), self._least)

    def drop(self, call: Sample) -> None:
        self._cohort.pending.discard(call)

    def _measure(self, call: Sample, latency: float, now: float) -> None:
        cohort = self._cohort
        cohort.measure(call, latency)
        if not cohort.is_done(patience=8 * self._most):
            return
        reading = cohort.close(now)
        if self._unloaded is None:
            self._unloaded = reading
            self._grow(reading.in_flight, reading)
        elif self._queued:
            self._judge_drain(reading, self._unloaded, self._queued[-1])
        else:
            self._judge_growth(reading, self._unloaded)

    def _judge_growth(self, reading: Reading, unloaded: Reading) -> None:
        slowdown, error = reading.over(unloaded)
        if slowdown - error < _CLEAR:
            if slowdown - error < 1:
                self._unloaded = unloaded.merged(reading)
            self._grow(reading.in_flight, unloaded)
        elif slowdown - 2.5 * error > _QUEUED:
            self._slow_start_at_alarm = self._slow_start
            self._is_deep, self._may_hide_queue = self._may_hide_queue, False
            self._drain(reading, (_DEEP if self._is_deep else _SHALLOW) / (slowdown - error))
        elif self._slow_start and slowdown - 3 * error < 1:
            self._unloaded = unloaded.merged(reading) if unloaded.is_thin else unloaded
            self._resize(self.size)
        else:
            self._step = self._slow_start = 0
            self._resize(self.size)

    def _judge_drain(self, reading: Reading, unloaded: Reading, queued: Reading) -> None:
        slowdown, error = reading.over(unloaded)
        relief, relief_error = queued.mean / reading.mean, queued.over(reading)[1]
        cut, can_cut = max(queued.in_flight / reading.in_flight, 1), self.size > self._least
        is_faster = reading.is_faster_than(unloaded)
        if 1 / _CLEAR - relief_error < relief < cut ** (1 / 3):
            # It made no difference.
            if slowdown - 2 * error > _CLEAR:
                self._may_hide_queue = True  # the service may have shrunk just then
            self._end_drain(reading.merged(queued) if reading.is_thin else reading)
        elif can_cut and slowdown - 2 * error > _CLEAR**2:
            # It was not enough.
            self._drain(reading, _SHALLOW / (slowdown - error))
        elif can_cut and (is_faster or (self._is_deep and relief > cut**0.8)):
            # Latency fell all the way with the load, so there may be a queue even here.
            self._unloaded, self._is_deep = reading if is_faster else unloaded.merged(reading), True
            self._drain(reading, _DEEP)
        else:
            replaces = unloaded.is_thin or abs(slowdown - 1) > 3 * error
            self._end_drain(reading if replaces else unloaded.merged(reading))

    def _end_drain(self, unloaded: Reading) -> None:
        alarm, self._queued, self._unloaded = self._queued[0], [], unloaded
        slowdown, error = alarm.over(unloaded)
        if slowdown - 3 * error < _CLEAR:
            self._slow_start = self._slow_start_at_alarm
        self._step, unqueued = 1, alarm.in_flight / max(slowdown - error, 1)
        self._resize(max(unqueued * _GROWTH, self.size + 1))

    def _grow(self, in_flight: float, unloaded: Reading) -> None:
        if self._slow_start:
            # The noisier the latency, the longer a queue takes to show.
            lead = _SLOW_START_LEAD / (1 + 3 * unloaded.noise)
            self._slow_start = max(self._slow_start, in_flight * lead)
            self._resize(self.size)
        else:
            growth, self._step = _GROWTH ** max(self._step, 1), min(self._step + 1, 5)
            self._resize(max(self.size * growth, self.size + 1))

    def _drain(self, queued: Reading, share: float) -> None:
        self._queued.append(queued)
        self._step = self._slow_start = 0
        self._resize(min(int(queued.in_flight * share + 0.25), self.size - 1))

    def _resize(self, size: float) -> None:
        self.size = round(min(max(size, self._least), self._most))
        # Only calls that nearly fill the window test it, so one that is not in use stays as it is.
        least_in_flight, affordable = (0.4, 0.6) if self._slow_start else (0.8, 4)
        calls = cohort_size(self._unloaded, free=self.size / 3, affordable=self.size * affordable)
        self._cohort = Cohort(calls, self.size * least_in_flight)
