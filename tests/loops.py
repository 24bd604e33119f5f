"""Event loops whose clock jumps to the next timer, so that tests can assert exact instants."""

import asyncio
import heapq
import itertools
import selectors
import sys

try:
    import uvloop
except ImportError:
    uvloop = None


class Stalled(AssertionError):
    """Nothing is ready and no timer is set, so the test would hang."""


class _JumpingSelector(selectors.DefaultSelector):
    def select(self, timeout=None):
        events = super().select(0)
        if not events and timeout is None:
            raise Stalled("the loop has nothing left to wait for")
        if not events and timeout:
            self.loop.now = self.loop._scheduled[0].when()
        return events


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.now = 0.0
        selector = _JumpingSelector()
        selector.loop = self
        super().__init__(selector)

    def time(self):
        return self.now

    def timers(self):
        return (timer for timer in self._scheduled if not timer.cancelled())


def eager_virtual_loop():
    loop = VirtualLoop()
    loop.set_task_factory(asyncio.eager_task_factory)
    return loop


class VirtualUvloop(uvloop.Loop if uvloop else object):
    """uvloop runs the callbacks. The timers are kept here, and fire once it has gone quiet."""

    def __init__(self):
        super().__init__()
        self.now = 0.0
        self._heap = []
        self._serial = itertools.count()
        self._busy = True
        self._stalled = False
        self._idle_ticks = 0
        super().call_soon(self._tick)

    def time(self):
        return self.now

    def timers(self):
        return (timer for _, _, timer in self._heap if not timer.cancelled())

    def call_soon(self, callback, *args, context=None):
        self._busy = True
        return super().call_soon(callback, *args, context=context)

    def call_soon_threadsafe(self, callback, *args, context=None):
        self._busy = True
        return super().call_soon_threadsafe(callback, *args, context=context)

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(self, when, callback, *args, context=None):
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        heapq.heappush(self._heap, (when, next(self._serial), timer))
        return timer

    def _timer_handle_cancelled(self, timer):
        pass

    def run_until_complete(self, future):
        self._busy, self._stalled = True, False
        try:
            return super().run_until_complete(future)
        except RuntimeError:
            if self._stalled:
                raise Stalled("the loop has nothing left to wait for") from None
            raise

    def _tick(self):
        heap = self._heap
        while heap and heap[0][2].cancelled():
            heapq.heappop(heap)
        # uvloop takes a turn or two to stop, which must not look like a stall.
        self._idle_ticks = 0 if self._busy or heap else self._idle_ticks + 1
        if self._idle_ticks == 5:
            self._stalled = True
            self.stop()
        elif heap and not self._busy:
            self.now = max(self.now, heap[0][0])
        self._busy = False
        while heap and heap[0][0] <= self.now + 1e-9:
            self.call_soon(_fire, heapq.heappop(heap)[2])
        super().call_soon(self._tick)


def _fire(timer):
    if not timer.cancelled():
        timer._run()


VIRTUAL = {"asyncio": VirtualLoop}
REAL = {"asyncio": asyncio.new_event_loop}
if sys.version_info >= (3, 12):
    VIRTUAL["eager"] = eager_virtual_loop
if uvloop:
    VIRTUAL["uvloop"] = VirtualUvloop
    REAL["uvloop"] = uvloop.new_event_loop


def run(coroutine, new_loop=VirtualLoop):
    """`asyncio.run`, on virtual time unless told otherwise."""
    with asyncio.Runner(loop_factory=new_loop) as runner:
        return runner.run(coroutine)


def now():
    """The loop's time, without the noise of adding floats."""
    return round(asyncio.get_running_loop().time(), 9)


async def turns(count=10):
    """Let the loop run without letting any time pass."""
    for _ in range(count):
        await asyncio.sleep(0)
