"""`map` and `map_settled`: a collection that gathers its outcomes in input order."""

from __future__ import annotations

import asyncio
from typing import Any

from .._engine.job import SUCCEEDED, Job
from .._values.errors import PoolError, chained
from .._values.outcomes import Fulfilled, blank
from .call import Call
from .collection import Collection, Order, record_of

_ROOM = 16


class _Map(Collection):
    __slots__ = ("results", "sequence")

    express_outlasts_input = True
    results: list[Any]

    @property
    def delays_drain(self) -> bool:
        return self.reading

    def succeed(self, job: Job, value: Any) -> bool:
        index, item = job.index, job.item
        refilled = self.reading and self.refill(job)
        if not refilled:
            if not (self.express and self.exhausted and len(self.live) > 1 and job.lane is None):
                self.engine.succeed(job, value)
                return False
            # Nothing is left to read, and only the last job has anyone to wake.
            del self.live[job]
            self.engine.running -= 1
            job.state = SUCCEEDED
            job.worker = None
        self.engine.succeeded += 1
        if not self.fail_fast:
            record = blank(Fulfilled)
            record.index = index
            record.item = item
            record.value = value
            value = record
        try:
            self.results[index] = value
        except IndexError:
            self._store(index, value)
        return refilled

    def _store(self, index: int, value: Any) -> None:
        """Grow `results` in steps, since items end in any order."""
        self.results += [None] * (index + index // 8 + _ROOM - len(self.results))
        self.results[index] = value

    def settled(self, job: Job) -> None:
        del self.live[job]
        self.open -= 1
        if job.state == SUCCEEDED or self.keeps_unsuccessful(job):
            value = job.value
            if not self.fail_fast:
                value, job.value = record_of(job), None  # an error's frames may refer to the job
            try:
                self.results[job.index] = value
            except IndexError:
                self._store(job.index, value)

    def proceed(self) -> None:
        if self.reading:
            self.fill()
        elif self.cancels_due is not None or not self.exhausted:
            self.wind_up()
            if self.is_over:
                self.call.wake()
        elif not self.live:
            self.call.release(self)
            self.call.wake()

    def collect(self) -> list[Any]:
        results, self.results = self.results, []
        del results[self.read :]
        if self.fail_fast:
            self.raise_ending()
            return results
        results += self.unread()
        if self.error is not None:
            message = f"the input raised after {self.read} items, whose records are in .results"
            self.error = chained(PoolError(message), self.error)
        try:
            self.raise_ending()
        except PoolError as error:
            error.results = results
            raise
        return results


async def run_map(order: Order) -> list[Any]:
    call = Call(asyncio.get_running_loop())
    call.outlet = feed = _Map(call, order)
    feed.results = [None] * _ROOM
    try:
        feed.start()
        feed.fill_first()
        while not feed.is_over:
            await call.wait()
        return feed.collect()
    finally:
        if call.stop():
            await call.clean_up()
