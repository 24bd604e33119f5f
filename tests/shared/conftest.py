"""Gives each test a name of its own in each store. The long forms run with CUEPOOL_LONG=1."""

import os
import secrets
from contextlib import ExitStack
from functools import partial

import pytest

from cuepool import Shared

from .processes import Fleet, long
from .servers import MISSING, SERVER, Redis


def pytest_collection_modifyitems(items):
    """The long forms are left out, so that what is skipped is only what is missing."""
    if not os.environ.get("CUEPOOL_LONG"):
        items[:] = [item for item in items if long.mark not in item.iter_markers("skipif")]


@pytest.fixture(scope="session")
def start_server():
    """Servers outlast their tests, or a pool that has yet to leave one would warn in the next."""
    if SERVER is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(MISSING)
    with ExitStack() as servers:
        yield lambda *flags, **options: servers.enter_context(Redis(*flags, **options))


@pytest.fixture(scope="session")
def server(start_server):
    return start_server()


@pytest.fixture
def own_server(start_server):
    """One that the test may kill."""
    return start_server()


@pytest.fixture
def name():
    return f"test-{secrets.token_hex(4)}"


@pytest.fixture(params=["local", "redis"])
def store(request, tmp_path):
    if request.param == "local":
        return str(tmp_path / "store")
    return request.getfixturevalue("server").url


@pytest.fixture
def shared(name, store):
    return partial(Shared, name, store)


@pytest.fixture
def fleet(tmp_path, name):
    with Fleet(tmp_path, name) as processes:
        yield processes
