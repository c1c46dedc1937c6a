"""Gives a gVisor sandbox that has no network an interface on the lab's bridge: two TAP devices, joined by a socket.

`outside SOCKET` runs on the node. `inside SOCKET COMMAND...` runs in the sidecar's container, ahead of its command.
"""

import contextlib
import fcntl
import os
import socket
import struct
import subprocess
import sys
import threading

TUNSETIFF, TAP_WITHOUT_HEADER = 0x400454CA, 0x1002
FRAME = 65536
NETWORKS = (("/24", "10.244.0.1"), ("/64", "fd00:244::1"))  # As in cluster.sh.


def new_tap(name):
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITHOUT_HEADER))
    return tap


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


def copy(source, target):
    while frame := os.read(source, FRAME):
        with contextlib.suppress(OSError):  # A frame may be lost.
            os.write(target, frame)


def carry(tap, link):
    threading.Thread(target=copy, args=(tap, link.fileno()), daemon=True).start()
    copy(link.fileno(), tap)


def outside(path):
    tap = new_tap(name := f"tap{os.getpid()}")
    ip(f"link set {name} master cni0 up")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(path)
        listener.listen()
        carry(tap, listener.accept()[0])


def inside(path, *command):
    tap, link = new_tap("eth0"), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    link.connect(path)
    ip(f"link set eth0 address 02:{os.urandom(5).hex(':')} mtu 2000 up")  # Here the MTU counts the frame's header too.
    for address, (prefix, router) in zip(os.environ["POD_ADDRESSES"].split(","), NETWORKS, strict=True):
        ip(f"address add {address}{prefix} dev eth0")
        ip(f"route add default via {router} dev eth0")
    if os.fork():
        os.execv(command[0], command)
    carry(tap, link)


if __name__ == "__main__":
    {"inside": inside, "outside": outside}[sys.argv[1]](*sys.argv[2:])
