"""Carries a sidecar's connections out of a gVisor sandbox that has no network, through a Unix socket.

`inside SOCKET` listens on gVisor's loopback. `outside SOCKET ADDRESS` runs on the node, and dials the gateway.
"""

import contextlib
import socket
import sys
import threading

PORT = 7443


def copy(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def carry(near, family, address):
    with near, socket.socket(family) as far, contextlib.suppress(OSError):
        far.connect(address)
        (back := threading.Thread(target=copy, args=(far, near))).start()
        copy(near, far)
        back.join()


if __name__ == "__main__":
    if sys.argv[1] == "inside":
        listener, onward = socket.create_server(("127.0.0.9", PORT)), (socket.AF_UNIX, sys.argv[2])
    else:
        listener = socket.create_server(sys.argv[2], family=socket.AF_UNIX)
        onward = socket.AF_INET, (sys.argv[3], PORT)
    while True:
        threading.Thread(target=carry, args=(listener.accept()[0], *onward)).start()
