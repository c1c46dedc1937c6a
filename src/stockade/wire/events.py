"""The HTTP messages that the proxy works on, the same for HTTP/1.1 and HTTP/2.

Framing and hop-by-hop fields never appear in `headers`: each side's writer makes its own.
They are msgspec structs, which are made and copied five times as fast as named tuples.
"""

from dataclasses import dataclass

from msgspec import Struct

Headers = list[tuple[bytes, bytes]]

WEBSOCKET = b"websocket"


class Request(Struct, frozen=True, gc=False):
    """A request's head. Its body follows as bytes, and then an `End`."""

    method: str
    authority: str | None
    path: str
    query: str | None
    headers: Headers
    length: int | None = None  # The declared size of the body.
    streamed: bool = False  # A body follows whose size is not known yet.
    upgrade: bytes | None = None  # The protocols that it asks for. After a 101, the bytes are a body each way.
    for_proxy: bool = False  # Its target was a whole URL.

    @property
    def has_body(self) -> bool:
        return self.streamed or bool(self.length)


class Response(Struct, frozen=True, gc=False):
    """A response's head. Its body follows as bytes, and then an `End`."""

    status: int
    phrase: bytes
    headers: Headers
    length: int | None = None  # For HEAD and 304, the size that the body would have had.
    streamed: bool = False
    is_whole: bool = False  # Its end has arrived too, so nobody needs a timer for the rest.
    upgrade: bytes | None = None  # The protocol that a 101 switches to.

    @property
    def is_interim(self) -> bool:
        return self.status < 200 and self.status != 101


class End(Struct, frozen=True, gc=False):
    """The end of a message's body, with its trailers."""

    trailers: Headers


@dataclass(frozen=True, slots=True)
class Broken:
    """The peer broke the protocol or a limit. Nothing follows."""

    detail: str
    too_large: bool = False


# A piece of a body is plain `bytes`.
RequestEvent = Request | bytes | End | Broken
ResponseEvent = Response | bytes | End | Broken


# RFC 9110 section 7.6.1, and the fields that the writers make anew.
NOT_FORWARDED = frozenset(
    b"host content-length transfer-encoding connection keep-alive upgrade http2-settings te "
    b"proxy-connection proxy-authorization".split()
)


def field(headers: Headers, lower_name: bytes) -> bytes | None:
    """The value of a header, with its repeats joined."""
    values = [value for name, value in headers if name.lower() == lower_name]
    return b", ".join(values) if values else None
