"""The RPC channel between a server and a gateway on a cluster."""

from collections.abc import Callable, Sequence

from stockade.net.channel import MESSAGE_BYTES, Channel, Codec, Handlers
from stockade.net.link import Link


class StreamChannel(Channel):
    """A `Channel` on a TLS connection, with a length before each message."""

    def __init__(self, link: Link, codec: Codec, handlers: Handlers, on_close: Callable[[], None]) -> None:
        super().__init__(codec, handlers, on_close)
        self._link, self._unread = link, bytearray()
        self._loop.call_soon(link.attach, self)

    def _transmit(self, message: bytes, descriptors: Sequence[int]) -> None:
        self._link.write(len(message).to_bytes(4) + message)

    def _hang_up(self) -> None:
        self._link.abort()

    # The link's receiver.

    def received(self, data: bytes) -> None:
        unread = self._unread
        unread += data
        while self.is_open and len(unread) >= 4:
            if (end := 4 + int.from_bytes(unread[:4])) > MESSAGE_BYTES:
                return self.close()
            if len(unread) < end:
                return
            message = bytes(unread[4:end])
            del unread[:end]
            self._take(message, [])

    def ended(self) -> None:
        self.close()

    def lost(self) -> None:
        self.close()

    def writable(self, room: bool) -> None:
        pass  # A peer that reads nothing loses its lease within seconds.
