"""Lets one plain test drive the async pool, on virtual time, or the blocking one, on real time."""

import asyncio
import time

import cuepool
from cuepool import blocking

from .. import loops


async def forever():
    await asyncio.Event().wait()


async def nothing():
    pass


async def fail(error):
    raise error


class Front:
    def __enter__(self):
        self._pools = []
        return self

    def __exit__(self, *_):
        for pool in self._pools:
            pool.close(0)

    def pool(self, concurrency, **options):
        return self.adopt(self.Pool(concurrency, **options))

    def for_http(self, concurrency, **options):
        return self.adopt(self.Pool.for_http(concurrency, **options))

    def adopt(self, pool):
        """Returns the pool with methods that need no `await`, and closes it after the test."""
        self._pools.append(self._without_await(pool))
        return self._pools[-1]

    def until(self, is_so):
        for _ in range(2000):
            if is_so():
                return
            self.sleep(0.005)
        raise AssertionError("it never happened")


class BlockingFront(Front):
    Pool = blocking.Pool
    sleep = staticmethod(time.sleep)

    def _without_await(self, pool):
        return pool


class AsyncFront(Front):
    Pool = cuepool.Pool

    def __enter__(self):
        self._runner = asyncio.Runner(loop_factory=loops.VirtualLoop)
        return super().__enter__()

    def __exit__(self, *_):
        with self._runner:
            super().__exit__()

    def sleep(self, seconds):
        self._runner.run(asyncio.sleep(seconds))

    def _without_await(self, pool):
        return _OnLoop(pool, self._runner)


class _OnLoop:
    def __init__(self, pool, runner):
        self._pool, self._runner = pool, runner

    def __getattr__(self, name):
        async def call(args, options):
            result = getattr(self._pool, name)(*args, **options)
            return result if name == "add" or not hasattr(result, "__await__") else await result

        return lambda *args, **options: self._runner.run(call(args, options))
