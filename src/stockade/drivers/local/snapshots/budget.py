"""Holds one snapshot within its bounds while it is written: time, entries, its owner's quota and the host's room."""

import os
import threading
import time
from pathlib import Path

from stockade.drivers.driver import OVER_QUOTA, TOO_MANY_ENTRIES, TOO_SLOW
from stockade.drivers.local.files import room
from stockade.model import limits
from stockade.model.errors import Conflict, Forbidden, SandboxFailed

_ASKED_AHEAD = limits.MIB  # The host is asked for this much more than is needed, so not for each small file.


class Budget:
    """Each method raises a StockadeError once the snapshot has to be given up."""

    def __init__(self, place: Path, quota: int | None, killed: threading.Event) -> None:
        """`place` is on the file system that takes it. `quota` is in bytes."""
        self._place, self._quota, self._killed = place, quota, killed
        self._deadline = time.monotonic() + limits.SNAPSHOT_SECONDS
        self.spent = self._granted = self._entries = 0

    def check(self) -> None:
        if self._killed.is_set():
            raise Conflict("the sandbox ended before its snapshot was complete; take one of a sandbox that runs")
        if time.monotonic() > self._deadline:
            raise SandboxFailed(TOO_SLOW)

    def count_entry(self) -> None:
        self.check()
        self._entries += 1
        if self._entries > limits.SNAPSHOT_ENTRIES:
            raise Conflict(TOO_MANY_ENTRIES)

    def spend(self, size: int) -> None:
        """Before that much is written."""
        self.check()
        self.spent += size
        if self._quota is not None and self.spent > self._quota:
            raise Forbidden(OVER_QUOTA)
        if self.spent > self._granted:
            host = os.statvfs(self._place)
            lacks_inodes = host.f_files > 0 and host.f_favail < min(limits.RECORDS_INODES, host.f_files // 8)
            if lacks_inodes or room.available(self._place) < size + _ASKED_AHEAD:
                raise SandboxFailed(room.ADVICE)
            self._granted = self.spent + _ASKED_AHEAD
