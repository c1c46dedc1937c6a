"""Renders the nftables rules that capture a sandbox's traffic and drop the rest, for the local
driver and the sidecar.
"""

from collections.abc import Sequence
from dataclasses import dataclass

# The sandbox's own addresses, on its loopback device. Neither can be a real destination:
# RFC 7600's dummy address, and a unique local one.
OWN_V4 = "192.0.0.8"
OWN_V6 = "fd73:746f:636b::2"

_SIDECARS = 0x5354  # Marks the sidecar's connections to a gateway.


@dataclass(frozen=True, slots=True)
class Ports:
    """Where the capture listeners are on the sandbox's loopback, in one address family."""

    tcp: int
    dns_tcp: int
    dns_udp: int


@dataclass(frozen=True, slots=True)
class Pod:
    """What the rules need to know of a pod, whose network has an uplink: the sidecar alone may use it, for one port."""

    addresses: tuple[str, ...]
    gateway: str
    port: int
    sidecar_uid: int


@dataclass(frozen=True, slots=True)
class Family:
    """What the rules need to know of one address family, IPv4 or IPv6."""

    name: str
    header: str
    own: tuple[str, ...]
    ports: Ports
    pod: Pod | None  # If the gateway is reached in this family.


def families(v4: Ports, v6: Ports | None, pod: Pod | None) -> list[Family]:
    def family(name: str, header: str, own: tuple[str, ...], ports: Ports) -> Family:
        def is_in_it(address: str) -> bool:
            return (":" in address) == (name == "ipv6")

        more = tuple(filter(is_in_it, pod.addresses if pod else ()))
        return Family(name, header, own + more, ports, pod if pod and is_in_it(pod.gateway) else None)

    both = [family("ipv4", "ip", ("127.0.0.0/8", OWN_V4), v4)]
    return both if v6 is None else [*both, family("ipv6", "ip6", ("::1", OWN_V6), v6)]


def render(v4: Ports, v6: Ports | None, pod: Pod | None = None, host_ports: Sequence[int] = ()) -> str:
    """A script for `nft -f`, which replaces any earlier one atomically. `v6` is None on a kernel without it.

    `host_ports` are captured on localhost too, for the proxy to lead them to the host's.
    """
    capture, outward, inward = [], [], ["iif lo accept"]
    for each in families(v4, v6, pod):
        header, own = each.header, "{ " + ", ".join(each.own) + " }"
        if each.pod is not None:
            # Not by its address: Cilium and Calico put a gateway's in place of the Service's, within connect().
            # The mark outlasts the socket, whose last packets have no owner.
            to_gateway = f"meta nfproto {each.name} tcp dport {each.pod.port}"
            capture.append(f"meta skuid {each.pod.sidecar_uid} {to_gateway} ct mark set {_SIDECARS} return")
            outward.append(f"ct mark {_SIDECARS} {to_gateway} accept")
            inward.append(f"ct mark {_SIDECARS} ct direction reply accept")
            inward.append("meta l4proto { icmp, icmpv6 } ct state related accept")  # For the path's MTU.
            if header == "ip6":
                for rules in (outward, inward):
                    rules.append("icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept")
        # DNS comes first, so that a resolver address on loopback reaches the stub too.
        capture += [
            f"meta nfproto {each.name} udp dport 53 redirect to :{each.ports.dns_udp}",
            f"meta nfproto {each.name} tcp dport 53 redirect to :{each.ports.dns_tcp}",
            f"{header} daddr != {own} meta l4proto tcp redirect to :{each.ports.tcp}",
        ]
        localhost = "127.0.0.1" if header == "ip" else "::1"
        capture += [f"{header} daddr {localhost} tcp dport {port} redirect to :{each.ports.tcp}" for port in host_ports]
        # A captured packet is addressed to loopback by now. No rule lets a packet out for its connection's state,
        # so no flow becomes a way out by having been started.
        outward.append(f"{header} daddr {own} accept")
    chains = [
        _chain("capture", "nat hook output priority -100; policy accept", capture),
        _chain(
            "lockdown", "filter hook output priority 0; policy drop", [*outward, "reject with icmpx admin-prohibited"]
        ),
        _chain("inbound", "filter hook input priority 0; policy drop", inward) if pod else "",
    ]
    return f"table inet stockade\ndelete table inet stockade\ntable inet stockade {{\n{''.join(chains)}}}\n"


def _chain(name: str, kind: str, rules: list[str]) -> str:
    return "\n        ".join([f"    chain {name} {{", f"type {kind};", *rules]) + "\n    }\n"
