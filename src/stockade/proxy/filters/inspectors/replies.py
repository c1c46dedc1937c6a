"""Collects a response's JSON messages as it streams, for the inspectors that read or change them."""

from stockade.model import limits
from stockade.proxy.http.held_body import BodyStorage
from stockade.wire.events import Response, field
from stockade.wire.server_events import EventSplitter


class Holding:
    """The share of its sandbox's memory for bodies that one stream has."""

    def __init__(self, storage: BodyStorage) -> None:
        self._storage, self._size = storage, 0

    def resize(self, size: int) -> bool:
        """False, and no change, if there is no room."""
        if size - self._size > self._storage.memory:
            return False
        self._storage.memory -= size - self._size
        self._size = size
        return True


class ReplyParts:
    """The events of one response, or its whole body. Past a bound it gives up, and all further bytes are `unread`."""

    def __init__(self, response: Response, storage: BodyStorage) -> None:
        self.has_events = (field(response.headers, b"content-type") or b"").lower().startswith(b"text/event-stream")
        self.has_given_up = field(response.headers, b"content-encoding") not in (None, b"identity")
        self._splitter, self._holding = EventSplitter(), Holding(storage)

    def feed(self, data: bytes) -> tuple[list[bytes], bytes]:
        """The events that have ended, and the bytes that will stay unread."""
        if self.has_given_up:
            return [], data
        events = self._splitter.feed(data) if self.has_events else []
        if not self.has_events:
            self._splitter.rest += data
        size = len(self._splitter.rest)
        self.has_given_up = size > limits.INSPECTED_BYTES or not self._holding.resize(size)
        return events, self.rest() if self.has_given_up else b""

    def rest(self) -> bytes:
        """At the end: the body, or an event that has no end. Its memory is released."""
        rest, self._splitter = bytes(self._splitter.rest), EventSplitter()
        self._holding.resize(0)
        return rest
