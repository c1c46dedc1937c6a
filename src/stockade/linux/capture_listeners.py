"""The sockets to which the firewall redirects a sandbox's TCP and DNS.

The local driver or the sidecar binds them inside the sandbox's network namespace. A worker or the sidecar accepts on
them.
"""

import asyncio
import ipaddress
import socket
from dataclasses import dataclass
from typing import Self

from stockade.linux.ruleset import Ports
from stockade.model import limits

_SO_ORIGINAL_DST = 80
_LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}


@dataclass(frozen=True, slots=True)
class Listeners:
    """The TCP and DNS listening sockets of one address family."""

    tcp: socket.socket
    dns_tcp: socket.socket
    dns_udp: socket.socket

    @classmethod
    def bind(cls, family: socket.AddressFamily) -> Self:
        """On free ports, in the calling thread's network namespace."""
        listeners = cls(socket.socket(family), socket.socket(family), socket.socket(family, socket.SOCK_DGRAM))
        try:
            for each in listeners.sockets:
                each.bind((_LOOPBACK[family], 0))
            listeners.tcp.listen(limits.CONNECTIONS)
            listeners.dns_tcp.listen(limits.CONNECTIONS)
        except OSError:
            listeners.close()
            raise
        return listeners

    @classmethod
    def from_descriptors(cls, descriptors: list[int]) -> list[Self]:
        """The inverse of passing every family's `sockets` to another process."""
        sockets = [socket.socket(fileno=each) for each in descriptors]
        for each in sockets:
            each.setblocking(False)
        return [cls(*sockets[at : at + 3]) for at in range(0, len(sockets), 3)]

    @property
    def sockets(self) -> tuple[socket.socket, ...]:
        return self.tcp, self.dns_tcp, self.dns_udp

    @property
    def ports(self) -> Ports:
        return Ports(*(each.getsockname()[1] for each in self.sockets))

    def close(self) -> None:
        for each in self.sockets:
            each.close()


def original_destination(accepted: socket.socket) -> tuple[ipaddress.IPv4Address | ipaddress.IPv6Address, int]:
    """What the agent connected to, before the redirect."""
    if accepted.family == socket.AF_INET:
        raw = accepted.getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16)
        return ipaddress.IPv4Address(raw[4:8]), int.from_bytes(raw[2:4])
    raw = accepted.getsockopt(socket.IPPROTO_IPV6, _SO_ORIGINAL_DST, 28)
    return ipaddress.IPv6Address(raw[8:24]), int.from_bytes(raw[2:4])


async def readable(listener: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(listener, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(listener)
