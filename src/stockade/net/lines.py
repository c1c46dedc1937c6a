"""The line-based control connection between a sidecar and a gateway."""

import asyncio
from collections.abc import Callable

from stockade.model import limits
from stockade.net.link import Link

_LINE_BYTES = 4 * limits.DNS_QUERY_BYTES


class Lines:
    """Sends and receives short lines of words on a link, with keep-alives."""

    def __init__(
        self, link: Link, on_line: Callable[[list[str]], None], backoff: Callable[[], float] = lambda: 0
    ) -> None:
        """`on_line` may raise ValueError, which ends the link. `backoff` says how long to leave it unread."""
        self.has_room = True
        self._link, self._on_line, self._backoff = link, on_line, backoff
        self._loop = asyncio.get_running_loop()
        self._unread, self._heard_at = b"", self._loop.time()
        self._closed = asyncio.Event()
        self._resuming: asyncio.TimerHandle | None = None
        self._loop.call_soon(link.attach, self)

    def send(self, line: str) -> None:
        self._link.write(line.encode() + b"\n")

    async def until_closed(self, silence: float) -> None:
        """Both sides send empty lines meanwhile, so that a peer that has vanished is noticed."""
        self._keep_alive(silence)
        try:
            await self._closed.wait()
        finally:
            self.ended()

    def _keep_alive(self, silence: float) -> None:
        if self._loop.time() - self._heard_at >= silence:
            self.ended()
        elif not self._closed.is_set():
            self.send("")
            self._loop.call_later(silence / 2.5, self._keep_alive, silence)

    # The link's receiver.

    def received(self, data: bytes) -> None:
        self._unread += data
        if self._resuming is None:
            self._read()

    def ended(self) -> None:
        self._link.abort()
        self.lost()

    def lost(self) -> None:
        self._unread = b""
        self._closed.set()

    def writable(self, room: bool) -> None:
        self.has_room = room

    def _read(self) -> None:
        self._resuming, self._heard_at = None, self._loop.time()
        *lines, self._unread = self._unread.split(b"\n", 16)
        try:
            for line in lines:
                self._on_line(line.decode("ascii").split())
        except ValueError:
            return self.ended()
        if has_more := b"\n" in self._unread:
            self._resuming = self._loop.call_later(self._backoff(), self._read)
        elif len(self._unread) > _LINE_BYTES:
            return self.ended()
        self._link.reading(not has_more)
