"""The WebSocket client (RFC 6455) that carries `exec`."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable
from typing import Protocol

from stockade.client.connection import ServerFrozen, lost
from stockade.client.http import Reply, Write
from stockade.model.errors import Unavailable

TEXT, BINARY, CLOSE = 1, 2, 8
Frame = tuple[int, bool, bytes]  # Its opcode, whether it ends a message, and its data.

_PING, _PONG = 9, 10
_SERVICE_RESTART = (1012).to_bytes(2)  # The code with which a stopping server closes.


class Framing(Protocol):
    """Turns messages into bytes, which it gives to a `Write`, and bytes into frames. It answers pings itself."""

    def send(self, opcode: int, data: bytes) -> None: ...

    def feed(self, data: bytes) -> list[Frame]: ...


class LibraryFraming:
    """The SDK's framing, by the `websockets` library."""

    def __init__(self, write: Write) -> None:
        from websockets.protocol import Protocol, Side

        self._write, self._protocol = write, Protocol(Side.CLIENT, max_size=None)

    def send(self, opcode: int, data: bytes) -> None:
        if self._protocol.close_sent is None:
            (self._protocol.send_text if opcode == TEXT else self._protocol.send_binary)(data)
            self._write(b"".join(self._protocol.data_to_send()))

    def feed(self, data: bytes) -> list[Frame]:
        from websockets import frames

        self._protocol.receive_data(data)
        self._write(b"".join(self._protocol.data_to_send()))
        found = [each for each in self._protocol.events_received() if isinstance(each, frames.Frame)]
        failure: list[Frame] = [(CLOSE, True, b"")] if self._protocol.parser_exc else []
        return [(int(each.opcode), each.fin, bytes(each.data)) for each in found] + failure


class QuickFraming:
    """The command's framing, which a test holds equal to the library's. Importing that would take the start of `run`
    and `exec` from 136 to 302 million instructions, and wsproto to 297 (cachegrind, Python 3.11)."""

    def __init__(self, write: Write) -> None:
        self._write, self._unread = write, b""

    def send(self, opcode: int, data: bytes) -> None:
        size = len(data)
        mark, width = (size, 0) if size < 126 else (126, 2) if size < 65536 else (127, 8)
        # The mask is zero. It guards proxies from a page's scripts, and this is a Unix socket or TLS.
        self._write(bytes([0x80 | opcode, 0x80 | mark]) + (size.to_bytes(width) if width else b"") + bytes(4) + data)

    def feed(self, data: bytes) -> list[Frame]:
        data, at, found = self._unread + data, 0, []
        while len(data) >= at + 2:
            first, size = data[at : at + 2]
            start = at + {126: 4, 127: 10}.get(size, 2)
            end = start + (size if size < 126 else int.from_bytes(data[at + 2 : start]))
            if len(data) < end:
                break
            found.append((first & 0x0F, first > 0x7F, data[start:end]))
            if first & 0x0F == _PING:
                self.send(_PONG, data[start:end])
            at = end
        self._unread = data[at:]
        return found


class WebSocket:
    """An upgraded connection, for one reader and any number of writers."""

    def __init__(self, upgraded: Reply, framing: Callable[[Write], Framing]) -> None:
        self._connection = upgraded.connection
        self._framing = framing(self._connection.queue)
        self._frames = deque(self._framing.feed(upgraded.after_upgrade))
        self._kind, self._message = 0, b""  # Of the message whose last frame is still to come.
        self._using = threading.Lock()  # Of the framing.

    def queue(self, kind: int, data: bytes) -> None:
        """It goes out with the next `flush`, `receive` or `close`."""
        with self._using:
            self._framing.send(kind, data)

    async def flush(self) -> None:
        """Says nothing of a server that is lost or frozen: the reader finds out, after what is still to be read."""
        with contextlib.suppress(ServerFrozen):
            await self._connection.flush()

    async def receive(self) -> tuple[int, bytes]:
        """Raises Unavailable at the end of the connection."""
        while True:
            await self.flush()
            if not self._frames:
                if not (data := await self._connection.receive()):
                    raise lost()
                with self._using:
                    self._frames.extend(self._framing.feed(data))
                continue
            opcode, is_last, data = self._frames.popleft()
            if opcode == CLOSE:
                raise _stopped() if data.startswith(_SERVICE_RESTART) else lost()
            if opcode < CLOSE:
                self._kind, self._message = opcode or self._kind, self._message + data if opcode == 0 else data
                if is_last:
                    return self._kind, self._message

    def close(self) -> None:
        self._connection.close()


def _stopped() -> Unavailable:
    return Unavailable("the server was stopped while the command ran, which cut the command off; run it again")
