"""Speaks HTTP/1.1 to an origin, or to the server behind an exposed port."""

from collections.abc import Callable

from msgspec.structs import replace

from stockade.net.link import Link, Receiver
from stockade.proxy.egress.failures import BrokenOff
from stockade.proxy.http.streams import OriginListener, OriginStream
from stockade.wire import http1_writer
from stockade.wire.events import End, Headers, Request, Response
from stockade.wire.http1_reader import ResponseReader


class Http1Origin(OriginStream, Receiver):
    """One reusable connection, which is the `OriginStream` of one request at a time."""

    def __init__(self, link: Link, on_idle: Callable[["Http1Origin"], None]) -> None:
        self.is_open = True
        self._link, self._on_idle = link, on_idle
        self._reader = ResponseReader()
        self._listener: OriginListener | None = None
        self._chunked = self._sending = self._answered = self._reused = False
        self._unsent = 0
        link.attach(self)

    # OriginStream

    def send_request(self, request: Request, authority: str, listener: OriginListener) -> None:
        if not self.is_open:
            return listener.origin_failed(BrokenOff("the origin closed the connection"), self._reused)
        self._listener = listener
        self._chunked, self._sending, self._answered = request.streamed, request.has_body, False
        self._unsent = request.length or 0
        self._reader.expect(request)
        self._link.write(http1_writer.request_head(request, authority))

    def send_data(self, data: bytes) -> None:
        self._unsent -= len(data)
        if data and not self._unsent and not self._chunked:  # The answer may come before `send_end` does.
            self._sending = False
        self._link.write(http1_writer.chunk(data) if self._chunked else data)

    def send_end(self, trailers: Headers) -> None:
        self._sending = False
        if self._chunked:
            self._link.write(http1_writer.last_chunk(trailers))

    def cut(self) -> None:
        self.is_open = False
        self._listener = None
        self._link.abort()

    def retire(self) -> None:
        self.cut()  # It is kept only while it is idle.

    def reading(self, wanted: bool) -> None:
        self._link.reading(wanted)

    # The link's receiver.

    def received(self, data: bytes) -> None:
        if self._listener is None:
            return self.cut()  # Nothing was asked, so these bytes would pass for the next answer.
        self._answered = True
        events = self._reader.feed(data)
        for event in events:
            listener = self._listener
            if listener is None:
                return
            if isinstance(event, bytes):
                listener.response_data(event)
            elif isinstance(event, Response):
                listener.response_head(replace(event, is_whole=isinstance(events[-1], End)))
            elif isinstance(event, End):
                clean = event is events[-1] and not self._reader.in_head and not self._sending
                return self._finish(listener, event.trailers, clean and self._reader.reusable)
            else:
                return self._fail(f"the origin's response is broken: {event.detail}")

    def ended(self) -> None:
        if self._listener is not None and self._reader.ends_at_close:
            self._finish(self._listener, [], reusable=False)
        else:
            self.lost()

    def lost(self) -> None:
        self._fail("the origin closed the connection before its response was complete")

    def writable(self, room: bool) -> None:
        if self._listener is not None:
            self._listener.origin_writable(room)

    def _finish(self, listener: OriginListener, trailers: Headers, reusable: bool) -> None:
        if reusable:
            self._listener, self._reused = None, True
            self._link.reading(True)
            self._on_idle(self)
        else:
            self.cut()
        listener.response_end(trailers)

    def _fail(self, cause: str) -> None:
        listener = self._listener
        self.cut()
        if listener is not None:
            listener.origin_failed(BrokenOff(cause), self._reused and not self._answered)
