"""Waits on the loop for a call that goes on elsewhere, whoever cancels the wait."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from .._values.errors import PoolCancelledError, raisable
from .._values.signal import call_from_anywhere

if TYPE_CHECKING:
    from .._engine.worker import Worker


async def outlast(future: Future[Any], on_cancel: Callable[[], object] | None = None) -> None:
    """Wait for `future` through any number of cancels."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    future.add_done_callback(lambda _: call_from_anywhere(loop, done.set))
    while not done.is_set():
        try:
            await done.wait()
        except asyncio.CancelledError:
            if on_cancel is not None:
                on_cancel()


async def result_of(worker: Worker, future: Future[Any], *, can_withdraw: bool) -> Any:
    """The result of a call that nothing can stop once it runs."""
    worker.unstoppable = True
    await outlast(future, future.cancel if can_withdraw else None)
    worker.unstoppable = False
    if future.cancelled():
        raise PoolCancelledError("the executor cancelled the call")
    error = future.exception()
    if error is None:
        return future.result()
    try:
        raise raisable(error)
    finally:
        del error, future
