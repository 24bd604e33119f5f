"""A copy of a `for_http` pool repeats the calls that the original would, and no others."""

import copy
import pickle

import pytest

from cuepool import Pool, blocking

from .. import loops
from ..outages.services import StatusError


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))], ids=["deepcopy", "pickle"]
)
@pytest.mark.parametrize("front", [Pool, blocking.Pool], ids=["async", "blocking"])
@pytest.mark.parametrize(
    ("options", "status", "attempts"),
    [
        ({}, 500, 3),
        ({"idempotent": True}, 500, 3),
        ({"idempotent": False}, 500, 1),
        ({"idempotent": False}, 408, 3),
    ],
)
def test_a_copy_keeps_idempotent_and_the_name(clone, front, options, status, attempts):
    def fail(item):
        raise StatusError(status)

    async def run_async():
        return await twin.map_settled(fail, [0])

    twin = clone(clone(front.for_http(2, retry=2, name="payments", **options)))
    [record] = loops.run(run_async()) if front is Pool else twin.map_settled(fail, [0])
    assert (type(twin), record.attempts) == (front, attempts)
    assert "'payments'" in repr(twin)
