"""The blocking front keeps the types of results."""

from typing import assert_type

from cuepool import Fulfilled, Settled, blocking, pipeline

from . import functions as f
from .functions import Response


def the_pool_gives_results(pool: blocking.Pool, urls: list[str]) -> None:
    assert_type(pool.add(f.read, "a"), blocking.TaskHandle[Response])
    assert_type(pool.add(f.fetch_task, "a").result(timeout=1), Response)
    assert_type(pool.run(f.read_task_keyword, "a", key=1), Response)
    assert_type(pool.map(f.read, urls, key=lambda url: url.lower()), list[Response])
    assert_type(pool.map_settled(f.fetch, urls), list[Settled[str, Response]])
    with pool.each(f.read, urls) as records:
        assert_type(next(iter(records)), Fulfilled[str, Response])
    pool.run(f.read, 1)  # type: ignore[arg-type]


def streams_keep_their_element_type(pool: blocking.Pool, urls: list[str]) -> None:
    responses = blocking.stream(urls).map_async(f.read, pool=pool)
    assert_type(responses, blocking.Stream[Response])
    assert_type(responses.batch(2).take(1).to_list(), list[list[Response]])
    for response in blocking.merge(urls, urls).through(pipeline().map(f.read)):
        assert_type(response, Response)
