"""The files of a repository from which git takes programs to run: its hooks and its settings."""

import contextlib
import errno
import json
import os
import posixpath
import re
import stat
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from stockade.drivers.local import no_links
from stockade.model.text import printable

REFUSED_WRITE = re.compile(rb"could not write config file [^\n]*\.git/")
ADVICE = (
    "the repository's git config is read-only; inside, use `git config --global` and `git push origin HEAD`, "
    "or change it from outside, or start the sandbox with --writable-git"
)

_ENTRIES, _SUBMODULES, _WORKTREES = "git repositories", "git submodules", "git worktrees"
TESTS = {  # For a survey.
    _ENTRIES: ["-name", ".git"],
    _SUBMODULES: ["-name", "objects", "-type", "d", "-regex", r".*/\.git/(.*/)?modules/.*"],
    _WORKTREES: ["-name", "commondir", "-regex", r".*/worktrees/[^/]+/commondir"],
}

# git reads hooks and settings from the folder that this file names, and a file that is absent cannot be sealed.
# So one that names its own folder stands there for as long as a sandbox has left its id in _USERS.
_REDIRECT, _TO_ITSELF, _USERS = "commondir", b".\n", "stockade"
_HOOKS_PATH = re.compile(rb"(?im)^\s*hookspath\s*=\s*\"?([^\s\"/~][^\s\"]*)")
_CONFIG_BYTES = 1 << 20
_turn = threading.Lock()


class GitFiles:
    def __init__(self, workspace: str, sandbox_id: str, note: Path) -> None:
        """`note` is a file of our own, for `tidy`."""
        self.warnings: list[str] = []
        self.hooks_elsewhere: str | None = None  # As core.hooksPath names them.
        self._workspace, self._id, self._note = workspace, sandbox_id, note

    def to_seal(self, surveyed: Mapping[str, list[str]]) -> list[str]:
        """Makes those that are missing, since the agent could otherwise."""
        sealed, folders = [], [posixpath.dirname(path) for path in surveyed[_SUBMODULES]]
        for entry in surveyed[_ENTRIES]:
            if self._is_folder(entry):
                folders.append(entry)
            else:
                sealed.append(entry)
                folders += self._followed(entry)
        folders = [each for each in dict.fromkeys(folders) if self._is_folder(f"{each}/objects")]
        self._note.write_text(json.dumps([self._id, *(f"{self._workspace}/{each}" for each in folders)]))
        for folder in folders:
            sealed += self._in_repository(folder)
        for folder in map(posixpath.dirname, surveyed[_WORKTREES]):
            if (repository := posixpath.dirname(posixpath.dirname(folder))) in folders:
                sealed += self._in_worktree(folder, repository)
        return sealed

    def _followed(self, entry: str) -> list[str]:
        """A `.git` that is a link, or a file that names the real one."""
        place = f"{self._workspace}/{entry}"
        named = os.fsdecode(self._read(entry).removeprefix(b"gitdir: ").strip().partition(b"\0")[0])
        real = os.path.realpath(os.path.join(os.path.dirname(place), named) if named else place)
        if no_links.lies_in(real, self._workspace):
            return [os.path.relpath(real, self._workspace)]
        if entry == ".git":
            main = printable(real.partition("/.git/")[0])
            self.warnings.append(
                f"the workspace's repository lies outside it, in {main}, so git will not work inside; "
                "use a folder that holds both as --workspace and choose with -w, or work in a clone"
            )
        return []

    def _in_repository(self, folder: str) -> list[str]:
        config = self._read(f"{folder}/config")
        if folder == ".git" and (hooks := _HOOKS_PATH.search(config)):
            self.hooks_elsewhere = posixpath.normpath(os.fsdecode(hooks[1]))
        files = {"config": b"", _REDIRECT: _TO_ITSELF, **_worktree_config(config), f"{_USERS}/{self._id}": b""}
        self._make(folder, {"hooks": None, _USERS: None, **files})
        return [f"{folder}/{name}" for name in ("hooks", "config", "config.worktree", _REDIRECT, _USERS)]

    def _in_worktree(self, folder: str, repository: str) -> list[str]:
        if not no_links.lies_in(os.fsdecode(self._read(f"{folder}/gitdir").strip()), self._workspace):
            return [folder]  # The agent cannot see its files, so git would prune it as abandoned.
        self._make(folder, _worktree_config(self._read(f"{repository}/config")))
        return [f"{folder}/{name}" for name in (_REDIRECT, "gitdir", "config.worktree")]

    def _make(self, folder: str, wanted: Mapping[str, bytes | None]) -> None:
        """Each file, or folder for None, that is not there yet."""
        for path, content in wanted.items():
            parent, name = posixpath.split(f"{folder}/{path}")
            with _turn, _unless_unwritable(), no_links.opened("/", f"{self._workspace}/{parent}") as at:
                if content is None:
                    os.mkdir(name, 0o755, dir_fd=at)
                else:
                    with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=at), "wb") as file:
                        file.write(content)
                if os.geteuid() == 0:
                    owner = os.fstat(at)
                    os.chown(name, owner.st_uid, owner.st_gid, dir_fd=at, follow_symlinks=False)

    def _is_folder(self, path: str) -> bool:
        with contextlib.suppress(OSError), no_links.opened("/", f"{self._workspace}/{path}") as found:
            return stat.S_ISDIR(os.fstat(found).st_mode)
        return False

    def _read(self, path: str) -> bytes:
        return _read(f"{self._workspace}/{path}")


def tidy(note: Path) -> None:
    """After a sandbox's end: leave its repositories as they were, unless another sandbox works there."""
    try:
        sandbox_id, *folders = json.loads(note.read_text())
    except (FileNotFoundError, ValueError):
        return
    for folder in folders:
        with _turn, contextlib.suppress(OSError), no_links.opened("/", folder) as at:
            with no_links.opened(no_links.path_to(at), _USERS) as users:
                os.unlink(sandbox_id, dir_fd=users)
            os.rmdir(_USERS, dir_fd=at)
            if _read(f"{folder}/{_REDIRECT}") == _TO_ITSELF:
                os.unlink(_REDIRECT, dir_fd=at)
    note.unlink()


def _worktree_config(config: bytes) -> dict[str, bytes]:
    return {"config.worktree": b""} if b"worktreeconfig" in config.lower() else {}


def _read(path: str) -> bytes:
    """Nothing, unless it is a plain file."""
    with contextlib.suppress(OSError), no_links.opened("/", path) as found:
        if stat.S_ISREG(os.fstat(found).st_mode):
            with open(no_links.path_to(found), "rb") as file:
                return file.read(_CONFIG_BYTES)
    return b""


@contextlib.contextmanager
def _unless_unwritable() -> Iterator[None]:
    """What we cannot make, the agent cannot either."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.EROFS, errno.EACCES):
            raise
