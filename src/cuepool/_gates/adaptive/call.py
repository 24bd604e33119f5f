"""What the controller remembers of one attempt."""

from __future__ import annotations

from math import inf

# So many first attempts in a row show how the service is, whatever becomes of the retries.
IN_A_ROW = 5


class Call:
    __slots__ = (
        "began",
        "held",
        "in_flight",
        "is_bad_item",
        "is_retry",
        "paced",
        "rate",
        "refused",
        "serial",
    )

    def __init__(self, serial: int, in_flight: int, began: float, is_retry: bool) -> None:
        self.serial = serial
        self.in_flight = in_flight  # as it started, itself included
        self.began = began
        self.is_retry = is_retry  # its task or its key has just failed, so it may be at fault
        self.is_bad_item = False  # and it keeps failing while others succeed, which is no news
        self.rate = inf  # the pacing rate as it started
        self.paced = False  # it had to wait for that rate
        self.held = 0.0  # the seconds of all holds before it
        self.refused = False
