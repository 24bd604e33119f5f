import asyncio

import pytest

from .fleet import soak_fleet
from .run import audit, send, server, soak

pytestmark = [pytest.mark.slow, pytest.mark.posix]


def test_a_short_soak_accounts_for_every_request(tmp_path):
    counts, *_ = soak(tmp_path / "server.log", 8000)
    assert counts["served"] >= 8000


def test_the_audit_catches_a_client_that_ignores_keys(tmp_path):
    with server(tmp_path / "server.log") as url:
        asyncio.run(send(url, 500, keyed=False))
    counts = audit(tmp_path / "server.log", 500)
    assert counts["overlapped"] and counts["out of order"]


def test_a_fleet_loses_and_repeats_nothing_through_kills_and_an_outage(tmp_path):
    assert soak_fleet(tmp_path, tmp_path / "store", 1800)["served"] == 1800
