import logging

import pytest

from .backend import Backend
from .fronts import AsyncFront, BlockingFront


@pytest.fixture
def backend(caplog):
    yield Backend()
    # The API logs a context that is detached in the wrong place, and the pool a failed observer.
    assert [it for it in caplog.get_records("call") if it.levelno >= logging.ERROR] == []


@pytest.fixture(params=[AsyncFront, BlockingFront], ids=["async", "blocking"])
def front(request):
    with request.param() as front:
        yield front
