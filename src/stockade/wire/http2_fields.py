"""Converts HTTP/2 header lists to events and back, for the proxy. It refuses what HTTP/1.1 would read differently."""

import re
from http import HTTPStatus

from stockade.model import limits
from stockade.wire.events import NOT_FORWARDED, Broken, Headers, Request, Response
from stockade.wire.field_text import trimmed

_IN_NAMES = b"abcdefghijklmnopqrstuvwxyz0123456789!#$%&'*+.^_`|~-"
_IN_VALUES = b"\t" + bytes(range(0x20, 0x7F)) + bytes(range(0x80, 0x100))
_METHOD = re.compile(rb"[A-Z][A-Z_-]{0,19}")
_PATH = re.compile(rb"/[\x21\x22\x24-\x7e\x80-\xff]*")
_STATUS = re.compile(rb"[1-9][0-9][0-9]")
_PSEUDO = (b":method", b":scheme", b":authority", b":path", b":status")
_OF_HTTP1 = (b"connection", b"proxy-connection", b"keep-alive", b"transfer-encoding", b"upgrade")  # RFC 9113, 8.2.2.
_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}


def request_of(fields: Headers, ended: bool) -> Request | Broken:
    if isinstance(parts := _split(fields), Broken):
        return parts
    headers, own, length = parts
    method, target = own.get(b":method", b""), own.get(b":path", b"")
    authority = own.get(b":authority", own.get(b"host"))
    if not _METHOD.fullmatch(method) or not (_PATH.fullmatch(target) or method == b"CONNECT"):
        return Broken("the request's :method or :path is not valid")
    if authority is None or own.get(b"host", authority) != authority:
        return Broken("the request does not name one host")
    if ended and length:
        return Broken("the request ends before its content-length")
    if ended and length is None and method in (b"POST", b"PUT", b"PATCH"):
        length = 0  # An HTTP/1.1 origin would ask for it.
    path, mark, query = target.decode("latin-1").partition("?")
    streamed = not ended and length is None
    return Request(
        method.decode(), authority.decode("latin-1"), path, query if mark else None, headers, length, streamed
    )


def response_of(fields: Headers, ended: bool, to_head: bool, is_whole: bool) -> Response | Broken:
    if isinstance(parts := _split(fields), Broken):
        return parts
    headers, own, length = parts
    if not _STATUS.fullmatch(text := own.get(b":status", b"")) or text == b"101":
        return Broken("the response's :status is not valid")
    status = int(text)
    bodiless = to_head or status < 200 or status in (204, 304)
    if ended and not bodiless and length is None:
        length = 0
    return Response(status, _PHRASES.get(status, b""), headers, length, not bodiless and length is None, is_whole)


def trailers_of(fields: Headers) -> Headers | Broken:
    return parts if isinstance(parts := _split(fields), Broken) else parts[0]


def request_fields(request: Request, authority: str, tls: bool) -> Headers:
    target = request.path if request.query is None else f"{request.path}?{request.query}"
    return [
        (b":method", request.method.encode()),
        (b":scheme", b"https" if tls else b"http"),
        (b":authority", authority.encode("latin-1")),
        (b":path", target.encode("latin-1")),
        *lowered(request.headers),
        *_length(request.length),
        (b"te", b"trailers"),  # We do pass them on, and gRPC insists on hearing so.
    ]


def response_fields(response: Response) -> Headers:
    return [(b":status", b"%d" % response.status), *lowered(response.headers), *_length(response.length)]


def lowered(headers: Headers) -> Headers:
    return [(name.lower(), value) for name, value in headers]


def _length(length: int | None) -> Headers:
    return [] if length is None else [(b"content-length", b"%d" % length)]


def _split(fields: Headers) -> tuple[Headers, dict[bytes, bytes], int | None] | Broken:
    """The fields to forward, those that are ours, and the declared length."""
    headers: Headers = []
    own: dict[bytes, bytes] = {}
    names: list[bytes] = []
    values: list[bytes] = []
    cookies: list[bytes] = []
    for name, value in fields:
        names.append(name[1:] if name.startswith(b":") else name)
        values.append(value)
    if b"" in names or b"".join(names).translate(None, _IN_NAMES) or b"".join(values).translate(None, _IN_VALUES):
        return Broken("a field holds a character that is not allowed in it")
    is_past_pseudo = False  # `http2_state` looks no further for a status, and must find the same one.
    for name, value in fields:
        is_pseudo = name.startswith(b":")
        is_past_pseudo = is_past_pseudo or not is_pseudo
        if name == b"cookie":
            cookies.append(value)
        elif not is_pseudo and name not in NOT_FORWARDED:
            headers.append((name, trimmed(value)))  # curl sends `Bearer ` for an empty token.
        elif name in _OF_HTTP1 or (is_pseudo and (is_past_pseudo or name not in _PSEUDO)):
            return Broken(f"{name.decode()} is out of place")
        elif own.setdefault(name, value) != value:
            return Broken(f"{name.decode()} is repeated")
    if cookies:  # RFC 9113 section 8.2.3.
        headers.append((b"cookie", trimmed(b"; ".join(cookies))))
    if len(fields) - max(len(cookies) - 1, 0) > limits.HEADER_COUNT:
        return Broken(f"the head has over {limits.HEADER_COUNT} fields", True)
    length = own.get(b"content-length")
    if length is not None and not (length.isdigit() and len(length) < 20):
        return Broken("content-length is not one number")
    return headers, own, None if length is None else int(length)
