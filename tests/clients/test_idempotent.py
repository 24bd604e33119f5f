"""Stripe's client makes a new idempotency key for each call, so a repeat may charge twice."""

import pytest
import stripe

from cuepool import Retry, blocking, http_transient

from .calls import with_stripe
from .server import hang_up, respond

BODY = {"error": {"message": "no"}}


@pytest.mark.parametrize(
    ("answer", "options", "requests"),
    [
        (respond(500, body=BODY), {}, 1),
        (hang_up, {}, 1),
        (respond(429, {"Retry-After": "0"}, BODY), {}, 3),
        (respond(500, body=BODY), {"idempotent": True}, 3),
    ],
)
def test_stripe_is_called_again_only_if_it_cannot_have_acted(server, answer, options, requests):
    seen = []
    server.answer = lambda handler: (seen.append(handler.path), answer(handler))
    retry = Retry(attempts=3, retry_if=http_transient)
    with (
        blocking.Pool.for_http(2, retry=retry, **options) as pool,
        pytest.raises(stripe.StripeError),
    ):
        pool.run(with_stripe, server.url)
    assert len(seen) == requests
