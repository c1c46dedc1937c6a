"""`Link`, the byte stream with back-pressure on which the proxy and the sidecar do all their socket I/O.

It is driven by callbacks, so that a request costs no asyncio task.
"""

import asyncio
import contextlib
import logging
import socket
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol, TypeVar, cast

from mypy_extensions import trait

from stockade.model import limits
from stockade.net.fair_scheduling import FairShare

log = logging.getLogger(__name__)

T = TypeVar("T")


class Receiver(Protocol):
    """The callbacks through which a link delivers its data and its state."""

    def received(self, data: bytes) -> None: ...

    def ended(self) -> None:
        """The peer will send no more, but may still read."""

    def lost(self) -> None:
        """The connection is gone."""

    def writable(self, room: bool) -> None:
        """The link's send buffer has filled up, or has room again."""


@trait
class Link(ABC):
    """A two-way byte stream. It buffers input until a receiver is attached, so the first bytes can be parsed twice."""

    def __init__(self) -> None:
        self._backlog = _Backlog(self)
        self.receiver: Receiver = self._backlog

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    def reading(self, wanted: bool) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Close once all that was written has been sent."""

    @abstractmethod
    def abort(self) -> None:
        """Reset now, so that the peer cannot take it for a proper end."""

    @property
    def backlog(self) -> bytes:
        return self._backlog.data

    async def peek(self, parse: Callable[[bytes], T | None]) -> T | None:
        """Wait until `parse` returns a result for the buffered input, which it must bound. None if the peer closes."""
        backlog = self._backlog
        while (result := parse(backlog.data)) is None and not backlog.is_ended:
            backlog.changed.clear()
            self.reading(True)
            await backlog.changed.wait()
        return result

    def skip(self, size: int) -> None:
        self._backlog.data = self._backlog.data[size:]

    def unread(self, data: bytes) -> None:
        """Puts bytes that another process has read from this connection in front of the backlog."""
        self._backlog.data = data + self._backlog.data

    def attach(self, receiver: Receiver) -> None:
        backlog, self.receiver = self._backlog, receiver
        data, backlog.data = backlog.data, b""
        self.reading(True)
        if data:
            receiver.received(data)
        if backlog.is_lost:
            self.receiver.lost()
        elif backlog.is_ended:
            self.receiver.ended()


class _Backlog:
    """The receiver that buffers a link's input until the real one is attached."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self.data = b""
        self.is_ended = self.is_lost = False
        self.changed = asyncio.Event()

    def received(self, data: bytes) -> None:
        self.data += data
        self._link.reading(False)
        self.changed.set()

    def ended(self) -> None:
        self.is_ended = True
        self.changed.set()

    def lost(self) -> None:
        self.is_lost = True
        self.ended()

    def writable(self, room: bool) -> None:
        pass


@trait
class WholeLink(Link):
    """A link that owns its TCP connection: it counts against the connection limit, and can be half-closed."""

    on_lost: Callable[[], None] | None = None
    is_gone = False
    was_used = False

    @abstractmethod
    def end(self) -> None:
        """Send no more, and go on reading."""

    @abstractmethod
    def schedule_reads(self, share: FairShare) -> None: ...


class SocketLink(WholeLink):
    """A link on a TCP socket. It is an `asyncio.Protocol` in all but its bases, which a compiled class cannot have."""

    def __init__(self) -> None:
        super().__init__()
        self._transport: asyncio.Transport
        self._reading = True
        self._has_ended = self._peer_ended = self._closing = False
        self._linger: asyncio.TimerHandle | None = None
        self._share: FairShare | None = None
        self._held = b""  # Read, and waiting for its turn.

    @classmethod
    async def of(cls, connected: socket.socket) -> "SocketLink":
        """Take over a connected socket."""
        try:
            protocol = cast(asyncio.Protocol, link := cls())
            await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, connected)
        except BaseException:
            connected.close()
            raise
        return link

    @classmethod
    async def to(cls, host: str, port: int) -> "SocketLink":
        """For Stockade's own peers: nothing is judged here. Raises OSError."""
        protocol = cast(asyncio.Protocol, link := cls())
        await asyncio.get_running_loop().create_connection(lambda: protocol, host, port)
        return link

    def write(self, data: bytes) -> None:
        if not (self._has_ended or self._closing or self._transport.is_closing()):
            self.was_used = True
            self._transport.write(data)

    def reading(self, wanted: bool) -> None:
        if wanted == self._reading or self._closing or self._peer_ended or self._transport.is_closing():
            return
        self._reading = wanted
        if wanted:
            self._transport.resume_reading()
        else:
            self._transport.pause_reading()

    def schedule_reads(self, share: FairShare) -> None:
        self._share = share

    def end(self) -> None:
        self._has_ended = True
        if not self._transport.is_closing():
            with contextlib.suppress(OSError):
                self._transport.write_eof()

    def close(self) -> None:
        if self._closing:
            return
        if not self._peer_ended and not self._transport.is_closing():
            self._transport.resume_reading()
        self._closing = True
        if self._peer_ended:
            self._transport.close()
        else:
            # Closing with unread input resets the connection, which can destroy our last words
            # (RFC 9112 section 9.6). So discard input for a moment first.
            self.end()
            self._linger = asyncio.get_running_loop().call_later(limits.LINGER_SECONDS, self._transport.close)

    def abort(self) -> None:
        self._closing = True
        if not self._transport.is_closing():
            with contextlib.suppress(OSError):
                raw = self._transport.get_extra_info("socket")
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._transport.abort()

    def fileno(self) -> int:
        """Only while the link is not gone."""
        return int(self._transport.get_extra_info("socket").fileno())

    def let_go(self) -> None:
        """Closes our descriptor and tells the peer nothing, for a connection that another process now serves."""
        self._closing = True
        self._transport.close()

    # asyncio.Protocol

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._closing:
            return
        self.was_used = True
        if self._held:
            self._held += data
            self._transport.pause_reading()
        elif self._share is None or self._share.take():
            self.receiver.received(data)
        else:
            self._held = data
            self._share.wait(self._pass_held)

    def _pass_held(self) -> None:
        data, self._held = self._held, b""
        if not data or self._closing:
            return
        if self._reading and not self._transport.is_closing():
            self._transport.resume_reading()
        try:
            self.receiver.received(data)
        except Exception:  # The connection's outer edge, as the event loop is for a read that did not wait.
            log.exception("a connection failed")
            self.abort()

    def eof_received(self) -> bool:
        self._pass_held()
        self._peer_ended = True
        if self._closing:
            return False
        self.receiver.ended()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._closing = self.is_gone = True
        if self._linger is not None:
            self._linger.cancel()
        if self.on_lost is not None:
            self.on_lost()
        # Dropping the receiver breaks the cycle, so that buffers are freed now and not by the collector.
        receiver, self.receiver = self.receiver, self._backlog
        receiver.lost()

    def pause_writing(self) -> None:
        self.receiver.writable(False)

    def resume_writing(self) -> None:
        self.receiver.writable(True)
