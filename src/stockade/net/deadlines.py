"""A time-out that can be extended while it runs. The proxy uses it for a client whose sandbox is short of CPU."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

TimeAllowed = Callable[[], float]
"""The seconds that a client has in all, as things stand now."""


@contextlib.asynccontextmanager
async def within(time_allowed: TimeAllowed) -> AsyncIterator[None]:
    """Raises TimeoutError, as `asyncio.timeout` does."""
    loop = asyncio.get_running_loop()
    start = loop.time()
    timer: asyncio.TimerHandle

    def look_again(allowed: float) -> None:
        nonlocal timer
        if (longer := time_allowed()) > allowed:
            timer = loop.call_at(start + longer, look_again, longer)
        else:
            timeout.reschedule(loop.time())

    async with asyncio.timeout(None) as timeout:
        timer = loop.call_later(seconds := time_allowed(), look_again, seconds)
        try:
            yield
        finally:
            timer.cancel()
