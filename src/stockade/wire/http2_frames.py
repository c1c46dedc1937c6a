"""Splits HTTP/2's bytes into frames and checks each one's shape (RFC 9113 sections 4 and 6), for `http2_state`."""

import struct
from enum import IntEnum
from typing import Final

PREFACE: Final = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
FRAME_BYTES: Final = 1 << 14  # The default, which we never raise.

DATA: Final = 0
HEADERS: Final = 1
PRIORITY: Final = 2
RST_STREAM: Final = 3
SETTINGS: Final = 4
PUSH_PROMISE: Final = 5
PING: Final = 6
GOAWAY: Final = 7
WINDOW_UPDATE: Final = 8
CONTINUATION: Final = 9

ACK: Final = 0x01
END_STREAM: Final = 0x01
END_HEADERS: Final = 0x04
_PADDED: Final = 0x08
_PRIORITY: Final = 0x20

_HEADER_BYTES: Final = 9
_BLOCK_FRAMES: Final = 64  # Of one header block. Empty ones would never reach a bound on its size.
_FIXED_SIZES: Final = {PRIORITY: 5, RST_STREAM: 4, PING: 8, WINDOW_UPDATE: 4}
_pack_header: Final = struct.Struct(">IBI").pack


class ErrorCode(IntEnum):
    """Those of RFC 9113 section 7 that the proxy sends or acts on."""

    NO_ERROR = 0
    PROTOCOL_ERROR = 1
    INTERNAL_ERROR = 2
    FLOW_CONTROL_ERROR = 3
    STREAM_CLOSED = 5
    FRAME_SIZE_ERROR = 6
    REFUSED_STREAM = 7
    CANCEL = 8
    COMPRESSION_ERROR = 9
    ENHANCE_YOUR_CALM = 11
    HTTP_1_1_REQUIRED = 13


class Http2Error(Exception):
    """The peer broke the protocol or a limit, or a stream takes no more. The text quotes nothing that was sent."""

    def __init__(self, detail: str, code: ErrorCode = ErrorCode.PROTOCOL_ERROR) -> None:
        super().__init__(detail)
        self.code = code


class Frame:
    """One frame without its padding and priority. A header block is whole, with its CONTINUATION frames joined."""

    def __init__(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        self.kind, self.flags, self.stream, self.payload = kind, flags, stream, payload
        self.charged = len(payload)  # Padding counts against a window too.


class FrameReader:
    """Reads the frames of one connection. It holds at most one unfinished frame and one unfinished header block."""

    def __init__(self, expects_preface: bool) -> None:
        self._preface = PREFACE if expects_preface else b""
        self._unread = b""
        self._block: list[Frame] = []

    def feed(self, data: bytes) -> list[Frame]:
        """Raises Http2Error."""
        if self._preface:
            if not self._preface.startswith(data[: len(self._preface)]):
                raise Http2Error("it does not begin with the preface")
            self._preface, data = self._preface[len(data) :], data[len(self._preface) :]
        data, at = self._unread + data, 0
        frames: list[Frame] = []
        while (start := at + _HEADER_BYTES) <= len(data):
            if (size := data[at + 2] | data[at + 1] << 8 | data[at] << 16) > FRAME_BYTES:
                raise Http2Error("a frame is too long", ErrorCode.FRAME_SIZE_ERROR)
            if start + size > len(data):
                break
            frame = Frame(data[at + 3], data[at + 4], number_at(data, at + 5), data[start : start + size])
            _check_and_strip(frame)
            if (whole := self._join(frame)) is not None:
                frames.append(whole)
            at = start + size
        self._unread = data[at:]
        return frames

    def _join(self, frame: Frame) -> Frame | None:
        block = self._block
        if (frame.kind == CONTINUATION) != bool(block) or (block and frame.stream != block[0].stream):
            raise Http2Error("a header block is interrupted, or was never begun")
        if not block and (frame.kind != HEADERS or frame.flags & END_HEADERS):
            return frame
        block.append(frame)
        if len(block) > _BLOCK_FRAMES:
            raise Http2Error(f"a header block has over {_BLOCK_FRAMES} frames")
        if not frame.flags & END_HEADERS:
            return None
        self._block = []
        return Frame(HEADERS, block[0].flags, frame.stream, b"".join([each.payload for each in block]))


def frame_header(kind: int, flags: int, stream: int, size: int) -> bytes:
    return _pack_header(size << 8 | kind, flags, stream)


def number_at(data: bytes, at: int) -> int:
    """A stream's number or a window's increment: 31 bits, after a reserved one."""
    return (data[at] & 0x7F) << 24 | data[at + 1] << 16 | data[at + 2] << 8 | data[at + 3]


def _check_and_strip(frame: Frame) -> None:
    kind, size = frame.kind, len(frame.payload)
    is_for_connection = kind in (SETTINGS, PING, GOAWAY)
    if kind <= CONTINUATION and kind != WINDOW_UPDATE and is_for_connection != (frame.stream == 0):
        raise Http2Error("a frame is on the wrong stream for its type")
    if kind <= HEADERS:
        if frame.flags & (_PADDED | _PRIORITY):
            _strip(frame)
    elif size != _FIXED_SIZES.get(kind, size) or (kind == GOAWAY and size < 8):
        raise Http2Error("a frame has the wrong length for its type", ErrorCode.FRAME_SIZE_ERROR)
    elif kind == SETTINGS and (size % 6 or (size and frame.flags & ACK)):
        raise Http2Error("SETTINGS has the wrong length", ErrorCode.FRAME_SIZE_ERROR)
    elif kind == PRIORITY:
        _check_priority(frame)


def _strip(frame: Frame) -> None:
    if frame.flags & _PADDED:
        if not frame.payload or frame.payload[0] >= len(frame.payload):
            raise Http2Error("a frame is shorter than its padding")
        frame.payload = frame.payload[1 : len(frame.payload) - frame.payload[0]]
    if frame.kind == HEADERS and frame.flags & _PRIORITY:
        _check_priority(frame)
        frame.payload = frame.payload[_FIXED_SIZES[PRIORITY] :]


def _check_priority(frame: Frame) -> None:
    if len(frame.payload) < _FIXED_SIZES[PRIORITY]:
        raise Http2Error("a frame is shorter than its priority", ErrorCode.FRAME_SIZE_ERROR)
    if number_at(frame.payload, 0) == frame.stream:
        raise Http2Error("a stream depends on itself")
