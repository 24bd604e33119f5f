"""A job rides out an outage when its calls go through a function that the same pool wraps."""

import random
import time
from types import SimpleNamespace

import pytest

from cuepool import Pool, Retry, blocking, http_transient

from ..outages.services import BadItems, Form, Outage, Service, StatusError, by_list, run_job

KEYS = 9


@pytest.fixture(autouse=True)
def same_jitter():
    random.seed(0)


def key_of(item):
    return item % KEYS


async def by_a_call_inside(pool, fn, items):
    @pool.wrap
    async def wrapped(item):
        return await fn(item, SimpleNamespace(key=None))

    async def outer(item):
        return await wrapped(item)

    return await by_list(pool, outer, items)


async def by_a_key_of_its_own(pool, fn, items):
    @pool.wrap(key=key_of)
    async def wrapped(item):
        return await fn(item, SimpleNamespace(key=key_of(item)))

    return await by_list(pool, wrapped, items)


def assert_in_order(items):
    for key in range(KEYS):
        of_key = [item for item in items if key_of(item) == key]
        assert of_key == sorted(of_key)


@pytest.mark.parametrize("form", [Form(500), Form(503), Form(503, 1)], ids=repr)
async def test_map_of_a_function_that_awaits_a_wrapped_one_loses_no_task(form):
    outcome = await run_job(Pool.for_http(50), Service(Outage(form)), 600, by_a_call_inside)
    assert outcome.failed == set()
    assert len(outcome.starts_between(1, 301)) <= 100 + 2 * 50


async def test_wrapped_calls_that_hold_every_slot_get_past_a_run_of_bad_items():
    bad = BadItems(Form(500), range(40, 100))
    outcome = await run_job(Pool.for_http(20), Service(bad), 300, by_a_call_inside)
    assert outcome.failed == set(bad.items)
    assert outcome.seconds < 300


@pytest.mark.parametrize("form", [Form(503), Form(503, 1)], ids=repr)
async def test_map_of_a_wrapped_function_with_a_key_loses_no_task_and_keeps_order(form):
    outcome = await run_job(Pool.for_http(50), Service(Outage(form)), 600, by_a_key_of_its_own)
    assert outcome.failed == set()
    assert len(outcome.starts_between(1, 301)) <= 100 + 2 * KEYS
    assert_in_order([call.item for call in outcome.calls])


class BriefOutage:
    """A blocking service that is down for its first second, on the real clock."""

    retry = Retry(attempts=6, backoff="exponential", min_delay=0.01, retry_if=http_transient)

    def __init__(self, status):
        self.status, self.items, self.failures, self.ends_at = status, [], [], None

    def call(self, item):
        self.ends_at = self.ends_at or time.monotonic() + 1
        self.items.append(item)
        time.sleep(0.002)
        if time.monotonic() < self.ends_at:
            self.failures.append(item)
            raise StatusError(self.status)
        return item


@pytest.mark.parametrize("status", [500, 503])
def test_a_blocking_map_of_a_function_that_calls_a_wrapped_one_loses_no_task(status):
    service = BriefOutage(status)
    with blocking.Pool.for_http(8, retry=service.retry) as pool:
        wrapped = pool.wrap(service.call)
        assert pool.map(lambda item: wrapped(item), range(200)) == list(range(200))
    assert 0 < len(service.failures) <= 100


def test_a_blocking_map_of_a_wrapped_function_with_a_key_loses_no_task_and_keeps_order():
    service = BriefOutage(503)
    with blocking.Pool.for_http(8, retry=service.retry) as pool:
        assert pool.map(pool.wrap(service.call, key=key_of), range(200)) == list(range(200))
    assert 0 < len(service.failures) <= 100
    assert_in_order(service.items)
