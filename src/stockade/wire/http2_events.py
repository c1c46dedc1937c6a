"""What `http2_state` tells the proxy's HTTP/2 connections."""

from stockade.wire.events import Headers


class Event:
    """Something that the peer did on a stream, or on the connection if `stream` is 0."""

    def __init__(self, stream: int) -> None:
        self.stream = stream


class Head(Event):
    """A request's head, or a response's, interim or final. If it `ends` the stream, an `Ended` follows."""

    def __init__(self, stream: int, fields: Headers, ends: bool) -> None:
        self.stream, self.fields, self.ends = stream, fields, ends


class Data(Event):
    """A piece of a body, and how much of the window it took."""

    def __init__(self, stream: int, data: bytes, charged: int) -> None:
        self.stream, self.data, self.charged = stream, data, charged


class Ended(Event):
    """The peer's message is whole."""

    def __init__(self, stream: int, trailers: Headers) -> None:
        self.stream, self.trailers = stream, trailers


class Reset(Event):
    """The stream was reset: by the peer, or by us for a fault of the peer's."""

    def __init__(self, stream: int, code: int) -> None:
        self.stream, self.code = stream, code


class WindowChanged(Event):
    """More may perhaps be sent now."""


class GoAway(Event):
    """The peer takes no stream after `last`. Those up to it may finish (RFC 9113 section 6.8)."""

    def __init__(self, last: int, code: int) -> None:
        self.stream, self.last, self.code = 0, last, code
