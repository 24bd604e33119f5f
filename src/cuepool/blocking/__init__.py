"""The same pool and streams for code without `async`, with the same options.

They use `with`, `for` and `close()` in place of the async forms. Errors, records, options and
`pipeline` come from `cuepool`.
"""

#   _portal     the loop's thread, and the one way to send it a call
#   _mailbox    where a thread waits for the reply, and what Ctrl-C does to it
#   _input      reading the user's iterables off the loop, on the thread that `_affinity` allows
#   _iteration  `for` over results
#   _wrapping   `wrap` and `slot`, whose jobs `_holding` counts as their thread's
#   _exit       finishing added work as the program ends
#
# A KeyboardInterrupt can land between any two lines of the calling thread. So that thread takes no
# lock, and keeps nothing that the loop depends on: `Mailbox.abandon` ends a call from any state.

from ._affinity import thread_bound
from ._handle import TaskHandle
from ._iteration import Each
from ._pool import Pool
from ._stream import Stream, merge, stream

__all__ = ["Each", "Pool", "Stream", "TaskHandle", "merge", "stream", "thread_bound"]
