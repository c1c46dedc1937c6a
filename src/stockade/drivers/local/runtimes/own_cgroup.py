"""On cgroup v2, gets the server a cgroup that is its alone to manage, with the sandboxes' beneath it.

A cgroup that holds a process can give its children no controllers, so the server moves into a leaf:

    stockade-….scope/server
    stockade-….scope/stockade-all-…/stockade-SANDBOX/command-…
"""

import contextlib
import logging
import os
import socket
import struct
import subprocess
import time
from pathlib import Path

from stockade.drivers.local import programs
from stockade.drivers.local.runtimes.cgroups import Cgroups
from stockade.install.home import is_rootless
from stockade.model import limits

log = logging.getLogger(__name__)

LEAF = "server"  # Also the unit's DelegateSubgroup.

_MANAGER = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager")


def claim() -> None:
    """What a server does first, before it has children or a user namespace. It goes on without one if it must."""
    own = Cgroups.of("self")
    if not own.unified or top_of(own) is not None:
        return
    if not (_is_delegated_scope(own.pids) and _is_ours_alone(own.pids)):
        _ask_systemd_for_a_scope()
    if _is_ours_alone(folder := Cgroups.of("self").pids):
        with contextlib.suppress(OSError):
            (folder / LEAF).mkdir(exist_ok=True)
            (folder / LEAF / "cgroup.procs").write_text("0")


def top_of(own: Cgroups) -> Path | None:
    """The cgroup that was claimed by the process that is in `own`."""
    return own.pids.parent if own.pids.name == LEAF and is_writable(own.pids.parent) else None


def is_writable(folder: Path) -> bool:
    return os.access(folder, os.W_OK) and os.access(folder / "cgroup.procs", os.W_OK)


def _is_ours_alone(folder: Path) -> bool:
    return is_writable(folder) and (folder / "cgroup.procs").read_text().split() == [str(os.getpid())]


def _is_delegated_scope(folder: Path) -> bool:
    """Not a service: systemd could not start that again while a sandbox of the last run is beneath it."""
    try:
        return folder.suffix == ".scope" and os.getxattr(folder, "user.delegate") == b"1"
    except OSError:
        return False


def _ask_systemd_for_a_scope() -> None:
    """As `systemd-run --scope` does. Each server has a new one, which lasts until its last sandbox has ended."""
    bus = f"/run/user/{os.geteuid()}/bus" if is_rootless() else "/run/dbus/system_bus_socket"
    if (busctl := programs.locate("busctl")) is None or not _shares_our_process_ids(bus):
        return
    name = f"stockade-{os.urandom(4).hex()}.scope"
    properties = [
        ("Description", "s", "Stockade's server and sandboxes"),
        ("PIDs", "au", "1", str(os.getpid())),
        ("Delegate", "b", "true"),
        ("TasksMax", "t", str(2**64 - 1)),  # None: each sandbox has its own.
        ("CollectMode", "s", "inactive-or-failed"),
    ]
    argv = [busctl, f"--address=unix:path={bus}", "call", *_MANAGER, "StartTransientUnit", "ssa(sv)a(sa(sv))"]
    argv += [name, "fail", str(len(properties)), *(word for each in properties for word in each), "0"]
    deadline = time.monotonic() + limits.SCOPE_SECONDS
    try:
        subprocess.run(argv, capture_output=True, text=True, timeout=limits.SCOPE_SECONDS, check=True)
    except subprocess.CalledProcessError as error:
        return log.warning("systemd gave the server no cgroup: %s", error.stderr.strip())
    except subprocess.TimeoutExpired:
        pass
    while Cgroups.of("self").pids.name != name:  # The answer says only that the job is queued.
        if time.monotonic() > deadline:
            return log.warning("systemd gave the server no cgroup in %g seconds", limits.SCOPE_SECONDS)
        time.sleep(0.002)


def _shares_our_process_ids(bus: str) -> bool:
    """A container may be lent its host's bus, where our id means another process. The bus's own id is then 0."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(limits.SCOPE_SECONDS)
        connection.connect(bus)
        return bool(struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])
    return False
