"""Classifies a connection's opening, the first bytes that its client sends, as TLS, HTTP or
neither. Used by the proxy.
"""

import re
from dataclasses import dataclass

from stockade.model import limits
from stockade.wire import client_hello
from stockade.wire.client_hello import ClientHello
from stockade.wire.events import Broken, Request
from stockade.wire.http1_reader import RequestReader

_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_FOR_OTHER_PROTOCOLS = "other protocols need a rule for HOST:PORT with `protocol: tcp`"
_METHOD_SO_FAR = re.compile(rb"[A-Z][A-Z_-]{0,19}(?: |\Z)")
_REQUEST_LINE_END = re.compile(rb" HTTP/1\.\d\r?\Z")
_HEAD_END = re.compile(rb"\n\r?\n")


@dataclass(frozen=True, slots=True)
class PlainRequest:
    """An opening that is an unencrypted HTTP/1.1 request."""

    request: Request
    head_bytes: int
    proxy_authorization: bytes | None


@dataclass(frozen=True, slots=True)
class Unreadable:
    """An opening that is TLS or HTTP, but malformed, too large or too slow."""

    tls: bool
    broken: Broken


@dataclass(frozen=True, slots=True)
class Unknown:
    """An opening that is neither TLS nor HTTP."""

    detail: str = f"the connection is neither TLS nor HTTP; {_FOR_OTHER_PROTOCOLS}"


@dataclass(frozen=True, slots=True)
class PlainHttp2:
    """The preface of unencrypted HTTP/2, whose client names no host before it hears from the server."""


Opening = ClientHello | PlainRequest | PlainHttp2 | Unreadable | Unknown


def classify(data: bytes) -> Opening | None:
    """None while more bytes are needed."""
    if not data:
        return None
    if data[0] == client_hello.HANDSHAKE:
        hello = client_hello.parse(data)
        return Unreadable(True, hello) if isinstance(hello, Broken) else hello
    if _HTTP2_PREFACE.startswith(data[: len(_HTTP2_PREFACE)]):
        return PlainHttp2() if len(data) >= len(_HTTP2_PREFACE) else None
    line_end = data.find(b"\n")
    if not _METHOD_SO_FAR.match(data) or (line_end >= 0 and not _REQUEST_LINE_END.search(data, 0, line_end)):
        return Unknown()
    head_end = _HEAD_END.search(data, 0, limits.HEAD_BYTES)
    if head_end is None:
        if len(data) < limits.HEAD_BYTES:
            return None
        return Unreadable(False, Broken(f"the head is over {limits.HEAD_BYTES} bytes", True))
    reader = RequestReader()
    first = next(iter(reader.feed(data[: head_end.end()])), None)
    if isinstance(first, Request):
        return PlainRequest(first, head_end.end(), reader.hops[0].proxy_authorization)
    return Unreadable(False, first if isinstance(first, Broken) else Broken("not valid HTTP/1.1"))


def too_slow(data: bytes, allowed: float) -> Opening:
    """What to make of an opening that did not arrive in time."""
    seconds = f"{allowed:.0f} seconds"
    if not data:
        return Unknown(f"the client sent nothing for {seconds}, as if the server spoke first; {_FOR_OTHER_PROTOCOLS}")
    return Unreadable(data[0] == client_hello.HANDSHAKE, Broken(f"the opening took over {seconds}", True))
