"""What can hold a run back, and which option to change for each."""

from __future__ import annotations

from typing import NamedTuple


class Cause(NamedTuple):
    name: str
    advice: str


SLOTS = Cause(
    "too few slots",
    "Every slot was taken. Raise concurrency=, if the service can take more.",
)
KEY = Cause(
    "a hot key",
    "Tasks waited for their key while slots stood idle. Use a finer key=, or raise "
    "per_key_concurrency= if order does not matter. If the input is grouped by key, pass it as a "
    "list or raise buffer=.",
)
RATE = Cause(
    "the pool's rate",
    "Tasks waited for the rate. Raise rate=, if the service allows it.",
)
KEY_RATE = Cause(
    "a key's rate",
    "Tasks waited for their key's rate. Raise per_key_rate=, if the service allows it.",
)
HOLD = Cause(
    "overloads",
    "The service refused calls, so the pool or a key waited. Set a rate= or per_key_rate= just "
    "under the service's limit, or let Adaptive find it.",
)
ADAPTIVE = Cause(
    "the limit that Adaptive found",
    "Adaptive spaced starts out, because the service refused them at a higher rate. If you know "
    "its limit, set it as rate=.",
)
OUTAGE = Cause(
    "an outage",
    "Calls kept failing, so tasks waited for the service to come back. No limit of the pool is to "
    "blame. A breaker= with a short give_up= fails them sooner.",
)
BACKOFF = Cause(
    "backoff",
    "Tasks waited to be retried, or behind one that did. Lower min_delay= or max_delay= in "
    "retry=, or give up sooner with retry_if=. A Retry-After from the service counts here too.",
)
SOURCE = Cause(
    "too little input (a slow source)",
    "There was room for more, and the input did not supply it. Speed up the source, or read it "
    "in batches. A higher concurrency= will not help.",
)
BUFFER = Cause(
    "too little input (a small buffer)",
    "No more could be read, because the window was full. Raise buffer= (for a stream, "
    "concurrency= too, or pass ordered=False), or speed up whatever takes the results.",
)
INPUT = Cause(
    "too little input (nothing to start)",
    "Slots stood idle with no task waiting. Submit more at a time, as map() does, or start the "
    "longest tasks first with priority=. A higher concurrency= will not help.",
)
TAIL = Cause(
    "the last few tasks",
    "All the input had been read, and slots stood idle while the last tasks ran. Start the longest "
    "first with priority=, or cut slow calls short with timeout= and retry=. A higher "
    "concurrency= will not help.",
)
BLOCKED = Cause(
    "too little input (a source that blocks)",
    "The event loop was caught up in the input, key= or a hook. Make the source async, or use "
    "cuepool.blocking, which reads it on the caller's thread.",
)
WORKERS = Cause(
    "busy workers",
    "Tasks had a slot and waited for a worker or for the event loop. Use another executor=, or "
    "give it more cores. A higher concurrency= will not help.",
)
BUSY_LOOP = Cause(
    "a busy event loop",
    "The loop's thread was computing nearly all the time. Move the computing to "
    'executor="process", or do more in each task. A higher concurrency= will not help.',
)
PAUSED = Cause("a pause", "The pool or a key was paused. Call resume() sooner.")
OTHER_PROCESSES = Cause(
    "other processes",
    "Tasks waited for shared slots or keys that other processes held. Raise concurrency= in all of "
    "them, or give each its own slots with Shared(..., concurrency=False).",
)
STORE = Cause(
    "the shared store",
    "Tasks waited for the store of shared= to answer, or to come back. Bring it nearer, or do more "
    "in each task.",
)
