"""The address guard: IP addresses that the proxy never connects to, whatever a rule allows."""

from collections.abc import Container
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_network

from stockade.policy.hosts import Address

_RANGES = {
    "an unspecified address": ("0.0.0.0/8", "::/128"),
    "a loopback address": ("127.0.0.0/8", "::1/128"),
    "a link-local address": ("169.254.0.0/16", "fe80::/10"),
    "a multicast address": ("224.0.0.0/4", "ff00::/8"),
    "the broadcast address": ("255.255.255.255",),
    "a cloud metadata address": (
        "100.100.100.200",  # Alibaba
        "fd00:100::100:200",  # Alibaba
        "168.63.129.16",  # Azure
        "fd00:ec2::/64",  # AWS: instance metadata and pod identity
        "fd20:ce::254",  # Google
        "fd00:a9fe:a9fe::1",  # Linode
        "192.0.0.192",  # Oracle
        "fd00:c1::a9fe:a9fe",  # Oracle
        "fd00:42::42",  # Scaleway
    ),
}
_REFUSED = tuple((ip_network(text), phrase) for phrase, texts in _RANGES.items() for text in texts)

# IPv4-mapped, IPv4-compatible, IPv4-translated and NAT64: the IPv4 address is the last four bytes.
_WRAPPERS = tuple(map(IPv6Network, ("::ffff:0:0/96", "::/96", "::ffff:0:0:0/96", "64:ff9b::/96")))
_LOCAL_NAT64 = IPv6Network("64:ff9b:1::/48")


def refusal(address: Address, own: Container[Address]) -> str | None:
    """Why this address must not be dialled, or None. `own` holds the platform host's addresses."""
    for reached in reachable_addresses(address):
        for network, phrase in _REFUSED:
            if reached in network:
                return phrase
        if reached in own:
            return "an address of the platform's own host"
    return None


def is_loopback(address: Address) -> bool:
    """In its plain form, which a sandbox's packet filter leaves alone."""
    return address.is_loopback if address.version == 4 else address == IPv6Address("::1")


def reachable_addresses(address: Address) -> tuple[Address, ...]:
    """The address without its zone, then each IPv4 address that a packet to it may reach."""
    if isinstance(address, IPv4Address):
        return (address,)
    address = IPv6Address(address.packed)
    return (address, *_wrapped_in(address))


def _wrapped_in(address: IPv6Address) -> tuple[IPv4Address, ...]:
    if any(address in wrapper for wrapper in _WRAPPERS):
        return (IPv4Address(address.packed[12:]),)
    if address in _LOCAL_NAT64:
        # The site picks a prefix of 48, 56, 64 or 96 bits, and byte 8 is skipped (RFC 6052, section 2.2).
        # A layout that starts with a zero byte has only read the padding of another.
        packed = address.packed[:8] + address.packed[9:]
        layouts = tuple(IPv4Address(packed[start : start + 4]) for start in (6, 7, 8, 11))
        return tuple(reached for reached in layouts if reached.packed[0]) or layouts
    if address.sixtofour is not None:
        return (address.sixtofour,)
    return address.teredo or ()
