import time

import pytest

from cuepool import Adaptive, Pool, Rate, http_overload

from .nginx import MISSING, NGINX, limited_client

pytestmark = [
    pytest.mark.slow,
    pytest.mark.real_time,
    pytest.mark.skipif(NGINX is None, reason=MISSING),
]


async def test_a_rate_just_under_the_servers_has_no_request_refused():
    # However either side stalls, 5 in flight and 4 that catch up fit within the server's burst.
    async with limited_client(200, burst=10) as client:
        await Pool(5, rate=Rate(195)).map(client.get, range(400))
    assert (client.accepted, client.refused) == (400, 0)


@pytest.mark.loops("asyncio")
async def test_the_same_server_refuses_a_pool_with_no_rate():
    async with limited_client(5, burst=10) as client:
        await Pool(6).map_settled(client.get, range(100))
    assert client.refused > 0


@pytest.mark.loops("asyncio")
@pytest.mark.parametrize("burst", [0, 10])
async def test_adaptive_finds_the_servers_rate(burst):
    # The benchmark holds it to its targets. Here, on what may be a busy machine, the search
    # can take some 150 refusals, where a pool that did not slow down would get thousands.
    async with limited_client(100, burst) as client:
        began = time.monotonic()
        await Pool(Adaptive(500), retry=10, overload=http_overload).map(client.get, range(400))
        seconds = time.monotonic() - began
    assert client.accepted == 400
    assert 0 < client.refused < 400
    assert seconds < 30
