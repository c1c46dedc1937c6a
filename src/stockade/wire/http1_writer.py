"""Serialises events as HTTP/1.1, for the proxy. Messages are always written anew, never copied from the wire."""

from stockade.wire.events import Headers, Request, Response

_CHUNKED = b"Transfer-Encoding: chunked\r\n"
_UPGRADE = b"Upgrade: %b\r\nConnection: Upgrade\r\n"


def request_head(request: Request, authority: str) -> bytes:
    target = request.path if request.query is None else f"{request.path}?{request.query}"
    start = f"{request.method} {target} HTTP/1.1\r\nHost: {authority}\r\n".encode("latin-1")
    framing = _framing(request.length, request.streamed)
    if request.upgrade:
        framing += _UPGRADE % request.upgrade
    return start + _fields(request.headers) + framing + b"\r\n"


def response_head(response: Response, chunked: bool, close: bool) -> bytes:
    return b"HTTP/1.1 %d %b\r\n%b%b%b\r\n" % (
        response.status,
        response.phrase,
        _fields(response.headers),
        _UPGRADE % response.upgrade if response.upgrade else _framing(response.length, chunked),
        b"Connection: close\r\n" if close else b"",
    )


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


def last_chunk(trailers: Headers) -> bytes:
    return b"0\r\n%b\r\n" % _fields(trailers)


def _fields(headers: Headers) -> bytes:
    return b"\r\n".join(map(b": ".join, headers)) + b"\r\n" if headers else b""


def _framing(length: int | None, chunked: bool) -> bytes:
    if chunked:
        return _CHUNKED
    return b"" if length is None else b"Content-Length: %d\r\n" % length
