"""Runs coroutines side by side until the first ends, or one to its end. Used by the server and the drivers."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import TypeVar

T = TypeVar("T")


async def race(*parts: Coroutine[None, None, T]) -> asyncio.Task[T]:
    """The part that ended first, or the earliest listed of several. The others have been cancelled, and have ended."""
    tasks = list(map(asyncio.create_task, parts))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next(task for task in tasks if task in done)


async def to_its_end(work: Coroutine[None, None, T]) -> T:
    """A cancellation waits for it. For work in a thread, which would go on while its caller cleans up."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    finally:
        while not task.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([task])
