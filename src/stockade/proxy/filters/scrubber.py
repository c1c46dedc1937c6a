"""The scrubber: turns secrets in a response back into their placeholders, for every version of HTTP (invariant 7)."""

import asyncio
import base64
import binascii
import re
from collections import deque
from collections.abc import Callable, Iterator
from weakref import WeakSet

from msgspec.structs import replace

from stockade.model import limits
from stockade.proxy.egress.failures import Unreachable, Unscrubbable
from stockade.proxy.filters.field_edits import Edits
from stockade.proxy.http.streams import OriginListener, OriginStream
from stockade.wire.events import Headers, Request, Response, field
from stockade.wire.scrub import bodies, messages
from stockade.wire.scrub.bodies import Body, Unreadable
from stockade.wire.scrub.compression import READABLE_CODINGS, SMALL_CODINGS, inflate
from stockade.wire.scrub.encodings import SecretEncodings

_NO_CODING = (b"", b"identity", b"none", b"utf-8", b"binary", b"aws-chunked")  # All seen in the wild.
_ENVELOPED = re.compile(rb"application/(grpc(-web)?|connect)(\+|;|$)")
_NEGOTIATING = frozenset(
    (b"accept-encoding", b"grpc-accept-encoding", b"connect-accept-encoding", b"sec-websocket-extensions")
)
FIELDS_READ = _NEGOTIATING | {b"range"}
_OF_THE_BYTES = tuple(b"content-md5 digest content-digest repr-digest x-amz-checksum- x-amz-crc32 x-goog-hash".split())
_STEPS_PER_SLICE = 4


def scrubbable_encodings(request: Request) -> Edits:
    """So that the request offers only those that the scrubber can read."""
    edits: Edits = []
    for at, (name, value) in enumerate(request.headers):
        if (lower := name.lower()) == b"accept-encoding":
            readable = SMALL_CODINGS if field(request.headers, b"range") is None else ()  # Not a slice of gzip, though.
            offers = [each.strip() for each in value.split(b",")]
            kept = b", ".join([each for each in offers if each.partition(b";")[0].lower() in readable])
            edits.append((at, (name, kept or b"identity")))
        elif lower in _NEGOTIATING:
            edits.append((at, None if lower == b"sec-websocket-extensions" else (name, b"identity")))
    return edits[::-1]  # A removal moves what follows it.


class ScrubbingStream(OriginStream, OriginListener):
    """Wraps an `OriginStream`, and removes secrets from its response before the listener gets it."""

    _head: Response
    _coding: bytes
    _type: bytes

    def __init__(self, origin: OriginStream, secrets: SecretEncodings, large_decoders: WeakSet[Body]) -> None:
        """`large_decoders` are the sandbox's."""
        self._origin: OriginStream | None = origin  # None once it has ended, and may serve another request.
        self._secrets, self._large_decoders = secrets, large_decoders
        self._listener: OriginListener | None = None
        self._to_head, self._wanted = False, True
        self._gathered: bytes | None = None
        self._body: Body | None = None
        self._work: deque[Iterator[bytes]] = deque()
        self._ending: Callable[[OriginListener], None] | None = None
        self._timer: asyncio.Handle | None = None

    # OriginStream

    def send_request(self, request: Request, authority: str, listener: OriginListener) -> None:
        self._listener, self._to_head = listener, request.method == "HEAD"
        if self._origin is not None:
            self._origin.send_request(request, authority, self)

    def send_data(self, data: bytes) -> None:
        if self._origin is not None:
            self._origin.send_data(data)

    def send_end(self, trailers: Headers) -> None:
        if self._origin is not None:
            self._origin.send_end(trailers)

    def cut(self) -> None:
        self._stop_timer()
        self._work.clear()
        self._body = None
        origin, self._origin, self._listener = self._origin, None, None
        if origin is not None:
            origin.cut()

    def reading(self, wanted: bool) -> None:
        self._wanted = wanted
        self._advance()

    # OriginListener

    def response_head(self, response: Response) -> None:
        if self._listener is None:
            return
        if self._secrets.are_in(b"\n".join([response.phrase, *map(b"\n".join, response.headers)])):
            response = replace(
                response, phrase=self._secrets.scrub(response.phrase), headers=self._fields(response.headers)
            )
        is_bodiless = self._to_head or response.is_interim or response.status in (204, 304)  # Whatever length it names.
        if is_bodiless or not (response.streamed or response.length):
            return self._listener.response_head(response)
        self._head, self._coding, self._type = response, b"", b""
        for name, value in response.headers:
            if (lower := name.lower()) == b"content-type":
                self._type = value.lower()
            elif lower == b"content-encoding":
                codings = (self._coding, *(each.strip() for each in value.lower().split(b",")))
                self._coding = b",".join(each for each in codings if each not in _NO_CODING)
        if self._coding and self._coding not in READABLE_CODINGS:
            self._refuse("its Content-Encoding is none of gzip, deflate, br and zstd")
        elif response.length and response.length <= limits.GATHERED_BYTES:
            self._gathered = b""
            if not response.is_whole:
                self._timer = asyncio.get_running_loop().call_later(limits.GATHERED_SECONDS, self._stream)
        else:
            self._stream()

    def response_data(self, data: bytes) -> None:
        if self._gathered is not None:
            self._gathered += data
        elif self._body is not None:
            self._work.append(self._body.feed(data))
            self._advance()

    def response_end(self, trailers: Headers) -> None:
        self._origin = None
        trailers = trailers and self._fields(trailers)
        if self._gathered is not None:
            self._send_whole(self._gathered)
        if self._body is not None:
            self._work.append(self._body.finish())
            self._ending = lambda listener: listener.response_end(trailers)
            self._advance()
        elif self._listener is not None:
            listener, self._listener = self._listener, None
            listener.response_end(trailers)

    def origin_writable(self, room: bool) -> None:
        if self._listener is not None:
            self._listener.origin_writable(room)

    def origin_failed(self, failure: Unreachable, stale: bool) -> None:
        self._origin = None
        if self._gathered is not None:
            self._stream()
        self._ending = lambda listener: listener.origin_failed(failure, stale)
        self._advance()

    def _send_whole(self, body: bytes) -> None:
        """As it came, if it holds no secret."""
        plain = inflate(self._coding, body, 8 * limits.GATHERED_BYTES) if self._coding else body
        is_clean = plain is not None and not self._secrets.are_in(plain)
        if _ENVELOPED.match(self._type) or (self._coding and (not is_clean or self._secrets.are_in(body))):
            return self._stream()
        self._stop_timer()
        self._gathered, head = None, self._head
        if not is_clean:
            body = self._secrets.scrub(body)
            head = _rewritten(head, len(body))
        if self._listener is not None:
            self._listener.response_head(head)
        if self._listener is not None:
            self._listener.response_data(body)

    def _stream(self) -> None:
        self._stop_timer()
        head, secrets, gathered, self._gathered = (
            replace(self._head, is_whole=False),
            self._secrets,
            self._gathered,
            None,
        )
        keeps_length = False
        if head.status == 101:
            self._body = messages.WebSocketFrames(secrets)
        elif self._coding:
            self._body = bodies.Compressed(secrets, self._coding)
            if self._coding not in SMALL_CODINGS:
                self._large_decoders.add(self._body)
                if len(self._large_decoders) > limits.LARGE_DECODERS:
                    return self._refuse(f"over {limits.LARGE_DECODERS} in Brotli or zstd are under way; try again")
        elif _ENVELOPED.match(self._type):
            coding = field(head.headers, b"grpc-encoding") or field(head.headers, b"connect-content-encoding")
            self._body = messages.GrpcMessages(secrets, coding or b"")
        elif self._type == b"application/vnd.amazon.eventstream":
            self._body, keeps_length = messages.AwsEvents(secrets), True
        else:
            keeps_length = bool(head.length) and secrets.fit
            self._body = bodies.Plain(secrets, same_length=keeps_length)
        if self._listener is not None:
            self._listener.response_head(head if keeps_length else _rewritten(head, None, recoded=bool(self._coding)))
        if gathered:
            self.response_data(gathered)

    def _advance(self) -> None:
        """A few steps of the work that waits. The origin is read only while there is none."""
        if self._timer is not None and self._gathered is None:
            return
        steps = 0
        while self._work and self._wanted and self._listener is not None:
            if steps == _STEPS_PER_SLICE:
                self._timer = asyncio.get_running_loop().call_soon(self._go_on)
                break
            try:
                piece = next(self._work[0], None)
            except Unreadable as error:
                return self._refuse(str(error))
            if piece is None:
                self._work.popleft()
                continue
            steps += 1
            if piece:
                self._listener.response_data(piece)
        if self._origin is not None:
            self._origin.reading(self._wanted and not self._work)
        elif not self._work and self._ending is not None and self._listener is not None:
            listener, ending, self._listener, self._ending = self._listener, self._ending, None, None
            self._body = None
            ending(listener)

    def _go_on(self) -> None:
        self._timer = None
        self._advance()

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _refuse(self, cause: str) -> None:
        listener = self._listener
        self.cut()
        if listener is not None:
            listener.origin_failed(Unscrubbable(f"the response could not be checked for secrets: {cause}"), False)

    def _fields(self, headers: Headers) -> Headers:
        scrub = self._secrets.scrub
        return [(scrub(name), scrub(self._binary(text) if name[-4:] == b"-bin" else text)) for name, text in headers]

    def _binary(self, text: bytes) -> bytes:
        """gRPC's binary metadata is base64, mostly of Protocol Buffers, in which no length may change."""
        try:
            data = base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
        except binascii.Error:
            return text
        clean, _ = self._secrets.scrub_before(data, len(data), same_length=True)
        return text if clean == data else base64.b64encode(clean).rstrip(b"=")


def _rewritten(head: Response, length: int | None, recoded: bool = True) -> Response:
    """`recoded`: the bytes are others, so the origin's checksums would be wrong."""
    headers = [each for each in head.headers if not (recoded and each[0].lower().startswith(_OF_THE_BYTES))]
    return replace(head, headers=headers, length=length, streamed=length is None)
