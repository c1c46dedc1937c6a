"""Reads a folder that someone else is changing. Each path is opened one name at a time, and no link is followed."""

import contextlib
import errno
import hashlib
import os
import stat
import time
from collections.abc import Iterator

from stockade.model import limits
from stockade.workspace import paths
from stockade.workspace.versions import Changed, Kind, Version

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY  # A pipe may have taken the file's place.
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO)
_PIECE = 1 * limits.MIB
_CLOCK_TICK = 20_000_000  # Nanoseconds. Two writes this close together may leave the same times.


class Tree:
    """Each method raises Changed where the path has gone or has become something else."""

    def __init__(self, top: str) -> None:
        self.top = top
        self._top = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
        self._recent: tuple[str, int] | None = None

    def close(self) -> None:
        self.forget()
        os.close(self._top)

    def forget(self) -> None:
        """Let go of the folder that was last used, since it may be moved."""
        if self._recent is not None:
            os.close(self._recent[1])
        self._recent = None

    def folder(self, path: str, make: bool = False) -> int:
        """A descriptor that is good until the next call."""
        if not path:
            return self._top
        if self._recent is not None and self._recent[0] == path:
            return self._recent[1]
        current = self._top
        try:
            for name in path.split("/"):
                if name in ("", ".", ".."):
                    raise Changed(path)
                above, current = current, _open_folder(name, current, make)
                if above != self._top:
                    os.close(above)
        except BaseException:
            if current != self._top:
                os.close(current)
            raise
        self.forget()
        self._recent = path, current
        return current

    def look(self, path: str) -> os.stat_result | None:
        try:
            folder, _, name = path.rpartition("/")
            return os.stat(name or ".", dir_fd=self.folder(folder), follow_symlinks=False)
        except (Changed, FileNotFoundError):
            return None

    def names(self, path: str) -> list[str]:
        return os.listdir(self.folder(path))

    def walk(self, path: str) -> Iterator[tuple[str, os.stat_result]]:
        """All beneath a folder, parents first. Nothing, if there is none."""
        pending = [path]
        while pending:
            with contextlib.suppress(Changed):
                for name in self.names(folder := pending.pop()):
                    if (found := self.look(each := paths.join(folder, name))) is not None:
                        yield each, found
                        pending += [each] if stat.S_ISDIR(found.st_mode) else []

    def open(self, path: str) -> tuple[int, os.stat_result]:
        """A regular file. The caller closes it."""
        folder, _, name = path.rpartition("/")
        file = _open(name, _FILE, self.folder(folder))
        if not stat.S_ISREG((found := os.fstat(file)).st_mode):
            os.close(file)
            raise Changed(path)
        return file, found

    def read(self, path: str, most: int) -> bytes | None:
        """None if there is no such file. Raises OSError if it is larger than `most`."""
        try:
            file, found = self.open(path)
        except Changed:
            return None
        try:
            if found.st_size > most:
                raise OSError(errno.EFBIG, f"{paths.name_of(path)} is too large")
            return b"".join(pieces(file, found.st_size))
        finally:
            os.close(file)

    def content(self, path: str, version: Version) -> Iterator[bytes]:
        """A file's bytes. Raises Changed at their end, if they are not that version's."""
        file, _ = self.open(path)
        try:
            digest = hashlib.sha256()
            for piece in pieces(file, version.size):
                digest.update(piece)
                yield piece
            if digest.hexdigest() != version.content:
                raise Changed(path)
        finally:
            os.close(file)

    def version(self, path: str, found: os.stat_result | None = None) -> Version | None:
        """None also for a socket, a pipe or a device: they never cross."""
        if (found := found or self.look(path)) is None:
            return None
        if stat.S_ISDIR(found.st_mode):
            return Version(Kind.FOLDER, mode_of(found) | 0o700)  # So that its owner can always be served.
        if stat.S_ISLNK(found.st_mode):
            try:
                return Version(Kind.LINK, 0, os.readlink(paths.name_of(path), dir_fd=self.folder(paths.parent(path))))
            except OSError:
                raise Changed(path) from None
        if not stat.S_ISREG(found.st_mode):
            return None
        file, _ = self.open(path)
        try:
            digest, size = hashlib.sha256(), 0
            for piece in pieces(file, found.st_size):
                digest.update(piece)
                size += len(piece)
        finally:
            os.close(file)
        return Version(Kind.FILE, mode_of(found), digest.hexdigest(), size)


def host_folder(path: str) -> Tree:
    """An agent that had a folder above it may have put a link in its place since."""
    if os.path.realpath(path) != path:
        raise OSError(errno.ELOOP, "a link has taken the folder's place")
    return Tree(path)


def pieces(file: int, size: int) -> Iterator[bytes]:
    """At most `size` bytes, however fast the file grows."""
    while size > 0 and (piece := os.read(file, min(size, _PIECE))):
        size -= len(piece)
        yield piece


def mode_of(found: os.stat_result) -> int:
    """Without set-id and sticky bits, which never cross."""
    return found.st_mode & 0o777


def stamp_of(found: os.stat_result) -> int:
    """While this stays the same, so does the file. Zero, which is never trusted, for one that was just written."""
    if 0 <= time.time_ns() - found.st_mtime_ns < _CLOCK_TICK:
        return 0
    return hash((found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_mode))


def _open_folder(name: str, folder: int, make: bool) -> int:
    try:
        return _open(name, _FOLDER, folder)
    except Changed:
        if not make:
            raise
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, dir_fd=folder)
    return _open(name, _FOLDER, folder)


def _open(name: str, flags: int, folder: int) -> int:
    try:
        return os.open(name, flags, dir_fd=folder)
    except OSError as error:
        if error.errno in _GONE:
            raise Changed(name) from None
        raise
