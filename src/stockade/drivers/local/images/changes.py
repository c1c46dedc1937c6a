"""Copies what a build has written into the folder of its new image, once all its processes have ended.

Invariant 8: no link is followed on either side, and every file is made anew, with only its bytes, owner, permission
bits and time. Set-id bits and extended attributes are dropped, and a device, socket or pipe counts as deleted. The
folder starts as hard links to the base's files, so a file there is only ever unlinked, and never opened.
"""

import contextlib
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stockade.drivers.image_builder import FinishedBuild
from stockade.drivers.local import programs
from stockade.drivers.local.files import room, trees
from stockade.drivers.local.files.id_maps import BUILD_IDS, FIRST_BUILD_ID
from stockade.drivers.local.images import host_base
from stockade.install.home import is_rootless
from stockade.linux import no_links
from stockade.model import limits
from stockade.model.errors import InvalidInput, SandboxFailed
from stockade.model.quantities import format_size
from stockade.model.text import quoted

_READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC
_CREATING = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC
_OPAQUE = f"{'user' if is_rootless() else 'trusted'}.overlay.opaque"  # On a folder that replaces the lower one.
_NAME_BYTES = 4096  # What a name costs, at least.


@dataclass(frozen=True, slots=True)
class Changes:
    """Where a build writes."""

    disk: int  # A descriptor, which keeps the disk readable after the sandbox's mounts have gone.
    uppers: dict[str, str]  # By their place in the sandbox, outermost first: the overlays' upper folders on that disk.
    left_out: frozenset[str]  # The harness's paths.


def apply(changes: Changes, build: FinishedBuild, files: Path) -> None:
    copier = _Copier(changes, build, files)
    for path, name in changes.uppers.items():
        with (
            _folder(changes.disk, name) as source,
            no_links.opened(str(files), path, create_on=files.stat().st_dev) as place,
            _folder(place, ".") as target,
        ):
            copier.copy_entries(source, target, path.rstrip("/"))


class _Copier:
    """On the host image the result is an overlay's layer, so it gets whiteouts, which are all of our own making."""

    def __init__(self, changes: Changes, build: FinishedBuild, files: Path) -> None:
        self._left_out, self._build, self._files = changes.left_out, build, files
        self._is_layer = build.base.is_host
        self._overlap = max(map(len, build.forbidden), default=0)
        self._bytes = self._names = 0
        self._first_names: dict[int, str] = {}  # Of the files that have several, by inode.

    def copy_entries(self, source: int, target: int, folder: str) -> None:
        for name in os.listdir(source):
            path, found = f"{folder}/{name}", os.lstat(name, dir_fd=source)
            if path in self._left_out or (self._is_layer and not folder and path not in host_base.KEPT):
                continue
            self._admit(path, found)
            if stat.S_ISDIR(found.st_mode):
                self._copy_folder(source, target, path, found)
                continue
            if self._is_layer and not folder:
                raise InvalidInput(f"the build has replaced {path}, which the host image needs; leave it in place")
            _remove(target, name)
            if stat.S_ISREG(found.st_mode):
                self._copy_file(source, target, path, found)
            elif stat.S_ISLNK(found.st_mode):
                self._check(destination := os.readlink(os.fsencode(name), dir_fd=source), path)
                os.symlink(destination, name, dir_fd=target)
                os.utime(name, ns=(found.st_mtime_ns,) * 2, dir_fd=target, follow_symlinks=False)
            elif self._is_layer:
                os.mknod(name, stat.S_IFCHR, 0, dir_fd=target)

    def _admit(self, path: str, found: os.stat_result) -> None:
        self._check(os.fsencode(path), "a file's name")
        self._names += 1
        # By its length, since a hole takes no space on the build's disk, and would here.
        is_new = stat.S_ISREG(found.st_mode) and found.st_ino not in self._first_names
        self._bytes += (size := max(_NAME_BYTES, found.st_size if is_new else 0))
        if self._bytes > self._build.most_bytes:
            raise InvalidInput(f"the build's files are over {format_size(self._build.most_bytes)}; raise --disk")
        if self._names > limits.BUILD_NAMES or path.count("/") > limits.IMAGE_DEPTH:
            raise InvalidInput(
                f"a build keeps at most {limits.BUILD_NAMES} files, at most {limits.IMAGE_DEPTH} folders deep; "
                "delete some at the end of its command"
            )
        if room.available(self._files) < size:
            raise SandboxFailed(f"cannot keep the image: {room.ADVICE}")

    def _copy_folder(self, source: int, target: int, path: str, found: os.stat_result) -> None:
        name = os.path.basename(path)
        with _folder(source, name) as inner_source:
            is_opaque = _is_opaque(inner_source)
            if is_opaque or not stat.S_ISDIR(_mode_of(target, name)):
                _remove(target, name)
                os.mkdir(name, 0o700, dir_fd=target)
            with _folder(target, name) as inner_target:
                if is_opaque and self._is_layer:
                    os.setxattr(inner_target, _OPAQUE, b"y")
                self.copy_entries(inner_source, inner_target, path)
                _set_attributes(inner_target, found, path)

    def _copy_file(self, source: int, target: int, path: str, found: os.stat_result) -> None:
        name = os.path.basename(path)
        if found.st_nlink > 1 and (first := self._first_names.setdefault(found.st_ino, path)) != path:
            with no_links.opened(str(self._files), os.path.dirname(first)) as folder:
                return os.link(
                    os.path.basename(first), name, src_dir_fd=folder, dst_dir_fd=target, follow_symlinks=False
                )
        with (
            open(os.open(name, _READING, dir_fd=source), "rb") as original,
            open(os.open(name, _CREATING, 0o600, dir_fd=target), "wb") as copy,
        ):
            before = b""
            while piece := original.read(limits.MIB):
                self._check(before + piece, path)
                copy.write(piece)
                before = piece[-self._overlap :]
            copy.flush()
            _set_attributes(copy.fileno(), found, path)

    def _check(self, content: bytes, where: str) -> None:
        for needle, what in self._build.forbidden.items():
            if needle in content:
                raise InvalidInput(
                    f"the build has left {what} in {quoted(where)}, so nothing is kept; "
                    "delete that at the end of the command, or write it in /tmp"
                )


@contextlib.contextmanager
def _folder(parent: int, name: str) -> Iterator[int]:
    descriptor = os.open(name, _READING | os.O_DIRECTORY, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _is_opaque(folder: int) -> bool:
    return _OPAQUE in os.listxattr(folder) and os.getxattr(folder, _OPAQUE) == b"y"


def _mode_of(folder: int, name: str) -> int:
    """Zero if there is none."""
    try:
        return os.lstat(name, dir_fd=folder).st_mode
    except FileNotFoundError:
        return 0


def _remove(folder: int, name: str) -> None:
    if stat.S_ISDIR(mode := _mode_of(folder, name)):
        trees.remove(Path(programs.path_for_children(folder), name))
    elif mode:
        os.unlink(name, dir_fd=folder)


def _set_attributes(descriptor: int, found: os.stat_result, path: str) -> None:
    mode = found.st_mode & (0o1777 if stat.S_ISDIR(found.st_mode) else 0o777)
    if path.split("/")[1] in ("root", "home"):  # As for an image that is pulled: the agent can run what is there.
        mode |= 0o555 if stat.S_ISDIR(found.st_mode) or mode & 0o111 else 0o444
    if not is_rootless():
        os.fchown(descriptor, _as_inside(found.st_uid), _as_inside(found.st_gid))
    os.fchmod(descriptor, mode)
    os.utime(descriptor, ns=(found.st_mtime_ns,) * 2)


def _as_inside(number: int) -> int:
    return number - FIRST_BUILD_ID if FIRST_BUILD_ID <= number < FIRST_BUILD_ID + BUILD_IDS else 0
