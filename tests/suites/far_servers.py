"""A pytest plugin for a client's own suite: its servers listen on the lab's internet, with the lab's certificate."""

import ctypes
import os
import socket
import sys
from pathlib import Path

import trustme

CERTIFICATE, KEY, ROOTS = (Path(os.environ[name]).read_bytes() for name in ("LAB_CERTIFICATE", "LAB_KEY", "LAB_ROOTS"))
INTERNET, OWN = (os.open(path, os.O_RDONLY) for path in (os.environ["LAB_INTERNET"], "/proc/self/ns/net"))

_bind, _setns = socket.socket.bind, ctypes.CDLL(None).setns


def bind(sock, address):
    if sock.family != socket.AF_INET or address[0] in ("", "127.0.0.1", "localhost"):
        return _bind(sock, address)
    assert _setns(INTERNET, 0) == 0
    try:
        with socket.socket() as far:
            far.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            _bind(far, (os.environ["LAB_ADDRESS"], address[1]))
            os.set_blocking(far.fileno(), os.get_blocking(sock.fileno()))
            return os.dup2(far.fileno(), sock.fileno(), inheritable=False)
    finally:
        assert _setns(OWN, 0) == 0


def pytest_unconfigure():
    """A server that a failed test left would keep the process alive."""
    sys.stdout.flush()
    os._exit(0)


socket.socket.bind = bind
trustme.CA.issue_cert = lambda *_, **__: trustme.LeafCert(KEY, CERTIFICATE, [CERTIFICATE])
trustme.CA.cert_pem = property(lambda _: trustme.Blob(ROOTS))
