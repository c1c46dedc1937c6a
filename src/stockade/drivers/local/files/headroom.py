"""Shares the host's free space among the mounted disks, so that each has room ahead of its writers.

No data depends on this being in time. While it is late, or no server runs, a disk that runs out refuses writes.
"""

import contextlib
import dataclasses
import logging
import os
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from stockade.drivers.local.files import room
from stockade.drivers.local.files.backed_disk import BLOCK, BackedDisk, Space
from stockade.model import limits
from stockade.model.errors import SandboxFailed

log = logging.getLogger(__name__)

_STEP = 512 * limits.MIB  # The most that is handed out at once, so that a writer need not wait for a large share.
_WRITTEN = limits.MIB  # This much more marks a disk as busy.
_SLACK = 16 * BLOCK  # A balloon cannot take a disk's very last blocks.
_THREADS = 8  # A change can wait for the host's disk, and the others should not wait with it.


@dataclasses.dataclass(slots=True)
class _Watched:
    """A mounted disk, and its use when it was last checked."""

    disk: BackedDisk
    image: Path
    used: int
    busy_until: float = 0
    is_slowed: bool | None = None
    change: Future[None] | None = None  # The latest.


class Headroom:
    """A thread that watches every mounted disk, and grows or shrinks its balloon. `Disks` tells it of them."""

    def __init__(self, home: Path) -> None:
        self._home, self.reserve = home, room.Reserve(home)
        self._watched: dict[Path, _Watched] = {}
        self._looking = threading.Lock()  # No disk closes during a look.
        self._adding = threading.Lock()  # A new disk's tables take more than its claim, so one comes at a time.
        self._claims, self._wake = room.Claims(), threading.Event()
        self._for_idle, self._for_busy = ThreadPoolExecutor(_THREADS), ThreadPoolExecutor(_THREADS)
        self.reserve.tend()
        threading.Thread(target=self._run, daemon=True).start()

    def __contains__(self, image: Path) -> bool:
        return image in self._watched

    def add(self, image: Path, disk: BackedDisk, is_in_use: bool) -> None:
        """Takes over `disk`. One that is not in use yet is refused if the host has no room for it."""
        try:
            with self._adding:
                # Enough for a command that writes at once, before the first look.
                wanted = min(limits.HEADROOM_UNSLOWED, room.available(image.parent) // 8)
                with self._claims.claim(image, wanted) as size:
                    share = max(limits.HEADROOM_SCARCE, size)
                    disk.secure(min(disk.space().spare, limits.HEADROOM_MOST) if is_in_use else share)
                if not is_in_use and room.available(image.parent) < 0:
                    raise SandboxFailed(room.ADVICE)
            watched = _Watched(disk, image, disk.space().used)
            _pace(watched)
        except BaseException:
            disk.close(give_back=not is_in_use)
            raise
        self._watched[image] = watched
        self._wake.set()

    def remove(self, image: Path, give_back: bool = False) -> None:
        with self._looking:
            watched = self._watched.pop(image, None)
        if watched is not None:
            with watched.disk.lock:
                watched.disk.close(give_back)

    def space(self, image: Path) -> Space | None:
        with self._looking:
            return watched.disk.space() if (watched := self._watched.get(image)) else None

    def unchanged(self, image: Path) -> contextlib.AbstractContextManager[object]:
        """Its balloon keeps its size in the block."""
        return watched.disk.lock if (watched := self._watched.get(image)) else contextlib.nullcontext()

    def _run(self) -> None:
        looked_at, dirtied = 0.0, 0
        while True:
            if is_woken := self._wake.wait(limits.HEADROOM_SECONDS if self._watched else limits.QUIET_DISK_SECONDS):
                self._wake.clear()
            try:
                now, pages = time.monotonic(), _pages_dirtied()
                if is_woken or (pages - dirtied) * BLOCK >= _WRITTEN or now - looked_at >= limits.QUIET_DISK_SECONDS:
                    looked_at, dirtied = now, pages
                    self._look(now)
                    self.reserve.tend()
            except OSError as error:
                log.debug("cannot look at the disks: %s", error)

    def _look(self, now: float) -> None:
        with self._looking:
            found = [(each, each.disk.space()) for each in list(self._watched.values())]
        for watched, space in found:
            if space.used - watched.used >= _WRITTEN:
                if watched.change and now >= watched.busy_until:
                    watched.change.cancel()  # If it still waits among the idle disks.
                watched.used, watched.busy_until = space.used, now + limits.BUSY_DISK_SECONDS
            watched.used = min(watched.used, space.used)
        free = room.available(self._home) + sum(space.spare for _, space in found)
        busy = sum(now < watched.busy_until for watched, _ in found)
        for_idle, for_busy = _shares(free, len(found) or 1, busy or 1)
        for watched, space in found:
            target, threads = (for_busy, self._for_busy) if now < watched.busy_until else (for_idle, self._for_idle)
            if (watched.change is None or watched.change.done()) and _is_off_target(watched, space, target):
                watched.change = threads.submit(self._change, watched, target)

    def _change(self, watched: _Watched, target: int) -> None:
        disk = watched.disk
        try:
            with disk.lock:
                if disk.is_closed:
                    return
                space = disk.space()
                if space.spare > target:
                    disk.withhold(space.spare - target)
                elif space.withheld:
                    # It doubles at most, so that room is left for a neighbour that starts to write meanwhile.
                    step = min(max(space.spare, limits.HEADROOM_LEAST), _STEP)
                    with self._claims.claim(watched.image, min(target - space.spare, step)) as size:
                        if size >= BLOCK:
                            disk.hand_out(size)
                            self._wake.set()
                _pace(watched)
                if _lacks_inodes(disk, space := disk.space(), target):
                    ahead = min(target, room.available(watched.image.parent)) // BLOCK
                    disk.back_inodes(space.files + 2 * max(limits.SPARE_INODES, ahead // 2))
        except OSError as error:
            log.debug("cannot change a disk's headroom: %s", error)


def _shares(free: int, disks: int, busy: int) -> tuple[int, int]:
    """The headroom of an idle disk and of a busy one. `free` includes what they have now."""
    if free <= 0:  # The records need it. With no block for a folder to grow by, inode tables stop growing too.
        return 0, 0
    least = max(limits.HEADROOM_SCARCE, min(limits.HEADROOM_LEAST, free // 2 // disks))
    wanted = max(limits.HEADROOM_UNSLOWED, min(limits.HEADROOM_MOST, limits.HEADROOM_IDLE // disks))
    for_idle = max(least, min(wanted, free // 4 // disks))
    return for_idle, max(for_idle, min(limits.HEADROOM_MOST, free // 2 // busy))


def _is_off_target(watched: _Watched, space: Space, target: int) -> bool:
    return (
        (space.withheld > 0 and space.spare < target * 3 // 4)
        or space.spare > target * 3 // 2 + _SLACK
        or watched.is_slowed != _is_short(space)
        or _lacks_inodes(watched.disk, space, target)
    )


def _pace(watched: _Watched) -> None:
    """Slows the writers of a disk with little headroom, and frees those of one with enough."""
    watched.is_slowed = _is_short(space := watched.disk.space())
    dirty_bytes = max(space.spare, limits.HEADROOM_LEAST) // limits.SLOWED_SHARE
    watched.disk.slow_down(dirty_bytes if watched.is_slowed else None)


def _is_short(space: Space) -> bool:
    return space.withheld > 0 and space.spare < limits.HEADROOM_UNSLOWED


def _lacks_inodes(disk: BackedDisk, space: Space, target: int) -> bool:
    return disk.backed_inodes < min(disk.inodes, space.files + max(limits.SPARE_INODES * 3 // 4, target // BLOCK // 4))


def _pages_dirtied() -> int:
    """By the whole machine. While that stands still, hundreds of disks need no look each."""
    descriptor = os.open("/proc/vmstat", os.O_RDONLY)
    try:
        return int(os.read(descriptor, 16 * limits.KIB).partition(b"\nnr_dirtied ")[2].partition(b"\n")[0])
    finally:
        os.close(descriptor)
