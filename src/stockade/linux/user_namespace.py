"""Enters the user namespace in which a rootless server works. It keeps the user's ids, and is
privileged only in there.
"""

import contextlib
import fcntl
import os
from pathlib import Path

from stockade.linux import apparmor, containers, kernel
from stockade.model.errors import Forbidden

_NS_GET_USERNS = 0xB701
_SWITCHES = (  # Each setting, the value that forbids, and the value that allows.
    ("user.max_user_namespaces", "0", "15000"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
)


def enter_new() -> None:
    """For a process that has one thread. Raises Forbidden."""
    uid, gid = os.geteuid(), os.getegid()
    try:
        kernel.unshare(kernel.CLONE_NEWUSER)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
            Path("/proc/self", name).write_text(text)
        kernel.unshare(kernel.CLONE_NEWIPC)  # AppArmor may grant the namespace, and then refuse every use of it.
    except OSError as error:
        raise Forbidden(_why_not(error)) from None


def enter_that_of(pid: int) -> bool:
    """The one in which an earlier server built this sandbox: from no other could we take the sandbox over."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/ns/net") as network:
        owner = fcntl.ioctl(network, _NS_GET_USERNS)
        try:
            kernel.setns(owner, kernel.CLONE_NEWUSER)
        finally:
            os.close(owner)
        return True
    return False


def _why_not(error: OSError) -> str:
    for name, forbids, allows in _SWITCHES:
        with contextlib.suppress(OSError):
            if Path("/proc/sys", *name.split(".")).read_text().strip() == forbids:
                return (
                    f"this machine forbids user namespaces ({name} is {forbids}); "
                    f"run `sudo sysctl {name}={allows}`, or run this command with sudo"
                )
    if advice := containers.advice():
        return f"cannot make a user namespace ({error.strerror}){advice}"
    if apparmor.restricts_user_namespaces():
        return f"AppArmor restricts user namespaces on this machine; {apparmor.advice()}"
    return (
        f"cannot make a user namespace ({error.strerror}); check the setting user.max_user_namespaces, "
        "or run this command with sudo"
    )
