"""Reads the server name from a TLS ClientHello, for the proxy's classifier (RFC 8446 section 4.1.2, RFC 6066 section
3).
"""

from dataclasses import dataclass

from stockade.model import limits
from stockade.wire.events import Broken

HANDSHAKE = 0x16
ACCESS_DENIED_ALERT = b"\x15\x03\x03\x00\x02\x02\x31"
INTERNAL_ERROR_ALERT = b"\x15\x03\x03\x00\x02\x02\x50"

_CLIENT_HELLO = 1
_SERVER_NAME = 0
_RECORD_BYTES = 1 << 14
_RECORDS = 64  # Bounds the work of parsing again as each piece arrives.


@dataclass(frozen=True, slots=True)
class ClientHello:
    """The start of a TLS connection, with the name (SNI) that it asks for, if any."""

    server_name: str | None


class _Cursor:
    """Reads TLS's length-prefixed fields from bytes, with bounds checks."""

    def __init__(self, data: bytes) -> None:
        self.rest = data

    def take(self, size: int) -> bytes:
        if size > len(self.rest):
            raise ValueError("a length runs past its end")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def vector(self, length_bytes: int) -> bytes:
        return self.take(int.from_bytes(self.take(length_bytes)))


def parse(data: bytes) -> ClientHello | Broken | None:
    """None while more bytes are needed. The message may span records."""
    message, offset = b"", 0
    for _ in range(_RECORDS):
        header = data[offset : offset + 5]
        if len(header) < 5:
            return None
        size = int.from_bytes(header[3:])
        if header[0] != HANDSHAKE or header[1] != 3 or not 0 < size <= _RECORD_BYTES:
            return Broken("not a TLS handshake record")
        offset += 5 + size
        if len(data) < offset:
            return None
        message += data[offset - size : offset]
        if message[0] != _CLIENT_HELLO:
            return Broken("the TLS handshake does not begin with a ClientHello")
        if len(message) < 4:
            continue
        end = 4 + int.from_bytes(message[1:4])
        if end > limits.CLIENT_HELLO_BYTES:
            break
        if len(message) >= end:
            try:
                return ClientHello(_server_name(_Cursor(message[4:end])))
            except ValueError as error:
                return Broken(f"not a valid ClientHello: {error}")
    return Broken(f"the ClientHello is over {limits.CLIENT_HELLO_BYTES} bytes or {_RECORDS} records", True)


def _server_name(hello: _Cursor) -> str | None:
    hello.take(2 + 32)  # Version and random.
    for length_bytes in (1, 2, 1):  # Session, cipher suites and compression methods.
        hello.vector(length_bytes)
    if not hello.rest:
        return None
    extensions = _Cursor(hello.vector(2))
    if hello.rest:
        raise ValueError("bytes follow its extensions")
    name = None
    while extensions.rest:
        kind, body = int.from_bytes(extensions.take(2)), _Cursor(extensions.vector(2))
        if kind != _SERVER_NAME:
            continue
        # With two names, we and a direct origin could each believe a different one.
        names = _Cursor(body.vector(2))
        if name is not None or names.take(1) != b"\0":
            raise ValueError("it does not name exactly one server")
        name = names.vector(2).decode("ascii")
        if names.rest or body.rest:
            raise ValueError("it does not name exactly one server")
    return name
