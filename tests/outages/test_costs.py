"""What calls to a service cost in memory, in rate and in waiting."""

import asyncio
import gc
import time
import weakref

import pytest

from cuepool import Pool, Rate, Retry, blocking, http_transient, stream

from ..loops import now
from .services import REFUSED, BadItems, Form, Outage, Service, StatusError, run_job


class Page:
    """Stands for a large response, which an error and its traceback keep alive."""


@pytest.mark.slow
@pytest.mark.parametrize("form", [Form(500), Form(503), Form(401), REFUSED], ids=repr)
async def test_an_idle_pool_does_not_keep_the_errors_of_its_keys(form):
    pages = weakref.WeakSet()

    async def fetch(host):
        await asyncio.sleep(0.2)
        if host % 4 == 3:
            error = form.error()
            error.page = page = Page()
            pages.add(page)
            raise error

    pool = Pool.for_http(50)
    hosts = [host for host in range(1200) for _ in range(2)]
    await pool.map_settled(fetch, hosts, key=lambda host: host)
    await asyncio.sleep(0)
    gc.collect()
    assert pool.stats().failed == 600
    assert len(pages) <= 30  # of 300 keys


async def by_map(pool, fn, items):
    return await pool.map(fn, items)


async def by_each(pool, fn, items):
    return [record.value async for record in pool.each(fn, items)]


async def by_add(pool, fn, items):
    return await asyncio.gather(*(pool.add(fn, item) for item in items))


async def by_stream(pool, fn, items):
    return await stream(items).map_async(fn, pool=pool).to_list()


@pytest.mark.parametrize("run", [by_map, by_each, by_add, by_stream])
@pytest.mark.parametrize("make_pool", [Pool, Pool.for_http])
async def test_a_wrapped_function_on_its_own_pool_spends_the_rate_once(make_pool, run):
    pool = make_pool(5, rate=Rate(1))

    @pool.wrap
    async def start_time(item):
        return now()

    assert sorted(await run(pool, start_time, range(10))) == pytest.approx(range(10), abs=0.5)


def test_a_wrapped_function_on_its_own_blocking_pool_spends_the_rate_once():
    with blocking.Pool(5, rate=Rate(10, per=3600, burst=10), deadline=5) as pool:
        assert pool.map(pool.wrap(lambda item: item), range(10)) == list(range(10))


@pytest.mark.parametrize("status", [408, 500, 502, 504])
async def test_a_task_waits_as_long_as_any_transient_response_says(status):
    service = Service(BadItems(Form(status, 30), {0}))
    outcome = await run_job(Pool.for_http(5), service, size=100)
    first, second, *_ = (call for call in outcome.calls if call.item == 0)
    assert 30 <= round(second.start - first.end, 3) <= 35
    assert max(call.end for call in outcome.calls if call.item != 0) < 5


async def test_a_single_call_waits_as_it_is_told_too():
    service = Service(Outage(Form(500, 30), 0, 20))
    assert await Pool.for_http(5).run(service.call, 7) == 7
    assert len(service.calls) == 2


def test_a_blocking_call_waits_as_it_is_told():
    starts = []

    def call():
        starts.append(time.monotonic())
        if len(starts) == 1:
            raise StatusError(502, 0.2)

    with blocking.Pool.for_http(5, retry=Retry(attempts=2, retry_if=http_transient)) as pool:
        pool.wrap(call)()
    assert starts[1] - starts[0] >= 0.19
