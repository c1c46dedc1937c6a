"""Fills the small file system under an install's home."""

import contextlib
import os
import time

from lab.waiting import eventually
from stockade.model import limits


@contextlib.contextmanager
def full(install):
    try:
        fill_for_good(install)
        yield
    finally:
        (install.home / "filler").unlink()


def fill_for_good(install):
    """With the file `filler`. The server's reserve is used up too, and so is the headroom that the disks give back."""
    home, is_served = install.home, install("server", "status").returncode == 0

    def stays_full():
        os.truncate(home / "reserve", 0)
        before = filler.tell()
        with contextlib.suppress(OSError):
            while True:
                filler.write(bytes(4096))
        if is_served:  # A quiet moment alone may mean a busy server.
            _await_a_look(home / "reserve")
        time.sleep(2 * limits.QUIET_DISK_SECONDS)
        return filler.tell() - before < limits.MIB and not os.statvfs(home).f_bavail

    with open(home / "filler", "ab", buffering=0) as filler:
        eventually(stays_full)


def _await_a_look(reserve):
    """The server puts a missing reserve back after each look at the disks. The first may have begun too early."""
    for _ in range(2):
        reserve.unlink()
        eventually(reserve.exists)
