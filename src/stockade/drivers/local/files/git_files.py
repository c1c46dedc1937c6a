"""The files of a repository from which git takes programs to run: its hooks and its settings."""

import contextlib
import errno
import itertools
import json
import os
import posixpath
import re
import stat
import threading
from collections.abc import Mapping
from pathlib import Path

from stockade.linux import no_links
from stockade.model.spec import WORKSPACE
from stockade.model.text import printable

REFUSED_WRITE = re.compile(rb"could not write config file [^\n]*\.git/")
ADVICE = (
    "the repository's git config is read-only; inside, use `git config --global` and `git push origin HEAD`, "
    "or change it from outside, or start the sandbox with --writable-git"
)

_ENTRIES, _SUBMODULES, _WORKTREES = "git repositories", "git submodules", "git worktrees"
TESTS = {  # For a survey.
    _ENTRIES: ["-name", ".git"],
    _SUBMODULES: ["-name", "config", "!", "-type", "d", "-regex", r".*/\.git/(.*/)?modules/.*"],
    _WORKTREES: ["-name", "commondir", "-regex", r".*/worktrees/[^/]+/commondir"],
}

# git reads hooks and settings from the folder that this file names, and a file that is absent cannot be sealed.
# So one that names its own folder stands there for as long as a sandbox has left its id in _USERS.
# The slash is for libgit2, which would take a lone dot for the current folder.
_REDIRECT, _TO_ITSELF, _USERS = "commondir", b"./\n", "stockade"
_HOOKS_PATH = re.compile(rb"(?im)^\s*hookspath\s*=\s*\"?([^\s\"~][^\r\n\"#;]*)")
_CONFIG_BYTES = 1 << 20
_HOOKS = 100  # Looked at for links. git knows about 30.
_turn = threading.Lock()


class GitFiles:
    def __init__(self, workspace: str, sandbox_id: str, note: Path) -> None:
        """`note` is a file of our own, for `tidy`."""
        self.warnings: list[str] = []
        self.repositories: set[str] = set()
        self.hooks_elsewhere: str | None = None  # Where core.hooksPath names a folder of the workspace.
        self._workspace, self._id, self._note = workspace, sandbox_id, note

    def to_seal(self, surveyed: Mapping[str, list[str]]) -> list[str]:
        """Makes those that are missing, since the agent could otherwise."""
        sealed, folders = [], [posixpath.dirname(path) for path in surveyed[_SUBMODULES]]
        for entry in surveyed[_ENTRIES]:
            if self._is_folder(entry):
                folders.append(entry)
            else:
                links, named = self._followed(entry)
                sealed += [entry, *links]
                folders += named
        self.repositories = set(filter(self._is_repository, folders))
        self._note.write_text(json.dumps([self._id, *(f"{self._workspace}/{each}" for each in self.repositories)]))
        for folder in self.repositories:
            sealed += self._in_repository(folder)
        for folder in map(posixpath.dirname, surveyed[_WORKTREES]):
            if (repository := posixpath.dirname(posixpath.dirname(folder))) in self.repositories:
                sealed += self._in_worktree(folder, repository)
        return sealed

    def _followed(self, entry: str) -> tuple[list[str], list[str]]:
        """A `.git` that is a link, or a file that names the real one. The links on the way, and that one if inside."""
        place = f"{self._workspace}/{entry}"
        named = os.fsdecode(self._read(entry).removeprefix(b"gitdir: ").strip().partition(b"\0")[0])
        links, real = no_links.way_to(self._on_host(posixpath.dirname(entry), named) if named else place)
        if entry == ".git" and not no_links.lies_in(real, self._workspace):
            main = printable(real.partition("/.git/")[0])
            self.warnings.append(
                f"the workspace's repository lies outside it, in {main}, so git will not work inside; "
                "use a folder that holds both as --workspace and choose with -w, or work in a clone"
            )
        return no_links.within(self._workspace, links), no_links.within(self._workspace, [real])

    def _on_host(self, folder: str, named: str) -> str:
        """A path that git wrote in `folder`, perhaps in an earlier sandbox."""
        if no_links.lies_in(named, WORKSPACE) and not no_links.lies_in(named, self._workspace):
            return self._workspace + named.removeprefix(WORKSPACE)
        return posixpath.join(self._workspace, folder, named)

    def _is_repository(self, folder: str) -> bool:
        """An earlier agent may have moved its objects, but not its hooks."""
        with contextlib.suppress(OSError), no_links.opened("/", f"{self._workspace}/{folder}") as at:
            return any(os.path.lexists(f"{no_links.path_to(at)}/{name}") for name in ("objects", "hooks"))
        return False

    def _in_repository(self, folder: str) -> list[str]:
        config = self._read(f"{folder}/config")
        if folder == ".git" and (hooks := _HOOKS_PATH.search(config)):
            place = posixpath.normpath(posixpath.join(self._workspace, os.fsdecode(hooks[1].strip())))
            self.hooks_elsewhere = next(iter(no_links.within(self._workspace, [place])), None)
        files = {f"{_USERS}/{self._id}": b"", "config": b"", _REDIRECT: _TO_ITSELF, **_worktree_config(config)}
        self._make(folder, {"hooks": None, _USERS: None, **files})
        names = ("hooks", "config", "config.worktree", _REDIRECT, _USERS)
        return [*(f"{folder}/{name}" for name in names), *self._linked_hooks(folder)]

    def _linked_hooks(self, folder: str) -> list[str]:
        for hooks in no_links.within(self._workspace, [no_links.way_to(f"{self._workspace}/{folder}/hooks")[1]]):
            with (
                contextlib.suppress(OSError),
                no_links.opened("/", f"{self._workspace}/{hooks}") as at,
                os.scandir(no_links.path_to(at)) as entries,
            ):
                return [f"{hooks}/{each.name}" for each in itertools.islice(entries, _HOOKS) if each.is_symlink()]
        return []

    def _in_worktree(self, folder: str, repository: str) -> list[str]:
        named = os.fsdecode(self._read(f"{folder}/gitdir").strip())
        if not no_links.lies_in(posixpath.normpath(self._on_host(folder, named)), self._workspace):
            return [folder]  # The agent cannot see its files, so git would prune it as abandoned.
        self._make(folder, _worktree_config(self._read(f"{repository}/config")))
        return [f"{folder}/{name}" for name in (_REDIRECT, "gitdir", "config.worktree")]

    def _make(self, folder: str, wanted: Mapping[str, bytes | None]) -> None:
        """Each file, or folder for None, that is not there yet."""
        with _turn:
            for path, content in wanted.items():
                parent, name = posixpath.split(f"{folder}/{path}")
                # The parent is missing only where it could not be made.
                with contextlib.suppress(FileNotFoundError), no_links.opened("/", f"{self._workspace}/{parent}") as at:
                    _make(at, name, content)

    def _is_folder(self, path: str) -> bool:
        with contextlib.suppress(OSError), no_links.opened("/", f"{self._workspace}/{path}") as found:
            return stat.S_ISDIR(os.fstat(found).st_mode)
        return False

    def _read(self, path: str) -> bytes:
        return _read(f"{self._workspace}/{path}")


def tracked(workspace: str, paths: list[str]) -> list[str]:
    """For a warning: those that the start of the top repository's index names, unless git is told to skip them."""
    index = _read(f"{workspace}/.git/index") if paths else b""
    entries = (rb"[\0-\x0f](?:[^\0]|(?<=[\x01-\x0f])\0)%b[\0/]" % re.escape(os.fsencode(path)) for path in paths)
    return [path for path, entry in zip(paths, entries, strict=True) if re.search(entry, index)]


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


def _make(at: int, name: str, content: bytes | None) -> None:
    """Another agent may swap the name meanwhile, so root gives away only what it holds open, and what is empty."""
    owner = os.fstat(at)
    try:
        if content is None:
            os.mkdir(name, 0o755, dir_fd=at)
        flags = os.O_DIRECTORY | os.O_NOFOLLOW if content is None else os.O_WRONLY | os.O_CREAT | os.O_EXCL
        made = os.open(name, flags, 0o644, dir_fd=at)
    except OSError as error:
        # What we cannot make, the agent cannot either, unless it can change the folder's mode.
        if error.errno in (errno.EEXIST, errno.EROFS) or (error.errno == errno.EACCES and owner.st_uid != os.geteuid()):
            return
        raise
    try:
        if content is not None:
            os.write(made, content)
        if os.geteuid() == 0 and (content is not None or not os.listdir(made)):
            os.fchown(made, owner.st_uid, owner.st_gid)
    finally:
        os.close(made)
