"""Speaks HTTP/2 to an origin, for the connection pool."""

from collections.abc import Callable

from stockade.model import limits
from stockade.net.link import Link
from stockade.proxy.egress.failures import BrokenOff, NotBegun
from stockade.proxy.http.http2 import Connection, Stream, StreamQuota
from stockade.proxy.http.streams import OriginListener, OriginStream
from stockade.wire import http2_fields
from stockade.wire.events import Broken, Headers, Request
from stockade.wire.http2_events import Event, GoAway, Head
from stockade.wire.http2_frames import ErrorCode

_ASSUMED_STREAMS = 100  # RFC 9113 section 6.5.2 recommends no fewer.


class Http2Origin(Connection):
    """One connection to an origin, which the requests of one sandbox share."""

    def __init__(self, link: Link, allowance: StreamQuota, tls: bool, on_http1_required: Callable[[], None]) -> None:
        super().__init__(link, allowance, to_origin=True)
        self.tls, self._on_http1_required = tls, on_http1_required
        self._left = limits.STREAMS_PER_ORIGIN_CONNECTION
        self._cause = "the connection closed before the response was complete"
        link.attach(self)

    @property
    def has_room(self) -> bool:
        most = min(self._state.streams_allowed, _ASSUMED_STREAMS)
        return self.is_open and self._left > 0 and len(self._streams) < most

    def stream(self) -> "_Response":
        self._left -= 1
        self._streams[stream := _Response(self)] = None
        return stream

    def retire(self) -> None:
        """Take no more requests, and close after the last."""
        self._left = 0
        if not self._streams and self.is_open:
            self.is_open = False
            self._link.abort()

    def on_event(self, event: Event) -> None:
        if isinstance(event, Head):
            if isinstance(stream := self._by_id.get(event.stream), _Response):
                stream.take_head(event.fields, event.ends, is_whole=not self._state.is_receiving(event.stream))
        elif isinstance(event, GoAway):
            self.retire()
            code = event.code if event.code == ErrorCode.HTTP_1_1_REQUIRED else ErrorCode.REFUSED_STREAM
            for unseen in [each for each in self._streams if not 0 < each.id <= event.last]:
                self.on_reset(unseen, code)

    def on_reset(self, stream: Stream, code: int) -> None:
        if stream.has_received_end:  # The response is whole, and waits for its reader.
            return
        if code == ErrorCode.HTTP_1_1_REQUIRED:
            self._on_http1_required()
            self.retire()
            code = ErrorCode.REFUSED_STREAM
        super().on_reset(stream, code)

    def on_lost(self, stream: Stream) -> None:
        if isinstance(stream, _Response) and not stream.has_received_end:
            stream.release(ErrorCode.CANCEL)
            stream.report(BrokenOff(f"the origin broke off: {self._cause}"), stream.id > 1 and not stream.is_answered)

    def on_broken(self, broken: Broken) -> None:
        self._cause = broken.detail

    def on_released(self, stream: Stream) -> None:
        if self._left <= 0:
            self.retire()


class _Response(Stream, OriginStream):
    """The `OriginStream` of one HTTP/2 request."""

    def __init__(self, connection: Http2Origin) -> None:
        super().__init__(connection)
        self.is_answered = self._to_head = False
        self._tls = connection.tls
        self._listener: OriginListener | None = None

    def send_request(self, request: Request, authority: str, listener: OriginListener) -> None:
        self._listener, self._to_head = listener, request.method == "HEAD"
        if self.is_released:
            return self.on_failure("the connection closed")
        self.send_head(http2_fields.request_fields(request, authority, self._tls))
        if not request.has_body:
            self.send_end([])

    def cut(self) -> None:
        self._listener = None
        self.release(ErrorCode.CANCEL)

    def take_head(self, fields: Headers, ended: bool, is_whole: bool) -> None:
        self.is_answered = True
        response = http2_fields.response_of(fields, ended, self._to_head, is_whole)
        if isinstance(response, Broken):
            return self.fail(response)
        if not response.is_interim:
            has_body = not self._to_head and response.status not in (204, 304)
            self.expected = response.length if has_body else 0
        if self._listener is not None:
            self._listener.response_head(response)

    def on_data(self, data: bytes) -> None:
        if self._listener is not None:
            self._listener.response_data(data)

    def on_end(self, trailers: Headers) -> None:
        listener = self._listener
        self.cut()
        if listener is not None:
            listener.response_end(trailers)

    def on_room(self, room: bool) -> None:
        if self._listener is not None:
            self._listener.origin_writable(room)

    def on_failure(self, cause: str, unseen: bool = False) -> None:
        kind = NotBegun if unseen and not self.is_answered else BrokenOff
        self.report(kind(f"the origin broke off: {cause}"), stale=False)

    def report(self, failure: BrokenOff, stale: bool) -> None:
        listener, self._listener = self._listener, None
        if listener is not None:
            listener.origin_failed(failure, stale)

    def on_end_sent(self) -> None:
        pass
