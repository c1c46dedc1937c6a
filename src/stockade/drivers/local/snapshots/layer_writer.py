"""Writes what differs between a sandbox's folder and its earlier layers as one new overlayfs layer.

Invariant 8: the folder is walked by descriptor, and each entry is made anew from its content, owner, permission bits,
times and `user.` attributes. So every whiteout in a layer is ours, and none holds a device, a set-id bit, a capability
or one of overlayfs's own attributes.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stockade.drivers.driver import too_deep
from stockade.drivers.local.files.stacks import FILES
from stockade.drivers.local.snapshots import contents
from stockade.drivers.local.snapshots.budget import Budget
from stockade.drivers.local.snapshots.untouched import Untouched
from stockade.install.home import is_rootless
from stockade.linux import kernel, no_links
from stockade.model import limits
from stockade.model.errors import Conflict
from stockade.model.spec import GID, UID

_HANDLE = os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC
_PERMISSIONS = 0o1777
_STAMP = "trusted.stockade.source"  # The inode and ctime of the file that this is a copy of. No sandbox can read it.
_SYNCED_SINGLY = 16  # Entries. For more, one sync of the whole file system is faster.


@dataclass(frozen=True, slots=True)
class Source:
    """One folder of a paused sandbox."""

    path: str
    left_out: frozenset[str]  # Paths of files.
    foreign: frozenset[str]  # Paths of folders that are not part of it, and are kept empty.
    has_own_mounts: bool  # Other mounts in it are part of it, as a workspace's lent folders are.
    has_exact_ctimes: bool  # Every later write to a file will change its ctime.


class _Target:
    """A folder of the new layer, which is made when something first goes into it."""

    def __init__(self, parent: "_Target | None", name: str) -> None:
        self._parent, self._name = parent, name
        self.descriptor: int | None = None

    def open(self) -> int:
        if self.descriptor is None:
            above = self._parent.open() if self._parent else None
            os.mkdir(self._name, 0o700, dir_fd=above)
            self.descriptor = os.open(self._name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=above)
        return self.descriptor

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)


class LayerWriter:
    """Makes the folder `layer` only if something differs. `close` has to follow."""

    def __init__(self, layer: Path, source: Source, budget: Budget, untouched: Untouched) -> None:
        self._source, self._budget, self._untouched = source, budget, untouched
        self._top = _Target(None, str(layer))
        self._linked: dict[tuple[int, int], str] = {}  # By inode: a spare name, beside FILES, for further hard links.
        self._unsynced: list[int] = []

    def write(self, folder: int, earlier: int | None) -> bool:
        """`earlier` shows the earlier layers as one. False if they have all that `folder` has."""
        self._folder(folder, earlier, _Target(self._top, FILES), self._source.path, 0)
        for name in self._linked.values():
            os.unlink(name, dir_fd=self._top.open())
        return self._top.descriptor is not None

    def sync(self) -> None:
        """Apart from `write`, so that the sandbox need not wait for it."""
        if len(self._unsynced) > _SYNCED_SINGLY:
            return kernel.sync_file_system(self._top.open())
        for each in (*self._unsynced, self._top.open()):
            os.fsync(each)

    def close(self) -> None:
        for each in self._unsynced:
            os.close(each)
        self._top.close()

    def _folder(self, folder: int, earlier: int | None, target: _Target, path: str, depth: int) -> None:
        if depth > limits.SNAPSHOT_DEPTH:
            raise Conflict(too_deep(path))
        with contextlib.closing(target):
            gone = set(_names(earlier)) if earlier is not None else set()
            for name in _names(folder):
                self._budget.count_entry()
                if self._entry(folder, earlier if name in gone else None, target, name, f"{path}/{name}", depth):
                    gone.discard(name)
            for name in gone:
                self._budget.spend(contents.BLOCK)
                os.mknod(name, stat.S_IFCHR, 0, dir_fd=target.open())  # A whiteout.
            if target.descriptor is not None or earlier is None or not _has_same_metadata(folder, earlier):
                self._finish(target.open(), folder, os.fstat(folder))

    def _entry(self, folder: int, earlier: int | None, target: _Target, name: str, path: str, depth: int) -> bool:
        """False if the snapshot does not hold it."""
        if path in self._source.left_out:
            return False
        with contextlib.ExitStack() as stack:
            try:
                handle, is_mounted = _open_entry(folder, name)
            except FileNotFoundError:  # A workspace's host side has removed it.
                return False
            stack.callback(os.close, handle)
            kind, before = stat.S_IFMT(os.fstat(handle).st_mode), None
            if earlier is not None:
                stack.callback(os.close, other := os.open(name, _HANDLE, dir_fd=earlier))
                before = other if stat.S_IFMT(os.fstat(other).st_mode) == kind else None
            if path in self._source.foreign or (is_mounted and not self._source.has_own_mounts):
                if kind == stat.S_IFDIR and before is None:
                    self._mount_point(target, name)
                return kind == stat.S_IFDIR
            if kind == stat.S_IFLNK:
                self._link(handle, before, target, name)
            elif kind not in (stat.S_IFDIR, stat.S_IFREG) or not _is_readable(handle):
                return False
            elif kind == stat.S_IFDIR:
                self._folder(handle, before, _Target(target, name), path, depth + 1)
            elif before is None or not self._is_unchanged(handle, before):
                self._file(handle, target, name)
            return True

    def _mount_point(self, target: _Target, name: str) -> None:
        self._budget.spend(contents.BLOCK)
        os.mkdir(name, 0o755, dir_fd=target.open())
        if not is_rootless():
            os.chown(name, UID, GID, dir_fd=target.open(), follow_symlinks=False)

    def _link(self, link: int, before: int | None, target: _Target, name: str) -> None:
        found, text = os.fstat(link), os.readlink("", dir_fd=link)
        if before is None or (os.readlink("", dir_fd=before), _metadata(os.fstat(before))) != (text, _metadata(found)):
            self._budget.spend(contents.BLOCK)
            os.symlink(text, name, dir_fd=(at := target.open()))
            if not is_rootless():
                os.chown(name, found.st_uid, found.st_gid, dir_fd=at, follow_symlinks=False)
            os.utime(name, ns=(found.st_atime_ns, found.st_mtime_ns), dir_fd=at, follow_symlinks=False)

    def _is_unchanged(self, file: int, before: int) -> bool:
        now, then = os.fstat(file), os.fstat(before)
        if (now.st_size, _metadata(now)) != (then.st_size, _metadata(then)):
            return False
        if (_inode_beneath(now), now.st_ctime_ns) == (then.st_ino, then.st_ctime_ns):
            return True  # It is the layer's own file, seen through the sandbox's overlay.
        # A count that differs and is older than the copy comes from links outside the folder, as an image's has.
        if now.st_nlink != then.st_nlink and now.st_ctime_ns >= then.st_ctime_ns:
            return False
        if self._source.has_exact_ctimes:
            with contextlib.suppress(OSError):
                if os.getxattr(no_links.path_to(before), _STAMP) == _stamp(now):
                    return True
        with _reading(file) as one:
            watch = self._untouched.watch(one)
            if self._untouched.is_equal(watch, now, then):
                return True
            with _reading(before) as other:
                if _attributes(file) != _attributes(before) or not contents.are_equal(one, other, self._budget):
                    return False
            self._untouched.note_equal(watch, now, then)
            return True

    def _file(self, file: int, target: _Target, name: str) -> None:
        found = os.fstat(file)
        if spare := self._linked.get(inode := (found.st_dev, found.st_ino)):
            self._budget.spend(limits.SNAPSHOT_NAME_BYTES)
            with contextlib.suppress(OSError):  # The host's file system takes no more links to it, so it is copied.
                return os.link(spare, name, src_dir_fd=self._top.open(), dst_dir_fd=target.open())
        copy = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=target.open())
        try:
            with _reading(file) as source:
                watch = self._untouched.watch(source)
                contents.copy(source, copy, found.st_size, self._budget)
            if self._source.has_exact_ctimes:
                with contextlib.suppress(OSError):  # Without it, the next snapshot compares the contents.
                    os.setxattr(copy, _STAMP, _stamp(found))
            if found.st_nlink > 1 and spare is None:
                self._linked[inode] = spare = str(len(self._linked))
                os.link(name, spare, src_dir_fd=target.open(), dst_dir_fd=self._top.open(), follow_symlinks=False)
            self._finish(copy, file, found)
            self._untouched.note_equal(watch, found, os.fstat(copy))
        finally:
            os.close(copy)

    def _finish(self, copy: int, original: int, found: os.stat_result) -> None:
        attributes = _attributes(original)
        self._budget.spend(contents.BLOCK + sum(map(len, attributes.values())))
        for name, value in attributes.items():
            os.setxattr(copy, name, value)
        if not is_rootless():  # What the agent could not read here, it cannot read in a fork.
            os.fchown(copy, found.st_uid, found.st_gid)
        os.fchmod(copy, found.st_mode & _PERMISSIONS)
        os.utime(copy, ns=(found.st_atime_ns, found.st_mtime_ns))
        if len(self._unsynced) <= _SYNCED_SINGLY:
            self._unsynced.append(os.dup(copy))


def _names(folder: int) -> Iterator[str]:
    with _reading(folder) as opened, os.scandir(opened) as entries:
        yield from (each.name for each in entries)


def _open_entry(folder: int, name: str) -> tuple[int, bool]:
    """A handle that opens no device or pipe, and whether something is mounted there."""
    try:
        return kernel.open_on_same_mount(folder, name, _HANDLE), False
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    return os.open(name, _HANDLE, dir_fd=folder), True


@contextlib.contextmanager
def _reading(handle: int) -> Iterator[int]:
    """The very file that the handle holds. With O_NONBLOCK, a lease of the sandbox's cannot hold it up."""
    descriptor = os.open(no_links.path_to(handle), os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _is_readable(handle: int) -> bool:
    """An ordinary user's server cannot read another user's private file in a lent folder, and nor can the agent."""
    return not is_rootless() or os.fstat(handle).st_uid == os.geteuid() or os.access(no_links.path_to(handle), os.R_OK)


def _inode_beneath(found: os.stat_result) -> int:
    """Root's overlay (xino) puts a number for the file system into an inode's highest bits, or just above its lowest 32
    if every file system in it has no more than those, as ext4 has."""
    if is_rootless():
        return found.st_ino
    return found.st_ino % (1 << 48 if found.st_ino >> 48 else 1 << 32)


def _metadata(found: os.stat_result) -> tuple[int, ...]:
    owner = () if is_rootless() else (found.st_uid, found.st_gid)
    return found.st_mode & _PERMISSIONS, found.st_mtime_ns, *owner


def _has_same_metadata(one: int, other: int) -> bool:
    return _metadata(os.fstat(one)) == _metadata(os.fstat(other)) and _attributes(one) == _attributes(other)


def _attributes(handle: int) -> dict[str, bytes]:
    """An ordinary user's overlayfs takes orders from `user.overlay.`, such as to show another file in its place."""
    path = no_links.path_to(handle)
    try:
        names = [each for each in os.listxattr(path) if each.startswith("user.")]
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return {}
    return {each: os.getxattr(path, each) for each in names if not each.startswith("user.overlay.")}


def _stamp(found: os.stat_result) -> bytes:
    return b"%x:%x" % (found.st_ino, found.st_ctime_ns)
