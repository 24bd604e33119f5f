"""With `batch=`, the function takes a list and the results are by item."""

from typing import assert_type

from cuepool import Batch, Each, Fulfilled, MapTaskContext, Pool, Settled, Stream, blocking, stream

TEXTS = ["a", "b"]


async def count(texts: list[str]) -> list[int]:
    return [len(text) for text in texts]


def count_with_ctx(texts: list[str], ctx: MapTaskContext[list[str]]) -> list[int]:
    return [ctx.index for _ in texts]


async def save(texts: list[str]) -> None:
    pass


async def results_are_by_item(pool: Pool) -> None:
    assert_type(await pool.map(count, TEXTS, batch=9), list[int])
    assert_type(await pool.map(count_with_ctx, TEXTS, batch=Batch(9)), list[int])
    assert_type(await pool.map(count, TEXTS, batch=9, key=lambda text: text.lower()), list[int])
    assert_type(await pool.map(save, TEXTS, batch=9), list[None])
    assert_type(await pool.map_settled(count, TEXTS, batch=9), list[Settled[str, int]])
    assert_type(pool.each(count, TEXTS, batch=9), Each[Fulfilled[str, int]])
    assert_type(pool.each(count, TEXTS, batch=9, settled=True), Each[Settled[str, int]])
    assert_type(stream(TEXTS).map_async(count, batch=9), Stream[int])
    assert_type(blocking.Pool(1).map(count_with_ctx, TEXTS, batch=9), list[int])
