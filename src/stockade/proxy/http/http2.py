"""The base classes of the proxy's HTTP/2 connections to clients and to origins: streams, flow control and limits."""

import asyncio
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass

from stockade.model import limits
from stockade.net.link import Link, Receiver
from stockade.wire import http2_fields
from stockade.wire.events import Broken, Headers
from stockade.wire.http2_events import Data, Ended, Event, Reset, WindowChanged
from stockade.wire.http2_frames import ErrorCode, Http2Error
from stockade.wire.http2_state import Http2State

_SLICE = 32 * limits.KIB


@dataclass(slots=True)
class StreamQuota:
    """How many more streams, and how much more window, one sandbox's HTTP/2 connections may have."""

    streams: int = limits.STREAMS
    window: int = limits.WINDOW_GROWTH


class Stream(ABC):
    """One HTTP/2 stream, with back-pressure in each direction."""

    def __init__(self, connection: "Connection") -> None:
        self.id = 0  # Until its head is sent, on a connection to an origin.
        self.expected: int | None = None  # Bytes of the incoming body, if it has a declared length.
        self.has_sent_end = self.has_received_end = self.is_released = False
        self._connection = connection
        self._heads: list[Headers] = []
        self._outgoing = bytearray()
        self._outgoing_end: Headers | ErrorCode | None = None
        self._has_room = self._wanted = True
        self._incoming = bytearray()
        self._incoming_end: Headers | None = None
        self._window, self._owed = limits.STREAM_WINDOW_START, 0

    @abstractmethod
    def on_data(self, data: bytes) -> None: ...

    @abstractmethod
    def on_end(self, trailers: Headers) -> None: ...

    @abstractmethod
    def on_room(self, room: bool) -> None: ...

    @abstractmethod
    def on_failure(self, cause: str, unseen: bool = False) -> None:
        """The stream is released already. `unseen`: the peer has not acted on it."""

    @abstractmethod
    def on_end_sent(self) -> None: ...

    # Outward. It all goes out at the end of this turn of the loop, so that a head can carry its stream's end.

    def send_head(self, fields: Headers) -> None:
        self._heads.append(fields)
        self._connection.wake(self)

    def send_data(self, data: bytes) -> None:
        if self._outgoing_end is None and not self.is_released:
            self._outgoing += data
            self._connection.wake(self)
            if self._has_room and len(self._outgoing) > limits.STREAM_BUFFER:
                self._has_room = False
                self.on_room(False)

    def send_end(self, trailers: Headers) -> None:
        self.end_with(trailers)

    def end_with(self, end: Headers | ErrorCode) -> None:
        """With an error code, the stream is reset after what it has sent."""
        if self._outgoing_end is None:
            self._outgoing_end = end
            self._connection.wake(self)

    def flush(self, state: Http2State) -> bool:
        """Send a share of what waits. True if more could go now."""
        self.id = self.id or self._connection.number(self)
        end = self._outgoing_end
        while self._heads:
            self.has_sent_end = len(self._heads) == 1 and end == [] and not self._outgoing
            state.send_headers(self.id, self._heads.pop(0), self.has_sent_end)
        share = min(len(self._outgoing), state.room_for(self.id), limits.STREAM_BUFFER) if self._outgoing else 0
        while share > 0:
            data = bytes(self._outgoing[: min(share, state.frame_bytes)])
            del self._outgoing[: len(data)]
            share -= len(data)
            self.has_sent_end = end == [] and not self._outgoing
            state.send_data(self.id, data, self.has_sent_end)
        if self._outgoing:
            return state.room_for(self.id) > 0
        if isinstance(end, ErrorCode):
            self.release(end)
        elif end is not None:
            if not self.has_sent_end:
                self.has_sent_end = True
                if end:
                    state.send_headers(self.id, http2_fields.lowered(end), True)
                else:
                    state.send_data(self.id, b"", True)
            self.on_end_sent()
        elif not self._has_room:
            self._has_room = True
            self.on_room(True)
        return False

    @property
    def is_waiting(self) -> bool:
        return bool(self._outgoing)

    # Inward. The peer's window opens again only for what has been passed on.

    def take_data(self, data: bytes, charged: int) -> None:
        self._owed += charged
        if self.expected is not None:
            self.expected -= len(data)
            if self.expected < 0:
                return self.fail(Broken("the body is longer than its content-length"))
        self._incoming += data
        self._deliver()

    def take_end(self, trailers: Headers | Broken) -> None:
        if isinstance(trailers, Broken):
            return self.fail(trailers)
        if self.expected:
            return self.fail(Broken("the body is shorter than its content-length"))
        self.has_received_end, self._incoming_end = True, trailers
        self._deliver()

    def reading(self, wanted: bool) -> None:
        self._wanted = wanted
        if wanted:
            self._deliver()

    def _deliver(self) -> None:
        while self._wanted and self._incoming and not self.is_released:
            data = bytes(self._incoming[: limits.STREAM_WINDOW_START])
            del self._incoming[: len(data)]
            self.on_data(data)
        if self._incoming or self.is_released:
            return
        if self._incoming_end is not None and self._wanted:
            trailers, self._incoming_end = self._incoming_end, None
            self.on_end(trailers)
        elif self._owed >= self._window // 4 and not self.has_received_end:
            allowance = self._connection.allowance
            growth = (
                min(self._window, limits.STREAM_WINDOW_MOST - self._window, allowance.window) if self._wanted else 0
            )
            allowance.window -= growth
            self._connection.open_window(self, self._owed + growth)
            self._window, self._owed = self._window + growth, 0

    def fail(self, broken: Broken) -> None:
        self.release(ErrorCode.PROTOCOL_ERROR)
        self.on_failure(broken.detail)

    def release(self, code: ErrorCode) -> None:
        """Give back all that it holds. `code` resets it, unless it has closed."""
        if not self.is_released:
            self.is_released = True
            self._incoming.clear()
            self._outgoing.clear()
            self._connection.allowance.window += self._window - limits.STREAM_WINDOW_START
            self._connection.forget(self, code)


class Connection(Receiver):
    """One HTTP/2 connection on a link. It dispatches frames to its streams, and schedules their output."""

    def __init__(self, link: Link, allowance: StreamQuota, to_origin: bool) -> None:
        self.allowance, self.is_open = allowance, True
        self._link, self._state = link, Http2State(to_origin)
        self._loop = asyncio.get_running_loop()
        self._streams: dict[Stream, None] = {}
        self._by_id: dict[int, Stream] = {}
        self._awake: dict[Stream, None] = {}
        self._unread = b""
        self._has_room, self._written_without_room = True, 0
        self._flushing: asyncio.Handle | None = None
        self._resuming: asyncio.Handle | None = None
        self._has_ended = False
        self._flush()

    @abstractmethod
    def on_event(self, event: Event) -> None:
        """Heads, and the peer's GOAWAY."""

    @abstractmethod
    def on_broken(self, broken: Broken) -> None: ...

    @abstractmethod
    def on_released(self, stream: Stream) -> None: ...

    def on_lost(self, stream: Stream) -> None:
        stream.release(ErrorCode.CANCEL)
        stream.on_failure("the connection closed before the response was complete")

    def on_reset(self, stream: Stream, code: int) -> None:
        stream.release(ErrorCode.CANCEL)
        stream.on_failure(f"the stream was reset with code {int(code)}", code == ErrorCode.REFUSED_STREAM)

    def backoff(self) -> float:
        return 0

    # For its streams.

    def number(self, stream: Stream) -> int:
        self._by_id[number := self._state.open_stream()] = stream
        return number

    def wake(self, stream: Stream | None = None) -> None:
        if stream is not None and not stream.is_released:
            self._awake[stream] = None
        if self._flushing is None and self.is_open:
            self._flushing = self._loop.call_soon(self._flush)

    def open_window(self, stream: Stream, size: int) -> None:
        self._state.open_window(stream.id, size)
        self.wake()

    def forget(self, stream: Stream, code: ErrorCode) -> None:
        del self._streams[stream]
        self._awake.pop(stream, None)
        self._by_id.pop(stream.id, None)
        if self.is_open and self._state.reset(stream.id, code):
            self.wake()
        self.on_released(stream)

    def close(self, code: ErrorCode = ErrorCode.NO_ERROR) -> None:
        if self.is_open:
            self._state.go_away(code)
            self._link.write(self._state.data_to_send())
            self._link.close()
            self.lost()

    # The link's receiver.

    def received(self, data: bytes) -> None:
        self._unread += data
        if self._resuming is None:
            self._read()

    def ended(self) -> None:
        self._has_ended = True
        self.received(b"")

    def lost(self) -> None:
        self.is_open = False
        self._unread = b""
        for stream in list(self._streams):
            if not stream.is_released:
                self.on_lost(stream)

    def writable(self, room: bool) -> None:
        self._has_room = room
        if room:
            self._written_without_room = 0
            self._pace_reading()
            self.wake()

    def _read(self) -> None:
        self._resuming, slice_ends = None, time.monotonic() + limits.TIME_SLICE_SECONDS
        while self._unread and self.is_open:
            if (delay := self.backoff()) or time.monotonic() > slice_ends:
                self._resuming = self._loop.call_later(delay, self._read)
                break
            data, self._unread = self._unread[:_SLICE], self._unread[_SLICE:]
            try:
                arrived = self._state.feed(data)
            except Http2Error as error:
                self.on_broken(Broken(f"not valid HTTP/2: {error}", error.code is ErrorCode.ENHANCE_YOUR_CALM))
                return self.close(error.code)
            for event in arrived:
                if self.is_open:
                    self._handle(event)
        if self._has_ended and not self._unread:
            return self.close()
        self._pace_reading()
        self.wake()

    def _pace_reading(self) -> None:
        self._link.reading(not self._unread and self._written_without_room < limits.CONTROL_BYTES)

    def _handle(self, event: Event) -> None:
        stream = self._by_id.get(event.stream)
        if isinstance(event, WindowChanged):
            for each in list(self._streams) if stream is None else [stream]:
                if each.is_waiting:
                    self._awake[each] = None
        elif stream is None:
            self.on_event(event)
        elif isinstance(event, Data):
            stream.take_data(event.data, event.charged)
        elif isinstance(event, Ended):
            stream.take_end(http2_fields.trailers_of(event.trailers) if event.trailers else [])
        elif isinstance(event, Reset):
            self.on_reset(stream, event.code)
        else:
            self.on_event(event)

    def _flush(self) -> None:
        self._flushing = None
        for stream in list(self._awake):
            if not (self._has_room and self.is_open):
                break
            if stream.is_released:
                continue
            del self._awake[stream]
            try:
                if stream.flush(self._state):
                    self.wake(stream)
            except Http2Error as error:  # The peer has closed it, or allows fewer streams than it did.
                self.on_reset(stream, error.code)
            if stream.is_waiting:
                self._write()
        self._write()

    def _write(self) -> None:
        if data := self._state.data_to_send():
            if not self._has_room:
                self._written_without_room += len(data)
                self._pace_reading()
            self._link.write(data)
