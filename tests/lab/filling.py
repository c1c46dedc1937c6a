"""Fills the small file system under an install's home."""

import contextlib
import os
import time

from lab.waiting import eventually
from stockade.model import limits


def fill_for_good(home):
    """With the file `filler`. The server's reserve is used up too, and so is the headroom that the disks give back."""

    def stays_full():
        os.truncate(home / "reserve", 0)
        before = filler.tell()
        with contextlib.suppress(OSError):
            while True:
                filler.write(bytes(4096))
        time.sleep(2 * limits.QUIET_DISK_SECONDS)
        return filler.tell() - before < limits.MIB and not os.statvfs(home).f_bavail

    with open(home / "filler", "ab", buffering=0) as filler:
        eventually(stays_full)
