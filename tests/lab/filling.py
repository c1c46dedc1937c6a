"""Fills the small file system under an install's home."""

import contextlib
import json
import os
import time
from pathlib import Path

import lab
from lab.waiting import eventually
from stockade.drivers.local.files import room
from stockade.model import limits

_LAST_BLOCKS = 64 * limits.KIB  # A disk never gives back quite all.


@contextlib.contextmanager
def full(install):
    try:
        fill_for_good(install)
        yield
    finally:
        (install.home / "filler").unlink()


def fill_for_good(install):
    """With the file `filler`. The server's reserve is used up too, and so is the headroom that the disks give back."""
    home = install.home
    balloons = [] if lab.VARIANT == "rootless" else _balloons(install)  # Without root, a disk is no file of ours.

    def stays_full():
        os.truncate(home / "reserve", 0)
        before = filler.tell()
        with contextlib.suppress(OSError):
            while True:
                filler.write(bytes(4096))
        is_settled = not _has_more_to_give(home, balloons)  # A quiet moment alone may mean a busy server.
        time.sleep(2 * limits.QUIET_DISK_SECONDS)
        return is_settled and filler.tell() - before < limits.MIB and not os.statvfs(home).f_bavail

    with open(home / "filler", "ab", buffering=0) as filler:
        eventually(stays_full)


def _has_more_to_give(home, balloons):
    """A disk keeps a scarce headroom, unless the records need that too."""
    spares = [each.f_bavail * each.f_frsize for each in map(os.statvfs, balloons)]
    kept = limits.HEADROOM_SCARCE * 3 // 2 if room.available(home) + sum(spares) > 0 else 0
    return any(each > kept + _LAST_BLOCKS for each in spares)


def _balloons(install):
    """A file on each sandbox's disk, as the server holds it open. There are none if no server runs."""
    if (status := install("server", "status", "--json")).returncode:
        return []
    found = []
    for descriptor in Path(f"/proc/{json.loads(status.stdout)['pid']}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if descriptor.readlink().name == "balloon":
                found.append(descriptor)
    return found
