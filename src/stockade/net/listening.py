"""Opens the TCP listeners of servers and gateways, with keep-alive for the connections that they accept."""

import socket

from stockade.net.keepalive import keep_alive


def listen(host: str, port: int) -> socket.socket:
    listener = socket.create_server(
        (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=1024
    )
    keep_alive(listener)
    return listener


def listen_on_all(port: int) -> socket.socket:
    """In a pod, whose addresses may be of either family."""
    if not socket.has_dualstack_ipv6():
        return listen("0.0.0.0", port)
    listener = socket.create_server(("::", port), family=socket.AF_INET6, backlog=1024, dualstack_ipv6=True)
    keep_alive(listener)
    return listener
