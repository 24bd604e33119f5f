"""Reading HTTP errors: the rules, and the clients of the `test` extra. See also tests/clients."""

import asyncio
import errno
import socket
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from types import SimpleNamespace

import httpx
import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

from cuepool import (
    FatalError,
    Overloaded,
    Pool,
    PoolCancelledError,
    PoolTimeoutError,
    PoolValidationError,
    Retry,
    http_overload,
    http_transient,
)

from .. import loops
from ..clients import conftest
from ..clients.common_calls import ALL as CLIENTS
from ..clients.common_calls import with_httpx, with_openai, with_requests, with_urllib
from ..clients.reading import kind, wait
from ..clients.server import hang_up, respond
from .helpers import Log

no_outside_settings = conftest.no_outside_settings
server = conftest.server
error_from = conftest.error_from

DATE = {"Date": "Sun, 06 Nov 1994 08:49:07 GMT"}
EPOCH = 784111747
NO_QUOTA = {"error": {"type": "insufficient_quota"}}


class StatusError(Exception):
    """The error of a client that cuepool does not know, with its headers in a plain dict."""

    def __init__(self, status, headers=None, body=None):
        self.status_code, self.headers, self.body = status, headers, body


def caused(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("status", [429, 503, 529])
def test_an_overload_status_is_known_with_or_without_a_wait(error_from, client, status):
    assert wait(error_from(client, respond(status, {}))) is None
    assert wait(error_from(client, respond(status, {"retry-after": "7"}))) == 7


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (respond(404, {"Retry-After": "7"}), "other"),
        (respond(500, {"Retry-After": "7"}), "transient"),
        (respond(401), "denied"),
        (hang_up, "transient"),
    ],
    ids=["404", "500", "401", "hang up"],
)
def test_another_failure_is_no_overload(error_from, client, answer, expected):
    assert kind(error_from(client, answer)) == expected


@pytest.mark.parametrize("client", CLIENTS)
def test_a_date_is_read_by_the_servers_clock(error_from, client):
    headers = {**DATE, "Retry-After": "Sun, 06 Nov 1994 08:49:37 GMT"}
    assert wait(error_from(client, respond(429, headers))) == 30


def test_a_date_is_read_by_this_clock_if_the_server_gives_none(error_from):
    date = format_datetime(datetime.now(UTC) + timedelta(seconds=600), usegmt=True)
    assert 500 < wait(error_from(with_urllib, respond(429, {"Retry-After": date}))) <= 600


@pytest.mark.parametrize(
    ("value", "starts"),
    [
        ("0", [0, 0]),
        ("2.5", [0, 2.5]),
        ("7, 7", [0, 7]),
        *[(odd, [0, 1]) for odd in ["-5", "", "soon", "nan", "inf", "1,2", "\xb2", "0x10"]],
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
    log = Log(errors={0: [error_from(with_urllib, respond(429, {"Retry-After": value}))]})
    loops.run(Pool(1, retry=1, overload=http_overload).map_settled(log, [0]))
    assert log.times == starts
    assert all("overloaded, so the pool waits" in message for message in caplog.messages)


@pytest.mark.parametrize(
    "error", [ValueError(429), requests.ConnectionError(), httpx.ReadTimeout("")]
)
def test_an_error_with_no_response_is_no_overload(error):
    assert http_overload(error) is None


def test_every_status_has_its_meaning():
    expected = {
        **dict.fromkeys(range(1000), "other"),
        **dict.fromkeys([408, *range(500, 600)], "transient"),
        **dict.fromkeys([501, 505], "other"),
        **dict.fromkeys([429, 503, 529], "overload"),
        **dict.fromkeys([401, 402], "denied"),
    }
    assert {status: kind(StatusError(status)) for status in expected} == expected


@pytest.mark.parametrize(
    ("status", "headers", "expected"),
    [
        (403, {"Retry-After": "7"}, "overload"),
        (403, {"X-RateLimit-Remaining": "0"}, "overload"),
        (403, {"X-RateLimit-Remaining": "10"}, "other"),
        (409, {"X-Should-Retry": "true"}, "transient"),
        (500, {"X-Should-Retry": "False"}, "other"),
        (500, {"X-Should-Retry": "perhaps"}, "transient"),
        (429, {"X-Should-Retry": "false"}, "overload, no retry"),
        (401, {"X-Should-Retry": "true"}, "denied"),
    ],
)
def test_headers_can_change_the_meaning(status, headers, expected):
    assert kind(StatusError(status, headers)) == expected


@pytest.mark.parametrize("client", [with_openai, with_httpx, with_requests])
def test_a_spent_quota_is_denied_though_it_is_a_429(error_from, client):
    assert kind(error_from(client, respond(429, {"Retry-After": "7"}, NO_QUOTA))) == "denied"


def test_a_body_that_has_not_been_read_is_left_unread(server):
    server.answer = respond(429, body=NO_QUOTA)
    with requests.get(server.url, stream=True, timeout=30) as response:
        assert kind(requests.HTTPError(response=response)) == "overload"
        assert b"insufficient_quota" in response.raw.read()


@pytest.mark.parametrize(
    "body",
    [b"\xff\xfe\xfd", b"[" * 60_000, {**NO_QUOTA, "padding": " " * 70_000}],
    ids=["not text", "deep", "large"],
)
def test_an_odd_body_leaves_the_status_to_decide(error_from, body):
    assert kind(error_from(with_requests, respond(429, body=body))) == "overload"


@pytest.mark.parametrize(("status", "expected"), [(200, "overload"), (400, "other")])
def test_the_type_of_an_error_counts_inside_a_stream(status, expected):
    assert kind(StatusError(status, body={"error": {"type": "overloaded_error"}})) == expected


def test_the_wait_is_from_the_first_source_that_is_present():
    sources = [
        {"Retry-After-Ms": "1000"},
        {"X-MS-Retry-After-Ms": "2000"},
        {"X-Amz-Retry-After": "3000"},
        {"RETRY-AFTER": "4"},
        {"details": [{"retryDelay": "5s"}]},
        {"RateLimit": '"name";r=0;t=6'},
        {"X-RateLimit-Reset-After": "7.0"},
        {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(EPOCH + 8), **DATE},
    ]
    present = {}
    for seconds, source in reversed(list(enumerate(sources, 1))):
        present |= source
        assert wait(StatusError(429, headers=present, body={"error": present})) == seconds


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": 7}, 7),
        ({"Retry-After": "7", "retry-after": "7"}, 7),
        ({"Retry-After": ", ".join(["Sun, 06 Nov 1994 08:49:37 GMT"] * 2), **DATE}, 30),
        ({"retry-after-ms": "soon", "Retry-After": "7"}, 7),
        ({"retry-after-ms": "0", "Retry-After": "7"}, 0),
        ({"RateLimit": '"minute";r=0;t=30, "day";r=900;t=7200'}, 30),
        ({"RateLimit": '"a";r=0, "b"; t=30; r=0, "c";r=0;t=45;pk=:YQ==:'}, 45),
        ({"RateLimit": '"a\\";r=0;t=9, b";r=0;t=3'}, 3),
        ({"RateLimit": '"day";r=900;t=7200'}, None),
        ({"X-RateLimit-Reset-After": "0.25"}, 0.25),
        ({"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": f"{EPOCH + 8}500", **DATE}, 8.5),
        ({"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": f"{EPOCH - 8}", **DATE}, None),
        ({"X-RateLimit-Remaining": "1", "X-RateLimit-Reset": f"{EPOCH + 8}", **DATE}, None),
        ({"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "6m0s"}, None),
        ({"anthropic-ratelimit-requests-reset": "2994-11-06T08:49:37Z"}, None),
    ],
)
def test_the_forms_of_a_wait(headers, seconds):
    assert wait(StatusError(429, headers)) == seconds


def test_a_reset_is_read_by_this_clock_if_the_server_gives_none():
    headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": int(time.time()) + 600}
    assert 500 < wait(StatusError(429, headers)) <= 600


HEADERS = "retry-after retry-after-ms ratelimit date x-ratelimit-reset x-ratelimit-remaining"
PIECES = ["0", "9" * 400, "-", "e", ".", "inf", ", ", '"', "\\", ";r=0", ";t=", *DATE.values()]


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    st.dictionaries(
        st.sampled_from(HEADERS.split()),
        st.text() | st.lists(st.sampled_from(PIECES), max_size=4).map("".join),
    )
)
def test_no_text_in_a_header_hides_an_overload(headers):
    assert kind(StatusError(429, headers)) == "overload"


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (ConnectionResetError(), "transient"),
        (TimeoutError(), "transient"),
        (socket.gaierror(socket.EAI_AGAIN, "try again"), "transient"),
        (OSError(errno.ENETUNREACH, "no network"), "transient"),
        (caused(TimeoutError(), asyncio.CancelledError()), "transient"),
        (OSError(errno.ENOSPC, "disk full"), "other"),
        (FileNotFoundError(), "other"),
        (SystemExit(503), "other"),
        (type("ConnectionError", (Exception,), {})(), "other"),
        (caused(asyncio.CancelledError(), StatusError(429)), "other"),
    ],
    ids=repr,
)
def test_errors_of_the_standard_library(error, expected):
    assert kind(error) == expected


@pytest.mark.parametrize("cause", [None, 401, 404, 429])
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (Overloaded, "overload"),
        (lambda: PoolTimeoutError("late", timeout=1, attempt=1, task_id="a"), "transient"),
        (FatalError, "other"),
        (PoolValidationError, "other"),
        (PoolCancelledError, "other"),
    ],
)
def test_cuepools_own_errors_decide_whatever_caused_them(make, expected, cause):
    assert kind(caused(make(), cause and StatusError(cause))) == expected


@pytest.mark.parametrize(
    "wrap",
    [
        lambda error: caused(RuntimeError(), error),
        lambda error: ExceptionGroup("", [error]),
        lambda error: caused(KeyError(), ExceptionGroup("", [caused(ValueError(), error)])),
    ],
)
def test_causes_and_groups_of_one_are_seen_through(wrap):
    assert wait(wrap(StatusError(429, {"Retry-After": "7"}))) == 7
    assert kind(wrap(StatusError(401))) == "denied"
    assert kind(wrap(ConnectionError())) == "transient"
    assert kind(wrap(caused(FatalError(), ConnectionError()))) == "other"
    overload = Overloaded(3, scope="pool")
    assert http_overload(wrap(overload)) is overload


def test_the_outermost_response_decides():
    assert kind(caused(StatusError(404), StatusError(429))) == "other"


def test_a_group_of_two_is_not_seen_through():
    assert kind(ExceptionGroup("", [StatusError(429), KeyError()])) == "other"


def test_a_bug_in_an_except_block_is_not_taken_for_what_it_caught():
    bug = KeyError()
    bug.__context__ = StatusError(429)
    assert kind(bug) == "other"


def fail(*args):
    raise RuntimeError("hostile")


@pytest.mark.parametrize(
    "members",
    [
        {"__getattr__": fail},
        {"__bool__": fail, "__eq__": fail, "__hash__": fail, "__str__": fail},
        {"__bool__": lambda self: False},
        {"response": property(fail)},
        {"response": SimpleNamespace(status_code="429", headers=SimpleNamespace(items=lambda: 1))},
        {"__cause__": property(lambda self: type(self)())},
    ],
    ids=["getattr", "operators", "falsy", "property", "odd types", "endless causes"],
)
def test_a_hostile_error_gives_up_what_can_be_read(members):
    hostile = type("Hostile", (Exception,), members)
    assert kind(hostile()) == "other"
    error = hostile()
    error.status, error.headers = 429, {"Retry-After": "7"}
    assert wait(caused(ValueError(), error)) == 7


def test_an_error_that_cannot_be_read_at_all_is_nothing():
    verdict = kind(type("Hostile", (Exception,), {"__getattribute__": fail})())
    assert verdict == "other"


def test_causes_that_form_a_circle_are_read():
    first, second = ValueError(), ConnectionError()
    assert kind(caused(first, caused(second, first))) == "transient"
    assert kind(caused(first, first)) == "other"


def test_a_pool_retries_only_what_is_transient():
    first_errors = [StatusError(500), StatusError(400), StatusError(429, body=NO_QUOTA)]
    log = Log(errors={item: [error] for item, error in enumerate(first_errors)})
    pool = Pool(1, retry=Retry(attempts=2, retry_if=http_transient), overload=http_overload)
    outcomes = loops.run(pool.map_settled(log, range(3)))
    assert [outcome.status for outcome in outcomes] == ["fulfilled", "rejected", "rejected"]
    assert log.times == [0] * 4


def test_it_imports_no_client():
    code = (
        "import sys; before = {*sys.modules}; import cuepool; cuepool.http_overload(OSError());"
        "print(*{*sys.modules} - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name.split(".")[0] for name in loaded} - sys.stdlib_module_names == {"cuepool"}
    assert "urllib.request" not in loaded
