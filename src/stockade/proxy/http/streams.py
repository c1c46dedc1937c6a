"""The interfaces between a proxied request and its two connections. They hide the version of HTTP
from all other code.
"""

from typing import Protocol

from stockade.proxy.egress.failures import Unreachable
from stockade.proxy.egress.verdicts import Reply
from stockade.wire.events import Broken, Headers, Request, Response


class ClientStream(Protocol):
    """The client's side of one request, to which the response is written."""

    def send_response(self, response: Response) -> None: ...

    def send_data(self, data: bytes) -> None: ...

    def send_end(self, trailers: Headers) -> None: ...

    def cut(self) -> None:
        """End the response so that the client can tell that it is incomplete."""

    def abort(self) -> None:
        """The same at once, dropping what has not gone out yet."""

    def reading(self, wanted: bool) -> None:
        """Hold back the request's body, or let it flow."""

    def watch_for_leaving(self, wanted: bool) -> None:
        """While wanted, a client that closes its side counts as gone, even with further requests in between."""


class OriginStream(Protocol):
    """The origin's side of one request, to which the request is written."""

    def send_request(self, request: Request, authority: str, listener: "OriginListener") -> None: ...

    def send_data(self, data: bytes) -> None: ...

    def send_end(self, trailers: Headers) -> None: ...

    def cut(self) -> None:
        """Give up the request. The listener hears no more."""

    def reading(self, wanted: bool) -> None:
        """Hold back the response's body, or let it flow."""


class ClientListener(Protocol):
    """Receives a request's events from the client's side."""

    def request_head(self, request: Request) -> None: ...

    def request_data(self, data: bytes) -> None: ...

    def request_end(self, trailers: Headers) -> None: ...

    def client_writable(self, room: bool) -> None: ...

    def client_gone(self) -> None: ...


class OriginListener(Protocol):
    """Receives a response's events from the origin's side."""

    def response_head(self, response: Response) -> None: ...

    def response_data(self, data: bytes) -> None: ...

    def response_end(self, trailers: Headers) -> None: ...

    def origin_writable(self, room: bool) -> None: ...

    def origin_failed(self, failure: Unreachable, stale: bool) -> None:
        """`stale`: a reused connection closed before any answer, as idle ones do."""


class Handler(Protocol):
    """Takes the requests of one client connection."""

    def begin(self, client: ClientStream) -> ClientListener: ...

    def broken(self, broken: Broken) -> Reply:
        """Record the fault, and give the reply to it."""

    def backoff(self) -> float: ...
