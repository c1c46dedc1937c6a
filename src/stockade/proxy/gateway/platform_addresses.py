"""Tells a gateway's address guard what no sandbox may reach: Stockade's pods and Services, the nodes, and the
API server.
"""

import asyncio
import ipaddress
import socket
from collections.abc import Callable, Iterable, Sequence

from stockade.net.own_addresses import OwnAddresses
from stockade.proxy.egress.resolver import Address


class PlatformAddresses:
    """A container of those addresses, refreshed from DNS and from what the servers report."""

    def __init__(self, names: Sequence[str], ranges: Sequence[str], is_of_the_cluster: Callable[[str], bool]) -> None:
        self.by_name: dict[str, set[str]] = {}
        self._names, self._ranges = names, [ipaddress.ip_network(each, strict=False) for each in ranges]
        self._here, self._is_of_the_cluster = OwnAddresses(), is_of_the_cluster
        self._all: set[str] = set()

    def __contains__(self, address: object) -> bool:
        assert isinstance(address, Address)
        if len(self.by_name) < len(self._names):
            raise OSError(0, "the platform's own addresses are not known yet")
        return (
            self.is_pod_or_service(str(address))
            or self._is_of_the_cluster(str(address))
            or any(address in each for each in self._ranges)
            or address in self._here
        )

    def is_pod_or_service(self, address: str) -> bool:
        return address in self._all

    async def look_up(self, reported: Iterable[str]) -> None:
        """Where the resolver fails, the last answer stands."""
        for name in self._names:
            try:
                found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
                self.by_name[name] = {str(each[4][0]) for each in found}
            except OSError as error:
                if error.errno in (socket.EAI_NONAME, socket.EAI_NODATA):
                    self.by_name[name] = set()
        self._all = set(reported).union(*self.by_name.values())
