"""Copies bytes between two links, unparsed, with back-pressure and half-close: for direct connections and sidecars."""

import asyncio

from stockade.model import limits
from stockade.net.link import WholeLink


def relay(client: WholeLink, origin: WholeLink) -> None:
    outward, inward = _Direction(client, origin), _Direction(origin, client)
    outward.opposite, inward.opposite = inward, outward
    outward.is_client = True
    client.attach(outward)
    origin.attach(inward)


class _Direction:
    """Copies from one link to the other. A relay is two of these."""

    opposite: "_Direction"

    def __init__(self, source: WholeLink, sink: WholeLink) -> None:
        self._source, self._sink = source, sink
        self.is_ended = self.is_client = False

    def received(self, data: bytes) -> None:
        self._sink.write(data)

    def ended(self) -> None:
        self.is_ended = True
        self._sink.end()
        if self.opposite.is_ended:
            self._source.close()
            self._sink.close()

    def lost(self) -> None:
        if not self.is_ended:
            return self._sink.abort()
        self._sink.close()
        if self.is_client:
            # Only clients are counted, so an origin that never takes the last bytes must not stay.
            asyncio.get_running_loop().call_later(limits.HALF_CLOSED_SECONDS, self._sink.abort)

    def writable(self, room: bool) -> None:
        self._sink.reading(room)
