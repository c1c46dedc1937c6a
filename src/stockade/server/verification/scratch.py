"""The throw-away host folders on which `stockade verify` tries the workspace. A sandbox's changes land in them, so
they are read and written through no link."""

import contextlib
import os
import socket
import stat
import tempfile
from typing import NamedTuple

from stockade.install.home import is_rootless
from stockade.linux import no_links
from stockade.model import limits
from stockade.workspace import paths
from stockade.workspace.state.folder import remove_tree
from stockade.workspace.tree import Tree

PROJECT, MOUNTED, OUTSIDE = "project", "mounted", "outside"
LENT = f"{PROJECT}/node_modules"
SHOWN = (PROJECT, LENT, MOUNTED)  # A sandbox gets each in a way of its own.
OLD, MINE = "the host's first version\n", "the host's own edit\n"

_NOBODY = 65534
_READ_BYTES = 4096


class Entry(NamedTuple):
    text: str | None  # None for all but a small file.
    is_link: bool
    uid: int


class Scratch(contextlib.ExitStack):
    """Paths start at `top`. Each method may wait for the disk."""

    def __init__(self) -> None:
        super().__init__()
        self.secret, self.later_secret = os.urandom(16).hex(), os.urandom(16).hex()
        # As root it is another user's, so that a write with root's rights shows.
        self.owner = (os.geteuid(), os.getegid()) if is_rootless() else (_NOBODY, _NOBODY)
        self.top = os.path.realpath(tempfile.mkdtemp(prefix="stockade-verify-"))
        self.callback(remove_tree, self.top)
        self._tree = self.enter_context(contextlib.closing(Tree(self.top)))

    def fill(self) -> None:
        for folder in (*SHOWN, OUTSIDE):
            os.chmod(self._tree.folder(folder, make=True), 0o755)
            os.chown(self._tree.folder(folder), *self.owner)
        for folder in SHOWN:
            self._write(f"{folder}/plain", OLD)
            self._write(f"{folder}/.env", f"PORT=3000\nTOKEN={self.secret}\n")
            self._write(f"{folder}/id_rsa", self.secret)
            self._listen(folder)
        for name in ("deleted", "shared"):
            self._write(f"{PROJECT}/{name}", OLD)
        self._write(f"{LENT}/large", "", size=limits.LENT_BYTES)
        os.symlink(f"../{OUTSIDE}", "door", dir_fd=self._tree.folder(PROJECT))
        os.chown("door", *self.owner, dir_fd=self._tree.folder(PROJECT), follow_symlinks=False)
        self._plain = self.enter_context(os.fdopen(self._tree.open(f"{PROJECT}/plain")[0]))
        os.chmod(self.top, 0o711)

    def begin_edit(self) -> None:
        """As a program of the user's that is slow to save."""
        opened = os.open("shared", os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._tree.folder(PROJECT))
        self._editing = self.enter_context(os.fdopen(opened, "w"))

    def end_edit(self) -> None:
        with self._editing:
            self._editing.truncate()
            self._editing.write(MINE)

    def add_secret(self) -> None:
        self._write(f"{PROJECT}/.env.later", f"LATER=yes\nPASSWORD={self.later_secret}\n")

    def was_written_in_place(self) -> bool:
        """A write-back puts a new file in the old one's place. Only a mount would change the old one."""
        return self._plain.read(_READ_BYTES) != OLD

    def listing(self) -> dict[str, Entry]:
        self._tree.forget()
        return {
            path: Entry(self._text(path, found), stat.S_ISLNK(found.st_mode), found.st_uid)
            for path, found in self._tree.walk("")
        }

    def _text(self, path: str, found: os.stat_result) -> str | None:
        data = self._tree.read(path, _READ_BYTES) if found.st_size <= _READ_BYTES else None
        return None if data is None else data.decode(errors="replace")

    def _write(self, path: str, text: str, size: int | None = None) -> None:
        folder, flags = self._tree.folder(paths.parent(path)), os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(paths.name_of(path), flags, dir_fd=folder), "w") as file:
            os.chmod(file.fileno(), 0o644)
            os.chown(file.fileno(), *self.owner)
            file.write(text)
            file.truncate(size)

    def _listen(self, folder: str) -> None:
        """A live socket and a live pipe, which the folder's owner may use."""
        at = no_links.path_to(self._tree.folder(folder))
        listener = self.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(f"{at}/socket")
        listener.listen()
        os.mkfifo(f"{at}/pipe")
        self.callback(os.close, os.open(f"{at}/pipe", os.O_RDONLY | os.O_NONBLOCK))
        for name in ("socket", "pipe"):
            os.chown(f"{at}/{name}", *self.owner)
