"""What each service says in a way of its own."""

import json
import struct
import zlib

import google.api_core.exceptions
import google.api_core.retry
import pytest
from botocore.retries.standard import ThrottledRetryableChecker, TransientRetryableChecker

from . import calls
from .common_calls import with_anthropic, with_httpx, with_openai, with_requests
from .reading import kind, wait
from .server import respond


def events(data, name=None):
    text = (f"event: {name}\n" if name else "") + f"data: {json.dumps(data)}\n\n"
    return respond(200, {"Content-Type": "text/event-stream"}, text.encode())


@pytest.mark.parametrize("call", [with_openai, with_httpx, with_requests])
@pytest.mark.parametrize(
    ("status", "error", "expected"),
    [
        (429, {"type": "insufficient_quota", "code": None}, "denied"),
        (429, {"type": "invalid_request_error", "code": "insufficient_quota"}, "denied"),
        (429, {"code": "project_spend_limit_exceeded"}, "denied"),
        (429, {"type": "tokens", "code": "rate_limit_exceeded"}, "overload"),
        (413, {"type": "tokens", "code": "rate_limit_exceeded"}, "other"),
        (400, {"type": "server_error"}, "other"),
    ],
)
def test_openai(error_from, call, status, error, expected):
    assert kind(error_from(call, respond(status, body={"error": error}))) == expected


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ({"type": "server_error"}, "transient"),
        ({"code": "rate_limit_exceeded"}, "overload"),
        ({"type": "insufficient_quota"}, "denied"),
        ({"type": "invalid_request_error"}, "other"),
    ],
)
def test_openai_in_a_stream(error_from, error, expected):
    assert kind(error_from(with_openai, events({"error": error}), stream=True)) == expected


@pytest.mark.parametrize(
    ("status", "error", "expected"),
    [
        (529, {"type": "overloaded_error"}, "overload"),
        (429, {"type": "rate_limit_error"}, "overload"),
        (
            429,
            {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}},
            "denied",
        ),
        (400, {"message": "Your credit balance is too low to access the Anthropic API."}, "denied"),
        (400, {"message": "You have reached your specified API usage limits."}, "denied"),
        (400, {"message": "Unexpected value: Your credit balance is too low"}, "other"),
    ],
)
def test_anthropic(error_from, status, error, expected):
    answer = respond(status, body={"type": "error", "error": error})
    assert kind(error_from(with_anthropic, answer)) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("overloaded_error", "overload"),
        ("rate_limit_error", "overload"),
        ("api_error", "transient"),
        ("timeout_error", "transient"),
        ("billing_error", "denied"),
        ("invalid_request_error", "other"),
    ],
)
def test_anthropic_in_a_stream(error_from, name, expected):
    answer = events({"type": "error", "error": {"type": name, "message": "no"}}, "error")
    error = error_from(with_anthropic, answer, stream=True)
    assert error.status_code == 200
    assert kind(error) == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        *[(code, "overload") for code in ThrottledRetryableChecker._THROTTLED_ERROR_CODES],
        *[
            (code, "transient")
            for code in TransientRetryableChecker._TRANSIENT_ERROR_CODES
            if code not in ThrottledRetryableChecker._THROTTLED_ERROR_CODES
        ],
        ("UnrecognizedClientException", "denied"),
        ("ExpiredTokenException", "denied"),
        ("AccessDeniedException", "other"),
        ("ResourceNotFoundException", "other"),
    ],
)
def test_aws_codes_mean_what_they_do_to_botocore(error_from, code, expected):
    answer = respond(400, body={"__type": f"com.amazonaws.dynamodb.v20120810#{code}"})
    assert kind(error_from(calls.with_botocore, answer)) == expected


@pytest.mark.parametrize(
    ("status", "code", "expected"),
    [(503, "SlowDown", "overload"), (403, "InvalidAccessKeyId", "denied")],
)
def test_s3(error_from, status, code, expected):
    def list_buckets(url):
        with calls.aws("s3", url) as client:
            client.list_buckets()

    answer = respond(status, body=f"<Error><Code>{code}</Code></Error>".encode())
    assert kind(error_from(list_buckets, answer)) == expected


@pytest.mark.parametrize(
    ("status", "code"), [(403, "SignatureDoesNotMatch"), (400, "InvalidSignatureException")]
)
def test_a_wrong_secret_key_is_denied_by_aws(error_from, status, code):
    assert kind(error_from(calls.with_botocore, respond(status, body={"__type": code}))) == "denied"


def aws_exception_event(name):
    headers = b""
    for key, value in {b":message-type": b"exception", b":exception-type": name.encode()}.items():
        headers += bytes([len(key)]) + key + struct.pack("!BH", 7, len(value)) + value
    payload = b'{"message": "no"}'
    prelude = struct.pack("!II", 16 + len(headers) + len(payload), len(headers))
    event = prelude + struct.pack("!I", zlib.crc32(prelude)) + headers + payload
    return event + struct.pack("!I", zlib.crc32(event))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("throttlingException", "overload"),
        ("serviceUnavailableException", "overload"),
        ("internalServerException", "transient"),
        ("modelStreamErrorException", "transient"),
        ("modelTimeoutException", "transient"),
        ("validationException", "other"),
    ],
)
def test_bedrock_in_a_stream(error_from, name, expected):
    def invoke(url):
        with calls.aws("bedrock-runtime", url) as client:
            assert name in client.meta.service_model.shape_for("ResponseStream").members
            list(client.invoke_model_with_response_stream(modelId="m", body=b"{}")["body"])

    error = error_from(invoke, respond(200, body=aws_exception_event(name)))
    assert error.response["Error"]["Code"] == name
    assert kind(error) == expected


def google_error(code, **fields):
    return {"error": {"code": code, "message": "no", **fields}}


def google_detail(name, **fields):
    return {"@type": f"type.googleapis.com/google.rpc.{name}", **fields}


RETRY_INFO = [google_detail("Help", links=[]), google_detail("RetryInfo", retryDelay="37.5s")]

google_clients = pytest.mark.parametrize(
    "call",
    [
        calls.with_google_api_core,
        calls.with_google_api_client,
        calls.with_google_genai,
        pytest.param(
            calls.with_google_genai_async,
            marks=pytest.mark.filterwarnings("ignore:Inheritance class AiohttpClientSession"),
        ),
        with_httpx,
    ],
)


@google_clients
@pytest.mark.parametrize(
    ("status", "fields", "expected"),
    [
        (400, {"details": [google_detail("ErrorInfo", reason="API_KEY_INVALID")]}, "denied"),
        (429, {"message": "Your project has exceeded its monthly spending cap."}, "denied"),
        (403, {"errors": [{"reason": "rateLimitExceeded"}]}, "overload"),
        (403, {"errors": [{"reason": "userRateLimitExceeded"}]}, "overload"),
        (403, {"errors": [{"reason": "forbidden"}]}, "other"),
        (503, {"status": "UNAVAILABLE"}, "overload"),
    ],
)
def test_google(error_from, call, status, fields, expected):
    assert kind(error_from(call, respond(status, body=google_error(status, **fields)))) == expected


@google_clients
@pytest.mark.parametrize(
    ("headers", "seconds"), [({"RateLimit": '"a";r=0;t=9'}, 37.5), ({"Retry-After": "7"}, 7)]
)
def test_googles_retry_info_comes_after_retry_after(error_from, call, headers, seconds):
    body = google_error(429, details=RETRY_INFO)
    assert wait(error_from(call, respond(429, headers, body))) == seconds
    assert wait(error_from(call, respond(429, headers, [body]))) == seconds


def test_gemini_in_a_stream(error_from):
    answer = events(google_error(429, details=RETRY_INFO))
    assert wait(error_from(calls.with_google_genai, answer, stream=True)) == 37.5


def test_googles_own_retry_is_seen_through(error_from):
    call = google.api_core.retry.Retry(timeout=0)(calls.with_google_api_core)
    error = error_from(call, respond(429, body=google_error(429, details=RETRY_INFO)))
    assert isinstance(error, google.api_core.exceptions.RetryError)
    assert wait(error) == 37.5


@pytest.mark.parametrize(
    ("call", "header"),
    [
        (calls.with_azure_core, "x-ms-retry-after-ms"),
        (with_openai, "retry-after-ms"),
        (calls.with_botocore, "x-amz-retry-after"),
    ],
)
def test_a_wait_in_milliseconds(error_from, call, header):
    assert wait(error_from(call, respond(429, {"Retry-After": "2", header: "1250"}, {}))) == 1.25


@pytest.mark.parametrize(
    ("status", "headers", "error", "expected"),
    [
        (400, {}, {"type": "invalid_request_error", "code": "rate_limit"}, "overload"),
        (402, {}, {"type": "card_error", "code": "card_declined"}, "other"),
        (500, {"Stripe-Should-Retry": "false"}, {"type": "api_error"}, "other"),
        (409, {"Stripe-Should-Retry": "true"}, {"type": "idempotency_error"}, "transient"),
    ],
)
def test_stripe(error_from, status, headers, error, expected):
    answer = respond(status, headers, {"error": error})
    assert kind(error_from(calls.with_stripe, answer)) == expected


def github_limit(remaining):
    return {
        "Date": "Sun, 06 Nov 1994 08:49:07 GMT",
        "X-RateLimit-Limit": "5000",
        "X-RateLimit-Remaining": str(remaining),
        "X-RateLimit-Reset": "784111777",
    }


@pytest.mark.parametrize("call", [calls.with_pygithub, with_requests])
@pytest.mark.parametrize(
    ("headers", "message", "seconds"),
    [
        (github_limit(0), "no", 30),
        ({**github_limit(12), "Retry-After": "60"}, "no", 60),
        (github_limit(12), "You have exceeded a secondary rate limit.", None),
    ],
)
def test_githubs_403_can_be_an_overload(error_from, call, headers, message, seconds):
    assert wait(error_from(call, respond(403, headers, {"message": message}))) == seconds


@pytest.mark.parametrize(("status", "remaining"), [(403, 12), (404, 0)])
def test_githubs_other_errors_carry_the_same_headers(error_from, status, remaining):
    answer = respond(status, github_limit(remaining), {"message": "no"})
    assert kind(error_from(calls.with_pygithub, answer)) == "other"


@pytest.mark.parametrize("call", [calls.with_slack, calls.with_slack_async])
@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("ratelimited", "overload"),
        ("internal_error", "transient"),
        ("token_revoked", "denied"),
        ("invalid_auth", "denied"),
        ("channel_not_found", "other"),
    ],
)
def test_slack_fails_with_status_200(error_from, call, code, expected):
    assert kind(error_from(call, respond(200, body={"ok": False, "error": code}))) == expected
