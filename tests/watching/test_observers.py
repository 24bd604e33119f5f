"""What the engine tells the timeline and the telemetry about jobs that do not start."""

import pickle

import pytest

from cuepool import Pool, Timeline

from ..loops import turns
from .backend import Backend


async def test_every_burst_of_queued_tasks_is_counted():
    backend = Backend()
    pool = Pool(1, hooks=backend.hooks())
    pool.pause()
    for queued in (1, 2, 3):
        pool.add(int)
        await turns()
        assert backend.by("cuepool.state", "cuepool.task.active") == {"queued": queued}
    pool.cancel()


@pytest.mark.real_time
async def test_an_attempt_that_fails_before_it_starts_does_not_upset_the_timeline(caplog):
    class Unsendable:
        def __reduce__(self):
            raise pickle.PicklingError

    async with Pool(1, executor="process", hooks=Timeline()) as pool:
        [record] = await pool.map_settled(str, [Unsendable()])
    assert (record.status, caplog.records) == ("rejected", [])
