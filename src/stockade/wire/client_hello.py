"""Reads the server name from a TLS ClientHello, for the proxy's classifier (RFC 8446 section 4.1.2, RFC 6066 section
3).
"""

from dataclasses import dataclass, field

from stockade.model import limits
from stockade.wire.events import Broken

HANDSHAKE = 0x16
ACCESS_DENIED_ALERT = b"\x15\x03\x03\x00\x02\x02\x31"
INTERNAL_ERROR_ALERT = b"\x15\x03\x03\x00\x02\x02\x50"

_CLIENT_HELLO = 1
_SERVER_NAME, _GROUPS, _SIGNATURES = 0, 10, 13  # Extensions.
_P256, _ECDSA_P256 = b"\x00\x17", b"\x04\x03"
_TLS13_SUITES = {b"\x13\x01", b"\x13\x02", b"\x13\x03"}
_ECDSA_SUITES = {b"\xc0\x2b", b"\xc0\x2c", b"\xcc\xa9", b"\xc0\x23", b"\xc0\x24", b"\xc0\x09", b"\xc0\x0a"}
_RECORD_BYTES = 1 << 14
_RECORDS = 64  # Bounds the work of parsing again as each piece arrives.


@dataclass(frozen=True, slots=True)
class ClientHello:
    """The start of a TLS connection, with the name (SNI) that it asks for, if any."""

    server_name: str | None
    takes_ecdsa: bool = field(default=True, compare=False)  # Else it needs a certificate with an RSA key.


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
                return _read(_Cursor(message[4:end]))
            except ValueError as error:
                return Broken(f"not a valid ClientHello: {error}")
    return Broken(f"the ClientHello is over {limits.CLIENT_HELLO_BYTES} bytes or {_RECORDS} records", True)


def _read(hello: _Cursor) -> ClientHello:
    hello.take(2 + 32)  # Version and random.
    _session, suites, _compression = map(hello.vector, (1, 2, 1))
    if not hello.rest:
        return ClientHello(None, _offers(suites, _ECDSA_SUITES))
    extensions = _Cursor(hello.vector(2))
    if hello.rest:
        raise ValueError("bytes follow its extensions")
    name, lists = None, {_GROUPS: _P256, _SIGNATURES: _ECDSA_P256}
    while extensions.rest:
        kind, body = int.from_bytes(extensions.take(2)), _Cursor(extensions.vector(2))
        if kind in lists:
            lists[kind] = body.rest[2:]
        if kind != _SERVER_NAME:
            continue
        # With two names, we and a direct origin could each believe a different one.
        names = _Cursor(body.vector(2))
        if name is not None or names.take(1) != b"\0":
            raise ValueError("it does not name exactly one server")
        name = names.vector(2).decode("ascii")
        if names.rest or body.rest:
            raise ValueError("it does not name exactly one server")
    has_suite = _offers(suites, _TLS13_SUITES) or (_offers(suites, _ECDSA_SUITES) and _offers(lists[_GROUPS], {_P256}))
    return ClientHello(name, has_suite and _offers(lists[_SIGNATURES], {_ECDSA_P256}))


def _offers(codes: bytes, wanted: set[bytes]) -> bool:
    return any(codes[at : at + 2] in wanted for at in range(0, len(codes), 2))
