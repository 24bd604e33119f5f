"""litellm raises errors of its own, with other statuses than the provider sent."""

import pytest

from .litellm_calls import ANTHROPIC, GEMINI, OPENAI, with_litellm, with_litellm_async
from .reading import kind, reach, wait
from .server import hang_up, respond, stall

BODY = {"error": {"message": "no"}}

pytestmark = [
    pytest.mark.parametrize("call", [with_litellm, with_litellm_async]),
    pytest.mark.filterwarnings("ignore:.*`ReadOnly` qualifier"),  # pydantic, of litellm's types
]
every_provider = pytest.mark.parametrize("model", [ANTHROPIC, GEMINI, OPENAI])


@every_provider
@pytest.mark.parametrize("status", [429, 503, 529])
def test_an_overload_keeps_its_wait(error_from, call, model, status):
    error = error_from(call, respond(status, {"Retry-After": "7"}, BODY), model=model)
    assert (kind(error), wait(error)) == ("overload", 7)


@every_provider
@pytest.mark.parametrize(
    ("status", "expected"),
    [(500, "transient"), (408, "transient"), (401, "denied"), (400, "other")],
)
def test_a_status_is_read(error_from, call, model, status, expected):
    assert kind(error_from(call, respond(status, body=BODY), model=model)) == expected


def test_geminis_retry_info_gives_the_wait(error_from, call):
    info = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "37s"}
    body = {"error": {"code": 429, "message": "no", "details": [info]}}
    assert wait(error_from(call, respond(429, body=body), model=GEMINI)) == 37


@pytest.mark.parametrize(
    ("model", "status", "error"),
    [
        (ANTHROPIC, 400, {"message": "Your credit balance is too low to access the API."}),
        (OPENAI, 429, {"message": "no", "type": "insufficient_quota"}),
    ],
)
def test_a_spent_budget_is_denied(error_from, call, model, status, error):
    assert kind(error_from(call, respond(status, body={"error": error}), model=model)) == "denied"


@every_provider
def test_a_refused_connection_is_not_taken_for_a_500(call, model, closed_port):
    with pytest.raises(Exception) as caught:
        call(f"http://127.0.0.1:{closed_port}", model)
    assert (kind(caught.value), reach(caught.value)) == ("transient", "never connected")


@every_provider
@pytest.mark.parametrize(("answer", "expected"), [(hang_up, "unavailable"), (stall, "unknown")])
def test_a_call_that_got_no_answer_may_have_been_acted_on(
    error_from, call, model, answer, expected
):
    error = error_from(call, answer, model=model, timeout=0.2)
    assert (kind(error), reach(error)) == ("transient", expected)
