"""Just enough HTTP/1.1 to talk to our own server. `http.client` takes longer to import than a sandbox to start."""

import contextlib
import socket
from collections.abc import Callable, Iterator

from stockade.model.errors import Unavailable

Write = Callable[[bytes], object]
Body = bytes | Callable[[Write], object]

_PIECE = 1 << 18
_HEAD_BYTES = 1 << 16
_UNRESERVED = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.~")


def escape(text: str) -> str:
    return "".join(
        chr(each) if each in _UNRESERVED else f"%{each:02X}" for each in text.encode(errors="surrogateescape")
    )


def lost() -> Unavailable:
    return Unavailable("the connection to the server was lost; `stockade server status` shows whether it runs")


class Reply:
    """Owns the connection, which serves one request."""

    def __init__(self, connection: socket.socket, head: str, body: Body) -> None:
        self.connection, self.unread = connection, b""
        try:
            _send(connection, head, body)
            status, *fields = self._until(b"\r\n\r\n").decode("latin-1").split("\r\n")
            if not status.startswith("HTTP/1.") or not status[9:12].isdigit():
                raise Unavailable("what answered is not a Stockade server; check STOCKADE_SERVER")
        except BaseException:
            connection.close()
            raise
        self.status = int(status[9:12])
        self.headers = {name.lower(): value.strip() for name, _, value in (each.partition(":") for each in fields)}

    def __enter__(self) -> "Reply":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.connection.close()

    def pieces(self) -> Iterator[bytes]:
        """Raises Unavailable if the body is cut short."""
        if "transfer-encoding" not in self.headers:
            yield from self._exactly(int(self.headers.get("content-length", 0)))
            return
        while size := int(self._until(b"\r\n"), 16):
            yield from self._exactly(size)
            self._until(b"\r\n")

    def read(self) -> bytes:
        return b"".join(self.pieces())

    def lines(self) -> Iterator[bytes]:
        rest = b""
        for piece in self.pieces():
            *whole, rest = (rest + piece).split(b"\n")
            yield from whole

    def _exactly(self, size: int) -> Iterator[bytes]:
        while size:
            data = self.unread or self._receive()
            piece, self.unread = data[:size], data[size:]
            size -= len(piece)
            yield piece

    def _until(self, mark: bytes) -> bytes:
        while mark not in self.unread and len(self.unread) < _HEAD_BYTES:
            self.unread += self._receive()
        found, _, self.unread = self.unread.partition(mark)
        return found

    def _receive(self) -> bytes:
        with contextlib.suppress(OSError):
            if data := self.connection.recv(_PIECE):
                return data
        raise lost()


class _Unheard(Exception):
    """The server has stopped reading. Its reply, if there is one, says why."""


def _send(connection: socket.socket, head: str, body: Body) -> None:
    def send(data: bytes) -> None:
        try:
            connection.sendall(data)
        except OSError:
            raise _Unheard from None

    with contextlib.suppress(_Unheard):
        if isinstance(body, bytes):
            return send(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        send(f"{head}Transfer-Encoding: chunked\r\n\r\n".encode())
        body(lambda data: send(b"%x\r\n%b\r\n" % (len(data), data) if data else b""))
        send(b"0\r\n\r\n")
