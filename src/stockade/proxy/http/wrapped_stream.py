"""The base of filters that stand between an exchange and its origin's stream."""

from stockade.proxy.egress.failures import Unreachable
from stockade.proxy.http.streams import OriginListener, OriginStream
from stockade.wire.events import Headers, Request, Response


class WrappedStream:
    """An `OriginStream` and an `OriginListener` that passes everything on, until either side has ended."""

    def __init__(self, origin: OriginStream) -> None:
        self._origin: OriginStream | None = origin  # None once it has ended, and may serve another request.
        self._listener: OriginListener | None = None

    def _fail(self, failure: Unreachable) -> None:
        listener = self._listener
        self.cut()
        if listener is not None:
            listener.origin_failed(failure, False)

    # OriginStream

    def send_request(self, request: Request, authority: str, listener: OriginListener) -> None:
        self._listener = listener
        if self._origin is not None:
            self._origin.send_request(request, authority, self)

    def send_data(self, data: bytes) -> None:
        if self._origin is not None:
            self._origin.send_data(data)

    def send_end(self, trailers: Headers) -> None:
        if self._origin is not None:
            self._origin.send_end(trailers)

    def cut(self) -> None:
        origin, self._origin, self._listener = self._origin, None, None
        if origin is not None:
            origin.cut()

    def reading(self, wanted: bool) -> None:
        if self._origin is not None:
            self._origin.reading(wanted)

    # OriginListener

    def response_head(self, response: Response) -> None:
        if self._listener is not None:
            self._listener.response_head(response)

    def response_data(self, data: bytes) -> None:
        if self._listener is not None and data:
            self._listener.response_data(data)

    def response_end(self, trailers: Headers) -> None:
        listener, self._origin, self._listener = self._listener, None, None
        if listener is not None:
            listener.response_end(trailers)

    def origin_writable(self, room: bool) -> None:
        if self._listener is not None:
            self._listener.origin_writable(room)

    def origin_failed(self, failure: Unreachable, stale: bool) -> None:
        listener, self._origin, self._listener = self._listener, None, None
        if listener is not None:
            listener.origin_failed(failure, stale)
