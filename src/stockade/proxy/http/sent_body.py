"""Keeps a copy of a request's body until an HTTP/2 origin answers, since that may say it never began the request."""

from stockade.proxy.http.held_body import BodyStorage, HeldBody
from stockade.proxy.http.streams import ClientStream
from stockade.wire.events import Headers


class SentBody:
    """What an exchange has sent of its body so far. It gives up, and refuses nothing, when there is no room."""

    def __init__(self, storage: BodyStorage) -> None:
        self.is_complete = True
        self.trailers: Headers | None = None  # Set once it has ended.
        self._storage = storage
        self._pieces = bytearray()

    def add(self, data: bytes) -> None:
        if len(data) > self._storage.for_copies:
            self.release()
        elif self.is_complete:
            self._storage.for_copies -= len(data)
            self._pieces += data

    def held_again(self, client: ClientStream) -> HeldBody:
        """Raises Refused."""
        body = HeldBody(client, self._storage)
        body.add(bytes(self._pieces))
        if self.trailers is not None:
            body.end(self.trailers)
        return body

    def release(self) -> None:
        self._storage.for_copies += len(self._pieces)
        self._pieces.clear()
        self.is_complete = False
