"""The lockdown's firewall rules, as the output of a pure function."""

from dataclasses import dataclass

# The sandbox's own addresses, on its loopback device. Neither can be a real destination:
# RFC 7600's dummy address, and a unique local one.
OWN_V4 = "192.0.0.8"
OWN_V6 = "fd73:746f:636b::2"


@dataclass(frozen=True, slots=True)
class Ports:
    """Where the supervisor listens on the sandbox's loopback, in one address family."""

    tcp: int
    dns_tcp: int
    dns_udp: int


def render(v4: Ports, v6: Ports | None) -> str:
    """A script for `nft -f`, which replaces any earlier one atomically. `v6` is None on a kernel without it."""
    families = [("ipv4", "ip", f"127.0.0.0/8, {OWN_V4}", v4)]
    if v6 is not None:
        families.append(("ipv6", "ip6", f"::1, {OWN_V6}", v6))
    capture, accept = "", ""
    for family, header, own, ports in families:
        # DNS comes first, so that a resolver address on loopback reaches the stub too.
        capture += f"""
        meta nfproto {family} udp dport 53 redirect to :{ports.dns_udp}
        meta nfproto {family} tcp dport 53 redirect to :{ports.dns_tcp}
        {header} daddr != {{ {own} }} meta l4proto tcp redirect to :{ports.tcp}"""
        # A captured packet is addressed to loopback by now. No rule trusts connection state,
        # so no flow becomes a way out by having been started.
        accept += f"""
        {header} daddr {{ {own} }} accept"""
    return f"""\
table inet stockade
delete table inet stockade
table inet stockade {{
    chain capture {{
        type nat hook output priority -100; policy accept;{capture}
    }}
    chain lockdown {{
        type filter hook output priority 0; policy drop;{accept}
        reject with icmpx admin-prohibited
    }}
}}
"""
