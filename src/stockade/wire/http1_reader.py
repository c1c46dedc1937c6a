"""Parses HTTP/1.1 into events, for the proxy. llhttp parses, in strict mode; this adds limits and
unambiguous framing.
"""

import re
from typing import Generic, TypeVar

import httptools

from stockade.model import limits
from stockade.wire.events import NOT_FORWARDED, WEBSOCKET, Broken, End, Headers, Request, Response
from stockade.wire.field_text import trimmed
from stockade.wire.http1_tidying import tidied

_ABSOLUTE_FORM = re.compile(r"https?://([^/?]*)(.*)", re.IGNORECASE)
_NOT_ASCII = re.compile(rb"[\x80-\xff]")
_HEAD_END = re.compile(rb"\n\r?\n")
_CARRIES_HTTP = re.compile(rb"(?i)\b(h2c?|http|tls)\b")  # Offers that a client does as well without.

Head = TypeVar("Head", Request, Response)


class Hop:
    """The hop-by-hop facts of a request, which concern its connection and are not forwarded."""

    def __init__(self, keep_alive: bool, modern: bool, proxy_authorization: bytes | None) -> None:
        self.keep_alive, self.proxy_authorization = keep_alive, proxy_authorization
        self.modern = modern  # HTTP/1.1: it understands chunks and interim responses.


class _Reader(Generic[Head]):
    """What the request and response parsers share: llhttp's callbacks, and the limits on a head."""

    def __init__(self, head_limit: int) -> None:
        self.in_head = False
        self._head_limit = head_limit
        self._events: list[Head | bytes | End | Broken] = []
        self._stopped = False
        self._silent_bytes = 0
        self._start = b""
        self._fields: Headers = []
        self._own: dict[bytes, bytes] = {}
        self._size = 0

    def feed(self, data: bytes) -> list[Head | bytes | End | Broken]:
        events: list[Head | bytes | End | Broken] = []
        self._events = events
        if self._stopped:
            return events
        try:
            self._parse(data)
        except httptools.HttpParserError as error:
            self._stop(f"not valid HTTP/1.1: {error}")
        # The parser buffers an unfinished line without telling us, so count what yields no event.
        self._silent_bytes = 0 if events else self._silent_bytes + len(data)
        if self._silent_bytes > self._head_limit:
            self._stop_oversized()
        return events

    def _parse(self, data: bytes) -> None:
        raise NotImplementedError

    def _stop(self, detail: str, too_large: bool = False) -> None:
        if not self._stopped:
            self._stopped = True
            self._events.append(Broken(detail, too_large))
            self._events = []  # Whatever the parser still reports goes nowhere.

    def _stop_oversized(self) -> None:
        self._stop(f"the head is over {self._head_limit} bytes or {limits.HEADER_COUNT} fields", True)

    def _take_head(self) -> tuple[Headers, int | None, bool]:
        """The fields to forward, the declared length, and whether the body is chunked."""
        self.in_head = False
        fields, own, self._fields = self._fields, self._own, []
        if self._size > self._head_limit or len(fields) > limits.HEADER_COUNT:
            self._stop_oversized()
        coding = own.get(b"transfer-encoding")
        if coding is not None and coding.lower() != b"chunked":
            self._stop("the only transfer coding that is accepted is chunked")
        connection = own.get(b"connection")
        if connection is not None and connection != b"keep-alive":
            named = {name.strip() for name in connection.lower().split(b",")}
            fields = [field for field in fields if field[0].lower() not in named]
        length = own.get(b"content-length")
        if length is not None and not (length.isdigit() and len(length) < 20):
            self._stop("Content-Length is not one number")
            length = None
        return fields, None if length is None else int(length), coding is not None

    # The parser's callbacks.

    def on_message_begin(self) -> None:
        self.in_head = True
        self._start = b""
        self._own = {}
        self._size = 0

    def on_header(self, name: bytes, value: bytes) -> None:
        self._size += len(name) + len(value) + 4
        lower = name.lower()
        if lower not in NOT_FORWARDED:
            self._fields.append((name, trimmed(value)))
        elif lower in self._own:
            self._own[lower] += b"," + value  # No repeated Host, length or coding is valid once joined.
        else:
            self._own[lower] = value.rstrip(b" \t")

    def on_body(self, data: bytes) -> None:
        self._events.append(data)

    def on_message_complete(self) -> None:
        trailers, self._fields = self._fields, []
        if len(trailers) > limits.HEADER_COUNT:
            self._stop_oversized()
        self._events.append(End(trailers))


class RequestReader(_Reader[Request]):
    """Reads the requests of one connection. `hops` gains an entry for each; the caller takes them."""

    def __init__(self) -> None:
        super().__init__(limits.HEAD_BYTES)
        self.hops: list[Hop] = []
        self._parser = httptools.HttpRequestParser(self)
        self._skipped_body: bytes | None = None
        self._replaying = False
        self._in_request = self._in_line = False
        self._raw: list[bytes] = []

    def _parse(self, data: bytes) -> None:
        if self._in_line or not self._in_request:
            self._in_line = data.find(b"\n") < 0
            if not data.isascii():
                data = self._without_raw_bytes(data)
        while True:
            try:
                return self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                # Only an origin's 101 could switch protocols, so what follows is still HTTP. The parser
                # has skipped this request's body: a new one is given the same framing, and reads it.
                data = data[upgrade.args[0] :]
                self._parser = httptools.HttpRequestParser(self)
                if self._skipped_body is not None:
                    framing, self._skipped_body, self._replaying = self._skipped_body, None, True
                    self._parser.feed_data(b"POST / HTTP/1.1\r\n%b\r\n\r\n" % framing)

    def _without_raw_bytes(self, data: bytes) -> bytes:
        """curl sends a query's UTF-8 as it is, and llhttp takes only ASCII. It gets # in the place of each such byte
        of the request line: no valid line has one, so wherever they are not put back, the request is refused."""
        line, end, rest = data.partition(b"\n")
        if len(self._raw) <= self._head_limit:
            self._raw += _NOT_ASCII.findall(line)
        return _NOT_ASCII.sub(b"#", line) + end + rest

    def on_url(self, part: bytes) -> None:
        self._in_request = True
        self._start += part
        self._size += len(part)

    def on_headers_complete(self) -> None:
        headers, length, chunked = self._take_head()
        if self._replaying:
            self._replaying = False
            return
        parser, own = self._parser, self._own
        version = parser.get_http_version()
        modern = version == "1.1"
        if not modern and (version != "1.0" or chunked):
            return self._stop("the request is neither HTTP/1.1 nor HTTP/1.0 with a length")
        method = parser.get_method().decode()
        host = own.get(b"host")
        authority = None if host is None else host.decode("latin-1")
        if self._raw:
            raw, self._raw = self._raw[::-1], []
            self._start = re.sub(rb"#", lambda _: raw.pop() if raw else b"#", self._start)
        target = self._start.decode("latin-1")
        if method == "CONNECT":
            authority, target = target, ""
        elif host is None and modern:
            return self._stop("the request has no Host")
        elif target[0] != "/":
            absolute = _ABSOLUTE_FORM.fullmatch(target)
            if absolute is None or (authority or absolute[1]).lower() != absolute[1].lower():
                return self._stop("the request's target is neither a path nor a URL of its Host")
            authority, target = absolute[1], "/" + absolute[2].removeprefix("/")
        if "#" in target:
            return self._stop("the request's target holds a fragment")
        if parser.should_upgrade() and (chunked or length):
            self._skipped_body = b"Transfer-Encoding: chunked" if chunked else b"Content-Length: %d" % (length or 0)
        path, mark, query = target.partition("?")
        self.hops.append(Hop(modern and parser.should_keep_alive(), modern, own.get(b"proxy-authorization")))
        upgrade = own.get(b"upgrade") if parser.should_upgrade() and modern and not chunked else None
        if upgrade and upgrade.lower() == WEBSOCKET:
            upgrade = WEBSOCKET if method == "GET" and not length else None
        elif upgrade and _CARRIES_HTTP.search(upgrade):  # Its requests would go unjudged, so this one stays HTTP/1.1.
            upgrade = None
        self._events.append(
            Request(
                method,
                authority,
                path,
                query if mark else None,
                headers,
                length,
                chunked,
                upgrade or None,
                self._start[:1] != b"/",
            )
        )

    def on_message_complete(self) -> None:
        if self._skipped_body is None:
            self._in_request = False
            super().on_message_complete()


class ResponseReader(_Reader[Response]):
    """Reads the responses of one connection. Interim ones are a Response with no End."""

    def __init__(self) -> None:
        super().__init__(limits.RESPONSE_HEAD_BYTES)
        self.reusable = False
        self._parser = httptools.HttpResponseParser(self)
        self._to_head = False
        self._interim = False
        self._until_close = False
        self._spent = False
        self._switched = self._is_tidied = False
        self._offered: bytes | None = None
        self._awaits_head = True
        self._unfinished = bytearray()

    def expect(self, request: Request) -> None:
        """Say which request the next response answers: the bytes alone do not tell if a body follows."""
        if self._spent:
            self._parser, self._spent = httptools.HttpResponseParser(self), False
        self._to_head, self._offered = request.method == "HEAD", request.upgrade
        self.reusable, self._awaits_head = False, True

    @property
    def ends_at_close(self) -> bool:
        """Whether the end of the connection is the proper end of the body in progress."""
        return self._until_close

    def _parse(self, data: bytes) -> None:
        if self._awaits_head and not self._unfinished and data[:10] == b"HTTP/1.1 2" and data.find(b"\r\n\r\n") > 0:
            try:  # The usual response, in one pass.
                return self._feed(data)
            except httptools.HttpParserError:
                if not self._awaits_head:
                    raise
                self._parser, self._fields = httptools.HttpResponseParser(self), []
        while self._awaits_head and data and not self._stopped:
            data = self._gather_head(data)
        if data and self._switched:
            self._events.append(data)
        elif data and not self._stopped:
            self._feed(data)

    def _gather_head(self, data: bytes) -> bytes:
        """A head is parsed whole, so that it can be parsed a second time. Returns what follows it."""
        if self._unfinished:
            searched = max(0, len(self._unfinished) - 2)
            self._unfinished += data
            if _HEAD_END.search(self._unfinished, searched) is None:
                return b""
            data = bytes(self._unfinished)
            self._unfinished.clear()
        data = data.lstrip(b"\r\n")
        if (end := _HEAD_END.search(data)) is None:
            if not b"HTTP/".startswith(data[:5]):
                self._stop("not valid HTTP/1.1: it has no status line")
            self._unfinished += data
            return b""
        try:
            self._feed(head := data[: end.end()])
        except httptools.HttpParserError:
            self._parser, self._fields, self._is_tidied = httptools.HttpResponseParser(self), [], True
            self._feed(tidied(head))
        return data[end.end() :]

    def _feed(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            if not self._switched:
                self._stop("it switched protocols unasked")

    def on_status(self, part: bytes) -> None:
        self._start += part
        self._size += len(part)

    def on_headers_complete(self) -> None:
        if not self._is_tidied and self._own.get(b"transfer-encoding", b"chunked") != b"chunked":
            raise ValueError("the head needs tidying")
        headers, length, chunked = self._take_head()
        status = self._parser.get_status_code()
        self._awaits_head = status < 200 and status != 101
        if status == 101 and (protocol := self._agreed_protocol()) and not chunked and not length:
            self._switched = self._until_close = self._spent = True
            return self._events.append(Response(status, self._start, headers, None, True, upgrade=protocol))
        if chunked:  # Not bare line feeds between chunks: with those allowed, llhttp takes one from the data.
            self._parser.set_dangerous_leniencies(lenient_spaces_after_chunk_size=True)
        if status == 101 or status < 100:
            return self._stop(f"it answered with status {status} unasked")
        self._interim = status < 200
        # RFC 9112 section 6.3.
        bodiless = self._to_head or self._interim or status in (204, 304)
        self._until_close = not bodiless and not chunked and length is None
        self.reusable = self._parser.should_keep_alive() and not self._is_tidied
        self._events.append(Response(status, self._start, headers, length, not bodiless and length is None))
        if self._to_head and not self._interim:
            self._spent = True  # The parser waits for a body that will not come.
            self._events.append(End([]))

    def _agreed_protocol(self) -> bytes | None:
        named = self._own.get(b"upgrade", b"").lower() if self._parser.should_upgrade() else None
        offered = (each.strip() for each in (self._offered or b"").split(b","))
        return next((each for each in offered if each.lower() == named), None)

    def on_message_complete(self) -> None:
        if not self._interim and not self._spent:
            super().on_message_complete()
