"""Where each client keeps the parts of a failed call. No client is imported, and none does I/O."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

from ..attributes import base_names
from . import codes

T = TypeVar("T")

# A function, or steps joined by dots: an attribute or key, a `method()`, or `*` for a list's items.
_Path: TypeAlias = str | Callable[[Any], object]

# A larger body is a page or a download, and not worth decoding on the event loop.
_LARGEST_BODY = 65_536
# Causes can form a circle.
_MOST_CAUSES = 100
_WRITES = frozenset({"POST", "PATCH"})
# In httpx and requests, in aiohttp, and in urllib3
_METHOD = ("response.request.method", "response.method", "response._original_response._method")
_EARLIER_METHODS: tuple[_Path, ...] = (
    "response.history.*.request.method",
    "response.history.*.method",
    # urllib3 forgets the method of a request that got a 303, which is nearly always a POST.
    lambda error: any(it.status == 303 for it in error.response.retries.history) and "POST",
)


class Response(NamedTuple):
    status: int  # what the service meant, where a code or message says more than the one it sent
    headers: Mapping[str, str]  # names in lower case, and repeated values joined
    retry_delay: str  # from Google's RetryInfo, or empty
    follows_a_write: bool  # a POST or PATCH was answered with a redirect to this GET


class FailedResponse(Exception):
    """Stands for a response that a task returned, where the pool needs an error."""

    def __init__(self, response: Any) -> None:
        super().__init__(response)
        self.response = response

    def __str__(self) -> str:
        # The URL and the body may hold secrets.
        return f"the task returned a response with status {status_of(self.response)}"


@dataclass(frozen=True)
class _Client:
    """Paths from one of a client's errors, tried before the usual ones, and names of classes."""

    status: tuple[_Path, ...] = ()
    headers: tuple[_Path, ...] = ()
    body: tuple[_Path, ...] = ()
    code: tuple[_Path, ...] = ()
    message: tuple[_Path, ...] = ()
    cause: tuple[_Path, ...] = ()
    statuses: Mapping[str, int] = field(default_factory=dict)  # of what `code` finds
    connection_errors: tuple[str, ...] = ()  # a timeout, or a lost or refused connection
    connect_errors: tuple[str, ...] = ()  # those that come before the request is sent
    connect_message: str = ""  # a pattern for those, where the class does not tell
    stand_in_statuses: tuple[int, ...] = ()  # made up for another client's error, its `cause`
    side_effects: bool = False  # whether any call may do its work twice if it is repeated
    setup_errors: tuple[str, ...] = ()  # what may hide behind one, and would only happen again


def _status_in_message(error: Exception) -> int | None:
    """This message is all that urllib3 keeps of a response."""
    match = re.fullmatch(r"too many (\d+) error responses", str(error))
    return int(match[1]) if match else None


def _restated_error(error: Exception) -> Exception | None:
    """The client's error that `error` was raised in place of, with no `from`."""
    context = error.__context__
    if isinstance(context, Exception) and _client_of(context) is not _CLIENTS["builtins"]:
        return context
    return None


# Most clients agree on these, so they also serve those that the table lacks.
_USUAL = _Client(
    status=("response.status_code", "response.status", "status_code", "status"),
    headers=("response.headers.items()", "headers.items()"),
    # These hold what has been read already. The public attributes would read the socket.
    body=("body", "response._content", "response._body"),
    cause=("__cause__",),
)

_HTTPX = _Client(
    cause=("args.*",),
    connection_errors=("TimeoutException", "NetworkError", "RemoteProtocolError", "ProxyError"),
    connect_errors=("ConnectError", "ConnectTimeout"),
    setup_errors=("UnsupportedProtocol", "InvalidURL", "LocalProtocolError"),
)

# By the package that defines the error's class.
_CLIENTS = {
    "aiohttp": _Client(
        connection_errors=("ClientConnectionError", "ClientPayloadError"),
        connect_errors=("ClientConnectorError", "ConnectionTimeoutError"),
        setup_errors=("InvalidURL", "NonHttpUrlClientError", "ServerFingerprintMismatch"),
    ),
    "anthropic": _Client(connection_errors=("APIConnectionError",)),
    "azure.core": _Client(
        cause=("inner_exception",),
        connection_errors=("ServiceRequestError", "ServiceResponseError", "IncompleteReadError"),
    ),
    "botocore": _Client(
        status=("response.ResponseMetadata.HTTPStatusCode",),
        headers=("response.ResponseMetadata.HTTPHeaders.items()",),
        code=("response.Error.Code",),
        cause=("kwargs.error",),
        statuses=codes.AWS,
        connection_errors=(
            "ConnectionError",
            "ConnectionClosedError",
            "ReadTimeoutError",
            "ResponseStreamingError",
            "IncompleteReadError",
        ),
        connect_errors=("EndpointConnectionError", "ConnectTimeoutError"),
    ),
    "curl_cffi": _Client(
        connection_errors=("ConnectionError", "Timeout", "IncompleteRead", "ProxyError"),
        connect_message=r"curl: \([67]\)|curl: \(28\) (Connection|Resolving|Failed to connect)",
        setup_errors=("CertificateVerifyError",),
    ),
    "github": _Client(body=("data",)),
    "google.api_core": _Client(
        status=("code",),
        headers=("response.trailing_metadata()",),
        body=(lambda error: error,),  # it has a body's fields, also over gRPC
        code=("response.code().name",),
        cause=("cause",),
        statuses=codes.GRPC,
    ),
    "google.genai": _Client(
        status=("code",), body=("details",), connection_errors=("APIConnectionError",)
    ),
    "googleapiclient": _Client(headers=("resp.items()",), body=("content",)),
    "grpc": _Client(
        headers=("trailing_metadata()",),
        code=("code().name",),
        message=("details()",),
        statuses=codes.GRPC,
    ),
    "httpcore": _HTTPX,
    "httpcore2": _HTTPX,
    "httplib2": _Client(
        connection_errors=("ServerNotFoundError",), connect_errors=("ServerNotFoundError",)
    ),
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "litellm": _Client(
        headers=("litellm_response_headers.items()",),
        body=("provider_error_body",),
        cause=(_restated_error,),
        stand_in_statuses=(408, 500),  # for any timeout; for a 529 or a failed connection
    ),
    "openai": _Client(connection_errors=("APIConnectionError",)),
    "requests": _Client(
        cause=("args.*",),
        connection_errors=("ConnectionError", "Timeout", "ChunkedEncodingError"),
        connect_errors=("ConnectTimeout",),
        setup_errors=("InvalidURL", "InvalidSchema", "MissingSchema", "InvalidHeader"),
    ),
    "slack_sdk": _Client(code=("response.data.error",), statuses=codes.SLACK),
    "stripe": _Client(
        status=("http_status",),
        code=("json_body.error.code", "json_body.error.type"),
        statuses=codes.STRIPE,
        connection_errors=("APIConnectionError",),
        side_effects=True,  # it makes a new idempotency key for each call
    ),
    # urllib wraps only what goes wrong until the request has been sent.
    "urllib": _Client(cause=("reason",), connect_errors=("URLError",)),
    "urllib3": _Client(
        status=(_status_in_message,),
        cause=("reason", "args.*"),
        connection_errors=("TimeoutError", "ProtocolError", "ProxyError", "SSLError"),
        connect_errors=("ConnectTimeoutError",),  # also the base of its other errors in connecting
        setup_errors=("LocationValueError", "CertificateError"),
    ),
    # What the standard library raises underneath them
    "builtins": _Client(
        connection_errors=("ConnectionError", "TimeoutError"),
        connect_errors=("ConnectionRefusedError",),
    ),
    "http.client": _Client(connection_errors=("IncompleteRead",)),
    "socket": _Client(connection_errors=("gaierror",), connect_errors=("gaierror",)),
    "ssl": _Client(connection_errors=("SSLEOFError",), setup_errors=("SSLCertVerificationError",)),
}


def response_of(error: Exception) -> Response | None:
    """The failed response that `error` itself reports, if any."""
    client = _client_of(error)
    bodies = list(_bodies(error, client))
    status = next(_statuses(error, client, bodies), None)
    if status is None or (status in client.stand_in_statuses and _restated_error(error)):
        return None
    delays = _find(str, bodies, "*.details.*.retryDelay", "*.details.*.retry_delay.ToJsonString()")
    follows_a_write = _is_write(error, *_EARLIER_METHODS) and not _is_write(error, *_METHOD)
    return Response(status, _headers(error, client), next(delays, ""), follows_a_write)


def status_of(response: Any) -> int | None:
    """The status that was sent with a client's response object."""
    status = getattr(response, "status_code", None) or getattr(response, "status", None)
    return status if isinstance(status, int) else None


def causes_of(error: object) -> Iterator[Exception]:
    for _ in range(_MOST_CAUSES):
        if not isinstance(error, Exception):
            return
        yield error
        if isinstance(error, ExceptionGroup):
            error = error.exceptions[0] if len(error.exceptions) == 1 else None
        else:
            error = next(_find(Exception, error, *_client_of(error).cause, *_USUAL.cause), None)


def is_connection_error(error: Exception) -> bool:
    return any(name in client.connection_errors for client, name in _known_classes(error))


def is_connect_error(error: Exception) -> bool:
    if (pattern := _client_of(error).connect_message) and re.search(pattern, str(error)):
        return True
    return any(name in client.connect_errors for client, name in _known_classes(error))


def is_timeout(error: Exception) -> bool:
    return any("Timeout" in name for _, name in _known_classes(error))


def may_have_side_effects(error: Exception) -> bool:
    if isinstance(error, FailedResponse):
        return _is_write(error, *_METHOD, *_EARLIER_METHODS)
    return _client_of(error).side_effects


def _is_write(error: Exception, *methods: _Path) -> bool:
    return any(method.upper() in _WRITES for method in _find(str, error, *methods))


def is_setup_error(error: Exception) -> bool:
    return any(name in client.setup_errors for client, name in _known_classes(error))


def _client_of(error: Exception) -> _Client:
    # There is always one, since every error inherits from a built-in.
    return next(_known_classes(error))[0]


def _known_classes(error: Exception) -> Iterator[tuple[_Client, str]]:
    for kind in type(error).__mro__:
        packages = kind.__module__.split(".")
        if client := _CLIENTS.get(packages[0]) or _CLIENTS.get(".".join(packages[:2])):
            yield client, kind.__name__


def _statuses(error: Exception, client: _Client, bodies: list[object]) -> Iterator[int]:
    """Everything that says what went wrong, the most exact first."""
    for message in (*_find(str, error, *client.message), *_find(str, bodies, "*.message")):
        yield from (status for start, status in codes.MESSAGES.items() if re.match(start, message))
    reasons = "*.details.error_code", "*.details.*.reason", "*.errors.*.reason"
    body_codes = list(_find(str, bodies, *reasons, "*.code", "*.type"))
    yield from _look_up(codes.IN_BODY, body_codes)
    yield from _look_up(client.statuses, _find(str, error, *client.code))
    sent = _find(int, error, *client.status, *_USUAL.status)
    yield from (status for status in sent if 400 <= status < 600)
    yield from _look_up(codes.IN_STREAM, body_codes)


def _look_up(statuses: Mapping[str, int], found: Iterable[str]) -> Iterator[int]:
    return (statuses[code] for code in found if code in statuses)


def _bodies(error: Exception, client: _Client) -> Iterator[object]:
    """The body, and the error object that most services nest in it."""
    for body in _find(object, error, *client.body, *_USUAL.body):
        if isinstance(body, bytes) and len(body) <= _LARGEST_BODY:
            with suppress(ValueError, RecursionError):
                body = json.loads(body)
        yield from _find(dict, body, "error", "*.error")
        yield body


def _headers(error: Exception, client: _Client) -> dict[str, str]:
    for pairs in _find(object, error, *client.headers, *_USUAL.headers):
        values: dict[str, list[str]] = {}
        with suppress(Exception):
            for name, value in pairs:  # type: ignore[attr-defined]
                values.setdefault(name.lower(), []).append(str(value))
        if values:
            return {name: ", ".join(repeats) for name, repeats in values.items()}
    return {}


def _find(kind: type[T], root: object, *paths: _Path) -> Iterator[T]:
    """The values of that type at the ends of the paths. A path that raises leads nowhere."""
    for path in paths:
        values = [root]
        for step in path.split(".") if isinstance(path, str) else [path]:
            parents, values = values, []
            for parent in parents:
                values += _follow(parent, step)
            if not values:
                break
        for value in values:
            if isinstance(value, kind):
                yield value


def _follow(value: Any, step: _Path) -> Iterable[object]:
    try:
        if callable(step):
            return [step(value)]
        if step == "*":
            return list(value) if isinstance(value, list | tuple) else []
        if step.endswith("()"):
            return [getattr(value, step.removesuffix("()"))()]
        return [value[step] if isinstance(value, dict) else getattr(value, step)]
    except Exception:
        return []


# Each is a package and a class, so that no client has to be imported.
_RESPONSE_CLASSES = {
    "aiohttp.ClientResponse",
    "httpx.Response",
    "httpx2.Response",
    "requests.Response",
    "urllib3.HTTPResponse",
    "urllib3.BaseHTTPResponse",
}


def returned_status(value: object) -> int | None:
    """The status of a client's response, or None for any other value. This never raises."""
    kind: type = type(value)
    try:
        return status_of(value) if _is_response_class(kind) else None
    except Exception:  # such as a class that cannot be hashed
        return None


@lru_cache(maxsize=256)
def _is_response_class(kind: type) -> bool:
    return not _RESPONSE_CLASSES.isdisjoint(base_names(kind))
