"""The history of refusals, and what it shows of the rate that a service sustains."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, sqrt
from typing import NamedTuple

from ..gate import EPSILON

# It takes this many episodes to measure anything.
SAMPLE = 3
# Fewer accepted calls than this are too few to count on.
LONG_RUN = 16
# Two rates or counts differ beyond doubt when one is under this share of the other.
MARGIN = 0.75


class Episode(NamedTuple):
    """Some accepted calls, and then the refusals that came before the next was accepted."""

    ended: float  # when the last refused call began
    accepted: int = 0  # since the first episode, as is `refused`
    refused: int = 0
    run: int = 0  # the calls accepted in this one
    rate: float = 0  # of starts, when the refusals began
    held: float = 0  # the seconds of all holds up to `ended`
    rounds: int = 0  # of refusals: calls that were in flight together make one

    @property
    def is_outage(self) -> bool:
        """Nothing is being accepted, if only until the limiter has room again."""
        return self.rounds > 2

    def goodput_since(self, earlier: Episode) -> float:
        """A limiter is spent at the end of both, so no burst can have flattered this."""
        span = self.ended - earlier.ended
        return max(self.accepted - earlier.accepted, 1) / span if span > 0 else inf

    def odds_since(self, earlier: Episode) -> float:
        """Refusals for each accepted call."""
        return max(self.refused - earlier.refused, 1) / max(self.accepted - earlier.accepted, 1)


def goodput(episodes: Sequence[Episode]) -> float:
    """The best of the last few: one long gap may be an outage, and two short runs chance."""
    sample = SAMPLE if episodes[-1].run < LONG_RUN else 2
    if len(episodes) <= sample:
        return inf
    return max(episodes[it].goodput_since(episodes[it - 1]) for it in range(-sample, 0))


def proven_rate(sample: Sequence[Episode], burst: int, latency: float) -> float:
    """What the service has surely sustained, if a hold earns fewer than `burst` calls."""
    first, last = sample[0], sample[-1]
    accepted, span = last.accepted - first.accepted, last.ended - first.ended
    # A cap allows any rate for less than a latency.
    rate, held = (accepted - sqrt(max(accepted, 0))) / max(span, latency), last.held - first.held
    if not held:
        return rate
    return max(rate, (accepted - burst * (len(sample) - 1)) / max(span - held, EPSILON))
