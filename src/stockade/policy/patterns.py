"""The host patterns of rules and credentials: a name with wildcards, an address or a range, with or without a port."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from ipaddress import IPv4Network, IPv6Network, ip_network
from itertools import takewhile

from stockade.model.errors import InvalidInput
from stockade.model.text import TUNNEL_SUFFIX, quoted
from stockade.policy.hosts import Host, Target, join_port, labels_of, split_port
from stockade.policy.index import Anchor

Network = IPv4Network | IPv6Network

TUNNEL_DOMAIN = tuple(TUNNEL_SUFFIX.split(".")[1:])

_MISTAKES = (
    (r"\A\Z", "is empty; write a name such as api.example.com"),
    (r"://", "is a URL; write the host alone, such as api.example.com, and put paths under `http:`"),
    (r"[\s,;]", "holds a space or a separator; give each host by itself, in a policy file as [a, b]"),
    (r"@", "holds a user name; write the host alone"),
    (r"/(?![0-9])|\A[^:]*[a-zA-Z][^:]*/", "holds a path; write the host alone, and put paths under `http:`"),
    (r"\A\.", "starts with a dot; write *.example.com for the names below example.com"),
    (r"\*\*", "holds **; a single leading *. already matches any number of labels"),
    (r":\*\Z", "has a wildcard for a port; leave the port out to cover every port"),
    (r"\A(?=.*\*)(?=[^:]*[0-9])[0-9.*]+(:|\Z)", "has a wildcard in an address; write a range: 10.0.0.0/8"),
    (r"\A([0-9*xX]+\.){3}([*xX]+|[0-9]+-[0-9]+)(:|\Z)", "is not a range; write one like 10.0.0.0/8"),
)


@dataclass(frozen=True, slots=True)
class HostPattern:
    """A parsed host pattern. Either `labels` or `network` is set. Without a port it covers every port."""

    labels: tuple[str, ...]
    network: Network | None
    port: int | None

    @classmethod
    def parse(cls, text: str) -> "HostPattern":
        for mistake, message in _MISTAKES:
            if re.search(mistake, text[:1024]):
                raise InvalidInput(f"{quoted(text)} {message}")
        host, port = split_port(text)
        if "/" in host:
            return cls((), _range(host), port)
        if "*" not in host and (address := Host.parse(host).address) is not None:
            return cls((), ip_network(address), port)
        labels = labels_of(host)
        if _is_tunnel(labels) and "*" in "".join(labels):
            raise InvalidInput(f"{quoted(text)} cannot match; write each tunnel's name in full")
        return cls(labels, None, port)

    @property
    def matches_every_name(self) -> bool:
        return self.labels == ("*",)

    @property
    def anchor(self) -> Anchor:
        if self.network is None:
            return tuple(takewhile(lambda label: "*" not in label, reversed(self.labels)))
        return (self.network.version, *self.network.network_address.packed[: self.network.prefixlen // 8])

    def matches(self, target: Target) -> bool:
        return self.port in (None, target.port) and self.matches_host(target.host)

    def matches_host(self, host: Host) -> bool:
        if host.address is None:
            return self._covers_labels(tuple(host.text.split(".")))
        return self.network is not None and host.address in self.network

    def covers(self, other: "HostPattern") -> bool:
        """True only if this matches everything that `other` matches."""
        if self.port not in (None, other.port):
            return False
        if other.network is None:
            return self._covers_labels(other.labels)
        return (
            self.network is not None
            and self.network.prefixlen <= other.network.prefixlen
            and other.network.network_address in self.network
        )

    def _covers_labels(self, labels: tuple[str, ...]) -> bool:
        """A `*` in `labels` is taken as a character, which only a `*` of this pattern can match."""
        if self.labels == labels:
            return True
        if not self.labels or _is_tunnel(labels):
            return False
        if self.labels[0] == "*":
            fits = len(labels) >= len(self.labels)
        else:
            fits = len(labels) == len(self.labels) and labels[0] != "*"
        # fnmatch compiles to atomic groups, so a hostile name cannot make it backtrack.
        return fits and all(
            fnmatchcase(label, own) if "*" in own else label == own
            for label, own in zip(reversed(labels), reversed(self.labels), strict=False)
        )

    def __str__(self) -> str:
        if self.network is None:
            host = ".".join(self.labels)
        else:
            host = str(self.network.network_address if self.network.num_addresses == 1 else self.network)
        return host if self.port is None else join_port(host, self.port)


def anchor_of(host: Host) -> Anchor:
    if host.address is None:
        return tuple(reversed(host.text.split(".")))
    return (host.address.version, *host.address.packed)


def is_tunnel(host: Host) -> bool:
    return host.text.endswith(TUNNEL_SUFFIX)


def _is_tunnel(labels: tuple[str, ...]) -> bool:
    return len(labels) > len(TUNNEL_DOMAIN) and labels[-len(TUNNEL_DOMAIN) :] == TUNNEL_DOMAIN


def _range(text: str) -> Network:
    first, _, length = (text[1:-1] if text.startswith("[") and text.endswith("]") else text).partition("/")
    address = Host.parse(first).address
    if address is not None and re.fullmatch(r"[0-9]{1,3}", length):
        mapped = address.version == 4 and ":" in first
        bits = int(length) - (96 if mapped else 0)
        if 0 <= bits <= address.max_prefixlen:
            network = ip_network(f"{address}/{bits}", strict=False)
            if network.network_address != address:
                raise InvalidInput(f"{quoted(text)} starts inside its range; write {network} or {address}")
            return network
    raise InvalidInput(f"{quoted(text)} is not a range; write one like 10.0.0.0/8 or [2001:db8::/32]:443")
