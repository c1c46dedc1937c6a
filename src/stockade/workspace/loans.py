"""At a sandbox's start: which paths are lent to it, and what its copy needs for their overlays."""

import contextlib
import json
import os
import stat
from collections.abc import Callable

from stockade.install.home import is_rootless
from stockade.model import limits
from stockade.model.workspace_layout import COVERS, FILES, LENT_FILES
from stockade.workspace import lending, paths
from stockade.workspace.host_side import HostSide
from stockade.workspace.state.folder import remove_tree
from stockade.workspace.tree import Tree, mode_of
from stockade.workspace.versions import Changed
from stockade.workspace.zones import Zone, Zones


class Loans:
    def __init__(self, copy: str, host: HostSide, zones: Zones, is_ignored: Callable[[str], bool]) -> None:
        self._copy, self._host, self._zones, self._is_ignored = copy, host, zones, is_ignored
        self.files: list[str] = []
        self.folders: dict[str, str | None] = {}  # One of dependencies has its fingerprint.
        with contextlib.suppress(FileNotFoundError), open(f"{copy}/loans.json") as file:
            self.files, self.folders = json.load(file)

    def resume(self) -> None:
        self._zones.lent = dict.fromkeys(self.files, Zone.LENT_DATA)
        self._zones.lent |= {
            path: Zone.LENT_DEPENDENCIES if mark else Zone.LENT_DATA for path, mark in self.folders.items()
        }

    def choose(self, path: str, is_dependencies: bool) -> bool:
        zones, tree, folder = self._zones, self._host.tree, paths.parent(path)
        if len(zones.lent) >= limits.LENT_PATHS or zones.is_tracked(path) or zones.of(folder):
            return False
        if (found := tree.look(path)) is None or self._host.inbound.is_hidden(path):
            return False
        if not stat.S_ISDIR(found.st_mode):
            is_lent = not (zones.mount_points and is_rootless())  # An ordinary user cannot look beneath those.
        elif any(paths.lies_in(each, path) for each in zones.mount_points):
            is_lent = False
        else:
            may_be_data = bool(zones.is_tracked(folder) or (not folder and zones.has_tracked))
            is_lent = (is_dependencies or may_be_data) and lending.is_large(tree, path, is_dependencies)
            is_lent = is_lent and (is_dependencies or self._is_ignored(path))
        if is_lent:
            zones.lent[path] = Zone.LENT_DEPENDENCIES if is_dependencies else Zone.LENT_DATA
        return is_lent

    def prepare(self, copy: Tree) -> list[str]:
        """Once all are chosen. Returns the paths that it has emptied in the copy."""
        earlier, tree = {**dict.fromkeys(self.files), **self.folders}, self._host.tree
        self.files, self.folders = [], {}
        if earlier or self._zones.lent:
            remove_tree(f"{self._copy}/{COVERS}")
            for name in os.listdir(f"{self._copy}/{LENT_FILES}"):
                remove_tree(f"{self._copy}/{LENT_FILES}/{name}")
        for path, zone in self._zones.lent.items():
            if (found := tree.look(path)) and stat.S_ISDIR(found.st_mode):
                mark = lending.cover(tree, path, self._host.inbound, f"{self._copy}/{COVERS}/{len(self.folders)}")
                self.folders[path] = mark if zone is Zone.LENT_DEPENDENCIES else None
            else:
                self.files.append(path)
        # A sandbox's own dependencies are there for the next one, until the host installs others.
        kept = {
            path for path, mark in self.folders.items() if mark and earlier.get(path) == mark and _has_own(copy, path)
        }
        emptied = list({*earlier, *self._zones.lent} - kept)
        for path in emptied:
            if copy.look(path) is not None:  # So no link is on the way.
                remove_tree(f"{self._copy}/{FILES}/{path}")
        copy.forget()
        with open(f"{self._copy}/loans.json", "w") as file:
            json.dump([self.files, self.folders], file)
        return emptied

    def make_mount_points(self, copy: Tree) -> None:
        for path in self.folders:
            if found := self._host.tree.look(path):
                os.chmod(copy.folder(path, make=True), mode_of(found) | 0o700)
        for path in self.files:
            folder = copy.folder(paths.parent(path), make=True)
            with open(os.open(paths.name_of(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=folder), "wb") as stub:
                stub.write(lending.STUB)


def _has_own(copy: Tree, folder: str) -> bool:
    """Whether an upper layer holds more than removals."""
    with contextlib.suppress(Changed, OSError):
        return any(stat.S_ISREG(found.st_mode) for _, found in copy.walk(folder))
    return False
