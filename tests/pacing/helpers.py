import asyncio

from cuepool import stream

from ..loops import now


class Log:
    """A task that notes when it starts, takes `duration`, and raises what it was told to."""

    def __init__(self, duration=0, errors=None):
        self.duration = duration
        self.errors = errors or {}
        self.starts = []

    async def __call__(self, item):
        self.starts.append((item, now()))
        await asyncio.sleep(self.duration)
        if self.errors.get(item):
            raise self.errors[item].pop(0)
        return item

    @property
    def times(self):
        return [at for _, at in self.starts]

    @property
    def order(self):
        return [item for item, _ in self.starts]


async def with_add(pool, fn, items, **labels):
    handles = [
        pool.add(fn, item, **{name: label(item) for name, label in labels.items()})
        for item in items
    ]
    return [await handle for handle in handles]


async def with_map(pool, fn, items, **labels):
    return await pool.map(fn, items, **labels)


async def with_each(pool, fn, items, **labels):
    return [record.value async for record in pool.each(fn, items, **labels)]


async def with_stream(pool, fn, items, **labels):
    return await stream(items).map_async(fn, pool=pool, **labels).to_list()
