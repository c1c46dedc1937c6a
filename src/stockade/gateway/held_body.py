"""A request's body, or its start, kept back for a signature, for a git push's refs, or for a person's answer."""

import asyncio

from stockade.gateway.streams import ClientStream
from stockade.model import limits
from stockade.model.push import Push
from stockade.wire.events import Broken, Headers
from stockade.wire.git_push import PushReader


class HeldBody:
    """Reads only as far as it is asked to."""

    def __init__(self, client: ClientStream) -> None:
        self.data = bytearray()
        self.trailers: Headers | None = None  # Set once it has ended.
        self.is_unwanted = False
        self._client = client
        self._ahead = 0
        self._changed = asyncio.Event()

    def add(self, data: bytes) -> None:
        self.data += data
        self._client.reading(len(self.data) <= self._ahead)
        self._changed.set()

    def end(self, trailers: Headers) -> None:
        self.trailers = trailers
        self._changed.set()

    def read_ahead(self) -> None:
        """An HTTP/1.1 client is seen to leave only once all that it sent has been read."""
        self._ahead = limits.ASKED_BODY_BYTES
        self._client.reading(True)

    async def read_all(self) -> None:
        while self.trailers is None:
            await self._more()

    async def read_push(self, reader: PushReader) -> Push | Broken:
        fed = 0
        try:
            async with asyncio.timeout(limits.PUSH_HEAD_SECONDS):
                while (push := reader.feed(bytes(self.data[fed:]), self.trailers is not None)) is None:
                    fed = len(self.data)
                    await self._more()
        except TimeoutError:
            return Broken(f"the push's list of refs took over {limits.PUSH_HEAD_SECONDS:g} seconds", True)
        return push

    async def _more(self) -> None:
        self._changed.clear()
        self._client.reading(True)
        await self._changed.wait()
