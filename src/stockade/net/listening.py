"""Opens the TCP listeners of servers and gateways, with keep-alive for the connections that they accept."""

import contextlib
import socket
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from stockade.net.keepalive import keep_alive

_REACHED_AS_LOCALHOST = ("127.0.0.1", "::1", "0.0.0.0", "::")


class OwnPorts:
    """Keeps apart the ports of localhost on which this process listens, and those that `--host-port` leads to."""

    def __init__(self) -> None:
        self._listeners = WeakKeyDictionary[socket.socket, int]()
        self._lent: set[int] = set()

    def add(self, listener: socket.socket) -> None:
        host, port = listener.getsockname()[:2]
        if host in _REACHED_AS_LOCALHOST:
            self._listeners[listener] = port

    def among(self, ports: Iterable[int]) -> list[int]:
        return [
            port for port in ports if any(own == port and each.fileno() >= 0 for each, own in self._listeners.items())
        ]

    def lend(self, ports: Iterable[int]) -> list[int]:
        """Those that are not ours. From now on no listener on a free port, such as the console's, gets one of them."""
        self._lent.update(free := [port for port in ports if not self.among([port])])
        return free

    def is_lent(self, port: int) -> bool:
        return port in self._lent


own_ports = OwnPorts()  # One for the process, as the ports are.


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with contextlib.ExitStack() as passed_over:  # They stay open meanwhile, so that the kernel picks another.
        listener = socket.create_server((host, port), family=family, backlog=1024)
        while not port and own_ports.is_lent(listener.getsockname()[1]):
            passed_over.enter_context(listener)
            listener = socket.create_server((host, port), family=family, backlog=1024)
    keep_alive(listener)
    own_ports.add(listener)
    return listener


def listen_on_all(port: int) -> socket.socket:
    """In a pod, whose addresses may be of either family."""
    if not socket.has_dualstack_ipv6():
        return listen("0.0.0.0", port)
    listener = socket.create_server(("::", port), family=socket.AF_INET6, backlog=1024, dualstack_ipv6=True)
    keep_alive(listener)
    return listener
