"""Element types through every operator, terminal and pipeline."""

from collections.abc import AsyncIterator
from math import inf
from typing import Any, TypeGuard, assert_type

from cuepool import AbortSignal, Pipeline, Pool, Stream, merge, pipeline, stream

from . import functions as f
from .functions import URLS, Response


def is_text(value: object) -> TypeGuard[str]:
    return isinstance(value, str)


async def is_up(url: str) -> bool:
    return True


async def list_pages(url: str) -> list[Response]:
    return []


async def walk_pages(url: str) -> AsyncIterator[Response]:
    yield Response()


async def find_tenant(url: str) -> dict[str, int]:
    return {"tenant": 1}


def count(responses: list[Response]) -> int:
    return len(responses)


async def sources_and_terminals(urls: Stream[str], pool: Pool) -> Stream[object]:
    assert_type(stream(URLS), Stream[str])
    assert_type(stream(f.discover()), Stream[str])
    assert_type(stream(urls), Stream[str])
    assert_type(merge(URLS, f.discover(), urls), Stream[str])
    assert_type(await urls.to_list(progress=True), list[str])
    assert_type(await urls.drain(), None)
    assert_type(await pool.map(f.fetch, urls), list[Response])
    async with urls as entered:
        async for url in entered:
            assert_type(url, str)
    return urls


def map_async_changes_the_type(urls: Stream[str], pool: Pool) -> None:
    assert_type(urls.map_async(f.fetch), Stream[Response])
    assert_type(urls.map_async(f.read, executor="thread", concurrency=inf), Stream[Response])
    assert_type(urls.map_async(f.fetch_record, ordered=False, pool=pool), Stream[Response])
    assert_type(urls.map_async(f.read_record_keyword), Stream[Response])
    assert_type(urls.map_async(lambda url: url.encode()), Stream[bytes])
    assert_type(urls.map_async(f.fetch, key=lambda url: url.lower()), Stream[Response])
    assert_type(urls.map_async(f.fetch, on_fail=lambda failure: failure.retry()), Stream[Response])


def other_operators_change_the_type(urls: Stream[str], mixed: Stream[str | None]) -> None:
    assert_type(urls.map(f.fetch), Stream[Response])
    assert_type(urls.map(f.read).map(f.status_of), Stream[int])
    assert_type(urls.map(f.fetch_record), Stream[Response])
    assert_type(urls.map(lambda url: url.encode()), Stream[bytes])
    assert_type(urls.flat_map(list_pages), Stream[Response])
    assert_type(urls.flat_map(walk_pages), Stream[Response])
    assert_type(urls.flat_map(lambda url: [f.read(url)]), Stream[Response])
    assert_type(urls.flat_map(lambda url, ctx: range(ctx.attempt)), Stream[int])
    assert_type(urls.batch(10, max_wait=0.5), Stream[list[str]])
    assert_type(mixed.filter(is_text), Stream[str])


def the_rest_keep_the_type(urls: Stream[str], signal: AbortSignal) -> None:
    assert_type(urls.filter(is_up), Stream[str])
    assert_type(urls.filter(lambda url: url.islower()), Stream[str])
    assert_type(urls.filter(lambda url, ctx: ctx["tenant"]), Stream[str])
    assert_type(urls.tap(print).tap(f.fetch).tap(f.fetch_record), Stream[str])
    assert_type(urls.with_context(find_tenant), Stream[str])
    assert_type(urls.with_context(lambda url: {"size": len(url)}), Stream[str])
    assert_type(urls.errors(lambda failure: failure.push("a")), Stream[str])
    assert_type(urls.errors(lambda failure, ctx: ctx.input), Stream[str])
    assert_type(urls.take(1).take_until(signal), Stream[str])


def a_pipeline_is_typed_at_both_ends(urls: Stream[str], signal: AbortSignal) -> None:
    download = pipeline().map_async(f.fetch, concurrency=4)
    assert_type(download, Pipeline[str, Response])
    assert_type(urls.through(download), Stream[Response])
    assert_type(urls.through(download.map(f.status_of)), Stream[int])
    assert_type(urls.through(pipeline().take(1)), Stream[str])
    assert_type(download.batch(2).map_async(count), Pipeline[str, int])
    assert_type(download.flat_map(lambda response: [response.status]), Pipeline[str, int])
    assert_type(download.through(pipeline().map(f.status_of)), Pipeline[str, int])
    assert_type(download.through(pipeline()), Pipeline[str, Response])
    kept = download.filter(f.status_of).tap(print).with_context(lambda response: {})
    assert_type(kept.errors(print).take(1).take_until(signal), Pipeline[str, Response])


def the_first_function_decides_a_pipelines_input(download: Pipeline[str, Response]) -> None:
    assert_type(pipeline().map(f.read), Pipeline[str, Response])
    assert_type(pipeline().map(f.fetch_record), Pipeline[str, Response])
    assert_type(pipeline().flat_map(list_pages), Pipeline[str, Response])
    assert_type(pipeline().flat_map(walk_pages), Pipeline[str, Response])
    assert_type(pipeline().filter(is_up), Pipeline[str, str])
    assert_type(pipeline().tap(f.fetch), Pipeline[str, str])
    assert_type(pipeline().with_context(find_tenant), Pipeline[str, str])
    assert_type(pipeline().take(1).through(download), Pipeline[str, Response])
    assert_type(pipeline().batch(2), Pipeline[Any, list[Any]])


def wrong_calls_are_rejected(numbers: Stream[int], download: Pipeline[str, Response]) -> None:
    stream(1)  # type: ignore[arg-type]
    numbers.map_async(f.fetch)  # type: ignore[arg-type]
    numbers.map_async(str, ordered="no")  # type: ignore[call-overload]
    numbers.map_async(str, concurency=2)  # type: ignore[call-overload]
    numbers.map_async(str, key=f.status_of)  # type: ignore[arg-type]
    stream(URLS).map_async(f.fetch_task)  # type: ignore[arg-type]
    numbers.map(f.read)  # type: ignore[arg-type]
    numbers.filter(is_up)  # type: ignore[arg-type]
    numbers.tap(f.fetch)  # type: ignore[arg-type]
    stream(URLS).flat_map(f.read)  # type: ignore[arg-type]
    stream(URLS).with_context(f.read)  # type: ignore[arg-type]
    numbers.errors(f.read)  # type: ignore[arg-type]
    numbers.errors(lambda failure: failure.skip())  # type: ignore[attr-defined]
    numbers.batch(2).map(f.read)  # type: ignore[arg-type]
    numbers.take_until(1)  # type: ignore[arg-type]
    numbers.through(download)  # type: ignore[arg-type]
    download.map(f.read)  # type: ignore[arg-type]
    download.to_list()  # type: ignore[attr-defined]
