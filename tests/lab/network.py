"""The network namespace that plays the internet, and the veth pair that leads to it."""

import contextlib
import os
import socket
import subprocess

from lab import syscalls

HOST_V4 = "198.18.0.1"
HOST_V6 = "2001:db8:1::1"
ORIGIN_V4 = "198.18.0.10"
ORIGIN_V6 = "2001:db8:1::10"
OTHER_V4 = "198.18.0.11"
SPARE_V4 = "198.18.0.12"  # Nothing listens here: it is for programs such as nginx.
RESOLVER_V4 = "198.18.0.53"
LINK_LOCAL_MOCK = "169.254.77.7"

HOST_SIDE = f"""
    address add {HOST_V4}/24 dev lab0
    address add {HOST_V6}/64 dev lab0 nodad
    link set lab0 up
    route add {LINK_LOCAL_MOCK}/32 dev lab0
"""
INTERNET_SIDE = f"""
    address add {ORIGIN_V4}/24 dev lab1
    address add {OTHER_V4}/24 dev lab1
    address add {SPARE_V4}/24 dev lab1
    address add {RESOLVER_V4}/24 dev lab1
    address add {LINK_LOCAL_MOCK}/32 dev lab1
    address add {ORIGIN_V6}/64 dev lab1 nodad
    link set lo up
    link set lab1 up
"""
# Fixed neighbours: discovery on a link that has just come up can stall the first connection for a second.
HOST_MAC, INTERNET_MAC = "02:00:00:00:00:01", "02:00:00:00:00:02"


class Network:
    def __init__(self):
        with _returning():
            syscalls.unshare(syscalls.CLONE_NEWNET)
            self._descriptor = _current()
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        peer = f"peer name lab1 address {INTERNET_MAC} netns {self.path}"
        _ip(f"link add lab0 address {HOST_MAC} type veth {peer}")
        _ip(f"{HOST_SIDE} neighbour add {ORIGIN_V6} lladdr {INTERNET_MAC} dev lab0")
        with self._entered():
            _ip(f"{INTERNET_SIDE} neighbour add {HOST_V6} lladdr {HOST_MAC} dev lab1")

    def bind(self, address, port, kind=socket.SOCK_STREAM):
        """A socket stays in the namespace where it was made, whichever thread uses it."""
        with self._entered():
            sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind((address, port))
        return sock

    def close(self):
        _ip("link delete lab0")
        os.close(self._descriptor)

    @contextlib.contextmanager
    def _entered(self):
        with _returning():
            syscalls.setns(self._descriptor, syscalls.CLONE_NEWNET)
            yield


def _current():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextlib.contextmanager
def _returning():
    """Put this thread back in its present network namespace afterwards."""
    home = _current()
    try:
        yield
    finally:
        syscalls.setns(home, syscalls.CLONE_NEWNET)
        os.close(home)


def _ip(commands):
    subprocess.run(["ip", "-batch", "-"], input=f"{commands}\n", text=True, check=True, user=0)
