"""Before Python 3.13, the loop's clock on Windows moves in ticks of 15.6 ms."""

import asyncio
import heapq
import itertools
import random
import selectors

import pytest

from cuepool import Adaptive, Pool

from .. import loops

pytestmark = pytest.mark.grid

TICK = 1 / 64


class TickingLoop(asyncio.SelectorEventLoop):
    """Replies arrive at their exact instants, but `time` shows only whole ticks."""

    def __init__(self, tick):
        self.tick, self.exact, self.replies, self.serial = tick, 0.003, [], itertools.count()
        selector = selectors.DefaultSelector()
        selector.select = self.wait
        super().__init__(selector)

    def time(self):
        return self.exact // self.tick * self.tick

    def reply_in(self, seconds):
        reply = self.create_future()
        heapq.heappush(self.replies, (self.exact + seconds, next(self.serial), reply))
        return reply

    def wait(self, timeout):
        if timeout != 0:
            timer_at = float("inf") if timeout is None else self.exact + max(timeout, self.tick)
            self.exact = min(timer_at, self.replies[0][0] if self.replies else timer_at)
            while self.replies and self.replies[0][0] <= self.exact:
                heapq.heappop(self.replies)[2].set_result(None)
        return []


def seconds_for(latency, spread, tick):
    async def job():
        loop, draw = asyncio.get_running_loop(), random.Random(0)

        async def call(item):
            await loop.reply_in(latency * (1 + spread * draw.uniform(-1, 1)))

        await Pool(Adaptive(64)).map(call, range(4000))
        return loop.exact

    return loops.run(job(), lambda: TickingLoop(tick))


@pytest.mark.parametrize("spread", [0, 0.5])
@pytest.mark.parametrize("latency", [0.002, 0.005, 0.01, 0.02, 0.03])
def test_adaptive_is_as_quick_on_a_coarse_clock(latency, spread):
    assert seconds_for(latency, spread, TICK) <= 1.2 * seconds_for(latency, spread, 1e-7)
