"""cuepool for code without `async`: the same pool and streams, on a loop in the background."""

from ._handle import TaskHandle
from ._iteration import Each
from ._pool import Pool
from ._stream import Stream, merge, stream

__all__ = ["Each", "Pool", "Stream", "TaskHandle", "merge", "stream"]
