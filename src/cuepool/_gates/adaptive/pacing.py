"""A rate of starts that a refusal cuts, and that then grows back: slowly, then ever faster."""

from __future__ import annotations

from math import inf, log, sqrt

from .episodes import LONG_RUN

# What a lone refusal leaves of the rate.
_CUT = 0.94
_SLOWEST = 1 / 60
# The rate is back where it was after this many starts for each refusal that it cost,
_STARTS_PER_REFUSAL = 50
# and this many seconds for each second of hold.
_SECONDS_PER_HOLD = 18
# The way back is at least this share of the last one.
_REMEMBERED = 0.75
# A refusal this early in the way back shows that the cut was not enough.
_RELAPSE = 0.4
# The most that one start adds: a share of the rate, and starts per latency.
_STEEPEST_SHARE = 0.25
_STEEPEST_PER_LATENCY = 3
# Timers cannot keep gaps shorter than this, so such starts catch up when they are late.
_CATCH_UP = 0.002


def _trial_after(run: int) -> float:
    """How many starts a rate that may be a fluke is kept for."""
    return max(2.0 * run, LONG_RUN / 2)


class Pacing:
    def __init__(self) -> None:
        self.rate = inf
        self.due = -inf
        self.kept_waiting = False
        self.relapses = 0
        self._depth = -log(_CUT)  # how far the logarithm of the rate climbs in the recovery
        self._starts = 0  # since the last cut
        self._recovery = 0.0  # how many starts undo that cut, or 0 in slow start
        self._cost = self._delay = 0.0  # in starts: of the refusals since, and of their holds
        self._shortest_recovery = 0.0
        self._longest_recovery = self._trial = inf

    @property
    def progress(self) -> float:
        """It is 1 when the rate that was refused is due to be tried again."""
        return self._starts / self._recovery if self._recovery else inf

    @property
    def sets_the_pace(self) -> bool:
        """Whether starts really go at this rate, and not as the event loop gets to them."""
        return self.kept_waiting and self.rate * _CATCH_UP <= 1

    def start(self, now: float, latency: float) -> None:
        # A rate that holds nothing back has not been tested, so it does not grow.
        if self.kept_waiting and self.rate < inf:
            steepest = min(self.rate * _STEEPEST_SHARE, _STEEPEST_PER_LATENCY / latency)
            self.rate += min(self.rate * self._slope(), steepest)
        gap = 1 / self.rate
        catches_up = self.kept_waiting and gap < _CATCH_UP
        self.due = max(self.due, now - _CATCH_UP if catches_up else now) + gap
        self.kept_waiting = self.kept_waiting and self.due <= now
        self._starts += 1

    def _slope(self) -> float:
        """The logarithm of the rate follows a line, and a parabola once it is back."""
        recovery = self._recovery
        if not recovery:
            return inf
        overdue = max(self._starts - recovery, 0) / min(recovery, _STARTS_PER_REFUSAL)
        # A hold puts off the next test of a higher rate, but is no reason to drag that test out.
        climb = min(recovery, self._cost / 2) if self._delay else recovery
        return self._depth / recovery - 2 * log(_CUT) * overdue / climb

    def cut(self, refused_rate: float, goodput: float, run: int) -> None:
        """Go below a rate that was refused after `run` calls: further with each relapse."""
        is_relapse = self._recovery and run < max(_RELAPSE * self._recovery, LONG_RUN)
        self.relapses = self.relapses + 1 if is_relapse else 0
        # After a hold, goodput understates the limit and each test of it is dear.
        was_held = self._delay > 0
        got_through = min(goodput / refused_rate, 1) * _CUT ** (
            1 if was_held else 1 + self.relapses
        )
        share = max(_CUT ** (2 ** min(self.relapses, 4)), 1 / 2, got_through)
        if was_held and run >= self._delay:
            share = _CUT ** (1 / 3)  # it lasted all that while, so the limit is near
        # The limit is likely to be half way between a deep cut and what was refused.
        self._depth = -log(share if was_held else min(sqrt(share), _CUT))
        self.rate = max(min(self.rate, refused_rate * share), _SLOWEST)
        self._trial = inf if self.relapses else _trial_after(run) * (2 if was_held else 1)
        if not self.relapses:
            # This refusal may have been cheap by luck, as at the very end of a quota's minute.
            self._shortest_recovery = _REMEMBERED * self._recovery
            # A rate that was fallen to is trusted more each time that it holds.
            self._longest_recovery *= 2
        self._recovery = self._cost = self._delay = 0

    def fall_to(self, rate: float, run: int) -> None:
        """Go straight to a measured rate. That may be a fluke, so it is soon put to the test."""
        if rate < self.rate:
            self.rate, self._longest_recovery = max(rate, _SLOWEST), _trial_after(run)

    def restart(self, last_start: float) -> None:
        self.due, self.kept_waiting, self._starts = last_start + 1 / self.rate, False, 0

    def charge(self, starts_held: float, failures: int) -> None:
        """Slow the way back, in proportion to what a refusal has cost."""
        # Or a task that waits for just as long would be the one to test the rate every time.
        self._cost += _STARTS_PER_REFUSAL + 2 * failures
        self._delay += _SECONDS_PER_HOLD * starts_held
        if starts_held:
            self._shortest_recovery = 0  # the service has named the cost itself
        recovery = max(self._cost + self._delay, self._shortest_recovery)
        self._recovery = min(recovery, self._longest_recovery, self._trial)

    def slow_start(self, rate: float, last_start: float) -> None:
        """Grow from `rate` as fast as is safe, since nothing is known to be in the way."""
        self.rate, self.relapses = rate, 0
        self._recovery = self._cost = self._delay = self._shortest_recovery = 0
        self._longest_recovery = self._trial = inf
        self.restart(last_start)
