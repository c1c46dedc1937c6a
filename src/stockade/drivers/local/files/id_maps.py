"""User namespaces that serve only to map a folder's owner to a sandbox's user on a mount."""

import functools
import os
import subprocess
import threading

from stockade.drivers.local import programs
from stockade.install.home import is_rootless
from stockade.model.errors import SandboxFailed
from stockade.model.spec import GID, UID

# The host's ids for a build's 0 to 65535. They lie above what useradd and systemd hand out to containers.
FIRST_BUILD_ID, BUILD_IDS = 0x7000_0000, 65536

_IDS = 2**32 - 1
_lock = threading.Lock()
_namespaces: dict[tuple[int, int], int] = {}


def swapping(first: int, second: int) -> str:
    """A map that swaps two ids and keeps all others: the kernel refuses writes to a file with an unmapped id."""
    low, high = sorted((first, second))
    if low == high:
        return f"0 0 {_IDS}\n"
    ranges = [(0, 0, low), (low, high, 1), (low + 1, low + 1, high - low - 1), (high, low, 1)]
    ranges.append((high + 1, high + 1, _IDS - high - 1))
    return "".join(f"{inside} {outside} {count}\n" for inside, outside, count in ranges if count)


def as_sandbox_user(uid: int, gid: int) -> int | None:
    """A descriptor for `kernel.bind`, kept for the next time. None if that user is the owner, or stands for us."""
    if (uid, gid) == (UID, GID) or is_rootless():
        return None
    with _lock:
        if (uid, gid) not in _namespaces:
            _namespaces[uid, gid] = _make(swapping(uid, UID), swapping(gid, GID))
        return _namespaces[uid, gid]


@functools.cache
def shifted(first: int, count: int) -> int:
    """A descriptor for `kernel.bind`, under which the owner 0 appears as `first`, and so on."""
    return _make(f"0 {first} {count}\n", f"0 {first} {count}\n")


def _make(uid_map: str, gid_map: str) -> int:
    argv = [programs.path_of("unshare"), "--user", "/bin/sh", "-c", "echo; read _"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as holder:
        assert holder.stdout is not None
        if (said := holder.stdout.readline()) != b"\n":
            raise SandboxFailed(
                f"cannot make the user namespace that maps a folder's owner ({said.decode().strip()}); "
                "raise the sysctl user.max_user_namespaces"
            )
        for name, text in (("uid_map", uid_map), ("gid_map", gid_map)):
            with open(f"/proc/{holder.pid}/{name}", "w") as file:
                file.write(text)
        return os.open(f"/proc/{holder.pid}/ns/user", os.O_RDONLY | os.O_CLOEXEC)
