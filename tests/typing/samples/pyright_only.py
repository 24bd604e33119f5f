"""What pyright infers and mypy cannot."""

from typing import assert_type

from cuepool import Pool, Stream, TaskContext

from . import functions as f
from .functions import URLS, Response


async def post(url: str, body: bytes, *, ctx: TaskContext) -> Response:
    return Response()


async def lambdas_that_take_ctx_or_return_a_coroutine(pool: Pool, urls: Stream[str]) -> None:
    assert_type(await pool.run(lambda ctx: f.fetch(ctx.id)), Response)
    assert_type(await pool.map(lambda url: f.fetch(url), URLS), list[Response])
    assert_type(await pool.map(lambda url, ctx: f.fetch(ctx.item), URLS), list[Response])
    assert_type(await pool.map(lambda url, ctx: ctx.index, URLS), list[int])
    assert_type(urls.map_async(lambda url: f.fetch(url)), Stream[Response])
    assert_type(urls.map_async(lambda url, ctx: ctx.attempt), Stream[int])


async def a_keyword_only_ctx_after_several_arguments(pool: Pool) -> None:
    assert_type(await pool.run(post, "a", b""), Response)
    await pool.run(post, "a", 1)  # type: ignore[arg-type]
