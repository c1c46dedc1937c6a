"""One HTTP/1.1 request on a connection of its own. llhttp parses the reply, through httptools.

A whole client library would slow every `run` and `exec`. Their start takes 136 million instructions, to which the
import of httptools adds 3%, http.client or h11 51%, httpx 280% and aiohttp 680% (cachegrind, Python 3.11).
"""

import contextlib
import json
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import httptools

from stockade.client.connection import Connection, lost
from stockade.client.waiting import finish
from stockade.model import limits
from stockade.model.errors import Unavailable

Write = Callable[[bytes], object]
Body = bytes | Callable[[Write], object]  # A function writes it piece by piece, and needs a waiter that blocks.

_UNRESERVED = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.~")


def escape(text: str) -> str:
    """As `urllib.parse.quote`, whose import would add 7%."""
    return "".join(
        chr(each) if each in _UNRESERVED else f"%{each:02X}" for each in text.encode(errors="surrogateescape")
    )


def not_stockade() -> Unavailable:
    return Unavailable("what answered is not a Stockade server; check STOCKADE_SERVER")


class _Unheard(Exception):
    """The server has stopped reading. Its reply, if there is one, says why."""


async def send(connection: Connection, head: str, body: Body) -> "Reply":
    """The reply, of which nothing is read yet. It owns the connection."""

    async def put(*parts: bytes) -> None:
        await connection.waiter.pause()
        for part in parts:
            connection.queue(part)
        if not await connection.flush():
            raise _Unheard

    try:
        with contextlib.suppress(_Unheard):
            if isinstance(body, bytes):
                await put(f"{head}Content-Length: {len(body)}\r\n\r\n".encode(), body)
            else:
                await put(f"{head}Transfer-Encoding: chunked\r\n\r\n".encode())
                body(lambda data: finish(put(b"%x\r\n%b\r\n" % (len(data), data) if data else b"")))
                await put(b"0\r\n\r\n")
    except BaseException:
        connection.close()
        raise
    return Reply(connection)


class Reply:
    """What the server answers. A read that was cancelled can be made again."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.status = 0
        self.headers: dict[str, str] = {}
        self.after_upgrade = b""  # The first bytes of the next protocol.
        self._parser = httptools.HttpResponseParser(self)
        self._pieces: deque[bytes] = deque()
        self._line = b""  # Its start.
        self._is_complete = False

    def __enter__(self) -> "Reply":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.connection.close()

    @property
    def ends_with_connection(self) -> bool:
        """RFC 9112, 6.3. A reverse proxy may send a body so, and then one that is cut short looks whole."""
        return not self.headers.keys() & {"content-length", "transfer-encoding"}

    async def read_head(self) -> None:
        size = 0
        while not self.status:
            if size > limits.RESPONSE_HEAD_BYTES:
                raise not_stockade()
            size += await self._receive()

    async def next_piece(self) -> bytes:
        """Of the body; empty at its end. Raises Unavailable if it is cut short."""
        while not self._pieces and not self._is_complete:
            await self._receive()
        return self._pieces.popleft() if self._pieces else b""

    async def next_lines(self) -> list[bytes]:
        """The whole lines that have arrived; none at the body's end."""
        lines: list[bytes] = []
        while not lines and (piece := await self.next_piece()):
            *lines, self._line = (self._line + piece).split(b"\n")
        if not lines and self._line:
            raise lost()
        return lines

    async def body(self) -> bytes:
        while not self._is_complete:
            await self._receive()
        return b"".join(self._pieces)

    async def json(self) -> Any:
        try:
            return None if self.status == 204 else json.loads(await self.body())
        except ValueError:
            raise (lost() if self.ends_with_connection else not_stockade()) from None

    def pieces(self) -> Iterator[bytes]:
        """Under a waiter that blocks, as are the next two."""
        return iter(lambda: finish(self.next_piece()), b"")

    def lines(self) -> Iterator[bytes]:
        while lines := finish(self.next_lines()):
            yield from lines

    def read(self) -> bytes:
        return finish(self.body())

    async def _receive(self) -> int:
        data = await self.connection.receive()
        if not data and not (self.status and self.ends_with_connection):
            raise lost()
        self._is_complete = not data
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self.after_upgrade = data[upgrade.args[0] :]
        except httptools.HttpParserError:
            raise not_stockade() from None
        return len(data)

    # What the parser calls.

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200 or status == 101:
            self.status = status
        else:  # An interim reply. The real one follows.
            self.headers.clear()

    def on_body(self, piece: bytes) -> None:
        if piece:
            self._pieces.append(piece)

    def on_message_complete(self) -> None:
        self._is_complete = bool(self.status)
