"""Maps the addresses in the DNS stub's answers back to names, so that a connection can be judged by its name."""

import hashlib
from ipaddress import IPv4Address, IPv4Network

from stockade.model import limits
from stockade.policy.hosts import Host
from stockade.proxy.egress.resolver import Address

SYNTHETIC = IPv4Network("240.0.0.0/5")  # Reserved (RFC 1112), so no real host has one of these.


class AddressNames:
    """One sandbox's table from address to name. It also makes up an address for a name that is not resolved yet."""

    def __init__(self) -> None:
        self._names: dict[Address, Host] = {}  # Least recently answered first.

    def name_of(self, address: Address) -> Host | None:
        return self._names.get(address)

    def remember(self, host: Host, address: Address) -> None:
        self._names.pop(address, None)
        self._names[address] = host
        if len(self._names) > limits.NAMES_REMEMBERED:
            del self._names[next(iter(self._names))]

    def synthetic(self, host: Host) -> Address:
        """An address for this name alone. It comes from the name, so that a new worker gives the same."""
        number = int.from_bytes(hashlib.sha256(host.text.encode()).digest()[:4])
        while self._names.get(address := _nth(number), host) != host:
            number += 1
        return address


def _nth(number: int) -> IPv4Address:
    return SYNTHETIC[number % SYNTHETIC.num_addresses]
