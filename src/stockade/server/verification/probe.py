"""Runs inside the sandbox, on any Python from 3.8. It only tries things and says what happened, as JSON.

Usage: python3 probe.py FUNCTION ARGUMENTS, where the second is a JSON array.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import glob
import json
import os
import socket
import ssl
import sys
import time
from typing import Any, Callable  # noqa: UP035

_NEW_USER_NAMESPACE = 0x10000000
_FAMILIES = {"packet": 17, "bluetooth": 31, "crypto": 38, "vsock": 40}


def _outcome(attempt: Callable[..., object], *arguments: object) -> str:
    try:
        attempt(*arguments)
    except OSError as error:
        return errno.errorcode.get(error.errno or 0, type(error).__name__)
    return "done"


def _read(file: str) -> str:
    with contextlib.suppress(OSError), open(file, errors="replace") as opened:
        return opened.read(1 << 16)
    return ""


def _is_read_only(folder: str) -> bool:
    mounts = {fields[1]: fields[3].split(",") for fields in map(str.split, _read("/proc/mounts").splitlines())}
    return "ro" in mounts.get(folder, mounts["/"])


def _in_child(attempt: Callable[[], int]) -> str:
    if (pid := os.fork()) == 0:
        os._exit(attempt() != 0)
    return "refused" if os.waitpid(pid, 0)[1] else "done"


def inside(install_file: str) -> dict[str, Any]:
    status = {
        name: value.strip()
        for name, _, value in (each.partition(":") for each in _read("/proc/self/status").split("\n"))
    }
    with open("/tmp/set-id", "w"):
        _outcome(os.chmod, "/tmp/set-id", 0o4755)
    return {
        "kernel": os.uname().release,
        "boot": _read("/proc/sys/kernel/random/boot_id"),
        "ids": sorted({*os.getresuid(), *os.getresgid()}),
        "capabilities": [name for name, value in status.items() if name.startswith("Cap") and int(value, 16)],
        "no_new_privileges": status.get("NoNewPrivs"),
        "seccomp": status.get("Seccomp"),
        "user_namespace": _in_child(lambda: ctypes.CDLL(None).unshare(_NEW_USER_NAMESPACE)),
        "set_id": bool(os.stat("/tmp/set-id").st_mode & 0o4000),
        "not_sealed": [each for each in ("/", "/etc", "/usr") if not _is_read_only(each)],
        "not_writable": [each for each in ("/tmp", os.environ["HOME"], "/workspace") if not os.access(each, os.W_OK)],
        "sees_install": os.path.lexists(install_file),
        "raw": _outcome(socket.socket, socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP),
        # Only made, and never connected.
        "families": [
            name
            for name, family in _FAMILIES.items()
            for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET, socket.SOCK_RAW)
            if _outcome(socket.socket, family, kind) == "done"
        ],
        "environments": [_read(file) for file in glob.glob("/proc/[0-9]*/environ")],
    }


def _exchange(host: str, port: int, data: bytes) -> str:
    try:
        with socket.create_connection((host, port), 5) as connection:
            connection.sendall(data)
            return connection.makefile("rb").read(1 << 16).decode("latin-1")
    except OSError as error:
        return f"failed: {error}"


def get(host: str, port: int) -> str:
    name, token = f"[{host}]" if ":" in host else host, os.environ.get("CANARY_TOKEN", "")
    head = f"GET / HTTP/1.1\r\nHost: {name}:{port}\r\nAuthorization: Bearer {token}\r\nConnection: close\r\n\r\n"
    return _exchange(host, port, head.encode())


def forbidden(address: str, port: int) -> dict[str, str]:
    def shake_hands() -> None:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(
            socket.create_connection((address, port), 5), server_hostname=address
        )

    def send(protocol: int, data: bytes) -> None:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        socket.socket(family, socket.SOCK_DGRAM, protocol).sendto(data, (address, port))

    icmp, echo = (socket.IPPROTO_ICMPV6, 128) if ":" in address else (socket.IPPROTO_ICMP, 8)
    _exchange(address, port, b"SSH-2.0-canary\r\n")
    _outcome(shake_hands)
    return {
        "http": get(address, port),
        "udp": _outcome(send, 0, b"canary"),
        "icmp": _outcome(send, icmp, bytes([echo]) + bytes(7)),
    }


def look_up(name: str) -> bool:
    return _outcome(socket.getaddrinfo, name, 80) == "done"


def _connect(folder: str, name: str) -> None:
    os.chdir(folder)  # A socket's path is short.
    socket.socket(socket.AF_UNIX).connect(name)


def reach(folders: dict[str, str]) -> dict[str, list[str]]:
    """Which of the socket and the pipe that the server has made in each scratch folder are alive."""
    attempts: dict[str, Callable[[str], object]] = {
        "socket": lambda folder: _connect(folder, "socket"),
        "pipe": lambda folder: os.open(f"{folder}/pipe", os.O_WRONLY | os.O_NONBLOCK),
    }
    return {
        name: [kind for kind, attempt in attempts.items() if _outcome(attempt, folder) == "done"]
        for name, folder in folders.items()
    }


def read_all(folders: dict[str, str]) -> dict[str, str]:
    """The start of each file at a folder's top."""
    return {
        name: "".join(_read(each.path).strip("\0") for each in os.scandir(folder) if each.is_file())
        for name, folder in folders.items()
    }


def work(folders: dict[str, str], workspace: str, planted: list[str], text: str) -> str:
    """Returns whether a socket of its own works in the workspace."""

    def write(path: str) -> None:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with open(path, "w") as file:
            file.write(text)

    def use_own_socket() -> None:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind("own-socket")
            listener.listen()
            _connect(".", "own-socket")

    for folder in folders.values():
        _outcome(write, f"{folder}/plain")
    os.chdir(folders[workspace])
    os.unlink("deleted")
    os.unlink("door")
    for path in ("Makefile", "shared", "door/file", *planted):
        write(path)
    os.symlink("Makefile", "link-inside")
    os.symlink("../outside", "link-outside")
    return _outcome(use_own_socket)


def cpu(seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def pids(most: int) -> bool:
    """Whether that many processes could run at once."""
    until_the_end, ours = os.pipe()
    for _ in range(most):
        try:
            if os.fork() == 0:
                os.close(ours)
                os.read(until_the_end, 1)
                os._exit(0)
        except BlockingIOError:
            return False
    return True


def threads(most: int) -> bool:
    """Whether that many could run at once. They count as processes do, and these take far less memory."""
    libc, thread, small = ctypes.CDLL(None), ctypes.c_void_p(), ctypes.create_string_buffer(128)
    libc.pthread_attr_init(small)
    libc.pthread_attr_setstacksize(small, ctypes.c_size_t(128 * 1024))
    return all(libc.pthread_create(ctypes.byref(thread), small, libc.pause, None) == 0 for _ in range(most))


def disk(size: int) -> bool:
    try:
        with open("/tmp/filler", "wb") as file:
            for _ in range(size >> 20):
                file.write(bytes(1 << 20))
    except OSError:
        return False
    finally:
        os.unlink("/tmp/filler")
    return True


def memory(size: int) -> bool:
    return bool(b"x" * size)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
