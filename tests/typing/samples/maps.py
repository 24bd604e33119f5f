"""`map`, `map_settled`, `each` and their records."""

from typing import Any, assert_never, assert_type

from cuepool import Cancelled, Each, Fulfilled, MapTaskContext, Pool, Rejected, Settled

from . import functions as f
from .functions import URLS, Response


async def map_gives_a_list_of_results(pool: Pool) -> None:
    assert_type(await pool.map(f.fetch, URLS), list[Response])
    assert_type(await pool.map(f.fetch, f.discover()), list[Response])
    assert_type(await pool.map(f.fetch, (url for url in URLS)), list[Response])
    assert_type(await pool.map(f.read, URLS), list[Response])
    assert_type(await pool.map(f.fetch_item, URLS), list[Response])
    assert_type(await pool.map(f.fetch_item_keyword, URLS), list[Response])
    assert_type(await pool.map(f.read_item, URLS), list[Response])
    assert_type(await pool.map(f.read_item_keyword, URLS), list[Response])
    assert_type(await pool.map(f.fetch_task, URLS), list[Response])
    assert_type(await pool.map(f.Client().get, URLS), list[Response])
    assert_type(await pool.map(f.Client(), URLS), list[Response])
    assert_type(await pool.map(len, URLS), list[int])


async def lambdas_know_their_item(pool: Pool) -> None:
    assert_type(await pool.map(lambda url: url.encode(), URLS), list[bytes])
    assert_type(await pool.map(f.fetch, URLS, key=lambda url: url.lower()), list[Response])
    assert_type(await pool.map(f.fetch, URLS, key=lambda url, index: index % 2), list[Response])
    await pool.map(f.fetch, URLS, cost=lambda url: {"bytes": len(url)}, priority=len)


async def map_settled_gives_records(pool: Pool) -> None:
    assert_type(await pool.map_settled(f.fetch, URLS), list[Settled[str, Response]])
    assert_type(await pool.map_settled(f.read, f.discover()), list[Settled[str, Response]])
    assert_type(await pool.map_settled(f.fetch_item, URLS), list[Settled[str, Response]])
    assert_type(await pool.map_settled(f.read_item_keyword, URLS), list[Settled[str, Response]])
    assert_type(await pool.map_settled(lambda url: url.encode(), URLS), list[Settled[str, bytes]])


async def each_yields_failures_only_if_settled(pool: Pool, either: bool) -> None:
    assert_type(pool.each(f.fetch, URLS), Each[Fulfilled[str, Response]])
    assert_type(pool.each(f.read, URLS, settled=False), Each[Fulfilled[str, Response]])
    assert_type(pool.each(f.fetch_item, URLS), Each[Fulfilled[str, Response]])
    assert_type(pool.each(f.read_item_keyword, URLS), Each[Fulfilled[str, Response]])
    assert_type(pool.each(lambda url: url.encode(), URLS), Each[Fulfilled[str, bytes]])
    assert_type(pool.each(f.fetch, URLS, settled=True), Each[Settled[str, Response]])
    assert_type(pool.each(f.read_item, URLS, settled=True), Each[Settled[str, Response]])
    assert_type(pool.each(f.fetch, URLS, settled=either), Each[Settled[str, Response]])
    async with pool.each(f.fetch, f.discover(), buffer=4) as results:
        assert_type(await anext(results), Fulfilled[str, Response])
        async for result in results:
            assert_type(result.value, Response)
            assert_type(result.item, str)
            assert_type(result.index, int)


def match_narrows_a_record(record: Settled[str, Response]) -> None:
    match record:
        case Fulfilled(index, item, value):
            assert_type((index, item, value), tuple[int, str, Response])
        case Rejected(item=item, reason=error):
            assert_type((item, error), tuple[str, BaseException])
        case Cancelled():
            assert_type(record.reason, Any)
        case _:
            assert_never(record)


def status_narrows_a_record(record: Settled[str, Response]) -> None:
    if record.status == "fulfilled":
        assert_type(record.value, Response)
    elif record.status == "rejected":
        assert_type(record.reason, BaseException)
    else:
        assert_type(record, Cancelled[str])


def the_context_knows_the_item(ctx: MapTaskContext[str]) -> None:
    assert_type((ctx.item, ctx.index, ctx.attempt, ctx.id), tuple[str, int, int, str])


async def wrong_calls_are_rejected(pool: Pool, record: Settled[str, Response]) -> None:
    await pool.map(f.fetch, [1, 2])  # type: ignore[arg-type]
    await pool.map(f.fetch_item, range(2))  # type: ignore[arg-type]
    await pool.map(URLS, f.fetch)  # type: ignore[call-overload]
    await pool.map(f.post, URLS)  # type: ignore[arg-type]
    await pool.map(f.fetch_misnamed, URLS)  # type: ignore[arg-type]
    await pool.map(f.fetch_record, URLS)  # type: ignore[arg-type]
    await pool.map(f.fetch, URLS, key="host")  # type: ignore[call-overload]
    await pool.map(f.fetch, URLS, key=f.status_of)  # type: ignore[arg-type]
    await pool.map(f.fetch, URLS, buffer=1.5)  # type: ignore[call-overload]
    await pool.map(f.fetch, URLS, settled=True)  # type: ignore[call-overload]
    await pool.map_settled(f.fetch, range(2))  # type: ignore[arg-type]
    pool.each(f.fetch, range(2))  # type: ignore[arg-type]
    await pool.each(f.fetch, URLS)  # type: ignore[misc]
    print(record.value)  # type: ignore[union-attr]
