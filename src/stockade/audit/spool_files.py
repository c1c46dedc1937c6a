"""The reading side of audit spools, the files that hold records until they are in the database.

Used by the server's store, and by a gateway to ship its records.
"""

import contextlib
import fcntl
import mmap
import os
from pathlib import Path

from stockade.model import limits


class SpoolFile:
    """One spool, opened to read its records and to free those that are stored."""

    def __init__(self, path: Path) -> None:
        self.name, self._path = path.name, path
        self._descriptor = os.open(path, os.O_RDWR)
        self._freed = 0

    @property
    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def has_no_writer(self) -> bool:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def read(self, start: int, end: int) -> bytes:
        """Some whole lines. A full read with no line end is no record, and comes as it is, to be passed over."""
        data = os.pread(self._descriptor, max(0, min(limits.DRAIN_BYTES, end - start)), start)
        return data[: data.rfind(b"\n") + 1 or (len(data) if len(data) == limits.DRAIN_BYTES else 0)]

    def free(self, stored: int) -> None:
        """A hole where the stored records were: the writer never has to change files."""
        if (size := (stored - self._freed) // limits.MIB * limits.MIB) > 0:
            with contextlib.suppress(OSError), mmap.mmap(self._descriptor, size, offset=self._freed) as part:
                part.madvise(mmap.MADV_REMOVE)
                self._freed += size

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self._descriptor)


class SpoolFolder:
    """The folder of spools, with a file for each writer."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open: dict[str, SpoolFile] = {}
        folder.mkdir(exist_ok=True)

    def create(self) -> int:
        """A descriptor to append to. The spool is removed once that is closed and all of it is stored."""
        name = os.urandom(8).hex()
        descriptor = os.open(self._folder / f"{name}.draft", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        (self._folder / f"{name}.draft").rename(self._folder / name)
        return descriptor

    def files(self) -> list[SpoolFile]:
        for name in os.listdir(self._folder):
            if name not in self._open and "." not in name:
                self._open[name] = SpoolFile(self._folder / name)
        return list(self._open.values())

    def remove(self, file: SpoolFile) -> None:
        self._open.pop(file.name).remove()
