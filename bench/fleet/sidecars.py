"""Simulated sandboxes: the real sidecar's connections to the gateways, without its pod, all in one process."""

import asyncio
import contextlib
import itertools
import re
import ssl
import time
from collections.abc import Iterator

from bench import origin
from stockade.install import chart
from stockade.model.secret import Secret
from stockade.net.tls import TlsLink
from stockade.sidecar.forwarder import Forwarder


class Service:
    """The gateways' Service as one sidecar meets it: it leads to the same gateway for as long as that is ready."""

    def __init__(self, ready: list[str], number: int) -> None:
        self._ready, self._number, self._chosen = ready, number, ""

    def __iter__(self) -> Iterator[str | int]:
        if self._chosen not in self._ready:
            self._chosen = self._ready[self._number % len(self._ready)]
        return iter((self._chosen, chart.SIDECAR_PORT))


class Sidecar(Forwarder):
    handshakes = asyncio.Semaphore(64)  # Of them all. Thousands at once would stall this one process for seconds.
    bundle = ""
    connections = 0  # For lookups: more than one means that it was cut off.
    heard: asyncio.Future[bool] | None = None

    @property
    def is_served(self) -> bool:
        return self._is_connected.is_set()

    async def _open(self, words: str):
        self.connections += words == "lookups"
        async with self.handshakes:
            return await super()._open(words)

    def _hear(self, words: list[str]) -> None:
        self._is_connected.set()
        if words and self.heard is not None and not self.heard.done():
            self.heard.set_result(len(words) > 4)

    async def resolves(self, query: bytes) -> bool:
        """As a client does, it asks again until it has an answer."""
        self.heard = heard = asyncio.get_running_loop().create_future()
        while not heard.done():
            self._is_needed.set()
            await self._is_connected.wait()
            self._is_needed.clear()
            self._lookups.send(f"1 {query.hex()}")
            await asyncio.wait([heard], timeout=1)
        return heard.result()

    async def call(self, placeholder: str, statuses: list[int], until: float) -> None:
        """Small requests on one connection, each after the answer to the last. Raises OSError if it is cut."""
        request = f"GET /1k HTTP/1.1\r\nHost: {origin.HOST}\r\nAuthorization: Bearer {placeholder}\r\n\r\n".encode()
        context = ssl.create_default_context(cadata=self.bundle.partition("-----END")[0] + "-----END CERTIFICATE-----")
        with contextlib.closing(await self._open(f"tcp {origin.ADDRESS} 443 {origin.HOST}")) as outer:
            link = await TlsLink.start(outer, context, origin.HOST)
            while time.monotonic() < until:
                link.write(request)
                if (size := await link.peek(_size_of_response)) is None:
                    raise ConnectionResetError
                statuses.append(int(link.backlog[9:12]))
                link.skip(size)


class Sidecars:
    def __init__(self, ready: list[str], certificate: str) -> None:
        self.by_id: dict[str, Sidecar] = {}
        self._ready, self._certificate = ready, certificate
        self._numbers, self._running = itertools.count(), set[asyncio.Task[None]]()

    @property
    def connections(self) -> dict[str, int]:
        return {name: each.connections for name, each in self.by_id.items()}

    async def start(self, credential: str) -> None:
        sidecar = Sidecar(Service(self._ready, next(self._numbers)), self._certificate, Secret(credential.encode()))
        sidecar.bundle = (await sidecar.trust_bundle())[:2048]
        self.by_id[credential.split()[0]] = sidecar
        self._running.add(asyncio.create_task(sidecar.run([])))


def _size_of_response(data: bytes) -> int | None:
    head, gap, body = data.partition(b"\r\n\r\n")
    length = int(re.search(rb"(?i)content-length: (\d+)", head)[1]) if gap else None
    return None if length is None or len(body) < length else len(head) + len(gap) + length
