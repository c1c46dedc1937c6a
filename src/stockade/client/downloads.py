"""Streams a file or an archive out of a sandbox, for `read_file` and `copy_out`."""

import os
from collections.abc import Iterator

from stockade.client.api import Api
from stockade.client.connection import lost
from stockade.client.http import Reply
from stockade.client.waiting import finish
from stockade.model import limits
from stockade.model.errors import StockadeError, Unavailable
from stockade.model.spec import COPY_FAILED, MARKED_DOWNLOAD

_TAIL = 4 * limits.KIB  # The cause of a failure fits.


class Download:
    """A download that notices when it is cut short.

    A reverse proxy may end the body by closing the connection, whether or not the server had finished it. So the server
    is asked to end a whole one with a mark, which no sandbox can guess.
    """

    def __init__(self, reply: Reply, mark: bytes) -> None:
        self._reply = reply
        self._mark = mark if reply.headers.get("content-type") == MARKED_DOWNLOAD else b""
        self._held = b""  # The last bytes so far, which may turn out to be the mark.
        self._tail = b""

    @classmethod
    async def open(cls, api: Api, target: str, path: str) -> "Download":
        mark = os.urandom(16).hex() if api.is_remote else None  # No proxy stands before the Unix socket.
        return cls(await api.aopen("GET", target, path=path, end_mark=mark), (mark or "").encode())

    def __enter__(self) -> "Download":
        return self

    def __exit__(self, *_: object) -> None:
        self._reply.close()

    async def next_piece(self) -> bytes:
        """Empty at the end. If the download is cut short, raises with the cause that it ends with."""
        try:
            while piece := await self._reply.next_piece():
                self._tail = (self._tail + piece[-_TAIL:])[-_TAIL:]
                data = self._held + piece
                whole = max(0, len(data) - len(self._mark))
                self._held = data[whole:]
                if whole:
                    return data[:whole]
            if self._held != self._mark:
                raise lost()
        except Unavailable:
            if COPY_FAILED in self._tail:
                raise StockadeError(self._tail.rpartition(COPY_FAILED)[2].decode(errors="replace")) from None
            raise
        return b""

    def pieces(self) -> Iterator[bytes]:
        """Under a waiter that blocks."""
        return iter(lambda: finish(self.next_piece()), b"")
