"""Sends a request of Stockade's own, as to an OAuth token endpoint, through the same checks as a sandbox's."""

import asyncio

from msgspec.structs import replace

from stockade.model import limits
from stockade.proxy.http.streams import ClientListener
from stockade.wire.events import Headers, Request, Response, field


class OwnRequest:
    """A `ClientStream` with no connection behind it, which collects the response in memory."""

    _listener: ClientListener

    def __init__(self, body: bytes) -> None:
        self._body: bytes | None = body
        self._is_held = False
        self._response = Response(502, b"", [])
        self._received = b""
        self._done = asyncio.Event()

    async def send(self, request: Request, listener: ClientListener) -> tuple[int, str, bool]:
        """The status, the body, and whether the proxy answered in the origin's place."""
        self._listener = listener
        try:
            listener.request_head(replace(request, length=len(self._body or b"")))
            self.reading(not self._is_held)
            await self._done.wait()
        finally:
            listener.client_gone()
        is_ours = any(field(self._response.headers, name) for name in (b"stockade-error", b"stockade-reason"))
        return self._response.status, self._received.decode(errors="replace"), is_ours

    def reading(self, wanted: bool) -> None:
        self._is_held = not wanted
        if wanted and self._body is not None:
            body, self._body = self._body, None
            self._listener.request_data(body)
            self._listener.request_end([])

    def watch_for_leaving(self, wanted: bool) -> None:
        """There is no connection to watch: the caller gives up by cancelling."""

    def send_response(self, response: Response) -> None:
        self._response = response

    def send_data(self, data: bytes) -> None:
        self._received += data
        if len(self._received) > limits.RENEWAL_BYTES:
            self.cut()

    def send_end(self, trailers: Headers) -> None:
        self._done.set()

    def cut(self) -> None:
        self._response, self._received = Response(502, b"", []), b""
        self._done.set()

    abort = cut
