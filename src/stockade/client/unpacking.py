"""Unpacks an untrusted archive, for `copy_out`. Nothing is written beyond the destination, and no link is followed."""

import contextlib
import os
import shutil
import stat
import tarfile
from collections.abc import Iterator
from typing import Self

from stockade.model import limits
from stockade.model.errors import InvalidInput
from stockade.model.text import quoted

_HEADER_BYTES = 1 * limits.MIB  # tarfile would read a header of any size into memory.
_BLOCK = 64 * limits.KIB


def unpack(pieces: Iterator[bytes], top: str, folder: str, name: str) -> None:
    """The archive's one top entry, `top`, becomes `name` in `folder`."""
    os.makedirs(folder, exist_ok=True)
    source, tree = _Source(pieces), _Tree(folder, [] if top == "." else [top], [] if name == "." else [name])
    try:
        with tarfile.open(fileobj=source, mode="r|", bufsize=_BLOCK, tarinfo=_Member) as archive:  # type: ignore[call-overload]
            while (member := archive.next()) is not None:
                source.allowance = _HEADER_BYTES + member.size
                tree.add(member, archive)
                archive.members.clear()
                archive.pax_headers.clear()  # Global ones would add up without a bound.
                source.allowance = _HEADER_BYTES
        damage = None
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        damage = InvalidInput(f"the sandbox sent a damaged archive ({quoted(str(error))}); copy again")
    finally:
        tree.close_folders()
    source.finish()  # If the sandbox's side failed, that is the better cause.
    if damage is not None:
        raise damage


class _Member(tarfile.TarInfo):
    """A tar header whose damage is an error."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        """tarfile would take a damaged header for the archive's end, and leave the rest out in silence."""
        try:
            return super().fromtarfile(archive)
        except (tarfile.InvalidHeaderError, tarfile.TruncatedHeaderError) as error:  # type: ignore[attr-defined]
            raise tarfile.ReadError(str(error)) from None


class _Source:
    """The download as a file object for tarfile, with a bound on what it may read outside files' contents."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self.allowance = _HEADER_BYTES
        self._pieces, self._unread = pieces, b""

    def read(self, size: int) -> bytes:
        data = self._unread or next(self._pieces, b"")
        data, self._unread = data[:size], data[size:]
        self.allowance -= len(data)
        if self.allowance < 0:
            raise InvalidInput("the sandbox sent an archive with an oversized header or tail; copy again")
        return data

    def finish(self) -> None:
        while self.read(_BLOCK):
            pass


class _Tree:
    """The destination folder, in which it creates each of the archive's entries."""

    def __init__(self, folder: str, old_top: list[str], new_top: list[str]) -> None:
        self._folder, self._old_top, self._new_top = folder, old_top, new_top
        self._read_only: list[tuple[list[str], int]] = []

    def add(self, member: tarfile.TarInfo, archive: tarfile.TarFile) -> None:
        if not (parts := self._parts(member.name)):
            return  # The destination itself keeps its mode.
        mode = member.mode & 0o777  # Never set-id.
        with self._opened(parts[:-1]) as parent:
            name = parts[-1]
            is_there = _clear(parent, name, keep_folder=member.isdir())
            if member.isdir():
                if not is_there:
                    os.mkdir(name, 0o700, dir_fd=parent)
                with self._opened(parts) as made:
                    os.fchmod(made, mode | 0o700)
                if mode & 0o700 != 0o700:
                    self._read_only.append((parts, mode))
            elif member.issym():
                os.symlink(member.linkname, name, dir_fd=parent)
            elif member.islnk() and (original := self._parts(member.linkname)):
                with self._opened(original[:-1]) as there:
                    os.link(original[-1], name, src_dir_fd=there, dst_dir_fd=parent, follow_symlinks=False)
            elif member.isreg() and not member.issparse() and (content := archive.extractfile(member)):
                with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb") as file:
                    shutil.copyfileobj(content, file, _BLOCK)
                    file.flush()
                    os.fchmod(file.fileno(), mode)
                    os.utime(file.fileno(), (member.mtime, member.mtime))

    def close_folders(self) -> None:
        """Last, or we could not have written in them."""
        for parts, mode in reversed(self._read_only):
            with self._opened(parts) as folder:
                os.fchmod(folder, mode)

    def _parts(self, name: str) -> list[str]:
        parts = [each for each in name.split("/") if each not in ("", ".")]
        if ".." in parts or name.startswith("/") or parts[: len(self._old_top)] != self._old_top:
            raise InvalidInput(
                f"the sandbox sent {quoted(name)}, which is not part of what was asked for; the copy stopped"
            )
        return self._new_top + parts[len(self._old_top) :]

    @contextlib.contextmanager
    def _opened(self, parts: list[str]) -> Iterator[int]:
        current = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for part in parts:
                parent, current = (
                    current,
                    os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=current),
                )
                os.close(parent)
            yield current
        finally:
            os.close(current)


def _clear(parent: int, name: str, keep_folder: bool) -> bool:
    """Remove a file or link of this name, so that nothing is written through it. True if a folder stays."""
    try:
        if keep_folder and stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            return True
        os.unlink(name, dir_fd=parent)
    except FileNotFoundError:
        pass
    return False
