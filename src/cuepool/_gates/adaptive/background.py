"""Tells the refusals that a limit causes from those that come at any load.

A limit refuses nothing at a rate that it has just sustained. So if refusals are as common well
below the best goodput as they were there, slowing down is no cure. They are then background loss,
and a token bucket excuses up to twice their share. A real limit may hide behind that, so the
verdict lapses and has to be reached again, ever less often.

Some items fail at any load too. Their retries show it, by failing while other calls succeed.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import inf, sqrt

from .call import IN_A_ROW, Call
from .episodes import MARGIN, SAMPLE, Episode, proven_rate

# Refusals that have become this many times as common, or as rare, are not the same as before.
_SURGE = 6
_BUCKET = 5
# What each refusal that is not excused leaves of the estimate.
_DECAY = 0.8
# The first verdict lapses after so many refusals in a row, and each lasts `_SURGE` times the last.
_FIRST_TERM = 32


class BackgroundLoss:
    def __init__(self) -> None:
        self.excused = 0  # in a row
        self.test_rate = inf  # to be refused at this rate would settle a doubt
        self._term = _FIRST_TERM
        self._refused = self._calls = self._tokens = self._highest_share = 0.0
        self._best: list[Episode] = []  # the sample with the best goodput

        self._retries_fail_since = inf  # none has succeeded since then
        self._untried_successes = 0  # of first attempts that began since
        self._lead = 0  # of successes over failed retries, since a first attempt failed
        # A limit lets retries through. If none ever gets through, it is items that are refused.
        self._bad_retries = 0.0  # or -inf, once one has

    @property
    def do_retries_fail(self) -> bool:
        return self._retries_fail_since < inf

    @property
    def is_proven(self) -> bool:
        """Whether it has accounted for every refusal for a good while."""
        return self.excused > _BUCKET

    def blames_item(self, failures: int) -> bool:
        """Whether a task or a key that has failed so often is itself at fault."""
        if failures > 1 and self._lead >= IN_A_ROW:
            return True
        return failures > 0 and self._untried_successes >= IN_A_ROW

    def succeeded(self, call: Call) -> None:
        self._lead = min(self._lead + 1, 2 * IN_A_ROW)
        if call.is_retry:
            self._retries_fail_since, self._untried_successes, self._bad_retries = inf, 0, -inf
        elif call.began >= self._retries_fail_since:
            self._untried_successes += 1

    def failed(self, call: Call) -> None:
        if call.is_retry:
            self._retries_fail_since = min(self._retries_fail_since, call.began)
        self._lead = max(self._lead - 1, 0) if call.is_retry else 0

    def note_bad_retry(self) -> None:
        self._bad_retries += 1

    def start(self, in_flight: int) -> None:
        if self._calls:
            self._calls += 1
            ended = max(self._calls - in_flight, 1)  # the others may yet be refused
            # It must not rise far, or the refusals of a limit would come to excuse themselves.
            share = min(self._refused / ended, self._highest_share)
            excused = min(2 * share, MARGIN)  # a limit that is far exceeded must empty the bucket
            # The refusals of all the calls in flight may come back together.
            if self._tokens < _BUCKET + excused * in_flight:
                self._tokens += excused

    def excuses(self, hold: float) -> bool:
        """Whether one more refusal is no more than the usual."""
        # A service that holds calls back protects itself, and each test of it would be slow.
        if self.excused >= self._term and not hold:
            self._term *= _SURGE
            self._calls = self._tokens = 0
        if self._tokens < 1:
            self.excused = 0
            self._refused *= _DECAY
            return False
        self._tokens -= 1
        self.excused += 1
        self._refused += 1
        return True

    def explains(self, episodes: Sequence[Episode], latency: float) -> bool:
        """A refusal has begun the last episode. Returns whether the cuts so far were no cure."""
        recent = [it for it in episodes if it.rounds]
        self.test_rate = inf
        if self._bad_retries >= IN_A_ROW:
            self._believe(episodes[0], episodes[-1])
            return True
        if len(recent) < SAMPLE:
            return False
        *earlier, latest = recent
        proven = partial(proven_rate, burst=min(it.run for it in recent[1:]) + 1, latency=latency)
        samples = (earlier[start:] for start in range(len(earlier) - 1))
        best = self._best = max(self._best or earlier, *samples, key=proven)
        sustained = proven(best)
        if latest.rate > MARGIN * sustained:
            if latest.rate < sustained:
                self.test_rate = MARGIN * sustained
            return False
        if _cut_has_helped(best, recent):
            return False
        self._best = []
        if _limit_has_fallen(best, recent):
            return False
        self._believe(best[0], latest)
        return True

    def _believe(self, first: Episode, last: Episode) -> None:
        # A slow call may be refused after an idle spell, and so come from before `first`.
        self._refused = max(last.refused - first.refused, 1)
        self._calls = self._refused + max(last.accepted - first.accepted, 0)
        self._tokens = _BUCKET
        # So few refusals may well be fewer than usual, by two standard errors.
        self._highest_share = (self._refused + 2 * sqrt(self._refused)) / self._calls


def _limit_has_fallen(best: Sequence[Episode], recent: Sequence[Episode]) -> bool:
    # One long run, before the fall or after it, can hide the short ones from an average.
    odds = _SURGE * best[-1].odds_since(best[0])
    if 2 * sum(it.run * odds < 1 for it in recent[1:]) >= len(recent):
        return True
    return recent[-1].odds_since(max(best[-1], recent[0])) > odds


def _cut_has_helped(best: Sequence[Episode], recent: Sequence[Episode]) -> bool:
    # Calls that bunch up on their way can make a limit refuse well below its rate.
    return recent[-1].odds_since(best[0]) > _SURGE * recent[-1].odds_since(recent[-2])
