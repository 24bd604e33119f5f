import math
from datetime import timedelta
from fractions import Fraction

import pytest

from cuepool import Hooks, Pool, PoolTimeoutError, PoolValidationError, Retry

from ..loops import now
from .support import Work, every_front, load, nap, same, totals

BAD_COUNTS = [0, -1, True, False, 1.0, 1.5, math.inf, "2"]
BAD_DURATIONS = [-1, -0.001, math.inf, math.nan, 10**400, "1", True, timedelta(seconds=-1), []]
BAD_RETRIES = [-1, True, 1.0, "3", {"attempts": 3}, Retry]

collections = pytest.mark.parametrize("method", ["map", "map_settled", "each"])
methods = pytest.mark.parametrize("method", ["add", "run", "map", "map_settled", "each"])


def refused(message):
    return pytest.raises(PoolValidationError, match=message)


@pytest.mark.parametrize("value", BAD_COUNTS)
def test_a_bad_count_is_refused_with_its_option_rule_and_value(value):
    pool = Pool(1)
    for option, call in [
        ("concurrency", lambda: Pool(value)),
        ("per_key_concurrency", lambda: Pool(1, per_key_concurrency=value)),
        ("concurrency", lambda: pool.resize(concurrency=value)),
        ("per_key_concurrency", lambda: pool.resize(per_key_concurrency=value)),
        ("limit", lambda: pool.wait_for_size_below(value)),
        ("buffer", lambda: pool.map(same, [], buffer=value)),
        ("buffer", lambda: pool.map_settled(same, [], buffer=value)),
        ("buffer", lambda: pool.each(same, [], buffer=value)),
        ("attempts", lambda: Retry(attempts=value)),
    ]:
        with refused(f"^{option} must be a positive integer, not {value!r}$"):
            call()


def test_none_is_no_concurrency():
    with refused("concurrency"):
        Pool(None)


def test_a_count_is_anything_with_an_index():
    class Three:
        def __index__(self):
            return 3

    stats = Pool(Three(), per_key_concurrency=Three(), retry=Three()).stats()
    assert (stats.concurrency, stats.per_key_concurrency) == (3, 3)


@pytest.mark.parametrize("value", BAD_DURATIONS, ids=lambda value: repr(value)[:12])
def test_a_bad_duration_is_refused(value):
    for option, call in [
        ("timeout", lambda: Pool(1, timeout=value)),
        ("grace", lambda: Pool(1, grace=value)),
        ("min_delay", lambda: Retry(retries=1, min_delay=value)),
        ("max_delay", lambda: Retry(retries=1, max_delay=value)),
    ]:
        with refused(f"^{option} must be a finite, non-negative number"):
            call()


@every_front
@pytest.mark.parametrize("timeout", [1.5, Fraction(3, 2), timedelta(milliseconds=1500)], ids=str)
async def test_a_duration_is_seconds_or_a_timedelta(call, timeout):
    with pytest.raises(PoolTimeoutError) as caught:
        await call(Pool(1), nap, 9, timeout=timeout)
    assert now() == caught.value.timeout == 1.5


@methods
async def test_a_bad_option_is_refused_at_the_call_with_nothing_started_or_read(method):
    pool, work, items = Pool(1), Work(), iter("abc")
    for option, values in [
        ("timeout", BAD_DURATIONS),
        ("retry", BAD_RETRIES),
        ("signal", [True, "stop", object()]),
        ("key", [[], {}]),
    ]:
        for value in values * 2:
            with refused(f"^{option} must be"):
                getattr(pool, method)(work, items, **{option: value})
    await pool.drain()
    assert (work.starts, list(items)) == ([], ["a", "b", "c"])
    assert load(pool) == totals(pool) == (0, 0, 0)


@pytest.mark.parametrize("method", ["add", "run"])
async def test_an_id_must_be_text(method):
    with refused("id must be a str, not 7"):
        getattr(Pool(1), method)(same, 1, id=7)


@methods
async def test_a_coroutine_in_place_of_a_function_gets_the_fix_and_no_warning(method):
    with refused(r"not a coroutine object: pass nap itself"):
        getattr(Pool(1), method)(nap(1), [1])


@methods
@pytest.mark.parametrize("fn", [None, 3, "fetch"])
async def test_fn_must_be_callable(method, fn):
    with refused("fn must be a function"):
        getattr(Pool(1), method)(fn, [1])


@collections
def test_swapped_fn_and_items_get_the_fix(method):
    with refused(rf"swapped.*pool\.{method}\(fn, items\)"):
        getattr(Pool(1), method)([1, 2], same)


@collections
def test_items_must_be_iterable(method):
    def generate():
        yield 1

    call = getattr(Pool(1), method)
    with refused("items must be an iterable or an async iterable, not int"):
        call(same, 3)
    with refused("call it first"):
        call(same, generate)
    coroutine = nap(1)
    with refused("await it first"):
        call(same, coroutine)
    coroutine.close()


@collections
def test_the_key_of_a_collection_is_a_plain_function_of_the_item(method):
    call = getattr(Pool(1), method)
    with refused("key=lambda item"):
        call(same, [1], key="account")
    with refused("plain function"):
        call(same, [1], key=nap)
    for key in (lambda: 0, lambda item, position: 0):
        with refused(r"key\(item\) or key\(item, index\)"):
            call(same, [1], key=key)


def test_settled_must_be_a_bool():
    with refused("settled must be True or False, not 'yes'"):
        Pool(1).each(same, [], settled="yes")


def test_the_waits_check_their_signal():
    with refused("signal"):
        Pool(1).drain(signal=True)
    with refused("signal"):
        Pool(1).wait_for_size_below(1, signal=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one of attempts"),
        ({"attempts": 2, "retries": 1}, "exactly one of attempts"),
        ({"retries": -1}, "retries must be a non-negative integer, not -1"),
        ({"retries": 1, "backoff": "linear"}, "backoff must be .* not 'linear'"),
        ({"retries": 1, "backoff": 2}, "backoff must be"),
        ({"retries": 1, "backoff": lambda: 1}, r"called as backoff\(ctx\)"),
        ({"retries": 1, "backoff": lambda attempt, error: 1}, r"called as backoff\(ctx\)"),
        ({"retries": 1, "min_delay": 2, "max_delay": 1}, "max_delay must be at least min_delay"),
        ({"retries": 1, "jitter": 1.5}, "jitter must be"),
        ({"retries": 1, "jitter": -0.1}, "jitter must be"),
        ({"retries": 1, "jitter": math.nan}, "jitter must be"),
        ({"retries": 1, "jitter": "full"}, "jitter must be"),
        ({"retries": 1, "retry_if": "OSError"}, "retry_if must be"),
        ({"retries": 1, "retry_if": OSError()}, "retry_if must be"),
        ({"retries": 1, "retry_if": [OSError]}, "retry_if must be"),
        ({"retries": 1, "retry_if": (OSError, 3)}, "retry_if must be"),
        ({"retries": 1, "retry_if": lambda: True}, r"called as retry_if\(error\)"),
        ({"retries": 1, "retry_if": lambda a, b, c: True}, r"called as retry_if\(error\)"),
    ],
)
def test_a_bad_retry_policy_is_refused(options, message):
    with refused(message):
        Retry(**options)


@pytest.mark.parametrize("option", ["backoff", "retry_if"])
def test_a_coroutine_in_place_of_a_policy_gets_the_fix(option):
    coroutine = nap(1)
    with refused("coroutine object: pass nap itself"):
        Retry(retries=1, **{option: coroutine})


def test_hooks_are_plain_functions_of_one_event():
    with refused("on_start must be a function"):
        Hooks(on_start=1)
    with refused("on_error must be a plain function"):
        Hooks(on_error=nap)
    with refused(r"on_retry\(event\)"):
        Hooks(on_retry=lambda: None)
    for hooks in (print, [Hooks(), print], {"on_start": print}):
        with refused("hooks must be a Hooks"):
            Pool(1, hooks=hooks)


def test_a_refused_resize_changes_nothing():
    pool = Pool(2)
    with refused("per_key_concurrency"):
        pool.resize(concurrency=5, per_key_concurrency=0)
    with refused("concurrency"):
        pool.resize(concurrency=0, per_key_concurrency=5)
    assert (pool.stats().concurrency, pool.stats().per_key_concurrency) == (2, 1)
