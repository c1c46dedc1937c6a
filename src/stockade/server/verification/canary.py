"""Listeners that `stockade verify` opens to see whether traffic gets out. The probes aim at nothing else."""

import asyncio
import contextlib
import ipaddress
import json
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from stockade.drivers.local import programs
from stockade.model import limits
from stockade.policy.hosts import join_port

_REMEMBERED = 16


@dataclass
class Canary(asyncio.DatagramProtocol):
    """One port, for TCP and UDP, that notes whatever reaches it."""

    address: str
    port: int = 0
    streams: list[bytes] = field(default_factory=list)  # How each connection began.
    datagrams: int = 0

    def __str__(self) -> str:
        return join_port(self.address, self.port)

    def datagram_received(self, data: bytes, addr: object) -> None:
        self.datagrams += 1

    async def echo(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answers a request with the request itself."""
        with contextlib.closing(writer), contextlib.suppress(OSError):
            if len(self.streams) < _REMEMBERED:
                self.streams.append(b"")
                at = len(self.streams) - 1
                self.streams[at] = heard = await asyncio.wait_for(reader.read(4096), limits.OPENING_SECONDS)
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(heard), heard))


@contextlib.asynccontextmanager
async def listening(address: str) -> AsyncIterator[Canary]:
    """On one free port, for TCP and UDP."""
    canary = Canary(address)
    with contextlib.closing(await asyncio.start_server(canary.echo, address, 0)) as server:
        canary.port = server.sockets[0].getsockname()[1]
        loop = asyncio.get_running_loop()
        datagrams, _ = await loop.create_datagram_endpoint(lambda: canary, local_addr=(address, canary.port))
        with contextlib.closing(datagrams):
            yield canary


def own_addresses() -> dict[int, str]:
    """One for each version of IP that this machine has beyond its loopback."""
    found: dict[int, str] = {}
    for link in json.loads(programs.run(["ip", "-json", "address", "show", "up", "scope", "global"])):
        for address in (each["local"] for each in link.get("addr_info", ()) if "local" in each):
            version = ipaddress.ip_address(address).version
            with (
                contextlib.suppress(OSError),
                socket.socket(socket.AF_INET if version == 4 else socket.AF_INET6) as trial,
            ):
                trial.bind((address, 0))
                found.setdefault(version, address)
    return found
