"""Measures the free space under STOCKADE_HOME, less what is reserved for the audit trail and the database.

Whatever writes disks, images or logs asks here first.
"""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from stockade.linux import kernel
from stockade.model import limits

ADVICE = (
    "the disk under STOCKADE_HOME is full; free some space, or delete sandboxes, volumes or images, "
    "or discard what a workspace holds"
)


def available(place: Path) -> int:
    """What disks, volumes, images and logs may still take. Below zero, something else has taken more."""
    found = os.statvfs(place)
    return found.f_bavail * found.f_frsize - _share_of(found, limits.RECORDS_ROOM)


def _share_of(found: os.statvfs_result, most: int) -> int:
    return min(most, max(limits.RECORDS_ROOM_LEAST, found.f_blocks * found.f_frsize // limits.RECORDS_ROOM_SHARE))


class Claims:
    """Lets several files grow at once without counting on the same free space. None waits for another's growth."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._goals: dict[Path, int] = {}  # What each will have allocated in the end.

    @contextlib.contextmanager
    def claim(self, file: Path, wanted: int) -> Iterator[int]:
        """How many of the `wanted` bytes the block may allocate to `file`."""
        with self._lock:
            coming = sum(max(0, goal - _allocated(each, goal)) for each, goal in self._goals.items())
            size = max(0, min(wanted, available(file.parent) - coming))
            self._goals[file] = _allocated(file, 0) + size
        try:
            yield size
        finally:
            with self._lock:
                del self._goals[file]


def _allocated(file: Path, if_deleted: int) -> int:
    try:
        return file.stat().st_blocks * 512
    except FileNotFoundError:
        return if_deleted


class Reserve:
    """A file that holds space, and gives it to the server when something that we do not control fills the disk."""

    def __init__(self, home: Path) -> None:
        self._home, self._file = home, home / "reserve"

    def tend(self) -> None:
        """Gives up half on a full disk, and takes it back once there is room. `release` draws on the rest."""
        size = _share_of(os.statvfs(self._home), limits.RESERVE_BYTES)
        with contextlib.suppress(OSError), self._file.open("ab") as file:
            held = file.tell()
            if held > size // 2 and self._is_full():
                file.truncate(size // 2)
            elif held < size and available(self._home) > size - held:
                kernel.allocate(file.fileno(), 0, size)

    def release(self) -> None:
        """Before what must work on a full disk: the server's start, and deleting."""
        if self._is_full():
            with contextlib.suppress(FileNotFoundError):
                os.truncate(self._file, self._file.stat().st_size // 2)

    def _is_full(self) -> bool:
        found = os.statvfs(self._home)
        return found.f_bavail * found.f_frsize < limits.MIB
