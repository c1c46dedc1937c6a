"""Keeps the listing of the host's folder as a sandbox would see it, with placeholders in the place of secrets."""

import os
import stat
from collections.abc import Callable

from stockade.model import limits
from stockade.workspace import paths
from stockade.workspace.inbound import Inbound, Shown
from stockade.workspace.secrets import table
from stockade.workspace.side import Found, Side
from stockade.workspace.state.agreed import Agreed
from stockade.workspace.tree import Tree, stamp_of
from stockade.workspace.versions import Changed, Kind, Version
from stockade.workspace.watch import Watcher
from stockade.workspace.writer import Writer, is_leftover
from stockade.workspace.zones import Zone, Zones

NOT_READ_YET = Version(Kind.UNREAD)


class HostSide(Side):
    def __init__(self, tree: Tree, watcher: Watcher, agreed: Agreed, zones: Zones, inbound: Inbound) -> None:
        super().__init__(tree, watcher, dict(agreed.listing), agreed.stamps(of_host=True))
        self._agreed, self._zones, self.inbound = agreed, zones, inbound
        self.links: set[str] = set()
        self.links_changed = False
        # At a sandbox's start: says whether a path is lent, given whether it is a folder of dependencies.
        self.lend: Callable[[str, bool], bool] | None = None

    def choose(self, folder: str, names: list[str]) -> list[str] | None:
        zones = self._zones
        if folder in zones.lent:
            return None
        if folder in zones.mount_points or (folder and self.inbound.is_hidden(folder)):
            return []
        zones.on_host.pop(folder, None)
        zone = zones.recognise(self.tree, folder, names)
        if zone is not Zone.CACHE and self.lend and folder and self.lend(folder, zone is Zone.DEPENDENCIES):
            return None
        if zone is not None:
            zones.on_host[folder] = zone
        if ".git" in names and zones.of(folder) is None:
            self.on_repository(folder)
        return None if zone is Zone.CACHE else [name for name in names if name != ".git"]

    def covers(self, path: str) -> bool:
        folder, zones = paths.parent(path), self._zones
        if paths.first_in(path, zones.lent) or zones.of(folder) is Zone.CACHE or paths.name_of(path) == ".git":
            return False
        return path in self.listing or not (
            paths.first_in(folder, zones.mount_points) or self.inbound.is_hidden(folder)
        )

    def observe(self, found: Found, is_new: Callable[[str], bool]) -> None:
        """A file that `is_new` to the sandbox is not read before it is sent."""
        files: Found = {}
        for path, seen in list(found.items()):
            if seen is not None and stat.S_ISREG(seen.st_mode):
                files[path] = seen
            elif (target := self._observe_other(path, seen)) and target in self.inbound.aliases:
                found[target] = files[target] = self.tree.look(target)
        # Secret files come first, so that copies of their values are recognised in the others.
        secret = {path for path in files if self.inbound.format_of(path) is not None}
        for path in (*secret, *(each for each in files if each not in secret)):
            name, seen = paths.name_of(path), files[path]
            if is_leftover(name):
                self._clear_leftover(path)
            elif seen is None or not stat.S_ISREG(seen.st_mode):
                self.look_again(path, with_contents=True)
            elif (table.is_save_in_progress(name) and not self._zones.is_tracked(path) and is_new(path)) or (
                path not in secret and self.lend and seen.st_size >= limits.LENT_BYTES and self.lend(path, False)
            ):
                self.set(path, None)
            elif path not in secret and is_new(path):
                self.set(path, NOT_READ_YET)
            else:
                self.read(path)

    def read(self, path: str) -> Shown | None:
        """Brings a file's entry up to date. None if it is left out, or has changed again."""
        is_projects = self._zones.is_tracked(path) or self._zones.of(path) is not None
        try:
            shown = self.inbound.read(path, [] if self.lend else [self._agreed.listing.get(path)], not is_projects)
        except Changed:
            self.look_again(path)
            self.set(path, self._agreed.listing.get(path))
            return None
        except OSError:
            self.inbound.left_out.add(path)
            shown = None
        self.set(path, shown and shown.version, 0 if not shown or shown.is_judged_by_name else stamp_of(shown.found))
        return shown

    def is_as_listed(self, path: str, seen: os.stat_result | None) -> bool:
        """Just before it is replaced."""
        if seen is None or not stat.S_ISREG(seen.st_mode):
            return (seen and self.tree.version(path, seen)) == self.listing.get(path)
        if (stamp := self.stamps.get(path)) and stamp == stamp_of(seen):
            return True
        shown = self.inbound.read(path, [listed := self.listing.get(path)], not self._zones.is_tracked(path))
        return shown is not None and shown.version == listed

    def _observe_other(self, path: str, seen: os.stat_result | None) -> str | None:
        """Returns what a link leads to."""
        self.inbound.forget(path)
        if seen is not None and is_leftover(paths.name_of(path)):
            self._clear_leftover(path)
            return None
        try:
            self.set(path, version := seen and self.tree.version(path, seen))
        except (Changed, OSError):
            self.look_again(path)
            return None
        is_link = version is not None and version.kind is Kind.LINK and self._zones.of(path) is None
        if is_link or path in self.links:
            (self.links.add if is_link else self.links.discard)(path)
            self.links_changed = True
        if not is_link or (self.inbound.format_of(path) is None and path not in self.inbound.hidden):
            return None
        return self.inbound.follow(path)

    def _clear_leftover(self, path: str) -> None:
        self.set(path, None)
        try:
            Writer(self.tree).clear_leftover(path)
        except (Changed, OSError):
            return
