import asyncio
import subprocess
import sys
import threading
import urllib.request
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import anthropic
import httpx
import openai
import pytest
import requests

from cuepool import Pool, http_overload

from .. import loops
from .helpers import Log


class Refuser(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers = self.server.answer
        self.send_response_only(status)
        for name, value in {**headers, "Content-Length": "0", "Connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()


def with_httpx(url):
    httpx.get(url, verify=False).raise_for_status()


def with_aiohttp(url):
    async def get():
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await session.get(url)

    asyncio.run(get())


def with_requests(url):
    requests.get(url, timeout=30).raise_for_status()


def with_urllib(url):
    try:
        urllib.request.urlopen(url, timeout=30)
    except urllib.error.HTTPError as error:
        error.close()
        raise


def with_openai(url):
    with openai.OpenAI(base_url=url, api_key="dummy", max_retries=0) as client:
        client.models.list()


def with_anthropic(url):
    with anthropic.Anthropic(base_url=url, api_key="dummy", max_retries=0) as client:
        client.models.list()


CLIENTS = [with_httpx, with_aiohttp, with_requests, with_urllib, with_openai, with_anthropic]


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Refuser) as server:
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def error_from(server, monkeypatch):
    """The error that a client raises for a response. No proxy comes between them."""
    for name in ["no_proxy", "NO_PROXY"]:
        monkeypatch.setenv(name, "*")

    def error_from(client, status, headers):
        server.answer = status, headers
        with pytest.raises(Exception, match=str(status)) as caught:
            client(f"http://127.0.0.1:{server.server_port}/")
        return caught.value

    return error_from


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("status", [429, 503, 529])
def test_an_overload_status_is_known_with_or_without_a_wait(error_from, client, status):
    assert http_overload(error_from(client, status, {})).retry_after is None
    assert http_overload(error_from(client, status, {"retry-after": "7"})).retry_after == 7


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("status", [404, 500])
def test_another_status_is_no_overload(error_from, client, status):
    assert http_overload(error_from(client, status, {"Retry-After": "7"})) is None


@pytest.mark.parametrize("client", CLIENTS)
def test_a_date_is_read_by_the_servers_clock(error_from, client):
    headers = {
        "Date": "Sun, 06 Nov 1994 08:49:07 GMT",
        "Retry-After": "Sun, 06 Nov 1994 08:49:37 GMT",
    }
    assert http_overload(error_from(client, 429, headers)).retry_after == 30


def test_a_date_is_read_by_this_clock_if_the_server_gives_none(error_from):
    date = format_datetime(datetime.now(UTC) + timedelta(seconds=600), usegmt=True)
    assert (
        500 < http_overload(error_from(with_urllib, 429, {"Retry-After": date})).retry_after <= 600
    )


@pytest.mark.parametrize(
    ("value", "starts"),
    [
        ("0", [0, 0]),
        ("2.5", [0, 2.5]),
        *[(odd, [0, 1]) for odd in ["-5", "", "soon", "nan", "inf", "1, 2", "\xb2", "0x10"]],
        ("Sun, 06 Nov 1994 08:49:37 GMT", [0, 1]),
        ("Sun Nov  6 08:49:37 1994", [0, 1]),
        ("Sun, 99 Nov 1994 08:49:37 GMT", [0, 1]),
        ("Sun, 06 Nov 99999999999999999999 08:49:37 GMT", [0, 1]),
        ("Sun, 06 Nov 2994 08:49:37 +99999999999999999999", [0, 1]),
        ("Mon, 01 Jan 0001 00:00:00 +2359", [0, 1]),
        ("Fri, 31 Dec 9999 23:59:59 -2359", [0]),
        ("86400", [0]),
        pytest.param("9" * 5000, [0], id="5000 digits"),
    ],
)
def test_an_odd_retry_after_gives_no_hang_and_no_crash(error_from, value, starts, caplog):
    log = Log(errors={0: [error_from(with_urllib, 429, {"Retry-After": value})]})
    loops.run(Pool(1, retry=1, overload=http_overload).map_settled(log, [0]))
    assert log.times == starts
    assert not caplog.records


@pytest.mark.parametrize(
    "error", [ValueError(429), requests.ConnectionError(), httpx.ReadTimeout("")]
)
def test_an_error_with_no_response_is_no_overload(error):
    assert http_overload(error) is None


def test_it_imports_no_client():
    code = "import sys, cuepool; cuepool.http_overload(OSError()); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"httpx", "aiohttp", "requests", "urllib.request", "openai", "anthropic"} & {*loaded}
