"""A mounted ext4 image that hands out only blocks which the host has allocated to it.

ext4 accepts a write long before the loop device passes it to the host, so a host that refuses it then loses data.
A *balloon* prevents that: a file inside the image that takes up every block with nothing behind it, and is never
written. The host allocates blocks before the balloon lets go of them, so a writer gets ENOSPC at once or not at all.
"""

import contextlib
import errno
import fcntl
import os
import struct
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from stockade.linux import kernel
from stockade.model import limits

BLOCK = 4096
_FIEMAP, _EXTENTS_AT_ONCE = 0xC020660B, 256  # linux/fiemap.h
_MAP, _EXTENT = struct.Struct("=QQIII4x"), struct.Struct("=QQQ32x")
_USED_UP = 256 * limits.KIB  # ext4 refuses writes a little before its last block.


class Span(NamedTuple):
    """A range of bytes in the disk image."""

    start: int
    end: int


class Space(NamedTuple):
    """How a disk's bytes are spent."""

    used: int  # By the sandbox's files.
    spare: int  # What can be written now.
    withheld: int  # By the balloon.
    files: int
    shortages: int  # How often its writers have used up all that was outside the balloon.


class BackedDisk:
    """One mounted image and its balloon. `Headroom` decides the balloon's size. Every call but `space` blocks."""

    def __init__(self, image: Path, balloon: int) -> None:
        """Takes over the descriptor `balloon`, which keeps the image mounted until `close`."""
        self.lock = threading.Lock()  # For whoever changes or closes it.
        self.is_closed = False
        self.backed_inodes = self._past_shortages = 0
        self._balloon, self._image = balloon, os.open(image, os.O_RDWR)
        device = os.fstat(balloon).st_dev
        self._device = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").resolve()
        self._withheld = os.fstat(balloon).st_size
        self._tables, self._inode_bytes = _inode_tables(self._image)
        self.inodes = sum(end - start for start, end in self._tables) // self._inode_bytes

    def space(self) -> Space:
        blocks, free, available, files = kernel.file_system_counts(self._balloon)
        used, spare = max(0, (blocks - free) * BLOCK - self._withheld), available * BLOCK
        is_short = self._withheld > 0 and spare < _USED_UP
        return Space(used, spare, self._withheld, files, self._past_shortages + is_short)

    def secure(self, spare: int) -> None:
        """Leaves at most `spare` bytes to write in, and has the host allocate all that is outside the balloon."""
        # The loop device would punch holes where ext4 zeroes a few blocks.
        self._tune("extent_max_zeroout_kb", 0)
        # Lowest free inode first, so that only the start of the inode tables needs space.
        is_in_order = self._tune("inode_goal", 1)
        self._fit_ext4s_reserve(self.space().used + spare)
        self.withhold(self.space().spare - spare)
        position = 0
        for start, end in sorted([*self._extents(0), *self._tables, Span(size := os.fstat(self._image).st_size, size)]):
            self._allocate(Span(position, start))
            position = end
        self.back_inodes(self.space().files + limits.SPARE_INODES if is_in_order else self.inodes)

    def hand_out(self, size: int) -> None:
        keep = max(0, self._withheld - size) // BLOCK * BLOCK
        for span in self._extents(keep):
            self._allocate(span)
        shortages = self.space().shortages
        os.ftruncate(self._balloon, keep)
        self._withheld = keep
        if (space := self.space()).spare >= _USED_UP or not keep:
            self._past_shortages = shortages
        self._fit_ext4s_reserve(space.used + space.spare)

    def withhold(self, size: int) -> None:
        """Gives free blocks back to the host."""
        if size < BLOCK:
            return
        before = self._withheld
        with contextlib.suppress(OSError):  # A writer took some of them meanwhile, so the balloon gets fewer.
            kernel.allocate(self._balloon, before, size // BLOCK * BLOCK)
        self._withheld = os.fstat(self._balloon).st_size
        with contextlib.suppress(OSError):  # They stay allocated, which harms nothing.
            for start, end in self._extents(before):
                kernel.punch_hole(self._image, start, end - start)

    def back_inodes(self, count: int) -> None:
        count = min(count, self.inodes)
        left = count * self._inode_bytes
        for start, end in self._tables:
            self._allocate(Span(start, min(end, start + left)))
            left = max(0, left - (end - start))
        self.backed_inodes = max(self.backed_inodes, count)

    def slow_down(self, dirty_bytes: int | None) -> None:
        """Has the kernel pause writers that are this far ahead of the loop device, so that a small headroom lasts."""
        with contextlib.suppress(OSError):  # Linux has these settings since 6.2.
            (self._device / "bdi/strict_limit").write_text(str(int(dirty_bytes is not None)))
            name, value = ("max_ratio", 100) if dirty_bytes is None else ("max_bytes", dirty_bytes)
            (self._device / "bdi" / name).write_text(str(value))

    def close(self, give_back: bool) -> None:
        """With `give_back`, for an image that stays and is no longer in use, the host gets its free space."""
        self.withhold(self.space().spare if give_back else 0)
        self.slow_down(None)  # The setting would stay with the loop device for its next user.
        self.is_closed = True
        os.close(self._balloon)
        with open(self._image, "rb"), contextlib.suppress(OSError):
            if give_back and not (self._device / "loop").exists():
                self._give_back_unwritten()

    def _give_back_unwritten(self) -> None:
        """Only once no loop device writes to it. What is allocated and was never written counts as a hole."""
        position, size = 0, os.fstat(self._image).st_size
        while (start := os.lseek(self._image, position, os.SEEK_HOLE)) < size:
            try:
                position = os.lseek(self._image, start, os.SEEK_DATA)
            except OSError as error:
                if error.errno != errno.ENXIO:
                    raise
                return kernel.punch_hole(self._image, start, size - start)
            kernel.punch_hole(self._image, start, position - start)

    def _fit_ext4s_reserve(self, size: int) -> None:
        """ext4 keeps 2% for its extent trees, up to 16 MiB. Here that is 2% of what lies outside the balloon."""
        self._tune("reserved_clusters", min(4096, max(64, size // 50 // BLOCK)))

    def _tune(self, name: str, value: int) -> bool:
        try:
            Path("/sys/fs/ext4", self._device.name, name).write_text(str(value))
        except OSError:  # /sys is read-only in some containers.
            return False
        return True

    def _allocate(self, span: Span) -> None:
        kernel.allocate(self._image, span.start, span.end - span.start)

    def _extents(self, offset: int) -> Iterator[Span]:
        """Where the balloon lies in the image, from its byte `offset` on."""
        while offset < self._withheld:
            request = _MAP.pack(offset, self._withheld - offset, 0, 0, _EXTENTS_AT_ONCE)
            reply = bytearray(request + bytes(_EXTENT.size * _EXTENTS_AT_ONCE))
            fcntl.ioctl(self._balloon, _FIEMAP, reply)
            if not (count := _MAP.unpack_from(reply)[3]):
                return
            for logical, physical, length in _EXTENT.iter_unpack(reply[_MAP.size : _MAP.size + count * _EXTENT.size]):
                yield Span(physical + max(0, offset - logical), physical + length)
                offset = logical + length


def _inode_tables(image: int) -> tuple[list[Span], int]:
    """In the order of their inodes, and an inode's size. The offsets are those of the kernel's fs/ext4/ext4.h."""
    superblock = os.pread(image, 1024, 1024)
    inodes, in_group, inode_bytes, descriptor_bytes = struct.unpack_from("<I36xI44xH164xH", superblock)
    descriptor_bytes = descriptor_bytes or 32
    descriptors = os.pread(image, inodes // in_group * descriptor_bytes, BLOCK)
    tables: list[Span] = []
    for at in range(0, len(descriptors), descriptor_bytes):
        low, high = struct.unpack_from("<8xI28xI", descriptors[at : at + descriptor_bytes].ljust(64, b"\0"))
        start = (high << 32 | low) * BLOCK
        end = start + in_group * inode_bytes
        tables.append(Span(tables.pop().start if tables and tables[-1].end == start else start, end))
    return tables, inode_bytes
