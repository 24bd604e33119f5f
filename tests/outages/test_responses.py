"""Responses that a task returns, and calls that are not safe to repeat, with real clients."""

import asyncio
import inspect
import socket
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from functools import partial

import aiohttp
import httpx
import pytest
import requests
import urllib3

from cuepool import (
    BreakerOpenError,
    Journal,
    Pool,
    PoolValidationError,
    Retry,
    blocking,
    http_transient,
    stream,
)

from ..clients.server import hang_up, respond, serving, stall
from .services import HANG, REFUSED, RESET, Form, Outage, Service, run_job

QUICK = Retry(attempts=4, min_delay=0.001, retry_if=http_transient)

real_time = pytest.mark.real_time


class Site:
    """Gives each path its answers in turn, and then the last one again. A number is a status."""

    def __init__(self, url):
        self.url = url
        self.answers = {}
        self.arrivals = defaultdict(list)

    def page(self, *answers):
        path = f"/{len(self.answers)}"
        self.answers[path] = answers
        return self.url + path

    def requests_for(self, url):
        return len(self.arrivals[url.removeprefix(self.url)])

    def answer(self, handler):
        arrivals, answers = self.arrivals[handler.path], self.answers[handler.path]
        arrivals.append(time.monotonic())
        answer = answers[min(len(arrivals), len(answers)) - 1]
        if isinstance(answer, int):
            answer = respond(answer, body=f"request {len(arrivals)}".encode())
        answer(handler)


@pytest.fixture
def site():
    with serving() as server:
        site = Site(server.url)
        server.answer = site.answer
        yield site


# Each client is a function of a method and a URL. It has one connection and leaves the body unread
# if it streams, so that a response that is not closed blocks the next request.


@asynccontextmanager
async def httpx_async(streams):
    limits = httpx.Limits(max_connections=1)
    async with httpx.AsyncClient(trust_env=False, limits=limits, follow_redirects=True) as client:

        async def send(method, url):
            return await client.send(client.build_request(method, url), stream=streams)

        yield send


@asynccontextmanager
async def httpx_sync(streams):
    limits = httpx.Limits(max_connections=1)
    with httpx.Client(trust_env=False, limits=limits, follow_redirects=True) as client:
        yield lambda method, url: client.send(client.build_request(method, url), stream=streams)


@asynccontextmanager
async def aiohttp_session(streams):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=1)) as session:

        async def send(method, url):
            return await session.request(method, url)

        yield send


@asynccontextmanager
async def requests_session(streams):
    with direct_session() as session:
        session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=1, pool_block=True))
        yield partial(session.request, stream=streams)


@asynccontextmanager
async def urllib3_manager(streams):
    retries = urllib3.Retry(connect=0, read=False, status=0, respect_retry_after_header=False)
    with urllib3.PoolManager(maxsize=1, block=True, retries=retries) as manager:
        yield partial(manager.request, preload_content=not streams, pool_timeout=5)


def direct_session():
    session = requests.Session()
    session.trust_env = False
    return session


every_client = pytest.mark.parametrize(
    "client", [httpx_async, httpx_sync, aiohttp_session, requests_session, urllib3_manager]
)


async def status_and_text(response):
    if isinstance(response, aiohttp.ClientResponse):
        return response.status, await response.text()
    if isinstance(response, urllib3.BaseHTTPResponse):
        return response.status, response.data.decode()
    if isinstance(response, httpx.Response) and not response.is_closed:
        is_async = isinstance(response.stream, httpx.AsyncByteStream)
        await response.aread() if is_async else response.read()
    return response.status_code, response.text


async def fetch(client, url, method="GET", streams=False, **options):
    pool = Pool.for_http(8, retry=QUICK, **options)
    async with client(streams) as send, pool:
        executor = None if inspect.iscoroutinefunction(send) else "thread"
        [response] = await pool.map(partial(send, method), [url], executor=executor)
        return await status_and_text(response)


# Responses


@real_time
@every_client
@pytest.mark.parametrize("streams", [False, True])
async def test_a_transient_response_is_closed_and_retried(site, client, streams):
    assert await fetch(client, site.page(500, 408, 200), streams=streams) == (200, "request 3")


@real_time
@every_client
@pytest.mark.parametrize("streams", [False, True])
async def test_the_caller_can_read_the_last_response(site, client, streams):
    assert await fetch(client, site.page(500), streams=streams) == (500, "request 4")


@real_time
@every_client
async def test_any_other_response_is_returned_at_once(site, client):
    for status in (200, 401, 403, 404, 501):
        assert await fetch(client, site.page(status, 200)) == (status, "request 1")


@real_time
@every_client
async def test_an_overload_is_waited_for(site, client):
    url = site.page(respond(429, {"Retry-After": "0.1"}), 200)
    assert await fetch(client, url) == (200, "request 2")
    first, second = site.arrivals["/0"]
    assert second - first >= 0.09


@real_time
@every_client
async def test_a_post_or_patch_is_repeated_only_if_it_was_not_acted_on(site, client):
    assert await fetch(client, site.page(500, 200), "POST") == (500, "request 1")
    assert await fetch(client, site.page(502, 200), "PATCH") == (502, "request 1")
    assert await fetch(client, site.page(408, respond(503, {"Retry-After": "0"}), 200), "POST") == (
        200,
        "request 3",
    )
    assert await fetch(client, site.page(500, 200), "PUT") == (200, "request 2")
    assert await fetch(client, site.page(500, 200), "POST", idempotent=True) == (200, "request 2")


@real_time
@every_client
async def test_a_post_that_was_redirected_is_not_repeated(site, client):
    receipt = site.page(503, 200)
    order = site.page(respond(303, {"Location": receipt}))
    assert await fetch(client, order, "POST") == (503, "request 1")
    assert site.requests_for(order) == 1


async def by_run(pool, get, url):
    return await pool.run(get, url)


async def by_add(pool, get, url):
    return await pool.add(get, url)


async def by_wrap(pool, get, url):
    return await pool.wrap(get)(url)


async def by_each(pool, get, url):
    return next(iter([record.value async for record in pool.each(get, [url])]))


async def by_map_settled(pool, get, url):
    return (await pool.map_settled(get, [url]))[0].value


async def by_stream(pool, get, url):
    return (await stream([url]).map_async(get, pool=pool).to_list())[0]


@real_time
@pytest.mark.parametrize("call", [by_run, by_add, by_wrap, by_each, by_map_settled, by_stream])
async def test_every_kind_of_call_reads_responses(site, call):
    pool = Pool.for_http(8, retry=QUICK)
    async with httpx.AsyncClient(trust_env=False) as client:
        assert (await call(pool, client.get, site.page(500, 200))).text == "request 2"
        assert (await call(pool, client.get, site.page(500))).text == "request 4"


@real_time
async def test_another_pool_takes_a_response_for_a_result(site):
    async with httpx.AsyncClient(trust_env=False) as client:
        response = await Pool(8, retry=QUICK).run(client.get, site.page(500, 200))
    assert response.status_code == 500


@real_time
async def test_responses_that_deny_every_call_stop_a_job(site):
    url = site.page(401)
    async with httpx.AsyncClient(trust_env=False) as client:
        with pytest.raises(BreakerOpenError):
            await Pool.for_http(4).map(client.get, [url] * 1000)
    assert site.requests_for(url) <= 100


@real_time
async def test_a_response_is_closed_if_its_task_is_cancelled_in_backoff(site):
    responses = []

    async def get(url):
        responses.append(await send("GET", url))
        return responses[-1]

    pool = Pool.for_http(8, retry=Retry(attempts=2, min_delay=60))
    async with httpx_async(streams=True) as send, pool:
        handle = pool.add(get, site.page(500))
        while not handle.done() and handle.status != "retrying":
            await asyncio.sleep(0.001)
        handle.cancel()
        await pool.drain()
        assert [response.is_closed for response in responses] == [True]


@real_time
async def test_a_journal_does_not_keep_a_failed_response_as_done(site, tmp_path):
    urls = [site.page(200), site.page(500, 500, 500, 500, 200), site.page(404)]
    journal = Journal(tmp_path / "journal", name="pages", trust=True)
    pool = Pool.for_http(8, retry=QUICK)
    async with httpx.AsyncClient(trust_env=False) as client:
        first = await pool.map(client.get, urls, journal=journal)
        stored = Counter(it.http_status for it in Journal.read(tmp_path / "journal", trust=True))
        second = await pool.map(client.get, urls, journal=journal)
    assert [response.status_code for response in first] == [200, 500, 404]
    assert stored == {None: 2, 500: 1}
    assert [response.status_code for response in second] == [200, 200, 404]
    assert [site.requests_for(url) for url in urls] == [1, 5, 1]


@pytest.mark.parametrize(
    "call",
    [
        lambda pool, fn, url: pool.map(fn, [url])[0],
        lambda pool, fn, url: pool.run(fn, url),
        lambda pool, fn, url: pool.add(fn, url).result(),
        lambda pool, fn, url: pool.wrap(fn)(url),
    ],
    ids=["map", "run", "add", "wrap"],
)
def test_a_blocking_pool_reads_responses(site, call):
    responses = []

    def send(method, url):
        responses.append(session.request(method, url, stream=True))
        return responses[-1]

    with direct_session() as session, blocking.Pool.for_http(8, retry=QUICK) as pool:
        assert call(pool, partial(send, "GET"), site.page(500, 200)).text == "request 2"
        assert call(pool, partial(send, "GET"), site.page(500)).text == "request 4"
        assert call(pool, partial(send, "POST"), site.page(500, 200)).text == "request 1"
        assert all(response.raw.closed for response in responses)


def test_a_blocking_journal_does_not_keep_a_failed_response_as_done(site, tmp_path):
    urls = [site.page(200), site.page(500, 500, 500, 500, 200)]
    journal = Journal(tmp_path / "journal", name="pages", trust=True)
    with direct_session() as session, blocking.Pool.for_http(8, retry=QUICK) as pool:
        for expected in ([200, 500], [200, 200]):
            responses = pool.map(session.get, urls, journal=journal)
            assert [response.status_code for response in responses] == expected
    assert [site.requests_for(url) for url in urls] == [1, 5]


# Calls that are not safe to repeat

NOT_ACTED_ON = [REFUSED, Form(408), Form(429), Form(429, 1), Form(503), Form(529)]
MAYBE_ACTED_ON = [Form(500), Form(502), Form(504), RESET, HANG]


@pytest.mark.parametrize("form", NOT_ACTED_ON, ids=repr)
async def test_what_the_service_cannot_have_acted_on_is_repeated(form):
    pool = Pool.for_http(8, idempotent=False)
    outcome = await run_job(pool, Service(Outage(form, 0, 0.1)), size=1)
    assert (outcome.failed, len(outcome.calls)) == (set(), 2)


@pytest.mark.parametrize("options", [{}, {"retry": 5}], ids=["the pool's retry", "the call's"])
@pytest.mark.parametrize("form", MAYBE_ACTED_ON, ids=repr)
async def test_nothing_else_is_repeated_by_a_retry_or_a_probe(form, options):
    pool = Pool.for_http(8, idempotent=False, timeout=5)
    outcome = await run_job(pool, Service(Outage(form, 1, 60)), size=300, **options)
    assert set(outcome.calls_by_item.values()) == {1}
    assert outcome.failed == {call.item for call in outcome.calls if call.failure} != set()


async def test_an_outage_that_refuses_connections_still_fails_no_task():
    pool = Pool.for_http(8, idempotent=False)
    assert (await run_job(pool, Service(Outage(REFUSED)), size=300)).failed == set()


@real_time
@pytest.mark.parametrize("answer", [500, hang_up, stall], ids=["500", "hang up", "stall"])
async def test_a_request_that_arrived_is_sent_once(site, answer):
    async def post(url):
        (await client.post(url)).raise_for_status()

    url = site.page(answer, 200)
    async with httpx.AsyncClient(trust_env=False, timeout=httpx.Timeout(5, read=0.3)) as client:
        with pytest.raises(httpx.HTTPError):
            await Pool.for_http(8, retry=QUICK, idempotent=False).run(post, url)
    assert site.requests_for(url) == 1


@real_time
async def test_a_returned_response_to_a_get_is_not_repeated_either(site):
    assert await fetch(httpx_async, site.page(500, 200), idempotent=False) == (500, "request 1")


def test_a_blocking_pool_repeats_only_what_never_arrived(site):
    def post(urls):
        session.post(next(urls)).raise_for_status()

    pool = blocking.Pool.for_http(8, retry=QUICK, idempotent=False)
    url = site.page(408, 500, 200)
    with socket.socket() as closed, direct_session() as session, pool:
        closed.bind(("127.0.0.1", 0))
        urls = iter([f"http://127.0.0.1:{closed.getsockname()[1]}", url, url, url])
        with pytest.raises(requests.HTTPError, match="500"):
            pool.run(post, urls)
    assert site.requests_for(url) == 2


@pytest.mark.parametrize("make_pool", [Pool.for_http, blocking.Pool.for_http])
def test_idempotent_must_be_true_or_false(make_pool):
    with pytest.raises(PoolValidationError, match="idempotent"):
        make_pool(8, idempotent="no")


@real_time
async def test_a_row_gives_the_status_of_a_returned_response(site):
    urls = [site.page(status) for status in (200, 404, 500)]
    async with httpx.AsyncClient(trust_env=False) as client:
        records = await Pool.for_http(3, retry=QUICK).map_settled(client.get, urls)
    assert [record.as_dict()["http_status"] for record in records] == [200, 404, 500]


async def test_the_log_of_an_outage_gives_the_http_status(caplog):
    service = Service(Outage(Form(502), 0, 30))
    await Pool.for_http(20).map(service.call, range(100))
    assert "the breaker is open: calls keep failing with HTTP 502" in caplog.text
