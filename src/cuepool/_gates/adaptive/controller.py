"""Gives the outcome of each call to the part that can learn from it. The lowest limit wins.

Latency and timeouts each have a search of their own (latency.py, timeouts.py). Refusals may mean a
rate, a cap on calls at once, an outage, or nothing:

    if they come                     then
    at any load                      they are excused (background.py)
    at one number in flight          calls are kept under it, and not paced (cap.py)
    with no call accepted between    the rate is kept, and the gate for outages takes over
    otherwise                        the pacing rate is cut (pacing.py)

If cuts do not end them, the rate falls to the goodput between them. That finds a rate of any size
in a few steps, and a quota by the minute too.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import count, islice, takewhile
from math import inf

from ..gate import EPSILON
from .background import BackgroundLoss
from .cap import Cap
from .episodes import LONG_RUN, MARGIN, SAMPLE, Episode, goodput
from .latency import SLOW_START_GAIN, LatencyLimit
from .pacing import Pacing
from .sample import Sample
from .ticks import ClockTick
from .timeouts import TimeoutLimit

# Stands in for the latency until a call has succeeded.
_FIRST_GUESS = 0.05
# A clock may not move at all during a call.
_SHORTEST_CALL = 1e-6
# In calls: for the mean latency, and the search for a cap.
_MEMORY = 64
# In latencies. A hold is a waste if the refusals came from a limit after all.
_LONGEST_HOLD = 20


class Controller:
    def __init__(self, least: int, most: int) -> None:
        self._least = least
        self._queueing = LatencyLimit(least, most)
        self._timeouts = TimeoutLimit(least, most)
        self._pacing = Pacing()
        self._tick = ClockTick()
        self._cap = Cap(least)
        self._background = BackgroundLoss()
        self.is_down = False  # everything is being refused, so no limit explains it
        self.probe_gap = _FIRST_GUESS  # after which a limiter would have room again
        self._window = inf  # keeps calls that are slow to be refused from being replaced

        # What has happened so far.
        self._serial = count(1).__next__
        self._in_flight = self._successes = self._refusals = 0
        self.latency = _FIRST_GUESS  # the mean
        self.last_success = -inf
        self.retries_get_through = False  # so what is refused here need not be a bad item
        self._last_untried_refusal = -inf  # when that call began
        self._recent: deque[Sample] = deque(maxlen=2 * most + _MEMORY)
        self._episodes: deque[Episode] = deque(maxlen=2 * SAMPLE)
        self._flaps = False  # outages come by the clock, and not when a quota is spent

        # The last change of course.
        self._answered = 0  # calls up to this serial started before it
        self._is_cut = False  # it was a cut, which their refusals are charged to
        self._held_until = -inf
        self._held = 0.0  # the seconds of all holds that were charged

        # The latest hold for background loss.
        self._excused_until = -inf
        self._idle = 0.0  # its length, if every round of calls meets one

    @property
    def limit(self) -> int:
        cap = self._cap.at or inf
        # A queue that drains while the pool is held costs nothing. But a limit may refuse it all.
        unqueued = self._queueing.size * (1 + min(self._idle / self.latency, SLOW_START_GAIN))
        return int(
            min(
                # Retries that hang must leave room for calls that can be measured.
                unqueued + len(self._timeouts.likely_to_hang),
                self._timeouts.limit,
                cap if self._pacing.progress >= 1 else cap - 1,
                inf if self.is_down else max(self._window, self._least),
            )
        )

    @property
    def longest_hold(self) -> float:
        """For a refusal that names no wait. It is 0 while there may be a limit to look for."""
        return _LONGEST_HOLD * self.latency if self._background.is_proven else 0.0

    def opens_at(self, now: float) -> float:
        """The earliest instant for the next start."""
        pacing = self._pacing
        if self.is_down:
            return max(pacing.due, self._recent[-1].began + self.probe_gap)
        if pacing.due > now:
            pacing.kept_waiting = True
        if self._in_flight + 1 == self._cap.at:
            # The call that tests a cap starts between two others, or a rate would refuse it too.
            return max(pacing.due, self._recent[-1].began + self.latency / self._cap.at / 2)
        return pacing.due

    def start(self, now: float, failures: int) -> Sample:
        """`failures` counts those of the task so far, or of its key."""
        self._in_flight += 1
        call = Sample(self._serial(), self._in_flight, now, failures)
        self._background.start(call)
        self._timeouts.start(call)
        if call not in self._timeouts.likely_to_hang:
            self._queueing.start(call)
        self._pace(call)
        return call

    def succeeded(self, call: Sample, now: float) -> None:
        self.last_success = now
        self.retries_get_through |= call.failures > 0
        self._background.succeeded(call)
        latency = max(now - call.began, _SHORTEST_CALL)
        self._tick.note(call.began)
        self._tick.note(now)
        self._note_success(call, latency)
        # Calls that differ by a tick of the clock may have been equally quick.
        self._queueing.succeeded(call, max(latency, self._tick.blur), now)
        self.drop(call)

    def timed_out(self, call: Sample, now: float) -> None:
        self._timeouts.timed_out(call, now)
        self._failed(call)

    def refused(self, call: Sample, hold: float, now: float) -> None:
        """`hold` is how long the service has stopped every call for."""
        if not call.is_bad_item:
            self._note_refusal(call, hold, now)
        else:
            self._window += 1  # or such retries would fill it
            # A call that is not counted as refused passes for accepted, and so ends an outage.
            call.refused = self.is_down
            self._refusals += self.is_down
        self._failed(call)

    def refused_bad_run(self, call: Sample) -> None:
        """The refusals were of items in a row, and the cuts that they brought were for nothing."""
        self.is_down, self._window = False, inf
        self._slow_start(inf)
        self._start_history(self._recent[-1])
        self._failed(call)

    def drop(self, call: Sample) -> None:
        """The call has ended, and says nothing more of the load."""
        self._in_flight -= 1
        self._queueing.drop(call)
        self._timeouts.drop(call)

    def retry_delay(self, refusals: int) -> float:
        """How long a task or a key should let others go first.

        It doubles from one latency, up to a second or a few starts.
        """
        gap = 2 / self._pacing.rate
        longest = max(1, self.latency, 4 * gap)
        return min(max(self.latency, gap) * 2.0 ** min(refusals - 1, _MEMORY), longest)

    def _failed(self, call: Sample) -> None:
        self._background.failed(call)
        self.drop(call)

    def _pace(self, call: Sample) -> None:
        if not self._recent or self._was_idle(call):
            # With too little to do, goodput says nothing of the service.
            self._start_history(call)
        self._recent.append(call)
        self._window = max(self._window, call.in_flight)
        pacing = self._pacing
        call.rate, call.paced, call.held = pacing.rate, pacing.sets_the_pace, self._held
        pacing.start(call.began, self.latency)

    def _start_history(self, call: Sample) -> None:
        self._episodes.clear()
        accepted = call.serial - 1 - self._refusals
        self._episodes.append(Episode(call.began, accepted, self._refusals))

    def _note_success(self, call: Sample, latency: float) -> None:
        self._successes += 1
        self.latency += (latency - self.latency) / min(self._successes, _MEMORY)
        self._window += SLOW_START_GAIN
        if call.began >= self._excused_until - EPSILON:
            self._idle = 0.0
        if call.began >= self._episodes[-1].ended or self._successes == 1:
            self.is_down = False
        cap = self._cap.at
        if self._successes == 1:
            self._window = inf
            self._slow_start(2 * max(sum(not it.refused for it in self._recent), 1) / latency)
        elif 0 < cap <= call.in_flight and call.serial > self._answered and self._cap.gives_way():
            self._slow_start(cap / self.latency)

    def _note_refusal(self, call: Sample, hold: float, now: float) -> None:
        call.refused = True
        if not call.failures:
            self._last_untried_refusal = call.began
        refusals = self._refusals = self._refusals + 1
        for later in takewhile(lambda it: it.serial > call.serial, reversed(self._recent)):
            later.in_flight -= 1  # the service never counted this one
            refusals -= later.refused
        if self._background.excuses(hold):
            self._excuse(hold, now)
            return
        if call.serial > self._answered:
            if not hold:  # which stops every start anyway
                self._window = min(self._window, call.in_flight)
            self._answered, self._is_cut = self._recent[-1].serial, True
            self._note_episode(call, refusals)
            self._respond(call, hold, now)
        else:
            self._window -= 1
        if self._is_cut:
            newly_held = max(now + hold - max(self._held_until, now), 0)
            self._held_until = max(self._held_until, now + hold)
            self._held += newly_held
            starts_held = newly_held * min(self._pacing.rate, call.in_flight / self.latency)
            self._pacing.charge(starts_held, call.failures)

    def _excuse(self, hold: float, now: float) -> None:
        if now < self._excused_until and self._background.is_proven:
            self._idle = hold
        self._excused_until = now + hold
        # A pace lets a hold stop the calls that would all have been in flight by then.
        if (hold or self._background.is_proven) and not self._cap.at:
            self._slow_start(inf)

    def _was_idle(self, call: Sample) -> bool:
        """Whether the call came later than any retry delay or limit of ours can account for."""
        idle = call.began - max(self._recent[-1].began, self._pacing.due, self._held_until)
        return not self.is_down and idle > 2 * self.retry_delay(_MEMORY)

    def _slow_start(self, rate: float) -> None:
        last = self._recent[-1]
        self._pacing.slow_start(rate, last.began)
        self._answered, self._is_cut = last.serial, False

    def _note_episode(self, call: Sample, refused: int) -> None:
        """`refused` counts the refusals of all calls up to this one."""
        last, accepted = self._episodes[-1], call.serial - refused
        run = accepted - last.accepted
        if last.rounds and run <= 0:
            self._episodes[-1] = last._replace(
                ended=call.began,
                accepted=accepted,
                refused=refused,
                held=call.held,
                rounds=last.rounds + 1,
            )
            return
        # A rate may have held nothing back. Just after a pause, few are in flight at any rate.
        peak = max(it.in_flight for it in [call, *self._calls_before(call)])
        in_flight = self._cap.at or (inf if call.paced else 2 * peak + 2)
        rate = min(call.rate, in_flight / self.latency)
        self._episodes.append(
            Episode(call.began, accepted, refused, run, rate, call.held, rounds=1)
        )
        self.is_down = False
        (slow, slow_run), (fast, fast_run) = sorted([(rate, run), (last.rate, last.run)])
        if last.is_outage and 2 * slow < fast and min(run, last.run) >= LONG_RUN:
            # A quota allows the same number of calls at any rate.
            self._flaps = slow_run < MARGIN * fast_run

    def _calls_before(self, call: Sample) -> Iterator[Sample]:
        earlier = (it for it in reversed(self._recent) if it.serial < call.serial)
        return islice((it for it in earlier if not it.is_bad_item), _MEMORY)

    def _respond(self, call: Sample, hold: float, now: float) -> None:
        pacing, episode, cap = self._pacing, self._episodes[-1], self._cap.at
        accepted = list(takewhile(lambda it: not it.refused, self._calls_before(call)))
        if not self._successes:
            self.is_down = True
        elif self._cap.explains(call, accepted):
            pacing.slow_start(inf, now)
        elif (
            episode.rounds == 1
            and not cap
            and self._background.explains(self._episodes, self.latency)
        ):
            self._slow_start(max(it.rate for it in self._episodes))
            self._episodes.clear()
            self._episodes.append(episode)
        else:
            # An outage must not wear the rate down, so only its first refusal cuts.
            if episode.rounds == 1 or cap:
                refused_rate = min(episode.rate, (cap or inf) / self.latency)
                pacing.cut(refused_rate, goodput(self._episodes), episode.run)
            if episode.is_outage:
                self.is_down, self.probe_gap = True, max(2 / pacing.rate, now - call.began)
            # The service might have done more during a hold, so then goodput says too little.
            # Nor does it say much while only retries are refused, since they may be bad items.
            earlier = self._episodes[max(len(self._episodes) - 2, 0)]
            if not hold and self._last_untried_refusal > earlier.ended:
                self._fall_to_goodput(episode)
            pacing.restart(self._recent[-1].began)

    def _fall_to_goodput(self, episode: Episode) -> None:
        pacing = self._pacing
        is_long = episode.run >= LONG_RUN
        if episode.is_outage and is_long:
            if self._flaps:
                self._slow_start(pacing.rate)
            else:
                pacing.fall_to(goodput(self._episodes), episode.run)
        elif episode.is_outage or pacing.relapses > (0 if is_long else 1):
            # This is a rough figure, so aim above it and let a cut do the rest.
            pacing.fall_to(goodput(self._episodes) / MARGIN, episode.run)
