"""Changes one path of a folder that others use at the same time: whole or not at all, and never over their edit.

The new file is made beside the old one, and the two are exchanged. If what comes out is not what was expected,
someone saved in between, and they are exchanged back.
"""

import contextlib
import errno
import fcntl
import hashlib
import os
import re
import signal
import stat
import time
from collections.abc import Iterable

from stockade.linux import kernel
from stockade.workspace import paths
from stockade.workspace.tree import Tree
from stockade.workspace.versions import Change, Changed, Kind, Refused, Version

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_DRAFT = ".stockade-draft.tmp"  # Never holds anything but what is being written.
# Holds the old or the new content, whose marks are in its name, or else someone's save.
_ASIDE = re.compile(r"\.stockade-([0-9a-f]{12})-([0-9a-f]{12})\.tmp")


def is_leftover(name: str) -> bool:
    return name.startswith(".stockade-") and (name == _DRAFT or _ASIDE.fullmatch(name) is not None)


class Writer:
    def __init__(self, tree: Tree, drafts: Tree | None = None) -> None:
        """`drafts` is a folder on the same mount that nobody else sees. Without one, the tree is the host's."""
        self._tree, self._drafts = tree, drafts

    def write(
        self, change: Change, seen: os.stat_result | None, content: Iterable[bytes] = (), modified: int | None = None
    ) -> None:
        """`seen` is what stood there when it was found to be `change.before`. Raises Changed, Refused or OSError."""
        (path, _), before, after = change
        folder, name = os.dup(self._tree.folder(paths.parent(path), make=after is not None)), paths.name_of(path)
        try:
            if seen is not None and stat.S_ISDIR(seen.st_mode):
                if after is not None and after.kind is Kind.FOLDER:
                    return os.chmod(self._tree.folder(path), after.mode | seen.st_mode & 0o7000)
                self._tree.forget()
                if after is None:
                    return os.rmdir(name, dir_fd=folder)
            drafts = folder if self._drafts is None else self._drafts.folder("")
            aside = f".stockade-{_mark(before)}-{_mark(after)}.tmp"
            if after is None:
                return None if seen is None else self._take_out(folder, name, seen, drafts, aside, exchange=False)
            if after.kind is Kind.FOLDER and seen is None:
                return _make_folder(name, after.mode, folder)
            try:
                self._draft(drafts, path, after, seen, content, modified)
                if seen is None:
                    return kernel.rename(drafts, _DRAFT, folder, name, kernel.NO_REPLACE)
                os.rename(_DRAFT, aside, src_dir_fd=drafts, dst_dir_fd=drafts)
            except BaseException:
                _remove(_DRAFT, drafts)
                raise
            self._take_out(folder, name, seen, drafts, aside, exchange=True)
        except (FileExistsError, FileNotFoundError):
            raise Changed(path) from None
        finally:
            os.close(folder)

    def create(self, path: str, version: Version, content: Iterable[bytes], modified: int | None) -> os.stat_result:
        """The quick way to a new file, in a copy that no sandbox uses yet."""
        folder, _, name = path.rpartition("/")
        file = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, version.mode, dir_fd=self._tree.folder(folder, True))
        try:
            for piece in content:
                while piece := piece[os.write(file, piece) :]:
                    pass
            if modified is not None:
                os.utime(file, ns=(modified, modified))
            if stat.S_IMODE((made := os.fstat(file)).st_mode) == version.mode:
                return made
            os.chmod(file, version.mode)
            return os.fstat(file)
        except BaseException:
            os.unlink(name, dir_fd=self._tree.folder(folder))
            raise
        finally:
            os.close(file)

    def clear_leftover(self, path: str) -> None:
        """After a crash, and while no other writer is at work. What is nobody's but the user's gets a plain name."""
        marks = _ASIDE.fullmatch(name := paths.name_of(path))
        is_ours = marks is None or _mark(self._tree.version(path)) in marks.groups()
        folder = self._tree.folder(paths.parent(path))
        if is_ours and not _is_filled_folder(name, folder):
            _remove(name, folder)
        else:
            kernel.rename(folder, name, folder, f"recovered{name.removesuffix('.tmp')}", kernel.NO_REPLACE)

    def _draft(
        self,
        drafts: int,
        path: str,
        version: Version,
        seen: os.stat_result | None,
        content: Iterable[bytes],
        modified: int | None,
    ) -> None:
        _remove(_DRAFT, drafts)
        if version.kind is Kind.LINK:
            return os.symlink(version.content, _DRAFT, dir_fd=drafts)
        if version.kind is Kind.FOLDER:
            return _make_folder(_DRAFT, version.mode, drafts)
        with open(os.open(_DRAFT, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=drafts), "wb") as draft:
            draft.writelines(content)
            draft.flush()
            if self._drafts is None and seen is not None and stat.S_ISREG(seen.st_mode):
                self._inherit(path, seen, draft.fileno())
                os.fsync(draft.fileno())  # Or a power cut could leave an empty file in the old one's place.
            os.chmod(draft.fileno(), version.mode)
            if modified is not None:
                os.utime(draft.fileno(), ns=(now := time.time_ns(), min(now, modified)))

    def _inherit(self, path: str, old: os.stat_result, draft: int) -> None:
        """Its owner, group, access list and labels, as far as we may set them."""
        with contextlib.suppress(OSError):
            os.chown(draft, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
        with open(self._tree.open(path)[0], "rb") as file, contextlib.suppress(OSError):
            for name in os.listxattr(file.fileno()):
                if name.startswith(("user.", "system.posix_acl", "security.selinux")):
                    os.setxattr(draft, name, os.getxattr(file.fileno(), name))

    def _take_out(self, folder: int, name: str, seen: os.stat_result, drafts: int, aside: str, exchange: bool) -> None:
        how = kernel.EXCHANGE if exchange else kernel.NO_REPLACE
        try:
            if not _is_same(os.stat(name, dir_fd=folder, follow_symlinks=False), seen):
                raise Changed(name)
            self._require_unused(folder, name, seen)
            kernel.rename(folder, name, drafts, aside, how)
        except BaseException:
            _remove(aside, drafts)
            raise
        try:
            if not _is_same(os.stat(aside, dir_fd=drafts, follow_symlinks=False), seen):
                raise Changed(name)
            self._require_unused(drafts, aside, seen)
        except (Changed, Refused, OSError):
            ours = os.stat(name, dir_fd=folder, follow_symlinks=False) if exchange else None
            kernel.rename(drafts, aside, folder, name, how)
            if ours is not None and not _is_same(os.stat(aside, dir_fd=drafts, follow_symlinks=False), ours):
                kernel.rename(drafts, aside, folder, name, how)  # A second save, which is the later one.
            _remove(aside, drafts)
            raise
        _remove(aside, drafts)

    def _require_unused(self, folder: int, name: str, seen: os.stat_result) -> None:
        """What a program wrote from now on would go to a file that has no name. Only then is a lease refused."""
        if stat.S_ISDIR(seen.st_mode) and _is_filled_folder(name, folder):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY))
        if self._drafts is not None or not stat.S_ISREG(seen.st_mode):
            return
        with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
            try:
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # Harmless, should a writer come meanwhile.
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except OSError as error:
                if error.errno == errno.EAGAIN and not kernel.is_remote_file_system(folder):
                    raise Refused("a program on the host has it open for writing") from None


def _is_same(one: os.stat_result, other: os.stat_result) -> bool:
    """A folder's size and time change as it is emptied."""
    compared = ("st_ino", "st_mode") if stat.S_ISDIR(one.st_mode) else ("st_ino", "st_mode", "st_size", "st_mtime_ns")
    return all(getattr(one, each) == getattr(other, each) for each in compared)


def _mark(version: Version | None) -> str:
    return hashlib.sha256(os.fsencode(version.content if version else "")).hexdigest()[:12]


def _make_folder(name: str, mode: int, folder: int) -> None:
    """It keeps a set-gid bit that it inherits."""
    os.mkdir(name, mode, dir_fd=folder)
    made = os.open(name, _FOLDER, dir_fd=folder)
    try:
        if (given := os.fstat(made).st_mode) & 0o777 != mode:
            os.chmod(made, mode | given & stat.S_ISGID)
    finally:
        os.close(made)


def _is_filled_folder(name: str, folder: int) -> bool:
    try:
        opened = os.open(name, _FOLDER, dir_fd=folder)
    except (NotADirectoryError, FileNotFoundError):
        return False
    try:
        with os.scandir(opened) as entries:
            return any(entries)
    finally:
        os.close(opened)


def _remove(name: str, folder: int) -> None:
    try:
        os.unlink(name, dir_fd=folder)
    except IsADirectoryError:
        os.rmdir(name, dir_fd=folder)
    except FileNotFoundError:
        pass
