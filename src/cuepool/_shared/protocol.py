"""The one interface of a store: a request goes in, and in one atomic step a reply comes out.

Times and durations are whole microseconds on the store's clock. A *scope* is the pool as a whole,
or one key. A *member* is one pool in one process. A running task holds a *slot* in the pool's
scope and one in its key's.
"""

from __future__ import annotations

from typing import Final, NamedTuple, Protocol, TypedDict

FORMAT: Final = 1  # of all that is stored
SECOND: Final = 1_000_000
POOL: Final = "pool"  # the name of the pool's scope; a key's is its hash

# A rate's history counts starts in this many buckets to a window, so its size is bounded.
BUCKETS: Final = 200
# After a loss nothing starts for this long, so that every member has time to restore its part.
RECOVERY: Final = 5 * SECOND // 4

# Why a demand was refused.
FULL: Final = 1  # no slot is free, or it is another member's turn for it
RATE_LIMITED: Final = 2
HELD: Final = 3

# The kinds of `Change`.
MOVED: Final = 0  # a start came at another time than was booked, or with no booking
RETURNED: Final = 1  # it never came
CORRECTED: Final = 2  # its cost was not the estimate
RESTORED: Final = 3  # the store had lost it

LIFT: Final = -1  # as the `hold` of a `ScopeUpdate`: end the hold


class RateLimit(NamedTuple):
    """A `Rate`, as a store takes it."""

    unit: str  # empty for starts
    per: int
    limit: float
    burst: float  # or 0


class Change(NamedTuple):
    """Adds `amount` to a bucket of the history that has this `unit` and `per`."""

    kind: int
    unit: str
    per: int
    bucket: int
    amount: float
    due: float  # if RESTORED, the next start on the even schedule


class ScopeUpdate(TypedDict):
    """What a member says of one scope."""

    name: str
    slots: int  # all that it holds, so to say it twice does no harm
    limit: int  # on the slots of all members, or 0 for none
    rates: tuple[RateLimit, ...]
    limits_id: int  # the same for members whose limits are the same
    hold: int  # the time until which nothing may start, 0, or LIFT
    changes: list[Change]


class WireDemand(NamedTuple):
    """A member asks for so many starts, with one key or none, and one cost."""

    scope: int  # the index of its key in `Request.updates`, or 0 with no key
    starts: int
    cost: dict[str, float]
    # The slots that each takes. A task can borrow either from the one that awaits it.
    slots: int = 1
    key_slots: int = 1


class Request(TypedDict):
    format: int
    member: str
    serial: int  # rises, so that a request which was overtaken can be ignored
    lease: int
    epoch: int  # that of the member's last reply, or 0
    seen: int  # the time of that reply
    updates: list[ScopeUpdate]  # the pool's comes first
    demands: list[WireDemand]
    wanted: int  # the starts that it has use for, demanded or not; -1 keeps its position in line


class Refusal(NamedTuple):
    scope: int  # an index in `Request.updates`
    reason: int
    opens_in: int  # until a start may be possible, as far as is known
    ask_in: int  # until the member should ask again


class Reply(NamedTuple):
    now: int
    # A new epoch begins when the store has lost what came after `intact_until`. A request from an
    # earlier one gets nothing and makes no `Change`, since its member has first to restore that.
    epoch: int
    intact_until: int
    kept_until: int  # after this the store may forget everything, and has then lost nothing
    held_until: int  # the end of the latest hold on the whole pool
    is_contended: bool  # another member waits for a slot in one of these scopes
    starts: list[list[int]]  # for each demand, how long after `now` each granted start is
    refusals: list[Refusal]
    eviction: str = ""  # the `maxmemory-policy` of a Redis that may evict keys


class StoreDown(Exception):
    """The request may or may not have taken effect. The message holds no secret."""


class Misconfigured(StoreDown):
    """Waiting will not help: the password, the permissions or the installation must change."""


class WrongFormat(Misconfigured):
    def __init__(self, found: object) -> None:
        super().__init__(
            f"it holds format {found}, and this version of cuepool knows format {FORMAT}: "
            "upgrade cuepool, or use another name"
        )


class Store(Protocol):
    """Connects when it needs to. Only one thread uses it, and that is never a loop's."""

    def exchange(self, request: Request) -> Reply: ...

    def close(self) -> None: ...


def bucket_width(per: int) -> int:
    return -(-per // BUCKETS)


def amount_of(unit: str, cost: dict[str, float]) -> float:
    return cost.get(unit, 0) if unit else 1
