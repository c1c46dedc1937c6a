"""Scrubs secrets from framed streams (WebSocket, gRPC, AWS events), for the proxy's scrubbing filter.

Nothing is held back past a message's end, where its reader may be waiting.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from stockade.model import limits
from stockade.wire.scrub.bodies import Unreadable
from stockade.wire.scrub.compression import READABLE_CODINGS, inflate
from stockade.wire.scrub.encodings import Scrubber, SecretEncodings

_FRAMES_PER_STEP = 256


class _Frames(ABC):
    """The base of scrubbers for streams in which a header gives the length of each payload."""

    def __init__(self) -> None:
        self._unread = bytearray()
        self._left: int | None = None  # Of the payload. None while a header is due.
        self._whole = False  # This payload is passed on in one piece.

    @abstractmethod
    def header(self, data: bytes) -> tuple[int, int, bool] | None:
        """Its own size, its payload's, and whether that is needed whole. None if more bytes are needed."""

    @abstractmethod
    def payload(self, data: bytes, last: bool) -> bytes: ...

    def feed(self, data: bytes) -> Iterator[bytes]:
        unread, done = self._unread, list[bytes]()
        unread += data
        while True:
            if self._left is None:
                if (found := self.header(bytes(unread[:16]))) is None:
                    break
                size, self._left, self._whole = found
                del unread[:size]
            if len(unread) < self._left and (self._whole or not unread):
                break
            piece = bytes(unread[: self._left])
            del unread[: self._left]
            self._left = (self._left - len(piece)) or None
            done.append(self.payload(piece, self._left is None))
            if len(done) >= _FRAMES_PER_STEP or len(done[-1]) >= limits.INFLATED_BYTES:
                yield b"".join(done)
                done.clear()
        yield b"".join(done)

    def finish(self) -> Iterator[bytes]:
        if self._left is not None or self._unread:
            raise Unreadable("it ends in the middle of a message")
        yield from ()


class WebSocketFrames(_Frames):
    """Scrubs a server's WebSocket frames (RFC 6455 section 5.2), with no extension. A large one becomes several."""

    def __init__(self, secrets: SecretEncodings) -> None:
        super().__init__()
        self._secrets, self._scrubber = secrets, Scrubber(secrets)
        self._is_final, self._opcode = False, 0

    def header(self, data: bytes) -> tuple[int, int, bool] | None:
        if len(data) < 2 or len(data) < (size := 2 + {126: 2, 127: 8}.get(data[1], 0)):
            return None
        length = int.from_bytes(data[2:size]) if size > 2 else data[1]
        if data[0] & 0x70 or data[1] & 0x80 or (data[0] & 0x08 and length > 125):
            raise Unreadable("a WebSocket frame is compressed, masked or malformed")
        self._is_final, self._opcode = bool(data[0] & 0x80), data[0] & 0x0F
        return size, length, length <= limits.GATHERED_BYTES

    def payload(self, data: bytes, last: bool) -> bytes:
        opcode, self._opcode, ends = self._opcode, 0, last and self._is_final
        clean = self._secrets.scrub(data)[:125] if opcode & 0x08 else self._scrubber.feed(data, ends)
        size = len(clean)
        length = (
            bytes([size]) if size < 126 else b"\x7e" + size.to_bytes(2) if size < 65536 else b"\x7f" + size.to_bytes(8)
        )
        return bytes([opcode | 0x80 * ends]) + length + clean


class GrpcMessages(_Frames):
    """Scrubs gRPC messages. No length changes, since Protocol Buffers hold more lengths inside."""

    def __init__(self, secrets: SecretEncodings, coding: bytes) -> None:
        super().__init__()
        self._scrubber, self._coding = Scrubber(secrets, same_length=True), coding
        self._prefix = b""

    def header(self, data: bytes) -> tuple[int, int, bool] | None:
        if len(data) < 5:
            return None
        self._prefix, length, compressed = data[:5], int.from_bytes(data[1:5]), bool(data[0] & 1)
        if data[0] & 0x7C:
            raise Unreadable("it is not the stream of gRPC messages that its type says")
        if compressed and (self._coding not in READABLE_CODINGS or length > limits.MESSAGE_BYTES):
            raise Unreadable("a gRPC message is too large, or compressed in a way that was not asked for")
        return 5, length, compressed

    def payload(self, data: bytes, last: bool) -> bytes:
        prefix, self._prefix = self._prefix, b""
        if prefix and prefix[0] & 1:
            if (plain := inflate(self._coding, data, limits.MESSAGE_BYTES)) is None:
                raise Unreadable(f"a compressed gRPC message is damaged or over {limits.MESSAGE_BYTES} bytes")
            prefix, data = bytes([prefix[0] & ~1]) + len(plain).to_bytes(4), plain
        return prefix + self._scrubber.feed(data, last)


class AwsEvents(_Frames):
    """Scrubs AWS's event stream, in which a message begins with its whole length."""

    def __init__(self, secrets: SecretEncodings) -> None:
        super().__init__()
        self._scrubber = Scrubber(secrets, same_length=True)

    def header(self, data: bytes) -> tuple[int, int, bool] | None:
        if len(data) < 4:
            return None
        if not 16 <= (length := int.from_bytes(data[:4])) < 1 << 25:
            raise Unreadable("it is not the stream of events that its type says")
        return 0, length, False

    def payload(self, data: bytes, last: bool) -> bytes:
        return self._scrubber.feed(data, last)
