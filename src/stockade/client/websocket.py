"""The client's side of a WebSocket (RFC 6455), for one reader and any number of writing threads."""

import contextlib
import select
import socket
import threading

from stockade.client.http import Reply, lost

TEXT, BINARY = 1, 2
_CLOSE, _PING, _PONG = 8, 9, 10
_TLS_WOULD_BLOCK = ("SSLWantReadError", "SSLWantWriteError")  # By name: a local client never imports `ssl`.


class WebSocket:
    def __init__(self, upgraded: Reply) -> None:
        self._connection, self._unread = upgraded.connection, upgraded.unread
        self._connection.setblocking(False)
        self._sending = threading.Lock()
        self._using = threading.Lock()  # TLS takes one call at a time. Nobody waits while holding this.

    def send(self, kind: int, data: bytes) -> None:
        """Says nothing if the connection is lost: the reader finds out, after what is still to be read."""
        size = len(data)
        length = (
            bytes([0x80 | size])
            if size < 126
            else b"\xfe" + size.to_bytes(2)
            if size < 65536
            else b"\xff" + size.to_bytes(8)
        )
        # The mask is zero. It guards proxies from a page's scripts, and neither is on this path.
        rest = memoryview(bytes([0x80 | kind]) + length + bytes(4) + data)
        with self._sending, contextlib.suppress(OSError, ValueError):
            while rest:
                try:
                    with self._using:
                        rest = rest[self._connection.send(rest) :]
                except OSError as error:
                    self._wait(error, select.POLLOUT)

    def receive(self) -> tuple[int, bytes]:
        """Raises Unavailable at the end of the connection."""
        kind, message = 0, b""
        while True:
            first, size = self._take(2)
            if size >= 126:
                size = int.from_bytes(self._take(2 if size == 126 else 8))
            opcode, data = first & 0x0F, self._take(size)
            if opcode == _CLOSE:
                raise lost()
            if opcode == _PING:
                self.send(_PONG, data)
            elif opcode != _PONG:
                kind, message = opcode or kind, message + data
                if first & 0x80:
                    return kind, message

    def close(self) -> None:
        with self._using:
            with contextlib.suppress(OSError):
                self._connection.shutdown(socket.SHUT_RDWR)  # Wakes the threads that wait on it.
            self._connection.close()

    def _take(self, size: int) -> bytes:
        while len(self._unread) < size:
            try:
                self._unread += self._receive_some()
            except (OSError, ValueError):
                raise lost() from None
        taken, self._unread = self._unread[:size], self._unread[size:]
        return taken

    def _receive_some(self) -> bytes:
        while True:
            try:
                with self._using:
                    data = self._connection.recv(1 << 17)
            except OSError as error:
                self._wait(error, select.POLLIN)
            else:
                if not data:
                    raise ConnectionResetError
                return data

    def _wait(self, error: OSError, event: int) -> None:
        if not isinstance(error, BlockingIOError) and type(error).__name__ not in _TLS_WOULD_BLOCK:
            raise error
        poll = select.poll()
        poll.register(self._connection, event)
        poll.poll(1000)
