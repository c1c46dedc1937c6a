"""The waiter of the SDK's asynchronous classes. Only they import it, and asyncio with it."""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from stockade.client.waiting import Waiter
from stockade.concurrency.threads import start_thread
from stockade.model.errors import StockadeError

T = TypeVar("T")

_LOOK_SECONDS = 0.05  # Between a waiting transfer's looks at whether it has been cancelled.


class LoopWaiter(Waiter):
    """Waits in whichever event loop is running, so a sandbox can outlive the loop that it was made in."""

    cancellation = (asyncio.CancelledError,)

    async def ready(self, descriptor: int, writing: bool, seconds: float) -> bool:
        loop = asyncio.get_running_loop()
        watch, unwatch = (loop.add_writer, loop.remove_writer) if writing else (loop.add_reader, loop.remove_reader)
        outcome: asyncio.Future[bool] = loop.create_future()

        def end(is_ready: bool) -> None:
            if not outcome.done():
                outcome.set_result(is_ready)

        # A loop takes one watcher for a descriptor, and another task may wait on this socket too, or close it.
        own, timer = os.dup(descriptor), loop.call_later(seconds, end, False)
        try:
            watch(own, end, True)
            return await outcome
        finally:
            timer.cancel()
            unwatch(own)
            os.close(own)

    async def pause(self) -> None:
        await asyncio.sleep(0)

    async def woken(self, enlist: Callable[[Callable[[], None]], None]) -> None:
        event = asyncio.Event()
        enlist(event.set)
        await event.wait()

    async def offload(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    async def transfer(self, work: Callable[[Waiter], None]) -> None:
        """In a thread of its own, since it may last long. Once it is cancelled, it writes nothing more."""
        waiter = _Interruptible()
        running = asyncio.wrap_future(start_thread(lambda: work(waiter)))
        running.add_done_callback(asyncio.Future.exception)  # Else asyncio would log how a cancelled one ended.
        try:
            await asyncio.shield(running)
        except asyncio.CancelledError:
            waiter.interrupted.set()
            await asyncio.wait([running])
            raise


class _Interruptible(Waiter):
    """Blocks, until another thread says that the caller has been cancelled."""

    def __init__(self) -> None:
        self.interrupted = threading.Event()

    async def ready(self, descriptor: int, writing: bool, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not await super().ready(descriptor, writing, _LOOK_SECONDS):
            await self.pause()
            if time.monotonic() >= deadline:
                return False
        return True

    async def pause(self) -> None:
        if self.interrupted.is_set():
            raise StockadeError("the copy was cancelled")


IN_LOOP = LoopWaiter()
