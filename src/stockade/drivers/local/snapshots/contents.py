"""Copies and compares the contents of files for `LayerWriter`. A hole costs neither time nor space."""

import errno
import os
from collections.abc import Iterator

from stockade.drivers.local.snapshots.budget import Budget
from stockade.model import limits

BLOCK = 4096
_COPIED, _COMPARED = 4 * limits.MIB, 64 * limits.KIB  # At once. The second stays in the processor's cache.
_WRITTEN_EARLY = 256 * limits.KIB


def copy(source: int, target: int, size: int, budget: Budget) -> None:
    for start, length in _pieces(source, size, _COPIED):
        budget.spend(-(-length // BLOCK) * BLOCK)
        os.lseek(target, start, os.SEEK_SET)
        at, end = start, start + length
        while at < end and (sent := os.sendfile(target, source, at, end - at)):
            at += sent
        if length >= _WRITTEN_EARLY:  # This starts the write to disk, for which the snapshot has to wait in the end.
            os.posix_fadvise(target, start, length, os.POSIX_FADV_DONTNEED)
    os.ftruncate(target, size)


def are_equal(one: int, other: int, budget: Budget) -> bool:
    """Of two files of one size. Those with holes in different places count as different."""
    size = os.fstat(one).st_size
    theirs = _pieces(other, size, _COMPARED)
    for piece in _pieces(one, size, _COMPARED):
        budget.check()
        start, length = piece
        if piece != next(theirs, None) or os.pread(one, length, start) != os.pread(other, length, start):
            return False
    return next(theirs, None) is None


def _pieces(file: int, size: int, most: int) -> Iterator[tuple[int, int]]:
    """The start and length of all that is no hole."""
    end = 0
    while end < size:
        try:
            start = os.lseek(file, end, os.SEEK_DATA)
            end = min(size, os.lseek(file, start, os.SEEK_HOLE))
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return
        for at in range(start, end, most):
            yield at, min(most, end - at)
