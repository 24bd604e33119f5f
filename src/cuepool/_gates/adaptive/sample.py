"""What the controller remembers of one attempt."""

from __future__ import annotations

from math import inf


class Sample:
    __slots__ = (
        "began",
        "failures",
        "held",
        "in_flight",
        "is_bad_item",
        "is_suspect",
        "paced",
        "rate",
        "refused",
        "serial",
    )

    def __init__(self, serial: int, in_flight: int, began: float, failures: int) -> None:
        self.serial = serial
        self.in_flight = in_flight  # as it started, itself included
        self.began = began
        self.failures = failures  # of its task so far, or of its key
        self.is_suspect = False  # the item may be at fault
        self.is_bad_item = False  # it is: it keeps failing while others succeed
        self.rate = inf  # the pacing rate as it started
        self.paced = False  # it had to wait for that rate
        self.held = 0.0  # the seconds of all holds before it
        self.refused = False
