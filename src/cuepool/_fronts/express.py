"""A feed's shortcut past the scheduler, for as long as no job of the pool waits."""

from __future__ import annotations

from typing import Any

from .._engine.job import RUNNING, Job, ranks
from .._values.errors import without_first_frame
from .feed import Feed
from .sources import END, WAIT, Gap

# Beyond this many, `fill` takes over, and looks at the clock.
_MOST_FIRST_JOBS = 32


class ExpressFeed(Feed):
    """While `express`, it reads the next item into a job that is done with, and starts that."""

    __slots__ = ("_shows_rank",)

    def try_express(self) -> None:
        engine = self.engine
        self.express = True  # first, since another thread may clear it
        if (
            self.stop_request
            or engine.queued
            or engine.retrying
            or engine.running > engine.limit
            or engine.waits.blocked
            or engine.audience
            or engine.pacer
            or self.open + self._asked > self.window
            or self.gated
            or self.tracked
            or self.weighed
            or (self.labelled and (self.recipe.key_wants_index or callable(engine.queue.per_key)))
        ):
            self.express = False
        else:
            engine.express[self] = None
            # As an id in a `ctx` or a timeout, or as a retry's place in line.
            self._shows_rank = self.retry is not None or not self.direct

    def fill_first(self) -> None:
        if self._is_inert and self.reading and not self.read:
            self.try_express()
            if self.express:
                self._start_first_jobs()
        super().fill_first()

    def _start_first_jobs(self) -> None:
        """What `submit` would do for each, with the counts kept once for all."""
        engine, live, pull = self.engine, self.live, self.source.pull
        for index in range(min(self.window, engine.limit - engine.running, _MOST_FIRST_JOBS)):
            if (item := pull()) is END:
                self._take_gap(END)
                break
            job = Job()
            job.group = self
            job.context = self.context
            job.item = item
            job.index = index
            job.rank = next(ranks)
            job.attempt = 1
            job.state = RUNNING
            job.key = job.lane = job.worker = None
            live[job] = None
        self.read = self.open = len(live)
        engine.running += len(live)
        engine.crew.ready += live
        if self.line is not None:
            self.line += live

    def refill(self, job: Job) -> bool:
        """Give `job` the next item, or say no and leave the reading to `fill`.

        A job that has a worker keeps it, and its slot. For any other there must be a free slot.
        """
        if self._is_inert:
            item = self.source.pull()
            if item is END:
                return self._take_gap(END)
        elif (item := self._read_for(job)) is WAIT:
            return False
        job.item = item
        job.index = index = self.read
        self.read = index + 1
        if self._shows_rank:
            job.rank = next(ranks)
            job.attempt = 1
        if job.worker is None:
            engine = self.engine
            engine.running += 1
            engine.crew.ready.append(job)
            job.state = RUNNING
            self.live[job] = None
            if self.line is not None:
                self.line.append(job)
        return True

    def _read_for(self, job: Job) -> Any:
        """The next item, whose key `job` now holds, or `WAIT`. What cannot start is submitted."""
        if self._filling:
            return WAIT  # the `fill` under way has made a later stage pull, and will go on
        source, engine = self.source, self.engine
        context: Any = self._reader_context
        key = None
        self._filling = True
        try:
            try:
                item = context.run(source.pull) if source.runs_user_code else source.pull()
            except BaseException as error:
                self.input_raised(error)
                return WAIT
            if type(item) is Gap:
                if item is not WAIT:
                    self._take_gap(item)
                return WAIT
            if self.key is not None:
                try:
                    key = context.run(self.key, item)
                except BaseException as error:
                    key = Gap(without_first_frame(error))
            # The source and `key` may have called the pool, so the terms are checked again.
            if (
                self.express
                and (job.worker is not None or engine.running < engine.limit)
                and (
                    self.key is None or (type(key) is not Gap and engine.queue.trade_key(job, key))
                )
            ):
                return item
            self._take_item(item, key)
            return WAIT
        finally:
            self._filling = False
