"""The lockdown's firewall rules for legacy iptables. The sidecar uses them under gVisor, whose nftables cannot redirect
or reject.
"""

from stockade.linux.ruleset import Family


def render(family: Family, can_reject: bool) -> str:
    """A script for `iptables-legacy-restore`, or its IPv6 twin. The filter comes first, so a failure leaves it shut."""
    capture, outward, inward = [], [], []
    if (pod := family.pod) is not None:
        # By its address, since gVisor has no marks. No node translates a connect() that is made in another kernel.
        to_gateway = f"-d {pod.gateway} -p tcp -m tcp --dport {pod.port}"
        capture.append(f"{to_gateway} -m owner --uid-owner {pod.sidecar_uid} -j ACCEPT")
        outward.append(f"{to_gateway} -j ACCEPT")
        inward.append(f"-s {pod.gateway} -p tcp -m tcp --sport {pod.port} -j ACCEPT")
        if family.header == "ip6":  # Neighbour discovery.
            for rules in (outward, inward):
                rules += [f"-p ipv6-icmp -m icmp6 --icmpv6-type {kind} -j ACCEPT" for kind in (135, 136)]
    capture += [
        f"-p udp -m udp --dport 53 -j REDIRECT --to-ports {family.ports.dns_udp}",
        f"-p tcp -m tcp --dport 53 -j REDIRECT --to-ports {family.ports.dns_tcp}",
        *(f"-d {own} -j ACCEPT" for own in family.own),
        f"-p tcp -j REDIRECT --to-ports {family.ports.tcp}",
    ]
    outward += [f"-d {own} -j ACCEPT" for own in family.own]
    outward += ["-j REJECT"] if can_reject else []
    inward.append("-i lo -j ACCEPT")
    # In gVisor a local packet arrives on the interface that has its address, and the answer to a captured connection
    # has its far source again by then. There is no match for a connection's state, but none opens with an ACK.
    inward += [f"-s {own} -j ACCEPT" for own in family.own]
    inward.append("-p tcp -m tcp --tcp-flags ACK ACK -j ACCEPT")
    lines = [
        *("*filter", ":INPUT DROP [0:0]", ":FORWARD ACCEPT [0:0]", ":OUTPUT DROP [0:0]"),  # gVisor takes no other.
        *(f"-A INPUT {rule}" for rule in inward),
        *(f"-A OUTPUT {rule}" for rule in outward),
        *("COMMIT", "*nat"),
        *(f"-A OUTPUT {rule}" for rule in capture),
        "COMMIT\n",
    ]
    return "\n".join(lines)
