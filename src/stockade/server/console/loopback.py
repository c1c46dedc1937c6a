"""The console's listener on one machine. Every user there can reach it, so it opens only once it is asked for."""

import asyncio
import contextlib
import socket
from collections.abc import Callable

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from stockade.model import limits
from stockade.net.listening import listen
from stockade.server import addresses


class Loopback(contextlib.AsyncExitStack):
    """Opens the console's listener on first use, and closes it with the server."""

    def __init__(self, serve: Callable[[socket.socket], contextlib.AbstractAsyncContextManager[None]]) -> None:
        super().__init__()
        self._serve = serve
        self._origin: str | None = None

    async def origin(self) -> str:
        """On a port that nobody can know ahead: whoever had served a page there could have left a service worker."""
        if self._origin is None:
            listener = self.enter_context(listen("127.0.0.1", 0))
            self._origin = f"http://{addresses.address_of(listener)}"
            await self.enter_async_context(self._serve(listener))
        return self._origin

    async def reopen(self, port: int) -> None:
        """The port of an earlier server, from which its open pages are led on. No new link leads there."""
        try:
            listener = self.enter_context(listen("127.0.0.1", port))
        except OSError:  # Somebody has taken it, so those pages need a new link.
            return
        await self.enter_async_context(self._serve(listener))


class BoundedHttp(HttpToolsProtocol):
    """An HTTP protocol with tight limits on connections, time and memory, since any local user can connect."""

    _received = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._deadline = self.loop.call_later(limits.OPENING_SECONDS, transport.abort)
        if len(self.connections) > limits.CONSOLE_CONNECTIONS:
            transport.abort()

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        if self._received > limits.HEAD_BYTES:
            return self.transport.abort()
        super().data_received(data)

    def on_message_complete(self) -> None:
        self._deadline.cancel()
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._deadline.cancel()
        self._deadline = self.loop.call_later(limits.OPENING_SECONDS, self.transport.abort)
        if not self.pipeline:
            self._received = 0
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)
