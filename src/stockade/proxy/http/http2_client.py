"""Serves HTTP/2 to an agent, for the interceptor."""

import asyncio

from stockade.model import limits
from stockade.net.link import Link
from stockade.proxy.http.http2 import Connection, Stream, StreamQuota
from stockade.proxy.http.streams import ClientListener, ClientStream, Handler
from stockade.wire import http2_fields
from stockade.wire.events import Broken, Headers, Response
from stockade.wire.http2_events import Event, Head
from stockade.wire.http2_frames import ErrorCode


class Http2Client(Connection):
    """One client connection. It gives each new stream to its `Handler` as a request."""

    def __init__(self, link: Link, handler: Handler, allowance: StreamQuota) -> None:
        super().__init__(link, allowance, to_origin=False)
        self.handler = handler
        self._active_at = self._loop.time()
        self._watchdog = self._loop.call_later(limits.IDLE_SECONDS, self._watch)

    def on_event(self, event: Event) -> None:
        if not isinstance(event, Head):
            return
        stream = _Request(self, event.stream)
        self._by_id[event.stream] = stream
        self._streams[stream] = None
        self.allowance.streams -= 1
        if self.allowance.streams < 0:
            self.handler.broken(Broken(f"over {limits.STREAMS} HTTP/2 streams are open", True))
            return stream.release(ErrorCode.REFUSED_STREAM)
        request = http2_fields.request_of(event.fields, event.ends)
        if isinstance(request, Broken):
            response, body = self.handler.broken(request)
            stream.send_response(response)
            stream.send_data(b"" if (b":method", b"HEAD") in event.fields else body)
            return stream.send_end([])
        stream.expected = None if request.streamed else request.length or 0
        stream.listener = self.handler.begin(stream)
        stream.listener.request_head(request)

    def on_broken(self, broken: Broken) -> None:
        self.handler.broken(broken)

    def on_released(self, stream: Stream) -> None:
        self.allowance.streams += 1
        self._active_at = self._loop.time()

    def backoff(self) -> float:
        return self.handler.backoff()

    def lost(self) -> None:
        self._watchdog.cancel()
        super().lost()

    def _watch(self) -> None:
        left = limits.IDLE_SECONDS - (0 if self._streams else self._loop.time() - self._active_at)
        if left > 0:
            self._watchdog = self._loop.call_later(left + 0.01, self._watch)
        else:
            self.close()


class _Request(Stream, ClientStream):
    """The `ClientStream` of one HTTP/2 request."""

    def __init__(self, connection: Http2Client, number: int) -> None:
        super().__init__(connection)
        self.id, self._handler = number, connection.handler
        self.listener: ClientListener | None = None  # Set until the response has ended.
        self._linger: asyncio.TimerHandle | None = None

    def send_response(self, response: Response) -> None:
        if not (response.is_interim and self._heads):  # Hints that the client is too slow for are dropped.
            self.send_head(http2_fields.response_fields(response))

    def end_with(self, end: Headers | ErrorCode) -> None:
        self.listener = None
        super().end_with(end)
        self.reading(True)

    def watch_for_leaving(self, wanted: bool) -> None:
        """HTTP/2 is always read, and says so when a client gives up."""

    def cut(self) -> None:
        self.end_with(ErrorCode.INTERNAL_ERROR)

    def abort(self) -> None:
        self.listener = None
        self.release(ErrorCode.INTERNAL_ERROR)

    def fail(self, broken: Broken) -> None:
        self._handler.broken(broken)
        super().fail(broken)

    def on_data(self, data: bytes) -> None:
        if self.listener is not None:
            self.listener.request_data(data)

    def on_end(self, trailers: Headers) -> None:
        if self.listener is not None:
            self.listener.request_end(trailers)
        elif self._linger is not None:
            self.release(ErrorCode.NO_ERROR)

    def on_room(self, room: bool) -> None:
        if self.listener is not None:
            self.listener.client_writable(room)

    def on_failure(self, cause: str, unseen: bool = False) -> None:
        listener, self.listener = self.listener, None
        if listener is not None:
            listener.client_gone()

    def on_end_sent(self) -> None:
        """RFC 9113 section 8.1 lets us reset a request whose rest is not needed. But curl then drops the response,
        so the rest is discarded for a moment first."""
        if self.has_received_end:
            self.release(ErrorCode.NO_ERROR)
        elif self._linger is None:
            self.expected = None  # A refused client may end its body early.
            loop = asyncio.get_running_loop()
            self._linger = loop.call_later(limits.LINGER_SECONDS, self.release, ErrorCode.NO_ERROR)

    def release(self, code: ErrorCode) -> None:
        if self._linger is not None:
            self._linger.cancel()
        super().release(code)
