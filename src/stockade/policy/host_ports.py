"""`--host-port` in a grant: a rule for `localhost:PORT`, and a tunnel of that name past the address guard."""

from collections.abc import Sequence
from ipaddress import ip_address

from stockade.model.record import Transport
from stockade.model.text import TUNNEL_SUFFIX
from stockade.policy.grant import Tunnel
from stockade.policy.hosts import Host, Target
from stockade.policy.patterns import HostPattern
from stockade.policy.rules import Policy, Rule

LOCALHOST = Host.parse("localhost")
ADDRESSES = (ip_address("127.0.0.1"), ip_address("::1"))  # Never looked up, so no resolver can lead it elsewhere.


def policy_for(ports: Sequence[int]) -> Policy:
    patterns = tuple(HostPattern.parse(tunnel_name(port)) for port in ports)
    rule = Rule(True, patterns, "--host-port", Transport.DIRECT, from_option=True, any_bytes=True)
    return Policy((rule,)) if ports else Policy.EMPTY


def tunnels_for(ports: Sequence[int]) -> dict[str, Tunnel]:
    return {tunnel_name(port): Tunnel(Target(LOCALHOST, port), takes_credentials=False) for port in ports}


def tunnel_name(port: int) -> str:
    return f"{LOCALHOST}:{port}"


def added_tunnels(ports: Sequence[int]) -> dict[str, Tunnel]:
    """For a model's server on the host. Unlike a `--host-port`, its requests are judged and get their key."""
    return {added_name(port): Tunnel(Target(LOCALHOST, port), takes_credentials=True) for port in ports}


def added_name(port: int) -> str:
    return f"localhost-{port}{TUNNEL_SUFFIX}"
