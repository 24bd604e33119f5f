"""The codes and messages by which services say what their status does not.

Each maps to the status that would have said it: 429 for throttling, 401 for bad credentials, and
402 for a spent quota.
"""

from __future__ import annotations


def _statuses(*rows: tuple[int, str]) -> dict[str, int]:
    return {code: status for status, codes in rows for code in codes.split()}


# The throttling and timeout codes are those of botocore's standard retry mode.
AWS = _statuses(
    (429, "Throttling ThrottlingException ThrottledException EC2ThrottledException SlowDown"),
    (429, "RequestThrottled RequestThrottledException TooManyRequestsException"),
    (429, "RequestLimitExceeded BandwidthLimitExceeded LimitExceededException"),
    (429, "ProvisionedThroughputExceededException"),
    (429, "TransactionInProgressException PriorRequestNotComplete"),
    (408, "RequestTimeout RequestTimeoutException"),
    (401, "InvalidAccessKeyId InvalidClientTokenId UnrecognizedClientException"),
    (401, "ExpiredToken ExpiredTokenException SignatureDoesNotMatch InvalidSignatureException"),
    # Inside Bedrock's event streams
    (429, "throttlingException"),
    (503, "serviceUnavailableException"),
    (500, "internalServerException modelStreamErrorException"),
    (408, "modelTimeoutException"),
)

GRPC = _statuses(
    (429, "RESOURCE_EXHAUSTED"),
    (401, "UNAUTHENTICATED"),
    (504, "DEADLINE_EXCEEDED"),
    (500, "INTERNAL UNKNOWN DATA_LOSS"),
    # Not 503, an overload, since this is also how gRPC reports a refused connection.
    (502, "UNAVAILABLE"),
)

SLACK = _statuses(
    (429, "ratelimited rate_limited"),
    (401, "not_authed invalid_auth account_inactive token_revoked token_expired"),
    (503, "service_unavailable"),
    (500, "internal_error fatal_error"),
    (408, "request_timeout"),
)

STRIPE = _statuses(
    (429, "rate_limit"),
    # A 402 that is about one customer's card, and not about the caller's account.
    (400, "card_error"),
)

# In a JSON body, whichever client fetched it.
IN_BODY = _statuses(
    # OpenAI
    (402, "insufficient_quota credit_balance_exhausted organization_usage_limit_exceeded"),
    (402, "organization_spend_limit_exceeded project_spend_limit_exceeded"),
    (402, "api_key_spend_limit_exceeded"),
    # Anthropic
    (402, "billing_error enforced_spend_limit_reached contract_spend_limit_reached"),
    # Google
    (401, "API_KEY_INVALID"),
    (429, "rateLimitExceeded userRateLimitExceeded"),
)

# In a stream that began with 200. These are too broad to overrule the status of a failed response.
IN_STREAM = _statuses(
    (529, "overloaded_error server_overloaded"),
    (429, "rate_limit_error rate_limit_exceeded slow_down"),
    (500, "api_error server_error"),
    (504, "timeout_error"),
)

# Patterns for the start of a message, where there is no code. Later on it may quote the request.
MESSAGES = {
    # Anthropic
    "Your credit balance is too low": 402,
    "You have reached your specified (workspace )?API usage limits": 402,
    # Gemini
    "Your project has exceeded its monthly spending cap": 402,
    "Your prepayment credits are depleted": 402,
    # GitHub
    "API rate limit exceeded": 429,
    "You have exceeded a secondary rate limit": 429,
    # gRPC calls this RESOURCE_EXHAUSTED too, after a prefix that depends on its version.
    ".{0,40}(Received|Sent) message larger than max": 413,
}
