"""Reading a local command's output to its end, which may come after the command's own.

`attend` in deploy/image/helper.c does the same in a pod."""

import asyncio
import contextlib
import os
import select
import time
from collections.abc import AsyncIterator, Callable

from stockade.drivers.driver import Command
from stockade.linux.descriptors import until_ready
from stockade.model import limits
from stockade.model.spec import FILE_TOOLS

# Reads its standard input and its standard error until nobody holds their other ends. It runs in the sandbox, so its
# work counts against the sandbox's limits and outlives the server. It ignores `stop`'s SIGTERM, for last words.
_DISCARDING = "trap '' HUP INT TERM; exec 3<&0; $0 cat <&3 2>/dev/null & $0 cat <&2 2>/dev/null &"
DISCARD = Command((FILE_TOOLS, "sh", "-c", _DISCARDING, FILE_TOOLS), {}, "/")

_LOOK_SECONDS = limits.LATE_OUTPUT_LOOK_MS / 1000


class OutputReader:
    """After the command has ended, it reads on until the pipes close, their holders rest, or a bound is met."""

    def __init__(self, descriptors: list[int], ended: asyncio.Future[int | None], is_busy: Callable[[], bool]) -> None:
        """`is_busy` blocks, and says whether anything that the command started is at work."""
        self._open, self._ended, self._is_busy = descriptors, ended, is_busy
        self.was_cut_short = False

    async def pieces(self) -> AsyncIterator[tuple[int, bytes]]:
        """Each with its descriptor."""
        while self._open and not self._ended.done():
            await until_ready(tuple(self._open), until=self._ended)
            for piece in self._read():
                yield piece
        seconds, size, idle_looks = 0.0, 0, 0
        while self._open:
            if seconds >= limits.LATE_OUTPUT_SECONDS or size >= limits.LATE_OUTPUT_BYTES:
                self.was_cut_short = True
                return
            began = time.monotonic()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):
                    await until_ready(tuple(self._open))
            if pieces := self._read():
                size, idle_looks = size + sum(len(data) for _, data in pieces), 0
            elif idle_looks >= limits.LATE_OUTPUT_IDLE_LOOKS:
                return
            elif self._open:
                idle_looks += not await asyncio.to_thread(self._is_busy)
            for piece in pieces:
                yield piece
            seconds += min(time.monotonic() - began, _LOOK_SECONDS)  # A slow client must not use the time up.

    def _read(self) -> list[tuple[int, bytes]]:
        pieces = []
        for descriptor in list(self._open):
            try:
                data = os.read(descriptor, limits.STREAM_CHUNK)
            except BlockingIOError:
                continue
            except OSError:  # A terminal whose other side has closed.
                data = b""
            if data:
                pieces.append((descriptor, data))
            else:
                self._open.remove(descriptor)
        return pieces


def has_writers(descriptor: int) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLHUP)
    return not poll.poll(0)
