"""Tells the failures that load causes from those that would come at any load.

Some items always fail. Their retries show it, by failing while other calls succeed.

Other refusals come at random. A limit refuses nothing at a rate that it has just sustained, so if
they are as common well below the best goodput as they were there, slowing down is no cure. A token
bucket then excuses that share of calls. A real limit may hide behind it, so the verdict lapses and
has to be reached again, ever less often.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import inf, sqrt

from .episodes import LONG_RUN, MARGIN, SAMPLE, Episode, proven_rate
from .sample import Sample

# So many first attempts in a row show how the service is, whatever becomes of the retries.
IN_A_ROW = 5
# Refusals that have become this many times as common are not the same as before.
_SURGE = 6
_BUCKET = 5
# A limit that is far exceeded must empty the bucket, whatever share was measured.
_MOST_EXCUSED = 0.75
# What each refusal that is not excused leaves of the share.
_DECAY = 0.8
# The first verdict lapses after so many refusals in a row, and each lasts `_SURGE` times the last.
_FIRST_TERM = 32


class BackgroundLoss:
    def __init__(self) -> None:
        # What retries and first attempts show of items.
        self.untried_failures = 0  # in a row
        self._last_success = self._last_untried_failure = 0  # their serials
        self._retries_fail_since = inf  # none has succeeded since then
        self._untried_successes = 0  # of first attempts that began since
        self._lead = 0  # of successes over failed retries, since a first attempt failed
        self._has_retry_succeeded = self._has_been_down = False

        # The verdict on random refusals.
        self._best: list[Episode] = []  # the sample with the best goodput
        self._share = self._tokens = 0.0
        self._excused = 0  # in a row
        self._term = _FIRST_TERM

    @property
    def is_proven(self) -> bool:
        """Whether it has accounted for every refusal for a good while."""
        return self._excused > LONG_RUN

    def start(self, call: Sample) -> None:
        """Mark a call whose failure would be no news, or else let it earn its share of tokens."""
        others_succeed = self._untried_successes >= IN_A_ROW
        if call.failures:
            call.is_bad_item = others_succeed or (call.failures > 1 and self._lead >= IN_A_ROW)
            call.is_suspect = call.is_bad_item or not (
                self._has_retry_succeeded or self._has_been_down
            )
        if not call.is_bad_item:
            # A limit lets retries through. If none ever gets through, it is items that are refused.
            share = 1 / 2 if others_succeed and not self._has_retry_succeeded else self._share
            # The refusals of all the calls in flight may come back together.
            if self._tokens < _BUCKET + share * call.in_flight:
                self._tokens += share

    def succeeded(self, call: Sample) -> None:
        self._last_success = max(self._last_success, call.serial)
        if call.serial > self._last_untried_failure:
            self.untried_failures = 0
        self._lead = min(self._lead + 1, 2 * IN_A_ROW)
        if call.failures:
            self._retries_fail_since, self._untried_successes = inf, 0
            self._has_retry_succeeded = True
        elif call.began >= self._retries_fail_since:
            self._untried_successes += 1

    def failed(self, call: Sample) -> None:
        if call.failures:
            self._retries_fail_since = min(self._retries_fail_since, call.began)
            self._lead = max(self._lead - 1, 0)
            return
        self._lead = 0
        if call.serial > self._last_success:
            self.untried_failures += 1
            self._last_untried_failure = call.serial
            self._has_been_down |= self.untried_failures >= IN_A_ROW

    def excuses(self, hold: float) -> bool:
        """Whether one more refusal is no more than the usual."""
        # A service that holds calls back protects itself, and each test of it would be slow.
        if self._excused >= self._term and not hold:
            self._term *= _SURGE
            self._share = self._tokens = 0
        if self._tokens < 1:
            self._excused = 0
            self._share *= _DECAY
            return False
        self._tokens -= 1
        self._excused += 1
        return True

    def explains(self, episodes: Sequence[Episode], latency: float) -> bool:
        """A refusal has begun the last episode. Returns whether the cuts so far were no cure."""
        recent = [it for it in episodes if it.rounds]
        if len(recent) < SAMPLE:
            return False
        *earlier, latest = recent
        proven = partial(proven_rate, burst=min(it.run for it in recent[1:]) + 1, latency=latency)
        samples = (earlier[start:] for start in range(len(earlier) - 1))
        best = self._best = max(self._best or earlier, *samples, key=proven)
        if latest.rate > MARGIN * proven(best):
            return False
        self._best = []
        if latest.odds_since(recent[-SAMPLE]) > _SURGE * latest.odds_since(min(best[0], recent[0])):
            return False  # the limit has fallen
        # A slow call may be refused after an idle spell, and so come from before the sample.
        refused = max(latest.refused - best[0].refused, 1)
        calls = refused + max(latest.accepted - best[0].accepted, 0)
        # So few refusals may well be fewer than usual, by three standard errors.
        self._share = min((refused + 3 * sqrt(refused)) / calls, _MOST_EXCUSED)
        self._tokens = _BUCKET
        return True
