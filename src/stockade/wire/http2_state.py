"""The state of one HTTP/2 connection: its streams, windows and settings (RFC 9113). Bytes in, events out.

The h2 library takes 100 µs for a request's frames through the proxy, even without HPACK. This knows only what a
proxy needs: no push, no priorities, and settings that never change. `tests/wire/test_http2_state.py` holds it to h2.
Fields and a body's length are checked by the callers, who can refuse one stream and keep the connection.
"""

import struct
from typing import Final

from stockade.model import limits
from stockade.wire import http2_compression as compression
from stockade.wire import http2_frames as frames
from stockade.wire.events import Headers
from stockade.wire.http2_events import Data, Ended, Event, GoAway, Head, Reset, WindowChanged
from stockade.wire.http2_frames import ErrorCode, Frame, FrameReader, Http2Error

_HEADER_TABLE_SIZE: Final = 1
_ENABLE_PUSH: Final = 2
_MAX_CONCURRENT_STREAMS: Final = 3
_INITIAL_WINDOW_SIZE: Final = 4
_MAX_FRAME_SIZE: Final = 5
_MAX_HEADER_LIST_SIZE: Final = 6
_ENABLE_CONNECT_PROTOCOL: Final = 8
_SETTING: Final = struct.Struct(">HI")
_SETTINGS: Final = 64  # Kinds that a peer may name, and values in one frame.

_DEFAULT_WINDOW: Final = 65535
_LARGEST: Final = (1 << 31) - 1  # Of a window, and of a stream's number.
# Each stream's own window bounds what is buffered, so the connection's never has to hold one stream up for another.
_CONNECTION_WINDOW_STEP: Final = 1 << 29
_RESETS_REMEMBERED: Final = 4 * limits.STREAMS_PER_CONNECTION


class _Stream:
    """A stream that is open in at least one direction."""

    def __init__(self, send_window: int) -> None:
        self.send_window, self.receive_window = send_window, limits.STREAM_WINDOW_START
        self.is_sending = self.is_receiving = True
        self.has_head = False  # The peer's, and not an interim one.


class Http2State:
    """One end of a connection, with a bound on all that the peer can grow in it."""

    def __init__(self, to_origin: bool) -> None:
        head_bytes = limits.RESPONSE_HEAD_BYTES if to_origin else limits.HEAD_BYTES
        self.streams_allowed, self.frame_bytes = _LARGEST, frames.FRAME_BYTES  # By the peer.
        self._to_origin = to_origin
        self._reader, self._decoder = FrameReader(not to_origin), compression.Decoder(head_bytes)
        self._streams: dict[int, _Stream] = {}
        self._highest = 0
        self._resets: dict[int, None] = {}  # Frames may still be under way for these.
        self._send_window = self._receive_window = self._first_send_window = _DEFAULT_WINDOW
        self._settings_named: set[int] = set()
        self._next_block_start = b""
        self._events: list[Event] = []
        self._output = [frames.PREFACE] if to_origin else []
        ours = [
            _SETTING.pack(_ENABLE_PUSH, 0),
            _SETTING.pack(_MAX_CONCURRENT_STREAMS, limits.STREAMS_PER_CONNECTION),
            _SETTING.pack(_INITIAL_WINDOW_SIZE, limits.STREAM_WINDOW_START),
            _SETTING.pack(_MAX_HEADER_LIST_SIZE, head_bytes),
        ]
        self._send(frames.SETTINGS, 0, 0, b"".join(ours))
        self._open_connection_window()

    # Outward. Whatever needs a stream raises Http2Error if that takes no more.

    def data_to_send(self) -> bytes:
        output, self._output = self._output, []
        return b"".join(output)

    def open_stream(self) -> int:
        """To an origin. Its head must be sent next."""
        if len(self._streams) >= self.streams_allowed or self._highest == _LARGEST:
            raise Http2Error("the origin allows no further stream", ErrorCode.REFUSED_STREAM)
        self._highest += 2 if self._highest else 1
        self._streams[self._highest] = _Stream(self._first_send_window)
        return self._highest

    def send_headers(self, number: int, fields: Headers, ends: bool) -> None:
        stream = self._sending(number)
        block, self._next_block_start = self._next_block_start + compression.encode(fields), b""
        kind, flags = frames.HEADERS, frames.END_STREAM if ends else 0
        while len(block) > self.frame_bytes:
            self._send(kind, flags, number, block[: self.frame_bytes])
            kind, flags, block = frames.CONTINUATION, 0, block[self.frame_bytes :]
        self._send(kind, flags | frames.END_HEADERS, number, block)
        if ends:
            self._end_sending(number, stream)

    def room_for(self, number: int) -> int:
        return min(self._send_window, self._sending(number).send_window)

    def send_data(self, number: int, data: bytes, ends: bool) -> None:
        """At most `room_for` the stream, and `frame_bytes`."""
        stream = self._sending(number)
        self._send_window -= len(data)
        stream.send_window -= len(data)
        self._send(frames.DATA, frames.END_STREAM if ends else 0, number, data)
        if ends:
            self._end_sending(number, stream)

    def is_receiving(self, number: int) -> bool:
        stream = self._streams.get(number)
        return stream is not None and stream.is_receiving

    def open_window(self, number: int, size: int) -> None:
        if self.is_receiving(number):
            self._streams[number].receive_window += size
            self._send(frames.WINDOW_UPDATE, 0, number, size.to_bytes(4))

    def reset(self, number: int, code: int) -> bool:
        """False if it has closed already."""
        if number not in self._streams:
            return False
        self._close_by_reset(number)
        self._send(frames.RST_STREAM, 0, number, code.to_bytes(4))
        return True

    def go_away(self, code: int) -> None:
        self._send(frames.GOAWAY, 0, 0, (0 if self._to_origin else self._highest).to_bytes(4) + code.to_bytes(4))

    def _send(self, kind: int, flags: int, number: int, payload: bytes) -> None:
        self._output.append(frames.frame_header(kind, flags, number, len(payload)))
        self._output.append(payload)

    def _sending(self, number: int) -> _Stream:
        stream = self._streams.get(number)
        if stream is None or not stream.is_sending:
            raise Http2Error("the stream is closed", ErrorCode.CANCEL)
        return stream

    def _end_sending(self, number: int, stream: _Stream) -> None:
        stream.is_sending = False
        if not stream.is_receiving:
            del self._streams[number]

    def _close_by_reset(self, number: int) -> None:
        del self._streams[number]
        self._resets[number] = None
        if len(self._resets) > _RESETS_REMEMBERED:
            del self._resets[next(iter(self._resets))]

    def _open_connection_window(self) -> None:
        if self._receive_window < _CONNECTION_WINDOW_STEP:
            self._receive_window += _CONNECTION_WINDOW_STEP
            self._send(frames.WINDOW_UPDATE, 0, 0, _CONNECTION_WINDOW_STEP.to_bytes(4))

    # Inward.

    def feed(self, data: bytes) -> list[Event]:
        """Raises Http2Error, after which the connection can only `go_away`."""
        for frame in self._reader.feed(data):
            self._take(frame)
        self._open_connection_window()
        events, self._events = self._events, []
        return events

    def _take(self, frame: Frame) -> None:
        """PRIORITY and unknown types are passed over."""
        kind = frame.kind
        if kind == frames.HEADERS:
            self._take_headers(frame)
        elif kind == frames.DATA:
            self._take_data(frame)
        elif kind == frames.WINDOW_UPDATE:
            self._take_window_update(frame.stream, frames.number_at(frame.payload, 0))
        elif kind == frames.RST_STREAM and frame.stream in self._streams:
            self._close_by_reset(frame.stream)
            self._events.append(Reset(frame.stream, int.from_bytes(frame.payload)))
        elif kind == frames.SETTINGS and not frame.flags & frames.ACK:
            self._take_settings(frame.payload)
        elif kind == frames.PING and not frame.flags & frames.ACK:
            self._send(frames.PING, frames.ACK, 0, frame.payload)
        elif kind == frames.GOAWAY:
            self._events.append(GoAway(frames.number_at(frame.payload, 0), int.from_bytes(frame.payload[4:8])))
        elif kind == frames.PUSH_PROMISE:
            raise Http2Error("push is turned off")

    def _take_headers(self, frame: Frame) -> None:
        number, ends = frame.stream, bool(frame.flags & frames.END_STREAM)
        fields = self._decoder.decode(frame.payload)  # Also for a closed stream, since it may change the table.
        if number > self._highest and number & 1 and not self._to_origin:
            if len(self._streams) >= limits.STREAMS_PER_CONNECTION:
                raise Http2Error(f"over {limits.STREAMS_PER_CONNECTION} streams are open")
            self._highest, self._streams[number] = number, _Stream(self._first_send_window)
        elif number not in self._streams and number not in self._resets:
            raise Http2Error("a head is on a stream that has ended, or that its sender cannot open")
        if (stream := self._receiving(number)) is None:
            return
        if stream.has_head:
            if not ends:
                raise Http2Error("trailers do not end their stream")
            return self._end_receiving(number, stream, fields)
        stream.has_head = not (self._to_origin and _is_interim(fields))
        self._events.append(Head(number, fields, ends))
        if ends:
            if not stream.has_head:
                raise Http2Error("an interim response ends its stream")
            self._end_receiving(number, stream, [])

    def _take_data(self, frame: Frame) -> None:
        self._receive_window -= frame.charged
        if (stream := self._receiving(frame.stream)) is None:
            return
        if not stream.has_head:
            raise Http2Error("a body comes before its head")
        stream.receive_window -= frame.charged
        if stream.receive_window < 0 or self._receive_window < 0:
            raise Http2Error("it sent more than its window allows", ErrorCode.FLOW_CONTROL_ERROR)
        self._events.append(Data(frame.stream, frame.payload, frame.charged))
        if frame.flags & frames.END_STREAM:
            self._end_receiving(frame.stream, stream, [])

    def _receiving(self, number: int) -> _Stream | None:
        """None if the peer's side of it has closed, and then the peer is told so."""
        stream = self._begun(number)
        if stream is None:
            self._send(frames.RST_STREAM, 0, number, ErrorCode.STREAM_CLOSED.to_bytes(4))
        elif not stream.is_receiving:
            self._reset_for_fault(number, ErrorCode.STREAM_CLOSED)
            return None
        return stream

    def _begun(self, number: int) -> _Stream | None:
        """None if it has closed."""
        if number > self._highest or not number & 1:
            raise Http2Error("a frame is on a stream that was never opened")
        return self._streams.get(number)

    def _reset_for_fault(self, number: int, code: int) -> None:
        self.reset(number, code)
        self._events.append(Reset(number, code))

    def _end_receiving(self, number: int, stream: _Stream, trailers: Headers) -> None:
        stream.is_receiving = False
        if not stream.is_sending:
            del self._streams[number]
        self._events.append(Ended(number, trailers))

    def _take_window_update(self, number: int, increment: int) -> None:
        if not increment:
            raise Http2Error("a window is opened by nothing")
        if not number:
            self._send_window = _checked_window(self._send_window + increment)
        elif (stream := self._begun(number)) is None:
            return
        elif stream.send_window + increment > _LARGEST:
            return self._reset_for_fault(number, ErrorCode.FLOW_CONTROL_ERROR)
        else:
            stream.send_window += increment
        self._events.append(WindowChanged(number))

    def _take_settings(self, payload: bytes) -> None:
        settings: list[tuple[int, int]] = list(_SETTING.iter_unpack(payload))
        self._settings_named.update([name for name, _ in settings])
        if max(len(settings), len(self._settings_named)) > _SETTINGS:
            raise Http2Error("too many settings", ErrorCode.ENHANCE_YOUR_CALM)
        window_before = self._first_send_window
        for name, value in settings:
            self._take_setting(name, value)
        if change := self._first_send_window - window_before:
            for stream in self._streams.values():
                stream.send_window = _checked_window(stream.send_window + change)
            self._events.append(WindowChanged(0))
        self._send(frames.SETTINGS, frames.ACK, 0, b"")

    def _take_setting(self, name: int, value: int) -> None:
        if name == _HEADER_TABLE_SIZE and value < compression.TABLE_BYTES:
            self._next_block_start = compression.NO_TABLE  # RFC 7541 section 4.2: it waits to hear that.
        elif name == _MAX_CONCURRENT_STREAMS:
            self.streams_allowed = value
        elif name == _INITIAL_WINDOW_SIZE:
            self._first_send_window = _checked_window(value)
        elif name == _MAX_FRAME_SIZE and frames.FRAME_BYTES <= value < 1 << 24:
            self.frame_bytes = value
        elif name == _MAX_FRAME_SIZE or (name in (_ENABLE_PUSH, _ENABLE_CONNECT_PROTOCOL) and value > 1):
            raise Http2Error("a setting is out of its range")


def _is_interim(fields: Headers) -> bool:
    for name, value in fields:
        if name == b":status" or not name.startswith(b":"):
            return name == b":status" and value.startswith(b"1")
    return False


def _checked_window(size: int) -> int:
    if size > _LARGEST:
        raise Http2Error("a window is too large", ErrorCode.FLOW_CONTROL_ERROR)
    return size
