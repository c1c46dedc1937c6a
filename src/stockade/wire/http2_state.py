"""Adapts the h2 library for the proxy's HTTP/2 connections."""

from typing import Any

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import hpack
from h2.settings import SettingCodes, Settings

from stockade.model import limits

_TABLE_BYTES = 4096  # HPACK's default.
_SETTINGS = 64
# Each stream's own window bounds what is buffered, so the connection's never has to hold one stream up for another.
_CONNECTION_WINDOW = 1 << 30


class _Encoder(hpack.Encoder):
    """An HPACK encoder that bounds its table and uses no Huffman coding."""

    @property
    def header_table_size(self) -> int:
        return self.header_table.maxsize

    @header_table_size.setter
    def header_table_size(self, size: int) -> None:
        if (size := min(size, _TABLE_BYTES)) != self.header_table.maxsize:
            hpack.Encoder.header_table_size.fset(self, size)  # type: ignore[attr-defined]

    def encode(self, headers: Any, huffman: bool = False) -> bytes:
        """In Python, Huffman coding costs more time than its few bytes save."""
        return super().encode(headers, huffman)


class _Decoder(hpack.Decoder):
    """An HPACK decoder that caches its last block, if that left the table unchanged: responses often repeat one."""

    _last: tuple[bytes, list[Any]] | None = None

    def decode(self, data: bytes, raw: bool = False) -> Any:
        if self._last is not None and self._last[0] == data:
            return list(self._last[1])
        before, self._last = self._table(), None
        fields = list(super().decode(data, raw))
        if len(data) <= _TABLE_BYTES and self._table() == before:
            self._last = bytes(data), fields[:]
        return fields

    def _table(self) -> tuple[int, tuple[object, ...]]:
        return self.header_table.maxsize, tuple(self.header_table.dynamic_entries)


class Http2State(h2.connection.H2Connection):
    """h2's state machine, with our settings, a bound on all that a peer can grow in it, and a graceful GOAWAY."""

    MAX_CLOSED_STREAMS = 4 * limits.STREAMS_PER_CONNECTION

    def __init__(self, to_origin: bool) -> None:
        # `http2_fields` checks them, and can refuse one stream where h2 would end the connection.
        config = h2.config.H2Configuration(
            to_origin, validate_outbound_headers=False, normalize_outbound_headers=False, validate_inbound_headers=False
        )
        super().__init__(config)
        head_bytes = limits.RESPONSE_HEAD_BYTES if to_origin else limits.HEAD_BYTES
        ours = {
            SettingCodes.ENABLE_PUSH: 0,
            SettingCodes.MAX_CONCURRENT_STREAMS: limits.STREAMS_PER_CONNECTION,
            SettingCodes.INITIAL_WINDOW_SIZE: limits.STREAM_WINDOW_START,
            SettingCodes.MAX_HEADER_LIST_SIZE: head_bytes,
        }
        self.local_settings = Settings(to_origin, ours)
        self.encoder, self.decoder = _Encoder(), _Decoder(head_bytes)
        self.initiate_connection()
        self._open_window()

    def feed(self, data: bytes) -> list[h2.events.Event]:
        """Raises ProtocolError."""
        events = self.receive_data(data)
        if len(self.remote_settings) > _SETTINGS or len(self.encoder.table_size_changes) > _SETTINGS:
            raise h2.exceptions.DenialOfServiceError("too many settings")
        self._open_window()
        return events

    def _open_window(self) -> None:
        if self.inbound_flow_control_window < _CONNECTION_WINDOW // 2:
            self.increment_flow_control_window(_CONNECTION_WINDOW // 2)

    def _begin_new_stream(self, *arguments: Any, **keywords: Any) -> Any:
        """The proxy holds a body to its length itself. h2 would end every stream for one, and also where a client
        that has its answer cuts an upload short, as curl does."""
        stream: Any = super()._begin_new_stream(*arguments, **keywords)
        stream._track_content_length = lambda *_: None
        return stream

    def _receive_goaway_frame(self, frame: Any) -> tuple[list[Any], list[h2.events.Event]]:
        """h2 would end the connection here, though the streams in progress may finish (RFC 9113 section 6.8)."""
        event = h2.events.ConnectionTerminated()
        event.error_code, event.last_stream_id = frame.error_code, frame.last_stream_id
        return [], [event]
