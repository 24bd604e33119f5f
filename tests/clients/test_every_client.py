"""What is the same for every HTTP client."""

import socket
import ssl
import sys

import pytest
import trustme

from . import calls, common_calls
from .reading import kind, reach, wait
from .server import hang_up, respond, serving, stall

BODY = {"error": {"message": "no"}}
KEEP_NO_HEADERS = [calls.with_urllib3, calls.with_requests_retry]
RESOLVE_NAMES_IN_C = [calls.with_curl_cffi, calls.with_curl_cffi_async]
# As they are called here, these raise the same error whether or not they had connected.
HAVE_ONE_TIMEOUT = [common_calls.with_aiohttp, calls.with_slack_async, calls.with_google_api_client]

every_client = pytest.mark.parametrize("call", calls.ALL)
clients_with_headers = pytest.mark.parametrize(
    "call", [call for call in calls.ALL if call not in KEEP_NO_HEADERS]
)


@every_client
@pytest.mark.parametrize(
    ("status", "expected"),
    [(429, "overload"), (500, "transient"), (401, "denied"), (403, "other"), (501, "other")],
)
def test_a_status_is_read(error_from, call, status, expected):
    assert kind(error_from(call, respond(status, body=BODY))) == expected


@every_client
@pytest.mark.parametrize(("status", "expected"), [(502, "transient"), (503, "overload")])
def test_a_gateways_page_is_read_by_its_status(error_from, call, status, expected):
    page = respond(status, {"Content-Type": "text/html"}, b"<html>try later</html>")
    assert kind(error_from(call, page)) == expected


@clients_with_headers
def test_a_repeated_header_in_any_case_gives_the_wait(error_from, call):
    assert wait(error_from(call, respond(429, [("rEtRy-AfTeR", "7")] * 2, BODY))) == 7


@clients_with_headers
def test_the_server_can_forbid_a_retry(error_from, call):
    assert kind(error_from(call, respond(500, {"X-Should-Retry": "false"}, BODY))) == "other"


@pytest.mark.parametrize("call", KEEP_NO_HEADERS)
def test_urllib3_keeps_no_wait(error_from, call):
    assert wait(error_from(call, respond(429, {"Retry-After": "7"}))) is None


@every_client
def test_a_refused_connection_is_transient(call, closed_port):
    with pytest.raises(Exception) as caught:
        call(f"http://127.0.0.1:{closed_port}")
    assert (kind(caught.value), reach(caught.value)) == ("transient", "never connected")


@pytest.fixture
def full_port():
    """A port whose backlog is full, so that Linux leaves a new connection unanswered."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=0)
    with listener, socket.create_connection(listener.getsockname()):
        yield listener.getsockname()[1]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse the connection")
@pytest.mark.parametrize("call", [call for call in calls.ALL if call not in HAVE_ONE_TIMEOUT])
def test_a_timeout_in_connecting_is_no_connection(call, full_port):
    with pytest.raises(Exception) as caught:
        call(f"http://127.0.0.1:{full_port}", timeout=0.1)
    assert (kind(caught.value), reach(caught.value)) == ("transient", "never connected")


@pytest.mark.parametrize("call", [call for call in calls.ALL if call not in RESOLVE_NAMES_IN_C])
def test_a_failed_look_up_is_no_connection(call, closed_port, monkeypatch):
    def fail(*args, **options):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", fail)
    with pytest.raises(Exception) as caught:
        call(f"http://localhost:{closed_port}")
    assert (kind(caught.value), reach(caught.value)) == ("transient", "never connected")


@every_client
@pytest.mark.parametrize(
    ("status", "expected"), [(500, "unknown"), (502, "unavailable"), (503, "turned away")]
)
def test_a_status_says_how_far_the_call_got(error_from, call, status, expected):
    assert reach(error_from(call, respond(status, body=BODY))) == expected


@every_client
def test_a_lost_connection_is_transient(error_from, call):
    error = error_from(call, hang_up)
    assert (kind(error), reach(error)) == ("transient", "unavailable")


@every_client
def test_a_body_cut_short_is_transient(error_from, call):
    assert kind(error_from(call, respond(200, body={}, missing=10))) == "transient"


@every_client
def test_a_timeout_is_transient(error_from, call):
    error = error_from(call, stall, timeout=0.1)
    assert (kind(error), reach(error)) == ("transient", "unknown")


@pytest.fixture(scope="module")
def untrusted_url():
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    with serving(tls) as server:
        yield server.url


@every_client
def test_an_untrusted_certificate_is_not_transient(call, untrusted_url):
    with pytest.raises(Exception) as caught:
        call(untrusted_url)
    assert "certificate" in f"{caught.value} {caught.value.__cause__}".lower()
    assert kind(caught.value) == "other"


@every_client
def test_a_misspelt_url_is_not_transient(call, closed_port):
    with pytest.raises(Exception) as caught:
        call(f"htp://127.0.0.1:{closed_port}")
    assert kind(caught.value) == "other"
